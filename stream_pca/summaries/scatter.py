"""A scatter matrix that can be multiplied by, while its latest rows are not yet added to it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.rows.arrays import FLOAT32, FLOAT64, Floats, Rows, to_numpy, work_dtype
from stream_pca.rows.threads import threads_for
from stream_pca.summaries.moments import Moments
from stream_pca.summaries.products import diagonal, gram_of
from stream_pca.summaries.weights import Weights

_UNPACKED_WORK = 10**6
"""Up to so many multiplications, OpenBLAS multiplies without first repacking the matrix, which for
a few vectors takes longer than the product."""


class Product(NamedTuple):
    """The matrix F (fade square + rowsᵀ signs rows) F, where F is the diagonal of `factors`."""

    square: NDArray[Any]
    fade: float
    rows: NDArray[Any]
    signs: NDArray[Any]
    factors: NDArray[Any]

    def times(self, vectors: NDArray[Any]) -> NDArray[Any]:
        """`vectors` @ the matrix."""
        vectors = vectors * self.factors
        images = times_symmetric(vectors, self.square)
        if self.fade != 1:
            images *= self.fade
        images += (vectors.dot(self.rows.T) * self.signs).dot(self.rows)
        images *= self.factors
        return images

    def narrowed(self, square: NDArray[Any], peak: float, unit: float) -> Product:
        """The matrix over `unit`, in float32, given its square in float32 and over `peak`."""
        rows = np.multiply(self.rows, peak**-0.5, out=np.empty(self.rows.shape, FLOAT32))
        factors = self.factors * (peak / unit) ** 0.5
        return Product(square, self.fade, rows, self.signs.astype(FLOAT32), factors.astype(FLOAT32))


class _Square:
    """The matrix of a `Moments`, with the copies that successive solves share."""

    def __init__(self, second: Floats) -> None:
        self.second = second

    @cached_property
    def wide(self) -> Floats:
        return np.ascontiguousarray(to_numpy(self.second), FLOAT64)

    @cached_property
    def narrow(self) -> tuple[NDArray[Any], float]:
        """(it in float32 and in units of its largest entry, that entry)"""
        peak = float(self.wide.diagonal().max()) or 1.0
        return np.multiply(self.wide, 1 / peak, out=np.empty(self.wide.shape, FLOAT32)), peak


@dataclass(frozen=True)
class Scatter:
    """Moments whose matrix is fade square + recentᵀ recent.

    Adding even one row to a matrix takes several passes over it. So a few rows wait beside it.
    """

    marginals: Moments
    """Of all the rows, with the diagonal alone."""
    square: _Square
    recent: Floats
    """Rows less the origin, times the roots of their weights."""
    fade: float = 1.0

    @classmethod
    def of(cls, moments: Moments) -> Scatter:
        marginals = moments.with_second(diagonal(moments.second).astype(FLOAT64))
        return cls(marginals, _Square(moments.second), np.empty((0, len(moments.origin))))

    @cached_property
    def moments(self) -> Moments:
        recent, second = self.recent, self.square.second
        if self.fade != 1:
            second = second * self.fade
        if len(recent):
            with threads_for(recent.shape[1]):
                products = gram_of(recent)
            products += to_numpy(second)
            second = products
        return self.marginals.with_second(second)

    def scaled(self, factor: float) -> Scatter:
        marginals = self.marginals.copy()
        marginals.scale(factor)
        return Scatter(marginals, self.square, self.recent * factor**0.5, self.fade * factor)

    def plus(self, rows: Rows, weights: Weights) -> Scatter | None:
        """With these rows last in `recent`; None if they call for another origin."""
        before, roots = self.marginals, weights.roots
        recent = np.empty((len(self.recent) + len(rows), rows.shape[1]))
        recent[: len(self.recent)] = self.recent
        new = np.subtract(rows, before.origin, out=recent[len(self.recent) :])
        if roots is not None:
            new *= roots[:, None]
        after = Moments(
            before.tally.plus(weights.tally),
            before.origin,
            before.sums + (np.ones(len(new)) if roots is None else roots).dot(new),
            before.second + np.einsum("ij,ij->j", new, new),
            max(before.epsilon, 2.0**-23 if work_dtype(rows) is FLOAT32 else 0.0),
        )
        return Scatter(after, self.square, recent, self.fade) if after.is_near else None

    def product(self, *, center: bool, factors: Floats) -> Product:
        """`Moments.scatter`, to multiply by. A constant feature needs a factor of 0 if centred."""
        moments = self.marginals
        root = moments.tally.weight**0.5
        means = [moments.sums / root] if center else [moments.sums / root, root * moments.mean]
        rows = np.concatenate([self.recent, means])
        signs = np.ones(len(rows))
        signs[len(self.recent)] = -1.0
        return Product(self.square.wide, self.fade, rows, signs, factors)


def times_symmetric(vectors: NDArray[Any], square: NDArray[Any]) -> NDArray[Any]:
    count, size = vectors.shape
    step = _UNPACKED_WORK // (count * size) // 16 * 16
    if step >= size or size >= 1024 or not step:
        if square.dtype == FLOAT32 and size >= 1024:
            return np.ascontiguousarray((square @ vectors.T).T)
        return np.asarray(vectors @ square)
    columns, end = np.ascontiguousarray(vectors.T), size - size % step
    images = np.empty_like(vectors)
    images[:, :end] = (square[:end].reshape(-1, step, size) @ columns).reshape(end, count).T
    images[:, end:] = (square[end:] @ columns).T
    return images
