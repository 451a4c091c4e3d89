"""One fault neither hides another nor puts the blame on a healthy sensor."""

import numpy as np
import pytest

from stream_pca import Monitor, StreamingPCA
from tests.monitor import plants
from tests.monitor.test_odd_sensors import related, watched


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
