"""Explanations stay true where faults are mixed, and a sensor's habits may change."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from stream_pca import Monitor, StreamingPCA, snapshot
from tests.monitor.streams import random


@pytest.fixture
def rows():
    return random(0).normal(size=(9000, 6))


def watched(rows, batches=1):
    monitor = Monitor(StreamingPCA(missing="impute"))
    alarms = [monitor.update(batch).alarms for batch in np.array_split(rows, batches)]
    return monitor, np.concatenate(alarms)


def told(rows):
    """The longest episode's findings by feature, which are the same in any batches."""
    whole, cut = (max(watched(rows, n)[0].episodes, key=lambda e: e.rows) for n in (1, 331))
    assert whole.explanation == cut.explanation
    assert whole.blame == pytest.approx(cut.blame)
    return {finding.feature: finding for finding in whole.findings}


@pytest.mark.parametrize("value", [0, 50, 9999])
def test_a_stuck_sensor_is_told_with_the_value_that_it_stuck_at(rows, value):
    rows += 50
    rows[3000:3500, 2] = value
    assert [*map(str, told(rows).values())] == [f"x2 stuck at {value}"]


@pytest.mark.parametrize("spike", [100, 1e6, -1e12])
@pytest.mark.parametrize("row", [3000, 3200])
def test_a_spike_does_not_hide_a_step_of_another_sensor(rows, spike, row):
    rows[3010:3310, 1] += 5
    rows[row, 4] = spike
    findings = told(rows)
    assert [*findings] == [1, 4]
    # A row's say is its fourth power, and E x⁵ / E x⁴ is 5.72 for x of N(5, 1). Its error is 0.1.
    assert findings[1].seen == pytest.approx(5.72, abs=0.45)
    assert findings[1].expected == pytest.approx(0, abs=0.7)
    assert findings[4].seen == spike


@pytest.mark.parametrize("spike", [-2, 2, 100])
def test_a_spike_is_told_against_its_healthy_neighbours_while_they_are_high(rows, spike):
    rows = rows[:1100, :1] + 0.05 * rows[:1100, 1:]
    rows[1000] = 2.8, 2.8 + spike, 2.8, 2.8, 2.8
    [finding] = watched(rows)[0].episodes[-1].findings
    assert (finding.feature, finding.direction) == (1, "rose" if spike > 0 else "fell")
    assert (finding.expected, finding.seen) == pytest.approx((2.8, 2.8 + spike), abs=0.15)


def test_a_sensor_that_is_high_by_chance_is_not_blamed_with_a_spike(rows):
    rows[3000] = 0, 30, 3.4, 0, 0, 0
    assert [*watched(rows[:3001])[0].episodes[-1].blame] == [1]


@pytest.mark.parametrize(("row", "value"), [(3200, 9999), (2995, -9999)])
def test_a_few_wild_values_do_not_decide_the_size_of_a_step(rows, row, value):
    rows[3000:6000, 2] += 20
    rows[row : row + 5, 2] = value
    [finding] = told(rows).values()
    assert (finding.direction, finding.seen) == ("rose", pytest.approx(20, abs=1))


def test_a_silent_sensor_does_not_hide_a_step_of_another(rows):
    rows[3000:6000, 4] = np.nan
    rows[3030:3080, 1] += 10
    findings = told(rows)
    assert [(f.feature, f.direction) for f in findings.values()] == [(4, "silent"), (1, "rose")]
    assert findings[1].seen == pytest.approx(10, abs=0.7)


def test_sensors_that_fail_together_share_the_blame_and_are_no_guide_to_each_other(data):
    table = pd.read_csv(data / "messy" / "AirQualityUCI.csv", sep=";", decimal=",")
    table = table.filter(regex="^(PT08|C6H6|T$|RH|AH)").dropna()[:1000]
    monitor = Monitor(StreamingPCA())
    monitor.update(table)
    outages = [e for e in monitor.episodes if (table["AH"][e.start : e.end + 1] == -200).any()]
    assert outages
    for episode in outages:
        assert len(episode.findings) == 3
        assert episode.findings[0].share < 0.9
        for finding in episode.findings:
            assert finding.seen == pytest.approx(-200, rel=0.05)
            assert 0 < finding.expected < table[finding.feature].max()


@pytest.mark.parametrize("holds", [False, True])
def test_a_sensor_that_slows_down_is_learned_and_may_still_die(rows, holds):
    between = np.flatnonzero((np.arange(9000) % 60 > 0) & (np.arange(9000) > 3000))
    rows[between, 2] = rows[between // 60 * 60, 2] if holds else np.nan
    rows[8000:, 2] = rows[8000, 2] if holds else np.nan
    monitor, alarms = watched(rows)
    assert alarms[3500:8000].mean() < (0.15 if holds else 0.03)
    assert alarms[8400:].all() if holds else alarms[8000:8500].sum() >= 100
    assert (alarms == watched(rows, 331)[1]).all()
    assert monitor.episodes[-1].culprit == 2


def test_the_wait_for_a_first_value_is_no_habit(rows):
    rows[:300, 2] = rows[5000:, 2] = np.nan
    assert watched(rows)[1][5020:5119].all()


def test_one_outage_does_not_excuse_the_next(rows):
    rows[3000:4000, 2] = rows[6000:7000, 2] = np.nan
    assert watched(rows)[1][6050:6139].all()


@pytest.mark.parametrize("decimals", [15, 2, 1])
@pytest.mark.parametrize(("before", "after"), [(50.25, 50.3), (1013.25, 1013.2)])
def test_a_constant_that_alone_moves_to_a_rounder_value_alarms(rows, decimals, before, after):
    rows = rows[:4000].round(decimals)
    rows[:3000, 2], rows[3000:, 2] = before, after
    monitor, alarms = watched(rows)
    assert alarms[3000:].all()
    assert monitor.episodes[-1].culprit == 2


@pytest.mark.parametrize("missing", ["impute", "skip"])
def test_a_fitted_model_knows_which_sensors_should_report(rows, missing):
    rows[np.arange(9000) % 30 > 0, 5] = np.nan
    rows[7000:, 4] = np.nan
    pca = StreamingPCA(missing=missing).fit(rows[:6000])
    healthy, dead = Monitor(pca, frozen=True), Monitor(pca, frozen=True)
    healthy.update(rows[6000:7000])
    assert not healthy.episodes
    assert dead.score(rows[7000:])[20:119].min() > dead.limit
    assert dead.update(rows[7000:]).alarms[20:119].all()
    assert dead.episodes[-1].explanation == "x4 fell silent"


def test_so_does_that_of_a_released_monitor():
    path = Path(__file__).parents[1] / "fixtures" / "version-1" / "monitor.npz"
    state, pca = snapshot.read(path)["extra"]["job"]["monitor"], StreamingPCA(missing="impute")
    rows = np.sin(np.outer(np.arange(900), [0.37, 1.1, 2.3]))
    rows = rows @ np.cos(np.arange(15.0).reshape(3, 5) ** 2) + 7
    monitor = Monitor.from_state(pca.fit(rows[:800], columns=[*"abcde"]), state)
    rows[800:, 4] = np.nan
    assert monitor.update(rows[800:]).alarms[20:].all()
    assert monitor.episodes[-1].explanation == "e fell silent"
