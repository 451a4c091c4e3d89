"""How far apart two samples are, in their means, their shapes and each feature, against chance.

For independent normal rows chance follows from their number. A sample's runs show how much more
it is. Only the old sample's runs say how the stream wanders, since the new one's would take a
change that began among them for wandering too. Those count only for lone wild rows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.comparison.chance import Chance, of_each, of_lone_runs, of_vector, tamed
from stream_pca.comparison.samples import Sample
from stream_pca.comparison.whitening import Whitening
from stream_pca.rows.arrays import Floats
from stream_pca.summaries.runs import PAIRED, paired
from stream_pca.summaries.segments import SEGMENTS

_ROWS_A_FEATURE = 4
_FAINT = 1 / SEGMENTS
"""A variance is taken for at least this share of the other sample's, since 0 may be chance."""
_MARGIN = 1.15
"""On a shape whose chance is not measured on all of its features. It grows with the inflation."""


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
    # Imputed cells carry the errors of the model that filled them, which all of its runs share.
    pooled.flat[:: len(pooled) + 1] *= 1 + max(old.filled, new.filled) / 2
    whitening = Whitening(pooled, max(1, int((n_old + n_new) / _ROWS_A_FEATURE)))
    if not (size := whitening.size):
        return Distance(0.0, 1.0), Distance(0.0, 1.0)
    chance = _of_means(old, new, whitening.of, size, size)
    mean = Distance.of(float((whitening.of(gap[None]) ** 2).sum()), chance)
    if len(gap) > PAIRED and old.axes is None:
        # Whitening spreads the test evenly over all directions, but most changes are in the larger.
        factors = np.where(pooled.diagonal() > 0, pooled.diagonal(), np.inf) ** -0.5
        count, overlap = int(np.count_nonzero(factors)), float(factors**2 @ pooled**2 @ factors**2)
        scaled = _of_means(old, new, lambda rows: rows * factors, count, count**2 / overlap)
        plain = Distance.of(float(((gap * factors) ** 2).sum()), scaled)
        mean = max(mean, plain, key=lambda distance: distance.ratio / distance.limit)

    found = [runs for side in (old, new) if (runs := _products(side, pooled, size))]
    is_partial = len(gap) > PAIRED or not found
    shape = _measured(found, old, new, size * (size + 1) / 2, 5 if is_partial else 3)
    margin = (_MARGIN + 0.3 * (1 - 1 / shape.size)) * is_partial
    shape = shape.times(size * (size + 1) * (1 / n_old + 1 / n_new))
    # A direction that wanders slowly moves its variance about as far as its mean, up to 2.
    slow = min(4, 5 * (chance.size - size * scarcity))
    shape = Chance(shape.size, max(shape.bound, shape.size + slow, shape.size * margin))
    return mean, Distance.of(whitening.squared_norm(after - before), shape)


def _of_means(
    old: Sample, new: Sample, mapped: Callable[[Floats], Floats], variance: float, dimensions: float
) -> Chance:
    """Once rows are `mapped` to coordinates in which they have this total variance."""
    found = [
        (mapped(runs.means[:, side.places]) / (side.run_scarcity * variance) ** 0.5, runs.weights)
        for side in (old, new)
        if (runs := side.runs)
    ]
    return _measured(found, old, new, dimensions, 3).times(variance * (old.scarcity + new.scarcity))


def _measured(
    found: list[tuple[Floats, Floats]], old: Sample, new: Sample, dimensions: float, margin: float
) -> Chance:
    """Over that of independent normal rows, from the (values, weights) of the sides that have runs.

    The values are scaled so that such rows would give 1. Wild rows count `margin` times over.
    """
    if not found:
        return Chance.chi_square(1.0, dimensions)
    chance = of_vector(tamed(found[0][0]), found[0][1]).at_least(1)
    lone = [
        max(0, of_lone_runs(*runs).sum() - 1.25 * chance.size) for runs in (found[0], found[-1])
    ]
    wild = float(np.average(lone, weights=[old.scarcity, new.scarcity]))
    return Chance(chance.size + wild, chance.bound + margin * wild)


def _products(sample: Sample, pooled: Floats, most: int) -> tuple[Floats, Floats] | None:
    """(each run's among the `paired` features, their weights), with a plain error of 1 in all."""
    if not (runs := sample.runs):
        return None
    _, among, places = np.intersect1d(paired(len(runs.origin)), sample.places, return_indices=True)
    if not len(places) or not (whitening := Whitening(pooled[np.ix_(places, places)], most)).size:
        return None
    axes = whitening.of(np.eye(len(places)))
    products = axes.T @ runs.products[:, among[:, None], among] @ axes
    plain = sample.run_scarcity * whitening.size * (whitening.size + 1)
    return products.reshape(len(products), -1) / plain**0.5, runs.weights


def spread_changed(old: Sample, new: Sample) -> NDArray[np.bool_]:
    """(features,): whose variance has surely doubled or halved.

    Among many features the shape shows that of one but faintly, however much it changed.
    """
    if not (old.runs and new.runs):
        return np.zeros(len(old.places), bool)
    floor = _FAINT * (old.variances + new.variances) + 1e-300
    before, after = old.variances + floor, new.variances + floor
    # Both are for one row, since a sample may be too small to hold any of a feature's rare values.
    lone = (
        of_lone_runs(new.runs.squares[:, new.places] / after, new.runs.weights) / new.run_scarcity
    )
    chance = of_each(old.runs.squares[:, old.places] / before, old.runs.weights)
    chance = chance.times(1 / old.run_scarcity).at_least(np.maximum(2, lone))
    bound = chance.times(old.scarcity + new.scarcity).bound
    return np.asarray(abs(np.log(after / before)) > np.log(2) + bound**0.5)
