"""Gathers small batches into blocks that are large enough for BLAS to run at full speed."""

from __future__ import annotations

from typing import Any

import numpy as np

from stream_pca.rows.arrays import Floats, Rows, is_sparse, namespace, work_dtype
from stream_pca.rows.block import Block
from stream_pca.rows.per_row import are_plain
from stream_pca.rows.screening import DOT_CELLS, SOUND, is_sound, is_sound_but_for_gaps

_vdot = np.vdot


def storage_of(rows: Rows) -> Any:
    """Rows of one kind can share a buffer."""
    if isinstance(rows, np.ndarray):
        return work_dtype(rows).char
    return "sparse" if is_sparse(rows) else (type(rows), str(rows.device), str(rows.dtype))


class Buffer:
    """Copies of sparse or device batches, joined when they are drained."""

    def __init__(self, storage: Any = None, capacity: int = 0) -> None:
        self.storage = storage
        self.capacity = capacity
        self.large = capacity // 2
        """A batch of this many rows is a block of its own: a copy would not repay itself."""
        self.size = 0
        self._blocks: list[Block] = []

    def take(self, rows: Any, counts: Any, times: Any) -> bool:
        """The short path: accept unchecked NumPy arrays if they plainly fit and are sound."""
        return False

    def append(self, block: Block) -> None:
        rows = block.rows
        rows = rows.copy() if is_sparse(rows) else namespace(rows).asarray(rows, copy=True)
        self._blocks.append(block.owned(rows))
        self.size += len(block)

    def contents(self, *, to_keep: bool = False) -> Block:
        """The rows so far. Unless asked for `to_keep`, they are borrowed until the next `clear`."""
        return Block.join(self._blocks)

    def clear(self) -> None:
        self.size, self._blocks = 0, []


class DenseBuffer(Buffer):
    """One array, filled over and over."""

    def __init__(self, storage: str, capacity: int, width: int, *, holds_gaps: bool) -> None:
        super().__init__(storage, capacity)
        self._rows = np.empty((capacity, width), storage)
        self._dtype, self._width, self._holds_gaps = self._rows.dtype, width, holds_gaps
        self._counts: Floats | None = None
        self._times: Floats | None = None
        self._given_away = False

    def take(self, rows: Any, counts: Any, times: Any) -> bool:
        if rows.ndim != 2 or rows.dtype is not self._dtype:
            return False
        n_rows, width = rows.shape
        end = self.size + n_rows
        if width != self._width or end > self.capacity or n_rows >= self.large:
            return False
        slot = self._rows[self.size : end]
        slot[...] = rows
        sound = float(_vdot(slot, slot)) < SOUND if n_rows * width <= DOT_CELLS else is_sound(slot)
        if not sound and not (self._holds_gaps and is_sound_but_for_gaps(slot)):
            return False
        if counts is not None or times is not None:
            if not are_plain(counts, times, n_rows):
                return False
            self._note(slice(self.size, end), counts, times)
        self.size = end
        return True

    def append(self, block: Block) -> None:
        span = slice(self.size, self.size + len(block))
        self._rows[span] = block.rows
        self._note(span, block.counts, block.times)
        self.size = span.stop

    def _note(self, span: slice, counts: Floats | None, times: Floats | None) -> None:
        if counts is not None:
            if self._counts is None:
                self._counts = np.ones(self.capacity)
            self._counts[span] = counts
        if times is not None:
            if self._times is None:
                self._times = np.empty(self.capacity)
            self._times[span] = times

    def contents(self, *, to_keep: bool = False) -> Block:
        block = Block(self._rows, self._counts, self._times)[: self.size]
        # Giving the array away saves a copy, unless most of it would be kept for nothing.
        block.borrowed = not (to_keep and 4 * self.size >= 3 * self.capacity)
        self._given_away = not block.borrowed
        return block

    def clear(self) -> None:
        if self._given_away:
            self._rows, self._times = np.empty_like(self._rows), None
        self.size, self._counts = 0, None


def new_buffer(rows: Rows, capacity: int, *, holds_gaps: bool) -> Buffer:
    """An empty buffer for rows of this kind and width."""
    if isinstance(rows, np.ndarray):
        return DenseBuffer(storage_of(rows), capacity, rows.shape[1], holds_gaps=holds_gaps)
    return Buffer(storage_of(rows), capacity)
