"""Simulated plants, and the Tennessee Eastman files.

Tests of chance take their streams from these functions. On other seeds, their bounds leave each a
chance of failing that is under about 1%.
"""

import numpy as np
from scipy.signal import lfilter

FAULT_ROW = 160


def random(seed):
    return np.random.default_rng(seed)


def plant(seed, n_rows, width=50, *, tails=None, memory=0.0, noise=0.3):
    """A few common causes plus each sensor's own noise, in units of very different sizes.

    `tails` makes each row Student's t with so many degrees of freedom, and `memory` is the
    correlation of each row with the one before.
    """
    rng = random(seed)
    causes = max(1, min(8, width // 5))
    mixing = rng.normal(size=(causes, width)) / np.sqrt(causes)
    units, levels = 10 ** rng.uniform(-2, 2, width), rng.normal(size=width) * 100
    rows = rng.normal(size=(n_rows, causes)) @ mixing + noise * rng.normal(size=(n_rows, width))
    if tails:
        rows *= np.sqrt(tails / rng.chisquare(tails, (n_rows, 1)))
    if memory:
        rows[1:] *= np.sqrt(1 - memory**2)
        rows = lfilter([1], [1, -memory], rows, axis=0)
    return (rows + levels) * units


def wandering(seed, n_rows, width):
    """Common causes that change slowly, under sensor noise that does not."""
    rng, causes = random(seed), max(2, width // 6)
    mixing = rng.normal(size=(causes, width))
    shocks = rng.normal(size=(n_rows + 500, causes + width))
    slow = lfilter([np.sqrt(1 - 0.98**2)], [1, -0.98], shocks[:, :causes], axis=0)
    return (slow @ mixing + 0.5 * shocks[:, causes:])[500:]


def drifting(rows, seed, *, per_thousand):
    """Each sensor's mean creeps by about so many of its standard deviations."""
    speed = random(seed).normal(size=rows.shape[1]) * rows.std(axis=0)
    return rows + np.arange(len(rows))[:, None] * speed * per_thousand / 1000


def with_gaps(rows, seed, share=0.05):
    return np.where(random(seed).random(rows.shape) < share, np.nan, rows)


def alarm_rate(report):
    """Among the rows after the warm-up."""
    return report.alarms[np.isfinite(report.limits)].mean()


def eastman(data):
    """(training rows, normal test rows, the 21 faulty runs)"""
    folder = data / "tennessee-eastman"
    runs = [np.loadtxt(folder / f"d{fault:02d}_te.dat.gz") for fault in range(22)]
    return np.loadtxt(folder / "d00.dat.gz").T, runs[0], runs[1:]


def missed(statistic, normal, faults):
    """The share of each fault's rows that stay under the tenth-highest normal value."""
    limit = np.sort(statistic(normal))[-10]
    return np.array([(statistic(rows)[FAULT_ROW:] <= limit).mean() for rows in faults])
