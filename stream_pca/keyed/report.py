"""What the monitors of many keys say of a batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_pca.keyed.silence import Silence
from stream_pca.monitor.drift import Drift
from stream_pca.monitor.episodes import Episode, Label
from stream_pca.monitor.report import Report, RowResults
from stream_pca.monitor.watching import Monitor
from stream_pca.rows.arrays import Floats, Indices
from stream_pca_connectors.protocol import Batch


class Part(NamedTuple):
    key: Any
    monitor: Monitor
    places: Indices
    """In the batch, of the report's last rows. Any others were quiet ones of earlier batches."""
    report: Report

    def locate(self, batch: Batch, row: int) -> str:
        """Where a row of the report came from."""
        return batch.locate(int(self.places[row - len(self.report.scores)]))


class KeyedReport(RowResults):
    """As a monitor's report, in the order of the batch."""

    def __init__(self, n_rows: int, times: Floats | None) -> None:
        super().__init__(n_rows)
        self.row_numbers: Indices = np.empty(n_rows, np.intp)
        """Among the rows of each one's key."""
        self.times = times
        self.parts: list[Part] = []
        """Of the keys that had more than quiet rows, and perhaps of others."""
        self.silences: Sequence[Silence] = ()
        self.retired: Sequence[tuple[Any, Episode]] = ()
        """The episodes that ended because their keys were retired."""

    def add(self, part: Part) -> None:
        self.parts.append(part)
        for name in ("scores", "limits", "alarms", "episode_numbers", "row_numbers"):
            getattr(self, name)[part.places] = getattr(part.report, name)[-len(part.places) :]

    @property
    def opened(self) -> list[tuple[Any, Episode]]:
        """(key, episode) of those that opened in this batch, silences too."""
        own = [(part.key, episode) for part in self.parts for episode in part.report.opened]
        return own + [(key, episode) for _, key, episode in self.silences if episode.ongoing]

    @property
    def drifts(self) -> list[tuple[Any, Drift]]:
        return [(part.key, drift) for part in self.parts for drift in part.report.drifts]

    @property
    def _alarm_order(self) -> Indices:
        places = np.concatenate([np.empty(0, np.intp), *(part.places for part in self.parts)])
        return np.argsort(places[self.alarms[places]])

    @property
    def culprits(self) -> list[Label]:
        alarmed = (part.report for part in self.parts if self.alarms[part.places].any())
        culprits = [culprit for report in alarmed for culprit in report.culprits]
        return [culprits[place] for place in self._alarm_order.tolist()]

    @property
    def values(self) -> Floats:
        alarmed = (part.report.values for part in self.parts if self.alarms[part.places].any())
        return np.hstack([np.empty((2, 0)), *alarmed])[:, self._alarm_order]
