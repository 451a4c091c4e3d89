"""The scree plot, and the history."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from stream_pca import StreamingPCA, StreamPCAError, plot
from tests.plot.looking import fits, legend_of


def factors(n_rows, width, rank):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(n_rows, rank)) @ rng.normal(size=(rank, width))
    return signal + 0.3 * rng.normal(size=(n_rows, width))


@pytest.mark.parametrize(("width", "rank"), [(20, 5), (384, 70)])
def test_the_scree_plot_covers_all_and_marks_both_counts(width, rank):
    rows = factors(1500, width, rank)
    variances = np.linalg.eigvalsh(np.cov(rows.T))[::-1]
    totals = variances.cumsum() / variances.sum()
    figure = plot.scree(StreamingPCA(2).fit(rows))
    ax, right = figure.axes
    bars = ax.patches[0].get_data().values if width > 60 else [b.get_height() for b in ax.patches]
    assert_allclose(bars, variances / variances.sum(), rtol=1e-7)
    assert_allclose(right.lines[0].get_ydata(), totals)
    kept, suggested = f"kept: 2 ({totals[1]:.1%})", f"suggested: {rank} ({totals[rank - 1]:.1%})"
    assert legend_of(ax) == [kept, suggested]
    assert ax.lines[0].get_xdata()[0] == rank + 0.5
    assert fits(figure)


def test_the_scree_plot_of_a_basis_says_that_there_are_more():
    ax = plot.scree(StreamingPCA(2).fit(factors(100, 20, 5)).basis).axes[0]
    assert "the first 2" in ax.get_title("left")


def test_the_history_shows_a_turn():
    line = np.linspace(-1, 1, 50)[:, None]
    bases = [
        StreamingPCA().fit(size * line * [np.cos(angle), np.sin(angle), 0]).basis
        for size, angle in ((1, 0), (2, np.pi / 6), (3, np.pi / 2))
    ]
    variances, losses = plot.history(bases).axes
    assert_allclose(variances.lines[0].get_ydata() / line.var(ddof=1), [1, 4, 9])
    assert_allclose(losses.lines[0].get_ydata(), np.sin(np.radians([0, 30, 90])) ** 2, atol=1e-9)
    assert_allclose(losses.lines[1].get_ydata(), np.sin(np.radians([30, 60])) ** 2)
    with pytest.raises(StreamPCAError, match="two snapshots"):
        plot.history(bases[:1])


@pytest.mark.parametrize("k", [1, 2, 3, 8])
def test_near_ties_are_no_change_and_a_new_direction_is(k):
    rng = np.random.default_rng(1)
    deviations = np.array([4, 3, 3, 3, *[0.5] * 16])
    parts = [rng.normal(size=(2000, 20)) * deviations for _ in range(8)]
    parts.append(rng.normal(size=(2000, 20)) * [*deviations[:-1], 7])
    models = [StreamingPCA(k).fit(part) for part in parts]
    *steady, changed = plot.history(models).axes[1].lines[1].get_ydata()
    assert max(steady) < 3 * np.sqrt(2 / 2000)  # the sampling error of a variance
    assert changed > 0.6


def test_what_is_missed_is_exact_with_all_components_and_else_less():
    old, new = factors(300, 6, 2), factors(300, 6, 3)
    before = StreamingPCA().fit(old).basis
    held = (new @ before.components.T).var(axis=0, ddof=1).cumsum()
    pca = StreamingPCA().fit(new)
    exact = (1 - held / pca.explained_variance_.cumsum()).max()
    assert pca.basis.missed_by(before) == pytest.approx(exact)
    assert 0 < pca.with_options(n_components=2).basis.missed_by(before) <= exact
