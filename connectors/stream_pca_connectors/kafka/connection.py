"""A connection to one broker, which receives each response straight into one buffer.

kafka-python's connection sends the requests, logs in and keeps to quotas. Its own transports read
4 KiB a call and its parser copies a response six times, which takes about as long as parsing the
JSON in it. Its connection manager takes no others, so the socket is opened and read here.
"""

from __future__ import annotations

import io
import socket
import ssl
import struct
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from kafka import errors
from kafka.net import KafkaConnection, KafkaConnectionManager, KafkaNetSocket, KafkaTCPTransport
from kafka.protocol.parser import KafkaProtocol

MAX_RESPONSE = 2**28
SETUP_TIMEOUT = 10.0
_SOCKET_OPTIONS = KafkaConnectionManager.DEFAULT_CONFIG["socket_options"]


class Connection(KafkaConnection):  # type: ignore[misc]
    """Requests may be sent at once, and wait until it is open. Once closed, it stays so."""

    def __init__(self, net: Any, host: str, port: int, settings: Mapping[str, Any]) -> None:
        super().__init__(net, **settings)
        self.config["sasl_login"] = settings.get("sasl_login")
        # Every broker answers version 0 of ApiVersions. Some hang up on one that they do not know.
        self._api_versions_idx = 0
        task = net.call_soon(self._run(host, port, settings.get("ssl_context")))
        self.close_future.add_both(lambda _: net.cancel(task))

    async def _run(self, host: str, port: int, tls: ssl.SSLContext | None) -> None:
        net, deadline = self.net, time.monotonic() + SETUP_TIMEOUT
        try:
            sock = await _connect(net, host, port, deadline)
            if tls:
                tls.sslsocket_class, name = _TlsSocket, host.rstrip(".")
                sock = tls.wrap_socket(sock, server_hostname=name, do_handshake_on_connect=False)
            self.connection_made(_Sender(net, sock, host))
            self.parser = _Parser(client_id=self.config["client_id"])
            if tls:
                await self._when_ready(sock, sock.do_handshake, deadline=deadline)
            net.call_soon(self.initialize(deadline))
            while not self.closed:
                size = int.from_bytes((await self._receive(sock, 4)).read())
                self.data_received(await self._receive(sock, size))
                # A broker hangs up right after refusing a login, which has to be heard first.
                await net.sleep(0)
        except Exception as error:  # the requests that wait must hear of it
            self.close(error)

    async def _receive(self, sock: Any, size: int) -> io.BytesIO:
        if not 0 < size <= MAX_RESPONSE:
            raise errors.InvalidReceiveError(f"a response of {size:,} bytes")
        frame = io.BytesIO(bytes(size))
        unfilled = frame.getbuffer()
        while unfilled:
            if not (count := await self._when_ready(sock, sock.recv_into, unfilled)):
                raise errors.KafkaConnectionError("socket disconnected")
            unfilled = unfilled[count:]
        return frame

    async def _when_ready(
        self, sock: Any, call: Callable[..., Any], *arguments: Any, deadline: float | None = None
    ) -> Any:
        while True:
            try:
                return call(*arguments)
            except (BlockingIOError, ssl.SSLWantReadError):
                await self.net.wait_read(sock, deadline)
            except ssl.SSLWantWriteError:
                await self.net.wait_write(sock, deadline)


async def _connect(net: Any, host: str, port: int, deadline: float) -> Any:
    """kafka-python's `create_connection` leaves the socket of each failed attempt open."""
    opener, cause = KafkaNetSocket(), "DNS Resolution failure"
    for *kind, _, address in opener.dns_lookup(host, port):
        try:
            with ExitStack() as unless_connected:
                sock = unless_connected.enter_context(socket.socket(*kind))
                sock.setblocking(False)
                for option in _SOCKET_OPTIONS:
                    sock.setsockopt(*option)
                await opener.sock_connect(net, sock, address, deadline)
                unless_connected.pop_all()
                return sock
        except (OSError, errors.KafkaConnectionError, errors.KafkaTimeoutError) as error:
            cause = " ".join(map(str, error.args))
    raise errors.KafkaConnectionError(cause)


class _Sender(KafkaTCPTransport):  # type: ignore[misc]
    def resume_reading(self) -> None:
        """The connection reads the socket itself."""


class _TlsSocket(ssl.SSLSocket):
    def send(self, data: Any, flags: int = 0) -> int:
        """Says that it is full as a plain socket does, which is what `_Sender` expects."""
        try:
            return super().send(data, flags)
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            raise BlockingIOError from None


class _Parser(KafkaProtocol):  # type: ignore[misc]
    def receive_bytes(self, frame: io.BytesIO) -> list[tuple[int, Any]]:
        """The response in one whole frame, after its correlation id."""
        try:
            kind = self.in_flight_requests.popleft().get_response_class()
            return [(kind.parse_header(frame).correlation_id, kind.decode(frame))]
        except (IndexError, ValueError, struct.error):
            raise errors.KafkaProtocolError("a response that cannot be decoded") from None
