"""What the wide methods share: a few rows whose scatter stands for that of all the rows."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from stream_pca.arrays import Floats, Indices, Rows, State, is_sparse, take_columns
from stream_pca.options import Options
from stream_pca.summaries.moments import Moments
from stream_pca.summaries.pending import Pending
from stream_pca.summaries.protocol import Spectrum
from stream_pca.summaries.stacks import Increment
from stream_pca.summaries.weights import Tally, Weights


class Sketch(ABC):
    """The sketch is centred and in the features' own units. It is replaced, never changed.

    A method says how large the sketch and the blocks are, and how a block is folded in.
    """

    def __init__(self, n_features: int, options: Options) -> None:
        assert isinstance(options.n_components, int)
        self._options, self._k = options, options.n_components
        self._moments = Moments.empty(n_features, full=False)  # without the pending rows
        self._tally = Tally()  # with them
        self._sketch = np.zeros((0, n_features))
        self._fade = 1.0
        """A factor on the sketch's scatter, not yet applied."""
        self._blocks = 0
        self._size_for(n_features)

    @staticmethod
    @abstractmethod
    def sizes(n_features: int, k: int) -> tuple[int, int]:
        """(rows of the sketch, rows of a dense block)"""

    @abstractmethod
    def _reduce(self, sketch: Floats, new: Increment) -> Floats:
        """The next sketch. Both it and `sketch` are multiplied by `new.factors`."""

    def _size_for(self, n_features: int) -> None:
        self._rank, dense_rows = self.sizes(n_features, self._k)
        sparse_rows = max(dense_rows, _sparse_rows(n_features))
        self._pending = Pending(dense_rows, sparse_rows, max(1 << 18, self._rank * n_features))

    @classmethod
    def footprint(cls, n_features: int, options: Options) -> int:
        assert isinstance(options.n_components, int)
        rank, block = cls.sizes(n_features, options.n_components)
        # A read copies the pending rows, and at worst factors a float64 stack of them.
        dense = n_features * (5 * block + 7 * rank + 32) + 6 * (rank + block) ** 2
        return 8 * max(dense, 14 * rank * (n_features + _sparse_rows(n_features)))

    @staticmethod
    def block_rows(rows: Rows, options: Options) -> int:
        # Blocks are gathered here. This only spares single rows the cost of a call.
        return 1024 if is_sparse(rows) else max(8, (1 << 17) // int(rows.shape[1]))

    @property
    def moments(self) -> Moments:
        """Asking for them ends the block, which is why results are read from a copy."""
        self._end_block()
        self._moments.tally = self._tally
        return self._moments

    def update(self, rows: Rows, weights: Weights) -> None:
        if not self._pending.suits(rows):
            self._end_block()
        start = 0
        while start < rows.shape[0]:
            if not self._pending.full:
                start = self._pending.take(rows, weights.roots, start)
            if self._pending.full:
                self._end_block()
        self._tally = self._tally.plus(weights.tally)

    def offer(self, rows: Rows) -> bool:
        return False

    def _end_block(self) -> None:
        if self._fade != 1:
            self._sketch, self._fade = self._sketch * self._fade**0.5, 1.0
        if not self._pending.size:
            return
        rows, roots = self._pending.contents()
        weight = float(rows.shape[0] if roots is None else roots @ roots)
        if weight:
            before, after = self._moments, self._moments.copy()
            after.update(rows, Weights(Tally(0, weight), roots))
            # About this point between the old mean and the block's, the block's scatter is all
            # that the total gains, the move of the mean included.
            old = (before.tally.weight / after.tally.weight) ** 0.5
            offset = after.offset - old / (1 + old) * _mean_gap(after, before)
            self._fold(after, rows, roots, after.origin, offset)
        self._pending.clear()

    def _fold(
        self, after: Moments, rows: Rows, roots: Floats | None, origin: Floats, offset: Floats
    ) -> None:
        """Fold in the rows that take the moments to `after`."""
        squares = after.squares
        gained, total = squares - self._moments.squares, float(squares.sum())
        share = 1 - self._moments.tally.weight / after.tally.weight
        sketch, factors = self._sketch, None
        if self._options.standardize or not 1e-12 < total < 1e12:
            divisors = np.sqrt(squares if self._options.standardize else total * (squares > 0))
            factors = np.divide(1, divisors, out=np.zeros_like(divisors), where=divisors > 0)
            sketch, gained = sketch * factors, gained * factors * factors
        energy = max(0.0, float(gained.sum()))
        sketch = self._reduce(
            sketch, Increment(rows, roots, origin, offset, factors, energy, share)
        )
        if factors is not None:
            sketch *= divisors
        self._sketch, self._moments, self._blocks = sketch, after, self._blocks + 1

    def _random(self) -> np.random.Generator:
        return np.random.default_rng([self._options.random_state or 0, self._blocks])

    def _join(self, other: Self) -> None:
        """Fold in the sketch of `other`, neither having pending rows."""
        ours, theirs = self.moments, other.moments
        after = ours.copy()
        after.merge(theirs)
        if theirs.tally.weight:
            balance = ours.tally.weight * (theirs.tally.weight / after.tally.weight)
            rows = np.vstack([other._sketch, balance**0.5 * _mean_gap(ours, theirs)])
            zeros = np.zeros(rows.shape[1])
            self._fold(after, rows, None, zeros, zeros)
        self._tally = after.tally

    def scale(self, factor: float) -> None:
        self._moments.scale(factor)
        self._pending.scale(factor)
        self._tally, self._fade = self._tally.scaled(factor), self._fade * factor

    def rearrange(self, source: Indices) -> None:
        self.moments.rearrange(source)
        self._sketch = take_columns(self._sketch, source)
        self._size_for(len(source))

    def _spectrum(self, k: int | None, center: bool, scale: Floats, gain: float = 1.0) -> Spectrum:
        """Of the sketch, with its scatter multiplied by `gain`."""
        moments, width = self.moments, len(scale)
        rows = self._sketch * (gain**0.5 * (moments.squares > 0) / scale)
        if not center:
            rows = np.vstack([rows, moments.tally.weight**0.5 * moments.mean / scale])
        k = min(k or max(self._k, len(rows)), width)
        values, directions = _right_pairs(rows, k)
        spread = moments.variances(center=center) / scale**2
        rounding = (64 * moments.epsilon) ** 2 * width * (directions**2 @ spread)
        variances = values / moments.tally.freedom
        variances[variances <= np.minimum(rounding, 1e-9 * variances[0])] = 0.0
        falling = np.argsort(-variances, kind="stable")
        return Spectrum(variances[falling], directions[falling])

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._moments, twin._pending = self._moments.copy(), self._pending.copy()
        return twin

    def state(self) -> State:
        return {
            "moments": self._moments.state(),
            "tally": self._tally._asdict(),
            "sketch": self._sketch,
            "fade": self._fade,
            "blocks": self._blocks,
            "pending": self._pending.state(),
        }

    def restore(self, state: State) -> None:
        self._moments, self._tally = Moments.from_state(state["moments"]), Tally(**state["tally"])
        self._sketch, self._fade, self._blocks = state["sketch"], state["fade"], state["blocks"]
        if self._sketch.shape[1:] != self._moments.origin.shape:
            raise TypeError("the sketch and the moments differ in shape")
        self._pending.restore(state["pending"], self._sketch.shape[1])


def _sparse_rows(n_features: int) -> int:
    """Enough rows to repay the passes over a sketch of this width."""
    return min(max(4096, n_features // 4), 1 << 17)


def _mean_gap(a: Moments, b: Moments) -> Floats:
    """a's mean less b's, without rounding either."""
    return (a.origin - b.origin) + (a.offset - b.offset)


def _right_pairs(rows: Floats, k: int) -> tuple[Floats, Floats]:
    """(the top k squared singular values, their right vectors as orthonormal rows)"""
    if len(rows) >= k:
        values, vectors = np.linalg.eigh(rows @ rows.T)
        values, vectors = values[::-1][:k], vectors[:, ::-1][:, :k]
        if values[-1] > 1e-5 * values[0]:
            return values, (vectors / np.sqrt(values)).T @ rows
    # Features in falling order of size keep the small values accurate.
    order = np.argsort(-np.vecdot(rows.T, rows.T), kind="stable")
    padded = np.zeros((max(k, len(rows)), rows.shape[1]))
    padded[: len(rows)] = rows[:, order]
    vectors, singular, _ = np.linalg.svd(padded.T, full_matrices=False)
    directions = np.empty((k, rows.shape[1]))
    directions[:, order] = vectors.T[:k]
    return np.where(singular > 1e-14 * singular[0], singular, 0.0)[:k] ** 2, directions
