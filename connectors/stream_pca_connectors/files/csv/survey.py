"""How much of a text table to look at before reading it."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import closing

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.csv.layout import Layout, column_kind, find_layout
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.reader import BOM, Context, count, too_long, with_line_feeds
from stream_pca_connectors.names import unnamed
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.selection import Kind
from stream_pca_connectors.wording import listed

log = logging.getLogger(__name__)

_SAMPLE, _LATER_SAMPLE, _LONGEST_PREAMBLE = 1 << 16, 1 << 13, 1 << 20
"""Bytes. Less will do in later files, since the columns are already chosen."""
_FEW_ROWS = 100
_PATIENCE = 1.0
"""Seconds for which a pipe's first few lines wait for more, before they are judged alone."""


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
            numeric = Kind.NUMBER in layout.kinds.values()
            if numeric or not full or size >= _LONGEST_PREAMBLE:
                break
            size *= 4
        all_there = stream.ended and final
        early = not (all_there or full) and len(layout.sample[0]) < _FEW_ROWS
        if not any(layout.sample) or (early and not numeric):
            if all_there:
                log.warning("%s has no rows", stream.label)
            return None
        if layout.passed:
            lines = f"line{'s' * (len(layout.passed) > 1)} {listed(map(str, layout.passed))}"
            log.info("%s: passed over %s, as a title or units", stream.label, lines)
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
            sample = data if self._stream.ended and final else data[: data.rfind(b"\n") + 1]
            lines = count(sample, b"\n") - sample.count(b"\n# ") - (self._options.skip_lines or 0)
            if len(data) < size or lines >= 8 or (sample and size >= limits.MAX_LINE):
                return sample, size, len(data) == size
            if size >= limits.MAX_LINE:
                raise too_long(f"{self._stream.label}, line 1")
            size *= 2

    def _layout(self, sample: bytes) -> Layout:
        text, label = sample.removeprefix(BOM).rstrip(b"\x1a"), self._stream.label
        text += b"" if text.endswith(b"\n") else b"\n"
        layout = find_layout(label, text, self._options, self._columns.gaps, self._vectors)
        earlier = self._context.header
        if earlier and not (layout.header or layout.words) and any(layout.sample):
            if len(earlier) != len(layout.names):
                raise SourceError(
                    f"{label}: it has no header, and {len(layout.names):,} columns where the "
                    f"file before it has {len(earlier):,}"
                )
            layout.names = earlier
        elif not layout.words and (features := self._by_position(layout)):
            layout.names = features
        layout.judge(self._columns.gaps)
        return layout

    def _by_position(self, layout: Layout) -> list[str] | None:
        """A model's columns, if the table has as many and one of the two has no names."""
        features = list(self._columns.selection.needs)
        nameless = not layout.header or features == list(map(unnamed, range(len(features))))
        alike = len(features) == len(layout.names) and set(features).isdisjoint(layout.names)
        return features if nameless and alike else None

    def _look_ahead(self, layout: Layout, start: int) -> None:
        """Search the rest of the file for the first values of columns that begin with gaps."""
        wanted = self._columns.wanted(layout.names)
        blank = [
            place
            for place, name in enumerate(layout.names)
            if layout.kinds[name] is Kind.EMPTY and name in wanted and not layout.is_margin(place)
        ]
        for block in self._blocks(layout, start) if blank else ():
            from stream_pca_connectors.files.csv.bulk import first_cells

            for place, cells in first_cells(layout, block, blank).items():
                if (
                    kind := column_kind(cells, layout.decimal(place), self._columns.gaps)
                ) is not Kind.EMPTY:
                    layout.kinds[layout.names[place]] = kind
                    blank.remove(place)
            if not blank:
                return

    def _blocks(self, layout: Layout, start: int) -> Iterator[bytes]:
        """The rest of a file, or as much of a pipe as has come, without passing it."""
        if self._stream.pipe:
            data = with_line_feeds(self._stream.peek(limits.BLOCK))[start:]
            yield data[: layout.dialect.whole(data)]
            return
        with closing(self._stream.again()) as stream:
            stream.advance(start)
            while data := with_line_feeds(stream.peek(limits.BLOCK)):
                yield (block := data[: layout.dialect.whole(data) or len(data)])
                stream.advance(len(block))
