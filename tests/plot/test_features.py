"""The pictures that name features: the loadings, the correlation circle and the biplot."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from stream_pca import StreamingPCA, plot
from tests.monitor.streams import plant
from tests.plot.looking import arrows_of, fits, readable

LONG = [f"north.boiler_house.unit_{i}.outlet_pressure_kPa" for i in range(60)]


def test_the_circle_shows_correlations():
    rows = np.column_stack([plant(0, 200, 5) * [1, 2, 30, 4, 5], np.ones(200)])
    pca = StreamingPCA(3).fit(rows)
    ax = plot.correlation_circle(pca, components=(3, 1)).axes[0]
    expected = np.corrcoef(rows[:, :5], pca.transform(rows), rowvar=False)[:5, [7, 5]]
    names = readable(ax.texts)
    assert_allclose([names[f"x{i}"].xy for i in range(5)], expected, atol=1e-12)
    assert_allclose(arrows_of(ax), [text.xy for text in names.values()])
    assert "5 of 6 features" in ax.get_title("left")


@pytest.mark.parametrize(
    "options", [{}, {"whiten": True}, {"standardize": True}, {"center": False}]
)
def test_on_the_page_a_row_projects_on_an_arrow_as_its_value(options):
    rng = np.random.default_rng(1)
    rows = (rng.normal(size=(100, 2)) * [9, 1]) @ rng.normal(size=(2, 5))
    pca = StreamingPCA(2, **options).fit(rows)
    ax = plot.biplot(pca, rows).axes[0]
    names = readable(ax.texts)
    assert ax.bbox.count_contains(ax.patches[0].get_window_extent().corners()) == 4  # the circle
    origin = ax.transData.transform((0, 0))
    dots = ax.transData.transform(ax.collections[0].get_offsets().data) - origin
    tips = ax.transData.transform([names[f"x{i}"].xy for i in range(5)]) - origin
    products, values = dots @ tips.T, rows - pca.mean_
    values /= np.linalg.norm(values, axis=0)
    assert_allclose(products / np.linalg.norm(products[:, 0]), values, atol=0.005)


def test_sixty_long_names_are_whole_and_apart():
    rows = plant(2, 500, 60)
    pca = StreamingPCA(4, standardize=True).fit(rows, columns=LONG)
    grid, circle, biplot = plot.loadings(pca), plot.correlation_circle(pca), plot.biplot(pca, rows)
    assert [*readable(grid.axes[0].get_yticklabels())] == LONG
    key = "\n".join(f"{i + 1}  {name}" for i, name in enumerate(LONG))
    assert {*readable(circle.axes[0].texts)} == {key, *map(str, range(1, 61))}
    assert len(readable(biplot.axes[0].texts)) == 21
    assert all(map(fits, (grid, circle, biplot)))


def test_the_tennessee_eastman_plant_has_all_its_names(data):
    names = [f"XMEAS({i})" for i in range(1, 42)] + [f"XMV({i})" for i in range(1, 12)]
    rows = np.loadtxt(data / "tennessee-eastman" / "d00_te.dat.gz")
    pca = StreamingPCA(11, standardize=True).fit(rows, columns=names)
    assert {*readable(plot.correlation_circle(pca).axes[0].texts)} == {*names}


def test_of_many_features_those_in_the_plane_are_named():
    rng = np.random.default_rng(3)
    rows = rng.normal(size=(300, 200))
    rows[:, :20] += 4 * np.repeat(rng.normal(size=(300, 2)), 10, axis=1)
    ax = plot.correlation_circle(StreamingPCA(2).fit(rows)).axes[0]
    assert {*readable(ax.texts)} == {f"x{i}" for i in range(20)}
    assert len(ax.collections[0].get_offsets()) == 180
