"""The moments of a few successive runs of rows, which show how far chance moves the whole.

This is the method of batch means. Rows that are autocorrelated or heavy-tailed make the runs
differ more than their length would suggest.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from stream_pca.rows.arrays import Floats, Indices
from stream_pca.summaries.moments import Moments
from stream_pca.summaries.runs import flattened, paired, pairs
from stream_pca.summaries.weights import Tally

SEGMENTS = 16
LEAST_ROWS = 8
"""Of a segment, so that it is a summary and not a row of the data."""
_MOST_PARTS = 64
_FAINT = 1e-100


class Runs(NamedTuple):
    """Oldest first."""

    origin: Floats
    weights: Floats
    """(runs,)"""
    sums: Floats
    """(runs, ...): `flattened`, about the origin."""

    @classmethod
    def of(cls, moments: Moments) -> Runs:
        sums = flattened(moments.sums, moments.second)
        return cls(moments.origin, np.array([moments.tally.weight]), sums[None])

    @property
    def means(self) -> Floats:
        """(runs, features): of z = row - origin."""
        return self.sums[:, : len(self.origin)] / self.weights[:, None]

    @property
    def squares(self) -> Floats:
        """(runs, features): the mean of z²."""
        return self.sums[:, len(self.origin) : 2 * len(self.origin)] / self.weights[:, None]

    @property
    def scatters(self) -> Floats:
        """(runs, features): the sum of squares about each run's own mean."""
        width = len(self.origin)
        return self.sums[:, width : 2 * width] - self.sums[:, :width] * self.means

    @property
    def products(self) -> Floats:
        """(runs, paired, paired): the mean of z zᵀ among the `paired` features."""
        among, width = paired(len(self.origin)), len(self.origin)
        first, second = pairs(len(among))
        sums = np.hstack([self.sums[:, width + among], self.sums[:, 2 * width :]])
        matrices = np.empty((len(sums), len(among), len(among)))
        matrices[:, first, second] = matrices[:, second, first] = sums / self.weights[:, None]
        return matrices

    def about(self, origin: Floats) -> Runs:
        if origin is self.origin or not (step := self.origin - origin).any():
            return self
        (first, second), shift = pairs(len(step)), np.outer(self.weights, step)
        halfway = self.sums[:, : len(step)] + shift / 2
        moved = halfway[:, first] * step[second] + step[first] * halfway[:, second]
        return Runs(origin, self.weights, self.sums + np.hstack([shift, moved]))

    def carried(self, source: Indices, moments: Moments) -> Runs:
        """For features that are the old ones at `source`, about the same origin, or else new (-1).

        What no run has kept is taken to be alike in all, as in these `moments` of the whole.
        """
        width, whole = len(self.origin), Runs.of(moments)
        sums = np.outer(self.weights / whole.weights, whole.sums)
        kept = {pair: place for place, pair in enumerate(_terms(np.arange(width)))}
        for place, pair in enumerate(_terms(source)):
            if pair in kept:
                sums[:, place] = self.sums[:, kept[pair]]
        return Runs(moments.origin, self.weights, sums)

    def latest(self, weight: float) -> Runs:
        """Those that lie mostly within so much weight of the end."""
        inside = np.cumsum(self.weights[::-1])[::-1] - self.weights / 2 < weight
        return Runs(self.origin, self.weights[inside], self.sums[inside])

    def joined(self, count: int) -> Runs:
        """Neighbours added up, into at most `count` of about equal weight."""
        running = np.cumsum(self.weights)
        groups = (running - self.weights / 2) // (running[-1] / count)
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        return Runs(self.origin, *(np.add.reduceat(each, starts) for each in self[1:]))


def _terms(features: Indices) -> list[tuple[int, ...]]:
    """Which of these features each entry of the `flattened` sums is of."""
    products = np.sort([features[each] for each in pairs(len(features))], axis=0)
    return [*zip(features.tolist(), strict=True), *zip(*products.tolist(), strict=True)]


class Segments(NamedTuple):
    """A stream's runs. The open one is what its moments have gained since the `mark`."""

    parts: tuple[tuple[Runs, float], ...] = ()
    """Each with the `fade` at which it came. They are joined only now and then."""
    fade: float = 1.0
    mark: Runs | None = None
    """The moments at the end of the last run, or None where there were no rows."""
    mark_fade: float = 1.0
    mark_count: float = 0

    def is_due(self, tally: Tally) -> bool:
        """Whether the open run is long enough to end."""
        before = self.mark.weights[0] * self.fade / self.mark_fade if self.mark else 0.0
        enough = tally.total_count - self.mark_count >= LEAST_ROWS
        return enough and tally.weight - before >= tally.weight / SEGMENTS

    def ended(self, moments: Moments) -> Segments:
        """With the open run among the parts, unless it is too short."""
        if moments.tally.total_count - self.mark_count < LEAST_ROWS:
            return self
        run = now = Runs.of(moments)
        if self.mark:
            mark, fade = self.mark.about(now.origin), self.fade / self.mark_fade
            run = Runs(now.origin, now.weights - fade * mark.weights, now.sums - fade * mark.sums)
        return self.plus(run, moments, now)

    def plus(self, runs: Runs | None, moments: Moments, mark: Runs | None = None) -> Segments:
        """With these runs, and a mark at the `moments` that include them."""
        parts, fade = self.parts, self.fade
        if len(parts) >= _MOST_PARTS:
            parts = ((joined, fade),) if (joined := self.runs()) else ()
        parts = (*parts, (runs, fade)) if runs else parts
        return Segments(parts, fade, mark or Runs.of(moments), fade, moments.tally.total_count)

    def merged(self, other: Segments, moments: Moments) -> Segments:
        """Of two streams whose runs have `ended`, and of which these are the joint moments."""
        theirs = ((runs, at * self.fade / other.fade) for runs, at in other.parts)
        return self._replace(parts=(*self.parts, *theirs)).plus(None, moments)

    def scaled(self, factor: float) -> Segments:
        if (fade := self.fade * factor) > _FAINT:
            return Segments(self.parts, fade, *self[2:])
        parts = tuple((runs, at / fade) for runs, at in self.parts if fade > _FAINT * at)
        kept = fade > _FAINT * self.mark_fade
        mark = (self.mark, self.mark_fade / fade) if kept else (None, 1.0)
        return Segments(parts, 1.0, *mark, self.mark_count)

    def runs(self) -> Runs | None:
        """Those that have ended, as at most `SEGMENTS`."""
        if not self.parts:
            return None
        origin = self.parts[-1][0].origin
        moved = [runs.about(origin) for runs, _ in self.parts]
        ages = np.repeat([at for _, at in self.parts], [len(runs.weights) for runs in moved])
        weights = np.concatenate([runs.weights for runs in moved]) * (self.fade / ages)
        sums = np.concatenate([runs.sums for runs in moved]) * (self.fade / ages)[:, None]
        live = weights > _FAINT
        return Runs(origin, weights[live], sums[live]).joined(SEGMENTS) if live.any() else None
