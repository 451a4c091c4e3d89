"""Putting off SIGINT and SIGTERM until the model and its source agree."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


class WaitEndedError(BaseException):
    """A signal came while nothing was under way but a wait for rows."""


class SelfStopping:
    """An iterable that raises `WaitEndedError` itself, once it has given out all that it holds."""


class Stop:
    """Remembers the first signal. A second one acts as it would have without us."""

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self._handlers: dict[signal.Signals, Any] = {}
        self._waiting = self._requested = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) is not None:  # None: not Python's, cannot be put back
                    self._handlers[number] = signal.signal(number, self._hear)
        try:
            yield
        finally:
            self._restore()

    def interrupting(self, items: Iterable[T]) -> Iterator[T]:
        """`items`, which may block for ever, with a signal ending the wait."""
        iterator = iter(items)
        while True:
            try:
                self._waiting = True
                if self.signal and not isinstance(items, SelfStopping):
                    raise WaitEndedError
                item = next(iterator)
            except StopIteration:
                return
            finally:
                self._waiting = False
            yield item

    def request(self) -> None:
        """From another thread: stop as if for a signal, but with none to pass on."""
        self._requested, self.signal = True, signal.SIGTERM

    def pass_on(self) -> None:
        """Let the signal that was put off have its usual effect."""
        if self.signal and not self._requested:
            signal.raise_signal(self.signal)

    def _hear(self, number: int, frame: object) -> None:
        self.signal = signal.Signals(number)
        self._restore()
        if self._waiting:
            raise WaitEndedError

    def _restore(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
