"""What the monitor says of a batch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.monitor.distance import Flags
from stream_pca.monitor.drift import Drift
from stream_pca.monitor.episodes import Episode, Label
from stream_pca.monitor.scoring import Verdict
from stream_pca.rows.arrays import Floats, Indices
from stream_pca.rows.tables import Names


class RowResults:
    """One value for each row of a batch. It unpacks as `scores, alarms`."""

    def __init__(self, n_rows: int) -> None:
        self.scores: Floats = np.empty(n_rows)
        """About 1 for a typical row, and 0 before there is a model."""
        self.limits: Floats = np.empty(n_rows)
        """Infinite during the warm-up."""
        self.alarms: Flags = np.zeros(n_rows, bool)
        """`scores > limits`"""
        self.episode_numbers: Indices = np.zeros(n_rows, np.intp)
        """For an alarm, the episode that is open at it; else 0."""
        self.times: Floats | None = None
        """Seconds since the epoch, if times were given."""

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return iter((self.scores, self.alarms))

    def __repr__(self) -> str:
        return f"<Report of {len(self.scores):,} rows: {self.alarms.sum():,} alarms>"


class Report(RowResults):
    def __init__(self, first_row: int, n_rows: int) -> None:
        super().__init__(n_rows)
        self.first_row = first_row
        """How many rows the monitor had been given before these."""
        self.opened: list[Episode] = []
        """The episodes that opened in this batch, each as it stood at that row."""
        self.drifts: list[Drift] = []
        """The drift that was first reported in this batch, as it stood then."""
        self._alarmed: list[tuple[Verdict, Indices | None, Names | None]] = []

    @property
    def row_numbers(self) -> Indices:
        return np.arange(self.first_row, self.first_row + len(self.scores))

    def note(self, verdict: Verdict, culprits: Indices | None, names: Names | None) -> None:
        """More alarms, of which the last have these culprits. The others' are found on demand."""
        self._alarmed.append((verdict, culprits, names))

    def _places(self) -> Iterator[tuple[Verdict, Indices, Names | None]]:
        for verdict, known, names in self._alarmed:
            places = verdict.blame().argmax(axis=1)
            if known is not None:
                places[-len(known) :] = known
            yield verdict, places, names

    @property
    def culprits(self) -> list[Label]:
        """For each alarm, the feature most to blame: for its episode so far, or else for itself."""
        return [
            names[place] if names else place
            for _, places, names in self._places()
            for place in places.tolist()
        ]

    @property
    def values(self) -> Floats:
        """(2, alarms): each culprit's value, NaN if it gave none, and what was expected of it."""
        parts = [np.empty((2, 0))]
        for verdict, places, _ in self._places():
            cells, apart = (np.arange(len(places)), places), verdict.seen - verdict.centres
            apart[cells] = np.nan
            if verdict.gaps is not None:
                apart[verdict.gaps] = np.nan
            seen, expected = verdict.seen[cells], verdict.centres + verdict.distance.filled(apart)
            if verdict.gaps is not None:
                seen[verdict.gaps[cells]] = np.nan
            parts.append(np.array([seen, expected[cells]]))
        return np.hstack(parts)
