"""What each path answers. All comes from the board, so nothing here waits for the learning."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import Future
from importlib.resources import files
from typing import Any

import msgspec
import numpy as np
from aiohttp import web
from aiohttp.web import Request, Response
from prometheus_client.exposition import choose_encoder

from stream_pca.export import joined, objects
from stream_pca.jobs.view import View
from stream_pca.monitor.episodes import Episode, name_of
from stream_pca.service.board import PROBLEMS, Acceptance, Board
from stream_pca.service.web import schemas, scoring
from stream_pca.service.web.guard import Access
from stream_pca.service.web.metrics import registry_of
from stream_pca.service.web.pictures import Pictures
from stream_pca.service.web.routes import JSON, ROUTES, Route, description
from stream_pca.service.web.schemas import Drawing, Listing, Nothing, OfKey, Records, RefusalError
from stream_pca.service.web.scoring import part_of
from stream_pca_connectors.keys import key_text
from stream_pca_connectors.wording import quoted

MOST_BYTES, MOST_CELLS = 16 << 20, 1 << 25
"""Of a body, and of its rows once each has a cell for every feature."""
SMALL_BYTES, LARGE_AT_ONCE = 1 << 18, 4
"""A larger body is scored in a thread, so that it holds up no other request."""
WAIT_SECONDS = 30.0
"""For a body to arrive, and for the loop to take a new normal."""
SVG = "image/svg+xml"
_PAGE = files(__package__) / "page"


class Api:
    """`fields` name the values of the topic's messages, if those are arrays."""

    def __init__(self, board: Board, fields: Sequence[str] = ()) -> None:
        self._board, self._metrics = board, registry_of(board.tracker)
        self._scoring, self._pictures = scoring.Scoring(fields), Pictures(board.tracker)
        self._large = asyncio.Semaphore(LARGE_AT_ONCE)

    def _view(self, *, results: bool = True) -> View:
        if (view := self._board.view) is None:
            raise RefusalError(503, "; ".join(self._board.problems().values()))
        if results and (objection := self._board.objection):
            raise RefusalError(503, objection)
        return view

    @Route("GET", "/health", schemas.Health, access=Access.ANYONE)
    async def health(self, request: Request, query: Nothing) -> Response:
        """Whether it is working.

        503 while it starts, the source is unreachable, snapshots fail or the loop is stuck.
        """
        problems = [PROBLEMS[name] for name in self._board.problems()]
        return as_json(schemas.Health(not problems, problems), 503 if problems else 200)

    @Route("GET", "/metrics", "text/plain")
    async def metrics(self, request: Request, query: Nothing) -> Response:
        """Prometheus metrics."""
        encode, kind = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self._metrics), headers={"Content-Type": kind})

    @Route("GET", "/status", schemas.Status, Listing)
    async def status(self, request: Request, query: Listing) -> schemas.Status:
        """Counts, rate, lag and problems; and the keys, the worst first."""
        board, view, keys = self._board, self._board.view, None
        if view and (key := _key(query)) is not None:
            part_of(view, key, solved=False)
        if view and view.keyed:
            keys = await asyncio.to_thread(_standings, view, key, query.limit)
        problems = board.problems()
        return schemas.Status(
            **vars(board.tracker.progress),
            healthy=not problems,
            problems=problems,
            time=time.time(),
            monitors=bool(view and view.monitors),
            open_episodes=len(view.ongoing) if view else 0,
            keys=keys,
        )

    @Route("GET", "/model", dict[str, Any], OfKey)
    async def model(self, request: Request, query: OfKey) -> Response:
        """The current result, as `--json` prints it."""
        body = await asyncio.to_thread(_result, self._view(), _key(query))
        return web.Response(body=body, content_type=JSON)

    @Route("GET", "/episodes", schemas.Episodes, Listing)
    async def episodes(self, request: Request, query: Listing) -> schemas.Episodes:
        """A monitor's episodes: those that are going on, and then the latest."""
        view = self._view(results=False)
        if (key := _key(query)) is not None:
            part_of(view, key, solved=False)
        return await asyncio.to_thread(_episodes, view, key, query.limit)

    @Route("POST", "/transform", schemas.Transformed, OfKey, Records)
    async def transform(self, request: Request, query: OfKey) -> Response:
        """The scores of each record. Nothing is learned."""
        return await self._answer(request, _key(query), scoring.transformed)

    @Route("POST", "/score", schemas.Scored, OfKey, Records)
    async def score(self, request: Request, query: OfKey) -> Response:
        """How unusual each record is, were they the stream's next. Nothing is learned."""
        return await self._answer(request, _key(query), scoring.scored)

    async def _answer(self, request: Request, key: str | None, use: scoring.Use) -> Response:
        body, view = await _body(request), self._view()
        width = view.features.width if view.features else 1

        def answer() -> Response:
            if not body or body.isspace():
                raise RefusalError(400, "the body is empty; send a JSON object, or an array")
            if len(body) * width > MOST_CELLS < _brackets(body) * width:
                most = MOST_CELLS // width
                raise RefusalError(413, f"send at most {most:,} objects and arrays at once")
            return as_json(self._scoring.answer(view, key, body, use))

        if len(body) <= SMALL_BYTES:
            return answer()
        async with self._large:
            return await asyncio.to_thread(answer)

    @Route("POST", "/accept", schemas.Accepted, OfKey, OfKey, Access.NO_ONE)
    async def accept(self, request: Request, query: OfKey) -> schemas.Accepted:
        """Take the present as the new normal, for one key or else for all.

        Any open episode ends, the monitor warms up again, and a snapshot is taken at once.
        """
        if (acceptances := self._board.acceptances) is None:
            raise RefusalError(409, "only a running monitor can take a new normal")
        sent = msgspec.json.decode((await _body(request)).strip() or b"{}", type=OfKey)
        if len(keys := {_key(query), _key(sent)} - {None}) > 1:
            raise RefusalError(400, "the query and the body name two keys")
        key, saved = next(iter(keys), None), Future[bool]()
        acceptances.append(Acceptance(key, saved))
        await asyncio.wait([done := asyncio.wrap_future(saved)], timeout=WAIT_SECONDS)
        if saved.cancel():
            raise RefusalError(503, "the loop is not running, so nothing has changed")
        try:
            return schemas.Accepted(key, await done)
        except KeyError:
            raise RefusalError(404, f"there is no key {quoted(key)}") from None

    @Route("GET", "/page.css", "text/css")
    @Route("GET", "/page.js", "text/javascript")
    @Route("GET", "/", "text/html")
    async def page(self, request: Request, query: Nothing) -> Response:
        """The live page, its script and its style."""
        text = (_PAGE / (request.path[1:] or "index.html")).read_text("utf-8")
        return web.Response(text=text, content_type=ROUTES[request.path].answer)

    @Route("GET", "/chart.svg", SVG, Drawing)
    @Route("GET", "/loadings.svg", SVG, Drawing)
    @Route("GET", "/scree.svg", SVG, Drawing)
    async def picture(self, request: Request, query: Drawing) -> Response:
        """A picture of the page. Only a monitor that has no keys has a control chart."""
        name = request.path[1:].removesuffix(".svg")
        picture = await self._pictures.recent(self._view(), name, _key(query), query.narrow)
        headers = {"ETag": picture.tag, "Cache-Control": "no-cache"}
        if request.headers.get("If-None-Match") == picture.tag:
            return web.Response(status=304, headers=headers)
        return web.Response(body=picture.svg, content_type=SVG, headers=headers)

    @Route("GET", "/openapi.json", dict[str, Any])
    async def openapi(self, request: Request, query: Nothing) -> dict[str, Any]:
        """This description."""
        return description(ROUTES.values())


def as_json(value: Any, status: int = 200) -> Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type=JSON)


async def _body(request: Request) -> bytes:
    if (size := request.content_length or 0) > MOST_BYTES:
        raise web.HTTPRequestEntityTooLarge(MOST_BYTES, size)
    if request.content.is_eof():  # as is usual, and then no timer is needed
        return await request.read()
    async with asyncio.timeout(WAIT_SECONDS):
        return await request.read()


def _brackets(body: bytes) -> int:
    """Those that open. There are at least as many as there are records."""
    return int(np.count_nonzero(np.frombuffer(body, np.uint8) | ord(" ") == ord("{")))


def _key(query: OfKey) -> str | None:
    return None if query.key is None else key_text(query.key) or str(query.key)


def _result(view: View, key: str | None) -> bytes:
    if view.keyed and key is None:
        results = {key: own.result for key, own in view.keys.items()}
        return joined(objects(results, view.options, view.history))
    return objects({key: part_of(view, key).result}, view.options, view.history)[key] or b""


def _standings(view: View, key: str | None, most: int) -> dict[str, schemas.KeyStatus]:
    ranked = [pair for pair in enumerate(view.ranking, 1) if key in (None, pair[1].key)]
    found = {}
    for rank, (name, rows, oddity, remark) in ranked[:most]:
        own = view.keys[name]
        in_alarm = any(episode.ongoing for episode in own.episodes)
        limit = own.judge.limit if own.judge else None
        found[name] = schemas.KeyStatus(rank, rows, oddity, remark, in_alarm, limit)
    return found


def _episodes(view: View, key: str | None, most: int) -> schemas.Episodes:
    pairs = [pair for pair in view.episodes if key in (None, pair[0])]
    return schemas.Episodes(len(pairs), [_episode(*pair) for pair in pairs[:most]])


def _episode(key: str | None, own: Episode) -> schemas.Episode:
    findings = [
        schemas.Finding(name_of(f.feature), f.share, f.direction, f.seen, f.expected, str(f))
        for f in own.findings
    ]
    span = own.start, own.end, own.start_time, own.end_time, own.when
    told = findings[0].feature or None, own.explanation, findings
    return schemas.Episode(key, own.number, *span, own.peak, own.ongoing, *told)
