"""Wide rows under `auto` equal batch PCA while they are few, and are sketched after that."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy.linalg.lapack import dgejsv
from scipy.sparse import csr_array, hstack, random_array
from sklearn.decomposition import PCA

from stream_pca import StreamingPCA, capacity, load, options
from stream_pca.sklearn import IncrementalPCA
from stream_pca.summaries.sketch import holding
from tests.methods.cases import assert_alike, both_kinds, low_rank, power_law
from tests.reference import assert_decomposes, batch_covariance, cuts, feed, in_batches

ROWS = power_law(0, 400, 150, 0.3)
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def small(monkeypatch):
    """Makes 150 features wide, and 400 rows the most that are few."""
    monkeypatch.setattr(options, "EXACT_FEATURES", 100)
    monkeypatch.setattr(holding, "EXACT_ROWS", 400)


@pytest.mark.parametrize("kind", [StreamingPCA, IncrementalPCA])
@pytest.mark.parametrize("k", [10, 0.5, None])
def test_300_rows_of_4097_features(kind, k):
    rows = power_law(1, 300, 4097, 0.3, turned=False)
    pca, batch = feed(kind(k), rows, in_batches(300, 64)), PCA(k, svd_solver="full").fit(rows)
    assert (pca.basis.method, pca.basis.error_bound) == ("svd", 0)
    assert pca.basis.vouched.all()
    np.testing.assert_allclose(pca.explained_variance_, batch.explained_variance_, 1e-10, 1e-14)
    np.testing.assert_allclose(pca.components_[:299], batch.components_[:299], atol=1e-8)
    np.testing.assert_allclose(
        pca.components_ @ pca.components_.T, np.eye(pca.n_components_), 0, 1e-10
    )


@pytest.mark.parametrize("kind", [np.asarray, csr_array])
@pytest.mark.parametrize("rank", [0, 1, 5])
def test_many_rows_for_few_components(kind, rank):
    rng = np.random.default_rng(rank)
    rows = np.zeros((500, 4097))
    rows[:, :100] = 3 + rng.normal(size=(500, rank)) @ rng.normal(size=(rank, 100))
    expected = np.linalg.eigvalsh(np.cov(rows[:, :100].T))[::-1][:2]
    found = StreamingPCA(2).fit(kind(rows)).explained_variance_
    np.testing.assert_allclose(found, expected, 1e-10, 1e-10)


@pytest.mark.usefixtures("small")
@both_kinds
@pytest.mark.parametrize("mode", [{}, {"center": False}, {"standardize": True}], ids=str)
@pytest.mark.parametrize("memory", [{}, {"half_life": 90}, {"window": 120}], ids=str)
def test_after_every_batch_with_weights_and_forgetting(kind, mode, memory, tmp_path):
    counts = np.random.default_rng(0).choice([1, 2.5], 400)
    rows = np.where(np.abs(ROWS) > 0.5, ROWS, 0) + (np.arange(150) < 3) * 50
    rows[:, 7] = 518.67 * mode.get("center", True)
    pca = StreamingPCA(5, **mode, **memory)
    for part in in_batches(400, 50):
        pca.partial_fit(kind(rows[part]), sample_weight=counts[part])
        ages = np.arange(part.stop)[::-1]
        fade = 0.5 ** (ages / memory.get("half_life", np.inf)) * (ages < memory.get("window", 400))
        expected = batch_covariance(
            rows[: part.stop], counts=counts[: part.stop], fade=fade, **mode
        )
        assert_decomposes(pca.basis, expected)
        assert (pca.basis.method, pca.basis.error_bound) == ("svd", 0)
        if part.stop == 200:
            pca.save(tmp_path / "model.npz")
            pca = pickle.loads(pickle.dumps(load(tmp_path)))


@pytest.mark.usefixtures("small")
def test_merges_mixed_kinds_and_new_features():
    names = [f"x{i}" for i in range(150)]
    rows, pca = ROWS.copy(), StreamingPCA(5, missing="zero")
    rows[:100, 140:] = 0
    pca.partial_fit(csr_array(rows[:100, :140]), columns=names[:140])
    for index, part in enumerate(cuts(0, 300, 6)):
        batch = (csr_array if index % 2 == 0 else np.asarray)(rows[100:][part])
        pca.merge(pca.fresh().partial_fit(batch, columns=names))
    assert_decomposes(pca.basis, batch_covariance(rows))


@pytest.mark.usefixtures("small")
@both_kinds
@pytest.mark.parametrize("memory", [{}, {"half_life": 300}], ids=str)
def test_beyond_that_it_is_as_if_it_had_always_sketched(kind, memory):
    rows = power_law(2, 900, 150)
    auto, svd = (
        feed(StreamingPCA(5, method, **memory), kind(rows), in_batches(900, 70))
        for method in ("auto", "svd")
    )
    assert_alike(auto.basis, svd.basis)
    assert auto.basis.error_bound == pytest.approx(svd.basis.error_bound, rel=1e-3)
    assert auto.__getstate__()["model"]["memory"]["summary"]["held"] is None


@pytest.mark.usefixtures("small")
def test_without_a_count_it_truncates_by_itself():
    rows = power_law(3, 401, 300)
    assert StreamingPCA().partial_fit(rows[:400]).n_components_ == 300
    assert StreamingPCA().partial_fit(rows).n_components_ == 100
    assert 0.5 <= StreamingPCA(0.5).partial_fit(rows).explained_variance_ratio_.sum() < 0.52


@pytest.mark.usefixtures("small")
def test_the_values_are_limited_too(monkeypatch):
    monkeypatch.setattr(holding, "EXACT_CELLS", 150 * 200)
    rows = np.where(np.abs(ROWS) > 0.8, ROWS, 0)
    assert StreamingPCA(5).partial_fit(rows[:200]).basis.error_bound == 0
    assert StreamingPCA(5).partial_fit(rows[:201]).basis.error_bound > 0
    assert StreamingPCA(5).partial_fit(csr_array(rows)).basis.error_bound == 0


@pytest.mark.usefixtures("small")
@both_kinds
def test_hard_numbers(kind):
    graded = ROWS * np.random.default_rng(0).permutation(np.logspace(-6, 6, 150))
    singular, _, _, work, *_ = dgejsv(graded - graded.mean(axis=0))
    found = StreamingPCA(150).fit(kind(graded)).singular_values_
    np.testing.assert_allclose(found**2, (singular * work[0] / work[1]) ** 2, rtol=1e-8)
    for rows in (1e5 + 1e-5 * ROWS, 1e-100 * ROWS, 1e130 * ROWS):
        assert_decomposes(StreamingPCA(5).fit(kind(rows)).basis, batch_covariance(rows))
    for n_rows, dtype in [(2, "f8"), (300, "f8"), (300, "f4")]:
        pca = StreamingPCA(6).fit(kind(low_rank(4, n_rows, 150, 3).astype(dtype)))
        assert np.count_nonzero(pca.explained_variance_) == min(3, n_rows - 1)
        np.testing.assert_allclose(pca.components_ @ pca.components_.T, np.eye(6), atol=1e-10)
    assert not StreamingPCA(3).fit(kind(np.ones((9, 150)))).explained_variance_.any()


def test_a_clock_among_sparse_features_hides_no_component():
    counts = random_array((300, 300_000), density=2e-4, rng=0, format="csr")
    clock = 1.8e9 + 3600.0 * np.arange(300)[:, None]
    tracemalloc.start()
    basis = StreamingPCA(5).fit(hstack([csr_array(clock), counts], format="csr")).basis
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    used = np.unique(counts.indices)
    exact = PCA(5, svd_solver="full").fit(np.hstack([clock, counts[:, used].toarray()]))
    np.testing.assert_allclose(basis.explained_variance, exact.explained_variance_, rtol=1e-7)
    np.testing.assert_allclose(
        abs(basis.components[:, [0, *used + 1]]), abs(exact.components_), atol=1e-6
    )
    assert peak < 8 * 300 * 300_000 / 2


def test_a_small_machine_holds_fewer_rows(monkeypatch):
    for module in (capacity, holding):
        monkeypatch.setattr(module, "machine_bytes", lambda: 2**26)
    rows = power_law(1, 500, 4097, turned=False)
    assert StreamingPCA(3).partial_fit(rows[:100]).basis.error_bound == 0
    assert StreamingPCA(3).partial_fit(rows).basis.error_bound > 0


@pytest.mark.usefixtures("small")
def test_a_share_that_is_not_reached_is_reported(caplog):
    rows = power_law(3, 401, 300)
    assert StreamingPCA(0.5).partial_fit(rows).n_components_ < 100
    assert not caplog.messages
    assert StreamingPCA(0.99).partial_fit(rows).n_components_ == 100
    assert "and not 99.0%" in caplog.text
