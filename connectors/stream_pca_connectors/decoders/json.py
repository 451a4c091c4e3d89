"""JSON: an object or an array is a row; an array of those, or several lines, are many."""

from __future__ import annotations

import codecs
import json
from collections.abc import Sequence
from typing import Any

import msgspec

from stream_pca_connectors.decoders.decoded import BadMessageError
from stream_pca_connectors.decoders.encoded import USE_REGISTRY, Encoding, frame_length
from stream_pca_connectors.decoders.records import Parsed, Parser, RecordDecoder

_PLAIN = msgspec.json.Decoder()


class JsonDecoder(RecordDecoder):
    """
    >>> from stream_pca_connectors.selection import Selection
    >>> rows = JsonDecoder(Selection()).decode([b'{"a": {"b": "1.5"}, "v": [2, null]}', b"{"])
    >>> rows.columns, rows.values.tolist(), list(rows.faults)
    (('a.b', 'v[0]', 'v[1]'), [[1.5, 2.0, nan]], [1])
    """

    def _parsers(self, record: Any) -> tuple[Parser, Parser]:
        one = msgspec.json.Decoder(record, strict=False)
        array = msgspec.json.Decoder(list[record], strict=False)
        gap = b"\tnull" if self._verbatim else b'"NaN"'  # as text, that would pass for a key

        def many(message: bytes) -> list[Any]:
            # Python writes a bare NaN. Quotes or a tab inside a string only make the message fail.
            if b"N" in (message := bytes(message)):  # one letter is found far sooner than three
                message = message.replace(b"NaN", gap)
            if message.startswith(b"["):
                try:
                    return array.decode(message)
                except msgspec.ValidationError:
                    pass
            has_lines = message.find(b"\n", 0, -1) >= 0
            return one.decode_lines(message) if has_lines else [one.decode(message)]

        return one.decode, many

    def _documents(self, message: bytes) -> list[Any]:
        return _documents(message)


class FramedJsonDecoder(JsonDecoder):
    """Also takes messages that begin with the id of a JSON Schema, of which it has no need."""

    _framed = False
    """Whether one has been seen. Until then, no time is spent on looking."""

    def _documents(self, message: bytes) -> list[Any]:
        self._framed |= bool(start := frame_length(message))
        try:
            return _documents(message[start:])
        except BadMessageError as error:
            raise BadMessageError(f"{error}; {USE_REGISTRY}" if start else error) from None

    def _fast(self, messages: Sequence[bytes]) -> Parsed:
        if self._framed or (messages and frame_length(messages[-1])):
            messages = [message[frame_length(message) :] for message in messages]
        return super()._fast(messages)


class Json(Encoding):
    """Any JSON Schema. Messages are not checked against it."""

    def documents(self, body: bytes) -> list[Any]:
        return _documents(body)

    def parse(self, body: bytes, record: Any) -> Any:
        return msgspec.json.decode(body, type=record, strict=False)


def _documents(message: bytes) -> list[Any]:
    message = bytes(message).removeprefix(codecs.BOM_UTF8).strip()
    try:
        return [_parse(message)] if message else []
    except BadMessageError:
        if b"\n" not in message:
            raise
        return [_parse(line) for line in message.splitlines() if line.strip()]


def _parse(text: bytes) -> Any:
    try:
        return _PLAIN.decode(text)
    except (msgspec.DecodeError, ValueError) as error:
        try:  # NaN and Infinity are not JSON, but Python writes them
            document = json.loads(text.decode())
            msgspec.json.encode(document)  # fails on half a surrogate pair
        except ValueError:
            reason = str(error).removeprefix("JSON is malformed: ")
            raise BadMessageError(f"it is not JSON: {reason}") from None
        return document
