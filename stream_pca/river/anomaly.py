"""`AnomalyDetector`, a river anomaly detector."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from river import base

from stream_pca.estimator import StreamingPCA
from stream_pca.gaps.spikes import MOST_SPIKES
from stream_pca.monitor.distance import CERTAIN, Distance
from stream_pca.monitor.options import check_smoothing
from stream_pca.monitor.smoothing import first_cap
from stream_pca.options import Span
from stream_pca.river.feed import Feed
from stream_pca.river.keys import Keys, Sample, as_sample

_NOTHING = b"", (0.0, False)


class AnomalyDetector(base.AnomalyDetector):
    """Scores a row by its Mahalanobis distance from the rows so far, as `stream_pca.Monitor` does.

    A typical row scores about 1, and there is no upper bound. Features need no scaling. A row is
    scored on the keys that it has, and new keys join. Wrap the detector in `anomaly.QuantileFilter`
    to raise alarms and to keep them out of the model; by itself it passes over only the lone rows
    that are wild enough to blind it.

    Parameters
    ----------
    smoothing
        The newest row's weight in the score. 1 judges each row alone, which finds lone outliers
        best; 0.3 finds smaller faults that last.
    half_life
        The age, in rows or in time, at which a row counts half.
    window
        Count only the last so many rows, or the last so much time.
    method
        "covariance" uses every direction. "svd" and "oja" are for thousands of features.
    n_components
        The directions for "svd" or "oja" to keep.
    random_state
        Seeds those two.

    Examples
    --------
    >>> detector = AnomalyDetector()
    >>> for i in range(200):
    ...     detector.learn_one({"flow": i % 10, "pressure": 2 * (i % 10) + i % 3})
    >>> detector.score_one({"flow": 8, "pressure": 17}) < 2
    True
    >>> detector.score_one({"flow": 2, "pressure": 17}) > 50
    True
    """

    def __init__(
        self,
        smoothing: float = 1.0,
        half_life: Span | str | None = None,
        window: Span | str | None = None,
        method: str = "auto",
        n_components: int = 10,
        random_state: int | None = None,
    ) -> None:
        self.smoothing = check_smoothing(smoothing)
        self.half_life = half_life
        self.window = window
        self.method = method
        self.n_components = n_components
        self.random_state = random_state
        options = self._get_params()
        del options["smoothing"]
        self._feed = Feed(StreamingPCA(**options, standardize=True, missing="impute"))
        self._scoring: tuple[Keys, Distance] | None = None
        self._last, self._remembered = _NOTHING, 1.0
        self._spikes_left = MOST_SPIKES

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {}
        yield {"smoothing": 0.5, "half_life": 500}

    def to_model(self) -> StreamingPCA:
        """A copy of what has been learned, to save, export or plot."""
        return self._feed.flush().copy()

    def score_one(self, x: Sample) -> float:
        """0 until two rows are learned."""
        if self._scoring is None:
            as_sample(x)
            return 0.0
        distance, moved = self._measure(x, *self._scoring)
        if moved:  # after a few rows that is no surprise, and would mislead a running quantile
            distance += min(CERTAIN, self._scoring[1].rows)
        return self.smoothing * distance + (1 - self.smoothing) * self._remembered

    def learn_one(self, x: Sample, w: float = 1.0, t: Any = None) -> None:
        """Learn a row that counts `w` times. A half-life or window in time needs its time `t`."""
        scoring, feed = self._scoring, self._feed
        distance = 0.0 if scoring is None else self._measure(x, *scoring)[0]
        if scoring is not None and distance > scoring[1].spike and self._spikes_left:
            self._spikes_left -= 1
        else:
            feed.learn_one(x, w, t)
        if self.smoothing < 1 and scoring is not None:
            capped = min(distance, first_cap(scoring[1].freedom))
            self._remembered += self.smoothing * (capped - self._remembered)
        if feed.schedule.rows_left <= 0 and feed.refresh() is not None:
            model = feed.flush()
            renewed = Distance(model.summary(), model.n_rows_seen_)
            self._scoring, self._last = (feed.keys, renewed), _NOTHING
            self._spikes_left = MOST_SPIKES

    def _measure(self, x: Sample, keys: Keys, distance: Distance) -> tuple[float, bool]:
        """(the row's distance, whether a constant has moved)"""
        packed, last = keys.pack(x), self._last
        if packed == last[0]:  # a row is usually scored and then learned
            return last[1]
        row = keys.row(x) if packed is None else np.frombuffer(packed, "<f8")
        moved = distance.has_constants and distance.moved(row[None]) is not None
        if packed is None:
            return float(distance.measure(row[None], np.isnan(row)[None])[0]), moved
        last = self._last = packed, (distance.measure_one(row), moved)
        return last[1]
