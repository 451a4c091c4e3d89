"""Data frames and structured arrays as Arrow record batches."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from stream_pca_connectors.selection import Kind

_MIXED = {b"mixed": b"1"}


def to_arrow(frame: Any, names: Collection[str] | None = None) -> Any:
    """All its columns, or those of these names."""
    if isinstance(frame, np.ndarray):
        native = frame.ravel().astype(frame.dtype.newbyteorder("="))
        columns = [(name, native[name].copy()) for name in native.dtype.names or ()]
    elif hasattr(frame, "iloc"):  # pandas converts all or nothing, and with its index
        labels = (label for label in frame.columns if names is None or str(label) in names)
        columns = [*frame.items()] if names is None else [(each, frame[each]) for each in labels]
    else:
        return _whole(pa.table(frame if names is None else frame.select(list(names))))
    return _joined(columns)


def from_rows(names: Sequence[Any], rows: Sequence[Iterable[Any]]) -> Any:
    """Rows of Python's values, as a database gives them."""
    return _joined(zip(names, zip(*rows, strict=True), strict=True))


def _joined(columns: Iterable[tuple[Any, Any]]) -> Any:
    converted = [_column(str(label), cells) for label, cells in columns]
    return _whole(pa.table([cells for _, cells in converted], pa.schema(f for f, _ in converted)))


def concatenated(batches: Sequence[Any]) -> Any:
    """As one, or just the last if their types disagree."""
    try:
        return _whole(pa.concat_tables(map(pa.table, batches), promote_options="permissive"))
    except pa.ArrowException:
        return batches[-1]


def mixed_columns(rows: Any) -> dict[str, Kind]:
    """Those in which a frame held numbers beside words. The words are gaps, or faults."""
    return {field.name: Kind.NUMBER for field in rows.schema if field.metadata == _MIXED}


def without_values(rows: Any, among: Collection[str] | None = None) -> set[str]:
    """The columns that hold only nulls and NaN."""
    columns = zip(rows.schema.names, rows.columns, strict=True)
    return {name for name, cells in columns if (among is None or name in among) and _blank(cells)}


def _blank(cells: Any) -> bool:
    if cells.null_count == len(cells):
        return True
    if not pa.types.is_floating(cells.type) or math.isfinite(cells[0].as_py() or math.nan):
        return False
    return bool(np.isnan(pa.record_batch([cells], [""]).to_tensor(null_to_nan=True)).all())


def _column(name: str, cells: Any) -> tuple[Any, Any]:
    for attempt in (lambda: cells, lambda: list(cells)):
        with suppress(pa.ArrowException, OverflowError):
            array = pa.array(attempt(), from_pandas=True)
            return pa.field(name, array.type), array
    numbers = sum(isinstance(cell, int | float | np.number) for cell in cells)
    array = pa.array([*map(_text, cells)], pa.string())
    return pa.field(name, array.type, metadata=_MIXED if 2 * numbers >= len(cells) else None), array


def _text(cell: Any) -> str | None:
    text = str(cell)
    return None if text in ("None", "nan", "<NA>", "NaT") and not isinstance(cell, str) else text


def _whole(table: Any) -> Any:
    columns = [
        cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks() for cells in table
    ]
    return pa.record_batch(columns, schema=table.schema)
