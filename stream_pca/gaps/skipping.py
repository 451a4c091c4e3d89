"""Leaves wild rows out, on their way into another memory."""

from __future__ import annotations

import copy
from typing import Self

import numpy as np

from stream_pca.gaps.spikes import wild_among
from stream_pca.memory.protocol import CompleteMemory, Memory
from stream_pca.rows.arrays import Indices, State
from stream_pca.rows.block import Block
from stream_pca.summaries.regression import Regression

PANE_ROWS = 1024


class Skipping(CompleteMemory):
    """Each pane of rows is judged among itself and the next, never by the model.

    So a wild first row is found like any other, and a stream that has changed for good is followed.
    Until the next pane is full the rows are held, and a result judges them on a copy.
    """

    def __init__(self, inner: CompleteMemory, n_features: int) -> None:
        self._inner, self._n_outliers = inner, 0
        self._held = Block(np.empty((0, n_features)))
        self._judged: Self | None = None

    def add(self, block: Block) -> None:
        while len(block):
            room = 2 * PANE_ROWS - len(self._held)
            part, block = block[:room].owned(), block[room:]
            self._hold(Block.join([self._held, part]) if len(self._held) else part)
            if len(part) == room:
                self._release(PANE_ROWS)

    def _hold(self, block: Block) -> None:
        self._held, self._judged = block, None

    def _release(self, n_rows: int) -> None:
        kept = np.flatnonzero(~wild_among(self._held.rows, n_rows))
        if len(kept):
            self._inner.add(self._held[kept])
        self._n_outliers += n_rows - len(kept)
        self._hold(self._held[n_rows:])

    def _whole(self) -> Self:
        if not len(self._held):
            return self
        if self._judged is None:
            twin = self.copy()
            twin._release(len(self._held))
            self._judged = twin
        return self._judged

    def counted(self) -> Memory:
        return self._whole()._inner.counted()

    def n_outliers(self) -> int:
        return self._whole()._n_outliers

    def merge(self, other: Self) -> None:
        other = other._whole()
        self._inner.merge(other._inner)
        self._n_outliers += other._n_outliers
        self._hold(self._held)

    def derive(self, regression: Regression) -> None:
        self._inner.derive(regression)
        self._hold(self._held.with_rows(regression.apply(self._held.rows)))

    def rearrange(self, source: Indices) -> None:
        self._inner.rearrange(source)
        self._hold(self._held.rearranged(source))

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._inner = self._inner.copy()
        return twin

    def state(self) -> State:
        skipping = {"held": self._held.state(), "outliers": self._n_outliers}
        return {**self._inner.state(), "skipping": skipping}

    def restore(self, state: State) -> None:
        self._inner.restore(state)
        self._n_outliers = state["skipping"]["outliers"]
        self._hold(Block(**state["skipping"]["held"]))
