"""Sparse rows give the result of the same rows made dense, without being made so."""

import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import svds

from stream_pca import StreamingPCA
from stream_pca.options import Options
from stream_pca.summaries import summary_class
from tests.methods.cases import PROMISES, every_method, traced_peak, wide_methods
from tests.reference import assert_decomposes, batch_covariance, feed, in_batches


def counts(n_rows, width, words):
    """Rows of word counts, by Zipf's law."""
    ranks = (width ** np.random.default_rng(0).random(n_rows * words)).astype(int) - 1
    where = np.repeat(np.arange(n_rows), words), ranks
    return sparse.csr_array((np.ones(len(ranks)), where), shape=(n_rows, width))


@every_method
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("form", ["csr_array", "csc_matrix", "coo_array", "lil_matrix"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i4", "?"])
def test_any_format_and_type(method, standardize, form, dtype):
    dense = counts(300, 10, 3).toarray().astype(dtype)
    rows = getattr(sparse, form)(dense)
    pca = StreamingPCA(4, method, standardize=standardize).fit(rows)
    expected = batch_covariance(dense, standardize=standardize)
    as_dense = dtype == "f4" and method == "covariance"  # so full a matrix, as documented
    assert_decomposes(pca.basis, expected, 1e-5 if as_dense else PROMISES[method].low_rank)
    np.testing.assert_allclose(pca.transform(rows), pca.transform(dense), atol=1e-5)
    np.testing.assert_array_equal(rows.toarray(), dense)


@every_method
def test_rows_with_no_values(method):
    rows = sparse.vstack([sparse.csr_array((5000, 10)), counts(50, 10, 3)], format="csr")
    pca = feed(StreamingPCA(4, method), rows, in_batches(5050, 1000))
    assert_decomposes(pca.basis, batch_covariance(rows.toarray()), PROMISES[method].low_rank)


@every_method
def test_the_batch_is_never_dense(method):
    n_rows, width = (100_000, 400) if method == "covariance" else (12_000, 20_000)
    rows, pca = counts(n_rows, width, 5), StreamingPCA(3, method, standardize=True)
    peak = traced_peak(lambda: pca.fit(rows).transform(rows))
    assert peak < 8 * n_rows * width / 8
    assert peak < summary_class(method).footprint(width, Options(3))
    np.testing.assert_allclose(pca.mean_, rows.mean(axis=0), atol=1e-12)


@wide_methods
def test_a_hundred_thousand_features(method):
    rows = counts(3000, 100_000, 30)
    best = (svds(rows, 5, return_singular_vectors=False, random_state=0) ** 2).sum()
    pca = feed(StreamingPCA(5, method, center=False), rows, in_batches(3000, 250))
    assert ((rows @ pca.components_.T) ** 2).sum() / best > PROMISES[method].captured


@every_method
@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("heart_scale", [1.6471737, 1.0215447, 0.7942899]),
        ("bp___200.mtx", [198.0072234, 129.7365736, 126.3873988]),
    ],
)
def test_sparse_files_through_the_command(data, method, name, published):
    command = [sys.executable, "-m", "stream_pca", "fit", data / "formats" / name]
    output = subprocess.check_output([*command, "-k", "3", "--method", method, "--json"])
    result = json.loads(output)
    assert result["method"] == method
    assert (result["error_bound"] is not None) == (method == "svd")
    tolerance = max(1e-7, PROMISES[method].variance / 50)
    np.testing.assert_allclose(result["explained_variance"], published, rtol=tolerance)
