"""Delimited text, and word vectors, which are a plain kind of it."""

from __future__ import annotations

import logging
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_pca_connectors.cells import is_number
from stream_pca_connectors.files.csv.footer import cut_footer, without_blank_end
from stream_pca_connectors.files.csv.header import Unclear
from stream_pca_connectors.files.csv.layout import Layout, column_kind
from stream_pca_connectors.files.csv.survey import Survey
from stream_pca_connectors.files.csv.table import Parsed, Plan, parse_carefully
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.reader import Context, LineReader, State
from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.selection import SAMPLE_ROWS, Kind
from stream_pca_connectors.wording import quoted

if TYPE_CHECKING:
    from stream_pca_connectors.files.csv.bulk import BulkParser

log = logging.getLogger(__name__)

_WORTH_IMPORTING = 1 << 19
"""Files of fewer bytes in all are parsed in less time than importing polars takes."""


class DelimitedReader(LineReader):
    _layout: Layout
    _bulk: BulkParser | None

    def __init__(self, stream: Stream, context: Context, state: State) -> None:
        super().__init__(stream, context, state)
        self._survey = Survey(stream, context, vectors=self.state["format"] == "vectors")
        if "sample" in self.state:
            with self._located():
                self._layout = self._survey.again(self.state["sample"])
            if "decimals" in self.state:
                self._layout.decimals = list(self.state["decimals"])
            self._admit(quiet=True)

    def _settled(self, final: bool) -> bool:
        """Find the layout and choose the columns. False while there are no rows to judge by."""
        if "sample" not in self.state:
            with self._located():
                found = self._survey.first(final)
            if found is None:
                return False
            self._layout, size, start = found
            self.state |= {"sample": size, "offset": start, "line": self._layout.above}
            self._admit(quiet=False)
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
            self.state = state

    def parts(self) -> list[State]:
        if not self._settled(final=True):
            return []
        body = self.stream.peek(self.state["sample"])[self.state["offset"] :]
        # A cut could fall inside a quoted cell, which no part could tell by itself.
        return [{}] if self._layout.dialect.quotes and b'"' in body else super().parts()

    def whole(self, data: bytes) -> int:
        return self._layout.dialect.whole(data)

    def extent(self) -> int:
        sample: int = self.state.get("sample", 0) if self.stream.plain else 0
        return max(super().extent(), sample)

    @contextmanager
    def _located(self) -> Iterator[None]:
        try:
            yield
        except Unclear as error:
            above, cause = error.args
            joint = "," if cause.startswith("column ") else ":"
            raise SourceError(f"{self.where(above + 1)}{joint} {cause}") from None

    def _admit(self, quiet: bool) -> None:
        layout, columns, choice = self._layout, self.columns, self.columns.selection
        places = {name: place for place, name in enumerate(layout.names)}

        def sample(name: str) -> list[float]:
            cells, mark = layout.sample[places[name]][:SAMPLE_ROWS], layout.decimal(places[name])
            values = (columns.gaps.number(cell, mark) for cell in cells)
            return [value for value in values if value is not None and not math.isnan(value)]

        self._used = columns.admit(self.label, layout.kinds, sample, quiet=quiet)
        self.context.header = layout.names
        rest = {name: places[name] for name in columns.left_out if name in places}
        wanted = columns.wanted(places) if rest else set()
        # An empty column, or one that has only said "off", may yet turn to numbers.
        self._watched = [
            place
            for name, place in rest.items()
            if name in wanted
            and layout.kinds[name] in (Kind.EMPTY, Kind.TEXT)
            and (layout.kinds[name] is Kind.EMPTY or len(set(layout.sample[place])) < 3)
        ]
        self._carried = [p for p in rest.values() if choice.carry and not layout.is_margin(p)]
        numbers = [places[name] for name in (*self._used, choice.weight_column) if name is not None]
        clock = places[choice.time_column] if choice.time_column else None
        texts = sorted({*self._watched, *self._carried})
        self._plan = Plan(
            layout, columns.gaps, numbers, clock, texts, choice.carry, choice.every_row
        )
        self._bulk = None
        # Polars reserves room by the column, so wide blocks cost more memory than their bytes.
        self.block_share = 0.5 if len(places) > 700 else 1

    def parse(self, block: bytes, line: int, last: bool) -> Batch | None:
        layout = self._layout
        block = layout.dialect.tidy(block)
        body, cuts = cut_footer(layout, block, last)
        if last and self._plan.every_row:
            body = without_blank_end(layout, body)
        undecided = layout.decimals is None
        with self._located():
            pieces = self._pieces(body, line)
            while self._woke(pieces):
                pieces = self._pieces(body, line)
        if undecided and layout.decimals:
            self.state["decimals"] = "".join(layout.decimals)
        for offset, what in cuts:
            above = line + block.count(b"\n", 0, offset)
            log.warning("%s: left out as %s", self.where(above + 1), what)
        return self._batch(pieces) if pieces else None

    def _pieces(self, block: bytes, line: int) -> list[Parsed]:
        if "polars" in sys.modules or len(block) * len(self.context.locations()) > _WORTH_IMPORTING:
            from stream_pca_connectors.files.csv.bulk import BulkParser

            self._bulk = self._bulk or BulkParser(self._plan)
            pieces = list(self._bulk.parse(block, line))
        else:
            pieces = [parse_carefully(self._plan, block, line)]
        return [piece for piece in pieces if len(piece.values)]

    def _woke(self, pieces: list[Parsed]) -> bool:
        """Whether a column that was left out as empty has begun to hold numbers, and so joins."""
        layout = self._layout
        for place in self._watched:
            name = layout.names[place]
            cells = [cell for piece in pieces for cell in _some(piece.texts[place])]
            kind = column_kind(cells, layout.decimal(place), self.columns.gaps)
            if layout.kinds[name] is Kind.EMPTY and kind is not Kind.EMPTY:
                layout.kinds[name], layout.sample[place] = kind, tuple(cells)
                self._admit(quiet=True)
                return True
            if kind is Kind.NUMBER and len(set(filter(is_number, cells))) > 1:
                word = quoted(next(filter(None, layout.sample[place]), ""))
                raise SourceError(
                    f"{self.label}: column {quoted(name)} begins with {word} and turns to numbers "
                    f"later; if that means missing use --na {word}, or --exclude the column"
                )
        return False

    def _batch(self, pieces: list[Parsed]) -> Batch:
        def joined(arrays: list[Any]) -> Any:
            return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

        values, weights, carried = joined([piece.values for piece in pieces]), None, None
        if self.columns.selection.weight_column:
            values, weights = values[:, :-1], values[:, -1]
        if self._carried:
            import polars as pl

            from stream_pca_connectors.tables.series import retyped

            columns = {}
            for place in self._carried:
                name = self._layout.names[place]
                cells = pl.concat(pl.Series(p.texts[place], dtype=pl.String) for p in pieces)
                typed = self.columns.selection.typed and self._layout.kinds[name] is Kind.NUMBER
                columns[name] = retyped(cells) if typed else cells
            carried = pl.DataFrame(columns)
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
