"""The few rows that lie furthest out, kept to tell whether they make up a component."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from stream_pca.rows.arrays import Floats, Rows, to_numpy
from stream_pca.summaries.moments import Moments

MOST_EXTREMES = 512
EXCESS = 0.03
"""A block is searched only if a run of it has this much more of one feature's scatter than its
share, or a third as much of them all."""
_FAR = 3.0
"""The least squared distance of an extreme row from the mean, over that of the average row."""
_SLIGHT = 1e-3
"""And its least scatter, over that of the largest feature."""
_CELLS, _SEARCHED = 1 << 16, 1 << 21


class Extremes(NamedTuple):
    rows: Floats
    roots: Floats
    """Of their weights."""

    def plus(self, other: Extremes) -> Extremes:
        return Extremes(*map(np.concatenate, zip(self, other, strict=True)))


class Search:
    """For the extremes among rows that these moments include."""

    def __init__(self, moments: Moments, *, standardize: bool) -> None:
        squares = moments.squares
        self._mean, self._weight = moments.mean, moments.tally.weight
        self._variances = squares / self._weight
        self._units = 1 / np.where(squares > 0, squares if standardize else squares.max(), np.inf)

    def is_due(self, weights: Floats, squares: Floats) -> bool:
        """Whether any of these runs stands out, given their weights and their own scatters."""
        excess = np.maximum(squares - weights[:, None] * self._variances, 0) * self._units
        whole = self._variances * self._units * (EXCESS / 3 * self._weight)
        return bool(np.vecdot(excess, excess).max() > whole @ whole)

    def is_strewn(self, rows: Rows) -> bool:
        """Whether they may be in every run: a large feature is mostly far under its variance."""
        n_rows, width = rows.shape
        if not isinstance(rows, np.ndarray) or n_rows < MOST_EXTREMES or n_rows * width > _SEARCHED:
            return False
        quiet = (rows[:: n_rows // 64 | 1] - self._mean) ** 2 < 0.08 * self._variances
        mostly = np.count_nonzero(quiet, axis=0) > 0.6 * len(quiet)
        return bool((self._variances * self._units)[mostly].max(initial=0) * self._weight > 0.05)

    def joined(self, known: Extremes | None, rows: Rows, roots: Floats | None) -> Extremes | None:
        """The furthest of those that are known and of these rows."""
        step = 1 + _CELLS // len(self._units)
        for start in range(0, rows.shape[0], step):
            some = to_numpy(rows[start : min(start + step, rows.shape[0]), :])
            own = np.ones(len(some)) if roots is None else roots[start : start + step]
            if new := self.furthest(Extremes(some, own)):
                known = self.furthest(known.plus(new)) if known else new
        return known

    def furthest(self, among: Extremes) -> Extremes | None:
        apart = among.rows - self._mean
        distances = np.square(apart, out=apart) @ self._units
        sizes = distances * among.roots**2
        far = np.flatnonzero((distances > _FAR * self._variances @ self._units) & (sizes > _SLIGHT))
        far = far[np.argsort(-sizes[far])[:MOST_EXTREMES]]
        return Extremes(among.rows[far], among.roots[far]) if len(far) else None
