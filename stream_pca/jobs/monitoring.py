"""Monitoring a source's batches, and writing the records that come of it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from stream_pca.errors import StreamPCAError
from stream_pca.history import changed_setting
from stream_pca.jobs.learning import Learning
from stream_pca.jobs.projecting import carrying
from stream_pca.jobs.protocol import Job
from stream_pca.jobs.records import SCHEMAS, clock_of, drift_records, episode_records, row_records
from stream_pca.monitor.report import Report
from stream_pca.monitor.trace import Trace
from stream_pca.monitor.watching import Monitor
from stream_pca.rows.arrays import Floats, State, to_numpy
from stream_pca.rows.features import Features
from stream_pca.rows.screening import count_gaps
from stream_pca_connectors.protocol import Batch, Sink
from stream_pca_connectors.selection import Demand
from stream_pca_connectors.sinks.text import escaped

log = logging.getLogger("stream_pca")


@dataclass
class Output:
    emit: str
    """A key of `SCHEMAS`."""
    sink: Sink
    format: str
    written: bool = False

    def write(self, records: pl.DataFrame, origin: Batch | None = None) -> None:
        self.sink.write(records, origin)
        self.written = True


class Monitoring(Learning):
    """An episode gets a record when it opens, at each tick if it has grown, and at its end."""

    complete = False

    def __init__(self, monitor: Monitor, outputs: Sequence[Output], *, protective: bool) -> None:
        super().__init__(monitor.pca, protective=protective and not monitor.options.frozen)
        self.monitor, self.trace = monitor, Trace()
        self.after_tick: Callable[[], None] | None = None
        self._outputs, self.outputs = outputs, [output.sink for output in outputs]
        self._alarming = False
        self._sources: dict[int, str] = {}  # of the rows in `monitor.unsettled`
        self._told: int | None = None  # the ongoing episode's end, as its last record has it

    def demand(self) -> Demand:
        demand = replace(super().demand(), ordered=True)
        if self.monitor.options.frozen:
            demand = replace(demand, needs=demand.known)
        # Carried columns go into row records, and may tell the time for the others.
        formats = [output.format for output in self._outputs if output.emit in ("rows", "alarms")]
        return carrying(demand, min(formats, key=("csv", "tsv").__contains__, default="csv"))

    def step(self, batch: Batch) -> None:
        monitor, batch = self.monitor, self._conformed(batch)
        was_warming, learns = monitor.warming_up, not monitor.options.frozen
        keywords, untold = self._keywords(batch, learns=learns), monitor.n_episodes + 1
        if keywords["times"] is None:
            keywords["times"] = clock_of(batch)
        report = monitor.update(batch.values, **keywords)
        self.trace.add(report)
        self._alarming = bool(report.alarms[-1])
        if learns and self.pca.options.missing == "skip" and count_gaps(batch[-1:].values)[0][0]:
            self._grow_older(batch)
        else:
            self._age = 0
        if was_warming and not monitor.warming_up:
            begins = report.first_row + int(np.isinf(report.limits).sum())
            log.info("the warm-up is over: alarms may come from row %s", f"{begins:,}")
        for output in self._outputs:
            if output.emit in ("rows", "alarms"):
                chosen = np.flatnonzero(report.alarms | (output.emit == "rows"))
                if len(chosen):
                    output.write(row_records(batch, report, chosen), batch[chosen])
        self._tell(batch, report, untold - (self._told is not None))

    def _tell(self, batch: Batch, report: Report, first: int) -> None:
        """Of the episodes from this one on, and of any drift."""
        known, opened = self._sources, {episode.number for episode in report.opened}

        def locate(row: int) -> str:
            return known[row] if row < report.first_row else batch.locate(row - report.first_row)

        self._sources = {row: locate(row) for row in self.monitor.unsettled}
        episodes = self.monitor.episodes_since(first)
        if news := [e for e in episodes if not e.ongoing or e.number in opened]:
            self._told = news[-1].end if news[-1].ongoing else None
            self._write("episodes", episode_records(news, locate), urgent=news[-1].ongoing)
        for drift in report.drifts:
            log.info("drift, by row %s: %s", f"{drift.row:,}", escaped(str(drift)))
        if report.drifts:
            self._write("drift", drift_records(report.drifts, locate))

    def _write(self, emit: str, records: pl.DataFrame, *, urgent: bool = False) -> None:
        for output in self._outputs:
            if output.emit == emit:
                output.write(records)
                if urgent:
                    output.sink.flush()

    def flush(self) -> None:
        if self._told is not None:
            [episode] = self.monitor.episodes_since(self.monitor.n_episodes)
            if episode.end > self._told:
                self._write("episodes", episode_records([episode], self._sources.__getitem__))
                self._told = episode.end
        if self.after_tick:
            self.after_tick()

    def finish(self) -> None:
        """With no records, a table still has its columns."""
        for output in self._outputs:
            if not output.written:
                output.write(pl.DataFrame(schema=SCHEMAS[output.emit]))

    def progress(self) -> dict[str, Any]:
        monitor = self.monitor
        own = {"rows": monitor.n_rows_seen, "alarms": monitor.n_alarms, "alarming": self._alarming}
        return super().progress() | own

    def state(self) -> State:
        own = {"monitor": self.monitor.state(), "trace": vars(self.trace), "told": self._told}
        return {**super().state(), "extra": {"job": own | {"sources": [*self._sources.items()]}}}

    def restore(self, state: State) -> None:
        own, options = (state["extra"] or {}).get("job", {}), asdict(self.monitor.options)
        if "monitor" not in own:
            raise StreamPCAError(
                "these snapshots are of a fit and not of a monitor; start from them with --from, "
                "and give --snapshots another folder"
            )
        super().restore(state)
        self.monitor = Monitor.from_state(self.pca, own["monitor"])
        if cause := changed_setting(own["monitor"]["options"], options):
            log.info("going on with the new options: %s", cause)
            self.monitor = self.monitor.with_options(**options)
            self.pca = self.monitor.pca
        self.trace, self._told = Trace(**own["trace"]), own.get("told")
        self._sources = dict(own.get("sources", ()))


class Excerpting(Job):
    """Keeps a range of a source's rows, counted as a monitor counts them, and their times."""

    def __init__(self, features: Features, rows: range) -> None:
        self._features, self._wanted, self._rows = features, rows, 0
        self._values = [np.empty((0, features.width))]
        self._times: list[Floats] | None = [np.empty(0)]

    def demand(self) -> Demand:
        names = self._features.names or ()
        return Demand(needs=names, known=names, ordered=True, carry=True)

    def step(self, batch: Batch) -> None:
        first, self._rows = self._rows, self._rows + len(batch)
        if len(
            part := batch[max(0, self._wanted.start - first) : max(0, self._wanted.stop - first)]
        ):
            rows = (
                part.values
                if part.columns is None
                else self._features.take(part.values, part.columns)
            )
            self._values.append(to_numpy(rows, copy=True))
            times = clock_of(part)
            self._times = None if times is None or self._times is None else [*self._times, times]

    def progress(self) -> dict[str, Any]:
        return {"rows": self._rows}

    def excerpt(self) -> tuple[Floats, Floats | None]:
        return np.concatenate(self._values), np.concatenate(self._times) if self._times else None
