"""The limit means what it says, and learning is safe."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from stream_pca import Monitor, StreamingPCA
from tests.monitor.plants import frozen_on
from tests.monitor.streams import alarm_rate, drifting, eastman, plant, random, wandering, with_gaps

STEADY = [{}, {"tails": 3}, {"memory": 0.9}, {"tails": 4, "memory": 0.8}, {"memory": 0.98}]


@pytest.mark.parametrize("stream", STEADY, ids=str)
@pytest.mark.parametrize(("seed", "width"), [(20, 1), (21, 7), (22, 50)])
def test_the_false_alarm_rate_is_within_a_factor_of_two(stream, seed, width):
    report = Monitor(StreamingPCA()).update(plant(seed, 30_000, width, **stream))
    assert 0.005 < alarm_rate(report) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("stream", STEADY, ids=str)
@pytest.mark.parametrize("rate", [0.2, 0.05, 0.001])
@pytest.mark.parametrize(("seed", "width"), [(101, 3), (103, 33)])
def test_so_it_is_at_other_rates(stream, rate, seed, width):
    rows = plant(seed, max(20_000, round(300 / rate)), width, **stream)
    assert rate / 2 < alarm_rate(Monitor(StreamingPCA(), rate).update(rows)) < 2 * rate


@pytest.mark.parametrize("options", [{}, {"half_life": 1000}, {"window": 2000}], ids=str)
def test_dropping_alarmed_rows_does_not_lower_the_limit(options):
    rows = plant(23, 60_000, 5, tails=5)
    alarms = Monitor(StreamingPCA(**options), 0.05).update(rows).alarms
    assert 0.04 < alarms[40_000:].mean() < 0.06


@pytest.mark.parametrize("size", [2, 100])
@pytest.mark.parametrize("options", [{}, {"half_life": 2000}], ids=str)
def test_a_long_fault_does_not_raise_the_limit(size, options):
    rows = plant(24, 26_000, 20)
    rows[4000:24_000, 3] += size * rows[:, 3].std()
    report = Monitor(StreamingPCA(**options)).update(rows)
    assert report.limits[4000:24_000].max() < 1.05 * report.limits[4000]
    assert report.alarms[22_000:24_000].mean() > 0.95, "nor is it learned"
    assert report.alarms[24_030:].mean() < 0.03


@pytest.mark.parametrize(
    ("rate", "smoothing"), [(0.05, 0.3), (0.001, 0.3), (0.01, 1), (0.01, 0.05)]
)
@pytest.mark.parametrize("frozen", [False, True])
def test_another_rate_or_smoothing_needs_no_new_warm_up(rate, smoothing, frozen):
    rows, monitor = plant(35, 40_000, 10), Monitor(StreamingPCA())
    monitor.update(rows[:10_000])
    rows[10_000, 3] += 100 * rows[:, 3].std()
    twin = monitor.with_options(false_alarm_rate=rate, smoothing=smoothing, frozen=frozen)
    alarms = twin.update(rows[10_000:]).alarms
    assert alarms[0]
    assert (0 if frozen else rate / 2) < alarms.mean() < 2.5 * rate
    assert monitor.pca.n_rows_seen_ <= monitor.n_rows_seen == 10_000


@pytest.mark.slow
@pytest.mark.parametrize("stream", [{}, {"tails": 3}, {"memory": 0.98}], ids=str)
def test_so_it_is_with_300_features(stream):
    assert (
        0.005 < alarm_rate(Monitor(StreamingPCA()).update(plant(38, 30_000, 300, **stream))) < 0.02
    )


@pytest.mark.parametrize("length", [5, 25])
def test_a_gross_fault_does_not_raise_a_young_limit(length):
    rows = plant(36, 4000, 10, memory=0.9)
    clean = Monitor(StreamingPCA()).update(rows)
    rows[700 : 700 + length, 3] += 1000 * rows[:, 3].std()
    assert Monitor(StreamingPCA()).update(rows).limits[700:].max() < 1.5 * clean.limits[700:].max()


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("end", [300, 3000])
def test_a_fitted_model_does_not_take_a_fault_in_the_warm_up_as_normal(frozen, end):
    rows = plant(37, 4000, 10)
    pca, rows = StreamingPCA().fit(rows[:1000]), rows[1000:]
    rows[160:end, 3] += 10 * rows[:, 3].std()
    rows[2900:, 5] += 4 * rows[:, 5].std()
    report = Monitor(pca, frozen=frozen).update(rows)
    assert np.isinf(report.limits).sum() == (0 if frozen else 400)
    assert report.alarms[400:end].all()
    assert report.alarms[2902:].all()
    assert report.limits[400:].max() < 3.5


@pytest.mark.parametrize("fault", [1, 2, 6, 7])
def test_nor_one_of_tennessee_eastman(fault, data):
    training, _, faults = eastman(data)
    assert Monitor(StreamingPCA().fit(training)).update(faults[fault - 1]).alarms[400:].all()


def test_a_limit_that_was_set_too_soon_is_not_held_down_for_good():
    for seed in range(4):
        alarms = Monitor(StreamingPCA(), 0.05).update(wandering(seed, 22_000, 5)).alarms
        assert 0.025 < alarms[10_000:].mean() < 0.1


def test_the_wandering_of_early_scores_is_not_taken_for_a_trend():
    rows = wandering(0, 14_000, 200)
    report = Monitor(StreamingPCA().fit(rows[:2000]), 0.05).update(rows[2000:])
    assert 0.025 < alarm_rate(report) < 0.1


def test_many_short_faults_do_not_raise_it_either():
    rows = plant(25, 20_000, 20)
    clean = Monitor(StreamingPCA()).update(rows)
    faulty = (np.arange(20_000) >= 3000) & (np.arange(20_000) % 300 < 15)
    rows[faulty, 5] += 5 * rows[:, 5].std()
    report = Monitor(StreamingPCA()).update(rows)
    assert report.limits[3000:].max() < 1.05 * clean.limits[3000:].max()
    assert report.alarms[faulty].mean() > 0.98


@pytest.mark.parametrize("warm_up", [None, 100, 3000])
def test_the_warm_up_raises_no_alarm(warm_up):
    rows = plant(26, 4000, 10)
    rows[60:90] *= 1.01
    monitor = Monitor(StreamingPCA(), warm_up=warm_up)
    assert monitor.warming_up
    report = monitor.update(rows)
    length = int(np.isinf(report.limits).sum())
    assert length == (warm_up or 400)
    assert not report.alarms[:length].any()
    assert np.isfinite(report.limits[length:]).all()
    assert not monitor.warming_up


def test_exactly_the_rows_with_no_alarm_and_in_no_episode_are_learned():
    rows = plant(27, 4000, 8)
    rows[3000:3500, 0] += 10 * rows[:, 0].std()
    weights = np.random.default_rng(0).integers(1, 4, 4000)
    monitor = Monitor(StreamingPCA())
    normal = np.ones(4000, bool)
    for row in range(4000):
        within = any(episode.ongoing for episode in monitor.episodes)
        normal[row] = not (
            monitor.update(rows[row], sample_weight=weights[row]).alarms[0] or within
        )
    expected = StreamingPCA().fit(rows[normal], sample_weight=weights[normal])
    assert not normal[3000:3532].any()
    np.testing.assert_allclose(monitor.pca.explained_variance_, expected.explained_variance_)


def test_a_frozen_models_cautious_limit_comes_down_and_in_the_end_stands_still():
    rows = plant(28, 70_000, 8)
    pca = StreamingPCA().fit(rows[:500])
    basis = pca.basis
    report = Monitor(pca, frozen=True).update(rows[500:])
    assert pca.basis is basis
    assert 0.004 < report.alarms[20_000:].mean() < 0.02
    assert report.limits.max() <= report.limits[0] * (1 + 1e-9)
    assert np.ptp(report.limits[50_000:]) == 0


@pytest.mark.parametrize("half_life", [300, 2000])
@pytest.mark.parametrize(("seed", "width"), [(29, 4), (30, 50)])
def test_slow_drift_with_a_half_life(half_life, seed, width):
    rows = drifting(plant(seed, 20_000, width), seed, per_thousand=0.5)
    assert alarm_rate(Monitor(StreamingPCA(half_life=half_life)).update(rows)) <= 0.03
    frozen = frozen_on(rows[:1000]).update(rows[1000:])
    assert frozen.alarms[-1000:].mean() > 0.3, "the drift is real"


@pytest.mark.parametrize("missing", ["impute", "skip"])
@pytest.mark.parametrize("first_gap", [0, 3000])
@pytest.mark.parametrize(("seed", "width", "noise"), [(31, 10, 0.01), (32, 50, 0.3)])
def test_five_percent_of_the_cells_missing(missing, first_gap, seed, width, noise):
    rows = plant(seed, 16_000, width, noise=noise)
    rows[15_900:, 2] += 5 * rows[:, 2].std()
    rows[first_gap:] = with_gaps(rows[first_gap:], seed)
    monitor = Monitor(StreamingPCA(missing=missing))
    report = monitor.update(rows)
    judged = np.isfinite(report.limits[:15_900])
    assert judged.sum() > 10_000
    assert 0.002 < report.alarms[:15_900][judged].mean() <= 0.02
    assert report.alarms[15_900:].mean() > 0.9
    assert max(monitor.episodes, key=lambda e: e.rows).culprit == 2


def new_normal():
    rows = plant(33, 8000, 10)
    rows[2000:, :3] += 10 * rows.std(axis=0)[:3]
    return rows


def test_a_new_normal_stays_an_alarm_until_it_is_accepted():
    rows, monitor = new_normal(), Monitor(StreamingPCA(half_life=500))
    assert monitor.update(rows[:4000]).alarms[2000:].all()
    monitor.rebaseline()
    assert monitor.warming_up
    assert 0.003 < alarm_rate(monitor.update(rows[4000:])) < 0.02
    assert monitor.update(rows[:50]).alarms.all(), "the old normal is now a fault"


def test_accept_after_does_that_by_itself():
    monitor = Monitor(StreamingPCA(), accept_after=300)
    report = monitor.update(new_normal())
    longest = max(monitor.episodes, key=lambda e: e.rows)
    assert (longest.start, longest.rows) == (2000, 300)
    assert np.isinf(report.limits[2300])
    assert 0.003 < report.alarms[3000:].mean() < 0.02


def test_a_memory_in_time_survives_a_fault_that_outlasts_it():
    rows = plant(34, 12_000, 20)
    rows[3000:10_000, 0] += 10 * rows[:, 0].std()
    report = Monitor(StreamingPCA(half_life="300s")).update(rows, times=np.arange(12_000.0))
    assert report.alarms[3000:10_000].all()
    assert report.alarms[10_030:].mean() < 0.03


def test_a_second_mode_may_be_added_to_the_model():
    rows, monitor = plant(39, 6000, 6), Monitor(StreamingPCA())
    other = rows + 10 * rows.std(axis=0) * [1, 0, 0, 1, 0, 0]
    monitor.update(rows[:2000])
    assert monitor.update(other[2000:2300]).alarms.all()
    monitor.pca.partial_fit(other[2000:4000])
    for later in (other[4000:5000], rows[2000:3000], other[5000:]):
        assert monitor.update(later).alarms.mean() < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_a_count_of_rare_events_is_no_fault_until_they_come_thick(seed):
    rows = random(seed).normal(size=(12_000, 12))
    rows[:, 10] = random(seed).poisson(np.repeat([0.02, 1.0], [11_000, 1000]))
    rows[100, 10] = 1  # or it might be a constant
    monitor = Monitor(StreamingPCA())
    assert alarm_rate(monitor.update(rows[:11_000])) < 0.02
    assert monitor.n_episodes <= 8  # the events that make the habit
    monitor.update(rows[11_000:])
    assert (monitor.episodes[-1].culprit, monitor.episodes[-1].rows > 900) == (10, True)


@pytest.mark.parametrize("seed", range(3))
def test_rare_sparse_columns_with_small_first_values(seed):
    shares = 0.3 / np.arange(1, 201) ** 1.2
    rows = (random(seed).random((8000, 200)) < shares) * random(9).exponential(size=(8000, 200))
    monitor = Monitor(StreamingPCA())
    assert alarm_rate(monitor.update(csr_array(rows))) < 0.02
    assert monitor.n_episodes <= 1
