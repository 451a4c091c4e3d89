"""Rows, with their counts and times, on their way to a summary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_pca.rows.arrays import (
    Floats,
    Indices,
    Rows,
    State,
    packed,
    stack,
    take_columns,
    take_rows,
    to_numpy,
    unpacked,
)


@dataclass(slots=True)
class Block:
    """Never changed in place. The arrays may be borrowed: whoever keeps a block takes `owned()`."""

    rows: Rows
    counts: Floats | None = None
    """Each row's positive weight; None is 1 for all."""
    times: Floats | None = None
    borrowed: bool = True

    def __len__(self) -> int:
        return int(self.rows.shape[0])

    def __getitem__(self, index: slice | Indices) -> Block:
        if isinstance(index, slice):
            rows = self.rows[slice(*index.indices(len(self))), :]
        else:
            rows = take_rows(self.rows, index)
        counts, times = (None if a is None else a[index] for a in (self.counts, self.times))
        return Block(rows, counts, times, self.borrowed)

    @property
    def count(self) -> float:
        return len(self) if self.counts is None else float(self.counts.sum())

    def with_rows(self, rows: Rows) -> Block:
        return Block(rows, self.counts, self.times)

    def owned(self, rows: Rows = None) -> Block:
        """A copy, dense and in main memory unless the caller brings its own copy of the rows."""
        if rows is None and not self.borrowed:
            return self
        counts, times = (None if a is None else a.copy() for a in (self.counts, self.times))
        return Block(to_numpy(self.rows, copy=True) if rows is None else rows, counts, times)

    def rearranged(self, source: Indices, fill: float = 0.0) -> Block:
        return self.with_rows(take_columns(self.rows, source, fill))

    def state(self) -> State:
        return {"rows": packed(self.rows), "counts": self.counts, "times": self.times}

    @classmethod
    def from_state(cls, state: State, width: int) -> Block:
        return cls(**{**state, "rows": unpacked(state["rows"], width)})

    @staticmethod
    def join(blocks: Sequence[Block]) -> Block:
        counts = None
        if any(block.counts is not None for block in blocks):
            counts = stack([np.ones(len(b)) if b.counts is None else b.counts for b in blocks])
        times = None if blocks[0].times is None else stack([block.times for block in blocks])
        return Block(stack([block.rows for block in blocks]), counts, times)
