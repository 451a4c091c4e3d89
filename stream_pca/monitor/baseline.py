"""One idea of normal: what is learned, and when the model and the limit are renewed."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from stream_pca.errors import NotFittedError
from stream_pca.estimator import StreamingPCA
from stream_pca.monitor.distance import FEW_VALUES, Distance
from stream_pca.monitor.levels import FIRST_ROWS, Levels
from stream_pca.monitor.limit import Limit, deviations
from stream_pca.monitor.options import LEAST_WARM_UP, MonitorOptions
from stream_pca.monitor.scoring import Scorer, Verdict
from stream_pca.monitor.warm_up import WarmUp
from stream_pca.rows.arrays import Floats, Indices, Rows
from stream_pca.rows.block import Block
from stream_pca.rows.features import Features
from stream_pca.rows.threads import threads_for

_SHORTEST_STRETCH, _LONGEST_STRETCH = 32, 4096
_ROWS_A_DIRECTION = 4
_SETTLING_ALARMS = 400
"""A limit that was assumed is final after rows enough for this many false alarms."""


@dataclass
class Baseline:
    """Rows are judged in stretches, in each of which the model and the limit stand still.

    Stretches end at fixed row numbers, so no result depends on how the rows were cut into batches.
    """

    pca: StreamingPCA
    options: MonitorOptions
    features: Features
    model: Distance | None = None
    warm_up: WarmUp | None = None
    scorer: Scorer | None = None
    """Once there is no warm-up."""
    seen: int = 0
    rows_left: int = _SHORTEST_STRETCH
    """In this stretch."""
    learned: int = 0
    """Since the model was made."""
    noted: list[Floats] = field(default_factory=list)
    """The scores outside episodes that the limit has yet to take in."""
    ceiling: float | None = None
    """For the log of a frozen monitor's limit, while that may still come down."""

    @classmethod
    def new(cls, pca: StreamingPCA, options: MonitorOptions, features: Features) -> Baseline:
        baseline, asked = cls(pca, options, features), bool(options.warm_up)
        if options.frozen and not asked:
            baseline.judge_by_model()
            return baseline
        if options.frozen:
            baseline.model = Distance.of(pca)
        elif features.same_as(pca.features):
            baseline._renew(0)
        fitted = baseline.model is not None and pca.n_rows_seen_ >= LEAST_WARM_UP
        baseline.warm_up = WarmUp(trusted=fitted and not asked)
        return baseline

    def judge_by_model(self) -> Scorer:
        """With no rows to go by, allow for rows and scores that are far from independent."""
        model = self.model = Distance.of(self.pca)
        centre = math.log1p(4 * model.freedom / model.rows)
        rate = self.options.false_alarm_rate
        spread = deviations(rate) * math.sqrt(2 / model.freedom)
        limit = Limit.assumed(rate, centre, spread, 2000, 6)
        self.scorer = Scorer.of(model, self.options.smoothing, True, limit=limit)
        self.warm_up, self.ceiling = None, centre + spread
        self.scorer.revise(model)
        return self.scorer

    def warm(self, block: Block, rows: Rows) -> Floats:
        """Take rows of the warm-up that fit in this stretch. Returns their scores."""
        assert self.warm_up is not None
        scores, normal = self.warm_up.judge(rows, self.model, self.options.smoothing)
        if len(kept := np.flatnonzero(normal)):
            self._learn(block, kept)
            self.warm_up.hold(block.with_rows(rows)[kept])
        self.seen, self.rows_left = self.seen + len(block), self.rows_left - len(block)
        return scores

    def judge(self, block: Block, rows: Rows, *, sound: bool) -> Verdict:
        """Judge some or all of rows that fit in this stretch, and learn those that are normal."""
        assert self.scorer is not None
        self.scorer, verdict = self.scorer.after(rows, sound=sound)
        if not verdict.within:
            self._learn(block, (verdict.scores <= self.scorer.limit.value).nonzero()[0])
            self.noted.append(verdict.smoothed)
            if len(self.noted) > 16:  # a short array takes far more than its values do
                self.noted = [np.concatenate(self.noted)]
        self.seen += len(verdict.scores)
        self.rows_left -= len(verdict.scores)
        return verdict

    def retract(self, n_rows: int) -> None:
        """The last so many rows were the start of an episode, which must not lift the limit."""
        self.noted = [np.concatenate(self.noted)[:-n_rows]]
        self.rows_left = _SHORTEST_STRETCH - self.seen % _SHORTEST_STRETCH

    def _learn(self, block: Block, which: Indices) -> None:
        if not self.options.frozen and len(which):
            if type(block.rows) is np.ndarray and block.counts is None and block.times is None:
                rows, counts, times = block.rows.take(which, 0), None, None
            else:
                rows, counts, times = (block := block[which]).rows, block.counts, block.times
            self.learned += len(which)
            self.pca.partial_fit(
                rows, sample_weight=counts, times=times, columns=self.features.names
            )

    def end_stretch(self) -> None:
        """Renew the model and the limit where that is due, and plan the next stretch."""
        with threads_for(self.features.width):
            if self.scorer is None:
                self._review()
            else:
                self._revise(self.scorer)
        age: float = self.seen
        if self.model and not self.options.frozen:
            age = min(age, self.model.rows)
        if self.scorer and self.scorer.held_for is not None:
            age = min(age, self.scorer.held_for / 2, 1024)
        # Powers of two, so that batches of such a size are seldom split.
        length = min(_LONGEST_STRETCH, 1 << int(math.log2(max(_SHORTEST_STRETCH, age / 8 + 1e-3))))
        self.rows_left = length - self.seen % length
        if self.warm_up and (left := (self.options.warm_up or FIRST_ROWS) - self.seen) > 0:
            self.rows_left = min(self.rows_left, left)

    def _review(self) -> None:
        warm_up, wanted = self.warm_up, self.options.warm_up
        assert warm_up is not None
        first_rows = warm_up.review(self.model)
        if first_rows is not None and self.pca.n_rows_seen_ <= self.seen:
            self.pca.replace_with(self.pca.fresh())
            self._learn(first_rows, np.arange(len(first_rows)))
        if not warm_up.trusted:
            self._renew(1)
        if self.model and self.seen >= (wanted or FIRST_ROWS):
            enough = _ROWS_A_DIRECTION * self.model.directions
            ripe = self.pca.n_rows_seen_ >= enough
            ripe = ripe and (self.seen >= _LONGEST_STRETCH or not warm_up.is_stale)
            if wanted or self.options.frozen or ripe:
                self.end_warm_up()

    def end_warm_up(self) -> None:
        """If it has rows enough."""
        if self.warm_up and self.warm_up.n_held >= _SHORTEST_STRETCH:
            if not self.warm_up.trusted:
                self._renew(0)
            if self.model:
                self.scorer = self.warm_up.scorer(self.pca, self.model, self.options)
                self.scorer.revise(self.model)
                self.warm_up = None

    def _renew(self, growth: float) -> Distance | None:
        """A newer model, if the rows have grown by this share, or a feature's values doubled."""
        old, pca = self.model, self.pca
        if old and old.gaps.any() and old.rows_seen < pca.n_rows_seen_:
            values = pca.n_rows_seen_ - pca.gap_counts_
            due = np.where(old.unknown, FEW_VALUES, 2 * (old.rows_seen - old.gaps))
            growth *= not (values >= due).any()
        if self.learned < (max(growth * max(old.rows, old.directions), 1) if old else 0) - 1e-3:
            return None
        with suppress(NotFittedError):  # every row so far may have been skipped
            new = Distance.of(self.pca)
            # A memory in time runs out during a long fault. The old model serves for a while.
            enough = max(FIRST_ROWS, _ROWS_A_DIRECTION * new.directions)
            if old is None or new.rows > old.rows / 2 or self.learned > enough:
                self.model, self.learned = new, 0
                return new
        return None

    def _revise(self, scorer: Scorer) -> None:
        limit, scores, self.noted = scorer.limit, np.concatenate([[], *self.noted]), []
        if scorer.held_for is None and (scorer.evidence > 0.1 or scorer.recurrence > 0.3):
            self.noted = [scores]  # until it is clear whether they begin an episode
            return
        if not self.options.frozen:
            scorer.limit = limit.revised(scores)
        elif self.ceiling is not None and limit.count < _SETTLING_ALARMS / limit.rate:
            new = limit.revised(scores)
            if new.centre + new.spread > self.ceiling:
                centre = min(new.centre, limit.centre)
                new = replace(new, centre=centre, spread=min(new.spread, self.ceiling - centre))
            scorer.limit, self.ceiling = new, min(self.ceiling, new.centre + 1.15 * new.spread)
        # A model that has 200 rows a direction, and keeps them, has little left to learn.
        keeps = not (self.pca.options.half_life or self.pca.options.window)
        ripeness = keeps * scorer.model.rows / (200 * scorer.model.directions)
        self._catch_up(scorer, min(1, max(0.25, ripeness)))

    def _catch_up(self, scorer: Scorer, growth: float) -> None:
        due = np.count_nonzero((scorer.due > 0) & (scorer.due <= self.pca.n_rows_seen_))
        model = self._renew(0 if due else growth) or scorer.model
        if scorer.model.has_slow and (late := scorer.model.unknown & ~model.unknown).any():
            scorer.admit(late, model, self.options.warm_up)
        if not self.options.frozen and (lost := scorer.habits.silent_for(model.rows / 4)).any():
            # The model is forgetting how they vary. Their warm-up waits for the next stretch's end.
            wait = self.learned + int(min(model.rows / 8, _LONGEST_STRETCH))
            scorer.admit(lost, model, wait + (self.options.warm_up or FIRST_ROWS))
        scorer.limit = scorer.limit.aged(model.rows / scorer.model.rows)
        scorer.revise(model)

    def follow_model(self) -> None:
        """The model was changed from outside, so its levels and range may be quite others."""
        with suppress(NotFittedError):
            self.model, self.learned = Distance.of(self.pca), 0
            if self.scorer:
                self.scorer.levels, self.scorer.due = Levels.at(self.model.mean), 0
                self.scorer.revise(self.model)

    def adapt(self, options: MonitorOptions) -> None:
        """Go on under other options, with no new warm-up."""
        if options.frozen and not self.options.frozen:
            self.end_warm_up()
            if self.scorer:
                self._catch_up(self.scorer, 0)
                self.scorer.limit = self.scorer.limit.with_margin()
        was, self.options = self.options, options
        if (scorer := self.scorer) is None:
            if options.frozen and not options.warm_up:
                self.judge_by_model()
            return
        scorer.smoothing, scorer.frozen = options.smoothing, options.frozen
        if options.frozen and np.any(scorer.due):  # their own warm-up would never end
            scorer.due = 0
            scorer.revise(scorer.model)
        if (was.false_alarm_rate, was.smoothing) != (options.false_alarm_rate, options.smoothing):
            scorer.limit = scorer.limit.converted(
                options.false_alarm_rate, options.smoothing, was.smoothing
            )
            self.noted, self.ceiling = [], None
