"""Keeping a few wild rows of the warm-up out of the model, when there is no limit to do it."""

from __future__ import annotations

import numpy as np

from stream_pca.monitor.distance import Distance
from stream_pca.rows.arrays import Floats, Indices

MOST_SPIKES = 3
"""Between two looks at the model. More are a part of how the stream behaves."""


def spike_distance(model: Distance) -> float:
    """Learning a row from further than this would multiply the variance in its direction by ten."""
    return 10 * max(model.rows / model.freedom, 1)


def spikes_among(rows: Floats) -> Indices:
    """The wild ones of a stream's first rows, which only the others can judge."""
    ordered, counts = np.sort(rows, axis=0), (rows == rows).sum(axis=0)  # gaps sort last
    edge = np.minimum(MOST_SPIKES, counts // 2)
    low, high = np.take_along_axis(ordered, np.array([edge, counts - 1 - edge]), axis=0)
    reach = np.where((high > low) & (counts > 4 * MOST_SPIKES), 10 * (high - low), np.inf)
    wild = np.flatnonzero(((rows < low - reach) | (rows > high + reach)).any(axis=1))
    return wild if len(wild) <= MOST_SPIKES else wild[:0]
