"""`AnomalyDetector`, a river anomaly detector."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from river import base

from stream_pca.errors import NotFittedError
from stream_pca.estimator import StreamingPCA
from stream_pca.gaps.spikes import MOST_SPIKES
from stream_pca.monitor.distance import CERTAIN, Distance
from stream_pca.monitor.options import check_smoothing
from stream_pca.monitor.rounding import decimal_steps, rounding_noise
from stream_pca.monitor.smoothing import first_cap
from stream_pca.options import Span
from stream_pca.river.feed import Feed
from stream_pca.river.keys import Keys, Sample, as_sample
from stream_pca.rows.arrays import Floats

_NEW_SHARE = 0.1
"""Of the rows that count, those that may be newer than the model that scores."""
_YOUNG_ROWS = 32
_NOTHING = b"", (0.0, False)


class AnomalyDetector(base.AnomalyDetector):
    """Scores a row by its Mahalanobis distance from the rows so far.

    It is the distance that `stream_pca.Monitor` builds on, with no levels, limit or episodes.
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
        self._spikes_left, self._rows_left = MOST_SPIKES, 0
        self._steps: Floats = np.empty(0)  # the decimal steps of the rows that were learned
        self._wild = np.inf  # beyond this, a row may only be rounded more coarsely
        self._rounded: dict[bytes, Distance] = {}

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
        keys, model = self._scoring
        distance, moved = self._measure(x, keys, model)
        # After a few rows nothing is a surprise, and a huge score would mislead a running quantile.
        if moved:
            distance += min(CERTAIN, model.rows)
        if model.rows_seen < _YOUNG_ROWS:  # in order still, since a filter rejects ties
            distance /= 1 + 2 * distance / first_cap(model.freedom)
        return self.smoothing * distance + (1 - self.smoothing) * self._remembered

    def learn_one(self, x: Sample, w: float = 1.0, t: Any = None) -> None:
        """Learn a row that counts `w` times. A half-life or window in time needs its time `t`."""
        scoring, feed = self._scoring, self._feed
        distance = 0.0 if scoring is None else self._measure(x, *scoring)[0]
        if scoring is not None and distance > scoring[1].spike and self._spikes_left:
            self._spikes_left -= 1
        else:
            feed.learn_one(x, w, t)
            self._rows_left -= 1
        if self.smoothing < 1 and scoring is not None:
            capped = min(distance, first_cap(scoring[1].freedom))
            self._remembered += self.smoothing * (capped - self._remembered)
        if self._rows_left <= 0:
            self._renew(x)

    def _renew(self, x: Sample) -> None:
        model, keys = self._feed.flush(), self._feed.keys
        try:
            renewed = Distance.of(model)
        except NotFittedError:
            return
        steps = decimal_steps(keys.row(x)[None])
        if self._scoring is not None and self._scoring[0] is keys:
            steps = np.minimum(steps, self._steps)
        self._scoring = keys, renewed.widened(renewed.lacking)
        self._steps, self._rounded = steps, {}
        self._wild = first_cap(renewed.freedom) if steps.min() < 1 else np.inf
        self._last, self._spikes_left = _NOTHING, MOST_SPIKES
        # A solve costs as much as learning many rows for each feature.
        self._rows_left = round(max(_NEW_SHARE * renewed.rows, min(renewed.rows / 2, keys.width)))

    def _measure(self, x: Sample, keys: Keys, distance: Distance) -> tuple[float, bool]:
        """(the row's distance, whether a constant has moved)"""
        packed, last = keys.pack(x), self._last
        if packed == last[0]:  # a row is usually scored and then learned
            return last[1]
        row = keys.row(x) if packed is None else np.frombuffer(packed, "<f8")
        found = _measured(row, distance, whole=packed is not None)
        if (found[0] > self._wild or found[1]) and (
            noise := rounding_noise(row[None], self._steps, distance)
        ).any():
            if (key := noise.tobytes()) not in self._rounded:
                self._rounded = {key: distance.widened(noise)}
            found = _measured(row, self._rounded[key], whole=packed is not None)
        if packed is not None:
            self._last = packed, found
        return found


def _measured(row: Floats, distance: Distance, *, whole: bool) -> tuple[float, bool]:
    moved = distance.has_constants and bool(distance.moved(row).any())
    return distance.measure_one(row) if whole else float(distance.measure_rows(row[None])[0]), moved
