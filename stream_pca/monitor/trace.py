"""A monitor's scores and limits over any number of rows, in a bounded space."""

from __future__ import annotations

from collections.abc import Sized
from dataclasses import dataclass, field

import numpy as np

from stream_pca.monitor.report import Report
from stream_pca.rows.arrays import Floats, Indices

_MOST_POINTS = 6000


@dataclass
class Trace:
    """For each `step` rows, the one that stood highest against its limit, so no alarm is hidden."""

    step: int = 1
    rows: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    scores: Floats = field(default_factory=lambda: np.empty(0))
    limits: Floats = field(default_factory=lambda: np.empty(0))
    times: Floats | None = None
    """NaN where a row had none."""

    def add(self, report: Report) -> None:
        rows = np.append(self.rows, report.row_numbers)
        scores = np.append(self.scores, report.scores)
        limits = np.append(self.limits, report.limits)
        times = np.append(_or_gaps(self.times, self.rows), _or_gaps(report.times, report.scores))
        while len(rows) and rows[-1] - rows[0] >= self.step * _MOST_POINTS:
            self.step *= 2
        if self.step > 1:
            heights = scores / np.where(np.isinf(limits), 1e100, limits)
            firsts = np.flatnonzero(np.diff(rows // self.step, prepend=-1))
            highest = np.maximum.reduceat(heights, firsts)
            tops = np.flatnonzero(heights == np.repeat(highest, np.diff(firsts, append=len(rows))))
            kept = tops[np.searchsorted(tops, firsts)]
            rows, scores, limits, times = rows[kept], scores[kept], limits[kept], times[kept]
        self.rows, self.scores, self.limits, self.times = rows, scores, limits, times


def _or_gaps(times: Floats | None, like: Sized) -> Floats:
    return np.full(len(like), np.nan) if times is None else times
