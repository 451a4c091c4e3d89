"""What the score finds, and whom the episodes blame."""

import numpy as np
import pytest
from scipy import sparse

from stream_pca import Monitor, StreamingPCA
from tests.monitor.streams import FAULT_ROW, alarm_rate, eastman, missed, plant, with_gaps

WIDE = [{"method": "svd"}, {"method": "oja", "random_state": 0}]


@pytest.fixture(scope="module")
def tennessee(data):
    training, normal, faults = eastman(data)
    return StreamingPCA(11, standardize=True).fit(training), normal, faults


def test_t2_and_spe_reproduce_the_published_table(tennessee, data):
    pca, normal, faults = tennessee
    path = data / "tennessee-eastman" / "missed-detection-rates.csv"
    _, t2, spe = np.loadtxt(path, delimiter=",", skiprows=1).T
    np.testing.assert_allclose(missed(pca.basis.t2, normal, faults), t2, rtol=0, atol=0.03)
    np.testing.assert_allclose(missed(pca.basis.spe, normal, faults), spe, rtol=0, atol=0.03)


def test_the_default_score_misses_half_as_much(tennessee):
    pca, normal, faults = tennessee
    assert missed(Monitor(pca).score, normal, faults).mean() <= 0.186


def test_the_cooling_water_faults_are_blamed_on_the_cooling(tennessee):
    pca, normal, faults = tennessee
    reactor_temperature, cooling_outlet, cooling_flow = 8, 20, 50
    for fault in (4, 11, 14):
        monitor = Monitor(pca, frozen=True)
        monitor.update(normal)
        assert (
            monitor.update(faults[fault - 1]).alarms[FAULT_ROW:].mean() > 1 - 0.356
        )  # the paper's best
        longest = max(monitor.episodes, key=lambda episode: episode.rows)
        assert longest.culprit in (reactor_temperature, cooling_outlet, cooling_flow)


def test_the_score_is_the_mahalanobis_distance_smoothed():
    rows = plant(0, 1100, 12)
    known, new = rows[:1000], rows[1000:]
    apart = new - known.mean(axis=0)
    distances = np.vecdot(apart, np.linalg.solve(np.cov(known.T), apart.T).T) / 12 * 986 / 1001
    smoothed = [1.0]
    for distance in distances:
        smoothed.append(0.3 * distance + 0.7 * smoothed[-1])
    pca = StreamingPCA(2).fit(known)
    np.testing.assert_allclose(Monitor(pca, smoothing=1).score(new), distances, rtol=1e-8)
    np.testing.assert_allclose(Monitor(pca).score(new), smoothed[1:], rtol=1e-4)


def test_a_row_with_gaps_is_measured_on_the_cells_that_it_has():
    rows = plant(1, 1001, 12, noise=0.01)
    known, row, has = rows[:1000], rows[1000].copy(), np.arange(12) % 4 > 0
    apart = (row - known.mean(axis=0))[has]
    distance = apart @ np.linalg.solve(np.cov(known[:, has].T), apart) * 986 / 1001
    row[~has] = np.nan
    monitor = Monitor(StreamingPCA(missing="skip").fit(known), smoothing=1)
    assert monitor.score(row) == pytest.approx((distance + 3) / 12)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["bias", "noise", "drift"])
@pytest.mark.parametrize("stream", [{}, {"memory": 0.8, "noise": 0.1}, {"tails": 5}])
def test_the_faulty_sensor_of_fifty_is_named_first(seed, kind, stream):
    rows = plant(seed, 2000 + 50 * 300, **stream)
    rng, spread = np.random.default_rng(seed), rows.std(axis=0)
    shape = {"bias": np.ones(40), "noise": rng.normal(size=40), "drift": np.linspace(0, 2, 40)}
    starts = 2000 + 300 * np.arange(50)
    size = 12 if "tails" in stream else 4  # what heavy tails do by themselves is no fault
    for sensor, start in enumerate(starts):
        rows[start : start + 40, sensor] += size * spread[sensor] * shape[kind]
    monitor = Monitor(StreamingPCA())
    monitor.update(rows)
    episodes, right = monitor.episodes, 0
    for sensor, start in enumerate(starts):
        during = [e for e in episodes if e.start < start + 40 and e.end >= start]
        right += bool(during) and max(during, key=lambda e: e.rows).culprit == sensor
    assert right >= 0.95 * 50


def test_an_episode_has_its_rows_its_peak_and_every_sensor_at_fault():
    rows, names = plant(2, 2000, 10), tuple("abcdefghij")
    rows[1500:1600, [3, 7]] += 20 * rows.std(axis=0)[[3, 7]]
    monitor = Monitor(StreamingPCA())
    monitor.update(rows[:1550], columns=names)
    assert (monitor.episodes[-1].opened, monitor.episodes[-1].ongoing) == (1500, True)
    report = monitor.update(rows[1550:], columns=names)
    [episode] = [e for e in monitor.episodes if e.rows > 50]
    assert 1599 <= episode.end <= 1640
    assert not episode.ongoing
    assert episode.peak >= report.scores.max()
    assert {*episode.blame} == {"d", "h"}
    assert (report.episode_numbers[:50] == episode.number).all()
    assert report.culprits[49] in episode.blame


@pytest.mark.parametrize("width", [2, 50])
@pytest.mark.parametrize("spike", [1e12, 1e139])
def test_it_recovers_quickly_from_one_huge_spike(width, spike):
    rows = plant(3, 3000, width)
    clean = Monitor(StreamingPCA()).update(rows)
    rows[2000, 1] = spike
    monitor = Monitor(StreamingPCA())
    report = monitor.update(rows)
    assert report.alarms[2000]
    assert np.isfinite(report.scores).all()
    np.testing.assert_allclose(report.scores[2016:2100].mean(), clean.scores[2016:2100].mean(), 0.1)
    np.testing.assert_allclose(report.limits[-1], clean.limits[-1], rtol=0.1)
    assert next(e for e in monitor.episodes if e.start <= 2000 <= e.end).culprit == 1


@pytest.mark.parametrize("row", [0, 20, 33, 500])
def test_a_spike_in_the_warm_up_does_not_blind_it(row):
    rows = plant(4, 2000, 10)
    rows[1900:, 1] += 6 * rows[:, 1].std()
    rows[row, 1] = 1e12
    assert Monitor(StreamingPCA()).update(rows).alarms[1902:].all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_it_is_sound_where_the_covariance_is_singular(dtype):
    free = np.random.default_rng(5).normal(size=(12_000, 6))
    rows = np.column_stack([free, free[:, 0], free[:, 1:4].sum(axis=1), np.full(12_000, 518.67)])
    rows[11_900:, 7] += 0.5  # a small part of its spread, but the sum no longer holds
    monitor = Monitor(StreamingPCA())
    report = monitor.update(rows.astype(dtype))
    assert 0.005 < report.alarms[1000:11_900].mean() < 0.02
    assert np.median(report.scores) == pytest.approx(1, abs=0.1)
    assert report.alarms[11_900:].all()
    assert monitor.episodes[-1].culprit in (1, 2, 3, 7)


def test_a_model_of_fewer_rows_than_features_scores_sensibly():
    rows = plant(6, 260, 200)
    rows[160:, 9] += 15 * rows[:, 9].std()
    scores = Monitor(StreamingPCA().fit(rows[:60])).score(rows[60:])
    assert 0.5 < np.median(scores[:100]) < 3
    assert scores[101:].min() > scores[:100].max()


def test_identical_rows_raise_no_alarm_until_one_differs():
    rows = np.tile([0.0, 518.67, 1e9], (2000, 1))
    rows[1500, 0] = 1e-12
    monitor = Monitor(StreamingPCA())
    alarms = monitor.update(rows).alarms
    assert alarms.argmax() == 1500
    assert not alarms[1540:].any()
    assert monitor.episodes[0].culprit == 0


@pytest.mark.parametrize("method", WIDE)
def test_the_wide_methods_have_a_counterpart(method):
    rows = plant(7, 12_000, 400)
    rows[11_900:, 123] += 6 * rows[:, 123].std()
    monitor = Monitor(StreamingPCA(10, standardize=True, **method))
    report = monitor.update(rows)
    assert 0.005 < report.alarms[1000:11_900].mean() < 0.02
    assert report.alarms[11_903:].all()
    assert monitor.episodes[-1].culprit == 123


@pytest.mark.parametrize("method", [{}, *WIDE])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_sparse_rows_score_as_dense_ones(method, offset):
    rng = np.random.default_rng(12)
    rows = rng.normal(size=(1500, 80)) * (rng.random((1500, 80)) < 0.2)
    rows[:, 0] += offset
    rows[1400:, 33] = 20
    monitor = Monitor(StreamingPCA(3, **method).fit(rows[:500]))
    stored = sparse.csr_array(rows[500:])
    np.testing.assert_allclose(monitor.score(stored), monitor.score(rows[500:]), rtol=1e-9)
    assert monitor.update(stored).alarms[900:].all()
    assert monitor.episodes[-1].culprit == 33
    assert (stored.toarray() == rows[500:]).all()


def test_sparse_rows_may_be_silent_for_long_and_bring_new_columns():
    rng = np.random.default_rng(8)
    rows = rng.normal(size=(8000, 60)) * (rng.random((8000, 60)) < np.geomspace(0.5, 2e-4, 60))
    assert alarm_rate(Monitor(StreamingPCA()).update(sparse.csr_array(rows))) < 0.02


@pytest.mark.parametrize("gaps", [0, 0.05])
def test_a_sensor_that_sticks_at_its_mean_is_noticed(gaps):
    rows = np.random.default_rng(9).normal(size=(3000, 50))
    rows[2000:2500, 17] = 0.0
    monitor = Monitor(StreamingPCA(missing="impute"))
    alarms = monitor.update(with_gaps(rows, 9, gaps)).alarms
    assert alarms[2025:2500].all()
    assert alarms[2510:].mean() < 0.05
    assert max(monitor.episodes, key=lambda e: e.rows).culprit == 17


def test_coarse_and_slow_sensors_are_not_taken_for_stuck():
    rng = np.random.default_rng(10)
    rows = rng.normal(size=(15_000, 6))
    rows[:, 0] = rows[:, 0].round()
    rows[:, 1] = np.repeat(rows[::30, 1], 30)
    rows[:, 2] = rng.random(15_000) < 0.1
    rows[14_000:, 1] = rows[14_000, 1]
    alarms = Monitor(StreamingPCA()).update(rows).alarms
    assert alarms[:14_000].mean() < 0.02
    assert alarms[14_200:].all()


@pytest.mark.parametrize("value", [0.0, 518.67])
def test_a_constant_that_starts_to_move_is_noticed(value):
    rows = plant(11, 2000)
    rows[:, 4] = value
    rows[1500:, 4] += 0.01 * np.random.default_rng(0).choice([-1, 1], 500)
    monitor = Monitor(StreamingPCA())
    assert monitor.update(rows).alarms[1500:].all()
    assert monitor.episodes[-1].culprit == 4
    assert Monitor(StreamingPCA().fit(rows[:1500])).score(rows[1500]) > 100
