"""Positions from before files were known by their content."""

import gzip
import os

import numpy as np
import pytest

from stream_pca import StreamingPCA, snapshot
from stream_pca.stored import load_model
from stream_pca_connectors.sources import overlap
from tests.engine.test_released_snapshots import FOLDER, SAVED, WRITERS, resumed, table
from tests.files.reading import read


@pytest.mark.parametrize("ending", WRITERS)
def test_a_file_that_has_grown_and_been_compressed_since_is_found(ending, tmp_path):
    (data := tmp_path / "data").mkdir()
    WRITERS[ending](table(), path := tmp_path / f"rows.{ending}")
    (data / f"rows.{ending}.1.gz").write_bytes(gzip.compress(path.read_bytes()))
    pca = resumed(ending, data, tmp_path / "snapshots")
    expected = StreamingPCA(missing="zero").fit(table()[[*"abc", "late"]])
    np.testing.assert_allclose(pca.explained_variance_, expected.explained_variance_)


@pytest.fixture
def position(tmp_path):
    """That of the released version, had it read its file in this folder."""
    WRITERS["csv"](table()[:SAVED], path := tmp_path / "rows.csv")
    old = snapshot.read(FOLDER / "csv.npz")["extra"]["position"]
    old["files"][0]["name"], old["specs"] = str(path), [str(tmp_path)]
    return old


def test_rotated_files_that_it_had_passed_over_stay_unread(position, tmp_path):
    WRITERS["csv"](table()[SAVED:], rotated := tmp_path / "rows.csv.1")
    os.utime(rotated, (0, 0))
    later = read(tmp_path, position=position)
    assert not later.batches
    rotated.rename(tmp_path / "rows.csv.2")
    assert not read(tmp_path, position=later.position).batches


def test_it_overlaps_a_new_position_in_the_same_file(position, tmp_path):
    WRITERS["csv"](table(), tmp_path / "rows.csv")
    assert overlap([position], [read(tmp_path).position])
    WRITERS["csv"](table()[::-1], tmp_path / "rows.csv")
    assert not overlap([position], [read(tmp_path).position])
    assert overlap([position], load_model(FOLDER / "csv.npz")[1].positions)


def test_a_finished_file_is_found_under_another_name_and_compression(position, tmp_path):
    path = tmp_path / "rows.csv"
    (tmp_path / "other.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()
    assert not read(tmp_path, position=position).batches


def test_a_file_that_was_rotated_unread_since_is_read(position, tmp_path):
    os.utime((tmp_path / "rows.csv").rename(tmp_path / "rows.csv.2"), (9, 9))
    WRITERS["csv"](table()[SAVED:700], tmp_path / "rows.csv.1")
    WRITERS["csv"](table()[700:], tmp_path / "rows.csv")
    assert len(read(tmp_path, position=position).values) == 200
