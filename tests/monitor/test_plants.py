"""On real plants, with the defaults. docs/benchmarks.md has the figures beside their targets."""

import numpy as np
import pytest

from stream_pca import Monitor, StreamingPCA
from tests.monitor import plants
from tests.monitor.streams import FAULT_ROW, alarm_rate, eastman


@pytest.mark.parametrize("half_life", [None, "12h"])
def test_a_pumps_normal_run_is_quiet_and_its_drift_is_reported_once(data, half_life):
    rows, monitor = plants.skab_normal(data), Monitor(StreamingPCA(half_life=half_life))
    assert alarm_rate(monitor.update(rows, times=np.arange(len(rows)))) <= 0.03
    assert monitor.n_episodes <= 10
    assert not any(episode.ongoing for episode in monitor.episodes)
    [warming] = [drift for drift in monitor.drifts if drift.feature == "Thermocouple"]
    assert warming.size == pytest.approx(2.4, abs=0.1)


@pytest.mark.parametrize("first", [8, 100, 300, 800, 2200, 4000])
def test_wherever_it_begins_the_pumps_drift_never_locks_it_in_alarm(data, first):
    assert alarm_rate(Monitor(StreamingPCA()).update(plants.skab_normal(data)[first:])) < 0.06


@pytest.mark.parametrize(("sensor", "step"), [("Current", 2), ("Pressure", 1), ("Voltage", -40)])
@pytest.mark.parametrize(("start", "end"), [(1000, 1800), (3000, 6000)])
def test_the_pump_may_drift_during_a_long_fault(data, sensor, step, start, end):
    rows = plants.skab_normal(data).to_pandas()
    rows.loc[start : end - 1, sensor] += step
    alarms = Monitor(StreamingPCA()).update(rows).alarms
    assert alarms[start:end].mean() > 0.95
    assert alarms[end + 30 :].mean() < 0.06


def test_the_pumps_faults(data):
    f1, false = plants.skab_faults(data)
    assert f1 > 0.77  # the aim is 0.80
    assert false <= 0.13


def test_a_closed_valve_is_explained(data):
    monitor = Monitor(StreamingPCA())
    monitor.update(plants.skab_run(data / "skab" / "valve1-10.csv.gz")[0])
    [episode] = monitor.episodes
    assert episode.explanation.startswith("Volume Flow RateRMS fell from 32.3 to 29.")


@pytest.mark.parametrize("frozen", [False, True])
def test_a_water_network_whose_later_rows_have_fewer_decimals(data, frozen):
    year, later, faulty = plants.batadal(data)
    found = []
    for normal in (year, year.round(2)):
        monitor = Monitor(StreamingPCA())
        monitor.update(normal)
        found.append(monitor.with_options(frozen=frozen).update(later).alarms)
    score, false = plants.batadal_score(found[0], faulty)
    assert score > 0.9  # the aim is 0.93
    assert false <= 0.03
    assert np.mean(found[0] == found[1]) > 0.98


@pytest.mark.parametrize("n_rows", [500, 300, None])
def test_frozen_on_tennessee_eastmans_training_rows(data, n_rows):
    training, normal, faults = eastman(data)

    def judged(rows):
        bare = Monitor(StreamingPCA().fit(training), frozen=True)
        return (plants.frozen_on(training[:n_rows]) if n_rows else bare).update(rows).alarms

    assert judged(normal).mean() <= 0.03
    assert judged(faults[3])[FAULT_ROW:].mean() >= 0.95
    normal[0, 7] += 1000 * training[:, 7].std()
    assert judged(normal)[0]


def test_following_levels_loses_none_of_its_faults(data):
    missed = plants.eastman_as_it_learns(data)
    assert missed.mean() <= 0.181
    assert missed[20] < 0.6, "the slow one"
