"""A sketch on top of a centred block: the matrix M that a wide method reduces to a few rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from stream_pca.arrays import FLOAT32, FLOAT64, Floats, Rows, is_sparse
from stream_pca.chunks import centred_chunks
from stream_pca.summaries.products import shift_sparse
from stream_pca.threads import map_rows

_THREAD_WORK = 1 << 22
"""Sparse multiplications that repay waking a thread."""


class Increment(NamedTuple):
    """What a block adds to the scatter: Zᵀ Z, for Z = roots (rows - origin - offset) factors."""

    rows: Rows
    roots: Floats | None
    origin: Floats
    offset: Floats
    factors: Floats | None
    """One for each feature: they standardize, or bring extreme values near 1."""
    energy: float
    """The sum of the squares of Z."""
    share: float
    """The block's part of all the weight so far."""


class DenseStack:
    """With `coarse`, the block is multiplied in float32. The sketch is always kept in float64."""

    def __init__(self, sketch: Floats, new: Increment, *, coarse: bool) -> None:
        self.sketch, self.coarse = sketch, coarse
        self.height = len(sketch) + len(new.rows)
        self.rows = np.empty((self.height, sketch.shape[1]), FLOAT32 if coarse else FLOAT64)
        self.rows[: len(sketch)] = sketch
        self.block = self.rows[len(sketch) :]
        plain = coarse and new.roots is None and new.factors is None
        dtype = new.rows.dtype if plain else FLOAT64
        # The centre in two parts, where one would round it by more than the rows are rounded.
        near = (new.origin + new.offset).astype(dtype)
        rest = (new.origin - near) + new.offset
        matters = not plain or len(new.rows) * (rest @ rest) > 1e-14 * new.energy
        rest = rest.astype(dtype)
        for part, chunk in centred_chunks(new.rows, near, dtype):
            if matters:
                chunk -= rest
            if new.roots is not None:
                chunk *= new.roots[part, None]
            if new.factors is not None:
                chunk *= new.factors
            self.block[part] = chunk

    def scores(self, directions: Floats) -> Floats:
        """M directionsᵀ"""
        if directions is self.sketch:
            directions = self.rows[: len(directions)]
        product = directions.astype(self.rows.dtype, copy=False) @ self.rows.T
        return np.asarray(product.T, FLOAT64)

    def mixed(self, mix: Floats) -> Floats:
        """mixᵀ M"""
        if not self.coarse:
            return np.asarray(mix.T @ self.rows)
        old = len(self.sketch)
        result: Floats = mix[:old].T @ self.sketch
        result += mix[old:].T.astype(FLOAT32) @ self.block
        return result

    def gram(self) -> Floats:
        """M Mᵀ"""
        return np.asarray(self.rows @ self.rows.T, FLOAT64)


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
        self._dense = np.vstack([self.sketch, self._centre])
        self._transposed = self._block.T.tocsr()

    def scores(self, directions: Floats) -> Floats:
        """M directionsᵀ"""
        dense = self._dense @ directions.T
        block = _multiply(self._block, directions.T)
        block -= np.outer(self._roots, dense[-1])
        return np.vstack([dense[:-1], block])

    def mixed(self, mix: Floats) -> Floats:
        """mixᵀ M"""
        old = len(self.sketch)
        result = _multiply(self._transposed, mix[old:])
        result += self._dense.T @ np.vstack([mix[:old], -self._roots @ mix[old:]])
        return result.T


Stack = DenseStack | SparseStack


def new_stack(sketch: Floats, new: Increment, *, coarse: bool) -> Stack:
    if is_sparse(new.rows):
        return SparseStack(sketch, new)
    return DenseStack(sketch, new, coarse=coarse)


def _multiply(sparse: Any, dense: Floats) -> Floats:
    """sparse @ dense, which SciPy alone would do on one thread."""
    dense = np.ascontiguousarray(dense)
    n_rows = sparse.shape[0]
    if dense.shape[1] < 8:
        return np.asarray(sparse @ dense)
    result = np.empty((n_rows, dense.shape[1]))

    def work(start: int, stop: int) -> None:
        result[start:stop] = sparse[start:stop] @ dense

    map_rows(work, n_rows, 1 + _THREAD_WORK * n_rows // (1 + sparse.nnz * dense.shape[1]))
    return result
