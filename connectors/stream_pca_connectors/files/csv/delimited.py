"""Delimited text, and word vectors, which are a plain kind of it."""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from mmap import mmap

from stream_pca_connectors.files.csv.careful import parse_carefully
from stream_pca_connectors.files.csv.dialect import LineError, located
from stream_pca_connectors.files.csv.footer import split_footer
from stream_pca_connectors.files.csv.layout import Layout
from stream_pca_connectors.files.csv.plan import Piece, TextPlan
from stream_pca_connectors.files.csv.stacked import shapes_of, stacked_tables
from stream_pca_connectors.files.csv.survey import Survey, first_lines
from stream_pca_connectors.files.formats.choice import choose_table
from stream_pca_connectors.files.io.fingerprint import HEAD
from stream_pca_connectors.files.reader import LineReader, State, with_line_feeds
from stream_pca_connectors.protocol import Batch

log = logging.getLogger(__name__)

_WORTH_IMPORTING = 1 << 19
"""Files of fewer bytes in all are parsed in less time than importing polars takes."""
_MOST_HELD_BACK = 1 << 20
"""Bytes of footer and empty rows."""
_LONGEST_CELL = 4 << 20
"""How far past a cut a quote is looked for. In a longer cell, the part above refuses the cut."""
_CUT_TRIES = 1000
_HEADING = 8
"""About the most lines from one table's last row to the next one's first."""


class DelimitedReader(LineReader):
    def begin(self) -> None:
        self._survey = Survey(self.stream, self.context, self.state)
        self._searched = self.options.skip_lines is not None
        """Whether there is no more need to look for other tables."""
        if "sample" in self.state:
            with located(self.where):
                layout = self._survey.again(self.state)
            self._adopt(layout, quiet=True)

    def _adopt(self, layout: Layout, quiet: bool) -> None:
        self._layout, self._plan = layout, TextPlan(self.label, layout, self.context, quiet=quiet)
        self.header_lines = layout.above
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
            self.state |= {"table": self._survey.table} if self._survey.table else {}
            self._adopt(layout, quiet=False)
            self._keep_decimals()
        return True

    def _keep_decimals(self) -> None:
        if "decimals" not in self.state and (marks := self._layout.decimals):
            self.state["decimals"] = "".join(marks[:1] if len({*marks}) == 1 else marks)

    def read(self, final: bool) -> Batch | None:
        return super().read(final) if self._settled(final) else None

    def unfinished(self) -> Batch | None:
        # What is concluded from half a line is not kept.
        state, notation = dict(self.state), self.columns.notation
        try:
            if not self._settled(final=True):
                return None
            self.stream.advance_to(self.state["offset"])
            return super().unfinished()
        finally:
            if "sample" in state and "decimals" in self.state.keys() - state:
                self._layout.decimals = None
            self.state, self.columns.notation = state, notation

    def parts(self) -> list[State]:
        if not self._settled(final=True):
            return []
        parts, dialect = [{}] if "table" in self.state else super().parts(), self._layout.dialect
        if len(parts) < 2 or self._layout.decimals:
            return parts
        # All numbers have been whole, and no part is to find the decimal mark on its own.
        text, starts = self.stream.mapped(), [part["start"] for part in parts]
        heads = (with_line_feeds(text[at : at + HEAD]) for at in starts[:: len(starts) // 20 + 1])
        sample = dialect.tidy(b"".join(head[: dialect.whole(head)] for head in heads))
        with suppress(LineError):  # the part names it
            self._plan.settle_decimals([*dialect.records(sample, strict=False)])
        self._keep_decimals()
        return [self.state | part for part in parts]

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

    def parse(self, block: bytes, line: int, last: bool) -> Batch | None:
        layout, cut = self._layout, False
        for stop in self._survey.table[1:]:
            own = first_lines(block, stop - line)
            block, cut = own, len(own) < len(block)
        end, footer = split_footer(layout, block) if last or cut else (len(block), {})
        self.footer = 0 if cut else len(block) - end
        body = layout.dialect.tidy(block[:end])
        with located(self.where):
            try:
                batch = self._plan.batch(lambda: self._pieces(body, line), self.where)
            except LineError as error:
                self._plan.repeats.append(error.args[0])
                raise
            finally:
                self._refuse_stacked(body, line)
        self._keep_decimals()
        for offset, what in sorted(footer.items()):
            above = line + block.count(b"\n", 0, offset)
            log.warning("%s: left out as %s", self.where(above + 1), what)
        return batch

    def _refuse_stacked(self, block: bytes, line: int) -> None:
        """A fault or a header may begin another table, too far down for the survey to have seen."""
        dialect, odd, self._plan.repeats = self._layout.dialect, self._plan.repeats, []
        lines = block.split(b"\n") if odd and not self._searched else []
        for index in (above - line for above in odd if lines):
            near = b"\n".join(lines[max(0, index - _HEADING) : index + _HEADING])
            with suppress(LineError):
                records = [(0, ["0"]), *dialect.records(near, strict=False)]
                if len(stacked_tables(records, dialect.spaced)) > 1:
                    choose_table(self.label, shapes_of(self._survey.tables(dialect)), None)
                    self._searched = True
                    return

    def _pieces(self, block: bytes, line: int) -> Iterable[Piece]:
        if "polars" in sys.modules or len(block) * len(self.context.locations()) > _WORTH_IMPORTING:
            from stream_pca_connectors.files.csv.bulk import BulkParser

            return BulkParser(self._plan).parse(block, line)
        return [parse_carefully(self._plan, block, line)]
