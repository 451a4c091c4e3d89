"""Every kind of input gives the same model, and a bad batch leaves it as it was."""

from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from stream_pca import OptionError, RowError, StreamingPCA, StreamPCAError
from tests.reference import (
    assert_decomposes,
    assert_same_state,
    batch_covariance,
    feed,
    in_batches,
    make_rows,
)

ROWS = make_rows(0, 40, 3)
COLUMNS = dict(zip("abc", ROWS.T, strict=True))
frames = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])


def arrow_backed(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


@pytest.mark.parametrize("n_rows", [40, 200_000])
@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
        lambda rows: rows[::-1].copy()[::-1],
        lambda rows: np.broadcast_to(rows, rows.shape),
        np.ma.array,
        sparse.coo_matrix,
        sparse.csr_array,
        pd.DataFrame,
    ],
)
def test_any_layout(layout, n_rows):
    rows = make_rows(1, n_rows, 3)
    pca = StreamingPCA().fit(layout(rows))
    assert_decomposes(pca.basis, batch_covariance(rows))
    assert pca.feature_names_in_ is None
    np.testing.assert_allclose(pca.transform(layout(rows)), pca.transform(rows), atol=1e-12)
    np.testing.assert_allclose(pca.basis.t2(layout(rows)), pca.basis.t2(rows))


def test_a_sparse_array_that_is_also_a_dict():
    assert_decomposes(StreamingPCA().fit(sparse.dok_array(ROWS)).basis, batch_covariance(ROWS))


def test_lists_and_single_rows():
    pca = StreamingPCA(2).partial_fit([]).partial_fit(ROWS[:20].tolist())
    for row in ROWS[20:30]:
        pca.partial_fit(row)
    pca.partial_fit([[Decimal(value) for value in row] for row in ROWS[30:]])
    assert_decomposes(pca.basis, batch_covariance(ROWS))
    np.testing.assert_allclose(pca.transform(ROWS[0]), pca.transform(ROWS)[0])
    assert pca.transform([]).shape == pca.transform(ROWS[:0]).shape == (0, 2)


@pytest.mark.parametrize("memory", [{}, {"window": 30}, {"missing": "impute"}])
def test_the_callers_array_is_neither_kept_nor_changed(memory):
    pca, reused = StreamingPCA(**memory), np.empty((10, 3))
    for part in in_batches(40, 10):
        reused[:] = ROWS[part]
        assert pca.partial_fit(reused).basis
        np.testing.assert_array_equal(reused, ROWS[part])
    reused[:] = 0
    assert_decomposes(pca.copy().basis, batch_covariance(ROWS[-memory.get("window", 40) :]))


@frames
def test_frames_are_matched_by_name_and_given_back(frame):
    pca = StreamingPCA().fit(frame(COLUMNS)[:20])
    shuffled = frame({name: COLUMNS[name] for name in "cab"})
    pca.partial_fit(shuffled[20:])
    assert list(pca.feature_names_in_) == [*"abc"]
    assert_decomposes(pca.basis, batch_covariance(ROWS))
    scores = pca.transform(frame({"id": ["x"] * 40, **COLUMNS}))
    assert type(scores) is type(shuffled)
    np.testing.assert_allclose(scores["pc2"], pca.transform(ROWS)[:, 1])
    back = pca.inverse_transform(frame({name: scores[name] for name in ("pc3", "pc1", "pc2")}))
    np.testing.assert_allclose(back["b"], COLUMNS["b"])
    assert type(pca.basis.contributions(shuffled)) is type(shuffled)


def test_pandas_keeps_its_index_and_a_series_is_a_named_row():
    frame = pd.DataFrame(COLUMNS, index=np.arange(40)[::-1])
    pca = StreamingPCA(2).fit(frame)
    assert pca.transform(frame).index.equals(frame.index)
    np.testing.assert_allclose(pca.transform(frame.iloc[3][::-1]), pca.transform(ROWS[3]))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"a": pd.array([1, None, 3, 9], "Int64"), "b": [True, False, True, False]}),
        pl.DataFrame({"a": [1, None, 3, 9], "b": [True, False, True, False]}),
        pa.record_batch({"a": [1, None, 3, 9], "b": [True, False, True, False]}),
        np.ma.masked_equal([[1, 1], [-1, 0], [3, 1], [9, 0]], -1),
        list(np.ma.masked_equal([[1, 1], [-1, 0], [3, 1], [9, 0]], -1)),
        [[1, 1], [None, 0], [3, 1], [9, 0]],
        [[1, 1], [pd.NA, 0], [3, 1], [9, 0]],
    ],
)
def test_nulls_are_gaps(frame):
    pca = StreamingPCA(missing="skip").fit(frame)
    assert_decomposes(pca.basis, batch_covariance([[1, 1], [3, 1], [9, 0]]))


@pytest.mark.parametrize(
    ("frame", "decimal"),
    [
        (pa.table, pa.decimal64(9, 2)),
        (arrow_backed, pa.decimal256(50, 2)),
        *product(
            [pa.table, arrow_backed, pl.from_arrow, pa.Table.to_pandas], [pa.decimal128(38, 18)]
        ),
    ],
)
def test_decimals_and_vectors_of_them(frame, decimal):
    rows = make_rows(0, 4100, 3).round(2)
    cells = [[Decimal(f"{value:.2f}") for value in row] for row in rows]
    vectors = pa.array([*(row[:2] for row in cells), [1, 1]], pa.list_(decimal))
    table = pa.table({"v": vectors, "c": pa.array([*(row[2] for row in cells), None], decimal)})
    assert_decomposes(StreamingPCA(missing="skip").fit(frame(table)).basis, batch_covariance(rows))


@frames
def test_a_column_of_vectors(frame):
    table = frame({"v": list(ROWS[:, :2]), "c": ROWS[:, 2]})
    pca = StreamingPCA().fit(table)
    assert list(pca.feature_names_in_) == ["v[0]", "v[1]", "c"]
    assert_decomposes(pca.basis, batch_covariance(ROWS))
    np.testing.assert_allclose(pca.transform(table)["pc1"], pca.transform(ROWS)[:, 0])


@pytest.mark.parametrize("n_rows", [5, 150_000])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "options", [{}, {"half_life": 9}, {"missing": "skip"}, {"missing": "impute"}]
)
@pytest.mark.parametrize(
    ("value", "complaint"), [(np.nan, "missing"), (-np.inf, "not finite"), (1e200, "too large")]
)
def test_a_bad_value_is_refused_by_row_and_column(n_rows, kind, options, value, complaint):
    bad = make_rows(2, n_rows, 3)
    bad[n_rows - 2, 1] = value
    pca, twin = (StreamingPCA(**options).fit(ROWS, columns=[*"abc"]) for _ in range(2))
    if np.isnan(value) and "missing" in options:
        assert pca.partial_fit(kind(bad)).gap_counts_.tolist() == [0, 1, 0]
        return
    for call in (pca.partial_fit, pca.fit, pca.copy().transform):
        with pytest.raises(RowError, match=f'row {n_rows - 2}, column "b": .*{complaint}'):
            call(kind(bad), columns=[*"abc"])
    with pytest.raises(RowError):
        pca.partial_fit(kind(bad))
    assert_same_state(pca, twin)


def test_a_constant_column_may_not_be_too_large_either():
    with pytest.raises(RowError, match="row 0, column 0"):
        StreamingPCA().fit(np.full((300_000, 2), 1e200))


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ([[1, 2, 3], [4, "off", 6]], 'row 1, column 1: "off" is not a number'),
        ([[1, 2, 3], [4, 5]], "row 1, 2 values instead of 3"),
        ([[1, 2, 10**400]], 'row 0, column "c": inf'),
        (np.ones((2, 4)), "4 columns, but the model has 3"),
        (np.ones((2, 3, 2)), "6 columns, but the model has 3"),
        (np.ones((2, 3, 1)).tolist(), "shape"),
        (np.ones((2, 3), complex), "is not a number"),
        (np.ones((2, 3), "M8[s]"), "is not a number"),
        (None, "expected rows"),
        ({"a": 1}, "dicts"),
        (pd.DataFrame({"a": [1, 2], "b": ["1", "off"], "c": 0}), 'row 1, column "b": "off"'),
        (pl.DataFrame({"a": [1], "b": ["1"], "c": 0}), 'row 0, column "b": "1" is text'),
        (pl.DataFrame({"a": [1], "b": [np.datetime64("2027-01-01").item()], "c": 0}), '"b"'),
        (pd.DataFrame({"a": [1], "b": [2]}), 'lacks column "c"'),
        (pd.DataFrame({"a": [1], "b": [2], "c": 3, "d": 4}), 'does not have column "d"'),
        (pd.DataFrame([[1, 2, 3]], columns=[*"aab"]), '2 columns are named "a"'),
        (pl.LazyFrame(COLUMNS).drop("c"), 'lacks column "c"'),
    ],
)
def test_a_bad_batch_gets_a_clear_error(batch, message):
    pca, twin = (StreamingPCA().fit(pd.DataFrame(COLUMNS)) for _ in range(2))
    with pytest.raises(StreamPCAError, match=message):
        pca.partial_fit(batch)
    assert_same_state(pca, twin)


def test_a_refused_first_batch_does_not_fix_the_width():
    pca = StreamingPCA()
    with pytest.raises(RowError) as caught:
        pca.partial_fit([[np.nan, 1], [1, 1], [1, np.inf]])
    assert list(caught.value.faults) == [0, 2]
    assert repr(caught.value).endswith("(1 more bad rows)')")
    assert pca.fit(ROWS).n_features_in_ == 3


def test_fit_forgets_everything():
    pca = feed(StreamingPCA(2), make_rows(3, 30, 7), in_batches(30, 10))
    assert pca.basis
    np.testing.assert_array_equal(pca.fit(ROWS).components_, StreamingPCA(2).fit(ROWS).components_)


@pytest.mark.parametrize(
    "options",
    [
        *({"n_components": k} for k in (0, -1, 1.0, 2.5, True, "3")),
        *({"half_life": span} for span in (0, -1, np.inf, "soon", "10M", "1e999s", True)),
        *({"window": span} for span in (1, 2.5, "0s")),
        {"window": 10, "half_life": 10},
        {"method": "exact"},
        {"missing": "drop"},
        {"align": "yes"},
        {"center": "no"},
        {"random_state": -1},
        {"align": "rotate", "n_components": 0.9},
    ],
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        StreamingPCA(**options)


def test_more_components_than_features():
    with pytest.raises(StreamPCAError, match="n_components is 4, but there are 3"):
        StreamingPCA(4).fit(ROWS)


def test_models_that_differ_do_not_merge():
    pca = StreamingPCA(2).fit(ROWS, columns=[*"abc"])
    for other, message in [
        (StreamingPCA(2, standardize=True), "standardize is False against True"),
        (StreamingPCA(2).fit(ROWS[:, :2]), "2 columns"),
        (StreamingPCA(2).fit(ROWS, columns=[*"abd"]), 'column "d"'),
    ]:
        with pytest.raises(StreamPCAError, match=message):
            pca.merge(other)
    pca.merge(StreamingPCA(2).fit(ROWS[:, ::-1], columns=[*"cba"]))
    assert_decomposes(pca.basis, batch_covariance(np.vstack([ROWS, ROWS])))


@pytest.mark.parametrize(("first", "second"), [([0, 1, 2], [2, 0, 1]), ([2, 0, 1], [0, 1, 2])])
def test_numbered_columns_are_matched_by_number(first, second):
    frame = pd.DataFrame(ROWS)
    pca = StreamingPCA().fit(frame[first][:20]).partial_fit(frame[second][20:])
    assert_decomposes(pca.basis, batch_covariance(ROWS[:, first]))
    np.testing.assert_allclose(pca.transform(frame[second]), pca.transform(ROWS[:, first]))


def test_rows_of_a_frame_of_mixed_types_keep_their_names():
    frame = pd.DataFrame({"a": np.float32([1, 2, 4]), "b": [True, False, True]})
    pca = StreamingPCA(1).fit(frame)
    rows = [frame.iloc[0], frame.iloc[1][::-1], frame.iloc[2]]
    np.testing.assert_allclose(pca.transform(rows), pca.transform(frame), rtol=1e-6)
    np.testing.assert_allclose(pca.transform(rows[1]), pca.transform(frame).iloc[1], rtol=1e-6)


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"v": [np.nan, [1, 2], [3, 5], [4, 4]], "c": [0, 1, 2, 7]}),
        pl.DataFrame({"v": [None, [1, 2], [3, 5], [4, 4]], "c": [0, 1, 2, 7]}).cast(
            {"v": pl.Array(pl.Float32, 2), "c": pl.Int128}
        ),
        np.array([([1, 2], 1), ([3, 5], 2), ([4, 4], 7)], [("v", "f8", 2), ("c", "i1")]),
    ],
)
def test_vectors_with_gaps_and_empty_tables_of_them(table):
    pca = StreamingPCA(missing="skip").partial_fit(table[:0]).partial_fit(table)
    assert list(pca.feature_names_in_) == ["v[0]", "v[1]", "c"]
    assert_decomposes(pca.basis, batch_covariance([[1, 2, 1], [3, 5, 2], [4, 4, 7]]))


@pytest.mark.parametrize("library", [pd, pl])
def test_columns_chooses_among_those_of_a_frame(library):
    rows = make_rows(0, 50, 3)
    frame = library.DataFrame({"name": ["x"] * 50, **dict(zip("abc", rows.T, strict=True))})
    pca = StreamingPCA().fit(frame, columns=["c", "a"]).partial_fit(frame, columns=["a", "c"])
    assert list(pca.feature_names_in_) == ["c", "a"]
    assert_decomposes(pca.basis, batch_covariance(np.vstack([rows, rows])[:, [2, 0]]))
    with pytest.raises(StreamPCAError, match='names "d", but the frame has "name", "a"'):
        StreamingPCA().fit(frame, columns=["a", "d"])
    with pytest.raises(RowError, match="not a number; name the features with columns="):
        StreamingPCA().fit(frame)


def test_categories_are_no_measurements_though_they_are_numbers():
    frame = pd.DataFrame({"a": [1.0, 2, 4], "zip": pd.Categorical([10115, 80331, 10115])})
    with pytest.raises(StreamPCAError, match='column "zip" holds categories'):
        StreamingPCA().fit(frame)
