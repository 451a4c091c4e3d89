"""Several pictures of a model on one sheet."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from stream_pca.errors import OptionError, StreamPCAError
from stream_pca.estimator import load
from stream_pca.plot import arrows, points, weights
from stream_pca.plot.canvas import USUAL, Size, new_figure
from stream_pca.plot.model import Components, Model, Plane, basis_of
from stream_pca.plot.over_time import Checkpoint, checkpoints_of, draw_losses, draw_variances
from stream_pca.plot.sample import Sample
from stream_pca.plot.spectrum import scree


class Panel(NamedTuple):
    draw: Callable[..., object]
    """On its keyword argument `ax`."""
    size: Size = USUAL


def overview(
    model: Model | str | os.PathLike[str],
    X: Any = None,
    *,
    color: Any = None,
    label: Any = None,
    components: Components = None,
) -> Figure:
    """The scree plot and the loadings; the `scores` of `X`; and for a folder, its history."""
    if X is None and any(given is not None for given in (color, label, components)):
        raise OptionError("color, label and components are for the scores; pass the rows as X")
    checkpoints: list[Checkpoint] = []
    if isinstance(model, str | os.PathLike):
        checkpoints = checkpoints_of(model) if Path(model).is_dir() else []
        model = load(model)
    sample = (
        Sample(Plane(model)) if X is None else Sample.of(Plane(model, components), X, color, label)
    )
    kinds = ["scree", "loadings", *["scores"] * (X is not None)]
    return sheet(model_panels(kinds, model, sample) + history_panels(checkpoints))


def history(models: str | os.PathLike[str] | Iterable[Model]) -> Figure:
    """The variances, and what older components miss, over a folder of snapshots or some bases."""
    return sheet(history_panels(checkpoints_of(models), required=True))


def model_panels(kinds: Iterable[str], model: Model, sample: Sample) -> list[Panel]:
    basis, plane = basis_of(model), sample.plane
    panels = {
        "scree": Panel(partial(scree, model)),
        "loadings": Panel(partial(weights.loadings, basis), weights.size_of(basis)),
        "scores": Panel(partial(points.draw_scores, sample), points.size_of(sample)),
        "biplot": Panel(partial(arrows.draw_biplot, sample), arrows.biplot_size(plane)),
        "circle": Panel(partial(arrows.draw_circle, plane), arrows.circle_size(plane)),
    }
    return [panel for kind, panel in panels.items() if kind in kinds]


def history_panels(checkpoints: list[Checkpoint], *, required: bool = False) -> list[Panel]:
    if len(checkpoints) > 1:
        return [Panel(partial(draw, checkpoints)) for draw in (draw_variances, draw_losses)]
    if required:
        raise StreamPCAError(
            "a history takes a folder of two snapshots or more, or as many bases; "
            "fit with --snapshots DIR --every ROWS --keep N"
        )
    return []


def sheet(panels: Sequence[Panel]) -> Figure:
    """In columns, each of which takes the next panels that fit under its first."""
    height = max(panel.size[1] for panel in panels)
    n_small = sum(panel.size[1] <= USUAL[1] for panel in panels)
    if n_small > 3 or 1 < n_small < len(panels):  # small ones go two to a column
        height = max(height, 2 * USUAL[1])
    columns: list[list[Panel]] = []
    for panel in panels:
        roomy = (c for c in columns if sum(p.size[1] for p in [*c, panel]) <= height)
        if (column := next(roomy, None)) is None:
            columns.append(column := [])
        column.append(panel)
    widths = [max(panel.size[0] for panel in column) for column in columns]
    figure = new_figure(sum(widths), height)
    # Subfigures, so that long names in one panel do not squeeze another.
    parts = figure.subfigures(1, len(columns), squeeze=False, width_ratios=widths)[0]
    for part, column in zip(parts, columns, strict=True):
        heights = [panel.size[1] for panel in column]
        if sum(heights) < 0.65 * height:  # too little to be stretched
            heights.append(height - sum(heights))
        cells = part.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        for cell, panel in zip(cells, column, strict=False):
            panel.draw(ax=cell.add_subplot())
    return figure
