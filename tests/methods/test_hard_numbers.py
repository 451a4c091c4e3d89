"""The wide methods on numbers that defeat a Gram matrix, float32 or a naive mean."""

import numpy as np
import pytest
from scipy.linalg.lapack import dgejsv

from stream_pca import RowError, StreamingPCA
from tests.methods.cases import (
    PROMISES,
    assert_approximates,
    both_kinds,
    low_rank,
    power_law,
    wide_methods,
)
from tests.reference import (
    assert_decomposes,
    assert_same_state,
    batch_covariance,
    feed,
    in_batches,
)

pytestmark = [wide_methods, pytest.mark.filterwarnings("error")]


@both_kinds
@pytest.mark.parametrize(("mean", "spread"), [(1e5, 1e-5), (1e9, 1)])
def test_a_mean_far_from_zero(method, kind, mean, spread):
    rows = mean + spread * power_law(0, 5000, 100)
    basis = StreamingPCA(4, method).fit(kind(rows)).basis
    assert_approximates(basis, batch_covariance(rows))
    np.testing.assert_allclose(basis.mean, mean + (rows - mean).mean(axis=0), rtol=1e-15)
    narrow = StreamingPCA(4, method).fit(kind(rows[:, :8])).basis
    assert_decomposes(narrow, batch_covariance(rows[:, :8]), PROMISES[method].low_rank)


@both_kinds
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("size", "dtype"), [(1e-100, "f8"), (1e-9, "f8"), (1e130, "f8"), (1e-30, "f4"), (1e35, "f4")]
)
def test_any_scale(method, kind, standardize, size, dtype):
    rows = (size * power_law(1, 4500, 70)).astype(dtype)
    basis = StreamingPCA(4, method, standardize=standardize).fit(kind(rows)).basis
    assert_approximates(basis, batch_covariance(rows, standardize=standardize))


@both_kinds
def test_column_scales_from_a_millionth_to_a_million(method, kind):
    rng = np.random.default_rng(2)
    rows = power_law(2, 4500, 12) * rng.permutation(np.logspace(-6, 6, 12))
    singular, _, _, work, *_ = dgejsv(rows - rows.mean(axis=0))
    found = StreamingPCA(12, method).fit(kind(rows)).singular_values_
    np.testing.assert_allclose(found**2, (singular * work[0] / work[1]) ** 2, rtol=1e-8)


@both_kinds
def test_one_huge_direction_does_not_hide_the_others(method, kind):
    rows = power_law(3, 4500, 100)
    rows += 1e7 * low_rank(3, 4500, 100, 1, mean=0)
    expected = np.linalg.svd(rows - rows.mean(axis=0), compute_uv=False)[:5]
    found = StreamingPCA(5, method).fit(kind(rows)).singular_values_
    np.testing.assert_allclose(found**2, expected**2, rtol=PROMISES[method].variance)


@both_kinds
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n_rows", [2, 3, 1000])
def test_scores_are_zero_beyond_the_rank(method, kind, dtype, n_rows):
    rows, rank = low_rank(4, n_rows, 300, 3).astype(dtype), min(3, n_rows - 1)
    pca = StreamingPCA(6, method, whiten=True).fit(kind(rows))
    assert np.count_nonzero(pca.explained_variance_) == rank
    assert not pca.transform(rows)[:, rank:].any()
    np.testing.assert_allclose(pca.components_ @ pca.components_.T, np.eye(6), atol=1e-10)


@both_kinds
@pytest.mark.parametrize("standardize", [False, True])
def test_identical_rows_and_a_constant_column(method, kind, standardize):
    rows = power_law(5, 9000, 60)
    rows[:4200], rows[:, 2] = rows[0], 518.67
    pca = StreamingPCA(3, method, standardize=standardize).fit(kind(rows[:4200]))
    assert not pca.explained_variance_.any()
    basis = pca.partial_fit(kind(rows[4200:])).basis
    assert basis.scale[2] == 1
    assert not basis.components[:, 2].any()
    assert_approximates(basis, batch_covariance(rows, standardize=standardize))


@both_kinds
@pytest.mark.parametrize("silence", [3e4, 1e9])
def test_rows_that_have_faded_away_leave_no_trace(method, kind, silence):
    pca, times = StreamingPCA(4, method, half_life="100s"), np.arange(5000) / 100
    pca.fit(kind(1e9 + 1e3 * power_law(6, 5000, 60)), times=times)
    rows = power_law(7, 5000, 60)
    feed(pca, kind(rows), in_batches(5000, 700), times=silence + times)
    assert_approximates(pca.basis, batch_covariance(rows, fade=0.5 ** (times[::-1] / 100)))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_spike_beyond_float32_squares(method, dtype):
    rows = power_law(8, 1500, 60).astype(dtype)
    rows[1000, 7] = 1e30
    basis = StreamingPCA(3, method).fit(rows).basis
    assert basis.explained_variance[0] == pytest.approx(rows[:, 7].astype(float).var(ddof=1))


@both_kinds
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_a_refused_batch_changes_nothing(method, kind, value):
    rows = power_law(9, 1500, 60)
    pca = StreamingPCA(3, method).fit(kind(rows[:333]))
    before = pca.copy()
    rows[1400, 5] = value
    with pytest.raises(RowError) as refusal:
        pca.partial_fit(kind(rows))
    assert list(refusal.value.faults) == [1400]
    assert_same_state(pca, before)
