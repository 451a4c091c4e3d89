"""Any split, any order and any merge tree equal batch PCA."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_info, threadpool_limits

from stream_pca import StreamingPCA
from tests.reference import (
    assert_decomposes,
    batch_covariance,
    cuts,
    feed,
    in_batches,
    make_rows,
    seeds,
)

shapes = st.tuples(st.integers(2, 400), st.integers(1, 12))
modes = st.fixed_dictionaries({"center": st.booleans(), "standardize": st.booleans()})
precisions = pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-10), ("f4", 1e-5)])


@precisions
@given(seed=seeds, shape=shapes, mode=modes, read=st.booleans())
def test_any_split_and_order(dtype, tolerance, seed, shape, mode, read):
    rows = make_rows(seed, *shape, dtype=dtype)
    shuffled = np.random.default_rng(seed).permutation(rows)
    pca = StreamingPCA(**mode)
    for part in cuts(seed, len(rows)):
        pca.partial_fit(shuffled[part])
        if read and pca.n_samples_seen_ > 1:
            assert pca.basis.n_samples == part.stop
    assert_decomposes(pca.basis, batch_covariance(rows, **mode), tolerance)


@precisions
@given(seed=seeds, shape=shapes, mode=modes)
def test_any_merge_tree(dtype, tolerance, seed, shape, mode):
    rows, rng = make_rows(seed, *shape, dtype=dtype), np.random.default_rng(seed)
    models = [StreamingPCA(**mode).fit(rows[part]) for part in cuts(seed, len(rows))]
    while len(models) > 1:
        other = models.pop(rng.integers(len(models)))
        models[rng.integers(len(models))].merge(other)
    assert models[0].n_samples_seen_ == len(rows)
    assert_decomposes(models[0].basis, batch_covariance(rows, **mode), tolerance)


@precisions
@pytest.mark.parametrize("size", [100, 5000, 60_000])
@pytest.mark.parametrize(("n_rows", "width"), [(120_000, 8), (30_000, 60), (9000, 300)])
def test_streams_longer_than_the_buffer(dtype, tolerance, size, n_rows, width):
    rows = make_rows(0, n_rows, width, decay=0.95)
    rows = (rows + np.linspace(0, 30, n_rows)[:, None] * (np.arange(width) == 1)).astype(dtype)
    with threadpool_limits(3):
        pca = feed(StreamingPCA(5), rows, in_batches(n_rows, size))
        scores = pca.transform(rows)
        assert {lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"} == {3}
    assert_decomposes(pca.basis, batch_covariance(rows), tolerance)
    np.testing.assert_allclose(scores, (rows - pca.mean_) @ pca.components_.T, atol=10 * tolerance)


@pytest.mark.parametrize("whiten", [False, True])
@given(seed=seeds, k=st.sampled_from([1, 3, 6, None, 0.5, 0.9, 0.99]))
def test_every_attribute_equals_scikit_learn(whiten, seed, k):
    rows = make_rows(seed, 80, 6)
    ours = feed(StreamingPCA(k, whiten=whiten), rows, cuts(seed, 80))
    theirs = PCA(k, whiten=whiten, svd_solver="full").fit(rows)
    for name in (
        *("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"),
        *("mean_", "noise_variance_", "n_components_"),
    ):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    scores = theirs.transform(rows)
    np.testing.assert_allclose(ours.transform(rows), scores, atol=1e-8)
    np.testing.assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))


@pytest.mark.parametrize("center", [False, True])
@given(seed=seeds, shape=shapes)
def test_equals_the_svd_of_the_data(center, seed, shape):
    rows = make_rows(seed, *shape)
    expected = np.linalg.svd(rows - center * rows.mean(axis=0), compute_uv=False)
    found = StreamingPCA(min(shape), center=center).fit(rows).singular_values_
    np.testing.assert_allclose(found**2, expected**2, atol=1e-10 * expected[0] ** 2)


@given(seed=seeds, k=st.integers(1, 7))
def test_no_other_subspace_is_better(seed, k):
    rows, rng = make_rows(seed, 100, 8), np.random.default_rng(seed)
    basis = StreamingPCA(k).fit(rows).basis
    centred, error = rows - rows.mean(axis=0), basis.spe(rows).sum()
    discarded = np.linalg.eigvalsh(np.cov(rows.T))[: 8 - k].sum()
    assert error / 99 == pytest.approx(discarded, rel=1e-9)
    for distance in (1e-3, 0.1, 100):
        rival = np.linalg.qr(basis.components.T + distance * rng.standard_normal((8, k)))[0]
        assert (centred @ rival).var(axis=0, ddof=1).sum() < basis.explained_variance.sum()
        assert ((centred - centred @ rival @ rival.T) ** 2).sum() > error


def test_published_deviations_of_us_arrests(data):
    path = data / "published" / "USArrests.csv"
    rows = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 5))
    pca = feed(StreamingPCA(standardize=True), rows, in_batches(50, 7))
    published = [1.5748783, 0.9948694, 0.5971291, 0.4164494]
    np.testing.assert_allclose(np.sqrt(pca.explained_variance_), published, atol=5e-8)
    np.testing.assert_allclose(pca.scale_, rows.std(axis=0, ddof=1))


@pytest.mark.parametrize("size", [1, 7, 2000])
@pytest.mark.parametrize(
    ("name", "first_line", "mean", "deviation"),
    [
        ("NumAcc1", 46, 10000002, 1),
        ("NumAcc2", 45, 1.2, 0.1),
        ("NumAcc3", 44, 1000000.2, 0.10000000003),
        ("NumAcc4", 45, 10000000.2, 0.10000000056),
    ],
)
def test_nist_certified_values(data, size, name, first_line, mean, deviation):
    rows = np.loadtxt(data / "nist" / f"{name}.dat", skiprows=first_line - 1)[:, None]
    pca = StreamingPCA()
    for part in in_batches(len(rows), size):
        pca.merge(StreamingPCA().fit(rows[part]))
    assert pca.mean_[0] == pytest.approx(mean, rel=1e-15)
    assert np.sqrt(pca.explained_variance_[0]) == pytest.approx(deviation, abs=1e-11)


@pytest.mark.parametrize(
    "variances",
    [
        1 / np.arange(1, 701) ** 2,
        np.linspace(2, 1, 700),
        np.r_[[5.0] * 4, 3, np.full(695, 1e-3)],
        np.r_[[1.0] * 6, 0.5 * 0.9 ** np.arange(694)],
        np.r_[2.0, 1.0, np.zeros(698)],
    ],
    ids=["falling", "flat", "repeated", "all tied", "low rank"],
)
def test_a_few_components_of_many_features(variances):
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((700, 700)))[0]
    rows = np.vstack([axes, -axes]) * np.sqrt(np.tile(variances, 2))[:, None]
    basis = StreamingPCA(5).fit(rows).basis
    assert_decomposes(basis, batch_covariance(rows), 1e-13)
    assert np.count_nonzero(basis.explained_variance) == np.count_nonzero(variances[:5])
