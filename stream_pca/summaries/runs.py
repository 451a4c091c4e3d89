"""What is kept of a run of rows: its sums, its squares, and the products of some features."""

from __future__ import annotations

from functools import cache
from itertools import pairwise

import numpy as np

from stream_pca.rows.arrays import FLOAT64, Floats, Indices, Rows, namespace, take_rows, to_numpy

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


def flattened(sums: Floats, second: Floats) -> Floats:
    """One vector of the sums of z and, from those of z zᵀ, the `pairs`."""
    cells = _cells(len(sums))
    if isinstance(second, np.ndarray):
        return np.concatenate([sums, second.take(cells)], dtype=FLOAT64)
    chosen = take_rows(namespace(second).reshape(second, (-1,)), cells)  # the rest stays there
    return np.concatenate([sums, to_numpy(chosen)], dtype=FLOAT64)


class Cutter:
    """Divides rows `start` to `stop` into runs of about `length`, as their products are added up.

    Chunks that are shorter than a run cost it next to nothing. A `length` of 0 asks for none.
    """

    def __init__(self, start: int, stop: int, length: int, weight: float) -> None:
        """Chunks that have faded to a thousandth of the block's `weight` are not divided."""
        self._faint, self._counts = weight / 1000, True
        self._bounds, self._stop, self._length = [start], stop, length
        self._runs: list[Floats] = []
        self._row = start
        self._total: Floats | float = 0.0

    def cut(self, chunk: Rows, roots: Rows) -> tuple[Floats | None, int]:
        """Take the runs within a chunk, which is times its `roots`, but for the last.

        Returns the sum of z zᵀ over some first rows, where that came free, and their number.
        """
        if not self._length:
            return None, 0
        count = len(chunk) // self._length
        self._counts = not (count and self._faint and roots @ roots < self._faint)
        if count < 2 or not self._counts:
            return None, 0
        if self._row > self._bounds[-1]:
            self._end()
        length, width, gram = len(chunk) // count, chunk.shape[1], None
        done, first = (count - 1) * length, self._row
        runs = chunk[:done].reshape(-1, length, width)
        parts = [(roots[:done].reshape(-1, 1, length) @ runs)[:, 0]]
        if width <= _NARROW:
            grams = runs.mT @ runs
            parts.append(grams.reshape(len(runs), -1).take(_cells(width), axis=1))
            gram = np.add.reduce(grams)
        else:
            some = runs.take(paired(width), axis=2)
            products = (some.mT @ some).reshape(len(runs), -1).take(_cells(PAIRED), axis=1)
            parts += [np.einsum("sij,sij->sj", runs, runs), products[:, PAIRED:]]
        self._runs.append(sums := np.concatenate(parts, axis=1, dtype=FLOAT64))
        self._bounds += range(first + length, first + done + 1, length)
        self._total = self._total + np.add.reduce(sums)
        return gram, 0 if gram is None else done

    def passed(self, end: int, sums: Floats, second: Floats) -> None:
        """Hear the totals at the end of a chunk."""
        self._row, self._open = end, (sums, second)
        is_long = self._counts and end - self._bounds[-1] >= self._length // 2
        if self._length and (is_long or end == self._stop):
            self._end()

    def _end(self) -> None:
        total = flattened(*self._open)
        self._runs.append((total - self._total)[None])
        self._bounds.append(self._row)
        self._total = total

    @staticmethod
    def joined(parts: list[Cutter]) -> tuple[Indices, Floats]:
        bounds = [0, *(end for part in parts for end in part._bounds[1:])]
        return np.array(bounds), np.concatenate([runs for part in parts for runs in part._runs])


def sparse_runs(rows: Rows, roots: Floats | None, length: int) -> tuple[Indices, Floats]:
    """As `Cutter.joined`, of sparse rows that are times their `roots`, in runs of equal weight."""
    (n_rows, width), found = rows.shape, []
    roots = np.ones(n_rows) if roots is None else roots
    running, count = np.cumsum(roots**2), min(n_rows // length, 32)
    inner = np.searchsorted(running, running[-1] * np.arange(1, count) / count) + 1
    bounds, some = np.unique([0, *inner, n_rows]), rows[:, paired(width)]
    for start, stop in pairwise(bounds.tolist()):
        run, corner = rows[start:stop], some[start:stop]
        products = (corner.T @ corner).toarray().take(_cells(some.shape[1])[some.shape[1] :])
        squares = np.bincount(run.indices, run.data**2, width)
        found.append(np.concatenate([run.T @ roots[start:stop], squares, products]))
    return bounds, np.array(found)
