import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from stream_pca import Keyed, StreamingPCA, StreamPCAError, load
from stream_pca.basis.basis import Basis
from tests.monitor.streams import plant

FIXTURES = Path(__file__).parents[1] / "fixtures"


def table(model, kind):
    return model.loadings(kind).drop("feature").to_numpy()


def pearson(rows, scores, weights=None):
    covariances = np.cov(rows, scores, rowvar=False, aweights=weights)
    deviations, width = np.sqrt(covariances.diagonal()), rows.shape[1]
    return (covariances / np.outer(deviations, deviations))[:width, width:]


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("center", [True, False])
def test_the_decathlon_equals_prince(decathlon, center, standardize):
    import prince

    events = decathlon.iloc[:, :10]
    theirs = prince.PCA(center, standardize, n_components=5, engine="scipy").fit(events)
    ours = StreamingPCA(5, center=center, standardize=standardize).fit(events)
    assert ours.loadings().columns == ["feature", "pc1", "pc2", "pc3", "pc4", "pc5"]
    assert ours.loadings()["feature"].to_list() == [*events]
    signs = np.sign((table(ours, "loading") * theirs.svd_.V.T).sum(axis=0))
    by_n = 1 if standardize else np.sqrt(40 / 41)  # prince divides by n, not by n - 1
    for values, expected in [
        (table(ours, "loading") * signs, theirs.svd_.V.T),
        (table(ours, "coordinate") * signs * by_n, theirs.column_coordinates_),
        (table(ours, "cos2"), theirs.column_cosine_similarities_),
        (table(ours, "contribution"), theirs.column_contributions_),
    ]:
        assert_allclose(values, expected, atol=1e-8)
    if center:  # or else prince gives cosines under this name
        assert_allclose(table(ours, "correlation") * signs, theirs.column_correlations, atol=1e-10)


@pytest.mark.parametrize("whiten", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("more", [{}, {"half_life": 70}, {"method": "svd"}])
def test_correlations_are_those_of_rows_and_scores(more, center, standardize, whiten):
    rows = plant(0, 300, 6) * [1, 10, 0.1, 3, 1, 1] + 5
    pca = StreamingPCA(3, center=center, standardize=standardize, whiten=whiten, **more).fit(rows)
    weights = 0.5 ** (np.arange(300)[::-1] / more.get("half_life", np.inf))
    expected = pearson(rows, pca.transform(rows), weights)
    assert_allclose(table(pca, "correlation"), expected, atol=1e-7)


@pytest.mark.parametrize("standardize", [True, False])
def test_what_does_not_vary_has_no_correlation(standardize):
    frame = pd.DataFrame(plant(1, 50, 2), columns=["a", "b"]).assign(still=0.1)
    pca = StreamingPCA(3, standardize=standardize).fit(frame)
    correlations = pca.loadings("correlation")
    assert correlations.row(2) == ("still", None, None, None)
    assert correlations["pc3"].null_count() == pca.loadings("contribution")["pc3"].null_count() == 3
    assert_allclose(table(pca, "cos2")[:2].sum(axis=1), 1)
    assert_allclose(table(pca, "contribution")[:, :2].sum(axis=0), 1)
    uncentred = pca.with_options(center=False)
    assert uncentred.loadings("correlation").row(2) == ("still", None, None, None)
    assert_allclose(table(uncentred, "cos2").sum(axis=1), 1)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_older_snapshot_has_correlations(version):
    from tests.engine.test_released_snapshots import ROWS, SAVED

    pca = load(FIXTURES / f"version-{version}" / "exact.npz")
    expected = pearson(ROWS[:SAVED], pca.transform(ROWS[:SAVED]))
    assert_allclose(table(pca, "correlation"), expected, atol=1e-9)


def test_each_key_and_a_saved_basis_have_them():
    rows, fleet = plant(2, 200, 4), Keyed(StreamingPCA(2))
    fleet.partial_fit(rows, keys=["a", "b"] * 100)
    expected = pearson(rows[1::2], fleet["b"].transform(rows[1::2]))
    state = fleet["b"].basis.state()
    assert_allclose(table(Basis.from_state(state), "correlation"), expected)
    del state["feature_variances"], state["offset"]
    assert Basis.from_state(state).loadings()["feature"].to_list() == ["x0", "x1", "x2", "x3"]
    with pytest.raises(StreamPCAError, match="from its model"):
        Basis.from_state(state).loadings("cos2")
    with pytest.raises(StreamPCAError, match="correlation, cos2"):
        fleet["b"].loadings("cor")


@pytest.mark.slow
def test_it_needs_neither_pandas_nor_matplotlib():
    code = (
        "import sys; sys.modules.update(pandas=None, matplotlib=None); import stream_pca; "
        "print(stream_pca.StreamingPCA().fit([[0, 0], [3, 4]]).loadings('correlation').shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "(2, 3)\n"
