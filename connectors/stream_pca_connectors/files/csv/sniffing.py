"""Which dialect fits a sample best."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

from stream_pca_connectors.cells import is_number
from stream_pca_connectors.files.csv.dialect import Dialect, LineError, Record
from stream_pca_connectors.tables.vectors import is_vector

_SEPARATORS = "\t,;| "
_JUDGED_CELLS = 1500


class _Trial(NamedTuple):
    """What a dialect makes of a sample. Lines are given by the number of lines above them."""

    score: tuple[float, float]
    width: int
    records: list[Record]
    header: int | None = None
    """A line of words that fits all the rows under it."""
    top: int = 0
    """The first line of this width."""


def sniff(sample: bytes, separator: str | None, above: int) -> tuple[Dialect, int, list[Record]]:
    """The dialect, the table's width and the records of a sample with `above` lines above it.

    The best dialect gives the header and the rows one width. Short of that, it finds the most
    digits in whole numbers, in rows of one width. That holds up under titles and decimal commas,
    where counting separators (as `csv.Sniffer` does) fails.
    """
    present = [mark for mark in _SEPARATORS if mark.encode() in sample] or [","]
    present += ["\t"] * (b"[" in sample)  # a whole line may be one vector
    dialects = map(Dialect, [separator] if separator else present)
    trials = {dialect: _trial(dialect, sample, above) for dialect in dialects}
    best = max(trials.values(), key=lambda trial: trial.score)
    top = best.top if best.header is None else 0
    headed = [d for d, t in trials.items() if t.header is not None and t.header < top]
    headed = [dialect for dialect in headed if not dialect.spaced]
    dialect = max(headed or trials, key=lambda dialect: trials[dialect].score)
    _, width, records, *_ = trials[dialect]
    spaced = trials.get(Dialect(" "))
    if spaced and spaced.header is not None and spaced.score[0] and not dialect.spaced:
        last = next((cells for _, cells in reversed(records) if len(cells) == width), [])
        if not any(is_number(cell) or "[" in cell for cell in last):
            raise LineError(
                spaced.header,
                "spaces may separate the columns, or the values in one cell; say --separator "
                f"space or --separator {dialect.separator!r}",
            )
    if dialect.separator in "\t " and b'"' in sample:
        # Such files often have no quoting at all, and then a quote is a character like any other.
        unquoted = Dialect(dialect.separator, quotes=False)
        _, bare_width, bare, *_ = _trial(unquoted, sample, above)
        fitting = sum(len(cells) == width for _, cells in records)
        if sum(len(c) == bare_width for _, c in bare) > fitting or _misquoted(dialect, sample):
            return unquoted, bare_width, bare
    return dialect, width, records


def _misquoted(dialect: Dialect, sample: bytes) -> bool:
    try:
        list(dialect.records(dialect.tidy(sample[: dialect.whole(sample)])))
    except LineError:
        return True
    return False


def _trial(dialect: Dialect, sample: bytes, above: int) -> _Trial:
    records: list[Record] = []
    # A quote that is left open must not hide the rows below it. The reading proper names it.
    parser = Dialect(dialect.separator, dialect.quotes and 2 * dialect.whole(sample) > len(sample))
    with suppress(LineError):
        records.extend(parser.records(dialect.tidy(sample), above, strict=False))
    rows = [(line, cells) for line, cells in records if any(cells) and cells[0][:2] != "# "]
    if not rows:
        return _Trial((0, 0), 1, records)
    most = max(3, min(50, _JUDGED_CELLS * len(rows) * 8 // len(sample)))
    width, digits, fitting = _width(dialect, [cells for _, cells in rows[: -most - 1 : -1]])
    tops = [*islice((i for i, (_, cells) in enumerate(rows) if len(cells) == width), most)]
    short = tops[0] and len(rows[tops[0] - 1][1]) == width - 1 > 1  # as R writes a header
    heads = (i for i in tops + [tops[0] - 1] * short if _is_words(dialect, rows[i][1]))
    top = next(heads, tops[0])
    named = width > 1 and not _digits(dialect, rows[top][1])
    run = [*takewhile(lambda row: len(row[1]) == width, rows[top + 1 : top + most])]
    steady = 2 * (len(run) + 1) > min(most, len(rows) - top + 1)
    header = rows[top][0] if named and steady and run[0][0] == rows[top][0] + 1 else None
    spaced = dialect.spaced
    score = digits * (0.75 if spaced else 1) * (1 if not named else 1.25 if spaced else 2)
    rank = (score * fitting, width if score else fitting * (width > 1) * (not spaced))
    return _Trial(rank, width, records, header, rows[tops[0]][0])


def _width(dialect: Dialect, upwards: list[list[str]]) -> tuple[int, int, float]:
    """From the last rows: the width with the most digits, their number, and its share of rows."""
    digits, widths = Counter[int](), Counter[int]()
    for cells in upwards:
        found, width = _digits(dialect, cells), len(cells)
        if not found and widths.total() > 2 and widths.keys() == {width} != {1}:
            break  # a header: what stands above it is no part of the table
        digits[width] += found
        widths[width] += 1
    width = (digits if digits.total() else widths).most_common(1)[0][0]
    return width, digits[width], widths[width] / widths.total()


def _is_words(dialect: Dialect, cells: list[str]) -> bool:
    return not (any(map(is_number, cells[:_JUDGED_CELLS])) or _digits(dialect, cells))


def _digits(dialect: Dialect, cells: list[str]) -> int:
    """About how many characters of a row are in numbers. A bare vector may be a row of its own."""
    some, rival = cells[-_JUDGED_CELLS:], "\t" if dialect.separator == "\t" else "\t,"

    def counts(cell: str) -> bool:
        apart = "[" in cell or (len(cells) > 1 and not any(mark in cell for mark in rival))
        return is_number(cell) or (apart and is_vector(cell))

    return sum(len(cell.strip()) for cell in filter(counts, some)) * len(cells) // len(some)
