"""From each row's distance to a score that also remembers the rows before."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from stream_pca.rows.arrays import Floats

_NEGLIGIBLE = 1e-5


def smoothed(distances: Floats, before: Floats, weight: float, cap: float) -> tuple[Floats, Floats]:
    """(an exponentially weighted mean at each row, what to give as `before` next time)

    A row counts in full only for its own score. Later ones remember it as no more than `cap`, so
    a huge spike is forgotten as quickly as a modest one, and the filter is still a convolution.

    >>> smoothed(np.array([1, 1001, 1, 1]), np.ones(1), 0.5, cap=9)[0].round(2)
    array([  1., 501.,   3.,   2.])
    """
    if weight == 1:
        return distances, before
    kernel = _kernel(weight)
    if len(before) != len(kernel):
        before = np.full(len(kernel), before[-1] if len(before) else 1.0)
    capped = np.concatenate((before, np.minimum(distances, cap)))
    return np.correlate(capped[:-1], kernel) + weight * distances, capped[len(distances) :].copy()


@cache
def _kernel(weight: float) -> Floats:
    return weight * (1 - weight) ** np.arange(reach_of(weight), 0, -1)


def reach_of(weight: float) -> int:
    """How many rows are remembered."""
    return 0 if weight == 1 else math.ceil(math.log(_NEGLIGIBLE) / math.log(1 - weight))


def first_cap(freedom: int) -> float:
    """A cap for a stream of which nothing is known: well beyond any Gaussian row."""
    return 4 * (1 + 3 * math.sqrt(2 / freedom))
