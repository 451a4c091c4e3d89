"""Parquet and Arrow files, a block of rows at a time."""

from __future__ import annotations

import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, pairwise, repeat
from typing import Any

import numpy as np
import pyarrow as pa

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.reader import PART, Context, Reader, RowReader, State
from stream_pca_connectors.names import places_of
from stream_pca_connectors.protocol import Batch
from stream_pca_connectors.selection import Kind
from stream_pca_connectors.tables.arrow import TablePlan
from stream_pca_connectors.tables.frames import without_values
from stream_pca_connectors.tables.slicing import by_row

_PAGES = 2 << 20
"""What a column being decoded holds, as Parquet is usually written: a dictionary and a page."""
_DECODING = 96 << 20
"""What all the columns being decoded may hold together."""
_PUT_BY = 32 << 20
"""How much of a wide row group may be held in memory."""
_HEAD = 1024
"""The rows by which the columns of a wide row group are chosen."""
_STRIPES = 128
"""About the most temporary files to have open."""


def plan_table(
    reader: Reader, first: Any, ahead: Callable[[list[str]], Iterable[Any]] | None
) -> TablePlan:
    """`ahead` gives these columns of the rows to come, which tells whether they stay empty."""
    names = first.schema.names
    blank = without_values(first, {*names} - {*reader.columns.used}) if ahead else set()
    for rows in ahead([name for name in names if name in blank]) if ahead and blank else ():
        if not (blank := without_values(rows, blank)):
            break
    plan = TablePlan(reader.label, reader.columns, first, dict.fromkeys(blank, Kind.EMPTY))
    plan.show_labels(first)
    return plan


@dataclass(frozen=True)
class _Values:
    """In place of a record batch: a plan's values, and a record batch of its `others`."""

    values: Any
    others: Any

    def __len__(self) -> int:
        return len(self.values)

    def slice(self, start: int) -> _Values:
        return _Values(self.values[start:], self.others and self.others.slice(start))


class _TableReader(RowReader):
    def __init__(self, stream: Stream, context: Context, state: State) -> None:
        super().__init__(stream, context, state)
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
        locate = self.advance(len(rows))
        if isinstance(rows, _Values):
            return self._plan.described(Batch(rows.values, self._plan.used, locate), rows.others)
        return self._plan.batch(rows, locate)


def _block_rows(row_bytes: float) -> int:
    return max(1, int(limits.BLOCK / max(row_bytes, 1)))


class ParquetReader(_TableReader):
    def __init__(self, stream: Stream, context: Context, state: State) -> None:
        from pyarrow.parquet import ParquetFile

        file = stream.random_access()
        source = stream.location.address if stream.plain else file
        self._file = ParquetFile(source, buffer_size=1 << 16, pre_buffer=False)
        metadata = self._file.metadata
        self._groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        self._starts = [0, *accumulate(group.num_rows for group in self._groups)]
        self.height = self._starts[-1]
        super().__init__(stream, context, state)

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
        spans = enumerate(pairwise(self._starts))
        groups = [index for index, (start, end) in spans if max(row, start) < min(stop, end)]
        for index in groups:
            start = self._starts[index]
            blocks = self._group(index) if self._plan else self._first_group(groups)
            for block in blocks:
                yield block.slice(min(len(block), max(0, row - start)))
                start += len(block)

    def _first_group(self, groups: list[int]) -> Iterator[Any]:
        index, names = groups[0], self._file.schema_arrow.names
        rows, step = self._layout(index, names)
        if step:
            stripes = (names[start : start + step] for start in range(0, len(names), step))
            heads = (self._file.iter_batches(min(rows, _HEAD), [index], some) for some in stripes)
            first, blocks = self._joined([next(head) for head in heads]), None
        else:
            first = next(blocks := self._file.iter_batches(rows, [index], names))
        self._plan = plan_table(self, first, partial(self._file.iter_batches, rows, groups))
        same = len(self._plan.needed) == first.num_columns
        return chain([first], blocks) if blocks and same else self._group(index)

    def _joined(self, parts: Sequence[Any]) -> Any:
        fields = [field for part in parts for field in part.schema]
        schema = pa.schema(fields, self._file.schema_arrow.metadata)
        return pa.record_batch([cells for part in parts for cells in part.columns], schema)

    def _layout(self, index: int, names: Sequence[str]) -> tuple[int, int | None]:
        """(rows in a block, how many of these columns to decode at a time if not all)"""
        group = self._groups[index]
        chunks = [group.column(i) for i in range(group.num_columns)]
        sizes = [chunk.total_uncompressed_size for chunk in chunks]
        decoded = max(sum(sizes), 8 * sum(chunk.num_values for chunk in chunks))
        # A small chunk is held several times over: as read, as unpacked, and as a dictionary.
        held = sum(min(4 * size, _PAGES) for size in sizes)
        held *= len(names) / len(self._file.schema_arrow)
        step = max(1, len(names) // _STRIPES, int(len(names) * _DECODING / max(held, 1) / 4))
        return _block_rows(decoded / group.num_rows), step if held > _DECODING else None

    def _group(self, index: int) -> Iterator[Any]:
        plan = self._plan
        assert plan
        rows, step = self._layout(index, plan.needed)
        if not (step and plan.plain) or self._layout(index, plan.others)[1]:
            if step:
                return self._in_stripes(index, plan.needed, step, rows)
            return chain(self._file.iter_batches(rows, [index], plan.needed))
        height, size = self._groups[index].num_rows, len(plan.used) * np.dtype(plan.dtype).itemsize
        rows = _block_rows(size / 4)
        stripes = (
            map(plan.tensor, self._file.iter_batches(rows, [index], plan.used[at : at + step]))
            for at in range(0, len(plan.used), step)
        )
        others = (
            self._file.iter_batches(rows, [index], plan.others) if plan.others else repeat(None)
        )
        return map(_Values, by_row(stripes, (height, len(plan.used)), rows, plan.dtype), others)

    def _in_stripes(self, index: int, names: list[str], step: int, rows: int) -> Iterator[Any]:
        """A row group with too many columns to decode side by side, `step` of them at a time.

        Each stripe is put by in memory while there is room, and after that in a temporary file.
        """
        room, height = _PUT_BY, self._groups[index].num_rows
        with ExitStack() as exits:
            folder = exits.enter_context(tempfile.TemporaryDirectory())
            stripes = []
            for start in range(0, len(names), step):
                batches = self._file.iter_batches(4 * rows, [index], names[start : start + step])
                first = next(batches)
                blocks = _cut(chain([first], batches), rows)
                room -= first.get_total_buffer_size() * height // len(first)
                if room > 0:
                    stripes.append(iter(list(blocks)))
                else:
                    file = _spilled(blocks, first.schema, f"{folder}/{start}")
                    stripes.append(pa.ipc.open_stream(exits.enter_context(file)))
            pa.default_memory_pool().release_unused()
            yield from map(self._joined, zip(*stripes, strict=True))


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
        for batch in _batches(self.stream):
            rows = _block_rows(batch.get_total_buffer_size() / max(1, len(batch)))
            for start in range(row, len(batch), rows):
                block = batch.slice(start, rows)
                block.validate(full=True)  # Arrow trusts a file's offsets unless asked to check
                ahead = None if self.stream.pipe else partial(self._ahead, block.schema)
                self._plan = self._plan or plan_table(self, block, ahead)
                yield block
                self.stream.release()
            row = max(0, row - len(batch))

    def _ahead(self, schema: Any, names: list[str]) -> Iterator[Any]:
        with Stream(self.stream.location) as stream:
            for batch in _batches(stream, places_of(names, schema.names)):
                batch.validate(full=True)
                yield batch
                stream.release()


def _batches(stream: Stream, fields: list[int] | None = None) -> Any:
    options = pa.ipc.IpcReadOptions(included_fields=fields)
    if stream.wait_for(6) == b"ARROW1":
        file = pa.ipc.open_file(pa.py_buffer(stream.mapped()), options=options)
        return map(file.get_batch, range(file.num_record_batches))
    source = pa.py_buffer(stream.mapped()) if stream.plain else stream
    return pa.ipc.open_stream(source, options=options)
