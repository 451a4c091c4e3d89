"""All the pictures of a model on one sheet."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from stream_pca.errors import StreamPCAError
from stream_pca.estimator import load
from stream_pca.plot.canvas import new_figure
from stream_pca.plot.model import Model, basis_of, loadings, scores, scree
from stream_pca.plot.over_time import Checkpoint, checkpoints_of, draw_angles, draw_variances

Panel = Callable[..., object]
"""Draws on its keyword argument `ax`."""


def overview(model: Model | str | os.PathLike[str], X: Any = None) -> Figure:
    """The scree plot and the loadings; the scores of `X`; and for a folder, its history."""
    checkpoints: list[Checkpoint] = []
    if isinstance(model, str | os.PathLike):
        checkpoints = checkpoints_of(model) if Path(model).is_dir() else []
        model = load(model)
    basis = basis_of(model)
    panels: list[Panel] = [partial(scree, basis), partial(loadings, basis)]
    if X is not None:
        panels.append(partial(scores, basis, X))
    return sheet(panels + history_panels(checkpoints))


def history(models: str | os.PathLike[str] | Iterable[Model]) -> Figure:
    """The variances and the turning of the subspace, over a folder of snapshots or some bases."""
    return sheet(history_panels(checkpoints_of(models), required=True))


def history_panels(checkpoints: list[Checkpoint], *, required: bool = False) -> list[Panel]:
    if len(checkpoints) > 1:
        return [partial(draw, checkpoints=checkpoints) for draw in (draw_variances, draw_angles)]
    if required:
        raise StreamPCAError(
            "a history takes a folder of two snapshots or more, or as many bases; "
            "fit with --snapshots DIR --every ROWS --keep N"
        )
    return []


def sheet(panels: Sequence[Panel]) -> Figure:
    """Up to three panels side by side, or more in two rows."""
    split = len(panels) if len(panels) <= 3 else len(panels) - 2
    rows = [row for row in (panels[:split], panels[split:]) if row]
    figure = new_figure(max(7.0, 5.6 * split), 4.4 * len(rows))
    # Subfigures, so that long names in one row do not squeeze the other.
    for part, row in zip(figure.subfigures(len(rows), squeeze=False)[:, 0], rows, strict=True):
        for ax, draw in zip(part.subplots(1, len(row), squeeze=False)[0], row, strict=True):
            draw(ax=ax)
    return figure
