"""Noticing a feature that keeps one value for longer than it ever does."""

from __future__ import annotations

import numpy as np

from stream_pca.monitor.distance import Flags
from stream_pca.rows.arrays import Floats, Indices, State

_count = np.count_nonzero  # a third of the cost of `any`

LEAST_PATIENCE = 20
_MARGIN = 5
_LEAST_CHANGES = 50
"""A feature that has changed less often, such as a switch or a set point, may stay as it likes."""


class Repeats:
    """Counts how long each feature has kept its value. A gap neither ends nor adds to a run.

    No distance shows a sensor that sticks near its mean, unless others move with it. Arrays are
    replaced and never changed, so a shallow copy can look ahead.
    """

    def __init__(self, width: int) -> None:
        self._last = np.full(width, np.nan)
        self._none = self._run = self._longest = self._unchanged = np.zeros(width, np.intp)
        self._rows = 0
        self._patience = np.full(width, np.inf)

    def follow(self, rows: Floats, gaps: Flags | None) -> Flags | None:
        """(rows, features): where a feature is stuck. None if nowhere."""
        self._rows += len(rows)
        same, first = rows[1:] == rows[:-1], rows[0] == self._last
        if gaps is None and self._run is self._none and not (_count(same) or _count(first)):
            self._last = rows[-1].copy()
            return None
        held = same.any(axis=0) | first | (self._run > 0)
        columns = np.flatnonzero(held if gaps is None else held | gaps.any(axis=0))
        values = np.vstack((self._last[columns], rows[:, columns])).T.copy()
        runs = self._runs(values, columns)
        self._last = rows[-1].copy()
        self._last[columns] = values[:, -1]
        stuck = runs >= self._patience[columns, None]
        if not stuck.any():
            return None
        flags = np.zeros(rows.shape, bool)
        flags[:, columns] = stuck.T
        return flags

    def _runs(self, values: Floats, columns: Indices) -> Indices:
        """The repeats so far at each row, for (columns, 1 + rows) values; fills their gaps."""
        present = values == values
        if not present.all():
            latest = np.maximum.accumulate(present * np.arange(values.shape[1]), axis=1)
            values[:] = np.take_along_axis(values, latest, axis=1)
        changed = (values[:, 1:] != values[:, :-1]) & present[:, 1:]
        before = self._run[columns, None]
        total = np.cumsum(present[:, 1:] & ~changed, axis=1) + before
        runs: Indices = total - np.maximum.accumulate(total * changed, axis=1)
        ended = np.hstack((before, runs[:, :-1])) * changed
        usual = (ended * (ended < self._patience[columns, None])).max(axis=1)
        run, longest, unchanged = self._none.copy(), self._longest.copy(), self._unchanged.copy()
        run[columns], longest[columns] = runs[:, -1], np.maximum(longest[columns], usual)
        unchanged[columns] += changed.shape[1] - changed.sum(axis=1)
        self._run = run if run.any() else self._none
        self._longest, self._unchanged = longest, unchanged
        return runs

    def judge(self) -> None:
        """From now on, a run far longer than any so far means stuck."""
        patience = np.maximum(LEAST_PATIENCE, _MARGIN * (self._longest + 1))
        self._patience = np.where(self._rows - self._unchanged >= _LEAST_CHANGES, patience, np.inf)

    def state(self) -> State:
        return {name[1:]: value for name, value in vars(self).items()}

    def restore(self, state: State) -> None:
        vars(self).update({f"_{name}": value for name, value in state.items()})
