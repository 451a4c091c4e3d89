"""Blocks of a text table as numbers, cell by cell. This defines the result and names each fault."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_pca_connectors.cells import MISSING, is_number
from stream_pca_connectors.files.csv.dialect import LineError, is_blank
from stream_pca_connectors.files.csv.labels import NOT_A_DATE
from stream_pca_connectors.files.csv.layout import Layout
from stream_pca_connectors.files.csv.plan import Piece, TextPlan
from stream_pca_connectors.times import epoch_seconds, not_a_time, to_seconds
from stream_pca_connectors.wording import quoted


def parse_carefully(plan: TextPlan, block: bytes, above: int) -> Piece:
    """The rows of a block with `above` lines above it. A fault is a `LineError`."""
    layout, width = plan.layout, len(plan.layout.names)
    if layout.decimals is None:
        plan.settle_decimals([*layout.dialect.records(block, above, strict=False)])
    converters = [(place, plan.converter(place)) for place in plan.numbers]
    lines, rows, values = [], [], []
    for line, written in layout.dialect.records(block, above):
        cells = written if len(written) == width else _refitted(layout, written)
        numbers = [convert(cells[place]) for place, convert in converters] if cells else None
        if is_row(plan, line, written, numbers) and cells:
            lines.append(line)
            rows.append(cells)
            values.append(numbers)
    times = None if plan.time is None else read_times(plan, lines, [c[plan.time] for c in rows])
    texts = {place: [cells[place] or None for cells in rows] for place in plan.texts}
    table = np.array(values, float).reshape(len(rows), len(converters))
    return plan.with_vectors(Piece(table, lambda: lines, times, texts))


def is_row(plan: TextPlan, line: int, cells: list[str], numbers: list[float | None] | None) -> bool:
    """Whether a record is data, or may be passed over. It has no `numbers` if it does not fit."""
    layout, width = plan.layout, len(plan.layout.names)
    if is_blank(cells):
        return plan.selection.every_row and len(cells) == width
    if _repeats_header(layout, cells):
        plan.repeats.append(line)
        return False
    if re.search(NOT_A_DATE, label := layout.date_in(cells)):
        plan.report_undated(label)
        return False
    if numbers and None not in numbers:
        return True
    # `#N/A` starts a row, and not a comment.
    first = cells[0].strip()
    if first.startswith("#") and first.lower() not in MISSING and not layout.vectors:
        return False
    if numbers == []:  # its only numbers are in vectors
        return True
    if not numbers:
        found = f"{len(cells):,} field{'s' * (len(cells) != 1)}"
        raise LineError(line, f"{found} where the table has {width:,}; mend or remove the line")
    raise _not_a_number(plan, line, _refitted(layout, cells) or cells, numbers)


def read_times(
    plan: TextPlan, lines: Sequence[int], cells: Sequence[object]
) -> NDArray[np.float64]:
    """The time column as seconds. A sheet's cells may be dates or numbers already."""
    assert plan.time is not None
    mark = plan.layout.decimal(plan.time)
    times = [cell if type(cell) is float else to_seconds(cell, mark) for cell in cells]
    for line, cell, seconds in zip(lines, cells, times, strict=True):
        if seconds is None and str(cell).strip().lower() not in plan.gaps.words:
            raise LineError(line, not_a_time(cell), plan.layout.names[plan.time])
    return epoch_seconds(times)


def _refitted(layout: Layout, cells: list[str]) -> list[str] | None:
    """A row of the wrong width at the right one, where there is no doubt how."""
    width, extra = len(layout.names), len(cells) - len(layout.names)
    if layout.vectors:  # GloVe has words such as ". . ."
        spaced = extra > 0 and not any(map(is_number, cells[1 : extra + 1]))
        return [" ".join(cells[: extra + 1]), *cells[extra + 1 :]] if spaced else None
    if extra > 0:
        return cells[:width] if is_blank(cells[width:]) else None
    margin = all(map(layout.is_margin, range(len(cells), width)))
    return cells + [""] * -extra if margin else None


def _repeats_header(layout: Layout, cells: list[str]) -> bool:
    """Files that were joined end to end have their header again and again."""
    header = layout.header
    if not header or cells[-1].strip() not in (header[-1], ""):
        return False
    names = [name for cell in cells if (name := cell.strip('\ufeff" \t'))]
    return names == list(filter(None, header)) and not all(map(is_number, names))


def _not_a_number(
    plan: TextPlan, line: int, cells: list[str], numbers: list[float | None]
) -> LineError:
    place = plan.numbers[numbers.index(None)]
    cell = cells[place].strip()
    if is_number(cell):
        mark = "point" if plan.layout.decimal(place) == "." else "comma"
        advice = f" with a decimal {mark}, as the others are; mend it, or see --decimal"
    elif len(numbers) == numbers.count(None) > 1 and len(set(cells)) == len(cells):
        advice = f"; if this line is the table's header, use --skip-lines {line}"
    else:
        code = cell if cell.isalnum() and len(cell) < 30 else quoted(cell)
        advice = f"; if it means missing use --na {code}, or --exclude the column"
    return LineError(line, f"{quoted(cell)} is not a number{advice}", plan.layout.names[place])
