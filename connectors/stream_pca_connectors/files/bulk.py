"""Blocks of a text table as numbers, through polars.

Polars pads a short row and reads `1.234` under a decimal comma, both without a word. So each
block is checked, and one that is in any doubt is narrowed down and left to `parse_carefully`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_pca_connectors.files.layout import Layout
from stream_pca_connectors.files.reader import BOM, count
from stream_pca_connectors.files.series import to_numbers, to_times
from stream_pca_connectors.files.table import Plan, Rows, parse_carefully

_SMALLEST = 1 << 12
_WIDE = 400
"""From this many columns on, polars is faster reading all cells as one column."""


class BulkParser:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.layout, self.dialect = plan, plan.layout, plan.layout.dialect
        self.width = len(plan.layout.names)
        self._mark = self.dialect.separator.encode()
        self._spellings: set[str] = set()
        """Those of a gap, so far."""
        self._typed_misses = 0

    def parse(self, block: bytes, above: int) -> Iterator[Rows]:
        if len(block) > _SMALLEST and (rows := self._attempt(block, above)):
            yield rows
            return
        start, step = 0, max(len(block) // 16, _SMALLEST)
        while start < len(block):
            size = step
            while not (end := self.dialect.whole(block[start : start + size])):
                if start + size >= len(block):
                    end = len(block) - start
                    break
                size *= 2
            piece = block[start : start + end]
            if len(piece) < len(block):
                yield from self.parse(piece, above)
            else:
                yield parse_carefully(self.plan, piece, above)
            start, above = start + end, above + count(piece, b"\n")

    def _attempt(self, block: bytes, above: int) -> Rows | None:
        quoted = self.dialect.quotes and b'"' in block
        if quoted and not self.dialect.well_quoted(block):
            if block[:1] == b'"' or any(c + b'"' in block for c in (b"\n", self._mark, b" ")):
                return None
            quoted = False  # none opens a cell, as in 5" pipe
        if block.startswith((BOM, b"x^")):  # polars would take these for a mark, or for zlib
            block, above = b"\n" + block, above - 1
        try:
            if self.width >= _WIDE and not quoted:
                return self._as_one_column(block, above)
            return self._as_table(block, above, quoted)
        except pl.exceptions.PolarsError:
            return None

    def _as_table(self, block: bytes, above: int, quoted: bool) -> Rows | None:
        plan, layout = self.plan, self.layout
        skipped = len(block) - len(block.lstrip(b"\r\n")) if block[0] in b"\r\n" else 0
        read = partial(
            pl.read_csv,
            block,
            has_header=False,
            skip_lines=block.count(b"\n", 0, skipped),
            separator=self.dialect.separator,
            quote_char='"' if quoted else None,
            encoding="utf8" if block.isascii() else "utf8-lossy",
        )
        names = [str(place) for place in range(self.width)]
        texts = dict.fromkeys(names, pl.String)
        marks = {layout.decimal(place) for place in plan.numbers}
        frame = None
        if len(marks) == 1 and self._typed_misses < 3:
            numeric = dict.fromkeys(map(str, plan.numbers), pl.Float64)
            # Gaps are no errors if named, but a name would blank the same word in a text column.
            gaps = None if plan.carry else sorted(self._spellings) or None
            try:
                frame = read(schema=texts | numeric, decimal_comma="," in marks, null_values=gaps)
            except pl.exceptions.ComputeError:
                self._typed_misses += len(block) > 1 << 20
            if frame is not None and "," in marks and b"." in block:
                dots = frame.select(pl.col(pl.String).str.count_matches(".", literal=True).sum())
                if sum(dots.row(0) if dots.width else ()) != count(block, b"."):
                    frame, self._typed_misses = None, self._typed_misses + 1
        typed = frame is not None
        frame = read(schema=texts) if frame is None else frame
        above += block.count(b"\n", 0, skipped)
        block, kept = block[skipped:], None
        columns = frame.get_columns()
        if columns[-1].has_nulls():
            if (kept := self._filled_rows(block, frame.height, quoted)) is None:
                return None
            if not kept.all():
                columns = frame.filter(kept).get_columns()
        elif self.width == 1 and not typed and columns[0].str.strip_chars().eq("").any():
            return None
        if typed:
            values = pl.DataFrame([columns[place] for place in plan.numbers]).to_numpy()
        elif (values := self._converted(columns)) is None:
            return None

        def lines() -> NDArray[np.intp]:
            starts = self._outside_quotes(block, 10, quoted)[:-1]
            feeds = np.flatnonzero(np.frombuffer(block, np.uint8) == 10)
            every = above + np.append(0, np.searchsorted(feeds, starts) + 1)
            return np.asarray(every if kept is None else every[kept])

        return self._finished(values, cache(lines), columns.__getitem__)

    def _converted(self, columns: list[pl.Series]) -> Any:
        numbers = self.plan.numbers
        values = np.empty((len(numbers), len(columns[0])))
        for mark in ".,":
            if group := [i for i, p in enumerate(numbers) if self.layout.decimal(p) == mark]:
                cells = pl.concat([columns[numbers[i]] for i in group])
                if (found := self._numbers(cells, mark)) is None:
                    return None
                values[group] = found.reshape(len(group), -1)
        return values.T

    def _numbers(self, cells: pl.Series, mark: str) -> NDArray[np.float64] | None:
        if self.layout.decimals is None and cells.str.contains(",", literal=True).any():
            return None  # the first comma in the file: which mark it is remains to be found
        found, odd = to_numbers(cells, mark, self.plan.gaps, self._spellings)
        return found if odd is None else None

    def _as_one_column(self, block: bytes, above: int) -> Rows | None:
        plan, width = self.plan, self.width
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n")
        written = block.split(b"\n")[:-1]
        kept = [i for i, line in enumerate(written) if line.strip(b" \t" + self._mark)]
        if any(count(written[i], self._mark) != width - 1 for i in kept):
            return None
        if len(kept) < len(written):
            block = b"".join(written[i] + b"\n" for i in kept)
        flat = b"0\n" + block.translate(bytes.maketrans(self._mark, b"\n"))
        marks = {self.layout.decimal(place) for place in plan.numbers}
        read = partial(pl.read_csv, flat, separator="\r", quote_char=None, encoding="utf8-lossy")
        lines = above + np.array(kept, np.intp)
        if len(plan.numbers) == width and marks == {"."} and self._typed_misses < 3:
            try:
                gaps = sorted(self._spellings) or None
                cells = read(schema={"0": pl.Float64}, null_values=gaps).to_series()
                return Rows(cells.to_numpy().reshape(-1, width)[:, plan.numbers], lambda: lines)
            except pl.exceptions.ComputeError:
                self._typed_misses += len(block) > 1 << 20
        cells = read(schema={"0": pl.String}).to_series().rechunk()
        values, starts = np.empty((len(kept), len(plan.numbers))), np.arange(len(kept)) * width
        for mark in marks:
            group = [i for i, p in enumerate(plan.numbers) if self.layout.decimal(p) == mark]
            wanted = (starts[:, None] + np.array(plan.numbers)[group]).ravel()
            if (found := self._numbers(cells.gather(wanted), mark)) is None:
                return None
            values[:, group] = found.reshape(len(kept), len(group))
        return self._finished(values, lambda: lines, lambda p: cells.gather(starts + p))

    def _finished(self, values: Any, lines: Any, column: Any) -> Rows | None:
        plan, times = self.plan, None
        if plan.time is not None:
            times, odd = to_times(column(plan.time), self.layout.decimal(plan.time))
            if odd is not None:
                return None
        return Rows(values, lines, times, {place: column(place) for place in plan.texts})

    def _outside_quotes(self, block: bytes, code: int, quoted: bool) -> NDArray[np.intp]:
        codes = np.frombuffer(block, np.uint8)
        places = np.flatnonzero(codes == code)
        if quoted:
            places = places[np.searchsorted(np.flatnonzero(codes == 34), places) % 2 == 0]
        return places

    def _filled_rows(self, block: bytes, rows: int, quoted: bool) -> NDArray[np.bool_] | None:
        """Which rows are not blank, or None if one is short. Polars refuses those too long."""
        ends = self._outside_quotes(block, 10, quoted)
        if len(ends) != rows:
            return None
        codes = np.frombuffer(block, np.uint8)
        lengths = np.diff(ends, prepend=-1) - 1
        lengths -= (codes[ends - 1] == 13) & (lengths > 0)
        if quoted:
            marks = len(self._outside_quotes(block, self._mark[0], quoted))
        else:
            marks = count(block, self._mark)
        if marks != np.count_nonzero(lengths) * (self.width - 1):
            return None
        return np.asarray(lengths > self.width - 1)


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
    return {
        int(cells.name): cells.drop_nulls().unique(maintain_order=True).head(200).to_list()
        for cells in frame
    }
