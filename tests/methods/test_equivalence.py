"""Every method against batch PCA, each to its own tolerance."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from stream_pca import StreamingPCA, load
from stream_pca.methods import METHODS
from tests.methods.cases import (
    PROMISES,
    assert_alike,
    assert_approximates,
    both_kinds,
    every_method,
    low_rank,
    methods_with,
    modes,
    power_law,
)
from tests.reference import assert_decomposes, batch_covariance, cuts, feed, in_batches, seeds

shapes = st.tuples(st.integers(2, 700), st.integers(4, 90), st.integers(1, 4))
few = settings(max_examples=5)


def merged(models, seed):
    rng = np.random.default_rng(seed)
    while len(models) > 1:
        other = models.pop(rng.integers(len(models)))
        models[rng.integers(len(models))].merge(other)
    return models[0]


def test_every_method_states_its_tolerance():
    assert set(PROMISES) == set(METHODS)


@every_method
@both_kinds
@given(seed=seeds, shape=shapes, mode=modes)
def test_low_rank_in_any_split(method, kind, seed, shape, mode):
    rows = low_rank(seed, *shape)
    basis = feed(StreamingPCA(4, method, **mode), kind(rows), cuts(seed, len(rows))).basis
    assert basis.method == method
    assert_decomposes(basis, batch_covariance(rows, **mode), PROMISES[method].low_rank)
    np.testing.assert_allclose(basis.mean, mode["center"] * rows.mean(axis=0), atol=1e-12)


@every_method
@both_kinds
@given(seed=seeds, shape=shapes, mode=modes, half_life=st.sampled_from([None, 3, 40, 5000]))
def test_low_rank_with_weights_and_forgetting(method, kind, seed, shape, mode, half_life):
    rows = low_rank(seed, *shape)
    counts = np.random.default_rng(seed).uniform(1, 5, len(rows))
    pca = StreamingPCA(4, method, half_life=half_life, **mode)
    feed(pca, kind(rows), cuts(seed, len(rows)), sample_weight=counts)
    fade = 0.5 ** (np.arange(len(rows))[::-1] / (half_life or np.inf))
    expected = batch_covariance(rows, counts=counts, fade=fade, **mode)
    assert_decomposes(pca.basis, expected, PROMISES[method].low_rank)


@methods_with("merge")
@both_kinds
@given(seed=seeds, shape=shapes, mode=modes)
def test_low_rank_in_any_merge_tree(method, kind, seed, shape, mode):
    rows = low_rank(seed, *shape)
    parts = cuts(seed, len(rows))
    pca = merged([StreamingPCA(4, method, **mode).partial_fit(kind(rows[p])) for p in parts], seed)
    assert pca.n_samples_seen_ == len(rows)
    assert_decomposes(pca.basis, batch_covariance(rows, **mode), PROMISES[method].low_rank)


@every_method
@both_kinds
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@few
@given(seed=seeds, mode=modes, half_life=st.sampled_from([None, 1500]), weighted=st.booleans())
def test_a_slow_spectrum(method, kind, dtype, seed, mode, half_life, weighted):
    rows = power_law(seed, 3000, 120).astype(dtype)
    counts = np.random.default_rng(seed).uniform(1, 3, 3000) if weighted else None
    pca = StreamingPCA(5, method, half_life=half_life, **mode)
    feed(pca, kind(rows), cuts(seed, 3000), **({"sample_weight": counts} if weighted else {}))
    fade = 0.5 ** (np.arange(3000)[::-1] / (half_life or np.inf))
    expected = batch_covariance(rows, counts=counts, fade=fade, **mode)
    if method == "covariance":
        assert_decomposes(pca.basis, expected, 1e-10 if dtype == "f8" else 1e-5)
    else:
        assert_approximates(pca.basis, expected)


@methods_with("merge")
@few
@given(seed=seeds, mode=modes)
def test_a_slow_spectrum_in_any_merge_tree(method, seed, mode):
    rows = power_law(seed, 3000, 120)
    models = [StreamingPCA(5, method, **mode).partial_fit(rows[part]) for part in cuts(seed, 3000)]
    assert_approximates(merged(models, seed).basis, batch_covariance(rows, **mode))


@methods_with("merge")
def test_a_half_life_in_time_merges(method):
    rows, times = power_law(0, 3000, 120), np.arange(3000.0)
    halves = [
        StreamingPCA(5, method, half_life="1000s").partial_fit(rows[part], times=times[part])
        for part in (slice(0, 1700), slice(1700, None))
    ]
    expected = batch_covariance(rows, fade=0.5 ** (times[::-1] / 1000))
    assert_approximates(halves[0].merge(halves[1]).basis, expected)


@every_method
@both_kinds
@few
@given(seed=seeds, mode=modes, half_life=st.sampled_from([None, 700]))
def test_batch_sizes_reads_and_snapshots_change_nothing(
    method, kind, tmp_path_factory, seed, mode, half_life
):
    rows, path = kind(power_law(seed, 4500, 80)), tmp_path_factory.mktemp("m") / "model.npz"
    pca = StreamingPCA(3, method, half_life=half_life, **mode)
    whole = pca.fresh().partial_fit(rows)
    for part in cuts(seed, 4500, pieces=4):
        pca.partial_fit(rows[part]).save(path)
        pca = load(path)
    assert_alike(pca.basis, whole.basis)


@every_method
def test_dense_sparse_and_single_rows_mix(method):
    rows, pca = low_rank(1, 900, 40, 3).round(), StreamingPCA(40, method)
    kinds = [csr_array, np.asarray, np.asfortranarray, lambda part: part.astype("i2")]
    for turn, part in enumerate(in_batches(800, 100)):
        pca.partial_fit(kinds[turn % 4](rows[part]))
    feed(pca, rows[800:], in_batches(100, 1))
    assert_decomposes(pca.basis, batch_covariance(rows), PROMISES[method].low_rank)


@every_method
@pytest.mark.parametrize("align", ["sign", "rotate"])
def test_scores_do_not_flip_between_reads(method, align):
    rows = power_law(2, 3000, 100, power=2)
    pca = StreamingPCA(3, method, align=align).partial_fit(rows[:1000])
    first = pca.transform(rows[:200])
    for part in in_batches(2000, 170):
        scores = pca.partial_fit(rows[1000:][part]).transform(rows[:200])
        assert np.corrcoef(first.T, scores.T)[:3, 3:].diagonal().min() > 0.95


@every_method
def test_a_feature_joins_mid_stream(method):
    rows, names = low_rank(3, 700, 50, 2), [f"x{i}" for i in range(50)]
    rows[:300, 48:] = 0
    pca = StreamingPCA(6, method, missing="zero").partial_fit(rows[:300, :48], columns=names[:48])
    pca.partial_fit(rows[300:], columns=names)
    assert_decomposes(pca.basis, batch_covariance(rows), PROMISES[method].low_rank)
