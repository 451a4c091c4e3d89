"""Monitoring.

`Monitor.update`, which scores, raises alarms and learns, is set against `partial_fit` of the same
batches. Both start from nothing, so the warm-up and every renewal of the model and the limit are
inside the time, and so is finding each episode's culprits. Long streams go round the same 40 MB of
rows. The river detectors each score and then learn every row of river's Shuttle data;
`HalfSpaceTrees` has its default size and the `MinMaxScaler` that it needs, which is left out of its
time. On the Tennessee Eastman data each statistic's limit is its tenth-highest value on the normal
test run, as in Russell, Chiang and Braatz (2000). False alarm rates are of 30,000 simulated rows,
the furthest from the asked-for 1% among three seeds.
"""

from pathlib import Path

import numpy as np

from benchmarks.timing import Figure, race
from stream_pca import Monitor, StreamingPCA
from tests.monitor.streams import alarm_rate, drifting, eastman, missed, plant, with_gaps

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


def detection():
    training, normal, faults = eastman(DATA)
    pca = StreamingPCA(11, standardize=True).fit(training)
    t2, spe, ours = (
        100 * missed(statistic, normal, faults).mean()
        for statistic in (pca.basis.t2, pca.basis.spe, Monitor(pca).score)
    )
    against = f"T²: {t2:.1f}%, SPE: {spe:.1f}%"
    yield Figure("Tennessee Eastman, faulty rows missed", against, ours, 18.6, "%", at_most=True)


def false_alarms():
    n = 30_000
    cases = {
        "Gaussian": (lambda seed: plant(seed, n), {}, 2),
        "Student's t, 3 degrees": (lambda seed: plant(seed, n, tails=3), {}, 2),
        "autocorrelation 0.9": (lambda seed: plant(seed, n, memory=0.9), {}, 2),
        "slow drift, half-life 1,000": (
            lambda seed: drifting(plant(seed, n), seed, per_thousand=0.2),
            {"half_life": 1000},
            3,
        ),
        "5% of cells missing": (
            lambda seed: with_gaps(plant(seed, n), seed),
            {"missing": "impute"},
            2,
        ),
    }
    for case, (stream, options, most) in cases.items():
        monitors = {seed: Monitor(StreamingPCA(**options)) for seed in (71, 72, 73)}
        rates = [100 * alarm_rate(m.update(stream(seed))) for seed, m in monitors.items()]
        worst = max(rates, key=lambda rate: abs(np.log(rate)))
        yield Figure(f"false alarms: {case}", "1% asked for", worst, most, "%", at_most=True)


def figures():
    yield from speeds()
    yield from river_figures()
    if DATA.is_dir():
        yield from detection()
    yield from false_alarms()
