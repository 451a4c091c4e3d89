"""Monitoring a source's batches, and writing the records that come of it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from stream_pca.errors import StreamPCAError
from stream_pca.estimator import StreamingPCA
from stream_pca.history import History, changed_setting
from stream_pca.jobs.episodes import EpisodeLog
from stream_pca.jobs.learning import OTHER_WORK, Learning
from stream_pca.jobs.projecting import carrying, with_key
from stream_pca.jobs.protocol import Job
from stream_pca.jobs.records import SCHEMAS, Record, as_alerts, clock_of, row_records
from stream_pca.jobs.view import View
from stream_pca.keyed.fleet import Model
from stream_pca.keyed.report import KeyedReport
from stream_pca.monitor.options import MonitorOptions
from stream_pca.monitor.report import Report
from stream_pca.monitor.trace import Trace
from stream_pca.monitor.watching import Monitor
from stream_pca.rows.arrays import Floats, State, to_numpy
from stream_pca.rows.features import Features
from stream_pca_connectors.opening import WEBHOOK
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

    @property
    def alerts(self) -> bool:
        """Whether someone is told of each record, and so not of how an episode grows."""
        return self.format == WEBHOOK

    def write(self, records: pl.DataFrame, origin: Batch | None = None) -> None:
        self.sink.write(as_alerts(records) if self.alerts else records, origin)
        self.written = True


class Recording(Learning):
    """What one monitor and those of many keys have in common: writing their records."""

    complete, monitors = False, True

    def __init__(
        self, pca: Model, options: MonitorOptions, outputs: Sequence[Output], *, protective: bool
    ) -> None:
        super().__init__(pca, protective=protective and not options.frozen)
        self._options, self._outputs = options, outputs
        self.outputs = [output.sink for output in outputs]

    def demand(self) -> Demand:
        demand = replace(super().demand(), ordered=True)
        if self._options.frozen:
            demand = replace(demand, needs=demand.known)
        # Carried columns go into row records, and may tell the time for the others.
        formats = [output.format for output in self._outputs if output.emit in ("rows", "alarms")]
        return carrying(demand, min(formats, key=("csv", "tsv").__contains__, default="csv"))

    def _keywords(self, batch: Batch, *, learns: bool = True) -> dict[str, Any]:
        keywords = super()._keywords(batch, learns=not self._options.frozen)
        return keywords if keywords["times"] is not None else keywords | {"times": clock_of(batch)}

    def _write_rows(self, batch: Batch, report: Report | KeyedReport) -> None:
        for output in self._outputs:
            if output.emit in ("rows", "alarms"):
                chosen = np.flatnonzero(report.alarms | (output.emit == "rows"))
                if len(chosen):
                    output.write(row_records(batch, report, chosen), batch[chosen])

    def _write(
        self, emit: str, records: list[Record], keys: list[str] | None = None, *, news: bool = True
    ) -> None:
        for output in self._outputs:
            if records and output.emit == emit and (news or not output.alerts):
                table = pl.DataFrame(records, SCHEMAS[emit], orient="row")
                output.write(with_key(keys, table))
                if emit == "episodes" and table["ongoing"].any():
                    output.sink.flush()

    def finish(self) -> None:
        """With no records, a table still has its columns."""
        keys = None if isinstance(self.pca, StreamingPCA) else ()
        for output in self._outputs:
            if not output.written:
                output.write(with_key(keys, pl.DataFrame(schema=SCHEMAS[output.emit])))

    def _changed(self, saved: Mapping[str, Any]) -> bool:
        if cause := changed_setting(saved, asdict(self._options)):
            log.info("going on with the new options: %s", cause)
        return bool(cause)


class Monitoring(Recording):
    pca: StreamingPCA

    def __init__(
        self, monitor: Monitor, outputs: Sequence[Output], *, protective: bool = False
    ) -> None:
        super().__init__(monitor.pca, monitor.options, outputs, protective=protective)
        self.monitor, self.trace = monitor, Trace()
        self.after_tick: Callable[[], None] | None = None
        self._alarming, self._episodes = False, EpisodeLog()
        self._score: float | None = None

    def step(self, batch: Batch) -> None:
        monitor, batch = self.monitor, self._conformed(batch)
        was_warming, learns = monitor.warming_up, not monitor.options.frozen
        report = monitor.update(batch.values, **self._keywords(batch))
        self.trace.add(report)
        self._alarming, self._score = bool(report.alarms[-1]), float(report.scores[-1])
        self._note_age(batch, skips=learns and self.pca.options.missing == "skip")
        if was_warming and not monitor.warming_up:
            begins = report.first_row + int(np.isinf(report.limits).sum())
            log.info("the warm-up is over: alarms may come from row %s", f"{begins:,}")
        self._write_rows(batch, report)
        episodes, drifts = self._episodes.news(monitor, report, batch.locate)
        self._write("episodes", episodes)
        self._write("drift", drifts)
        for drift in report.drifts:
            log.info("drift, by row %s: %s", f"{drift.row:,}", escaped(str(drift)))

    def flush(self) -> None:
        self._write("episodes", self._episodes.growth(self.monitor), news=False)
        if self.after_tick:
            self.after_tick()

    def progress(self) -> dict[str, Any]:
        monitor = self.monitor
        return super().progress() | {
            "rows": monitor.n_rows_seen,
            "alarms": monitor.n_alarms,
            "alarming": self._alarming,
            "score": self._score,
            "limit": None if monitor.warming_up else monitor.limit,
            "warming_up": int(monitor.warming_up),
        }

    def view(self, history: History) -> View:
        return View.of(self.monitor, history, self.trace)

    def accept(self, key: str | None) -> None:
        if key is not None:
            raise KeyError(key)
        self.monitor.rebaseline()
        self._alarming, self._score, self._age = False, None, 0
        self._write("episodes", self._episodes.ending(self.monitor))

    def state(self) -> State:
        own = {"monitor": self.monitor.state(), "trace": vars(self.trace), **self._episodes.state()}
        return {**super().state(), "extra": {"job": own}}

    def restore(self, state: State) -> None:
        own = (state["extra"] or {}).get("job", {})
        if "monitor" not in own:
            raise StreamPCAError(OTHER_WORK)
        super().restore(state)
        self.monitor = Monitor.from_state(self.pca, own["monitor"])
        if self._changed(own["monitor"]["options"]):
            self.monitor = self.monitor.with_options(**asdict(self._options))
            self.pca = self.monitor.pca
        self.trace, self._episodes = Trace(**own["trace"]), EpisodeLog.from_state(own)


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
        part = batch[max(0, self._wanted.start - first) : max(0, self._wanted.stop - first)]
        if len(part):
            rows = self._features.take(part.values, part.columns) if part.columns else part.values
            self._values.append(to_numpy(rows, copy=True))
            times = clock_of(part)
            self._times = None if times is None or self._times is None else [*self._times, times]

    def progress(self) -> dict[str, Any]:
        return {"rows": self._rows}

    def excerpt(self) -> tuple[Floats, Floats | None]:
        return np.concatenate(self._values), np.concatenate(self._times) if self._times else None
