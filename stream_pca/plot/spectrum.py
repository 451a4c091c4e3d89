"""The scree plot."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from stream_pca.basis.basis import Basis
from stream_pca.basis.scree import Scree
from stream_pca.plot.canvas import (
    BLUE,
    GREY,
    INK,
    SERIES,
    count_along,
    figure_of,
    panel,
    percent_ticks,
)
from stream_pca.plot.model import Model, basis_of
from stream_pca.rows.arrays import Floats

_MOST_BARS = 60
_DROPPED, _TOTAL = "#bcc3cc", SERIES[1]
_HEADROOM = 1.18
"""For the legend."""


def scree(model: Model, *, ax: Axes | None = None) -> Figure:
    """Each component's share of the variance, their running total, and the kept and suggested k.

    A basis knows only the components that it keeps.
    """
    return draw_scree(basis_of(model), model.scree() if hasattr(model, "scree") else None, ax)


def draw_scree(basis: Basis, whole: Scree | None, ax: Axes | None) -> Figure:
    shares = basis.explained_variance_ratio if whole is None else whole.shares
    kept, totals = min(len(basis.components), len(shares)), np.cumsum([0, *shares])
    some = f": the first {len(shares):,} components" if 0 < totals[-1] < 0.9995 else ""
    ax = panel(ax, f"Variance explained{some}")
    _draw_shares(ax, shares, kept)
    _draw_totals(ax, totals[1:])
    marks: list[object] = [Patch(color=BLUE, label=f"kept: {kept:,} ({totals[kept]:.1%})")]
    if whole is not None:
        k, least = whole.suggested, "at least " * whole.at_least
        label = f"suggested: {least}{k:,} ({totals[k]:.1%})" if k else "none stands out from noise"
        marks.append(ax.axvline(k + 0.5, ymax=1 / _HEADROOM, color=INK, lw=1, ls="--", label=label))
    tight: dict[str, Any] = {"borderaxespad": 0, "handlelength": 1.1, "columnspacing": 1}
    size = 9 if figure_of(ax).get_figwidth() > 5 else 7.5
    ax.legend(handles=marks, loc="upper left", ncols=2, frameon=False, fontsize=size, **tight)
    return figure_of(ax)


def _draw_shares(ax: Axes, shares: Floats, kept: int) -> None:
    numbers = np.arange(1, len(shares) + 1)
    if len(shares) <= _MOST_BARS:
        ax.bar(numbers, shares, color=np.where(numbers <= kept, BLUE, _DROPPED), width=0.75)
        count_along(ax, "component")
        ax.set_xlim(0.3, len(shares) + 0.7)
    else:  # on a log scale the first few stay wide, however long the tail
        edges = np.arange(len(shares) + 1) + 0.5
        ax.stairs(shares, edges, fill=True, color=_DROPPED)
        ax.stairs(shares[:kept], edges[: kept + 1], fill=True, color=BLUE)
        ax.set(xscale="log", xlim=(0.7, 1.05 * edges[-1]), xlabel="component (log scale)")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if len(shares) < 1000 else (1, 3)))
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_ylabel("share of the variance")
    percent_ticks(ax, _HEADROOM * (shares[0] or 1))


def _draw_totals(ax: Axes, totals: Floats) -> None:
    """On a scale of their own, since many small shares would be flat beside them."""
    right = ax.twinx()
    dots = ".-" if len(totals) <= _MOST_BARS else "-"
    right.plot(np.arange(1, len(totals) + 1), totals, dots, color=_TOTAL, markersize=5)
    right.set_yticks(np.linspace(0, 1, 6))
    percent_ticks(right, _HEADROOM)
    right.set_ylabel("running total", color=_TOTAL)
    right.tick_params(labelsize=9, color=GREY, labelcolor=_TOTAL)
    right.spines[["top", "left", "bottom"]].set_visible(False)
    right.spines["right"].set_color(GREY)
