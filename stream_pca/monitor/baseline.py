"""One idea of normal: a model, a limit, and when each is renewed."""

from __future__ import annotations

import copy
from contextlib import nullcontext, suppress

import numpy as np

from stream_pca.errors import NotFittedError
from stream_pca.estimator import StreamingPCA
from stream_pca.gaps.spikes import MOST_SPIKES, spikes_among
from stream_pca.monitor.distance import CERTAIN, Distance, Flags
from stream_pca.monitor.episodes import Alarms
from stream_pca.monitor.limit import Limit
from stream_pca.monitor.options import MonitorOptions
from stream_pca.monitor.smoothing import Smoother, first_cap
from stream_pca.monitor.stuck import Repeats
from stream_pca.rows.arrays import FLOAT64, Floats, Indices, Rows, State, is_sparse, to_numpy
from stream_pca.rows.block import Block
from stream_pca.rows.features import Features
from stream_pca.rows.screening import zero_gaps
from stream_pca.rows.threads import one_blas_thread

SHORTEST_STRETCH, LONGEST_STRETCH = 32, 1 << 16
_SMALL_WIDTH = 256
_FEWEST_TO_SETTLE = 100
_LATEST_ROWS = 400
_TRIAL_ROWS, _POOR_FIT = 64, 1.5
"""A model that came fitted is trusted to know a gross fault, unless the first rows score high."""
_COUNTERS = ("seen", "rows_left", "_learned", "_spikes_left", "_paused", "_trusted")


class Baseline:
    """Rows are judged in stretches, in each of which the model and the limit stand still.

    Stretches end at fixed row numbers, so no result depends on how the rows were cut into batches.
    """

    def __init__(self, pca: StreamingPCA, options: MonitorOptions, features: Features) -> None:
        self._pca, self._options, self.features = pca, options, features
        self.distance: Distance | None = None
        self.limit = Limit(options.false_alarm_rate, frozen=options.frozen)
        self._smoother, self._repeats = Smoother(options.smoothing), Repeats(features.width)
        self.seen = 0
        self.rows_left = SHORTEST_STRETCH
        """In this stretch."""
        self._learned = 0  # since the distance was made
        self._spikes_left = MOST_SPIKES
        self._paused = False
        self._trusted = pca.n_rows_seen_ >= _FEWEST_TO_SETTLE and not options.warm_up
        self._opening: list[Block] = []  # a new model's first rows, until they can be compared

    def measure_anew(self) -> None:
        """Score by the model as it is now."""
        self.distance = Distance(self._pca.summary(), self._pca.n_rows_seen_)
        self._learned = 0

    def start_afresh(self) -> None:
        """The next row does not follow the last: it begins another stream."""
        self._smoother = Smoother(self._options.smoothing)

    def preview(self) -> Baseline:
        """A copy that can `score` without changing this one."""
        twin = copy.copy(self)
        twin._smoother, twin._repeats = copy.copy(self._smoother), copy.copy(self._repeats)
        return twin

    def score(self, rows: Rows, *, sound: bool) -> Floats:
        return self._assess(rows, sound=sound, warming=False)[0]

    def _assess(
        self, rows: Rows, *, sound: bool, warming: bool
    ) -> tuple[Floats, Floats, Rows, Flags | None]:
        """(scores, distances, the rows as they were measured, their certain faults)"""
        distance, limit, certain = self.distance, self.limit, None
        assert distance is not None
        sparse = type(rows) is not np.ndarray and is_sparse(rows)
        if sparse and sound:
            distances = distance.measure_sparse(rows)
        else:
            rows = to_numpy(rows).astype(FLOAT64, copy=False)
            gaps = None if sound or not (holes := np.isnan(rows)).any() else holes
            if not sparse:  # there, long silences and first values are the rule
                certain = self._repeats.follow(rows, gaps)
                if not warming and (moved := distance.moved(rows)) is not None:
                    certain = moved if certain is None else certain | moved
            if gaps is not None and self._pca.options.missing == "zero":
                rows, gaps = zero_gaps(rows), None
            distances = distance.measure(rows, gaps)
        weight = self._options.smoothing
        cap = limit.cap(weight) if limit.is_set else first_cap(distance.freedom) * limit.median
        total = distances
        if certain is not None:
            total = distances + max(CERTAIN, 2 * cap / weight) * certain.any(axis=1)
        return self._smoother.scores(total, cap), distances, rows, certain

    def step(self, block: Block, first_row: int, *, sound: bool) -> tuple[Floats, Alarms | None]:
        """Judge and learn rows that fit in this stretch."""
        n_rows, alarms = len(block), None
        if self.distance is None:
            scores = np.zeros(n_rows)
            is_opening = self._opening or not self._pca.n_rows_seen_
            self._learn(block)
            if is_opening and self.seen < SHORTEST_STRETCH and not is_sparse(block.rows):
                self._opening.append(block.owned())
        elif self.limit.is_set:
            scores, _, values, certain = self._assess(block.rows, sound=sound, warming=False)
            self.limit.note(scores)
            if len(places := (scores > self.limit.value).nonzero()[0]):
                cells = to_numpy(values[places]), None if certain is None else certain[places]
                alarms = Alarms(first_row, places, scores, cells)
            self._learn(block, (scores <= self.limit.value).nonzero()[0] if alarms else None)
        else:
            scores, distances, *_ = self._assess(block.rows, sound=sound, warming=True)
            spikes = np.flatnonzero(distances > self.distance.spike)[: self._spikes_left]
            self._spikes_left -= len(spikes)
            self.limit.note(np.delete(scores, spikes))
            normal = scores <= self._fault_level(self.distance)
            normal[spikes] = False
            self._learn(block, None if normal.all() else np.flatnonzero(normal))
        self.seen += n_rows
        self.rows_left -= n_rows
        return scores, alarms

    def _fault_level(self, distance: Distance) -> float:
        """The score above which even a row of the warm-up is not taken as normal."""
        if not self._trusted or self.limit.count < _TRIAL_ROWS:
            return np.inf
        return first_cap(distance.freedom) / 2

    def _learn(self, block: Block, which: Indices | None = None) -> None:
        if self._options.frozen or self._paused:
            return
        rows, counts, times = block.rows, block.counts, block.times
        if which is not None:
            if type(rows) is np.ndarray and counts is None and times is None:
                rows = rows.take(which, 0)
            else:
                block = block[which]
                rows, counts, times = block.rows, block.counts, block.times
        self._learned += rows.shape[0]
        self._pca.partial_fit(rows, sample_weight=counts, times=times, columns=self.features.names)

    def end_stretch(self, *, model_changed: bool = False) -> None:
        """Renew the model and the limit where that is due, and plan the next stretch."""
        # BLAS threads gain nothing on a small model, and once woken they spin on the cores that
        # learning needs.
        with one_blas_thread() if self.features.width <= _SMALL_WIDTH else nullcontext():
            self._end_stretch(model_changed)

    def _end_stretch(self, model_changed: bool) -> None:
        limit, warm_up, frozen = self.limit, self._options.warm_up, self._options.frozen
        alarms = limit.noted() > limit.value
        # A fault that began late in a long stretch has taught the model through its dips already.
        spoiled = self._is_flickering(alarms[-_LATEST_ROWS:])
        self._paused = spoiled or self._is_flickering(alarms)
        if self.distance is not None:
            on_trial = limit.count < _TRIAL_ROWS
            if limit.count and not limit.is_set:
                limit.pass_over(self._fault_level(self.distance), MOST_SPIKES - self._spikes_left)
            limit.gather(self.distance.rows, counts=self._scores_count(self.distance))
            if on_trial and limit.median > _POOR_FIT:
                self._trusted = False
        self._screen_opening()
        arming = not limit.is_set and (
            self.seen >= warm_up and limit.count > 0 if warm_up else limit.count >= limit.needed
        )
        with suppress(NotFittedError):  # every row so far may have been skipped
            if model_changed or self.distance is None:
                self.measure_anew()
            elif not spoiled and (
                self._learned >= max(self._pace * self.distance.rows, self.distance.directions) / 2
            ):
                self._renew(self.distance)
        if self.distance is not None and (arming or limit.is_set):
            if not (frozen and limit.is_final):
                limit.revise(self.distance.rows)
            self._repeats.judge()
        self._spikes_left, self.rows_left = MOST_SPIKES, self._next_stretch()

    def _is_flickering(self, alarms: Flags) -> bool:
        """Whether a fault dips under the limit now and then.

        The rows in its dips would teach the model the fault, until it raised no alarm at all. That
        is left to happen where the user wants a new normal to be accepted.
        """
        options = self._options
        mostly = np.count_nonzero(alarms) > (0.4 + 2 * options.false_alarm_rate) * len(alarms)
        if options.accept_after or not mostly:
            return False
        return self._paused or bool(np.count_nonzero(alarms[:-1] > alarms[1:]) >= 3)

    def _renew(self, old: Distance) -> None:
        learned = self._learned
        self.measure_anew()
        # A memory in time runs out during a long fault or silence. The old model serves until
        # the new one has rows enough.
        assert self.distance is not None
        if self.distance.rows < old.rows / 2 and learned < _rows_to_settle(old):
            self.distance, self._learned = old, learned

    def _scores_count(self, distance: Distance) -> bool:
        """Whether the scores of this stretch say what later ones will be like."""
        options = self._options
        if options.frozen:
            return not self.limit.is_final
        half_way = options.warm_up is not None and 2 * self.seen > options.warm_up
        return half_way or self.limit.is_set or distance.rows_seen >= _rows_to_settle(distance)

    @property
    def _pace(self) -> float:
        """The length of a stretch, as a share of the rows that the model is worth."""
        if self._pca.options.half_life or self._pca.options.window:
            return 1 / 8
        if self.limit.count and not self.limit.is_set:  # several models, to show the trend
            return 1 / 3
        return 1 if self.limit.count > 40 * self.limit.needed else 1 / 2

    def _next_stretch(self) -> int:
        limit, warm_up, distance = self.limit, self._options.warm_up, self.distance
        if distance is None:
            return SHORTEST_STRETCH
        worth = self.seen if self._options.frozen else min(self.seen, distance.rows)
        rows = min(LONGEST_STRETCH, max(SHORTEST_STRETCH, int(self._pace * worth + 1e-3)))
        if limit.is_set:
            return rows
        return max(1, min(rows, warm_up - self.seen if warm_up else limit.needed - limit.count))

    def _screen_opening(self) -> None:
        if not self._opening:
            return
        block, self._opening = Block.join(self._opening), []
        spiked = spikes_among(block.rows.astype(FLOAT64), len(block)).any(axis=1)
        if 0 < spiked.sum() <= MOST_SPIKES:
            self._pca.replace_with(self._pca.fresh())
            self._learn(block, np.flatnonzero(~spiked))

    def state(self) -> State:
        distance = self.distance
        return {
            "width": self.features.width,
            "names": self.features.names,
            "counters": [getattr(self, name) for name in _COUNTERS],
            "distance": distance and [distance.summary.state(), distance.rows_seen],
            "limit": self.limit.state(),
            "recent": self._smoother.recent,
            "repeats": self._repeats.state(),
            "opening": [Block.join(self._opening).state()] if self._opening else [],
        }

    @classmethod
    def from_state(cls, pca: StreamingPCA, options: MonitorOptions, state: State) -> Baseline:
        names = state["names"] and tuple(state["names"])
        baseline = cls(pca, options, Features(state["width"], names))
        vars(baseline).update(zip(_COUNTERS, state["counters"], strict=True))
        if state["distance"] is not None:
            summary = pca.summary()
            summary.restore(state["distance"][0])
            baseline.distance = Distance(summary, state["distance"][1])
        baseline.limit.restore(state["limit"])
        baseline._smoother.recent = state["recent"]
        baseline._repeats.restore(state["repeats"])
        baseline._opening = [Block(**block) for block in state["opening"]]
        return baseline


def _rows_to_settle(distance: Distance) -> int:
    return max(_FEWEST_TO_SETTLE, 4 * distance.directions)
