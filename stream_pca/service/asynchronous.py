"""A run for asyncio: it has a thread of its own, and an async source stays in the caller's loop."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import Any

from stream_pca.errors import OptionError
from stream_pca.service.signals import SelfStopping, Stop, WaitEndedError

IDLE_SECONDS = 0.1
MOST_AHEAD = 256
"""Records that are fetched before they are needed: waking a thread costs more than learning one."""
_SCALARS = {float, int, str, bool, type(None)}
_END: Any = object()


class Bridge(SelfStopping):
    """An async iterable, as an iterable for another thread. None means idle.

    Only dicts of plain values are read ahead, as copies. Any other item may be filled anew, so the
    next one waits until it has been used. Cancelling `task` ends it after all that it has fetched.
    """

    def __init__(self, items: AsyncIterable[Any]) -> None:
        self._items, self._fetched = items, SimpleQueue[Any]()
        self._wanted = asyncio.Event()
        self.task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self.task = asyncio.create_task(self._fetch())
        self.task.add_done_callback(lambda _: self._fetched.put(_END))

    async def _fetch(self) -> None:
        await self._catch_up()
        async for item in self._items:
            is_plain = type(item) is dict and _SCALARS.issuperset(map(type, item.values()))
            self._fetched.put(item.copy() if is_plain else item)
            if self.task and self.task.cancelling():  # and the source has swallowed that
                return
            if not is_plain or self._fetched.qsize() >= MOST_AHEAD:
                await self._catch_up()

    async def _catch_up(self) -> None:
        """Wait until the reader asks for more than has been fetched."""
        self._wanted.clear()
        self._fetched.put(self._wanted)
        await self._wanted.wait()

    def __iter__(self) -> Iterator[Any]:
        if (task := self.task) is None:
            raise OptionError("the source is asynchronous, so read the bases with async for")
        while (item := self._next()) is not _END:
            if item is self._wanted:
                task.get_loop().call_soon_threadsafe(item.set)
            else:
                yield item
        if task.cancelling():
            raise WaitEndedError
        task.result()

    def _next(self) -> Any:
        try:
            return self._fetched.get(timeout=IDLE_SECONDS)
        except Empty:
            return None


async def in_thread(
    bases: Generator[Any, None, None], stop: Stop, source: object
) -> AsyncGenerator[Any, None]:
    """Closing or cancelling it ends the run as a signal would, with a last snapshot."""
    loop, worker = asyncio.get_running_loop(), ThreadPoolExecutor(1, "stream-pca")
    if isinstance(source, Bridge):
        source.start()
    try:
        while (basis := await loop.run_in_executor(worker, next, bases, _END)) is not _END:
            yield basis
    finally:
        stop.request()
        if isinstance(source, Bridge) and source.task:
            source.task.cancel()
        ending = loop.run_in_executor(worker, list, bases)
        worker.shutdown(wait=False)
        await asyncio.shield(ending)
