"""Looking at the start of a text table, and as far on as it takes to find its layout."""

from __future__ import annotations

import logging
import re
import time

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.csv.dialect import Dialect, sniff
from stream_pca_connectors.files.csv.layout import Layout, find_layout
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.reader import (
    BOM,
    Context,
    count,
    line_blocks,
    too_long,
    whole_lines,
    with_line_feeds,
)
from stream_pca_connectors.selection import Kind

log = logging.getLogger(__name__)

_SAMPLE, _LATER_SAMPLE, _LONGEST_PREAMBLE = 1 << 16, 1 << 13, 1 << 20
"""Bytes. Less will do in later files, since the columns are already chosen."""
_FEW_ROWS = 100
_PATIENCE = 1.0
"""Seconds for which a pipe's first few lines wait for more, before they are judged alone."""
_SEPARATOR_LINE = re.compile(rb'"?sep=([\t -~])"?[,;\t]*\r?\n', re.IGNORECASE)
_COUNTS_LINE = re.compile(rb"\d+ (\d{1,7}) ?\r?\n")


class Survey:
    def __init__(self, stream: Stream, context: Context, vectors: bool) -> None:
        self._stream, self._vectors = stream, vectors
        self._columns, self._options, self._context = context.columns, context.options, context
        self._opened = time.monotonic()

    def again(self, size: int) -> Layout:
        """The layout as an earlier run found it, from the same `size` bytes."""
        return self._layout(with_line_feeds(self._stream.wait_for(size)))

    def first(self, final: bool) -> tuple[Layout, int, int] | None:
        """The layout, the sample's size and the offset of the data; None until there are rows."""
        stream, size = self._stream, _LATER_SAMPLE if self._columns.used else _SAMPLE
        while True:
            sample, size, full = self._sample(size, final)
            trickle = stream.pipe and not (stream.ended or full)
            if trickle and time.monotonic() < self._opened + _PATIENCE:
                return None
            layout = self._layout(sample)
            numeric = not {Kind.NUMBER, Kind.BOOLEAN}.isdisjoint(layout.kinds.values())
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
        start = len(sample) - len(sample.split(b"\n", layout.above)[-1])
        if full and not self._columns.used:
            self._look_ahead(layout, start)
        if early and stream.pipe:  # too soon to say that NA is all that a column holds
            for name, cells in zip(layout.names, layout.sample, strict=True):
                if layout.kinds[name] is Kind.EMPTY and any(cells):
                    layout.kinds[name] = Kind.NUMBER
        return layout, len(sample), start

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

    def _layout(self, sample: bytes) -> Layout:
        text = sample.removeprefix(BOM).rstrip(b"\x1a")
        text += b"" if text.endswith(b"\n") else b"\n"
        above, separator = self._options.skip_lines or 0, self._options.separator
        text = text.split(b"\n", above)[-1] if text.count(b"\n") >= above else b""
        # R quotes its row names. Word vectors have no quoting.
        vectors = self._vectors or (False if text.count(b'\n"') > text.count(b"\n") / 2 else None)
        if line := _SEPARATOR_LINE.match(text):
            above, text, separator = above + 1, text[line.end() :], separator or line[1].decode()
        elif (line := _COUNTS_LINE.match(text)) and not self._options.header:  # word2vec's
            second = text[line.end() :].partition(b"\n")[0].split()
            if len(second) == int(line[1]) + 1 and (len(second) > 2 or vectors):
                above, text, vectors = above + 1, text[line.end() :], True
        dialect, width, records = sniff(text, " " if vectors else separator)
        if vectors:
            dialect = Dialect(" ", quotes=False)
            records = list(dialect.records(dialect.tidy(text)))
        records = [(above + line, cells) for line, cells in records]
        return find_layout(self._stream.label, dialect, width, records, self._context, vectors)

    def _look_ahead(self, layout: Layout, start: int) -> None:
        """Search the rest of a file, or what has come of a pipe, for the empty columns' values."""
        if not (empty := layout.empty_places(self._columns)):
            return
        from stream_pca_connectors.files.csv.bulk import first_cells

        if self._stream.pipe:
            data = with_line_feeds(self._stream.peek(limits.BLOCK))[start:]
            blocks = iter([data[: layout.dialect.whole(data)]])
        else:
            (stream := self._stream.again()).advance(start)
            blocks = line_blocks(stream, layout.dialect.whole)
        while empty and (block := next(blocks, None)):
            for place, cells in first_cells(layout, block, empty).items():
                if (kind := layout.kind_of(place, cells)) is not Kind.EMPTY:
                    layout.kinds[layout.names[place]] = kind
                    empty.remove(place)
