"""How a model moved from snapshot to snapshot."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes

from stream_pca import snapshot
from stream_pca.basis.basis import Basis
from stream_pca.errors import NotFittedError, OptionError, SnapshotError
from stream_pca.plot.canvas import BLUE, SERIES, count_along, panel
from stream_pca.plot.model import Model, basis_of
from stream_pca.stored import load_model, single

log = logging.getLogger("stream_pca")

Checkpoint = tuple[float, Basis]
"""The rows learned by then, and the first components."""

_MOST_SNAPSHOTS, _MOST_COMPONENTS = 200, 5


def checkpoints_of(
    models: str | os.PathLike[str] | Iterable[Model], key: str | None = None
) -> list[Checkpoint]:
    if isinstance(models, str | os.PathLike):
        return list(_from_folder(models, key))
    return [(basis.n_samples, _leading(basis, _MOST_COMPONENTS)) for basis in map(basis_of, models)]


def _from_folder(folder: str | os.PathLike[str], key: str | None) -> Iterator[Checkpoint]:
    paths = snapshot.newest_first(folder)
    for path in reversed(paths[:: math.ceil(len(paths) / _MOST_SNAPSHOTS) or 1]):
        try:
            pca = single(load_model(path, key)[0], path)
            yield pca.n_rows_seen_, _leading(pca.basis, _MOST_COMPONENTS)
        except (NotFittedError, FileNotFoundError):  # too early, or just deleted by its writer
            continue
        except OptionError:
            if key is None:  # or else the key came later
                raise
        except SnapshotError as error:
            log.warning("%s; it is left out of the picture", error)


def _leading(basis: Basis, k: int) -> Basis:
    components, variances = basis.components[:k].copy(), basis.explained_variance[:k]
    return replace(
        basis, components=components, explained_variance=variances, rotation=None, filler=None
    )


def _places(ax: Axes, checkpoints: list[Checkpoint]) -> list[float]:
    """Rows learned, unless those do not grow, as the bases of a window do not."""
    rows = [count for count, _ in checkpoints]
    grows = all(a <= b for a, b in pairwise(rows)) and rows[-2] < rows[-1]
    count_along(ax, "rows learned" if grows else "snapshot")
    return rows if grows else [*range(1, len(rows) + 1)]


def draw_variances(ax: Axes, checkpoints: list[Checkpoint]) -> None:
    panel(ax, "Variance of each component")
    variances = np.full((len(checkpoints), _MOST_COMPONENTS), np.nan)
    for row, (_, basis) in zip(variances, checkpoints, strict=True):
        row[: len(basis.components)] = basis.explained_variance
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


def draw_angles(ax: Axes, checkpoints: list[Checkpoint]) -> None:
    k = _distinct(checkpoints[-1][1])
    panel(ax, f"Turning of {'PC1' if k == 1 else f'the span of PC1 to PC{k}'}")
    bases, places = [_leading(basis, k) for _, basis in checkpoints], _places(ax, checkpoints)
    first = np.degrees([basis.angle_to(bases[0]) for basis in bases])
    before = np.degrees([a.angle_to(b) for a, b in pairwise(bases)])
    ax.plot(places, first, ".-", color=BLUE, markersize=4, label="from the first snapshot")
    ax.plot(places[1:], before, ".-", color=SERIES[1], markersize=4, label="from the one before")
    ax.set_ylabel("largest principal angle, degrees")
    ax.set_ylim(0, 1.2 * max(first.max(), before.max(), 0.1))
    ax.legend(loc="upper left", ncols=2, frameon=False, fontsize=9, borderaxespad=0.2)


def _distinct(basis: Basis) -> int:
    """The components above the widest gap. Across a narrow one, a span turns by chance alone."""
    variances = basis.explained_variance[basis.explained_variance > 0]
    if len(variances) == len(basis.components) < _MOST_COMPONENTS and basis.noise_variance > 0:
        variances = np.append(variances, basis.noise_variance)
    return int((variances[:-1] / variances[1:]).argmax()) + 1 if len(variances) > 1 else 1
