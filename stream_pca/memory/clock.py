"""Keeps absurd timestamps from ageing every other row to nothing."""

from __future__ import annotations

import copy
import logging
import math
from bisect import bisect_left
from itertools import groupby
from typing import Any, Self

import numpy as np

from stream_pca.memory.protocol import CompleteMemory, Memory
from stream_pca.rows.arrays import Floats, Indices, State, is_sparse, to_numpy
from stream_pca.rows.block import Block
from stream_pca.summaries.regression import Regression

log = logging.getLogger(__name__)

MAX_WAITING = 10_000
"""Rows that may wait for the clock. So many rows in succession at one time are a quorum."""
_QUORUM, _VOTERS = 125, 1000
"""A leap is final once so many of so many successive votes have reached it."""
_RUN_VOTES = 50
"""Each row votes for its time, but a run at one time, which may be one mistake, has only these."""
_LATEST = 8
"""The different times that decide whether a result follows a leap that is not final."""


class Clocked(CompleteMemory):
    """A row more than `leap` ahead of the clock waits, and counts once the clock is that near.

    The clock follows the rows that count, and leaps only with a quorum. A result follows a leap
    sooner, but on a copy, so that the next rows may still prove it wrong.
    """

    def __init__(self, inner: CompleteMemory, leap: float, n_features: int) -> None:
        self._inner = inner
        self._leap = leap
        self._n_features = n_features
        self._clock = -math.inf
        self._votes = np.empty(0)  # the latest
        self._run = 0  # the rows in succession at the time of the last one
        self._waiting: list[Block] = []

    def add(self, block: Block) -> None:
        times = _times(block)
        votes = self._vote(times)
        steps = times[1:] - times[:-1]
        if times[0] <= self._clock + self._leap and steps.max(initial=0) <= self._leap:
            self._inner.add(block)
            self._advance(float(times.max()), [])
        else:
            self._advance(self._elected(votes), [block])

    def _vote(self, times: Floats) -> Floats:
        """Take in the next times. Returns their votes, after the earlier ones."""
        votes, run = times, 1
        repeats = times[1:] == times[:-1]
        goes_on = self._run if times[0] in self._votes[-1:] else 0
        if goes_on or repeats.any():
            starts = np.flatnonzero(np.concatenate([[True], ~repeats]))
            runs = np.diff(starts, append=len(times))
            runs[0] += goes_on
            counts = _votes_of(runs)
            counts[0] -= _votes_of(goes_on)
            votes, run = times[starts].repeat(counts), int(runs[-1])
        votes = np.concatenate([self._votes, votes])
        self._votes, self._run = votes[-_VOTERS:].copy(), run
        return votes

    def _elected(self, votes: Floats) -> float:
        """The furthest leap that has a quorum, or else the clock."""
        ahead = np.sort(np.append(votes[votes > self._clock], self._clock))
        leaps = ahead[1:][np.diff(ahead) > self._leap]

        def fails(time: float) -> bool:
            places = np.flatnonzero(votes >= time)
            return not (places[_QUORUM - 1 :] - places[: 1 - _QUORUM] < _VOTERS).any()

        n_passed = bisect_left(leaps, True, key=fails)
        return float(leaps[n_passed - 1]) if n_passed else self._clock

    def _presumed(self) -> float:
        """The furthest of the latest times that two more have reached than have come since."""
        votes = self._votes
        if self._run > 1 or (len(votes) > 1 and votes[-1] == votes[-2]):
            # Several rows at the last time vouch for each other.
            votes = np.append(votes, math.nextafter(votes[-1], math.inf))
        latest = votes[np.diff(votes, append=math.inf) != 0][::-1][:_LATEST]
        reached = latest >= latest[:, None]
        return float(latest[reached.sum(1) - reached.argmax(1) >= 2].max(initial=-math.inf))

    def _advance(self, time: float, blocks: list[Block]) -> None:
        """Move the clock up to `time`, and learn the new and waiting rows that it can step to."""
        self._clock = max(self._clock, time)
        if not blocks and all(_times(b).min() > self._clock + self._leap for b in self._waiting):
            return
        blocks, self._waiting = [*self._waiting, *blocks], []
        times = np.concatenate([[self._clock], *map(_times, blocks)])
        ahead = np.sort(times[times >= self._clock])
        self._clock = float(ahead[np.argmax(np.diff(ahead, append=math.inf) > self._leap)])
        for block in blocks:
            early = _times(block) > self._clock + self._leap
            if not early.all():
                self._inner.add(block[np.flatnonzero(~early)] if early.any() else block)
            if early.any():
                self._hold(block[np.flatnonzero(early)])

    def _hold(self, block: Block) -> None:
        """Keep a block that is a copy already."""
        block = block.with_rows(block.rows if is_sparse(block.rows) else to_numpy(block.rows))
        blocks = [*self._waiting, block]
        self._waiting = [
            Block.join([*run]) for _, run in groupby(blocks, lambda b: is_sparse(b.rows))
        ]
        times = np.concatenate([*map(_times, self._waiting)])
        if len(times) > 2 * MAX_WAITING:
            limit = np.sort(times)[MAX_WAITING]
            log.warning("dropping %d rows dated far ahead of the rest", (times >= limit).sum())
            kept = (block[np.flatnonzero(_times(block) < limit)] for block in self._waiting)
            self._waiting = [block for block in kept if len(block)]

    def counted(self) -> Memory:
        memory = self
        if self._waiting:
            memory = self.copy()
            memory._advance(self._presumed(), [])
        return memory._inner

    def merge(self, other: Self) -> None:
        """The votes are put in the order in which one stream of both would have cast them."""
        other = other.copy()
        turns = np.concatenate([self._turns(), other._turns()])
        votes = np.concatenate([self._votes, other._votes])[np.argsort(turns, kind="stable")]
        if np.array_equal(votes[-1:], other._votes[-1:]):
            self._run = other._run
        self._votes = votes[-_VOTERS:]
        self._inner.merge(other._inner)
        self._advance(max(other._clock, self._elected(votes)), other._waiting)

    def _turns(self) -> Floats:
        """The clock at each vote. A stream too short for a quorum first goes by its majority."""
        votes = self._votes
        if len(votes) < 2:
            return votes
        if self._clock == -math.inf:
            self._advance(float(np.quantile(votes, 0.5, method="lower")), [])
        return np.maximum.accumulate(np.where(votes <= self._clock, votes, -math.inf))

    def derive(self, regression: Regression) -> None:
        self._inner.derive(regression)
        self._waiting = [block.with_rows(regression.apply(block.rows)) for block in self._waiting]

    def rearrange(self, source: Indices) -> None:
        self._inner.rearrange(source)
        self._n_features = len(source)
        self._waiting = [block.rearranged(source) for block in self._waiting]

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._inner = self._inner.copy()
        return twin

    def state(self) -> State:
        clock = {
            "time": np.array(self._clock),
            "stamps": self._votes,
            "run": self._run,
            "waiting": [block.state() for block in self._waiting],
        }
        return {**self._inner.state(), "clock": clock}

    def restore(self, state: State) -> None:
        self._inner.restore(state)
        own = state["clock"]
        self._clock, self._votes, self._run = float(own["time"]), own["stamps"], own["run"]
        for block in own["waiting"]:
            self._hold(Block.from_state(block, self._n_features))


def _votes_of(run: Any) -> Any:
    return np.maximum(np.minimum(run, _RUN_VOTES), run * _QUORUM // MAX_WAITING)


def _times(block: Block) -> Floats:
    assert block.times is not None
    return block.times
