"""`n_components="mle"`, the whole spectrum, and the suggested number of components."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.decomposition._pca import _assess_dimension

from stream_pca import Keyed, StreamingPCA
from stream_pca.basis import scree as scree_module
from stream_pca.basis.evidence import log_evidence
from stream_pca.basis.scree import Scree
from stream_pca.errors import OptionError
from stream_pca.river import PCA as RiverPCA
from stream_pca.sklearn import IncrementalPCA
from tests.reference import batch_covariance, make_rows


def planted(n_rows, width, rank, seed=0, weakest=3.0):
    """Noise of variance 1, and components whose deviations fall from 30 to `weakest`."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.standard_normal((width, rank)))[0].T
    signal = rng.standard_normal((n_rows, rank)) * np.geomspace(30, weakest, rank) @ axes
    return 5 + signal + rng.standard_normal((n_rows, width))


def test_the_evidence_is_that_of_scikit_learn():
    variances = np.sort(np.random.default_rng(0).gamma(2, size=25))[::-1]
    theirs = [_assess_dimension(variances, k, 80) for k in range(1, 25)]
    np.testing.assert_allclose(log_evidence(variances, 80), theirs, rtol=1e-10)


@pytest.mark.parametrize("seed", range(12))
def test_mle_chooses_as_scikit_learn_does(seed):
    tables = planted(60, 14, 6, seed, 0.5), planted(300, 9, 0, seed), make_rows(seed, 30, 6)
    for rows in tables:
        ours, theirs = StreamingPCA("mle").fit(rows), PCA("mle").fit(rows)
        np.testing.assert_allclose(ours.explained_variance_, theirs.explained_variance_)
        assert ours.noise_variance_ == pytest.approx(theirs.noise_variance_)


def test_mle_of_rows_that_lack_rank_or_variety():
    rows = planted(200, 6, 2)
    doubled = np.hstack([rows, rows[:, :3], np.ones((200, 1))]) / 100
    assert StreamingPCA("mle").fit(doubled).n_components_ == PCA("mle").fit(doubled).n_components_
    assert StreamingPCA("mle").fit(doubled * 1e8).n_components_ == 6
    for few in (rows[:2], rows[:, :1], np.ones((5, 3))):
        assert StreamingPCA("mle").fit(few).n_components_ == 1
    assert 1 <= StreamingPCA("mle").fit(np.vstack([np.eye(4), -np.eye(4)])).n_components_ <= 3


def test_mle_with_fewer_rows_than_features():
    assert StreamingPCA("mle").fit(planted(60, 300, 4, weakest=6)).n_components_ == 4


def test_mle_counts_weights_and_forgetting():
    rows, counts = planted(40, 10, 4, weakest=0.5), 1 + np.arange(40) % 5
    weighted = StreamingPCA("mle").fit(rows, sample_weight=counts)
    assert weighted.n_components_ == PCA("mle").fit(rows.repeat(counts, 0)).n_components_
    # Taken for all 20,000 rows, the scatter of the latest would seem to be full of structure.
    assert StreamingPCA("mle", half_life=100).fit(planted(20_000, 20, 3)).n_components_ in (3, 4)


def test_mle_in_the_adapters_and_for_keys():
    rows = planted(400, 12, 3)
    assert IncrementalPCA("mle").fit_transform(rows).shape == (400, 3)
    assert len(IncrementalPCA("mle").fit(rows).get_feature_names_out()) == 3
    keys = np.repeat(["a", "b"], 400)
    fleet = Keyed(StreamingPCA("mle")).partial_fit(
        np.vstack([rows, planted(400, 12, 5)]), keys=keys
    )
    assert [fleet[key].n_components_ for key in "ab"] == [3, 5]
    assert fleet.transform(rows[:2], keys=["a", "b"]).shape == (2, 5)
    with pytest.raises(OptionError, match="must be a count"):
        RiverPCA("mle")


@pytest.mark.parametrize("options", [{"method": "svd"}, {"align": "rotate"}, {}])
def test_mle_is_refused_where_it_cannot_be_had(options):
    with pytest.raises(OptionError, match="mle"):
        StreamingPCA("mle", **options).fit(np.ones((3, 5000)))


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}], ids=str)
@pytest.mark.parametrize("shape", [(200, 12), (300, 150), (40, 150), (30, 4200)])
def test_the_scree_has_the_whole_spectrum(shape, options):
    rows, centred = planted(*shape, 3), options.get("center", True)
    scree = StreamingPCA(1, **options).fit(rows).scree()
    used = (rows - centred * rows.mean(0)) / rows.std(0, ddof=1) ** ("standardize" in options)
    expected = np.linalg.svd(used, compute_uv=False)[: len(rows) - centred] ** 2 / (len(rows) - 1)
    np.testing.assert_allclose(scree.variances, expected, rtol=1e-8)
    assert scree.complete
    assert scree.shares.sum() == pytest.approx(1)


def test_the_scree_counts_weights():
    rows, counts = planted(30, 4200, 3), 1.0 + np.arange(30) % 3
    variances = StreamingPCA(1).fit(rows, sample_weight=counts).scree().variances
    np.testing.assert_allclose(
        variances, StreamingPCA(29).fit(rows.repeat([1, 2, 3] * 10, 0)).explained_variance_
    )
    rows = rows[:, :9]
    variances = StreamingPCA(1).fit(rows, sample_weight=counts).scree().variances
    expected = np.linalg.eigvalsh(batch_covariance(rows, counts=counts))[::-1]
    np.testing.assert_allclose(variances, expected)


@pytest.mark.parametrize(
    ("n_rows", "width", "rank"), [(500, 40, 6), (2000, 8, 5), (2000, 200, 30), (80, 400, 4)]
)
def test_a_planted_rank_is_suggested(n_rows, width, rank):
    weakest = 3 if n_rows > width else 6
    tables = (planted(n_rows, width, rank, seed, weakest) for seed in range(10))
    assert sum(StreamingPCA(1).fit(rows).scree().suggested == rank for rows in tables) >= 8


@pytest.mark.parametrize("shape", [(50, 10), (1000, 30), (40, 100)])
def test_noise_has_nothing_to_suggest(shape):
    tables = (planted(*shape, 0, seed) for seed in range(40))
    assert sum(StreamingPCA(1).fit(rows).scree().suggested == 0 for rows in tables) >= 30


def test_uneven_noise_far_under_the_components_is_not_suggested():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((2000, 3)) @ rng.standard_normal((3, 20))
    rows += rng.standard_normal(rows.shape) * np.geomspace(0.01, 0.2, 20)
    assert StreamingPCA(1).fit(rows).scree().suggested == 3


def test_an_exact_rank_is_suggested():
    rows = make_rows(0, 300, 4) @ np.random.default_rng(0).standard_normal((4, 150))
    for pca, dtype in (StreamingPCA(1), np.float32), (StreamingPCA(2, "svd"), np.float64):
        scree = pca.fit(rows.astype(dtype)).scree()
        assert (scree.suggested, scree.rule, scree.at_least) == (4, "above zero variance", False)
    assert StreamingPCA().fit(np.ones((5, 3))).scree().suggested == 0
    assert StreamingPCA().fit(rows[:, :1]).scree().suggested == 1


def test_a_sketch_or_a_quick_scree_suggests_from_what_it_knows(monkeypatch):
    rows = planted(1000, 200, 6)
    scree = StreamingPCA(4, "svd").fit(rows).scree()
    assert scree.suggested in (6, 7)  # noise passes once in twenty times
    assert (scree.complete, scree.at_least) == (False, False)
    monkeypatch.setattr(scree_module, "QUICK_FEATURES", 100)
    few, more = (StreamingPCA(k).fit(rows).scree(quick=True) for k in (4, 10))
    assert (few.suggested, few.at_least, more.at_least) == (4, True, False)
    assert more.suggested in (6, 7)


def test_one_huge_feature_does_not_hide_the_others():
    rows = planted(600, 150, 3, weakest=4.0) * np.r_[np.ones(149), 1e5]
    scree = StreamingPCA(1).fit(rows.astype(np.float32)).scree()
    expected = np.linalg.svd(rows - rows.mean(0), compute_uv=False) ** 2 / 599
    np.testing.assert_allclose(scree.variances, expected, rtol=1e-3)
    assert scree.suggested == 4


def test_uneven_noise_is_not_suggested():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 3)) @ (rng.normal(size=(3, 60)) + np.array([[1.5], [0], [0]]))
    noisy = rows + rng.normal(size=rows.shape)
    assert StreamingPCA(standardize=True).fit(noisy).scree().suggested == 3
    leading = np.r_[40, 20, 12, 9, 7, 5, np.linspace(3, 2.5, 60)]
    assert Scree.of(leading, np.full(5000, 0.4), 8000).suggested == 6
