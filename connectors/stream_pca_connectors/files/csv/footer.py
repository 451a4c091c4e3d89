"""The lines that people put under a table: totals, notes and empty rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import zip_longest

from stream_pca_connectors.cells import any_number
from stream_pca_connectors.files.csv.labels import TOTAL, is_undated
from stream_pca_connectors.files.csv.layout import Layout
from stream_pca_connectors.selection import Kind

_NOTE = re.compile(r"```|\(\d+ rows?\b|[*©]|(sources?|notes?|end)\b|\S+ \S+ \S", re.IGNORECASE)
DEPTH = 30
"""The most lines in a footer, not counting the empty rows below it."""
_LONGEST = 1 << 14
"""Bytes. The last two lines are looked at however long they are."""


def find_footer(layout: Layout, upwards: Sequence[list[str]]) -> dict[int, str]:
    """What each line of the footer is, by its index among a table's lines from the last up."""
    found: dict[int, str] = {}
    if layout.vectors or len(layout.names) == 1:
        return found
    for index, (cells, above) in enumerate(zip_longest(upwards, upwards[1:])):
        filled = [cell.strip() for cell in cells if cell.strip()]
        label = next((cell for cell in filled[:2] if TOTAL.fullmatch(cell.rstrip(":"))), None)
        # A label that other rows have too is a category, whose rows are data.
        if label and not (
            any(column.count(label) > 1 for column in layout.sample[:3])
            or any(label in map(str.strip, row) for row in upwards[index + 1 :])
        ):
            found[index] = "a row of totals"
        elif filled and _is_note(layout, cells, set_apart=above == []):
            found[index] = "a note"
        elif is_undated(layout.date_in(cells), layout.gaps) and len(cells) == len(layout.names):
            found[index] = "a row without a date"
        elif filled and not filled[0].startswith("#"):
            break
    return found


def split_footer(layout: Layout, text: bytes) -> tuple[int, dict[int, str]]:
    """Where the rows of some whole lines end, and the offset and kind of each line of footer."""
    dialect, starts, lines = layout.dialect, [_filled_end(layout, text)], list[list[str]]()
    while (end := starts[-1]) and len(lines) < (DEPTH if starts[0] - end < _LONGEST else 2):
        starts.append(text.rfind(b"\n", 0, end - 1) + 1)
        line = text[starts[-1] : end]
        if dialect.quotes and line.count(b'"') % 2:  # it ends a cell of several lines
            break
        lines.append(next(dialect.records(dialect.tidy(line), strict=False))[1])
    footer = {starts[index + 1]: what for index, what in find_footer(layout, lines).items()}
    return _filled_end(layout, text[: min(footer)]) if footer else starts[0], footer


def _filled_end(layout: Layout, text: bytes) -> int:
    """Its length without the lines of bare separators that spreadsheets leave under a table."""
    filled = len(text.rstrip(b" \t\r\n" + layout.dialect.separator.encode()))
    return filled and text.find(b"\n", filled) + 1


def _is_note(layout: Layout, cells: list[str], set_apart: bool) -> bool:
    text = " ".join(cells).strip()
    if text.startswith("#") or not (set_apart or _NOTE.match(text)):
        return False
    numbers = sum(any_number(cell) is not None for cell in cells if cell.strip())
    if layout.dialect.spaced:  # its words are cells, and it may have as many as a row
        pairs = zip(cells, layout.kinds.values(), strict=False)
        numeric = (any_number(cell) is not None for cell, kind in pairs if kind is Kind.NUMBER)
        return 2 * numbers < len(cells) and not (len(cells) == len(layout.names) and all(numeric))
    return not numbers and (len(cells) < len(layout.names) or not any(map(str.strip, cells[1:])))
