"""The loadings: how the features make up the first components."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stream_pca.basis.basis import Basis
from stream_pca.plot.canvas import GREY, INK, SERIES, Size, count_along, figure_of, labels, panel
from stream_pca.plot.model import LONGEST_NAME, MOST_NAMED_FEATURES, Model, basis_of, room_for_names
from stream_pca.rows.arrays import Floats

_MOST_GRID_COLUMNS, _MOST_PROFILES = 6, 4


def loadings(model: Model, *, ax: Axes | None = None) -> Figure:
    """A grid with a line for each feature, or for very many features, profiles."""
    basis = basis_of(model)
    live = max(1, int(np.count_nonzero(basis.explained_variance)))
    features: Sequence[str | int] = basis.feature_names or range(len(basis.mean))
    if len(features) <= MOST_NAMED_FEATURES:
        ax = panel(ax, "Loadings", size_of(basis))
        _grid(ax, basis.components[: min(live, _MOST_GRID_COLUMNS)], labels(features, LONGEST_NAME))
    else:
        ax = panel(ax, f"Loadings of {len(features):,} features, and the largest", size_of(basis))
        _profiles(ax, basis.components[: min(live, _MOST_PROFILES)], features)
    return figure_of(ax)


def size_of(basis: Basis) -> Size:
    """The grid grows with its lines and names, so that their letters need not shrink."""
    n_features = len(basis.mean)
    if n_features > MOST_NAMED_FEATURES:
        return 8, 4.4
    return 5 + room_for_names(basis), max(0.8 + 0.15 * n_features, min(4.4, 1.2 + 0.3 * n_features))


def _grid(ax: Axes, components: Floats, names: list[str]) -> None:
    reach = np.quantile(abs(components), 0.99) or 1.0  # one lone feature would leave the rest pale
    ax.imshow(components.T, cmap="RdBu", vmin=-1.2 * reach, vmax=1.2 * reach, aspect="auto")
    size = 9 if len(names) <= 16 else 8
    for (column, row), value in np.ndenumerate(components):
        ink = "white" if abs(value) > 0.7 * reach else INK
        ax.text(column, row, f"{value:z.2f}", ha="center", va="center", fontsize=size, color=ink)
    ax.set_xticks(range(len(components)), [f"PC{i + 1}" for i in range(len(components))])
    ax.set_yticks(range(len(names)), names, fontsize=size)
    ax.tick_params(length=0, labeltop=True, labelbottom=len(names) > 24)
    ax.spines[:].set_visible(False)


def _profiles(ax: Axes, components: Floats, features: Sequence[str | int]) -> None:
    places, captions = np.arange(len(features)), []
    for row, (weights, colour) in enumerate(zip(components, SERIES, strict=False)):
        heights = -row + 0.45 * weights / (abs(weights).max() or 1.0)
        ax.axhline(-row, color=GREY, linewidth=0.5)
        thin = min(2.5, max(0.4, 150 / len(places)))
        ax.vlines(places, -row, heights, color=colour, lw=thin, rasterized=len(places) > 1000)
        top = np.argsort(-abs(weights), kind="stable")[:3]
        ax.plot(top, heights[top], ".", color=INK, markersize=4)
        captions.append("\n".join(_caption(weights, features, place) for place in top.tolist()))
    rows = -np.arange(len(components))
    ax.set_yticks(rows, [f"PC{i + 1}" for i in range(len(components))])
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    largest = ax.secondary_yaxis("right")
    largest.set_yticks(rows, captions, fontsize=8)
    largest.tick_params(length=0)
    largest.spines[:].set_visible(False)
    count_along(ax, "feature, by position")


def _caption(weights: Floats, features: Sequence[str | int], place: int) -> str:
    """With its position, since a shortened name may fit many features."""
    where = "" if features[place] == place else f" (at {place:,})"
    return f"{weights[place]:+.2f}  {labels([features[place]], 32)[0]}{where}"
