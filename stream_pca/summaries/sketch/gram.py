"""The products of held rows with each other, and their leading eigenpairs, as more rows come."""

from __future__ import annotations

import math
import operator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from stream_pca.rows.arrays import FLOAT32, FLOAT64, Floats, Rows, stack, to_numpy
from stream_pca.summaries.eigen import CLEAR, krylov, leading_eigenpairs
from stream_pca.summaries.products import shift_sparse
from stream_pca.summaries.scatter import Product
from stream_pca.summaries.sketch.pending import Pending
from stream_pca.summaries.sketch.subspaces import orthonormal
from stream_pca.summaries.tracking import Subspace, Track, follow, is_stale, suits, tracked, unit_of

_FEW_ROWS, _FEW_CELLS = 512, 1 << 23
"""The most new rows from which a ceiling is carried on. They are made dense for it."""
_ROWS_A_VECTOR = 120
"""From so many rows for each vector, multiplying by them is quicker than forming their products."""


class _Room:
    """Arrays with space for more rows, since a copy for each batch would cost more than a solve."""

    def __init__(self, n_rows: int, width: int) -> None:
        self.rows, self.matrix = np.empty((n_rows, width)), np.empty((n_rows, n_rows))
        self.narrow, self.peak = np.empty((n_rows, n_rows), FLOAT32), 0.0
        """The matrix over its `peak`."""
        self._filled = {0}

    def claim(self, start: int, stop: int) -> bool:
        """Whether these rows are the caller's to fill. Copies of a model may all ask, at once."""
        with suppress(KeyError):
            self._filled.remove(start)
            self._filled.add(stop)
            return stop <= len(self.matrix)
        return False


class Gram(NamedTuple):
    """Of A = (rows - origin) factors. It depends on no weight, so the next solve can extend it."""

    pieces: tuple[Rows, ...]
    origin: Floats
    factors: Floats
    rows: Rows
    """A"""
    matrix: Floats
    """A Aᵀ"""
    room: _Room
    n_old: int
    """How many rows it took over from the last."""

    @classmethod
    def of(cls, held: Pending, origin: Floats, factors: Floats, last: Gram | None) -> Gram:
        size, width = held.size, 0 if held.is_sparse else len(origin)
        if held.is_sparse:
            origin, rows = shifted(held, origin, factors)
        if last is not None and not last._precedes(held, origin, factors):
            last = None
        old = first = len(last.matrix) if last else 0
        if last and last.room.claim(old, size):
            room = last.room
        else:  # a little more than a power of two, whose rows would crowd each other in the cache
            room, first = _Room(2 ** (size - 1).bit_length() + 8, width), 0
            room.claim(0, size)
            if last:
                room.rows[:old], room.matrix[:old, :old] = last.room.rows[:old], last.matrix
        matrix = room.matrix[:size, :size]
        if held.is_sparse:
            matrix[old:] = (rows[old:] @ rows.T).toarray()
        else:
            rows = room.rows[:size]
            new = np.concatenate(held.pieces[len(last.pieces) if last else 0 :], out=rows[old:])
            new -= origin
            new *= factors
            np.matmul(new, rows.T, out=matrix[old:])
        matrix[:old, old:] = matrix[old:, :old].T
        room.peak = room.peak or float(matrix.diagonal().max()) or 1.0
        with np.errstate(all="ignore"):
            for part in np.s_[first:size, :size], np.s_[:first, first:size]:
                np.divide(matrix[part], room.peak, out=room.narrow[part])
        return cls(held.pieces, origin, factors, rows, matrix, room, old)

    def _precedes(self, held: Pending, origin: Floats, factors: Floats) -> bool:
        return (
            len(self.pieces) < len(held.pieces)
            and all(map(operator.is_, self.pieces, held.pieces))
            and np.array_equal(self.origin, origin)
            and np.array_equal(self.factors, factors)
        )


class Solution(NamedTuple):
    """The leading singular pairs of B = roots (A - centre), found from B Bᵀ."""

    gram: Gram
    roots: Floats
    centre: Floats
    unit: float
    """Of B, in the track."""
    values: Floats
    """Squared, falling."""
    directions: Floats
    """Orthonormal rows, for the guards too."""
    track: Track


def solve(
    gram: Gram,
    roots: Floats,
    centre: Floats,
    k: int,
    rank: int,
    trace: float,
    last: Solution | None,
) -> Solution:
    """A ceiling outside left vectors V also holds outside the right vectors V B, and the reverse.

    So it is carried over the new rows among the features, where they only add to the scatter.
    `rank` is the most that B can have, and `trace` is that of B Bᵀ.
    """
    rows, size, unit = gram.rows, len(roots), unit_of(trace)
    weights, old = roots / unit, gram.n_old
    is_warm = last is not None and last.track.subspace is not None and not is_stale(size, old, size)
    probes = np.vstack([centre, last.directions] if last and is_warm else [centre])
    scores = probes @ rows.T
    along = scores[0] - centre @ centre / 2

    def matrix() -> Floats:
        return _centred(gram.matrix, along, weights)

    def warm(subspace: Subspace) -> Subspace | None:
        assert last is not None
        ceiling = math.inf
        if size - old <= min(_FEW_ROWS, _FEW_CELLS // len(centre)):
            # The scatter about the old centre is at least that about the new one.
            new = (to_numpy(rows[old:]) - last.centre) * weights[old:, None]
            fade = np.fmax.reduce(weights[:old] / (last.roots / last.unit)) ** 2
            ceiling = Subspace(last.directions, None, subspace.ceiling).plus(fade, new).ceiling
        vectors = orthonormal(((scores[1:] - (probes[1:] @ centre)[:, None]) * weights).T).T
        # 1 alongᵀ + along 1ᵀ, as a difference of squares
        signs, length = np.array([0.5, -0.5]), float(np.abs(along).max()) ** 0.5 or 1.0
        terms = along / length - np.array([[length], [-length]])
        product, room = Product(gram.matrix, 1.0, terms, signs, weights), gram.room
        return follow(
            Subspace(vectors, None, ceiling),
            k,
            product,
            lambda top: product.narrowed(room.narrow[:size, :size], room.peak, top),
            matrix,
            trace / unit**2,
        )

    values, mix, track = tracked(
        k,
        size,
        last.track if last and suits(k, min(rows.shape)) else None,
        None if is_stale(size, old, size) else warm,
        lambda count, spare: leading_eigenpairs(matrix(), min(count, rank), 2.0**-52, spare=spare),
    )
    values, directions = from_left(rows, centre, weights, values * unit**2, mix, k)
    return Solution(gram, roots, centre, unit, values, directions, track)


def solve_once(
    rows: Rows, roots: Floats, centre: Floats, k: int, rank: int, trace: float
) -> tuple[Floats, Floats]:
    """The (values, directions) of `solve`, with nothing kept for another."""
    weights, found = roots / (unit := unit_of(trace)), None

    def times(block: Floats) -> Floats:
        scores = (block * weights) @ rows - np.outer(block @ weights, centre)
        return np.asarray((rows @ scores.T - scores @ centre).T * weights)

    if trace and len(roots) >= _ROWS_A_VECTOR * (k + 2):
        found = krylov(times, len(roots), k)
    if not found or found[0][-1] <= CLEAR * found[0][0]:
        found = leading_eigenpairs(products(rows, centre, weights), min(k, rank), 2.0**-52)
    return from_left(rows, centre, weights, found[0] * unit**2, found[1], k)


def shifted(held: Pending, origin: Floats, factors: Floats) -> tuple[Floats, Rows]:
    """(the origin that sparsity allows, (rows - that origin) factors)"""
    if held.is_sparse:
        origin, rows = shift_sparse(stack(held.pieces), origin, None)
        return origin, rows.multiply(factors).tocsr()
    rows = np.concatenate(held.pieces, dtype=FLOAT64)
    rows -= origin
    rows *= factors
    return origin, rows


def products(rows: Rows, centre: Floats, roots: Floats) -> Floats:
    """B Bᵀ, for B = roots (rows - centre)."""
    return _centred(to_numpy(rows @ rows.T), rows @ centre - centre @ centre / 2, roots)


def _centred(matrix: Floats, along: Floats, roots: Floats) -> Floats:
    centred: Floats = matrix - along
    centred -= along[:, None]
    if (roots != 1).any():
        centred *= roots
        centred *= roots[:, None]
    return centred


def from_left(
    rows: Rows, centre: Floats, roots: Floats, values: Floats, left: Floats, k: int
) -> tuple[Floats, Floats]:
    """From the left vectors of roots (rows - centre): at least k values and orthonormal rows."""
    mix, missing = left * roots * (values > 0)[:, None], (0, max(0, k - len(left)))
    directions = np.pad(mix @ rows - np.outer(mix.sum(axis=1), centre), (missing, (0, 0)))
    return np.pad(values, missing), orthonormal(directions.T).T
