"""The x axis of a monitor's pictures: clock time where the rows have it, and else their number."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from stream_pca.monitor.episodes import Episode
from stream_pca.plot.canvas import as_days, count_along, date_ticks
from stream_pca.rows.arrays import Floats, Indices


class TimeAxis:
    def __init__(self, rows: Indices, times: Floats | None) -> None:
        self._rows, self._days = rows, None
        if times is not None and len(times) > 1 and times[0] < times[-1]:
            ordered = np.maximum.accumulate(times)
            # A few late rows are drawn where they came. A clock that is mostly wrong is no axis.
            if np.isfinite(ordered[-1]) and np.mean(ordered == times) > 0.9:
                self._days = as_days(ordered)

    def of(self, rows: ArrayLike) -> Floats:
        places = np.asarray(rows, float)
        return places if self._days is None else np.interp(places, self._rows, self._days)

    def label(self, ax: Axes, more: str = "") -> None:
        if self._days is None:
            count_along(ax, f"row{more}")
            return
        ax.set_xlabel(f"time (UTC){more}")
        date_ticks(ax.xaxis)

    def span(self, episode: Episode) -> str:
        return (replace(episode, start_time=None) if self._days is None else episode).when
