"""One declaration of a route serves the router, the guard and the OpenAPI description."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from importlib.metadata import version
from inspect import getdoc
from typing import Any, TypeVar

import msgspec

from stream_pca.service.web.guard import TOKEN, Access
from stream_pca.service.web.schemas import Nothing, Problem

H = TypeVar("H", bound=Callable[..., Awaitable[Any]])
JSON = "application/json"


@dataclass
class Route:
    """Decorates a handler, which takes the API, the request and the `query`.

    The handler's docstring describes it.
    """

    method: str
    path: str
    answer: Any
    """A type that is sent as JSON, or else a media type."""
    query: type = Nothing
    body: Any = None
    access: Access = Access.LOCAL

    def __call__(self, handler: H) -> H:
        self.handler, ROUTES[self.path] = handler, self
        return handler


ROUTES: dict[str, Route] = {}


def description(routes: Collection[Route]) -> dict[str, Any]:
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
