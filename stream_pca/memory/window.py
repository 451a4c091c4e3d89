"""Exactly the last rows, by count or by time."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_pca.memory.protocol import CompleteMemory, Memory
from stream_pca.rows.arrays import Indices, State
from stream_pca.rows.block import Block
from stream_pca.summaries.protocol import Summary
from stream_pca.summaries.regression import Regression
from stream_pca.summaries.segmented import Segmented, bare
from stream_pca.summaries.weights import weigh


@dataclass
class _Pane:
    """A run of rows with their summary. A row's place is its time, or else its number."""

    block: Block
    summary: Summary
    first: float
    last: float
    merged: tuple[int, Summary, Summary] | None = None
    """Cached by a read, for every copy of the window: (a number of panes from this one on, the
    summary of the last of them, the merge of them all)."""


class Window(CompleteMemory):
    """The rows are kept in panes, and a result merges the panes' summaries.

    Nothing is ever subtracted, so a row that has left leaves no trace. Only the pane that the
    window's edge cuts is summarized again from its rows.
    """

    def __init__(self, empty: Summary, length: float) -> None:
        self._empty = empty
        self._length = length
        self._newest = self._next_look = -math.inf
        self._panes: list[_Pane] = []
        self._loose: list[Block] = []  # the newest rows, too few for a pane

    @property
    def _pane_rows(self) -> int:
        """Enough that a pane's summary is small beside its rows, and quick to make again."""
        return max(4096, 4 * len(self._empty.marginals.origin))

    def add(self, block: Block) -> None:
        if block.times is None:
            block = block[-int(self._length) :]
        step = 4 * self._pane_rows
        for start in range(0, len(block), step):
            part = block[start : start + step]
            if part.times is None:
                self._newest = max(self._newest, 0) + len(part)
            else:
                self._newest = max(self._newest, float(part.times.max()))
            self._loose = [*self._loose, part.owned()]
            if sum(map(len, self._loose)) >= self._pane_rows:
                self._panes = [*self._panes, self._pane(Block.join(self._loose), self._newest)]
                self._loose = []
            edge = self._edge
            self._panes = [pane for pane in self._panes if pane.last > edge]

    @property
    def _edge(self) -> float:
        """Rows count if their place is after this. The half microsecond covers the rounding of
        epoch seconds, so that a row exactly one window old is always out."""
        return self._newest - self._length + 5e-7

    def _pane(self, block: Block, end: float) -> _Pane:
        summary = _summarize(block, bare(self._empty))
        if block.times is None:
            return _Pane(block, summary, end - len(block) + 1, end)
        return _Pane(block, summary, block.times.min(), block.times.max())

    def _inside(self, block: Block, end: float) -> Block:
        if block.times is None:
            return block[max(0, len(block) - max(0, round(end - self._edge))) :]
        return block[np.flatnonzero(block.times > self._edge)]

    def _live_blocks(self, panes: list[_Pane]) -> list[Block]:
        """The rows of those panes, and the loose rows, that are inside the window."""
        if len(self._loose) > 1:
            self._loose = [Block.join(self._loose)]
        ends = [(pane.block, pane.last) for pane in panes]
        ends += [(block, self._newest) for block in self._loose]
        return [inside for block, end in ends if len(inside := self._inside(block, end))]

    def summary(self) -> Summary:
        whole = [pane for pane in self._panes if pane.first > self._edge]
        rest = self._live_blocks([pane for pane in self._panes if pane.first <= self._edge])
        parts = [(block, _summarize(block, bare(self._empty))) for block in rest]
        total = self._merged(whole)
        for _, summary in parts:
            total.merge(summary)
        # Wild rows are looked for only as the window moves on, since small reads would feel it.
        if isinstance(self._empty, Segmented) and self._newest >= self._next_look:
            self._next_look = self._newest + min(self._length, abs(self._newest)) / 8
            return self._empty.of_parts(total, parts + [(p.block, p.summary) for p in whole])
        return total

    def since(self, earlier: Memory | None, n_rows: int) -> tuple[Summary, None]:
        if not (blocks := self._rows()):
            return self.summary(), None
        return _summarize(Block.join(blocks)[-n_rows:], self._empty.copy()), None

    def _merged(self, panes: list[_Pane]) -> Summary:
        """The merge of whole panes, at a cost that does not grow with their number.

        As in the two-stacks queue (Tangwongsan, Hirzel and Schneider, 2017), each older pane is
        merged with the older ones after it, and the newer panes into one.
        """
        n_older, older = self._cached(panes)
        if not n_older:
            for n_older, pane in enumerate(reversed(panes), 1):
                older = _sum(older, pane.summary)
                pane.merged = n_older, panes[-1].summary, older
        if not (rest := panes[n_older:]):
            return older.copy()
        n_newer, newer = self._cached(rest)
        for pane in rest[n_newer:]:
            newer = _sum(newer, pane.summary)
        rest[0].merged = len(rest), rest[-1].summary, newer
        return _sum(newer, older)

    def _cached(self, panes: list[_Pane]) -> tuple[int, Summary]:
        """(how many of the first panes have been merged before, their merge)"""
        if panes and panes[0].merged:
            count, last, merged = panes[0].merged
            if count <= len(panes) and panes[count - 1].summary is last:
                return count, merged
        return 0, bare(self._empty)

    def _refill(self, blocks: list[Block], change: Callable[[Block], Block] = lambda b: b) -> None:
        self._panes, self._loose = [], []
        for block in blocks:
            self.add(change(block))

    def _rows(self) -> list[Block]:
        return self._live_blocks(self._panes)

    def merge(self, other: Self) -> None:
        blocks = self._rows() + other._rows()
        if blocks:  # in order of time, so that the edge cuts one pane and not all of them
            block = Block.join(blocks)
            assert block.times is not None
            self._refill([block[np.argsort(block.times, kind="stable")]])

    def derive(self, regression: Regression) -> None:
        self._refill(self._rows(), lambda block: block.with_rows(regression.apply(block.rows)))

    def rearrange(self, source: Indices) -> None:
        self._empty = self._empty.copy()
        self._empty.rearrange(source)
        self._refill(self._rows(), lambda block: block.rearranged(source))

    def copy(self) -> Self:
        return copy.copy(self)

    def state(self) -> State:
        return {"blocks": [block.state() for block in self._rows()]}

    def restore(self, state: State) -> None:
        self._refill([Block(**block) for block in state["blocks"]])


def _summarize(block: Block, summary: Summary) -> Summary:
    summary.update(block.rows, weigh(len(block), block.counts))
    summary.flush()
    return summary


def _sum(one: Summary, other: Summary) -> Summary:
    total = one.copy()
    total.merge(other)
    return total
