"""Gathering the alarms of an episode into findings: which features did what."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stream_pca.monitor.distance import Distance, Flags
from stream_pca.monitor.episodes import Finding
from stream_pca.monitor.scoring import Verdict
from stream_pca.rows.arrays import Floats, Indices
from stream_pca.rows.tables import Names

_CULPRITS = 3
_WILD = 10
"""Standard deviations beyond which a row has no more say, and a value counts by its logarithm."""
_DOUBTFUL = 2
"""Where more have failed than are named, a feature so many deviations out is no guide to others."""
_IN_ONE_ROW, _IN_MANY = 16, 9
"""A feature conflicts with the others at this square of its deviations from what they expect."""
_FEW_ROWS = 3.5
"""A wild feature with less say than so many rows had a spike, and no lasting fault."""


@dataclass
class Diagnosis:
    """The alarms of an episode, or of what may become one."""

    start: int
    start_time: float | None
    sums: Floats
    """(6, features), by row: the blame; that of being stuck, and silent; and weighted by the
    row's say, the tamed values, their centres and their squared differences."""
    weight: float = 0.0
    squared_weight: float = 0.0
    """The rows' largest evidence once tamed, weighted likewise."""
    peak: float = 0.0
    end: int = 0
    end_time: float | None = None
    opened: int | None = None
    last: Floats | None = None
    """The value at which each feature last stuck, or else its wildest."""
    known: Flags | bool = False
    """The features at fault in an episode that this one cut short. They have half a say."""

    def add(self, verdict: Verdict, first: int) -> Indices:
        """Take in the verdict's alarms from this one on. Returns the culprit up to each."""
        seen, centres, distance = verdict.seen[first:], verdict.centres[first:], verdict.distance
        most, evidence = _full_say(distance), distance.blame(seen - centres)
        if np.any(self.known):
            fresh = distance.blame(distance.mended(seen - centres, self.known))
            evidence = np.where(self.known, evidence.clip(0, most / 2), fresh)
        if verdict.gaps is not None:  # they were filled from the faulty value too
            blame = verdict.blame()[first:]
            unknown = verdict.gaps[first:] | (blame == blame.max(axis=1, keepdims=True))
            mended = centres + distance.mended(seen - centres, unknown)
            seen = np.where(verdict.gaps[first:], mended, seen)
        sizes, marks = evidence.max(axis=1), np.zeros((3, 1, 1))
        blame = evidence * (most / np.maximum(most, sizes))[:, None] - 1 / distance.freedom
        if verdict.extra is not None:
            marks = np.minimum(verdict.extra[:, first:], np.where(self.known, most / 2, most))
        weights = np.where(self.known, 0, blame + marks[2]).max(axis=1).clip(1e-6, most) ** 2
        so_far = self.sums[0] + (blame + marks.sum(axis=0)).cumsum(axis=0)
        if ((apart := _tamed(seen - centres, distance)) != seen - centres).any():
            sizes = distance.evidence(apart).max(axis=1)
        self._keep_telling(seen, marks[0] > 0, distance)
        moments = [weights @ part for part in (centres + apart, centres, apart**2)]
        self.sums = np.vstack(
            (so_far[-1], self.sums[1:3] + marks[:2].sum(1), self.sums[3:] + moments)
        )
        self.weight += float(weights.sum())
        self.squared_weight += float(weights @ sizes)
        self.peak = max(self.peak, float(verdict.scores[verdict.places[first:]].max()))
        return np.asarray(so_far.argmax(axis=1))

    def _keep_telling(self, seen: Floats, stuck: Flags, distance: Distance) -> None:
        values = np.vstack((seen[0] if self.last is None else self.last, seen))
        stuck = np.vstack((self.sums[1] > 0, np.broadcast_to(stuck, seen.shape)))
        ranks = np.where(stuck, np.inf, abs(values - distance.mean))
        self.last = values[-1 - ranks[::-1].argmax(axis=0), np.arange(seen.shape[1])]

    def findings(self, distance: Distance, names: Names | None) -> tuple[Finding, ...]:
        assert self.last is not None
        seen, centres, squares = self.sums[3:] / self.weight
        apart, units = seen - centres, _units(distance)
        wild = abs(self.last - centres) > _WILD * np.maximum(units, distance.deviations)
        spiked = wild & (self.sums[0] < _FEW_ROWS * _full_say(distance))
        blame, blamed = self._blamed(apart, spiked, distance)
        unsound = wild | np.isin(np.arange(len(apart)), blamed)
        if distance.evidence_besides(apart, unsound).max() > _IN_ONE_ROW / distance.freedom:
            unsound |= abs(apart) > _DOUBTFUL * units
        expected = centres + distance.mended(apart[None], unsound)[0]
        values = np.where(spiked, self.last, centres + _untamed(apart, distance))
        swings, found = squares - apart**2 - distance.variances, []
        for place in blamed:
            value, (own, stuck, silent) = float(values[place]), self.sums[:3, place]
            direction = "rose" if value > expected[place] else "fell"
            if silent > max(0, own / 3):
                direction = "silent"
            elif stuck > max(0, own / 3):
                direction, value = "stuck", float(self.last[place])
            elif not spiked[place] and 4 * (seen[place] - expected[place]) ** 2 < swings[place]:
                direction = "swung"
            share = float(blame[place] / (blame.sum() + 1e-300))
            told = None if direction == "silent" else value, float(expected[place])
            found.append(Finding(names[place] if names else place, share, direction, *told))
        return tuple(found)

    def _blamed(self, apart: Floats, spiked: Flags, distance: Distance) -> tuple[Floats, list[int]]:
        """(each feature's blame, those to name)

        Values and habits are judged apart, so that a fault of one kind hides none of the other.
        """
        habits = self.sums[1:3].sum(axis=0)
        blame, notable = (self.sums[0] - habits).clip(0), 1 / 4
        direct = distance.evidence(apart[None])[0]
        lasting = 2 * direct.max() > self.squared_weight / self.weight  # the mean row tells it all
        if lasting and not np.any(self.known):
            brief = self.sums[0].max() < _FEW_ROWS * _full_say(distance)
            isolated = _isolated(apart, direct, _IN_ONE_ROW if brief else _IN_MANY, distance)
            varies, notable = distance.variances > 0, 1 / 100
            isolated *= (blame * varies).max() / (isolated.max() + 1e-300)
            blame = np.where(varies, isolated, blame)
        named = blame > max(notable * blame.max(), habits.max() / 20)
        named |= spiked | (habits > 0)
        if np.any(self.known):  # however long they last, they hide no newcomer
            named[np.where(self.known, -1, blame + habits).argmax()] = True
        blame = np.maximum(blame + habits, spiked * self.sums[0])
        first, *others = np.argsort(-blame, kind="stable").tolist()
        return blame, [first, *(place for place in others if named[place])][:_CULPRITS]


def _full_say(distance: Distance) -> float:
    return _WILD**2 / distance.freedom


def _units(distance: Distance) -> Floats:
    """Standard deviations. A constant has none, and no value of it is wild."""
    return np.where(distance.variances > 0, np.sqrt(distance.variances), 1e300)


def _tamed(apart: Floats, distance: Distance) -> Floats:
    """So that a few wild values move a mean little, and one that lasts can be had back."""
    edge = _WILD * _units(distance)
    if not (wild := abs(apart) > edge).any():
        return apart
    beyond = np.log(np.maximum(abs(apart), edge)) - np.log(edge)
    return np.where(wild, np.copysign(edge * (1 + beyond), apart), apart)


def _untamed(apart: Floats, distance: Distance) -> Floats:
    edge = _WILD * _units(distance)
    beyond = np.exp(np.minimum(abs(apart) / edge - 1, 700))
    return np.where(beyond > 1, np.copysign(edge * beyond, apart), apart)


def _isolated(apart: Floats, direct: Floats, conflict: float, distance: Distance) -> Floats:
    """The evidence against the few features that explain a row, each with the others mended.

    Two faults cast blame on their neighbours, which this takes off again.
    """
    places, astray = np.arange(len(apart)), distance.astray(apart) & (direct > 0)
    mended = astray if 0 < astray.sum() <= 2 * _CULPRITS else direct == direct.max()
    least = max(direct.max() / 100, conflict / distance.freedom)
    for _ in range(2 * _CULPRITS):
        if (left := distance.evidence_besides(apart, mended)).max() > least:
            mended = mended | (left == left.max())
    if mended.sum() == 1:  # between near copies, nothing else can decide
        return np.where(direct > 0.9 * direct.max(), direct, 0)
    own = np.zeros(len(apart))
    for place in places[mended]:
        own[place] = distance.evidence_besides(apart, mended & (places != place))[place]
    return own * (own > least) if own.max() > least else direct
