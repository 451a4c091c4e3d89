"""Following each feature's level, and noticing a faint shift away from it."""

from __future__ import annotations

import copy
from dataclasses import dataclass

import numpy as np

from stream_pca.monitor.distance import Distance
from stream_pca.rows.arrays import Floats

BLOCK = 8
"""Levels move once in so many rows."""
MEMORY = 96
"""The rows that a level takes to follow a change by two thirds."""
FIRST_ROWS = 400
"""What it takes to know a feature's habits."""
MOST_AT_ONCE = 4096
_LATELY, _KEPT_LEVELS, _KEPT_BLOCKS = 3, 6, 512
_WANDER = 8
"""How much slow movement is allowed for, beyond what has been seen."""
_W2 = 8
_LB = 6
_FL = 100
_GAIN = BLOCK / MEMORY
_DECAY = ((1 - _GAIN) ** np.arange(1, 2 + MOST_AT_ONCE // BLOCK))[:, None]
_MEAN = np.full(BLOCK, 1 / BLOCK)


@dataclass
class Levels:
    """A feature's level is an exponentially weighted mean. Its shift is the mean of its last three
    blocks, less the level. All features follow at one pace, so that levels keep the relations that
    rows keep. Arrays are replaced and never changed, so a shallow copy can look ahead.
    """

    past: Floats
    """The levels of the last few blocks, with that of the next row last."""
    means: Floats
    """Of the last three blocks."""
    rest: Floats
    """The rows of a block that is not yet whole."""
    squares: Floats
    """(2, features): sums over `blocks` of the squared shifts, and of the noise about them."""
    blocks: float
    bar: Floats
    """A squared shift above this raises an alarm."""
    least_bar: Floats | None = None
    """Leaves room for the first model's whole range, which may span several modes of operation."""

    @classmethod
    def at(cls, level: Floats) -> Levels:
        past, width = np.tile(level, (_KEPT_LEVELS, 1)), len(level)
        return cls(past, past[:_LATELY], past[:0], np.zeros((2, width)), 0, np.full(width, np.inf))

    @property
    def level(self) -> Floats:
        return np.asarray(self.past[-1])

    def after(self, rows: Floats, *, held: bool) -> tuple[Levels, Floats, Floats]:
        """(the levels after these rows, the level and the shift of each block that they touch)"""
        twin = copy.copy(self)
        if len(self.rest):
            rows = np.concatenate((self.rest, rows))
        n, level = len(rows) // BLOCK, self.past[-1]
        blocks = rows[: n * BLOCK].reshape(n, BLOCK, rows.shape[1])
        means = np.concatenate((self.means, _MEAN @ blocks))
        twin.means, twin.rest = means[n:].copy(), rows[n * BLOCK :].copy()
        means -= level
        lately = (means[:-2] + means[1:-1] + means[2:]) / _LATELY
        if held or not n:
            return twin, level[None].repeat(n + 1, 0), lately
        steps = np.zeros_like(lately)
        np.add.accumulate(lately[:-1] * (_GAIN / _DECAY[:n]), out=steps[1:])
        steps[1:] *= _DECAY[:n]
        levels, shifts, noise = steps + level, lately - steps, blocks[:, 0] - level - lately[:-1]
        twin.past = np.concatenate((self.past, levels[1:][-_KEPT_LEVELS:]))[-_KEPT_LEVELS:]
        squares = np.minimum(shifts[:-1] ** 2, self.bar).sum(axis=0), np.vecdot(noise.T, noise.T)
        twin.squares, twin.blocks = self.squares + squares, self.blocks + n
        return twin, levels, shifts

    def by_row(self, by_block: Floats, n_rows: int) -> Floats:
        """What `after` gave for each block, for each of its rows."""
        return by_block.repeat(BLOCK, 0)[len(self.rest) : len(self.rest) + n_rows]

    def rewind(self) -> None:
        """Undo the last few steps, which followed the start of a fault."""
        self.past = self.past[[0] * _KEPT_LEVELS]

    def catch_up(self, n_rows: int) -> None:
        """Make up for having been held for so many rows."""
        self.past = self.past - np.expm1(-n_rows / MEMORY) * (self.means.mean(axis=0) - self.level)

    @property
    def variances(self) -> Floats:
        """(2, features): of the shift, and of the noise."""
        return self.squares / max(1, self.blocks)

    @property
    def _slowness(self) -> Floats:
        """Near 0 for plain noise, and 1 or more for a feature that wanders as a temperature does."""
        slow, noise = self.variances
        return np.clip(slow / (noise + 1e-300) - 2 / (BLOCK * _LATELY), 0, 10)

    def spare(self, distance: Distance) -> Floats:
        """The variance to allow for, as a short history shows little of a wanderer's range."""
        share = _WANDER * self._slowness * min(1, FIRST_ROWS / distance.rows)
        return share * distance.residual_variances * (share.max() > 0.1)

    def speeds(self, distance: Distance) -> Floats:
        """Twice the drift a row that would explain the variance that the levels have taken up."""
        slow, noise = self.variances
        drift = np.maximum(0, distance.variances - 1.5 * noise - 2 * slow) * (noise > 0)
        return np.asarray(2 * np.sqrt(12 * drift) / distance.rows)

    def revise(self, distance: Distance, deviations: float) -> None:
        """Set the bar at so many standard deviations of a shift, and further for a wanderer."""
        if self.blocks > _KEPT_BLOCKS:
            self.squares, self.blocks = self.variances * _KEPT_BLOCKS, _KEPT_BLOCKS
        if self.blocks * BLOCK >= FIRST_ROWS / 4:
            usual = self.variances[0] * (1 + _W2 * self._slowness)
            if self.least_bar is None:
                self.least_bar = _LB * (distance.variances - 1.5 * self.variances[1])
            bar = np.maximum(deviations**2 * np.maximum(usual, distance.variances / _FL), self.least_bar)
            self.bar = np.where(distance.variances > 0, bar, np.inf)
