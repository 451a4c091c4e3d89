"""Spark ML's vectors, which it stores as a struct. Each is dense or sparse by itself."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_FIELDS = {"type", "size", "indices", "values"}
_SPARSE, _DENSE = 0, 1


def is_vectors(cells: Any) -> bool:
    if not isinstance(cells, pa.StructArray) or {field.name for field in cells.type} != _FIELDS:
        return False
    return pa.types.is_integer(cells.type["type"].type) and hasattr(
        cells.type["values"].type, "value_type"
    )


def _integers(cells: Any, gap: int = 0) -> NDArray[np.int64]:
    return np.asarray(np.from_dlpack(cells.cast(pa.int64()).fill_null(gap)))


def _parts(cells: Any) -> dict[str, Any]:
    return dict(zip((field.name for field in cells.type), cells.flatten(), strict=True))


def lengths(cells: Any) -> NDArray[np.int64]:
    """Of each vector; 0 for a null."""
    parts = _parts(cells)
    sparse = _integers(parts["type"], _DENSE) == _SPARSE
    return np.where(sparse, _integers(parts["size"]), _integers(parts["values"].value_lengths()))


def matrix(cells: Any, length: int) -> tuple[Any, int | None]:
    """(vectors of this length as rows, in CSR if any is sparse; or the index of an unsound one)

    A null is a row of gaps.
    """
    parts, absent = _parts(cells), lengths(cells) == 0
    sparse = _integers(parts["type"], _DENSE) == _SPARSE
    counts = _integers(parts["values"].value_lengths())
    lists = parts["indices"].cast(pa.large_list(pa.int64()))
    if (
        odd := (_integers(lists.value_lengths()) != counts * sparse) | (absent & (counts > 0))
    ).any():
        return None, int(odd.argmax())
    told = _integers(lists.flatten(), -1)
    if len(outside := np.flatnonzero((told < 0) | (told >= length))):
        return None, int(np.searchsorted(np.cumsum(counts * sparse), outside[0], "right"))
    given = np.from_dlpack(parts["values"].flatten().cast(pa.float64()).fill_null(np.nan))
    counts = np.where(absent, length, counts)
    values = np.full(counts.sum(), np.nan)
    values[np.repeat(~absent, counts)] = given
    if not sparse.any():
        return values.reshape(-1, length), None
    from scipy.sparse import csr_array

    ends = np.concatenate([[0], np.cumsum(counts)])
    indices = np.arange(ends[-1]) - np.repeat(ends[:-1], counts)
    indices[np.repeat(sparse & ~absent, counts)] = told
    return csr_array((values, indices, ends), shape=(len(cells), length)), None
