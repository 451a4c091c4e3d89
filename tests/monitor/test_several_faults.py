"""One fault neither hides another nor puts the blame on a healthy sensor."""

import numpy as np
import pytest

from stream_pca import Monitor, StreamingPCA
from tests.monitor import plants
from tests.monitor.streams import random
from tests.monitor.test_odd_sensors import ROW, assert_same_in_pieces, related, watched


@pytest.mark.parametrize("steps", [(8, 8), (8, -24), (8, -16, 24)])
def test_faults_among_few_sensors_are_not_blamed_on_the_others(steps):
    faulty = [*range(1, 1 + len(steps))]
    for seed in range(10):
        rows = related(seed)[:1500]
        rows[1200:, faulty] += steps * rows.std(axis=0)[faulty]
        monitor, report = watched(rows)
        assert monitor.episodes[-1].culprit in faulty
        assert {*report.culprits[-300:]} <= {*faulty}


def test_a_pump_that_never_ran_is_blamed_rather_than_the_pressures_that_it_moves(data):
    year, monitor = plants.batadal(data)[0], Monitor(StreamingPCA())
    monitor.update(year)
    assert monitor.episodes
    assert not any(year[:400, episode.culprit].any() for episode in monitor.episodes)


def with_lasting_fault(kind):
    rows = related()
    faults = {"stuck": 20, "offset": 100, "noisy": 10, "flickering": 30}
    shapes = {"noisy": random(1).normal(size=7000), "flickering": ROW[2000:] % 30 < 5}
    rows[2000:, 1] = rows[2000:, 1] * (kind != "stuck") + faults[kind] * shapes.get(kind, 1)
    return rows


@pytest.mark.parametrize("kind", ["stuck", "offset", "noisy", "flickering"])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_gross_fault_during_another_opens_the_next_episode_each_time(kind, frozen):
    rows = with_lasting_fault(kind)
    rows[4000:4100, 2] += 30
    rows[4500:4600, 2] -= 30
    monitor = watched(rows[:1500])[0].with_options(frozen=frozen)
    report = monitor.update(rows[1500:])
    assert [(e.start, e.culprit) for e in report.opened[-2:]] == [(4001, 2), (4501, 2)]
    first, second, third = monitor.episodes[-3:]
    assert (first.culprit, first.end, first.ongoing) == (1, 4000, False)
    assert {*second.blame} == {*third.blame} == {1, 2}
    [step] = [finding for finding in third.findings if finding.feature == 2]
    assert step.seen - step.expected == pytest.approx(-30, abs=3)
    during = np.isin(report.row_numbers[report.alarms], range(4001, 4100))
    assert np.array(report.culprits)[during].tolist() == [2] * 99


def test_so_does_a_silence_whatever_the_batches():
    rows = with_lasting_fault("offset")[:5000]
    rows[3000:3100, 2] += 30
    rows[4000:, 3] = np.nan
    assert [(e.start, e.culprit) for e in watched(rows)[1].opened[-2:]] == [(3001, 2), (4020, 3)]
    assert_same_in_pieces(rows, [3000, 3001, 3002, 4020])


@pytest.mark.parametrize("frozen", [False, True])
def test_a_sensor_that_stays_silent_hides_no_later_fault(frozen):
    rows = related()[:5000]
    rows[2000:, 1] = np.nan
    rows[2090:2100, 3] += 30
    rows[4000:4100, 2] += 30
    monitor = watched(rows[:1500])[0].with_options(frozen=frozen)
    report = monitor.update(rows[1500:])
    assert [(e.start, e.culprit) for e in report.opened] == [(2019, 1), (2091, 3), (4000, 2)]
    assert [*monitor.episodes[-1].blame] == [2]
    assert not monitor.episodes[-1].ongoing
    assert_same_in_pieces(rows, [2118, 2119, 2120])


@pytest.mark.parametrize(("spike", "start"), [(14, 1240), (14, 1300), (60, 1245), (60, 1300)])
def test_a_lone_spike_neither_dates_a_later_step_nor_shares_its_blame(spike, start):
    for seed in range(6):
        rng = random(seed)
        rows = rng.normal(size=(1500, 1)) + 0.1 * rng.normal(size=(1500, 3))
        rows[1200, 0] -= spike / 10
        rows[start + 16 : start + 66, 1] += 2
        *spiked, step = watched(rows)[0].episodes
        assert (step.start, [*step.blame]) == (pytest.approx(start + 16, abs=4), [1])
        assert [(e.opened, e.culprit) for e in spiked] in ([], [(1200, 0)])
    assert_same_in_pieces(rows, [1201, start + 16, start + 17])


def test_a_chance_alarm_that_closes_an_episode_opens_no_other():
    rows = related()
    rows[1000::200, 2] += 1000
    monitor = Monitor(StreamingPCA(), 0.25)
    monitor.update(rows)
    assert [episode.opened for episode in monitor.episodes] == [*range(1000, 9000, 200)]
