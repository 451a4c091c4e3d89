"""What all pictures share: their look, safe labels, and saving."""

from __future__ import annotations

import io
import logging
import os
import threading
import warnings
from collections import Counter
from collections.abc import Sequence
from datetime import UTC
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from matplotlib import dates, rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from stream_pca.errors import OptionError
from stream_pca.monitor.episodes import name_of
from stream_pca.rows.arrays import Floats
from stream_pca_connectors.atomic import atomic_write
from stream_pca_connectors.wording import shortened

log = logging.getLogger("stream_pca")

Size = tuple[float, float]
"""Width and height, in inches."""

USUAL: Size = (5.8, 4.4)
BLUE, RED, INK, GREY = "#2b6ca3", "#d1382f", "#222222", "#8a8f98"
SERIES = (BLUE, "#e08a1e", "#3a9a6b", "#8e5bb5", "#8c6d4f", "#d46fa5")
_DOTS_AN_INCH = 130
_DATES: Any = dates  # it has no annotations
_SETTINGS = threading.Lock()
"""Those of matplotlib and of `warnings` are shared by all threads."""


class Picture(Figure):
    """A figure that a notebook shows even where pyplot has never been used."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def new_figure(width: float, height: float) -> Figure:
    return Picture(figsize=(width, height), layout="constrained")


def panel(ax: Axes | None, title: str, size: Size = USUAL) -> Axes:
    """The given axes, or those of a new figure, in the common look."""
    ax = ax or new_figure(*size).add_subplot()
    ax.set_title(title, loc="left", fontsize=11, fontweight="bold", color=INK)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(which="both", labelsize=9, color=GREY)
    return ax


def figure_of(ax: Axes) -> Figure:
    figure: Figure = ax.figure.figure  # the axes may be in a subfigure
    return figure


def count_along(ax: Axes, label: str) -> None:
    """Whole numbers along the x axis."""
    ax.set_xlabel(label)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def as_days(seconds: Floats) -> Floats:
    """From seconds since the epoch to matplotlib's dates."""
    return np.asarray(_DATES.date2num(np.datetime64(0, "s")) + seconds / 86_400)


def date_ticks(axis: Axis) -> None:
    axis.set_major_locator(locator := _DATES.AutoDateLocator(UTC))
    axis.set_major_formatter(_DATES.ConciseDateFormatter(locator, UTC))


def percent_ticks(ax: Axes, top: float) -> None:
    """A y axis of shares. Any room above 100% has no ticks."""
    ax.set_ylim(0, top)
    ax.set_yticks([tick for tick in ax.get_yticks() if tick <= min(1.001, top)])
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")


def labels(features: Sequence[str | int], longest: int = 28) -> list[str]:
    r"""Short, distinct labels that matplotlib shows as they are. A number is a bare column.

    >>> print(*labels(["$x$", 3, "north.boiler_house.feed_pump.outlet_pressure"]))
    \$x\$ x3 north.boiler_…utlet_pressure
    """
    names = [_blanked(name_of(name)) for name in features]
    short = {name: shortened(name, longest) for name in names}
    taken = Counter(short.values())
    for name, label in short.items():
        if taken[label] > 1:  # keep the part in which it differs from its likes
            likes = [other for other in short if shortened(other, longest) == label]
            start = max(1, len(os.path.commonprefix(likes)) - 8)  # noqa: RUF071 - not paths
            short[name] = "…" + shortened(name[start:], longest)
    return [short[name].replace("$", r"\$") for name in names]


def _blanked(name: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in name)


def picture_format(path: Path) -> str:
    if (kind := path.suffix.lower().removeprefix(".")) not in ("png", "svg", "pdf"):
        raise OptionError(f"cannot tell a picture format from {path}; use .png, .svg or .pdf")
    return kind


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write a PNG, SVG or PDF file, which appears whole or not at all."""
    kind = picture_format(Path(path))
    with atomic_write(path) as file:
        write(figure, file, kind)


def write(figure: Figure, file: BinaryIO, kind: str) -> None:
    # In SVG, text stays text: it can be searched, and the viewer finds fonts for any script.
    text_as_text = rc_context({"svg.fonttype": "none"})
    with _SETTINGS, text_as_text, warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        figure.savefig(file, format=kind, dpi=_DOTS_AN_INCH)
    others = [warning for warning in raised if "missing from" not in str(warning.message)]
    if len(others) < len(raised) and kind != "svg":
        log.warning("the font lacks some letters of the names; an .svg picture shows them all")
    for warning in others:
        warnings.warn(warning.message, stacklevel=2)
