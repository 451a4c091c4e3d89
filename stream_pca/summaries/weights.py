"""How much rows count.

A row has a count `w` and a relative weight `a`, the `fweights` and `aweights` of `numpy.cov`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from stream_pca.rows.arrays import Floats


class Tally(NamedTuple):
    total_count: float = 0
    """sum(w)"""
    weight: float = 0.0
    """sum(w a)"""
    pairs: float = 0.0
    """sum(w a)² - sum(w a²). Kept whole, as the difference cancels when one row outweighs all."""

    @property
    def freedom(self) -> float:
        """What the scatter is divided by: n - 1, for plain rows."""
        return self.pairs / self.weight if self.weight else 0.0

    @property
    def effective_rows(self) -> float:
        """As many plain rows as are as informative (Kish): their count, unless they fade."""
        return self.weight / max(self.weight - self.freedom, self.weight / self.total_count / 2)

    def plus(self, other: Tally) -> Tally:
        return Tally(
            self.total_count + other.total_count,
            self.weight + other.weight,
            self.pairs + other.pairs + 2 * self.weight * other.weight,
        )

    def scaled(self, factor: float) -> Tally:
        return Tally(self.total_count, self.weight * factor, self.pairs * factor * factor)


class Weights(NamedTuple):
    """The weights of a block of rows."""

    tally: Tally
    roots: Floats | None = None
    """sqrt(w a) of each row; None is 1 for all."""


def weigh(n_rows: int, counts: Floats | None = None, fade: Floats | None = None) -> Weights:
    if fade is None:
        count = n_rows if counts is None else float(counts.sum())
        tally = Tally(count, float(count), float(count) * (count - 1))
        return Weights(tally, None if counts is None else np.sqrt(counts))
    count, each, pairs = n_rows, fade, 0.0
    if counts is not None:
        count, each = float(counts.sum()), counts * fade
        pairs = float((each * (each - fade)).sum())
    running = np.cumsum(each)
    pairs += 2 * float((each[1:] * running[:-1]).sum())
    return Weights(Tally(count, float(running[-1]), pairs), np.sqrt(each))
