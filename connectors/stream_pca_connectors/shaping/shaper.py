"""Batches of readings in, batches of rows out."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.selection import Selection, matching
from stream_pca_connectors.shaping.clocks import Clocks
from stream_pca_connectors.shaping.labelling import labelled
from stream_pca_connectors.shaping.options import MICROSECONDS, Shaping
from stream_pca_connectors.shaping.reading import Reader
from stream_pca_connectors.shaping.state import (
    Floats,
    Indices,
    Mask,
    Rows,
    Table,
    packed,
    unpacked,
)
from stream_pca_connectors.shaping.steps import Cells, gathered, increases, means, row_numbers
from stream_pca_connectors.wording import quoted

log = logging.getLogger(__name__)

SETTLING_ROWS, FEWEST_ROWS = 10_000, 10
"""The tags in so many first rows are the first columns. In haste, so few of one key will do."""
MOST_OPEN = 1 << 25
"""Cells in open rows. Beyond that they are all closed, so that memory is bounded."""

Reject = Callable[[Batch, Mapping[int, str]], Sequence[int]]


class Shaper:
    """With `rate` alone, call `rated`. Otherwise `add` readings, and `take` the complete rows."""

    def __init__(self, options: Shaping, selection: Selection, *, live: bool = False) -> None:
        self._options, self._selection, self._live = options, selection, live
        self.reader, self.late, self._warned = Reader(options, selection), 0, False
        self._clocks = Clocks(options.duration("grace"))
        self._counters, self._values = Table(np.nan, np.nan), Table(np.nan, np.nan)
        """Each key's last value of each column, and its time: as read, and as given out."""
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
        self._values.grow(keys, columns * bool(self._options.freshness))

    def _read(self, batch: Batch) -> tuple[Indices, Floats | None, Cells, Indices]:
        reader, first = self.reader, not self.reader.columns
        times, keys = reader.times_of(batch), reader.keys_of(batch)
        cells, untagged = reader.cells_of(batch)
        if first and not self._options.regroups:
            self._check_names()
        has_model = self._selection.needs or self._selection.known
        if not (self.shown or self._options.pivot) and (has_model or not reader.named):
            self.shown = [*reader.columns]
        self._grow()
        self._heard.cells[keys] = time.monotonic()
        return keys, times, cells, untagged

    def rated(self, batch: Batch) -> Batch:
        """The same rows, with rates in place of the counters."""
        keys, times, cells, _ = self._read(batch)
        clock = row_numbers(self._counts, keys) if times is None else times
        cells = cells[self.reader.counters[cells.columns] & np.isfinite(cells.values)]
        values = batch.values.astype(float)
        rises, seconds = increases(self._counters, cells, keys, np.rint(clock * MICROSECONDS))
        with np.errstate(invalid="ignore"):
            values[cells.readings, self.reader.places_in(batch)[cells.columns]] = rises / seconds
        carried = batch.carried if self._selection.carry else None
        return replace(batch, values=values, times=times, carried=carried)

    def add(self, batch: Batch, reject: Reject) -> None:
        keys, times, cells, untagged = self._read(batch)
        assert times is not None
        faults = dict.fromkeys(untagged.tolist(), f"column {quoted(self._options.tag)}: no tag")
        usable = np.bincount(cells.readings, minlength=len(batch)) > 0
        faults |= dict.fromkeys(np.flatnonzero(usable & ~np.isfinite(times)).tolist(), "no time")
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
        times, interval = np.rint(times * MICROSECONDS), self._options.duration("resample")
        starts = (
            (times.astype(np.int64) // interval * interval).astype(float) if interval else times
        )
        runs = self._clocks.advance(keys, starts)
        if not (on_time := runs.on_time[runs.of_reading]).all():
            self._count_late(batch, np.flatnonzero(~on_time))
            cells = cells[on_time[cells.readings]]
        weights = np.ones(len(cells.values))
        if (counters := self.reader.counters).any():
            counted, cells = counters[cells.columns], replace(cells, values=cells.values.copy())
            rates = increases(self._counters, cells[counted], keys, times)
            cells.values[counted], weights[counted] = rates
        complete, self.open = gathered(self.open, runs, cells, weights, len(self.reader.columns))
        self.ready += complete
        if self.open.sums.size > MOST_OPEN:
            log.warning("closing %s open rows early, to bound memory", f"{len(self.open):,}")
            self.close(for_good=False)

    def _count_late(self, batch: Batch, late: Indices) -> None:
        self.late += len(late)
        if not self._warned:
            self._warned = True
            log.warning(
                "%s: this reading comes after its row was complete. Such late ones are counted, "
                "and not used; sort the source by time, or wait longer with --grace",
                batch.locate(int(late[0])),
            )

    def close(self, chosen: Mask | None = None, *, for_good: bool = True) -> None:
        """Take these open rows, or all, as complete. If `for_good`, more readings will be late."""
        chosen = np.ones(len(self.open), bool) if chosen is None else chosen
        if rows := self.open[chosen]:
            if for_good:
                self._clocks.close(rows.keys, rows.starts)
            names = np.array([*self.reader.keys], object)[rows.keys]
            self.ready += rows[np.lexsort((names, rows.starts))]
            self.open = self.open[~chosen]

    def finish(self) -> None:
        """Close all rows. Any readings after this are another stream's, and are not late."""
        self.close()
        self._clocks = Clocks(self._options.duration("grace"))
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
        values = means(rows, self._values, self._options.freshness)
        values = values[:, self.reader.columns.of(self.shown)]
        batch = Batch(values, tuple(self.shown) if self.reader.named else None)
        return labelled(batch, rows, self.reader, self._selection)

    def state(self, kept: Mask | None = None) -> dict[str, Any]:
        """Plain values and bytes. Only keys with no rows in hand may be other than `kept`."""
        self._grow()
        reader = self.reader
        keys = np.arange(len(reader.keys)) if kept is None else np.flatnonzero(kept)
        arrays = {name: [table.cells[keys]] for name, table in self._tables.items()}
        for name, rows in {"open": self.open, "ready": self.ready}.items():
            rows = replace(rows, keys=np.searchsorted(keys, rows.keys))
            arrays[name] = [*vars(rows).values()]
        return {
            "keys": np.array([*reader.keys], object)[keys].tolist(),
            "columns": [*reader.columns],
            "shown": self.shown,
            "named": reader.named,
            "time_column": reader.time_column,
            "late": self.late,
        } | {name: [*map(packed, parts)] for name, parts in arrays.items()}

    def absorb(self, state: Mapping[str, Any]) -> None:
        """Go on from a state of keys that it has not seen."""
        reader = self.reader
        keys, columns = reader.keys.of(state["keys"]), reader.columns.of(state["columns"])
        reader.named, reader.time_column = state["named"], state["time_column"]
        self.shown = [*dict.fromkeys(state["shown"] + self.shown)]
        self.late += state["late"]
        self._grow()
        for name, table in self._tables.items():
            cells = unpacked(state[name][0])
            places = np.arange(1) if name in ("clocks", "counts") else columns[: cells.shape[1]]
            table.cells[np.ix_(keys, places)] = cells

        def rows_of(name: str) -> Rows:
            rows = Rows(*map(unpacked, state[name]))
            rows = rows.widened(len(reader.columns), columns[: rows.sums.shape[1]])
            return replace(rows, keys=keys[rows.keys])

        self.open += rows_of("open")
        self.ready += rows_of("ready")
