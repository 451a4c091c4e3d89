"""Text that could pass for another table than the one it holds."""

import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from stream_pca_connectors.files import reader
from stream_pca_connectors.protocol import SourceError
from tests.files.formats import workbook
from tests.files.reading import drain, lines, matrix, read, source, stacked, text

FEW = np.array([[1, 2, 9], [2, 1, 7], [3, 5, 8], [4, 3, 2], [5, 6, 4]]) + 100
SIZES = pytest.mark.parametrize("values", [FEW, matrix(300)], ids=["few", "many"])
LABELS = {
    "dates": lambda i: f"{1 + i % 12}/1/{1959 + i // 12}",
    "quarters": lambda i: f"{1959 + i // 4}Q{1 + i % 4}",
    "stamps": lambda i: str(20200101 + i),
    "ids": lambda i: f"S{i}",
    "seconds": lambda i: str(i / 2),
    "names": lambda i: "".join("abcdefghij"[int(digit)] for digit in str(i)) + "wood",
}


def labelled(values, kind="dates"):
    return [f"{LABELS[kind](i)},{row}" for i, row in enumerate(lines(values))]


@SIZES
@pytest.mark.parametrize(
    ("kind", "codes"),
    [
        ("dates", ["Transform:,5,5,2"]),
        ("quarters", ["factors,1,0,1", "transform,5,5,2"]),
        ("dates", ["units,m,s,kg", "scale,0.5,10,1"]),
        ("stamps", ["tcode,5,5,2"]),
        ("ids", ["Transform:,5,5,2"]),
    ],
)
def test_codes_under_the_header(save, values, kind, codes):
    path = save(text("date,a,b,c", codes, labelled(values, kind)))
    for options in ({}, {"header": True, "skip_lines": 0}):
        table = read(path, **options)
        assert table.columns == ("a", "b", "c")
        assert_array_equal(table.values, values)


@pytest.mark.parametrize(
    ("kind", "label"), [("ids", "control"), ("dates", ""), ("dates", "NA"), ("names", "S1")]
)
@pytest.mark.parametrize("row", [0, 20, 40])
def test_an_odd_label_may_belong_to_data(save, kind, label, row):
    rows = labelled(matrix(), kind)
    rows.insert(row, f"{label},1.5,2.5,3.5")
    assert len(read(save(text("name,a,b,c", rows))).values) == 41


@pytest.mark.parametrize(
    ("first", "others"),
    [
        ("TNMD", ["DPM1", "SCYL3", "FUCA2", "NIPAL3", "CD38"]),
        ("Blank", [f"S{i}" for i in range(5)]),
        ("chrX", [f"chr{i}" for i in range(5)]),
        ("WT", [f"P-{1950 + i}" for i in range(5)]),
        ("Windows XP", [f"Office {2003 + i}" for i in range(5)]),
    ],
)
def test_an_unusual_first_row_is_data(save, first, others):
    rows = [f"{label},{row}" for label, row in zip(others, lines(FEW), strict=True)]
    assert_array_equal(read(save(text("id,a,b,c", f"{first},0,0,0", rows))).values, [[0] * 3, *FEW])


@pytest.mark.parametrize(
    "content",
    [
        "s,height,weight/x,1,2/y,2,1/z,3,5//s,price,cost/u,4,3/v,5,6/w,7,7",
        "s,a,b/-,kg,m/x,1,2/y,2,1/z,3,5//s,a,b/-,kg,m/u,4,3/v,5,6/w,7,7",
        "Ann,1,2/Bo,2,1/Cy,3,5/Di,n.d.,trace/Ed,4,3/Fi,5,6/Gu,7,7",
    ],
)
def test_labelled_rows_are_not_taken_for_a_preamble(save, content):
    with pytest.raises(SourceError, match=r"--array|is not a number"):
        read(save(content.replace("/", "\n") + "\n"))


@pytest.mark.parametrize(("separator", "note"), [(",", "# paused, sensor swapped"), (" ", "# b 2")])
def test_a_comment_begins_no_table(save, separator, note):
    rows = lines(FEW, separator)
    path = save(text(separator.join("abc"), rows[:3], "", note, rows[3:]))
    assert_array_equal(read(path).values, FEW)


def test_titles_with_a_year_are_not_dates(save):
    titles = ["Babe", *["Toy Story (1995)", "Total Recall (1990)", "Mean Girls 2004"] * 12, "Up"]
    rows = [f"{title},{row}" for title, row in zip(titles, lines(matrix(38)), strict=True)]
    assert_array_equal(read(save(text("title,a,b,c", rows))).values, matrix(38))


def test_summaries_among_and_under_dated_rows(save, parser, tmp_path, caplog):
    values = matrix(300)
    rows = labelled(values)
    rows = ["date,a,b,c", *rows[:99], "Total 1966,9,9,9", *rows[99:], "Std,1,1,1", "Max,2,2,2"]
    rows.insert(200, "6/1/1975 Total,9,9,9")
    workbook(tmp_path / "a.xlsx", [row.split(",") for row in rows])
    for path in (save(text(rows)), tmp_path / "a.xlsx"):
        caplog.clear()
        assert_array_equal(read(path).values, values)
        assert '"Total 1966"' in caplog.text
        assert "304: left out" in caplog.text


@SIZES
@pytest.mark.parametrize("kind", ["dates", "ids", "seconds", "names"])
@pytest.mark.parametrize(
    "preamble",
    [
        ["Instrument,XR-7", "Gain,10,10,20", "Offset,0.25,0.5,0.125", ""],
        ["Range,400.125,700.125,0.5,1000.25,17", "Calibration,1.0001,2.0002,3.0003,4.0004,5.5"],
        ["Logger export", "Channel,A,B,C", "Gain,1,1,1", "Offset,0,0,0", ""],
        ["[Settings]", "Name,Value", "Rate,100", "Gain,2", "", "[Data]"],
    ],
)
def test_an_instruments_preamble(save, values, kind, preamble):
    path, choice = save(text(preamble, "time,a,b,c", labelled(values, kind))), {}
    if kind == "names" and "Channel,A,B,C" in preamble:  # it could as well be a table of data
        with pytest.raises(SourceError, match=r"\(2 x 3\).*--array"):
            read(path)
        choice = {"array": "2"}
    table = read(path, **choice)
    assert table.columns == ("a", "b", "c")
    assert_array_equal(table.values, values)


@SIZES
@pytest.mark.parametrize(
    ("head", "row"),
    [
        (["400,410,425", "c,c,c"], "{1}"),
        (["400.5,410.5,425.5,y", "continuous,continuous,continuous,discrete", ",,,class"], "{1},x"),
        (["sample,400,410,425", "string,c,c,c", "meta,,,"], "S{0},{1}"),
        (["date,400,410,425", "type,1,1,1"], "2024-01-{0:02},{1}"),
    ],
)
def test_wavelengths_above_type_codes(save, values, head, row):
    table = read(save(text(head, [row.format(i % 28, r) for i, r in enumerate(lines(values))])))
    assert [name[:3] for name in table.columns] == ["400", "410", "425"]
    assert_array_equal(table.values, values)


@pytest.mark.parametrize("separator", ",;")
def test_settings_above_a_table_of_two_columns(save, separator):
    content = text("Integration time,0.5", "Gain,10", "a,b", lines(FEW[:, :2] - 100))
    assert_array_equal(read(save(content.replace(",", separator))).values, FEW[:, :2] - 100)


def test_a_preamble_above_wavelengths(save):
    spectra, names = matrix(columns=9) / 100, [str(400 + 2 * i) for i in range(9)]
    head = ["Gain," + ",".join("1" * 9), "Sample," + ",".join(names)]
    table = read(save(text(head, labelled(spectra, "ids"))))
    assert table.columns == tuple(names)
    assert_array_equal(table.values, spectra)


@pytest.mark.parametrize(("outer", "inner"), ["\t;", "\t|", ",;", ";|", "|;", ", "])
@pytest.mark.parametrize("seed", range(4))
def test_the_separator_gives_header_and_rows_one_width(save, outer, inner, seed):
    rng = np.random.default_rng(seed)
    counts, lengths = rng.integers(0, 9, (60, 3)), rng.geometric(0.08, (60, 2))
    if seed == 0 and inner != " ":
        lengths[:] = 20
    lists = [[inner.join(map(str, rng.integers(1, 99999, n))) for n in row] for row in lengths]
    rows = [outer.join([*map(str, row), *cells]) for row, cells in zip(counts, lists, strict=True)]
    table = read(save(text(outer.join("abcde"), rows), "a.txt"))
    assert table.columns == ("a", "b", "c")
    assert_array_equal(table.values, counts)


@pytest.mark.parametrize(("outer", "inner"), [",|", "\t|", "\t;", ";|", "|,"])
@pytest.mark.parametrize("corner", [[], ["name"]])
def test_a_mark_in_the_labels_and_a_name_is_no_separator(save, outer, inner, corner):
    rows = [f"TP{inner}{7157 + i}{outer}{row}" for i, row in enumerate(lines(matrix(), outer))]
    table = read(save(text(outer.join([*corner, f"a{inner}x", "b", "c"]), rows)))
    assert table.columns == (f"a{inner}x", "b", "c")
    assert_array_equal(table.values, matrix())


def test_spaces_between_columns_or_in_a_vector(save):
    path = save(text("a b c", [f"TP|{i} {row}" for i, row in enumerate(lines(matrix(), " "))]))
    with pytest.raises(SourceError, match=r"line 1: .*--separator space or --separator '\|'"):
        read(path)
    assert_array_equal(read(path, separator="space").values, matrix())


def test_rows_of_mostly_words_between_spaces_are_no_notes(save):
    rows = [f"S{i} {row} oak red" for i, row in enumerate(lines(matrix(columns=1)))]
    path = save(text("name a tree colour", rows, "Taken from a survey"))
    assert_array_equal(read(path).values, matrix(columns=1))


def test_dates_that_end_in_a_colon_label_data(save):
    rows = [f"May {1970 + i}:,{row}" for i, row in enumerate(lines(matrix()))]
    assert_array_equal(read(save(text("month,a,b,c", rows))).values, matrix())


JANUARY = text("shop;sales;staff", ["x;1.050.000;7", "y;920.000;5"] * 3)
FEBRUARY = text("shop;sales;staff", ["x;850.000;6", "y;910.500;4"] * 3)
SALES = {1_050_000, 920_000, 850_000, 910_500}


def parts_of(opened):
    try:
        return [drain(part()) for part in opened.split()]
    finally:
        opened.close()


@pytest.mark.parametrize("step", [1, -1])
def test_a_column_has_one_reading_in_all_files(save, step):
    paths = [save(JANUARY, "jan.csv"), save(FEBRUARY, "feb.csv")][::step]
    assert {*read(*paths).values[:, 0]} == SALES
    assert {value for part in parts_of(source(*paths)) for value in part.values[:, 0]} == SALES


def test_a_resume_keeps_the_reading(save):
    folder = save(JANUARY, "d/1.csv").parent
    position = read(folder).position
    (folder / "1.csv").unlink()
    save(FEBRUARY, "d/2.csv")
    assert {*read(folder, position=position).values[:, 0]} == {850_000, 910_500}


def test_a_reading_that_proves_wrong_stops_the_run(save):
    folder = save(FEBRUARY, "d/1.csv").parent
    position = read(folder).position
    save(JANUARY, "d/2.csv")
    with pytest.raises(SourceError, match=r"2\.csv, line 2: .*--decimal"):
        read(folder, position=position)


def test_a_mark_that_comes_late_is_held_to(save, parser, small_blocks):
    rows = [["1000\t2"] * 10_000, ["850.000\t3"] * 900, ["1.050.000\t4"] * 9]
    with pytest.raises(SourceError, match="--decimal"):
        read(save(text("a\tb", *rows)))
    late = read(save(text("a\tb", rows[0], rows[2], rows[1])))
    assert late.values[-1].tolist() == [850_000, 3]


def test_files_of_different_writers_keep_their_own_marks(save):
    paths = [save(text("a;b", [row] * 5), f"{i}.csv") for i, row in enumerate(["1,5;2", "2.5;3"])]
    assert {*read(*paths).values[:, 0]} == {1.5, 2.5}
    with pytest.raises(SourceError, match=r"c\.csv, line 2: .*--decimal"):
        read(*paths, save(text("a;b", ["1.250;4"] * 5), "c.csv"))


PRINTED = {
    "list": str,
    "spaces": lambda row: " ".join(map(str, row)),
    "commas": lambda row: ",".join(map(str, row)),
    "numpy": lambda row: np.array2string(np.array(row), 20),
    "repr": lambda row: repr(np.array(row, np.float32)),
    "scalars": lambda row: str([*np.array(row)]),
    "tuple": lambda row: str(tuple(row)),
    "postgres": lambda row: "{" + ",".join(map(str, row)) + "}",
    "batch of one": lambda row: str([row]),
}


@pytest.mark.parametrize("values", [FEW * 1.0, matrix(120, 12)], ids=["few", "many"])
@pytest.mark.parametrize("form", PRINTED)
def test_vectors_in_a_cell(tmp_path, parser, values, form):
    frame = pd.DataFrame({"doc": "d", "n_tokens": 512, "v": map(PRINTED[form], values.tolist())})
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_csv(tmp_path / "a.tsv", sep="\t", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    for path in tmp_path.iterdir():
        table = read(path, carry=True)
        assert table.columns[-1] == f"v[{values.shape[1] - 1}]"
        assert_array_equal(table.values, values)
        assert [*map(str, table.carried()[0])] == ["d", "512"]


@pytest.mark.parametrize(
    ("head", "row"),
    [("doc,v", "d,{}"), ((), "d,{}"), ((), "7\t{}"), ("v", "[{}]"), ("doc,v", "d,[{}]")],
)
def test_the_first_value_of_a_vector_is_not_lost(save, head, row):
    path = save(text(head, map(row.format, lines(FEW * 1.0, " "))))
    assert_array_equal(read(path).values, FEW)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("[1.5 2.5]", "not a vector of 3"),
        ("[1.5 x 2]", "not a vector"),
        ("[1. ... 2.]", "cut short"),
    ],
)
def test_a_bad_vector_is_named(save, parser, bad, cause):
    rows = [f"d,[{row}]" for row in lines(matrix(200), " ")]
    with pytest.raises(SourceError, match=f'line 202, column "v": .*{cause}'):
        read(save(text("doc,v", rows, f"d,{bad}", rows)))


def test_vectors_with_gaps_and_their_header_again(save, parser):
    values = matrix(200)
    rows = [f"d,[{row}]" for row in lines(values, " ")]
    path = save(text("doc,v", rows, "d,", "d,[]", "d,[1.5 nan 2]", ",", "doc,v", rows))
    gaps = [[np.nan] * 3] * 2 + [[1.5, np.nan, 2]]
    assert_array_equal(read(path).values, [*values, *gaps, *values])
    assert_array_equal(read(path, columns=("v[2]", "v[0]")).values[:200], values[:, [2, 0]])


@pytest.mark.parametrize("cell", ["555 123 4567", '"(40.7, -74.1)"', "2024 01 02", "[7]"])
def test_a_few_numbers_in_a_cell_are_text(save, cell):
    assert read(save(text("a,b,c,t", [f"{r},{cell}" for r in lines(FEW)]))).left_out == {
        "t": "text"
    }


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.csv", "a.xlsx"])
def test_a_vector_is_learned_alone(tmp_path, name):
    def saved(**columns):
        frame, path = pd.DataFrame(columns), tmp_path / name
        if name == "a.jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            getattr(frame, f"to_{name[2:].replace('xlsx', 'excel')}")(path, index=False)
        return path

    path = saved(n_tokens=[512, 40, 77, 300, 9], v=(FEW * 1.0).tolist(), year=2020)
    table = read(path, carry=True)
    assert_array_equal(table.values, FEW)
    assert [*table.left_out] == table.batches[0].carried.columns == ["n_tokens", "year"]
    assert read(path, columns=("v", "year")).values.shape == (5, 4)
    assert read(saved(heat=FEW[:, 0] / 4, axes=FEW.tolist())).values.shape == (5, 4)
    assert read(saved(w=FEW[:, 0], h=FEW[:, 1], bbox=FEW.tolist())).values.shape == (5, 5)
    assert read(saved(heat=FEW[:, 0] / 4, v=FEW.tolist())).values.shape == (5, 4)
    assert read(saved(score=FEW[:, 0] / 4, v=matrix(5, 8).tolist())).values.shape == (5, 8)


def two_tables(first, second, pad="", names="x,y"):
    below = labelled(second, "ids")
    head = ["Spring" + pad, "name,a,b,c"]
    return [*head, *labelled(first, "ids"), pad, "Autumn" + pad, f"name,{names}", *below]


@pytest.mark.parametrize("rows", [5, 4000])
@pytest.mark.parametrize(("pad", "names"), [("", "x,y"), ("", "a,b,c"), (",,,", "a,b,c")])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_two_tables_in_one_file(save, small_blocks, rows, pad, names, name):
    first, second = matrix(rows), matrix(50, len(names) // 2 + 1, seed=1)
    content = text(two_tables(first, second, pad, names)).encode()
    path = save(gzip.compress(content) if name.endswith("gz") else content, name)
    with pytest.raises(SourceError, match=rf'"Spring" \({rows:,} x 3\), "Autumn" \(50 x .*--array'):
        read(path)
    assert_array_equal(read(path, array="Spring").values, first)
    table = read(path, array="2")
    assert table.columns == tuple(names.split(","))
    assert_array_equal(table.values, second)
    assert table.places()[0].endswith(f"line {rows + 6}")
    with pytest.raises(SourceError, match='no table "Winter"'):
        read(path, array="Winter")


@pytest.mark.parametrize("array", ["Spring", "Autumn"])
def test_one_of_two_tables_resumes_and_is_shared(save, small_blocks, monkeypatch, array):
    values = {"Spring": matrix(400), "Autumn": matrix(400, 2, seed=1)}
    path = save(text(two_tables(*values.values())))
    opened = source(path, array=array)
    begun = [opened.read(70) for _ in range(3)]
    rest = read(path, array=array, position=opened.position())
    opened.close()
    assert_array_equal(stacked(begun + rest.batches), values[array])
    monkeypatch.setattr(reader, "PART", 2000)
    parts = parts_of(source(path, array=array))
    assert_array_equal(np.vstack([part.values for part in parts]), values[array])


def test_sheets_and_the_tables_in_one(tmp_path):
    path, cells = tmp_path / "a.xlsx", [row.split(",") for row in two_tables(FEW, FEW[:, :2])]
    workbook(path, [["Read me"]], old=[[*"abc"], *matrix().tolist()], new=cells)
    with pytest.raises(SourceError, match=r'"old" \(40 x 3\), "new: Spring" \(5 x 3\), "new: Aut'):
        read(path)
    for choice in ({"sheet": "old"}, {"array": "old"}, {"sheet": "2"}):
        assert_array_equal(read(path, **choice).values, matrix())
    assert_array_equal(read(path, array="new: Autumn").values, FEW[:, :2])
    assert_array_equal(read(path, sheet="new", array="Spring").values, FEW)
    with pytest.raises(SourceError, match=r'"Spring" \(5 x 3\), "Autumn"'):
        read(path, array="new")


def test_two_tables_between_spaces(save):
    content = text(
        "Table 1", "a b c", lines(FEW, " "), "", "Table 2", "x y", lines(FEW[:, 1:], " ")
    )
    with pytest.raises(SourceError, match=r'"Table 1" \(5 x 3\), "Table 2" \(5 x 2\)'):
        read(save(content))
    assert_array_equal(read(save(content), array="Table 2").values, FEW[:, 1:])


@pytest.mark.parametrize("cells", [FEW[:, 2], FEW.tolist()], ids=["number", "vector"])
def test_one_column_beside_an_index(tmp_path, cells):
    pd.DataFrame({"v": cells}).to_csv(tmp_path / "a.csv")
    assert_array_equal(read(tmp_path / "a.csv").values, np.reshape(cells, (5, -1)))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["a,b,c", *lines(FEW - 100)], ["x,y", *lines(FEW[:, 1:] - 100)]),
        (
            ["name,2019,2020,2021", *labelled(FEW, "names"), ",,,"],
            ["name,2019,2020", *labelled(FEW[:, 1:] - 100, "names")],
        ),
    ],
    ids=["no blank line", "years"],
)
def test_two_tables_under_other_headings(save, first, second):
    path = save(text("Table A", first, "Table B", second))
    with pytest.raises(SourceError, match=r'"Table A" .*"Table B"'):
        read(path)
    assert_array_equal(read(path, array="Table B").values, FEW[:, 1:] - 100)
