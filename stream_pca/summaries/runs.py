"""What is kept of a run of rows: its sums, its squares, and the products of some features."""

from __future__ import annotations

from functools import cache

import numpy as np

from stream_pca.rows.arrays import FLOAT64, Floats, Indices, Rows, to_numpy

PAIRED = 32
"""Every pair among so many features, evenly spread, has its product."""
_NARROW = 128
"""Up to here a whole matrix for each run costs less than a second pass."""


@cache
def paired(width: int) -> Indices:
    return np.arange(min(width, PAIRED)) * max(width, PAIRED) // PAIRED


@cache
def pairs(width: int) -> tuple[Indices, Indices]:
    """The two features of each product: every square, and then the other pairs."""
    among, (first, second) = paired(width), np.triu_indices(min(width, PAIRED), 1)
    every = np.arange(width)
    return np.concatenate([every, among[first]]), np.concatenate([every, among[second]])


@cache
def _cells(width: int) -> Indices:
    return np.asarray(np.ravel_multi_index(pairs(width), (width, width)))


def packed(sums: Floats, second: Floats) -> Floats:
    """One vector of the sums of z and, from those of z zᵀ, the `pairs`."""
    return np.concatenate([sums, to_numpy(second).take(_cells(len(sums)))], dtype=FLOAT64)


def packed_runs(runs: Rows, roots: Rows) -> tuple[Floats, Floats | None]:
    """(the `packed` sums of each run, the sum of z zᵀ over them all if that comes free)

    Args:
        runs: (runs, rows, features), times their `roots`.
        roots: (runs, rows)
    """
    width, sums = runs.shape[2], (roots[:, None] @ runs)[:, 0]
    if width <= _NARROW:
        grams = runs.mT @ runs
        products = grams.reshape(len(runs), -1).take(_cells(width), axis=1)
        return np.concatenate([sums, products], axis=1, dtype=FLOAT64), np.add.reduce(grams)
    some = runs.take(paired(width), axis=2)
    products = (some.mT @ some).reshape(len(runs), -1).take(_cells(PAIRED)[PAIRED:], axis=1)
    parts = [sums, np.einsum("sij,sij->sj", runs, runs), products]
    return np.concatenate(parts, axis=1, dtype=FLOAT64), None
