"""Looking at the start of a text table, and as far on as it takes to find its layout."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.csv.dialect import Dialect, LineError, Record, is_blank
from stream_pca_connectors.files.csv.layout import Layout, find_layout
from stream_pca_connectors.files.csv.sniffing import sniff
from stream_pca_connectors.files.csv.stacked import Section, shapes_of, stacked_tables
from stream_pca_connectors.files.formats.choice import choose_table
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.reader import (
    BOM,
    Context,
    State,
    count,
    line_blocks,
    too_long,
    whole_lines,
    with_line_feeds,
)
from stream_pca_connectors.selection import Kind
from stream_pca_connectors.tables.vectors import is_vector
from stream_pca_connectors.wording import quoted

log = logging.getLogger(__name__)

_SAMPLE, _LATER_SAMPLE, _LONGEST_PREAMBLE = 1 << 16, 1 << 13, 1 << 20
"""Bytes. Less will do in later files, since the columns are already chosen."""
_FEW_ROWS = 100
_PATIENCE = 1.0
"""Seconds for which a pipe's first few lines wait for more, before they are judged alone."""
_SEPARATOR_LINE = re.compile(rb'"?sep=([\t -~])"?[,;\t]*\r?\n', re.IGNORECASE)
_COUNTS_LINE = re.compile(rb"\d+ (\d{1,7}) ?\r?\n")


def first_lines(text: bytes, lines: int) -> bytes:
    *kept, rest = text.split(b"\n", max(0, lines))
    return text[: len(text) - len(rest)] if len(kept) >= lines else text


def _text_of(sample: bytes) -> bytes:
    text = sample.removeprefix(BOM).rstrip(b"\x1a")
    return text if text.endswith(b"\n") else text + b"\n"


class Survey:
    def __init__(self, stream: Stream, context: Context, state: State) -> None:
        self._stream, self._vectors = stream, state["format"] == "vectors"
        self._sniff = lru_cache(1)(sniff)
        self._columns, self._options, self._context = context.columns, context.options, context
        self._opened = time.monotonic()
        self.table: list[int] = []
        """Of one table among several: the lines above it, and above its end unless it is last."""

    def again(self, state: State) -> Layout:
        """The layout as an earlier run found it, from the same bytes."""
        if "table" in state:
            self.table = state["table"]
            self._pass_lines(self.table[0])
        sample = with_line_feeds(self._stream.wait_for(state["sample"] - self._stream.offset))
        return self._layout(sample, state.get("decimals", ""))

    def first(self, final: bool) -> tuple[Layout, int, int] | None:
        """The layout, where the sample ends and where the data begin; None until there are rows."""
        stream, size = self._stream, _LATER_SAMPLE if self._columns.used else _SAMPLE
        while True:
            sample, size, full = self._sample(size, final)
            trickle = stream.pipe and not (stream.ended or full)
            if trickle and time.monotonic() < self._opened + _PATIENCE:
                return None
            if not self.table and self._choose(sample):
                continue
            layout = self._layout(sample)
            numeric = not {Kind.NUMBER, Kind.BOOLEAN}.isdisjoint(layout.kinds.values())
            numeric = numeric or any(is_vector(cells[-1]) for cells in layout.sample if cells)
            if numeric or not full or size >= _LONGEST_PREAMBLE:
                break
            size *= 4
        all_there = stream.ended and final
        early = not (all_there or full) and len(layout.sample[0]) < _FEW_ROWS
        if not any(layout.sample) or (early and not numeric):
            if all_there:
                log.warning("%s has no rows", stream.label)
            return None
        layout.report(stream.label)
        start = len(first_lines(sample, layout.above - sum(self.table[:1])))
        if full and not self._columns.used:
            self._look_ahead(layout, start)
        if early and stream.pipe:  # too soon to say that NA is all that a column holds
            for name, cells in zip(layout.names, layout.sample, strict=True):
                if layout.kinds[name] is Kind.EMPTY and any(cells):
                    layout.kinds[name] = Kind.NUMBER
        return layout, stream.offset + len(sample), stream.offset + start

    def _choose(self, sample: bytes) -> bool:
        """If the file holds several tables, move on to the one that is meant."""
        if self._vectors or self._options.skip_lines is not None or not sample.strip():
            return False
        dialect, _, records = self._sniff(_text_of(sample), self._options.separator, 0)
        broken = any(is_blank(cells[1:]) for _, cells in records)
        several = broken and len(stacked_tables(records, dialect.spaced)) > 1
        if not (several or self._options.array):
            return False
        label, tables = self._stream.label, self.tables(dialect)
        if len(tables) < 2:  # --array may be meant for another file of the source
            return False
        table = tables[name := choose_table(label, shapes_of(tables), self._options.array)]
        log.info("%s: reading table %s, one of %d", label, quoted(name), len(tables))
        self.table = [table.start] if table.end is None else [table.start, table.end]
        self._pass_lines(table.start)
        return True

    def tables(self, dialect: Dialect) -> dict[str, Section]:
        """All those of a file, or of what has come of a pipe."""

        def records(line: int = 0) -> Iterator[Record]:
            with suppress(LineError):  # the reading proper names it
                for block in self._blocks(dialect, 0):
                    yield from dialect.records(dialect.tidy(_text_of(block)), line, strict=False)
                    line += count(block, b"\n")

        return stacked_tables(records(), dialect.spaced)

    def _blocks(self, dialect: Dialect, offset: int) -> Iterator[bytes]:
        """A file from an offset on, or what has come of a pipe. The stream stays where it is."""
        ahead = offset - self._stream.offset
        if self._stream.pipe:
            data = with_line_feeds(self._stream.peek(limits.BLOCK))[max(0, ahead) :]
            return iter([data[: dialect.whole(data)]])
        return line_blocks(self._stream.again(offset), dialect.whole)

    def _pass_lines(self, lines: int) -> None:
        while lines and (data := with_line_feeds(self._stream.wait_for(_SAMPLE))):
            *passed, rest = data.split(b"\n", lines)
            self._stream.advance(len(data) - len(rest) if passed else len(data))
            lines -= len(passed)

    def _sample(self, size: int, final: bool) -> tuple[bytes, int, bool]:
        """Several whole lines, the size that it took to get them, and whether there is more."""
        while True:
            data = with_line_feeds(self._stream.peek(size))
            sample = data if self._stream.ended and final else data[: whole_lines(data)]
            lines = count(sample, b"\n") - sample.count(b"\n# ") - (self._options.skip_lines or 0)
            if len(data) < size or lines >= 8 or (sample and size >= limits.MAX_LINE):
                return sample, size, len(data) == size
            if size >= limits.MAX_LINE:
                raise too_long(f"{self._stream.label}, line 1")
            size *= 2

    def _layout(self, sample: bytes, decimals: str = "") -> Layout:
        text, separator = _text_of(sample), self._options.separator
        above = self._options.skip_lines or 0
        text = text[len(first_lines(text, above)) :]
        if self.table:
            above = self.table[0]
            text = first_lines(text, self.table[1] - above) if self.table[1:] else text
        # R quotes its row names. Word vectors have no quoting.
        vectors = self._vectors or (False if text.count(b'\n"') > text.count(b"\n") / 2 else None)
        if line := _SEPARATOR_LINE.match(text):
            above, text, separator = above + 1, text[line.end() :], separator or line[1].decode()
        elif (line := _COUNTS_LINE.match(text)) and not self._options.header:  # word2vec's
            second = text[line.end() :].partition(b"\n")[0].split()
            if len(second) == int(line[1]) + 1 and (len(second) > 2 or vectors):
                above, text, vectors = above + 1, text[line.end() :], True
        dialect, width, records = self._sniff(text, " " if vectors else separator, above)
        if vectors:
            dialect = Dialect(" ", quotes=False)
            records = list(dialect.records(dialect.tidy(text), above))
        label = self._stream.label
        return find_layout(label, dialect, width, records, self._context, vectors, decimals)

    def _look_ahead(self, layout: Layout, start: int) -> None:
        """Search the rest of a file, or what has come of a pipe, for the empty columns' values."""
        if not (empty := layout.empty_places(self._columns)):
            return
        from stream_pca_connectors.files.csv.bulk import first_cells

        blocks = self._blocks(layout.dialect, self._stream.offset + start)
        while empty and (block := next(blocks, None)):
            for place, cells in first_cells(layout, block, empty).items():
                if (kind := layout.kind_of(place, cells)) is not Kind.EMPTY:
                    layout.kinds[layout.names[place]] = kind
                    empty.remove(place)
