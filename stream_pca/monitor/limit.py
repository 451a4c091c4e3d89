"""The score that the asked-for share of normal rows exceeds, and the evidence for an episode."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from statistics import NormalDist

import numpy as np

from stream_pca.monitor.distance import Flags
from stream_pca.rows.arrays import Floats

_SMALLEST, _LEAST_SPREAD = 1e-6, 0.01
"""Where nothing varies, every score is rounding."""
_KEPT_ALARMS = 200
"""The limit remembers scores enough for this many false alarms."""
_STEP, _PACE = 0.4, 3
"""The gain of the spread, and how much faster the centre and the variances follow."""
_BATCH = 32
_AT_ONCE = 2
"""The evidence of a gross row."""
_GROSS, _HIGH, _QUIET = 4, 1.75, 0.5
"""Heights, on a log scale on which a typical score is at 0 and a limit of 1% at 1: one that opens
an episode by itself, one that does if it recurs, and one below which rows speak for closing it."""
_MOST_GROSS = 18_000
"""However wide that scale, a score is gross at so many limits, over the square of the memory.

Scores that change slowly spread as widely as heavy tails do, but do not leap."""
_HIGH_SHARE = 0.00503
"""More rows than chance puts high. Not round, or rounding would decide where a sum runs out."""
_MOST_RISE, _MOST_WIDENING = 0.4, 1.25
"""At one revision: of the log of the limit, and of the spread as it follows the variance."""


@cache
def deviations(rate: float) -> float:
    """How far out a Gaussian has this share of its values."""
    return -NormalDist().inv_cdf(rate)


@dataclass(frozen=True)
class Limit:
    """The log of the limit is `centre + spread`. The centre follows the log scores, and the spread
    their deviation. The spread also grows with each alarm and shrinks with each quiet row, in steps
    that balance at the asked-for rate (Robbins and Monro, 1951), whatever the distribution.
    """

    rate: float
    centre: float
    spread: float
    count: int
    """The scores that it rests on."""
    variance: float
    """Of the log scores."""
    slow_variance: float
    """Of their means in batches."""
    least_unit: float = 0.0
    """Where most rows score alike, as with slow sensors or states, any other would be gross."""

    @classmethod
    def of(cls, scores: Floats, rate: float) -> Limit:
        """From normal scores. A quantile that they are too few for is extrapolated."""
        logs, known = np.log(np.maximum(scores, _SMALLEST)), max(rate, 4 / len(scores))
        centre, top = np.quantile(logs, [0.5, 1 - known]).tolist()
        logs = np.minimum(logs, top) - centre
        spread = deviations(rate) * max((top - centre) / deviations(known), float(logs.std()))
        return cls(rate, centre, max(spread, _LEAST_SPREAD), len(logs), *_variances(logs))

    @classmethod
    def assumed(cls, rate: float, centre: float, spread: float, count: int, memory: float) -> Limit:
        """With no scores to go by."""
        variance, spread = (spread / deviations(rate)) ** 2, max(spread, _LEAST_SPREAD)
        return cls(rate, centre, spread, count, variance, variance * memory / (memory + _BATCH))

    @cached_property
    def value(self) -> float:
        return math.exp(self.centre + self.spread)

    @cached_property
    def unit(self) -> float:
        """The spread of a limit of 1%."""
        return max(self.least_unit, self.spread * deviations(0.01) / deviations(self.rate))

    @property
    def memory(self) -> float:
        """The rows that are worth one independent score: about 6 under the default smoothing."""
        share = min(0.55, self.slow_variance / (self.variance + 1e-300))
        return max(2, _BATCH * share / (1 - share))

    @cached_property
    def _span(self) -> float:
        return max(8, self.memory)

    def _above(self, height: float) -> float:
        """The log score at this height. Under a rate below 1%, heights count from the limit."""
        more = min((height - 1) * (unit := self.unit), math.log(_MOST_GROSS / self._span**2))
        return self.centre + max(self.spread, unit) + more

    @cached_property
    def gross(self) -> float:
        return math.exp(self._above(_GROSS))

    @cached_property
    def high(self) -> float:
        return math.exp(self._above(_HIGH))

    def cap(self, smoothing: float) -> float:
        """A little more than the distance that raises an alarm by itself."""
        reach = math.expm1(self.unit)
        return math.exp(self.centre) * (1 + 1.2 * reach / smoothing)

    def evidence(
        self, scores: Floats, high: Flags, so_far: float, quiet_rows: int | None
    ) -> Floats:
        """Page's (1954) cumulative sum at each row, where 1 is enough for an episode to open.

        That takes twice the limit's height for as many rows as make an independent score. Given
        the `quiet_rows` that it takes at least, it is the evidence for closing instead, which a
        `high` row undoes.
        """
        logs, unit = np.log(scores + 1e-300), self.unit
        steps = (logs - (self.centre + max(self.spread, unit))) / (unit * self._span)
        if quiet_rows is None:
            steps[scores > self.gross] = _AT_ONCE
        else:
            most = 1 / (quiet_rows - 0.5)  # or rounding would decide at which row they make 1
            steps = np.minimum((_QUIET - 1) / self._span - steps, most)
            steps[high] = -2
        return _cumulative(steps, so_far)

    def recurrence(self, high: Flags, so_far: float) -> Floats | None:
        """Another such sum, of high rows alone, which quiet rows between them barely wear down.

        None where it is 0 throughout.
        """
        if not (so_far or np.count_nonzero(high)):
            return None
        return _cumulative((high - _HIGH_SHARE) / self._span, so_far)

    def revised(self, scores: Floats) -> Limit:
        """By scores that were judged by this limit, and belong to no episode."""
        n, logs = len(scores), np.log(np.maximum(scores, _SMALLEST)) - self.centre
        centre, variance, slow = self.centre, self.variance, self.slow_variance
        # A faint fault lifts it only by steps.
        most = centre + self.spread + min(max(self.spread, self.unit) / 2, _MOST_RISE)
        weight = min(self.count + n, _KEPT_ALARMS / self.rate)
        excess = int(np.count_nonzero(logs > self.spread)) - self.rate * n
        growth = math.exp(min(_STEP * excess / (self.rate * weight + self.memory), 0.2))
        if n >= _BATCH:
            logs, share = logs.clip(-self.unit, self.unit), min(1, _PACE * n / weight)
            new, new_slow = _variances(logs)
            centre += share * float(logs.sum()) / n
            variance += share * (new - variance)
            slow += share * (new_slow - slow)
            widening = math.sqrt((variance + _SMALLEST) / (self.variance + _SMALLEST))
            growth *= min(widening, _MOST_WIDENING)
        centre = min(centre, most - self.spread)
        spread = max(min(self.spread * growth, most - centre), _LEAST_SPREAD)
        return Limit(self.rate, centre, spread, self.count + n, variance, slow, self.least_unit)

    def aged(self, growth: float) -> Limit:
        """The model has so many times the rows. What its errors add to a score falls as 1 / n."""
        if self.centre <= 0 or growth <= 1:
            return self
        return replace(self, centre=math.log1p(math.expm1(self.centre) / growth))

    def with_margin(self) -> Limit:
        """Higher by about its own error, where nothing will correct it."""
        return replace(self, spread=self.spread * (1 + 1.5 * math.sqrt(self.memory / self.count)))

    def converted(self, rate: float, smoothing: float, was: float) -> Limit:
        """For another rate and smoothing. Smoothing keeps the product of variance and memory."""
        memory = max(self.memory * (smoothing <= was), 2 / was - 1)  # in doubt, the higher limit
        narrowing = math.sqrt(memory / (later := memory + 2 / smoothing - 2 / was))
        spread = math.log1p(math.expm1(self.spread) * narrowing) / deviations(self.rate)
        return self.assumed(
            rate, self.centre, spread * deviations(rate), min(self.count, 1000), later
        )


def _cumulative(steps: Floats, so_far: float) -> Floats:
    sums: Floats = np.add.accumulate(steps)
    return sums - np.minimum(np.minimum.accumulate(sums), -so_far)


def _variances(logs: Floats) -> tuple[float, float]:
    means = logs[len(logs) % _BATCH :].reshape(-1, _BATCH).sum(axis=1) / _BATCH
    return float(logs @ logs) / len(logs), float(means @ means) / len(means)
