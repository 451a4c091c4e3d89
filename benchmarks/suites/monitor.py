"""Monitoring.

`Monitor.update`, which scores, raises alarms and learns, is set against `partial_fit` of the same
batches. Both start from nothing, so the warm-up and every renewal of the model and the limit are
inside the time, and so is finding each episode's culprits. Long streams go round the same 40 MB of
rows. The river detectors each score and then learn every row of river's Shuttle data;
`HalfSpaceTrees` has its default size and the `MinMaxScaler` that it needs, which is left out of its
time.

The real plants are judged with the defaults, each by its own protocol, which
[monitoring.md](monitoring.md#on-real-plants) describes along with the data that the defaults were
chosen on. On the Tennessee Eastman data each statistic's limit is its tenth-highest value on the
normal test run, as in Russell, Chiang and Braatz (2000), except where the monitor is frozen with
its own. Simulated false alarm rates are of 30,000 rows, the furthest from the asked-for 1% among
three seeds at each of 5 and 50 features, and one at 300. False episodes are counted in those.
"""

from pathlib import Path

import numpy as np

from benchmarks.timing import Figure, race
from stream_pca import Monitor, StreamingPCA
from tests.monitor import plants
from tests.monitor.streams import FAULT_ROW, alarm_rate, drifting, eastman, missed, plant, with_gaps

DATA = Path(__file__).parents[3] / "shared" / "data"


def batch_speed(width, batch, n_batches, *, target=None, change=None, **options):
    rows = plant(0, min(n_batches * batch, 5_000_000 // width), width)
    rows = change(rows) if change else rows
    distinct = [rows[i : i + batch] for i in range(0, len(rows) - batch + 1, batch)]
    batches = [distinct[i % len(distinct)] for i in range(n_batches)]

    def learn():
        pca = StreamingPCA(**options)
        for rows in batches:
            pca.partial_fit(rows)
        return pca.basis

    def watch():
        monitor = Monitor(StreamingPCA(**options))
        for rows in batches:
            monitor.update(rows)
        return monitor.episodes_since(monitor.n_episodes)

    times = race({"learn": learn, "watch": watch}, seconds=4)
    extras = "".join(f", {name}={value}" for name, value in options.items())
    case = f"{n_batches * batch:,} rows of {width:,} features, {batch:,} a batch{extras}"
    return Figure(case, "learning alone", times["learn"] / times["watch"], target)


def speeds():
    yield batch_speed(50, 256, 4000, target=0.25)
    yield batch_speed(50, 256, 400, target=0.25)
    yield batch_speed(50, 256, 1000, half_life=20_000)
    yield batch_speed(50, 256, 400, change=lambda rows: with_gaps(rows, 0), missing="impute")
    yield batch_speed(50, 1, 10_000)
    yield batch_speed(8, 4096, 250)
    yield batch_speed(500, 1024, 60)
    yield batch_speed(5000, 256, 24, n_components=10)


def river_figures():
    from river import anomaly, datasets, preprocessing
    from sklearn.metrics import roc_auc_score

    from stream_pca.river import AnomalyDetector

    rows, labels = zip(*datasets.Shuttle(), strict=True)
    scaler, scaled, scores = preprocessing.MinMaxScaler(), [], {}
    for row in rows:
        scaler.learn_one(row)
        scaled.append(scaler.transform_one(row))

    def run(name, detector, stream):
        scores[name] = []
        for row in stream:
            scores[name].append(detector.score_one(row))
            detector.learn_one(row)

    times = race(
        {
            "ours": lambda: run("ours", AnomalyDetector(), rows),
            "trees": lambda: run("trees", anomaly.HalfSpaceTrees(seed=42), scaled),
        },
        seconds=4,
    )
    ours, trees = (roc_auc_score(labels, scores[name]) for name in ("ours", "trees"))
    yield Figure("river, Shuttle, a row", "HalfSpaceTrees", times["trees"] / times["ours"], 3)
    yield Figure("river, Shuttle, ROC AUC", f"HalfSpaceTrees: {trees:.3f}", ours, trees, "")


def percent(case, against, share, most):
    return Figure(case, against, 100 * share, most, "%", at_most=True)


def pump():
    monitor = Monitor(StreamingPCA())
    rate = alarm_rate(monitor.update(plants.skab_normal(DATA)))
    yield percent("SKAB, normal run, rows that alarm", "1% asked for", rate, 3)
    yield Figure("SKAB, normal run, episodes", "", monitor.n_episodes, 10, "", at_most=True)
    f1, false = plants.skab_faults(DATA)
    yield Figure("SKAB, 17 faulty runs, F1", "its best on 34 runs: 0.78", f1, 0.8, "")
    yield percent("SKAB, 17 faulty runs, false alarms", "its best on 34 runs: 13.6%", false, 13)


def water_network():
    year, later, faulty = plants.batadal(DATA)
    (monitor := Monitor(StreamingPCA())).update(year)
    score, false = plants.batadal_score(monitor.update(later).alarms, faulty)
    yield Figure("BATADAL, S", "alarming always: 0.75", score, 0.93, "")
    yield percent("BATADAL, false alarms", "1% asked for", false, 3)


def chemical_plant():
    training, normal, faults = eastman(DATA)
    pca = StreamingPCA(11, standardize=True).fit(training)
    t2, spe, ours = (
        missed(statistic, normal, faults).mean()
        for statistic in (pca.basis.t2, pca.basis.spe, Monitor(pca).score)
    )
    against, case = f"T²: {t2:.1%}, SPE: {spe:.1%}", "Tennessee Eastman"
    yield percent(f"{case}, faulty rows missed by `score`", against, ours, 18.1)
    learning = plants.eastman_as_it_learns(DATA).mean()
    yield percent(f"{case}, missed by `update` and its reports of drift", against, learning, 18.1)
    false, found = (plants.frozen_on(training).update(rows).alarms for rows in (normal, faults[3]))
    yield Figure(f"{case}, frozen, fault 4 found", "", 100 * found[FAULT_ROW:].mean(), 95, "%")
    yield percent(f"{case}, frozen, false alarms", "1% asked for", false.mean(), 3)


def false_alarms():
    n, episodes, n_rows = 30_000, 0, 0
    cases = {
        "Gaussian": lambda seed, width: plant(seed, n, width),
        "Student's t, 3 degrees": lambda seed, width: plant(seed, n, width, tails=3),
        "autocorrelation 0.9": lambda seed, width: plant(seed, n, width, memory=0.9),
        "autocorrelation 0.98": lambda seed, width: plant(seed, n, width, memory=0.98),
        "slow drift": lambda seed, width: drifting(plant(seed, n, width), seed, per_thousand=0.2),
        "5% of cells missing": lambda seed, width: with_gaps(plant(seed, n, width), seed),
    }
    for case, stream in cases.items():
        rates = []
        for seed, width in enumerate((5, 5, 5, 50, 50, 50, 300), 71):
            monitor = Monitor(StreamingPCA(missing="impute" if "missing" in case else "raise"))
            rates.append(100 * alarm_rate(monitor.update(stream(seed, width))))
            episodes, n_rows = episodes + monitor.n_episodes, n_rows + n
        worst = max(rates, key=lambda rate: abs(np.log(rate)))
        yield Figure(f"false alarms: {case}", "1% asked for", worst, 2, "%", at_most=True)
    yield Figure("false episodes in 100,000 rows", "", 1e5 * episodes / n_rows, 1, "", at_most=True)


def figures():
    yield from speeds()
    yield from river_figures()
    if DATA.is_dir():
        yield from pump()
        yield from water_network()
        yield from chemical_plant()
    yield from false_alarms()
