"""Memories of a single summary: every row alike, or older rows exponentially less."""

from __future__ import annotations

import math
from typing import Self

import numpy as np

from stream_pca.memory.protocol import CompleteMemory, Memory
from stream_pca.rows.arrays import Floats, Indices, State, shallow_copy
from stream_pca.rows.block import Block
from stream_pca.summaries.protocol import Summary
from stream_pca.summaries.regression import Regression
from stream_pca.summaries.weights import Weights, weigh


class Everything(CompleteMemory):
    def __init__(self, empty: Summary) -> None:
        self._summary = empty

    def add(self, block: Block) -> None:
        self._summary.update(block.rows, weigh(len(block), block.counts))

    def summary(self) -> Summary:
        summary = self._summary.copy()
        summary.flush()
        return summary

    def merge(self, other: Self) -> None:
        self._summary.merge(other._summary)

    def derive(self, regression: Regression) -> None:
        self._summary.derive(regression)

    def rearrange(self, source: Indices) -> None:
        self._summary.rearrange(source)

    def copy(self) -> Self:
        twin = shallow_copy(self)
        twin._summary = self._summary.copy()
        return twin

    def state(self) -> State:
        return {"summary": self._summary.state()}

    def restore(self, state: State) -> None:
        self._summary.restore(state["summary"])


class Fading(Everything):
    """A row's weight is 0.5 ** (age / half_life), with its age in rows or in seconds.

    The newest row always weighs 1, so no length of stream or of silence overflows.
    """

    def __init__(self, empty: Summary, half_life: float) -> None:
        super().__init__(empty)
        self._half_life = half_life
        self._newest: float | None = None
        self._usual: Weights | None = None

    def add(self, block: Block) -> None:
        n_rows = len(block)
        if block.times is not None:
            newest = self._advance(float(block.times.max()))
            weights = weigh(n_rows, block.counts, self._fade(newest - block.times))
        else:
            self._summary.scale(0.5 ** (n_rows / self._half_life))
            weights = self._weigh_by_place(n_rows, block.counts)
        self._summary.update(block.rows, weights)

    def _weigh_by_place(self, n_rows: int, counts: Floats | None) -> Weights:
        if counts is None and self._usual and self._usual.tally.total_count == n_rows:
            return self._usual
        weights = weigh(n_rows, counts, self._fade(np.arange(n_rows - 1.0, -1.0, -1.0)))
        if counts is None:  # a full buffer has the same weights each time
            self._usual = weights
        return weights

    def _fade(self, ages: Floats) -> Floats:
        with np.errstate(under="ignore", over="ignore"):
            return np.exp(ages * (-math.log(2) / self._half_life))

    def _advance(self, time: float) -> float:
        """Age the rows to `time` if that is later than the newest row; return the later one."""
        if self._newest is None:
            self._newest = time
        elif time > self._newest:
            self._summary.scale(0.5 ** ((time - self._newest) / self._half_life))
            self._newest = time
        return self._newest

    def since(self, earlier: Memory | None, n_rows: int) -> tuple[Summary, float | None]:
        if not isinstance(earlier, Fading):
            return self.summary(), None
        age = n_rows if self._newest is None else self._newest - (earlier._newest or 0.0)
        return self.summary(), 0.5 ** (age / self._half_life)

    def merge(self, other: Self) -> None:
        if other._newest is not None:
            aged = other.copy()
            aged._advance(self._advance(other._newest))
            super().merge(aged)

    def state(self) -> State:
        return {**super().state(), "newest": self._newest}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._newest = state["newest"]
