"""Scoring rows as if they came next, with nothing learned or remembered."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stream_pca.monitor.intake import as_scored, checked, rows_at_once
from stream_pca.monitor.report import Report
from stream_pca.monitor.scoring import Scorer
from stream_pca.options import Options
from stream_pca.rows.block import Block
from stream_pca.rows.features import Features
from stream_pca.rows.tables import Table


@dataclass(frozen=True)
class Judge:
    """A monitor at one moment. Any thread may use it."""

    scorer: Scorer
    features: Features
    options: Options
    warming_up: bool

    @property
    def limit(self) -> float:
        return np.inf if self.warming_up else self.scorer.limit.value

    def report(self, table: Table) -> Report:
        rows, sound = checked(table, self.options, self.features)
        block, most, scorer, done = Block(rows), rows_at_once(rows), self.scorer, 0
        report = Report(0, len(block))
        report.limits[:] = self.limit
        while done < len(block):
            part = as_scored(block[done : done + most].rows, self.options, sound=sound)
            scorer, verdict = scorer.after(part, sound=sound)
            if len(verdict.places) and not self.warming_up:
                report.alarms[done + verdict.places] = True
                report.note(verdict, None, self.features.names)
            report.scores[done : (done := done + len(verdict.scores))] = verdict.scores
        return report
