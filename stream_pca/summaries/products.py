"""The hot loop: the weighted sums and products of rows about an origin."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from stream_pca.rows.arrays import (
    FLOAT32,
    FLOAT64,
    Floats,
    Indices,
    Rows,
    added,
    is_sparse,
    namespace,
    on_device,
    on_device_of,
    to_numpy,
    work_dtype,
)
from stream_pca.rows.chunks import centred_chunks
from stream_pca.rows.threads import map_rows, threads_for
from stream_pca.summaries.runs import Cutter, sparse_runs

_THREAD_WORK = 1 << 23
"""Multiplications that repay waking a thread."""
_SPLIT_FEATURES = 1024
"""Beyond this BLAS keeps its own threads busy, and a matrix for each of ours costs memory."""
_SPARSE_COST = 2000
"""A multiplication of sparse entries takes as long as BLAS needs for so many bytes of cells."""
_TALLEST = 4096
_PANEL = 128


class Products(NamedTuple):
    origin: Floats
    """The origin that was used: the one asked for, as the rows' type and sparsity allow."""
    sums: Floats
    second: Floats
    """(features, features), or its diagonal alone. It may be in float32, or on a device."""
    epsilon: float
    """The rounding of the type in which they were multiplied."""
    runs: tuple[Indices, Floats] | None = None
    """If asked for, and cheap: (the rows that bound them, their `flattened` sums)."""


def diagonal(second: Floats) -> Floats:
    if not isinstance(second, np.ndarray):
        return to_numpy(namespace(second).linalg.diagonal(second))
    return second.diagonal() if second.ndim == 2 else second


def products(
    rows: Rows, origin: Floats, roots: Floats | None, *, full: bool, run: int = 0
) -> Products:
    """sum(w z) and sum(w z zᵀ), where z = row - origin and w = root²; also by `run` of rows."""
    dtype = work_dtype(rows)
    if is_sparse(rows) and not (full and _is_quicker_dense(rows, dtype)):
        return _sparse(rows, origin, roots, full, run)
    run = 0 if on_device(rows) else run
    result = _dense(rows, origin, roots, full, dtype, run)
    if dtype is FLOAT32 and not _fits_float32(rows, result):
        return _dense(rows, origin, roots, full, FLOAT64, run)
    return result


def _is_quicker_dense(rows: Rows, dtype: Any) -> bool:
    """Each row takes a multiplication for every pair of its entries, or of its cells."""
    entries, (n_rows, width) = np.diff(rows.indptr).astype(FLOAT64), rows.shape
    return bool(_SPARSE_COST * (entries @ entries) > dtype.itemsize * n_rows * width**2)


def _fits_float32(rows: Rows, result: Products) -> bool:
    """Whether no square overflowed, and none that matters underflowed."""
    squares = diagonal(result.second)
    if not squares.max() < 1e37:
        return False
    if squares.min() > 1e-25:
        return True
    faint = squares <= 1e-25
    return bool((to_numpy(rows[:, faint]) == result.origin[faint].astype(FLOAT32)).all())


def _dense(
    rows: Rows, origin: Floats, roots: Floats | None, full: bool, dtype: Any, run: int
) -> Products:
    xp, (n_rows, width) = namespace(rows) if on_device(rows) else np, rows.shape
    narrow = dtype == xp.float32
    if narrow:
        origin = origin.astype(FLOAT32).astype(FLOAT64)
    factors = None if roots is None else on_device_of(rows, roots, dtype)
    # Each product ends with a pass over its result, which a chunk must be tall enough to repay.
    least = min(16 * width, _TALLEST * (1 if width <= _SPLIT_FEATURES else 3)) if full else 8
    weight = float(roots @ roots) if run and roots is not None else 0.0

    def fold(start: int, stop: int) -> tuple[Any, Any, Cutter]:
        sums = second = None
        cutter = Cutter(start, stop, run, weight)
        with np.errstate(all="ignore"):
            for part, chunk in centred_chunks(rows[start:stop, :], origin, dtype, least):
                if factors is None:
                    factor = xp.ones(chunk.shape[0], dtype=dtype, device=chunk.device)
                else:
                    factor = factors[start + part.start : start + part.stop]
                    chunk *= factor[:, None]
                total, gram, done = _dot(factor, chunk), *cutter.cut(chunk, factor)
                rest = gram_of(chunk[done:, :]) if full else _squares(chunk)
                terms = total, rest + gram if done else rest
                sums, second = terms if sums is None else map(added, (sums, second), terms)
                cutter.passed(start + part.stop, sums, second)
        return sums, second, cutter

    share = max(least // 8, _THREAD_WORK // (width * (width * full + 48)))
    # A short block comes between solves, which at this width leave BLAS's threads spinning.
    is_short = width == _SPLIT_FEATURES and n_rows < _TALLEST
    if on_device(rows) or (full and (width > _SPLIT_FEATURES or is_short)):
        parts = [fold(0, n_rows)]
    elif n_rows >= 2 * share:
        parts = map_rows(fold, n_rows, share)
    else:
        with threads_for(width if full and n_rows * width > _TALLEST else 0):
            parts = [fold(0, n_rows)]
    sums, second = to_numpy(parts[0][0]), parts[0][1]
    if narrow or not full:  # a float64 matrix may stay on its device until it is read
        second = to_numpy(second)
    with np.errstate(all="ignore"):
        for more_sums, more_second, _ in parts[1:]:
            sums += more_sums
            second += more_second
    runs = Cutter.joined([part[2] for part in parts]) if run else None
    return Products(origin, sums.astype(FLOAT64), second, 2.0**-23 if narrow else 2.0**-52, runs)


def _dot(left: Rows, right: Rows) -> Rows:
    # NumPy's `@` keeps the interpreter lock when its result is small, however long that takes.
    return left.dot(right) if isinstance(left, np.ndarray) else left @ right


def gram_of(chunk: Rows) -> Rows:
    """chunkᵀ chunk"""
    n_rows, width = chunk.shape
    if width < 2 * _PANEL or (2 * n_rows > width and not on_device(chunk)):
        return _dot(chunk.T, chunk)
    # Device libraries multiply out both triangles, and NumPy mirrors one more slowly than it
    # multiplies a few rows. So ask for one, a panel at a time.
    gram = namespace(chunk).empty((width, width), dtype=chunk.dtype, device=chunk.device)
    step = _PANEL * max(1, width // (6 * _PANEL))
    for start in range(0, width, step):
        stop = min(start + step, width)
        panel = chunk[:, start:stop].T @ chunk[:, :stop]
        gram[:stop, start:stop], gram[start:stop, :stop] = panel.T, panel
    return gram


def _squares(chunk: Rows) -> Rows:
    chunk *= chunk
    return namespace(chunk).sum(chunk, axis=0)


def shift_sparse(rows: Rows, origin: Floats, roots: Floats | None) -> tuple[Floats, Rows]:
    """(the origin used, (rows - that origin) * roots), still sparse.

    Only columns that are mostly filled are shifted. In any other, the mean is within a standard
    deviation of 0, which is as good an origin.
    """
    n_rows, width = rows.shape
    if origin.any():
        each = None if roots is None else np.repeat(roots * roots, np.diff(rows.indptr))
        total = n_rows if roots is None else roots @ roots
        origin = np.where(np.bincount(rows.indices, each, width) > total / 2, origin, 0.0)
    return origin, shifted_by(rows, origin, roots)


def shifted_by(rows: Rows, origin: Floats, roots: Floats | None) -> Rows:
    """(sparse rows - origin) * roots, in float64."""
    sparse = sys.modules["scipy.sparse"]
    # SciPy's own `astype` would look for duplicates again.
    data = rows.data.astype(FLOAT64, copy=False)
    rows = sparse.csr_array((data, rows.indices, rows.indptr), rows.shape)
    if origin.any():
        rows = rows - sparse.csr_array(np.ones((rows.shape[0], 1))) @ sparse.csr_array(origin[None])
    return rows if roots is None else sparse.diags_array(roots) @ rows


def _sparse(rows: Rows, origin: Floats, roots: Floats | None, full: bool, run: int) -> Products:
    origin, shifted = shift_sparse(rows, origin, roots)
    sums = shifted.T @ (np.ones(rows.shape[0]) if roots is None else roots)
    if full:
        second = (shifted.T @ shifted).toarray()
    else:
        second = np.bincount(shifted.indices, shifted.data**2, len(origin)).astype(FLOAT64)
    return Products(
        origin, sums, second, 2.0**-52, sparse_runs(shifted, roots, run) if run else None
    )
