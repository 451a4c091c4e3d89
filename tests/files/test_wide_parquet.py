"""A row group that is decoded some columns at a time reads as any other."""

from contextlib import closing

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.formats import columnar
from stream_pca_connectors.opening import open_source
from stream_pca_connectors.selection import Demand
from stream_pca_connectors.tables import slicing

VALUES = np.random.default_rng(0).integers(0, 99, (250, 12)).astype(float)
VALUES[7, 3] = np.nan


@pytest.mark.parametrize("kind", [pl.Int32, pl.Decimal(5, 1)])
@pytest.mark.parametrize("columns", [(), ("column_9", "column_0")])
def test_values_and_carried_columns_stay_together(kind, columns, tmp_path, monkeypatch):
    monkeypatch.setattr(columnar, "_DECODING", 5000)
    monkeypatch.setattr(limits, "BLOCK", 500)
    monkeypatch.setattr(slicing, "BAND", 5000)
    table = pl.DataFrame(VALUES).fill_nan(None).cast({"column_0": kind}).with_row_index("id")
    table.write_parquet(path := tmp_path / "a.parquet", row_group_size=150)
    opened = lambda: closing(open_source([str(path)], Demand(carry=True), columns=columns))  # noqa: E731
    with opened() as first, opened() as second:
        batches = [first.read(11), first.read(30), first.read(3)]
        second.seek(first.position())
        batches += iter(second.read, None)
    expected = VALUES[:, [9, 0]] if columns else VALUES
    assert_array_equal(np.vstack([batch.values for batch in batches]), expected)
    assert pl.concat(batch.carried for batch in batches)["id"].to_list() == [*range(250)]
