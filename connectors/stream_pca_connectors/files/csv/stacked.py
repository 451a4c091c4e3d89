"""Tables that stand one under another in a text file or a sheet."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from stream_pca_connectors.cells import any_number, is_number
from stream_pca_connectors.files.csv.dialect import Record, holds_values, is_blank
from stream_pca_connectors.tables.vectors import elements_of

_LONGEST_PREAMBLE = 10
"""So many labelled rows, above a header that has no title, are details of its table."""


@dataclass
class Section:
    """The lines of one table."""

    title: str
    start: int
    """The number of lines above its title."""
    end: int | None = None
    """The number of lines above whatever follows its last row, unless it is the last table."""
    rows: int = 0
    width: int = 0
    """The most numbers in one of its first rows."""
    labelled: bool = True
    """Whether each row begins with a word."""


def shapes_of(tables: Mapping[str, Section]) -> dict[str, tuple[int, int]]:
    return {name: (table.rows, table.width) for name, table in tables.items()}


def stacked_tables(records: Iterable[Record], spaced: bool = False) -> dict[str, Section]:
    """By title, or else by number. A table begins with a title or a blank line, then its header.

    Where cells are `spaced`, a title is cut into words, of which some may be numbers.
    """
    tables: list[Section] = []
    between: list[Record] = []
    """The lines since the last row of numbers."""
    first: list[str] = []
    for line, cells in records:
        if not _is_row(cells, spaced):
            between.append((line, cells))
            continue
        if between or not tables:
            header, title = _heading(between, cells, spaced)
            # Files that were joined end to end repeat their comments and their header.
            titled, blank = title[:1] not in "#", any(is_blank(row) for _, row in between)
            if header:  # a label with gaps beside it is a row, unless a blank line stands near it
                alone = titled and any(len(row) == 1 for _, row in between)
                another = (titled or header != first) and (blank or alone)
            else:  # the names may be years. Under a header of words, a title names a group of rows.
                like = any(t.title and t.rows > 2 and t.width > 1 for t in tables[-1:])
                another = titled and blank and like and not first
            title = title.strip("#[]: ")
            if not tables:
                tables.append(Section(title, 0))
            elif another:
                above = tables[-1]
                # Under a header of their own, they are a table unless the labels change in kind.
                details = above.labelled and not (first and _is_word(cells[0]))
                if details and not title and above.rows <= _LONGEST_PREAMBLE:
                    tables[-1] = Section(above.title, above.start)
                else:
                    above.end = between[0][0]
                    tables.append(Section(title, above.end))
            first, between = header or first, []
        table = tables[-1]
        table.rows += 1
        if table.rows <= 3:
            table.width = max(table.width, sum(is_number(c) or len(elements_of(c)) for c in cells))
            table.labelled &= _is_word(cells[0])
    titles = [table.title for table in tables]
    alike = len({*titles}) < len(titles)
    return {
        " ".join([*[str(number)] * (alike or not table.title), table.title]).strip(): table
        for number, table in enumerate(tables, 1)
    }


def _is_row(cells: list[str], spaced: bool) -> bool:
    if spaced:
        return 2 * sum(map(is_number, cells[-5:])) > len(cells[-5:])
    return holds_values(cells)


def _is_word(label: str) -> bool:
    return not any(map(str.isdigit, label))


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _heading(lines: list[Record], row: list[str], spaced: bool) -> tuple[list[str], str]:
    """The names that stand over a row's numbers, and the last title above them. Either may lack."""
    header: list[str] = []
    title = ""
    for _, cells in reversed(lines):
        over = {name for name, cell in zip(cells, row, strict=False) if is_number(cell)}
        filled = _filled(cells) if "\n" not in "".join(cells) else []
        if header and (len(filled) == 1 or (spaced and filled)):
            return header, " ".join(filled)
        comment = "".join(cells[:1]).startswith("#")
        if not comment and sum(any_number(name) is None for name in over) > 1:
            header = _filled(cells)
        elif len(filled) == 1:
            title = title or filled[0]
    return header, "" if header else title
