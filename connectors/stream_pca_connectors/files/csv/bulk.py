"""Blocks of a text table as numbers, through polars.

Polars pads a short row and reads `1.234` under a decimal comma, both without a word. So each
block is checked, and one that is in any doubt is narrowed down and left to `parse_carefully`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_pca_connectors.files.csv.careful import parse_carefully
from stream_pca_connectors.files.csv.dialect import LineError
from stream_pca_connectors.files.csv.labels import NOT_A_DATE
from stream_pca_connectors.files.csv.layout import Layout
from stream_pca_connectors.files.csv.plan import Piece, TextPlan, some_cells
from stream_pca_connectors.files.reader import BOM, count
from stream_pca_connectors.tables.series import booleans_as_digits, to_numbers, to_times

_COMMENT = re.compile(rb"\n# [^\n]*")
_SMALLEST = 1 << 12
_WIDE = 4000
"""From this many columns on, polars is faster reading all cells as one column."""


class BulkParser:
    def __init__(self, plan: TextPlan) -> None:
        self.plan, self.layout, self.dialect = plan, plan.layout, plan.layout.dialect
        self.width = len(plan.layout.names)
        self._mark = self.dialect.separator.encode()

    @property
    def _dtype(self) -> type[pl.DataType]:
        """Until the decimal mark is known, a number that has one must not pass."""
        return pl.Float64 if self.layout.decimals else pl.Int64

    def parse(self, block: bytes, above: int) -> Iterator[Piece]:
        if len(block) > _SMALLEST and (rows := self._attempt(block, above)):
            yield rows
            return
        start, step = 0, max(len(block) // 16, _SMALLEST)
        while start < len(block):
            size = step
            while size < len(block) and not self.dialect.whole(block[start : start + size]):
                size *= 2
            some = block[start : start + size]
            some = some[: self.dialect.whole(some)] or block[start:]
            if len(some) < len(block):
                yield from self.parse(some, above)
            else:
                yield parse_carefully(self.plan, some, above)
            start, above = start + len(some), above + count(some, b"\n")

    def _attempt(self, block: bytes, above: int) -> Piece | None:
        quoted = self.dialect.quotes and b'"' in block
        if b"#" in block and not quoted and not self.layout.vectors:
            block = _COMMENT.sub(self._blanked, block)
        if quoted and not self.dialect.well_quoted(block):
            if block[:1] == b'"' or any(c + b'"' in block for c in (b"\n", self._mark, b" ")):
                return None
            quoted = False  # none opens a cell, as in 5" pipe
        filled = block.lstrip(b"\r\n")  # polars takes the width from the first line
        block, above = filled, above + block.count(b"\n", 0, len(block) - len(filled))
        if not block or block.startswith((BOM, b"x^")):  # it would take these for a mark, or zlib
            return None
        try:
            if self.width >= _WIDE and not quoted:
                return self._as_one_column(block, above)
            return self._as_table(block, above, quoted)
        except (pl.exceptions.PolarsError, LineError):
            return None

    def _blanked(self, line: re.Match[bytes]) -> bytes:
        """A line that starts with `# ` as a blank one, if it cannot be a row."""
        numeric = self.plan.numbers[:1] == [0] and "#" not in self.plan.gaps.words
        return b"\n" if numeric or (self._mark not in line[0] and self.width > 1) else line[0]

    def _as_table(self, block: bytes, above: int, quoted: bool) -> Piece | None:
        frame, typed = self._frame(block, quoted)
        columns = frame.get_columns()
        if columns[-1].has_nulls() and self._has_short_row(block, frame.height, quoted):
            return None
        if typed:
            values = frame[:, self.plan.numbers].to_numpy().astype(float, copy=False)
        else:
            values = self._converted(frame.height, lambda at: pl.concat(columns[p] for p in at))
        if values is None:
            return None
        kept = self._filled_rows(block, values, quoted)

        def lines() -> NDArray[np.intp]:
            starts = self._record_ends(block, quoted)[:-1]
            feeds = np.flatnonzero(np.frombuffer(block, np.uint8) == 10)
            every = above + np.append(0, np.searchsorted(feeds, starts) + 1)
            return np.asarray(every if kept is None else every[kept])

        if kept is None:
            return self._finished(values, lines, columns.__getitem__)
        return self._finished(values[kept], lines, lambda place: columns[place].filter(kept))

    def _frame(self, block: bytes, quoted: bool) -> tuple[pl.DataFrame, bool]:
        """All the columns, and whether the numeric ones are numbers already rather than text."""
        plan = self.plan
        read = partial(
            pl.read_csv,
            block,
            has_header=False,
            separator=self.dialect.separator,
            quote_char='"' if quoted else None,
            encoding="utf8" if block.isascii() else "utf8-lossy",
        )
        texts = dict.fromkeys(map(str, range(self.width)), pl.String)
        marks = {self.layout.decimal(place) for place in plan.numbers}
        if len(marks) == 1:
            numeric = dict.fromkeys(map(str, plan.numbers), self._dtype)
            # Gaps are no errors if named, but a name would blank the same word in a text column.
            carries = plan.selection.carry or plan.selection.verbatim
            gaps = None if carries else sorted(self.plan.gap_spellings) or None
            with suppress(pl.exceptions.ComputeError):
                frame = read(schema=texts | numeric, decimal_comma="," in marks, null_values=gaps)
                if "," not in marks or b"." not in block or _points(frame) == count(block, b"."):
                    return frame, True
        return read(schema=texts), False

    def _converted(self, height: int, stacked: Callable[[list[int]], pl.Series]) -> Any:
        """The numbers, from text. `stacked` gives the columns at some places, end to end."""
        plan, values = self.plan, np.empty((len(self.plan.numbers), height))
        notations = [(self.layout.decimal(place), plan.is_boolean(place)) for place in plan.numbers]
        for mark, boolean in set(notations):
            group = [i for i, each in enumerate(notations) if each == (mark, boolean)]
            cells = stacked([plan.numbers[i] for i in group])
            if boolean:
                cells = booleans_as_digits(cells)
            if self.layout.decimals is None and _has_mark(cells):
                return None  # the first mark in the file: what it means remains to be found
            found, odd = to_numbers(cells, mark, plan.gaps, plan.gap_spellings)
            if odd is not None:
                return None
            values[group] = found.reshape(len(group), height)
        return values.T

    def _as_one_column(self, block: bytes, above: int) -> Piece | None:
        plan, width = self.plan, self.width
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n")
        written = block.split(b"\n")[:-1]
        blanks = b" \t" if plan.selection.every_row else b" \t" + self._mark
        kept = [i for i, line in enumerate(written) if line.strip(blanks)]
        if any(count(written[i], self._mark) != width - 1 for i in kept):
            return None
        if len(kept) < len(written):
            block = b"".join(written[i] + b"\n" for i in kept)
        flat = b"0\n" + block.translate(bytes.maketrans(self._mark, b"\n"))
        marks = {self.layout.decimal(place) for place in plan.numbers}
        read = partial(pl.read_csv, flat, separator="\r", quote_char=None, encoding="utf8-lossy")
        lines = above + np.array(kept, np.intp)
        if len(plan.numbers) == width and marks == {"."}:
            with suppress(pl.exceptions.ComputeError):
                gaps = sorted(self.plan.gap_spellings) or None
                cells = read(schema={"0": self._dtype}, null_values=gaps).to_series().cast(float)
                return Piece(cells.to_numpy().reshape(-1, width)[:, plan.numbers], lambda: lines)
        cells = read(schema={"0": pl.String}).to_series().rechunk()
        starts = np.arange(height := len(kept)) * width
        values = self._converted(height, lambda at: cells.gather(np.add.outer(at, starts).ravel()))
        if values is None:
            return None
        return self._finished(values, lambda: lines, lambda p: cells.gather(starts + p))

    def _finished(self, values: Any, lines: Any, column: Any) -> Piece | None:
        plan, times = self.plan, None
        dates = None if self.layout.dates is None else column(self.layout.dates)
        if dates is not None and dates.dtype == pl.String and dates.str.contains(NOT_A_DATE).any():
            return None
        if plan.time is not None:
            times, odd = to_times(column(plan.time), self.layout.decimal(plan.time), plan.gaps)
            if odd is not None:
                return None
        texts = {place: column(place) for place in plan.texts}
        return plan.with_vectors(Piece(values, lines, times, texts))

    def _record_ends(self, block: bytes, quoted: bool) -> NDArray[np.intp]:
        codes = np.frombuffer(block, np.uint8)
        ends = np.flatnonzero(codes == 10)
        return ends[np.flatnonzero(codes == 34).searchsorted(ends) % 2 == 0] if quoted else ends

    def _lengths(self, block: bytes, quoted: bool) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Where each record starts, and its length without the line end."""
        ends = self._record_ends(block, quoted)
        starts = np.append(0, ends[:-1] + 1)
        returns = (np.frombuffer(block, np.uint8)[ends - 1] == 13) & (ends > starts)
        return starts, ends - starts - returns

    def _has_short_row(self, block: bytes, rows: int, quoted: bool) -> bool:
        """Polars has refused any row that is too long, so the separators' total tells."""
        marks = count(block, self._mark)
        if quoted:
            codes = np.frombuffer(block, np.uint8)
            before = np.flatnonzero(codes == self._mark[0]).searchsorted(
                np.flatnonzero(codes == 34)
            )
            marks -= int(before[1::2].sum() - before[::2].sum())
        if marks == rows * (self.width - 1):
            return False
        return bool(marks != np.count_nonzero(self._lengths(block, quoted)[1]) * (self.width - 1))

    def _filled_rows(self, block: bytes, values: Any, quoted: bool) -> NDArray[np.bool_] | None:
        """Which rows are not blank, or None if all are filled. A row of `NA` is filled."""
        void = np.flatnonzero(np.isnan(values[:, :1]).all(axis=1))
        if not len(void := void[np.isnan(values[void]).all(axis=1)]):
            return None
        starts, lengths = self._lengths(block, quoted)
        if self.plan.selection.every_row:
            return lengths > 0
        kept, blanks = lengths >= self.width, b" \t" + self._mark + b'"' * quoted
        for row in void[kept[void]].tolist():
            kept[row] = bool(block[starts[row] : starts[row] + lengths[row]].strip(blanks))
        return kept


def _has_mark(cells: pl.Series) -> bool:
    marked = cells.filter(cells.str.contains_any([".", ","]))
    return marked.str.contains("[0-9]").any()


def _points(frame: pl.DataFrame) -> int:
    """The number of points in the text columns."""
    texts = (cells for cells in frame if cells.dtype == pl.String)
    return sum(int(cells.str.count_matches(".", literal=True).sum()) for cells in texts)


def first_cells(layout: Layout, block: bytes, places: list[int]) -> dict[int, list[str]]:
    """Some distinct cells of a few columns. Faults are left for the reading proper to name."""
    dialect, names = layout.dialect, [str(place) for place in range(len(layout.names))]
    header = dialect.separator.join(names).encode() + b"\n"
    try:
        frame = pl.read_csv(
            header + dialect.tidy(block),
            columns=places,
            separator=dialect.separator,
            quote_char='"' if dialect.quotes else None,
            infer_schema=False,
            encoding="utf8-lossy",
            truncate_ragged_lines=True,
        )
    except pl.exceptions.PolarsError:
        return {}
    return {int(cells.name): some_cells(cells) for cells in frame}
