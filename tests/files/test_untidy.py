"""A table as people save it gives the clean table, or a message that names the cause."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stream_pca_connectors.protocol import SourceError
from tests.files.reading import lines, matrix, read, text

pytestmark = pytest.mark.usefixtures("parser")

X = (matrix() * [100, 1, -1]).round(2)
ROWS = lines(X)
CLEAN = text("a,b,c", ROWS)
NAMED = [f"n{i},{row}" for i, row in enumerate(ROWS)]


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


SAME = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.strip(),
    "ctrl-z": CLEAN + "\x1a",
    "double spaced": CLEAN.replace("\n", "\n\n"),
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": text("   a     b \t c", lines(X, " ", "{:10.2f}".format)),
    "padded": CLEAN.replace(",", " , "),
    "markdown": text(
        "```", "| a | b | c |", "|---|--:|---|", [f"| {r} |" for r in lines(X, " | ")], "```"
    ),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas, spaces": CLEAN.replace(",", " ").replace(".", ","),
    "decimal commas, quoted": text("a,b,c", lines(X, ",", lambda v: f'"{european(v)}"')),
    "grouped": text("a,b,c", lines(X, ",", '"{:,.2f}"'.format)),
    "grouped by points": text("a;b;c", lines(X, ";", european)),
    "grouped by spaces": text("a;b;c", lines(X, ";", lambda v: european(v).replace(".", "\xa0"))),
    "currency": text("a;b;c", lines(X, ";", lambda v: f"{european(v)} €")).encode("cp1252"),
    "accounting": text("a\tb\tc", lines(X, "\t", lambda v: f"${v:,}" if v > 0 else f"(${-v})")),
    "trailing minus": text("a,b,c", lines(X, ",", lambda v: f"{abs(v)}{'-' * (v < 0)}")),
    "quoted empty rows": text("a,b,c", ROWS[:9], '"","",""', " , , ", ROWS[9:]),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "fortran": text("a b c", lines(X, " ", lambda v: f"{v:.7E}".replace("E", "D"))),
    "quoted, padded": text('"a", "b", "c"', lines(X, ", ", '"{}"'.format)),
    "title": text("Results, 2024", "", "a,b,c", ROWS),
    "padded title": text("Results,,", "Year:,2024,", ",,", "a,b,c", ROWS),
    "comments": text(
        "# made by x, y, z", "a,b,c", ROWS[:9], "# pause", "#1,2,3", ROWS[9:], "# end"
    ),
    "long preamble": text(["# " + "words " * 12] * 2000, "a,b,c", ROWS),
    "commented header": text("# from numpy", "# a b c", lines(X, " ")),
    "sep line": text("sep=;", CLEAN.replace(",", ";").strip()),
    "units": text("a,b,c", "m,s,kg", ROWS),
    "dashes for units": text("a,b,c", "-,-,-", ROWS),
    "total above many empty rows": text("name,a,b,c", NAMED, "Total,1,2,3", [",,,"] * 99),
    "prose in the last cell": text("a,b,c,t", [f'{row},"see\nall of the rest"' for row in ROWS]),
    "some units": text("a,b,c", "[m],,", ROWS),
    "groups": text("size,,weight", "a,b,c", ROWS),
    "empty rows": text("a,b,c", ",,", ROWS[:9], "  ", ",,", ROWS[9:], ",,", ""),
    "empty columns": text(",a,b,c,,", [f",{row},," for row in ROWS]),
    "separator ends rows only": text("a,b,c", [f"{row}," for row in ROWS]),
    "separator ends header only": text("a,b,c,", ROWS),
    "pandas index": text(",a,b,c", [f"{i},{row}" for i, row in enumerate(ROWS)]),
    "r table": text('"a" "b" "c"', [f'"n {i}" {row}' for i, row in enumerate(lines(X, " "))]),
    "joined files": text("a,b,c", ROWS[:20], "a,b,c", ROWS[20:]),
    "total": text("name,a,b,c", NAMED, "Total,1,2,3"),
    "notes": text("name,a,b,c", NAMED, "", "Source: a survey", "(40 rows)"),
    "line ends in text": text("a,b,c,t", [f'{row},"x,\n""y""\n1,2,3,"' for row in ROWS]),
    "inches": text("a,b,c,t", [f'{row},5" pipe' for row in ROWS]),
    "quotes in tsv": text("t\ta\tb\tc", [f'"Hi" he said\t{row}' for row in lines(X, "\t")]),
    "hashes as names": text("t,a,b,c", [f"#f{row}" for row in NAMED]),
    "lists in a cell": text("a,b,c,t", [f"{row},1;2;3;4" for row in ROWS]),
}


@pytest.mark.parametrize("name", SAME)
def test_same_as_clean(save, name):
    table = read(save(SAME[name]))
    assert table.columns == ("a", "b", "c")
    assert_array_equal(table.values, X)


@pytest.mark.parametrize("above", [(), ("A title",), ("# a remark", "")])
def test_no_header(save, above):
    table = read(save(text(above, ROWS)))
    assert table.columns == ("column_1", "column_2", "column_3")
    assert_array_equal(table.values, X)


@pytest.mark.parametrize("corner", [",", "sample,", ""])
def test_wavelengths_are_names(save, corner):
    spectra, names = matrix(columns=9) / 100, tuple(str(400 + 2.5 * i) for i in range(9))
    rows = [f"{i},{row}" if corner else row for i, row in enumerate(lines(spectra))]
    table = read(save(text(corner + ",".join(names), rows)))
    assert table.columns == names
    assert_array_equal(table.values, spectra)


@pytest.mark.parametrize("header", ["country,2019,2020,2021", ",0,1,2", ",17,3,9"])
def test_years_and_places_are_names(save, header):
    assert_array_equal(read(save(text(header, NAMED))).values, X)


def test_small_counting_numbers_are_data(save):
    assert read(save("1,2,3\n4,5,7\n7,9,8\n2,2,1\n")).values.shape == (4, 3)


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "?", "***", "-", "NULL", "#N/A", "#DIV/0!", " "])
@pytest.mark.parametrize("row", [0, 30])
def test_gaps(save, gap, row):
    rows, expected = list(ROWS), X.copy()
    rows[row], expected[row] = f"{gap},1.5,{gap}", (np.nan, 1.5, np.nan)
    assert_array_equal(read(save(text("a,b,c", rows))).values, expected)


def test_a_row_of_gaps_is_a_row(save):
    assert len(read(save(text("a,b,c", ROWS, "NA,NA,NA", ROWS))).values) == 81


def test_codes_match_by_value(save):
    path = save(text("a;b", ["-200;1,5", "-200,0;off", "-2e2;-1", "-1;2,5"] * 9))
    gaps = np.isnan(read(path, na=("-200", "OFF", "b=-1")).values[:4])
    assert gaps.tolist() == [[True, False], [True, True], [True, True], [False, False]]


def test_percentages(save):
    assert_allclose(read(save(text("a,b,c", lines(X, ",", "{}%".format)))).values, X / 100)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_names_keep_their_letters(save, encoding):
    path = save(text("T (°C),Größe,c", ROWS).encode(encoding))
    assert read(path).columns == ("T (°C)", "Größe", "c")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
@pytest.mark.parametrize("shift", range(4))
def test_signs_neither_mislead_nor_get_cut_in_two(save, encoding, shift):
    rows = [f"{row},{'€' * 300}" for row in ROWS] * 9
    table = read(save(text(f"€,µ,c,t{' ' * shift}", rows).encode(encoding)))
    assert table.columns == ("€", "µ", "c")


def test_a_named_encoding(save):
    path = save(text("温度,b,c", ROWS).encode("cp932"))
    assert read(path, encoding="cp932").columns[0] == "温度"


def test_repeated_names(save):
    assert read(save(text("a,a,a", ROWS))).columns == ("a", "a_2", "a_3")


@pytest.mark.parametrize(
    ("content", "flag", "settled", "first"),
    [
        (text("a;b", ["1,234;5,678"] * 9), "--decimal", {"decimal": ","}, [1.234, 5.678]),
        (text("a;b", ["1.234;5", "987;6"] * 9), "--decimal", {"decimal": ","}, [1234, 5]),
        (
            text("7.5,off,1.5", ROWS),
            "--no-header",
            {"header": False, "na": ("off",)},
            [7.5, np.nan, 1.5],
        ),
        (text("1,2,3", lines(matrix(seed=1) - 50)), "--header", {"header": False}, [1, 2, 3]),
        (text("x", "1,5", "2,25"), "--separator", {"separator": ";"}, [1.5]),
        (text("7.5,10,5", "a,b,c", ROWS), "--skip-lines", {"skip_lines": 1}, X[0]),
        (text("a,b,c,d,e", ROWS), "--skip-lines", {"skip_lines": 1}, X[0]),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(save, content, flag, settled, first):
    with pytest.raises(SourceError, match=rf"a.csv, line \d.*{flag}"):
        read(save(content))
    assert_array_equal(read(save(content), **settled).values[0], first)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("1.5,2.5", "2 fields where the table has 3"),
        ("1.5,2.5,3.5,4.5", "4 fields where the table has 3"),
        ("1.5,off,2.5", 'column "b": "off" is not a number.*--na off'),
        ("ERR,ERR,ERR", "--na ERR"),
        ("x,y,7", "is not a number"),
        ("1.5,1_000,2.5", "is not a number"),
        ('1.5,"2,5",3.5', "not a number with a decimal point"),
        ('1.5,"2.5,3.5', "a quote is left open"),
    ],
)
@pytest.mark.parametrize("row", [0, 1, 25, 40])
def test_a_malformed_row_is_named(save, bad, cause, row):
    path = save(text("a,b,c", "", ROWS[:row], bad, ROWS[row:]))
    with pytest.raises(SourceError, match=rf"a.csv, line {row + 3}\b.*{cause}"):
        read(path)


def test_a_short_and_a_long_row_do_not_cancel(save):
    with pytest.raises(SourceError, match="line 42: 2 fields"):
        read(save(text("a,b,c", ROWS, "1,2", "1,2,3,4", ROWS)))


def test_a_category_called_total_is_data(save):
    rows = [f"{('Men', 'Total')[i % 2]},{row}" for i, row in enumerate(ROWS)]
    assert_array_equal(read(save(text("group,a,b,c", rows))).values, X)


def test_rows_know_their_lines(save):
    rows = [f'{row},"two\nlines"\n' for row in ROWS]
    places = read(save(text("Title", "a,b,c,t", rows))).places()
    assert [int(place.split()[-1]) for place in places] == list(range(3, 123, 3))


def test_words_may_hold_anything(save):
    words = ["the", '"', "#", "1984", ",", ". . .", "nan", '"a"'] * 5
    vectors = matrix(columns=12)
    path = save(
        text([f"{w} {row}" for w, row in zip(words, lines(vectors, " "), strict=True)]), "v.txt"
    )
    table = read(path, carry=True)
    assert_array_equal(table.values, vectors)
    assert table.carried() == [(word,) for word in words]


def test_bare_separators_are_rows_of_gaps_where_every_row_counts(save, parser):
    values = matrix(200)
    values[[0, 1, 90, 91]] = np.nan
    rows = [line.replace("nan", "") for line in lines(values)]
    path = save(text("a,b,c", rows[:50], "", rows[50:], [",,"] * 40))
    assert_array_equal(read(path, every_row=True).values, values)
    assert len(read(path).values) == 196
