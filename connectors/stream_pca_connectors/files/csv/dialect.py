"""How a text table is cut into cells."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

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
        if block[:1] != b" " and np.maximum(codes[:-1], codes[1:]).min(initial=33) > 32:
            return block  # no space has another, or a line end, beside it
        blank, end = codes == 32, codes == 10
        extra = blank & np.append(blank[1:] | end[1:], True)
        if extra.any():
            codes = codes[~extra]
            blank, end = codes == 32, codes == 10
        leading = blank & np.append(True, end[:-1])
        return (codes[~leading] if leading.any() else codes).tobytes()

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


def is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def holds_values(cells: list[str]) -> bool:
    return any(map(is_number, reversed(cells))) or any(map(is_vector, cells))
