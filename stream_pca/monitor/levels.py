"""Following each feature's level, and noticing a faint shift away from it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stream_pca.monitor.distance import Distance, Flags
from stream_pca.rows.arrays import Floats, Indices

BLOCK, MEMORY = 8, 160
"""Levels move once a block, and take so many rows to follow a change by two thirds."""
FIRST_ROWS = 400
"""What it takes to know a feature's habits."""
MOST_AT_ONCE = 4096
_KEPT_LEVELS = 6
_KEPT_BLOCKS, _MOST_BLOCKS = 512, 640
"""Variances rest on so many blocks after a revision, and by the next. More are passed over."""
_WANDER = 16
"""How much slow variance is allowed for, for each part that has been seen."""
_CLEAR = 16
"""A squared move of so many bars is a fault of its own, even during another."""
_EARLY_ROWS = 64
_GROSS, _GRADUAL = 5, 2
"""Moves in standard deviations: the least that is gross, and the most between two revisions that
may be drift."""
_SETTLED, _NEAR = 0.2, 3
"""Back from a gross fault is within this share of the furthest, and so many deviations."""
GAIN = BLOCK / MEMORY
_DECAYS = (1 - GAIN) ** np.arange(MOST_AT_ONCE // BLOCK + 1)[:, None]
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
    bar: Floats
    """A squared shift above this raises an alarm."""
    slack: Floats
    """While levels are held: how far each feature has moved harmlessly."""
    furthest: Floats
    """While levels are held: how far each suspect has been, beyond any drift. Else 0."""
    blocks: int = 0
    origin: Floats | None = None
    """The first model's mean. A return to it is no fault, whatever was followed since."""
    least_bar: Floats | float = 0.0
    """Leaves room for the first model's whole range, which may span several modes of operation."""
    last_seen: Floats | float = 0.0
    """While levels are held: how far each suspect was from what was expected, when last revised."""
    missed: Floats | float = 0.0
    """Of the `blocks`, those from before each feature began."""

    @classmethod
    def at(cls, level: Floats) -> Levels:
        past, none = np.tile(level, (_KEPT_LEVELS, 1)), np.zeros((2, len(level)))
        return cls(past, past[:3], past[:0], none, none[0] + np.inf, *none)

    @property
    def level(self) -> Floats:
        return np.asarray(self.past[-1])

    def follow(self, rows: Floats, leeway: Floats | None = None) -> tuple[Floats, Floats | None]:
        """(each row's levels, its squared shifts as multiples of the bar if any is above it)

        Given a `leeway` for each row and feature, the levels are held.
        """
        own, level = slice(len(self.rest), len(self.rest) + len(rows)), self.past[-1]
        if own.start:
            rows = np.concatenate((self.rest, rows))
        n = len(rows) // BLOCK
        blocks = rows[: n * BLOCK].reshape(n, BLOCK, len(level))
        means = np.concatenate((self.means, _MEAN @ blocks))
        self.means, self.rest = means[n:].copy(), rows[n * BLOCK :].copy()
        means -= level
        shifts, steps = (means[:-2] + means[1:-1] + means[2:]) / 3, np.zeros((n + 1, len(level)))
        if leeway is None and n:  # each step is the last one plus GAIN times its shift
            steps[1:] = np.add.accumulate(shifts[:n] / _DECAYS[:n]) * (GAIN * _DECAYS[:n])
            shifts -= steps
        levels, squares = steps + level, shifts * shifts
        if leeway is None and n:
            self.past = np.concatenate((self.past[n:], levels[1:][-_KEPT_LEVELS:]))
        if leeway is None and (m := min(n, _MOST_BLOCKS - self.blocks)):
            noise = blocks[:m, 0] - levels[:m] - shifts[:m]
            sums = np.add.reduce((np.minimum(squares[:m], self.bar), noise * noise), 1)
            self.squares, self.blocks = self.squares + sums, self.blocks + m
        if not np.count_nonzero(squares > self.bar):
            return levels.repeat(BLOCK, 0)[own], None
        # A spike or two moves one block, and a shift moves most.
        middle = np.sort([means[:-2], means[1:-1], means[2:]], axis=0)[1] - steps
        origin = level if self.origin is None else self.origin
        others = shifts - self.slack, shifts + levels - origin, 1.5 * middle
        sizes = np.abs([shifts, *others]).min(axis=0)
        sizes = sizes.repeat(BLOCK, 0)[own] - (0 if leeway is None else leeway)
        heights = np.minimum(sizes.clip(0) / np.sqrt(self.bar), 1e90) ** 2
        return levels.repeat(BLOCK, 0)[own], heights * (heights > 1)

    def begin(self, features: Flags, model: Distance) -> None:
        """These features have had their first few values. They start where the model has them."""
        self.past, self.means, self.rest = (
            np.where(features, model.mean, rows) for rows in (self.past, self.means, self.rest)
        )
        noise = (model.variances + model.lacking) / 2
        self.squares = np.where(features, [noise / (3 * BLOCK), noise], self.squares)
        self.missed = np.where(features, self.blocks - 1, self.missed)
        self.settle(features, model)

    def settle(self, features: Flags, model: Distance) -> None:
        """Take the model's mean and range of these features as their first."""
        if self.origin is not None:
            self.origin = np.where(features, model.mean, self.origin)
            least = 6 * (model.variances - 1.5 * self.variances[1])
            self.least_bar = np.where(features, least, self.least_bar)

    def hold(self) -> None:
        """Undo the last few steps, which followed the start of a fault."""
        self.past = self.past[[0] * _KEPT_LEVELS]
        self.furthest, self.last_seen = np.where(self._shift**2 > self.bar / 2, 1e-300, 0), 0.0

    def follow_while_held(
        self, recent: Floats, model: Distance, distance: Distance, held_for: int
    ) -> None:
        """While held, follow the features that are no suspects, or are back from a gross fault.

        A suspect has made a sudden move, by itself or against the others: a clear one or, early in
        the episode, one that is among the largest. Of a gross one only the gradual moves are
        followed, as far as its drift could go, so its fault keeps its size.
        """
        recent = distance.filled(recent - self.level)
        step = recent.mean(axis=0) - self.slack
        alone, to_bars = step**2 / self.bar, distance.freedom / 2
        largest = max(alone.max(), to_bars * distance.evidence(step[None]).max())
        least = np.clip(largest / 3, 2, _CLEAR) if held_for <= _EARLY_ROWS else _CLEAR
        suspect = (self.furthest > 0) | (alone > least)
        for turn in range(5):  # one at a time, since a fault also casts blame on its neighbours
            if (odd := to_bars * distance.evidence_besides(step, suspect)).max() <= least:
                break
            suspect |= odd >= (odd.max() if turn < 4 else least)
        both = np.vstack((recent, self.slack))
        both -= distance.mended(both, suspect)
        seen, followed = np.median(both[:-1], axis=0), both[-1]
        drift, usual = self._speeds(model) * held_for, self._usual(model)
        self.furthest = suspect * np.maximum(self.furthest, abs(seen) - drift).clip(1e-300)
        # The median of rows that straddle a jump would pass a part of it off as gradual.
        steady = abs(seen - both[:-1]).mean(axis=0) < 1.2 * usual
        gross, moved = self._is_gross(model), steady * (seen - self.last_seen)
        # A feature that drifts fast comes back far from where it left.
        leapt = -moved * np.sign(self.last_seen) > (1 - _SETTLED) * self.furthest
        self.last_seen = self.last_seen + moved
        away = np.minimum(abs(seen), abs(step + self.slack))  # a neighbour may have drifted
        settled = (leapt | (abs(seen) < _SETTLED * self.furthest)) & (away < _NEAR * usual + drift)
        settled &= gross
        self.furthest = self.furthest * ~(settled & leapt)
        slack = self.slack + np.where(settled, step, np.where(suspect, np.nan, step / 2))
        followed = (followed + moved * (abs(moved) < _GRADUAL * usual)).clip(-drift, drift)
        self.slack = distance.filled(slack[None])[0] + followed * (gross & ~settled)

    def release(self, distance: Distance, n_rows: int) -> None:
        """Make up for the rows in which they were held, where the shift is more than noise."""
        shift, self.slack = self._shift, 0 * self.slack
        share = 1 - 1.3 / (3 * BLOCK) / (distance.measure(shift[None])[0] + 1e-300)
        share = 1 if (shift**2 > self.bar).any() else max(0, share) * min(1, n_rows / MEMORY)
        self.past = self.past + share * shift

    @property
    def _shift(self) -> Floats:
        return np.asarray(self.means.mean(axis=0) - self.level)

    @property
    def variances(self) -> Floats:
        """(2, features): of the shift, and of the noise."""
        return self.squares / np.maximum(1, self.blocks - self.missed)

    @property
    def _slowness(self) -> Floats:
        """0 for plain noise, and 1 or more for a feature that wanders as a temperature does."""
        slow, noise = self.variances
        ratio: Floats = np.minimum(slow, 10 * noise) / (noise + 1e-300)
        return np.maximum(0, ratio - 2 / (3 * BLOCK))

    @property
    def reach(self) -> Floats:
        """How far a level strays by chance: half the noise, and further for a wanderer."""
        slow, noise = self.variances
        squares = np.maximum(noise / 4, 36 * slow - 2 * noise)
        return np.where(self.bar < np.inf, np.sqrt(squares), np.inf)

    def spare(self, model: Distance) -> Floats:
        """The variance to allow for, as a short history shows little of a wanderer's range.

        It goes to features that are slower than most, as far as the others do not explain them.
        """
        slowness, own = self._slowness, model.residual_variances
        slower = (slowness - 1.5 * np.median(slowness)).clip(0) * min(1, FIRST_ROWS / model.rows)
        share = 2 * _WANDER * slower**2 * own / (model.variances + 1e-300)
        return np.asarray(share * own * (share.max() > 0.1))

    def leeway(self, model: Distance, held_for: Indices | int) -> Floats:
        """How far each feature may have strayed in so many rows. A gross move earns none.

        One that is no suspect is followed, and stays a witness against those that are.
        """
        rows = np.minimum(held_for, np.where(self.furthest > 0, np.inf, MEMORY))
        return np.asarray(rows * self._speeds(model) * ~self._is_gross(model))

    def _speeds(self, model: Distance) -> Floats:
        """Twice the drift a row that would explain the variance that the levels have taken up.

        It is no more than the other features leave unexplained.
        It also counts that a level has come some way already.
        """
        if self.origin is None:
            return 0 * self.level
        (slow, noise), come = self.variances, abs(self.level - self.origin)
        own = (model.variances - 1.5 * noise - 2 * slow).clip(0, model.residual_variances)
        taken_up = np.sqrt(12 * own) / model.rows
        come *= come**2 > np.maximum(noise / 4, 2 * slow)
        rows = max(FIRST_ROWS, model.rows_seen - FIRST_ROWS)
        return np.asarray(2 * np.maximum(taken_up, 2 * come / rows))

    def _usual(self, model: Distance) -> Floats:
        """A feature's deviation from its level or, if that is less, from what the others expect."""
        alone = np.inf if self.origin is None else self.variances.sum(axis=0)
        return np.asarray(np.sqrt(np.minimum(alone, model.residual_variances)))

    def _is_gross(self, model: Distance) -> Flags:
        return self.furthest > _GROSS * self._usual(model)

    def revise(self, model: Distance, deviations: float) -> None:
        """Set the bar at so many standard deviations of a shift.

        It is further for a wanderer, but never so far that a jump would pass under it.
        """
        slow, noise = self.variances
        if self.blocks > _KEPT_BLOCKS:
            share, self.blocks = _KEPT_BLOCKS / self.blocks, _KEPT_BLOCKS
            self.squares, self.missed = self.squares * share, self.missed * share
        if self.blocks * BLOCK >= FIRST_ROWS / 2:
            if self.origin is None:
                self.origin = model.mean
                self.settle(np.ones(len(slow), bool), model)
            usual = np.minimum(slow * (1 + _WANDER * self._slowness), 2 * slow + 4 * noise)
            usual = np.maximum(usual, model.variances / 100)
            bar = np.maximum(deviations**2 * usual, self.least_bar)
            self.bar = np.where(model.variances > 0, bar, np.inf)
