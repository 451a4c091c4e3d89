import csv
import io
import json
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from stream_pca_connectors.opening import open_sink
from stream_pca_connectors.protocol import SourceError


def write(target, *tables, **options):
    sink = open_sink(str(target), **options)
    for table in tables:
        sink.write(pl.DataFrame(table))
    sink.flush()
    sink.close()


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_column_may_come_late_or_change_its_type(tmp_path, name):
    tables = [{"x": [1], "t": ["=a"]}, {"late": ["b"], "x": [2.5]}, {"x": [3], "t": [7]}]
    write(tmp_path / name, *tables)
    written = (pl.read_csv if name == "a.csv" else pl.read_parquet)(tmp_path / name)
    assert written.to_dict(as_series=False) == {
        "x": [1, 2.5, 3],
        "t": ["'=a" if name == "a.csv" else "=a", None, "7"],
        "late": [None, "b", None],
    }
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_types_that_cannot_share_a_column_are_named(tmp_path):
    sink = open_sink(str(tmp_path / "a.parquet"))
    sink.write(pl.DataFrame({"x": [date(2026, 1, 2)]}))
    with pytest.raises(SourceError, match="type of x changes"):
        sink.write(pl.DataFrame({"x": [b"bytes"]}))
    sink.close(failed=True)
    assert not list(tmp_path.iterdir())


def test_a_stream_keeps_its_header_and_says_what_it_leaves_out(capsys, caplog):
    write("-", {"x": [1], "y": [2]}, {"y": [3], "late": [4]}, {"late": [5], "y": [6], "x": [7]})
    assert capsys.readouterr().out == "x,y\n1,2\n,3\n7,6\n"
    assert caplog.text.count('"late"') == 1


def test_text_formats_hold_any_type(tmp_path):
    table = pl.DataFrame(
        {
            "v": np.array([[1.5, 2.0]]),
            "tags": [["=a", "b"]],
            "nested": [{"k": 1}],
            "blob": [b"\xff"],
            "day": [date(2026, 1, 2)],
            "took": [timedelta(seconds=5)],
            "kind": pl.Series(["@x"], dtype=pl.Categorical),
            "nothing": [None],
        }
    )
    write(tmp_path / "a.csv", table)
    (row,) = csv.DictReader(io.StringIO((tmp_path / "a.csv").read_text()))
    assert (row["v[0]"], row["v[1]"], row["kind"], row["day"]) == (
        "1.5",
        "2.0",
        "'@x",
        "2026-01-02",
    )
    assert (json.loads(row["tags"]), json.loads(row["nested"])) == (["=a", "b"], {"k": 1})
    write(tmp_path / "a.jsonl", table)
    record = json.loads((tmp_path / "a.jsonl").read_text())
    assert (record["v"], record["blob"], record["kind"]) == ([1.5, 2.0], "/w==", "@x")


def test_npy_grows_batch_by_batch(tmp_path):
    rows = np.arange(3000, dtype=np.float32).reshape(-1, 3)
    write(tmp_path / "a.npy", rows[:1], rows[1:])
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), rows, strict=True)


@pytest.mark.parametrize(("name", "read"), [("a.csv", pl.read_csv), ("a.jsonl", pl.read_ndjson)])
def test_appending_goes_on_after_a_half_written_line(tmp_path, name, read):
    path = tmp_path / name
    write(path, {"x": [1, 2]}, {"x": [33333]}, append=True)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(SourceError, match="has no end"):
        write(path, {"x": [3]}, append=True)
    with open_sink(str(path), append=True) as sink:
        sink.seek(None)
    write(path, {"x": [3]}, {"x": [4]}, append=True)
    assert read(path)["x"].to_list() == [1, 2, 3, 4]


def test_appending_is_refused_where_it_would_spoil_a_file(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("x\n1\n2\n")
    sink = open_sink(str(path), append=True)
    with pytest.raises(SourceError, match="other columns"):
        sink.write(pl.DataFrame({"y": [1]}))
    sink.close(failed=True)
    assert path.read_text() == "x\n1\n2\n"
    with pytest.raises(SourceError, match="stream"):
        open_sink("-", output_format="parquet")


def test_a_file_from_before_its_records_gained_columns_goes_on_without_them(tmp_path, caplog):
    (path := tmp_path / "a.csv").write_text("x,y\n1,2\n")
    with open_sink(str(path), append=True) as sink:
        sink.seek(None)
        sink.write(pl.DataFrame({"x": [3], "y": [4], "late": [5]}))
    assert path.read_text() == "x,y\n1,2\n3,4\n"
    assert '"late"' in caplog.text
