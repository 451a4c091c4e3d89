"""Fills the gaps of rows on their way into another memory."""

from __future__ import annotations

import copy
import math
from typing import Self

import numpy as np

from stream_pca.gaps.filler import Filler
from stream_pca.gaps.settling import observed_means, settle, spikes
from stream_pca.memory.protocol import Memory, Shiftable
from stream_pca.rows.arrays import Floats, Indices, State, take_columns, to_numpy
from stream_pca.rows.block import Block
from stream_pca.summaries.protocol import Summary

SETTLING_ROWS = 512
"""Rows that are held, and filled together, once a feature shows its first value."""
_MOST_HELD = 8 * SETTLING_ROWS
_LATEST = 32
_STEP_CELLS = 1 << 20


class Imputing(Memory):
    """Each row is filled by a model of the rows before it, renewed at fixed row numbers.

    At the start, and when a feature first has a value, there is no such model. Those rows are
    held, and filled in turn from a model of themselves until it settles. Rows from before a
    feature's first value take its mean.
    """

    def __init__(self, inner: Shiftable, *, forgets: bool) -> None:
        self._inner = inner
        self._forgets = forgets
        self._filler = Filler(inner.summary())
        self._unseen = np.ones(len(self._filler.summary.moments.origin), bool)
        self._unsettled = self._unseen
        self._gaps = np.zeros(len(self._unseen), np.intp)
        self._held: list[Block] = []
        self._latest = np.empty((0, len(self._unseen)))
        self._n_rows, self._count = 0, 0.0
        self._rows_left = 0
        """Until the held rows settle or, with none held, until the filler is renewed."""

    def add(self, block: Block) -> None:
        most = max(SETTLING_ROWS, _STEP_CELLS // len(self._unseen))
        while len(block):
            part = block[: min(most, self._rows_left or 1)]
            part = part.with_rows(to_numpy(part.rows))
            gaps = np.isnan(part.rows)
            # A row with a feature's first value is a part by itself.
            news = ~gaps[:, self._unseen].all(axis=1)
            if news.any():
                part = part[: int(news.argmax()) or 1]
                gaps = gaps[: len(part)]
            holes = np.flatnonzero(gaps)
            self._gaps = self._gaps + np.bincount(holes % gaps.shape[1], minlength=gaps.shape[1])
            if news[0]:
                self._unseen = self._unseen & gaps[0]
                self._rows_left = min(SETTLING_ROWS, _MOST_HELD - sum(map(len, self._held)))
                self._held = [*self._held, part.owned()]
            elif self._held:
                self._held = [*self._held, part.owned()]
            elif len(holes):
                self._inner.add(part.with_rows(self._filler.fill(part.rows, holes)))
            else:
                self._inner.add(part)
            if self._rows_left - len(part) < _LATEST:  # only a renewal looks at them
                self._latest = np.vstack([self._latest, part.rows[-_LATEST:]])[-_LATEST:]
            self._n_rows, self._count = self._n_rows + len(part), self._count + part.count
            self._rows_left = max(0, self._rows_left - len(part))
            if not self._rows_left:
                self._renew()
            block = block[len(part) :]

    def _renew(self) -> None:
        if self._held:
            self._inner, summary = self._settled()
            self._filler, self._held, self._unsettled = Filler(summary), [], self._unseen
        elif not self._is_spiked(summary := self._inner.summary()):
            self._filler = Filler(summary)
        # Without forgetting, the model moves ever more slowly. With it, the model is renewed
        # several times over the rows that it stands for, but no oftener than solving can afford.
        weight = summary.moments.tally.weight
        rows = min(self._n_rows, weight * self._n_rows / self._count) if self._count else 0
        share = 0.25 if self._forgets else 1.0
        least = max(32, 2 * min(1024, int(np.count_nonzero(~self._unseen))))
        # A power of two, so that the last bits of a sum cannot move a row number.
        self._rows_left = max(least, 2 ** round(math.log2(1 + share * rows)))

    def _settled(self) -> tuple[Shiftable, Summary]:
        """The inner memory with the held rows added, and a summary of it without their spikes.

        This memory stays as it is.
        """
        self._held = [Block.join(self._held)]
        block = self._held[0]
        wild = spikes(block.rows)
        gaps = np.isnan(block.rows) | wild
        means = observed_means(block, gaps)
        means = np.where(np.isnan(means), self._filler.summary.moments.mean, means)
        before = self._inner.copy()
        before.shift(np.where(self._unsettled & ~self._unseen, means, 0.0))

        def learn(rows: Floats) -> Shiftable:
            memory = before.copy()
            memory.add(block.with_rows(rows))
            return memory

        rows = block.rows
        if gaps.any():
            rows = settle(rows, gaps, means, lambda filled: learn(filled).summary())
        tame = learn(rows)
        whole = learn(np.asarray(np.where(wild, block.rows, rows))) if wild.any() else tame
        return whole, tame.summary()

    def _is_spiked(self, summary: Summary) -> bool:
        """Whether a feature's variance has leapt, although its latest values are as they were.

        Gaps filled from such a model would keep a trace of the spike after it is forgotten.
        """
        old, new = self._filler.summary.moments, summary.moments
        if min(old.tally.freedom, new.tally.freedom) <= 0:
            return False
        before = old.variances(center=True)
        leapt = (new.variances(center=True) > 25 * before) & (before > 0)
        if not leapt.any():
            return False
        strays = np.abs(self._latest[:, leapt] - old.mean[leapt]) / np.sqrt(before[leapt])
        return bool(((strays > 3).sum(axis=0) < 0.25 * (strays >= 0).sum(axis=0)).all())

    def summary(self) -> Summary:
        return (self._settled()[0] if self._held else self._inner).summary()

    def gaps(self) -> Indices:
        return self._gaps

    def merge(self, other: Self) -> None:
        other = other.copy()
        for side in (self, other):
            side._renew()
        for side, facing in ((self, other), (other, self)):
            if (lacking := side._unseen & ~facing._unseen).any():
                side._inner.shift(np.where(lacking, facing._filler.summary.moments.mean, 0.0))
        self._inner.merge(other._inner)
        self._unseen, self._gaps = self._unseen & other._unseen, self._gaps + other._gaps
        self._n_rows, self._count = self._n_rows + other._n_rows, self._count + other._count
        self._filler = Filler(self._inner.summary())
        self._renew()

    def rearrange(self, source: Indices) -> None:
        self._inner.rearrange(source)
        summary = self._filler.summary.copy()
        summary.rearrange(source)
        self._filler = Filler(summary)
        self._held = [block.rearranged(source, np.nan) for block in self._held]
        self._latest = take_columns(self._latest, source, np.nan)
        self._gaps = take_columns(self._gaps, source).astype(np.intp)
        self._unseen = take_columns(self._unseen, source, 1.0).astype(bool)
        self._unsettled = take_columns(self._unsettled, source, 1.0).astype(bool)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._inner = self._inner.copy()
        return twin

    def state(self) -> State:
        imputing = {
            "filler": self._filler.summary.state(),
            "gaps": self._gaps,
            "unseen": self._unseen,
            "unsettled": self._unsettled,
            "held": [Block.join(self._held).state()] if self._held else [],
            "latest": self._latest,
            "rows": self._n_rows,
            "count": self._count,
            "rows_left": self._rows_left,
        }
        return {**self._inner.state(), "imputing": imputing}

    def restore(self, state: State) -> None:
        self._inner.restore(state)
        own = state["imputing"]
        summary = self._filler.summary.copy()
        summary.restore(own["filler"])
        self._filler = Filler(summary)
        self._gaps, self._unseen, self._unsettled = own["gaps"], own["unseen"], own["unsettled"]
        self._held, self._latest = [Block(**block) for block in own["held"]], own["latest"]
        self._n_rows, self._count, self._rows_left = own["rows"], own["count"], own["rows_left"]
