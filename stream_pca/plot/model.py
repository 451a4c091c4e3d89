"""Pictures of one basis: the scree plot, the loadings and the scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from stream_pca.basis.attributes import FittedAttributes
from stream_pca.basis.basis import Basis
from stream_pca.errors import OptionError
from stream_pca.plot.canvas import BLUE, GREY, INK, SERIES, count_along, figure_of, labels, panel
from stream_pca.rows.arrays import Floats, to_numpy
from stream_pca.rows.tables import read_table

Model = FittedAttributes | Basis

MOST_POINTS = 20_000
_MOST_BARS, _MOST_GRID_ROWS, _MOST_GRID_COLUMNS, _MOST_PROFILES = 40, 24, 6, 4


def basis_of(model: Model) -> Basis:
    if not isinstance(model, Model):
        raise OptionError(f"expected a StreamingPCA or a Basis, got {type(model).__name__}")
    return model if isinstance(model, Basis) else model.basis


def scree(model: Model, *, ax: Axes | None = None) -> Figure:
    """Each component's share of the variance, and their running total."""
    every = basis_of(model).explained_variance_ratio
    shares = every[:_MOST_BARS]
    some = f": the first {len(shares)} of {len(every):,}" if len(every) > len(shares) else ""
    ax = panel(ax, f"Variance explained{some}")
    numbers, totals = np.arange(1, len(shares) + 1), np.cumsum(shares)
    ax.bar(numbers, shares, color=BLUE, width=0.75, label="each")
    ax.plot(numbers, totals, ".-", color=SERIES[1], label="running total")
    ax.annotate(
        f"{totals[-1]:.1%}",
        (numbers[-1], totals[-1]),
        (0, 6),
        textcoords="offset points",
        ha="center",
        fontsize=9,
    )
    count_along(ax, "component")
    ax.set_xlim(0.3, len(shares) + 0.7)
    ax.set_ylim(0, 1.22 * totals[-1] or 1)
    ax.set_yticks([tick for tick in ax.get_yticks() if tick <= min(1.001, ax.get_ylim()[1])])
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(loc="upper left", ncols=2, frameon=False, fontsize=9, borderaxespad=0.2)
    return figure_of(ax)


def loadings(model: Model, *, ax: Axes | None = None) -> Figure:
    """How the features make up the first components: a grid, or for many features, profiles."""
    basis = basis_of(model)
    live = max(1, int(np.count_nonzero(basis.explained_variance)))
    features: Sequence[str | int] = basis.feature_names or range(len(basis.mean))
    if len(features) <= _MOST_GRID_ROWS:
        ax = panel(ax, "Loadings", (6, max(2.5, 1.2 + 0.24 * len(features))))
        _grid(ax, basis.components[: min(live, _MOST_GRID_COLUMNS)], labels(features))
    else:
        ax = panel(ax, f"Loadings of {len(features):,} features, and the largest", (8, 4.2))
        _profiles(ax, basis.components[: min(live, _MOST_PROFILES)], features)
    return figure_of(ax)


def _grid(ax: Axes, components: Floats, names: list[str]) -> None:
    reach = float(abs(components).max()) or 1.0
    ax.imshow(components.T, cmap="RdBu", vmin=-1.2 * reach, vmax=1.2 * reach, aspect="auto")
    size = 9 if len(names) <= 16 else 7
    for (column, row), value in np.ndenumerate(components):
        ink = "white" if abs(value) > 0.7 * reach else INK
        ax.text(column, row, f"{value:z.2f}", ha="center", va="center", fontsize=size, color=ink)
    ax.set_xticks(range(len(components)), [f"PC{i + 1}" for i in range(len(components))])
    ax.set_yticks(range(len(names)), names, fontsize=size)
    ax.tick_params(length=0)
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


def scores(model: Model, X: Any, *, ax: Axes | None = None) -> Figure:
    """The rows in the plane of the first two components; an even sample of them, if many."""
    basis = basis_of(model)
    points = to_numpy(read_table(basis.transform(X)).rows)[:, :2]
    return scatter(basis, points, len(points), ax)


class Thinning:
    """Keeps the first two scores of every row, then of every second, every fourth, and so on."""

    def __init__(self) -> None:
        self.points: Floats = np.empty((0, 2))
        self.n_rows, self._step = 0, 1

    def add(self, scores: Floats) -> None:
        kept = scores[-self.n_rows % self._step :: self._step, :2]
        self.points = np.vstack((self.points[:, : kept.shape[1]], kept))
        self.n_rows += len(scores)
        while len(self.points) > MOST_POINTS:
            self.points, self._step = self.points[::2], 2 * self._step


def scatter(basis: Basis, points: Floats, n_rows: int, ax: Axes | None) -> Figure:
    """Draw the first scores of some of `n_rows` rows, which are evenly spaced and in order."""
    rows = np.linspace(0, n_rows - 1, len(points))
    shown = np.flatnonzero(np.isfinite(points).all(axis=1))
    if len(shown) > MOST_POINTS:
        shown = shown[np.linspace(0, len(shown) - 1, MOST_POINTS).astype(int)]
    some = f"{len(shown):,} of " if len(shown) < n_rows else ""
    ax = panel(ax, f"Scores of {some}{n_rows:,} rows")
    shares = basis.explained_variance_ratio[:2]
    titles = [f"PC{i + 1} ({share:.1%})" for i, share in enumerate(shares)]
    if basis.rotation is not None:  # the axes have turned, and no longer have those shares
        titles = [f"axis {i + 1}" for i in range(len(shares))]
    size = float(np.clip(12_000 / (len(shown) + 1), 2, 24))
    look: dict[str, Any] = {"s": size, "linewidths": 0, "alpha": 0.8, "rasterized": size < 6}
    if points.shape[1] == 1:
        ax.scatter(rows[shown], points[shown, 0], color=BLUE, **look)
        count_along(ax, "row")
    else:
        dots = ax.scatter(points[shown, 0], points[shown, 1], c=rows[shown], cmap="viridis", **look)
        ax.set_xlabel(titles[0])
        bar = ax.figure.colorbar(dots, ax=ax, label="row", aspect=35, format="{x:,.0f}")
        bar.ax.tick_params(labelsize=8)
    ax.set_ylabel(titles[-1])
    return figure_of(ax)
