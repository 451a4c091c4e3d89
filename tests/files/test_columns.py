"""Which columns are read: by default, on request, late in a file, and across files."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.selection import Kind, Selection
from tests.files.reading import lines, matrix, read, text

X = matrix()
ROWS = lines(X)
KINDS = dict.fromkeys(
    ["id", "T9", "T12", "speed [m/s]", "a:b", "v[0]", "v[1]", "m.x", "m.y"], Kind.NUMBER
)
FAR = 9000
"""Rows enough to pass any sample."""


@pytest.mark.parametrize(
    ("terms", "used"),
    [
        (("T*",), ("T9", "T12")),
        (("T12:a:b",), ("T12", "speed [m/s]", "a:b")),
        (("v[1]:",), ("v[1]", "m.x", "m.y")),
        (("speed [m/s]", "t9"), ("speed [m/s]", "T9")),
        (("v", "m"), ("v[0]", "v[1]", "m.x", "m.y")),
        (("2:3", "id"), ("T9", "T12", "id")),
        (("id:T9",), ("T9",)),
    ],
)
def test_terms(terms, used):
    assert Selection(columns=terms).pick(KINDS).used == used


def test_an_unknown_name_gets_a_hint():
    with pytest.raises(SourceError, match=r'"T13" \(--exclude\); did you mean "T12"'):
        Selection(exclude=("T13",)).pick(KINDS)


def test_a_models_features_replace_the_usual_choice():
    pick = Selection(needs=("T9", "id", "gone")).pick(KINDS)
    assert (pick.used, pick.left_out["T12"]) == (("T9", "id"), "not in the model")


@pytest.mark.parametrize(
    ("name", "values", "why"),
    [
        ("ID", [7, 3, 9], "a counter"),
        ("sensorId", [7, 7, 9], "a counter"),
        ("Unnamed: 0", [0, 1, 2], "a counter"),
        ("timestamp_ms", [1, 2, 3], "a clock"),
        ("time", [0.1, 0.2, 0.4], "a clock"),
        ("event_time", [1.7e12, 1.6e12], "a clock"),
        ("step", [1, 2, 3], "a counter"),
        ("time", [9.8, 10.4, 9.9], None),
        ("n", [5, 2, 9], None),
        ("index", [1.33, 1.52], None),
        ("acid", [1, 2, 3], None),
        ("year", [2001, 2002, 2003], None),
    ],
)
def test_counters_and_clocks(name, values, why):
    assert Selection().pick({name: Kind.NUMBER}, lambda _: values).left_out.get(name) == why


def test_a_counter_under_another_name_is_pointed_out(save, caplog):
    read(save(text("lap,a,b,c", [f"{i},{row}" for i, row in enumerate(ROWS)])))
    assert '"lap" rises like a counter' in caplog.text


def test_no_numbers(save):
    with pytest.raises(SourceError, match=r'no numeric column.*"a" \(text\)'):
        read(save("a,b\nx,y\nz,w\n"))


@pytest.mark.parametrize("gap", ["", "NA"])
def test_a_column_that_begins_with_gaps_is_there_from_the_start(save, small_blocks, gap):
    table = read(save(text("a,late,never", [f"1.25,{gap},{gap}"] * FAR, [f"1.5,7,{gap}"] * 3)))
    assert table.batches[0].columns == ("a", "late")
    assert (np.nansum(table.values[:, 1]), table.left_out) == (21, {"never": "empty"})


def test_a_column_that_begins_with_a_word_is_not_dropped(save):
    path = save(text("a,b", ["1.25,off"] * FAR, lines(X[:, :2])))
    with pytest.raises(SourceError, match=r'column "b" begins with "off".*--na'):
        read(path)
    assert_array_equal(read(path, na=("off",)).values[FAR:], X[:, :2])


@pytest.mark.parametrize(("separator", "late"), [(",", "2.5"), (";", "2,5"), (";", "2.5")])
def test_whole_numbers_may_turn_to_decimals(save, separator, late):
    path = save(text(f"a{separator}b", [f"1000{separator}2000"] * FAR, f"{late}{separator}3"))
    assert read(path).values[-1].tolist() == [2.5, 3]


def test_a_late_group_is_not_taken_for_a_decimal(save):
    assert read(save(text("a;b", ["10,5;20,5"] * FAR, "1.234;3"))).values[-1, 0] == 1234


def test_files_are_matched_by_name(save, caplog):
    first = save(text("a,b,c", ROWS), "data/part-2.csv")
    save(text("c;note;a;b", [f"{c};x;{a};{b}" for a, b, c in X]), "data/part-10.csv")
    save(text(ROWS), "data/part-1/no-header.csv").rename(first.parent / "part-3.csv")
    save(text("b,a", lines(X[:, [1, 0]])), "data/part-11.csv")
    for name in ("README.md", "_SUCCESS", ".hidden.csv"):
        save("not data", f"data/{name}")
    expected = np.vstack([X, X, X, X * [1, 1, np.nan]])
    assert_array_equal(read(first.parent).values, expected)
    assert_array_equal(read(first.parent / "*.csv", first).values, expected)
    assert 'part-11.csv has no column "c"' in caplog.text


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (text("x,y,z", ROWS), "none of the earlier columns"),
        (text(lines(X[:, :2])), "no header, and 2 columns"),
        (text("a,b,c", ["1,x,2"] * 5), 'line 2, column "b"'),
    ],
)
def test_files_that_do_not_agree(save, second, cause):
    with pytest.raises(SourceError, match=f"b.csv.*{cause}"):
        read(save(text("a,b,c", ROWS)), save(second, "b.csv"))


@pytest.mark.parametrize(
    "written",
    [
        "2023-11-14T22:13:{:02}Z",
        "2023-11-14 22:13:{:02}",
        "2023-11-15T03:43:{:02}.000+05:30",
        "2023-11-14 22:13:{:02} UTC",
    ],
)
def test_iso_times(save, parser, written):
    rows = [f"{written.format(20 + i)},{i / 2},{row}" for i, row in enumerate(ROWS)]
    table = read(save(text("when,w,a,b,c", rows)), time_column="when", weight_column="w")
    assert_array_equal(table.joined("times"), 1_700_000_000 + np.arange(40))
    assert_array_equal(table.joined("weights"), np.arange(40) / 2)
    assert_array_equal(table.values, X)


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_epoch_times(save, parser, unit):
    rows = [f"{(1_700_000_000 + i) * unit},{row}" for i, row in enumerate(ROWS)]
    times = read(save(text("when,a,b,c", rows)), time_column="when").joined("times")
    np.testing.assert_allclose(times - 1_700_000_000, np.arange(40), atol=1e-6)


def test_a_word_for_a_gap_in_the_time_column(save, parser):
    rows = [f"{' Off' if i % 2 else 1_700_000_000},{row}" for i, row in enumerate(ROWS)]
    table = read(save(text("when,a,b,c", rows)), time_column="when", na=("off",))
    assert_array_equal(table.joined("times"), [1_700_000_000, np.nan] * 20)


def test_a_local_date_is_not_guessed(save, parser):
    path = save(text("when,a,b,c", [f"01/02/2024,{row}" for row in ROWS]))
    with pytest.raises(SourceError, match=r'line 2, column "when": "01/02/2024" is neither'):
        read(path, time_column="when")


def test_carried_text_is_as_written(save, parser):
    notes = ["NA", " x ", 'a "b", c', "007", "é"] * 8
    rows = ['{:03},"{}",NA,{}'.format(i, notes[i].replace('"', '""'), ROWS[i]) for i in range(40)]
    table = read(save(text("id,note,d,a,b,c", rows)), carry=True, columns=("d:c", "d"))
    assert table.carried() == [(f"{i:03}", note) for i, note in enumerate(notes)]
