"""A run's progress on standard error: a live view on a terminal, and else a line for each tick."""

from __future__ import annotations

import gc
import sys
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

import click

from stream_pca.cli.messages import SIGNALLED, say

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

    from stream_pca.service.progress import Progress
    from stream_pca.service.run import Run

QUICK_SECONDS = 0.2
"""A run that ends sooner is over before a view could be read, and does not pay for Rich."""


def drive(run: Run, *, prints_rows: bool = False) -> None:
    """Finish a run that has been entered, showing its progress.

    A signal is the usual end of a source that has none. Any other source was cut short, so its
    result is not given out as if it were whole.
    """
    if run.endless:  # `main` puts collections off, and each failed connection leaves garbage
        gc.set_threshold(2000)
    live = sys.stderr.isatty() and not (prints_rows and sys.stdout.isatty())
    with ExitStack() as exits:
        run.watchers.append(LiveView(exits) if live else LogLines(run))
        run.glimpses = live and run.solves
        run.finish()
    if run.stop.signal and not run.endless:
        advice = "; the same command resumes" if run.options.snapshots else ""
        say(f"stopped by {run.stop.signal.name} after {run.tracker.progress.rows:,} rows{advice}")
        raise click.exceptions.Exit(SIGNALLED + run.stop.signal)


class LogLines:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._last: tuple[int, ...] | None = None

    def __call__(self, progress: Progress, tick: bool) -> None:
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

    def __call__(self, progress: Progress, tick: bool) -> None:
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

    lines, shares = progress.phrases(), {"done": progress.done, "explained": progress.explained}
    if progress.done is not None:
        lines["done"] = f"{progress.done:.1%} read"
    if progress.snapshot_time is not None:
        lines["snapshot"] = f"snapshot {max(time.time() - progress.snapshot_time, 0):,.0f} s ago"
    table = Table.grid(padding=(0, 2))
    for name, words in lines.items():
        bar = "" if (share := shares.get(name)) is None else ProgressBar(1, share, width=30)
        table.add_row(
            Text(words, "bold red" if name == "alarms" and progress.alarming else ""), bar
        )
    return table
