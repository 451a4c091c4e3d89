"""Every cell of the table of methods, `auto`, and the refusal of what cannot fit in memory."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array

from stream_pca import StreamingPCA, capacity
from stream_pca.errors import OptionError, StreamPCAError
from stream_pca.methods import ABILITIES, EXACT_FEATURES, METHODS
from stream_pca.options import Options
from stream_pca.summaries import summary_class
from tests.methods.cases import assert_approximates, captured, power_law, traced_peak, wide_methods
from tests.reference import batch_covariance, feed, in_batches

ROWS = power_law(0, 2500, 60)


def all_components(method):
    assert StreamingPCA(None, method).fit(ROWS).n_components_ == 60
    assert StreamingPCA(0.5, method).fit(ROWS).explained_variance_ratio_.sum() >= 0.5


def window(method):
    pca = feed(StreamingPCA(3, method, window=1000), ROWS, in_batches(2500, 130))
    assert_approximates(pca.basis, batch_covariance(ROWS[-1000:]))


def impute(method):
    rows = np.where(np.random.default_rng(0).random(ROWS.shape) < 0.1, np.nan, ROWS + 50)
    rows[:700, 0] = np.nan
    pca = feed(StreamingPCA(3, method, missing="impute"), rows, in_batches(2500, 130))
    assert captured(pca.basis, batch_covariance(ROWS)) > 0.97
    np.testing.assert_allclose(pca.mean_, ROWS.mean(axis=0) + 50, atol=0.05)
    assert np.isfinite(pca.transform(rows)).all()


def merge(method):
    one, other = (
        StreamingPCA(3, method).partial_fit(rows) for rows in (ROWS[:900], ROWS[900:] + 0.1)
    )
    expected = batch_covariance(np.vstack([ROWS[:900], ROWS[900:] + 0.1]))
    assert_approximates(one.merge(other).basis, expected)


def outliers(method):
    pca = StreamingPCA(3, method, outliers="skip").fit(np.vstack([ROWS[:1] + 50, ROWS]))
    assert_approximates(pca.basis, batch_covariance(ROWS))


@pytest.mark.parametrize("ability", ABILITIES)
@pytest.mark.parametrize("method", METHODS)
def test_each_cell_works_or_is_refused(method, ability):
    use = {f.__name__: f for f in (all_components, window, impute, merge, outliers)}[ability]
    if ability in METHODS[method].abilities:
        use(method)
    else:
        message = f'"{method}" does not support {re.escape(ABILITIES[ability])}.*"covariance"'
        with pytest.raises(OptionError, match=message):
            use(method)


def test_the_manual_has_the_same_table():
    page = (Path(__file__).parents[2] / "docs" / "methods.md").read_text().replace("`", "")
    assert f"| Option | {' | '.join(METHODS)} |" in page
    for ability, words in ABILITIES.items():
        cells = ("yes" if ability in method.abilities else "no" for method in METHODS.values())
        assert f"| {words} | {' | '.join(cells)} |" in page
    assert " | ".join(f"{method.max_features:,}" for method in METHODS.values()) in page


@pytest.mark.parametrize(("more", "method"), [(0, "covariance"), (1, "svd")])
def test_auto_is_exact_up_to_4096_features(more, method):
    assert EXACT_FEATURES == 4096
    assert StreamingPCA(2).fit(np.eye(3, EXACT_FEATURES + more)).method_ == method


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"method": "covariance"}, 'method="svd" with n_components=10 would fit'),
        ({"method": "svd", "n_components": 300}, 'method="oja" with n_components=300 would fit'),
        ({"method": "svd", "n_components": 50_000}, r"n_components=\d+ would fit"),
        ({"method": "oja", "n_components": 50_000}, r"n_components=\d+ would fit"),
        ({"n_components": 5, "window": 100_000}, "half_life"),
    ],
)
def test_too_large_a_model_is_refused_before_it_is_allocated(monkeypatch, options, advice):
    monkeypatch.setattr(capacity, "machine_bytes", lambda: 8 * 2**30)
    rows, pca = csr_array((2, 100_000)), StreamingPCA(**options)

    def refused():
        with pytest.raises(StreamPCAError, match=advice) as refusal:
            pca.fit(rows)
        if count := re.search(r"n_components=(\d+)", str(refusal.value)):
            method = re.findall(r'method[= ]"(\w+)"', str(refusal.value))[-1]
            capacity.check_capacity(method, 100_000, Options(int(count[1]), method))

    assert traced_peak(refused) < 2**24


@wide_methods
@pytest.mark.parametrize("dtype", ["f8", "i1"])
def test_memory_is_as_declared_whatever_the_rows(method, dtype):
    rows = (9 * power_law(0, 2000, 3000, turned=False)).astype(dtype)
    peaks = [
        traced_peak(lambda n=n: StreamingPCA(10, method).partial_fit(rows[:n]).basis)
        for n in (500, 2000)
    ]
    assert max(peaks) < summary_class(method).footprint(3000, Options(10))
    assert peaks[1] < 1.3 * peaks[0]


@pytest.mark.parametrize("width", [5000, 50_000, 1_000_000])
@pytest.mark.parametrize("k", [1, 10, 100])
def test_oja_needs_the_least_memory(width, k):
    needs = {method: summary_class(method).footprint(width, Options(k)) for method in METHODS}
    assert needs["oja"] < needs["svd"] < needs["covariance"]
