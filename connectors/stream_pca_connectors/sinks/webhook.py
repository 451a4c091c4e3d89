"""Posting each row as JSON, from an outbox, so that a receiver that is down holds nothing up."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections import deque
from contextlib import suppress
from itertools import chain
from typing import Any

import aiohttp
import msgspec
import polars as pl
from xxhash import xxh32_hexdigest
from yarl import URL

from stream_pca_connectors.options import CallError
from stream_pca_connectors.protocol import Batch, Sink, SourceError
from stream_pca_connectors.tables.json_lines import json_lines

log = logging.getLogger(__name__)

MOST_WAITING = 100_000
TIMEOUT, FIRST_PAUSE, LONGEST_PAUSE, LONGEST_RETRY_AFTER = 10.0, 0.25, 30.0, 600.0
PATIENCE, HASTE = 30.0, 2.0
"""Seconds with no delivery after which a wait is given up; and at the end of a run, where a
snapshot will keep the rows."""
_OF_ONE_ROW = (400, 409, 413, 422)
"""A receiver that refuses this row may take the next."""


class WebhookSink(Sink):
    """Rows go out in order, one a request. A row's `id` is also its `Idempotency-Key`.

    Rows whose ids agree up to a hyphen are of one subject. If the receiver refuses a row, that
    subject is set aside and tried again later, so that it holds up no other.

    A row leaves the outbox once it has had a 2xx. The outbox is the sink's position, so that if
    it is `resumable`, a restart goes on with it. The URL's path may be secret, and is not shown.
    """

    def __init__(self, url: str, *, resumable: bool) -> None:
        try:
            self._url = URL(url, encoded=url.isascii() and " " not in url)  # a signature is kept
            self._where = f"the webhook at {self._url.origin()}"
        except ValueError:
            raise CallError("the webhook's URL lacks a host, or has a bad port") from None
        self._resumable, self._fault = resumable, ""
        self._outbox: deque[str] = deque()
        self._refused: dict[str, list[str]] = {}
        self._waiting = 0
        self._changed = threading.Condition()
        self._loop = asyncio.new_event_loop()
        self._wakeup = asyncio.Event()
        self._task = self._loop.create_task(self._deliver())
        self._thread = threading.Thread(target=self._work, name="webhook", daemon=True)
        self._thread.start()

    def name(self) -> str:
        """Whatever its URL, so that rows that wait follow it to a corrected one."""
        return "a webhook"

    def tag(self) -> str:
        """Too short to give the URL away."""
        return xxh32_hexdigest(str(self._url.with_user(None)).encode())

    def write(self, rows: pl.DataFrame, origin: Batch | None = None) -> None:
        if not self._wait(MOST_WAITING, PATIENCE):
            raise SourceError(f"{self.waiting():,} records wait for {self._where}: {self._fault}")
        self._add([line.decode() for line in json_lines(rows).splitlines()])

    def seek(self, position: Any) -> None:
        self._add(position or [])

    def position(self) -> list[str]:
        with self._changed:
            return [*chain(*self._refused.values(), self._outbox)]

    def waiting(self) -> int:
        return self._waiting

    def drain(self) -> None:
        self._wait(0, HASTE if self._resumable else PATIENCE)

    def _add(self, bodies: list[str]) -> None:
        with self._changed:
            self._outbox += bodies
            self._waiting += len(bodies)
        self._loop.call_soon_threadsafe(self._wakeup.set)

    def _wait(self, most: int, seconds: float) -> bool:
        """Until so few rows are left, or the receiver has taken none for long."""
        with self._changed:
            while self._waiting > most:
                self._loop.call_soon_threadsafe(self._wakeup.set)
                if not self._changed.wait(seconds):
                    return False
        return True

    def close(self, *, failed: bool = False) -> None:
        if failed and not self._resumable:
            self._wait(0, HASTE)
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()
        if not self._waiting:
            return
        cause = f"{self._waiting:,} records have not reached {self._where}"
        if self._resumable:
            log.warning("%s. The same command, run again, goes on trying", cause)
            return
        for body in self.position():
            log.warning("undelivered: %s", body)
        if not failed:
            raise SourceError(f"{cause}: {self._fault}. With --snapshots they would be kept")

    def _work(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(asyncio.wait([self._task]))

    async def _deliver(self) -> None:
        timeout, pause = aiohttp.ClientTimeout(TIMEOUT), FIRST_PAUSE
        async with aiohttp.ClientSession(timeout=timeout, trust_env=True) as session:
            while True:
                self._wakeup.clear()
                asked = await self._send_outbox(session)
                if not self._waiting:
                    pause = FIRST_PAUSE
                    await self._wakeup.wait()
                    continue
                await asyncio.sleep(max(asked, FIRST_PAUSE))
                with suppress(TimeoutError):  # a new row is worth a try at once
                    await asyncio.wait_for(self._wakeup.wait(), pause - FIRST_PAUSE)
                pause = min(2 * pause, LONGEST_PAUSE)
                with self._changed:
                    self._outbox, self._refused = deque(self.position()), {}

    async def _send_outbox(self, session: aiohttp.ClientSession) -> float:
        """Until it is empty, or the receiver fails. Returns the pause that it asked for."""
        while self._outbox:
            mark = msgspec.json.decode(body := self._outbox[0]).get("id", "")
            if (subject := mark.partition("-")[0] or body) in self._refused:
                fault = self._fault
            else:
                fault, status, asked = await self._post(session, body, mark)
                if fault and status not in _OF_ONE_ROW:
                    self._tell(fault)
                    return asked
            with self._changed:
                self._outbox.popleft()
                if fault:
                    self._refused.setdefault(subject, []).append(body)
                else:
                    self._waiting -= 1
                    self._changed.notify_all()
            self._tell(fault)
        return 0

    async def _post(
        self, session: aiohttp.ClientSession, body: str, mark: str
    ) -> tuple[str, int, float]:
        """(why it failed, if it did; the status; the seconds to wait that were asked for)"""
        headers = {"Content-Type": "application/json"}
        if mark:
            headers["Idempotency-Key"] = mark
        try:  # a redirect would be followed with a GET, which delivers nothing
            async with session.post(
                self._url, data=body.encode(), headers=headers, allow_redirects=False
            ) as answer:
                status, after = answer.status, answer.headers.get("Retry-After", "")
        except TimeoutError:
            return f"it did not answer in {TIMEOUT:g} s", 0, 0
        except aiohttp.ClientConnectorError as error:
            return str(error.os_error.strerror or error.os_error), 0, 0
        except Exception as error:  # whose text may hold the URL
            return f"the request failed ({type(error).__name__})", 0, 0
        asked = min(float(after), LONGEST_RETRY_AFTER) if after.isdecimal() else 0
        return "" if 200 <= status < 300 else f"it answered {status}", status, asked

    def _tell(self, fault: str) -> None:
        if fault and fault != self._fault:
            log.warning("cannot deliver to %s: %s. Trying until it can", self._where, fault)
        elif not fault and self._fault and not self._waiting:
            log.warning("%s has had all its records", self._where)
        self._fault = fault or (self._fault if self._waiting else "")
