"""Missing values, and features that come and go."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from stream_pca import StreamingPCA, StreamPCAError, load
from tests.reference import (
    assert_decomposes,
    batch_covariance,
    cuts,
    feed,
    in_batches,
    make_rows,
    seeds,
)


def low_rank(seed, n_rows, width, rank, noise=0.1):
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((n_rows, rank)) * np.linspace(3, 1, rank)
    # Not random, or by chance a sensor could have a factor to itself, which no other can fill in.
    mixing = 2**0.5 * np.cos(np.outer(np.arange(1, rank + 1), np.arange(width) * 2.4 + 1))
    rows = factors @ mixing + 100 * rng.standard_normal(width)
    return rows + noise * rng.standard_normal(rows.shape)


def top_variances(rows, k):
    return np.linalg.eigvalsh(np.cov(rows.T))[::-1][:k]


def covariance_of(pca):
    return pca.components_.T * pca.explained_variance_ @ pca.components_


def with_gaps(rows, share, seed=0):
    return np.where(np.random.default_rng(seed).random(rows.shape) < share, np.nan, rows)


@given(seed=seeds, n_rows=st.sampled_from([200, 200, 70_000]))
def test_skip_learns_the_complete_rows(seed, n_rows):
    rows = with_gaps(make_rows(seed, n_rows, 5), 0.05, seed)
    complete = ~np.isnan(rows).any(axis=1)
    pca = feed(StreamingPCA(missing="skip"), rows, cuts(seed, n_rows))
    assert_decomposes(pca.basis, batch_covariance(rows[complete]))
    assert pca.n_skipped_rows_ == n_rows - complete.sum()
    np.testing.assert_array_equal(pca.gap_counts_, np.isnan(rows).sum(axis=0))
    np.testing.assert_array_equal(np.isnan(pca.transform(rows)).all(axis=1), ~complete)


@given(seed=seeds)
def test_zero_fills_with_zeros(seed):
    rows = with_gaps(make_rows(seed, 200, 5), 0.2, seed)
    pca = feed(StreamingPCA(missing="zero"), rows, cuts(seed, 200))
    assert_decomposes(pca.basis, batch_covariance(np.nan_to_num(rows)))
    np.testing.assert_array_equal(pca.transform(rows), pca.transform(np.nan_to_num(rows)))


@pytest.mark.parametrize(
    ("n_rows", "width", "rank", "k"),
    [(300, 20, 3, 3), (2000, 12, 3, 3), (5000, 50, 5, 5), (5000, 50, 10, 2), (1500, 200, 10, 10)],
)
def test_imputing_a_fifth_keeps_the_top_eigenvalues(n_rows, width, rank, k):
    rows = low_rank(0, n_rows, width, rank)
    holed = with_gaps(rows, 0.2)
    holed[np.arange(n_rows), np.arange(n_rows) % width] = np.nan  # no row is complete
    pca = feed(StreamingPCA(k, missing="impute"), holed, in_batches(n_rows, 100))
    expected = np.linalg.eigvalsh(np.cov(rows.T))[::-1][:k]
    np.testing.assert_allclose(pca.explained_variance_, expected, rtol=0.02)
    np.testing.assert_array_equal(pca.gap_counts_, np.isnan(holed).sum(axis=0))


@pytest.mark.parametrize("share", [0.4, 0.7])
def test_transform_uses_the_conditional_expectation(share):
    rows = make_rows(1, 50_000, 6, decay=0.8)
    pca = StreamingPCA(3, missing="impute").fit(rows)
    holed = with_gaps(rows[:40], share)
    holed[0] = np.nan
    filled, mean, covariance = holed.copy(), rows.mean(axis=0), np.cov(rows.T)
    for row in filled:
        gap = np.isnan(row)
        pull = np.linalg.solve(covariance[np.ix_(~gap, ~gap)], (row - mean)[~gap])
        row[gap] = mean[gap] + covariance[np.ix_(gap, ~gap)] @ pull
    np.testing.assert_allclose(pca.transform(holed), pca.transform(filled), atol=1e-3)
    np.testing.assert_allclose([*map(pca.transform, holed)], pca.transform(holed), atol=1e-12)
    assert np.isnan(holed[0]).all()


@pytest.mark.parametrize(
    "memory", [{}, {"half_life": 300}, {"window": 700}, {"half_life": "5m"}, {"window": "10m"}]
)
def test_imputing_ignores_batch_sizes_reads_and_restarts(memory, tmp_path):
    rows, times = with_gaps(low_rank(2, 3000, 8, 3), 0.25), np.arange(3000.0)
    rows[:1300, 7] = rows[:20, 0] = np.nan
    counts = np.random.default_rng(2).integers(0, 3, 3000)
    whole = StreamingPCA(3, missing="impute", align=None, **memory)
    pca = whole.fresh()
    whole.fit(rows, times=times, sample_weight=counts)
    for part in cuts(2, 3000, 25):
        feed(pca, rows, [part], times=times, sample_weight=counts).save(tmp_path / "model.npz")
        pca = load(tmp_path / "model.npz")
    np.testing.assert_allclose(pca.explained_variance_, whole.explained_variance_, rtol=1e-9)
    np.testing.assert_allclose(pca.transform(rows), whole.transform(rows), atol=1e-7)


def test_gaps_in_most_cells_leave_a_sound_covariance():
    rows = low_rank(3, 20_000, 10, 2)
    pca = StreamingPCA(missing="impute").fit(with_gaps(rows, 0.7))
    assert pca.explained_variance_.min() > 0
    assert pca.explained_variance_.sum() == pytest.approx(pca.basis.total_variance)
    assert pca.explained_variance_[0] == pytest.approx(np.linalg.eigvalsh(np.cov(rows.T))[-1], 0.15)


def test_imputing_follows_a_change_of_regime():
    rows = np.vstack([low_rank(4, 4000, 20, 3), low_rank(5, 6000, 20, 3)])
    pca = StreamingPCA(3, missing="impute", window=1000).fit(with_gaps(rows, 0.2))
    expected = np.linalg.eigvalsh(np.cov(rows[-1000:].T))[::-1][:3]
    np.testing.assert_allclose(pca.explained_variance_, expected, rtol=0.02)


@pytest.mark.parametrize("missing", ["zero", "impute"])
@pytest.mark.parametrize("memory", [{}, {"half_life": 500}, {"window": 1500}])
def test_a_new_feature_joins_as_if_it_had_been_gaps(missing, memory):
    frame = pd.DataFrame(low_rank(6, 2000, 4, 2), columns=[*"abcd"])
    frame.loc[:999, "d"] = frame.loc[1800:, "a"] = np.nan
    whole = StreamingPCA(2, missing=missing, **memory)
    pca = whole.fresh()
    for part in in_batches(2000, 200):
        pca.partial_fit(frame[part].dropna(axis=1).iloc[:, :: -1 if part.start else 1])
    assert list(pca.feature_names_in_) == [*"abcd"]
    np.testing.assert_allclose(pca.components_, whole.fit(frame).components_, atol=1e-9)


@pytest.mark.parametrize("method", ["covariance", "svd", "oja"])
def test_rows_before_a_feature_take_its_expected_value(method):
    rows = low_rank(7, 3000, 6, 2) + 1e6
    holed = rows.copy()
    holed[:2000, 2] = np.nan
    pca = StreamingPCA(2, method, missing="impute", random_state=0).fit(holed)
    np.testing.assert_allclose(pca.mean_, rows.mean(axis=0), rtol=0, atol=0.1)
    np.testing.assert_allclose(pca.explained_variance_, top_variances(rows, 2), rtol=0.02)
    assert pca.basis.total_variance == pytest.approx(np.cov(rows.T).trace(), rel=0.01)


def test_a_released_snapshot_goes_on_while_a_new_feature_settles():
    """It has the first 700 of these rows, and "e" joined after 600."""
    steps = np.arange(2000.0)
    rows = np.sin(np.outer(steps, [0.37, 1.1])) @ np.cos(np.arange(10.0).reshape(2, 5) ** 2) + 7
    pca = load(Path(__file__).parents[1] / "fixtures" / "version-1" / "new-feature.npz")
    pca.partial_fit(with_gaps(rows[700:], 0.05), columns=[*"abcde"])
    np.testing.assert_allclose(pca.explained_variance_, top_variances(rows, 2), rtol=0.01)


def test_more_components_than_features_so_far():
    pca = StreamingPCA(3, missing="zero").fit([[1], [2], [4]], columns=["a"])
    assert pca.transform([[3]]).tolist() == [[pytest.approx(2 / 3), 0, 0]]
    assert pca.partial_fit(np.eye(3), columns=["b", "a", "c"]).explained_variance_.all()


def test_new_features_have_a_limit():
    pca = StreamingPCA(1, missing="zero").fit(np.eye(2), columns=["a", "b"])
    assert pca.options.room(pca.n_features_in_) == 4094
    with pytest.raises(StreamPCAError, match="4,096"):
        pca.partial_fit(np.ones((1, 4095)), columns=[f"x{i}" for i in range(4095)])
    assert pca.n_features_in_ == 2


@pytest.mark.parametrize("missing", ["zero", "impute"])
def test_models_with_different_features_merge(missing):
    frame = pd.DataFrame(make_rows(8, 2000, 3, mean=100), columns=[*"abc"])
    pca = StreamingPCA(missing=missing).fit(frame[:1000][["a", "b"]])
    pca.merge(pca.fresh().fit(frame[1000:][["c", "b"]]))
    lost = pd.Series(0.0, frame.columns)
    for name, lacking in (("c", frame.index < 1000), ("a", frame.index >= 1000)):
        line = np.polyfit(frame.b[~lacking], frame[name][~lacking], 1)
        lost[name] = (frame[name] - np.polyval(line, frame.b))[~lacking].var() / 2
        frame.loc[lacking, name] = 0 if missing == "zero" else np.polyval(line, frame.b[lacking])
    if missing == "zero":
        assert_decomposes(pca.basis, batch_covariance(frame))
    else:  # but for the ridge
        expected = np.linalg.eigvalsh(frame.cov() + np.diag(lost))[::-1]
        np.testing.assert_allclose(pca.explained_variance_, expected, rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"method": "svd"}, {"window": "50m"}, {"half_life": "1h"}])
@pytest.mark.parametrize("empty", [(0, 1), (2, 3), (0, 2), (1, 3)])
@pytest.mark.parametrize("values", [0, 3, 30])
def test_parts_that_lack_a_sensor_learn_it_from_the_others(options, empty, values):
    rows, times = low_rank(11, 4000, 6, 2), np.arange(4000.0)
    rows[:, 0] *= 3
    expected = StreamingPCA(2, **options).fit(rows, times=times).explained_variance_
    for part in empty:
        rows[1000 * part + np.random.default_rng(part).permutation(1000)[values:], 0] = np.nan

    def fit(first, end):
        part = slice(1000 * first, 1000 * end)
        return StreamingPCA(2, missing="impute", **options).fit(rows[part], times=times[part])

    models = [
        fit(0, 1).merge(fit(1, 2)).merge(fit(2, 3)).merge(fit(3, 4)),
        fit(3, 4).merge(fit(2, 3)).merge(fit(1, 2).merge(fit(0, 1))),
    ]
    if values < 30:  # within one stream, so many are too many to be revised
        models += [fit(0, 4), fit(0, 2).merge(fit(2, 4))]
    for pca in models:
        np.testing.assert_allclose(pca.explained_variance_, expected, rtol=0.05)


def test_a_small_part_keeps_the_values_that_it_has():
    rows = make_rows(12, 5010, 3)
    pca = StreamingPCA(missing="impute").fit(rows[:5000])
    assert_decomposes(pca.merge(pca.fresh().fit(rows[5000:])).basis, batch_covariance(rows))


@pytest.mark.parametrize("method", ["covariance", "svd"])
@pytest.mark.parametrize("size", [10, 30, 80, 1e3, 1e12])
@pytest.mark.parametrize("place", [100, 400, 1000, 3000])
@pytest.mark.parametrize("share", [0.01, 0.2])
def test_a_spike_leaves_no_trace_in_filled_gaps(method, size, place, share):
    rows = low_rank(9, place + 600, 12, 3)
    holed = with_gaps(rows, share)
    holed[place, 0] = rows[place, 0]
    pca = StreamingPCA(6, method, missing="impute", window=500)
    clean = pca.fresh().fit(holed).explained_variance_
    holed[place, 0] += size * rows[:, 0].std()
    pca.fit(holed[: place + 400])
    assert pca.basis.total_variance > size**2 * rows[:, 0].var() / 1000, "it counts meanwhile"
    pca.partial_fit(holed[place + 400 :])
    np.testing.assert_allclose(pca.explained_variance_[:3], top_variances(rows[-500:], 3), 0.02)
    np.testing.assert_allclose(pca.explained_variance_, clean, rtol=0.05)


@pytest.mark.parametrize("memory", [{}, {"window": 3000}])
def test_spikes_do_not_spread_to_the_gaps_of_their_rows(memory):
    rows = low_rank(15, 6000, 12, 3)
    rows[100::200, 0] += 50 * rows[:, 0].std()
    holed = with_gaps(rows, 0.2)
    holed[:, 0] = rows[:, 0]
    expected = StreamingPCA(3, **memory).fit(rows).explained_variance_
    pca = StreamingPCA(3, missing="impute", **memory).fit(holed)
    np.testing.assert_allclose(pca.explained_variance_, expected, rtol=0.04)


@pytest.mark.parametrize("method", ["covariance", "svd"])
@pytest.mark.parametrize(("n_rows", "share"), [(2000, 0.82), (2000, 0.9), (400, 0.82)])
def test_votes_that_are_mostly_missing_do_no_worse_than_column_means(method, n_rows, share):
    rng = np.random.default_rng(13)
    leanings = rng.standard_normal((n_rows, 2)) @ rng.standard_normal((2, 60))
    votes = np.sign(leanings + 0.5 * rng.standard_normal(leanings.shape))
    holed = with_gaps(votes, share)
    full = StreamingPCA(2).fit(votes).basis
    means = StreamingPCA(2).fit(np.where(np.isnan(holed), np.nanmean(holed, axis=0), holed)).basis
    imputed = StreamingPCA(2, method, missing="impute").fit(holed).basis
    assert imputed.angle_to(full) < means.angle_to(full)
    np.testing.assert_allclose(imputed.explained_variance, full.explained_variance, rtol=0.3)


@pytest.mark.parametrize("share", [0, 0.1])
def test_sparse_rows_are_imputed_as_dense_ones_are(share, tmp_path):
    rows = with_gaps(low_rank(14, 2000, 8, 2), share)
    rows[:, 3:6] *= np.random.default_rng(14).random((2000, 3)) < 0.3
    rows[:900, 7], rows[50, 0] = np.nan, 1e4
    dense = StreamingPCA(missing="impute", half_life=300).fit(rows)
    pca = dense.fresh()
    for part in cuts(14, 2000, 12):
        pca.partial_fit(sparse.csr_array(rows[part])).save(tmp_path / "model.npz")
        pca = load(tmp_path / "model.npz")
    np.testing.assert_allclose(pca.explained_variance_, dense.explained_variance_, rtol=1e-6)
    np.testing.assert_array_equal(pca.gap_counts_, dense.gap_counts_)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
def test_sparse_rows_of_any_type_without_gaps_are_learned_as_they_are(dtype):
    rows = np.random.default_rng(16).geometric(0.8, (900, 6)) - 1
    rows[5, 0] = 200
    pca = StreamingPCA(missing="impute").fit(sparse.csr_array(rows.astype(dtype)))
    np.testing.assert_allclose(pca.explained_variance_, top_variances(rows.astype(dtype), 6), 1e-5)


@pytest.mark.parametrize(("gaps", "most"), [(0, 2), (20, 4)])
def test_sparse_rows_stay_sparse(gaps, most):
    rows, peaks = sparse.random_array((1000, 50_000), density=4e-4, rng=0, format="csr"), {}
    rows.data[: 1000 * gaps : 1000] = np.nan
    for missing in ("zero", "impute"):
        tracemalloc.start()
        assert StreamingPCA(5, missing=missing).fit(rows).basis
        peaks[missing] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peaks["impute"] < most * peaks["zero"]


@pytest.mark.parametrize("every", [5, 10, 20])
@pytest.mark.parametrize("seed", range(3))
def test_sensors_that_report_slowly(every, seed):
    rows = low_rank(seed, 20_000, 12, 3)
    holed = rows.copy()
    holed[np.arange(20_000) % every > 0, 8:] = np.nan
    expected = np.linalg.eigvalsh(np.cov(rows.T))[::-1][:3]
    found = StreamingPCA(3, missing="impute").fit(holed).explained_variance_
    np.testing.assert_allclose(found, expected, rtol=0.05)


def test_a_slow_sensor_is_given_no_relation_that_its_few_values_fit_by_chance():
    variances, explained = [], []
    for seed in range(15):
        rows = np.random.default_rng(seed).normal(size=(3000, 6))
        rows[np.arange(3000) % 60 > 0, 2] = np.nan
        covariance = covariance_of(StreamingPCA(missing="impute").fit(rows))
        variances.append(covariance[2, 2])
        explained.append(covariance[2, 2] - 1 / np.linalg.inv(covariance)[2, 2])
    assert np.median(explained) < 0.13
    assert np.median(variances) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("memory", [{}, {"half_life": 3000}, {"window": 6000}])
@pytest.mark.parametrize("pattern", ["at random", "together", "late"])
def test_features_that_are_mostly_missing_keep_their_variance(pattern, memory):
    rng = np.random.default_rng(17)
    rows = rng.normal(size=(12_000, 6))
    rows[:, 4:] += rows[:, :1]
    gaps = rng.random((12_000, 2)) < 0.8
    if pattern != "at random":  # with a factor of their own, of which the others tell nothing
        rows[:, 4:] += rng.normal(size=(12_000, 1))
        gaps[:] = (np.arange(12_000) < 10_000)[:, None] if pattern == "late" else gaps[:, :1]
    whole = StreamingPCA(**memory).fit(rows)
    rows[:, 4:][gaps] = np.nan
    pca = StreamingPCA(missing="impute", **memory).fit(rows)
    np.testing.assert_allclose(pca.explained_variance_, whole.explained_variance_, rtol=0.3)
    scale = pca.with_options(standardize=True).scale_
    np.testing.assert_allclose(scale**2, whole.basis.feature_variances, rtol=0.3)


def test_a_slow_sensor_that_drifts_gets_no_more_variance_than_its_values_show():
    rows = np.random.default_rng(18).normal(size=(8000, 4))
    rows[:, 2] += np.linspace(0, 6, 8000)
    rows[np.arange(8000) % 10 > 0, 2] = np.nan
    variances = StreamingPCA(missing="impute").fit(rows).basis.feature_variances
    assert variances[2] == pytest.approx(np.nanvar(rows[:, 2]), rel=0.12)


def test_gaps_that_have_left_a_window_leave_no_variance_behind():
    rows = make_rows(19, 1500, 4)
    rows[:1000] = with_gaps(rows[:1000], 0.4)
    pca = StreamingPCA(missing="impute", window=500).fit(rows)
    assert_decomposes(pca.basis, batch_covariance(rows[1000:]))


def test_a_frame_with_none_of_the_features_is_not_all_gaps():
    frame = pd.DataFrame(make_rows(10, 20, 2), columns=["a", "b"])
    with pytest.raises(StreamPCAError, match='none of the model\'s columns "a", "b"'):
        StreamingPCA(missing="impute").fit(frame).transform(frame.rename(columns=str.upper))


@pytest.mark.filterwarnings("error")
def test_a_feature_that_has_never_had_a_value_raises_no_warning():
    rows = make_rows(0, 2000, 3)
    pca = StreamingPCA(2, missing="impute").fit(rows[:1000], columns=[*"abc"])
    assert np.isfinite(pca.partial_fit(rows[1000:], columns=[*"xbc"]).explained_variance_).all()
