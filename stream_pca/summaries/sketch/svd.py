"""Incremental SVD with more directions than are asked for, and a bound on its error."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import numpy as np

from stream_pca.options import Options
from stream_pca.rows.arrays import Floats, Indices, State, take_columns
from stream_pca.summaries.protocol import Spectrum
from stream_pca.summaries.sketch.increment import Increment
from stream_pca.summaries.sketch.sketch import Sketch
from stream_pca.summaries.sketch.stacks import DenseStack, Stack
from stream_pca.summaries.sketch.truncation import NARROW_ROUNDING, cut_dense, cut_sparse


class IncrementalSVD(Sketch):
    """Exact while the rank fits in the sketch.

    Each block replaces the stack M of the sketch and the block by Uᵀ M, for a U of norm at most 1.
    So the sketch never overstates a variance, and the norms of what each step drops add up to a
    bound on what it understates, as in Frequent Directions (Ghashami, Liberty, Phillips and
    Woodruff, 2016).
    """

    def __init__(self, n_features: int, options: Options) -> None:
        super().__init__(n_features, options)
        self._lost = np.zeros(n_features)
        """The scatter less the sketch's lies between 0 and this diagonal matrix. It is kept by
        feature, since each block is standardized by the deviations of its own time."""

    @staticmethod
    def sizes(n_features: int, k: int) -> tuple[int, int]:
        rank = min(n_features, k + 3 * k // 5 + 25)
        # Each block adds about one row's energy outside the sketch to the bound. This many rows
        # hold that near the k-th variance where the i-th is i ** -0.8.
        outside = 5 * (n_features**0.2 - rank**0.2) * k**0.8
        return rank, max(128, round(2.3 * rank), round(0.77 * outside))

    def _tolerates_float32(self) -> bool:
        # Not while the result is exact, nor where its rounding would hide the k-th component.
        if self._share(self._k) < 2 * NARROW_ROUNDING:
            return False
        squares = self._moments.squares
        total = squares if self._options.standardize else squares.sum()
        return bool((self._lost > 1e-10 * total).any())

    def _reduce(self, stack: Stack, new: Increment) -> Floats:
        goal = self._goal(new)
        if isinstance(stack, DenseStack):
            sketch, lost = cut_dense(stack, goal)
        else:
            # Without centring the mean is near a leading component, though not one of the sketch.
            mean = new.after.mean * (1 if new.factors is None else new.factors)
            spared = None if self._options.center else mean
            rng = self._random()
            cut = cut_sparse(stack, goal, rng, spared)
            sketch, lost = cut.sketch, cut.loss(stack, rng)
        self._lost = self._lost + (lost if new.units is None else lost * new.units**2)
        return sketch

    def merge(self, other: Self) -> None:
        other = other._flushed()
        super().merge(other)
        self._lost = self._lost + other._lost

    def scale(self, factor: float) -> None:
        super().scale(factor)
        self._lost = self._lost * factor

    def rearrange(self, source: Indices) -> None:
        super().rearrange(source)
        self._lost = take_columns(self._lost, source)

    def _solve(self, k: int | None, center: bool, scale: Floats) -> Spectrum:
        spectrum, moments = super()._solve(k, center, scale), self.moments
        lost = (self._lost * (moments.squares > 0) / scale**2).max() / moments.tally.freedom
        rounding = max(1e-12, 4 * moments.epsilon) * spectrum.variances[0]
        return replace(spectrum, error_bound=float(lost + rounding))

    def state(self) -> State:
        return {**super().state(), "lost": self._lost}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._lost = state["lost"]
