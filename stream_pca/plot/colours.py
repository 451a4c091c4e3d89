"""Dots coloured by a column: categories get a legend, and numbers and dates a colour bar."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

import numpy as np
import polars as pl
from matplotlib import color_sequences
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from stream_pca.plot.canvas import INK, as_days, date_ticks, labels
from stream_pca.rows.arrays import Floats
from stream_pca_connectors.cells import DATE, GapCodes
from stream_pca_connectors.selection import is_clock, like_epochs
from stream_pca_connectors.tables.series import as_text, to_numbers, to_times
from stream_pca_connectors.times import epoch_seconds

_SHADES: Any = color_sequences["tab20"]
_PALETTE = [rgb for rgb in _SHADES[::2] + _SHADES[1::2] if min(rgb) < max(rgb)]
"""The dark ones first, and no grey."""
_OTHER = (0.75, 0.75, 0.75)
_MOST_CODES = 10
"""So few whole numbers are taken for the codes of classes."""


def draw_dots(
    ax: Axes, points: Floats, cells: pl.Series, gaps: GapCodes, look: dict[str, Any]
) -> None:
    """The name of `cells` heads the key. A row that has no value is a small cross."""
    numbers, are_times = _measured(cells, gaps)
    if numbers is None:
        texts = as_text(cells).to_list()
        there = np.array([bool(t) and t.strip().lower() not in gaps.words for t in texts], bool)
        values = np.array(texts, object)[there]
    else:
        there = np.isfinite(numbers)
        values = numbers[there]
    title, key = labels([cells.name])[0], []
    if numbers is None or not (are_times or _are_amounts(values)):
        key = _by_category(ax, points[there], values.tolist(), look)
    elif len(values):
        _by_amount(ax, points[there], values, title, are_times, look)
    if not there.all():
        x, y = points[~there].T
        cross: dict[str, Any] = look | {"linewidths": 0.5, "s": 0.6 * look["s"]}
        ax.scatter(x, y, marker="x", color=INK, zorder=0.5, **cross)
        key.append(Line2D([], [], color=INK, marker="x", ls="", markersize=4, label="missing"))
    if len(key) > (not there.all()):
        beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "title": title}
        ax.legend(handles=key, frameon=False, fontsize=8, labelspacing=0.3, **beside)
    elif key:  # the colour bar is beside the axes
        ax.legend(handles=key, loc="lower right", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)


def _measured(cells: pl.Series, gaps: GapCodes) -> tuple[Floats | None, bool]:
    """(the numbers, if the cells are or spell them; whether those are seconds since the epoch)"""
    first = cells.drop_nulls().first()
    if cells.dtype in (pl.Date, pl.Datetime) or (isinstance(first, str) and DATE.match(first)):
        seconds, fault = to_times(cells, ".", gaps)
        if fault is None:
            return seconds, True
    if cells.dtype == pl.Duration:
        return to_times(cells, ".", gaps)[0], False
    for decimal in ".," if cells.dtype.is_numeric() or cells.dtype == pl.String else "":
        numbers, fault = to_numbers(cells.cast(pl.String), decimal, gaps)
        if fault is None:
            numbers = gaps.blank(numbers[:, None], [cells.name])[:, 0]
            known = numbers[np.isfinite(numbers)].tolist()
            are_times = like_epochs(known) and is_clock(cells.name, known)
            return epoch_seconds(numbers) if are_times else numbers, are_times
    return None, False


def _are_amounts(values: Floats) -> bool:
    return bool((values % 1).any()) or len(np.unique(values)) > _MOST_CODES


def _by_category(ax: Axes, points: Floats, values: list[Any], look: dict[str, Any]) -> list[Line2D]:
    """The commonest have a colour each, and the others share one."""
    counts = Counter(values)
    named = sorted((value for value, _ in counts.most_common(len(_PALETTE))), key=_naturally)
    colours = dict(zip(named, _PALETTE, strict=False))
    # Shuffled, or in a sorted table the last category would cover the rest.
    order = np.random.default_rng(0).permutation(len(values)).tolist()
    order.sort(key=lambda row: values[row] in colours)
    x, y = points[order].T
    ax.scatter(x, y, c=[colours.get(values[row], _OTHER) for row in order], **look)
    names = labels([value if isinstance(value, str) else f"{value:.0f}" for value in named], 24)
    key = [*zip(names, _PALETTE, strict=False)]
    if len(counts) > len(named):
        key.append((f"{len(counts) - len(named):,} more", _OTHER))
    return [Line2D([], [], color=ink, marker="o", ls="", ms=5, label=name) for name, ink in key]


def _naturally(value: str | float) -> str | float:
    """So that pump 2 comes before pump 10."""
    return re.sub(r"\d+", lambda run: run[0].zfill(20), value) if isinstance(value, str) else value


def _by_amount(
    ax: Axes, points: Floats, values: Floats, title: str, are_times: bool, look: dict[str, Any]
) -> None:
    if are_times:
        values = as_days(values)
    # The scale ends near the bulk of the values, or one wild value would leave the rest one colour.
    low, high = np.quantile(values, [0.01, 0.99], method="inverted_cdf")
    reach = (high - low) / 2 or np.inf
    low, high = (end(values[abs(values - values.clip(low, high)) <= reach]) for end in (min, max))
    beyond = ("neither", "min", "max", "both")[(low > values.min()) + 2 * (high < values.max())]
    dots = ax.scatter(
        points[:, 0], points[:, 1], c=values, cmap="viridis", vmin=low, vmax=high, **look
    )
    bar = ax.figure.colorbar(dots, ax=ax, label=title, aspect=35, pad=0.02, extend=beyond)
    bar.ax.tick_params(labelsize=8)
    if are_times:
        date_ticks(bar.ax.yaxis)
        bar.ax.yaxis.get_offset_text().set_fontsize(8)
    elif 1e4 < max(-low, high) < 1e12 and high - low > 100:
        bar.ax.yaxis.set_major_formatter("{x:,.0f}")
