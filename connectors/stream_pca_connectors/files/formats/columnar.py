"""Parquet and Arrow files, a block of rows at a time."""

from __future__ import annotations

import io
import pickle
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.reader import PART, RowReader, State
from stream_pca_connectors.names import places_of
from stream_pca_connectors.protocol import Batch
from stream_pca_connectors.tables.slicing import regrouped

_PAGES = 2 << 20
"""What a column being decoded holds, as Parquet is usually written: a dictionary and a page."""
_DECODING = 96 << 20
"""What all the columns being decoded may hold together."""
_HEAD = 1024
"""The rows by which the columns of a wide row group are chosen."""


class ColumnarReader(RowReader):
    """For a format whose rows come as Arrow's record batches."""

    def begin(self) -> None:
        self._blocks = self._from(self.state["row"])

    @abstractmethod
    def _from(self, row: int) -> Iterator[Any]:
        """Record batches, or finished ones, from this row on. By the first, the plan is made."""

    def read(self, final: bool) -> Batch | None:
        if (rows := next(filter(len, self._blocks), None)) is None:
            return None
        assert self.plan
        locate = self.advance(len(rows))
        return rows if isinstance(rows, Batch) else self.plan.batch(rows, locate)


def _block_rows(row_bytes: float) -> int:
    return max(1, int(limits.BLOCK / max(row_bytes, 1)))


class ParquetReader(ColumnarReader):
    def begin(self) -> None:
        from pyarrow.parquet import ParquetFile

        file = self.stream.random_access()
        source = self.stream.location.address if self.stream.plain else file
        self._file = ParquetFile(source, buffer_size=1 << 16, pre_buffer=False)
        metadata = self._file.metadata
        self._groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        self._starts = [0, *accumulate(group.num_rows for group in self._groups)]
        self.height = self._starts[-1]
        super().begin()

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
            blocks = self._group(index) if self.plan else self._first_group(groups)
            for block in blocks:
                yield block[max(0, row - start) :]
                start += len(block)

    def _first_group(self, groups: list[int]) -> Iterator[Any]:
        index, names = groups[0], self._file.schema_arrow.names
        rows, step = self._layout(index, names)
        if step:
            heads = self._stripes(index, names, step, min(rows, _HEAD))
            first, blocks = self._joined([next(head) for head in heads]), None
        else:
            first = next(blocks := self._file.iter_batches(rows, [index], names))
        plan = self.planned(first, partial(self._file.iter_batches, rows, groups))
        same = len(plan.needed) == first.num_columns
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
        step = max(1, int(len(names) * _DECODING / max(held, 1) / 4))
        return _block_rows(decoded / group.num_rows), step if held > _DECODING else None

    def _group(self, index: int) -> Iterator[Any]:
        plan = self.plan
        assert plan
        rows, step = self._layout(index, plan.needed)
        if not step:
            yield from self._file.iter_batches(rows, [index], plan.needed)
            return
        # Too many columns to decode side by side. Numbers become matrices at once, since Arrow
        # takes a call for each column of each block.
        if not plan.plain:
            yield from self._regrouped(index, plan.needed, step, 2 * rows)
            return
        row_bytes = len(plan.used) * np.dtype(plan.dtype).itemsize
        rows, stripes = 4 * _block_rows(row_bytes), partial(self._stripes, index, plan.used, step)
        matrices = ((plan.tensor(block).T for block in stripe) for stripe in stripes(rows))
        others = self._regrouped(index, plan.others, step, rows)
        for number, block in enumerate(regrouped(matrices, rows * row_bytes)):
            values = block.view(plan.dtype).reshape(len(plan.used), -1).T
            locate = self.locator(self._starts[index] + number * rows)
            yield plan.described(Batch(values, plan.used, locate), next(others, None))

    def _regrouped(self, index: int, names: Sequence[str], step: int, rows: int) -> Iterator[Any]:
        stripes = self._stripes(index, names, step, rows)
        packed = ((np.frombuffer(pickle.dumps(b), np.uint8) for b in stripe) for stripe in stripes)
        for block in (io.BytesIO(each.data) for each in regrouped(packed)):
            yield self._joined([pickle.load(block) for _ in range(0, len(names), step)])

    def _stripes(self, index: int, names: Sequence[str], step: int, rows: int) -> Iterator[Any]:
        """For each `step` of these columns, the row group in batches of so many rows."""
        for start in range(0, len(names), step):
            yield self._file.iter_batches(rows, [index], names[start : start + step])


class ArrowReader(ColumnarReader):
    """The Arrow file format, which is also Feather 2, and the stream format."""

    def _from(self, row: int) -> Iterator[Any]:
        for batch in _batches(self.stream):
            rows = _block_rows(batch.get_total_buffer_size() / max(1, len(batch)))
            for start in range(row, len(batch), rows):
                block = batch.slice(start, rows)
                block.validate(full=True)  # Arrow trusts a file's offsets unless asked to check
                ahead = None if self.stream.pipe else partial(self._ahead, block.schema)
                self.planned(block, ahead)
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
