"""Schemas by id, through the REST API of Confluent's Schema Registry."""

from __future__ import annotations

import base64
import contextlib
import functools
import http.client
import json
import ssl
import time
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import fastavro
from fastavro.schema import SchemaParseException

from stream_pca_connectors.decoders.decoded import BadMessageError, NotNowError
from stream_pca_connectors.protocol import SourceError

SCHEMA_FAULTS = (SchemaParseException, ValueError, TypeError, LookupError, AttributeError)
SCHEMA_NOT_FOUND = 40403
TIMEOUT = 5


class Registry:
    """`account` is `user:password`, for basic authentication. The URL may hold it instead."""

    def __init__(self, url: str, account: str | None, authority: str | None) -> None:
        scheme, _, rest = url.partition("://")
        inline, _, rest = rest.rpartition("@")
        self._url = f"{scheme}://{rest}".rstrip("/")
        self._account = unquote(inline) or account
        try:
            if scheme not in ("http", "https") or urlsplit(self._url).port == 0 or "?" in rest:
                raise ValueError
            self._tls = ssl.create_default_context(cafile=authority) if scheme == "https" else None
        except OSError as error:
            raise SourceError(f"cannot load the truststore {authority}: {error}") from None
        except ValueError:
            raise SourceError("--schema-registry takes a URL such as https://host:8081") from None
        self._schemas: dict[int, Any] = {}
        # A miss holds for a second only: a registry's replica may not have a new schema yet.
        self._recent = functools.lru_cache(maxsize=10_000)(self._look_up)

    def schema(self, number: int) -> Any:
        if number not in self._schemas:
            schema, fault = self._recent(number, int(time.monotonic()))
            if fault:
                raise BadMessageError(fault)
            self._schemas[number] = schema
        return self._schemas[number]

    def _look_up(self, number: int, _second: int) -> tuple[Any, str | None]:
        answer = self._get(f"/schemas/ids/{number}")
        if answer is None:
            return None, f"the registry has no schema {number}"
        try:
            if answer.get("schemaType", "AVRO") != "AVRO":
                return None, f"its schema, {number}, is not Avro"
            return self._parse(answer, {}, set()), None
        except SCHEMA_FAULTS as error:
            raise SourceError(f"schema {number} of {self._url} is not valid: {error}") from None

    def _parse(self, answer: Any, named: dict[str, Any], seen: set[str]) -> Any:
        for reference in answer.get("references") or ():
            subject = quote(reference["subject"], safe="")
            path = f"/subjects/{subject}/versions/{int(reference['version'])}"
            if path not in seen:
                seen.add(path)
                self._parse(self._get(path), named, seen)
        return fastavro.parse_schema(json.loads(answer["schema"]), named)

    def _get(self, path: str) -> Any:
        request = urllib.request.Request(self._url + path)
        request.add_header("Accept", "application/vnd.schemaregistry.v1+json, application/json")
        if self._account:
            token = base64.b64encode(self._account.encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        where = f"the schema registry at {self._url}"
        try:
            with urllib.request.urlopen(request, timeout=TIMEOUT, context=self._tls) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            with error, contextlib.suppress(OSError, *SCHEMA_FAULTS):
                if json.load(error)["error_code"] == SCHEMA_NOT_FOUND:
                    return None
            if error.code >= 500 or error.code in (408, 429):
                raise NotNowError(f"{where} answers {error.code}") from None
            advice = "set basic.auth.user.info" if error.code in (401, 403) else "check the URL"
            raise SourceError(f"{where} answers {error.code} for {path}; {advice}") from None
        except (OSError, http.client.HTTPException) as error:
            raise NotNowError(f"cannot reach {where} ({error})") from None
        except ValueError:
            raise SourceError(f"{where} does not answer in JSON; check the URL") from None
