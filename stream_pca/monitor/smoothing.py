"""From each row's distance to a score that also remembers the rows before."""

from __future__ import annotations

import math

import numpy as np

from stream_pca.rows.arrays import Floats

_NEGLIGIBLE = 1e-5


class Smoother:
    """An exponentially weighted mean, in which a row counts in full only for its own score.

    Later scores remember it as no more than `cap`, so one huge spike is forgotten as quickly as a
    modest one. That keeps the filter linear in the capped distances: one convolution a batch.

    >>> smoother = Smoother(0.5)
    >>> smoother.scores(np.array([1, 1001, 1, 1]), cap=9).round(2)
    array([  1., 501.,   3.,   2.])
    """

    def __init__(self, weight: float) -> None:
        self._weight = weight
        reach = 0 if weight == 1 else math.ceil(math.log(_NEGLIGIBLE) / math.log(1 - weight))
        self._kernel = weight * (1 - weight) ** np.arange(reach, 0, -1)
        self.recent: Floats = np.ones(reach)
        """The last capped distances."""

    def scores(self, distances: Floats, cap: float) -> Floats:
        """The scores of one or more rows, which are then remembered."""
        if not len(self._kernel):
            return distances
        capped = np.concatenate((self.recent, np.minimum(distances, cap)))
        scores: Floats = np.correlate(capped[:-1], self._kernel)
        scores += self._weight * distances
        self.recent = capped[len(distances) :]
        return scores


def first_cap(freedom: int) -> float:
    """A cap for a stream of which nothing is known: well beyond any Gaussian row."""
    return 4 * (1 + 3 * math.sqrt(2 / freedom))
