"""Receiving each response straight into one buffer.

kafka-python reads 4 KiB a call and copies a response six times, which takes about as long as
parsing the JSON in it. This is the only module that reaches into its private names.
"""

from __future__ import annotations

import io
import ssl
from typing import Any

import numpy as np
from kafka import errors

MAX_RESPONSE = 2**28
_WOULD_BLOCK = (BlockingIOError, InterruptedError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class _Frame:
    """A response's bytes, filled from the socket and then read as a file."""

    def __init__(self, size: int) -> None:
        self.unfilled = self._unread = np.empty(size, np.uint8).data

    def read(self, size: int | None = None) -> bytes | memoryview:
        if size is None:
            return self._unread
        head, self._unread = self._unread[:size], self._unread[size:]
        return bytes(head)

    def as_file(self) -> _Frame | io.BytesIO:
        """Some small responses are parsed by seeking."""
        return self if len(self._unread) > 2**16 else io.BytesIO(self._unread)


class _Receiver:
    def __init__(self, socket: Any) -> None:
        self._socket = socket
        self._frame, self._is_length = _Frame(4), True

    def __call__(self) -> tuple[list[Any], Exception | None]:
        """The responses completed by what the socket holds now, or what went wrong."""
        complete: list[Any] = []
        try:
            while count := self._socket.recv_into(self._frame.unfilled):
                self._frame.unfilled = self._frame.unfilled[count:]
                if self._frame.unfilled:
                    continue
                size = int.from_bytes(self._frame.read(4)) if self._is_length else 4
                if not 0 < size <= MAX_RESPONSE:
                    return [], errors.InvalidReceiveError(f"a response of {size:,} bytes")
                if not self._is_length:
                    complete.append(self._frame.as_file())
                self._frame, self._is_length = _Frame(size), not self._is_length
            failure = errors.KafkaConnectionError("socket disconnected")
        except _WOULD_BLOCK:
            failure = None
        except OSError as error:
            failure = errors.KafkaConnectionError(error)
        # A broker hangs up right after refusing a login, and the refusal has to be heard first.
        return complete, None if complete else failure


def is_throttled(manager: Any, node: int | str) -> bool:
    """Whether this broker has asked for a pause, under a quota, that has not yet passed."""
    connection = manager._conns.get(node)
    return connection is not None and "throttle" in connection.paused


def receive_whole_frames(connection: Any) -> None:
    """Have a connection read in this way from the moment it is made."""
    made = connection.connection_made

    def connection_made(transport: Any) -> None:
        made(transport)
        parser = connection.parser
        transport._sock_recv = _Receiver(transport._sock)
        parser.receive_bytes = lambda frames: list(map(parser._process_response, frames))

    vars(connection).setdefault("connection_made", connection_made)
