"""Blocks of a text table as numbers, cell by cell. This defines the result and names each fault."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_pca_connectors.cells import MISSING, GapCodes, is_number
from stream_pca_connectors.files.csv.dialect import BadQuote, Record
from stream_pca_connectors.files.csv.header import Unclear, is_blank
from stream_pca_connectors.files.csv.layout import Layout, find_decimals
from stream_pca_connectors.times import not_a_time, to_seconds
from stream_pca_connectors.wording import quoted

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Plan:
    """Which columns of a layout to read, by their places."""

    layout: Layout
    gaps: GapCodes
    numbers: list[int]
    time: int | None
    texts: list[int]
    carry: bool
    """Whether the texts must be just as written."""
    every_row: bool
    """Whether a line of bare separators is a row of gaps, as pandas writes one."""


@dataclass
class Parsed:
    values: NDArray[np.float64]
    lines: Callable[[], Sequence[int] | NDArray[np.intp]]
    """For each row, the number of lines above it. Only messages need them."""
    times: NDArray[np.float64] | None = None
    texts: dict[int, Any] = field(default_factory=dict)
    """Place -> cells as written (None if empty), in a list or a polars series."""


def parse_carefully(plan: Plan, block: bytes, above: int) -> Parsed:
    """The rows of a block with `above` lines above it. A fault is an `Unclear`."""
    layout = plan.layout
    records: list[Record] = []
    misquoted = None
    try:
        records.extend((above + line, cells) for line, cells in layout.dialect.records(block))
    except BadQuote as error:
        misquoted = above + error.args[0]  # any fault above it is named first
    width = len(layout.names)
    if layout.decimals is None:
        layout.decimals = find_decimals(records, layout.dialect, width)
    marks = [(place, layout.decimal(place)) for place in plan.numbers]
    number = plan.gaps.number
    lines, rows, values = [], [], []
    for line, written in records:
        if is_blank(written) and not (plan.every_row and len(written) == width):
            continue
        cells = written if len(written) == width else _refitted(layout, written)
        numbers = [number(cells[place], mark) for place, mark in marks] if cells else [None]
        if cells and None not in numbers and not _repeats_header(layout, cells):
            lines.append(line)
            rows.append(cells)
            values.append(numbers)
        elif not (_is_remark(layout, written) or _repeats_header(layout, written)):
            raise Unclear(line, _fault(plan, line, written, cells, numbers))
    if misquoted is not None:
        raise Unclear(misquoted, "a quote is left open, or text follows its closing quote")
    times = None
    if plan.time is not None:
        times = np.array([_time(plan, plan.time, *row) for row in zip(lines, rows, strict=True)])
    return Parsed(
        np.array(values, np.float64).reshape(len(rows), len(marks)),
        lambda: lines,
        times,
        {place: [cells[place] or None for cells in rows] for place in plan.texts},
    )


def _refitted(layout: Layout, cells: list[str]) -> list[str] | None:
    """A row of the wrong width at the right one, where there is no doubt how."""
    width, extra = len(layout.names), len(cells) - len(layout.names)
    if layout.words:  # GloVe has words such as ". . ."
        spaced = extra > 0 and not any(map(is_number, cells[1 : extra + 1]))
        return [" ".join(cells[: extra + 1]), *cells[extra + 1 :]] if spaced else None
    if extra > 0:
        return cells[:width] if is_blank(cells[width:]) else None
    margin = all(map(layout.is_margin, range(len(cells), width)))
    return cells + [""] * -extra if margin else None


def _is_remark(layout: Layout, cells: list[str]) -> bool:
    """Whether a line that is no good row is a comment. `#N/A` starts a row, and not a comment."""
    first = cells[0].strip()
    gap = first.lower() in MISSING
    return first.startswith("#") and not gap and not layout.words


def _repeats_header(layout: Layout, cells: list[str]) -> bool:
    """Files that were joined end to end have their header again and again."""
    header = layout.header
    if not header or cells[-1].strip() not in (header[-1], ""):
        return False
    names = [name for cell in cells if (name := cell.strip('\ufeff" \t'))]
    return names == list(filter(None, header)) and not all(map(is_number, names))


def _fault(
    plan: Plan,
    line: int,
    written: list[str],
    cells: list[str] | None,
    numbers: Sequence[float | None],
) -> str:
    layout = plan.layout
    if cells is None:
        found = f"{len(written):,} field{'s' * (len(written) != 1)}"
        return f"{found} where the table has {len(layout.names):,}; mend or remove the line"
    place = plan.numbers[numbers.index(None)]
    cell = cells[place].strip()
    fault = f"column {quoted(layout.names[place])}: {quoted(cell)} is not a number"
    if is_number(cell):
        mark = "point" if layout.decimal(place) == "." else "comma"
        return f"{fault} with a decimal {mark}, as the others are; mend it, or see --decimal"
    if len(numbers) == numbers.count(None) > 1 and len(set(cells)) == len(cells):
        return f"{fault}; if this line is the table's header, use --skip-lines {line}"
    code = cell if cell.isalnum() and len(cell) < 30 else quoted(cell)
    return f"{fault}; if it means missing use --na {code}, or --exclude the column"


def _time(plan: Plan, place: int, line: int, cells: list[str]) -> float:
    seconds = to_seconds(cells[place], plan.layout.decimal(place))
    if seconds is None and cells[place].strip().lower() not in plan.gaps.words:
        raise Unclear(
            line, f"column {quoted(plan.layout.names[place])}: {not_a_time(cells[place])}"
        )
    return math.nan if seconds is None else seconds
