"""Telling how coarsely values are written, since rounding breaks exact relations."""

from __future__ import annotations

import numpy as np

from stream_pca.monitor.distance import FLOAT32_ERROR, Distance
from stream_pca.rows.arrays import Floats

_STEPS = 10.0 ** -np.arange(7)[:, None, None]


def decimal_steps(rows: Floats) -> Floats:
    """Each feature's last decimal place, from 1 to 1e-6, or else 0.

    >>> decimal_steps(np.array([[1.25, 3, 7.0, np.pi], [1.5, 4, 7.0, np.pi]]))
    array([0.01, 1.  , 1.  , 0.  ])
    """
    error, gaps = FLOAT32_ERROR * abs(rows), np.isnan(rows)
    fits = (abs(rows - np.rint(rows / _STEPS) * _STEPS) <= error) & (10 * error < _STEPS)
    return np.asarray(((fits | gaps).all(axis=1) * _STEPS[:, 0]).max(axis=0))


def rounding_noise(rows: Floats, learned: Floats | None, distance: Distance) -> Floats:
    """The variance that rounding adds to these rows, beyond that of rows with the `learned` steps.

    Where those are unknown, whole numbers are taken as exact. No step counts for more than twice
    the feature's deviation, or 1% of its mean, or a fall to 0 would pass for rounding.
    """
    steps, varies = decimal_steps(rows), np.fmax.reduce(rows) > np.fmin.reduce(rows)
    # One value says little, so a feature with no other takes the finest step of those that vary,
    # unless it is all but constant.
    steady = (distance.variances <= 1e-6 * distance.mean**2) & (steps < 1)
    finest = steps[varies | ~varies.any()].min()
    steps = np.where(varies | steady, steps, np.minimum(steps, finest))
    coarser = steps < 1 if learned is None else steps > learned
    # A constant that moves to a rounder value was rounded only if most other features were too.
    constant, telling = distance.variances == 0, (distance.variances > 0) & (steps < 1)
    usual = np.median((steps * coarser)[telling]) if telling.any() else 0
    steps = np.where(constant, np.minimum(steps, usual), steps)
    most = np.maximum(4 * distance.variances, 1e-4 * distance.mean**2)
    return np.asarray(coarser * np.minimum(steps**2, most) / 12)
