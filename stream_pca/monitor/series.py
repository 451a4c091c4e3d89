"""What a series of scores shows: its trend, its memory, and where its alarms gather."""

from __future__ import annotations

import numpy as np

from stream_pca.monitor.distance import Flags
from stream_pca.rows.arrays import Floats

PLAIN_MEMORY = 6.0
"""That of independent rows under the default smoothing."""
_BLOCK = 128


def detrended(logs: Floats, inverse_rows: Floats, *, now: float, memory: float) -> Floats:
    """Log scores as a model of 1 / `now` rows would have given them.

    A model of few rows misjudges every row, by a part that falls as 1 / rows. Its size
    depends on the autocorrelation and the method, so it is fitted.
    """
    typical, variance = inverse_rows.mean(), logs.var()
    apart = inverse_rows - typical
    leverage = apart @ apart + len(logs) * (0.05 * typical) ** 2
    slope, error = (apart @ logs) / leverage, variance * memory / leverage
    # For independent rows the distance has allowed for it already, so there a slope within two
    # standard errors is noise. The longer the memory, the surer it is that there is one.
    doubt = 4 * error * min(1, PLAIN_MEMORY / memory) ** 3
    slope *= slope**2 / (slope**2 + doubt + 1e-300)
    # With age a model brings the scores to about 1, which gives a second estimate. A fit that is
    # much steeper is the stream's own wandering, and would sink the limit among the normal scores.
    level = logs.mean()
    if memory > 1.5 * PLAIN_MEMORY:
        slope = (slope + np.clip(level, 0, 1) / typical) / 2
    steepest = 1.3 * max(0, level + variance) / typical
    return np.asarray(logs - min(slope, steepest) * (inverse_rows - now))


def memory_of(series: Floats) -> float:
    """The integrated autocorrelation time, by batch means; at least 3."""
    block = min(_BLOCK, len(series) // 8)
    variance = float(series.var())
    if block < 2 or variance < 1e-18:
        return 3.0
    means = series[len(series) % block :].reshape(-1, block).mean(axis=1)
    ratio = float(means.var()) / variance
    # Where a block is not much longer than the memory, its mean understates it.
    return max(3.0, block * ratio / max(0.25, 1 - ratio))


def crowded(weights: Floats | Flags, span: int, most: float) -> Flags:
    """Which rows lie in a window of `span` rows whose weights add up to more than `most`."""
    totals = np.concatenate(([0], np.cumsum(weights)))
    starts = totals[span:] - totals[:-span] > most
    if not starts.any():
        return np.zeros(len(weights), bool)
    begun = np.cumsum(np.concatenate((np.zeros(span, bool), starts, np.zeros(span - 1, bool))))
    return np.asarray(begun[span:] > begun[:-span])


def runs_with(flags: Flags, marks: Flags, least: int) -> Flags:
    """Which rows lie in a run of `flags` that has at least so many of the `marks`."""
    runs = np.cumsum(~flags)
    return np.asarray(flags & (np.bincount(runs, flags & marks)[runs] >= least))
