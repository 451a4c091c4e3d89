"""Where a table starts under its titles, comments and units, and what its columns are called."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from stream_pca_connectors.cells import GapCodes, any_number, is_number
from stream_pca_connectors.files.csv.dialect import LineError, Record, holds_values, is_blank
from stream_pca_connectors.files.csv.labels import FAULT, is_date, is_undated
from stream_pca_connectors.selection import counts_up
from stream_pca_connectors.tables.vectors import is_vector, usual_length
from stream_pca_connectors.wording import quoted

_RULE = re.compile(r"[\s:+|]*[-=_][-=_\s:+|]{2,}")
_UNIT = re.compile(r"[(\[].*[)\]]")
_DIGIT = re.compile(r"\d")
_DETAILS = 10
"""The most rows above a header that are taken for details, where only their place suggests it."""
_SETTLE = "say --header or --no-header"


@dataclass(frozen=True)
class Start:
    header: Record | None
    """With as many cells as the table has columns."""
    first: int
    """The index of the first record of data."""


class HeaderSearch:
    """Among the first records of a table of known width."""

    def __init__(self, records: list[Record], width: int, gaps: GapCodes, spaced: bool) -> None:
        self.records, self.width, self.gaps, self.spaced = records, width, gaps, spaced
        rows = (cells for _, cells in reversed(records) if len(cells) == width)
        self.body: list[list[str]] = []
        """Rows from the end of the sample, the likeliest to be data."""
        for cells in rows:
            if holds_values(cells):
                self.body.append(cells)
            elif len(self.body) > 2 and len({*cells} - {""}) == width > 1:
                break
            if len(self.body) >= max(4, min(30, 3000 // width)):
                break
        self.numeric, self._vectors, self._tally = [], [], cache(self._count)
        for place, column in enumerate(columns := [*zip(*self.body, strict=True)]):
            numbers, words = self._tally(column)
            if vectors := words > numbers and usual_length(column, gaps, asked=False):
                self._vectors.append(place)
            if vectors or (numbers and numbers >= words):
                self.numeric.append(place)

        def mostly(holds: Callable[[str], object], place: int) -> bool:
            return 2 * sum(map(bool, map(holds, columns[place]))) > len(self.body) > 2

        # The labels come first, but for a margin, or an index beside dates.
        label = next((place for place, column in enumerate(columns) if any(column)), 0)
        places = range(len(columns))[label : label + 1 + (label in self.numeric)]
        self.dates = next((place for place in places if mostly(is_date, place)), None)
        """The place of the dates that label the rows."""
        self._label = label if self.dates is None else self.dates
        self._numbered = bool(columns) and mostly(_DIGIT.search, self._label)

    def _count(self, cells: tuple[str, ...]) -> tuple[int, int]:
        """How many of the cells are numbers, and how many are words. The others are gaps."""
        values = [any_number(c) for c in cells if c.strip().lower() not in self.gaps.words]
        return sum(v is not None and not math.isnan(v) for v in values), values.count(None)

    def _values(self, cells: list[str]) -> list[str]:
        return [cells[place].strip() for place in self.numeric if place < len(cells)]

    def _measured(self, cells: list[str]) -> tuple[int, int]:
        numbers, words = self._tally(tuple(self._values(cells)))
        vectors = sum(is_vector(cells[place]) for place in self._vectors if place < len(cells))
        return numbers + vectors, words - vectors

    def _fitted(self, cells: list[str]) -> list[str] | None:
        """A line of names with one for each column, if it can be that."""
        cells = list(cells)
        if cells and cells[0].startswith(("#", "%")) and (cells[0][1:] or self.spaced):
            cells[0] = cells[0].lstrip("#% ") if self._commented(cells) else cells[0]
            cells = cells[1:] if self.spaced and not cells[0] else cells
        while len(cells) > self.width and not cells[-1].strip():
            cells.pop()
        missing = self.width - len(cells)
        if missing > 0 and self.body and all(is_blank(row[len(cells) :]) for row in self.body):
            return cells + [""] * missing
        if missing == 1 and cells and self._indexed():  # R leaves out the row names' own name
            return ["", *cells]
        return None if missing else cells

    def _commented(self, cells: list[str]) -> bool:
        return cells[0].startswith(("#", "% ")) or (self.spaced and cells[0] == "%")

    def _indexed(self) -> bool:
        names = [row[0].strip() for row in self.body]
        whole = 0 not in self.numeric or all(map(str.isdecimal, names))
        return bool(names) and whole and all(names) and len(set(names)) == len(names)

    def _is_comment(self, cells: list[str]) -> bool:
        marked = cells[0].startswith("#") and any_number(cells[0]) is None
        return marked and (0 in self.numeric or cells[0].startswith("# "))

    def _is_data(self, cells: list[str]) -> bool:
        numbers, words = self._measured(cells)
        return (
            len(cells) >= self.width
            and is_blank(cells[self.width :])
            and (2 * numbers > len(self.numeric) or (numbers > 1 and not words))
            and not self._is_comment(cells)
        )

    def _is_filler(self, cells: list[str]) -> bool:
        return _is_rule(cells) or self._is_comment(cells)

    def _breaks_pattern(self, cells: list[str]) -> bool:
        """Whether a row's label is a word, where those of the others are dates or have numbers."""
        label = "".join(cells[self._label : self._label + 1])
        patterned = self.dates is not None or (self._numbered and not _DIGIT.search(label))
        return patterned and is_undated(label, self.gaps)

    def _holds_codes(self, cells: list[str]) -> bool:
        """Such a row is not data. But among S1, S2 and so on, a "control" is, with any values."""
        if not self._breaks_pattern(cells) or len(cells) < self.width:
            return False
        return self.dates is not None or cells[self._label].rstrip().endswith(":")

    def _under_details(self, filled: list[int]) -> list[int]:
        """The lines from the last header that has only details, such as gains, above it."""
        top, details, named, sure = 0, 0, False, True
        for place, index in enumerate(filled):
            cells = self.records[index][1]
            pair = self.width == 2 and self._measured(cells) == (1, 1)
            if not (pair or self._is_data(cells)):
                if self._names_columns(cells) and self._are_distinct(cells):
                    apart = filled[place - 1] < index - 1 and not named
                    if details and (sure or apart) and not self._is_faulty(cells):
                        top, details = place, 0
                    named = True
            elif not self._breaks_pattern(cells):
                details, sure = details + 1, False
                word = any_number(cells[self._label]) is None
                if self._numbered or not word or details > _DETAILS:
                    break
            else:
                with suppress(LineError):
                    if details and not named and self._names_are_numbers(index):
                        top = place
                details += 1
        rows = (self._is_data(self.records[index][1]) for index in filled[top:])
        return filled[top:] if top and any(rows) else filled

    def _are_distinct(self, cells: list[str]) -> bool:
        names = self._values(cells)
        return 2 * len({name for name in names if not _UNIT.fullmatch(name)}) > len(names)

    def start(self, header: bool | None, at_top: bool) -> Start:
        """`header` says whether there is one, and `at_top` that no title stands above the table."""
        records = self.records
        filled = [i for i, (_, cells) in enumerate(records) if not is_blank(cells)]
        if not filled:
            return Start(None, len(records))
        filled = filled if at_top else self._under_details(filled)
        data = next((i for i in filled if self._is_data(records[i][1])), None)
        if at_top and header is False:
            return Start(None, filled[0])
        if data is None or (at_top and header):
            top = next((i for i in filled if self._fitted(records[i][1])), filled[0])
            if header is False:
                return Start(None, top)
            return self._named(filled[0] if at_top else top, units=data is not None)
        above = [i for i in filled if i < data]
        named = [i for i in above if self._names_columns(records[i][1])]
        if named and header is not False:
            return self._below_labels(named)
        first = data
        for i in reversed(above):  # rows with gaps, or broken ones, may come first
            numbers, words = self._measured(cells := records[i][1])
            if self._is_filler(cells):
                continue
            title = not numbers and (len(cells) != self.width or is_blank(cells[1:]))
            if words > numbers or title:
                many = sum(map(bool, cells)) > max(1, self.width / 3)
                if header is None and many and len(cells) != self.width and not self.spaced:
                    raise self._misfit(*records[i])
                break
            first = i
        if header or (header is None and self._names_are_numbers(first)):
            return self._named(first)
        rows = (i for i in filled if i >= first and not self._holds_codes(records[i][1]))
        return Start(None, next(rows, first))

    def _named(self, index: int, last: int = 0, units: bool = True) -> Start:
        """The data begin under a header, or the `last` of several, and its units and codes."""
        line, cells = self.records[index]
        if (names := self._fitted(cells)) is None:
            raise self._misfit(line, cells)
        first, coded = max(index, last) + 1, last > index
        for _, cells in self.records[first:] if units else ():
            numbers, words = self._measured(cells)
            if words > numbers and first <= index + 3 and not self._is_faulty(cells):
                coded = True
            elif coded and not _DIGIT.search("".join(cells)) and is_blank(self._values(cells)):
                pass  # the roles of the other columns
            elif not (self._is_filler(cells) or self._holds_codes(cells)):
                break
            first += 1
        return Start((line, names), first)

    def _misfit(self, line: int, cells: list[str]) -> LineError:
        return LineError(
            line,
            f"{len(cells):,} names stand above rows of {self.width:,} fields; mend the header, "
            "or pass over it with --skip-lines",
        )

    def _names_columns(self, cells: list[str]) -> bool:
        if (names := self._fitted(cells)) is None or _is_rule(cells):
            return False
        numbers, words = self._measured(names)
        corner = self.width > 1 and not names[0] and all(names[1:])
        written = len(cells) == self.width
        if corner and self.numeric[:1] == [0] and words == len(self.numeric) - 1 <= written:
            return self._indexed()  # its numbers are the index, and one column at most
        return words >= max(1, numbers) and 2 * (numbers + words) > len(self.numeric)

    def _is_faulty(self, cells: list[str]) -> bool:
        """Whether a line of words under the header is a bad row of data rather than units."""
        return any(FAULT.fullmatch(c) or (is_number(c) and c != "1") for c in self._values(cells))

    def _below_labels(self, named: list[int]) -> Start:
        """Choose among lines of labels: names, and perhaps groups above them or units below."""
        records = self.records
        plain = [i for i in named if not self._commented(records[i][1])] or named[-1:]
        plain = plain[:1] + [i for i in plain[1:] if not self._is_faulty(records[i][1])]
        group = plain[-1:]
        while group[0] - 1 in plain:
            group.insert(0, group[0] - 1)
        # A row of words among the first rows of data is a fault, and not a second header.
        earlier = [i for i in plain if i < group[0]]
        if earlier and all(
            len(c) == self.width and any(c[1:]) for _, c in records[earlier[0] : group[0]]
        ):
            group = earlier[:1]

        def merit(index: int) -> tuple[int, int]:
            names = {cell.strip() for cell in records[index][1]} - {""}
            # On a tie, units follow the names; but in a narrow table, details precede them.
            return sum(not _UNIT.fullmatch(n) for n in names), -index if self.width > 2 else index

        return self._named(max(group, key=merit), group[-1])

    def _names_are_numbers(self, index: int) -> bool:
        """Whether a first row of numbers is a header, of wavelengths or years for instance."""
        line, cells = self.records[index]
        if len(cells) != self.width:
            return False
        below = [row for row in self.body if row is not cells]
        places = [place for place in self.numeric if is_number(cells[place])]
        values = [any_number(cells[place]) or 0.0 for place in places]
        words = [
            cells[p] for p in self.numeric if self._count((cells[p],))[1] and p not in self._vectors
        ]
        steps = [b - a for a, b in pairwise(values)]
        ordered = len(values) > 1 and (min(steps) > 0 or max(steps) < 0)
        rows = [[any_number(row[place]) or 0.0 for place in places] for row in below]
        whole = all(value % 1 == 0 for value in values)
        corner = not cells[0].strip() and bool(below) and all(row[0].strip() for row in below)
        if ordered and (corner or words) and (whole or len(values) > 4):
            return True
        under = [row for _, row in self.records[index + 1 : index + 2] if self._names_columns(row)]
        coded = any(not (self._are_distinct(row) or self._is_faulty(row)) for row in under)
        if ordered and (coded or self._holds_codes(cells)):
            return True
        if words:
            raise LineError(
                line,
                f"{quoted(words[0])} is not a number, yet the line does not look like a header; "
                f"{_SETTLE}, or use --na",
            )
        firsts = [any_number(row[0]) or 0.0 for row in reversed(below)]
        if corner and len(below) > 1 and (0 not in self.numeric or counts_up(firsts)):
            return True
        if not ordered or not rows:
            return False
        even = _even(values) and 2 * sum(map(_even, rows)) < len(rows)
        fractions = whole and any(value % 1 for row in rows for value in row)
        columns = zip(values, zip(*rows, strict=True), strict=True)
        far = len(rows) > 2 and all(
            abs(value - column[0]) > 5 * (max(column) - min(column)) > 0
            for value, column in columns
        )
        counted = values == list(range(len(values)))  # as pandas names a matrix's columns
        years = whole and _are_years(values) and not any(map(_are_years, rows))
        sure = (even and far) or (even and len(values) > 7) or (far and len(values) > 4)
        if sure or years or (counted and fractions):
            return True
        unlike = (far and (whole or len(values) > 2)) or (even and fractions)
        if (even and counted) or (unlike and len(rows) > 9):
            raise LineError(line, f"its numbers may be data or the names of the columns; {_SETTLE}")
        return False


def _is_rule(cells: list[str]) -> bool:
    """Whether a line is blank, or only dashes and the like."""
    return is_blank(cells) or bool(_RULE.fullmatch("".join(cells)))


def _are_years(values: list[float]) -> bool:
    return all(1800 <= value <= 2100 for value in values)


def _even(values: list[float]) -> bool:
    steps = [abs(b - a) for a, b in pairwise(values)]
    return len(steps) > 1 and max(steps) < 1.1 * min(steps)
