"""Episodes are worth waking someone and explain themselves. Drift is reported apart."""

from datetime import UTC, datetime

import numpy as np
import pytest

from stream_pca import Monitor, StreamingPCA
from tests.monitor.plants import frozen_on
from tests.monitor.streams import alarm_rate, plant, random, wandering


def watched(rows, **keywords):
    monitor = Monitor(StreamingPCA(missing="impute"))
    return monitor, monitor.update(rows, **keywords)


def longest(monitor):
    return max(monitor.episodes, key=lambda episode: episode.rows)


@pytest.mark.slow
def test_false_episodes_are_fewer_than_one_in_100_000_rows():
    kinds = [{}, {"tails": 3}, {"memory": 0.9}, {"memory": 0.98}]
    streams = [plant(60, 100_000, width, **kind) for width in (5, 50) for kind in kinds]
    monitors = [watched(rows)[0] for rows in (*streams, wandering(60, 100_000, 20))]
    assert sum(monitor.n_episodes for monitor in monitors) < 9
    assert sum(len(monitor.drifts) for monitor in monitors) < 3


def test_a_gross_spike_opens_one_at_once_and_a_faint_shift_after_some_rows():
    rows = random(61).normal(size=(9000, 8))
    rows[2000, 1] = 100
    rows[3000:8000, 2] += 1.6
    monitor, report = watched(rows)
    spike, shift = monitor.episodes
    assert spike.opened == 2000
    assert (spike.culprit, spike.findings[0].seen) == (1, pytest.approx(100, rel=0.05))
    assert 3005 < shift.opened < 3080
    assert abs(shift.end - 8000) < 40, "in one piece"
    assert report.alarms[3100:8000].mean() > 0.95
    assert [episode.opened for episode in report.opened] == [spike.opened, shift.opened]
    assert not monitor.drifts


def test_a_fault_that_flickers_is_one_episode_and_is_not_learned():
    rows = plant(62, 16_000, 20)
    rows[3000:15_000, 3] += 4 * rows[:, 3].std() * (np.arange(12_000) % 20 < 6)
    monitor, report = watched(rows)
    assert monitor.n_episodes == 1
    assert monitor.pca.n_rows_seen_ < 4000
    assert 0.3 < report.alarms[13_000:15_000].mean() < 0.9


def test_it_tells_what_was_seen_what_was_expected_and_when():
    rng = random(63)
    load = rng.normal(size=(3000, 1))
    rows = (
        [30, 2, 80, 5]
        + load * [0.5, 0.1, 2, 1]
        + rng.normal(size=(3000, 4)) * [0.1, 0.02, 0.4, 0.2]
    )
    rows[2000:2400, 0] -= 2.5
    monitor, report = watched(rows, columns=["flow", *"abc"], times=1.7e9 + np.arange(3000))
    [finding] = (episode := longest(monitor)).findings
    assert (finding.feature, finding.direction) == ("flow", "fell")
    assert (finding.seen, finding.expected) == pytest.approx((27.5, 30), abs=0.2)
    assert episode.explanation.startswith("flow fell from ")
    assert episode.start_time == datetime.fromtimestamp(1.7e9 + episode.start, UTC)
    assert episode.end_time == datetime.fromtimestamp(1.7e9 + episode.end, UTC)
    during = np.isin(np.flatnonzero(report.alarms), range(2001, 2400))
    seen, expected = report.values[:, during]
    np.testing.assert_array_equal(seen, rows[2001:2400, 0])
    assert abs(expected - seen - 2.5).mean() < 0.15, "closer than its own swing"


def test_a_sensor_that_turns_noisy_neither_rose_nor_fell():
    rows = plant(64, 3000, 10)
    rows[2000:2800, 4] += 8 * rows[:, 4].std() * random(0).normal(size=800)
    finding = longest(watched(rows)[0]).findings[0]
    assert (finding.feature, finding.direction) == (4, "swung")


@pytest.mark.parametrize("width", [3, 50])
def test_slow_drift_is_followed_and_reported_once_with_its_size(width):
    rows = plant(65, 14_000, width)
    size = -8 * rows[:, 2].std()
    rows[2000:, 2] += size * np.minimum(1, np.arange(12_000) / 9000)
    monitor, report = watched(rows)
    assert alarm_rate(report) < 0.02
    assert monitor.n_episodes == 0
    [drift] = monitor.drifts
    assert (drift.feature, drift.direction) == (2, "fell")
    assert drift.size == pytest.approx(size, rel=0.05)
    assert [told.row for told in report.drifts] == [drift.row]

    frozen = frozen_on(rows[:2000])
    report = frozen.update(rows[2000:])
    assert report.alarms[-4000:].all()
    assert np.ptp(report.limits) == 0
    assert not frozen.drifts


@pytest.mark.parametrize("step", [-8, 8])
def test_a_step_of_a_drifting_sensor_alarms_while_it_lasts(step):
    rows = random(66).normal(size=(16_000, 5))
    rows[:, 0] += np.arange(16_000) / 600
    rows[12_000:12_600, 0] += step
    alarms = watched(rows)[1].alarms
    assert alarms[12_060:12_600].all()
    assert alarms[12_700:].mean() < 0.03


def test_a_step_alarms_while_it_lasts_however_small_beside_the_sensors_swing():
    rows = plant(67, 9000, 20, noise=0.01)
    rows[3000:8000, 0] += 0.3 * rows[:, 0].std()
    alarms = watched(rows)[1].alarms
    assert alarms[3005:8000].mean() > 0.99
    assert alarms[8100:].mean() < 0.04


def test_the_end_of_a_change_that_was_followed_is_no_fault():
    rows = random(68).normal(size=(12_000, 5))
    rows[2000:8000, 1] += np.linspace(0, 6, 6000)
    monitor, report = watched(rows)
    assert report.alarms[8200:].mean() < 0.03
    assert [(drift.feature, drift.ongoing) for drift in monitor.drifts] == [(1, False)]


def slow_sensors():
    rows = plant(69, 9000, 6)
    spreads = rows.std(axis=0)
    rows[np.arange(9000) % 60 > 0, 4:] = np.nan
    return rows, spreads


def test_slow_sensors_neither_blind_it_nor_count_as_silent():
    rows, spreads = slow_sensors()
    rows[8000:, 0] += 6 * spreads[0]
    monitor, report = watched(rows)
    assert report.alarms[400:8000].mean() < 0.02
    assert report.alarms[8001:].all()
    assert [episode.culprit for episode in monitor.episodes] == [0]


def test_a_slow_sensors_fault_does_not_chatter():
    rows, spreads = slow_sensors()
    rows[6000:, 4] += 100 * spreads[4]
    [episode] = watched(rows)[0].episodes
    assert (episode.culprit, episode.ongoing) == (4, True)


@pytest.mark.parametrize(("sensor", "patience"), [(1, 20), (5, 300)])
def test_a_sensor_that_falls_silent_against_its_habit_is_told_of_once(sensor, patience):
    rows = slow_sensors()[0]
    rows[6001:8040, sensor] = np.nan
    monitor, report = watched(rows)
    assert report.alarms[6000 + patience : 6100 + patience].all()
    assert report.alarms[6100 + patience :].mean() < 0.04
    [episode] = monitor.episodes
    assert (episode.explanation, episode.ongoing) == (f"x{sensor} fell silent", False)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_fewer_decimals_are_no_fault_but_a_round_value_may_be(dtype):
    free = random(70).normal(size=(6000, 3))
    rows = np.column_stack(
        [free, free.sum(axis=1), np.full(6000, 518.6712), 0.02 + free[:, 0] / 1e3]
    )
    rows[3000:, :5], rows[3000:, 5] = rows[3000:, :5].round(2), rows[3000:, 5].round(4)
    rows[5000:, 5] = 0
    alarms = Monitor(StreamingPCA()).update(rows.astype(dtype)).alarms
    assert alarms[3000:5000].mean() < 0.04
    assert alarms[5000:].all()


def test_a_neighbour_that_drifts_during_a_fault_does_not_prolong_it():
    rows = plant(71, 7000, 12)
    spreads = rows.std(axis=0)
    rows[2000:5000, 3] += 8 * spreads[3]
    rows[2000:, 8] += np.linspace(0, 5, 5000) * spreads[8]
    monitor, report = watched(rows)
    assert report.alarms[2001:5000].all()
    assert report.alarms[5100:].mean() < 0.04
    assert [drift.feature for drift in monitor.drifts] == [8]


def test_a_gap_beside_a_spike_does_not_spoil_what_was_expected():
    rows = plant(72, 2100, 6)
    usual = pytest.approx(rows[:, 1].mean(), abs=5 * rows[:, 1].std())
    rows[2000, 1:3] = 1e9, np.nan
    monitor, report = watched(rows)
    assert monitor.episodes[-1].findings[0].expected == usual
    assert report.values[1, report.alarms[:2000].sum()] == usual
