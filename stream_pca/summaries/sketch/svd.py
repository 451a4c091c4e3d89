"""Incremental SVD with more directions than are asked for, and a bound on its error."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import numpy as np

from stream_pca.options import Options
from stream_pca.rows.arrays import Floats, Indices, Rows, State, take_columns
from stream_pca.summaries.moments import Moments
from stream_pca.summaries.protocol import Spectrum
from stream_pca.summaries.sketch.increment import Increment
from stream_pca.summaries.sketch.sketch import Sketch
from stream_pca.summaries.sketch.stacks import DenseStack, Stack
from stream_pca.summaries.sketch.truncation import NARROW_ROUNDING, cut_dense, cut_sparse
from stream_pca.summaries.weights import Weights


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
        self._residuals: Floats | None = None
        """After several passes, and until the rows change: as shares of the leading variances."""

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

    def _shrink(self) -> Floats | float:
        self._lost = self._lost + (lost := super()._shrink())
        return lost

    def update(self, rows: Rows, weights: Weights) -> None:
        super().update(rows, weights)
        self._residuals = None

    def merge(self, other: Self) -> None:
        other = other._flushed()
        super().merge(other)
        self._lost, self._residuals = self._lost + other._lost, None

    def scale(self, factor: float) -> None:
        super().scale(factor)
        self._lost = self._lost * factor

    def rearrange(self, source: Indices) -> None:
        super().rearrange(source)
        self._lost = take_columns(self._lost, source)

    def _bounded(self, spectrum: Spectrum, variances: Floats, scale: Floats) -> Spectrum:
        moments, k = self.moments, len(spectrum.variances)
        lost = (self._lost * (moments.squares > 0) / scale**2).max() / moments.tally.freedom
        rounding = max(1e-12, 4 * moments.epsilon) * spectrum.variances[0]
        # What was lost is within half of its bound from that half times the identity.
        radii = np.full(k + 1, lost / 2)
        if self._residuals is not None and k <= min(self._k, len(self._residuals) - 1):
            known = np.minimum(self._residuals[: k + 1], 1e300) * variances
            if known[:k].max() < lost:
                lost = known[:k].max()
            angles = np.minimum(_angles(variances, radii), _angles(variances, known))
        else:
            angles = _angles(variances, radii)
        # Where nothing was lost but rounding, even tied components are as good as any.
        own = variances[:k]
        exact = radii[0] <= np.where(own > 0, max(1e-12, 4 * moments.epsilon) * own, rounding)
        return replace(spectrum, error_bound=float(lost + rounding), angle_bounds=angles * ~exact)

    @property
    def is_settled(self) -> bool:
        """Whether more passes would change nothing."""
        twin = self._flushed()
        if twin._residuals is not None:
            return bool((twin._residuals[: self._k] <= 1.1e-3).all())
        squares = twin._moments.squares
        return not (
            twin._lost > 1e-12 * (squares if self._options.standardize else squares.sum())
        ).any()

    def obstacle(self, options: Options) -> str | None:
        twin = self._flushed()
        is_whole = twin._residuals is None and (twin._lost <= 1e-12 * twin._moments.squares).all()
        return None if is_whole else super().obstacle(options)

    def sketched(self) -> tuple[Floats, Floats]:
        """(the rows of the sketch, the diagonal that bounds what they lack)"""
        twin = self._flushed()
        return twin._faded(), twin._lost

    def settled(
        self, moments: Moments, rows: Floats, lost: Floats, residuals: Floats | None
    ) -> State:
        """The state of a sketch of these rows, which `sketched` would give back."""
        twin = IncrementalSVD(len(lost), self._options)
        twin._moments, twin._tally, twin._sketch = moments, moments.tally, rows
        twin._lost, twin._residuals, twin._blocks = lost, residuals, 1
        return twin.state()

    def state(self) -> State:
        return {**super().state(), "lost": self._lost, "residuals": self._residuals}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._lost, self._residuals = state["lost"], state.get("residuals")


def gaps_of(values: Floats, radii: Floats | float = 0.0) -> Floats:
    """From each of these falling values to the nearer neighbour, which may be off by its radius."""
    above, below = (values - radii)[:-1] - values[1:], values[:-1] - (values + radii)[1:]
    return np.asarray(np.minimum(np.append(np.inf, above), np.append(below, np.inf)))


def _angles(variances: Floats, residuals: Floats) -> Floats:
    """Of all but the last, by the sine theorem of Davis and Kahan (1970)."""
    gaps, residuals = gaps_of(variances, residuals)[:-1], residuals[:-1]
    sines = np.divide(residuals, gaps, out=np.ones(len(gaps)), where=gaps > residuals)
    return np.asarray(np.arcsin(sines))
