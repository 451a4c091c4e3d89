"""A sheet of a workbook. People lay it out as they do a text table, and type numbers as text."""

from __future__ import annotations

import logging
import re
import zipfile
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any, BinaryIO

import msgspec
import numpy as np
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from stream_pca_connectors.cells import is_number
from stream_pca_connectors.files import limits
from stream_pca_connectors.files.csv.careful import is_row, read_times
from stream_pca_connectors.files.csv.dialect import Dialect, is_blank, located
from stream_pca_connectors.files.csv.footer import DEPTH, find_footer
from stream_pca_connectors.files.csv.labels import NOT_A_DATE
from stream_pca_connectors.files.csv.layout import Layout, find_layout
from stream_pca_connectors.files.csv.plan import Piece, TextPlan, some_cells
from stream_pca_connectors.files.csv.stacked import Section, shapes_of, stacked_tables
from stream_pca_connectors.files.formats.choice import choose_table
from stream_pca_connectors.files.reader import RowReader
from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.wording import listed, quoted

log = logging.getLogger(__name__)

_DIMENSION = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_SAMPLE_CELLS, _SAMPLE_ROWS = 6000, 10
"""The layout is judged on at least so many cells, and rows, that are not empty."""


class WorkbookReader(RowReader):
    """The sheet is held whole, and so is one batch."""

    def read(self, final: bool) -> Batch | None:
        if self.height is not None:
            return None
        file = self.stream.random_access()
        self._check_size(file)
        file.seek(0)
        with CalamineWorkbook.from_filelike(file) as book:
            name, rows = self._choose(book)
        label = f"{self.label}, sheet {quoted(name)}"
        start = self.state["row"] or _rows_in(rows, self.state.get("line", 0))
        self.height = self.state["row"] = len(rows)
        _cut_end(rows, 0)

        def where(row: int) -> str:
            return f"{label}, row {row}"

        with located(where):
            layout = self._layout(label, rows)
            if not any(layout.sample):
                log.warning("%s has no rows", label)
                return None
            plan = TextPlan(label, layout, self.context, quiet=start > 0)
            if start == self.height:
                return None
            layout.report(label)
            footer = find_footer(layout, [_texts(row) for row in rows[: -DEPTH - 1 : -1]])
            for index, what in reversed(footer.items()):
                log.warning("%s: left out as %s", where(len(rows) - index), what)
            _cut_end(rows, max(footer, default=-1) + 1)
            return plan.batch(lambda: [_piece(plan, rows, max(start, layout.above))], where)

    def _layout(self, label: str, rows: list[list[Any]]) -> Layout:
        records, cells, filled = [], 0, 0
        for line in range(self.options.skip_lines or 0, len(rows)):
            records.append((line, texts := _texts(rows[line])))
            cells += len(texts) - texts.count("")
            filled += any(map(is_number, texts))
            if cells >= _SAMPLE_CELLS and (filled >= _SAMPLE_ROWS or cells > 100 * _SAMPLE_CELLS):
                break
        width = len(rows[0]) if rows else 1
        layout = find_layout(label, Dialect("\t"), width, records, self.context, vectors=False)
        for place in layout.empty_places(self.columns):
            later = some_cells([_text(row[place]) for row in rows[layout.above :]])
            layout.kinds[layout.names[place]] = layout.kind_of(place, later)
        return layout

    def _check_size(self, file: BinaryIO) -> None:
        if not zipfile.is_zipfile(file):
            return  # the old .xls, which is not compressed
        with zipfile.ZipFile(file) as archive:
            names = archive.namelist()
            if not any(name.startswith("xl/") or name == "content.xml" for name in names):
                raise SourceError(
                    f"{self.label}: it is a zip archive ({listed(map(quoted, names), 3)}), not a "
                    f"workbook; unpack it, or name a file in it as zip://NAME::{self.label}"
                )
            cells = 0
            for name in names:
                with archive.open(name) as part:
                    if corner := _DIMENSION.search(part.read(4096)):
                        columns = sum((c - 64) * 26**i for i, c in enumerate(corner[1][::-1]))
                        cells = max(cells, columns * int(corner[2]))
            size = sum(item.file_size for item in archive.infolist())
        if size > limits.MAX_WHOLE or cells > limits.MAX_SHEET_CELLS:
            raise SourceError(
                f"{self.label}: it is past the limit of {limits.MAX_WHOLE >> 30} GiB unpacked or "
                f"{limits.MAX_SHEET_CELLS:,} cells in a sheet; save it as CSV"
            )

    def _choose(self, book: Any) -> tuple[str, list[list[Any]]]:
        """A sheet's name and its rows, in which any table but the one that is meant is blank."""
        sheets, asked = self._sheets(book), self.options.array

        @lru_cache(1)
        def rows_of(name: str) -> list[list[Any]]:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            return list(sheet.iter_rows() if sheet.height else ())

        tables: dict[str, tuple[str, Section]] = {}
        for sheet in sheets:
            outline = (["0" if type(c) is float else _text(c) for c in r] for r in rows_of(sheet))
            for title, table in (own := stacked_tables(enumerate(outline))).items():
                name = sheet if len(own) == 1 else f"{sheet}: " * (len(sheets) > 1) + title
                tables[name] = sheet, table
        if len(tables) < 2 and asked is None:
            sheet = next(iter(tables.values()))[0] if tables else sheets[0]
            return sheet, rows_of(sheet)
        shapes = shapes_of({name: table for name, (_, table) in tables.items()})
        asked = None if asked in sheets and asked not in tables and len(sheets) == 1 else asked
        sheet, table = tables[name := choose_table(self.label, shapes, asked)]
        if len(tables) > 1:
            log.info("%s: reading table %s, one of %d", self.label, quoted(name), len(tables))
        rows = rows_of(sheet)
        if self.options.skip_lines is not None:
            return sheet, rows
        return sheet, [[""] * len(rows[0])] * table.start + rows[table.start : table.end]

    def _sheets(self, book: Any) -> list[str]:
        """The one that is asked for, or else the visible ones."""
        names, asked = book.sheet_names, self.options.sheet
        if (name := asked or self.options.array or "") in names:
            return [name]
        if asked and asked.isdecimal() and 1 <= int(asked) <= len(names):
            return [names[int(asked) - 1]]
        if asked is not None:
            raise SourceError(
                f"{self.label}: it has no sheet {quoted(asked)}, only {listed(map(quoted, names))}"
            )
        usual = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        shown = [each.name for each in book.sheets_metadata if (each.typ, each.visible) == usual]
        return shown or names[:1]


def _cut_end(rows: list[list[Any]], count: int) -> None:
    """Drop so many rows, and then the empty ones that are last."""
    del rows[len(rows) - count :]
    while rows and is_blank(_texts(rows[-1])):
        rows.pop()


def _piece(plan: TextPlan, rows: list[list[Any]], start: int) -> Piece:
    """Cells that are numbers are taken as they are. The others are read as their text would be."""
    layout, cells = plan.layout, np.array(rows[start:], object).reshape(-1, len(plan.layout.names))
    if layout.decimals is None and any("," in c for c in cells.flat if type(c) is str):
        plan.settle_decimals([*enumerate(map(_texts, rows[start:]), start)])
    found = np.empty((len(cells), len(plan.numbers)), object)
    for index, place in enumerate(plan.numbers):
        convert = cache(plan.converter(place))
        found[:, index] = [c if type(c) is float else convert(_text(c)) for c in cells[:, place]]
    values = found.astype(float)
    header = [plan.converter(p)(layout.header[p]) if layout.header else None for p in plan.numbers]
    # Only a row that may be a fault, empty or the header again needs a closer look.
    kept = ~np.isnan(values).all(axis=1) & (values != np.array(header, float)).any(axis=1)
    kept &= np.array([None not in row for row in found.tolist()], bool)
    if layout.dates is not None:
        labels = (cell if type(cell) is str else "" for cell in cells[:, layout.dates])
        kept &= np.array([not re.search(NOT_A_DATE, label) for label in labels], bool)
    for row in np.flatnonzero(~kept).tolist():
        kept[row] = is_row(plan, start + row, _texts(cells[row]), found[row].tolist())
    lines = (start + np.flatnonzero(kept)).tolist()
    times = None if plan.time is None else read_times(plan, lines, cells[kept, plan.time].tolist())
    texts = {place: [_text(cell) or None for cell in cells[kept, place]] for place in plan.texts}
    return plan.with_vectors(Piece(values[kept], lambda: lines, times, texts))


def _text(cell: Any) -> str:
    """As in a text table: 7 and not 7.0, true, and ISO dates and durations."""
    if isinstance(cell, float | int):
        return repr(cell).lower().removesuffix(".0")
    return cell if isinstance(cell, str) else str(msgspec.to_builtins(cell))


def _texts(cells: Iterable[Any]) -> list[str]:
    return list(map(_text, cells))


def _rows_in(rows: list[list[Any]], lines: int) -> int:
    """Snapshots of format 1 count a sheet's lines, of which a cell may hold several."""
    breaks = (len(re.findall(r"\r\n?|\n", "\t".join(_texts(row)))) for row in rows[:lines])
    return sum(end <= lines for end in accumulate(1 + count for count in breaks))
