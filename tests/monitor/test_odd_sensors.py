"""Sensors that begin late, rise for ever, report seldom or hardly move."""

import pickle

import numpy as np
import pytest

from stream_pca import Monitor, StreamingPCA
from tests.monitor.streams import alarm_rate, random

ROW = np.arange(9000)
HABITS = {
    "counter": lambda rng: rng.poisson(3, len(ROW)).cumsum(),
    "cycle": lambda rng: 20 + 3 * np.sin(2 * np.pi * ROW / 288) + 0.1 * rng.normal(size=len(ROW)),
    "held": lambda rng: rng.normal(size=len(ROW))[ROW // 30],
    "on/off": lambda rng: (rng.random(len(ROW)) < 1 / 30).cumsum() % 2,
}


def related(seed=0):
    """Six sensors with two common causes."""
    rng = random(seed)
    causes = rng.normal(size=(len(ROW), 2)) @ rng.normal(size=(2, 6))
    return 20 + causes + 0.3 * rng.normal(size=(len(ROW), 6))


def watched(rows):
    monitor = Monitor(StreamingPCA(missing="impute"))
    return monitor, monitor.update(rows)


def assert_same_in_pieces(rows, cuts=()):
    whole, report = watched(rows)
    monitor, reports = Monitor(StreamingPCA(missing="impute")), []
    for batch in np.split(rows, sorted({*range(77, len(rows), 177), *cuts})):
        reports.append(monitor.update(batch))
        monitor = pickle.loads(pickle.dumps(monitor))
    np.testing.assert_allclose(np.concatenate([r.scores for r in reports]), report.scores, 1e-5)
    assert [culprit for r in reports for culprit in r.culprits] == report.culprits
    told = [[(e.when, e.opened, [*e.blame]) for e in m.episodes] for m in (whole, monitor)]
    assert told[0] == told[1]


def late(habit, first):
    return np.column_stack([related(), np.where(first <= ROW, HABITS[habit](random(1)), np.nan)])


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("first", [300, 380, 450, 1000])
def test_a_late_sensor_has_a_warm_up_of_its_own(habit, first):
    rows = late(habit, first)
    rows[8000:, 6] += 20 * np.nanstd(rows[:, 6])
    monitor, report = watched(rows)
    assert report.alarms[400:8000].mean() < 0.05
    assert report.alarms[8030:].all()
    assert monitor.n_episodes <= 3
    assert monitor.episodes[-1].culprit == 6


def test_the_others_are_watched_meanwhile():
    rows = late("counter", 1000)
    rows[1200:1300, 2] += 20
    assert watched(rows)[1].alarms[1200:1300].all()
    assert_same_in_pieces(rows[:3000])


def test_freezing_ends_it():
    rows = late("cycle", 1000)
    frozen = watched(rows[:1400])[0].with_options(frozen=True)
    rows[:, 6] += 100
    assert frozen.update(rows[1400:1500]).alarms.all()


@pytest.mark.parametrize("length", [1000, 4000])
@pytest.mark.parametrize("first", [0, 1e6])
def test_a_rising_sensor_recovers_from_a_long_dropout(first, length):
    rows = late("counter", 0)
    rows[:, 6] += first
    rows[3000 : 3000 + length, 6] = 0
    alarms = watched(rows)[1].alarms
    assert alarms[3040 : 3000 + length].all()
    assert alarms[3300 + length :].mean() < 0.05


@pytest.mark.parametrize("length", [5, 10])
@pytest.mark.parametrize("first", [0, 28, 50, 380])
def test_a_burst_of_a_code_for_missing_in_the_warm_up_blinds_nothing(first, length):
    rows = related()[:2200]
    rows[first : first + length, 2] = -9999
    rows[2000:, 2] += 30
    assert watched(rows)[1].alarms[2000:].all()
    assert_same_in_pieces(rows[:600], [first + 2])


def test_bursts_that_recur_in_the_warm_up_are_normal():
    rows = related()
    rows[ROW % 100 >= 90, 2] += 9999
    assert watched(rows)[0].n_episodes == 0


def test_states_of_which_some_are_rare():
    states = random(0).choice(8, len(ROW), p=[0.5, 0.2, 0.1, 0.1, 0.05, 0.03, 0.015, 0.005])
    states[200] = 7
    assert watched(np.eye(8)[states])[0].n_episodes <= 16  # those that make two habits


def test_a_constant_that_flickers_becomes_a_habit_but_may_not_stay_away():
    rows = related()
    rows[:, 2] = 20 + ((ROW > 1000) & (ROW % 100 == 0))
    rows[8000:, 2] = 21
    monitor, report = watched(rows)
    assert sum(episode.opened < 8000 for episode in monitor.episodes) == 8
    assert report.alarms[8030:].all()
    rows[1900:, 2] = 21
    assert watched(rows)[1].alarms[1930:].all()
    assert_same_in_pieces(rows[:2500])


@pytest.mark.parametrize("every", [60, 120])
@pytest.mark.parametrize("holds", [False, True])
def test_where_all_sensors_are_slow_the_warm_up_waits_for_their_values(every, holds):
    rows = related()
    rows = rows[ROW // every] if holds else np.where(ROW[:, None] % every == ROW[:6], rows, np.nan)
    rows[8400:, 2] += 100
    monitor, report = watched(rows)
    assert np.isinf(report.limits).sum() == pytest.approx(32 * every, rel=0.2)
    assert report.alarms[:8400].mean() < 0.04
    assert monitor.n_episodes <= 2
    assert monitor.episodes[-1].culprit == 2


def test_but_not_for_ever():
    rows = np.ones((len(ROW), 2))
    rows[100] = 2
    assert not watched(rows)[0].warming_up


def test_chance_among_many_gaps_adds_up_to_no_episode():
    streams = [
        np.where(random(9).random((len(ROW), 6)) < 0.6, np.nan, related(s)) for s in range(8)
    ]
    monitors, reports = zip(*map(watched, streams), strict=True)
    assert sum(monitor.n_episodes for monitor in monitors) <= 1
    assert max(map(alarm_rate, reports)) < 0.02


def test_a_sudden_fault_is_not_dated_from_an_earlier_outlier():
    rows = related()[:4100]
    rows[3900, 1] += 3
    rows[3950:4000] = rows[:3000].mean(axis=0) + 0.1 * random(1).normal(size=(50, 6))
    rows[4000:, 3] += 30
    assert watched(rows)[0].episodes[-1].start == 4000


def test_a_stray_reading_that_was_carried_forward_in_the_warm_up_is_not_awaited():
    stray = np.where((ROW >= 5) & (ROW < 95), 412, np.nan)
    monitor, report = watched(np.column_stack([related(), stray])[:3000])
    assert not monitor.episodes
    assert alarm_rate(report) < 0.03


@pytest.mark.parametrize("half_life", [None, 200])
def test_a_sensor_that_returns_after_a_long_silence_is_no_fault_and_is_watched_again(half_life):
    rows, monitor = related()[:6000], Monitor(StreamingPCA(missing="impute", half_life=half_life))
    rows[1500:4000, 1] = np.nan
    rows[5500:5600, 1] += 30
    assert monitor.update(rows).alarms[4000:5500].mean() < 0.08, "filled cells lack noise"
    assert [(e.opened, e.culprit) for e in monitor.episodes] == [(1519, 1), (5500, 1)]
