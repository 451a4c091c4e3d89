"""Monitoring a source's batches, and the records that come of it."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import polars as pl

from stream_pca.errors import OptionsChangedError, StreamPCAError
from stream_pca.history import changed_setting
from stream_pca.jobs.learning import Learning
from stream_pca.jobs.projecting import carrying, with_carried
from stream_pca.monitor.episodes import Episode, name_of
from stream_pca.monitor.report import Report
from stream_pca.monitor.trace import Trace
from stream_pca.monitor.watching import Monitor
from stream_pca.rows.arrays import Indices, State
from stream_pca_connectors.protocol import Batch, Sink
from stream_pca_connectors.selection import Demand

log = logging.getLogger("stream_pca")

ROW_RECORD: dict[str, Any] = {
    "source": pl.String,
    "row": pl.Int64,
    "score": pl.Float64,
    "limit": pl.Float64,
    "alarm": pl.Boolean,
    "episode": pl.Int64,
    "culprit": pl.String,
}
EPISODE_RECORD: dict[str, Any] = {
    "episode": pl.Int64,
    "source": pl.String,
    "last_source": pl.String,
    "start": pl.Int64,
    "end": pl.Int64,
    "peak": pl.Float64,
    "ongoing": pl.Boolean,
    "culprit": pl.String,
    "share": pl.Float64,
    "others": pl.String,
}


class Monitoring(Learning):
    """Writes a record for each of the "rows", the "alarms" or the "episodes", as `emit` says."""

    def __init__(
        self, monitor: Monitor, sink: Sink, output_format: str, emit: str, *, protective: bool
    ) -> None:
        super().__init__(monitor.pca, protective=protective and not monitor.options.frozen)
        self.monitor, self.trace = monitor, Trace()
        self.after_tick: Callable[[], None] | None = None
        self._sink, self._format, self._emit = sink, output_format, emit
        self.outputs = [sink]
        self._written = self._alarming = False
        self._span: list[str] = []  # where the ongoing episode began, and where it has reached
        self._untold = False  # whether it has grown since its last record

    def demand(self) -> Demand:
        demand = replace(super().demand(), ordered=True)
        if self.monitor.options.frozen:
            demand = replace(demand, needs=demand.known)
        return demand if self._emit == "episodes" else carrying(demand, self._format)

    def step(self, batch: Batch) -> None:
        monitor, batch = self.monitor, self._conformed(batch)
        was_warming = monitor.warming_up
        keywords = self._keywords(batch, learns=not monitor.options.frozen)
        report = monitor.update(batch.values, **keywords)
        self.trace.add(report)
        self._alarming = bool(report.alarms[-1])
        if was_warming and not monitor.warming_up:
            begins = report.first_row + int(np.isinf(report.limits).sum())
            log.info("the warm-up is over: alarms may come from row %s", f"{begins:,}")
        if self._emit == "episodes":
            self._write_episodes(batch, report)
        else:
            chosen = np.flatnonzero(report.alarms | (self._emit == "rows"))
            self._write_rows(batch, report, chosen)

    def _write(self, records: pl.DataFrame) -> None:
        self._sink.write(records)
        self._written = True

    def _write_rows(self, batch: Batch, report: Report, chosen: Indices) -> None:
        if not len(chosen):
            return
        alarms, limits = report.alarms[chosen], report.limits[chosen]
        culprits = pl.repeat(None, len(chosen), dtype=pl.String, eager=True)
        if alarms.any():
            culprits.scatter(np.flatnonzero(alarms), [*map(name_of, report.culprits)])
        columns = (
            [*map(batch.locate, chosen.tolist())],
            report.first_row + chosen,
            report.scores[chosen],
            pl.Series(limits).replace(np.inf, None),
            alarms,
            pl.Series(report.episode_numbers[chosen]).replace(0, None),
            culprits,
        )
        records = pl.DataFrame(dict(zip(ROW_RECORD, columns, strict=True)), ROW_RECORD)
        carried = batch.carried
        if carried is not None and carried.width and len(chosen) < len(batch):
            carried = carried[chosen]
        self._write(with_carried(carried, records))

    def _write_episodes(self, batch: Batch, report: Report) -> None:
        numbers = report.episode_numbers[report.alarms]
        first = numbers[0] if len(numbers) else self.monitor.n_episodes + 1
        if self._span and not report.alarms[0]:  # it ended with the last batch
            first -= 1
        ended, span = [], self._span
        self._span, self._untold = [], False
        for episode in self.monitor.episodes_since(int(first)):
            start, end = episode.start - report.first_row, episode.end - report.first_row
            places = [
                batch.locate(start) if start >= 0 else span[0] if span else "",
                batch.locate(end) if end >= 0 else span[1],
            ]
            if episode.ongoing:
                self._span, self._untold = places, True
            else:
                ended.append(_record(episode, places))
        if ended:
            self._write(pl.DataFrame(ended, EPISODE_RECORD, orient="row"))

    def flush(self) -> None:
        if self._untold:  # a fault that never ends must be heard of too
            [episode] = self.monitor.episodes_since(self.monitor.n_episodes)
            self._write(pl.DataFrame([_record(episode, self._span)], EPISODE_RECORD, orient="row"))
            self._untold = False
        if self.after_tick:
            self.after_tick()

    def finish(self) -> None:
        """With no records, a table still has its columns."""
        if not self._written:
            schema = EPISODE_RECORD if self._emit == "episodes" else ROW_RECORD
            self._write(pl.DataFrame(schema=schema))

    def progress(self) -> dict[str, Any]:
        monitor = self.monitor
        return {"rows": monitor.n_rows_seen, "alarms": monitor.n_alarms, "alarming": self._alarming}

    def state(self) -> State:
        own = {"monitor": self.monitor.state(), "trace": vars(self.trace), "span": self._span}
        return {**super().state(), "extra": {"job": own}}

    def restore(self, state: State) -> None:
        own = (state["extra"] or {}).get("job", {})
        if "monitor" not in own:
            raise StreamPCAError(
                "these snapshots are of a fit and not of a monitor; start from them with --from, "
                "and give --snapshots another folder"
            )
        if cause := changed_setting(own["monitor"]["options"], asdict(self.monitor.options)):
            raise OptionsChangedError(cause)
        super().restore(state)
        self.monitor = Monitor.from_state(self.pca, own["monitor"])
        self.trace, self._span = Trace(**own["trace"]), own["span"]


def _record(episode: Episode, places: list[str]) -> tuple[Any, ...]:
    (culprit, share), *others = episode.blame.items()
    return (
        episode.number,
        *places,
        episode.start,
        episode.end,
        episode.peak,
        episode.ongoing,
        name_of(culprit),
        share,
        ", ".join(name_of(other) for other, _ in others) or None,
    )
