"""Finding what is wrong with rows, before any of them is used."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import RowError
from stream_pca.rows.arrays import (
    LARGEST,
    Indices,
    Rows,
    is_sparse,
    namespace,
    on_device,
    to_numpy,
)
from stream_pca.rows.tables import Names, column_label

SOUND = LARGEST**2
"""A sum of squares below this proves that no value is NaN, infinite or too large."""
DOT_CELLS = 10_000
"""OpenBLAS wakes its threads for a longer float64 dot product, and they then compete with ours."""
_CELLS = 1 << 20
_LIMIT = np.float64(LARGEST)  # a Python float would be cast down to the type of the rows


def is_sound(rows: Rows) -> bool:
    """A quick proof that rows have no gap or fault. It may fail on some that have none."""
    values = rows
    if not isinstance(rows, np.ndarray):
        if on_device(rows):
            xp = namespace(rows)
            if rows.dtype != xp.float64:  # no such value is too large, so a plain sum tells all
                return abs(float(xp.sum(rows, dtype=xp.float32))) < SOUND
            return not rows.shape[0] or float(xp.max(xp.abs(rows))) < LARGEST
        values = rows.data
    if values.dtype.kind != "f" or not values.size:
        return True
    if values.dtype.char in "fd" and values.dtype.isnative and values.flags.forc:
        flat = values.ravel("K")
        step = DOT_CELLS if flat.itemsize == 8 else 1 << 24
        total = 0.0
        for start in range(0, len(flat), step):
            piece = flat[start : start + step]
            total += float(np.vdot(piece, piece))
        return total < SOUND
    return float(values.min()) > -LARGEST and float(values.max()) < LARGEST


def is_sound_but_for_gaps(values: NDArray[Any]) -> bool:
    return not (np.fmax.reduce(values, None) > _LIMIT or np.fmin.reduce(values, None) < -_LIMIT)


def refuse_faults(rows: Rows, names: Names | None, *, gaps_too: bool) -> None:
    """Raise a `RowError` if a value is infinite or too large or, with `gaps_too`, NaN."""
    values = rows.data if is_sparse(rows) else to_numpy(rows)
    if not gaps_too and is_sound_but_for_gaps(values):
        return
    faults: dict[int, str] = {}
    step = max(1, _CELLS * len(values) // values.size)
    for start in range(0, len(values), step):
        part = values[start : start + step]
        bad = ~(np.abs(part) <= _LIMIT) if gaps_too else np.abs(part) > _LIMIT
        if is_sparse(rows):
            cells = start + np.flatnonzero(bad)
            row, column = np.searchsorted(rows.indptr, cells, "right") - 1, rows.indices[cells]
            found = values[cells]
        else:
            row = np.flatnonzero(bad.any(axis=1))
            column = bad[row].argmax(axis=1)
            row, found = start + row, part[row, column]
        for r, c, value in zip(row.tolist(), column.tolist(), found, strict=True):
            faults.setdefault(r, f"{column_label(names, c)}: {_complaint(value)}")
    if faults:
        raise RowError(faults)


def _complaint(value: Any) -> str:
    if np.isnan(value):
        return 'the value is missing (NaN); set missing to "skip", "impute" or "zero"'
    if np.isinf(value):
        return f"{value} is not finite"
    return f"{value} is too large: sums of squares would overflow beyond {LARGEST:g}"


def find_gaps(rows: Rows) -> Indices:
    """Their cells, numbered in flat order."""
    if not is_sparse(rows):
        return np.flatnonzero(np.isnan(to_numpy(rows)))
    cells = np.flatnonzero(np.isnan(rows.data))
    row = np.searchsorted(rows.indptr, cells, "right") - 1
    return np.asarray(row * rows.shape[1] + rows.indices[cells])


def count_gaps(rows: Rows) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
    """(whether each row has a gap, how many each column has)"""
    incomplete = np.zeros(rows.shape[0], bool)
    row, column = np.divmod(find_gaps(rows), rows.shape[1])
    incomplete[row] = True
    return incomplete, np.bincount(column, minlength=rows.shape[1])


def zero_gaps(rows: Rows) -> Rows:
    if is_sparse(rows):
        rows = rows.copy()
        rows.data = zero_gaps(rows.data)
        return rows
    xp = namespace(rows)
    return xp.where(xp.isnan(rows), 0.0, rows)
