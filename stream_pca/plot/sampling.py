"""An even sample of the scores of a source of any length."""

from __future__ import annotations

import numpy as np

from stream_pca.estimator import StreamingPCA
from stream_pca.plot.model import MOST_POINTS
from stream_pca.rows.arrays import Floats, to_numpy
from stream_pca.service.job import Job
from stream_pca_connectors.protocol import Batch


class Sampling(Job):
    """Keeps the first two scores of every row, then of every second, every fourth, and so on."""

    def __init__(self, pca: StreamingPCA) -> None:
        super().__init__(pca)
        self.ordered = False
        self.needs = pca.basis.feature_names or ()
        self.points: Floats = np.empty((0, min(2, len(pca.basis.components))))
        self.n_rows, self._step = 0, 1

    def step(self, batch: Batch) -> None:
        scores = to_numpy(self.pca.transform(batch.values, columns=batch.columns))
        self.points = np.vstack((self.points, scores[-self.n_rows % self._step :: self._step, :2]))
        self.n_rows += len(batch)
        while len(self.points) > MOST_POINTS:
            self.points, self._step = self.points[::2], 2 * self._step

    def counts(self) -> tuple[int, int]:
        return self.n_rows, 0
