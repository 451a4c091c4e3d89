"""How far chance moves a mean, going by how far the means of successive runs differ."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtri

from stream_pca.rows.arrays import Floats

FALSE_ALARMS = 0.01
"""The rate of each test."""
_MOST_CORRELATION = 0.85


class Chance(NamedTuple):
    """Of a squared error."""

    size: Any
    """What it is on average."""
    bound: Any
    """What it exceeds only at the rate of `FALSE_ALARMS`."""

    @classmethod
    def chi_square(cls, size: Any, dimensions: Any, freedom: Any = 1e9, tests: int = 1) -> Chance:
        """`freedom` is that of `size`, where it is an estimate. `tests` share the rate."""
        return cls(size, size * fdtri(dimensions, np.maximum(2, freedom), 1 - FALSE_ALARMS / tests))

    def times(self, factor: Any) -> Chance:
        return Chance(self.size * factor, self.bound * factor)

    def at_least(self, size: Any) -> Chance:
        return self.times(np.maximum(1, size / self.size))


def of_vector(means: Floats, weights: Floats) -> Chance:
    """Of the weighted mean of these runs' `means`, (runs, values), for which plain rows give 1.

    It is taken for a chi-square of as many dimensions as give its spread (Satterthwaite, 1946).
    """
    errors, freedom = _errors(means, weights)
    gram, count = errors @ errors.T, len(weights)
    total = gram.trace() + 1e-100
    # Taking out the mean has left each pair of runs a likeness of its own.
    likeness = gram + (np.add.outer(gram.diagonal(), gram.diagonal()) - total / count) / (count - 2)
    np.fill_diagonal(likeness, 0)
    dimensions = total**2 * (1 - 1 / count) / (np.vdot(likeness, likeness) + 1e-250)
    dimensions = min(max(dimensions, 1), means.shape[1])
    memory = _memory(gram.trace(1) / total, count)
    whole = Chance.chi_square(memory * total, dimensions, dimensions * freedom / memory)
    # One slow direction among many quick ones has a far longer memory than their average.
    sizes, patterns = np.linalg.eigh(gram)
    lead, correlation = sizes[-1] - sizes[-2], patterns[1:, -1] @ patterns[:-1, -1]
    # Where it outweighs all the others, its correlation is taken a standard error higher.
    doubt = count**-0.5 * (lead > max(total / 2, 4 / means.shape[1]))
    memory = _memory(correlation + doubt, count)
    slow = Chance.chi_square(memory * lead, 1, freedom / memory)
    return Chance(whole.size, max(whole.bound, total - lead + slow.bound))


def of_each(means: Floats, weights: Floats) -> Chance:
    """The same for each of the values apart."""
    errors, freedom = _errors(means, weights)
    sizes = (errors**2).sum(axis=0) + 1e-100
    memory = _memory((errors[1:] * errors[:-1]).sum(axis=0) / sizes, len(weights))
    return Chance.chi_square(memory * sizes, 1, freedom / memory, tests=2 * means.shape[1])


def of_lone_runs(means: Floats, weights: Floats) -> Floats:
    """Each value's squared error, from how far each run lies from both of its neighbours.

    That has all of a wild row's part in it, and nothing of a lasting change.
    """
    places = np.arange(len(weights))
    before, after = np.r_[2, places[:-1]], np.r_[places[1:], places[-3]]
    lone = (means - means[before]) * (means - means[after])
    return np.asarray((weights / weights.sum()) ** 2 @ lone)


def tamed(means: Floats) -> Floats:
    """With any run that lies over three times as far out as most drawn in to that."""
    offsets = means - np.median(means, axis=0)
    lengths = np.linalg.norm(offsets, axis=1) + 1e-100
    return np.asarray(offsets * np.minimum(1, 3 * np.median(lengths) / lengths)[:, None])


def _errors(means: Floats, weights: Floats) -> tuple[Floats, float]:
    """(each run's part in the error of the mean, their degrees of freedom)"""
    shares = weights / weights.sum()
    n_runs = max(2.0, 1 / (shares @ shares))
    return shares[:, None] * (means - shares @ means) / (1 - 1 / n_runs) ** 0.5, n_runs - 1


def _memory(correlation: Any, count: int) -> Any:
    """How far runs understate the error, if neighbours are so alike (Andrews and Monahan, 1992)."""
    unbiased = np.clip(correlation + (1 + 3 * correlation) / count, 0, _MOST_CORRELATION)
    return (1 + unbiased) / (1 - unbiased)
