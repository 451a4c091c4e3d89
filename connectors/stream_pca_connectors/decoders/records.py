"""Messages that hold records with fields, in whatever encoding, as rows."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_pca_connectors.decoders.decoded import (
    FIRST_ROWS,
    BadMessageError,
    Decoded,
    lacks_majority,
    no_rows,
    position_names,
)
from stream_pca_connectors.decoders.fields import (
    EMPTY,
    TOO_DEEP,
    Row,
    carried_frame,
    records_of,
    row_of,
    value_kind,
)
from stream_pca_connectors.decoders.schema import Schema
from stream_pca_connectors.decoders.structs import RecordType, tree_of
from stream_pca_connectors.selection import SAMPLE_ROWS, Selection
from stream_pca_connectors.tables.grouping import Grouping
from stream_pca_connectors.times import epoch_seconds, to_seconds
from stream_pca_connectors.wording import quoted

Parser = Callable[[bytes], Any]
MISFITS = (BadMessageError, msgspec.MsgspecError, ValueError, RecursionError, OverflowError)
VOTES = FIRST_ROWS // 4
"""However many rows a message holds, it has no majority among the first rows by itself."""
SURVEY_CELLS = 20_000
"""How much is read field by field, to learn about new fields, before the fast path tries again."""
CHUNK_CELLS = 8192
"""Floats are packed while they are still in the processor's cache."""


@dataclass
class Parsed:
    """What the fast path made of some messages."""

    values: NDArray[np.float64]
    cells: dict[str, list[Any]]
    counts: NDArray[np.int64]
    """Rows by message."""
    misfits: list[int]


class RecordDecoder:
    """Subclasses say how a message is parsed: to a given type, and to plain values."""

    named_places = False
    """Whether the values of an array have names even when the user gives none."""

    def __init__(self, selection: Selection, *, names: Sequence[str] = ()):
        self._schema, self._names = Schema(selection), tuple(names)
        self.grouping = Grouping(selection)
        self._state: Any = None
        self._scattered = False
        """Whether wide objects have been seen with their keys in changing order."""

    def _documents(self, message: bytes) -> list[Any]:
        """The plain values in a message, or a `BadMessageError`."""
        raise NotImplementedError

    def _parsers(self, record: Any) -> tuple[Parser, Parser]:
        """Two ways to the type `record`: the usual one, then one that gives a list of them."""
        raise NotImplementedError

    @property
    def left_out(self) -> Mapping[str, str]:
        return self._schema.left_out

    @property
    def empty(self) -> frozenset[str]:
        """The fields that have had no value."""
        return frozenset(name for name, each in self._schema.fields.items() if each.kind is EMPTY)

    def state(self) -> Any:
        return self._state

    def restore(self, state: Any) -> None:
        if state is not None:
            self._schema.restore(state)
            self.grouping.looking = False
            self._compile()

    def undecided(self, messages: Sequence[bytes]) -> bool:
        if self._schema.settled:
            return False
        gaps, rows = self._schema.gaps, self._first_rows(messages, FIRST_ROWS, VOTES)[0]
        return len(rows) < FIRST_ROWS and lacks_majority(
            [{name: value_kind(cell[1], gaps) for name, cell in row.cells.items()} for row in rows]
        )

    def decode(self, messages: Sequence[bytes]) -> Decoded:
        schema = self._schema
        if not schema.settled and not self._settle(messages):
            rows, faults = self._read(messages, range(len(messages)))
            faults |= dict.fromkeys(rows, "it holds no numeric field to learn")
            return no_rows(faults)
        fast = self._fast(messages)
        few = max(FIRST_ROWS, SURVEY_CELLS // max(1, len(schema.fields)))
        if len(fast.misfits) > few and self._notice(self._read(messages, fast.misfits[:few])[0]):
            fast = self._fast(messages)
        rows, faults = self._read(messages, fast.misfits)
        if self._notice(rows):
            fast = self._fast(messages)
            rows, faults = self._read(messages, fast.misfits)
        values, cells, origins = self._combine(fast, rows, faults)
        carried = carried_frame(self._carried, cells, self._verbatim) if self._carried else None
        decoded = Decoded(values, self._columns, carried=carried, origins=origins, faults=faults)
        self.grouping.see(decoded, {name: cells[name] for name in self._labels})
        if cells or schema.selection.roles or schema.gaps.numbers:
            decoded = self._finished(decoded, cells)
        spelled = rows and sum(each.spelled for each in schema.fields.values()) > len(self._spelled)
        if spelled or (self._labels and not self.grouping.looking):
            self._compile()
        return decoded

    def _finished(self, rows: Decoded, cells: dict[str, list[Any]]) -> Decoded:
        """With the user's codes as gaps, and the times and weights that are among `cells`."""
        selection, gaps = self._schema.selection, self._schema.gaps
        faults = self._spell(rows, cells)

        def read(name: str | None, parse: Callable[[Any], float | None], what: str) -> Any:
            if name is None:
                return None
            column = cells.get(name, [None] * len(rows))
            with contextlib.suppress(OverflowError):
                if set(map(type, column)) <= {int, float}:
                    return np.array(column, float)
            numbers = list(map(parse, column))
            for row in (row for row, number in enumerate(numbers) if number is None):
                if gaps.number(str(column[row])) is None:
                    fault = f"column {quoted(name)}: {quoted(column[row])} is not a {what}"
                    faults[int(rows.origins[row])] = fault
            return np.array(numbers, float)

        times = read(selection.time_column, to_seconds, "time")
        return replace(
            rows,
            values=gaps.blank(rows.values, rows.columns),
            times=None if times is None else epoch_seconds(times),
            weights=read(selection.weight_column, lambda cell: gaps.number(str(cell)), "weight"),
        ).without(faults)

    def _spell(self, rows: Decoded, cells: dict[str, list[Any]]) -> dict[int, str]:
        """Fill in the columns that the fast path took as they came. Returns their faults."""
        faults = {}
        for each in self._spelled:
            column = cells[each.name]
            for row in [row for row, cell in enumerate(column) if type(cell) is not float]:
                try:
                    [column[row]] = each.numbers(column[row], self._schema.gaps)
                except BadMessageError as error:
                    column[row], faults[int(rows.origins[row])] = None, str(error)
            rows.values[:, each.places[0]] = column
        return faults

    def finish(self) -> None:
        self.grouping.finish()

    def check_names(self) -> None:
        if self._schema.settled:
            self._schema.check_names()

    def _records(self, message: bytes) -> list[Any]:
        return [record for each in self._documents(message) for record in records_of(each)]

    def _read(
        self, messages: Sequence[bytes], indexes: Iterable[int]
    ) -> tuple[dict[int, list[Row]], dict[int, str]]:
        """The rows of these messages field by field, and the faults of those that have none."""
        rows, faults = {}, {}
        for index in indexes:
            try:
                if found := [row_of(each, self._names) for each in self._records(messages[index])]:
                    rows[index] = found
            except BadMessageError as error:
                faults[index] = str(error)
            except RecursionError:
                faults[index] = TOO_DEEP
        return rows, faults

    def _first_rows(
        self, messages: Sequence[bytes], count: int, each: int | None = None
    ) -> tuple[list[Row], int]:
        """About so many rows, at most `each` from a message, and how many messages that took."""
        rows: list[Row] = []
        read = 0
        while read < len(messages) and len(rows) < count:
            rows += self._read(messages, [read])[0].get(read, [])[:each]
            read += 1
        return rows, read

    def _settle(self, messages: Sequence[bytes]) -> bool:
        rows, read = self._first_rows(messages, FIRST_ROWS, VOTES)
        if rows:
            count = min(200, max(FIRST_ROWS, SURVEY_CELLS // max(1, len(rows[-1].cells))))
            spread = range(read, len(messages), max(1, (len(messages) - read) // count))
            rows += [found[0] for found in self._read(messages, spread)[0].values()]
            self._schema.settle(rows, cache(lambda: self._first_rows(messages, SAMPLE_ROWS)[0]))
        if self._schema.settled:
            self._compile()
        return self._schema.settled

    def _notice(self, rows: dict[int, list[Row]]) -> bool:
        changed = self._schema.notice([row for found in rows.values() for row in found])
        if changed:
            self._compile()
        return changed

    def _compile(self) -> None:
        schema, selection = self._schema, self._schema.selection
        fields = schema.fields.values()
        self._verbatim = selection.verbatim_among(schema.fields)
        self._carried = [
            each
            for each in fields
            if each.name in self._verbatim
            or (selection.carry and len(each.places) < len(each.names()))
        ]
        self._kept = {f.name for f in self._carried} | (schema.fields.keys() & selection.roles)
        self._spelled = [each for each in fields if each.spelled]
        self._labels = [n for n in self.grouping.candidates(schema.left_out) if n in schema.fields]
        self._kept.update(self._labels, (each.name for each in self._spelled))
        self._record_type = RecordType(tree_of(fields), self._kept, exact=schema.width is not None)
        self._parse, self._parse_many = self._parsers(self._record_type.type)
        self._columns: tuple[str, ...] | None = schema.columns
        named = self.named_places or self._names or selection.columns or selection.needs
        if schema.width and not named:
            bare = list(schema.columns) == position_names(schema.width, ())
            self._columns = None if bare else schema.columns
        self._state = schema.state()

    def _fast(self, messages: Sequence[bytes]) -> Parsed:
        record_type = self._record_type
        if messages and record_type.is_wide and not self._scattered:
            with contextlib.suppress(*MISFITS):
                sample = self._records(messages[len(messages) // 2])
                self._scattered = any(map(record_type.is_scattered, sample[-1:]))
        if not self._scattered:
            return self._parsed(messages, self._parse, self._parse_many)

        def many(message: bytes) -> list[Any]:
            records = map(record_type.in_order, self._records(message))
            return [msgspec.convert(record, record_type.type, strict=False) for record in records]

        def one(message: bytes) -> Any:
            [record] = many(message)
            return record

        return self._parsed(messages, one, many)

    def _parsed(self, messages: Sequence[Any], parse: Parser, parse_many: Parser) -> Parsed:
        width = len(self._schema.columns)
        step = max(8, CHUNK_CELLS // max(1, width, len(self._schema.fields)))
        cells: dict[str, list[Any]] = {name: [] for name in self._kept}
        counts, misfits, blocks = np.ones(len(messages), np.int64), [], [np.empty((0, width))]
        for start in range(0, len(messages), step):
            chunk = messages[start : start + step]
            records: list[Any] = []
            parsed, surplus = map(parse, chunk), 0
            while len(records) - surplus < len(chunk):
                try:
                    records.extend(parsed)  # keeps what it has taken when it fails
                except MISFITS:
                    index = start + len(records) - surplus
                    try:
                        several = parse_many(messages[index])
                    except MISFITS:
                        several = []
                        misfits.append(index)
                    records += several
                    counts[index] = len(several)
                    surplus += len(several) - 1
            blocks.append(np.full((len(records), width), np.nan))
            self._record_type.extract(records, blocks[-1], cells)
        for column in cells.values():  # a field whose path clashes with another's is not there
            column += [None] * (int(counts.sum()) - len(column))
        return Parsed(np.concatenate(blocks), cells, counts, misfits)

    def _combine(
        self, fast: Parsed, rows: dict[int, list[Row]], faults: dict[int, str]
    ) -> tuple[NDArray[np.float64], dict[str, list[Any]], NDArray[np.int64]]:
        """Put the rows of the slow path in their places among those of the fast one."""
        origins = np.repeat(np.arange(len(fast.counts)), fast.counts)
        good = []
        for index, found in rows.items():
            try:
                good += [(index, row, self._schema.numbers(row)) for row in found]
            except BadMessageError as error:
                faults[index] = str(error)
        if not good:
            return fast.values, fast.cells, origins
        values = np.full((len(good), fast.values.shape[1]), np.nan)
        for target, (_, _, (places, numbers)) in zip(values, good, strict=True):
            target[places] = numbers
        origins = np.concatenate([origins, [index for index, _, _ in good]])
        order = np.argsort(origins, kind="stable")
        cells = {}
        for name, column in fast.cells.items():
            column += [row.cells[name][1] if name in row.cells else None for _, row, _ in good]
            cells[name] = [column[i] for i in order.tolist()]
        return np.concatenate([fast.values, values])[order], cells, origins[order]
