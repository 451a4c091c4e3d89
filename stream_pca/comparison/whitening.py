"""Coordinates in which a covariance is the identity, at a fraction of the cost of solving it."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from stream_pca.rows.arrays import Floats

_DEPENDENT = 1e-5
"""A feature with less than this share of its variance to itself may add nothing but rounding."""


class Whitening:
    """By a pivoted Cholesky factor, of at `most` so many features."""

    def __init__(self, covariance: Floats, most: int) -> None:
        spread = np.sqrt(covariance.diagonal().clip(0))
        factors = 1 / np.where(spread > 0, spread, np.inf)
        scaled = covariance * factors
        scaled *= factors[:, None]
        factor, order, rank, _ = lapack.dpstrf(scaled.T, _DEPENDENT, lower=True, overwrite_a=True)
        self.size = size = min(int(rank), most)
        self._order = order[:size] - 1
        self._factor = np.asfortranarray(factor[:size, :size] * spread[self._order, None])

    def of(self, rows: Floats) -> Floats:
        return np.asarray(lapack.dtrtrs(self._factor, rows[:, self._order].T, lower=True)[0].T)

    def squared_norm(self, matrix: Floats) -> float:
        """Of a symmetric matrix."""
        chosen = matrix.take(self._order, axis=0).take(self._order, axis=1)
        half = np.tril(lapack.dsygst(chosen.T, self._factor, lower=True, overwrite_a=True)[0])
        return float(2 * np.vdot(half, half) - half.diagonal() @ half.diagonal())
