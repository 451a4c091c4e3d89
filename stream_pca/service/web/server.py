"""aiohttp's server, in a thread beside the loop."""

from __future__ import annotations

import asyncio
import logging
import os
import socket
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from stream_pca.errors import StreamPCAError
from stream_pca.service.board import Board
from stream_pca.service.options import HttpOptions
from stream_pca.service.web.api import MOST_BYTES, Api, as_json
from stream_pca.service.web.guard import TOKEN, Guard
from stream_pca.service.web.routes import ROUTES, Route
from stream_pca.service.web.schemas import Nothing, Problem, RefusalError

log = logging.getLogger(__name__)

_OF_METRICS_PORT = ("/health", "/metrics")
"""They tell nothing of the data, so they need no guard."""
_FOR_BROWSERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src blob: data:; connect-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_OF_PICTURES = {"Content-Security-Policy": "default-src data:; style-src 'unsafe-inline'"}
_PARSER_LOG = logging.Logger("stream_pca.http", logging.CRITICAL)
"""aiohttp would log a malformed request, with any token in it. Its sender has had a 400."""


@contextmanager
def serve_all(board: Board, options: HttpOptions, fields: Sequence[str] = ()) -> Iterator[None]:
    """On each port that the options name."""
    api = Api(board, fields)
    with ExitStack() as exits:
        if (port := options.metrics_port) is not None:
            listener = exits.enter_context(_listen(options.metrics_host, port, "--metrics-port"))
            exits.enter_context(_serving(_application(api, _OF_METRICS_PORT, None), listener))
            log.info("metrics are at %smetrics", _url(listener))
        if options.http is not None:
            listener = exits.enter_context(_listen(options.http_host, options.http, "--http"))
            names = options.http_host, *options.names
            guard = Guard(listener.getsockname()[0], names, os.environ.get(TOKEN, ""))
            exits.enter_context(_serving(_application(api, ROUTES, guard), listener))
            log.info("the page is at %s", _url(listener))
        yield


def _listen(host: str, port: int, flag: str) -> socket.socket:
    try:
        found = socket.getaddrinfo(host or None, port, 0, socket.SOCK_STREAM, 0, socket.AI_PASSIVE)
        family, *_, address = min(found, key=lambda each: each[0])  # IPv4, if it has both
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise StreamPCAError(
            f"cannot serve on {host}, port {port}: {cause.partition(' (while')[0]}; "
            f"choose another {flag}, or host"
        ) from error


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"


@contextmanager
def _serving(application: web.Application, listener: socket.socket) -> Iterator[None]:
    runner = web.AppRunner(
        application, access_log=None, logger=_PARSER_LOG, shutdown_timeout=1, read_bufsize=1 << 20
    )
    loop, stopping = asyncio.new_event_loop(), asyncio.Event()

    async def serve() -> None:
        await runner.setup()
        await web.SockSite(runner, listener, backlog=1024).start()
        await stopping.wait()
        await runner.cleanup()

    def work() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as running:
            running.run(serve())

    (thread := threading.Thread(target=work, name="http", daemon=True)).start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(stopping.set)
        thread.join()


def _application(api: Api, paths: Collection[str], guard: Guard | None) -> web.Application:
    application = web.Application(client_max_size=MOST_BYTES)
    for route in (ROUTES[path] for path in paths):
        application.add_routes([web.route(route.method, route.path, _handler(api, route, guard))])

    async def astray(request: web.Request) -> web.Response:
        if request.path in paths:
            method = ROUTES[request.path].method
            return _refusal(RefusalError(405, f"this path takes {method}", {"Allow": method}))
        known = ", ".join(path for path in paths if "." not in path)
        return _refusal(RefusalError(404, f"there is no such path; there are {known}"))

    application.router.add_route("*", "/{rest:.*}", astray)
    return application


def _handler(api: Api, route: Route, guard: Guard | None) -> Callable[[web.Request], Any]:
    usual = route.query()
    headers = _FOR_BROWSERS | (_OF_PICTURES if route.path.endswith(".svg") else {})

    async def handle(request: web.Request) -> web.Response:
        try:
            if guard:
                guard.check(request.headers, route.access)
            asks = route.query is not Nothing and request.query_string
            answer = await route.handler(api, request, _query(request, route) if asks else usual)
        except Exception as error:
            return _refusal(error)
        response = answer if isinstance(answer, web.Response) else as_json(answer)
        if route.method == "GET":
            response.headers.update({**headers, **response.headers})
        return response

    return handle


def _query(request: web.Request, route: Route) -> Any:
    if len(given := dict(request.query)) < len(request.query):
        raise RefusalError(400, "a parameter of the query is given twice")
    try:
        return msgspec.convert(given, route.query, strict=False)
    except msgspec.ValidationError as error:
        raise RefusalError(400, f"the query is wrong: {error}") from None


def _refusal(error: Exception) -> web.Response:
    match error:
        case RefusalError():
            response = as_json(Problem(str(error)), error.status)
            response.headers.update(error.headers or {})
            return response
        case StreamPCAError() | msgspec.DecodeError():
            return as_json(Problem(str(error).encode(errors="backslashreplace").decode()), 400)
        case web.HTTPRequestEntityTooLarge():
            return as_json(Problem(f"a body may have at most {MOST_BYTES >> 20} MiB"), 413)
        case TimeoutError():
            return as_json(Problem("the body took too long to arrive"), 408)
        case web.RequestPayloadError() | HttpProcessingError() | ConnectionError():
            return as_json(Problem("the body is cut short, or is not in its Content-Encoding"), 400)
    log.error("a request failed: %r", error, exc_info=error)
    return as_json(Problem("the server failed; its log has the cause"), 500)
