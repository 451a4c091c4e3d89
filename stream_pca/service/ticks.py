"""When the next snapshot is due, and when there is time for other work."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import timedelta

from stream_pca.errors import OptionError
from stream_pca.options import parse_span

DEFAULT_EVERY = "30s"
IDLE_SECONDS = 30.0
"""Ticks by rows come early once the source has been silent this long, so no row waits for ever."""


class Ticks:
    """Ticks after a time (`"30s"`, a timedelta) or after a number of rows."""

    def __init__(self, every: str | int | timedelta = DEFAULT_EVERY) -> None:
        span = parse_span(every, "every")
        if isinstance(span, float):
            raise OptionError(f"every must be a whole number of rows, or a time; got {every!r}")
        self._rows = span if isinstance(span, int) else None
        self._seconds = span.total_seconds() if isinstance(span, timedelta) else IDLE_SECONDS
        self.restart()

    def restart(self) -> None:
        self._counted = 0
        self._since = time.monotonic()

    def room(self) -> int | None:
        """How many rows may be read before the next tick."""
        return None if self._rows is None else self._rows - self._counted

    def due_after(self, rows: int) -> bool:
        now = time.monotonic()
        self._counted += rows
        if self._rows is not None and rows:
            self._since = now
            return self._counted >= self._rows
        return now - self._since >= self._seconds


class Budget:
    """Keeps side work, such as drawing, to a small share of the time."""

    def __init__(self) -> None:
        self._began = self._took = 0.0

    def spend(self, work: Callable[[], None], *, behind: bool = False) -> None:
        """A twentieth or, while the run is `behind`, a hundredth."""
        if (now := time.monotonic()) >= self._began + self._took * (100 if behind else 20):
            work()
            self._began, self._took = now, time.monotonic() - now
