"""No allowance for drift, recovery or heavy tails hides a gross fault."""

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

from stream_pca import Monitor, StreamingPCA
from tests.monitor.streams import random

ROW = np.arange(9000)


@pytest.fixture
def rows():
    return random(0).normal(size=(len(ROW), 6))


def watched(rows, **options):
    monitor = Monitor(StreamingPCA(missing="impute"), **options)
    return monitor, monitor.update(rows)


def assert_one_episode(rows, start, end, every=1, **options):
    monitor, report = watched(rows, **options)
    [episode] = monitor.episodes
    assert episode.culprit == 2
    assert abs(episode.start - start) <= 30 + 2 * every
    assert abs(episode.end - end) <= 100 + 2 * every
    assert report.alarms[start:end:every].mean() > 0.9
    assert report.alarms[end + 100 :].mean() < 0.04
    assert report.limits[start:end].max() < 1.1 * report.limits[start]
    return monitor


@pytest.mark.parametrize(("swing", "step"), [(20, 30), (20, -30), (20, 10), (5, 10)])
def test_a_cycle_is_not_taken_for_drift(rows, swing, step):
    rows[:, :3] += swing * np.sin(2 * np.pi * ROW / 1440)[:, None]
    rows[3000:8000, 2] += step
    assert not assert_one_episode(rows, 3000, 8000, warm_up=1440).drifts


def test_nor_is_one_that_no_other_sensor_shares(rows):
    rows[:, 2] += 10 * np.sin(2 * np.pi * ROW / 1440)
    rows[3000:6000, 2] += 60
    assert_one_episode(rows, 3000, 6000, warm_up=1440)


def test_a_drift_that_is_over_excuses_no_step(rows):
    rows[:, 2] += 0.003 * np.minimum(ROW, 2000)
    rows[3000:8000, 2] -= 10
    assert_one_episode(rows, 3000, 8000)


@pytest.mark.parametrize("start", [1000, 3000])
@pytest.mark.parametrize("end", [6000, 6008, 6016, 6024])
def test_nor_does_one_that_goes_on_and_the_repair_is_still_seen(rows, start, end):
    rows[:, 2] += 0.005 * ROW
    rows[start:end, 2] += 20
    assert_one_episode(rows, start, end)


@pytest.mark.parametrize(
    ("lasting", "worse", "first", "last"),
    [(20, 9999, 3200, 3220), (100, 1000, 3000, 3500), (20, -9999, 3000, 3030)],
)
def test_a_fault_is_not_over_because_it_was_once_worse(rows, lasting, worse, first, last):
    rows[3000:6000, 2] += lasting
    rows[first:last, 2] += worse - lasting
    assert not assert_one_episode(rows, 3000, 6000).drifts


@pytest.mark.parametrize(("start", "end", "drop"), [(800, 1000, 30), (2500, 2503, 240)])
def test_a_households_bursts_do_not_blind_it(data, start, end, drop):
    path = data / "messy" / "household_power_consumption.txt"
    rows = pl.read_csv(path, separator=";", null_values="?")[:, 2:].to_numpy(writable=True)
    rows[start:end, 2] -= drop
    monitor, report = watched(rows)
    assert report.alarms[start:end].all()
    assert [e.culprit for e in monitor.episodes if start <= e.opened < end] == [2]
    assert report.limits[400:].max() < 2 * report.limits[400]


def test_a_spike_among_slow_rows_opens_an_episode(rows):
    rows = lfilter([np.sqrt(1 - 0.98**2)], [1, -0.98], rows, axis=0)
    rows[4000, 2] += 40
    assert [episode.opened for episode in watched(rows)[0].episodes] == [4000]


def test_spikes_that_recur_are_one_episode(rows):
    rows[3000:6000:10, 2] += 8
    assert_one_episode(rows, 3000, 6000, 10)


@pytest.mark.parametrize("every", [10, 60])
def test_so_are_a_slow_sensors_wrong_readings(rows, every):
    rows[3000:6000, 2] += 10
    rows[ROW % every > 0, 2] = np.nan
    assert_one_episode(rows, 3000, 6000, every)


def test_neither_batches_nor_restarts_change_any_of_it(rows, tmp_path):
    rows[:, 2] += 0.005 * ROW
    rows[2000:4000, 2] += 20
    rows[6000:7000:25, 4] += 8
    whole, report = watched(rows)
    monitor, scores = Monitor(StreamingPCA(missing="impute")), []
    for batch in np.array_split(rows, 77):
        scores.append(monitor.update(batch).scores)
        monitor.save(tmp_path / "monitor.npz")
        monitor = Monitor.load(tmp_path / "monitor.npz")
    np.testing.assert_allclose(np.concatenate(scores), report.scores, rtol=1e-6)
    spans = [[(e.start, e.opened, e.end) for e in m.episodes] for m in (whole, monitor)]
    assert spans[0] == spans[1]
    assert len(spans[0]) >= 2


def test_a_slow_sensor_prolongs_only_its_own_episodes():
    rows = np.random.default_rng(0).normal(size=(len(ROW), 6))
    rows[3000:6000, 2] += 30
    rows[ROW % 300 > 0, 2] = np.nan
    rows[7000, 4] += 100
    monitor = watched(rows[:7100])[0]
    assert [(e.culprit, e.ongoing) for e in monitor.episodes] == [(2, False), (4, False)]


@pytest.mark.parametrize("first", [500, 5000])
def test_a_sensor_that_begins_late_is_no_fault_and_is_then_watched(rows, first):
    rows[:, 2] += 50
    rows[:first, 2] = np.nan
    rows[7000:7500, 2] += 20
    assert not assert_one_episode(rows, 7000, 7500).drifts


def test_bursts_of_a_code_for_missing_do_not_become_a_habit(rows):
    rows[:, 2] = rows[:, 2].round(1)
    rows[(ROW > 1000) & (ROW < 6000) & (ROW % 250 < 5), 2] = 9999
    rows[7000:7500, 2] += 10
    assert watched(rows)[1].alarms[7000:7500].mean() > 0.95
