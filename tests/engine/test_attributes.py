"""Setting an attribute is refused, and neither reading one nor using a copy changes anything."""

from copy import deepcopy
from dataclasses import fields

import numpy as np
import pytest

from stream_pca import StreamingPCA
from stream_pca.options import Options
from stream_pca.summaries import new_summary
from stream_pca.summaries.regression import Regression
from stream_pca.summaries.weights import weigh
from tests.methods.cases import every_method
from tests.reference import make_rows


@pytest.mark.parametrize("name", [*(field.name for field in fields(Options)), "options"])
def test_an_option_cannot_be_set(name):
    pca = StreamingPCA(2)
    with pytest.raises(AttributeError, match=rf"{name} is fixed.*call StreamingPCA\("):
        setattr(pca, name, 4)
    assert pca.options == Options(2)


@pytest.mark.parametrize("name", ["components_", "mean_", "n_components_", "basis"])
def test_a_result_cannot_be_set(name):
    with pytest.raises(AttributeError, match=f"{name} comes from the rows; call partial_fit"):
        setattr(StreamingPCA(2).fit(np.eye(3)), name, 4)


@every_method
def test_reading_the_moments_changes_nothing(method):
    rows, summary = make_rows(0, 50, 6), new_summary(method, 6, Options(2))
    summary.update(rows, weigh(50))
    before = deepcopy(summary.state())
    np.testing.assert_allclose(summary.moments.mean, rows.mean(axis=0))
    np.testing.assert_equal(summary.state(), before)


@every_method
@pytest.mark.parametrize("n_rows", [50, 384])  # with rows pending, and at the end of a block
@pytest.mark.parametrize(
    "change",
    [
        lambda summary: summary.update(make_rows(1, 200, 6), weigh(200)),
        lambda summary: summary.merge(summary.copy()),
        lambda summary: summary.scale(0.5),
        lambda summary: summary.derive(Regression([0], np.ones((6, 1)), np.ones((1, 1)), 2.0)),
        lambda summary: summary.rearrange(np.arange(-1, 6)),
    ],
)
def test_a_change_to_a_copy_leaves_the_summary(method, n_rows, change):
    summary = new_summary(method, 6, Options(2))
    summary.update(make_rows(0, n_rows, 6), weigh(n_rows))
    before = deepcopy(summary.state())
    change(summary.copy())
    np.testing.assert_equal(summary.state(), before)
