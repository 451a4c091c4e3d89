"""Stand-ins for a summary, for one pass over rows that can be read again.

They go behind the same learner and memory as a summary does, so weights, gaps and forgetting mean
in every pass what they meant in the first.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stream_pca.options import Options
from stream_pca.rows.arrays import (
    FLOAT32,
    Floats,
    Rows,
    State,
    is_sparse,
    shallow_copy,
    to_numpy,
)
from stream_pca.rows.threads import map_rows, one_blas_thread
from stream_pca.summaries.moments import Moments
from stream_pca.summaries.products import shifted_by
from stream_pca.summaries.sketch.stacks import multiply
from stream_pca.summaries.weights import Tally, Weights

_CELLS = 1 << 20
"""Taken at a time, so that no input is copied whole."""
_Parts = Iterator[tuple[Rows, Floats | None]]


class Survey:
    """Finds only each feature's mean and variance."""

    def __init__(self, n_features: int) -> None:
        self.marginals = Moments.empty(n_features, full=False)

    @staticmethod
    def block_rows(rows: Rows, options: Options) -> int:
        return 8192 if is_sparse(rows) else max(128, _CELLS // int(rows.shape[1]))

    def update(self, rows: Rows, weights: Weights) -> None:
        moments = self.marginals.copy()
        for part, roots in _parts(rows, weights.roots, 8 * rows.shape[1]):
            weight = part.shape[0] if roots is None else float(roots @ roots)
            moments.update(part, Weights(Tally(0, weight), roots))
        moments.tally = self.marginals.tally.plus(weights.tally)
        self.marginals = moments

    def scale(self, factor: float) -> None:
        self.marginals = self.marginals.copy()
        self.marginals.scale(factor)

    def copy(self) -> Self:
        return shallow_copy(self)

    def state(self) -> State:
        return {"moments": self.marginals.state()}


class Probe:
    """Finds sum(w z) and sum(w z zᵀ) @ `columns`, where z = row - origin, in the columns' type."""

    block_rows = staticmethod(Survey.block_rows)

    def __init__(self, columns: NDArray[Any], origin: Floats, far: NDArray[np.bool_]) -> None:
        """Of sparse rows it shifts only the features that are `far` from 0, since that is slow."""
        self._columns, self._origin, self._shift = columns, origin, origin * far
        self._tally, self._sums = Tally(), np.zeros(len(origin))
        self._images: Any = 0.0

    def update(self, rows: Rows, weights: Weights) -> None:
        sums, images = self._sums.copy(), np.full(self._columns.shape, self._images)
        add = self._add_sparse if is_sparse(rows) else self._add_dense
        with one_blas_thread():
            add(_parts(rows, weights.roots, images.size // 2), sums, images)
        self._tally, self._sums, self._images = self._tally.plus(weights.tally), sums, images

    def _add_sparse(self, parts: _Parts, sums: Floats, images: Floats) -> None:
        columns, rest = self._columns, self._origin - self._shift
        own, weight = np.zeros(len(rest)), 0.0
        for rows, roots in parts:
            shifted = shifted_by(rows, self._shift, roots)
            each = np.ones(rows.shape[0]) if roots is None else roots
            own, weight = own + shifted.T @ each, weight + float(each @ each)
            shifted.data = shifted.data.astype(columns.dtype, copy=False)
            multiply(columns, shifted, shifted.T, onto=images)
        centred = own - weight * rest  # what has been added about the shift moves to the origin
        along = np.array([rest, centred], columns.dtype) @ columns
        images -= np.array([own, rest], columns.dtype).T @ along
        sums += centred

    def _add_dense(self, parts: _Parts, sums: Floats, images: Floats) -> None:
        for rows, roots in parts:
            for total in map_rows(partial(self._dense, rows, roots), len(rows), 128):
                images += total[:-1].T
                sums += total[-1]

    def _dense(self, rows: Rows, roots: Floats | None, first: int, stop: int) -> Floats:
        """The images of these rows, transposed, and under them the sums."""
        columns, origin, (width, count) = self._columns, self._origin, self._columns.shape
        if rows.dtype == columns.dtype == FLOAT32 and (origin.astype(FLOAT32) == origin).all():
            origin = origin.astype(FLOAT32)
        room = np.empty((min(max(128, _CELLS // width), stop - first), width), columns.dtype)
        total = np.zeros((count + 1, width))
        for start in range(first, stop, len(room)):
            part = slice(start, min(start + len(room), stop))
            chunk = np.subtract(rows[part], origin, out=room[: part.stop - start])
            scores = np.column_stack([chunk @ columns, np.ones(len(chunk), chunk.dtype)])
            if roots is not None:
                scores *= roots[part, None] ** 2
            total += scores.T @ chunk
        return total

    def merge(self, other: Self) -> None:
        self._tally, self._sums = self._tally.plus(other._tally), self._sums + other._sums
        self._images = self._images + other._images

    def scale(self, factor: float) -> None:
        self._tally, self._sums = self._tally.scaled(factor), self._sums * factor
        self._images = self._images * factor

    def copy(self) -> Self:
        return shallow_copy(self)

    def state(self) -> State:
        return {"tally": self._tally, "sums": self._sums, "images": self._images}


def _parts(rows: Rows, roots: Floats | None, least: int) -> _Parts:
    """(rows in main memory, their roots), in parts if that means a copy. Sparse parts hold at
    `least` so many values, to repay the pass over the result that each of them ends with."""
    n_rows, width = rows.shape
    if isinstance(rows, np.ndarray):
        ends = [0, n_rows]
    elif is_sparse(rows):
        cells = np.arange(0, rows.nnz, max(_CELLS // 4, least))
        ends = np.unique([0, *np.searchsorted(rows.indptr, cells), n_rows]).tolist()
    else:
        ends = [*range(0, n_rows, max(256, 16 * _CELLS // width)), n_rows]
    for start, stop in pairwise(ends):
        if is_sparse(rows):  # SciPy's own slice looks at each value
            span, starts = slice(*rows.indptr[[start, stop]]), rows.indptr[start : stop + 1]
            arrays = rows.data[span], rows.indices[span], starts - span.start
            part = type(rows)(arrays, shape=(stop - start, width))
        else:
            part = to_numpy(rows[start:stop, :])
        yield part, None if roots is None else roots[start:stop]
