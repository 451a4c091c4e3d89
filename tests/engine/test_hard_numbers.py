"""Numbers on which other tools have failed."""

import threading
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg.lapack import dgejsv

from stream_pca import NotFittedError, StreamingPCA
from tests.reference import (
    assert_decomposes,
    batch_covariance,
    cuts,
    feed,
    in_batches,
    make_rows,
    seeds,
)


def read_each(pca, rows, size):
    """Reading flushes the buffer, so each batch is folded in by itself."""
    for part in in_batches(len(rows), size):
        if pca.partial_fit(rows[part]).n_samples_seen_ > 1:
            yield pca.basis


@pytest.mark.parametrize("size", [1, 37, 600])
@pytest.mark.parametrize(
    ("mean", "spread", "dtype", "tolerance"),
    [(1e5, 1e-5, "f8", 1e-10), (1e9, 1, "f8", 1e-10), (1e3, 1, "f4", 1e-5), (1e5, 1, "f4", 1e-5)],
)
def test_a_mean_far_from_zero(size, mean, spread, dtype, tolerance):
    rows = (mean + spread * make_rows(1, 600, 5, mean=0)).astype(dtype)
    *_, basis = read_each(StreamingPCA(3), rows, size)
    assert_decomposes(basis, batch_covariance(rows), tolerance)
    exact = (rows.astype(float) - basis.mean) @ basis.components.T
    np.testing.assert_allclose(basis.transform(rows), exact, atol=spread * tolerance)


@pytest.mark.parametrize("size", [1e-30, 1e-20, 1e20, 1e35])
def test_float32_whose_squares_leave_its_range(size):
    rows = (size * make_rows(2, 500, 4)).astype("f4")
    pca = feed(StreamingPCA(whiten=True), rows, in_batches(500, 100))
    assert_decomposes(pca.basis, batch_covariance(rows), 1e-5)
    np.testing.assert_allclose(pca.transform(rows).std(axis=0, ddof=1), 1, rtol=1e-4)


def test_float32_and_float64_batches_mix():
    rows = make_rows(3, 900, 5, mean=1e3, dtype="f4")
    pca = StreamingPCA()
    for turn, part in enumerate(in_batches(900, 50)):
        pca.partial_fit(rows[part].astype("f4" if turn % 2 else "f8"))
    assert_decomposes(pca.basis, batch_covariance(rows), 1e-5)


def test_more_rows_than_fit_in_32_or_64_bits():
    rows = make_rows(4, 64, 3)
    pca = StreamingPCA().fit(rows)
    for _ in range(60):
        pca.merge(pca)
    assert pca.n_samples_seen_ == pca.n_rows_seen_ == 2**66
    assert_decomposes(pca.basis, np.cov(rows.T, ddof=0))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i8", "u8", "?", "f2", ">f8", ">f4", np.longdouble])
@pytest.mark.parametrize("n_rows", [50, 70_000])
def test_any_real_type(dtype, n_rows):
    rng = np.random.default_rng(5)
    rows = rng.integers(0, 256, (n_rows, 4)) * (2**54 if dtype in ("i8", "u8") else 1)
    rows = (rows % 3 if dtype == "?" else rows).astype(dtype)
    basis = StreamingPCA().fit(rows).basis
    assert_decomposes(basis, batch_covariance(rows))
    exact = (rows.astype(float) - basis.mean) @ basis.components.T
    np.testing.assert_allclose(basis.transform(rows), exact, atol=1e-9 * np.abs(exact).max())


@pytest.mark.parametrize("missing", ["raise", "zero"])
@pytest.mark.slow
def test_a_memory_map_is_not_copied(tmp_path, missing):
    rows = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", "f2", (1_000_000, 40))
    rows[:] = np.tile(make_rows(6, 4000, 40), (250, 1))
    rows[9, 9] = np.nan if missing == "zero" else 0
    StreamingPCA(3).fit(rows[10:50_000])  # imports and threads are not the input's cost
    tracemalloc.start()
    pca = StreamingPCA(3, missing=missing).fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 2
    assert_decomposes(pca.basis, batch_covariance(np.nan_to_num(rows)))


def test_memory_does_not_grow_with_the_rows():
    rows, pca, held = make_rows(7, 1000, 30), StreamingPCA(3), []
    tracemalloc.start()
    for _ in range(2):
        for _ in range(300):
            pca.partial_fit(rows)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < rows.nbytes


@given(seed=seeds, n_rows=st.integers(2, 30), width=st.integers(1, 30), whole=st.booleans())
def test_ratios_never_exceed_one_and_no_variance_is_negative(seed, n_rows, width, whole):
    pca = StreamingPCA().fit(make_rows(seed, n_rows, width, dtype="f4" if whole else "f8"))
    assert 0.999 < pca.explained_variance_ratio_.sum() <= 1
    assert pca.explained_variance_.min() >= 0
    assert pca.noise_variance_ == 0


@pytest.mark.parametrize("standardize", [False, True])
def test_identical_rows(standardize):
    rows = np.tile([518.67, 0.1, -3], (250, 1))
    *_, basis = read_each(StreamingPCA(2, standardize=standardize, whiten=True), rows, 7)
    assert not basis.explained_variance.any()
    assert not basis.explained_variance_ratio.any()
    assert not basis.transform(rows + 1).any()
    assert basis.scale.tolist() == [1, 1, 1]
    assert basis.mean.tolist() == rows[0].tolist()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("memory", [{}, {"half_life": 50}, {"window": 300}])
def test_a_constant_column_has_scale_one_and_loading_zero(dtype, memory):
    rows = make_rows(8, 2000, 4, dtype=dtype)
    rows[:, 2] = 518.67
    *_, basis = read_each(StreamingPCA(3, standardize=True, **memory), rows, 13)
    assert basis.scale[2] == 1
    assert not basis.components[:, 2].any()
    assert basis.explained_variance.sum() == pytest.approx(3, rel=1e-5)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@given(seed=seeds, width=st.integers(4, 60), graded=st.booleans())
def test_whitened_scores_are_zero_beyond_the_rank(dtype, seed, width, graded):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((3000, 2)) @ rng.standard_normal((2, width)) + 1
    rows = (rows * (np.logspace(-2, 2, width) if graded else 1)).astype(dtype)
    scores = feed(StreamingPCA(4, whiten=True), rows, cuts(seed, 3000)).transform(rows)
    assert not scores[:, 2:].any()
    np.testing.assert_allclose(scores[:, 0].std(ddof=1), 1, rtol=1e-4)


def test_fewer_rows_than_components():
    rows = make_rows(9, 3, 8)
    pca = StreamingPCA(5).fit(rows)
    assert_decomposes(pca.basis, batch_covariance(rows))
    assert not pca.explained_variance_[2:].any()
    assert not pca.transform(make_rows(10, 4, 8))[:, 2:].any()


@pytest.mark.parametrize("n_rows", [0, 1])
def test_too_few_rows_say_so(n_rows):
    pca = StreamingPCA(1).fit(np.ones((n_rows, 3)))
    assert pca.n_samples_seen_ == n_rows
    assert not hasattr(pca, "components_")
    with pytest.raises(NotFittedError, match="no variance"):
        pca.transform(np.ones((1, 3)))


@pytest.mark.parametrize(("width", "k"), [(7, 7), (13, 13), (40, 40), (40, 30), (260, 260)])
def test_scales_from_a_millionth_to_a_million(width, k):
    rng = np.random.default_rng(11)
    rows = make_rows(11, 3000, width, decay=0.1 ** (1 / width))
    rows *= rng.permutation(np.logspace(-6, 6, width))
    # Jacobi's method keeps each singular value of a matrix with scaled columns to its own size.
    singular, *_, work, _, _ = dgejsv(rows - rows.mean(axis=0), joba=0, jobu=3, jobv=3)
    expected = (singular * work[0] / work[1]) ** 2 / 2999
    found = feed(StreamingPCA(k), rows, in_batches(3000, 170)).explained_variance_
    np.testing.assert_allclose(found, expected[:k], rtol=1e-8)


def test_a_first_row_far_from_the_rest():
    rows = make_rows(12, 5000, 1)
    rows[0] = 1e12
    values = [Fraction(value) for value in rows[:, 0]]
    exact = (sum(v * v for v in values) - sum(values) ** 2 / 5000) / 4999
    *_, basis = read_each(StreamingPCA(), rows, 1)
    assert basis.explained_variance[0] == pytest.approx(float(exact), rel=1e-12)


def test_a_second_regime_after_a_long_first():
    rows = np.vstack([make_rows(13, 20_000, 10), 9 * make_rows(14, 1000, 10)])
    *_, basis = read_each(StreamingPCA(2), rows, 500)
    assert_decomposes(basis, batch_covariance(rows))


def test_a_counter_does_not_silently_become_the_first_component(caplog):
    rows = np.column_stack([make_rows(15, 500, 3), np.arange(500)])
    pca = StreamingPCA(2)
    for part in in_batches(500, 250):
        assert pca.partial_fit(rows[part], columns=["a", "b", "c", "n"]).basis
    assert caplog.text.count('column "n" alone') == 1


def test_readers_always_see_a_consistent_basis():
    rows, pca, seen = make_rows(16, 30_000, 6), StreamingPCA(3), {}
    pca.partial_fit(rows[:10])
    done = threading.Event()

    def read():
        while not done.is_set():
            basis = pca.basis
            seen[basis.n_samples] = basis

    readers = [threading.Thread(target=read) for _ in range(2)]
    for reader in readers:
        reader.start()
    for start in range(10, 30_000, 10):
        pca.partial_fit(rows[start : start + 10])
        while start % 3000 == 0 and start + 10 not in seen:
            done.wait(0.001)
    done.set()
    for reader in readers:
        reader.join()
    assert len(seen) >= 9
    for n_rows in list(seen)[:: 1 + len(seen) // 40]:
        assert_decomposes(seen[n_rows], batch_covariance(rows[:n_rows]))


def test_several_threads_may_learn_at_once():
    rows, pca = make_rows(17, 40_000, 20), StreamingPCA(3)
    parts = in_batches(40_000, 50)
    threads = [threading.Thread(target=feed, args=(pca, rows, parts[i::4])) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_decomposes(pca.basis, batch_covariance(rows))
