"""`transform -o FOLDER/` gives a file for each input file, and each row once."""

import gzip
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from stream_pca import load

PARTS = ["lang=de/part-0.parquet", "lang=en/part-0.parquet", "lang=en/part-1.parquet"]


@pytest.fixture
def table(cli, rows):
    table = pl.DataFrame(rows, [*"abcd"]).with_row_index("id")
    for name, part in zip(PARTS, table.iter_slices(200), strict=True):
        part.write_parquet(Path("data", name), mkdir=True)
    cli("fit", "data", "-k", 2, "-o", "m.npz")
    return table


def files(folder="out"):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.stat().st_ino for path in paths}


def assert_each_row_once(table, model="m.npz"):
    found = pl.read_parquet("out/").sort("id")
    assert found["id"].to_list() == table["id"].to_list()
    assert_allclose(found.select("pc1", "pc2"), load(model).transform(table))


@pytest.mark.parametrize(
    "sources", [["data"], ["data/*/*.parquet"], ["data/lang=de", "data/lang=en"]]
)
def test_the_store_keeps_its_layout(cli, table, sources):
    for _ in range(2):
        cli("transform", "m.npz", *sources, "-o", "out/")
        assert sorted(files()) == ["_SUCCESS", *PARTS]
        assert_each_row_once(table)
    assert pq.read_table("out")["lang"].to_pylist() == ["de"] * 200 + ["en"] * 400


def test_a_file_keeps_its_format_if_it_can(cli, table, rows):
    Path("in").mkdir()
    Path("in/a.csv.gz").write_bytes(gzip.compress(table.write_csv().encode()))
    table.write_csv("in/b.csv.1")
    table.write_ipc("in/c.arrow")
    np.save("in/d.npy", rows)
    cli("transform", "m.npz", "in", "-o", "out/")
    assert sorted(files()) == ["_SUCCESS", "a.csv", "b.csv.1.parquet", "c.parquet", "d.npy"]
    assert_allclose(np.load("out/d.npy"), pl.read_csv("out/a.csv").drop("id"))
    cli("transform", "m.npz", "in/c.arrow", "-o", "one/", "--output-format", "jsonl")
    assert sorted(files("one")) == ["_SUCCESS", "c.jsonl"]
    table.write_csv("in/a.csv")
    assert "would both be" in cli("transform", "m.npz", "in", "-o", "out/", status=1).err


def test_snapshots_redo_only_what_has_changed(cli, table):
    command = "transform", "m.npz", "data", "-o", "out/", "--snapshots", "state"
    last = Path("data", PARTS[2])
    last.write_bytes(b"PAR1 cut short")
    cli(*command, status=1)
    before = files()
    assert sorted(before) == PARTS[:2]
    Path("out/lang=en/.part-1.parquet.0123abcd.partial").write_text("left by a kill")
    table[400:].write_parquet(last)
    assert "2 of 3 files were done" in cli(*command).err
    assert before.items() < files().items() and len(files()) == 4
    table = table.with_columns(a=pl.when(pl.col("id") < 200).then(0.0).otherwise("a"))
    table[:200].write_parquet(Path("data", PARTS[0]))
    Path("out", PARTS[1]).unlink()
    assert "1 of 3 files were done" in cli(*command).err
    assert_each_row_once(table)
    cli("fit", "data", "-k", 2, "-o", "m.npz")
    assert "done" not in cli(*command).err
    assert_each_row_once(table)


def test_scores_of_a_file_that_is_gone_are_neither_lost_nor_doubled(cli, table):
    cli("transform", "m.npz", "data", "-o", "out/")
    Path("data", PARTS[2]).rename("data/lang=en/compacted.parquet")
    before = files()
    assert (
        "part-1.parquet stands for none"
        in cli("transform", "m.npz", "data", "-o", "out/", status=2).err
    )
    assert files() == before
    Path("data/lang=en/compacted.parquet").unlink()
    cli("transform", "m.npz", "data", "-o", "out", "--append")
    assert_each_row_once(table)


def test_prune_deletes_only_what_was_written_for_an_input_that_is_gone(cli, table):
    command = "transform", "m.npz", "data", "-o", "out/", "--snapshots", "state"
    cli(*command)
    Path("data", PARTS[2]).unlink()
    assert "--prune" in cli(*command, status=2).err
    table.write_parquet(theirs := Path("out/theirs.parquet"))
    assert "theirs.parquet stands for none" in cli(*command, "--prune", status=2).err
    assert "deleted" in cli(*command, "--prune", "--append").err
    theirs.unlink()
    assert_each_row_once(table[:400])


def test_an_input_with_no_rows_has_no_output(cli, table):
    cli("transform", "m.npz", "data", "-o", "out/")
    table[:0].write_parquet(Path("data", PARTS[0]))
    cli("transform", "m.npz", "data", "-o", "out/")
    assert sorted(files()) == ["_SUCCESS", *PARTS[1:]]
    assert_each_row_once(table[200:])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["data", "-o", "data/scores/"], "read as input"),
        (["data/lang=de/part-0.parquet", "-o", "data/lang=de/"], "read as input"),
        (["data", "-o", "out/", "--follow"], "--follow"),
        (["data", "-o", "out/", "--rate", "a"], "span files"),
        (["data", "-o", "out/", "--prune"], "--snapshots"),
        (["-", "-o", "out/"], "standard input"),
    ],
)
def test_what_cannot_be_sharded_is_refused(cli, table, arguments, message):
    before = files(".")
    assert message in cli("transform", "m.npz", *arguments, status=2).err
    assert files(".") == before
