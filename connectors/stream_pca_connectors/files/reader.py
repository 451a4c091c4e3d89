"""What the reader of each format provides, and the part that all line formats share."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from mmap import mmap
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.io.fingerprint import distinctive_text
from stream_pca_connectors.files.io.location import Location
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.options import FileOptions
from stream_pca_connectors.protocol import Batch, Locate, SourceError
from stream_pca_connectors.selection import Kind, Selection
from stream_pca_connectors.tables.columns import Columns

if TYPE_CHECKING:
    from stream_pca_connectors.decoders.records import RecordDecoder
    from stream_pca_connectors.tables.arrow import TablePlan

State = dict[str, Any]
"""Where a reader stands, as plain JSON. An empty one is the start."""

BOM = b"\xef\xbb\xbf"
PART = 64 << 20
"""Bytes in one part of a file that is split."""
_LINE_END = re.compile(rb"\r\n?|\n")


class Context:
    """What all the readers of one source share, and what each file passes on to the next."""

    def __init__(
        self, selection: Selection, options: FileOptions, locations: Callable[[], list[Location]]
    ) -> None:
        self.columns = Columns(selection, _json_decoder)
        self.options, self.locations = options, locations
        self.header: list[str] = []
        """The names of the latest text table, for a sequel that has no header of its own."""

    def state(self) -> dict[str, Any]:
        return self.columns.state() | {"header": self.header}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.columns.restore(state)
        self.header = state["header"]


def _json_decoder(selection: Selection) -> RecordDecoder:
    from stream_pca_connectors.decoders.json import JsonDecoder

    return JsonDecoder(selection)


class Reader(ABC):
    START: ClassVar[State] = {}
    TRANSPOSES: ClassVar[bool] = False
    """Whether it heeds `--transpose` itself."""
    plan: TablePlan | None = None
    """For a format with typed columns, once `planned`."""

    def __init__(self, stream: Stream, context: Context, state: State) -> None:
        self.stream, self.label, self.context = stream, stream.label, context
        self.columns, self.options = context.columns, context.options
        self.state = self.START | state
        """Moves on with each read. A key `stop` ends a part early."""
        self.begin()

    def begin(self) -> None:
        """Look at whatever stands before the rows."""
        return

    @abstractmethod
    def read(self, final: bool) -> Batch | None:
        """More rows, or None if there are none now. Unless `final`, the file may yet grow."""

    def is_over(self) -> bool:
        """After a read of no rows from a pipe: whether none can follow."""
        return self.stream.ended

    def is_at_end(self) -> bool:
        """After a read of some rows: whether they are sure to be the file's last, for now."""
        return self.stream.ended and not self.stream.peek(1)

    def parts(self) -> list[State]:
        """States from which disjoint parts of the file start."""
        return [{}]

    def share_read(self) -> float:
        return self.stream.share_read()

    def extent(self) -> int:
        """How many of the file's bytes must stay the same for the state to hold."""
        return self.stream.reach

    @abstractmethod
    def distinctive_size(self, head: bytes) -> int | None:
        """How much of the file's start it takes to tell it from others, if there is that much."""

    def planned(self, rows: Any, ahead: Callable[[list[str]], Iterable[Any]] | None) -> TablePlan:
        """The plan, made by the first record batch that comes here.

        `ahead` gives some columns of the rows to come, which tells whether they stay empty.
        """
        if self.plan is None:
            from stream_pca_connectors.tables.arrow import TablePlan
            from stream_pca_connectors.tables.frames import without_values

            names = rows.schema.names
            blank = without_values(rows, {*names} - {*self.columns.used}) if ahead else set()
            sought = [name for name in names if name in blank]
            for later in ahead(sought) if ahead and sought else ():
                if not (blank := without_values(later, blank)):
                    break
            self.plan = TablePlan(self.label, self.columns, rows, dict.fromkeys(blank, Kind.EMPTY))
            self.plan.show_labels(rows)
        return self.plan


class RowReader(Reader):
    """For a format whose position is a number of rows."""

    START: ClassVar[State] = {"row": 0}
    height: int | None = None
    """The number of rows in the file, if it says."""

    def is_over(self) -> bool:
        return True

    def share_read(self) -> float:
        return float(self.state["row"] / self.height) if self.height else super().share_read()

    def is_at_end(self) -> bool:
        return bool(self.state["row"] == self.height)

    def distinctive_size(self, head: bytes) -> int | None:
        enough = (self.height or self.state["row"]) > 3 or len(head) > 2048
        return len(head) // 2 if enough else None

    def where(self, row: int) -> str:
        """A row of the file, counted from 0, for a message."""
        return f"{self.label}, row {row + 1}"

    def locator(self, first: int) -> Locate:
        return lambda row: self.where(first + row)

    def advance(self, rows: int) -> Locate:
        """Pass these rows, and tell where each of them is."""
        self.state["row"] += rows
        return self.locator(self.state["row"] - rows)

    def matrix(
        self, values: Any, names: Sequence[str] = (), labels: Mapping[str, Any] | None = None
    ) -> Batch:
        """Pass these rows of any real type, and give them as `Columns.matrix` does."""
        narrow = values.dtype.kind == "f" and values.dtype.itemsize <= 4
        dtype = np.float32 if narrow else np.float64
        if not (self.columns.selection.verbatim and values.dtype.isnative):  # ids keep their digits
            values = values.astype(dtype, copy=False)
        locate = self.advance(values.shape[0])
        batch = self.columns.matrix(self.label, values, locate, names, labels)
        return replace(batch, values=batch.values.astype(dtype, copy=False))

    def records(self, records: Any, later: Iterable[Any] | None) -> Batch:
        """The same for a structured array. Only empty fields are looked up in the `later` ones."""
        from stream_pca_connectors.tables.frames import to_arrow

        def ahead(names: list[str]) -> Iterator[Any]:
            return (to_arrow(each[names]) for each in later or ())

        rows = to_arrow(records)
        return self.planned(rows, ahead if later else None).batch(rows, self.advance(len(rows)))


def even_parts(rows: int, row_bytes: float) -> list[State]:
    """The states of a `RowReader` from which parts of about `PART` bytes start."""
    starts = range(0, max(1, rows), max(1, int(PART / max(1, row_bytes))))
    return [*({"row": a, "stop": b} for a, b in pairwise(starts)), {"row": starts[-1]}]


def count(data: bytes, byte: bytes) -> int:
    """`data.count(byte)`, eight times as fast."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == byte[0]))


def with_line_feeds(data: bytes) -> bytes:
    """Old Mac line ends as line feeds. Offsets stay the same."""
    if b"\r" in data:
        codes = np.frombuffer(data, np.uint8)
        if ((codes[:-1] == 13) & (codes[1:] != 10)).any():
            return re.sub(rb"\r(?!\n|\Z)", b"\n", data)
    return data


def whole_lines(data: bytes) -> int:
    return data.rfind(b"\n") + 1


def line_blocks(stream: Stream, whole: Callable[[bytes], int] = whole_lines) -> Iterator[bytes]:
    """The rest of a text, in blocks that end where `whole` says. The stream is then closed."""
    with stream:
        while data := with_line_feeds(stream.peek(limits.BLOCK)):
            yield (block := data if stream.ended else data[: whole(data) or len(data)])
            stream.advance(len(block))


class TextReader(Reader):
    """For a format whose position is an offset in text, and the number of lines above it."""

    START: ClassVar[State] = {"offset": 0, "line": 0}
    header_lines = 0
    """Those above the first row, which other files may well have too."""

    def advance(self, text: bytes) -> None:
        self.stream.advance(len(text))
        self.state["offset"] += len(text)
        self.state["line"] += count(text, b"\n")

    def extent(self) -> int:
        return self.stream.offset

    def distinctive_size(self, head: bytes) -> int | None:
        return distinctive_text(head, self.header_lines, row_lines=isinstance(self, LineReader))

    def where(self, line: int) -> str:
        return f"{self.label}, line {self._lines_above + line}"

    @cached_property
    def _lines_above(self) -> int:
        """A part counts lines from its own start. Those above are counted only for a message."""
        lines, left = 0, self.state.get("start", 0)
        for block in line_blocks(Stream(self.stream.location)) if left else ():
            lines, left = lines + count(block[:left], b"\n"), left - len(block)
            if left <= 0:
                break
        return lines


class LineReader(TextReader):
    """Cuts text into blocks of whole records."""

    block_share = 1.0
    """The size of its blocks, as a share of the usual."""
    footer = 0
    """The length of the lines under the table. They are not passed: later rows make them rows."""

    @abstractmethod
    def parse(self, block: bytes, line: int, last: bool) -> Batch | None:
        """The rows of a block that has `line` lines above it, and may be the `last`."""

    def whole(self, data: bytes) -> int:
        """The length of the whole records at the start of `data`."""
        return whole_lines(data)

    def read(self, final: bool) -> Batch | None:
        self.stream.advance_to(self.state["offset"])
        while len(block := self._block(final)) not in (0, self.footer):
            batch = self._parsed(block)
            self.advance(block[: len(block) - self.footer])
            if batch:
                return batch
            if self.stream.pipe and not self.stream.ended:
                break
        return None

    def unfinished(self) -> Batch | None:
        """The last line, if it has no line end. The state stays before it."""
        block = self._block(final=True)
        try:
            return self._parsed(block) if block else None
        finally:
            self.footer = 0

    def _parsed(self, block: bytes) -> Batch | None:
        text = block if block.endswith(b"\n") else block.rstrip(b"\x1a") + b"\n"  # DOS's Ctrl-Z
        lines = text if self.stream.offset else text.removeprefix(BOM)
        batch = self.parse(lines, self.state["line"], self.stream.ended)
        self.footer = self.footer and max(0, self.footer + len(block) - len(text))
        return batch

    def _block(self, final: bool) -> bytes:
        size = int(limits.BLOCK * self.block_share)
        left = self.state.get("stop", 1 << 62) - self.stream.offset
        while True:
            data = with_line_feeds(self.stream.peek(min(size, left)))
            if len(data) == left or (self.stream.ended and final):
                return data
            if (end := self.whole(data)) or len(data) < size:
                return data[:end]
            if size >= limits.MAX_LINE:
                raise too_long(self.where(self.state["line"] + 1))
            size = min(2 * size, limits.MAX_LINE)

    def next_cut(self, text: mmap, near: int) -> int | None:
        """An offset soon after `near` at which one part can end and another begin."""
        end = _LINE_END.search(text, near, near + limits.MAX_LINE)
        return end and end.end()

    def parts(self) -> list[State]:
        size, first = self.stream.signature().size, self.state["offset"]
        if not self.stream.plain:
            return [{}]
        cuts, text = {first, size}, self.stream.mapped()
        for near in range(first + PART, size, PART):
            cuts.add(self.next_cut(text, near) or first)
            self.stream.release()
        if len(cuts) <= 2:
            return [{}]
        parts = [
            {**self.state, "line": 0, "start": start, "offset": start, "stop": stop}
            for start, stop in pairwise(sorted(cuts))
        ]
        del parts[-1]["stop"]  # it reads to the end, and so sees a footer for what it is
        return parts


def too_long(where: str) -> SourceError:
    return SourceError(
        f"{where}: the record is longer than the limit of {limits.MAX_LINE >> 20} MiB; "
        "is a quote left open, or is this another --format?"
    )
