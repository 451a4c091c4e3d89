"""How far apart two samples are, in their means, their shapes and each feature, against chance.

For independent normal rows chance follows from their number. A sample's runs show how much more
it is. Only the old sample's runs say how the mean wanders, since the new one's would take a change
that began among them for wandering too. For the shape both count, as either may have a wild row.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.comparison.chance import Chance, of_each, of_vector
from stream_pca.comparison.samples import Sample
from stream_pca.comparison.whitening import Whitening
from stream_pca.rows.arrays import Floats
from stream_pca.summaries.runs import PAIRED, paired
from stream_pca.summaries.segments import SEGMENTS

_ROWS_A_FEATURE = 4
_FAINT = 1 / SEGMENTS
"""A variance is taken for at least this share of the other sample's, since 0 may be chance."""
_MARGIN = 1.15
"""On a shape whose chance is not measured on all of its features."""


class Distance(NamedTuple):
    ratio: float
    """Its square, over what chance would give."""
    limit: float
    """The ratio that chance seldom passes."""

    @classmethod
    def of(cls, squared: float, chance: Chance) -> Distance:
        return cls(squared / chance.size, chance.bound / chance.size)


def joint(old: Sample, new: Sample) -> tuple[Distance, Distance]:
    """(between the means, between the covariances), in coordinates that whiten all the rows."""
    gap, scarcity = old.along(old.gap_to(new)), old.scarcity + new.scarcity
    n_old, n_new = 1 / old.scarcity - 1, 1 / new.scarcity - 1
    before, after = old.scatter / old.tally.freedom, new.scatter / new.tally.freedom
    pooled = np.outer(gap / scarcity, gap)
    pooled += n_old * before
    pooled += n_new * after
    pooled /= n_old + n_new + 1
    whitening = Whitening(pooled, max(1, int((n_old + n_new) / _ROWS_A_FEATURE)))
    if not (size := whitening.size):
        return Distance(0.0, 1.0), Distance(0.0, 1.0)
    mean = _of_means(old, new, whitening.of, size, size)
    if len(gap) > PAIRED and old.axes is None:
        # Whitening spreads the test evenly over all directions, but most changes are in the larger.
        factors = np.where(pooled.diagonal() > 0, pooled.diagonal(), np.inf) ** -0.5
        count, overlap = np.count_nonzero(factors), factors**2 @ pooled**2 @ factors**2
        plain = _of_means(old, new, lambda rows: rows * factors, count, count**2 / overlap)
        mean = max(mean, plain, key=lambda distance: distance.ratio / distance.limit)
    shape = Chance.chi_square(size * (size + 1) * (1 / n_old + 1 / n_new), size * (size + 1) / 2)
    if inflations := [found for side in (old, new) if (found := _inflation(side, pooled, size))]:
        shape = _of_both(inflations[0], inflations[-1], old, new).at_least(1).times(shape.size)
    if len(gap) > PAIRED or not inflations:
        shape = Chance(shape.size, max(shape.bound, _MARGIN * shape.size))
    return mean, Distance.of(whitening.squared_norm(after - before), shape)


def _of_means(
    old: Sample, new: Sample, mapped: Callable[[Floats], Floats], variance: float, dimensions: float
) -> Distance:
    """Once rows are `mapped` to coordinates in which they have this total variance."""
    scarcity = old.scarcity + new.scarcity
    chance = Chance.chi_square(variance * scarcity, dimensions)
    if runs := (guide := old if old.runs else new).runs:
        found = of_vector(mapped(runs.means[:, guide.places]), runs.weights)
        chance = found.times(scarcity / guide.run_scarcity).at_least(chance.size)
    return Distance.of(float((mapped(old.along(old.gap_to(new))[None]) ** 2).sum()), chance)


def _inflation(sample: Sample, pooled: Floats, most: int) -> Chance | None:
    """Of its covariance among the `paired` features, over that of independent normal rows."""
    if not (runs := sample.runs):
        return None
    _, among, places = np.intersect1d(paired(len(runs.origin)), sample.places, return_indices=True)
    if not len(places) or not (whitening := Whitening(pooled[np.ix_(places, places)], most)).size:
        return None
    axes = whitening.of(np.eye(len(places)))
    products = axes.T @ runs.products[:, among[:, None], among] @ axes
    plain = sample.run_scarcity * whitening.size * (whitening.size + 1)
    return of_vector(products.reshape(len(products), -1), runs.weights).times(1 / plain)


def _of_both(first: Chance, last: Chance, old: Sample, new: Sample) -> Chance:
    later = Chance(max(first.size, last.size), max(first.bound, last.bound))
    both = first.times(old.scarcity).plus(later.times(new.scarcity))
    return both.times(1 / (old.scarcity + new.scarcity))


def spread_changed(old: Sample, new: Sample) -> NDArray[np.bool_]:
    """(features,): whose variance has surely doubled or halved.

    Among many features the shape shows that of one but faintly, however much it changed.
    """
    if not (old.runs and new.runs):
        return np.zeros(len(old.places), bool)
    floor = _FAINT * (old.variances + new.variances) + 1e-300
    levels, bound = [], 0.0
    for sample, runs in ((old, old.runs), (new, new.runs)):
        levels.append(sample.variances + floor)
        found = of_each(runs.squares[:, sample.places] / levels[-1], runs.weights)
        bound += (
            found.times(sample.scarcity / sample.run_scarcity).at_least(2 * sample.scarcity).bound
        )
    return np.asarray(abs(np.log(levels[1] / levels[0])) > np.log(2) + bound**0.5)
