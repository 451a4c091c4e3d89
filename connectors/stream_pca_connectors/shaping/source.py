"""Any source, with its records shaped."""

from __future__ import annotations

import copy
import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from stream_pca_connectors.protocol import (
    SHAPING,
    Batch,
    OtherDataError,
    Position,
    Source,
    SourceError,
    Status,
)
from stream_pca_connectors.selection import Selection
from stream_pca_connectors.shaping.clocks import pairs
from stream_pca_connectors.shaping.options import MICROSECONDS, Shaping
from stream_pca_connectors.shaping.reading import MOST_TAGS
from stream_pca_connectors.shaping.shaper import Shaper

log = logging.getLogger(__name__)

MOST_CELLS, MOST_READINGS = 1 << 22, 1 << 17
"""In one step, should each reading make a row of its own."""
SETTLE_TIMEOUT, SETTLE_SILENCE = 2.0, 120.0
"""Seconds that a stream has to settle the columns, and of silence after which any rows do."""
IDLE_TIMEOUT, KEY_EXPIRY = 1200.0, 86_400.0
"""The least seconds that a row waits for its key's clock, and that a silent key is remembered."""
IDLE = Batch(np.empty((0, 0)), None)


class ShapedSource(Source):
    """Its position is that of the `source`, with the steps' state.

    A `live` source has no end at which to close rows, so waiting closes them. One that is `piped`
    may prove to have an end. If it is `resumable`, the rows still open at the end are provisional,
    since more readings may come.
    """

    def __init__(
        self,
        source: Source,
        options: Shaping,
        wanted: Selection,
        *,
        live: bool,
        piped: bool,
        resumable: bool,
    ) -> None:
        self._sortable, self._repeatable = piped or not live, not (live or resumable)
        self._caught_up = False
        self._source, self._options, self._wanted = source, options, wanted
        self._live, self._resumable, self.starts_now = live, resumable, source.starts_now
        self._shaper = Shaper(options, wanted, live=live)
        self._draft: Shaper | None = None
        """A copy that has gone on past the position."""
        self._ended, self._dropped, self._began = False, 0, time.monotonic()
        self._lingering, self._swept = np.empty(0, np.complex128), self._began
        self._unfinished: list[Batch] = []
        self._last = IDLE
        """The source's batch, where its rows are passed on one for one."""

    def read(self, limit: int | None = None) -> Batch | None:
        if not self._options.regroups:
            if not (batch := self._source.read(limit)):
                if batch is None and self._sortable:
                    self._shaper.check_order(repeatable=self._repeatable)
                return batch
            self._last = batch
            self._forget_gone()
            return (self._drafted() if batch.provisional else self._shaper).rated(batch)
        if not (rows := self._take(limit)) and not self._ended:
            self._feed(limit)
            rows = self._take(limit)
        return rows or (None if self._ended else IDLE)

    def remainder(self) -> Iterable[Batch]:
        self._ended = True
        return iter(self.read, None) if self._options.regroups else ()

    def _take(self, limit: int | None) -> Batch | None:
        if (rows := self._shaper.take(limit)) or not self._ended:
            return rows
        if self._draft is None:
            self._end()
        rows = (self._draft or self._shaper).take(limit)
        return rows and replace(rows, provisional=self._draft is not None)

    def _feed(self, limit: int | None) -> None:
        shaper = self._shaper
        most = MOST_CELLS // (len(shaper.reader.columns) or MOST_TAGS)
        # What is not handed out goes into each snapshot, so a small limit asks for less.
        batch = self._source.read(min(most, MOST_READINGS, 1024 + 16 * (limit or most)))
        if batch is None or batch.provisional:
            self._unfinished = [] if batch is None else [batch, *iter(self._source.read, None)]
            if self._sortable:
                shaper.check_order(repeatable=self._repeatable)
            self._check_clock()
            self._ended = True
            if shaper.has_enough_rows:
                shaper.settle()
        elif batch:
            shaper.add(batch, self._source.reject)
        if self._ended or (shaper.shown and not self._live):
            return
        status, waited = self._source.status(), time.monotonic() - self._began > SETTLE_TIMEOUT
        if not shaper.shown and status.done is None and waited and shaper.has_enough_rows:
            shaper.settle()
        if self._live and (not batch or status.lag == 0):
            self._check_clock()
            self._close_overdue()

    def _check_clock(self) -> None:
        if not self._caught_up and self._shaper.open:
            self._shaper.check_clock()
            self._caught_up = True

    def _end(self) -> None:
        shaper = self._drafted() if self._resumable else self._shaper
        while self._unfinished:
            try:
                shaper.add(self._unfinished.pop(0), self._source.reject)
            except SourceError as error:
                log.warning("the last line may be unfinished, and is left out: %s", error)
        shaper.check_end()
        shaper.finish()

    def _drafted(self) -> Shaper:
        self._draft = self._draft or copy.deepcopy(self._shaper)
        return self._draft

    def _close_overdue(self) -> None:
        """The rows that no clock has passed since the sweep before, as of a silent key."""
        shaper, now = self._shaper, time.monotonic()
        interval, grace = (self._options.duration(n) / MICROSECONDS for n in ("resample", "grace"))
        if now - self._swept > max(IDLE_TIMEOUT, 5 * interval) + grace:
            keys = np.array([*map(hash, shaper.reader.keys)])  # their numbers may have changed
            names = pairs(keys[shaper.open.keys], shaper.open.starts)
            shaper.close(np.isin(names, self._lingering))
            self._lingering, self._swept = names, now
        if (shaper.silences > SETTLE_SILENCE).all():
            shaper.settle()
        self._forget_gone()

    def _forget_gone(self) -> None:
        old = self._shaper
        kept = old.silences < KEY_EXPIRY + self._options.freshness / MICROSECONDS
        kept[old.open.keys] = kept[old.ready.keys] = True
        if self._live and not kept.all():
            self._shaper = Shaper(self._options, self._wanted, live=True)
            self._shaper.absorb(old.state(kept))

    def position(self) -> Position:
        own = {"steps": self._steps(), "dropped": self._dropped, "parts": [self._shaper.state()]}
        return self._source.position() | {SHAPING: own, "held_rows": True}

    def _steps(self) -> list[object]:
        options = self._options
        return [options.pivot, options.duration("resample"), [*options.rate], [*self._wanted.by]]

    def seek(self, position: Position) -> None:
        if (own := position.get(SHAPING)) and own["steps"] != self._steps():
            raise OtherDataError("its rows were made with another --pivot, --resample or --rate")
        self._source.seek(position)
        if own:
            self._dropped = own["dropped"]
            for part in own["parts"]:
                self._shaper.absorb(part)

    def reject(self, batch: Batch, faults: Mapping[int, str]) -> Sequence[int]:
        if not self._options.regroups:
            return self._source.reject(self._last, faults)
        if self._source.status().lag is None:
            return super().reject(batch, faults)
        if not self._dropped:  # no one message is to blame, so there is no dead letter
            log.warning("set aside %s, %s", batch.locate(min(faults)), faults[min(faults)])
        self._dropped += len(faults)
        return [*faults]

    def commit(self, position: Position) -> None:
        self._source.commit(position)

    def status(self) -> Status:
        status, shaper = self._source.status(), self._draft or self._shaper
        return replace(
            status,
            left_out=shaper.reader.reasons(status.left_out, shaper.shown),
            set_aside=status.set_aside + self._dropped,
            late=shaper.late,
        )

    def split(self) -> Sequence[Callable[[], Source]]:
        raise SourceError(
            "--pivot, --resample and --rate cannot be shared among workers, since a row needs "
            "readings that may lie in several parts; fit on one machine, or fit each device's "
            "files apart and merge"
        )

    def close(self) -> None:
        self._source.close()
