"""Filling the gaps of rows that have no model before them, from a model of themselves."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from stream_pca.gaps.filler import Filler
from stream_pca.gaps.gaussian import Gaussian
from stream_pca.gaps.spikes import FEW_ROWS, spikes_among
from stream_pca.memory.protocol import CompleteMemory
from stream_pca.rows.arrays import Floats, Rows, is_sparse, to_numpy
from stream_pca.rows.block import Block
from stream_pca.rows.screening import zero_gaps
from stream_pca.rows.threads import threads_for

Mask = NDArray[np.bool_]

_SPARSE_COLUMNS = 1024
_DIRECTIONS = 32
"""Of the other features, that a slow one is started from."""
_RIDGES = 0.1 * 3.0 ** np.arange(12)[:, None]
"""From one that trusts those directions almost wholly, to one that ignores them."""


def settle(block: Block, empty: CompleteMemory) -> tuple[Rows, Rows]:
    """(the rows filled, the same with their spikes filled over too)

    `empty` is the kind of memory whose model fills them.
    """
    if is_sparse(block.rows):
        return _settle_sparse(block, empty)
    spikes = spikes_among(block.rows, FEW_ROWS)
    tame = _fill_in_turn(block, np.isnan(block.rows) | spikes, empty)
    return np.where(spikes, block.rows, tame) if spikes.any() else tame, tame


def _settle_sparse(block: Block, empty: CompleteMemory) -> tuple[Rows, Rows]:
    """Only the columns with gaps, and the fullest of the others, are made dense."""
    from scipy.sparse import csr_array, eye_array

    rows, width = block.rows, block.rows.shape[1]
    fullest = np.argsort(-np.bincount(rows.indices, minlength=width), kind="stable")
    columns = np.union1d(fullest[:_SPARSE_COLUMNS], rows.indices[np.isnan(rows.data)])
    chosen, narrow = eye_array(width, dtype=rows.dtype, format="csr")[columns], empty.copy()
    narrow.rearrange(columns)
    others = zero_gaps(rows)
    others -= others[:, columns] @ chosen
    whole, tame = settle(block.with_rows(to_numpy(rows[:, columns])), narrow)
    return others + csr_array(whole) @ chosen, others + csr_array(tame) @ chosen


def model_of(block: Block, empty: CompleteMemory, shares: Floats) -> Gaussian:
    """Of filled rows alone. `shares` are as for `Filler`."""
    memory = empty.copy()
    memory.add(block)
    return Filler(memory.summary(), shares).gaussian


def _fill_in_turn(block: Block, gaps: Mask, empty: CompleteMemory) -> Floats:
    """The rows, filled over and over from a model of the rows as filled so far.

    A feature with no value at all is filled with zeros.
    """
    rows: Floats = block.rows
    shares = gaps.mean(axis=0)
    if not gaps.any():
        return rows
    means = _observed_means(block, gaps)
    filled = np.where(gaps, means, rows)
    if share := shares[shares < 1].sum() / max(1, np.count_nonzero(shares < 1)):
        _start_slow_features(filled, gaps, means)
        # Each round shrinks the error by about the share of cells that are missing.
        for _ in range(min(8, math.ceil(math.log(1e-4, share)) - 1)):
            model = model_of(block.with_rows(filled), empty, shares)
            filled = model.fill(rows, np.flatnonzero(gaps))
    return filled


def _observed_means(block: Block, gaps: Mask) -> Floats:
    """The mean of each column's values, exact for a constant one; 0 where it has none."""
    first = block.rows[gaps.argmin(axis=0), np.arange(gaps.shape[1])].astype(float)
    counts = np.ones(len(block)) if block.counts is None else block.counts
    weights = counts @ ~gaps
    sums = counts @ np.where(gaps, 0, block.rows - first)
    return np.asarray(np.where(weights > 0, first + sums / (weights + (weights == 0)), 0.0))


def _start_slow_features(filled: Floats, gaps: Mask, means: Floats) -> None:
    """Start each feature that is mostly gaps from those that are not.

    From its mean, the rounds would only creep: its own filled values outvote its real ones.
    """
    shares = gaps.mean(axis=0)
    slow = (shares > 0.5) & ((~gaps).sum(axis=0) >= 4)
    others = (filled - means)[:, (shares <= 0.5) & slow.any()]
    others = others[:, others.any(axis=0)]
    if not others.size:
        return
    width = others.shape[1]
    others = others / np.abs(others).max(axis=0)
    others /= np.sqrt((others**2).mean(axis=0))
    with threads_for(width):
        directions, lengths, _ = np.linalg.svd(others, full_matrices=False)
        scores = (directions * lengths)[:, :_DIRECTIONS] / width**0.25
        for column in np.flatnonzero(slow):
            holes = gaps[:, column]
            values = filled[~holes, column] - means[column]
            filled[holes, column] = means[column] + _regressed(
                values, scores[~holes], scores[holes]
            )


def _regressed(values: Floats, seen: Floats, unseen: Floats) -> Floats:
    """What to expect at the `unseen` rows, from the values at those `seen`.

    A few values fit any rows by chance. So this is a mean of ridge regressions, each weighted by
    how likely it makes the values (MacKay, 1992).
    """
    centre, apart = seen.mean(axis=0), values - values.mean()
    if not apart.any():
        return np.full(len(unseen), values.mean())
    left, lengths, right = np.linalg.svd(seen - centre, full_matrices=False)
    unit = apart / np.abs(apart).max()
    shrunk = lengths**2 / (lengths**2 + _RIDGES)
    unexplained = unit @ unit - shrunk @ (unit @ left) ** 2
    logs = (np.log1p(-shrunk).sum(axis=1) - (len(values) - 1) * np.log(unexplained)) / 2
    gains = np.average(lengths / (lengths**2 + _RIDGES), 0, np.exp(logs - logs.max()))
    return np.asarray(values.mean() + (unseen - centre) @ (apart @ left * gains @ right))
