"""All that a sample tells about a text table: dialect, names, and what each column holds."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, zip_longest

from stream_pca_connectors.cells import GapCodes, is_number, to_number
from stream_pca_connectors.files.csv.dialect import Dialect, Record, sniff
from stream_pca_connectors.files.csv.header import Start, Top, Unclear, is_blank
from stream_pca_connectors.files.options import FileOptions
from stream_pca_connectors.names import unnamed
from stream_pca_connectors.selection import Kind
from stream_pca_connectors.tables.columns import check_width
from stream_pca_connectors.wording import quoted

_DATE = re.compile(r"\s*(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}:\d\d)")
_SEPARATOR_LINE = re.compile(rb'"?sep=([\t -~])"?[,;\t]*\r?\n', re.IGNORECASE)
_COUNTS_LINE = re.compile(rb"\d+ (\d{1,7}) ?\r?\n")
_JUDGED_CELLS = 20_000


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
    words: bool
    """Whether each line is a word and its vector. A word may hold quotes and spaces."""
    kinds: dict[str, Kind] = field(default_factory=dict)
    """What each column holds, as `Selection.pick` takes it. `judge` fills it in."""

    def decimal(self, place: int) -> str:
        return self.decimals[place] if self.decimals else "."

    def is_margin(self, place: int) -> bool:
        """Whether a column is only a sheet's margin, or a separator at the end of each line."""
        nameless = not self.header[place] if self.header else place == len(self.names) - 1
        return nameless and not any(map(str.strip, self.sample[place]))

    def judge(self, gaps: GapCodes) -> None:
        for place, name in enumerate(self.names):
            self.kinds[name] = column_kind(self.sample[place], self.decimal(place), gaps)
        if self.words:
            self.kinds[self.names[0]] = Kind.TEXT
        # An index may have several levels. After a margin, a nameless column is no sign of one.
        for name in self.names[: next((p for p, cell in enumerate(self.header or ()) if cell), 0)]:
            if self.kinds[name] is Kind.EMPTY:
                break
            self.kinds[name] = Kind.ROW_NAMES


def find_layout(
    label: str, sample: bytes, options: FileOptions, gaps: GapCodes, vectors: bool
) -> Layout:
    """The layout of a table that starts with `sample`, or `Unclear`."""
    skipped, separator = options.skip_lines or 0, options.separator
    sample = sample.split(b"\n", skipped)[-1] if sample.count(b"\n") >= skipped else b""
    if line := _SEPARATOR_LINE.match(sample):
        skipped, sample, separator = (
            skipped + 1,
            sample[line.end() :],
            separator or line[1].decode(),
        )
    elif (line := _COUNTS_LINE.match(sample)) and not options.header:  # word2vec's first line
        second = sample[line.end() :].partition(b"\n")[0].split()
        if len(second) == int(line[1]) + 1 and (len(second) > 2 or vectors):
            skipped, sample, vectors = skipped + 1, sample[line.end() :], True
    dialect, width, records = sniff(sample, " " if vectors else separator)
    check_width(label, width)
    if vectors:
        dialect = Dialect(" ", quotes=False)
        records = list(dialect.records(dialect.tidy(sample)))
    records = [(line + skipped, cells) for line, cells in records]
    top = Top(records, width, gaps, spaced=dialect.separator == " ")
    start = Start(None, 0) if vectors else top.start(options.header, options.skip_lines is not None)
    data = [(line, cells) for line, cells in records[start.first :] if not is_blank(cells)]
    fitting = [record for record in data if len(record[1]) == width] or data
    rows = fitting[: max(10, min(1000, _JUDGED_CELLS // width))]
    columns = list(zip_longest(*(cells for _, cells in rows), fillvalue=""))[:width]
    columns += [()] * (width - len(columns))
    for place, cells in enumerate(columns):
        if not any(gaps.is_value(cell) for cell in cells):  # it begins with gaps: look further
            later = (row[place] for _, row in fitting[len(rows) :] if len(row) > place)
            columns[place] += tuple(islice(filter(gaps.is_value, later), 100))
    header = [cell.strip() for cell in start.header[1]] if start.header else None
    if (dialect.separator, width, header, separator, options.skip_lines) == (
        ",",
        2,
        None,
        None,
        None,
    ):
        _refuse_one_column(records[: start.first], rows)
    if dialect.separator == " " and not header and width > 10 and top.numeric == [*range(1, width)]:
        unquoted = any(line[:1] != b'"' for line in sample.splitlines()[start.first :][:20])
        vectors |= unquoted and column_kind(columns[0], ".", gaps) in (Kind.TEXT, Kind.MIXED)
    if vectors:
        dialect, names = Dialect(" ", False), ["word", *(f"vector[{i}]" for i in range(width - 1))]
    else:
        names = _distinct(header or [""] * width)
    end, first = skipped + sample.count(b"\n"), start.first
    while first and len(above := records[first - 1][1]) == width and is_blank(above):
        first -= 1  # it may be a row of gaps
    return Layout(
        dialect,
        names,
        header,
        above=records[first][0] if first < len(records) else end,
        passed=[
            line + 1
            for line, cells in records[: start.first]
            if not (is_blank(cells) or cells[0].startswith("#"))
            and line != (start.header and start.header[0])
        ],
        sample=columns,
        decimals=[options.decimal] * width
        if options.decimal
        else find_decimals(fitting, dialect, width),
        words=vectors,
    )


def _refuse_one_column(above: list[Record], rows: list[Record]) -> None:
    """Under a single word, `1,5` may be two columns below a title or one below its name."""
    named = above and len(above[-1][1]) == 1 and not above[-1][1][0].startswith("#")
    if named and rows and all(is_number(",".join(cells)) for _, cells in rows):
        raise Unclear(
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


def column_kind(cells: Sequence[str], decimal: str, gaps: GapCodes) -> Kind:
    """A few odd cells do not make a column text: they are faults."""
    values = [gaps.number(cell, decimal) for cell in cells]
    words = [cell for cell, value in zip(cells, values, strict=True) if value is None]
    numbers = sum(value is not None and math.isfinite(value) for value in values)
    numbers += sum(map(is_number, words[:50]))  # in the other notation, which is a fault to report
    if not numbers:
        return Kind.EMPTY if not words else Kind.TIME if _DATE.match(words[0]) else Kind.TEXT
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
            raise Unclear(
                line,
                f"{quoted(cell)} may have a decimal mark or grouped digits; "
                "name the decimal mark with --decimal , or --decimal .",
            )
    return ["."] * len(marks) if doubts else None
