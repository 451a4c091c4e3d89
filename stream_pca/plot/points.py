"""The scores: a dot for each row."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stream_pca.plot.canvas import BLUE, INK, Size, count_along, figure_of, labels, panel
from stream_pca.plot.colours import draw_dots
from stream_pca.plot.model import Components, Model, Plane
from stream_pca.plot.naming import Names
from stream_pca.plot.sample import MOST_NAMED_ROWS, Sample
from stream_pca_connectors.tables.series import as_text

_FARTHEST_NAMED, _MOST_AVOIDED = 25, 500


def scores(
    model: Model,
    X: Any,
    *,
    color: Any = None,
    label: Any = None,
    components: Components = None,
    ax: Axes | None = None,
) -> Figure:
    """The rows on two components; an even sample of them, if many.

    `color` and `label` each name a column of `X`, or give a value for each row. A small table's
    rows are labelled by their names, unless `label` is False.
    """
    return draw_scores(Sample.of(Plane(model, components), X, color, label), ax)


def size_of(sample: Sample) -> Size:
    return (6.4, 4.4) if sample.labels is None else (9, 7)


def draw_scores(sample: Sample, ax: Axes | None = None) -> Figure:
    ax = panel(ax, f"Scores of {counted(sample)}", size_of(sample))
    draw_rows(ax, sample, Names(ax), in_order=sample.labels is None)
    return figure_of(ax)


def counted(sample: Sample) -> str:
    some = f"{len(sample.rows):,} of " * (len(sample.rows) < sample.n_rows)
    return f"{some}{sample.n_rows:,} row{'s' * (sample.n_rows != 1)}"


def draw_rows(ax: Axes, sample: Sample, names: Names, *, in_order: bool = False) -> None:
    """With no column to colour them, they are plain, or coloured `in_order` of their coming."""
    points, rows, plane = sample.points, sample.rows, sample.plane
    if len(plane.titles) == 1:
        points, in_order = np.column_stack([rows["row"], points[:, 0]]), False
        count_along(ax, "row")
        ax.set_ylabel(plane.titles[0])
    else:
        plane.draw_axes(ax)
    size = float(np.clip(12_000 / (len(points) + 1), 2, 24))
    look: dict[str, Any] = {"s": size, "linewidths": 0, "alpha": 0.8, "rasterized": size < 6}
    if "color" in rows.columns:
        draw_dots(ax, points, rows["color"].rename(sample.color or ""), sample.gaps, look)
    elif in_order:
        draw_dots(ax, points, rows["row"], sample.gaps, look)
    else:
        ax.scatter(*points.T, color=BLUE, **look)
    if len(points) <= _MOST_AVOIDED:
        names.avoid(points, 10)
    if sample.labels is not None and len(points):
        ax.margins(0.09)
        texts = as_text(sample.labels).to_list()
        distances = plane.distances(sample.points - sample.points.mean(0))
        most = MOST_NAMED_ROWS if len(points) <= MOST_NAMED_ROWS else _FARTHEST_NAMED
        named = [row for row in np.argsort(-distances).tolist() if texts[row]][:most]
        if len(points) > MOST_NAMED_ROWS:
            x, y = points[named].T
            ax.scatter(x, y, s=size + 14, facecolors="none", edgecolors=INK, linewidths=0.5)
        names.add(points[named], labels([texts[row] for row in named], 22), INK, 7.5)
