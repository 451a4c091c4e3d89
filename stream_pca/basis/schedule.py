"""When to solve again, for a consumer that asks for scores after every row or batch."""

from __future__ import annotations

import math
from datetime import timedelta

from stream_pca.basis.basis import Basis
from stream_pca.options import Options
from stream_pca.rows.arrays import State

_SPIKE = 0.1
"""One row with this share of all the variance calls for a refresh."""
_SAVED = ("rows_left", "_wait", "_reach", "_usual_weight", "_last_time", "_clock", "_deadline")


class Schedule:
    """A refresh is due once `rows_left` is no longer positive.

    That is when `share` of the rows that count are new, or that share of a half-life or window in
    time has passed. Whoever learns a plain row takes 1 from `rows_left`, and tells `note` of any
    other. It follows the data and never the wall clock, so a stream always gives the same scores.
    """

    def __init__(self, options: Options, share: float) -> None:
        span = options.half_life or options.window
        self._share = share
        self._patience = share * span.total_seconds() if isinstance(span, timedelta) else math.inf
        self.rows_left = self._wait = 0.0
        self.watches_scores = options.standardize or options.whiten
        """Whether to ask `is_outgrown_by`: these options divide by a spread that may be stale."""
        self._reach = math.inf
        self._usual_weight = 1.0
        self._last_time = self._clock = self._deadline = -math.inf

    def note(self, n_rows: int, weight: float, time: float | None) -> None:
        """Hear of rows that were learned: their total weight, and the time of the latest."""
        self.rows_left -= max(n_rows, weight / self._usual_weight)
        if time is not None:
            # The earlier of two in succession, so that one absurd time cannot put refreshes off.
            self._clock, self._last_time = min(time, self._last_time), time
            if time >= self._deadline:
                self.expire()

    def expire(self) -> None:
        self.rows_left = -math.inf

    def is_outgrown_by(self, length: float) -> bool:
        """Whether scores of this length call for a refresh before its time.

        If such a row has been learned, a refresh shrinks its scores, by many orders where a
        feature had hardly varied before.
        """
        return length > self._reach and self.rows_left < self._wait

    def restart(self) -> None:
        """Hear that a solve begins. Rows that come while it runs count against its basis."""
        self.rows_left, self._deadline = 0.0, self._clock + self._patience

    def grant(self, basis: Basis, usual_weight: float, *, patient: bool = False) -> None:
        """Hear the result of that solve.

        A solve costs as much as learning many single rows for each feature, and with fewer rows
        than that the components are mostly noise. If `patient`, so young a model grows by half.
        """
        counting = (basis.freedom + 1) / usual_weight
        young = min(counting / 2, len(basis.mean)) if patient else 0
        self._usual_weight = usual_weight
        self._wait = max(1, round(self._share * counting), round(young))
        self.rows_left += self._wait
        spread = len(basis.components) if basis.whiten else basis.total_variance
        self._reach = math.sqrt(max(1.0, _SPIKE * counting) * spread)

    def state(self) -> State:
        """As text, since JSON has no infinity."""
        return {name.lstrip("_"): repr(float(getattr(self, name))) for name in _SAVED}

    def restore(self, state: State) -> None:
        vars(self).update({name: float(state[name.lstrip("_")]) for name in _SAVED})
