"""Delimited text, and word vectors, which are a plain kind of it."""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Iterable
from mmap import mmap

from stream_pca_connectors.files.csv.careful import parse_carefully
from stream_pca_connectors.files.csv.dialect import located
from stream_pca_connectors.files.csv.footer import split_footer
from stream_pca_connectors.files.csv.layout import Layout
from stream_pca_connectors.files.csv.plan import Piece, TextPlan
from stream_pca_connectors.files.csv.survey import Survey
from stream_pca_connectors.files.io.fingerprint import HEAD, telling_text
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.reader import Context, LineReader, State
from stream_pca_connectors.protocol import Batch

log = logging.getLogger(__name__)

_WORTH_IMPORTING = 1 << 19
"""Files of fewer bytes in all are parsed in less time than importing polars takes."""
_MOST_HELD_BACK = 1 << 20
"""Bytes of footer and empty rows."""
_LONGEST_CELL = 4 << 20
"""How far past a cut a quote is looked for. In a longer cell, the part above refuses the cut."""
_CUT_TRIES = 1000


class DelimitedReader(LineReader):
    def __init__(self, stream: Stream, context: Context, state: State) -> None:
        super().__init__(stream, context, state)
        self._survey = Survey(stream, context, vectors=self.state["format"] == "vectors")
        if "sample" in self.state:
            with located(self.where):
                layout = self._survey.again(self.state["sample"])
            if "decimals" in self.state:
                layout.decimals = list(self.state["decimals"])
            self._adopt(layout, quiet=True)

    def _adopt(self, layout: Layout, quiet: bool) -> None:
        self._layout, self._plan = layout, TextPlan(self.label, layout, self.context, quiet=quiet)
        # Polars reserves room by the column, so wide blocks cost more memory than their bytes.
        self.block_share = 0.5 if len(layout.names) > 700 else 1

    def _settled(self, final: bool) -> bool:
        """Find the layout and choose the columns. False while there are no rows to judge by."""
        if "sample" not in self.state:
            with located(self.where):
                found = self._survey.first(final)
            if found is None:
                return False
            layout, size, start = found
            self.state |= {"sample": size, "offset": start, "line": layout.above}
            self._adopt(layout, quiet=False)
        return True

    def read(self, final: bool) -> Batch | None:
        return super().read(final) if self._settled(final) else None

    def unfinished(self) -> Batch | None:
        state = dict(self.state)  # what is concluded from half a line is not kept
        try:
            if not self._settled(final=True):
                return None
            self.stream.advance(self.state["offset"] - self.stream.offset)
            return super().unfinished()
        finally:
            if "sample" in state and "decimals" in self.state.keys() - state:
                self._layout.decimals = None
            self.state = state

    def parts(self) -> list[State]:
        return super().parts() if self._settled(final=True) else []

    def next_cut(self, text: mmap, near: int) -> int | None:
        """A line's start is outside any quoted cell if the next lone quote cannot close one."""
        dialect = self._layout.dialect
        closing = re.compile(
            rb'(?:[^"]++|"")*+"(?![^\t\r\n%b])' % re.escape(dialect.separator.encode())
        )
        farthest = near + _LONGEST_CELL
        for _ in range(_CUT_TRIES):
            if near > farthest or not (cut := super().next_cut(text, near)):
                break
            quote = text.find(b'"', cut, cut + _LONGEST_CELL) if dialect.quotes else -1
            if quote >= 0 and (cell := closing.match(text, quote, cut + _LONGEST_CELL)):
                near = cell.end()
                continue
            above = text[max(0, cut - HEAD) : cut].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            if split_footer(self._layout, above)[0] == len(above):
                return cut
            near = cut
        return None

    def whole(self, data: bytes) -> int:
        """What looks like a footer waits for more lines, which show whether it is one."""
        end = self._layout.dialect.whole(data)
        start = max(0, end - _MOST_HELD_BACK)
        rows = split_footer(self._layout, data[start:end])[0]
        return start + rows if rows or not start else end

    def extent(self) -> int:
        sample: int = self.state.get("sample", 0) if self.stream.plain else 0
        return max(super().extent(), sample)

    def telling(self, head: bytes) -> int | None:
        return telling_text(head, self._layout.above, row_lines=True)

    def parse(self, block: bytes, line: int, last: bool) -> Batch | None:
        layout, undecided = self._layout, self._layout.decimals is None
        end, footer = split_footer(layout, block) if last else (len(block), {})
        self.footer = len(block) - end
        body = layout.dialect.tidy(block[:end])
        with located(self.where):
            batch = self._plan.batch(lambda: self._pieces(body, line), self.where)
        if undecided and layout.decimals:
            self.state["decimals"] = "".join(layout.decimals)
        for offset, what in sorted(footer.items()):
            above = line + block.count(b"\n", 0, offset)
            log.warning("%s: left out as %s", self.where(above + 1), what)
        return batch

    def _pieces(self, block: bytes, line: int) -> Iterable[Piece]:
        if "polars" in sys.modules or len(block) * len(self.context.locations()) > _WORTH_IMPORTING:
            from stream_pca_connectors.files.csv.bulk import BulkParser

            return BulkParser(self._plan).parse(block, line)
        return [parse_carefully(self._plan, block, line)]
