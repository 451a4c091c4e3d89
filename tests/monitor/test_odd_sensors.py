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
    assert alarms[3020 : 3000 + length].all()
    assert alarms[3300 + length :].mean() < 0.05
