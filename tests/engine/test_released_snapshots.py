"""A snapshot written by a release opens, whole, in every later one.

The files in tests/fixtures were made from the rows below, and are never written again.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from stream_pca import Keyed, Monitor, StreamingPCA, compare, load, subscribe
from stream_pca.snapshot import FORMAT_VERSION
from stream_pca.stored import load_model
from stream_pca_connectors.decoders.raw import RawDecoder
from stream_pca_connectors.selection import Selection

FOLDER = Path(__file__).parents[1] / "fixtures" / "version-1"
SAVED = 600
CASES = {
    "exact": {"standardize": True},
    "fading": {"half_life": "2m", "align": "rotate", "whiten": True},
    "window": {"window": 150, "missing": "impute"},
    "svd": {"method": "svd"},
    "oja": {"method": "oja", "half_life": 400},
}
STEPS = np.arange(800.0)
ROWS = np.sin(np.outer(STEPS, [0.37, 1.1, 2.3])) @ np.cos(np.arange(15.0).reshape(3, 5) ** 2) + 7


def learn(pca, part):
    rows = ROWS.copy()
    if pca.options.takes_gaps:
        rows[::9, 1] = np.nan
    return pca.partial_fit(rows[part], times=STEPS[part], columns=[*"abcde"])


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", CASES)
def test_a_model_opens_and_goes_on_learning(name, version):
    old = load(FOLDER.with_name(f"version-{version}") / f"{name}.npz")
    new = learn(StreamingPCA(3, **CASES[name]), slice(SAVED))
    assert old.options == new.options
    assert list(old.feature_names_in_) == [*"abcde"]
    for part in (slice(0), slice(SAVED, None)):
        scores = [learn(pca, part).transform(ROWS) for pca in (old, new)]
        np.testing.assert_allclose(*scores, atol=1e-6)
        assert old.n_samples_seen_ == new.n_samples_seen_


def test_a_service_snapshot_keeps_its_position():
    pca, history = load_model(FOLDER / "service.npz")
    assert history.position
    np.testing.assert_allclose(pca.explained_variance_, np.linalg.eigvalsh(np.cov(ROWS.T))[:1:-1])


def test_held_rows_outliers_and_lineage_are_kept():
    old, later = (load(FOLDER.with_name("version-4") / f"{n}.npz") for n in ("skipping", "later"))
    assert (old.n_rows_seen_, old.n_outliers_) == (SAVED, 1)
    result = compare(old, later)
    assert (result.n_old, result.n_new, result.assumes_independence) == (SAVED - 1, 200, False)


@pytest.mark.parametrize("version", [1, 3, 4])
def test_a_monitor_opens_and_raises_alarms(version):
    monitor = Monitor.load(FOLDER.with_name(f"version-{version}") / "monitor.npz")
    assert monitor.n_rows_seen == len(ROWS)
    report = monitor.update(ROWS[:1] + np.array([0, 0, 5, 0, 0]))
    assert report.alarms.tolist() == [True]


def table():
    frame = pd.DataFrame(ROWS[:, :3], columns=[*"abc"]).assign(id=range(800), ok=STEPS % 3 == 0)
    return frame.assign(late=np.where(STEPS < SAVED, np.nan, ROWS[:, 3]))


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


def resumed(name, source, folder, version=1, **reading):
    folder.mkdir()
    saved = FOLDER.with_name(f"version-{version}") / f"{name}.npz"
    shutil.copy(saved, folder / "snapshot-000000000001.npz")
    pca = StreamingPCA(missing="zero")
    list(subscribe(source, pca, snapshots=folder, **reading))
    return pca


@pytest.mark.parametrize("version", [1, 3])
@pytest.mark.parametrize("ending", WRITERS)
def test_a_file_is_resumed_and_its_empty_column_can_still_join(ending, version, tmp_path):
    WRITERS[ending](table(), path := tmp_path / f"rows.{ending}")
    pca = resumed(ending, path, tmp_path / "snapshots", version)
    assert list(pca.feature_names_in_) == [*"abc", "late"]
    expected = StreamingPCA(missing="zero").fit(table()[[*"abc", "late"]])
    np.testing.assert_allclose(pca.explained_variance_, expected.explained_variance_)


def test_an_iterable_is_resumed_with_the_columns_that_it_was_learning(tmp_path):
    pca = resumed("frames", iter([table()[:SAVED], table()[SAVED:]]), tmp_path / "snapshots")
    expected = StreamingPCA(missing="zero").fit(table())
    np.testing.assert_allclose(pca.explained_variance_, expected.explained_variance_)


def test_an_iterable_is_resumed_although_its_columns_now_come_in_another_order(tmp_path):
    parts = iter([table()[:SAVED], table()[SAVED:]])
    pca = resumed("reordered", parts, tmp_path / "snapshots", columns=["c", "a"])
    expected = StreamingPCA().fit(table()[["a", "c"]])
    np.testing.assert_allclose(pca.components_, expected.components_)


def test_raw_messages_keep_the_columns_that_were_chosen_by_name():
    decoder = RawDecoder(Selection(), "float64", names=["time", "a"])
    decoder.restore(2)
    assert decoder.decode([ROWS[:, :2].tobytes()]).columns == ("a",)


FLEETS = {
    "keyed": StreamingPCA(2),
    "keyed-window": StreamingPCA(2, window=100),
    "keyed-monitor": Monitor(StreamingPCA(), warm_up=100),
}
SHAPING = {"by": "unit", "pivot": "tag:value", "resample": "10s", "rate": "e"}


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize("name", FLEETS)
def test_a_model_of_many_keys_opens_and_goes_on(name, version):
    old = Keyed.load(FOLDER.with_name(f"version-{version}") / f"{name}.npz")
    old.partial_fit(ROWS[SAVED:], keys=STEPS[SAVED:] % 2, times=STEPS[SAVED:])
    new = Keyed(FLEETS[name]).partial_fit(ROWS, keys=STEPS % 2, times=STEPS)
    for key in (0, 1):
        variances = [fleet.bases[key].explained_variance for fleet in (old, new)]
        np.testing.assert_allclose(*variances, atol=1e-9)


def readings():
    wide = pd.DataFrame(ROWS, columns=[*"abcde"]).assign(timestamp=1.8e9 + STEPS, unit=STEPS % 2)
    long = wide.assign(e=wide.e.cumsum()).melt(["timestamp", "unit"], var_name="tag")
    return long.sort_values("timestamp", kind="stable")


def test_shaped_rows_that_were_open_are_completed(tmp_path):
    shutil.copy(
        FOLDER.with_name("version-3") / "shaped.npz", tmp_path / "snapshot-000000000001.npz"
    )
    old, new = (Keyed(StreamingPCA(2, missing="skip")) for _ in range(2))
    list(subscribe(iter([readings()]), old, snapshots=tmp_path, **SHAPING))
    list(subscribe(iter([readings()]), new, **SHAPING))
    assert old.n_rows_seen_ == new.n_rows_seen_ == 160
    np.testing.assert_allclose(old[1].explained_variance_, new[1].explained_variance_)
