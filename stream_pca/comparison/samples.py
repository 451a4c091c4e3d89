"""The two sets of rows that a comparison sets side by side, each as its moments."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stream_pca.basis.basis import Basis
from stream_pca.basis.solving import plain_number
from stream_pca.errors import NotFittedError
from stream_pca.rows.arrays import Floats, Indices
from stream_pca.summaries.moments import Moments
from stream_pca.summaries.protocol import Summary
from stream_pca.summaries.segmented import Segmented
from stream_pca.summaries.segments import Runs
from stream_pca.summaries.weights import Tally

_LEAST_RUNS = 4


@dataclass(frozen=True)
class Sample:
    tally: Tally
    origin: Floats
    offset: Floats
    """The mean less the origin."""
    squares: Floats
    """(features,): the scatter about the mean."""
    scatter: Floats
    """Among the features or, for wide rows, along some axes."""
    places: Indices
    """Where each feature is in its own model."""
    runs: Runs | None = None
    axes: Floats | None = None
    """(axes, features), orthonormal."""
    floor: float = 0.0
    """With `axes`: a direction of less variance may be missing from either sample."""
    filled: float = 0.0
    """The share of its cells that were imputed."""

    @classmethod
    def of(cls, moments: Moments, places: Indices, scatter: Floats, **more: Any) -> Sample:
        origin, offset, squares = (
            a[places] for a in (moments.origin, moments.offset, moments.squares)
        )
        return cls(moments.tally, origin, offset, squares, scatter, places, **more)

    @classmethod
    def exact(cls, summary: Summary, places: Indices, filled: float = 0.0) -> Sample:
        scatter = summary.moments.scatter(center=True, scale=np.ones(1))
        if not np.array_equal(places, np.arange(len(scatter))):
            scatter = scatter[np.ix_(places, places)]
        runs = summary.runs if isinstance(summary, Segmented) else None
        return cls.of(summary.marginals, places, scatter, runs=_usable(runs), filled=filled)

    @property
    def n_rows(self) -> int | float:
        return plain_number(self.tally.total_count)

    @property
    def scarcity(self) -> float:
        """1 / n, for plain rows: the variance of their mean over that of one."""
        return 1 / self.tally.effective_rows

    @property
    def variances(self) -> Floats:
        return self.squares / self.tally.freedom

    @property
    def run_scarcity(self) -> float:
        """That of the rows which its runs cover."""
        assert self.runs
        return self.scarcity * self.tally.weight / float(self.runs.weights.sum())

    def along(self, vector: Floats) -> Floats:
        """In the coordinates of `scatter`."""
        return vector if self.axes is None else self.axes @ vector

    def correlations(self) -> Floats:
        """0 for a constant feature, and with itself."""
        factors = np.where(self.squares > 0, self.squares, np.inf) ** -0.5
        matrix = self.scatter * factors
        matrix *= factors[:, None]
        np.fill_diagonal(matrix, 0)
        return matrix

    def share_kept(self, basis: Basis, places: Indices, *, center: bool) -> float:
        """Of its variance, in the units of a basis that has its features at `places`."""
        scale = basis.scale[places]
        axes = basis.components[basis.explained_variance > 0][:, places] / scale
        mean = (self.origin + self.offset) * (0.0 if center else self.tally.weight**0.5)
        along = self.along(axes.T).T
        kept = np.vdot(along @ self.scatter, along) + ((axes @ mean) ** 2).sum()
        total = ((self.squares + mean**2) / scale**2).sum()
        return float(np.clip(kept / total, 0, 1)) if total else 1.0

    def gap_to(self, other: Sample) -> Floats:
        """The other's mean less this one's. One constant may differ by float32's rounding."""
        gap = (other.origin - self.origin) + (other.offset - self.offset)
        return np.where(
            (self.squares + other.squares == 0) & (abs(gap) <= 2e-7 * abs(self.origin)), 0, gap
        )

    def without(self, earlier: Sample, fade: float) -> Sample:
        """The rows that have come since, where this one holds the earlier ones times `fade`."""
        gone = earlier.tally.scaled(fade)
        weight = self.tally.weight - gone.weight
        pairs = self.tally.pairs - gone.pairs - 2 * gone.weight * weight
        count = self.tally.total_count - gone.total_count
        if count < 2 or weight <= 1e-9 * self.tally.weight or pairs <= 1e-6 * weight**2:
            raise NotFittedError(
                "the rows between the two models are too few or too faded to compare"
            )
        gap, pull = earlier.gap_to(self), gone.weight * self.tally.weight / weight
        along, squares = self.along(gap), self.squares - fade * earlier.squares - pull * gap**2
        return replace(
            self,
            tally=Tally(count, weight, pairs),
            offset=self.offset + gap * (gone.weight / weight),
            squares=np.where(squares > 1e-12 * self.squares, squares, 0),
            scatter=self.scatter - fade * earlier.scatter - pull * np.outer(along, along),
            runs=_usable(self.runs and self.runs.latest(weight)),
        )


def _usable(runs: Runs | None) -> Runs | None:
    """About their own mean, if there are enough of them."""
    if runs is None or len(runs.weights) < _LEAST_RUNS:
        return None
    return runs.about(runs.origin + runs.weights @ runs.means / runs.weights.sum())
