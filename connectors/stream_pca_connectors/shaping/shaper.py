"""Batches of readings in, batches of rows out."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stream_pca_connectors.protocol import Batch, SourceError, array_from_plain, array_to_plain
from stream_pca_connectors.selection import Selection, matching
from stream_pca_connectors.shaping.advice import suggest_by
from stream_pca_connectors.shaping.clocks import Clocks, Pairs, pairs
from stream_pca_connectors.shaping.options import MICROSECONDS, Shaping
from stream_pca_connectors.shaping.reading import ReadingParser
from stream_pca_connectors.shaping.state import Floats, Indices, Mask, Rows, Table
from stream_pca_connectors.shaping.steps import (
    Cells,
    gathered,
    increases,
    means,
    row_numbers,
    with_rates,
)
from stream_pca_connectors.wording import quoted

log = logging.getLogger(__name__)

SETTLING_ROWS, FEWEST_ROWS = 10_000, 10
"""The tags in so many first rows are the first columns. In haste, so few of one key will do."""
MOST_OPEN = 1 << 25
"""Cells in open rows, so that memory is bounded."""
MOST_LATE = 0.05
"""The share of late readings beyond which a source that ends is taken to be out of order."""

Reject = Callable[[Batch, Mapping[int, str]], Sequence[int]]


class Shaper:
    """With `rate` alone, call `rated`. Otherwise `add` readings, and `take` the complete rows."""

    def __init__(self, options: Shaping, selection: Selection, *, live: bool = False) -> None:
        self._options, self._selection, self._live = options, selection, live
        self._interval, self._grace = options.duration("resample"), options.duration("grace")
        self._freshness = options.freshness
        self.reader, self._warned = ReadingParser(options, selection), set[str]()
        self.late = self._readings = 0
        self._advised = 0
        """Seconds of `--grace` that would have made none of this run's readings late."""
        self._put_back: str | None = None
        """Says where a clock first began again."""
        self._span = np.inf, -np.inf, 0
        """The first and last times since it was made, and the count of their values."""
        self._clocks = Clocks(self._grace)
        self._counters, self._values = Table(*[np.nan] * 4), Table(np.nan, np.nan)
        """Each key's last value of each column, and its time: as read, and as given out."""
        self._held = np.empty((0, 5))
        """The counters' readings in open rows: key, start, column, value and time."""
        self._counts, self._heard = Table(0), Table(time.monotonic())
        self.open, self.ready = Rows(), Rows()
        self.shown: list[str] = []
        """The columns of the rows given out."""
        if options.pivot:
            self.shown = [*(selection.needs or selection.known)]
            self.reader.columns.of(self.shown)

    @property
    def _tables(self) -> dict[str, Table]:
        by_key = {"clocks": self._clocks, "counts": self._counts}
        return by_key | {"counters": self._counters, "values": self._values}

    def _grow(self) -> None:
        keys, columns = len(self.reader.keys), len(self.reader.columns)
        for table in (self._clocks, self._counts, self._heard):
            table.grow(keys, 1)
        self._counters.grow(keys, columns * bool(self._options.rate))
        self._values.grow(keys, columns * bool(self._freshness))

    def _read(self, batch: Batch) -> tuple[Indices, Floats | None, Cells, dict[int, str]]:
        reader, first = self.reader, not self.reader.columns
        times, keys = reader.times_of(batch), reader.keys_of(batch)
        cells, faults = reader.cells_of(batch)
        if first and not self._options.regroups:
            self._check_names()
        has_model = self._selection.needs or self._selection.known
        if not (self.shown or self._options.pivot) and (has_model or not reader.named):
            self.shown = [*reader.columns]
        self._grow()
        self._heard.cells.ravel()[keys] = time.monotonic()
        return keys, times, cells, faults

    def rated(self, batch: Batch) -> Batch:
        """The same rows, with rates in place of the counters."""
        keys, times, cells, _ = self._read(batch)
        clock = row_numbers(self._counts, keys) if times is None else times
        cells = cells[self.reader.counters[cells.columns] & np.isfinite(cells.values)]
        values = batch.values.astype(float)
        clock = np.rint(clock[cells.readings] * MICROSECONDS)
        rises, seconds = increases(self._counters, keys[cells.readings], cells, clock)
        self._count(batch, np.unique(cells.readings[seconds < 0]))
        seconds = seconds.clip(0)
        with np.errstate(invalid="ignore"):
            values[cells.readings, self.reader.places_in(batch)[cells.columns]] = rises / seconds
        carried = batch.carried if self._selection.carry else None
        return replace(batch, values=values, times=times, carried=carried)

    def add(self, batch: Batch, reject: Reject) -> None:
        keys, times, cells, faults = self._read(batch)
        assert times is not None
        if not (self._readings or self._selection.by or self.shown or batch.carried is None):
            others = batch.carried.drop(self.reader.time_column or "", strict=False)
            suggest_by(others, self._options.tag)
        usable = np.zeros(len(batch), bool)
        usable[cells.readings] = True
        for reading in np.flatnonzero(usable & ~np.isfinite(times)).tolist():
            faults[reading] = self.reader.why_no_time(batch, reading)
        faults |= dict.fromkeys(
            cells.readings[np.isinf(cells.values)].tolist(), "an infinite value"
        )
        if faults:
            usable[[*faults, *reject(batch, faults)]] = False
        if not usable.all():
            cells = cells[usable[cells.readings]]
            cells = replace(cells, readings=np.cumsum(usable)[cells.readings] - 1)
            keys, times, batch = keys[usable], times[usable], batch[np.flatnonzero(usable)]
        if not len(batch):
            return
        times, interval = np.rint(times * MICROSECONDS), self._interval
        starts = (
            (times.astype(np.int64) // interval * interval).astype(float) if interval else times
        )
        runs = self._clocks.advance(keys, starts)
        on_time, (first, last, count) = runs.on_time.take(runs.of_reading), self._span
        self._span = min(first, times.min()), max(last, times.max()), count + len(cells.values)
        if len(runs.put_back):
            cause = (
                f"{batch.locate(int(runs.put_back.min()))}: time has gone back by over 10 minutes"
            )
            self._put_back = self._put_back or f"{cause}; {self._remedy()}"
            if not self._live:
                raise SourceError(self._put_back)
            self._warn("%s, so its key starts afresh, and rows' times may repeat", cause)
        behind = runs.of_reading[late := np.flatnonzero(~on_time)]
        self._advise_grace(runs.watermarks.imag[behind] - runs.starts[behind])
        self._count(batch, late)
        cells = cells[on_time[cells.readings]] if len(late) else cells
        complete, names, self.open = gathered(self.open, runs, cells, len(self.reader.columns))
        clocks = runs.clocks_of(self._held[:, 0].astype(np.intp))
        if (counters := self.reader.counters).any():
            at, columns, values = vars(cells[counters[cells.columns]]).values()
            held = np.column_stack([keys[at], starts[at], columns, values, times[at]])
            self._held = np.concatenate([self._held, held])
            clocks = np.append(clocks, runs.watermarks.real[runs.of_reading[at]])
        self._complete(complete, names, clocks)
        if self.open.sums.size + len(self._held) > MOST_OPEN:
            cause = f"over {MOST_OPEN:,} values are in open rows"
            if not self._live:
                raise SourceError(f"{cause}; sort the source by time, and shorten --grace")
            self._warn("%s, which are closed early to bound memory", cause)
            self.close()

    def _complete(self, rows: Rows, names: Pairs, owners: Floats) -> None:
        """Rows are named by an owner and a start. `owners` are those of the held readings."""
        if rows and len(held := self._held):
            order, wanted = np.argsort(names), pairs(owners, held[:, 1])
            places = order[np.searchsorted(names[order], wanted).clip(max=len(names) - 1)]
            due = names[places] == wanted
            if due.any():
                (*_, columns, values, times), self._held = held[due].T, held[~due]
                readings = Cells(places[due], columns.astype(np.intp), values)
                rows = with_rates(rows, self._counters, readings, times)
        self.ready += rows

    def _warn(self, message: str, *parts: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message, *parts)

    def _advise_grace(self, lateness: Floats) -> None:
        """Twice what is needed, so that growing disorder draws few warnings.

        A row that was closed for silence is 1 behind. Over a day is a wild stamp, not disorder.
        """
        worst = lateness[lateness < 86_400 * MICROSECONDS].max(initial=0)
        needed = (self._grace + worst) / MICROSECONDS
        if worst > 1 and needed > self._advised:
            self._advised = math.ceil(2 * needed)

    def _remedy(self, seconds: int = 0) -> str:
        grace = f"--grace {seconds}s" if seconds else "a --grace as long as the disorder"
        grace = f", or give {grace}" * self._options.regroups
        by = "" if self._selection.by else ". If it has several devices, name them with --by"
        return f"sort the source by time, with zones on any local times{grace}{by}"

    def _count(self, batch: Batch, late: Indices) -> None:
        self.late, self._readings = self.late + len(late), self._readings + len(batch)
        if len(late):
            cause = f"{batch.locate(int(late[0]))}: a late reading, which is counted and not used"
            self._warn(f"%s; {self._remedy(self._advised)}", cause)

    def check_order(self, *, repeatable: bool) -> None:
        """At the end of a source, which could have been sorted.

        If the run is `repeatable`, readings are lost to disorder only under a chosen `--grace`.
        """
        cause = f"{self.late:,} of {self._readings:,} readings are out of order"
        if self._put_back or self.late > MOST_LATE * self._readings:
            raise SourceError(self._put_back or f"{cause}; {self._remedy(self._advised)}")
        if repeatable and self._advised and self._options.grace is None:
            raise SourceError(f"{cause}; {self._remedy(self._advised)}. --grace 0 leaves them out")

    def check_clock(self) -> None:
        """Hundreds of readings of each sensor in moments were likely stamped by a wrong clock."""
        (first, last, count), reader = self._span, self.reader
        seconds, sensors = (last - first) / MICROSECONDS, len(reader.keys) * len(reader.columns)
        few = last - first < 10 * self._interval
        if few and count > max(100, 20 * seconds) * sensors:
            clock = quoted(reader.time_column) if reader.time_column else "the messages' timestamps"
            cause = (
                f"by {clock}, all {count:,} readings lie within {seconds:.3g} s and make "
                "hardly any rows; name their clock with --time-column, or shorten --resample"
            )
            if not (self._live or self._selection.time_column):
                raise SourceError(cause)
            log.warning("%s", cause)

    def close(self, chosen: Mask | None = None) -> None:
        """Take these open rows, or all, as complete. More readings for them will be late."""
        chosen = np.ones(len(self.open), bool) if chosen is None else chosen
        if rows := self.open[chosen]:
            self._clocks.close(rows.keys, rows.starts)
            names = np.array([*self.reader.keys], object)[rows.keys]
            rows, self.open = rows[np.lexsort((names, rows.starts))], self.open[~chosen]
            self._complete(rows, pairs(rows.keys, rows.starts), self._held[:, 0])

    def finish(self) -> None:
        """Close all rows. Any readings after this are another stream's, and are not late."""
        self.close()
        self._clocks = Clocks(self._grace)
        self._grow()
        self.settle()

    @property
    def silences(self) -> Floats:
        """The seconds since each key's last reading was read."""
        return time.monotonic() - self._heard.cells.ravel()

    @property
    def has_enough_rows(self) -> bool:
        """To settle the columns in haste. Tags that were asked for are waited for."""
        asked = (*self._selection.columns * bool(self._options.pivot), *self._options.rate)
        enough = np.bincount(self.ready.keys).max(initial=0) >= FEWEST_ROWS
        return bool(enough) and all(matching([term], self.reader.columns) for term in asked)

    def settle(self) -> None:
        """Choose the first columns by the rows so far, unless that is done."""
        if self.shown or not self.ready:
            return
        self._check_names()
        names, present = [*self.reader.columns], self.ready[:SETTLING_ROWS].weights > 0
        tags = [names[column] for column in np.flatnonzero(present.any(axis=0))]
        if self._options.pivot:
            tags = [*dict.fromkeys(matching(self._selection.columns, sorted(tags)) + sorted(tags))]
        self.shown = tags
        if not self._options.resample and (present.sum(axis=1) == len(tags)).mean() < 0.1:
            log.warning(
                "nearly all pivoted rows have gaps, since the tags' readings have different times; "
                "--resample 10s, or another interval, aligns them"
            )

    def _check_names(self) -> None:
        choice, names = self._selection, [*self.reader.columns, *self.reader.left_out]
        terms = {"--rate": self._options.rate}
        if self._options.pivot:
            terms |= {"--columns": choice.columns, "--exclude": choice.exclude}
        try:
            for flag in () if choice.needs or choice.known else terms:
                matching(terms[flag], names, flag)
        except SourceError as error:
            if not self._live:
                raise
            log.warning("so far, %s", error)

    def check_end(self) -> None:
        """A source with tags gave no rows: a misspelt name may be why."""
        if self.reader.left_out and not self.reader.columns:
            self._check_names()

    def take(self, limit: int | None = None) -> Batch | None:
        """Complete rows, if there are any. A new tag's first row begins a batch."""
        names = [*self.reader.columns]
        if len(self.ready) >= SETTLING_ROWS:
            self.settle()
        if not (self.shown and (rows := self.ready[:limit].widened(len(names)))):
            return None
        if len(self.shown) < len(names):
            hidden = np.flatnonzero(~np.isin(names, self.shown))
            present = rows.weights[:, hidden] > 0
            self.shown = self.shown + sorted(names[column] for column in hidden[present[0]])
            if len(later := np.flatnonzero(present[:, ~present[0]].any(axis=1))):
                rows = rows[: later[0]]
        self.ready = self.ready[len(rows) :]
        values = means(rows, self._values, self._freshness)
        values = values[:, self.reader.columns.of(self.shown)]
        batch = Batch(values, tuple(self.shown) if self.reader.named else None)
        return self.reader.labelled(batch, rows)

    def state(self, kept: Mask | None = None) -> dict[str, Any]:
        """Plain values and bytes. Only keys with no rows in hand may be other than `kept`."""
        self._grow()
        reader = self.reader
        keys = np.arange(len(reader.keys)) if kept is None else np.flatnonzero(kept)
        arrays = {name: [table.cells[keys]] for name, table in self._tables.items()}
        for name, rows in {"open": self.open, "ready": self.ready}.items():
            rows = replace(rows, keys=np.searchsorted(keys, rows.keys))
            arrays[name] = [*vars(rows).values()]
        held = np.column_stack([np.searchsorted(keys, self._held[:, 0]), self._held[:, 1:]])
        return {
            "held": array_to_plain(held),
            "readings": self._readings,
            "keys": np.array([*reader.keys], object)[keys].tolist(),
            "columns": [*reader.columns],
            "shown": self.shown,
            "named": reader.named,
            "numeric": sorted(reader.numeric),
            "time_column": reader.time_column,
            "late": self.late,
        } | {name: [*map(array_to_plain, parts)] for name, parts in arrays.items()}

    def absorb(self, state: Mapping[str, Any]) -> None:
        """Go on from a state of keys that it has not seen."""
        reader = self.reader
        keys, columns = reader.keys.of(state["keys"]), reader.columns.of(state["columns"])
        reader.named, reader.time_column = state["named"], state["time_column"]
        reader.numeric.update(state["numeric"])
        self.shown = [*dict.fromkeys(state["shown"] + self.shown)]
        self.late, self._readings = self.late + state["late"], self._readings + state["readings"]
        held = array_from_plain(state["held"])
        held[:, 0], held[:, 2] = keys[held[:, 0].astype(int)], columns[held[:, 2].astype(int)]
        self._held = np.concatenate([self._held, held])
        self._grow()
        for name, table in self._tables.items():
            cells = array_from_plain(state[name][0])
            places = np.arange(1) if name in ("clocks", "counts") else columns[: cells.shape[1]]
            table.cells[np.ix_(keys, places)] = cells

        def rows_of(name: str) -> Rows:
            rows = Rows(*map(array_from_plain, state[name]))
            rows = rows.widened(len(reader.columns), columns[: rows.sums.shape[1]])
            return replace(rows, keys=keys[rows.keys])

        self.open += rows_of("open")
        self.ready += rows_of("ready")
