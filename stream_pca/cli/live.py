"""Progress on standard error: a live view on a terminal, and a line for each tick elsewhere."""

from __future__ import annotations

import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from stream_pca.cli.messages import say

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

    from stream_pca.service.progress import Progress
    from stream_pca.service.run import Run

QUICK_SECONDS = 0.2
"""A run that ends sooner is over before a view could be read, and does not pay for Rich."""


class LogLines:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._last: tuple[int, ...] | None = None

    def __call__(self, progress: Progress, *, tick: bool) -> None:
        counts = progress.rows, progress.skipped_rows, progress.set_aside
        if tick and counts != self._last and (self._run.solves or not self._run.ended):
            self._last = counts
            say(f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} {progress.line()}")


class LiveView:
    def __init__(self, exits: ExitStack) -> None:
        self._exits = exits
        self._live: Live | None = None
        self._began = time.monotonic()
        self._drawn = 0.0

    def __call__(self, progress: Progress, *, tick: bool) -> None:
        now = time.monotonic()
        if now - max(self._began, self._drawn) < QUICK_SECONDS:
            return
        if self._live is None:
            from rich.console import Console
            from rich.live import Live

            console = Console(stderr=True)
            view = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
            self._live = self._exits.enter_context(view)
        self._live.update(_panel(progress), refresh=True)
        # Drawing is most of what an idle follower does.
        self._drawn = now if progress.rate else now + 0.7


def _panel(progress: Progress) -> RenderableType:
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim")

    def add_share(label: str, share: float, note: str = "") -> None:
        cells = Table.grid(padding=(0, 1))
        cells.add_row(ProgressBar(1, share, width=30), f"{share:.1%}{note}")
        table.add_row(label, cells)

    table.add_row("rows", f"{progress.rows:,}")
    table.add_row("rate", f"{progress.rate:,.0f} rows/s")
    if progress.n_keys is not None:
        table.add_row("keys", f"{progress.n_keys:,}{progress.of_keys}")
    if progress.done is not None:
        add_share("read", progress.done)
    if progress.lag is not None:
        table.add_row("lag", f"{progress.lag:,} messages")
    if progress.skipped_rows:
        table.add_row("skipped", f"{progress.skipped_rows:,} incomplete rows")
    if progress.outliers:
        table.add_row("left out", f"{progress.outliers:,} wild rows")
    if progress.age:
        table.add_row("age", f"{progress.age:,} rows since the last complete one")
    if progress.set_aside:
        table.add_row("set aside", f"{progress.set_aside:,} bad messages")
    if progress.late:
        table.add_row("late", f"{progress.late:,} readings")
    if progress.explained is not None:
        add_share("explained", progress.explained, f" with k = {progress.components:,}")
    if progress.drift is not None:
        table.add_row("latest rows", Text(progress.of_drift))
    if progress.alarms is not None:
        now = "  [bold red]in alarm now[/]" if progress.alarming else ""
        table.add_row("alarms", f"{progress.alarms:,}{now}")
    if progress.snapshot_time is not None:
        table.add_row("snapshot", f"{max(time.time() - progress.snapshot_time, 0):,.0f} s ago")
    return table
