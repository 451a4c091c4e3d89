"""A snapshot is whole or refused, and learning goes on from it as if never interrupted."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from stream_pca import SnapshotError, StreamingPCA, load
from stream_pca.estimator import load_with_extra
from tests.reference import assert_same_state, feed, in_batches, make_rows


@pytest.fixture
def path(tmp_path):
    StreamingPCA(2).fit(make_rows(0, 30, 3), columns=[*"abc"]).save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"standardize": True, "whiten": True, "align": "rotate", "half_life": 40},
        {"center": False, "half_life": "90s", "missing": "skip"},
        {"window": 70, "missing": "zero"},
        {"window": "1.5m", "missing": "impute", "align": "rotate"},
    ],
)
@pytest.mark.parametrize("first", [0, 1, 100])
def test_learning_goes_on_as_if_never_interrupted(tmp_path, options, first):
    rows, times = make_rows(1, 200, 5, decay=0.95), np.arange(200.0)
    rows[5::7, 2] = np.nan if "missing" in options else 0
    pca = StreamingPCA(3, **options).fit(rows[:first], times=times[:first], columns=[*"abcdé"])
    pca.save(tmp_path / "model")
    twins = load(tmp_path / "model"), pickle.loads(pickle.dumps(pca))
    for twin in twins:
        assert_same_state(twin, pca)
    for model in (pca, *twins):
        feed(model, rows[first:], in_batches(200 - first, 30), times=times[first:])
    for twin in twins:
        np.testing.assert_allclose(twin.transform(rows), pca.transform(rows), atol=1e-10)
        assert twin.n_samples_seen_ == pca.n_samples_seen_


def test_numpy_alone_reads_it(path):
    with np.load(path, allow_pickle=False) as file:
        assert file["format_version"] == 4
        assert json.loads(str(file["meta"]))["basis"]["feature_names"] == [*"abc"]
        np.testing.assert_array_equal(file["basis/components"], load(path).components_)


def test_extra_values_come_back(tmp_path):
    extra = {"position": {"a/b": [1, None], "a": {"b": "x"}}, "scores": [np.arange(3.0)]}
    StreamingPCA().save(tmp_path / "model.npz", extra)
    np.testing.assert_equal(load_with_extra(tmp_path / "model.npz")[1], extra)


def test_every_truncation_is_refused(path):
    whole = path.read_bytes()
    for size in range(0, len(whole), 41):
        path.write_bytes(whole[:size])
        with pytest.raises(SnapshotError, match="truncated, corrupt"):
            load(path)


def test_a_flipped_byte_is_refused_or_harmless(path):
    whole, sound, refused = path.read_bytes(), load(path), 0
    for place in range(0, len(whole), 13):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x11]) + whole[place + 1 :])
        try:
            assert_same_state(load(path), sound)
        except SnapshotError:
            refused += 1
    assert refused > len(whole) / 13 / 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 5}, "version 5, newer.*upgrade"),
        ({"format_version": 0}, "no format version 0"),
        ({"meta": "{}"}, "corrupt"),
        ({"meta": np.array([print], object)}, "corrupt"),
        ({"model/memory/summary/moments/second": np.eye(4)}, "corrupt"),
    ],
)
def test_a_file_that_is_not_ours_is_refused(path, change, message):
    np.savez(path, **{**np.load(path), **change})
    with pytest.raises(SnapshotError, match=message):
        load(path)


def test_a_failed_write_leaves_the_earlier_snapshot(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        StreamingPCA().save(path)
    assert list(path.parent.iterdir()) == [path]
    assert load(path).n_samples_seen_ == 30


def test_a_folder_gives_its_newest_sound_snapshot(tmp_path, caplog):
    with pytest.raises(SnapshotError, match="no snapshot"):
        load(tmp_path)
    for n_rows in (3, 4):
        StreamingPCA().fit(make_rows(2, n_rows, 2)).save(tmp_path / f"{n_rows}.npz")
    (tmp_path / "5.npz").write_bytes(b"PK")
    assert load(tmp_path).n_samples_seen_ == 4
    assert "5.npz" in caplog.text


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, stream_pca; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "stream_pca" in loaded.split()
    assert not {"numpy", "scipy", "narwhals", "polars", "typer"} & set(loaded.split())
