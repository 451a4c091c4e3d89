"""Weighing the evidence that an episode has begun, or that it is over."""

from __future__ import annotations

import numpy as np

from stream_pca.monitor.limit import Limit
from stream_pca.rows.arrays import Floats

GROSS = 4
"""A score that is so many times as far out as the limit, on a log scale, is enough by itself."""
_ENOUGH = 1.5
"""Otherwise it takes this much beyond the limit, for as many rows as make an independent score."""
_QUIET = 0.5
LEAST_QUIET_ROWS = 32


def evidence(scores: Floats, limit: Limit, so_far: float, quiet_rows: float | None) -> Floats:
    """Page's (1954) cumulative sum at each row, as a share of what is enough.

    It is for an episode to open or, given the `quiet_rows` that it takes at least, to close.
    """
    heights = (np.log(scores + 1e-300) - limit.centre) / limit.unit
    enough = _ENOUGH * max(6, limit.memory)
    if quiet_rows is None:
        steps = np.where(heights < GROSS, (heights - 1) / enough, 1.5)
    else:
        steps = np.where(heights < GROSS, np.minimum((_QUIET - heights) / enough, 1 / quiet_rows), -1.5)
    sums = steps.cumsum()
    return np.asarray(sums - np.minimum(np.minimum.accumulate(sums), -so_far))
