"""The features as arrows: alone in the correlation circle, or over the rows in a biplot."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from stream_pca.basis.loadings import cosines
from stream_pca.errors import OptionError
from stream_pca.plot.canvas import BLUE, GREY, INK, Size, figure_of, labels, panel
from stream_pca.plot.model import (
    LONGEST_NAME,
    MOST_NAMED_FEATURES,
    Components,
    Model,
    Plane,
    room_for_names,
)
from stream_pca.plot.naming import Names
from stream_pca.plot.points import counted, draw_rows
from stream_pca.plot.sample import Sample
from stream_pca.rows.arrays import Floats

_MOST_ARROWS = 20
"""Over the rows, or of more features than can be named."""
_MOST_LETTERS = 480
"""Of all the names among the arrows."""
_OVER_ROWS = "#9c1f18"


def correlation_circle(
    model: Model, *, components: Components = None, ax: Axes | None = None
) -> Figure:
    """Each feature's correlations with two components. One on the circle lies wholly in them."""
    return draw_circle(Plane(model, components), ax)


def biplot(
    model: Model,
    X: Any,
    *,
    color: Any = None,
    label: Any = None,
    components: Components = None,
    ax: Axes | None = None,
) -> Figure:
    """The picture of `scores`, with the correlation circle laid over it."""
    return draw_biplot(Sample.of(Plane(model, components), X, color, label), ax)


def circle_size(plane: Plane) -> Size:
    many = _MOST_ARROWS < len(plane.basis.mean) <= MOST_NAMED_FEATURES
    return (9 if many else 6.5) + room_for_names(plane.basis), 8.8 if many else 5.6


def biplot_size(plane: Plane) -> Size:
    return 8.2 + room_for_names(plane.basis), 7


def draw_circle(plane: Plane, ax: Axes | None = None) -> Figure:
    tips = _tips(plane)
    shown = _longest(tips, len(tips) if len(tips) <= MOST_NAMED_FEATURES else _MOST_ARROWS)
    ax = panel(ax, f"Correlation circle{_some(shown, tips)}", circle_size(plane))
    plane.draw_axes(ax)
    x, y = np.delete(tips, shown, axis=0).T
    ax.scatter(x, y, s=5, color=GREY, alpha=0.5, linewidths=0, rasterized=len(x) > 1000)
    ax.set(xticks=np.linspace(-1, 1, 5), yticks=np.linspace(-1, 1, 5))
    names = Names(ax)
    _draw_arrows(ax, tips[shown], np.ones(2), names, BLUE)
    names.add(tips[shown], _texts(ax, plane, shown), INK, 9 if len(shown) < _MOST_ARROWS else 8)
    return figure_of(ax)


def draw_biplot(sample: Sample, ax: Axes | None = None) -> Figure:
    """A standard deviation is as long on one axis as on the other.

    So a row's projection on an arrow is in proportion to its value of that feature, as far as the
    two components tell it (Gabriel, 1971).
    """
    plane, tips = sample.plane, _tips(sample.plane)
    shown = _longest(tips, _MOST_ARROWS)
    ax = panel(ax, f"Biplot of {counted(sample)}{_some(shown, tips)}", biplot_size(plane))
    distances = plane.distances(sample.points)
    reach = np.quantile(distances, 0.98) if distances.any() else 2.5
    # The longest arrow reaches as far as the rows do, unless the circle would then dwarf them.
    radii, names = plane.deviations * reach / max(np.hypot(*tips[shown[0]]), 0.7), Names(ax)
    _draw_arrows(ax, tips[shown], radii, names, _OVER_ROWS)
    names.add(tips[shown] * radii, _texts(ax, plane, shown), _OVER_ROWS, 9)
    draw_rows(ax, sample, names)
    return figure_of(ax)


def _tips(plane: Plane) -> Floats:
    """(features, 2); NaN for a constant feature."""
    if np.count_nonzero(plane.basis.explained_variance) < 2:
        raise OptionError(
            "a biplot or a correlation circle takes two components that have variance; "
            f"this has {' and '.join(plane.titles)}"
        )
    return cosines(plane.basis).T


def _longest(tips: Floats, most: int) -> list[int]:
    """The features that the plane shows best."""
    lengths = np.hypot(*tips.T)
    order = np.argsort(-lengths, kind="stable")[:most].tolist()  # NaN comes last
    return [place for place in order if np.isfinite(lengths[place])]


def _texts(ax: Axes, plane: Plane, shown: list[int]) -> list[str]:
    """For the tips. Names that would crowd them give way to numbers, and stand in a key."""
    texts = labels([plane.basis.features.labels[place] for place in shown], LONGEST_NAME)
    if sum(map(len, texts)) <= _MOST_LETTERS:
        return texts
    key = "\n".join(
        f"{place + 1}  {text}" for place, text in sorted(zip(shown, texts, strict=True))
    )
    ax.text(1.02, 0, key, transform=ax.transAxes, va="bottom", size=7.5, linespacing=1.15)
    return [f"{place + 1}" for place in shown]


def _some(shown: list[int], tips: Floats) -> str:
    return f", with {len(shown)} of {len(tips):,} features" * (len(shown) < len(tips))


def _draw_arrows(ax: Axes, tips: Floats, radii: Floats, names: Names, ink: str) -> None:
    """`radii` are the lengths of a correlation of 1 along each axis, which are drawn alike."""
    ends = tips * radii
    ax.add_artist(Ellipse((0, 0), *2 * radii, fill=False, color=GREY, lw=0.7, in_layout=False))
    head = {"arrowstyle": "-|>,head_length=0.45,head_width=0.16", "shrinkA": 0, "shrinkB": 0}
    look = {"color": ink, "lw": 0.9, "alpha": 0.9 if len(ends) <= _MOST_ARROWS else 0.55}
    for end in ends:
        ax.annotate("", end, (0, 0), arrowprops=head | look, zorder=2).set_in_layout(False)
    ax.update_datalim([-1.02 * radii, 1.02 * radii, *1.15 * ends])
    ax.set_aspect(radii[0] / radii[1], adjustable="datalim")
    ax.autoscale_view()
    names.avoid(np.concatenate([share * ends for share in np.linspace(0.15, 0.95, 12)]), 5)
