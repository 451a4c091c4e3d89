"""Keys from the columns and the names of files, and columns that are carried as text."""

import gzip
import io
import json
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from stream_pca.service.iterable import IterableSource
from stream_pca_connectors import opening
from stream_pca_connectors.keys import Keys, key_text
from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.selection import Selection
from tests.files import formats
from tests.files.reading import drain, lines, matrix, read, source, text

WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "a.jsonl": lambda frame, path: path.write_text(text(map(json.dumps, frame.to_dict("records")))),
}


def saved(folder, name, **columns):
    rows = len(next(iter(columns.values())))
    frame = pd.DataFrame(matrix(rows, 2), columns=["a", "b"]).assign(**columns)
    WRITERS[name](frame, folder / name)
    return folder / name


def keys(*specs, **choices):
    return read(*specs, **choices).joined("by").tolist()


def keys_of(items, *by):
    return drain(IterableSource(items, Selection(by=by))).joined("by").tolist()


@pytest.mark.parametrize("name", WRITERS)
def test_a_key_is_left_out_whatever_is_asked_for(name, tmp_path):
    path = saved(tmp_path, name, Unit=[7.0, 8.0] * 20)
    for choices in ({}, {"columns": ("*",)}, {"columns": ("a", "b", "Unit")}, {"known": ("Unit",)}):
        table = read(path, by=("unit",), **choices)
        assert (table.columns, table.left_out) == (("a", "b"), {"Unit": "the key"})
        assert table.joined("by").tolist() == ["7", "8"] * 20


@pytest.mark.parametrize("name", WRITERS)
def test_a_misspelt_key_is_told(name, tmp_path):
    with pytest.raises(SourceError, match=r'"pmup" \(--by\); did you mean "pump"'):
        read(saved(tmp_path, name, pump=["x"] * 40), by=("pmup",))


@pytest.mark.parametrize("cells", [["x", "y"], [1.0, 2.0]])
@pytest.mark.parametrize(
    ("name", "place"), [("a.csv", "line 32"), ("a.parquet", "row 31"), ("a.jsonl", "line 31")]
)
def test_a_row_with_no_key_stops_a_file(name, place, cells, tmp_path):
    path = saved(tmp_path, name, site=["n"] * 40, pump=[*cells * 15, np.nan, *cells[:1] * 9])
    with pytest.raises(SourceError, match=f'{place}, column "pump": it is empty'):
        read(path, by=("site", "pump"))


def test_a_later_file_must_have_the_key(tmp_path):
    saved(tmp_path, "a.csv", pump=["x"] * 40), saved(tmp_path, "a.parquet", other=["x"] * 40)
    with pytest.raises(SourceError, match=r'a\.parquet: it has no column "pump"'):
        read(tmp_path, by=("pump",))


@pytest.mark.parametrize("every_row", [False, True])
def test_an_empty_row_needs_no_key(every_row, tmp_path):
    (path := tmp_path / "a.csv").write_text("pump,a,b\nx,1,2\n,,\n\ny,3,4\nz,,\nx,5,6\n")
    table = read(path, by=("pump",), every_row=every_row)
    assert table.joined("by").tolist() == ["x", "y", "z", "x"]
    assert table.places()[1].endswith("line 5")


def test_gaps_in_a_large_table_blank_no_key(tmp_path, monkeypatch):
    monkeypatch.setattr("stream_pca_connectors.files.limits.BLOCK", 1 << 13)
    rows = [f"NA,{n}.5,NA" if n % 2 else f"TRUE,{n}.5,1.5" for n in range(5000)]
    (path := tmp_path / "a.csv").write_text(text("country,a,b", rows))
    assert keys(path, by=("country",)) == ["true", "NA"] * 2500


def test_a_large_batch(tmp_path):
    pumps = ["7.0", "x", " x", "7"] * 5000
    path = saved(tmp_path, "a.parquet", pump=pumps, unit=[1, 2] * 10_000)
    assert keys(path, by=("pump", "unit")) == ["7,1", "x,2", "x,1", "7,2"] * 5000
    path = saved(tmp_path, "a.parquet", pump=[*pumps, None, "x"])
    with pytest.raises(SourceError, match="row 20001, column"):
        read(path, by=("pump",))


def test_nested_names(tmp_path):
    records = [{"device": {"id": n % 3}, "a": n / 2} for n in range(30)]
    (tmp_path / "a.jsonl").write_text(text(map(json.dumps, records)))
    pl.DataFrame(records).write_parquet(tmp_path / "b.parquet")
    assert keys(tmp_path, by=("device.id",)) == ["0", "1", "2"] * 20


def test_keys_in_matrices(tmp_path):
    values = np.array([[2**53 + 1, 1, 2], [3, 4, 5]])
    np.save(tmp_path / "a.npy", values)
    assert keys(tmp_path / "a.npy", by=("column_1",)) == [str(2**53 + 1), "3"]
    (tmp_path / "a.svm").write_text(formats.libsvm(values % 7 + 1.0))
    table = read(tmp_path / "a.svm", by=("column_3",), carry=True)
    assert table.joined("by").tolist() == ["3", "6"]
    assert table.batches[0].carried.columns == ["label", "column_3"]
    assert keys_of([values, sparse.csr_array(values)], "column_2") == ["1", "4"] * 2


@pytest.mark.parametrize("name", WRITERS)
def test_texts_are_carried_alone_and_as_text(name, tmp_path):
    path = saved(tmp_path, name, Tag=[101, 102] * 20, pump=["x"] * 40, site=["n"] * 40)
    for choices in ({}, {"by": ("pump",)}, {"typed": True}):
        [batch] = read(path, texts=("tag",), **choices).batches
        assert batch.columns == ("a", "b")
        assert batch.carried.to_dict(as_series=False) == {"Tag": ["101", "102"] * 20}


def test_a_file_has_one_key_from_any_folder_and_after_rotation(tmp_path, monkeypatch):
    names = ["a/log.csv", "a/log.csv.1", "a/log.csv.2.gz", "b/log.csv.gz", "b/p-1", "b/p-2"]
    for seed, name in enumerate(names):
        data = text("a,b,c", lines(matrix(seed=seed))).encode()
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    expected = ["a/log.csv"] * 3 + ["b/log.csv", "b/p-1", "b/p-2"]
    expected = [str(tmp_path / name) for name in expected for _ in range(40)]
    assert keys(tmp_path, by=("@file",)) == expected
    monkeypatch.chdir(tmp_path / "a")
    assert keys(".", "../b", by=("@file",)) == expected


def test_a_file_keeps_its_key_when_it_is_renamed_half_read(tmp_path):
    path = saved(tmp_path, "a.csv", pump=["x"] * 40)
    opened = source(tmp_path, by=("@file", "pump"), resumable=True)
    first, position = opened.read(10), opened.position()
    opened.close()
    path.rename(tmp_path / "archived.csv")
    rest = keys(tmp_path, by=("@file", "pump"), resumable=True, position=position)
    assert [*first.by, *rest] == [f"{path},x"] * 40


def test_an_unended_last_line_keeps_its_key_across_a_resume(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b,pump\n1,2,x\n3,4,y")
    table = read(tmp_path, by=("pump",), resumable=True)
    assert table.joined("by").tolist() == ["x", "y"]
    path.unlink()
    assert keys(tmp_path, by=("pump",), resumable=True, position=table.position) == ["y"]


def test_standard_input(tmp_path, monkeypatch):
    with saved(tmp_path, "a.csv", pump=["x", "y"] * 20).open("rb") as file:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(file))
        assert keys("-", by=("pump",)) == ["x", "y"] * 20


def test_what_a_source_lacks_is_refused(tmp_path):
    with pytest.raises(ValueError, match="--by @key is for Kafka topics, not files"):
        source(tmp_path, by=("@key",))
    with pytest.raises(ValueError, match="--by @file is for files, not standard input"):
        source("-", by=("@file",))
    with pytest.raises(ValueError, match="--by @file is for files, not an iterable"):
        keys_of([], "@file")


def test_iterables():
    own = Batch(np.eye(2), None, by=Keys.of(["p", "q"]))
    assert keys_of([own], "pump") == ["p", "q"]
    odd = [np.int64(7), np.float32(7), "7.0", np.True_, np.str_("x"), 10**30]
    expected = ["7", "7", "7", "true", "x", str(10**30)]
    assert keys_of([{"a": 0.5, "pump": cell} for cell in odd], "pump") == expected
    frame = pd.DataFrame({"a": 0.5, "pump": odd})
    assert keys_of([frame], "pump") == expected
    frame.loc[2, "pump"] = np.nan
    with pytest.raises(SourceError, match='batch 0, row 2, column "pump": it is empty'):
        keys_of([frame], "pump")


def test_binary_keys_stay_distinct():
    raw = [n.to_bytes(size) for size in (2, 4) for n in range(0x2100)]
    raw = [key for key in raw if key.strip(b" ") == key or not key.decode("latin-1").isprintable()]
    raw += [b"\xff", rb"\xff", b"\0\0\0\0\1\x0cpump-7", b"\0\0\0\0\1\x0cpump-7 "]
    texts = [*map(key_text, raw)]
    assert len({*texts} - {None}) == len(raw)
    assert [*map(key_text, texts)] == texts


def test_the_key_is_among_the_settings():
    assert opening.settings({"by": "pump"}) == {"by": ["pump"]}
