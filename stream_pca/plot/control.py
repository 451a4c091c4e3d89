"""The control chart: scores against their limit, with the episodes and their culprits."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from stream_pca.monitor.drift import Drift
from stream_pca.monitor.episodes import Episode, foremost
from stream_pca.monitor.report import Report
from stream_pca.monitor.trace import Trace
from stream_pca.monitor.watching import Monitor
from stream_pca.plot.canvas import BLUE, GREY, INK, RED, SERIES, figure_of, labels, panel
from stream_pca.plot.time_axis import TimeAxis

_MOST_LABELS, _NARROW = 6, 6.0
_TALLEST = 1e3
"""Scores are cut off at this multiple of the usual, or one spike would flatten all the others."""


def control_chart(
    monitor: Monitor, reports: Report | Iterable[Report], *, ax: Axes | None = None
) -> Figure:
    """The rows of what `monitor.update` returned, once or many times."""
    trace = Trace()
    for report in [reports] if isinstance(reports, Report) else reports:
        trace.add(report)
    return draw_chart(trace, monitor.episodes, monitor.drifts, ax)


def draw_chart(
    trace: Trace, episodes: Iterable[Episode], drifts: Iterable[Drift], ax: Axes | None = None
) -> Figure:
    ax = panel(ax, "Control chart", (10, 4))
    axis = TimeAxis(trace.rows, trace.times)
    axis.label(ax, "" if trace.step == 1 else f", the highest score of each {trace.step:,} rows")
    ax.set_ylabel("score")
    rows, limits, scored = axis.of(trace.rows), trace.limits, trace.scores > 0
    if not scored.any():
        ax.text(0.5, 0.5, "no row has been scored yet", ha="center", transform=ax.transAxes)
        return figure_of(ax)
    warming = np.isinf(limits)
    judged = scored & ~warming if (scored & ~warming).any() else scored
    usual = np.median(trace.scores[judged] if warming.all() else limits[~warming])
    low = max(np.quantile(trace.scores[judged], 0.005) / 1.15, usual / 100)
    high = min(max(trace.scores[judged].max(), 1.5 * usual), _TALLEST * usual)
    low = min(low, usual / 1.5)
    if (peak := trace.scores.max()) > _TALLEST * usual:
        ax.set_ylabel(f"score (cut off; the highest is {peak:.2g})")
    shown = np.where(scored, np.minimum(trace.scores, high), np.nan)
    alarmed = trace.scores > limits
    if warming.any():
        band: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "label": "warm-up"}
        ax.fill_between(rows, 0, 1, where=warming.tolist(), color=GREY, alpha=0.16, lw=0, **band)
    ax.plot(rows, shown, color=BLUE, linewidth=0.6, label="score")
    ax.plot(rows, np.where(warming, np.nan, limits), color=INK, linewidth=1, label="limit")
    ax.plot(rows[alarmed], shown[alarmed], ".", color=RED, markersize=2.5, label="alarm")
    ax.set_yscale("log")
    ax.set_xlim(rows[0], rows[-1] if len(rows) > 1 else None)
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    ax.yaxis.set_minor_formatter(NullFormatter())
    first, last = trace.rows[0], trace.rows[-1] + trace.step
    within = [e for e in episodes if e.end >= first and e.start <= last]
    if narrow := figure_of(ax).get_figwidth() < _NARROW:  # the legend needs a line of its own
        panel(ax, "Control chart\n")
    marked = foremost(within, 1 if narrow else _MOST_LABELS)
    tiers = _mark(ax, axis, sorted(marked, key=lambda e: e.start))
    if drifts := [drift for drift in drifts if first <= drift.row <= last]:
        _mark_drifts(ax, axis, drifts)
    ax.set_ylim(low, high * (high / low) ** (0.05 + 0.26 * tiers))
    where: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
    ax.legend(ncols=5, frameon=False, fontsize=9, markerscale=1.8, **where)
    return figure_of(ax)


def _mark(ax: Axes, axis: TimeAxis, episodes: list[Episode]) -> int:
    """Shade and label the episodes, in tiers so that no labels meet. Returns how many tiers."""
    left, right = ax.get_xlim()
    letter = 0.075 / (0.9 * ax.get_position().width * figure_of(ax).get_figwidth())
    ends: list[float] = []
    for episode, name in zip(episodes, labels([e.culprit for e in episodes], 72), strict=True):
        first, last = axis.of([episode.start - 0.5, episode.end + 0.5])
        ax.axvspan(first, last, color=RED, alpha=0.13, linewidth=0.8)
        notes = [text for text in (episode.findings[0].deed, axis.span(episode)) if text]
        width = letter * max(len(name), *(0.85 * len(note) for note in notes))
        middle = ((first + last) / 2 - left) / (right - left)
        middle = min(max(middle, width / 2), 1 - width / 2)
        tier = next((i for i, end in enumerate(ends) if end < middle - width / 2), len(ends))
        ends[tier : tier + 1] = [middle + width / 2]
        lines = (name, 4, RED, "bold", 9), ("\n".join(notes), 15, INK, "normal", 8)
        for text, drop, ink, weight, size in lines:
            note = ax.annotate(
                text, (middle, 1), (0, -drop - 35 * tier), "axes fraction", "offset points"
            )
            note.set(ha="center", va="top", color=ink, weight=weight, size=size, in_layout=False)
    return len(ends)


def _mark_drifts(ax: Axes, axis: TimeAxis, drifts: list[Drift]) -> None:
    """A mark at the foot for each, named where there is room."""
    foot, (left, right), taken = ax.get_xaxis_transform(), ax.get_xlim(), -np.inf
    places = axis.of([drift.row for drift in drifts])
    look: dict[str, Any] = {"color": SERIES[1], "transform": foot}
    ax.plot(places, np.full(len(places), 0.015), "^", markersize=4, label="drift", **look)
    for place, drift, name in zip(places, drifts, labels([d.feature for d in drifts]), strict=True):
        if place > taken:
            taken = place + (right - left) / 70
            text = f"{name} {drift.direction}"
            paper = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 1}
            note = ax.text(
                place, 0.045, text, rotation=90, ha="center", fontsize=7, bbox=paper, **look
            )
            note.set_in_layout(False)
