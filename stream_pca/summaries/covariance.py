"""The exact method: the whole scatter matrix."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from stream_pca.options import Options
from stream_pca.rows.arrays import Floats, Indices, Rows, State, on_device, shallow_copy
from stream_pca.rows.threads import threads_for
from stream_pca.summaries.eigen import leading_eigenpairs
from stream_pca.summaries.moments import Moments
from stream_pca.summaries.protocol import Spectrum
from stream_pca.summaries.regression import Regression
from stream_pca.summaries.scatter import Scatter
from stream_pca.summaries.tracking import RANGE, Subspace, follow, n_tracked
from stream_pca.summaries.weights import Weights

TRACKED_FEATURES = 128
"""From here, starting from the last answer is quicker than LAPACK."""
_WAITING_FEATURES = 256
"""From here, a few rows wait beside the matrix."""
_FEW_ROWS = 512
_MOST_FAILURES = 7
_GROWTH = 4e-4
"""Times the features: the share of new rows beyond which a solve from cold is the quicker."""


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

    subspace: Subspace | None
    of: Moments
    factors: Floats
    failures: int = 0
    rest: int = 0
    """Solves to make from cold before trying again. They double with each failure, since a flat
    spectrum fails every time."""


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

    def _apply(self, change: Callable[[Moments], None]) -> None:
        moments = self.moments.copy()
        change(moments)
        self._scatter, self._change = Scatter.of(moments), None

    def update(self, rows: Rows, weights: Weights) -> None:
        (n_rows, width), before, change = rows.shape, self.marginals, self._change
        few = isinstance(rows, np.ndarray) and n_rows <= _FEW_ROWS
        scatter = self._scatter.plus(rows, weights) if few and before.tally.weight else None
        if scatter is None:
            self._apply(lambda moments: moments.update(rows, weights))
            return
        if change is None or change.rows is not None:
            change = _Change(before, 1.0)
        self._change = change._replace(rows=scatter.recent[-n_rows:], roots=weights.roots)
        waits = width >= _WAITING_FEATURES and 3 * len(scatter.recent) < width
        self._scatter = scatter if waits else Scatter.of(scatter.moments)

    def flush(self) -> None:
        pass

    def merge(self, other: Self) -> None:
        self._apply(lambda moments: moments.merge(other.moments))

    def scale(self, factor: float) -> None:
        self._scatter, self._change = self._scatter.scaled(factor), _Change(self.marginals, factor)

    def derive(self, regression: Regression) -> None:
        self._apply(lambda moments: moments.derive(regression))

    def rearrange(self, source: Indices) -> None:
        self._apply(lambda moments: moments.rearrange(source))

    def solve(
        self, k: int | None, *, center: bool, scale: Floats, start: object = None
    ) -> Spectrum:
        marginals, width = self.marginals, len(scale)
        k, freedom = k or width, marginals.tally.freedom
        if width < max(TRACKED_FEATURES, 2 * n_tracked(k)):
            values, vectors = self._from_cold(k, center, scale, often=start is not None)
            return Spectrum(values / freedom, vectors, start=True)
        # In a unit that brings the trace near 1, so that no square of a residual leaves the range.
        trace = float((marginals.variances(center=center) / scale**2).sum()) * freedom
        unit = 2.0 ** (16 * round(math.frexp(trace)[1] / 32))
        scale = scale * unit
        factors = ((marginals.squares > 0) | (not center)) / scale
        found, failures, rest = None, 0, 1  # a first solve is often the only one, so has no guards
        if isinstance(start, _Start) and len(start.factors) == width:
            failures, rest = start.failures, max(0, start.rest - 1)
            if marginals.tally.total_count > start.of.tally.total_count * (1 + width * _GROWTH):
                rest = max(rest, 1)
            elif start.subspace is not None:
                with threads_for(width), np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
                    found = self._follow(start, k, center, scale, factors, trace / unit**2)
                failures = 0 if found else min(failures + 1, _MOST_FAILURES)
                rest = max(0, 2**failures // 2 - 1)
        if found is None:
            values, vectors = self._from_cold(k if rest else n_tracked(k), center, scale)
            if not rest and values[k - 1] > RANGE * values[0]:
                found = Subspace(vectors, None, values[-1] + 1e-6 * values[k - 1])
            elif not rest:
                rest = 8
        else:
            assert found.values is not None
            values, vectors = found.values, found.vectors
        left = _Start(found, marginals, factors, failures, rest)
        return Spectrum(values[:k] * (unit**2 / freedom), vectors[:k], start=left)

    def _from_cold(
        self, k: int, center: bool, scale: Floats, *, often: bool = False
    ) -> tuple[Floats, Floats]:
        matrix = self.moments.scatter(center=center, scale=scale)
        return leading_eigenpairs(matrix, k, self.marginals.epsilon, often=often)

    def _follow(
        self, start: _Start, k: int, center: bool, scale: Floats, factors: Floats, trace: float
    ) -> Subspace | None:
        scatter, change, subspace = self._scatter, self._change, start.subspace
        assert subspace is not None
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
            partial(scatter.narrowed, product),
            lambda: scatter.moments.scatter(center=center, scale=scale),
            trace,
        )

    def copy(self) -> Self:
        return shallow_copy(self)

    def state(self) -> State:
        return {"moments": self.moments.state()}

    def restore(self, state: State) -> None:
        self._scatter, self._change = Scatter.of(Moments.from_state(state["moments"])), None
