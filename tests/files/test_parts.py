"""However a text file is cut into blocks or shared among workers, it gives the same rows."""

import logging
import random
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stream_pca import StreamingPCA
from stream_pca.dask import fit, transform
from stream_pca_connectors.files import limits, reader
from stream_pca_connectors.files.csv import delimited, survey
from stream_pca_connectors.protocol import SourceError
from tests.files.reading import drain, lines, matrix, read, source, stacked, text

X = matrix(400)
ROWS = lines(X)
LIKE_ROWS = '"see:\n' + text([f"{row},x" for row in lines(matrix(30, seed=1))]) + '"'
NOTES = [
    "x",
    "",
    '""',
    '"a, b"',
    '5" pipe',
    '6"',
    '"a ""b""\n"""',
    '"\n1,2,3,"',
    '",\n"',
    LIKE_ROWS,
]
DOUBTFUL = {'6"', '"\n1,2,3,"', '",\n"'}
"""Their first quote could also close a cell, so no cut is made above them."""


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(reader, "PART", 500)
    monkeypatch.setattr(survey, "sniff", cache(survey.sniff))  # each part has the same sample


def in_parts(path, **choices):
    return [drain(part()) for part in source(path, **choices).split()]


def joined(parts):
    return stacked([batch for part in parts for batch in part.batches])


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(s, marks=pytest.mark.slow) for s in range(3, 10))]
)
def test_parts_and_blocks_equal_the_whole(save, monkeypatch, caplog, seed):
    chance, rows, expected = random.Random(seed), [], []
    notes = chance.sample(NOTES, 3)
    for index, (row, values) in enumerate(zip(ROWS, X, strict=True)):
        name = "Total" if index in (250, 290) else f"n{index}"
        rows.append(f"{name},{row},{chance.choice(notes) if index > 200 else 'x'}")
        expected.append(values)
        if 20 < index < 390 and chance.random() < 0.2:
            extra = chance.choice([",,,,", "", "# a pause", "name,a,b,c,note"])
            rows += [extra] * (count := chance.choice([1, 9]))
            expected += [[np.nan] * 3] * count * (extra == ",,,,")
    footer = ["Mean,1,2,3,", "", *["A line of notes"] * 20, *[",,,,"] * 200]
    end = chance.choice(["\n", "\r\n", "\r"])
    path = save(text("name,a,b,c,note", rows, footer).replace("\n", end))
    choices = {"every_row": True, "columns": ("a:c",)}
    whole = read(path, **choices)
    assert_array_equal(whole.values, expected)
    caplog.clear()
    parts = in_parts(path, **choices)
    assert len(parts) > 5 or DOUBTFUL.intersection(notes)
    assert_array_equal(joined(parts), expected)
    assert [place for part in parts for place in part.places()] == whole.places()
    assert sum(record.levelno == logging.WARNING for record in caplog.records) == 21
    monkeypatch.setattr(limits, "BLOCK", chance.randrange(100, 900))
    assert_array_equal(read(path, **choices).values, expected)


def test_dask_on_quoted_line_breaks_that_begin_late(save, monkeypatch):
    values = matrix(4000)
    rows = [f"{row},{LIKE_ROWS if i > 3950 else 'x'}" for i, row in enumerate(lines(values))]
    monkeypatch.setattr(reader, "PART", 7000)
    monkeypatch.setattr(survey, "_SAMPLE", 6000)
    path = save(text("a,b,c,note", rows))
    pca, one = fit(path, StreamingPCA(2)), StreamingPCA(2).fit(values)
    assert pca.n_rows_seen_ == 4000
    assert_allclose(pca.explained_variance_, one.explained_variance_)
    scores = transform(path, pca)
    assert scores.npartitions > 10
    assert_allclose(scores.compute(), one.transform(values), atol=1e-9)


def test_a_file_with_every_cell_quoted_is_shared_too(tmp_path):
    pd.DataFrame(X, columns=list("abc")).to_csv(tmp_path / "a.csv", index=False, quoting=1)
    parts = in_parts(tmp_path / "a.csv")
    assert len(parts) > 10
    assert_array_equal(joined(parts), X)


def test_a_cut_in_a_cell_too_long_to_see_the_end_of_is_refused(save, monkeypatch):
    monkeypatch.setattr(delimited, "_LONGEST_CELL", 100)
    with pytest.raises(SourceError, match="a quote is left open"):
        in_parts(save(text("a,b,c,note", [f"{row},{LIKE_ROWS}" for row in ROWS])))


@pytest.mark.parametrize(("late", "value"), [("7.5", 7.5), ("TRUE", 1)])
def test_a_column_that_begins_empty_is_in_every_part(save, monkeypatch, late, value):
    monkeypatch.setattr(reader, "PART", 900)
    monkeypatch.setattr(survey, "_SAMPLE", 6000)
    path = save(text("late,b", [",1.25"] * 2000, f"{late},2.5"))
    parts = in_parts(path, columns=("late", "b"))
    assert {part.columns for part in parts} == {("late", "b")}
    assert_array_equal(joined(parts)[-2:], [[np.nan, 1.25], [value, 2.5]])


@pytest.mark.parametrize("end", ["\n", "\r"])
def test_a_part_names_the_files_own_line(save, end):
    *_, last = source(save(text("a,b,c", ROWS, "1,2,x").replace("\n", end))).split()
    with pytest.raises(SourceError, match="line 402,"):
        drain(last())
