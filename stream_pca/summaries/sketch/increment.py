"""What a block of rows adds to the scatter."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.rows.arrays import FLOAT32, FLOAT64, Floats, Rows, stack
from stream_pca.rows.chunks import centred_chunks
from stream_pca.rows.threads import map_rows
from stream_pca.summaries.moments import Moments
from stream_pca.summaries.sketch.pending import Pending
from stream_pca.summaries.weights import Tally, Weights

_LEAST, _MOST = 1e-18, 1e24
"""Sums of squares whose terms float32 can hold."""
_TILE = 32, 8192
_THREAD_CELLS = 1 << 18


@dataclass(frozen=True)
class Increment:
    """The scatter gains Zᵀ Z, where Z = roots (rows - origin - offset).

    A method sees Z, and its sketch, with each feature divided by its `unit`.
    """

    rows: Rows
    roots: Floats | None
    origin: Floats
    offset: Floats
    before: Moments
    after: Moments
    standardize: bool
    narrow: NDArray[Any] | None = None
    """If float32 will do: room for the sketch, and under it `rows`, as roots (rows - origin)."""

    @cached_property
    def _squares(self) -> Floats:
        return self.after.squares

    @cached_property
    def units(self) -> Floats | None:
        """They standardize, or bring extreme values near 1. 0 for a constant feature."""
        if self.standardize:
            return np.sqrt(self._squares)
        total = float(self._squares.sum())
        return None if _LEAST < total < _MOST else total**0.5 * (self._squares > 0)

    @cached_property
    def factors(self) -> Floats | None:
        if (units := self.units) is None:
            return None
        return np.asarray(np.divide(1, units, out=np.zeros_like(units), where=units > 0))

    def in_units(self, squares: Floats) -> Floats:
        return squares if self.factors is None else squares * self.factors * self.factors

    @cached_property
    def total(self) -> float:
        """The trace of the scatter, with the block."""
        return float(self.in_units(self._squares).sum())

    @cached_property
    def energy(self) -> float:
        """The trace of Zᵀ Z."""
        return max(0.0, float(self.in_units(self._squares - self.before.squares).sum()))

    @property
    def growth(self) -> float:
        """The block's weight over that of the rows before it; 0 where those are as nothing."""
        old, both = self.before.tally.weight, self.after.tally.weight
        return both / old - 1 if old > 1e-12 * both else 0.0

    @property
    def usual(self) -> float:
        """The energy that the rows before would have led one to expect."""
        return max(0.0, self.total - self.energy) * self.growth


def of_block(block: Pending, before: Moments, *, standardize: bool, room: int | None) -> Increment:
    """With `room`, dense rows go to float32 under that many free rows, where that is safe."""
    roots, tally = block.roots, Tally(0, block.weight)

    def increment(rows: Rows, after: Moments, origin: Floats, narrow: Any = None) -> Increment:
        # About this point between the old mean and the block's, the block's scatter is all that
        # the total gains, the move of the mean included.
        old = (before.tally.weight / after.tally.weight) ** 0.5
        offset = (after.origin - origin) + after.offset - old / (1 + old) * before.gap_to(after)
        return Increment(rows, roots, origin, offset, before, after, standardize, narrow)

    # Once the old rows are outweighed, their origin may be far from the new mean.
    if room is not None and not block.is_sparse and before.tally.weight > tally.weight / 64:
        narrow, after = np.empty((room + block.size, len(before.origin)), FLOAT32), before.copy()
        if (moments := _narrow_into(narrow[room:], block, before.origin)).second.max() < _MOST:
            after.merge(moments)
            if _fits_float32(new := increment(narrow[room:], after, before.origin, narrow)):
                return new
    rows, after = stack(block.pieces), before.copy()
    after.update(rows, Weights(tally, roots))
    after.epsilon = max(after.epsilon, float(np.finfo(rows.dtype).eps))  # the rows' own rounding
    return increment(rows, after, after.origin)


def of_sketch(sketch: Floats, theirs: Moments, ours: Moments, *, standardize: bool) -> Increment:
    """Another stream's sketch, and one row for the distance between the two means."""
    after, zeros = ours.copy(), np.zeros(sketch.shape[1])
    after.merge(theirs)
    balance = ours.tally.weight * (theirs.tally.weight / after.tally.weight)
    rows = np.vstack([sketch, balance**0.5 * theirs.gap_to(ours)])
    return Increment(rows, None, zeros, zeros, ours, after, standardize)


def _narrow_into(out: NDArray[Any], block: Pending, origin: Floats) -> Moments:
    """Write roots (rows - origin), and take its moments while each tile is in the cache."""
    sums, squares = np.zeros((2, len(origin)))
    roots, dtype = block.roots, np.result_type(*{piece.dtype for piece in block.pieces})
    if roots is not None or not (origin.astype(dtype) == origin).all():
        dtype = FLOAT64
    each = np.ones(block.size, dtype) if roots is None else roots

    @np.errstate(all="ignore")
    def work(first: int, stop: int) -> None:
        for start in range(first, stop, _TILE[1]):
            span, part = slice(start, min(start + _TILE[1], stop)), slice(0)
            for piece in block.pieces:
                for _, tile in centred_chunks(piece[:, span], origin[span], dtype, _TILE[0]):
                    part = slice(part.stop, part.stop + len(tile))
                    if roots is not None:
                        tile *= roots[part, None]
                    sums[span] += each[part] @ tile
                    squares[span] += np.einsum("ij,ij->j", tile, tile)
                    out[part, span] = tile

    map_rows(work, len(origin), _THREAD_CELLS // block.size + 1)
    return Moments(Tally(0, block.weight), origin, sums, squares, float(np.finfo(dtype).eps))


def _fits_float32(new: Increment) -> bool:
    """Whether the squares are in its range, and no spike drowns the other rows in its rounding."""
    if new.standardize:
        squares = new.after.squares
        in_range = bool(((squares == 0) | ((squares > _LEAST) & (squares < _MOST))).all())
    else:
        in_range = new.units is None
    return in_range and new.energy < 100 * new.usual
