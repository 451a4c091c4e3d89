"""Each key's monitor equals one of its rows alone, and a key that falls silent is noticed."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from stream_pca import Keyed, Monitor, RowError, StreamingPCA
from tests.monitor.streams import plant, random, with_gaps
from tests.reference import cuts, in_batches


def fleet_of(**options):
    return Keyed(Monitor(StreamingPCA(missing="impute")), **options)


def test_equal_to_a_monitor_for_each_through_restarts(tmp_path):
    keys = random(0).integers(0, 3, 6000)
    rows, times = np.empty((6000, 5)), 1.8e9 + np.arange(6000.0)
    for key in range(3):
        rows[keys == key] = with_gaps(plant(key, (keys == key).sum(), 5), key, 0.01)
    rows[4000:4500, 2] += (keys[4000:4500] == 1) * 30 * np.nanstd(rows[keys == 1, 2])
    fleet, reports = fleet_of(), []
    for part in cuts(0, 6000, 12):
        reports.append(fleet.update(rows[part], keys=keys[part], times=times[part]))
        fleet.save(tmp_path / "fleet.npz")
        fleet = Keyed.load(tmp_path)
    alarms = np.concatenate([report.alarms for report in reports])
    culprits = np.concatenate([report.culprits for report in reports])
    values = np.hstack([report.values for report in reports])
    for key in range(3):
        own, alone = keys == key, Monitor(StreamingPCA(missing="impute"))
        expected = alone.update(rows[own], times=times[own])
        for name in ("scores", "limits", "alarms", "episode_numbers", "row_numbers"):
            found = np.concatenate([getattr(report, name) for report in reports])[own]
            np.testing.assert_allclose(found, getattr(expected, name), 1e-6, err_msg=name)
        assert culprits[own[alarms]].tolist() == expected.culprits
        np.testing.assert_allclose(values[:, own[alarms]], expected.values, 1e-6)
        assert [(e.start_time, e.end) for e in fleet[key].episodes] == [
            (e.start_time, e.end) for e in alone.episodes
        ]
    assert [key for report in reports for key, _ in report.opened] == list(fleet.episodes) == [1]
    assert (fleet.n_alarms, fleet.n_episodes) == (alarms.sum(), 1)


def silences(keys, times=None, pieces=1, **options):
    fleet, found = Keyed(Monitor(StreamingPCA(), warm_up=100), **options), []
    rows = random(1).normal(size=(len(keys), 1))
    for part in cuts(pieces, len(keys), pieces):
        report = fleet.update(
            rows[part], keys=keys[part], times=None if times is None else times[part]
        )
        found += [(part.start + row, key, e.ongoing) for row, key, e in report.silences]
        fleet = fleet.copy()
    return found, fleet


BEATS = np.arange(1500) // 5
ROUNDS = np.arange(1500) % 5


@pytest.mark.parametrize("pieces", [1, 7, 40])
@pytest.mark.parametrize("timed", [False, True])
def test_a_key_that_falls_silent_and_one_that_comes_back(pieces, timed):
    sent = ~((ROUNDS == 1) & (BEATS >= 100) & (BEATS < 150) | (ROUNDS == 3) & (BEATS >= 200))
    beats = BEATS[sent]
    found, fleet = silences(ROUNDS[sent], 1.8e9 + beats if timed else None, pieces)
    assert [(beats[row], key, on) for row, key, on in found] == [
        (111, 1, True),
        (150, 1, False),
        (212, 3, True),
    ]
    [episode] = fleet.episodes[3]
    assert (episode.explanation, episode.start, episode.ongoing) == ("fell silent", 199, True)
    assert not timed or episode.start_time.timestamp() == 1.8e9 + 199


def test_what_is_no_silence():
    times = 1.8e9 + BEATS
    outage, wild = times + 3600 * (BEATS > 150), np.where(np.arange(1500) == 900, 4e9, times)
    backlog = np.insert(ROUNDS, 1000, [0] * 500), np.insert(times, 1000, [times[999]] * 500)
    by_chance = random(2).choice(20, 6000, p=np.arange(1, 21) / 210), None
    for keys, stamps in [
        (ROUNDS, outage),
        (ROUNDS, wild),
        backlog,
        (np.sort(ROUNDS), None),
        by_chance,
    ]:
        assert silences(keys, stamps, 3)[0] == []


def test_a_key_that_has_slowed_becomes_a_habit():
    found, _ = silences(ROUNDS[(ROUNDS != 1) | (BEATS < 120) | (BEATS % 40 == 0)])
    assert [ongoing for *_, ongoing in found] == [True, False] * 2


def test_a_silent_key_may_retire():
    found, fleet = silences(ROUNDS[(ROUNDS != 1) | (BEATS < 120)], None, 20, retire_after=500)
    assert (len(found), 1 in fleet, fleet.n_silent, fleet.episodes) == (1, False, 0, {})


def test_every_key_may_begin_from_one_known_good_monitor():
    rows = plant(3, 2000, 5)
    (good := Monitor(StreamingPCA())).update(rows[:1500])
    fleet = Keyed(good.with_options(frozen=True, afresh=True))
    rows[1501::2, 0] += 20 * rows[:, 0].std()
    alarms = fleet.update(rows[1500:], keys=["sound", "faulty"] * 250).alarms
    assert alarms[1::2].all()
    assert alarms[::2].mean() < 0.05


def test_a_frozen_fleet_takes_no_new_key_for_normal():
    fleet = Keyed(StreamingPCA()).partial_fit(plant(4, 501, 5), keys=["new"] + ["known"] * 500)
    frozen = fleet.converted(lambda pca: Monitor(pca, frozen=True))
    assert not frozen.update(plant(4, 500, 5), keys="known").alarms.mean() > 0.05
    with pytest.raises(RowError, match="no model of the key 'new'"):
        frozen.update(plant(4, 5, 5), keys="new")


@pytest.mark.parametrize("options", [{}, {"smoothing": 1}, {"false_alarm_rate": 0.001}], ids=str)
@pytest.mark.parametrize("dtype", ["f8", pytest.param("f4", marks=pytest.mark.slow)])
def test_a_few_rows_of_each_of_many_keys_at_a_time(options, dtype):
    """Then quiet rows are scored ahead, so each way of ending that must be noticed."""
    rows = np.stack([plant(key, 1500, 5) for key in range(12)], axis=1)
    units = rows.std(axis=0)
    rows[900:1000, 0, 1] += 20 * units[0, 1]
    rows[900:, 1, 1] += 0.5 * units[1, 1]
    rows[900:1000, 2, 1] = rows[:900, 2, 1].mean()
    rows[:, 3, 1] = np.arange(1500) > 1200
    rows[:, 4, 1] += np.arange(1500) * 0.002 * units[4, 1]
    rows[:, 5] = with_gaps(rows[:, 5], 0, 0.005)
    rows[[200, 1100], 6, 1] += 50 * units[6, 1]
    rows[:, 7, 1] = (rows[:, 7, 1] / units[7, 1] / 2).round()
    rows[np.arange(1500) % 9 > 0, 8, 1] = np.nan
    keys, stream = random(0).permutation(np.arange(18_000) % 12), np.empty((18_000, 5), dtype)
    for key in range(12):
        stream[keys == key] = rows[:, key]
    fleet = Keyed(Monitor(StreamingPCA(missing="impute"), **options))
    reports = []
    for part in in_batches(18_000, 50):
        reports.append(fleet.update(stream[part], keys=keys[part], times=np.arange(18_000)[part]))
        if part.start == 9000:
            assert fleet[9].n_rows_seen == (keys[: part.stop] == 9).sum()
    assert sum(len(report.parts) for report in reports) < 0.6 * 12 * len(reports)
    for key in range(12):
        own, alone = keys == key, Monitor(StreamingPCA(missing="impute"), **options)
        expected = alone.update(stream[own], times=np.flatnonzero(own))
        for name in ("scores", "limits", "alarms", "episode_numbers", "row_numbers"):
            found = np.concatenate([getattr(report, name) for report in reports])[own]
            close = 1e-6 if dtype == "f8" else 1e-2
            np.testing.assert_allclose(
                found, getattr(expected, name), close, err_msg=f"{key} {name}"
            )
        assert [e.start_time for e in fleet[key].episodes] == [e.start_time for e in alone.episodes]
        assert fleet[key].pca.n_rows_seen_ == alone.pca.n_rows_seen_


def test_keys_count_as_warming_up_while_their_rows_are_scored_ahead():
    fleet, rows = Keyed(Monitor(StreamingPCA(), warm_up=100)), random(0).normal(size=(110, 8, 3))
    counts = []
    for beat in rows:
        fleet.update(beat, keys=np.arange(8))
        counts.append(fleet.n_warming_up)
    assert counts == [8] * 99 + [0] * 11


def test_a_new_normal_is_logged_with_its_key(caplog):
    caplog.set_level("INFO", "stream_pca")
    rows, keys = random(0).normal(size=(1200, 3)), np.tile(["a", "b"], 600)
    rows[1001::2, 0] += 50
    Keyed(Monitor(StreamingPCA(), accept_after=50)).update(rows, keys=keys)
    assert caplog.messages == ['taking the last 50 rows\' alarms as a new normal for "b"']


def test_a_silence_stays_with_its_key_when_another_is_deleted(tmp_path):
    _, fleet = silences(ROUNDS[(ROUNDS != 3) | (BEATS < 200)])
    del fleet[0]
    fleet.save(tmp_path / "fleet.npz")
    for own in (fleet, Keyed.load(tmp_path)):
        assert own.episodes[3][-1].explanation == "fell silent"
        [(_, key, ended)] = own.update([[0.0]], keys=3).silences
        assert (key, ended.ongoing, own.n_silent) == (3, False, 0)


@pytest.mark.parametrize("mishap", ["outage", "old stamp", "first stamp", "hiccup"])
def test_one_mishap_hides_no_later_death(mishap):
    sent = (ROUNDS != 3) | (BEATS < 200) & ((mishap != "hiccup") | (BEATS < 5) | (BEATS > 60))
    times = 1.8e9 + BEATS + 3600 * (BEATS > 50) * (mishap == "outage")
    times[{"old stamp": [253], "first stamp": [3]}.get(mishap, [])] -= 86_400
    [(row, key, _)], _ = silences(ROUNDS[sent], times[sent], 4)
    assert (key, BEATS[sent][row] <= 215) == (3, True)


def test_bursts_are_a_habit_and_a_floor_can_be_set():
    starts = np.arange(8)[:, None, None] * 600 + np.arange(30)[:, None] * 7
    times = (starts + np.arange(20)).ravel()
    keys, order = np.tile(np.arange(30).repeat(20), 8), times.argsort(kind="stable")
    assert silences(keys[order], 1.8e9 + times[order], 5)[0] == []
    sent = (ROUNDS != 3) | (BEATS < 200)
    for floor, beats in [("1m", [260]), (200, [249]), ("never", [])]:
        found = silences(ROUNDS[sent], 1.8e9 + BEATS[sent], 3, silent_after=floor)[0]
        assert [BEATS[sent][row] for row, *_ in found] == beats


def test_dense_and_sparse_batches_in_one_warm_up():
    rows, monitor = plant(5, 600, 5), Monitor(StreamingPCA())
    for turn, part in enumerate(in_batches(600, 50)):
        monitor.update(csr_array(rows[part]) if turn % 2 else rows[part])
    assert not monitor.warming_up


@pytest.mark.parametrize("pieces", [1, 9])
def test_rows_from_before_a_silence_do_not_end_it(pieces):
    sent = np.flatnonzero((ROUNDS != 3) | (BEATS < 200))
    order = np.concatenate([np.setdiff1d(sent, [993, 998]), [993, 998]])
    found, fleet = silences(ROUNDS[order], 1.8e9 + BEATS[order], pieces)
    assert ([ongoing for *_, ongoing in found], fleet.n_silent) == ([True], 1)
