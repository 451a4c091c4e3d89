"""What is particular to Parquet, Arrow, NumPy, JSON, workbooks and the sparse formats."""

import datetime as dt
import zipfile
import zlib
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from stream_pca_connectors.files.formats import columnar
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.tables import slicing
from tests.files.formats import X, workbook, written
from tests.files.reading import read, text

NAN = np.nan


@pytest.fixture
def parquet(tmp_path):
    def write(**columns):
        pq.write_table(pa.table(columns), tmp_path / "a.parquet")
        return tmp_path / "a.parquet"

    return write


def test_column_types(parquet):
    when = [dt.datetime(2023, 11, 14, 22, 13, 20, tzinfo=dt.UTC)] * 2
    path = parquet(
        id=[1, 2], when=when, name=["x", "y"], ok=[True, False], none=pa.nulls(2, pa.float64()),
        small=pa.array([1, None], pa.int8()), money=[Decimal("1.25"), Decimal("2.50")],
        m=[{"a": 1.5, "b": "x"}, None], v=[[1, 2], None], w=[0.5, 2.0],
    )  # fmt: skip
    table = read(path, time_column="when", weight_column="w", carry=True)
    assert table.columns == ("small", "money", "m.a", "v[0]", "v[1]")
    assert_array_equal(table.values, [[1, 1.25, 1.5, 1, 2], [NAN, 2.5, NAN, NAN, NAN]])
    assert table.left_out["none"] == "empty"
    assert table.joined("times").tolist() == [1_700_000_000] * 2
    assert table.joined("weights").tolist() == [0.5, 2]
    assert table.carried()[0] == (1, when[0], "x", True, None, "x", 0.5)


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.list_(pa.float32(), 4), pa.large_list(pa.float16())]
)
def test_float32_vectors_stay_float32(parquet, small_blocks, kind):
    rounded = X.round()
    path = parquet(name=["x"] * len(X), v=pa.array(rounded.tolist()).cast(kind))
    table = read(path)
    assert table.values.dtype == np.float32
    assert_array_equal(table.values, rounded)
    assert_array_equal(read(path, columns=("v[3]", "v[1]")).values, rounded[:, [3, 1]])


def test_a_ragged_vector_is_named(parquet):
    with pytest.raises(SourceError, match=r'row 3, column "v": 1 values where the others have 2'):
        read(parquet(v=[[1, 2], [3, 4], [5]]))


def test_text_is_parsed_when_asked_for(parquet):
    path = parquet(a=["1.5", "n/a", "off"])
    with pytest.raises(SourceError, match='row 3, column "a": "off"'):
        read(path, columns=("a",))
    assert_array_equal(read(path, columns=("a",), na=("off",)).values.T, [[1.5, NAN, NAN]])


def test_a_pandas_index_stays_out(tmp_path):
    pd.DataFrame({"a": [1.5, 2.5]}, pd.Index([9, 4], name="key")).to_parquet(tmp_path / "a")
    assert read(tmp_path / "a").left_out == {"key": "row names or an index"}


@pytest.mark.parametrize("room", [0, 5000, 1 << 20])
def test_a_row_group_too_wide_to_decode_at_once(tmp_path, small_blocks, monkeypatch, room):
    monkeypatch.setattr(slicing, "BAND", room)
    monkeypatch.setattr(columnar, "_DECODING", 1000)
    assert_array_equal(read(written(tmp_path, "a.parquet")).values, X)


@pytest.mark.parametrize(
    ("array", "dtype"),
    [
        (np.arange(24, dtype="i1").reshape(2, 3, 4), np.float64),
        (np.asfortranarray(np.arange(24, dtype="f2").reshape(2, 3, 4)), np.float32),
        (np.arange(5, dtype=">f4"), np.float32),
    ],
)
def test_npy_shapes_and_types(tmp_path, array, dtype):
    np.save(tmp_path / "a.npy", array)
    table = read(tmp_path / "a.npy")
    assert (table.columns, table.values.dtype) == (None, dtype)
    assert_array_equal(table.values, array.reshape(len(array), -1))


@pytest.mark.parametrize("array", [np.array([{}]), np.array([1j]), np.array(["a"]), np.array(1.0)])
def test_npy_of_other_things(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(SourceError, match="not rows of real numbers"):
        read(tmp_path / "a.npy")


@pytest.mark.parametrize("name", ["a.npy", "libsvm"])
def test_choosing_among_unnamed_columns(tmp_path, small_blocks, name):
    table = read(written(tmp_path, name), exclude=("2",), weight_column="column_4")
    assert table.columns == ("column_1", "column_3")
    assert_array_equal(table.values, X[:, [0, 2]])
    assert_array_equal(table.joined("weights"), X[:, 3])


def test_unnamed_rows_must_agree_in_length(tmp_path):
    with pytest.raises(SourceError, match="2 values, but the earlier ones have 4"):
        read(written(tmp_path, "a.npy"), written(tmp_path, "a.fvecs", X[:, :2]))


def test_a_late_key_joins(save, small_blocks):
    table = read(save(text(['{"a": {"b": 1.5}}'] * 200, '{"c": 2.5}'), "a.jsonl"))
    assert (table.batches[0].columns, table.columns) == (("a.b",), ("a.b", "c"))
    assert_array_equal(table.values[-1], [NAN, 2.5])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"a":1}\n\n{"a":2,}\n', "line 3: it is not JSON"),
        ('{"a":1}\n{"a":2}\n{"a":"x"}\n', 'line 3: column "a"'),
        ('[{"a":1},\n{"a":2},\n{"a":"x"}]', 'line 3, record 3: column "a"'),
        ('[{"a":1},\n7,\n{"a":2}]', "line 3: something before this is not a record"),
        ('[{"a":1},{"a":2}', "cut short"),
        ('{"x":[{"a":1}],"y":[{"a":2}]}', "just one array"),
        ('{"a":1}\n' + '{"a":' * 9999 + "1" + "}" * 9999, "line 2: it is nested"),
    ],
    ids=range(7),
)
def test_bad_json_is_named(save, content, cause):
    with pytest.raises(SourceError, match=cause):
        read(save(content, "a.json"))


def test_brackets_in_json_text(save):
    path = save(r'[{"t":"}]\"\\","a":1},{"t":"[{","a":2}]', "a.json")
    assert read(path).values.tolist() == [[1], [2]]


def test_a_sheet_as_people_lay_it_out(tmp_path):
    day = dt.date(2024, 1, 1)
    rows = [[], [None, "A title"], [], [None, "id", "day", 400, "b"]]
    rows += [[None, i, day, 1.234 + i, f"{i},5"] for i in range(1, 6)] + [
        [None, "Total", None, 9, 9]
    ]
    workbook(tmp_path / "a.xlsx", [["Read me first"]], results=rows, more=[["z"], [1], [2]])
    table = read(tmp_path / "a.xlsx", carry=True)
    assert table.columns == ("400", "b")
    np.testing.assert_allclose(table.values, [[1.234 + i, i + 0.5] for i in range(1, 6)])
    assert table.carried()[0] == ("1", "2024-01-01")
    assert table.places()[0].endswith('a.xlsx, sheet "results", row 5')
    assert read(tmp_path / "a.xlsx", sheet="3").columns == ("z",)
    with pytest.raises(SourceError, match='no sheet "x", only "data"'):
        read(tmp_path / "a.xlsx", sheet="x")


def test_a_sheet_with_faults_gaps_and_its_header_again(tmp_path):
    path, head = tmp_path / "a.xlsx", ["name", 400, 410, 425]
    rows = [["two\nlines", *row] for row in X[:9, :3].tolist()]
    workbook(path, [head, *rows, [], head, ["gaps", "NA", None, "12%"], [], ["Source: a survey"]])
    assert_array_equal(read(path, header=True).values, [*X[:9, :3], [NAN, NAN, 0.12]])
    assert len(read(path, header=True, every_row=True).values) == 11
    workbook(path, [head, *rows, ["x", 1.5, True, 2]])
    with pytest.raises(SourceError, match='row 11, column "410": "true" is not a number'):
        read(path, header=True)


@pytest.mark.parametrize(
    ("line", "skip", "done"), [(0, 7, 7), (21, 0, 10), (21, 3, 13), (61, 0, 30)]
)
def test_a_sheet_resumes_from_a_position_of_format_1(tmp_path, line, skip, done):
    """It counted the lines of the sheet as text."""
    path = tmp_path / "a.xlsx"
    workbook(path, [["t", *"abcd"], *(["two\nlines", *row] for row in X[:30].tolist())])
    position = read(path).position
    state = {"format": "xlsx", "offset": 20 * line, "line": line, "sample": 1220}
    stored = path.read_bytes()
    file = {"name": str(path), "mark": [len(stored), zlib.crc32(stored)], "inode": 1, "done": False}
    position["files"] = [file | {"state": state if line else {}, "skip": skip}]
    assert read(path, position=position).values.tolist() == X[done:30].tolist()


def test_a_sheet_of_mostly_nothing_is_refused(tmp_path):
    import openpyxl

    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = 1
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(SourceError, match="past the limit"):
        read(tmp_path / "a.xlsx")


def test_a_zip_archive_says_how_to_read_it(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(written(tmp_path, "a.csv"), "a.csv")
    with pytest.raises(SourceError, match="zip://NAME::"):
        read(tmp_path / "a.zip")
    assert_array_equal(read(f"zip://a.csv::{tmp_path / 'a.zip'}").values, X)


def test_libsvm_as_tools_write_it(save):
    first = save("# made by x\n+1 qid:3 0:1.5 2:2 # why\n\n-1\n1,2  1:3\r\n", "train")
    table = read(first, save("0 4:1\n", "test"), carry=True)
    assert table.batches[0].values.format == "csr"
    assert table.values.tolist() == [[1.5, 0, 2, 0, 0], [0] * 5, [0, 3, 0, 0, 0], [0, 0, 0, 0, 1]]
    assert table.carried() == [("+1",), ("-1",), ("1,2",), ("0",)]
    assert [place[-1] for place in table.places()] == list("2451")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [("1 2:x", "not index:value"), ("1 2", "not index:value"), ("2:1", "not index:value"),
     ("1 2:1 2:1", "out of order"), ("1 1.5:1", "out of order"), ("1 9:1", "past the 3 features")],
)  # fmt: skip
def test_bad_libsvm_is_named(save, bad, cause):
    with pytest.raises(SourceError, match=f"line 2: .*{cause}"):
        read(save(f"1 1:1 3:1\n{bad}\n", "a"), features=3)


def test_clock_times_are_not_libsvm(save):
    assert read(save("1 10:30 2.5\n2 10:31 1.5\n5 10:32 3.5\n")).values[:, 1].tolist() == [
        2.5,
        1.5,
        3.5,
    ]


def test_a_symmetric_matrix_and_a_stray_comma(save):
    start = "%%MatrixMarket matrix coordinate real symmetric\n% a note\n2 2 2\n1 1 3\n"
    assert read(save(start + "2 1 1.5\n", "m")).values.tolist() == [[3, 1.5], [1.5, 0]]
    with pytest.raises(SourceError, match='line 5: "," has no place'):
        read(save(start + "2 1 1,5\n", "m"))


def test_a_key_that_never_comes_is_an_error(save):
    with pytest.raises(SourceError, match='no column matches "typo"'):
        read(save('{"a":1}\n{"a":2}\n', "a.jsonl"), columns=("a", "typo"))


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.jsonl.gz"])
def test_a_key_that_begins_with_nulls_is_there_from_the_start(tmp_path, small_blocks, name):
    frame = pd.DataFrame({"a": 1.5, "spät": [NAN] * 500 + [7] * 3, "never": NAN, "b": 2.5})
    frame.to_json(tmp_path / name, orient="records", lines="jsonl" in name)
    table = read(tmp_path / name)
    assert table.batches[0].columns == ("a", "b", "spät")
    assert_array_equal(table.values, frame[["a", "b", "spät"]])
    assert list(table.left_out) == ["never"]


@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "table", "values"])
def test_json_as_pandas_writes_it(tmp_path, orient):
    pd.DataFrame(X, columns=list("abcd")).to_json(tmp_path / "a.json", orient=orient)
    assert_array_equal(read(tmp_path / "a.json").values, X)


def test_json_with_names_both_ways_is_not_guessed_at(save):
    with pytest.raises(SourceError, match="outer or its inner keys"):
        read(save('{"a": {"x": 1, "y": 2}, "b": {"x": 3, "y": 5}}', "a.json"))


def test_a_counter_in_json_is_pointed_out(save, caplog):
    read(save(text([f'{{"Messung": {i}, "a": {i % 3}}}' for i in range(20)]), "a.jsonl"))
    assert '"Messung" rises like a counter' in caplog.text


def test_numbers_saved_as_text_are_pointed_out(parquet):
    table = read(parquet(a=[1.0, 2, 3], b=["1.5", "off", "2.5"], zip=["01", "02", "03"]))
    assert table.left_out == {
        "b": "numbers saved as text; --columns takes it by name",
        "zip": "text",
    }


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_an_index_of_two_levels_stays_out(tmp_path, name):
    frame = pd.DataFrame(X[:30], pd.MultiIndex.from_product([range(3), range(10)]), list("abcd"))
    (frame.to_csv if name == "a.csv" else frame.to_excel)(tmp_path / name)
    assert_array_equal(read(tmp_path / name).values, X[:30])


def test_an_index_that_pandas_saved_again_and_again_stays_out(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd"))
    for _ in range(4):
        frame.to_csv(tmp_path / "a.csv")
        frame = pd.read_csv(tmp_path / "a.csv")
    assert read(tmp_path / "a.csv").columns == tuple("abcd")


def test_the_commas_of_a_list_in_a_cell_are_not_the_separator(tmp_path):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "v": np.tile(X, 8).tolist()})
    frame.to_csv(tmp_path / "a.tsv", sep="\t", index=False)
    assert_array_equal(read(tmp_path / "a.tsv").values, np.tile(X, 8))
    assert_array_equal(read(tmp_path / "a.tsv", exclude=("v",)).values, X[:, :2])


def test_grouped_digits_as_text_in_a_workbook(tmp_path):
    cells = {"a": ["1,234.5", "12,000.25", 7.125, "987"], "b": ["2,345", 1.234, "15,000", 3]}
    pd.DataFrame(cells).to_excel(tmp_path / "a.xlsx", index=False)
    expected = [[1234.5, 12000.25, 7.125, 987], [2345, 1.234, 15000, 3]]
    assert_array_equal(read(tmp_path / "a.xlsx").values.T, expected)


@pytest.mark.parametrize("banner", ["%%MatrixMarket\xa0matrix", "\x1b[1m%%MatrixMarket matrix"])
def test_a_damaged_banner_is_not_read_as_a_table(save, banner):
    body = " coordinate real general\n3 3 4\n1 1 1.5\n2 2 2.5\n3 3 4.5\n3 1 1\n"
    assert read(save("%%MatrixMarket matrix" + body, "a.mtx")).values[2].tolist() == [1, 0, 4.5]
    with pytest.raises(SourceError, match="banner"):
        read(save(banner + body, "a.mtx"))


def test_an_index_is_not_learned_for_want_of_other_numbers(tmp_path):
    pd.DataFrame({"v": [[7] * (1 + row % 5) for row in range(40)]}).to_csv(tmp_path / "a.csv")
    with pytest.raises(SourceError, match=r'no numeric column.*"v" \(text\)'):
        read(tmp_path / "a.csv")


def test_maps_and_structs_are_carried_as_they_are(tmp_path):
    cells = {
        "tags": pa.array([[("k", "v")]] * 3, pa.map_(pa.string(), pa.string())),
        "meta": [{"u": "x", "n": 1}, None, {"u": None, "n": 2}],
        "v": np.hstack([X[:3], X[3:6]]).tolist(),
    }
    pq.write_table(pa.table(cells), path := tmp_path / "a.parquet")
    (batch,) = read(path, carry=True, typed=True).batches
    assert_array_equal(batch.values, cells["v"])
    assert batch.carried.columns == ["tags", "meta"]
    assert batch.carried["meta"].to_list() == cells["meta"]
    assert read(path, carry=True).batches[0].carried.columns == ["tags", "meta.u", "meta.n"]


@pytest.mark.parametrize("kind", ["parquet", "feather"])
def test_categories_are_labels(tmp_path, kind):
    frame = pd.DataFrame(X[:, :2], columns=["a", "b"]).assign(zip=pd.Categorical([101, 120] * 150))
    getattr(frame, f"to_{kind}")(path := tmp_path / "a")
    assert read(path).columns == ("a", "b")
    assert read(path, columns=("zip",)).values[:2].tolist() == [[101], [120]]


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "csv"])
def test_a_short_list_beside_an_embedding(tmp_path, kind):
    values = X.reshape(-1, 12)
    for name, labels in {"a": [[3, 1]] * 50, "b": [[3], [4, 5, 6]] * 25}.items():
        frame = pd.DataFrame({"labels": labels, "v": values[50 * (name == "b") :][:50].tolist()})
        if kind == "jsonl":
            frame.to_json(tmp_path / name, orient="records", lines=True)
        else:
            getattr(frame, f"to_{kind}")(tmp_path / name, index=False)
    assert_array_equal(read(tmp_path).values, values)
