"""Dicts on their way into a model."""

from __future__ import annotations

import math
from collections.abc import Hashable
from itertools import chain, islice
from typing import Any

import numpy as np

from stream_pca.basis.basis import Basis
from stream_pca.basis.schedule import Schedule
from stream_pca.capacity import check_capacity
from stream_pca.errors import NotFittedError
from stream_pca.estimator import StreamingPCA
from stream_pca.river.keys import Keys, Sample, as_sample, doubles, new_keys
from stream_pca.rows.arrays import Rows
from stream_pca.rows.per_row import MAX_WEIGHT, read_counts, read_times
from stream_pca.rows.screening import is_sound
from stream_pca.rows.tables import as_frame

REFRESH = 0.1
_QUEUE_CELLS = 1 << 15
"""Few enough to stay in the cache, and enough to repay a call to the engine."""
_SPARSE = 0.1
"""Where absent keys are zeros, rows that have a smaller share of the keys stay sparse."""


class Feed:
    """Queues rows, and hands them to the model in batches.

    Only a row that the model is sure to accept may wait. Any other goes to the model at once, so
    a refusal always comes from the call that brought the row, and changes nothing. New keys wait
    with their rows, since making room for one costs as much as for thousands.
    """

    def __init__(self, model: StreamingPCA, refresh: float | None = REFRESH) -> None:
        self._model, self._options = model, model.options
        self._timed = model.options.timed
        self.schedule = Schedule(model.options, refresh or 0.0)
        self._patient = bool(refresh)
        names = () if model.feature_names_in_ is None else tuple(model.feature_names_in_)
        self.keys = Keys()
        """Those of the model."""
        self.places: dict[Hashable, int] = {}
        """Of its keys, and of those that wait to join it."""
        self._begin(Keys(names, names))

    def _begin(self, keys: Keys) -> None:
        """Start an empty queue for a model of these keys."""
        if keys is not self.keys:
            self.keys, self.places = keys, dict(keys.places)
        self._capacity = max(8, _QUEUE_CELLS // (keys.width or 1))
        self._rows: list[bytes] = []
        self._columns: dict[int, list[int]] = {}  # of the rows that do not have just `keys`
        self._cells = 0  # in those rows
        self._weights: dict[int, float] = {}  # of the rows whose weight is not 1
        self._times: list[float] = []

    def refresh(self) -> Basis | None:
        """The current basis, or None while too few rows count. It starts the next wait.

        Until a new key joins, its features are `keys`.
        """
        model, schedule = self.flush(), self.schedule
        schedule.restart()
        try:
            basis = model.basis
        except NotFittedError:
            schedule.rows_left = 1.0
            return None
        schedule.grant(basis, model.n_samples_seen_ / model.n_rows_seen_, patient=self._patient)
        return basis

    def learn_one(self, x: Sample, w: Any = 1.0, t: Any = None) -> None:
        keys = self.keys
        row = keys.pack(x)
        if not row or len(x) != keys.width:
            self._learn_irregular(as_sample(x), w, t)
            return
        rows = self._rows
        if type(w) is float and w == 1.0 and not self._timed:
            self.schedule.rows_left -= 1
        else:
            self._note(w, t)
        rows.append(row)
        if len(rows) >= self._capacity:
            self.flush()

    def _learn_irregular(self, x: Sample, w: Any, t: Any) -> None:
        """At a cost that goes by the keys of this row, however many the model has."""
        places, missing = self.places, self._options.missing
        row = doubles(x.values(), x)
        try:
            columns, new = [*map(places.__getitem__, x)], []
        except KeyError:
            columns, new = [], new_keys(x, places)
        refusable = missing == "raise" and (
            len(x) < len(places) or not is_sound(np.frombuffer(row, "<f8"))
        )
        if refusable or (new and not self._has_room(len(new))) or not places:
            if (keys := self._joined(new)).width:
                self._learn_now(keys, keys.row(x)[None], w, t)
            return
        self._note(w, t)
        for key in new:
            places[key] = len(places)
        self._columns[len(self._rows)] = columns or [places[key] for key in x]
        self._rows.append(row)
        self._cells += len(x) + 1 if missing == "zero" else len(places)
        if self._cells >= _QUEUE_CELLS and len(self._rows) >= 8:
            self.flush()

    def _has_room(self, n_new: int) -> bool:
        if not self.places or n_new > self._options.room(len(self.places)):
            return False
        check_capacity(self._model.method_, len(self.places) + n_new, self._options)
        return True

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
        keys = self._joined(new_keys(frame.columns, self.places))
        if len(frame) and keys.width:
            self._learn_now(keys, keys.rows(X), w, t)

    def _joined(self, new: list[Hashable]) -> Keys:
        self.flush()
        return self.keys.joined(new)

    def _learn_now(self, keys: Keys, rows: Rows, w: Any, t: Any) -> None:
        n_rows = len(rows)
        weights = None if w is None else read_counts(w, n_rows)
        times = read_times(t, n_rows) if self._timed else None
        self._model.partial_fit(rows, sample_weight=weights, times=times, columns=keys.names)
        self._begin(keys)
        weight = n_rows if weights is None else float(weights.sum())
        self.schedule.note(n_rows, weight, None if times is None else float(times.max()))

    def flush(self) -> StreamingPCA:
        """Hand over the queue. Returns the model, which then has every row so far."""
        if not self._rows:
            return self._model
        keys = self.keys.joined([*islice(self.places, self.keys.width, None)])
        weights = None
        if self._weights:
            weights = np.ones(len(self._rows))
            weights[list(self._weights)] = list(self._weights.values())
        self._model.partial_fit(
            self._matrix(), sample_weight=weights, times=self._times or None, columns=keys.names
        )
        self._begin(keys)
        return self._model

    def _matrix(self) -> Rows:
        values = np.frombuffer(b"".join(self._rows), "<f8")
        shape = len(self._rows), len(self.places)
        if not self._columns:
            return values.reshape(shape)
        usual = range(self.keys.width)
        columns = [self._columns.get(row, usual) for row in range(shape[0])]
        owners = np.arange(shape[0]).repeat([*map(len, columns)])
        cells = owners, np.fromiter(chain.from_iterable(columns), np.intp, len(values))
        if self._options.missing == "zero" and len(values) < _SPARSE * math.prod(shape):
            from scipy.sparse import csr_array

            return csr_array((values, cells), shape)
        rows = np.full(shape, np.nan)
        rows[cells] = values
        return rows
