"""The row of a last line that has no end, as a position keeps it."""

from __future__ import annotations

from typing import Any

import msgspec
import numpy as np

from stream_pca_connectors.keys import Keys
from stream_pca_connectors.protocol import Batch
from stream_pca_connectors.wording import printable


def stored(batch: Batch) -> dict[str, Any]:
    sparse = not isinstance(batch.values, np.ndarray)
    values = batch.values
    return {
        "values": (values.data if sparse else values).tolist(),
        "sparse": [values.indices.tolist(), values.indptr.tolist(), values.shape]
        if sparse
        else None,
        "columns": batch.columns,
        "where": [printable(batch.locate(row)) for row in range(len(batch))],
        "times": None if batch.times is None else batch.times.tolist(),
        "weights": None if batch.weights is None else batch.weights.tolist(),
        "by": None if batch.by is None else batch.by.tolist(),
        "carried": None
        if batch.carried is None
        else msgspec.to_builtins(batch.carried.to_dict(as_series=False)),
    }


def restored(row: dict[str, Any]) -> Batch:
    values, carried = np.array(row["values"]), None
    if row["sparse"]:
        from scipy.sparse import csr_array

        indices, pointers, shape = row["sparse"]
        values = csr_array((values, indices, pointers), shape=shape)
    if row["carried"] is not None:
        import polars as pl

        carried = pl.DataFrame(row["carried"], strict=False)
    times, weights = (row[part] and np.array(row[part]) for part in ("times", "weights"))
    columns, locate = row["columns"] and tuple(row["columns"]), row["where"].__getitem__
    by = row.get("by") and Keys.of(row["by"])
    return Batch(values, columns, locate, times, weights, carried, by=by)
