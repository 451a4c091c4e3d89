"""One episode: each blamed feature's trace, against what was expected of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from stream_pca.errors import StreamPCAError
from stream_pca.monitor.episodes import Episode, moment
from stream_pca.monitor.watching import Monitor
from stream_pca.plot.canvas import BLUE, GREY, INK, RED, labels, new_figure, panel
from stream_pca.plot.time_axis import TimeAxis
from stream_pca.rows.per_row import read_times
from stream_pca.rows.tables import read_table

_LEAST_MARGIN = 120


def rows_around(episode: Episode) -> range:
    """Those that its picture shows."""
    margin = max(_LEAST_MARGIN, episode.rows // 2)
    return range(max(0, episode.start - margin), episode.end + 1 + margin)


def episode(
    monitor: Monitor,
    episode: Episode,
    X: Any,
    *,
    first_row: int = 0,
    times: Any = None,
    columns: Sequence[str] | None = None,
) -> Figure:
    """`X` holds the episode's rows and some around them. The monitor saw its first as `first_row`.

    What is expected follows from the features that are not blamed, and from where each blamed one
    stood shortly before the episode.
    """
    table, wanted = read_table(X, columns), rows_around(episode)
    n_rows = table.rows.shape[0]
    if not first_row <= episode.start < first_row + n_rows:
        raise StreamPCAError(
            f"episode {episode.number} starts at row {episode.start:,}, which is not among the "
            f"{n_rows:,} rows given, from row {first_row:,} on"
        )
    rows = np.arange(max(wanted.start, first_row), min(wanted.stop, first_row + n_rows))
    part = slice(rows[0] - first_row, rows[-1] + 1 - first_row)
    features = [finding.feature for finding in episode.findings]
    seen, expected = monitor.expected(table.rows[part], features, columns=table.names)
    clock = None if times is None else read_times(times, n_rows)[part]
    if clock is not None and episode.start_time:
        _refuse_other_rows(episode, float(clock[episode.start - rows[0]]))
    axis = TimeAxis(rows, clock)
    figure, x = new_figure(9, 0.9 + 2.1 * len(features)), axis.of(rows)
    axes = figure.subplots(len(features), sharex=True, squeeze=False)[:, 0]
    # A fault may have been growing for a while before its first alarm.
    first = max(rows[0], episode.start - _LEAST_MARGIN)
    before = (rows >= first) & (rows < (first + episode.start) / 2)
    for ax, finding, name, values, usual in zip(
        axes, episode.findings, labels(features, 60), seen.T, expected.T, strict=True
    ):
        panel(ax, f"{name} {finding.deed}")
        there = np.isfinite(values)
        offset = np.median((values - usual)[before & there]) if (before & there).any() else 0
        ax.axvspan(*axis.of([episode.start - 0.5, episode.end + 0.5]), color=RED, alpha=0.1)
        ax.plot(x, usual + offset, color=GREY, linewidth=1.2, label="expected")
        dots = "-" if there.all() else "."
        ax.plot(x, values, dots, color=BLUE, linewidth=0.8, markersize=3, label="seen")
        ax.margins(x=0)
    axis.label(axes[-1])
    still = ", and going on" if episode.ongoing else ""
    title = f"Episode {episode.number}: {axis.span(episode)}{still}"
    figure.suptitle(title, x=0.01, ha="left", fontsize=12, color=INK)
    figure.legend(*axes[0].get_legend_handles_labels(), ncols=2, frameon=False, fontsize=9)
    return figure


def _refuse_other_rows(episode: Episode, seconds: float) -> None:
    if (found := moment(seconds)) != episode.start_time:
        raise StreamPCAError(
            f"episode {episode.number} starts at {episode.start_time}, but row {episode.start:,} "
            f"of those given is at {found}; give all that the monitor read, in its order"
        )
