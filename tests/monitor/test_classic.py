"""The textbook limits, against their formulas and against Gaussian rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from stream_pca import OptionError, StreamingPCA
from stream_pca.monitor import spe_limit, t2_contributions, t2_limit
from tests.monitor.streams import plant


@pytest.mark.parametrize("rate", [0.05, 0.001])
def test_the_limits_are_those_of_the_formulas(rate):
    rows, n, k = plant(0, 80, 12), 80, 3
    pca = StreamingPCA(k, standardize=True).fit(rows)
    t2 = k * (n - 1) * (n + 1) / (n * (n - k)) * stats.f.isf(rate, k, n - k)
    left = np.linalg.eigvalsh(np.corrcoef(rows.T))[:-k]
    a, b, c = ((left**power).sum() for power in (1, 2, 3))
    h = 1 - 2 * a * c / (3 * b**2)
    q = a * (stats.norm.isf(rate) * np.sqrt(2 * b) * h / a + 1 + b * h * (h - 1) / a**2) ** (1 / h)
    assert (t2_limit(pca, rate), spe_limit(pca, rate)) == pytest.approx((t2, q))


@pytest.mark.parametrize("method", ["covariance", "svd"])
def test_gaussian_rows_exceed_them_as_often_as_asked(method):
    rows = plant(1, 45_000, 40)
    rows /= rows.std(axis=0)
    pca = StreamingPCA(8, method=method).fit(rows[:5000])
    assert 0.04 < np.mean(pca.basis.t2(rows[5000:]) > t2_limit(pca, 0.05)) < 0.06
    assert 0.035 < np.mean(pca.basis.spe(rows[5000:]) > spe_limit(pca, 0.05)) < 0.065


def test_the_contributions_add_up_to_t2():
    rows = pd.DataFrame(plant(2, 200, 6), columns=[*"abcdef"])
    pca = StreamingPCA(3, standardize=True, align="rotate").fit(rows)
    parts = t2_contributions(pca, rows)
    values, vectors = (part[..., -3:] for part in np.linalg.eigh(rows.corr()))
    standard = ((rows - rows.mean()) / rows.std()).to_numpy()
    np.testing.assert_allclose(parts, (standard @ (vectors / values**0.5) @ vectors.T) ** 2)
    np.testing.assert_allclose(parts.sum(axis=1), np.ravel(pca.basis.t2(rows)))
    assert [*parts] == [*"abcdef"]
    assert t2_contributions(pca, rows.to_numpy()[0]).shape == (6,)


def test_with_nothing_left_out_and_with_a_wrong_rate():
    pca = StreamingPCA().fit(plant(3, 50, 4))
    with pytest.raises(OptionError, match="smaller n_components"):
        spe_limit(pca)
    with pytest.raises(OptionError, match="false_alarm_rate"):
        t2_limit(pca, 95)
