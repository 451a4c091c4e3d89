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
    """Copies of sparse or device batches, joined when they are drained.

    Rows are only ever added beyond `size`, and count once that is set. So an interrupted call adds
    none, and a shallow copy can be added to without harm to the original.
    """

    def __init__(self, storage: Any = None, capacity: int = 0) -> None:
        self.storage = storage
        self.capacity = capacity
        self.large = capacity // 2
        """A batch of this many rows is a block of its own: a copy would not repay itself."""
        self.size = 0
        self.lent = False
        """Whether its rows are still in use elsewhere, so that their room must not be reused."""
        self._blocks: dict[int, Block] = {}  # by their first row

    def has_room(self, n_rows: int) -> bool:
        return n_rows < self.large and self.size + n_rows <= self.capacity

    def take(self, rows: Any, counts: Any, times: Any) -> bool:
        """The short path: accept unchecked NumPy arrays if they plainly fit and are sound."""
        return False

    def append(self, block: Block) -> None:
        rows = block.rows
        rows = rows.copy() if is_sparse(rows) else namespace(rows).asarray(rows, copy=True)
        self._blocks[self.size] = block.owned(rows)
        self.size += len(block)

    def contents(self) -> Block:
        """The rows so far, borrowed."""
        blocks, start = [], 0
        while start < self.size:
            blocks.append(self._blocks[start])
            start += len(blocks[-1])
        return Block.join(blocks)

    def emptied(self, *, reuse: bool) -> Buffer:
        """A buffer like this one, without rows. With `reuse`, its next rows overwrite these."""
        return Buffer(self.storage, self.capacity)


class DenseBuffer(Buffer):
    """One array, filled over and over."""

    def __init__(self, room: Rows, *, holds_gaps: bool) -> None:
        super().__init__(storage_of(room), len(room))
        self._rows = room
        self._dtype, self._width, self._holds_gaps = room.dtype, room.shape[1], holds_gaps
        self._counts: Floats | None = None
        self._times: Floats | None = None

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
        elif self._counts is not None:
            self._counts[self.size : end] = 1.0
        self.size = end
        return True

    def append(self, block: Block) -> None:
        span = slice(self.size, self.size + len(block))
        self._rows[span] = block.rows
        self._note(span, block.counts, block.times)
        self.size = span.stop

    def _note(self, span: slice, counts: Floats | None, times: Floats | None) -> None:
        if counts is not None and self._counts is None:
            self._counts = np.ones(self.capacity)
        if self._counts is not None:
            self._counts[span] = 1.0 if counts is None else counts
        if times is not None:
            if self._times is None:
                self._times = np.empty(self.capacity)
            self._times[span] = times

    def contents(self) -> Block:
        return Block(self._rows, self._counts, self._times)[: self.size]

    def emptied(self, *, reuse: bool) -> Buffer:
        room = self._rows if reuse else np.empty_like(self._rows)
        return DenseBuffer(room, holds_gaps=self._holds_gaps)


def new_buffer(rows: Rows, capacity: int, *, holds_gaps: bool) -> Buffer:
    """An empty buffer for rows of this kind and width."""
    if isinstance(rows, np.ndarray):
        return DenseBuffer(
            np.empty((capacity, rows.shape[1]), storage_of(rows)), holds_gaps=holds_gaps
        )
    return Buffer(storage_of(rows), capacity)
