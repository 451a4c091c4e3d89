"""A sketch on top of a centred block: the matrix M that a wide method reduces to a few rows."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from stream_pca.rows.arrays import FLOAT32, FLOAT64, Floats, Rows, is_sparse
from stream_pca.rows.threads import map_rows
from stream_pca.summaries.products import shift_sparse
from stream_pca.summaries.sketch.increment import Increment

_FEATURES = 512
"""Taken at a time, to stay in the cache."""
_COLUMN_BYTES = 96
_DENSE_WORK, _SPARSE_WORK = 1 << 23, 1 << 22
"""Multiplications that repay waking a thread."""


class DenseStack:
    """The block may be multiplied in float32. The sketch is always kept in float64."""

    def __init__(self, sketch: Floats, new: Increment) -> None:
        old = len(sketch)
        self.sketch, self.height, self.narrow = sketch, old + len(new.rows), new.narrow is not None
        self.rows = np.empty((self.height, sketch.shape[1])) if new.narrow is None else new.narrow
        self.rows[:old] = sketch
        self.block = self.rows[old:]
        offset = new.offset.astype(self.rows.dtype)
        if self.narrow:
            self.block -= (
                offset if new.roots is None else np.outer(new.roots.astype(FLOAT32), offset)
            )
        else:
            np.subtract(new.rows, new.origin, out=self.block)
            self.block -= offset
            if new.roots is not None:
                self.block *= new.roots[:, None]
        if new.factors is not None:
            self.block *= new.factors.astype(self.rows.dtype)

    @property
    def cross_products(self) -> Floats:
        """M sketchᵀ"""
        return np.asarray(inner(self.rows, self.rows[: len(self.sketch)]), FLOAT64)

    def mixed(self, mix: Floats) -> Floats:
        """mixᵀ M"""
        if not self.narrow:
            return combined(mix, self.rows)
        # The rounding of float32 must stay in proportion to the block, however long the stream.
        old = len(self.sketch)
        if mix.shape[1] == old and mix.diagonal().mean() > 0.9:  # the change alone is small
            return self.sketch + combined(mix - np.eye(*mix.shape), self.rows)
        result = combined(mix[:old], self.sketch.astype(FLOAT64, copy=False))
        result += combined(mix[old:], self.block)
        return result


class SparseStack:
    """The block is a sparse matrix less the outer product of its roots and its centre."""

    def __init__(self, sketch: Floats, new: Increment) -> None:
        self.sketch = np.asfortranarray(sketch)
        self.height = len(sketch) + new.rows.shape[0]
        used, self._block = shift_sparse(new.rows, new.origin, new.roots)
        self._centre = (new.origin - used) + new.offset
        self._roots = np.ones(new.rows.shape[0]) if new.roots is None else new.roots
        if new.factors is not None:
            self._block = self._block.copy()
            self._block.data *= new.factors[self._block.indices]
            self._centre *= new.factors
        self._transposed = self._block.T.tocsr()
        # With these, a product with M Mᵀ never touches the sketch.
        self._centre_product = self._block @ self._centre
        self._centre_size = float(self._centre @ self._centre)
        self.cross_products = self.along(self.sketch.T)
        """M sketchᵀ"""

    def along(self, directions: Floats) -> Floats:
        """M directions"""
        block = multiply(directions, self._block)
        block -= np.outer(self._roots, self._centre @ directions)
        return np.vstack([self.sketch @ directions, block])

    @cached_property
    def _peak(self) -> float:
        return float(np.abs(self._block.data).max(initial=0)) or 1.0

    @cached_property
    def _narrow(self) -> list[Any]:
        return [(part / self._peak).astype(FLOAT32) for part in (self._transposed, self._block)]

    def gram_times(self, mix: Floats, *, roughly: bool = False) -> Floats:
        """M Mᵀ mix, for columns of about unit length; `roughly` is in float32."""
        old = len(self.sketch)
        result, new = self.cross_products @ mix[:old], mix[old:]
        result[:old] += self.cross_products[old:].T @ new
        if roughly:
            result[old:] += multiply(new, *self._narrow) * self._peak**2
        else:
            result[old:] += multiply(new, self._transposed, self._block)
        sides = np.array([self._roots, self._centre_product])
        result[old:] += sides.T @ (np.array([[self._centre_size, -1], [-1, 0]]) @ (sides @ new))
        return np.asarray(result)

    def mixed(self, mix: Floats) -> Floats:
        """mixᵀ M"""
        old = len(self.sketch)
        result = multiply(mix[old:], self._transposed)
        weight = self._roots @ mix[old:]
        for start in range(0, len(result), _FEATURES):
            span = slice(start, start + _FEATURES)
            result[span] += self.sketch.T[span] @ mix[:old] - np.outer(self._centre[span], weight)
        return result.T


Stack = DenseStack | SparseStack


def new_stack(sketch: Floats, new: Increment) -> Stack:
    return SparseStack(sketch, new) if is_sparse(new.rows) else DenseStack(sketch, new)


def inner(left: Rows, right: Rows) -> Rows:
    """left rightᵀ, with the features shared among threads."""
    least = _DENSE_WORK // (len(left) * len(right) + 1) + 1
    parts = map_rows(lambda a, b: left[:, a:b] @ right[:, a:b].T, left.shape[1], least)
    return sum(parts[1:], parts[0])


def combined(mix: Floats, rows: Rows) -> Floats:
    """mixᵀ rows, in the type of the rows, with the features shared among threads."""
    mix, result = mix.T.astype(rows.dtype), np.empty((mix.shape[1], rows.shape[1]), rows.dtype)
    least = _DENSE_WORK // (mix.size + 1) + 1
    map_rows(lambda a, b: np.matmul(mix, rows[:, a:b], out=result[:, a:b]), rows.shape[1], least)
    return result


def multiply(dense: Floats, *sparse: Any, onto: Floats | None = None) -> Floats:
    """`dense` multiplied from the left by each sparse matrix in turn, in their type, and perhaps
    added `onto` an array.

    SciPy reads the dense rows in random order, on one thread. A few columns at a time stay in
    the cache, and can be shared out.
    """
    result = np.empty((sparse[-1].shape[0], dense.shape[1])) if onto is None else onto
    step = _COLUMN_BYTES // sparse[0].dtype.itemsize

    def work(start: int, stop: int) -> None:
        for first in range(start, stop, step):
            span = slice(first, min(first + step, stop))
            product = np.ascontiguousarray(dense[:, span], sparse[0].dtype)
            for matrix in sparse:
                product = matrix @ product
            if onto is None:
                result[:, span] = product
            else:
                result[:, span] += product

    map_rows(work, dense.shape[1], max(8, _SPARSE_WORK // (1 + sparse[0].nnz)))
    return result
