"""Schemas by id, through the REST API of Confluent's Schema Registry."""

from __future__ import annotations

import functools
import ssl
import time
import uuid
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote

from stream_pca_connectors.decoders.decoded import BadMessageError
from stream_pca_connectors.decoders.encoded import Encoding, frame_length
from stream_pca_connectors.decoders.json import Json
from stream_pca_connectors.endpoints import JsonService, http_host
from stream_pca_connectors.protocol import SourceError, needs_library
from stream_pca_connectors.wording import quoted

Registered = Callable[[bytes, int], tuple[Encoding, int]]
"""From a message and the end of its schema's id, to its encoding and the start of its body."""
SCHEMA_NOT_FOUND = 40403
_SERIALIZED = "?format=serialized"
"""Asks for a Protobuf schema as a descriptor, and not as text that only protoc could read."""


class Registry:
    """`account` is `user:password`, for basic authentication. The URL may hold it instead."""

    def __init__(self, url: str, account: str | None, tls: ssl.SSLContext | None) -> None:
        scheme, _, rest = url.partition("://")
        inline, _, rest = rest.rpartition("@")
        self._url = f"{scheme}://{rest}".rstrip("/")
        if not http_host(self._url) or not {*"?#&=;"}.isdisjoint(rest):  # messages show the URL
            raise SourceError("--schema-registry takes a URL such as https://host:8081")
        self._service = JsonService(
            f"the schema registry at {self._url}",
            "schema.registry.ssl.truststore.location",
            tls,
            unquote(inline) or account,
            accept="application/vnd.schemaregistry.v1+json, application/json",
        )
        self._schemas: dict[bytes, Registered] = {}
        # A miss holds for a second only: a registry's replica may not have a new schema yet.
        self._recent = functools.lru_cache(maxsize=10_000)(self._look_up)

    def find(self, message: bytes) -> tuple[Encoding, int]:
        if not (start := frame_length(message)):
            raise BadMessageError("it has no schema's id, at its start or in a header")
        if (schema := self._schemas.get(frame := message[:start])) is None:
            if isinstance(found := self._recent(frame, int(time.monotonic())), str):
                raise BadMessageError(found)
            schema = self._schemas[frame] = found
        return schema(message, start)

    def _look_up(self, frame: bytes, _second: int) -> Registered | str:
        """The schema, or why there is none."""
        name = uuid.UUID(bytes=frame[1:]) if frame[0] else int.from_bytes(frame)
        path = f"/schemas/{'guids' if frame[0] else 'ids'}/{name}"
        if (answer := self._get(path)) is None:
            return f"the registry has no schema {name}"
        try:
            kind = answer.get("schemaType") or "AVRO"
            if kind == "PROTOBUF":
                with needs_library("Protobuf messages", "protobuf", "protobuf"):
                    from stream_pca_connectors.decoders.protobuf.descriptors import RegisteredFile
                answer = self._get(path + _SERIALIZED)
                return RegisteredFile(answer["schema"], self._imports(answer, _SERIALIZED)).find
            if kind not in ("AVRO", "JSON"):
                return f"its schema, {name}, is of the unknown type {quoted(kind)}"
            encoding = Json() if kind == "JSON" else self._avro(answer)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise SourceError(f"schema {name} of {self._url} is not valid: {error}") from None
        return lambda _, start: (encoding, start)

    def _avro(self, answer: Any) -> Encoding:
        from stream_pca_connectors.decoders.avro import Avro

        return Avro(answer["schema"], dict.fromkeys(self._imports(answer, "").values()))

    def _imports(self, answer: Any, query: str) -> dict[str, str]:
        """Name -> each schema that this one refers to, after those that it refers to in turn."""
        found: dict[str, str] = {}
        seen = set()

        def follow(answer: Any) -> None:
            for reference in answer.get("references") or ():
                if (name := reference["name"]) not in seen:
                    seen.add(name)
                    subject, version = quote(reference["subject"], safe=""), reference["version"]
                    follow(other := self._get(f"/subjects/{subject}/versions/{version:d}{query}"))
                    found[name] = other["schema"]

        follow(answer)
        return found

    def _get(self, path: str) -> Any:
        """None if there is no such schema."""
        status, answer = self._service.ask(self._url + path)
        if not isinstance(answer, dict):
            answer = {}
        # Older registries have no GUIDs, and so no such path.
        no_guid = status == 404 and path.startswith("/schemas/guids/")
        if no_guid or answer.get("error_code") == SCHEMA_NOT_FOUND:
            return None
        if status != 200:
            advice = "set basic.auth.user.info" if status in (401, 403) else "check the URL"
            raise SourceError(f"{self._service.title} answers {status} for {path}; {advice}")
        if not answer:
            raise SourceError(f"{self._service.title} does not answer in JSON; check the URL")
        return answer
