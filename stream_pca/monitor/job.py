"""Monitoring a source's batches, and the records that come of it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from stream_pca.errors import StreamPCAError
from stream_pca.monitor.episodes import Episode, Label
from stream_pca.monitor.report import Report
from stream_pca.monitor.trace import Trace
from stream_pca.monitor.watching import Monitor
from stream_pca.rows.arrays import Indices
from stream_pca.service.history import changed_setting
from stream_pca.service.job import Job
from stream_pca.service.projecting import beside
from stream_pca_connectors.protocol import Batch, Sink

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


def name_of(feature: Label) -> str:
    return f"x{feature}" if isinstance(feature, int) else feature


class Monitoring(Job):
    """Writes a record for each of the "rows", the "alarms" or the "episodes", as `emit` says.

    Records are durable before the snapshot that covers their rows, so a restart loses none, and
    writes again those since the last snapshot.
    """

    def __init__(self, monitor: Monitor, sink: Sink, emit: str, *, protective: bool) -> None:
        super().__init__(monitor.pca, protective=protective and not monitor.options.frozen)
        self.monitor, self.trace, self.ordered = monitor, Trace(), True
        self.after_tick: Callable[[], None] | None = None
        self._sink, self._emit = sink, emit
        self._written = self._alarming = False
        self._span: list[str] = []  # where the ongoing episode began, and where it has reached
        self._untold = False  # whether it has grown since its last record

    def step(self, batch: Batch) -> None:
        monitor = self.monitor
        was_warming = monitor.warming_up
        report = monitor.update(
            batch.values,
            sample_weight=batch.weights,
            times=None if monitor.options.frozen else self.times(batch),
            columns=batch.columns,
        )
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
        self._write(beside(carried, records))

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
        self._sink.flush()
        if self.after_tick:
            self.after_tick()

    def finish(self) -> None:
        """With no records, a table still has its columns."""
        if not self._written:
            schema = EPISODE_RECORD if self._emit == "episodes" else ROW_RECORD
            self._write(pl.DataFrame(schema=schema))

    def counts(self) -> tuple[int, int]:
        return self.monitor.n_rows_seen, 0

    def watched(self) -> dict[str, Any]:
        return {"alarms": self.monitor.n_alarms, "alarming": self._alarming}

    def state(self) -> dict[str, Any]:
        return {"monitor": self.monitor.state(), "trace": vars(self.trace), "span": self._span}

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        if "monitor" not in state:
            raise StreamPCAError(
                "these snapshots are of a fit and not of a monitor; start from them with --from, "
                "and give --snapshots another folder"
            )
        if cause := changed_setting(state["monitor"]["options"], asdict(self.monitor.options)):
            raise StreamPCAError(
                f"cannot resume, since {cause}. Give the same options, or use another folder"
            )
        self.monitor = Monitor.from_state(self.pca, state["monitor"])
        self.trace, self._span = Trace(**state["trace"]), state["span"]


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
