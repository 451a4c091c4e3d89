"""Keeps one absurd timestamp from ageing every other row to nothing."""

from __future__ import annotations

import copy
import logging
import math
from typing import Self

import numpy as np

from stream_pca.memory.protocol import Shiftable
from stream_pca.rows.arrays import Floats, Indices, State
from stream_pca.rows.block import Block
from stream_pca.summaries.protocol import Summary

log = logging.getLogger(__name__)

MAX_WAITING = 10_000
"""Rows that may wait for the clock. So many rows in succession at one time are believed."""
_WITNESSES = 7
"""How many stamps back a second witness of a leap may be."""


class Clocked(Shiftable):
    """A row more than `leap` ahead of the clock waits, and counts once the clock is that near.

    The clock follows the rows that count. It leaps only to a time that two different, nearby
    stamps have reached, where a stamp is a run of rows with one time. Until then, a result takes
    a latest stamp of several rows at its word, and the next rows may still prove it wrong.
    """

    def __init__(self, inner: Shiftable, leap: float) -> None:
        self._inner = inner
        self._leap = leap
        self._clock = -math.inf
        self._stamps = np.empty(0)  # the latest few
        self._run = 0  # the rows of the last one
        self._waiting: list[Block] = []
        self._nearest = math.inf  # the earliest time among them

    def add(self, block: Block) -> None:
        times = _times(block)
        steps = times[1:] - times[:-1]
        if times[0] <= self._clock + self._leap and steps.max(initial=0) <= self._leap:
            self._clock = max(self._clock, float(times.max()))
            tail = times[-_WITNESSES - 1 :]
            self._note(tail if steps[-_WITNESSES:].all() else times)
            self._inner.add(block)
            self._admit([])
        else:
            self._clock = max(self._clock, self._witnessed(*self._note(times)))
            self._admit([block])

    def _note(self, times: Floats) -> tuple[Floats, Indices]:
        """Take in the next times. Returns their stamps, after the earlier ones, and their rows."""
        times = np.concatenate([self._stamps, times])
        starts = np.flatnonzero(np.concatenate([[True], times[1:] != times[:-1]]))
        stamps, runs = times[starts], np.diff(starts, append=len(times))
        if len(self._stamps):
            runs[len(self._stamps) - 1] += self._run - 1
        self._stamps, self._run = stamps[-_WITNESSES - 1 :], int(runs[-1])
        return stamps, runs

    @staticmethod
    def _witnessed(stamps: Floats, runs: Indices) -> float:
        reached = stamps[runs >= MAX_WAITING].max(initial=-math.inf)
        for lag in range(1, _WITNESSES + 1):
            one, other = stamps[lag:], stamps[:-lag]
            reached = np.minimum(one, other)[one != other].max(initial=reached)
        return float(reached)

    def _admit(self, blocks: list[Block]) -> None:
        """Learn those rows, of these and the waiting ones, that the clock can step to."""
        new_times = [_times(block) for block in blocks]
        if blocks or self._nearest <= self._clock + self._leap:
            times = np.concatenate([[self._clock], *new_times, *map(_times, self._waiting)])
            ahead = np.sort(times[times >= self._clock])
            self._clock = float(ahead[np.argmax(np.diff(ahead, append=math.inf) > self._leap)])
        limit = self._clock + self._leap
        if self._nearest <= limit:
            blocks, self._waiting, self._nearest = [*self._waiting, *blocks], [], math.inf
        for block in blocks:
            early = _times(block) > limit
            if not early.all():
                self._inner.add(block[np.flatnonzero(~early)] if early.any() else block)
            if early.any():
                self._hold(block[np.flatnonzero(early)].owned())

    def _hold(self, block: Block) -> None:
        self._waiting = [*self._waiting, block]
        self._nearest = min(self._nearest, float(_times(block).min()))
        if len(self._waiting) > 64 or sum(map(len, self._waiting)) > 2 * MAX_WAITING:
            block = Block.join(self._waiting)
            if len(block) > 2 * MAX_WAITING:
                log.warning(
                    "dropping %d rows dated far ahead of the rest", len(block) - MAX_WAITING
                )
                block = block[np.argsort(_times(block), kind="stable")[:MAX_WAITING]]
            self._waiting = [block]

    def _believing(self) -> Self:
        """This memory as it is if its latest stamp is true."""
        if self._run < 2 or self._stamps[-1] <= self._clock:
            return self
        twin = self.copy()
        twin._clock = float(self._stamps[-1])
        twin._admit([])
        return twin

    def summary(self) -> Summary:
        return self._believing()._inner.summary()

    def merge(self, other: Self) -> None:
        ours, theirs = self._believing(), other._believing()
        self._inner, self._waiting, self._nearest = ours._inner, ours._waiting, ours._nearest
        self._inner.merge(theirs._inner)
        self._clock = max(ours._clock, theirs._clock)
        if len(theirs._stamps):
            self._clock = max(self._clock, self._witnessed(*self._note(theirs._stamps[-1:])))
        self._admit(theirs._waiting)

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
        clock = {
            "time": np.array(self._clock),
            "stamps": self._stamps,
            "run": self._run,
            "waiting": [Block.join(self._waiting).state()] if self._waiting else [],
        }
        return {**self._inner.state(), "clock": clock}

    def restore(self, state: State) -> None:
        self._inner.restore(state)
        own = state["clock"]
        self._clock, self._stamps, self._run = float(own["time"]), own["stamps"], own["run"]
        for block in own["waiting"]:
            self._hold(Block(**block))


def _times(block: Block) -> Floats:
    assert block.times is not None
    return block.times
