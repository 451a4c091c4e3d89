"""The rows that are taken as normal, and the first limit that comes of them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from stream_pca.estimator import StreamingPCA
from stream_pca.gaps.spikes import MOST_SPIKES, spikes_among
from stream_pca.monitor.distance import Distance, Flags
from stream_pca.monitor.habits import Habits
from stream_pca.monitor.levels import MEMORY, MOST_AT_ONCE, Levels
from stream_pca.monitor.limit import Limit
from stream_pca.monitor.options import MonitorOptions
from stream_pca.monitor.rounding import decimal_steps
from stream_pca.monitor.scoring import RECENT_ROWS, Scorer
from stream_pca.monitor.smoothing import first_cap, smoothed
from stream_pca.rows.arrays import FLOAT64, Floats, Rows, is_sparse, to_numpy
from stream_pca.rows.block import Block

_FOLDS, _LEAST_CHANGES = 5, 32
_POOR_FIT = 2
_BURST, _ABSURD = 16, 1000
"""So many rows more are left out, in all, where they are so many times a spike."""
_FIRST_LOOKS = 96
"""Up to so many rows, the model may itself have spikes in it."""
_HELD_CELLS, _LEAST_HELD = 1 << 21, 2000
"""A warm-up of more cells and more rows than this holds only its last."""


@dataclass
class WarmUp:
    """Holds its rows, apart from a few spikes, so that each can be scored by a model of others."""

    trusted: bool
    """Whether the model came fitted, and the first rows agree with it. It knows a gross fault."""
    held: list[Block] = field(default_factory=list)
    n_held: int = 0
    remembered: Floats = field(default_factory=lambda: np.ones(1))
    spikes_left: int = MOST_SPIKES
    on_trial: bool = True
    burst_left: int = _BURST

    def judge(self, rows: Rows, model: Distance | None, smoothing: float) -> tuple[Floats, Flags]:
        """(the scores, whether each row is normal)"""
        if model is None:
            return np.zeros(rows.shape[0]), np.ones(rows.shape[0], bool)
        model = model.widened(model.lacking)
        distances, cap = model.measure_rows(rows), first_cap(model.freedom)
        scores, self.remembered = smoothed(distances, self.remembered, smoothing, cap)
        if self.trusted and not self.on_trial:
            return scores, scores <= cap / 2
        spikes = distances > model.spike
        if spikes.any() and not is_sparse(rows):  # a state not seen before breaks exact relations
            moved, astray = model.moved(rows), model.astray(rows - model.mean)
            spikes &= (astray & ~moved).any(axis=1) | ~moved.any(axis=1)
        absurd = spikes & (distances > _ABSURD * model.spike)
        absurd &= absurd.cumsum() <= self.burst_left
        spikes &= ~absurd & ((spikes & ~absurd).cumsum() <= self.spikes_left)
        self.burst_left -= int(absurd.sum())
        self.spikes_left -= int(spikes.sum())
        return scores, ~(spikes | absurd)

    def hold(self, block: Block) -> None:
        self.held.append(block.owned(block.rows.copy() if is_sparse(block.rows) else None))
        self.n_held += len(block)

    def review(self, model: Distance | None) -> Block | None:
        """Between two stretches. Returns a new model's first rows again, if spikes were in them."""
        first, self.on_trial, self.spikes_left = self.on_trial, False, MOST_SPIKES
        if not self.n_held:
            return None
        block = Block.join(self.held)
        block = block[-max(_LEAST_HELD, _HELD_CELLS // block.rows.shape[1]) :]
        self.held, self.n_held = [block], len(block)
        if first and model is not None:
            self.trusted &= bool(np.median(model.measure_rows(block.rows)) < _POOR_FIT)
        elif len(block) <= _FIRST_LOOKS and not (self.trusted or is_sparse(block.rows)):
            rows, n = block.rows.astype(FLOAT64), len(block) * (1 if first else _ABSURD)
            spiked = spikes_among(rows, n).any(axis=1)
            if 0 < spiked.sum() <= (MOST_SPIKES if first else self.burst_left):
                self.burst_left -= int(spiked.sum()) * (not first)
                self.held = [block[np.flatnonzero(~spiked)]]
                self.n_held = len(self.held[0])
                return self.held[0]
        return None

    @property
    def is_stale(self) -> bool:
        """Whether values change, but so seldom that no feature has shown its range."""
        if not self.held or is_sparse(rows := self.held[0].rows):
            return False
        (habits := Habits.of(rows.shape[1])).follow(rows, np.isnan(rows))
        return bool(1 < habits.rows - habits.unended[0].min() < _LEAST_CHANGES)

    def scorer(self, pca: StreamingPCA, model: Distance, options: MonitorOptions) -> Scorer:
        """Its limit is by blocked cross-validation, unless the model has not learned these rows."""
        rows, habits = Block.join(self.held).rows, Habits.of(len(model.mean))
        levels, centres, steps = Levels.at(model.mean), None, None
        if is_sparse(rows):
            habits.follow_sparse(rows)
        else:
            rows = rows.astype(FLOAT64)
            habits.follow(rows, np.isnan(rows))
            steps = decimal_steps(rows[:: 1 + len(rows) // 64])
            if not options.frozen:
                whole = model.filled(rows - model.mean) + model.mean
                levels = Levels.at(whole[: MEMORY // 2].mean(axis=0))
                steps_at_once = np.array_split(whole, 1 + len(whole) // (MOST_AT_ONCE // 2))
                centres = np.concatenate([levels.follow(part)[0] for part in steps_at_once])
        noise, parts = model.lacking, []
        spare = np.maximum(levels.spare(model), habits.spare(model.variances))
        lasting = StreamingPCA(**vars(replace(pca.options, half_life=None, window=None)))
        for fold in np.array_split(every := np.arange(self.n_held), _FOLDS):
            judge = model
            if not (self.trusted or options.frozen):
                others = lasting.fit(rows[np.delete(every, fold)])
                if others.n_rows_seen_ > model.directions:  # most may have been skipped
                    judge = Distance.of(others)
            at = None if centres is None else centres[fold]
            parts.append(judge.widened(noise, spare).measure_rows(rows[fold], at))
        typical = np.median(distances := np.concatenate(parts))
        cap = typical * first_cap(model.freedom)
        scores, remembered = smoothed(distances, np.array([typical]), options.smoothing, cap)
        limit = Limit.of(scores, options.false_alarm_rate).aged(model.rows / judge.rows)
        recent = to_numpy(rows[:0]) if is_sparse(rows) else rows[-RECENT_ROWS:].copy()
        scorer = Scorer.of(model, options.smoothing, options.frozen, limit=limit, recent=recent)
        scorer.levels, scorer.habits = levels, habits
        scorer.remembered, scorer.steps = remembered, steps
        if not (self.trusted or options.frozen or is_sparse(rows)):
            late = np.isnan(rows[: len(rows) // 4]).all(axis=0)
            scorer.admit(late & ~model.unknown, model, options.warm_up)
        scorer.allow(0 * noise, noise, spare)
        return scorer
