"""Gathers small batches into blocks that are large enough for BLAS to run at full speed."""

from __future__ import annotations

from typing import Any

import numpy as np

from stream_pca.rows.arrays import Floats, Rows, is_sparse, namespace, work_dtype
from stream_pca.rows.block import Block
from stream_pca.rows.screening import DOT_CELLS, SOUND, is_sound

_vdot = np.vdot


def kind_of(rows: Rows) -> Any:
    """Rows of one kind can share a buffer."""
    if isinstance(rows, np.ndarray):
        return work_dtype(rows).char
    return "sparse" if is_sparse(rows) else (type(rows), str(rows.device), str(rows.dtype))


class Buffer:
    """Copies of sparse or device batches, joined when they are drained."""

    def __init__(self, kind: Any = None, capacity: int = 0) -> None:
        self.kind = kind
        self.capacity = capacity
        self.large = capacity // 2
        """A batch of this many rows is a block of its own: a copy would not repay itself."""
        self.size = 0
        self._blocks: list[Block] = []

    def take(self, rows: Any) -> bool:
        """The short path: accept an unchecked NumPy array if it plainly fits and is sound."""
        return False

    def append(self, block: Block) -> None:
        rows = block.rows
        rows = rows.copy() if is_sparse(rows) else namespace(rows).asarray(rows, copy=True)
        self._blocks.append(block.owned(rows))
        self.size += len(block)

    def contents(self) -> Block:
        """The rows so far, valid until the next `clear`."""
        return Block.join(self._blocks)

    def clear(self) -> None:
        self.size, self._blocks = 0, []


class DenseBuffer(Buffer):
    """One array, filled over and over."""

    def __init__(self, kind: str, capacity: int, width: int) -> None:
        super().__init__(kind, capacity)
        self.large = min(self.large, 4096)
        self._rows = np.empty((capacity, width), kind)
        self._dtype, self._width = self._rows.dtype, width
        self._counts: Floats | None = None
        self._times: Floats | None = None

    def take(self, rows: Any) -> bool:
        if rows.ndim != 2 or rows.dtype is not self._dtype:
            return False
        n_rows, width = rows.shape
        end = self.size + n_rows
        if width != self._width or end > self.capacity or n_rows >= self.large:
            return False
        slot = self._rows[self.size : end]
        slot[...] = rows
        if float(_vdot(slot, slot)) < SOUND if n_rows * width <= DOT_CELLS else is_sound(slot):
            self.size = end
            return True
        return False

    def append(self, block: Block) -> None:
        span = slice(self.size, self.size + len(block))
        self._rows[span] = block.rows
        if block.counts is not None:
            if self._counts is None:
                self._counts = np.ones(self.capacity)
            self._counts[span] = block.counts
        if block.times is not None:
            if self._times is None:
                self._times = np.empty(self.capacity)
            self._times[span] = block.times
        self.size = span.stop

    def contents(self) -> Block:
        return Block(self._rows, self._counts, self._times)[: self.size]

    def clear(self) -> None:
        self.size, self._counts = 0, None


def new_buffer(rows: Rows, capacity: int) -> Buffer:
    """An empty buffer for rows of this kind and width."""
    if isinstance(rows, np.ndarray):
        return DenseBuffer(kind_of(rows), capacity, rows.shape[1])
    return Buffer(kind_of(rows), capacity)
