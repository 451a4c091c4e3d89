"""A solve that starts from the last answer equals batch PCA, wherever that start is misleading."""

import numpy as np
import pytest
from scipy.linalg.lapack import dgejsv
from scipy.sparse import csr_array

from stream_pca import StreamingPCA
from stream_pca.summaries import covariance, tracking
from stream_pca.summaries.sketch import gram
from tests.methods.cases import power_law
from tests.reference import batch_covariance, in_batches

WIDTH, K = 130, 4
both_widths = pytest.mark.parametrize("width", [WIDTH, 270])  # in the second, rows wait


@pytest.fixture
def cold(monkeypatch):
    """Gains an item for each solve that does not start from the last."""
    calls, solve = [], covariance.leading_eigenpairs
    for module in covariance, gram:
        monkeypatch.setattr(
            module, "leading_eigenpairs", lambda *a, **k: calls.append(1) or solve(*a, **k)
        )
    return calls


@pytest.fixture
def held(monkeypatch):
    """Makes the rows wide, so that they are held and their Gram matrix is solved."""
    monkeypatch.setattr("stream_pca.options.EXACT_FEATURES", 100)


@pytest.fixture(autouse=True)
def _every_ceiling_holds(monkeypatch):
    """The proof is only as good as its bound, so check that against the matrix itself."""
    follow = covariance.follow

    def checked(start, k, product, narrowed, matrix, trace):
        found = follow(start, k, product, narrowed, matrix, trace)
        for each in filter(None, (start, found)):
            outside = np.eye(len(product.factors)) - each.vectors.T @ each.vectors
            assert np.linalg.eigvalsh(outside @ matrix() @ outside)[-1] <= each.ceiling
        return found

    monkeypatch.setattr(covariance, "follow", checked)
    monkeypatch.setattr(gram, "follow", checked)


def assert_exact(basis, matrix):
    expected = np.linalg.eigvalsh(matrix)[::-1]
    components, variances = basis.components, basis.explained_variance
    np.testing.assert_allclose(variances, expected[: len(variances)], 0, 1e-10 * expected[0])
    residuals = components @ matrix - variances[:, None] * components
    assert np.linalg.norm(residuals, axis=1).max() <= 1e-8 * expected[0]
    np.testing.assert_allclose(components @ components.T, np.eye(len(variances)), atol=1e-12)


def read_along(rows, first, size, k=K, counts=None, kind=np.asarray, **options):
    """Learn the first rows, and then check the result after each batch."""
    counts = np.ones(len(rows)) if counts is None else counts
    pca = StreamingPCA(k, **options).fit(kind(rows[:first]), sample_weight=counts[:first])
    mode = {name: options[name] for name in ("center", "standardize") if name in options}
    for part in in_batches(len(rows), size)[first // size :]:
        pca.partial_fit(kind(rows[part]), sample_weight=counts[part])
        ages = np.arange(part.stop)[::-1]
        fade = 0.5 ** (ages / options.get("half_life", np.inf)) * (
            ages < options.get("window", 1e9)
        )
        seen = slice(part.stop)
        assert_exact(
            pca.basis, batch_covariance(rows[seen], counts=counts[seen], fade=fade, **mode)
        )
    return pca


def finds_a_new_direction(n_old, n_new, strength, first, size, **memory):
    """Its rows are 0 in every other feature, so no residual ever points to it."""
    rows = np.zeros((n_old + n_new, WIDTH))
    rows[:n_old, :-1] = power_law(1, n_old, WIDTH - 1, 1.0)
    rows[n_old:, -1] = 2 * strength * (-1.0) ** np.arange(n_new)
    pca = read_along(rows, first, size, center=False, **memory)
    assert np.abs(pca.components_[:, -1]).max() == pytest.approx(1)


SCALES = [(1e5, 1e-5), (0, 1e-11), (0, 1e7), (0, 1e-100), (0, 1e130)]
MEMORIES = [{}, {"half_life": 300}, {"window": 600}]
MODES = [{}, {"standardize": True}, {"center": False}]


@both_widths
@pytest.mark.parametrize("memory", MEMORIES, ids=str)
@pytest.mark.parametrize("mode", MODES, ids=str)
def test_a_steady_stream_seldom_starts_from_cold(cold, width, memory, mode):
    counts = np.random.default_rng(0).choice([1, 2.5], 1000)
    read_along(power_law(0, 1000, width, 1.2), 800, 20, counts=counts, **memory, **mode)
    assert len(cold) == 2


def test_rough_guards_from_lanczos_are_enough(cold, monkeypatch):
    monkeypatch.setattr("scipy.linalg.eigh", None)  # so that LAPACK cannot stand in
    read_along(power_law(0, 1000, 640, 1.5), 900, 20, k=2)
    assert len(cold) == 2


@pytest.mark.parametrize("memory", MEMORIES, ids=str)
@pytest.mark.parametrize("strength", [0.8, 3, 1e4])
def test_a_direction_orthogonal_to_all_that_is_kept(memory, strength):
    finds_a_new_direction(800, 300, strength, 760, 10, **memory)


def test_the_proof_is_what_finds_it(monkeypatch):
    monkeypatch.setattr(tracking, "_proves", lambda *_: True)
    with pytest.raises(AssertionError):
        test_a_direction_orthogonal_to_all_that_is_kept({}, 3)


@pytest.mark.parametrize("how", ["merge", "window", "standardize"])
def test_a_direction_that_rises_without_new_rows(how):
    """It is in the rows all along, or comes whole, in features that no other direction has."""
    rng = np.random.default_rng(2)
    rows = np.zeros((1200, WIDTH))
    rows[:, :100] = power_law(2, 1200, 100, 1.0)
    rows[:20, :100] = 0
    rows[:20, 100:] = np.outer((-1.0) ** np.arange(20), rng.uniform(0.1, 0.2, 30))
    if how == "merge":
        pca = read_along(rows[20:], 1100, 20, center=False)
        rows[:20] *= 30
        pca.merge(pca.fresh().fit(rows[:20]))
        assert_exact(pca.basis, batch_covariance(rows, center=False))
    elif how == "window":  # the others fall silent and leave
        rows[:20] *= 4
        rows = np.vstack([rows[20:620], rows[:20], np.zeros((560, WIDTH))])
        pca = read_along(rows, 620, 20, center=False, window=600)
    else:  # thirty constant features begin to move together, by very little
        rows[:, 100:] = 0
        rows[1160:, 100:] = 1e-6 * rng.standard_normal((40, 1))
        pca = read_along(rows, 1100, 20, standardize=True)
    assert np.linalg.norm(pca.components_[:, 100:], axis=1).max() > 0.9


@both_widths
def test_ties_and_crossings(width):
    """Each row is one axis, so variances tie exactly, across the k-th too, and pass each other."""
    rng = np.random.default_rng(3)
    axes = np.linalg.qr(rng.standard_normal((width, width)))[0]
    sizes = np.concatenate([[4, 4, 3, 3, 3, 3], 2 / np.arange(1, width - 5)])
    rows = np.vstack([axes * sizes[:, None], *[axes[[5, 4, 9, 3, 40, 40, 2, 40]]] * 5])
    pca = StreamingPCA(K, center=False).fit(rows[:width])
    for stop in range(width + 1, len(rows) + 1):
        pca.partial_fit(rows[stop - 1])
        assert_exact(pca.basis, batch_covariance(rows[:stop], center=False))


@pytest.mark.parametrize("memory", MEMORIES, ids=str)
def test_a_second_regime(memory):
    rows = np.vstack([power_law(4, 700, WIDTH, 1.5), 2 + 3 * power_law(5, 500, WIDTH, 1.5)])
    read_along(rows, 600, 25, **memory)


@pytest.mark.parametrize(("power", "rank"), [(0, WIDTH), (1, 2), (1, K + 1)])
def test_a_flat_spectrum_and_a_low_rank(power, rank):
    rows = power_law(6, 700, rank, power) @ np.eye(rank, WIDTH)
    pca = read_along(rows, 500, 10)
    assert np.count_nonzero(pca.explained_variance_) == min(K, rank)
    assert not pca.components_[: min(K, rank), rank:].any()


@pytest.mark.parametrize("k", [4, 20, 50])
def test_column_scales_from_a_millionth_to_a_million(k):
    rows = power_law(7, 600, WIDTH) * np.random.default_rng(7).permutation(
        np.logspace(-6, 6, WIDTH)
    )
    pca = StreamingPCA(k).fit(rows[:500])
    for stop in range(510, 601, 10):
        found = pca.partial_fit(rows[stop - 10 : stop]).singular_values_
        singular, _, _, work, *_ = dgejsv(rows[:stop] - rows[:stop].mean(axis=0))
        np.testing.assert_allclose(found**2, (singular[:k] * work[0] / work[1]) ** 2, rtol=1e-8)


@both_widths
@pytest.mark.parametrize(("mean", "spread"), SCALES)
@pytest.mark.filterwarnings("error")
def test_any_mean_and_scale(cold, width, mean, spread, n_cold=2):
    rows = mean + spread * power_law(8, 700, width, 1.2)
    pca = StreamingPCA(K).fit(rows[:600])
    for part in in_batches(700, 20)[30:]:
        variances = pca.partial_fit(rows[part]).explained_variance_ / spread**2
    expected = np.linalg.eigvalsh(batch_covariance((rows - mean) / spread))[::-1][:K]
    np.testing.assert_allclose(variances, expected, rtol=1e-10)
    assert len(cold) == n_cold


@pytest.mark.parametrize("wide", [False, True])
def test_copies_that_part_ways_do_not_mislead_each_other(request, wide):
    if wide:
        request.getfixturevalue("held")
    rows = power_law(9, 400, 270, 1.2)
    one = read_along(rows[:360], 300, 20)
    other, wild = one.copy(), 50 * np.eye(270)[:20]
    assert_exact(one.partial_fit(rows[360:380]).basis, batch_covariance(rows[:380]))
    assert_exact(other.partial_fit(wild).basis, batch_covariance(np.vstack([rows[:360], wild])))
    assert_exact(one.partial_fit(rows[380:]).basis, batch_covariance(rows))


@pytest.mark.usefixtures("held")
@pytest.mark.parametrize("kind", [np.asarray, csr_array])
@pytest.mark.parametrize("options", [{}, {"half_life": 150}, {"center": False}], ids=str)
def test_held_rows_seldom_start_from_cold(cold, kind, options):
    """At 265 rows they outgrow their room."""
    counts = np.random.default_rng(0).choice([1, 2.5], 300)
    pca = read_along(power_law(0, 300, 270, 1.2), 220, 10, counts=counts, kind=kind, **options)
    assert (pca.method_, len(cold)) == ("svd", 3)


@pytest.mark.usefixtures("held")
@pytest.mark.parametrize("memory", [{}, {"half_life": 150}], ids=str)
@pytest.mark.parametrize("strength", [0.8, 3, 1e4])
def test_held_rows_gain_an_orthogonal_direction(memory, strength):
    finds_a_new_direction(220, 80, strength, 200, 5, **memory)


@pytest.mark.usefixtures("held")
@pytest.mark.parametrize(("power", "rank"), [(0, WIDTH), (1, 2), (1, K + 1)])
def test_held_rows_of_a_flat_spectrum_and_a_low_rank(power, rank):
    pca = read_along(power_law(6, 260, rank, power) @ np.eye(rank, WIDTH), 200, 10)
    assert np.count_nonzero(pca.explained_variance_) == min(K, rank)


@pytest.mark.usefixtures("held")
@pytest.mark.parametrize(("mean", "spread"), SCALES)
@pytest.mark.filterwarnings("error")
def test_held_rows_of_any_mean_and_scale(cold, mean, spread):
    test_any_mean_and_scale(cold, WIDTH, mean, spread, n_cold=3)
