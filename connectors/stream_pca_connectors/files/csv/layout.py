"""All that a sample tells about a text table: dialect, names, and what each column holds."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from stream_pca_connectors.cells import DATE, GapCodes, is_number, to_boolean, to_number
from stream_pca_connectors.files.csv.dialect import Dialect, LineError, Record
from stream_pca_connectors.files.csv.header import HeaderSearch, Start, is_blank
from stream_pca_connectors.files.reader import Context
from stream_pca_connectors.names import element_names, unnamed
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.selection import Kind
from stream_pca_connectors.tables.columns import Columns, check_width
from stream_pca_connectors.wording import listed, quoted

log = logging.getLogger(__name__)


@dataclass
class Layout:
    dialect: Dialect
    names: list[str]
    header: list[str] | None
    """The line of names as written, without blanks around them."""
    above: int
    """The number of lines above the data."""
    passed: list[int]
    """Those of them that are neither the header, nor blank, nor comments."""
    sample: list[tuple[str, ...]]
    """The first cells of each column."""
    decimals: list[str] | None
    """Each column's decimal mark, or None while all numbers have been whole."""
    vectors: bool
    """Whether each line is a word and its vector. A word may hold quotes and spaces."""
    gaps: GapCodes
    kinds: dict[str, Kind] = field(default_factory=dict)
    """What each column holds, as `Selection.pick` takes it."""

    def __post_init__(self) -> None:
        for place, name in enumerate(self.names):
            self.kinds[name] = self.kind_of(place, self.sample[place])
        if self.vectors:
            self.kinds[self.names[0]] = Kind.TEXT
        # An index may have several levels. After a margin, a nameless column is no sign of one.
        for name in self.names[: next((p for p, cell in enumerate(self.header or ()) if cell), 0)]:
            if self.kinds[name] is Kind.EMPTY:
                break
            self.kinds[name] = Kind.ROW_NAMES

    def decimal(self, place: int) -> str:
        return self.decimals[place] if self.decimals else "."

    def is_margin(self, place: int) -> bool:
        """Whether a column is only a sheet's margin, or a separator at the end of each line."""
        nameless = not self.header[place] if self.header else place == len(self.names) - 1
        return nameless and not any(map(str.strip, self.sample[place]))

    def kind_of(self, place: int, cells: Sequence[str]) -> Kind:
        return _column_kind(cells, self.decimal(place), self.gaps)

    def empty_places(self, columns: Columns) -> list[int]:
        """The columns that would be used if they showed a number further down."""
        empty = [p for p, name in enumerate(self.names) if self.kinds[name] is Kind.EMPTY]
        wanted = columns.wanted(self.names) if empty else ()
        return [p for p in empty if self.names[p] in wanted and not self.is_margin(p)]

    def report(self, label: str) -> None:
        if self.passed:
            lines = f"line{'s' * (len(self.passed) > 1)} {listed(map(str, self.passed))}"
            log.info("%s: passed over %s, as a title or units", label, lines)


def find_layout(
    label: str,
    dialect: Dialect,
    width: int,
    records: list[Record],
    context: Context,
    vectors: bool | None,
) -> Layout:
    """The layout of a table that starts with these records, or a `LineError`.

    `vectors` says whether each line is a word and its vector, or leaves that to the records.
    """
    check_width(label, width)
    options, gaps, spaced = context.options, context.columns.gaps, dialect.separator == " "
    search, at_top = HeaderSearch(records, width, gaps, spaced), options.skip_lines is not None
    start = Start(None, 0) if vectors else search.start(options.header, at_top)
    data = [(line, cells) for line, cells in records[start.first :] if not is_blank(cells)]
    rows = [record for record in data if len(record[1]) == width] or data
    columns = list(zip_longest(*(cells for _, cells in rows), fillvalue=""))[:width]
    columns += [()] * (width - len(columns))
    header = [cell.strip() for cell in start.header[1]] if start.header else None
    if dialect.separator == "," and width == 2 and not (header or options.separator or at_top):
        _refuse_one_column(records[: start.first], rows)
    if vectors is None and not header and width > 10 and search.numeric == [*range(1, width)]:
        vectors = spaced and _column_kind(columns[0], ".", gaps) in (Kind.TEXT, Kind.MIXED)
    if vectors:
        dialect, names = Dialect(" ", quotes=False), ["word", *element_names("vector", width - 1)]
    else:
        names = _names(label, header, width, context) if rows else _distinct([""] * width)
    first = start.first
    while first and len(above := records[first - 1][1]) == width and is_blank(above):
        first -= 1  # it may be a row of gaps
    decimals = [options.decimal] * width if options.decimal else find_decimals(rows, dialect, width)
    return Layout(
        dialect,
        names,
        header,
        above=records[first][0] if first < len(records) else 0,
        passed=[
            line + 1
            for line, cells in records[: start.first]
            if not (is_blank(cells) or cells[0].startswith("#"))
            and line != (start.header and start.header[0])
        ],
        sample=columns,
        decimals=decimals,
        vectors=bool(vectors),
        gaps=gaps,
    )


def _names(label: str, header: list[str] | None, width: int, context: Context) -> list[str]:
    """Those of the header, or else of the file before, or else of a model with as many."""
    if context.header and not header:
        if len(context.header) != width:
            raise SourceError(
                f"{label}: it has no header, and {width:,} columns where the file before it has "
                f"{len(context.header):,}"
            )
        return context.header
    names, features = _distinct(header or [""] * width), list(context.columns.selection.needs)
    nameless = not header or features == list(map(unnamed, range(width)))
    alike = len(features) == width and set(features).isdisjoint(names)
    return features if nameless and alike else names


def _refuse_one_column(above: list[Record], rows: list[Record]) -> None:
    """Under a single word, `1,5` may be two columns below a title or one below its name."""
    named = above and len(above[-1][1]) == 1 and not above[-1][1][0].startswith("#")
    if named and rows and all(is_number(",".join(cells)) for _, cells in rows):
        raise LineError(
            rows[0][0],
            "the comma may be a decimal mark or a separator; say --separator ';' or --separator ,",
        )


def _distinct(written: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    copies: dict[str, int] = {}
    for place, text in enumerate(written):
        name = stem = " ".join(text.split()) or unnamed(place)
        while name in names:
            copies[stem] = copies.get(stem, 1) + 1
            name = f"{stem}_{copies[stem]}"
        names[name] = None
    return list(names)


def _column_kind(cells: Sequence[str], decimal: str, gaps: GapCodes) -> Kind:
    """A few odd cells do not make a column text: they are faults."""
    values = [gaps.number(cell, decimal) for cell in cells]
    words = [cell for cell, value in zip(cells, values, strict=True) if value is None]
    numbers = sum(value is not None and math.isfinite(value) for value in values)
    numbers += sum(map(is_number, words[:50]))  # in the other notation, which is a fault to report
    if not numbers and None not in map(to_boolean, words):
        return Kind.BOOLEAN if words else Kind.EMPTY
    if not numbers:
        return Kind.TIME if DATE.match(words[0]) else Kind.TEXT
    kinds = len(set(words))
    if kinds <= 2 or (kinds < 5 and numbers >= len(words)) or numbers >= 4 * len(words):
        return Kind.NUMBER
    return Kind.MIXED


def find_decimals(records: Sequence[Record], dialect: Dialect, width: int) -> list[str] | None:
    """Each column's decimal mark. One that cannot tell, with only `1,234`, follows the others."""
    records = [record for record in records if len(record[1]) == width]
    columns = list(zip(*(cells for _, cells in records), strict=True))
    if dialect.separator == "," and not any("," in "".join(column) for column in columns):
        return ["."] * width
    marks: list[str | None] = []
    doubts = []
    for column in columns:
        lead, doubt = 0, None
        for row, cell in enumerate(column):
            if ("," in cell or "." in cell) and any(map(str.isdigit, cell[-2:] + cell[:2])):
                point, comma = to_number(cell), to_number(cell, ",")
                lead += (point is not None) - (comma is not None)
                if doubt is None and point is not None and comma is not None:
                    doubt = (records[row][0], cell, any(c.strip(" -").isdigit() for c in column))
                if abs(lead) >= 3 or (point is None and comma is None and row > 20):
                    break
        marks.append("." if lead > 0 else "," if lead else None)
        doubts += [doubt] if doubt and not lead else []
    found = set(filter(None, marks))
    if len(found) == 1 or (found and not doubts):
        usual = max(".,", key=marks.count)
        return [mark or usual for mark in marks]
    for line, cell, beside_whole in doubts:
        # 1,234 is safely a group only between commas and beside 987; 1.234 only fails to be a
        # decimal where 987 stands beside it between semicolons.
        comma = "," in cell and not (dialect.separator == "," and beside_whole)
        if found or comma or (dialect.separator == ";" and beside_whole):
            raise LineError(
                line,
                f"{quoted(cell)} may have a decimal mark or grouped digits; "
                "name the decimal mark with --decimal , or --decimal .",
            )
    return ["."] * len(marks) if doubts else None
