"""What the wide methods share: a few rows whose scatter stands for that of all the rows."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Self

import numpy as np

from stream_pca.methods import SKETCHED_COMPONENTS
from stream_pca.options import Options
from stream_pca.rows.arrays import (
    FLOAT64,
    Floats,
    Indices,
    Rows,
    State,
    is_sparse,
    take_columns,
    to_numpy,
    work_dtype,
)
from stream_pca.rows.threads import one_blas_thread
from stream_pca.summaries.moments import Moments
from stream_pca.summaries.protocol import Spectrum
from stream_pca.summaries.regression import Regression
from stream_pca.summaries.sketch.increment import Increment, of_block, of_sketch
from stream_pca.summaries.sketch.pending import Pending
from stream_pca.summaries.sketch.stacks import Stack, combined, new_stack
from stream_pca.summaries.sketch.subspaces import left_pairs, orthonormal
from stream_pca.summaries.sketch.truncation import Goal
from stream_pca.summaries.weights import Tally, Weights


class Sketch(ABC):
    """The sketch is centred and in the features' own units. It is replaced, never changed.

    A method says how large the sketch and the blocks are, and how a block is folded in.
    """

    def __init__(self, n_features: int, options: Options) -> None:
        self._options, self._k = options, n_sketched(options)
        self._moments = Moments.empty(n_features, full=False)  # without the pending rows
        self._tally = Tally()  # with them
        self._sketch = np.zeros((0, n_features))
        self._fade = 1.0
        """A factor on the sketch's scatter, not yet applied."""
        self._blocks = 0
        self._shares = np.zeros(0)
        """Each row's share of the total scatter after the last block, falling."""
        self._pending = Pending()
        self._rank, self._dense_rows = self.sizes(n_features, self._k)

    @staticmethod
    @abstractmethod
    def sizes(n_features: int, k: int) -> tuple[int, int]:
        """(rows of the sketch, rows of a dense block)"""

    @abstractmethod
    def _reduce(self, stack: Stack, new: Increment) -> Floats:
        """The next sketch, in the units of the stack."""

    @abstractmethod
    def _tolerates_float32(self) -> bool:
        """Whether the next block may be multiplied in it."""

    @classmethod
    def footprint(cls, n_features: int, options: Options) -> int:
        rank, block = cls.sizes(n_features, n_sketched(options))
        # A read joins the pending rows, and at worst factors a float64 stack of them.
        dense = n_features * (5 * block + 7 * rank + 32) + 6 * (rank + block) ** 2
        return 8 * max(dense, 14 * rank * (n_features + _sparse_rows(n_features)))

    @staticmethod
    def block_rows(rows: Rows, options: Options) -> int:
        # Blocks are gathered here. This only spares single rows the cost of a call.
        return 1024 if is_sparse(rows) else max(8, (1 << 17) // int(rows.shape[1]))

    @property
    def moments(self) -> Moments:
        return replace(self._flushed()._moments, tally=self._tally)

    @property
    def marginals(self) -> Moments:
        return self.moments

    def _flushed(self) -> Self:
        twin = self.copy()
        twin._end_block()
        return twin

    def update(self, rows: Rows, weights: Weights) -> None:
        if self._pending.is_sparse != is_sparse(rows):
            self._end_block()
        start, n_rows = 0, rows.shape[0]
        while start < n_rows:
            end = self._block_end(rows, start)
            part = slice(start, min(end, n_rows))
            piece = rows[part, :] if is_sparse(rows) else to_numpy(rows[part, :])
            piece = piece.astype(work_dtype(piece), copy=end > n_rows)  # kept beyond this call
            roots = None if weights.roots is None else weights.roots[part]
            self._pending = self._pending.plus(piece, roots)
            if end <= n_rows:
                self._end_block()
            start = end
        self._tally = self._tally.plus(weights.tally)

    def _block_end(self, rows: Rows, start: int) -> int:
        """Where rows from `start` on fill the block: past their end, if they do not."""
        pending, width = self._pending, rows.shape[1]
        if not is_sparse(rows):
            return start + self._dense_rows - pending.size
        last_cell = int(rows.indptr[start]) + max(1 << 18, self._rank * width) - pending.cells
        last_row = start + max(self._dense_rows, _sparse_rows(width)) - pending.size
        return min(int(np.searchsorted(rows.indptr, last_cell)), last_row)

    def flush(self) -> None:
        self._end_block()

    def _end_block(self) -> None:
        pending, self._pending = self._pending, Pending()
        if pending.weight:
            self._shrink()
            room = len(self._sketch) if self._tolerates_float32() else None
            standardize = self._options.standardize
            with one_blas_thread():
                self._fold(of_block(pending, self._moments, standardize=standardize, room=room))

    def _shrink(self) -> Floats | float:
        """Cut one that was made for more components. Returns a diagonal that bounds the loss."""
        if len(self._sketch) <= self._rank:
            return 0.0
        squares, sketch = self._moments.squares, self._faded()
        units = np.where((squares > 0) & self._options.standardize, squares, 1.0)
        values, mix = left_pairs(sketch / np.sqrt(units), self._rank + 1)
        self._sketch, self._fade = combined(mix[:, : self._rank], sketch), 1.0
        return np.asarray(values[self._rank] * units * (squares > 0))

    def _faded(self) -> Floats:
        if self._fade == 1:
            return self._sketch
        return np.asarray(np.multiply(self._sketch, self._fade**0.5, dtype=FLOAT64))

    def _fold(self, new: Increment) -> None:
        sketch = self._faded() if new.factors is None else self._faded() * new.factors
        if new.narrow is None:
            sketch = _living(sketch.astype(FLOAT64, copy=False), new.total)[0]
        sketch, sizes = _living(self._reduce(new_stack(sketch, new), new), new.total)
        self._shares = sizes.astype(FLOAT64) / new.total
        if new.units is not None:
            sketch *= new.units
        self._sketch, self._fade = sketch, 1.0
        self._moments, self._blocks = new.after, self._blocks + 1

    def _share(self, place: int) -> float:
        """Of the row in this place, counted from 1, or of the last that the sketch can have."""
        index = min(place, self._rank) - 1
        return float(self._shares[index]) if index < len(self._shares) else 0.0

    def _goal(self, new: Increment) -> Goal:
        return Goal(self._k, self._rank, new.energy, self._share(self._k) * new.usual)

    def _random(self) -> np.random.Generator:
        return np.random.default_rng([self._options.random_state or 0, self._blocks])

    def merge(self, other: Self) -> None:
        other = other._flushed()
        self._end_block()
        ours, theirs = self.moments, other.moments
        if theirs.tally.weight:
            self._shrink()
            standardize = self._options.standardize
            with one_blas_thread():
                self._fold(of_sketch(other._faded(), theirs, ours, standardize=standardize))
        self._tally = self._tally.plus(other._tally)

    def scale(self, factor: float) -> None:
        self._moments.scale(factor)
        self._pending = self._pending.scaled(factor)
        self._tally, self._fade = self._tally.scaled(factor), self._fade * factor

    def derive(self, regression: Regression) -> None:
        self._end_block()
        self._sketch = regression.apply(self._sketch, centred=True)
        derived = self._faded()[:, regression.columns]
        self._moments.derive(regression, np.vecdot(derived.T, derived.T))

    def rearrange(self, source: Indices) -> None:
        self._end_block()
        self._moments.rearrange(source)
        self._sketch = take_columns(self._sketch, source)
        self._rank, self._dense_rows = self.sizes(len(source), self._k)

    def solve(
        self, k: int | None, *, center: bool, scale: Floats, start: object = None
    ) -> Spectrum:
        with one_blas_thread():
            return self._flushed()._solve(k, center, scale)

    def _solve(self, k: int | None, center: bool, scale: Floats) -> Spectrum:
        moments, width = self.moments, len(scale)
        rows = self._sketch * (self._fade**0.5 * (moments.squares > 0) / scale)
        if not center:
            rows = np.vstack([rows, moments.tally.weight**0.5 * moments.mean / scale])
        if k and not isinstance(self._options.n_components, int):
            k = min(k, self._k)
        k = min(k or max(self._k, len(rows)), width)
        values, directions = right_pairs(rows, k)
        spectrum = spectrum_of(values[:k], directions, moments, center=center, scale=scale)
        return self._bounded(spectrum, np.append(values, 0)[: k + 1] / moments.tally.freedom, scale)

    def _bounded(self, spectrum: Spectrum, variances: Floats, scale: Floats) -> Spectrum:
        """The spectrum with what is known of its errors. `variances` has the next one too."""
        return replace(spectrum, angle_bounds=np.full(len(spectrum.variances), np.pi / 2))

    def state_for(self, options: Options) -> State:
        """What a summary with these options can go on from, unless there is an `obstacle`."""
        return self._flushed().state()  # its blocks may be shorter than the rows that wait

    def obstacle(self, options: Options) -> str | None:
        """Why it cannot stand for its rows under these options, and what to do."""
        if not self._tally.weight:
            return None
        for name in ("center", "standardize"):
            if getattr(options, name) != getattr(self._options, name):
                return f"made for {name}={getattr(self._options, name)}; keep that"
        if n_sketched(options) > self._k:
            return f"made for {self._k} components; give a count up to {self._k}"
        return None

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._moments = self._moments.copy()
        return twin

    def state(self) -> State:
        return {
            "moments": self._moments.state(),
            "tally": self._tally._asdict(),
            "sketch": self._sketch,
            "fade": self._fade,
            "blocks": self._blocks,
            "shares": self._shares,
            "pending": self._pending.state(),
        }

    def restore(self, state: State) -> None:
        self._moments, self._tally = Moments.from_state(state["moments"]), Tally(**state["tally"])
        self._sketch, self._fade, self._blocks = state["sketch"], state["fade"], state["blocks"]
        self._shares = state["shares"]
        if self._sketch.shape[1:] != self._moments.origin.shape:
            raise TypeError("the sketch and the moments differ in shape")
        self._pending = Pending.from_state(state["pending"], self._sketch.shape[1])


def n_sketched(options: Options) -> int:
    return options.n_components if isinstance(options.n_components, int) else SKETCHED_COMPONENTS


def spectrum_of(
    values: Floats, directions: Floats, moments: Moments, *, center: bool, scale: Floats
) -> Spectrum:
    """From squared singular values, of which any that rounding could explain become 0."""
    spread = moments.variances(center=center) / scale**2
    rounding = (64 * moments.epsilon) ** 2 * len(scale) * (directions**2 @ spread)
    variances = values / moments.tally.freedom
    variances[variances <= np.minimum(rounding, 1e-9 * variances[0])] = 0.0
    falling = np.argsort(-variances, kind="stable")
    return Spectrum(variances[falling], directions[falling])


def _sparse_rows(n_features: int) -> int:
    """Enough rows to repay the passes over a sketch of this width."""
    return min(max(4096, n_features // 4), 1 << 17)


def _living(rows: Floats, total: float) -> tuple[Floats, Floats]:
    """(the rows that are more than rounding, their squared lengths in falling order)"""
    sizes = np.einsum("ij,ij->i", rows, rows)
    live = sizes > np.float64(1e-30 * total)
    return rows if live.all() else rows[live], np.sort(sizes[live])[::-1]


def right_pairs(rows: Floats, k: int) -> tuple[Floats, Floats]:
    """(the squared singular values, the top k right vectors as orthonormal rows)"""
    if k > len(rows):
        rows = np.pad(rows, ((0, k - len(rows)), (0, 0)))
    values, mix = left_pairs(rows, k)
    return values, orthonormal(combined(mix[:, :k], rows).T).T
