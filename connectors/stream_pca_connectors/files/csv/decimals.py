"""Each column's decimal mark: by its cells, its neighbours, or the rest of the source."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress

from stream_pca_connectors.cells import to_number
from stream_pca_connectors.files.csv.dialect import Dialect, LineError, Record
from stream_pca_connectors.files.io.fingerprint import HEAD
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.reader import Context, whole_lines
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.tables.notation import BOTH, PRESUMED, conflict, decimal_of
from stream_pca_connectors.wording import quoted

_SIGN_OF_COMMA = re.compile(rb"\d,\d|\.\d{3}\.\d")
_FILES_TO_ASK = 100


def find_decimals(
    records: Sequence[Record], dialect: Dialect, names: Sequence[str], context: Context
) -> list[str] | None:
    """A mark or `PRESUMED` for each column, or None while all numbers have been whole."""
    if context.options.decimal:
        return [context.options.decimal] * len(names)
    records = [record for record in records if len(record[1]) == len(names)]
    columns = list(zip(*(cells for _, cells in records), strict=True))
    # Between commas, it takes a quoted comma to make 1.050.000 a number.
    plain = dialect.separator == "," and not any("," in "".join(column) for column in columns)
    if plain and any(_shown(column)[0] == "." for column in columns):
        return ["."] * len(names)
    judged = [_shown(column) for column in columns]
    marks = [None if plain and mark == "," else mark for mark, _ in judged]
    doubts = {place: row for place, (mark, row) in enumerate(judged) if not mark and row >= 0}
    if not (any(marks) or doubts):
        return ["."] * len(names) if plain and records else None
    notation = context.columns.notation
    known = [decimal_of(notation, name) for name in names]
    # Cells that show another mark than the earlier files did have come from another writer.
    if not plain and all(mark in (None, old) for mark, old in zip(marks, known, strict=True)):
        marks = [old if old in (".", ",") else None for old in known]
        doubts = {place: row for place, row in doubts.items() if not marks[place]}
    found = set(filter(None, marks))
    if not (found or any(known)) and dialect.separator != ",":
        found = _shown_elsewhere(context, dialect, len(names), [*doubts][:10])
    usual = found.pop() if len(found) == 1 else None if doubts else max(".,", key=marks.count)
    for place, row in () if usual else doubts.items():
        # 1,234 is safely a group only between commas and beside 987; 1.234 only fails to be a
        # decimal where 987 stands beside it between semicolons.
        cell, whole = columns[place][row], any(c.strip(" -").isdigit() for c in columns[place])
        comma = "," in cell and not (dialect.separator == "," and whole)
        if found or comma or known[place] in (",", BOTH) or (dialect.separator == ";" and whole):
            raise LineError(
                records[row][0],
                f"{quoted(cell)} may have a decimal mark or grouped digits; "
                "name the decimal mark with --decimal , or --decimal .",
            )
    decimals = [mark or usual or PRESUMED for mark in marks]
    if cause := conflict(notation, {"decimals": by_name(names, decimals)}):
        raise LineError(records[0][0], cause)
    return decimals


def by_name(names: Sequence[str], decimals: list[str]) -> dict[str, str]:
    """The marks as a notation holds them."""
    usual = max(sorted({*decimals}), key=decimals.count)
    return {"": usual} | {n: mark for n, mark in zip(names, decimals, strict=True) if mark != usual}


def _shown(column: Sequence[str]) -> tuple[str | None, int]:
    """The mark that a column's cells show, and the first that could be read both ways, or -1."""
    lead, doubt, text = 0, -1, "".join(column)
    for row, cell in enumerate(column if "." in text or "," in text else ()):
        if ("," in cell or "." in cell) and any(map(str.isdigit, cell[-2:] + cell[:2])):
            point, comma = to_number(cell), to_number(cell, ",")
            lead += (point is not None) - (comma is not None)
            if doubt < 0 and point is not None and comma is not None:
                doubt = row
            if abs(lead) >= 3 or (point is None and comma is None and row > 20):
                break
    return "." if lead > 0 else "," if lead else None, doubt


def _shown_elsewhere(context: Context, dialect: Dialect, width: int, places: list[int]) -> set[str]:
    """The marks that these columns show at the start of another file that may have a comma."""
    for location in context.locations()[:_FILES_TO_ASK]:
        if location.pipe or location.remote:
            continue
        with suppress(SourceError), location.explained(), Stream(location) as stream:
            if _SIGN_OF_COMMA.search(head := stream.peek(HEAD)):
                records = dialect.records(dialect.tidy(head[: whole_lines(head)]), strict=False)
                rows = [cells for _, cells in records if len(cells) == width]
                if marks := {m for p in places if (m := _shown([row[p] for row in rows])[0])}:
                    return marks
    return set()
