"""`fit` reads wide rows until it has converged, and one pass says what it is sure of."""

import logging

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import stream_pca.dask
from stream_pca import RowError, StreamingPCA, load, options, passes
from stream_pca.sklearn import IncrementalPCA
from stream_pca.summaries.sketch import holding
from tests.methods.cases import both_kinds, eigenvalues, low_rank, power_law, traced_peak
from tests.reference import assert_decomposes, batch_covariance, feed, in_batches

WIDTH, K = 260, 6
ROWS = power_law(0, 1200, WIDTH, 0.3)
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    """Makes these rows wide, and too many to keep whole."""
    for module in (options, passes):
        monkeypatch.setattr(module, "EXACT_FEATURES", 100)
    monkeypatch.setattr(holding, "EXACT_ROWS", 100)


def angles(basis, matrix):
    vectors = np.linalg.eigh(matrix)[1].T[::-1][: len(basis.components)]
    outside = basis.components - np.vecdot(basis.components, vectors)[:, None] * vectors
    return np.arcsin(np.minimum(1, np.linalg.norm(outside, axis=1)))


def assert_bounded(basis, matrix):
    expected = eigenvalues(matrix)[: len(basis.components)]
    assert (angles(basis, matrix) <= basis.angle_bounds + 1e-6).all()
    assert (np.abs(expected - basis.explained_variance) <= basis.error_bound).all()


def assert_converged(basis, matrix):
    assert basis.method == "svd"
    np.testing.assert_allclose(basis.explained_variance, eigenvalues(matrix)[:K], rtol=1e-3)
    assert basis.vouched.all()
    assert_bounded(basis, matrix)


def n_passes(caplog):
    return 1 + sum(message.startswith("pass ") for message in caplog.messages)


@both_kinds
@pytest.mark.parametrize("method", ["auto", "svd"])
@pytest.mark.parametrize("power", [0, 0.8, 3])
@pytest.mark.parametrize("mode", [{}, {"center": False}, {"standardize": True}], ids=str)
def test_any_spectrum(kind, method, power, mode):
    rows = power_law(1, 1200, WIDTH, power)
    rows[:, 3] = 0.25
    basis = StreamingPCA(K, method, **mode).fit(kind(rows)).basis
    assert_converged(basis, batch_covariance(rows, **mode))


@both_kinds
@pytest.mark.parametrize("memory", [{}, {"half_life": 400}, {"half_life": "400s"}], ids=str)
@pytest.mark.parametrize("missing", ["skip", "zero"])
def test_weights_gaps_and_forgetting(kind, memory, missing):
    rng = np.random.default_rng(2)
    rows, counts = np.where(np.abs(ROWS) > 0.4, ROWS, 0), rng.choice([0, 1, 2.5], 1200)
    rows[rng.integers(0, 1200, 100), rng.integers(0, WIDTH, 100)] = np.nan
    pca = StreamingPCA(K, missing=missing, **memory)
    pca.fit(kind(rows), sample_weight=counts, times=np.arange(1200))
    exact = StreamingPCA(None, "covariance", missing=missing, **memory)
    exact.fit(rows, sample_weight=counts, times=np.arange(1200))
    assert_converged(pca.basis, exact.components_.T * exact.explained_variance_ @ exact.components_)
    assert (pca.n_skipped_rows_, *pca.gap_counts_) == (exact.n_skipped_rows_, *exact.gap_counts_)


@both_kinds
@pytest.mark.parametrize(
    ("mean", "spread", "dtype"),
    [(1e5, 1e-5, "f8"), (1e3, 1, "f4"), (0, 1e-100, "f8"), (0, 1e130, "f8"), (0, 1e-30, "f4")],
)
def test_any_mean_and_scale(kind, mean, spread, dtype):
    rows = (mean + spread * ROWS).astype(dtype)
    assert_converged(StreamingPCA(K).fit(kind(rows)).basis, batch_covariance(rows))


@both_kinds
@pytest.mark.parametrize("rank", [0, 3, K, 20])
def test_a_low_rank_is_exact(kind, rank):
    rows = low_rank(3, 500, WIDTH, rank)
    pca = StreamingPCA(K).fit(kind(rows))
    assert_decomposes(pca.basis, batch_covariance(rows))
    assert np.count_nonzero(pca.explained_variance_) == min(rank, K)


@pytest.mark.parametrize(("size", "tolerance"), [(1e3, 1e-3), (1e7, 0.1)])
def test_one_huge_direction_does_not_hide_the_others(size, tolerance):
    rows = power_law(4, 1200, WIDTH) + size * low_rank(4, 1200, WIDTH, 1, mean=0)
    expected = np.linalg.svd(rows - rows.mean(axis=0), compute_uv=False)[:K]
    found = StreamingPCA(K).fit(rows).singular_values_
    np.testing.assert_allclose(found**2, expected**2, rtol=tolerance)


def test_repeated_eigenvalues_are_all_found():
    axes = np.linalg.qr(np.random.default_rng(5).standard_normal((WIDTH, WIDTH)))[0]
    rows = axes * np.concatenate([np.full(K - 1, 2), 1 / np.arange(1, WIDTH - K + 2)])[:, None]
    basis = StreamingPCA(K, center=False).fit(rows).basis
    np.testing.assert_allclose(basis.singular_values, [2] * (K - 1) + [1], rtol=1e-4)
    assert basis.vouched.tolist() == [False] * (K - 1) + [True]


def test_one_pass_is_partial_fit_and_each_further_one_helps(caplog):
    caplog.set_level(logging.INFO, "stream_pca")
    matrix, errors = batch_covariance(ROWS), []
    for count in (1, 2, 4, 8, 40):
        caplog.clear()
        basis = StreamingPCA(K, passes=count).fit(ROWS).basis
        assert n_passes(caplog) == count if count < 40 else n_passes(caplog) < count
        assert_bounded(basis, matrix)
        errors.append(np.max(1 - basis.explained_variance / eigenvalues(matrix)[:K]))
    assert errors[:4] == sorted(errors[:4], reverse=True)
    assert errors[0] > 1e-2 > 1e-3 > errors[-1]
    once = StreamingPCA(K).partial_fit(ROWS).components_
    np.testing.assert_array_equal(StreamingPCA(K, passes=1).fit(ROWS).components_, once)


@pytest.mark.parametrize("seed", range(4))
@both_kinds
def test_one_pass_vouches_only_for_what_is_right(seed, kind):
    rows = power_law(seed, 1500, WIDTH, 1.3)
    basis = StreamingPCA(20).partial_fit(kind(rows)).basis
    assert_bounded(basis, batch_covariance(rows))
    assert basis.vouched[0]
    assert not basis.vouched[-1]
    assert not StreamingPCA(20, "oja").fit(rows).basis.vouched.any()


@pytest.mark.parametrize("mode", [{}, {"center": False}, {"standardize": True}], ids=str)
def test_it_goes_on_learning_within_its_bound(mode, tmp_path):
    rows = np.vstack([ROWS, 1.5 * power_law(6, 600, WIDTH)])
    StreamingPCA(K, **mode).fit(rows[:1200]).save(tmp_path / "model.npz")
    pca = load(tmp_path)
    assert pca.basis.vouched.all()
    assert not pca.may_converge
    for stop in (1201, 1800):
        basis = pca.partial_fit(rows[pca.n_rows_seen_ : stop]).basis
        matrix = batch_covariance(rows[:stop], **mode)
        held = pca.summary().solve(None, center=pca.options.center, scale=basis.scale)
        short = eigenvalues(matrix - held.directions.T * held.variances @ held.directions)
        assert -1e-5 * basis.explained_variance[0] < short[-1] < short[0] < basis.error_bound
        assert_bounded(basis, matrix)


def test_any_source_that_can_be_read_again(caplog):
    def read(model, rows=ROWS):
        return feed(model, rows, in_batches(len(rows), 70))

    pca = read(StreamingPCA(K))
    before = pca.basis
    for other in (ROWS[:-1], ROWS + 0.1):
        assert pca.converge(lambda model, other=other: read(model, other)).basis is before
        assert "pass 2 read other rows" in caplog.messages[-1]
    for wrong in (lambda model: None, lambda model: read(StreamingPCA(K))):
        with pytest.raises(ValueError, match="must fill the model that it is given"):
            pca.converge(wrong)
    assert_converged(pca.converge(read).basis, batch_covariance(ROWS))


@pytest.mark.parametrize("option", [{"window": 1000}, {"missing": "impute"}], ids=str)
def test_it_says_when_one_pass_is_all(option, caplog):
    caplog.set_level(logging.INFO, "stream_pca")
    assert StreamingPCA(K, **option).fit(ROWS).basis.error_bound > 0
    assert [message[:20] for message in caplog.messages] == ["making one pass only"]


def test_a_refused_fit_changes_nothing():
    pca, rows = StreamingPCA(K).fit(ROWS), ROWS.copy()
    before, rows[700, 5] = pca.basis, np.inf
    with pytest.raises(RowError, match="row 700, column 5"):
        pca.fit(rows)
    assert pca.basis is before


def test_an_array_on_disk_is_never_copied_whole(tmp_path):
    rows = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", "f2", (40_000, WIDTH))
    rows[:] = np.tile(power_law(7, 1000, WIDTH), (40, 1))
    pca = StreamingPCA(K)
    assert traced_peak(lambda: pca.fit(rows)) < rows.nbytes
    assert_converged(pca.basis, batch_covariance(rows[:1000], counts=np.full(1000, 40)))


def test_through_scikit_learn_and_dask(tmp_path):
    import dask.dataframe as dd

    matrix, frame = batch_covariance(ROWS), pd.DataFrame(ROWS).add_prefix("x")
    assert_converged(IncrementalPCA(K).fit(frame).basis, matrix)
    assert not IncrementalPCA(K, passes=1).fit(frame).basis.vouched.all()
    for index, part in enumerate(in_batches(1200, 400)):
        frame[part].to_parquet(tmp_path / f"{index}.parquet", index=False)
    for data in (da.from_array(ROWS, (300, -1)), dd.from_pandas(frame, 3), tmp_path):
        pca = stream_pca.dask.fit(data, StreamingPCA(K), scheduler="synchronous")
        assert_converged(pca.basis, matrix)
        assert pca.n_rows_seen_ == 1200
