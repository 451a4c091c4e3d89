"""Data for the benchmarks."""

import numpy as np


def make_stream(n_rows, width, dtype="f8", seed=0):
    """Up to 64 factors whose i-th variance falls as 1 / i, noise, and a mean far from 0."""
    rng = np.random.default_rng(seed)
    rank = min(width, 64)
    loadings = rng.standard_normal((rank, width)) / np.sqrt(np.arange(1, rank + 1))[:, None]
    mean = 20 * rng.standard_normal(width)
    rows = np.empty((n_rows, width), dtype)
    for start in range(0, n_rows, 8192):
        part = rows[start : start + 8192]
        rng.random(out=part, dtype=dtype)
        part += rng.standard_normal((len(part), rank)) @ loadings + mean
    return rows


def power_law(n_rows, width, power, dtype=np.float64):
    """The i-th variance is i ** -power. No method can tell that they lie along the features."""
    rows = np.random.default_rng(0).standard_normal((n_rows, width), np.float32)
    rows *= np.arange(1, width + 1, dtype=np.float32) ** (-power / 2)
    rows += 1
    return rows.astype(dtype, copy=False)


def angles(components, others):
    """Of each component to its fellow, in degrees."""
    return np.degrees(np.arccos(np.minimum(1, np.abs(np.vecdot(components, others)))))


def batches_of(rows, size):
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def learn(model, batches):
    """Learn every batch, then read the components."""
    for batch in batches:
        model.partial_fit(batch)
    return model.components_
