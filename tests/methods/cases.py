"""Data for the wide methods, and what each method promises about it."""

import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import strategies as st
from scipy.sparse import csr_array

from stream_pca.methods import METHODS


@dataclass(frozen=True)
class Promise:
    low_rank: float
    """The error while the rank is at most k, as a share of the top eigenvalue."""
    captured: float
    """The least share of the best k components' variance, where the i-th is i ** -0.8."""
    variance: float
    """The relative error of each variance there."""
    drift: float
    """How far batch sizes, reads and snapshots may move a result."""


PROMISES = {
    "covariance": Promise(1e-10, 1 - 1e-10, 1e-9, 1e-10),
    "svd": Promise(1e-10, 0.995, 0.05, 1e-5),
    "oja": Promise(1e-10, 0.97, 0.15, 1e-4),
}

every_method = pytest.mark.parametrize("method", METHODS)
wide_methods = pytest.mark.parametrize("method", [m for m in METHODS if m != "covariance"])
both_kinds = pytest.mark.parametrize("kind", [np.asarray, csr_array], ids=["dense", "sparse"])
modes = st.fixed_dictionaries({"center": st.booleans(), "standardize": st.booleans()})


def methods_with(ability):
    return pytest.mark.parametrize(
        "method", [m for m in METHODS if ability in METHODS[m].abilities]
    )


def low_rank(seed, n_rows, width, rank, mean=3.0):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((n_rows, rank)) @ rng.standard_normal((rank, width))
    return rows + mean * rng.standard_normal(width)


def power_law(seed, n_rows, width, power=0.8, *, turned=True):
    """The i-th variance is i ** -power, along random directions or else along the features."""
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((n_rows, width)) * np.arange(1, width + 1) ** (-power / 2)
    if turned:
        rows = rows @ np.linalg.qr(rng.standard_normal((width, width)))[0]
    return rows + 0.1 * rng.standard_normal(width)


def eigenvalues(matrix):
    return np.linalg.eigvalsh(matrix)[::-1]


def captured(basis, matrix):
    """The variance along the components, as a share of the most that so many can have."""
    found = np.vdot(basis.components @ matrix, basis.components)
    return found / eigenvalues(matrix)[: len(basis.components)].sum()


def assert_approximates(basis, matrix):
    promise, k = PROMISES[basis.method], len(basis.components)
    assert captured(basis, matrix) >= promise.captured
    expected = eigenvalues(matrix)[:k]
    np.testing.assert_allclose(basis.explained_variance, expected, rtol=promise.variance)
    np.testing.assert_allclose(basis.components @ basis.components.T, np.eye(k), atol=1e-9)
    np.testing.assert_allclose(basis.total_variance, matrix.trace(), rtol=1e-6)


def assert_alike(one, other):
    drift = PROMISES[one.method].drift
    np.testing.assert_allclose(one.explained_variance, other.explained_variance, rtol=drift)
    np.testing.assert_allclose(one.mean, other.mean, atol=drift)
    assert one.angle_to(other) < 100 * drift


def traced_peak(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
