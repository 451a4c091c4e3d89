"""When to solve again, for a consumer that asks after every row."""

from __future__ import annotations

import math
from datetime import timedelta

from stream_pca.basis.basis import Basis
from stream_pca.errors import NotFittedError
from stream_pca.estimator import StreamingPCA
from stream_pca.options import Options

SHARE = 0.1
"""Of the rows that count, or of a half-life or window in time: how much may be new."""


class Schedule:
    """A refresh is due once `rows_left` is no longer positive.

    Whoever learns a plain row takes 1 from `rows_left`, and tells `note` of any other. The
    schedule follows the data and never the wall clock, so a stream always gives the same scores.
    """

    def __init__(self, options: Options) -> None:
        span = options.half_life or options.window
        self._patience = SHARE * span.total_seconds() if isinstance(span, timedelta) else math.inf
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
                self.rows_left = 0.0

    def is_outgrown_by(self, length: float) -> bool:
        """Whether scores of this length call for a refresh before its time.

        One row may bring a tenth of all the variance. If it has been learned, a refresh shrinks
        its scores, by many orders where a feature had hardly varied before.
        """
        return length > self._reach and self.rows_left < self._wait

    def refresh(self, model: StreamingPCA) -> Basis | None:
        """The current basis, or None while too few rows count. It starts the next wait."""
        self._deadline = self._clock + self._patience
        try:
            basis = model.basis
        except NotFittedError:
            self.rows_left = self._wait = 1.0
            return None
        self._usual_weight = model.n_samples_seen_ / model.n_rows_seen_
        counting = (basis.freedom + 1) / self._usual_weight
        # A solve costs as much as learning many rows for each feature, and with fewer rows than
        # that the components are mostly noise: while a model is so young, let it grow by half.
        young = min(counting / 2, len(basis.mean))
        self.rows_left = self._wait = max(1, round(SHARE * counting), round(young))
        spread = len(basis.components) if basis.whiten else basis.total_variance
        self._reach = math.sqrt(max(1.0, SHARE * counting) * spread)
        return basis
