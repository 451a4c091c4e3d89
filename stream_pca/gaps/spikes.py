"""Telling a spike: one row that would by itself multiply the variance in its direction."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from stream_pca.rows.arrays import Floats
from stream_pca.rows.threads import threads_for

GROWTH = 4.0
"""A variance that one row multiplies by more than this has been spiked."""
FEW_ROWS = 16
"""A value stands out less from its own feature than from the rest of its row. So where only its
feature judges it, it need only spike this few rows: from about seven standard deviations."""
MOST_SPIKES = 3
"""That a monitor leaves out between two looks at its model. More are how the stream behaves."""
_SAMPLE, _AXES, _TINY = 512, 16, 1e-300
_SPREAD = np.arange(_SAMPLE) * 2_654_435_761
_SUSPECT = 6
"""Wild rows that are alike and in the core hide each other, down to about this `reach`."""
_NOISE = 0.1
"""The least variance of a direction, in standard units. Breaking a tighter relation between the
features would move no leading component."""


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
    middle, variances = _winsorized(rows, 10)
    reach = np.where(variances > 0, spike_distance(n_rows) * variances, np.inf)
    return np.asarray((rows - middle) ** 2 > reach)


def _winsorized(rows: Floats, most: int) -> tuple[Floats, Floats]:
    """(each feature's median, its variance about that with at `most` so many values drawn in)

    Or else spikes would hide behind their own variance.
    """
    ordered, counts = np.sort(rows, axis=0), (rows == rows).sum(axis=0)  # gaps sort last
    edge = np.minimum(counts // 8, most)
    low, middle, high = np.take_along_axis(
        ordered, np.array([edge, counts // 2, counts - 1 - edge]), axis=0
    ).astype(float)
    squares = np.nansum((np.clip(rows, low, high) - middle) ** 2, axis=0)
    return middle, squares / np.maximum(counts, 1)


def wild_among(rows: Floats, n_judged: int) -> NDArray[np.bool_]:
    """(n_judged,): which of the first rows are spikes, in any direction, among all of them.

    As in the minimum covariance determinant (Rousseeuw and Van Driessen, 1999), the model is that
    of a core of the nearest rows, and then of all but those that it suspects.
    """
    if len(rows) < FEW_ROWS:
        return np.zeros(n_judged, bool)
    # An uneven stride, with which no period of the stream can fall in step.
    sample = rows if len(rows) <= _SAMPLE else rows[_SPREAD % len(rows)]
    middle, variances = _winsorized(sample, len(sample))
    sample = sample - middle
    with np.errstate(over="ignore", invalid="ignore"), threads_for(rows.shape[1]):
        lengths = sample**2 @ (1 / np.where(variances > 0, variances, (sample**2).mean(0) + _TINY))
        core = np.argsort(lengths)[: len(sample) - len(sample) // 10]
        usual = sample[~_spikes_beside(sample[core], sample, _SUSPECT)]
        return _spikes_beside(usual, rows[:n_judged] - middle)


def _spikes_beside(usual: Floats, rows: Floats, reach: float = FEW_ROWS) -> NDArray[np.bool_]:
    """The rows that spike `reach` rows along a component or, as a whole, one more a dimension."""
    mean = usual.mean(axis=0)
    usual = usual - mean
    variances = np.einsum("ij,ij->j", usual, usual) / (len(usual) - 1)
    factors = np.where(variances > 0, variances, np.inf) ** -0.5  # a constant gives no measure
    usual *= factors
    values, axes = _leading(usual, min(_AXES, len(usual) // 8))
    dimensions = len(values) + max(0.0, np.count_nonzero(variances) - values.sum()) / values[0]
    values *= len(usual) / (len(usual) - len(values))  # a model flatters the rows that it is of
    rows = (rows - mean) * factors
    scores = (rows @ axes) ** 2
    distances = scores @ (1 / values) + (np.vecdot(rows, rows) - scores.sum(axis=1)) / values[0]
    along = (scores > spike_distance(reach) * values).any(axis=1)
    return np.asarray(along | ~(distances <= spike_distance(reach + dimensions)))


def _leading(rows: Floats, count: int) -> tuple[Floats, Floats]:
    """(variances, axes (features, count)), rising. The first variance stands for all the rest."""
    space = np.eye(rows.shape[1]) if rows.shape[1] <= 2 * _AXES else rows[: 2 * count].T
    for _ in range(2 * (rows.shape[1] > 2 * _AXES)):
        space = np.linalg.qr(rows.T @ (rows @ space))[0]
    narrow = rows @ space
    values, axes = np.linalg.eigh(narrow.T @ narrow / (len(rows) - 1))
    return np.maximum(values[-count:], _NOISE), space @ axes[:, -count:]
