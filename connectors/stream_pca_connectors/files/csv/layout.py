"""All that a sample tells about a text table: dialect, names, and what each column holds."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from stream_pca_connectors.cells import DATE, GapCodes, is_number, to_boolean
from stream_pca_connectors.files.csv.decimals import find_decimals
from stream_pca_connectors.files.csv.dialect import Dialect, LineError, Record, is_blank
from stream_pca_connectors.files.csv.header import HeaderSearch, Start
from stream_pca_connectors.files.reader import Context
from stream_pca_connectors.names import distinct, element_names, unnamed
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.selection import Kind
from stream_pca_connectors.tables.columns import Columns, check_width
from stream_pca_connectors.wording import listed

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
    """As `find_decimals` gives them."""
    dates: int | None
    """The place of the dates that label the rows."""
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
        return "," if self.decimals and self.decimals[place] == "," else "."

    def date_in(self, cells: Sequence[str]) -> str:
        return "" if self.dates is None else "".join(cells[self.dates : self.dates + 1])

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
            log.info("%s: passed over %s, as titles, units or codes", label, lines)


def find_layout(
    label: str,
    dialect: Dialect,
    width: int,
    records: list[Record],
    context: Context,
    vectors: bool | None,
    decimals: str = "",
) -> Layout:
    """The layout of a table that starts with these records, or a `LineError`.

    `vectors` says whether each line is a word and its vector, or leaves that to the records.
    `decimals` are those of an earlier run: one for each column, or one for all.
    """
    check_width(label, width)
    options, gaps, spaced = context.options, context.columns.gaps, dialect.spaced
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
        names = _names(label, header, width, context) if rows else distinct([""] * width)
    first = start.first
    while first and len(above := records[first - 1][1]) == width and is_blank(above):
        first -= 1  # it may be a row of gaps
    marks = [*decimals] * (width if len(decimals) == 1 else 1)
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
        decimals=marks or find_decimals(rows, dialect, names, context),
        dates=None if vectors else search.dates,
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
    names, features = distinct(header or [""] * width), list(context.columns.selection.needs)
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
