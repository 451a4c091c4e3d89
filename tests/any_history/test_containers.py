"""Arrays, stores and databases count once too, wherever they are moved and however often read."""

import random
import shutil
import sqlite3
import time
from contextlib import closing

import msgspec
import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from stream_pca_connectors.files import source as files
from stream_pca_connectors.files.io import ledger
from stream_pca_connectors.protocol import OtherDataError
from tests.files import formats
from tests.files.formats import WRITERS, X
from tests.files.reading import await_rows, read, source, stacked

KINDS = {
    name: WRITERS[name]
    for name in ("a.h5", "csc.h5ad", "a.npz", "a.safetensors", "a.mat", "a.arff", "a.db")
}
KINDS["a.zarr"] = lambda path, x: formats.zarr_array(path, x, chunks=(40, 4), compressors=None)
KINDS["10x"] = lambda path, x: formats.tenx_folder(path, x, formats.names(x))


def copy(path, target):
    (shutil.copytree if path.is_dir() else shutil.copy)(path, target)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 9))]
)
@pytest.mark.parametrize("kind", KINDS)
def test_any_history_equals_one_pass(tmp_path, kind, seed):
    chance, position, batches, made = random.Random(seed), None, [], []
    for step in range(12):
        act = chance.choice(["add", "move", "copy", "none"]) if made else "add"
        new, paths = tmp_path / f"{step}-{kind}", sorted(tmp_path.iterdir())
        if act == "add":  # it differs from the others only in its last row
            made.append(np.vstack([X[:99], X[100 + step]]))
            KINDS[kind](new, made[-1])
        elif act != "none":
            {"move": shutil.move, "copy": copy}[act](chance.choice(paths), new)
        with closing(source(tmp_path, resumable=True, position=position)) as opened:
            batches.append(opened.read(chance.randrange(1, 60)))
            position = opened.position()
    batches += read(tmp_path, resumable=True, position=position).batches
    assert sorted(stacked(batches).tolist()) == sorted(np.vstack(made).tolist())


def test_an_edited_store_is_refused(tmp_path):
    import zarr

    KINDS["a.zarr"](path := tmp_path / "a.zarr", X)
    position = read(path).position
    zarr.open(path)[299, 3] = 0.5
    with pytest.raises(OtherDataError, match="edited since"):
        read(path, position=position)


def test_a_follower_does_not_learn_a_grown_database_again(tmp_path):
    with closing(source(path := formats.written(tmp_path, "a.db"), follow=True)) as opened:
        await_rows(opened, len(X))
        assert not opened.read()
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("INSERT INTO readings VALUES (1, 2, 3, 4)")
        with pytest.raises(OtherDataError, match="edited since"):
            await_rows(opened, 1)


def test_a_follower_waits_for_a_stores_chunks(tmp_path, monkeypatch):
    import zarr

    monkeypatch.setattr(files, "_QUIET", 600)
    array = zarr.create_array(tmp_path / "a.zarr", shape=X.shape, chunks=(40, 4), dtype=float)
    time.sleep(0.01)
    with closing(source(tmp_path, follow=True)) as opened:
        assert not opened.read()
        array[:] = X
        monkeypatch.setattr(files, "_QUIET", 0)
        assert_array_equal(await_rows(opened, len(X)), X)


LARGE = np.random.default_rng(0).normal(size=(200_000, 4))
SAMPLED = {
    "a.parquet": lambda path, x: pq.write_table(
        formats.table(x), path, compression="none", use_dictionary=False
    ),
    "a.h5": lambda path, x: formats.hdf5(path, {"x": x}),
    "a.zarr": lambda path, x: formats.zarr_array(path, x, chunks=(50_000, 4), compressors=None),
} | {name: WRITERS[name] for name in ("a.safetensors", "fortran.npy", "a.feather")}


def nearly_large():
    """One cell differs, where no sample of the file lies."""
    values = LARGE.copy()
    values[8000, 0] = 0.5
    return values


def rewrite(kind, path, values):
    shutil.rmtree(path, ignore_errors=True)
    SAMPLED[kind](path, values)


@pytest.mark.parametrize("where", ["{}", "local://{}"])
@pytest.mark.parametrize("kind", SAMPLED)
def test_any_edit_of_a_large_file_is_refused(tmp_path, kind, where):
    rewrite(kind, path := tmp_path / kind, LARGE)
    position = read(folder := where.format(tmp_path), resumable=True).position
    rewrite(kind, path, LARGE)
    assert not read(folder, resumable=True, position=position).batches
    rewrite(kind, path, nearly_large())
    with pytest.raises(OtherDataError, match="edited since"):
        read(folder, resumable=True, position=position)


@pytest.mark.parametrize("resumable", [False, True])
@pytest.mark.parametrize("where", ["{}", "local://{}"])
@pytest.mark.parametrize("kind", ["a.parquet", "a.h5", "a.zarr"])
def test_a_large_copy_is_passed_over_and_a_near_copy_is_not(tmp_path, kind, where, resumable):
    for number, values in enumerate([LARGE, nearly_large(), LARGE]):
        rewrite(kind, tmp_path / f"{number}{kind}", values)
    table = read(where.format(tmp_path), resumable=resumable)
    assert_array_equal(table.values, np.vstack([LARGE, nearly_large()]))


def test_a_compaction_is_refused_and_retention_is_not(tmp_path, caplog):
    shards = [formats.written(tmp_path, "a.parquet", X[:100]).rename(tmp_path / "1.parquet")]
    shards += [formats.written(tmp_path, "a.parquet", X[100:200]).rename(tmp_path / "2.parquet")]
    position = read(tmp_path, resumable=True).position
    formats.written(tmp_path, "a.parquet", X[:200])
    read(tmp_path)
    assert "count twice" in caplog.text
    for shard in shards:
        with pytest.raises(OtherDataError, match=r"a.parquet holds rows .* from .*[12].parquet"):
            read(tmp_path, resumable=True, position=position)
        shard.unlink()
    entries = [msgspec.structs.replace(e, some_rows=()) for e in ledger.unpack(position["files"])]
    with pytest.raises(OtherDataError, match=r"a.parquet begins with the same rows as .*1.parquet"):
        read(tmp_path, resumable=True, position=position | {"files": ledger.pack(entries)})
    formats.written(tmp_path, "a.parquet", X[200:])
    assert_array_equal(read(tmp_path, resumable=True, position=position).values, X[200:])


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize("pieces", [1, 3])
def test_a_compaction_that_sorts_the_rows_is_refused(tmp_path, pieces, follow):
    for number, rows in enumerate(np.split(X[:200], 2)):
        pq.write_table(formats.table(rows), tmp_path / f"{number}.parquet")
    with closing(source(tmp_path, resumable=True, follow=follow)) as opened:
        await_rows(opened, 200)
        opened.read()
        for shard in [*tmp_path.iterdir()]:
            shard.unlink()
        for number, rows in enumerate(np.array_split(X[X[:, 0].argsort()], pieces)):
            pq.write_table(formats.table(rows), tmp_path / f"sorted-{number}.parquet")
        if follow:
            with pytest.raises(OtherDataError, match="compaction"):
                await_rows(opened, 1)
        with pytest.raises(OtherDataError, match=r"sorted-\d.parquet holds rows that were read"):
            source(tmp_path, resumable=True, position=opened.position())


@pytest.mark.parametrize(
    ("files", "kept", "repeats", "among"),
    [(8, 0.6, 0, 1), (4, 1, 2000, 200), (4, 1, 1600, 2400), (1, 1, 800, 3200), (1, 1, 1200, 1)],
)
def test_a_compaction_that_drops_or_repeats_rows_is_refused(tmp_path, files, kept, repeats, among):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4000, 3))
    rows[:repeats] = rng.choice(rows[-among:], repeats)
    for number, shard in enumerate(np.split(rng.permutation(rows), files)):
        pq.write_table(formats.table(shard), tmp_path / f"{number}.parquet")
    position = read(tmp_path, resumable=True).position
    for shard in [*tmp_path.iterdir()]:
        shard.unlink()
    pq.write_table(formats.table(rng.permutation(rows)[: int(4000 * kept)]), tmp_path / "a.parquet")
    with pytest.raises(OtherDataError, match="compaction"):
        read(tmp_path, resumable=True, position=position)


@pytest.mark.parametrize("shared", [1, 50])
def test_reference_rows_in_every_file_are_no_compaction(tmp_path, shared):
    shards = np.random.default_rng(0).normal(size=(21, 1000, 3))
    shards[:, :: 1000 // shared] = shards[0, :: 1000 // shared]
    position = None
    for number, shard in enumerate(shards):
        pq.write_table(formats.table(shard), tmp_path / f"{number}.parquet")
        table = read(tmp_path, resumable=True, position=position)
        assert_array_equal(table.values, shard)
        position = table.position


@pytest.mark.parametrize("levels", [9, 27, 50])
def test_coarse_rows_that_agree_by_chance_are_no_compaction(tmp_path, levels):
    old, new = np.random.default_rng(0).integers(0, levels, (2, 20_000, 3)) + np.array(
        [0.0, 50, 99]
    )
    pq.write_table(formats.table(old), tmp_path / "1.parquet")
    position = read(tmp_path, resumable=True).position
    (tmp_path / "1.parquet").unlink()
    pq.write_table(formats.table(new), tmp_path / "2.parquet")
    assert_array_equal(read(tmp_path, resumable=True, position=position).values, new)
