"""Taking only some of a source's rows: those of one key, or those in a range."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from stream_pca.jobs.protocol import Job
from stream_pca.jobs.records import clock_of
from stream_pca.rows.arrays import Floats, to_numpy
from stream_pca.rows.features import Features
from stream_pca_connectors.protocol import Batch
from stream_pca_connectors.selection import Demand


class OneKey(Job):
    """Hands another job the rows of one key alone."""

    def __init__(self, job: Job, key: str) -> None:
        self._job, self._key = job, key

    def demand(self) -> Demand:
        return self._job.demand()

    def step(self, batch: Batch) -> None:
        if batch.by is not None:
            batch = replace(batch[batch.by.rows_of(self._key)], by=None)
        if len(batch):
            self._job.step(batch)

    def progress(self) -> dict[str, Any]:
        return self._job.progress()


class Excerpting(Job):
    """Keeps a range of a source's rows, counted as a monitor counts them, and their times."""

    def __init__(self, features: Features, rows: range) -> None:
        self._features, self._wanted, self._rows = features, rows, 0
        self._values = [np.empty((0, features.width))]
        self._times: list[Floats] | None = [np.empty(0)]

    def demand(self) -> Demand:
        names = self._features.names or ()
        return Demand(needs=names, known=names, ordered=True, carry=True)

    def step(self, batch: Batch) -> None:
        first, self._rows = self._rows, self._rows + len(batch)
        part = batch[max(0, self._wanted.start - first) : max(0, self._wanted.stop - first)]
        if len(part):
            rows = self._features.take(part.values, part.columns) if part.columns else part.values
            self._values.append(to_numpy(rows, copy=True))
            times = clock_of(part)
            self._times = None if times is None or self._times is None else [*self._times, times]

    def progress(self) -> dict[str, Any]:
        return {"rows": self._rows}

    def excerpt(self) -> tuple[Floats, Floats | None]:
        return np.concatenate(self._values), np.concatenate(self._times) if self._times else None
