"""How a model moved from snapshot to snapshot."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from stream_pca import snapshot
from stream_pca.basis.basis import Basis
from stream_pca.errors import NotFittedError, OptionError, SnapshotError
from stream_pca.estimator import StreamingPCA
from stream_pca.plot.canvas import BLUE, SERIES, count_along, panel, percent_ticks
from stream_pca.plot.model import Model, basis_of
from stream_pca.rows.arrays import Floats
from stream_pca.stored import load_model, single

log = logging.getLogger("stream_pca")

_MOST_SNAPSHOTS, _MOST_COMPONENTS = 200, 5


class Checkpoint(NamedTuple):
    rows: float
    variances: Floats
    missed_by_first: float
    missed_by_last: float


def checkpoints_of(
    models: str | os.PathLike[str] | Iterable[Model], key: str | None = None, **changes: Any
) -> list[Checkpoint]:
    """It holds a few bases at a time, however many there are."""
    if isinstance(models, str | os.PathLike):
        models = _from_folder(models, key, changes)
    checkpoints: list[Checkpoint] = []
    first = last = None
    for model in models:
        basis, deeper = basis_of(model), _deeper(model)
        first, variances = first or basis, basis.explained_variance[:_MOST_COMPONENTS]
        rows = model.n_rows_seen_ if isinstance(model, StreamingPCA) else basis.n_samples
        missed = deeper.missed_by(first), deeper.missed_by(last or basis)
        checkpoints.append(Checkpoint(rows, variances, *missed))
        last = basis
    return checkpoints


def _deeper(model: Model) -> Basis:
    """A few components alone cannot tell a change from a tie with the next. A summary has more."""
    basis = basis_of(model)
    k, width = basis.components.shape
    if isinstance(model, StreamingPCA) and basis.method == "covariance" and k < _MOST_COMPONENTS:
        return model.with_options(n_components=min(width, 2 * _MOST_COMPONENTS)).basis
    return basis


def _from_folder(
    folder: str | os.PathLike[str], key: str | None, changes: dict[str, Any]
) -> Iterator[StreamingPCA]:
    paths = snapshot.newest_first(folder)
    for path in reversed(paths[:: math.ceil(len(paths) / _MOST_SNAPSHOTS) or 1]):
        try:
            pca = single(load_model(path, key, **changes)[0], path)
            _ = pca.basis  # raises if there is none yet
            yield pca
        except (NotFittedError, FileNotFoundError):  # too early, or just deleted by its writer
            continue
        except OptionError:
            if key is None:  # or else the key came later
                raise
        except SnapshotError as error:
            log.warning("%s; it is left out of the picture", error)


def _places(ax: Axes, checkpoints: list[Checkpoint]) -> list[float]:
    """Rows learned, unless those do not grow, as the bases of a window do not."""
    rows = [point.rows for point in checkpoints]
    # A run that ends on a tick saves the same rows twice.
    grows = all(a <= b for a, b in pairwise(rows)) and min(rows[-3:]) < rows[-1]
    count_along(ax, "rows learned" if grows else "snapshot")
    return rows if grows else [*range(1, len(rows) + 1)]


def draw_variances(checkpoints: list[Checkpoint], ax: Axes) -> None:
    panel(ax, "Variance of each component")
    variances = np.full((len(checkpoints), _MOST_COMPONENTS), np.nan)
    for row, point in zip(variances, checkpoints, strict=True):
        row[: len(point.variances)] = point.variances
    places = _places(ax, checkpoints)
    for i, line in enumerate(variances.T):
        if i == 0 or (line > 0).any():
            ax.plot(places, line, ".-", color=SERIES[i], markersize=4, label=f"PC{i + 1}")
    positive = variances[variances > 0]
    if len(positive) and positive.max() > 100 * positive.min():
        ax.set_yscale("log", nonpositive="mask")
    else:
        ax.set_ylim(bottom=0)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)


def draw_losses(checkpoints: list[Checkpoint], ax: Axes) -> None:
    panel(ax, "Variance that older components miss")
    places = _places(ax, checkpoints)
    first = [point.missed_by_first for point in checkpoints]
    last = [point.missed_by_last for point in checkpoints[1:]]
    ax.plot(places, first, ".-", color=BLUE, markersize=4, label="the first snapshot's")
    ax.plot(places[1:], last, ".-", color=SERIES[1], markersize=4, label="those of the one before")
    ax.set_ylabel("share of the leading components' variance")
    # A scale that followed the lines all the way down would make chance look like change.
    percent_ticks(ax, 1.2 * max(*first, *last, 0.25))
    ax.legend(loc="upper left", ncols=2, frameon=False, fontsize=9, borderaxespad=0.2)
