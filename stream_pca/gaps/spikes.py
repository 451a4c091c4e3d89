"""Telling a spike: one row that would by itself multiply the variance in its direction."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from stream_pca.rows.arrays import Floats

GROWTH = 4.0
"""A variance that one row multiplies by more than this has been spiked."""
FEW_ROWS = 16
"""A value stands out less from its own feature than from the rest of its row. So where only its
feature judges it, it need only spike this few rows: from about seven standard deviations."""
MOST_SPIKES = 3
"""That a monitor leaves out between two looks at its model. More are how the stream behaves."""


def spike_distance(n_rows: float) -> float:
    """The squared distance, in standard deviations of so many rows, at which a spike begins."""
    return (GROWTH - 1) * n_rows


def tamed(standard: Floats) -> Floats:
    """Rows in standard units, with a spike drawn in where it is the only one of its row."""
    reach = spike_distance(FEW_ROWS) ** 0.5
    if -reach <= standard.min() and standard.max() <= reach:
        return standard
    lone = (abs(standard) > reach).sum(axis=-1, keepdims=True) == 1
    return np.where(lone, standard.clip(-reach, reach), standard)


def spikes_among(rows: Floats, n_rows: int) -> NDArray[np.bool_]:
    """(rows, features): the values that would spike so many of these rows. A gap is none."""
    ordered, counts = np.sort(rows, axis=0), (rows == rows).sum(axis=0)  # gaps sort last
    # The outermost values are drawn in, or spikes would hide behind their own variance.
    edge = np.minimum(counts // 8, 10)
    low, middle, high = np.take_along_axis(
        ordered, np.array([edge, counts // 2, counts - 1 - edge]), axis=0
    ).astype(float)
    variances = np.nansum((np.clip(rows, low, high) - middle) ** 2, axis=0) / np.maximum(counts, 1)
    reach = np.where(variances > 0, spike_distance(n_rows) * variances, np.inf)
    return np.asarray((rows - middle) ** 2 > reach)
