"""The error bound of method "svd" holds, and is small enough to be of use."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from stream_pca import StreamingPCA
from tests.methods.cases import both_kinds, eigenvalues, low_rank, modes, power_law
from tests.reference import assert_decomposes, batch_covariance, cuts, feed, in_batches, seeds

N, WIDTH = 4600, 110


def sorted_rows(seed):
    rows = power_law(seed, N, WIDTH)
    return rows[np.argsort(rows[:, 0])]


def two_regimes(seed):
    return np.vstack([power_law(seed, N - 900, WIDTH), 2 * power_law(seed + 1, 900, WIDTH) + 1])


def spikes(seed):
    rows = power_law(seed, N, WIDTH)
    rows[[700, 4400]] *= [[30], [1e4]]
    return rows


def waking_features(seed):
    return power_law(seed, N, WIDTH) * (np.arange(N)[:, None] > 40 * np.arange(WIDTH))


STREAMS = {
    "slow": lambda seed: power_law(seed, N, WIDTH, 0.5),
    "flat": lambda seed: power_law(seed, N, WIDTH, 0),
    "fast": lambda seed: power_law(seed, N, WIDTH, 6),
    "dying": lambda seed: power_law(seed, N, WIDTH) * 0.998 ** np.arange(N)[:, None],
    "growing": lambda seed: power_law(seed, N, WIDTH) * 1.002 ** np.arange(N)[:, None],
    "float32": lambda seed: (power_law(seed, N, WIDTH, 2) + 100).astype("f4"),
    **{make.__name__: make for make in (sorted_rows, two_regimes, spikes, waking_features)},
}


def assert_bounded(pca, matrix):
    """In no direction is the whole sketch's variance off by more than the bound."""
    basis = pca.basis
    every = pca.summary().solve(None, center=pca.options.center, scale=basis.scale)
    errors = eigenvalues(matrix - every.directions.T * every.variances @ every.directions)
    assert errors[0] <= basis.error_bound
    assert errors[-1] >= -1e-5 * every.variances[0]  # it does not overstate
    short = eigenvalues(matrix)[: len(basis.components)] - basis.explained_variance
    assert np.abs(short).max() <= basis.error_bound


@pytest.mark.parametrize("kind", [np.asarray, pytest.param(csr_array, marks=pytest.mark.slow)])
@pytest.mark.parametrize("stream", STREAMS)
@settings(max_examples=4)
@given(seed=seeds, mode=modes, half_life=st.sampled_from([None, 30, 1000]), weighted=st.booleans())
def test_it_holds(kind, stream, seed, mode, half_life, weighted):
    rows = STREAMS[stream](seed)
    counts = np.random.default_rng(seed).exponential(2, N) if weighted else None
    pca = StreamingPCA(4, "svd", half_life=half_life, **mode)
    feed(pca, kind(rows), cuts(seed, N), **({"sample_weight": counts} if weighted else {}))
    fade = 0.5 ** (np.arange(N)[::-1] / (half_life or np.inf))
    assert_bounded(pca, batch_covariance(rows, counts=counts, fade=fade, **mode))


@pytest.mark.parametrize("stream", STREAMS)
@settings(max_examples=3)
@given(seed=seeds, mode=modes)
def test_it_holds_after_merges(stream, seed, mode):
    rows, pca = STREAMS[stream](seed), StreamingPCA(4, "svd", **mode)
    for part in cuts(seed, N):
        pca.merge(pca.fresh().partial_fit(rows[part]))
    assert_bounded(pca, batch_covariance(rows, **mode))


@both_kinds
@pytest.mark.parametrize("case", ["plain", "standardize", "uncentred", "weights", "fade", "merge"])
def test_it_is_at_most_three_times_the_kth_variance(kind, case):
    rows = kind(power_law(0, 5000, 400))
    options = {"standardize": case == "standardize", "center": case != "uncentred"}
    pca = StreamingPCA(10, "svd", half_life=2000 if case == "fade" else None, **options)
    counts = np.random.default_rng(0).uniform(0.5, 2, 5000) if case == "weights" else np.ones(5000)
    for part in in_batches(5000, 1250):
        if case == "merge":
            pca.merge(pca.fresh().partial_fit(rows[part]))
        else:
            pca.partial_fit(rows[part], sample_weight=counts[part])
    assert 0 < pca.basis.error_bound <= 3 * pca.explained_variance_[-1]


@pytest.mark.slow
@pytest.mark.parametrize(("width", "k"), [(5000, 10), (5000, 100), (50_000, 10), (50_000, 100)])
def test_it_stays_that_small_when_wide(width, k):
    pca = StreamingPCA(k, "svd")
    rng, deviations = np.random.default_rng(0), np.arange(1, width + 1, dtype="f4") ** -0.4
    for _ in range(20):
        pca.partial_fit(rng.standard_normal((200, width), "f4") * deviations)
    assert pca.basis.error_bound <= 3 * k**-0.8


@both_kinds
def test_exact_while_the_rank_fits(kind):
    rows = low_rank(0, 9000, 100, 2 + 25)
    basis = feed(StreamingPCA(2, "svd"), kind(rows), in_batches(9000, 333)).basis
    assert_decomposes(basis, batch_covariance(rows))
    assert basis.error_bound < 1e-10 * basis.explained_variance[0]


def test_a_thin_trickle_is_found_after_a_long_first_regime():
    """Each block brings far less of it than the weakest direction of the sketch has gathered."""
    rng = np.random.default_rng(0)
    rows = np.zeros((40_000, 100))
    rows[:5000, :60] = rng.standard_normal((5000, 60))
    rows[5000:] = 0.03 * rng.standard_normal((35_000, 100))
    rows[5000::10, -1] = 3 * rng.choice([-1, 1], 3500)
    pca = feed(StreamingPCA(3, "svd"), rows, in_batches(len(rows), 200))
    assert_bounded(pca, batch_covariance(rows))
    assert pca.basis.error_bound < rows[:, -1].var()
    assert abs(pca.components_[0, -1]) > 0.99


@both_kinds
@pytest.mark.parametrize("method", ["svd", "oja"])
def test_a_second_regime_in_orthogonal_directions_is_found(method, kind):
    rows = np.zeros((22_000, 90))
    rows[:8192, :80] = power_law(0, 8192, 80)
    rows[8192:, 80:] = 3 * power_law(1, 22_000 - 8192, 10, power=2)
    rows[8192:, :80] = rows[:8192, :80].mean(axis=0)
    basis = StreamingPCA(2, method).partial_fit(kind(rows)).basis
    assert basis.angle_to(StreamingPCA(2).fit(rows).basis) < 0.05


@pytest.mark.parametrize("method", ["covariance", "oja"])
def test_other_methods_claim_none(method):
    assert StreamingPCA(2, method).fit(power_law(0, 50, 20)).basis.error_bound is None


@pytest.mark.parametrize("giant", ["mean", "column"])
def test_one_giant_variance_does_not_vouch_for_the_rest(giant):
    rows = np.random.default_rng(0).normal(size=(1500, 300)) * np.arange(1, 301) ** -0.1
    center = giant == "column"
    rows = rows * [1e7, *[1] * 299] if center else rows.astype(np.float32) + 300
    basis = StreamingPCA(10, "svd", center).partial_fit(rows).basis
    exact = np.linalg.svd(rows - center * rows.mean(axis=0, dtype=float), full_matrices=False)[2]
    cosines = np.abs(np.vecdot(basis.components, exact[:10]))
    assert cosines.min() < 0.99 <= cosines[basis.vouched].min()
