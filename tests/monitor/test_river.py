import numpy as np
import pytest
from river import anomaly, checks, datasets, preprocessing
from sklearn.metrics import roc_auc_score

from stream_pca import Monitor, OptionError, RowError
from stream_pca.river import AnomalyDetector
from tests.monitor.streams import plant


def prequential(detector, rows):
    scores = []
    for row in rows:
        scores.append(detector.score_one(row))
        detector.learn_one(row)
    return np.array(scores)


def dicts(rows):
    return [dict(enumerate(row)) for row in rows.tolist()]


@pytest.mark.slow
@pytest.mark.parametrize("params", [*AnomalyDetector._unit_test_params()], ids=str)
def test_it_passes_rivers_checks(params, monkeypatch):
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)  # which needs no download
    checks.check_estimator(AnomalyDetector(**params))


@pytest.mark.slow
def test_it_ranks_the_shuttles_anomalies_better_than_half_space_trees():
    rows, labels = zip(*datasets.Shuttle(), strict=True)
    trees = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=42)
    ours = roc_auc_score(labels, prequential(AnomalyDetector(), rows))
    assert ours > max(0.97, roc_auc_score(labels, prequential(trees, rows)))


def test_it_scores_as_the_monitor_does_without_smoothing():
    rows, detector = plant(0, 600, 6), AnomalyDetector()
    assert detector.score_one({0: 1.0}) == 0
    prequential(detector, dicts(rows[:500]))
    expected = Monitor(detector.to_model(), smoothing=1).score(rows[500:])
    found = [detector.score_one(row) for row in dicts(rows[500:])]
    assert np.median(abs(found / expected - 1)) < 0.05  # its model is up to a tenth behind


def test_a_spike_neither_blurs_the_next_scores_nor_blinds_it():
    rows = plant(1, 1500, 6)
    rows[1400, 2] += 8 * rows[:, 2].std()
    rows[500, 2] = 1e12
    scores = prequential(AnomalyDetector(), dicts(rows))
    assert np.argsort(-scores[100:])[:2].tolist() == [400, 1300]


def test_smoothing_finds_a_small_lasting_fault_better():
    rows = np.random.default_rng(2).normal(size=(3000, 10))
    rows[2800:] *= 1.3
    plain, smooth = (
        roc_auc_score(np.arange(200, 3000) >= 2800, prequential(detector, dicts(rows))[200:])
        for detector in (AnomalyDetector(), AnomalyDetector(smoothing=0.3))
    )
    assert smooth > plain + 0.1


def test_keys_may_come_and_go_and_a_constant_that_moves_stands_out():
    detector = AnomalyDetector()
    rows = [{**row, "mode": 1} for row in dicts(plant(3, 700, 4))]
    prequential(detector, [{0: row[0], "mode": 1} for row in rows[:50]] + rows)
    assert detector.score_one({1: rows[0][1], 2: None, "unknown": "text"}) < 5
    assert detector.score_one({**rows[0], "mode": 2}) > 100


@pytest.mark.parametrize(("seed", "width"), [(4, 2), (5, 20), (6, 60)])
def test_its_first_scores_do_not_mislead_a_quantile_filter(seed, width):
    rows = plant(seed, 3010, width)
    rows[3000:, 0] += 10 * rows[:, 0].std()
    guarded, alarms = anomaly.QuantileFilter(AnomalyDetector(), q=0.99), []
    for row in dicts(rows):
        alarms.append(guarded.classify(guarded.score_one(row)))
        guarded.learn_one(row)
    assert np.mean(alarms[1000:3000]) < 0.03
    assert all(alarms[3000:])


def test_bad_input_is_named():
    detector = AnomalyDetector()
    prequential(detector, [{"a": i, "b": i * i} for i in range(20)])
    for call in (detector.score_one, detector.learn_one):
        with pytest.raises(RowError, match='column "b"'):
            call({"a": 1, "b": np.inf})
    with pytest.raises(OptionError, match="smoothing"):
        AnomalyDetector(smoothing=2)


def test_fewer_decimals_are_no_anomaly():
    free = np.random.default_rng(7).normal(size=(1100, 3))
    rows, detector = np.column_stack([free, free.sum(axis=1)]), AnomalyDetector()
    prequential(detector, dicts(rows[:1000]))
    later = dicts(rows[1000:].round(2))
    assert np.median([detector.score_one(row) for row in later]) < 2
    assert detector.score_one({**later[0], 3: round(later[0][3] + 0.2, 2)}) > 100
