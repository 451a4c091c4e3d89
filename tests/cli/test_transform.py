import csv
import io
import json
import subprocess
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stream_pca import StreamingPCA, load
from stream_pca.jobs import projecting
from stream_pca_connectors.sinks.targets import StreamSink
from tests.service.programs import COMMAND, append, running, wait_for, write_csv


@pytest.fixture
def table(cli, rows):
    table = pl.DataFrame(rows, list("abcd")).with_columns(
        id=pl.int_range(pl.len()) + 2**60, site=pl.format("site {}", pl.int_range(pl.len()))
    )
    table.write_csv("in.csv")
    cli("fit", "in.csv", "-k", 2, "-o", "m.npz")
    return table


@pytest.mark.parametrize(
    ("name", "read"),
    [("o.csv", pl.read_csv), ("o.parquet", pl.read_parquet), ("o.jsonl", pl.read_ndjson)],
)
def test_scores_come_row_for_row_with_the_other_columns(cli, table, rows, name, read):
    cli("transform", "m.npz", "in.csv", "-o", name)
    written = read(name)
    assert written.columns == ["id", "site", "pc1", "pc2"]
    assert written["id"].to_list() == table["id"].to_list()
    assert written["site"].equals(table["site"])
    np.testing.assert_allclose(written["pc1", "pc2"], load("m.npz").transform(rows), atol=1e-12)


def test_npy_holds_the_scores_and_says_what_it_lacks(cli, table, rows):
    assert '"site"' in cli("transform", "m.npz", "in.csv", "-o", "o.npy").err
    np.testing.assert_allclose(np.load("o.npy"), load("m.npz").transform(rows), atol=1e-12)


def test_standard_output(cli, table):
    cli("transform", "m.npz", "in.csv", "-o", "o.csv")
    assert cli("transform", "m.npz", "in.csv").out == Path("o.csv").read_text()
    text = cli("transform", "m.npz", "in.csv", "--output-format", "jsonl").out
    assert [json.loads(line)["site"] for line in text.splitlines()] == table["site"].to_list()


def test_columns_are_found_by_name_and_other_numbers_are_carried(cli, table, rows):
    table.select("d", "c", "b", "a", extra=pl.lit("007"), pc1=1).write_csv("other.csv")
    written = pl.read_csv(
        io.StringIO(cli("transform", "m.npz", "other.csv").out), infer_schema=False
    )
    assert written.columns == ["extra", "pc1_input", "pc1", "pc2"]
    assert written["extra"][0] == "007"
    scores = written["pc1", "pc2"].cast(pl.Float64)
    np.testing.assert_allclose(scores, load("m.npz").transform(rows), atol=1e-12)


def test_carried_numbers_become_numbers_only_where_nothing_is_lost(cli, table):
    huge = "9" * 20
    Path("t.csv").write_text(f"a,b,c,d,n,x,zip,huge\n1,2,3,4,NA,.5,007,{huge}\n4,3,2,1,-7,2,12,1\n")
    cli("transform", "m.npz", "t.csv", "-o", "o.parquet")
    assert pl.read_parquet("o.parquet")[:, :4].rows() == [
        (None, 0.5, "007", huge),
        (-7, 2.0, "12", "1"),
    ]


@pytest.mark.parametrize("name", ["o.csv", "o.jsonl", "o.parquet"])
def test_names_are_not_patterns(cli, table, name):
    Path("t.csv").write_text("a,b,c,d,*,^x$,^y$\n1,2,3,4,5,6,text\n4,3,2,1,7,8,more\n")
    cli("transform", "m.npz", "t.csv", "-o", name)
    read = {"o.csv": pd.read_csv, "o.jsonl": partial(pd.read_json, lines=True)}
    written = read.get(name, pd.read_parquet)(name)
    assert written.iloc[0, :3].to_dict() == {"*": 5, "^x$": 6, "^y$": "text"}


def test_incomplete_rows_keep_their_place_and_the_models_codes_still_hold(cli, data):
    path = data / "messy/AirQualityUCI.csv"
    cli("fit", path, "--na", -200, "-k", 1, "-o", "m.npz")
    assert "672 of 1,499 rows" in cli("transform", "m.npz", path, "-o", "o.csv").err
    scores = pl.read_csv("o.csv")["pc1"]
    assert (len(scores), scores.is_nan().sum()) == (1499, 672)


@pytest.mark.parametrize("kind", [pl.Float32, pl.Float64])
def test_a_vector_in_gives_a_vector_out_and_back(cli, rows, kind):
    vectors = pl.Series("emb", rows).cast(pl.Array(kind, 4))
    pl.DataFrame({"key": [f"k{i}" for i in range(600)], "emb": vectors}).write_parquet("v.parquet")
    for k in (2, 4):
        cli("fit", "v.parquet", "-k", k, "--whiten", "-o", "m.npz")
        cli("transform", "m.npz", "v.parquet", "-o", "s.parquet")
        assert pl.read_parquet_schema("s.parquet") == {"key": pl.String, "emb": pl.Array(kind, k)}
    cli("transform", "m.npz", "s.parquet", "--inverse", "-o", "back.parquet")
    back = pl.read_parquet("back.parquet")
    assert back.schema == pl.read_parquet_schema("v.parquet")
    np.testing.assert_allclose(back["emb"].to_numpy(), rows, atol=1e-4)


def test_bare_float32_stays_float32(cli, rows):
    np.save("a.npy", rows.astype(np.float32))
    cli("fit", "a.npy", "-o", "m.npz")
    cli("transform", "m.npz", "a.npy", "-o", "s.npy")
    cli("transform", "m.npz", "s.npy", "--inverse", "-o", "back.npy")
    assert np.load("s.npy").dtype == np.load("back.npy").dtype == np.float32
    np.testing.assert_allclose(np.load("back.npy"), rows, atol=1e-4)


def test_inverse_reconstructs_named_columns(cli, table, rows):
    cli("transform", "m.npz", "in.csv", "-o", "s.csv")
    cli("transform", "m.npz", "s.csv", "--inverse", "-o", "back.csv")
    back, pca = pl.read_csv("back.csv"), load("m.npz")
    assert back.columns == ["id", "site", *"abcd"]
    np.testing.assert_allclose(back[:, 2:], pca.inverse_transform(pca.transform(rows)))
    assert '"pc1"' in cli("transform", "m.npz", "in.csv", "--inverse", status=1).err


def test_a_long_source_is_written_in_bounded_pieces(cli, table, monkeypatch):
    cli("transform", "m.npz", "in.csv", "-o", "s.csv")
    whole = pl.read_csv(io.StringIO(cli("transform", "m.npz", "s.csv", "--inverse").out))
    sizes, write = [], StreamSink.write
    monkeypatch.setattr(projecting, "MOST_CELLS", 1000)
    monkeypatch.setattr(
        StreamSink, "write", lambda s, rows, _: (sizes.append(len(rows)), write(s, rows))
    )
    pieces = pl.read_csv(io.StringIO(cli("transform", "m.npz", "s.csv", "--inverse").out))
    assert max(sizes) == 250
    assert_frame_equal(pieces, whole)


def test_sparse_rows_take_the_models_width(cli, data):
    cli("fit", data / "formats/heart_scale", "-k", 2, "-o", "m.npz")
    Path("few.libsvm").write_text("+1 1:0.5 3:1\n-1 2:0.25\n")
    cli("transform", "m.npz", "few.libsvm", "-o", "s.npy")
    dense = np.zeros((2, 13))
    dense[0, [0, 2]], dense[1, 1] = (0.5, 1), 0.25
    np.testing.assert_allclose(np.load("s.npy"), load("m.npz").transform(dense))


def test_text_cannot_become_a_formula(cli, table):
    texts = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", " =1", "-5", "+1.5e3", "plain"]
    table[:8].select(*"abcd", pl.Series("=name", texts)).write_parquet("t.parquet")
    written = list(csv.reader(io.StringIO(cli("transform", "m.npz", "t.parquet").out)))
    assert [row[0] for row in written] == [f"'{text}" for text in ["=name", *texts[:5]]] + texts[5:]


@pytest.mark.parametrize("name", ["o.csv", "o.parquet", "o.jsonl", "o.npy"])
def test_a_failure_leaves_the_output_as_it_was(cli, table, tmp_path, name):
    Path("bad.csv").write_text("a,b,c,d\n1,2,3,4\n1,2,inf,4\n")
    Path(name).write_text("before")
    before = set(tmp_path.iterdir())
    assert (
        "bad.csv, line 3"
        in cli("transform", "m.npz", "in.csv", "bad.csv", "-o", name, status=1).err
    )
    assert Path(name).read_text() == "before"
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    "call",
    ["in.csv -o in.csv", "*.csv -o ./in.csv", ". -o in.csv", "in.csv -o link.csv"],
)
def test_never_overwrites_its_input(cli, table, call):
    Path("link.csv").symlink_to("in.csv")
    assert "also an input" in cli("transform", "m.npz", *call.split(), status=2).err
    assert pl.read_csv("in.csv").equals(table)


def test_never_overwrites_the_archive_of_its_input(cli, table):
    with zipfile.ZipFile("in.zip", "w") as archive:
        archive.write("in.csv")
    call = ["m.npz", "zip://in.csv::in.zip", "-o", "in.zip", "--output-format", "csv"]
    assert "also an input" in cli("transform", *call, status=2).err
    assert zipfile.is_zipfile("in.zip")


def test_never_overwrites_a_redirected_input(table):
    with Path("in.csv").open() as stdin:
        call = [*COMMAND, "transform", "m.npz", "-", "-o", "in.csv"]
        assert subprocess.run(call, stdin=stdin, capture_output=True).returncode == 2


@pytest.mark.parametrize(
    ("call", "status", "words"),
    [
        ("m.npz in.csv -o o.xlsx", 2, ".parquet"),
        ("m.npz in.csv --output-format npy", 2, "stream"),
        ("m.npz in.csv -o m.npz --output-format csv", 2, "also an input"),
        ("m.npz *.csv --follow -o new.csv", 2, "would be read"),
        ("m.npz kafka://localhost/t -o kafka://localhost:9092/t", 2, "also an input"),
        ("m.npz lacking.csv", 1, 'lacks column "d"'),
        ("bare.npz lacking.csv", 1, "takes 4 values"),
    ],
)
def test_mistakes(cli, table, rows, call, status, words):
    table.drop("d").write_csv("lacking.csv")
    StreamingPCA(2).fit(rows).save("bare.npz")
    assert words in cli("transform", *call.split(), status=status).err


def test_a_reader_that_stops_early_gets_no_traceback(table, rows):
    write_csv(Path("long.csv"), np.tile(rows, (20, 1)))
    with running("transform", "m.npz", "long.csv") as process:
        assert process.stdout.readline() == "pc1,pc2\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


def test_follows_a_file_into_a_growing_one(table, rows):
    source, out = write_csv(Path("grows.csv"), rows[:5]), Path("o.csv")
    with running("transform", "m.npz", source, "--follow", "-o", out) as process:
        wait_for(lambda: out.exists() and out.read_text().count("\n") == 6, process)
        append(source, "1,2,3,4\n")
        wait_for(lambda: out.read_text().count("\n") == 7, process)
        process.terminate()
        assert process.wait() == 0


def test_a_row_of_nothing_but_gaps_keeps_its_place(cli, table, rows):
    changes = pd.DataFrame(rows, columns=list("abcd")).diff()
    changes.iloc[300] = np.nan
    changes.to_csv("changes.csv", index=False)
    cli("transform", "m.npz", "changes.csv", "-o", "o.npy")
    np.testing.assert_allclose(np.load("o.npy"), load("m.npz").transform(changes), atol=1e-12)


def test_a_table_or_a_model_without_names_goes_by_position(cli, table, rows):
    np.savetxt("bare.txt", rows)
    table.select(*"abcd").write_csv("named.csv")
    cli("fit", "bare.txt", "-k", 2, "-o", "bare.npz")
    for model, source in ("m.npz", "bare.txt"), ("bare.npz", "named.csv"):
        cli("transform", model, source, "-o", "o.npy")
        np.testing.assert_allclose(np.load("o.npy"), load("m.npz").transform(rows), atol=1e-10)
