"""Names beside their points, placed so that none covers another."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.text import Annotation, Text

from stream_pca.rows.arrays import Floats

_TURNS = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_REACHES = np.array([3, 6, 10, 15, 21, 28, 36, 46, 58, 72, 88, 106, 126, 150, 180])
"""From a point to its name, in points of type. Costs are in the same unit."""
_WAYS = np.tile(np.column_stack([np.cos(_TURNS), np.sin(_TURNS)]), (len(_REACHES), 1))
_STEPS = np.repeat(_REACHES, len(_TURNS))
_NEAR, _COVERING, _TURNING = 6, 60, 7


class Names(Artist):
    """They are placed as the figure is drawn, since only then is the size of the axes known.

    In the order of their adding, each takes the nearest free place. One that finds none is left
    out, and one that is far from its point gets a line to it.
    """

    zorder = -1  # before the names themselves are drawn

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self._ax, self._marks, self._costs = ax, np.empty((0, 2)), np.empty(0)
        self._notes: list[Annotation] = []
        self.set_in_layout(False)
        ax.add_artist(self)

    def add(self, points: Floats, names: Sequence[str], colour: str, size: float) -> None:
        self.avoid(points, _COVERING)
        for point, name in zip(points, names, strict=True):
            note = self._ax.annotate(
                name,
                point,
                (0, 0),
                textcoords="offset points",
                ha="center",
                va="center",
                color=colour,
                fontsize=size,
                bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 0},
                arrowprops={"arrowstyle": "-", "color": colour, "lw": 0.5, "alpha": 0.7},
            )
            note.set_in_layout(False)
            self._notes.append(note)

    def avoid(self, points: Floats, cost: float) -> None:
        """A name would rather move away by `cost` than cover one of these."""
        self._marks = np.vstack([self._marks, points])
        self._costs = np.append(self._costs, np.full(len(points), cost))

    def draw(self, renderer: RendererBase) -> None:
        dot, to_pixels = self._ax.figure.dpi / 72, self._ax.transData.transform
        corner, far_corner = self._ax.bbox.get_points() / dot
        marks, middle = to_pixels(self._marks) / dot, (corner + far_corner) / 2
        centres, halves = np.empty((0, 2)), np.empty((0, 2))
        for note in self._notes:
            note.set_visible(True)
            point = to_pixels(note.xy) / dot
            half = np.array(Text.get_window_extent(note, renderer).size) / dot / 2 + (1.5, 0.5)
            places = point + _WAYS * _STEPS[:, None] + half * np.clip(2 * _WAYS, -1, 1)
            free = ((places - half >= corner) & (places + half <= far_corner)).all(axis=1)
            free &= ~_meets(places, centres, halves + half).any(axis=1)
            outward = (point - middle) / (np.hypot(*(point - middle)) or 1)
            covered = _meets(places, marks, half + 1.5) @ self._costs
            costs = _STEPS + covered - _TURNING * (_WAYS @ outward)
            best = np.where(free, costs, np.inf).argmin()
            note.set_visible(free[best])
            if free[best]:
                note.xyann = tuple(places[best] - point)
                _lead(note, _WAYS[best], shown=_STEPS[best] > _NEAR)
                centres, halves = np.vstack([centres, places[best]]), np.vstack([halves, half])


def _meets(places: Floats, others: Floats, reach: Floats) -> Floats:
    """(places, others): whether they are within reach along both axes."""
    across, up = (abs(places[:, i, None] - others[:, i]) < reach[..., i] for i in (0, 1))
    return np.asarray(across & up)


def _lead(note: Annotation, way: Floats, *, shown: bool) -> None:
    """Its line leaves from the side that faces the point."""
    assert note.arrow_patch and note.arrowprops
    note.arrow_patch.set_visible(shown)
    note.arrowprops["relpos"] = 0.5 - np.clip(2 * way, -1, 1) / 2
