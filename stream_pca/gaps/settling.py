"""Filling the gaps of rows that have no model before them, from a model of themselves."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stream_pca.gaps.filler import Filler
from stream_pca.rows.arrays import Floats
from stream_pca.rows.block import Block
from stream_pca.summaries.protocol import Summary

WILD = 100.0
"""A value this many spreads from the others of its feature is a spike."""

Mask = NDArray[np.bool_]


def spikes(rows: Floats) -> Mask:
    """Lone wild values: far outside the range of the middle 96% of their feature's values."""
    ordered, counts = np.sort(rows, axis=0), np.count_nonzero(~np.isnan(rows), axis=0)
    trim, columns = np.where(counts >= 8, 1 + counts // 50, 0), np.arange(rows.shape[1])
    low, high = (ordered[i, columns].astype(float) for i in (trim, counts - 1 - trim))
    reach = np.where(high > low, WILD * (high - low), np.inf)
    return np.asarray((rows < low - reach) | (rows > high + reach))


def observed_means(block: Block, gaps: Mask) -> Floats:
    """The mean of each column's values, exact for a constant one; NaN where it has none."""
    first = block.rows[gaps.argmin(axis=0), np.arange(gaps.shape[1])].astype(float)
    counts = np.ones(len(block)) if block.counts is None else block.counts
    weights = counts @ ~gaps
    sums = counts @ np.where(gaps, 0, block.rows - first)
    return np.asarray(np.where(weights > 0, first + sums / (weights + (weights == 0)), np.nan))


def settle(rows: Floats, gaps: Mask, means: Floats, learn: Callable[[Floats], Summary]) -> Floats:
    """The rows with the gaps filled in turn from `learn(rows as filled so far)`."""
    observed = ~gaps.all(axis=0)
    filled = np.where(gaps, means, rows)
    if not gaps[:, observed].any():
        return filled
    _regress_slow_features(filled, gaps, means)
    # Each round shrinks the error by about the share of cells that are missing.
    rounds = math.ceil(math.log(1e-4, gaps[:, observed].mean())) - 1
    for _ in range(min(8, rounds)):
        filled = Filler(learn(filled)).fill(rows, np.flatnonzero(gaps))
    return filled


def _regress_slow_features(filled: Floats, gaps: Mask, means: Floats) -> None:
    """Start each feature that is mostly gaps from a ridge regression on those that are not.

    From its mean, the rounds would only creep: its own filled values outvote its real ones.
    """
    shares = gaps.mean(axis=0)
    slow = np.flatnonzero((shares > 0.5) & ((~gaps).sum(axis=0) >= 4))
    others = (filled - means)[:, shares <= 0.5] if len(slow) else filled[:, :0]
    others = others[:, others.any(axis=0)]
    if not others.size:
        return
    others = others / np.abs(others).max(axis=0)
    others /= np.sqrt((others**2).mean(axis=0))
    kernel = others @ others.T if others.shape[1] > len(others) // 8 else None
    for column in slow:
        has = ~gaps[:, column]
        likeness = others @ others[has].T if kernel is None else kernel[:, has]
        # The constant term lets the fit move the mean, which the few values give only roughly.
        likeness = likeness + 100.0 * others.shape[1]
        system = likeness[has] + 0.1 * others.shape[1] ** 0.5 * np.eye(has.sum())
        weights = np.linalg.solve(system, filled[has, column] - means[column])
        filled[~has, column] = means[column] + likeness[~has] @ weights
