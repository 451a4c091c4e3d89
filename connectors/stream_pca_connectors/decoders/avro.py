"""Avro records."""

from __future__ import annotations

import functools
import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import fastavro
import msgspec
from fastavro.read import LOGICAL_READERS

from stream_pca_connectors.decoders.decoded import LONGEST_DECIMAL, BadMessageError, unreadable
from stream_pca_connectors.decoders.encoded import Encoding
from stream_pca_connectors.protocol import SourceError

_LENIENT = "lenient-"


class Avro(Encoding):
    """`references` are the schemas that it names, each after those that it names in turn."""

    def __init__(self, schema: str | bytes, references: Iterable[str] = ()) -> None:
        named: dict[str, Any] = {}
        try:
            for text in (*references, schema):
                self._schema = fastavro.parse_schema(json.loads(text, object_hook=_lenient), named)
        except Exception as error:  # fastavro fails in many ways on what is no schema
            raise ValueError(error) from None

    def documents(self, body: bytes) -> list[Any]:
        stream = io.BytesIO(body)
        try:
            # Dates and decimals become text, as they would be in JSON.
            datum = fastavro.schemaless_reader(stream, self._schema)
            datum = msgspec.to_builtins(datum, str_keys=True)
        except Exception as error:  # fastavro has no error of its own for bytes that do not fit
            kind = type(error).__name__
            raise BadMessageError(f"it does not fit the Avro schema ({kind})") from None
        if stream.tell() < len(body):
            raise BadMessageError("it is longer than a record of the Avro schema")
        return [datum]


def read_schema(path: str) -> Avro:
    try:
        return Avro(Path(path).read_bytes())
    except OSError as error:
        raise SourceError(f"cannot read --avro-schema {path}: {error.strerror}") from None
    except ValueError as error:
        raise SourceError(f"{path} is not an Avro schema: {error}") from None


def _lenient(node: dict[str, Any]) -> dict[str, Any]:
    """Java lets a default be of the wrong type, and a writer's schema has no use for it."""
    node.pop("default", None)
    if (name := f"{node.get('type')}-{node.get('logicalType')}") in LOGICAL_READERS:
        node["logicalType"] = _LENIENT + node["logicalType"]
        read = functools.partial(_logical, LOGICAL_READERS[name])
        LOGICAL_READERS[f"{node['type']}-{node['logicalType']}"] = read
    return node


def _logical(read: Any, value: Any, schema: Any, reader_schema: Any) -> Any:
    kind = schema["logicalType"].removeprefix(_LENIENT)
    if isinstance(value, bytes) and len(value) >= LONGEST_DECIMAL:
        return unreadable(kind, f"{len(value):,} bytes")
    try:
        return read(value, schema, reader_schema)
    except (ArithmeticError, ValueError, LookupError):
        return unreadable(kind, value)
