"""The score that the asked-for share of normal rows exceeds, from the stream's own scores."""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np

from stream_pca.monitor.series import PLAIN_MEMORY, crowded, detrended, memory_of, runs_with
from stream_pca.rows.arrays import Floats, State

_FIRST_ALARMS, _KEPT_ALARMS = 5, 200
"""The first limit rests on scores enough for this many false alarms, and later ones on this."""
_FEWEST, _MOST = 500, 2_000_000
_SMALLEST = 1e-6
"""Where nothing varies, every score is rounding."""
_TIE = 1e-9
"""A score that equals earlier ones is no alarm, however it rounds."""
_HEIGHTS = ((0, 1), (1, 2), (6, 4))
"""An alarm that is so many spreads above the limit weighs so much more."""
_HIGHEST = sum(weight for _, weight in _HEIGHTS)
_GROSS_ROWS = 4
"""So many of the highest alarms in one episode are a fault, however rough the limit is."""
_LASTING_ROWS = 12
_SAVED = {
    **{name.lstrip("_"): name for name in ("median", "count", "_memory", "_waiting", "_normal")},
    "unused": "_unused",
    "wary": "_suspended",
}
"""Attributes by their keys in a snapshot."""


class Limit:
    """A high quantile of recent scores, each taken before its row was learned.

    Alarmed scores count, or the limit would sink each time that it is revised. Those of a fault do
    not, or it would rise. A fault is told by its alarms, which are denser or higher than chance
    allows at this stream's autocorrelation; so scores wait until those after them are known.
    """

    def __init__(self, rate: float, *, frozen: bool) -> None:
        self._rate = rate
        self._widening = max(1, NormalDist().inv_cdf(0.01) / NormalDist().inv_cdf(rate))
        self.needed = max(_FEWEST, math.ceil(_FIRST_ALARMS / rate))
        """Scores for a first limit."""
        # A frozen limit is final sooner, or it would creep along with a slow drift.
        kept = min(_MOST, max(10_000, math.ceil(_KEPT_ALARMS / rate)))
        self._capacity = kept // 4 if frozen else kept
        self.value = math.inf
        self.median = 1.0
        self.count = 0
        """The scores that have been taken as normal, and those passed over in the warm-up."""
        self._memory = PLAIN_MEMORY  # the rows that are worth one independent score
        self._fresh: list[Floats] = []
        self._unused = 0
        self._suspended = False  # after a long fault, until alarms are as rare as they should be
        self._waiting = np.empty((3, 0))  # log score, 1 / its model's rows, weight as an alarm
        self._normal = np.empty((2, 0))  # the first two of those

    @property
    def is_set(self) -> bool:
        return self.value < math.inf

    @property
    def is_final(self) -> bool:
        """Whether it rests on as many scores as it ever will."""
        return self.is_set and self._normal.shape[1] >= self._capacity

    @property
    def _spread(self) -> float:
        """From the median to the limit; or, where that is low, to where a limit of 1% would be."""
        return (self.value - self.median) * self._widening

    def cap(self, smoothing: float) -> float:
        """How much of a distance to remember: a little more than raises an alarm by itself."""
        return self.median + 1.2 * self._spread / smoothing

    def note(self, scores: Floats) -> None:
        self._fresh.append(scores)

    def noted(self) -> Floats:
        """The scores since the last `gather`."""
        if len(self._fresh) != 1:
            self._fresh = [np.concatenate([[], *self._fresh])]
        return self._fresh[0]

    def pass_over(self, level: float, n_spikes: int) -> None:
        """Drop the noted scores of a lasting fault above this level.

        They count towards the warm-up, as spikes do, or a fault would keep it from ending.
        """
        self.count += n_spikes
        scores = self.noted()
        far = scores > level
        if not far.any():
            return
        edges = np.zeros(len(scores), bool)
        edges[[0, -1]] = True  # a run there may go on in another stretch
        lasting = runs_with(far, far, _LASTING_ROWS) | runs_with(far, edges, 1)
        faulty = crowded(lasting, min(len(scores), _LASTING_ROWS), 0)  # with its rise and fall
        self._fresh = [scores[~faulty]]
        self.count += int(np.count_nonzero(faulty))

    def gather(self, model_rows: float, *, counts: bool) -> None:
        """Take in the noted scores: one model of so many rows gave them, under this limit."""
        # Earlier scores would be out of the history as soon as they were in it.
        scores, self._fresh = self.noted()[-self._capacity * 5 // 4 :], []
        if not self.is_set and len(scores):
            self.median = max(1.0, float(np.sort(scores)[len(scores) // 2]))
        if not counts:
            return
        spread = self._spread
        taken = np.empty((3, len(scores)))
        # How far an alarm went says nothing of the quantile, and so the limit rises only by steps.
        step = math.sqrt(1 + spread / self.median)
        np.log(np.clip(scores, _SMALLEST, self.value * step), out=taken[0])
        taken[1] = 1 / model_rows
        taken[2] = (
            sum(weight * (scores > self.value + far * spread) for far, weight in _HEIGHTS)
            if self.is_set
            else 0
        )
        self._unused += len(scores)
        if self.is_set:
            self._waiting = np.hstack((self._waiting, taken))
        else:
            self._admit(taken)

    def revise(self, model_rows: float) -> None:
        """Set the limit for a model of so many rows, if enough has changed."""
        if self.is_set and 16 * self._unused < self._normal.shape[1]:
            return
        self._sift()
        if self._suspended:
            self._unused = 0
            return
        logs = detrended(*self._normal, now=1 / model_rows, memory=self._memory)
        size = len(logs)
        high = min(size - 1, math.ceil((size + 1) * (1 - self._rate)) - 1)
        middle, top = (np.partition(logs, place)[place] for place in (size // 2, high))
        self._memory = memory_of(np.minimum(logs, top))
        # A limit that is a little low costs more alarms than one as much too high saves, so it
        # leans up while it rests on few independent scores.
        lean = min(0.15, 0.02 * self._memory / (self._rate * size)) * (top - middle)
        self.median, self.value = math.exp(middle), math.exp(top + lean + _TIE)
        self._unused = 0

    def _sift(self) -> None:
        """Admit the waiting scores that belong to no fault, and drop those that do."""
        waiting, size = self._waiting, self._waiting.shape[1]
        short, long = round(20 * self._memory), round(200 * self._memory)
        if not size or (self._suspended and size < long):
            return
        # The fewer scores the limit rests on, the further off it may itself be.
        doubt = 10 * self._memory / self._normal.shape[1]
        share = min(3 * self._rate + doubt, 0.9)
        alarms, self._waiting = waiting[2] > 0, waiting[:, :0]
        if self._suspended:
            self._suspended = bool(alarms[-long:].mean() > (share + self._rate) / 3)
            if self._suspended and self._was_set_too_soon(waiting):
                self._suspended = False
                self._admit(waiting)
            return
        # Height tells a short fault from chance. Over a long window it would tell heavy tails.
        faulty = np.zeros(size, bool)
        for weights, span in ((waiting[2], min(size, short)), (alarms, min(size, long))):
            faulty |= crowded(weights, span, share * span + 5 * self._memory)
        if np.count_nonzero(highest := waiting[2] == _HIGHEST) >= _GROSS_ROWS:
            faulty |= runs_with(alarms, highest, _GROSS_ROWS)
        self._suspended = bool(np.count_nonzero(alarms & faulty) > short + self._rate * size)
        if not self._suspended:
            normal = waiting[:, ~faulty] if faulty.any() else waiting
            ripe = np.count_nonzero(~faulty[: max(0, size - short)])
            self._admit(normal[:, :ripe])
            self._waiting = normal[:, ripe:].copy()

    def _was_set_too_soon(self, waiting: Floats) -> bool:
        """Whether the scores wander so slowly that the limit's few could not show their range.

        Their alarms then come and go throughout. Taken for a fault, they would hold
        the limit down for good.
        """
        parts = np.array_split(waiting, 4, axis=1)
        shares = [np.mean(part[2] > 0) for part in parts]
        if min(shares) <= self._rate or max(shares) > 0.6:
            return False
        # Between faults that come and go, the quiet scores have no more memory than before.
        quiet = np.median([memory_of(part[0, part[2] == 0]) for part in parts])
        return bool(quiet > 2 * PLAIN_MEMORY)

    def _admit(self, scores: Floats) -> None:
        self.count += scores.shape[1]
        # The first scores came from the poorest models, so they go early.
        keep = min(self._capacity, max(2 * self.needed, self.count // 2))
        self._normal = np.hstack((self._normal, scores[:2, -keep:]))[:, -keep:]

    def state(self) -> State:
        kept = {key: getattr(self, name) for key, name in _SAVED.items()}
        return {**kept, "value": self.value if self.is_set else None, "fresh": self.noted()}

    def restore(self, state: State) -> None:
        vars(self).update({name: state[key] for key, name in _SAVED.items()})
        self.value, self._fresh = state["value"] or math.inf, [state["fresh"]]
