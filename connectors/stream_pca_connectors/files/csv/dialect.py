"""How a text table is cut into cells, and which way fits a sample best."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from stream_pca_connectors.cells import is_number
from stream_pca_connectors.files.limits import MAX_LINE
from stream_pca_connectors.files.reader import whole_lines
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.tables.vectors import is_vector
from stream_pca_connectors.wording import quoted

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))

Record = tuple[int, list[str]]
"""The number of lines above a record, and its cells."""

_SEPARATORS = "\t,;| "
_JUDGED_CELLS = 1500


class LineError(SourceError):
    """A line is bad or ambiguous. `args`: the lines above it, why, and perhaps a column's name."""


@contextmanager
def located(where: Callable[[int], str]) -> Iterator[None]:
    """Tell a `LineError` with its place, which only the reader can put in words."""
    try:
        yield
    except LineError as error:
        above, cause, *column = error.args
        place = where(above + 1) + "".join(f", column {quoted(name)}" for name in column)
        raise SourceError(f"{place}: {cause}") from None


@dataclass(frozen=True)
class Dialect:
    separator: str
    """A space stands for any run of spaces and tabs."""
    quotes: bool = True

    @property
    def spaced(self) -> bool:
        return self.separator == " "

    def tidy(self, block: bytes) -> bytes:
        """`block` with one separator between cells, and none around a line."""
        if not self.spaced:
            return block
        if b"\t" in block or b"\r" in block:
            block = block.translate(bytes.maketrans(b"\t\r", b"  "))
        codes = np.frombuffer(block, np.uint8)
        blank, end = codes == 32, codes == 10
        extra = blank & np.append(blank[1:] | end[1:], True)
        if extra.any():
            codes = codes[~extra]
            blank, end = codes == 32, codes == 10
        leading = blank & np.append(True, end[:-1])
        if leading.any():
            codes = codes[~leading]
        return block if len(codes) == len(block) else codes.tobytes()

    def records(self, block: bytes, above: int = 0, strict: bool = True) -> Iterator[Record]:
        text = block.decode(errors="replace")
        reader = csv.reader(
            io.StringIO(text, newline="\n"),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
            skipinitialspace=self.separator + ' "' in text,
            strict=strict,
        )
        line = above
        try:
            for cells in reader:
                yield line, cells
                line = above + reader.line_num
        except csv.Error:
            raise LineError(
                line, "a quote is left open, or text follows its closing quote"
            ) from None

    def well_quoted(self, block: bytes | memoryview) -> bool:
        """Whether quotes come in pairs around whole cells, so that every parser agrees on them."""
        codes = np.frombuffer(b"".join([b"\n", block, b"\n"]), np.uint8)
        quotes = np.flatnonzero(codes == 34)
        edge = np.zeros(256, bool)
        edge[[10, 13, 34, ord(self.separator)]] = True
        opened, closed = edge[codes[quotes[::2] - 1]], edge[codes[quotes[1::2] + 1]]
        return len(quotes) % 2 == 0 and bool(opened.all() and closed.all())

    def whole(self, data: bytes) -> int:
        """The length of the whole records at the start of `data`. A cell may hold line ends."""
        end = whole_lines(data)
        if not self.quotes or b'"' not in data:
            return end
        if self.well_quoted(memoryview(data)[:end]):
            return end
        mark = re.escape(self.separator.encode())
        cell = rb'(?: *"(?:[^"]++|"")*+"[^%b\n]*+|(?! *")[^%b\n]*+)' % (mark, mark)
        match = re.match(rb"(?:%b(?:%b%b)*+\n)*+" % (cell, mark, cell), data)
        return match.end() if match else 0


class _Trial(NamedTuple):
    """What a dialect makes of a sample."""

    score: tuple[float, float]
    width: int
    records: list[Record]
    header: int | None = None
    """The number of lines above a line of words that has the width of all the rows under it."""
    top: int = 0
    """The number of lines above the first of this width."""


def sniff(sample: bytes, separator: str | None) -> tuple[Dialect, int, list[Record]]:
    """The dialect, the table's width and the sample's records.

    The best dialect gives the header and the rows one width. Short of that, it finds the most
    digits in whole numbers, in rows of one width. That holds up under titles and decimal commas,
    where counting separators (as `csv.Sniffer` does) fails.
    """
    present = [mark for mark in _SEPARATORS if mark.encode() in sample] or [","]
    present += ["\t"] * (b"[" in sample)  # a whole line may be one vector
    trials = {d: _trial(d, sample) for d in map(Dialect, [separator] if separator else present)}
    best = max(trials.values(), key=lambda trial: trial.score)
    above = best.top if best.header is None else 0
    headed = [d for d, t in trials.items() if t.header is not None and t.header < above]
    headed = [dialect for dialect in headed if not dialect.spaced]
    dialect = max(headed or trials, key=lambda dialect: trials[dialect].score)
    _, width, records, *_ = trials[dialect]
    if dialect.separator in "\t " and b'"' in sample:
        # Such files often have no quoting at all, and then a quote is a character like any other.
        _, bare_width, bare, *_ = _trial(Dialect(dialect.separator, quotes=False), sample)
        fitting = sum(len(cells) == width for _, cells in records)
        if sum(len(c) == bare_width for _, c in bare) > fitting or _misquoted(dialect, sample):
            return Dialect(dialect.separator, quotes=False), bare_width, bare
    return dialect, width, records


def _misquoted(dialect: Dialect, sample: bytes) -> bool:
    try:
        list(dialect.records(dialect.tidy(sample[: dialect.whole(sample)])))
    except LineError:
        return True
    return False


def _trial(dialect: Dialect, sample: bytes) -> _Trial:
    records: list[Record] = []
    # A quote that is left open must not hide the rows below it. The reading proper names it.
    parser = (
        dialect if 2 * dialect.whole(sample) > len(sample) else Dialect(dialect.separator, False)
    )
    with suppress(LineError):
        records.extend(parser.records(dialect.tidy(sample), strict=False))
    rows = [(line, cells) for line, cells in records if any(cells) and cells[0][:2] != "# "]
    if not rows:
        return _Trial((0, 0), 1, records)
    most = max(3, min(50, _JUDGED_CELLS * len(rows) * 8 // len(sample)))
    judged = [(len(cells), _digits(dialect, cells)) for _, cells in rows[: -most - 1 : -1]]
    digits: Counter[int] = Counter()
    for index, (width, found) in enumerate(judged):
        if not found and index > 2 and {w for w, _ in judged[:index]} == {width} != {1}:
            del judged[index:]  # a header: what stands above it is no part of the table
            break
        digits[width] += found
    width = (digits if digits.total() else Counter(w for w, _ in judged)).most_common(1)[0][0]
    fitting = sum(each == width for each, _ in judged) / len(judged)
    tops = [*islice((i for i, (_, cells) in enumerate(rows) if len(cells) == width), most)]
    words = (i for i in tops if not any(map(is_number, rows[i][1][:_JUDGED_CELLS])))
    top = next((i for i in words if not _digits(dialect, rows[i][1])), tops[0])
    named = width > 1 and not _digits(dialect, rows[top][1])
    run = [*takewhile(lambda row: len(row[1]) == width, rows[top : top + most])]
    steady = 2 * len(run) > min(most, len(rows) - top + 1)
    header = run[0][0] if named and steady and run[1][0] == run[0][0] + 1 else None
    spaced = dialect.spaced
    score = digits[width] * (0.75 if spaced else 1) * (1 if not named else 1.25 if spaced else 2)
    rank = (score * fitting, width if score else fitting * (width > 1) * (not spaced))
    return _Trial(rank, width, records, header, rows[tops[0]][0])


def _digits(dialect: Dialect, cells: list[str]) -> int:
    """About how many characters of a row are in numbers. A bare vector may be a row of its own."""
    some, tabs = cells[-_JUDGED_CELLS:], dialect.separator == "\t"

    def counts(cell: str) -> bool:
        apart = "[" in cell or (len(cells) > 1 and (tabs or "," not in cell))
        return is_number(cell) or (apart and is_vector(cell))

    return sum(len(cell.strip()) for cell in filter(counts, some)) * len(cells) // len(some)
