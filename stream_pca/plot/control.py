"""The control chart: scores against their limit, with the episodes and their culprits."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from stream_pca.monitor.episodes import Episode, foremost
from stream_pca.monitor.report import Report
from stream_pca.monitor.trace import Trace
from stream_pca.monitor.watching import Monitor
from stream_pca.plot.canvas import BLUE, GREY, INK, RED, count_along, figure_of, labels, panel

_MOST_LABELS = 6
_TALLEST = 1e3
"""Scores are cut off at this multiple of the usual, or one spike would flatten all the others."""


def control_chart(
    monitor: Monitor, reports: Report | Iterable[Report], *, ax: Axes | None = None
) -> Figure:
    """The rows of what `monitor.update` returned, once or many times."""
    trace = Trace()
    for report in [reports] if isinstance(reports, Report) else reports:
        trace.add(report)
    return draw_chart(trace, monitor.episodes, ax)


def draw_chart(trace: Trace, episodes: Sequence[Episode], ax: Axes | None = None) -> Figure:
    ax = panel(ax, "Control chart", (10, 4))
    count_along(ax, "row" if trace.step == 1 else f"row (the highest score of each {trace.step:,})")
    ax.set_ylabel("score")
    rows, limits, scored = trace.rows, trace.limits, trace.scores > 0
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
    ax.set_xlim(rows[0], max(rows[-1], rows[0] + 1))
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    ax.yaxis.set_minor_formatter(NullFormatter())
    inside = [e for e in episodes if e.end >= rows[0] and e.start <= rows[-1] + trace.step]
    marked = foremost(_bridged(inside), usual, _MOST_LABELS)
    tiers = _mark(ax, sorted(marked, key=lambda e: e.start))
    ax.set_ylim(low, high * (high / low) ** (0.05 + 0.17 * tiers))
    where: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
    ax.legend(ncols=4, frameon=False, fontsize=9, markerscale=2.5, **where)
    return figure_of(ax)


def _bridged(episodes: list[Episode]) -> list[Episode]:
    """A fault that dips under the limit for a moment gets one label."""
    joined = episodes[:1]
    for episode in episodes[1:]:
        last = joined[-1]
        near = episode.start - last.end <= 2 + min(50, (last.rows + episode.rows) / 10)
        if near and episode.culprit == last.culprit:
            joined[-1] = replace(last, end=episode.end, peak=max(last.peak, episode.peak))
        else:
            joined.append(episode)
    return joined


def _mark(ax: Axes, episodes: list[Episode]) -> int:
    """Shade and label the episodes, in tiers so that no labels meet. Returns how many tiers."""
    left, right = ax.get_xlim()
    letter = 0.075 / (0.9 * ax.get_position().width * figure_of(ax).get_figwidth())
    ends: list[float] = []
    for episode, name in zip(episodes, labels([e.culprit for e in episodes], 72), strict=True):
        ax.axvspan(episode.start - 0.5, episode.end + 0.5, color=RED, alpha=0.13, linewidth=0.8)
        span = f"rows {episode.start:,} to {episode.end:,}"
        span = f"row {episode.start:,}" if episode.rows == 1 else span
        width = letter * max(len(name), len(span))
        middle = ((episode.start + episode.end) / 2 - left) / (right - left)
        middle = min(max(middle, width / 2), 1 - width / 2)
        tier = next((i for i, end in enumerate(ends) if end < middle - width / 2), len(ends))
        ends[tier : tier + 1] = [middle + width / 2]
        for text, drop, look in ((name, 0, (RED, "bold", 9)), (span, 11, (INK, "normal", 8))):
            ax.annotate(
                text,
                (middle, 1),
                (0, -4 - drop - 26 * tier),
                xycoords="axes fraction",
                textcoords="offset points",
                ha="center",
                va="top",
                color=look[0],
                fontweight=look[1],
                fontsize=look[2],
            ).set_in_layout(False)
    return len(ends)
