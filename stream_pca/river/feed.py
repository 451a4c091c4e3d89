"""Dicts on their way into a model."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from stream_pca.basis.basis import Basis
from stream_pca.estimator import StreamingPCA
from stream_pca.river.keys import Keys, Sample, as_frame, as_sample
from stream_pca.river.schedule import Schedule
from stream_pca.rows.arrays import Rows
from stream_pca.rows.per_row import MAX_WEIGHT, read_counts, read_times

_QUEUE_CELLS = 1 << 15
"""Few enough to stay in the cache, and enough to repay a call to the engine."""


class Feed:
    """Queues rows, and hands them to the model in batches.

    Only a row that the model is sure to accept may wait. Any other goes to the model at once, so
    a refusal always comes from the call that brought the row, and changes nothing.
    """

    def __init__(self, model: StreamingPCA) -> None:
        self._model = model
        self._timed = model.options.timed
        self.schedule = Schedule(model.options)
        self._rows: list[bytes] = []
        self._weights: dict[int, float] = {}  # of the rows whose weight is not 1
        self._times: list[float] = []
        names = model.feature_names_in_
        self._adopt(Keys() if names is None else Keys(tuple(names), tuple(names)))

    def _adopt(self, keys: Keys) -> None:
        self.keys = keys
        self._capacity = max(8, _QUEUE_CELLS // (keys.width or 1))

    @property
    def model(self) -> StreamingPCA:
        """The model, with every row so far."""
        self._flush()
        return self._model

    def refresh(self) -> Basis | None:
        """As `Schedule.refresh`. Until a new key joins, its features are `keys`."""
        return self.schedule.refresh(self.model)

    def learn_one(self, x: Sample, w: Any = 1.0, t: Any = None) -> None:
        keys = self.keys
        row = keys.pack(x)
        if not row or len(x) != keys.width:
            row = self._pack_irregular(as_sample(x), w, t)
            if row is None:
                return
        rows = self._rows
        if type(w) is float and w == 1.0 and not self._timed:
            self.schedule.rows_left -= 1
        else:
            self._note(w, t)
        rows.append(row)
        if len(rows) >= self._capacity:
            self._flush()

    def _pack_irregular(self, x: Sample, w: Any, t: Any) -> bytes | None:
        """The row, if it may wait. Otherwise it is learned here."""
        keys = self.keys.joined(x)
        if not keys.width:
            return None
        row = keys.row(x)
        if keys is self.keys and (self._model.options.missing != "raise" or (row == row).all()):
            return row.tobytes()
        self._learn_now(keys, row[None], w, t)
        return None

    def _note(self, w: Any, t: Any) -> None:
        if not (isinstance(w, float | int) and 0 <= w <= MAX_WEIGHT):
            w = 1.0 if w is None else float(read_counts(w, 1)[0])
        if not self._timed:
            t = None
        elif not (isinstance(t, float | int) and math.isfinite(t)):
            t = float(read_times(t, 1)[0])
        if w != 1:
            self._weights[len(self._rows)] = w
        if t is not None:
            self._times.append(t)
        self.schedule.note(1, w, t)

    def learn_many(self, X: Any, w: Any = None, t: Any = None) -> None:
        frame = as_frame(X)
        keys = self.keys.joined(frame.columns)
        if len(frame) and keys.width:
            self._learn_now(keys, keys.rows(X), w, t)

    def _learn_now(self, keys: Keys, rows: Rows, w: Any, t: Any) -> None:
        n_rows = len(rows)
        weights = None if w is None else read_counts(w, n_rows)
        times = read_times(t, n_rows) if self._timed else None
        self.model.partial_fit(rows, sample_weight=weights, times=times, columns=keys.names)
        self._adopt(keys)
        weight = n_rows if weights is None else float(weights.sum())
        self.schedule.note(n_rows, weight, None if times is None else float(times.max()))

    def _flush(self) -> None:
        if not self._rows:
            return
        rows = np.frombuffer(b"".join(self._rows), "<f8").reshape(len(self._rows), -1)
        weights = None
        if self._weights:
            weights = np.ones(len(rows))
            weights[list(self._weights)] = list(self._weights.values())
        self._model.partial_fit(rows, sample_weight=weights, times=self._times or None)
        self._rows, self._weights, self._times = [], {}, []
