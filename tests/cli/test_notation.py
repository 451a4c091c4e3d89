"""A model keeps how its source wrote each column, for whatever reads or joins it later."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from stream_pca import StreamingPCA, load
from stream_pca.dask import fit, partial_fit, transform
from stream_pca_connectors.files import reader
from stream_pca_connectors.protocol import SourceError

JANUARY = np.array([[1_050_000, 7], [920_000, 5], [1_210_500, 9], [870_250, 4]])
FEBRUARY = np.array([[850_000, 6], [910_500, 4], [640_125, 8]])
BOTH = np.vstack([JANUARY, FEBRUARY])


def grouped(rows):
    return "".join(f"{sales:,}\t{staff}\n".replace(",", ".") for sales, staff in rows)


@pytest.fixture(autouse=True)
def months(cli):
    for name, rows in (("jan.tsv", JANUARY), ("feb.tsv", FEBRUARY)):
        Path(name).write_text("sales\tstaff\n" + grouped(rows))
    cli("fit", "jan.tsv", "-o", "jan.npz")


def test_transform_and_from(cli):
    cli("transform", "jan.npz", "feb.tsv", "-o", "s.npy")
    assert_allclose(np.load("s.npy"), load("jan.npz").transform(FEBRUARY))
    cli("fit", "feb.tsv", "--from", "jan.npz", "-o", "both.npz")
    assert_allclose(load("both.npz").mean_, BOTH.mean(0))


def test_a_mark_that_was_named_is_kept(cli):
    cli("fit", "feb.tsv", "--decimal", ",", "-o", "feb.npz")
    cli("merge", "feb.npz", "jan.npz", "-o", "both.npz")
    assert_allclose(load("both.npz").mean_, BOTH.mean(0))
    cli("transform", "both.npz", "feb.tsv", "-o", "s.npy")
    assert_allclose(np.load("s.npy"), load("both.npz").transform(FEBRUARY))


def test_a_presumed_point_is_not_mixed_with_a_comma(cli):
    cli("fit", "feb.tsv", "-o", "feb.npz")
    for command in (
        ("merge", "feb.npz", "jan.npz", "-o", "both.npz"),
        ("fit", "jan.tsv", "--from", "feb.npz"),
        ("transform", "feb.npz", "jan.tsv"),
    ):
        assert "--decimal" in cli(*command, status=1).err


def test_dask():
    pca = fit(["feb.tsv", "jan.tsv"], StreamingPCA())
    assert_allclose(pca.mean_, BOTH.mean(0))
    assert_allclose(transform("feb.tsv", pca).compute(), pca.transform(FEBRUARY))
    assert_allclose(partial_fit("feb.tsv", load("jan.npz")).mean_, BOTH.mean(0))


def test_parts_whose_marks_come_late(monkeypatch):
    monkeypatch.setattr(reader, "PART", 100_000)
    whole = [[500, 1]] * 15_000
    rows = np.vstack([whole, *[JANUARY] * 3000, *[FEBRUARY] * 9000])
    Path("year.tsv").write_text("sales\tstaff\n" + grouped(rows))
    assert_allclose(fit("year.tsv", StreamingPCA()).mean_, rows.mean(0))
    # Here no part shows a mark at its start.
    Path("year.tsv").write_text("sales\tstaff\n" + grouped([*whole, *JANUARY, *whole, *FEBRUARY]))
    with pytest.raises(SourceError, match="--decimal"):
        fit("year.tsv", StreamingPCA())


def test_a_column_of_text_stays_text(cli):
    for name, code in (("a.csv", "K"), ("b.csv", "")):
        Path(name).write_text(
            "code,x,y\n" + "".join(f"{code}{i},{i % 3},{i}.5\n" for i in range(9))
        )
    cli("fit", "a.csv", "--missing", "impute", "-o", "a.npz")
    cli("fit", "b.csv", "--from", "a.npz", "-o", "b.npz")
    assert [*load("b.npz").feature_names_in_] == ["x", "y"]


def test_the_base_of_libsvm_indexes(cli):
    Path("zero.svm").write_text("1 0:1 1:2 2:9\n1 0:2 1:1 2:7\n0 0:3 1:5 2:8\n1 0:4 2:2\n")
    Path("few.svm").write_text("1 1:3 2:4\n0 2:1\n1 1:5\n")
    dense = np.array([[0, 3, 4], [0, 0, 1], [0, 5, 0]])
    cli("fit", "zero.svm", "-o", "zero.npz")
    cli("transform", "zero.npz", "few.svm", "-o", "s.npy")
    assert_allclose(np.load("s.npy"), load("zero.npz").transform(dense))
    cli("fit", "few.svm", "--from", "zero.npz", "-o", "all.npz")
    assert_allclose(load("all.npz").mean_, np.array([10, 16, 31]) / 7)
    cli("fit", "few.svm", "--features", 3, "-o", "one.npz")
    assert "counts from 1" in cli("transform", "one.npz", "zero.svm", status=1).err
    assert "from 0" in cli("merge", "one.npz", "zero.npz", "-o", "m.npz", status=1).err


def test_a_models_vector_is_one_however_it_is_written(cli):
    Path("a.csv").write_text("doc,v\nx,1.5 2 9\ny,2.5 1 7\nz,3.5 5 8\n")
    Path("b.csv").write_text("doc,v\nx,1 2 9\ny,2 1 7\n")
    cli("fit", "a.csv", "-o", "a.npz")
    cli("transform", "a.npz", "b.csv", "-o", "s.npy")
    assert_allclose(np.load("s.npy"), load("a.npz").transform([[1, 2, 9], [2, 1, 7]]))


def test_long_form_names_pivot(cli):
    rows = (f"{time},{tag},{time * ord(tag) % 7}\n" for time in range(5) for tag in "abc")
    Path("long.csv").write_text("time,tag,value\n" + "".join(rows))
    assert "--pivot tag:value" in cli("fit", "long.csv").err
