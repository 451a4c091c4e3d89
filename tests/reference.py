"""Plain batch PCA, and data to compare on."""

from itertools import pairwise

import numpy as np
from hypothesis import strategies as st

from stream_pca import snapshot

seeds = st.integers(0, 2**32 - 1)


def make_rows(seed, n_rows, width, *, mean=3.0, decay=0.7, dtype=np.float64):
    """Rows whose i-th component has deviation decay ** i, in random directions."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.standard_normal((width, width)))[0]
    rows = rng.standard_normal((n_rows, width)) * decay ** np.arange(width) @ axes
    return (rows + mean * rng.standard_normal(width)).astype(dtype)


def cuts(seed, n_rows, pieces=None):
    """Slices of every size, empty ones too, that cover the rows in order."""
    rng = np.random.default_rng(seed)
    inner = np.sort(rng.integers(0, n_rows + 1, pieces or rng.integers(0, 12)))
    return [slice(*pair) for pair in pairwise([0, *inner, n_rows])]


def feed(pca, rows, parts, **per_row):
    for part in parts:
        pca.partial_fit(rows[part], **{name: values[part] for name, values in per_row.items()})
    return pca


def in_batches(n_rows, size):
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def batch_covariance(rows, *, counts=None, fade=None, center=True, standardize=False):
    """The matrix that batch PCA decomposes: `numpy.cov`, with fractional counts allowed."""
    rows = np.asarray(rows, np.float64)
    counts = np.ones(len(rows)) if counts is None else counts
    fade = np.ones(len(rows)) if fade is None else fade
    weights = counts * fade
    freedom = weights.sum() - (weights * fade).sum() / weights.sum()
    centred = rows - rows[-1]
    centred -= np.average(centred, 0, weights)
    deviations = np.sqrt(weights @ centred**2 / freedom)
    used = centred if center else rows
    if standardize:
        used = used / np.where(deviations > 0, deviations, 1)
    return (used.T * weights) @ used / freedom


def assert_decomposes(basis, matrix, tolerance=1e-10):
    """The basis holds the top eigenpairs of the matrix, to a share of the top eigenvalue.

    It compares residuals, since tied components have no single right direction.
    """
    expected = np.linalg.eigvalsh(matrix)[::-1]
    components, variances = basis.components, basis.explained_variance
    near = {"rtol": 0, "atol": tolerance * max(expected[0], 1e-300)}
    np.testing.assert_allclose(variances, expected[: len(variances)], **near)
    np.testing.assert_allclose(components @ matrix, components * variances[:, None], **near)
    np.testing.assert_allclose(components @ components.T, np.eye(len(variances)), atol=1e-10)
    np.testing.assert_allclose(basis.total_variance, matrix.trace(), rtol=10 * tolerance)


def assert_same_state(one, other):
    """But for the marks of their lineage, which are random, and what no snapshot holds."""
    states = ({**pca.__getstate__(), "lineage": None} for pca in (one, other))
    np.testing.assert_equal(*(snapshot.unpacked(snapshot.packed(state)) for state in states))
