"""Noticing a key that sends nothing, while others do, for far longer than it ever has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stream_pca.keyed.slots import Groups, Slots
from stream_pca.monitor.distance import CERTAIN, Flags
from stream_pca.monitor.episodes import Episode, Finding, moment
from stream_pca.monitor.ledger import LATEST_KEPT
from stream_pca.monitor.saving import episode_from, episode_state
from stream_pca.rows.arrays import Floats, Indices, State

_MARGIN, _LEAST_RETURNS = 10, 16
"""After so many returns, random arrivals are so many times late with a chance under 1e-6."""
_SILENT = (Finding("", 1.0, "silent"),)


class Silence(NamedTuple):
    """The opening or the end of one, at this row of a batch."""

    row: int
    key: str
    episode: Episode


class Silences:
    """A gap is measured both in the stream's rows and in time, and must be too long in both.

    Rows alone would take one device's backlog for the silence of the rest. Time alone would do so
    with an outage of the whole stream, or a wild stamp.
    """

    def __init__(self) -> None:
        self.slots = Slots(last=[np.nan] * 2, longest=[0.0] * 2, returns=0, rows=0, silent=False)
        self.ongoing: dict[str, Episode] = {}
        self.over: list[tuple[str, Episode]] = []

    def follow(self, groups: Groups, clock: Floats, keys: Sequence[str]) -> list[Silence]:
        """`clock` is (rows, 2): each row's number in the stream, and its time or NaN."""
        own, slots, starts = self.slots, groups.sorted, groups.starts
        own.grow(len(keys))
        now, ends = clock[groups.order], starts + groups.sizes - 1
        then = np.roll(now, 1, axis=0)
        then[starts] = own["last"][groups.slots]
        gaps, firsts = now - then, starts.repeat(groups.sizes)
        returned = gaps[:, 0] > 1
        so_far = returned.cumsum() - returned
        returns = own["returns"][slots] + so_far - so_far[firsts]
        rows = own["rows"][slots] + np.arange(len(slots)) - firsts
        news: list[Silence] = []
        for place in np.flatnonzero((gaps > own["longest"][slots]).any(axis=1)).tolist():
            slot, row = slots[place], int(groups.order[place])
            if returns[place] >= _LEAST_RETURNS and not own["silent"][slot]:
                news += self._opening(slot, keys[slot], then[place], clock[:row], rows[place])
            if own["silent"][slot]:  # it must recur to become a habit
                own["longest"][slot] *= 2
                news.append(Silence(row, keys[slot], self.end(slot, keys[slot], now[place, 1])))
            else:
                own["longest"][slot] = np.fmax(own["longest"][slot], gaps[place])
        own["last"][groups.slots], own["rows"][groups.slots] = now[ends], rows[ends] + 1
        own["returns"][groups.slots] = returns[ends] + returned[ends]
        overdue = _is_overdue(clock.max(axis=0) - own["last"], own["longest"])
        overdue &= ~own["silent"] & (own["returns"] >= _LEAST_RETURNS)
        for slot in np.flatnonzero(overdue).tolist():
            news += self._opening(slot, keys[slot], own["last"][slot], clock, own["rows"][slot])
        return sorted(news, key=lambda silence: silence.row)

    def _opening(self, slot: int, key: str, last: Floats, clock: Floats, n: int) -> list[Silence]:
        """At the first of these rows that shows a key of `n` rows to be silent, if one does."""
        longest = self.slots["longest"][slot]
        first = int(clock[:, 0].searchsorted(last[0] + _MARGIN * longest[0], "right"))
        if first == len(clock) or not (overdue := _is_overdue(clock[first:] - last, longest)).any():
            return []
        row, final = first + int(overdue.argmax()), int(n) - 1
        times = (moment(None if np.isnan(time) else time) for time in (last[1], clock[row, 1]))
        self.ongoing[key] = Episode(0, final, final, final, CERTAIN, _SILENT, True, *times)
        self.slots["silent"][slot] = True
        return [Silence(row, key, self.ongoing[key])]

    def end(self, slot: int, key: str, time: float = np.nan) -> Episode:
        episode = self.ongoing.pop(key)
        until = episode.end_time if np.isnan(time) else moment(time)
        self.over.append((key, episode := replace(episode, ongoing=False, end_time=until)))
        del self.over[:-LATEST_KEPT]
        self.slots["silent"][slot] = False
        return episode

    def keep(self, slots: Indices, keys: Sequence[str]) -> None:
        self.slots.grow(len(keys))
        for slot in np.setdiff1d(np.flatnonzero(self.slots["silent"]), slots).tolist():
            self.end(slot, keys[slot])
        self.slots.keep(slots)

    def state(self) -> State:
        episodes = [[key, episode_state(e)] for key, e in (*self.over, *self.ongoing.items())]
        return {"slots": self.slots.state(), "episodes": episodes}

    def restore(self, state: State) -> None:
        self.slots.restore(state["slots"])
        episodes = [(key, episode_from(saved)) for key, saved in state["episodes"]]
        self.over = [pair for pair in episodes if not pair[1].ongoing]
        self.ongoing = {key: episode for key, episode in episodes if episode.ongoing}


def _is_overdue(gaps: Floats, longest: Floats) -> Flags:
    """A time that is not known has no say."""
    return np.asarray(~(gaps <= _MARGIN * longest).any(axis=-1) & (gaps[..., 0] > 0))
