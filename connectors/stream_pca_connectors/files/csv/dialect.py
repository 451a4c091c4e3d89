"""How a text table is cut into cells, and which way fits a sample best."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from stream_pca_connectors.cells import is_number
from stream_pca_connectors.files.limits import MAX_LINE
from stream_pca_connectors.files.reader import whole_lines
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.wording import quoted

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))

Record = tuple[int, list[str]]
"""The number of lines above a record, and its cells."""

_SEPARATORS = "\t,;| "
_JUDGED_CELLS = 1500
_LIST = re.compile(rb"\[[-+.,0-9eE\s]++\]")
"""A list or an array in one cell, as Python prints it. Its separators are not the table's."""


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

    def tidy(self, block: bytes) -> bytes:
        """`block` with one separator between cells, and none around a line."""
        if self.separator != " ":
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


def sniff(sample: bytes, separator: str | None) -> tuple[Dialect, int, list[Record]]:
    """The dialect, the table's width and the sample's records.

    The best dialect finds the most digits in whole numbers, in rows of one width. That holds up
    under titles and decimal commas, where counting separators (as `csv.Sniffer` does) fails.
    """
    if not separator and (masked := _LIST.sub(b"list", sample)) != sample:
        separator = sniff(masked, None)[0].separator
    present = [mark for mark in _SEPARATORS if mark.encode() in sample] or [","]
    trials = {d: _trial(d, sample) for d in map(Dialect, [separator] if separator else present)}
    dialect = max(trials, key=lambda dialect: trials[dialect][0])
    _, width, records = trials[dialect]
    if dialect.separator in "\t " and b'"' in sample:
        # Such files often have no quoting at all, and then a quote is a character like any other.
        _, bare_width, bare = _trial(Dialect(dialect.separator, quotes=False), sample)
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


def _trial(dialect: Dialect, sample: bytes) -> tuple[tuple[float, int], int, list[Record]]:
    """How well the dialect fits, and the width and the records that it finds."""
    records: list[Record] = []
    # A quote that is left open must not hide the rows below it. The reading proper names it.
    parser = (
        dialect if 2 * dialect.whole(sample) > len(sample) else Dialect(dialect.separator, False)
    )
    with suppress(LineError):
        records.extend(parser.records(dialect.tidy(sample), strict=False))
    rows = [cells for _, cells in records if any(cells) and not cells[0].startswith("# ")]
    if not rows:
        return (0, 0), 1, records
    digits: Counter[int] = Counter()
    judged = rows[-max(3, min(50, _JUDGED_CELLS * len(rows) * 8 // len(sample))) :]
    for cells in judged:
        some = cells[-_JUDGED_CELLS:]
        found = sum(len(cell.strip()) for cell in some if is_number(cell))
        digits[len(cells)] += found * len(cells) // len(some)
    if not digits.total():
        width, fitting = Counter(map(len, judged)).most_common(1)[0]
        return (0, fitting * (width > 1) * (dialect.separator != " ")), width, records
    width = digits.most_common(1)[0][0]
    score = digits[width] * (0.75 if dialect.separator == " " else 1)
    first = next(cells for cells in rows if len(cells) == width)
    if width > 1 and not any(map(is_number, first[:_JUDGED_CELLS])):  # a header fits too
        score *= 1.25 if dialect.separator == " " else 2
    return (score, width), width, records
