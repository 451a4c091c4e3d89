from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import decomposition
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from stream_pca import OptionError, StreamingPCA, load
from stream_pca.sklearn import IncrementalPCA
from tests.reference import (
    assert_decomposes,
    batch_covariance,
    cuts,
    feed,
    in_batches,
    make_rows,
)

RESULTS = [
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "noise_variance_",
    "n_components_",
    "n_features_in_",
]
NEAR = {"rtol": 1e-8, "atol": 1e-10}


@pytest.fixture
def rows():
    return make_rows(0, 400, 8)


@pytest.fixture
def frame(rows):
    return pd.DataFrame(rows, columns=list("abcdefgh"), index=np.arange(len(rows)) + 5)


@pytest.mark.parametrize(
    "params",
    [
        {},
        pytest.param({"standardize": True, "whiten": True}, marks=pytest.mark.slow),
        pytest.param({"missing": "impute"}, marks=pytest.mark.slow),
        pytest.param({"n_components": 2, "method": "svd"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_passes_every_check_of_scikit_learn(params, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or one check is skipped
    results = estimator_checks.check_estimator(IncrementalPCA(**params), on_fail=None)
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"} == {}


@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
    ],
)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_passes_the_checks_that_scikit_learn_keeps_for_its_own_classes(check):
    getattr(estimator_checks, check)("IncrementalPCA", IncrementalPCA())


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("k", [None, 3, 0.9])
def test_equals_batch_pca_in_any_batches(rows, k, whiten):
    ours = feed(IncrementalPCA(k, whiten=whiten), rows, [slice(0, 0), *cuts(1, len(rows), 30)])
    batch = decomposition.PCA(k, whiten=whiten, svd_solver="full").fit(rows)
    for name in RESULTS:
        np.testing.assert_allclose(getattr(ours, name), getattr(batch, name), **NEAR)
    for name in ("get_covariance", "get_precision"):
        np.testing.assert_allclose(getattr(ours, name)(), getattr(batch, name)(), **NEAR)
    scores = batch.transform(rows)
    np.testing.assert_allclose(ours.transform(rows), scores, **NEAR)
    np.testing.assert_allclose(ours.inverse_transform(scores), batch.inverse_transform(scores))


def test_has_no_more_components_than_rows_unless_asked(rows):
    ours, batch = IncrementalPCA().fit(rows[:5]), decomposition.PCA().fit(rows[:5])
    np.testing.assert_allclose(ours.transform(rows[:5]), batch.transform(rows[:5]), **NEAR)
    assert ours.partial_fit(rows[5:]).n_components_ == 8
    assert IncrementalPCA(6).fit(rows[:5]).transform(rows).shape == (400, 6)


def test_has_everything_that_scikit_learns_class_has(frame):
    ours, theirs = (kind(8).fit(frame) for kind in (IncrementalPCA, decomposition.IncrementalPCA))
    assert ours.get_params().items() >= theirs.get_params().items()
    assert [name for name in dir(theirs) if name[0] != "_" and not hasattr(ours, name)] == []
    for name in [*RESULTS, "var_", "n_samples_seen_", "batch_size_"]:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), **NEAR)
    found, expected = (m.set_output(transform="pandas").transform(frame) for m in (ours, theirs))
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.lil_array])
def test_sparse_input(rows, kind):
    rows[np.abs(rows) < 3] = 0
    ours = IncrementalPCA(3).fit(kind(rows[:100])).partial_fit(kind(rows[100:]))
    np.testing.assert_allclose(
        ours.transform(kind(rows)), decomposition.PCA(3).fit_transform(rows), **NEAR
    )


GAPPY = {"a": [1, None, 3, 9, 4], "b": [1, 0, 1, 0, 7]}
DECIMALS = GAPPY | {"a": [None if value is None else Decimal(value) for value in GAPPY["a"]]}
MASKED = np.ma.masked_equal([[1, 1], [-99, 0], [3, 1], [9, 0], [4, 7]], -99)


@pytest.mark.parametrize(
    "table",
    [
        MASKED,
        list(MASKED),
        [[1, 1], [pd.NA, 0], [3, 1], [9, 0], [4, 7]],
        np.array([*DECIMALS.values()], object).T,
        pd.DataFrame(GAPPY).convert_dtypes(),
        pd.DataFrame(GAPPY | {"a": [1, pd.NA, 3, 9, 4]}),
        pa.table(DECIMALS).to_pandas(types_mapper=pd.ArrowDtype),
        *(kind(c) for kind in (pd.DataFrame, pl.DataFrame, pa.table) for c in (GAPPY, DECIMALS)),
    ],
)
def test_every_method_reads_gaps_and_decimals_as_the_engine_does(table):
    rows = MASKED.astype(float).filled(np.nan)
    engine = StreamingPCA(missing="skip").fit(rows)
    ours = IncrementalPCA(missing="skip")
    np.testing.assert_allclose(ours.fit_transform(table), engine.transform(rows))
    np.testing.assert_allclose(ours.inverse_transform(table), engine.inverse_transform(rows))
    twice = clone(ours).partial_fit(table).partial_fit(table)
    assert_decomposes(twice.model_.basis, batch_covariance(np.delete(rows, 1, 0).repeat(2, 0)))
    with pytest.raises(ValueError, match=r"row 1, column .*missing"):
        IncrementalPCA().fit(table)


def test_input_is_never_written_to(rows):
    rows.flags.writeable = False
    ours = IncrementalPCA(3, copy=False, batch_size=7).fit(rows)
    assert_decomposes(ours.model_.basis, batch_covariance(rows))


def test_our_options_reach_the_engine(rows):
    counts, times = np.arange(len(rows)) % 3.0, np.arange(len(rows), dtype=float)
    ours = IncrementalPCA(3, standardize=True, half_life="50s")
    feed(ours, rows, in_batches(len(rows), 64), sample_weight=counts, times=times)
    fade = 0.5 ** ((times[-1] - times) / 50)
    expected = batch_covariance(rows, counts=counts, fade=fade, standardize=True)
    assert_decomposes(ours.model_.basis, expected)


@pytest.mark.parametrize("method", ["svd", "oja"])
def test_the_wide_methods(method):
    rows = make_rows(0, 4000, 40, decay=0.5)
    ours = IncrementalPCA(2, method=method, random_state=np.random.RandomState(0))
    feed(ours, rows, in_batches(len(rows), 256))
    assert ours.model_.method_ == method
    assert ours.model_.basis.angle_to(StreamingPCA(2).fit(rows).basis) < 0.1
    np.testing.assert_allclose(ours.var_, rows.var(axis=0))
    np.testing.assert_allclose(ours.get_covariance() @ ours.get_precision(), np.eye(40), atol=1e-8)


def test_a_call_that_fails_changes_nothing(frame):
    ours, bad = IncrementalPCA(2), frame.assign(c=np.inf)
    with pytest.raises(ValueError, match='column "c": inf'):
        ours.partial_fit(bad)
    with pytest.raises(NotFittedError):
        ours.transform(frame)
    assert not hasattr(ours, "components_")
    expected = ours.fit_transform(frame)
    for call, wrong in [(ours.partial_fit, bad), (ours.fit, bad[["a", "c"]])]:
        with pytest.raises(ValueError, match="inf"):
            call(wrong)
    np.testing.assert_array_equal(ours.transform(frame), expected)


def test_only_whiten_may_change_between_batches(rows):
    ours = IncrementalPCA(2).fit(rows[:100]).set_params(whiten=True).partial_fit(rows[100:])
    np.testing.assert_allclose(ours.transform(rows).std(axis=0, ddof=1), 1)
    with pytest.raises(OptionError, match="n_components changed"):
        ours.set_params(n_components=3).partial_fit(rows)
    assert ours.fit(rows).n_components_ == 3


def test_joblib_and_snapshots_go_on_learning(frame, tmp_path):
    ours = IncrementalPCA(3).partial_fit(frame[:150])
    joblib.dump(ours, tmp_path / "model.joblib")
    ours = joblib.load(tmp_path / "model.joblib", mmap_mode="r").partial_fit(frame[150:])
    ours.model_.save(tmp_path / "model.npz")
    saved = load(tmp_path / "model.npz")
    assert list(saved.feature_names_in_) == list(frame.columns)
    assert_decomposes(saved.basis, batch_covariance(frame))
    assert not hasattr(clone(ours), "components_")


@pytest.mark.slow
def test_a_grid_search_in_processes_scores_as_with_batch_pca():
    def search(pca, n_jobs):
        grid = {f"{type(pca).__name__.lower()}__n_components": [2, 10, 20]}
        searcher = GridSearchCV(make_pipeline(pca, GaussianNB()), grid, cv=3, n_jobs=n_jobs)
        return searcher.fit(*load_digits(return_X_y=True)).cv_results_["mean_test_score"]

    np.testing.assert_allclose(search(IncrementalPCA(), 2), search(decomposition.PCA(), None))


def test_it_has_the_scree_and_the_outliers_of_its_model():
    rows = make_rows(0, 700, 5)
    rows[400, 1] = 1e6
    ipca = IncrementalPCA(2, outliers="skip").fit(rows)
    alone = StreamingPCA(2).fit(np.delete(rows, 400, axis=0))
    assert ipca.n_outliers_ == ipca.to_model().n_outliers_ == 1
    np.testing.assert_allclose(ipca.scree().shares, alone.scree().shares)
