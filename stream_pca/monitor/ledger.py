"""Gathering the alarms of an episode into its explanation, and keeping those that are over."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, field

import numpy as np

from stream_pca.monitor.distance import Distance
from stream_pca.monitor.episodes import Episode, Finding, foremost, moment
from stream_pca.monitor.scoring import Verdict
from stream_pca.rows.arrays import Floats, Indices
from stream_pca.rows.tables import Names

LATEST_KEPT, GRAVEST_KEPT = 10_000, 100
_CULPRITS = 3
_FADED = 0.25
"""An alarm that leaves more evidence than this for closing is taken for chance."""


@dataclass
class Case:
    """The alarms of an episode, or of what may become one."""

    start: int
    start_time: float | None
    sums: Floats
    """(6, features), by row: the blame; that of being stuck, and silent; and weighted by the
    row's distance, the values, their centres and their squared differences."""
    weight: float = 0.0
    squared_weight: float = 0.0
    peak: float = 0.0
    end: int = 0
    end_time: float | None = None
    opened: int | None = None
    last: Floats | None = None
    """The values of the last alarm."""

    def add(self, verdict: Verdict, first: int) -> Indices:
        """Take in the verdict's alarms from this one on. Returns the culprit up to each."""
        seen, centres = verdict.seen[first:], verdict.centres[first:]
        scores, blame = verdict.scores[verdict.places[first:]], verdict.blame()[first:]
        if verdict.gaps is not None:  # they were filled from the faulty value too
            unknown = verdict.gaps[first:] | (blame == blame.max(axis=1, keepdims=True))
            mended = centres + verdict.distance.filled(np.where(unknown, np.nan, seen - centres))
            seen = np.where(verdict.gaps[first:], mended, seen)
        so_far = self.sums[0] + blame.cumsum(axis=0)
        marks = (
            np.zeros_like(self.sums[:2])
            if verdict.extra is None
            else verdict.extra[:2, first:].sum(1)
        )
        weights = blame.max(axis=1).clip(1e-6, 1e12)
        moments = [weights @ part for part in (seen, centres, (seen - centres) ** 2)]
        self.sums = np.vstack((so_far[-1], self.sums[1:] + np.vstack((marks, moments))))
        self.weight, self.last = self.weight + weights.sum(), seen[-1].copy()
        self.squared_weight += float(weights @ weights)
        self.peak = max(self.peak, float(scores.max()))
        return np.asarray(so_far.argmax(axis=1))

    def findings(self, distance: Distance, names: Names | None) -> tuple[Finding, ...]:
        assert self.last is not None
        blame, (seen, centres, squares) = self.sums[0], self.sums[3:] / self.weight
        direct, notable = distance.evidence((seen - centres)[None])[0], 1 / 4
        if 2 * direct.max() > self.squared_weight / self.weight:  # the mean row tells it all
            blame, notable = _isolated(seen - centres, direct, distance), 1 / 100
        order, blame = np.argsort(-blame, kind="stable")[:_CULPRITS].tolist(), blame.clip(0)
        blamed = order[:1] + [place for place in order[1:] if blame[place] > notable * blame.max()]
        apart = seen - centres
        variances, apart[blamed] = squares - apart**2, np.nan
        expected, found = centres + distance.filled(apart[None])[0], []
        for place in blamed:
            value, off = float(seen[place]), seen[place] - expected[place]
            direction = "rose" if off > 0 else "fell"
            if 2 * self.sums[2, place] > blame[place]:
                direction = "silent"
            elif 2 * self.sums[1, place] > blame[place]:
                direction, value = "stuck", float(self.last[place])
            elif 4 * off**2 < variances[place] - distance.variances[place]:
                direction = "swung"
            share = float(blame[place] / (blame.sum() + 1e-300))
            values = None if direction == "silent" else value, float(expected[place])
            found.append(Finding(names[place] if names else place, share, direction, *values))
        return tuple(found)


@dataclass
class Ledger:
    over: list[Episode] = field(default_factory=list)
    count: int = 0
    case: Case | None = None

    def add(self, verdict: Verdict, first_row: int, times: Floats | None) -> Indices | None:
        """The culprit up to each of the verdict's last alarms that an episode has, if any.

        An episode has the alarm at which it opens, and those until it closes.
        """
        places, evidence, first = verdict.places, verdict.evidence, 0
        if not verdict.within:
            if evidence[-1] <= 0:
                self.case = None
                return None
            if len(calm := (evidence <= 0).nonzero()[0]):
                self.case, first = None, int(places.searchsorted(calm[-1]))
        if first == len(places):
            return None
        start = int(places[first])
        sums = np.zeros((6, verdict.seen.shape[1]))
        case = self.case = self.case or Case(first_row + start, _at(times, start), sums)
        culprits = case.add(verdict, first)
        if len(telling := places[evidence[places] < _FADED] if verdict.within else places):
            case.end, case.end_time = first_row + int(telling[-1]), _at(times, telling[-1])
        if verdict.within:
            return culprits
        if evidence[-1] < 1:
            return None
        case.opened, self.count = case.end, self.count + 1
        return culprits[-1:]

    def current(self, distance: Distance, names: Names | None, *, ongoing: bool) -> list[Episode]:
        """The episode that is open, if one is."""
        if (case := self.case) is None or case.opened is None:
            return []
        rows, findings = (case.start, case.opened, case.end), case.findings(distance, names)
        times = moment(case.start_time), moment(case.end_time)
        return [Episode(self.count, *rows, case.peak, findings, ongoing, *times)]

    def close(self, distance: Distance, names: Names | None) -> None:
        self.over += self.current(distance, names, ongoing=False)
        self.case = None

    def kept(self) -> list[Episode]:
        """The latest, and the gravest of the others."""
        gravest = foremost(self.over[:-LATEST_KEPT], GRAVEST_KEPT)
        return sorted(gravest, key=lambda episode: episode.number) + self.over[-LATEST_KEPT:]

    def since(self, number: int) -> list[Episode]:
        return self.over[bisect_left(self.over, number, key=lambda episode: episode.number) :]


def _isolated(apart: Floats, direct: Floats, distance: Distance) -> Floats:
    """The evidence against the few features that explain a row, each with the others mended.

    Two faults cast blame on their neighbours, which this takes off again.
    """
    places, mended = np.arange(len(apart)), direct == direct.max()
    least = max(direct.max() / 100, 9 / distance.freedom)
    for _ in range(2 * _CULPRITS):
        if (left := distance.evidence_besides(apart, mended)).max() > least:
            mended = mended | (left == left.max())
    if mended.sum() == 1:  # between near copies, nothing else can decide
        return np.where(direct > 0.9 * direct.max(), direct, 0)
    own = np.zeros(len(apart))
    for place in places[mended]:
        own[place] = distance.evidence_besides(apart, mended & (places != place))[place]
    return own * (own > least) if own.max() > least else direct


def _at(times: Floats | None, place: int) -> float | None:
    return None if times is None else float(times[place])
