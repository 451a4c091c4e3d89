"""Delimited text, and word vectors, which are a plain kind of it."""

from __future__ import annotations

import logging
import math
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_pca_connectors.cells import quoted
from stream_pca_connectors.files import limits
from stream_pca_connectors.files.columns import EMPTY, listed, unnamed
from stream_pca_connectors.files.footer import cut_footer
from stream_pca_connectors.files.header import Unclear
from stream_pca_connectors.files.layout import Layout, find_layout, kind_of
from stream_pca_connectors.files.reader import (
    BOM,
    Context,
    LineReader,
    State,
    count,
    too_long,
    with_line_feeds,
)
from stream_pca_connectors.files.stream import Stream
from stream_pca_connectors.files.table import Plan, Rows, parse_carefully
from stream_pca_connectors.protocol import Batch, SourceError

if TYPE_CHECKING:
    from stream_pca_connectors.files.bulk import BulkParser

log = logging.getLogger(__name__)

SAMPLE = 1 << 16
"""Bytes by which a layout is judged. Less will do in later files, once the columns are chosen."""
WORTH_IMPORTING = 1 << 19
"""Files of fewer bytes in all are parsed in less time than importing polars takes."""
_PATIENCE = 1.0
"""Seconds for which a pipe's first few lines wait for more, before they are judged alone."""


class DelimitedReader(LineReader):
    def __init__(self, stream: Stream, context: Context, state: State) -> None:
        super().__init__(stream, context, state)
        self._layout: Layout | None = None
        self._kinds: dict[str, str | None] = {}
        self._bulk: BulkParser | None = None
        self._opened = time.monotonic()
        if "sample" in self.state:
            self._settle(final=True)

    def read(self, final: bool) -> Batch | None:
        return super().read(final) if self._layout or self._settle(final) else None

    def unfinished(self) -> Batch | None:
        if self._layout:
            return super().unfinished()
        state = dict(self.state)  # what is concluded from half a line is not kept
        try:
            if not self._settle(final=True):
                return None
            self.stream.advance(self.state["offset"])
            return super().unfinished()
        finally:
            self.state = state

    def parts(self) -> list[State]:
        if not self._settle(final=True):
            return []
        assert self._layout
        body = self.stream.peek(self.state["sample"])[self.state["offset"] :]
        # A cut could fall inside a quoted cell, which no part could tell by itself.
        return [{}] if self._layout.dialect.quotes and b'"' in body else super().parts()

    def whole(self, data: bytes) -> int:
        assert self._layout
        return self._layout.dialect.whole(data)

    def extent(self) -> int:
        return max(super().extent(), self.state.get("sample", 0) * self.stream.plain)

    def _fault(self, error: Unclear) -> SourceError:
        line, cause = error.args
        return SourceError(
            f"{self.where(line + 1)}{',' if cause[:7] == 'column ' else ':'} {cause}"
        )

    def _settle(self, final: bool) -> bool:
        """Find the layout and choose the columns. False while there are no rows to judge by."""
        known, size = self.state.get("sample"), SAMPLE // (8 if self.columns.used else 1)
        while True:
            data = with_line_feeds(self.stream.wait_for(known) if known else self.stream.peek(size))
            over = self.stream.ended and final and not known
            sample = data if over or known else data[: data.rfind(b"\n") + 1]
            more = not known and len(data) == size and size < limits.MAX_LINE
            lines = count(sample, b"\n") - sample.count(b"\n# ") - (self.options.skip_lines or 0)
            if more and lines < 8:
                size *= 2
                continue
            if not sample and len(data) >= limits.MAX_LINE:
                raise too_long(self.where(1))
            waiting = self.stream.pipe and not self.stream.ended and not known and not more
            if waiting and time.monotonic() < self._opened + _PATIENCE:
                return False
            try:
                layout = self._layout_of(sample)
            except Unclear as error:
                raise self._fault(error) from None
            kinds = layout.kinds(self.columns.gaps)
            if None in kinds.values() or not more or size >= limits.BLOCK // 8:
                break
            size *= 4  # perhaps a long preamble
        if not any(layout.sample) or (
            None not in kinds.values()
            and not (over or more or known)
            and len(layout.sample[0]) < 100
        ):
            if over and not self.columns.used and sample.strip():
                log.warning("%s has no rows", self.label)
            return False
        if known and (decimals := self.state.get("decimals")):
            layout.decimals = list(decimals)
        self._layout, self._kinds = layout, kinds
        if not known:
            start = len(sample) - len(sample.split(b"\n", layout.above)[-1])
            self.state |= {"sample": len(sample), "offset": start, "line": layout.above}
            if layout.passed:
                lines_passed = (
                    f"line{'s' * (len(layout.passed) > 1)} {listed(map(str, layout.passed))}"
                )
                log.info("%s: passed over %s, as a title or units", self.label, lines_passed)
            if not (self.columns.used or self.stream.ended):
                self._look_ahead()
            if (
                not (over or more) and self.stream.pipe and len(layout.sample[0]) < 100
            ):  # too early to say that NA is all it holds
                for name, cells in zip(layout.names, layout.sample, strict=True):
                    kinds[name] = None if kinds[name] == EMPTY and any(cells) else kinds[name]
        self._admit(quiet=bool(known))
        return True

    def _layout_of(self, sample: bytes) -> Layout:
        text = sample.removeprefix(BOM).rstrip(b"\x1a")
        vectors, earlier = self.state["format"] == "vectors", self.columns.header
        text += b"" if text.endswith(b"\n") else b"\n"
        layout = find_layout(self.label, text, self.options, self.columns.gaps, vectors)
        if not layout.header and not layout.words and earlier and any(layout.sample):
            if len(earlier) != len(layout.names):
                raise SourceError(
                    f"{self.label}: it has no header, and {len(layout.names):,} columns where "
                    f"the file before it has {len(earlier):,}"
                )
            layout.names = earlier
        return layout

    def _look_ahead(self) -> None:
        """Search the rest of the file for the first values of columns that begin with gaps."""
        layout = self._layout
        assert layout
        ends = len(layout.names) - 1
        wanted = self.columns.selection.pick(dict.fromkeys(self._kinds), complete=False).used
        blank = [
            place
            for place, name in enumerate(layout.names)
            if self._kinds[name] == EMPTY
            and name in wanted
            and (
                layout.header[place] if layout.header else place < ends or any(layout.sample[place])
            )
        ]
        if not blank:
            return
        from stream_pca_connectors.files.bulk import first_cells

        for block in self._blocks_ahead():
            for place, cells in first_cells(layout, block, blank).items():
                if (kind := self._kind(place, cells)) != EMPTY:
                    self._kinds[layout.names[place]] = kind
                    blank.remove(place)
            if not blank:
                return

    def _blocks_ahead(self) -> Iterator[bytes]:
        """The rest of a file, or as much of a pipe as has come, without passing it."""
        if self.stream.pipe:
            data = with_line_feeds(self.stream.peek(limits.BLOCK))[self.state["offset"] :]
            yield data[: self.whole(data)]
            return
        with closing(self.stream.again()) as stream:
            stream.advance(self.state["offset"])
            while data := with_line_feeds(stream.peek(limits.BLOCK)):
                yield (block := data[: self.whole(data) or len(data)])
                stream.advance(len(block))

    def _kind(self, place: int, cells: Sequence[str]) -> str | None:
        assert self._layout
        return kind_of(cells, self._layout.decimal(place), self.columns.gaps)

    def _admit(self, quiet: bool) -> None:
        layout, columns, choice = self._layout, self.columns, self.columns.selection
        assert layout
        places = {name: place for place, name in enumerate(layout.names)}

        def sample(name: str) -> list[float]:
            cells, mark = layout.sample[places[name]][:100], layout.decimal(places[name])
            values = (columns.gaps.number(cell, mark) for cell in cells)
            return [value for value in values if value is not None and not math.isnan(value)]

        self._used = columns.admit(self.label, self._kinds, sample, quiet=quiet)
        columns.header = layout.names
        rest = [place for name, place in places.items() if name in columns.left_out]
        wanted = set(choice.pick(dict.fromkeys(places), complete=False).used) if rest else set()
        # An empty column, or one that has only said "off", may yet turn to numbers.
        self._watched = [
            place
            for place in rest
            if columns.left_out[name := layout.names[place]] in (EMPTY, "text")
            and name in wanted
            and (self._kinds[name] == EMPTY or len({*layout.sample[place]}) < 3)
        ]
        self._carried = [
            place
            for place in (rest if choice.carry else ())
            if self._kinds[layout.names[place]] != EMPTY or layout.names[place] != unnamed(place)
        ]
        numbers = [places[name] for name in (*self._used, choice.weight_column) if name is not None]
        clock = places[choice.time_column] if choice.time_column else None
        texts = sorted({*self._watched, *self._carried})
        self._plan, self._bulk = (
            Plan(layout, columns.gaps, numbers, clock, texts, choice.carry),
            None,
        )

    def parse(self, block: bytes, line: int, last: bool) -> Batch | None:
        layout = self._layout
        assert layout
        block = layout.dialect.tidy(block)
        body, cuts = cut_footer(layout, block, last)
        undecided = layout.decimals is None
        try:
            pieces = self._pieces(body, line)
            while self._woke(pieces):
                pieces = self._pieces(body, line)
        except Unclear as error:
            raise self._fault(error) from None
        if undecided and layout.decimals:
            self.state["decimals"] = "".join(layout.decimals)
        for offset, what in cuts:
            log.warning(
                "%s: left out as %s", self.where(line + block.count(b"\n", 0, offset) + 1), what
            )
        return self._batch(pieces) if pieces else None

    def _pieces(self, block: bytes, line: int) -> list[Rows]:
        if (
            "polars" not in sys.modules
            and len(block) * len(self.context.places()) < WORTH_IMPORTING
        ):
            pieces = [parse_carefully(self._plan, block, line)]
        else:
            from stream_pca_connectors.files.bulk import BulkParser

            self._bulk = self._bulk or BulkParser(self._plan)
            pieces = list(self._bulk.parse(block, line))
        return [piece for piece in pieces if len(piece.values)]

    def _woke(self, pieces: list[Rows]) -> bool:
        """Whether a column that was left out as empty has begun to hold numbers, and so joins."""
        assert self._layout
        for place in self._watched:
            name = self._layout.names[place]
            cells = [cell for piece in pieces for cell in _some(piece.texts[place])]
            if self._kinds[name] == EMPTY and (kind := self._kind(place, cells)) != EMPTY:
                self._kinds[name] = kind
                self._layout.sample[place] = tuple(cells)
                self._admit(quiet=True)
                return True
            if len(cells) > 4 and self._kind(place, cells) is None:
                word = quoted(next(filter(None, self._layout.sample[place]), ""))
                raise SourceError(
                    f"{self.label}: column {quoted(name)} begins with {word} and turns to numbers "
                    f"later; if that means missing use --na {word}, or --exclude the column"
                )
        return False

    def _batch(self, pieces: list[Rows]) -> Batch:
        def joined(arrays: list[Any]) -> Any:
            return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

        assert self._layout
        values, weights, carried = joined([piece.values for piece in pieces]), None, None
        if self.columns.selection.weight_column:
            values, weights = values[:, :-1], values[:, -1]
        if self._carried:
            import polars as pl

            carried = pl.DataFrame(
                pl.concat(
                    [
                        pl.Series(self._layout.names[place], p.texts[place], pl.String)
                        for p in pieces
                    ]
                )
                for place in self._carried
            )
        numberings = [piece.lines for piece in pieces]
        lines = cache(lambda: joined([numbering() for numbering in numberings]))
        return Batch(
            values,
            self._used,
            lambda row: self.where(int(lines()[row]) + 1),
            times=None if self._plan.time is None else joined([piece.times for piece in pieces]),
            weights=weights,
            carried=carried,
        )


def _some(cells: Any) -> list[str]:
    """A few distinct cells of a list or a series."""
    distinct = (
        dict.fromkeys(cells)
        if isinstance(cells, list)
        else cells.unique(maintain_order=True).head(50)
    )
    return [cell for cell in distinct if cell is not None][:50]
