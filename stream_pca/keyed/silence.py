"""Noticing a key that sends nothing, while others do, for far longer than is its habit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from msgspec import convert
from numpy.typing import NDArray

from stream_pca.keyed.slots import Groups, Slots
from stream_pca.monitor.distance import CERTAIN, Flags
from stream_pca.monitor.episode_log import LATEST_KEPT
from stream_pca.monitor.episodes import Episode, Finding, moment
from stream_pca.monitor.saving import plain
from stream_pca.rows.arrays import Floats, Indices, State

_MARGIN, _LEAST_RETURNS = 10, 16
"""After so many returns, random arrivals are so many times late with a chance under 1e-5."""
_SILENT = (Finding("", 1.0, "silent"),)
_ROWS, _RETURNS, _INTERVALS, _LOG_INTERVALS = range(4)
_Change = tuple[int, int, Episode]
"""A `Silence`, with its key's slot."""


class Silence(NamedTuple):
    """The opening or the end of one, at this row of a batch."""

    row: int
    key: Any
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
        self.slots = Slots(last=pair + np.nan, longest=pair, sums=np.zeros(4), first=0)
        self.ongoing: dict[int, Episode] = {}
        self.over: list[tuple[int, Episode]] = []

    def __iter__(self) -> Iterator[tuple[int, Episode]]:
        """Each with its key's slot."""
        return chain(self.over, self.ongoing.items())

    def follow(
        self, groups: Groups, clock: Floats, keys: Sequence[Any], rule: Rule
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
        notable = (gaps > own["longest"][slots, 0]) | self._silent()[slots]
        changes: list[_Change] = []
        for slot, span in groups.spans(np.logical_or.reduceat(notable, starts)):
            its_rows = (part[span] for part in (groups.order, then, now, sums))
            changes += self._of_key(slot, clock, rule, *its_rows)
        own["last"][groups.slots], own["sums"][groups.slots] = now[ends], sums[ends] + terms[ends]
        last, sums = own["last"], own["sums"]
        patience = _patience(own["longest"], sums, rule)
        overdue = ~(clock.max(axis=0) - last <= patience).any(axis=1) & (last[:, 0] >= 0)
        for slot in np.flatnonzero(overdue & ~self._silent()).tolist():
            changes += self._opening(slot, last[slot], sums[slot], clock, rule)
        changes.sort(key=lambda change: change[0])
        return [Silence(row, keys[slot], episode) for row, slot, episode in changes]

    def _silent(self) -> Flags:
        silent = np.zeros(self.slots.size, bool)
        silent[[*self.ongoing]] = True
        return silent

    def _of_key(
        self, slot: int, clock: Floats, rule: Rule, *its_rows: NDArray[Any]
    ) -> Iterator[_Change]:
        """`its_rows` are their places in the batch, the clock before and at each, and the sums."""
        (rows, then, now, sums), own = its_rows, self.slots
        longest = own["longest"][slot].tolist()
        for place, gap in enumerate((now - then)[:, 0].tolist()):
            ripe = sums[place, _ROWS] >= rule.warm_up
            if gap > longest[0] and ripe and slot not in self.ongoing:
                yield from self._opening(slot, then[place], sums[place], clock[: rows[place]], rule)
            if episode := self.ongoing.get(slot):
                # Rows that were held back from before the silence are no sign of life.
                since = episode.start_time.timestamp() if episode.start_time else np.nan
                _, seconds = _patience(own["longest"][slot], sums[place], rule)
                if abs(now[place, 1] - since) <= seconds:
                    continue
                yield int(rows[place]), slot, self._end(slot, now[place, 1])
            if gap > longest[0]:
                own["longest"][slot] = longest = sorted([gap, longest[1]])

    def _opening(
        self, slot: int, last: Floats, sums: Floats, clock: Floats, rule: Rule
    ) -> list[_Change]:
        """At the first of these rows that shows the key to be silent, if one does."""
        n_rows, seconds = _patience(self.slots["longest"][slot], sums, rule)
        first = int(clock[:, 0].searchsorted(last[0] + n_rows, "right"))
        if not len(overdue := np.flatnonzero(~(clock[first:, 1] - last[1] <= seconds))):
            return []
        row, final = first + int(overdue[0]), int(sums[_ROWS] - self.slots["first"][slot]) - 1
        times = (moment(None if np.isnan(time) else time) for time in (last[1], clock[row, 1]))
        self.ongoing[slot] = Episode(0, final, final, final, CERTAIN, _SILENT, True, *times)
        return [(row, slot, self.ongoing[slot])]

    def _end(self, slot: int, time: float) -> Episode:
        episode = self.ongoing.pop(slot)
        until = episode.end_time if np.isnan(time) else moment(time)
        self.over.append((slot, episode := replace(episode, ongoing=False, end_time=until)))
        del self.over[:-LATEST_KEPT]
        return episode

    def excuse(self, slot: int) -> Episode | None:
        """End the key's silence, if it has one, and await it no more until it speaks."""
        if slot not in self.ongoing:
            return None
        self.slots["last"][slot] = np.nan
        return self._end(slot, np.nan)

    def start_afresh(self) -> None:
        """For another stream, in which the keys keep their habits."""
        own, self.ongoing, self.over = self.slots, {}, []
        own["last"][:], own["first"][:] = np.nan, own["sums"][:, _ROWS]

    def keep(self, slots: Indices, n_keys: int) -> None:
        self.slots.grow(n_keys)
        self.slots.keep(slots)
        moved = {old: new for new, old in enumerate(slots.tolist())}
        self._adopt([(moved[slot], episode) for slot, episode in self if slot in moved])

    def state(self, texts: Sequence[str]) -> State:
        episodes = [[texts[slot], plain(episode)] for slot, episode in self]
        return {"slots": self.slots.state(), "episodes": episodes}

    def restore(self, state: State, slot_of: Callable[[str], int]) -> None:
        self.slots.restore(state["slots"])
        self._adopt([(slot_of(text), convert(saved, Episode)) for text, saved in state["episodes"]])

    def _adopt(self, episodes: list[tuple[int, Episode]]) -> None:
        self.over = [(slot, episode) for slot, episode in episodes if not episode.ongoing]
        self.ongoing = {slot: episode for slot, episode in episodes if episode.ongoing}


def _patience(longest: Floats, sums: Floats, rule: Rule) -> Floats:
    """(..., 2): the longest gap that is no silence, in rows and in seconds."""
    ripe = (sums[..., _ROWS] >= rule.warm_up) & (sums[..., _RETURNS] >= _LEAST_RETURNS)
    typical = np.exp(sums[..., _LOG_INTERVALS] / np.maximum(1, sums[..., _INTERVALS]))
    habits = np.stack([np.where(ripe, longest[..., 0], np.inf), typical], axis=-1)
    # A hair more, or rounding would decide at which row a regular key is overdue.
    return np.asarray(np.maximum((_MARGIN + 1e-6) * habits, rule.least))
