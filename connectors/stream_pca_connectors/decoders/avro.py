"""Avro records, with the schema from a file or from a Confluent-style registry."""

from __future__ import annotations

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import fastavro
import msgspec

from stream_pca_connectors.decoders.decoded import BadMessageError
from stream_pca_connectors.decoders.records import Parser, RecordDecoder
from stream_pca_connectors.decoders.registry import SCHEMA_FAULTS, Registry
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.selection import Selection

_FRAME = 5
"""A registry's messages begin with a zero byte and the schema's id, in four bytes, big-endian."""


def read_schema(path: str) -> Any:
    try:
        return fastavro.parse_schema(json.loads(Path(path).read_bytes()))
    except OSError as error:
        raise SourceError(f"cannot read --avro-schema {path}: {error.strerror}") from None
    except SCHEMA_FAULTS as error:
        raise SourceError(f"{path} is not an Avro schema: {error}") from None


class AvroDecoder(RecordDecoder):
    """`schema` is a `Registry`, or what `read_schema` returns."""

    def __init__(self, selection: Selection, schema: Any, *, names: Sequence[str] = ()) -> None:
        super().__init__(selection, names=names)
        self._writer_schema = schema

    def _parsers(self, record: Any) -> tuple[Parser, Parser]:
        several = list[record]
        return (
            lambda message: msgspec.convert(self._datum(message), record, strict=False),
            lambda message: msgspec.convert(self._datum(message), several, strict=False),
        )

    def _documents(self, message: bytes) -> list[Any]:
        return [self._datum(message)]

    def _datum(self, message: bytes) -> Any:
        schema, body, advice = self._writer_schema, io.BytesIO(message), ""
        framed = len(message) >= _FRAME and message[0] == 0
        if isinstance(schema, Registry):
            if not framed:
                raise BadMessageError("it does not begin with a registry's zero byte and schema id")
            schema = schema.schema(int.from_bytes(body.read(_FRAME)))
        elif framed:
            advice = "; if it begins with a schema's id, use --schema-registry"
        try:
            # Dates and decimals become text, as they would be in JSON.
            datum = msgspec.to_builtins(fastavro.schemaless_reader(body, schema), str_keys=True)
        except Exception as error:  # fastavro has no error of its own for bytes that do not fit
            raise BadMessageError(
                f"it does not fit the Avro schema ({type(error).__name__}){advice}"
            ) from None
        if body.tell() < len(message):
            raise BadMessageError(f"it is longer than a record of the Avro schema{advice}")
        return datum
