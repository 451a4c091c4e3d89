"""JSON Lines, and JSON arrays of any size, cut into records for the shared decoder."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.io.fingerprint import HEAD
from stream_pca_connectors.files.reader import BOM, LineReader, State, TextReader, too_long
from stream_pca_connectors.protocol import Batch, Locate, SourceError

_BLOCK_SHARE = 0.25
_STRING = rb'"(?:[^"\\]|\\.)*+"'
_SIMPLE = rb"(?:%b|[-+.\w]++|[{\[](?:%b|[^\"{}\[\]])*+[}\]])" % (_STRING, _STRING)
_WRAPPER = re.compile(
    rb"\{\s*(?:%b\s*:\s*%b\s*,\s*)*+%b\s*:\s*\[(?=\s*\{)" % (_STRING, _SIMPLE, _STRING)
)
"""An object around the array of records, as in `{"count": 2, "data": [{...}, {...}]}`."""
_ARRAY = re.compile(rb"\[(?=\s*[{\[\]])")
_PADDING = re.compile(rb"(?:%b)?(?:\s|```\w*)*+" % BOM)
_REMARKS = (b"```", b"#", b"//")


class _JsonReader(TextReader):
    _sought: re.Pattern[bytes] | None = None
    """In a reader that only looks ahead, what the records that it decodes must hold."""

    def _decoded(self, records: Sequence[bytes], where: Locate) -> Batch | None:
        columns, decoder = self.columns, self.columns.open_decoder()
        if self._sought:
            if not self._sought.search(b"".join(records)):
                return None
            records = list(filter(self._sought.search, records))
        try:
            rows = decoder.decode(records)
        except SourceError as error:
            raise SourceError(f"{self.label}: {error}") from None
        if faults := [i for i in rows.faults if not records[i].lstrip().startswith(_REMARKS)]:
            raise SourceError(f"{where(min(faults))}: {rows.faults[min(faults)]}")
        if not len(rows):
            return None
        first = not columns.settled
        columns.records(self.label, rows)
        if first and not self._sought:
            self._look_ahead()
        origins = rows.origins
        return replace(rows, locate=lambda row: where(int(origins[row])))

    def _look_ahead(self) -> None:
        """Search the rest of the file for the first values of keys that begin with nulls."""
        if self.stream.pipe or self.stream.ended or not (sought := self._value_of_blank_key()):
            return
        # A fault is left for the reading proper to name.
        with self.stream.again(self.stream.offset) as stream, suppress(SourceError):
            scout = type(self)(stream, self.context, self.state)
            scout._sought = sought
            while scout._sought and scout.read(final=True):
                scout._sought = self._value_of_blank_key()

    def _value_of_blank_key(self) -> re.Pattern[bytes] | None:
        columns = self.columns
        wanted = columns.wanted([*columns.used, *columns.left_out])
        blank = columns.empty & wanted
        # Only the end of a name is sure to be written as it reads, without nesting or escapes.
        ends = "|".join({re.split(r"\W", name, flags=re.ASCII)[-1] for name in blank})
        return re.compile(rb'(?:%b)"\s*:(?!\s*(?:null|NaN|""))' % ends.encode()) if blank else None


class JsonLinesReader(LineReader, _JsonReader):
    block_share = _BLOCK_SHARE

    def parse(self, block: bytes, line: int, last: bool) -> Batch | None:
        return self._decoded(io.BytesIO(block).readlines(), lambda i: self.where(line + i + 1))


class JsonArrayReader(_JsonReader):
    """Reads an array of records, an object around one, or records that each span lines."""

    START: ClassVar[State] = {**TextReader.START, "inside": None}

    def _fault(self, before: bytes, cause: str) -> SourceError:
        line = self.state["line"] + before.count(b"\n") + 1
        return SourceError(f"{self.where(line)}: {cause}")

    def read(self, final: bool) -> Batch | None:
        self.stream.advance_to(self.state["offset"])
        size = int(limits.BLOCK * _BLOCK_SHARE)
        while self.state["inside"] or self._enter():
            data = self.stream.peek(size)
            starts, ends, close = _elements(data)
            if len(ends):
                if batch := self._records(data, starts, ends):
                    return batch
            elif close is not None and self.state["inside"] != "nothing":
                self._leave(data, close)
            elif self.stream.ended:
                if self.state["inside"] == "nothing" and _PADDING.fullmatch(data):
                    return None
                blank = data[: len(data) - len(data.lstrip(b", \t\r\n"))]
                raise self._fault(blank, "the JSON is cut short, or its brackets do not match")
            elif len(data) < size:
                return None
            elif size >= limits.MAX_LINE:
                raise too_long(self.where(self.state["line"] + 1))
            else:
                size = min(2 * size, limits.MAX_LINE)
        return None

    def _enter(self) -> bool:
        while (head := self.stream.peek(HEAD)) and (blank := _PADDING.match(head)) and blank[0]:
            self.advance(blank[0])
        if not head or (len(head) < 64 and not self.stream.ended):
            return False
        # With more objects after it, an object is a record, whatever arrays it holds.
        wrapper = _WRAPPER.match(head) if len(_elements(head)[0]) == 1 else None
        opening = _ARRAY.match(head) or wrapper
        self.state["inside"] = "nothing" if not opening else "object" if wrapper else "array"
        self.advance(opening[0] if opening else b"")
        return True

    def _leave(self, data: bytes, close: int) -> None:
        if data[:close].strip(b", \t\r\n") or data[close : close + 1] != b"]":
            raise self._fault(data[:close], "the array holds something that is not a record")
        self.advance(data[: close + 1])
        if self.state["inside"] == "object":
            rest = self.stream.wait_for(limits.MAX_LINE)
            if (end := _elements(rest)[2]) is None or re.search(rb"\[\s*\{", rest[:end]):
                raise self._fault(b"", "the object must hold just one array of records, and end")
            self.advance(rest[: end + 1])
        self.state["inside"] = None

    def _records(self, data: bytes, starts: list[int], ends: list[int]) -> Batch | None:
        lead = [0, *ends]
        between = [data[end:start] for end, start in zip(lead, starts, strict=False)]
        if b"".join(between).strip(b", \t\r\n"):
            odd = next(i for i, text in enumerate(between) if text.strip(b", \t\r\n"))
            raise self._fault(data[: starts[odd]], "something before this is not a record")
        label, line = self.label, self.state["line"]
        flat = data.replace(b"\n", b" ")  # the decoder takes several lines for several records
        records = [flat[start:end] for start, end in zip(starts, ends, strict=False)]
        first = self.state.get("records", 0)
        alone = not first and self.stream.ended and self.state["inside"] == "nothing"
        if alone and len(records) == 1:
            records = _unfolded(label, records[0], self.columns.selection.needs)
            starts = starts[:1] * len(records)

        feeds = cache(lambda: np.flatnonzero(np.frombuffer(data, np.uint8) == 10))

        def where(index: int) -> str:
            above = line + int(feeds().searchsorted(starts[index]))
            return f"{label}, line {above + 1}, record {first + index + 1}"

        batch = self._decoded(records, where)
        self.advance(data[: ends[-1]])
        self.state["records"] = first + len(records)
        return batch


def _unfolded(label: str, document: bytes, features: Sequence[str] = ()) -> list[bytes]:
    """The records of a table that is one object, as pandas writes by default, or just `document`.

    >>> _unfolded("a.json", b'{"a": {"0": 1, "1": 2}}')
    [b'{"a":1}', b'{"a":2}']
    """
    try:
        table = msgspec.json.decode(document, type=dict[str, dict[str, Any] | list[Any]])
    except (msgspec.DecodeError, ValueError, RecursionError):
        return [document]
    parts = list(table.values())
    rows: list[Any]
    if isinstance(table.get("columns"), list) and isinstance(table.get("data"), list):
        names, rows = [*map(str, table["columns"])], list(table["data"])
        for number, row in enumerate(rows, 1):
            if not isinstance(row, list) or len(row) != len(names):
                raise SourceError(f'{label}: row {number} of its "data" does not fit its "columns"')
        rows = [dict(zip(names, row, strict=True)) for row in rows]
    elif table.keys() == {"schema", "data"}:
        rows = list(table["data"])
    elif all(isinstance(part, list) for part in parts) and len(set(map(len, parts))) == 1:
        rows = [dict(zip(table, row, strict=True)) for row in zip(*parts, strict=True)]
    elif all(isinstance(part, dict) and "".join(part).isdecimal() for part in parts):
        cells: Any = table
        index = dict.fromkeys(key for part in parts for key in part)
        rows = [{name: cells[name].get(key) for name in table} for key in index]
    elif "".join(table).isdecimal():
        rows = parts
    elif not features and len(parts) > 1 and all(list(part) == list(parts[0]) for part in parts):
        raise SourceError(
            f"{label}: either its outer or its inner keys may name the rows; write a list of "
            'records, as pandas does with orient="records"'
        )
    else:
        return [document]
    return [msgspec.json.encode(row) for row in rows] or [document]


def _elements(data: bytes) -> tuple[list[int], list[int], int | None]:
    """Where the outermost objects and arrays start and end, up to a bracket that none opened."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    codes = np.frombuffer(data, np.uint8)
    folded = codes | 32  # [ becomes {, and ] becomes }
    places: NDArray[np.intp] = np.flatnonzero((folded == 123) | (folded == 125))
    places = places[np.searchsorted(np.flatnonzero(codes == 34), places) % 2 == 0]
    opens = folded[places] == 123
    depth = np.cumsum(np.where(opens, 1, -1))
    stop = int(np.argmax(depth < 0)) if (depth < 0).any() else len(places)
    close = int(places[stop]) if stop < len(places) else None
    places, opens, depth = places[:stop], opens[:stop], depth[:stop]
    return places[opens & (depth == 1)].tolist(), (places[depth == 0] + 1).tolist(), close
