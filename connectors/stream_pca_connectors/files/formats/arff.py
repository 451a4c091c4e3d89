"""Weka's ARFF. SciPy's reader takes neither strings nor sparse rows, and holds the file whole."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import pyarrow as pa
from pyarrow import csv

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.io.fingerprint import HEAD
from stream_pca_connectors.files.reader import LineReader, line_blocks, with_line_feeds
from stream_pca_connectors.names import distinct
from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.tables.arrow import cell_error, not_a_number

_DATA = re.compile(rb"(?im)^[ \t]*@data\b.*(\n|\Z)")
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"(?im)^[ \t]*@attribute\s+({_QUOTED}|[^\s{{]+)[ \t]*(.*)")
_CELL = re.compile(rf"{_QUOTED}|%.*|[{{}}]|[^\s,{{}}%]+")
_INDEX = re.compile("[0-9]{1,18}")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


class ArffReader(LineReader):
    def begin(self) -> None:
        header = self._header()
        self.header_lines = header.count(b"\n")
        if not self.state["offset"]:
            self.state |= {"offset": len(header), "line": self.header_lines}
        attributes = _ATTRIBUTE.findall(header.decode(errors="replace"))
        if not attributes or any(kind.lower().startswith("relational") for _, kind in attributes):
            raise SourceError(f"{self.label}: it is not a flat table of @attribute lines")
        numeric = [re.match("(?i)numeric|real|integer", kind) for _, kind in attributes]
        names = distinct(_unquoted(name) or "" for name, _ in attributes)
        types = (pa.float64() if number else pa.string() for number in numeric)
        self._schema = pa.schema(zip(names, types, strict=True))
        # What a sparse row leaves out is 0, or the first of an attribute's labels.
        self._zeros = [
            "0" if number else "".join(_CELL.findall(kind)[1:2]) if kind[:1] == "{" else "?"
            for number, (_, kind) in zip(numeric, attributes, strict=True)
        ]

    def _header(self) -> bytes:
        size = HEAD
        while True:
            head = with_line_feeds(self.stream.peek(size))
            if (found := _DATA.search(head)) and (found[1] or self.stream.ended):
                return head[: found.end()]
            if self.stream.ended or size > limits.MAX_LINE:
                raise SourceError(f"{self.label}: it has no @data line")
            size = max(size, 2 * len(head))

    def read(self, final: bool) -> Batch | None:
        self.stream.advance_to(self.state["offset"])
        if b"{" in (sample := self.stream.peek(HEAD)):  # sparse rows take more room than their text
            self.block_share = min(1, len(sample) / (1 + sample.count(b"\n")) / len(self._zeros))
        return super().read(final)

    def parse(self, block: bytes, line: int, last: bool) -> Batch | None:
        if not len(rows := self._rows(block, line)):
            return None

        def ahead(_: list[str]) -> Iterator[Any]:
            above = line
            for later in line_blocks(self.stream.again(self.stream.offset)):
                yield self._rows(later, above)
                above += later.count(b"\n")

        plan = self.planned(rows, None if self.stream.pipe else ahead)
        lines = cache(lambda: [number for number, _ in _records(block, line)])
        return plan.batch(rows, lambda row: self.where(lines()[row]))

    def _rows(self, block: bytes, line: int) -> Any:
        """Arrow reads rows as Weka writes them. Anything else, and any fault, goes cell by cell."""
        plain = block.replace(b", ", b",") if b" " in block and b"'" not in block else block
        spaced = b" " in plain and (b"'" not in plain or re.search(rb"[,\n] | [,\r\n]", plain))
        if not (spaced or any(mark in plain for mark in b'%{"\t\\')):
            with suppress(pa.ArrowInvalid):
                table = csv.read_csv(
                    pa.py_buffer(plain),
                    csv.ReadOptions(
                        column_names=self._schema.names, block_size=len(plain) // 2 + HEAD
                    ),
                    csv.ParseOptions(quote_char="'"),
                    csv.ConvertOptions(
                        column_types=self._schema,
                        null_values=["?"],
                        strings_can_be_null=True,
                        quoted_strings_can_be_null=False,
                    ),
                )
                if len(table):
                    return table.combine_chunks().to_batches()[0]
        records = [(number, self._row(number, cells)) for number, cells in _records(block, line)]
        columns = [
            [self._number(number, field.name, row[place]) for number, row in records]
            if field.type == pa.float64()
            else [_unquoted(row[place]) for _, row in records]
            for place, field in enumerate(self._schema)
        ]
        return pa.record_batch(columns, schema=self._schema)

    def _row(self, line: int, cells: list[str]) -> list[str]:
        row, width = self._zeros.copy(), len(self._zeros)
        if "{" in cells[1:]:
            raise SourceError(f"{self.where(line)}: a row's weight in braces is not read")
        if cells[0] != "{":
            if len(cells) != width:
                raise SourceError(
                    f"{self.where(line)}: {len(cells):,} values for {width:,} attributes"
                )
            return cells
        places, values = cells[1:-1:2], cells[2:-1:2]
        known = all(_INDEX.fullmatch(place) and int(place) < width for place in places)
        if not known or cells[-1] != "}" or len(places) != len(values):
            raise SourceError(
                f"{self.where(line)}: it is not {{index value, ...}} of {width:,} attributes"
            )
        for place, value in zip(places, values, strict=True):
            row[int(place)] = value
        return row

    def _number(self, line: int, name: str, cell: str) -> float:
        if (value := self.columns.gaps.number(cell.strip("'\""))) is None:
            raise cell_error(self.where(line), name, not_a_number(cell))
        return value


def _records(block: bytes, above: int) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each line that has some."""
    for number, line in enumerate(block.decode(errors="replace").split("\n"), above + 1):
        if cells := [cell for cell in _CELL.findall(line) if cell[0] != "%"]:
            yield number, cells


def _unquoted(cell: str) -> str | None:
    if not cell.startswith(("'", '"')):
        return None if cell == "?" else cell
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), cell[1:-1])
