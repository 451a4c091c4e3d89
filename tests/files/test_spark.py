"""Spark ML's vectors, in the layout of its `VectorUDT`."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from stream_pca import SourceError, StreamingPCA

ROWS = np.array([[1, 2, 9], [2, 0, 7], [0, 5, 8], [0, 0, 0], [4, 3, 0], [5, 6, 4]], float)
VECTOR = pa.struct(
    [
        pa.field("type", pa.int8(), nullable=False),
        ("size", pa.int32()),
        ("indices", pa.list_(pa.field("element", pa.int32(), nullable=False))),
        ("values", pa.list_(pa.field("element", pa.float64(), nullable=False))),
    ]
)


def dense(row):
    return {"type": 1, "size": None, "indices": None, "values": row}


def sparse(row):
    return {"type": 0, "size": len(row), "indices": row.nonzero()[0], "values": row[row != 0]}


def saved(folder, vectors):
    columns = {"doc": [*map("d{}".format, range(len(vectors)))], "v": pa.array(vectors, VECTOR)}
    pq.write_table(pa.table(columns), folder / "a.parquet", row_group_size=4)
    return folder / "a.parquet"


@pytest.mark.parametrize(
    "kinds", [[dense] * 6, [sparse] * 6, [dense, sparse] * 3, [sparse] * 4 + [dense] * 2]
)
def test_the_vectors_are_the_rows(kinds, tmp_path):
    path = saved(tmp_path, [None, *(kind(row) for kind, row in zip(kinds, ROWS, strict=True))])
    for source in (path, pl.scan_parquet(path), [pq.read_table(path).to_pandas()]):
        pca = StreamingPCA(missing="skip")
        scores = pca.fit_transform(source)
        assert pca.basis.feature_names == ("v[0]", "v[1]", "v[2]")
        assert np.isnan(scores[0]).all()
        assert_allclose(scores[1:], StreamingPCA().fit_transform(ROWS), atol=1e-9)


def test_columns_beside_a_sparse_vector_can_be_asked_for(tmp_path):
    table = pa.table({"v": pa.array(map(sparse, ROWS), VECTOR), "x": ROWS[:, 0] ** 2})
    pca = StreamingPCA().fit(table, columns=["v[2]", "v[0]", "x"], exclude=())
    assert_allclose(pca.mean_, [*ROWS.mean(axis=0)[[2, 0]], (ROWS[:, 0] ** 2).mean()])


def test_hashed_features_are_not_made_dense(tmp_path):
    vectors = [sparse(row) | {"size": 1 << 16} for row in ROWS] * 10_000
    table = pa.table({"v": pa.array(vectors, VECTOR)})
    pca = StreamingPCA(1, passes=1).fit(table.to_reader())
    assert_allclose(pca.mean_[:4], [*ROWS.mean(axis=0), 0], atol=1e-6)


@pytest.mark.parametrize(
    "odd", [{"size": 4}, {"indices": [0, 3]}, {"indices": [0]}, {"size": None}]
)
def test_an_unsound_vector_is_named(odd, tmp_path):
    vectors = [*map(sparse, ROWS)]
    vectors[4] |= odd
    with pytest.raises(SourceError, match='row 5, column "v"'):
        StreamingPCA().fit(saved(tmp_path, vectors))
