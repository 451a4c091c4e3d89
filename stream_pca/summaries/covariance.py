"""The exact method: the whole scatter matrix."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self, TypeVar

import numpy as np

from stream_pca.options import Options
from stream_pca.rows.arrays import Floats, Indices, Rows, State, added, on_device, shallow_copy
from stream_pca.summaries.eigen import leading_eigenpairs
from stream_pca.summaries.moments import Moments
from stream_pca.summaries.products import Products
from stream_pca.summaries.protocol import Spectrum
from stream_pca.summaries.regression import Regression
from stream_pca.summaries.scatter import Scatter
from stream_pca.summaries.tracking import Subspace, Track, follow, is_stale, suits, tracked, unit_of
from stream_pca.summaries.weights import Weights

T = TypeVar("T")

_WAITING_FEATURES = 256
"""From here, a few rows wait beside the matrix."""
_FEW_ROWS = 512


class _Change(NamedTuple):
    """How a scatter came from an earlier one: it faded, and then perhaps gained a few rows."""

    before: Moments
    """The earlier one's marginals, which stand for it by their identity."""
    fade: float
    rows: Floats | None = None
    """As in `Scatter.recent`."""
    roots: Floats | None = None

    def increment(self, after: Moments, *, center: bool) -> Floats:
        """The Z with which the scatter gained Zᵀ Z."""
        assert self.rows is not None
        point = -after.origin
        if center:  # this point between the means accounts for the move of the mean
            old = (self.fade * self.before.tally.weight / after.tally.weight) ** 0.5
            point = (after.offset + old * self.before.offset) / (1 + old)
        return self.rows - (point if self.roots is None else self.roots[:, None] * point)


class _Start(NamedTuple):
    """What a solve leaves for the next."""

    track: Track
    of: Moments
    factors: Floats


class Covariance:
    """Equals batch PCA. Its state grows with the square of the features."""

    def __init__(self, n_features: int, options: Options) -> None:
        self._scatter = Scatter.of(Moments.empty(n_features, full=True))
        self._change: _Change | None = None

    @staticmethod
    def footprint(n_features: int, options: Options) -> int:
        # The scatter, the next one, the covariance, and LAPACK's copy and workspace.
        return 8 * n_features * (6 * n_features + 2 * 12_288)

    @staticmethod
    def block_rows(rows: Rows, options: Options) -> int:
        width: int = rows.shape[1]
        if on_device(rows):  # each block ends with a wait for the device
            return max(8192, (1 << 26) // width)
        return max(8192 if width <= 1024 else 12_288, (1 << 20) // width)

    @property
    def moments(self) -> Moments:
        return self._scatter.moments

    @property
    def marginals(self) -> Moments:
        return self._scatter.marginals

    def _apply(self, change: Callable[[Moments], T]) -> T:
        moments = self.moments.copy()
        result = change(moments)
        self._scatter, self._change = Scatter.of(moments), None
        return result

    def update(self, rows: Rows, weights: Weights) -> None:
        self._learn(rows, weights, 0)

    def _learn(self, rows: Rows, weights: Weights, run: int) -> Products | None:
        """Returns the products of a block, also by `run` of so many rows; None for a few rows."""
        (n_rows, width), before, change = rows.shape, self.marginals, self._change
        few = isinstance(rows, np.ndarray) and n_rows <= _FEW_ROWS and not run
        scatter = self._scatter.plus(rows, weights) if few and before.tally.weight else None
        if scatter is None:
            return self._apply(lambda moments: moments.update(rows, weights, run))
        if change is None or change.rows is not None:
            change = _Change(before, 1.0)
        change = change._replace(rows=scatter.recent[-n_rows:], roots=weights.roots)
        self._change = change if suits(1, width) else None  # only tracking has use for the rows
        waits = width >= _WAITING_FEATURES and 3 * len(scatter.recent) < width
        self._scatter = scatter if waits else Scatter.of(scatter.moments)
        return None

    def flush(self) -> None:
        pass

    def merge(self, other: Self) -> None:
        self._apply(lambda moments: moments.merge(other.moments))

    def scale(self, factor: float) -> None:
        self._scatter, self._change = self._scatter.scaled(factor), _Change(self.marginals, factor)

    def derive(self, regression: Regression) -> None:
        self._apply(lambda moments: moments.derive(regression))

    def widen(self, scatter: Floats) -> None:
        """Add scatter that no row has."""
        moments = self.moments
        self._scatter = Scatter.of(moments.with_second(added(moments.second, scatter)))
        self._change = None

    def rearrange(self, source: Indices) -> None:
        self._apply(lambda moments: moments.rearrange(source))

    def solve(
        self, k: int | None, *, center: bool, scale: Floats, start: object = None
    ) -> Spectrum:
        marginals, width = self.marginals, len(scale)
        k, freedom = k or width, marginals.tally.freedom
        if not suits(k, width):
            values, vectors = self._from_cold(center, scale, k, often=start is not None)
            return Spectrum(values / freedom, vectors, start=True)
        trace = float((marginals.variances(center=center) / scale**2).sum()) * freedom
        unit = unit_of(trace)
        scale = scale * unit
        factors = ((marginals.squares > 0) | (not center)) / scale
        last = warm = None
        if isinstance(start, _Start) and len(start.factors) == width:
            last = start.track
            if not is_stale(width, start.of.tally.total_count, marginals.tally.total_count):
                warm = partial(self._follow, start, k, center, scale, factors, trace / unit**2)
        cold = partial(self._from_cold, center, scale)
        values, vectors, track = tracked(k, width, last, warm, cold)
        left = _Start(track, marginals, factors)
        return Spectrum(values[:k] * (unit**2 / freedom), vectors[:k], start=left)

    def _from_cold(
        self, center: bool, scale: Floats, k: int, spare: int = 0, *, often: bool = False
    ) -> tuple[Floats, Floats]:
        matrix = self.moments.scatter(center=center, scale=scale)
        return leading_eigenpairs(matrix, k, self.marginals.epsilon, often=often, spare=spare)

    def _follow(
        self,
        start: _Start,
        k: int,
        center: bool,
        scale: Floats,
        factors: Floats,
        trace: float,
        subspace: Subspace,
    ) -> Subspace | None:
        scatter, change = self._scatter, self._change
        if (factors != start.factors).any():
            live = factors > 0
            subspace = subspace.stretched(
                np.where(start.factors > 0, factors / start.factors, live)
            )
            if (live != (start.factors > 0)).any():
                change = None
        if change is not None and change.before is start.of and change.rows is not None:
            rows = change.increment(scatter.marginals, center=center)
            subspace = subspace.plus(change.fade, rows * factors)
        else:  # nothing is known of what changed, so the ceiling must be proved anew
            subspace = Subspace(subspace.vectors, None, math.inf)
        product = scatter.product(center=center, factors=factors)
        return follow(
            subspace,
            k,
            product,
            lambda top: product.narrowed(*scatter.square.narrow, top),
            lambda: scatter.moments.scatter(center=center, scale=scale),
            trace,
        )

    def copy(self) -> Self:
        return shallow_copy(self)

    def state(self) -> State:
        return {"moments": self.moments.state()}

    def restore(self, state: State) -> None:
        self._scatter, self._change = Scatter.of(Moments.from_state(state["moments"])), None
