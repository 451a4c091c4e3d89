"""The score that the asked-for share of normal rows exceeds."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from stream_pca.rows.arrays import Floats

_BATCH = 32
_SMALLEST = 1e-6
"""Where nothing varies, every score is rounding."""
_LEAST_SPREAD = 0.01
_KEPT_ALARMS = 200
_STEP = 0.4
_LOC = 4
_LEAN = 1.5
_VAR = 3


def deviations(rate: float) -> float:
    """How far out a Gaussian has this share of its values."""
    return -NormalDist().inv_cdf(rate)


@dataclass
class Limit:
    """The log of the limit is `centre + spread`. The centre follows the mean of the log scores.
    The spread grows with each alarm and shrinks with each quiet row, in steps that balance at the
    asked-for rate (Robbins and Monro, 1951), whatever the tails and the autocorrelation.
    """

    rate: float
    centre: float
    spread: float
    count: int
    """The scores that it rests on."""
    variance: float
    """Of the log scores."""
    slow_variance: float
    """Of their means in batches of 32."""

    @classmethod
    def of(cls, scores: Floats, rate: float) -> Limit:
        """From normal scores. A quantile that they are too few for is extrapolated."""
        logs, known = np.log(np.maximum(scores, _SMALLEST)), max(rate, 4 / len(scores))
        centre, top = np.quantile(logs, [0.5, 1 - known])
        logs = np.minimum(logs, top) - centre
        spread = deviations(rate) * max((top - centre) / deviations(known), logs.std())
        return cls(rate, centre, max(spread, _LEAST_SPREAD), len(logs), *_variances(logs))

    @classmethod
    def assumed(cls, rate: float, centre: float, spread: float, count: int, memory: float) -> Limit:
        """With no scores to go by."""
        variance, spread = (spread / deviations(rate)) ** 2, max(spread, _LEAST_SPREAD)
        return cls(rate, centre, spread, count, variance, variance * memory / (memory + _BATCH))

    @property
    def value(self) -> float:
        return math.exp(self.centre + self.spread)

    @property
    def typical(self) -> float:
        return math.exp(self.centre)

    @property
    def unit(self) -> float:
        """The spread; or, where the limit is low, that of a limit of 1%."""
        return self.spread * max(1, deviations(0.01) / deviations(self.rate))

    @property
    def memory(self) -> float:
        """The rows that are worth one independent score: about 6 under the default smoothing."""
        share = min(0.8, self.slow_variance / (self.variance + 1e-300))
        return max(2, _BATCH * share / (1 - share))

    def revise(self, scores: Floats) -> None:
        """Take in scores that were judged by this limit, and belong to no episode."""
        n, logs = len(scores), np.log(np.maximum(scores, _SMALLEST)) - self.centre
        if not n:
            return
        self.count += n
        weight = min(self.count, _KEPT_ALARMS / self.rate)
        excess = np.count_nonzero(logs > self.spread) - self.rate * n
        step = _STEP * excess / (self.rate * weight + self.memory)
        logs = logs.clip(-self.unit, self.unit)
        self.centre += logs.mean() * min(1, _LOC * n / weight)
        self.spread = max(self.spread * math.exp(min(step, 0.2)), _LEAST_SPREAD)
        if n >= _BATCH:
            (variance, slow), share = _variances(logs), min(1, _VAR * n / weight)
            before, self.variance = self.variance, self.variance + share * (variance - self.variance)
            self.spread *= math.sqrt((self.variance + 1e-6) / (before + 1e-6))
            self.slow_variance += share * (slow - self.slow_variance)

    def age(self, growth: float) -> None:
        """The model has so many times the rows. What its errors add to a score falls as 1 / rows."""
        if self.centre > 0:
            self.centre = math.log1p(math.expm1(self.centre) / max(1, growth))

    def converted(self, rate: float, smoothing: float, was: float) -> Limit:
        """For another rate and smoothing. Smoothing keeps the product of variance and memory."""
        memory = max(self.memory, 2 / was - 1)
        narrowing = math.sqrt(memory / (later := memory + 2 / smoothing - 2 / was))
        spread = math.log1p(math.expm1(self.spread) * narrowing)
        spread *= deviations(rate) / deviations(self.rate)
        return self.assumed(rate, self.centre, spread, min(self.count, 1000), later)

    def lean(self) -> None:
        """Raise it by about its own error, where nothing will correct it."""
        self.spread *= 1 + _LEAN * math.sqrt(self.memory / self.count)


def _variances(logs: Floats) -> tuple[float, float]:
    means = logs[len(logs) % _BATCH :].reshape(-1, _BATCH).mean(axis=1)
    return float(logs @ logs) / len(logs), float(means @ means) / len(means)
