"""Keeps one absurd timestamp from ageing every other row to nothing."""

from __future__ import annotations

import copy
import math
from typing import Self

import numpy as np

from stream_pca.arrays import Floats, Indices, State
from stream_pca.block import Block
from stream_pca.memory.protocol import Shiftable
from stream_pca.summaries.protocol import Summary

MAX_WAITING = 1024
"""Rows that may wait for the clock. Beyond this, those furthest ahead are dropped."""


class Clocked(Shiftable):
    """The clock is the latest time that two rows in succession have reached.

    A row more than `leap` ahead of it waits, and counts once the clock comes that near. After a
    true silence the next row confirms the time, so both count at once.
    """

    def __init__(self, inner: Shiftable, leap: float) -> None:
        self._inner = inner
        self._leap = leap
        self._clock = self._previous = -math.inf
        self._waiting: list[Block] = []  # at most one

    def add(self, block: Block) -> None:
        times = block.times
        assert times is not None
        reached = np.minimum(times[1:], times[:-1]).max(initial=min(times[0], self._previous))
        self._clock, self._previous = max(self._clock, float(reached)), float(times[-1])
        self._admit([*self._waiting, block])

    def _admit(self, blocks: list[Block]) -> None:
        waiting = []
        for block in blocks:
            assert block.times is not None
            ahead = block.times > self._clock + self._leap
            if ahead.any():
                waiting.append(block[np.flatnonzero(ahead)].owned())
                block = block[np.flatnonzero(~ahead)]
            if len(block):
                self._inner.add(block)
        self._waiting = []
        if waiting:
            block = Block.join(waiting)
            assert block.times is not None
            self._waiting = [block[np.argsort(block.times, kind="stable")[:MAX_WAITING]]]

    def summary(self) -> Summary:
        return self._inner.summary()

    def merge(self, other: Self) -> None:
        self._inner.merge(other._inner)
        self._clock = max(self._clock, other._clock, min(self._previous, other._previous))
        self._previous = other._previous
        self._admit(self._waiting + other._waiting)

    def rearrange(self, source: Indices) -> None:
        self._inner.rearrange(source)
        self._waiting = [block.rearranged(source) for block in self._waiting]

    def shift(self, step: Floats) -> None:
        self._inner.shift(step)
        self._waiting = [block.with_rows(block.rows + step) for block in self._waiting]

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._inner = self._inner.copy()
        return twin

    def state(self) -> State:
        return {
            **self._inner.state(),
            "clock": np.array([self._clock, self._previous]),
            "waiting": [block.state() for block in self._waiting],
        }

    def restore(self, state: State) -> None:
        self._inner.restore(state)
        self._clock, self._previous = state["clock"].tolist()
        self._waiting = [Block(**block) for block in state["waiting"]]
