"""Booleans and empty columns are the same in every format that has names."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from stream_pca_connectors.protocol import SourceError
from tests.files.reading import matrix, read, text

ROWS = 1600
FRAME = pd.DataFrame(matrix(ROWS, 2), columns=["a", "b"]).assign(
    ok=np.arange(ROWS) % 3 == 0, never=np.nan, late=[np.nan] * (ROWS - 2) + [0.0, 1.5]
)
FRAME = FRAME[["a", "ok", "never", "late", "b"]]
WITH_NAN = pa.table({name: cells.to_numpy() for name, cells in FRAME.items()})


def arrow_stream(path):
    with gzip.open(path, "wb") as file, pa.ipc.new_stream(file, WITH_NAN.schema) as writer:
        writer.write_table(WITH_NAN, 70)


WRITERS = {
    "a.csv": lambda path: FRAME.to_csv(path, index=False),
    "a.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "nulls.parquet": lambda path: FRAME.to_parquet(path, row_group_size=500),
    "nan.parquet": lambda path: pq.write_table(WITH_NAN, path, row_group_size=500),
    "a.feather": lambda path: FRAME.to_feather(path, chunksize=500),
    "a.arrows.gz": arrow_stream,
    "a.npy": lambda path: np.save(path, FRAME.to_records(index=False)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_same_columns_and_values(tmp_path, small_blocks, name):
    WRITERS[name](path := tmp_path / name)
    table = read(path)
    assert table.batches[0].columns == ("a", "late", "b")
    assert table.left_out == {"ok": "true or false", "never": "empty"}
    assert_array_equal(table.values, FRAME[["a", "late", "b"]])
    for choice in ("columns", "needs", "known"):
        asked = read(path, **{choice: ("a", "ok")})
        assert_array_equal(asked.values[:, :2], FRAME[["a", "ok"]].astype(float))


def test_a_column_that_is_empty_in_the_first_file_joins_later(tmp_path):
    FRAME.to_feather(first := tmp_path / "a.feather")
    FRAME.assign(never=2.5).to_parquet(second := tmp_path / "b.parquet")
    table = read(first, second)
    assert table.columns == ("a", "late", "b", "never")
    assert_array_equal(table.values[:, 3], np.repeat([np.nan, 2.5], ROWS))


def test_true_and_false_in_any_letter_case(save, parser):
    rows = ["1.5,TRUE", "2.5,false", "3.5,", "4.5, True", "5.5,NA"] * 9
    values = read(save(text("a,ok", rows)), columns=("ok", "a")).values
    assert_array_equal(values[:, 0], [1, 0, np.nan, 1, np.nan] * 9)
    with pytest.raises(SourceError, match='line 47, column "a": "true" is not a number'):
        read(save(text("a,ok", rows, "true,true")), columns=("ok", "a"))
