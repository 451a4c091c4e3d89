"""Noticing a key that sends nothing, while others do, for far longer than is its habit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.keyed.slots import Groups, Slots
from stream_pca.monitor.distance import CERTAIN
from stream_pca.monitor.episodes import Episode, Finding, moment
from stream_pca.monitor.ledger import LATEST_KEPT
from stream_pca.monitor.saving import episode_from, episode_state
from stream_pca.rows.arrays import Floats, Indices, State

_MARGIN, _LEAST_RETURNS = 10, 16
"""After so many returns, random arrivals are so many times late with a chance under 1e-5."""
_SILENT = (Finding("", 1.0, "silent"),)
_ROWS, _RETURNS, _INTERVALS, _LOG_INTERVALS = range(4)


class Silence(NamedTuple):
    """The opening or the end of one, at this row of a batch."""

    row: int
    key: str
    episode: Episode


class Rule(NamedTuple):
    warm_up: int
    """The rows of a key that show its habits."""
    least: tuple[float, float]
    """The shortest silence, in rows and in seconds."""


class Silences:
    """A gap must be too long both in the stream's rows and in time.

    In rows it is set against the key's second longest, so that one hiccup is no habit, and an
    outage of the whole stream is no gap. In time it is set against the key's typical interval, so
    that one device's backlog is not taken for the silence of the rest.
    """

    def __init__(self) -> None:
        pair = np.zeros(2)
        self.slots = Slots(
            last=pair + np.nan, longest=pair, sums=np.zeros(4), first=0, silent=False
        )
        self.ongoing: dict[str, Episode] = {}
        self.over: list[tuple[str, Episode]] = []

    def follow(
        self, groups: Groups, clock: Floats, keys: Sequence[str], rule: Rule
    ) -> list[Silence]:
        """`clock` is (rows, 2): each row's number in the stream, and its time or NaN."""
        own, slots, starts = self.slots, groups.sorted, groups.starts
        own.grow(len(keys))
        now, ends = clock[groups.order], starts + groups.sizes - 1
        then = np.roll(now, 1, axis=0)
        then[starts] = own["last"][groups.slots]
        gaps, intervals = (now - then).T
        logs = np.log(np.where(intervals > 0, intervals, 1))
        terms = np.column_stack([np.ones(len(gaps)), gaps > 1, intervals > 0, logs])
        sums = terms.cumsum(axis=0) - terms  # of the rows before each
        sums += (own["sums"][groups.slots] - sums[starts]).repeat(groups.sizes, axis=0)
        news: list[Silence] = []
        for group in np.unique(starts.searchsorted(self._notable(slots, gaps), "right") - 1):
            span = slice(starts[group], ends[group] + 1)
            slot, parts = int(slots[span.start]), (groups.order, then, now, sums)
            news += self._of_key(slot, keys[slot], clock, rule, *(part[span] for part in parts))
        own["last"][groups.slots], own["sums"][groups.slots] = now[ends], sums[ends] + terms[ends]
        last, sums = own["last"], own["sums"]
        patience = _patience(own["longest"], sums, rule)
        overdue = ~(clock.max(axis=0) - last <= patience).any(axis=1) & (last[:, 0] >= 0)
        for slot in np.flatnonzero(overdue & ~own["silent"]).tolist():
            news += self._opening(slot, keys[slot], last[slot], sums[slot], clock, rule)
        return sorted(news, key=lambda silence: silence.row)

    def _notable(self, slots: Indices, gaps: Floats) -> Indices:
        return np.flatnonzero(
            (gaps > self.slots["longest"][slots, 0]) | self.slots["silent"][slots]
        )

    def _of_key(
        self, slot: int, key: str, clock: Floats, rule: Rule, *its_rows: NDArray[Any]
    ) -> Iterator[Silence]:
        """`its_rows` are their places in the batch, the clock before and at each, and the sums."""
        (rows, then, now, sums), own = its_rows, self.slots
        longest = own["longest"][slot].tolist()
        for place, gap in enumerate((now - then)[:, 0].tolist()):
            if gap > longest[0] and sums[place, _ROWS] >= rule.warm_up and key not in self.ongoing:
                yield from self._opening(
                    slot, key, then[place], sums[place], clock[: rows[place]], rule
                )
            if episode := self.ongoing.get(key):
                # Rows that were held back from before the silence are no sign of life.
                since = episode.start_time.timestamp() if episode.start_time else np.nan
                if (
                    abs(now[place, 1] - since)
                    <= _patience(own["longest"][slot], sums[place], rule)[1]
                ):
                    continue
                yield Silence(int(rows[place]), key, self._end(slot, key, now[place, 1]))
            if gap > longest[0]:
                own["longest"][slot] = longest = sorted([gap, longest[1]])

    def _opening(
        self, slot: int, key: str, last: Floats, sums: Floats, clock: Floats, rule: Rule
    ) -> list[Silence]:
        """At the first of these rows that shows the key to be silent, if one does."""
        n_rows, seconds = _patience(self.slots["longest"][slot], sums, rule)
        first = int(clock[:, 0].searchsorted(last[0] + n_rows, "right"))
        if not len(overdue := np.flatnonzero(~(clock[first:, 1] - last[1] <= seconds))):
            return []
        row, final = first + int(overdue[0]), int(sums[_ROWS] - self.slots["first"][slot]) - 1
        times = (moment(None if np.isnan(time) else time) for time in (last[1], clock[row, 1]))
        self.ongoing[key] = Episode(0, final, final, final, CERTAIN, _SILENT, True, *times)
        self.slots["silent"][slot] = True
        return [Silence(row, key, self.ongoing[key])]

    def _end(self, slot: int, key: str, time: float) -> Episode:
        episode = self.ongoing.pop(key)
        until = episode.end_time if np.isnan(time) else moment(time)
        self.over.append((key, episode := replace(episode, ongoing=False, end_time=until)))
        del self.over[:-LATEST_KEPT]
        self.slots["silent"][slot] = False
        return episode

    def excuse(self, slot: int, key: str) -> Episode | None:
        """End the key's silence, if it has one, and await it no more until it speaks."""
        if key not in self.ongoing:
            return None
        self.slots["last"][slot] = np.nan
        return self._end(slot, key, np.nan)

    def start_afresh(self) -> None:
        """For another stream, in which the keys keep their habits."""
        own, self.ongoing, self.over = self.slots, {}, []
        own["last"][:], own["silent"][:], own["first"][:] = np.nan, False, own["sums"][:, _ROWS]

    def keep(self, slots: Indices, keys: Sequence[str]) -> None:
        self.slots.grow(len(keys))
        self.slots.keep(slots)
        kept = {keys[slot] for slot in slots.tolist()}
        self.ongoing = {key: episode for key, episode in self.ongoing.items() if key in kept}
        self.over = [pair for pair in self.over if pair[0] in kept]

    def state(self) -> State:
        episodes = [[key, episode_state(e)] for key, e in (*self.over, *self.ongoing.items())]
        return {"slots": self.slots.state(), "episodes": episodes}

    def restore(self, state: State) -> None:
        self.slots.restore(state["slots"])
        episodes = [(key, episode_from(saved)) for key, saved in state["episodes"]]
        self.over = [pair for pair in episodes if not pair[1].ongoing]
        self.ongoing = {key: episode for key, episode in episodes if episode.ongoing}


def _patience(longest: Floats, sums: Floats, rule: Rule) -> Floats:
    """(..., 2): the longest gap that is no silence, in rows and in seconds."""
    ripe = (sums[..., _ROWS] >= rule.warm_up) & (sums[..., _RETURNS] >= _LEAST_RETURNS)
    typical = np.exp(sums[..., _LOG_INTERVALS] / np.maximum(1, sums[..., _INTERVALS]))
    habits = np.stack([np.where(ripe, longest[..., 0], np.inf), typical], axis=-1)
    # A hair more, or rounding would decide at which row a regular key is overdue.
    return np.asarray(np.maximum((_MARGIN + 1e-6) * habits, rule.least))
