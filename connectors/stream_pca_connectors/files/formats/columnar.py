"""Parquet and Arrow files, a block of rows at a time."""

from __future__ import annotations

import tempfile
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import accumulate, chain
from typing import Any

import pyarrow as pa

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.reader import PART, Context, Reader, State
from stream_pca_connectors.protocol import Batch
from stream_pca_connectors.selection import Kind
from stream_pca_connectors.tables.arrow import TablePlan

_PAGES = 2 << 20
"""What a column being decoded holds, as Parquet is usually written: a dictionary and a page."""
_DECODING = 96 << 20
"""What all the columns being decoded may hold together."""
_PUT_BY = 32 << 20
"""How much of a wide row group may be held in memory."""
_STRIPES = 128
"""About the most temporary files to have open."""


class _TableReader(Reader):
    def __init__(self, stream: Stream, context: Context, state: State) -> None:
        super().__init__(stream, context, {"row": 0, **state})
        self._plan: TablePlan | None = None
        self._blocks = self._from(self.state["row"])

    @abstractmethod
    def _from(self, row: int) -> Iterator[Any]:
        """Record batches from this row on. By the first of them, the plan is made."""

    def is_over(self) -> bool:
        return True

    def read(self, final: bool) -> Batch | None:
        if (rows := next(filter(len, self._blocks), None)) is None:
            return None
        assert self._plan
        batch = self._plan.batch(rows, self.numbered(self.state["row"]))
        self.state["row"] += len(rows)
        return batch


def _block_rows(row_bytes: float) -> int:
    return max(1, int(limits.BLOCK / max(row_bytes, 1)))


class ParquetReader(_TableReader):
    def __init__(self, stream: Stream, context: Context, state: State) -> None:
        from pyarrow.parquet import ParquetFile

        source = stream.location.address if stream.plain else stream.random_access()
        self._file = ParquetFile(source, buffer_size=1 << 16, pre_buffer=False)
        metadata = self._file.metadata
        self._groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        self._starts = [0, *accumulate(group.num_rows for group in self._groups)]
        super().__init__(stream, context, state)

    def share_read(self) -> float:
        return float(self.state["row"] / max(1, self._starts[-1]))

    def parts(self) -> list[State]:
        parts, size = [{"row": 0}], 0
        for start, group in zip(self._starts, self._groups, strict=False):
            if size >= PART // 4:
                parts[-1]["stop"], size = start, 0
                parts.append({"row": start})
            size += group.total_byte_size
        return parts

    def _from(self, row: int) -> Iterator[Any]:
        stop = self.state.get("stop", self._starts[-1])
        for index, start in enumerate(self._starts[:-1]):
            if max(row, start) >= min(stop, self._starts[index + 1]):
                continue
            blocks = self._group(index)
            if self._plan is None:
                first = next(blocks)
                self._plan = TablePlan(self.label, self.columns, first, self._empty(first))
                same = len(self._plan.needed) == first.num_columns
                blocks = chain([first], blocks) if same else self._group(index)
                del first
            for block in blocks:
                yield block.slice(min(len(block), max(0, row - start)))
                start += len(block)

    def _empty(self, first: Any) -> dict[str, Kind]:
        """The columns that have no value in the whole file, going by its statistics."""
        blank = {
            name
            for name, cells in zip(first.schema.names, first.columns, strict=True)
            if cells.null_count == len(cells)
        }
        for group in self._groups if blank else ():
            for chunk in map(group.column, range(group.num_columns)):
                if not chunk.statistics or chunk.statistics.null_count != chunk.num_values:
                    blank -= {chunk.path_in_schema, chunk.path_in_schema.partition(".")[0]}
        return dict.fromkeys(blank, Kind.EMPTY)

    def _group(self, index: int) -> Iterator[Any]:
        group = self._groups[index]
        names = self._plan.needed if self._plan else self._file.schema_arrow.names
        chunks = [group.column(i) for i in range(group.num_columns)]
        sizes = [chunk.total_uncompressed_size for chunk in chunks]
        decoded = max(sum(sizes), 8 * sum(chunk.num_values for chunk in chunks))
        rows = _block_rows(decoded / group.num_rows)
        # A small chunk is held several times over: as read, as unpacked, and as a dictionary.
        held = sum(min(4 * size, _PAGES) for size in sizes)
        held *= len(names) / len(self._file.schema_arrow)

        if held <= _DECODING:
            yield from self._file.iter_batches(rows, [index], names)
            return
        step = max(1, len(names) // _STRIPES, int(len(names) * _DECODING / held / 4))
        yield from self._in_stripes(index, names, step, rows)

    def _in_stripes(self, index: int, names: list[str], step: int, rows: int) -> Iterator[Any]:
        """A row group with too many columns to decode side by side, `step` of them at a time.

        Each stripe is put by in memory while there is room, and after that in a temporary file.
        """
        room, height = _PUT_BY, self._groups[index].num_rows
        with ExitStack() as closing:
            folder = closing.enter_context(tempfile.TemporaryDirectory())
            stripes, fields = [], []
            for start in range(0, len(names), step):
                batches = self._file.iter_batches(4 * rows, [index], names[start : start + step])
                first = next(batches)
                fields += first.schema
                blocks = _cut(chain([first], batches), rows)
                room -= first.get_total_buffer_size() * height // len(first)
                if room > 0:
                    stripes.append(iter(list(blocks)))
                else:
                    file = _spilled(blocks, first.schema, f"{folder}/{start}")
                    stripes.append(pa.ipc.open_stream(closing.enter_context(file)))
            pa.default_memory_pool().release_unused()
            schema = pa.schema(fields, self._file.schema_arrow.metadata)
            for parts in zip(*stripes, strict=True):
                yield pa.record_batch([cells for part in parts for cells in part.columns], schema)


def _cut(batches: Iterable[Any], rows: int) -> Iterator[Any]:
    return (batch.slice(at, rows) for batch in batches for at in range(0, len(batch), rows))


def _spilled(blocks: Iterable[Any], schema: Any, path: str) -> Any:
    """A file of these blocks. Without a buffer, each column of each would be a system call."""
    with pa.output_stream(path, None, 1 << 20) as file, pa.ipc.new_stream(file, schema) as writer:
        for block in blocks:
            writer.write_batch(block)
    return pa.OSFile(path)


class ArrowReader(_TableReader):
    """The Arrow file format, which is also Feather 2, and the stream format."""

    def _from(self, row: int) -> Iterator[Any]:
        if self.stream.wait_for(6) == b"ARROW1":
            file = pa.ipc.open_file(pa.py_buffer(self.stream.mapped()))
            batches = map(file.get_batch, range(file.num_record_batches))
        elif self.stream.plain:
            batches = pa.ipc.open_stream(pa.py_buffer(self.stream.mapped()))
        else:
            batches = pa.ipc.open_stream(self.stream.as_file())
        for batch in batches:
            rows = _block_rows(batch.get_total_buffer_size() / max(1, len(batch)))
            for start in range(row, len(batch), rows):
                block = batch.slice(start, rows)
                block.validate(full=True)  # Arrow trusts a file's offsets unless asked to check
                self._plan = self._plan or TablePlan(self.label, self.columns, block)
                yield block
                self.stream.release()
            row = max(0, row - len(batch))
