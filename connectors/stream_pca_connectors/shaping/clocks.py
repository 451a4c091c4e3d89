"""Each key's clock, which tells late readings and complete rows.

A run is a key's successive readings in one interval. The clock is the latest time that two
successive runs have both reached, so one wild stamp does not move it. The watermark is the clock
less the grace: a reading before it is late.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca_connectors.shaping.options import MICROSECONDS
from stream_pca_connectors.shaping.state import (
    Floats,
    Indices,
    Mask,
    Table,
    changes,
    ends,
    stable_order,
)

FAR, RUNS_TO_RESET = 600 * MICROSECONDS, 5
"""So many successive runs, each this late, show that the clock was wrong. It begins again."""

Pairs = NDArray[np.complex128]


def pairs(major: NDArray[Any], minor: Floats) -> Pairs:
    """Values that sort by `major`, and then by `minor`, as NumPy's complex numbers do."""
    both = np.empty(len(major), np.complex128)
    both.real, both.imag = major, minor
    return both


@dataclass(frozen=True)
class Runs:
    """Those of a batch, by key and then as they came. Each key's first is the last that it had."""

    keys: Indices
    starts: Floats
    watermarks: Pairs
    """A number for the key's clock, which a reset replaces; and the earliest start still open."""
    arrivals: Indices
    """Each one's first reading."""
    of_reading: Indices
    put_back: Indices
    """The readings with which a clock began again."""

    def clocks_of(self, keys: Indices) -> Floats:
        """Their numbers from before the batch, or -1 for a key that is not in it."""
        numbers, first = np.full(keys.max(initial=self.keys[-1]) + 1, -1.0), changes(self.keys)
        numbers[self.keys[first]] = self.watermarks.real[first]
        return numbers[keys]

    @property
    def on_time(self) -> Mask:
        return self.starts >= self.watermarks.imag


class Clocks(Table):
    """For each key: the start of its last run, its watermark, and its streak of FAR runs."""

    def __init__(self, grace: float) -> None:
        super().__init__(-np.inf, -np.inf, 0)
        self._grace = grace

    def advance(self, keys: Indices, starts: Floats) -> Runs:
        """Hear of readings, by their keys and the starts of their intervals."""
        present = np.flatnonzero(sizes := np.bincount(keys))
        last, watermark, streak = self.cells[present, 0].T
        order = stable_order(np.concatenate([present, keys]))
        keys, starts = present.repeat(sizes[present] + 1), np.append(last, starts).take(order)
        heads, run_of = np.flatnonzero(changes(keys, starts)), np.empty_like(order)
        run_of[order] = np.arange(len(heads)).repeat(np.diff(heads, append=len(order)))
        keys, starts, arrivals = keys[heads], starts[heads], order[heads] - len(present)
        first = changes(keys)

        reached = np.minimum(starts, np.roll(starts, 1)) - self._grace
        reached[first], begins = watermark, first.copy()
        while True:
            watermarks = np.maximum.accumulate(pairs(np.cumsum(begins), reached))
            far = starts < watermarks.imag - FAR
            steps = far.astype(float)
            steps[first] *= streak
            total = np.cumsum(steps)
            streaks = total - np.maximum.accumulate((total - steps) * (first | ~far))
            if not len(due := np.flatnonzero(streaks >= RUNS_TO_RESET)):
                break
            for run in np.flatnonzero(np.isin(keys, keys[due])).tolist():
                if first[run]:
                    clock, behind = reached[run], streaks[run]
                    continue
                clock = max(clock, reached[run])
                if (behind := (behind + 1) * (starts[run] < clock - FAR)) >= RUNS_TO_RESET:
                    begins[run], reached[run], clock = True, -np.inf, -np.inf
        last = ends(first)
        self.cells[present, 0] = np.column_stack(
            [starts[last], watermarks.imag[last], streaks[last]]
        )
        put_back = arrivals[begins & ~first]
        return Runs(
            keys, starts, watermarks, arrivals + len(present), run_of[len(present) :], put_back
        )

    def close(self, keys: Indices, starts: Floats) -> None:
        """Hear that these rows were given out before their time. A wild one makes nothing late."""
        near = starts <= self.cells[keys, 0, 0] + self._grace + FAR
        np.maximum.at(self.cells[:, 0, 1], keys[near], starts[near] + 1)
