"""What the monitors of many keys say of a batch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.keyed.silence import Silence
from stream_pca.monitor.distance import Flags
from stream_pca.monitor.drift import Drift
from stream_pca.monitor.episodes import Episode, Label
from stream_pca.monitor.report import Report
from stream_pca.monitor.watching import Monitor
from stream_pca.rows.arrays import Floats, Indices


class Part(NamedTuple):
    key: Any
    monitor: Monitor
    places: Indices
    """Of its rows in the batch."""
    report: Report


class KeyedReport:
    """As a monitor's report, in the order of the batch. It unpacks as `scores, alarms`."""

    def __init__(
        self, parts: Sequence[Part], silences: Sequence[Silence], times: Floats | None
    ) -> None:
        self.parts, self.silences, self.times = parts, silences, times
        self._order = np.concatenate([np.empty(0, np.intp), *(part.places for part in parts)])
        self.scores: Floats = self._gathered("scores", float)
        self.alarms: Flags = self._gathered("alarms", bool)

    def _gathered(self, name: str, kind: Any) -> NDArray[Any]:
        values = np.empty(len(self._order), kind)
        if self.parts:
            values[self._order] = np.concatenate([getattr(p.report, name) for p in self.parts])
        return values

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return iter((self.scores, self.alarms))

    def __repr__(self) -> str:
        rows, keys, alarms = len(self.scores), len(self.parts), self.alarms.sum()
        return f"<Report of {rows:,} rows of {keys:,} keys: {alarms:,} alarms>"

    @property
    def limits(self) -> Floats:
        return self._gathered("limits", float)

    @property
    def episode_numbers(self) -> Indices:
        return self._gathered("episode_numbers", np.intp)

    @property
    def row_numbers(self) -> Indices:
        """Among the rows of each one's key."""
        return self._gathered("row_numbers", np.intp)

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
        return np.argsort(self._order[self.alarms[self._order]])

    @property
    def culprits(self) -> list[Label]:
        culprits = [culprit for part in self.parts for culprit in part.report.culprits]
        return [culprits[place] for place in self._alarm_order.tolist()]

    @property
    def values(self) -> Floats:
        alarmed = (part.report.values for part in self.parts if part.report.alarms.any())
        return np.hstack([np.empty((2, 0)), *alarmed])[:, self._alarm_order]
