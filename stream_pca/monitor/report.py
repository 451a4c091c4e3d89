"""What the monitor says of a batch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.monitor.distance import Flags
from stream_pca.monitor.episodes import Alarms, Label, Ledger
from stream_pca.rows.arrays import Floats, Indices


class Report:
    """One value for each row of the batch. It unpacks as `scores, alarms`."""

    __slots__ = ("_found", "_ledger", "alarms", "first_row", "limits", "scores")

    def __init__(self, first_row: int, n_rows: int, ledger: Ledger, found: list[Alarms]) -> None:
        self.first_row = first_row
        """How many rows the monitor had been given before these."""
        self.scores: Floats = np.empty(n_rows)
        """About 1 for a typical row, and 0 before there is a model."""
        self.limits: Floats = np.empty(n_rows)
        """Infinite during the warm-up."""
        self.alarms: Flags = np.empty(n_rows, bool)
        """`scores > limits`"""
        self._ledger, self._found = ledger, found

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return iter((self.scores, self.alarms))

    def __repr__(self) -> str:
        return f"<Report of {len(self.scores):,} rows: {self.alarms.sum():,} alarms>"

    @property
    def episode_numbers(self) -> Indices:
        """The episode that each row belongs to; 0 without an alarm."""
        self._ledger.settle()
        numbers = np.zeros(len(self.scores), np.intp)
        for alarms in self._found:
            assert alarms.episodes is not None
            numbers[alarms.places + alarms.first_row - self.first_row] = alarms.episodes
        return numbers

    @property
    def culprits(self) -> list[Label]:
        """For each alarmed row, the feature most to blame for its episode up to that row."""
        self._ledger.settle()
        places = (alarms.culprits for alarms in self._found if alarms.culprits is not None)
        return [self._ledger.labels[place] for some in places for place in some.tolist()]
