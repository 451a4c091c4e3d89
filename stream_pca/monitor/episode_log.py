"""Which alarms belong to an episode, and the episodes that are over."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, field, replace

import numpy as np

from stream_pca.monitor.diagnosis import Diagnosis
from stream_pca.monitor.distance import Distance
from stream_pca.monitor.episodes import Episode, foremost, moment
from stream_pca.monitor.limit import AT_ONCE
from stream_pca.monitor.scoring import Verdict
from stream_pca.rows.arrays import Floats, Indices
from stream_pca.rows.tables import Names

LATEST_KEPT, GRAVEST_KEPT = 10_000, 100
_FADED = 0.25
"""An alarm that leaves more evidence than this for closing is taken for chance."""


@dataclass
class EpisodeLog:
    over: list[Episode] = field(default_factory=list)
    count: int = 0
    case: Diagnosis | None = None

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
            if abs(evidence[-1] - AT_ONCE) < 1e-9:  # nothing led up to this row
                self.case, first = None, len(places) - 1
        if first == len(places):
            return None
        start = int(places[first])
        sums = np.zeros((6, verdict.seen.shape[1]))
        case = self.case = self.case or Diagnosis(first_row + start, _at(times, start), sums)
        if verdict.known is not None:
            case.known = verdict.known
        culprits = case.add(verdict, first)
        if len(telling := places[evidence[places] < _FADED] if verdict.within else places):
            case.end, case.end_time = first_row + int(telling[-1]), _at(times, telling[-1])
        if verdict.within:
            return culprits
        if evidence[-1] < 1:
            return None
        case.opened, self.count = case.end, self.count + 1
        return culprits[-1:]

    def current(self, distance: Distance, names: Names | None) -> list[Episode]:
        """The episode that is open, if one is."""
        if (case := self.case) is None or case.opened is None:
            return []
        rows, findings = (case.start, case.opened, case.end), case.findings(distance, names)
        times = moment(case.start_time), moment(case.end_time)
        return [Episode(self.count, *rows, case.peak, findings, True, *times)]

    def close(self, distance: Distance, names: Names | None) -> None:
        self.over += [replace(e, ongoing=False) for e in self.current(distance, names)]
        self.case = None

    def kept(self) -> list[Episode]:
        """The latest, and the gravest of the others."""
        gravest = foremost(self.over[:-LATEST_KEPT], GRAVEST_KEPT)
        return sorted(gravest, key=lambda episode: episode.number) + self.over[-LATEST_KEPT:]

    def trim(self) -> None:
        """Seldom, since it sorts them."""
        if len(self.over) > 2 * (LATEST_KEPT + GRAVEST_KEPT):
            self.over = self.kept()

    def since(self, number: int) -> list[Episode]:
        return self.over[bisect_left(self.over, number, key=lambda episode: episode.number) :]


def _at(times: Floats | None, place: int) -> float | None:
    return None if times is None else float(times[place])
