"""One declaration of a route serves the router, the guard and the OpenAPI description."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from importlib.metadata import version
from inspect import getdoc
from typing import Any, NamedTuple, TypeVar

import msgspec

from stream_pca.service.web.guard import TOKEN, Access
from stream_pca.service.web.schemas import Nothing, Problem

Handler = Callable[..., Awaitable[Any]]
H = TypeVar("H", bound=Handler)
JSON = "application/json"


class Route(NamedTuple):
    """Its handler takes the API, the request and the `query`. Its docstring describes it."""

    method: str
    path: str
    answer: Any
    """A type that is sent as JSON, or else a media type."""
    query: type
    body: Any
    access: Access
    handler: Handler


ROUTES: list[Route] = []


def route(
    request: str,
    answer: Any,
    query: type = Nothing,
    body: Any = None,
    access: Access = Access.LOCAL,
) -> Callable[[H], H]:
    method, path = request.split()

    def declare(handler: H) -> H:
        ROUTES.append(Route(method, path, answer, query, body, access, handler))
        return handler

    return declare


def description(routes: Sequence[Route]) -> dict[str, Any]:
    parts = (part for each in routes for part in (each.answer, each.query, each.body))
    types = [Problem, *(part for part in parts if part and not isinstance(part, str))]
    found, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(types, found, strict=True))

    def content(kind: Any) -> dict[str, Any]:
        return {
            "content": {kind: {}} if isinstance(kind, str) else {JSON: {"schema": schemas[kind]}}
        }

    def operation(each: Route) -> dict[str, Any]:
        summary, _, more = (getdoc(each.handler) or "").partition("\n\n")
        fields = components[each.query.__name__]["properties"]
        own = {
            "operationId": each.path[1:].replace(".", "_") or "page",
            "summary": summary,
            "description": more,
            "parameters": [{"name": n, "in": "query", "schema": s} for n, s in fields.items()],
            "security": [{"token": []}] * (each.access is not Access.ANYONE)
            + [{}] * (each.access is not Access.NO_ONE),
            "responses": {
                "200": {"description": "The answer.", **content(each.answer)},
                "default": {"description": "A refusal, with its cause.", **content(Problem)},
            },
        }
        return own | ({"requestBody": content(each.body)} if each.body else {})

    token = {"type": "http", "scheme": "bearer", "description": f"The server's {TOKEN}."}
    return {
        "openapi": "3.1.0",
        "info": {"title": "stream-pca", "version": version("stream-pca")},
        "paths": {each.path: {each.method.lower(): operation(each)} for each in routes},
        "components": {"schemas": components, "securitySchemes": {"token": token}},
    }
