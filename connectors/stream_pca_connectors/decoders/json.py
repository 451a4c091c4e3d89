"""JSON: an object or an array is a row; an array of those, or several lines, are many."""

from __future__ import annotations

import codecs
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from stream_pca_connectors.decoders.decoded import BadMessageError
from stream_pca_connectors.decoders.encoded import USE_REGISTRY, Encoding, frame_length
from stream_pca_connectors.decoders.records import MISFITS, Parsed, Parser, RecordDecoder

_PLAIN = msgspec.json.Decoder()
_CHUNK = 1 << 17
"""Bytes of lines whose floats stay in the processor's cache until they are packed."""


class Lines(Sequence[bytes]):
    """Whole lines as messages. They are cut apart only if one is asked for."""

    def __init__(self, text: bytes) -> None:
        self.text = text

    @cached_property
    def _each(self) -> list[bytes]:
        return self.text.split(b"\n")[:-1]

    def __len__(self) -> int:
        return len(self._each)

    def __getitem__(self, index: Any) -> Any:
        return self._each[index]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._each)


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
            return one.decode_lines(message) if b"\n" in message else [one.decode(message)]

        return one.decode, many

    def _documents(self, message: bytes) -> list[Any]:
        return _documents(message)

    def _fast(self, messages: Sequence[bytes]) -> Parsed:
        if isinstance(messages, Lines):
            with suppress(*MISFITS):
                if whole := self._at_once(messages.text):
                    return whole
        return super()._fast(messages)

    def _at_once(self, text: bytes) -> Parsed | None:
        """Many lines to a call, if each of them is one record that fits."""
        self._parsers_for([text[text.rfind(b"\n", 0, -1) + 1 :]])
        if self._scattered:
            return None
        parse = msgspec.json.Decoder(self._record_type.type, strict=False).decode_lines
        height = np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n"))
        values = np.full((height, len(self._schema.columns)), np.nan)
        cells: dict[str, list[Any]] = {name: [] for name in self._kept}
        start = row = 0
        while start < len(text):
            stop = text.find(b"\n", start + _CHUNK) + 1 or len(text)
            records = parse(memoryview(text)[start:stop])
            if row + len(records) > height:
                return None
            self._record_type.extract(records, values[row : row + len(records)], cells)
            start, row = stop, row + len(records)
        whole = all(len(each) == height for each in cells.values()) and row == height
        return Parsed(values, cells, np.ones(height, np.int64), []) if whole else None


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
