"""Monitoring a source's batches, and writing the records that come of it."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from stream_pca.errors import StreamPCAError
from stream_pca.estimator import StreamingPCA
from stream_pca.export import results_of
from stream_pca.history import changed_setting
from stream_pca.jobs.learning import OTHER_WORK, Learning
from stream_pca.jobs.projecting import carrying
from stream_pca.jobs.protocol import saved_job
from stream_pca.jobs.records import (
    SCHEMAS,
    Record,
    Teller,
    as_alerts,
    clock_of,
    drift_record,
    episode_record,
    row_records,
)
from stream_pca.jobs.view import KeyView
from stream_pca.keyed.fleet import Keyed
from stream_pca.keyed.report import KeyedReport, Part
from stream_pca.keyed.roster import text_of
from stream_pca.monitor.report import Report
from stream_pca.monitor.trace import Trace
from stream_pca.monitor.watching import Monitor
from stream_pca.rows.arrays import State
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

    def write(self, records: pl.DataFrame, origin: Batch | None = None) -> None:
        self.sink.write(as_alerts(records) if self.format == WEBHOOK else records, origin)
        self.written = True


class Recording(Learning):
    """Writes the records of the monitors of many keys, or of one monitor, whose key is None."""

    complete, monitors = False, True

    def __init__(
        self, watcher: Monitor | Keyed, outputs: Sequence[Output], *, protective: bool = False
    ) -> None:
        template = watcher.template if isinstance(watcher, Keyed) else watcher
        assert isinstance(template, Monitor)
        pca = watcher if isinstance(watcher, Keyed) else watcher.pca
        super().__init__(pca, protective=protective and not template.options.frozen)
        self.watcher, self._options, self._outputs = watcher, template.options, outputs
        self.outputs = [output.sink for output in outputs]
        self._tellers: dict[str | None, Teller] = {}  # of the keys with an episode, or its start
        self._score: dict[str, Any] = {}
        """What `Progress` has of the latest batch."""
        self.trace = Trace()
        """Of one monitor only."""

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

    def _monitor(self, key: str | None) -> Monitor:
        return self.watcher[key] if isinstance(self.watcher, Keyed) else self.watcher

    def _tell(self, batch: Batch, report: Report | KeyedReport, parts: Sequence[Part]) -> None:
        for output in self._outputs:
            if output.emit in ("rows", "alarms"):
                chosen = np.flatnonzero(report.alarms | (output.emit == "rows"))
                if len(chosen):
                    output.write(row_records(batch, report, chosen), batch[chosen])
        episodes, drifts = [], []
        for part in parts:
            key, own, locate = text_of(part.key), part.report, partial(part.locate, batch)
            drifts += [drift_record(key, d, locate(d.row - own.first_row)) for d in own.drifts]
            if key in self._tellers or own.alarms.any():
                teller = self._tellers.setdefault(key, Teller(key))
                episodes += teller.news(part.monitor, own, locate)
        self._tellers = {key: teller for key, teller in self._tellers.items() if teller.sources}
        self._write("episodes", episodes)
        self._write("drift", drifts)

    def _table(self, emit: str, records: Sequence[Record]) -> pl.DataFrame:
        table = pl.DataFrame(records, {"key": pl.String, **SCHEMAS[emit]}, orient="row")
        return table if isinstance(self.pca, Keyed) else table.drop("key")

    def _write(self, emit: str, records: Sequence[Record], *, news: bool = True) -> None:
        """Someone is told of each record to a webhook, and so not of how an episode grows."""
        for output in self._outputs:
            if records and output.emit == emit and (news or output.format != WEBHOOK):
                output.write(table := self._table(emit, records))
                if emit == "episodes" and table["ongoing"].any():
                    output.sink.flush()

    def flush(self) -> None:
        tellers = self._tellers.items()
        grown = [record for key, own in tellers for record in own.growth(self._monitor(key))]
        self._write("episodes", grown, news=False)

    def _rebaseline(self, key: str | None) -> list[Record]:
        """Returns the record of the episode that this ends, if any."""
        (monitor := self._monitor(key)).rebaseline()
        teller, self._score = self._tellers.pop(key, Teller(key)), {"score": None}
        return teller.news(monitor, Report(monitor.n_rows_seen, 0), str)

    def finish(self) -> None:
        """With no records, a table still has its columns."""
        for output in self._outputs:
            if not output.written:
                output.write(self._table(output.emit, []))

    def _changed(self, saved: Mapping[str, Any]) -> bool:
        if cause := changed_setting(saved, asdict(self._options)):
            log.info("going on with the new options: %s", cause)
        return bool(cause)


class Monitoring(Recording):
    pca: StreamingPCA
    watcher: Monitor

    def step(self, batch: Batch) -> None:
        monitor, batch = self.watcher, self._conformed(batch)
        was_warming, learns = monitor.warming_up, not monitor.options.frozen
        report = monitor.update(batch.values, **self._keywords(batch))
        self.trace.add(report)
        self._score = {"alarming": bool(report.alarms[-1]), "score": float(report.scores[-1])}
        self._note_age(batch, skips=learns and self.pca.options.missing == "skip")
        if was_warming and not monitor.warming_up:
            begins = report.first_row + int(np.isinf(report.limits).sum())
            log.info("the warm-up is over: alarms may come from row %s", f"{begins:,}")
        self._tell(batch, report, [Part(None, monitor, np.arange(len(batch)), report)])
        for drift in report.drifts:
            log.info("drift, by row %s: %s", f"{drift.row:,}", escaped(str(drift)))

    def accept(self, key: str | None) -> None:
        if key is not None:
            raise KeyError(key)
        self._age = 0
        self._write("episodes", self._rebaseline(key))

    def progress(self) -> dict[str, Any]:
        monitor = self.watcher
        return super().progress() | {
            "rows": monitor.n_rows_seen,
            "alarms": monitor.n_alarms,
            "alarming": False,
            "limit": None if monitor.warming_up else monitor.limit,
            "warming_up": int(monitor.warming_up),
            **self._score,
        }

    def _key_views(self) -> dict[str | None, KeyView]:
        own = KeyView.of(results_of(self.pca)[None], self.watcher, self.watcher.episodes)
        return {None: replace(own, trace=replace(self.trace))}

    def state(self) -> State:
        teller = self._tellers.get(None, Teller(None))
        own = {"monitor": self.watcher.state(), "trace": vars(self.trace), **teller.state()}
        return {**super().state(), "extra": {"job": own}}

    def restore(self, state: State) -> None:
        if "monitor" not in (own := saved_job(state)):
            raise StreamPCAError(OTHER_WORK)
        super().restore(state)
        self.watcher = Monitor.from_state(self.pca, own["monitor"])
        if self._changed(own["monitor"]["options"]):
            self.watcher = self.watcher.with_options(**asdict(self._options))
            self.pca = self.watcher.pca
        self.trace, self._tellers = Trace(**own["trace"]), {None: Teller.from_state(None, own)}


class KeyedMonitoring(Recording):
    pca: Keyed

    def step(self, batch: Batch) -> None:
        batch = self._conformed(batch)
        report = self.pca.update(batch.values, **self._keywords(batch))
        top = (report.scores / report.limits).argmax()
        score, limit = float(report.scores[top]), float(report.limits[top])
        self._score = {"score": score, "limit": limit if limit < np.inf else None}
        self._tell(batch, report, report.parts)
        records = [
            episode_record(text_of(key), episode, None, batch.locate(row))
            for row, key, episode in report.silences
        ]
        for key, episode in report.retired:
            teller = self._tellers[text_of(key)] if episode.number else Teller(text_of(key))
            records.append(teller.record(episode))
        self._tellers = {key: teller for key, teller in self._tellers.items() if key in self.pca}
        self._write("episodes", records)

    def accept(self, key: str | None) -> None:
        ended = []
        for each in self.pca.heard() if key is None else [key]:
            ended += self._rebaseline(each)
            if silence := self.pca.excuse(each):
                ended.append(episode_record(each, silence))
        self._write("episodes", ended)

    def progress(self) -> dict[str, Any]:
        fleet = self.pca
        return super().progress() | {
            "rows": fleet.n_rows_seen_ + fleet.n_skipped_rows_,
            "alarms": fleet.n_alarms,
            "keys_in_alarm": sum(teller.told is not None for teller in self._tellers.values()),
            "silent_keys": fleet.n_silent,
            "limit": None,
            "warming_up": fleet.n_warming_up,
            **self._score,
        }

    def _key_views(self) -> dict[str | None, KeyView]:
        fleet, episodes = self.pca, self.pca.episodes
        return {
            text: KeyView.of(result, fleet[key], episodes.get(key, ()))
            for key, (text, result) in zip(fleet, fleet.results(), strict=True)
        }

    def state(self) -> State:
        tellers = [[key, teller.state()] for key, teller in self._tellers.items()]
        return {**super().state(), "extra": {"job": {"tellers": tellers}}}

    def restore(self, state: State) -> None:
        super().restore(state)
        fleet, options = self.pca, asdict(self._options)
        if self._changed(asdict(fleet.template.options)):
            fleet.replace_with(fleet.converted(lambda monitor: monitor.with_options(**options)))
        saved = saved_job(state).get("tellers", ())
        self._tellers = {key: Teller.from_state(key, own) for key, own in saved}
