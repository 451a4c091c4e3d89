"""Messages that are read by a schema: one for all of them, or each one's own from a registry."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_pca_connectors.decoders.decoded import BadMessageError
from stream_pca_connectors.decoders.fields import NUMBER, Field
from stream_pca_connectors.decoders.records import Parsed, Parser, RecordDecoder
from stream_pca_connectors.decoders.structs import Tree, tree_of
from stream_pca_connectors.selection import Selection

if TYPE_CHECKING:
    from stream_pca_connectors.decoders.protobuf.columns import ColumnReader

USE_REGISTRY = "if it begins with a schema's id, use --schema-registry"
_FRAMES = {b"\0": 5, b"\1": 17}
FEWEST_FOR_COLUMNS = 64
"""Fewer messages are quicker read one by one."""
_LATEST_TIME = 6e10
"""Seconds either side of 1970 within which every Timestamp is a date."""
MOST_SCHEMAS = 16
"""In one batch, for reading by columns. Messages of any further ones are misfits."""
MOST_MISFITS = 0.1
"""Past this share, reading by columns does not suit the messages."""


class Encoding(Protocol):
    """How the messages of one schema are read. Only the first is a must."""

    def documents(self, body: bytes) -> list[Any]:
        """The plain values in a message, or a `BadMessageError`."""

    def parse(self, body: bytes, record: Any) -> Any:
        [document] = self.documents(body)
        return msgspec.convert(document, record, strict=False)

    def columns(self, tree: Tree, kept: set[str]) -> ColumnReader | None:
        """A way to read these fields of many messages at once, if there is one."""
        return None


Group = tuple["ColumnReader", NDArray[np.int64], list[bytes]]
"""The indexes and bodies of the messages of one schema."""
Find = Callable[[bytes], tuple[Encoding, int]]
"""From a message to its encoding, and the length of the frame that named it."""


def frame_length(message: bytes) -> int:
    """Of a registry's frame: a zero and an id of four bytes, or a one and a GUID. Else 0."""
    length = _FRAMES.get(message[:1], 0)
    return length if len(message) > length else 0


def unframed(encoding: Encoding) -> Find:
    return lambda _: (encoding, 0)


class EncodedDecoder(RecordDecoder):
    def __init__(self, selection: Selection, find: Find, *, names: Sequence[str] = ()) -> None:
        super().__init__(selection, names=names)
        self._find = find
        self._readers: dict[bytes, ColumnReader] = {}
        """By the frames of recent messages."""

    def _documents(self, message: bytes) -> list[Any]:
        encoding, start = self._find(message)
        try:
            return encoding.documents(message[start:])
        except BadMessageError as error:
            if not start and frame_length(message):
                raise BadMessageError(f"{error}; {USE_REGISTRY}") from None
            raise

    def _parsers(self, record: Any) -> tuple[Parser, Parser]:
        several, find = list[record], self._find

        def one(message: bytes) -> Any:
            encoding, start = find(message)
            return encoding.parse(message[start:], record)

        return one, lambda message: msgspec.convert(self._records(message), several, strict=False)

    def _compile(self) -> None:
        """A time column that is a Timestamp, and is not carried, is read as two more columns."""
        super()._compile()
        fields, selection = dict(self._schema.fields), self._schema.selection
        carried = selection.carry or selection.time_column in self._verbatim
        self._clock = None if carried else fields.pop(selection.time_column or "", None)
        if clock := self._clock:
            for place, part in enumerate(("seconds", "nanos"), len(self._schema.columns)):
                name = f"{clock.name}.{part}"
                fields[name] = Field(name, (*clock.path, part), NUMBER, places=[place])
        self._tree, self._readers = tree_of(fields.values()), {}

    def _fast(self, messages: Sequence[bytes]) -> Parsed:
        groups = self._groups(messages) if len(messages) >= FEWEST_FOR_COLUMNS else []
        if not groups:
            return super()._fast(messages)
        table = np.full((len(messages), len(self._schema.columns) + 2), np.nan, order="F")
        fit = np.zeros(len(messages), bool)
        for reader, rows, bodies in groups:
            fit[rows] = reader.read(bodies, table, rows)
        times = table[:, -2] + table[:, -1] // 1000 / 1e6
        fit &= ~(np.abs(times) > _LATEST_TIME)
        if np.mean(~fit) > MOST_MISFITS:
            return super()._fast(messages)
        if any(reader.rest for reader, _, _ in groups):
            found = self._rest(groups, fit)
            values = table[found.counts > 0, :-2]
            np.copyto(found.values, values, where=~np.isnan(values))
        else:
            values = table[:, :-2] if fit.all() else table[fit, :-2]
            cells = {name: [None] * len(values) for name in self._kept}
            found = Parsed(values, cells, fit.astype(np.int64), np.flatnonzero(~fit).tolist())
        if self._clock:
            pairs = zip(
                found.cells[self._clock.name], times[found.counts > 0].tolist(), strict=True
            )
            found.cells[self._clock.name] = [time if cell is None else cell for cell, time in pairs]
        return found

    def _rest(self, groups: Sequence[Group], fit: NDArray[np.bool_]) -> Parsed:
        """What cannot be read by columns, of the messages that fit."""
        rest: list[Any] = [None] * len(fit)
        for reader, rows, bodies in groups:
            for row, body in compress(zip(rows.tolist(), bodies, strict=True), fit[rows].tolist()):
                rest[row] = reader.read_rest(body)
        convert = partial(msgspec.convert, type=self._record_type.type, strict=False)
        return self._parsed(rest, convert, lambda each: [convert(each)])

    def _groups(self, messages: Sequence[bytes]) -> list[Group]:
        """The messages by schema; no groups if one of the schemas cannot be read by columns."""
        groups, readers = [], {}
        rows, left = np.arange(len(messages)), list(messages)
        for _ in range(MOST_SCHEMAS):
            try:
                encoding, start = self._find(left[0])
            except BadMessageError:
                rows, left = rows[1:], left[1:]
            else:
                frame = left[0][:start]
                reader = self._readers.get(frame) or encoding.columns(self._tree, self._kept)
                if reader is None:
                    return []
                readers[frame] = reader
                bodies = [each[start:] for each in left if each[:start] == frame] if start else left
                if len(bodies) == len(left):
                    groups.append((reader, rows, bodies))
                    break
                ours = np.array([each[:start] == frame for each in left])
                groups.append((reader, rows[ours], bodies))
                rows, left = rows[~ours], list(compress(left, ~ours))
            if not left:
                break
        self._readers = readers
        return groups
