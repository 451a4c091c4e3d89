"""Which alarms belong to an episode, and the episodes that are over."""

from __future__ import annotations

from bisect import bisect_left
from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np

from stream_pca.monitor.diagnosis import Diagnosis
from stream_pca.monitor.distance import Distance
from stream_pca.monitor.episodes import Episode, foremost, moment
from stream_pca.monitor.scoring import Verdict
from stream_pca.rows.arrays import Floats, Indices
from stream_pca.rows.tables import Names

LATEST_KEPT, GRAVEST_KEPT = 10_000, 100
_FADED = 0.25
"""An alarm that leaves more evidence than this for closing is taken for chance."""
_OWN = 0.45
"""A run of alarms is a fault by itself with this much of the evidence for opening, and of the
blame on its culprit. It is under half, since an earlier spike may have as much say as it has."""


@dataclass
class EpisodeLog:
    over: list[Episode] = field(default_factory=list)
    count: int = 0
    case: Diagnosis | None = None
    run: Diagnosis | None = None
    """Until the case opens: its latest run of alarms alone."""

    def add(self, verdict: Verdict, first_row: int, times: Floats | None) -> Indices | None:
        """The culprit up to each of the verdict's last alarms that an episode has, if any.

        An episode has the alarm at which it opens, and those until it closes.
        """
        if verdict.within:
            self.case, culprits = _grown(self.case, verdict, 0, first_row, times)
            return culprits
        if verdict.evidence[-1] <= 0:
            self.case = self.run = None
            return None
        first, latest = (_since_calm(verdict, sums) for sums in (verdict.evidence, verdict.running))
        calm, paused = verdict.evidence.min() <= 0, verdict.running.min() <= 0
        case, run = None if calm else self.case, None if paused else self.run
        self.run, own = _grown(run, verdict, latest, first_row, times)
        if case is None and run is None and first == latest:
            self.case, culprits = copy(self.run), own
        else:
            self.case, culprits = _grown(case, verdict, first, first_row, times)
        if verdict.evidence[-1] < 1:
            return None
        assert self.case is not None
        if (run := self.run) and verdict.running[-1] >= _OWN:
            blame = run.sums[0]
            if blame.max() >= _OWN * self.case.sums[0, blame.argmax()]:
                self.case, culprits = run, own
        assert culprits is not None
        self.case.opened, self.count, self.run = self.case.end, self.count + 1, None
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
        self.case = self.run = None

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


def _since_calm(verdict: Verdict, evidence: Floats) -> int:
    """The first of its alarms since this evidence last ran out."""
    calm = (evidence <= 0).nonzero()[0]
    return int(verdict.places.searchsorted(calm[-1], "right")) if len(calm) else 0


def _grown(
    case: Diagnosis | None, verdict: Verdict, first: int, first_row: int, times: Floats | None
) -> tuple[Diagnosis | None, Indices | None]:
    """(the case with the verdict's alarms from this one on, the culprit up to each)"""
    if not len(places := verdict.places[first:]):
        return case, None
    start, sums = int(places[0]), np.zeros((6, verdict.seen.shape[1]))
    case = case or Diagnosis(first_row + start, _at(times, start), sums)
    if verdict.known is not None:
        case.known = verdict.known
    if len(telling := places[verdict.evidence[places] < _FADED] if verdict.within else places):
        case.end, case.end_time = first_row + int(telling[-1]), _at(times, telling[-1])
    return case, case.add(verdict, first)


def _at(times: Floats | None, place: int) -> float | None:
    return None if times is None else float(times[place])
