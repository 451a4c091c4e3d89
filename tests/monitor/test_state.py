"""Batches, restarts, refusals and kinds of input change no result."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from stream_pca import (
    Monitor,
    NotFittedError,
    OptionError,
    RowError,
    SnapshotError,
    StreamingPCA,
    StreamPCAError,
    load,
    snapshot,
)
from stream_pca.monitor import episode_log
from tests.monitor.streams import plant, with_gaps

CASES = {
    "plain": ({}, {}),
    "half-life": ({"half_life": 400}, {"smoothing": 0.1}),
    "window": ({"window": 700}, {"smoothing": 1, "warm_up": 450}),
    "time": ({"half_life": "10m"}, {}),
    "gaps": ({"missing": "impute"}, {"accept_after": 150}),
    "skip": ({"missing": "skip"}, {}),
    "svd": ({"method": "svd", "n_components": 2}, {}),
    "oja": ({"method": "oja", "n_components": 2, "random_state": 0}, {}),
}


def eventful(model):
    rows = plant(40, 3500, 12)
    rows[:, 5] = rows[:, 5].round(1)
    rows[:, 6] = 7.0
    rows[7, 0] = rows[300, 1] = rows[1200, 1] = 1e9
    rows[1400:1480, 2] = rows[1400, 2]
    rows[1700:1710, 6] = 7.5
    rows[2000:2200, 3] += 8 * rows[:, 3].std()
    rows[2600:2800, 7] += 1.5 * rows[:, 7].std()
    rows[:, 8] += np.linspace(0, 4, 3500) * rows[:, 8].std()
    rows[:, 9] = rows[:, 10] + rows[:, 11]
    rows[3100:] = rows[3100:].round(3)
    return with_gaps(rows, 40, 0.02) if "missing" in model else rows


def run(case, cuts, between=lambda monitor: monitor):
    model, options = CASES[case]
    monitor, rows, reports = Monitor(StreamingPCA(**model), **options), eventful(model), []
    for part in np.split(np.arange(len(rows)), cuts):
        reports.append(monitor.update(rows[part], times=part))
        monitor = between(monitor)
    names = ("scores", "limits", "alarms", "episode_numbers", "culprits")
    return monitor, {n: np.concatenate([getattr(r, n) for r in reports]) for n in names}


def assert_same(found, expected):
    for name, values in expected[1].items():
        np.testing.assert_allclose(found[1][name], values, rtol=1e-6, err_msg=name)
    for ours, theirs in zip(found[0].episodes, expected[0].episodes, strict=True):
        assert (ours.number, ours.opened, ours.when) == (theirs.number, theirs.opened, theirs.when)
        for one, other in zip(ours.findings, theirs.findings, strict=True):
            assert one.direction == other.direction
            near = pytest.approx([other.seen, other.expected], 1e-5, 1e-6 * abs(other.seen))
            assert [one.seen, one.expected] == near
        assert ours.blame == pytest.approx(theirs.blame, abs=1e-5)
    assert [(d.row, str(d)) for d in found[0].drifts] == [
        (d.row, str(d)) for d in expected[0].drifts
    ]
    assert found[0].pca.n_rows_seen_ == expected[0].pca.n_rows_seen_


@pytest.mark.parametrize("case", CASES)
def test_how_the_stream_is_cut_changes_nothing(case):
    whole = run(case, [])
    assert whole[1]["alarms"][2010:2140].all()
    assert_same(run(case, np.sort(np.random.default_rng(0).integers(0, 3500, 150))), whole)


def test_nor_does_one_row_a_call():
    assert_same(run("plain", np.arange(1, 3500)), run("plain", []))


@pytest.mark.parametrize("case", CASES)
def test_a_resumed_monitor_goes_on_as_if_never_stopped(case, tmp_path):
    def restarted(monitor):
        monitor.save(tmp_path / "monitor.npz")
        return Monitor.load(tmp_path / "monitor.npz")

    cuts = [
        0,
        1,
        20,
        32,
        301,
        400,
        643,
        1201,
        1410,
        1450,
        2100,
        2150,
        2160,
        2613,
        2630,
        2803,
        3000,
        3101,
    ]
    assert_same(run(case, cuts, restarted), run(case, []))


def test_it_pickles():
    again = run("plain", [10, 2100], lambda monitor: pickle.loads(pickle.dumps(monitor)))
    assert_same(again, run("plain", []))


def test_its_snapshot_is_a_model_too_but_not_the_reverse(tmp_path):
    monitor, _ = run("plain", [])
    monitor.save(tmp_path / "a.npz")
    load(tmp_path / "a.npz").save(tmp_path / "b.npz")
    with pytest.raises(SnapshotError, match="no monitor"):
        Monitor.load(tmp_path / "b.npz")


def test_scoring_changes_nothing():
    def scoring(monitor):
        odd = np.full((60, 12), 5.0)
        assert (monitor.score(odd) == monitor.score(odd)).all()
        return monitor

    assert_same(run("plain", [10, 500, 1410, 2100], scoring), run("plain", []))


def test_score_foretells_update():
    rows, monitor = plant(41, 2010, 6), Monitor(StreamingPCA())
    monitor.update(rows[:2000])
    np.testing.assert_allclose(monitor.score(rows[2000:]), monitor.update(rows[2000:]).scores)
    assert monitor.score(rows[:0]).shape == monitor.update(rows[:0]).scores.shape == (0,)


def test_it_follows_a_model_that_is_changed_from_outside():
    rows, other, pca = plant(42, 2000, 6), plant(43, 2000, 6), StreamingPCA()
    monitor = Monitor(pca)
    with pytest.raises(NotFittedError):
        monitor.score(rows)
    for known, strange in ((rows, other), (other, rows)):
        pca.fit(known)
        assert np.median(monitor.score(known)) < 2 < np.median(monitor.score(strange))
        assert np.median(monitor.update(known[:100]).scores) < 2


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_matched_by_name(frame):
    rows, names = plant(44, 1500, 4), list("abcd")
    rows[1400:, 1] += 9 * rows[:, 1].std()
    table = frame(dict(zip(names, rows.T, strict=True)))
    monitor = Monitor(StreamingPCA())
    scores = [monitor.update(table[:1000]).scores, monitor.update(table[1000:][names[::-1]]).scores]
    np.testing.assert_allclose(np.concatenate(scores), Monitor(StreamingPCA()).update(rows).scores)
    assert monitor.episodes[-1].culprit == "b"


def test_a_column_joins_during_the_warm_up_but_not_after(caplog):
    rows, monitor = plant(45, 6000, 5), Monitor(StreamingPCA(missing="impute"))
    monitor.update(rows[:200, :3], columns="abc")
    assert monitor.update(rows[200:3000, :4], columns="abcd").alarms.mean() < 0.02
    assert monitor.update(rows[3000:], columns="abcde").alarms.mean() < 0.02
    assert list(monitor.pca.feature_names_in_) == list("abcd")
    assert 'not monitoring column "e"' in caplog.text
    monitor.rebaseline()
    monitor.update(rows[:10], columns="abcde")
    assert monitor.pca.n_features_in_ == 5


def test_a_refused_batch_changes_nothing():
    def refusing(monitor):
        good = np.ones((3000, 12))
        for value in (np.nan, np.inf, 1e200):
            bad = good.copy()
            bad[2999, 4] = value
            with pytest.raises(RowError, match="row 2999, column 4"):
                monitor.update(bad)
        with pytest.raises(RowError, match="row 2999, weight -1"):
            monitor.update(good, sample_weight=np.arange(2998, -2, -1))
        with pytest.raises(StreamPCAError, match="11 columns"):
            monitor.update(good[:, 1:])
        return monitor

    assert_same(run("plain", [10, 500, 2100], refusing), run("plain", []))


def test_a_first_batch_that_the_model_refuses_fixes_nothing():
    monitor = Monitor(StreamingPCA(5))
    with pytest.raises(StreamPCAError, match="n_components is 5"):
        monitor.update(np.ones((100, 3)))
    assert len(monitor.update(plant(46, 100, 6)).scores) == monitor.n_rows_seen == 100


def test_the_callers_rows_are_not_kept():
    rows, monitor = plant(47, 1500, 4), Monitor(StreamingPCA())
    rows[1400:, 2] += 9 * rows[:, 2].std()
    slot = np.empty((10, 4))
    for part in np.split(rows, 150):
        slot[:] = part
        monitor.update(slot).scores[:] = 1e9
    expected = Monitor(StreamingPCA())
    expected.update(rows)
    assert monitor.limit == pytest.approx(expected.limit)
    assert monitor.episodes[-1].blame == pytest.approx(expected.episodes[-1].blame)


def test_its_state_is_small():
    rows, monitor = plant(48, 100_000, 8), Monitor(StreamingPCA())
    for _ in range(3):
        monitor.update(rows)
        assert len(pickle.dumps(monitor)) < 50_000


def test_its_episodes_are_bounded_and_an_early_fault_is_not_forgotten(monkeypatch):
    monkeypatch.setattr(episode_log, "LATEST_KEPT", 20)
    monkeypatch.setattr(episode_log, "GRAVEST_KEPT", 2)
    rows, monitor = plant(48, 12_000, 2), Monitor(StreamingPCA())
    rows[1000:1200] += 1e6
    rows[2000::200] += 1e6
    monitor.update(rows)
    assert len(monitor.episodes_since(1)) == monitor.n_episodes > 50
    for kept in (monitor, pickle.loads(pickle.dumps(monitor))):
        assert len(kept.episodes) == 22
        assert kept.episodes[0].end >= 1199
        assert kept.episodes[-1].number == monitor.n_episodes


def test_reading_changes_nothing():
    rows, monitor = eventful({}), Monitor(StreamingPCA())
    report = monitor.update(rows[:2100])
    before = pickle.dumps(monitor)
    assert (report.culprits, monitor.episodes) == (report.culprits, monitor.episodes)
    assert pickle.dumps(monitor) == before


def test_a_released_monitor_goes_on_with_its_limit_and_its_episodes():
    path = Path(__file__).parents[1] / "fixtures" / "version-1" / "monitor.npz"
    saved, monitor = snapshot.read(path)["extra"]["job"]["monitor"], Monitor.load(path)
    assert monitor.limit == pytest.approx(saved["baseline"]["limit"]["value"])
    assert [e.start for e in monitor.episodes] == saved["episodes"]["records"]["start"].tolist()
    steps = np.arange(800.0, 3000)
    rows = (
        np.sin(np.outer(steps, [0.37, 1.1, 2.3])) @ np.cos(np.arange(15.0).reshape(3, 5) ** 2) + 7
    )
    rows[2000:, 2] += 5
    report = pickle.loads(pickle.dumps(monitor)).update(rows)
    assert np.isfinite(report.limits).all()
    assert report.alarms[:2000].mean() < 0.03
    assert report.alarms[2000:].all()


@pytest.mark.parametrize(
    "options",
    [
        {"false_alarm_rate": 0},
        {"false_alarm_rate": 5},
        {"false_alarm_rate": "1%"},
        {"false_alarm_rate": np.nan},
        {"smoothing": 0},
        {"warm_up": 10},
        {"accept_after": 2.5},
        {"accept_after": 100, "frozen": True},
    ],
    ids=str,
)
def test_wrong_options_are_named(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        Monitor(StreamingPCA(), **options)


def test_a_frozen_monitor_needs_a_fitted_model():
    with pytest.raises(NotFittedError):
        Monitor(StreamingPCA(), frozen=True).update(np.ones((5, 2)))
