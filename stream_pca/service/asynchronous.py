"""A run for asyncio: it has a thread of its own, and an async source stays in the caller's loop."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from stream_pca.errors import OptionError
from stream_pca.service.signals import Stop, WaitEndedError

IDLE_SECONDS = 0.1
_END: Any = object()


class Bridge:
    """An async iterable, as an iterable for another thread. None means idle.

    No item is asked for before it is needed, so none is lost, or filled anew while it is in use.
    """

    def __init__(self, items: AsyncIterable[Any]) -> None:
        self._items = items
        self.loop: asyncio.AbstractEventLoop | None = None
        self.stopping = threading.Event()

    def __iter__(self) -> Iterator[Any]:
        if (loop := self.loop) is None:
            raise OptionError("the source is asynchronous, so read the bases with async for")
        items, tasks = aiter(self._items), set()

        async def fetch() -> Any:
            tasks.add(task := asyncio.current_task())
            try:
                return _END if self.stopping.is_set() else await anext(items, _END)
            finally:
                tasks.discard(task)

        def cancel() -> None:
            for task in filter(None, tasks):
                task.cancel()

        while not self.stopping.is_set():
            coming: Future[Any] = asyncio.run_coroutine_threadsafe(fetch(), loop)
            while not wait([coming], IDLE_SECONDS).done:
                if self.stopping.is_set():
                    loop.call_soon_threadsafe(cancel)  # there, so that an item in hand still comes
                else:
                    yield None
            if coming.cancelled():
                if self.stopping.is_set():
                    break
                raise asyncio.CancelledError
            if (item := coming.result()) is not _END:
                yield item
            elif not self.stopping.is_set():
                return
        raise WaitEndedError


async def in_thread(
    bases: Generator[Any, None, None], stop: Stop, source: object
) -> AsyncGenerator[Any, None]:
    """Closing or cancelling it ends the run as a signal would, with a last snapshot."""
    loop, worker = asyncio.get_running_loop(), ThreadPoolExecutor(1, "stream-pca")
    if isinstance(source, Bridge):
        source.loop = loop
    try:
        while (basis := await loop.run_in_executor(worker, next, bases, _END)) is not _END:
            yield basis
    finally:
        stop.request()
        if isinstance(source, Bridge):
            source.stopping.set()
        ending = loop.run_in_executor(worker, list, bases)
        worker.shutdown(wait=False)
        await asyncio.shield(ending)
