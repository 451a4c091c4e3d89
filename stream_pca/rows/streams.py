"""Telling rows that are at hand from those that must be read, and reading them piece by piece."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from stream_pca.errors import StreamPCAError
from stream_pca.rows.arrays import Rows, is_sparse, of_library
from stream_pca_connectors.names import distinct
from stream_pca_connectors.wording import listed, quoted

PATH = str, os.PathLike
CELLS = 1 << 20
"""About the most in a piece."""
_MOST_ROWS = 1 << 13
"""In a piece of a table that is yet to be read, where any cell may be a long vector."""
_QUERIES: dict[str, Callable[[Any], Iterable[Any]]] = {
    "collect_batches": lambda frame: frame.collect_batches(
        chunk_size=_height(frame.collect_schema())
    ),
    "scanner": lambda dataset: dataset.to_batches(
        batch_size=_height(dataset.schema), batch_readahead=2, fragment_readahead=1
    ),
    "scan_batches": lambda scanner: scanner.to_batches(),
    "to_arrow_reader": lambda query: query.to_arrow_reader(_height(query.description)),
}
"""By the method that marks each: polars, Arrow's datasets and scanners, and DuckDB. They have no C
stream, or one whose batches are a million rows however wide."""


@dataclass(frozen=True)
class Named:
    """A piece of an array whose columns have names."""

    rows: Rows
    names: tuple[str, ...]

    def __len__(self) -> int:
        return int(self.rows.shape[0])


@lru_cache(maxsize=256)
def _kind(cls: Any) -> str | None:
    """How objects of a type are read. None if they are in memory, or cannot be read at all."""

    def has(*names: str) -> bool:
        return all(hasattr(cls, name) for name in names)

    if has("fetchmany") and not has("shape", "to_arrow_reader"):
        return "cursor"
    if query := next(filter(has, _QUERIES), None):
        return query
    if has("X", "var_names"):
        return "annotated"
    if has("__arrow_c_stream__") and not has("shape") and not has("__array__"):
        return "arrow"
    if has("columns") or has("keys") or issubclass(cls, Sequence | io.IOBase | np.generic):
        return None
    return None if cls is np.ndarray else "other"


def way_of(data: Any) -> str | None:
    """As `_kind`, with the others told apart: "slices", "iterable" or None."""
    cls: Any = type(data)
    if (kind := _kind(cls)) != "other":
        return kind
    if not hasattr(data, "shape"):
        return "iterable" if isinstance(data, Iterable) and not hasattr(data, "__array__") else None
    shape = data.shape
    if is_sparse(data) or of_library(data) or not hasattr(data, "__getitem__"):
        return None
    if isinstance(data, np.ndarray) and (data.ndim < 3 or data.flags.c_contiguous):
        return None
    if not all(size is not None and size >= 0 for size in shape):
        raise StreamPCAError(f"the shape {shape} is not known in full; pass the batches one by one")
    if hasattr(data, "__array__") and math.prod(shape) <= CELLS:
        return None
    if len(shape) < 2 - bool(getattr(getattr(data, "dtype", None), "names", None)):
        return None
    # Some sets of records have a shape, and slice to a dict of columns.
    return "slices" if hasattr(data, "dtype") or not isinstance(data[:0], Mapping) else "iterable"


def is_stream(data: Any) -> bool:
    """Whether it stands for rows that are read a piece at a time, rather than being one batch."""
    if isinstance(data, list | tuple) and data:
        first = data[0]
        if isinstance(first, list | float | int):
            return False
        is_matrix = is_lazy(first) or len(getattr(first, "shape", ())) > 1
        return is_matrix or isinstance(first, (*PATH, Mapping))
    return isinstance(data, PATH) or way_of(data) is not None


def is_collection(data: Any) -> bool:
    """Whether it holds things by name, as a dict and a file of several arrays do."""
    return hasattr(type(data), "keys") and not hasattr(data, "shape")


def is_batches(data: Any) -> bool:
    """Whether its items are batches. Anything else is one item, which may have many `pieces`."""
    return way_of(data) == "iterable" or (
        isinstance(data, Sequence) and not isinstance(data, str | bytes)
    )


def is_lazy(item: Any) -> bool:
    return way_of(item) not in (None, "iterable")


def can_repeat(data: Any) -> bool:
    """Whether it gives its rows again each time that it is read."""
    if isinstance(data, list | tuple):
        return all(map(can_repeat, data))
    once = isinstance(data, Iterator) or hasattr(type(data), "fetchmany")
    return not (once or way_of(data) in ("arrow", "scan_batches"))


def pieces(item: Any) -> Iterable[Any]:
    """Its rows as arrays or tables of a bounded size. One that is in memory is its only piece."""
    if (way := way_of(item)) in (None, "iterable"):
        return [item]
    if way in _QUERIES:
        return _QUERIES[way](item)
    if way == "cursor":
        return _fetched(item)
    if way == "arrow":
        return _cut(item)
    from stream_pca_connectors.tables.slicing import slices

    if way == "slices":
        return slices(item)
    names = tuple(distinct(map(str, item.var_names)))
    if (matrix := item.X) is None:
        raise StreamPCAError("its X is empty; pass one of its layers, or of its obsm")
    return (Named(rows, names) for rows in slices(matrix))


def _height(columns: Any) -> int:
    return max(64, min(_MOST_ROWS, CELLS // max(1, len(columns))))


def _cut(stream: Any) -> Iterator[Any]:
    import pyarrow as pa

    for batch in pa.RecordBatchReader.from_stream(stream):
        step = max(1, len(batch) * 8 * CELLS // max(1, batch.get_total_buffer_size()))
        yield from (batch.slice(at, step) for at in range(0, len(batch), step))


def _fetched(cursor: Any) -> Iterator[Any]:
    from stream_pca_connectors.tables.frames import from_rows

    if hasattr(cursor, "keys"):  # SQLAlchemy's results
        names = [*cursor.keys()]
    elif not (names := [column[0] for column in cursor.description or ()]):
        raise StreamPCAError("the cursor has no result; execute a query first")
    while rows := cursor.fetchmany(max(128, _height(names) // 4)):  # each cell is an object
        are_dicts = isinstance(rows[0], Mapping)
        yield from_rows(names, [row.values() for row in rows] if are_dicts else rows)


def unreadable(data: Any) -> StreamPCAError:
    """Why it is no batch, and what would do."""
    what = type(data).__name__
    if is_stream(data):
        return StreamPCAError(
            f"this call takes one batch in memory, not {what}; pass the batches one at a time. "
            "fit, partial_fit and transform of StreamingPCA read it whole, and so does subscribe"
        )
    if isinstance(data, dict):
        return StreamPCAError("for dicts, make a data frame or use stream_pca.river.PCA")
    if is_collection(data):
        return StreamPCAError(f"{what} holds {listed(map(quoted, data.keys()), 8)}; pass one")
    return StreamPCAError(
        f"expected rows by features, got {what}; pass an array, a data frame, a path, an iterable "
        "of batches, an Arrow stream, a database cursor, or anything with a shape that slices"
    )
