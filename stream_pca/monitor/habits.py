"""Noticing a feature that keeps one value, or gives none, for far longer than it ever does."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stream_pca.monitor.distance import FEW_VALUES, Flags
from stream_pca.rows.arrays import Floats, Indices, Rows

_count = np.count_nonzero  # a third of the cost of `any`

_LEAST_PATIENCE, _MARGIN = 20, 5
_LEAST_ENDED = np.array([[50], [3]])
"""A feature that has changed less often, such as a switch or a set point, may stay as it likes.
One that has given fewer values may be silent."""
_ALARMING = np.array([[np.inf], [100]])
"""The rows for which an overdue run alarms. Silence spoils no score, so it is only told of."""


@dataclass
class Habits:
    """Counts runs of two kinds, each (2, features): of repeats, and of gaps.

    No distance shows a sensor that sticks near its mean, or one that has died. Arrays are replaced
    and never changed, so a shallow copy can look ahead.
    """

    last: Floats
    runs: Indices
    longest: Indices
    unended: Indices
    """Of all the `rows`, those that ended no run."""
    patience: Floats
    rows: int = 0
    n_steps: Indices | int = 0
    """The changes that ended a run of repeats."""
    log_steps: Floats | float = 0.0
    """The sum of the logs of their sizes."""

    @classmethod
    def of(cls, width: int) -> Habits:
        none = np.zeros((2, width), np.intp)
        return cls(np.full(width, np.nan), none, none, none, np.full((2, width), np.inf))

    def follow(self, rows: Floats, gaps: Flags | None, *, normal: bool = True) -> Flags | None:
        """(2, rows, features): where a feature is stuck, and where silent. None if nowhere.

        Only `normal` rows show its steps.
        """
        self.rows += len(rows)
        same, first, before = rows[1:] == rows[:-1], rows[0] == self.last, self.last
        self.last = rows[-1].copy()
        if gaps is None and not (_count(same) or _count(first) or _count(self.runs)):
            return None
        odd = same.any(axis=0) | first | self.runs.any(axis=0)
        columns = np.flatnonzero(odd if gaps is None else odd | gaps.any(axis=0))
        values = np.vstack((before[columns], rows[:, columns])).T.copy()
        present = values == values
        if not present.all():  # a gap neither ends nor adds to a run of repeats
            latest = np.maximum.accumulate(present * np.arange(values.shape[1]), axis=1)
            values = np.take_along_axis(values, latest, axis=1)
        self.last[columns], present = values[:, -1], present[:, 1:]
        changed = (values[:, 1:] != values[:, :-1]) & present
        ends, so_far = np.array([changed, present]), self.runs[:, columns, None]
        total = np.cumsum([present & ~changed, ~present], axis=2) + so_far
        runs = total - np.maximum.accumulate(total * ends, axis=2)
        ended = np.dstack((so_far, runs[..., :-1])) * ends
        patience = self.patience[:, columns, None]
        ended *= ~np.isnan(values[:, :-1])  # the wait for a first value says nothing of the pace
        if normal and len(which := (after_repeats := ended[0].nonzero())[0]):
            self._note_steps(columns[which], np.diff(values)[after_repeats])
        # A run that was overdue only doubles the patience, so it must recur to become a habit.
        taught = np.where(ended < patience, ended, 2 * patience / _MARGIN).max(axis=2)
        usual = np.maximum(self.longest[:, columns], taught)
        self.runs, self.longest, self.unended = self.runs * 0, +self.longest, +self.unended
        self.runs[:, columns], self.longest[:, columns] = runs[..., -1], usual
        self.unended[:, columns] += len(rows) - ends.sum(axis=2)
        if not (overdue := (runs >= patience) & (runs < patience + _ALARMING[..., None])).any():
            return None
        flags = np.zeros((2, *rows.shape), bool)
        flags[..., columns] = overdue.mT
        return flags

    @property
    def alarming(self) -> Flags:
        """(2, features): those that are stuck now, and those that have just fallen silent."""
        return np.asarray((self.runs >= self.patience) & (self.runs < self.patience + _ALARMING))

    def silent_for(self, n_rows: float) -> Flags:
        """The features whose silence has been told of, and has lasted so long."""
        return np.asarray(self.runs[1] >= np.maximum(self.patience[1] + _ALARMING[1], n_rows))

    def follow_sparse(self, rows: Rows) -> None:
        """Each stored value is a step from 0."""
        values = np.nan_to_num(rows.data).nonzero()
        self._note_steps(rows.indices[values], rows.data[values])

    def _note_steps(self, columns: Indices, steps: Floats) -> None:
        width, logs = len(self.last), np.log(np.abs(steps, dtype=float))
        self.n_steps = self.n_steps + np.bincount(columns, minlength=width)
        self.log_steps = np.add(self.log_steps, np.bincount(columns, logs, width))

    @property
    def steps(self) -> Floats:
        """How far each feature usually moves from a value that it has kept, or 0 if not known.

        Until a sparse feature has its own, it takes that of them all.
        """
        known = np.asarray(self.n_steps) >= FEW_VALUES
        own = np.exp(self.log_steps / np.maximum(1, self.n_steps))
        pooled = np.median(own[known]) if not self.rows and known.any() else 0.0
        return np.where(known, own, pooled)

    def spare(self, variances: Floats) -> Floats:
        """What a variance lacks of the rounding noise of that step.

        So a rare event, such as a count of 1 among zeros, is no fault once it has become a habit.
        """
        return np.asarray((self.steps**2 / 12 - variances).clip(0))

    def revise(self) -> None:
        """From now on, a run far longer than any so far is a fault."""
        patience = np.maximum(_LEAST_PATIENCE, _MARGIN * (self.longest + 1))
        self.patience = np.where(self.rows - self.unended >= _LEAST_ENDED, patience, np.inf)

    @property
    def is_blank(self) -> bool:
        """Whether it has counted no feature's values, so that none could fall silent."""
        return not _count(self.unended[1] != self.rows)

    def presume(self, values: Indices, gaps: Indices) -> None:
        """Go by a model's counts of each feature's values and gaps, as if evenly spread."""
        none = 0 * self.runs[0]
        self.longest = np.maximum(self.longest, [none, -(-gaps // np.maximum(1, values))])
        self.unended = self.unended - np.array([none, values])
        self.revise()

    def forget_repeats(self, features: Flags) -> None:
        self.unended = np.where([features, features & False], self.rows, self.unended)
        self.revise()
