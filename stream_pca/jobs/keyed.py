"""Monitoring and projecting with a model for each key. Learning is the same job as for one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from stream_pca import snapshot
from stream_pca.basis.basis import Basis
from stream_pca.errors import StreamPCAError
from stream_pca.jobs.episodes import EpisodeLog
from stream_pca.jobs.monitoring import Output, Recording
from stream_pca.jobs.projecting import Projection, check_resumable
from stream_pca.jobs.protocol import Job
from stream_pca.jobs.records import Record, episode_record
from stream_pca.jobs.scoring import require_width
from stream_pca.keyed.fleet import Keyed
from stream_pca.keyed.report import Part
from stream_pca.keyed.roster import text_of
from stream_pca.monitor.watching import Monitor
from stream_pca.rows.arrays import State
from stream_pca_connectors.protocol import Batch
from stream_pca_connectors.selection import Demand


class KeyedMonitoring(Recording):
    pca: Keyed

    def __init__(
        self, fleet: Keyed, outputs: Sequence[Output], *, protective: bool = False
    ) -> None:
        assert isinstance(fleet.template, Monitor)
        super().__init__(fleet, fleet.template.options, outputs, protective=protective)
        self._logs: dict[str, EpisodeLog] = {}  # of the keys with an episode, or the start of one
        self._highest: dict[str, float | None] = {}

    def step(self, batch: Batch) -> None:
        fleet, batch = self.pca, self._conformed(batch)
        report = fleet.update(batch.values, **self._keywords(batch))
        top = (report.scores / report.limits).argmax()
        score, limit = float(report.scores[top]), float(report.limits[top])
        self._highest = {"score": score, "limit": limit if limit < np.inf else None}
        self._write_rows(batch, report)
        episodes: list[tuple[str, Record]] = []
        drifts: list[tuple[str, Record]] = []
        for part in report.parts:
            key, own = str(text_of(part.key)), part.report
            if key in self._logs or own.drifts or own.alarms.any():
                log = self._logs.setdefault(key, EpisodeLog())
                told = log.news(part.monitor, own, partial(_locate, batch, part))
                episodes += ((key, record) for record in told[0])
                drifts += ((key, record) for record in told[1])
        for row, key, episode in report.silences:
            episodes.append((str(text_of(key)), episode_record(episode, None, batch.locate(row))))
        for key, episode in report.retired:
            key = str(text_of(key))
            sources = self._logs[key].sources if episode.number else {}
            ends = sources.get(episode.start), sources.get(episode.end)
            episodes.append((key, episode_record(episode, *ends)))
        self._logs = {key: log for key, log in self._logs.items() if log.sources and key in fleet}
        self._write_keyed("episodes", episodes)
        self._write_keyed("drift", drifts)

    def _write_keyed(self, emit: str, pairs: list[tuple[str, Record]], news: bool = True) -> None:
        self._write(emit, [record for _, record in pairs], [key for key, _ in pairs], news=news)

    def flush(self) -> None:
        logs = self._logs.items()
        grown = ((key, t.growth(self.pca[key])) for key, t in logs if t.told is not None)
        self._write_keyed("episodes", [(key, r) for key, own in grown for r in own], news=False)

    def accept(self, key: str | None) -> None:
        ended: list[tuple[str, Record]] = []
        for each in self.pca.heard() if key is None else [key]:
            (monitor := self.pca[each]).rebaseline()
            if log := self._logs.pop(each, None):
                ended += ((each, record) for record in log.ending(monitor))
            if silence := self.pca.excuse(each):
                ended.append((each, episode_record(silence, None, None)))
        self._highest = {"score": None, "limit": None}
        self._write_keyed("episodes", ended)

    def progress(self) -> dict[str, Any]:
        fleet = self.pca
        faulty = sum(log.told is not None for log in self._logs.values())
        own = {"alarms": fleet.n_alarms, "keys_in_alarm": faulty, "silent_keys": fleet.n_silent}
        own["rows"] = fleet.n_rows_seen_ + fleet.n_skipped_rows_
        return super().progress() | own | self._highest | {"warming_up": fleet.n_warming_up}

    def state(self) -> State:
        logs = [[key, log.state()] for key, log in self._logs.items()]
        return {**super().state(), "extra": {"job": {"tellers": logs}}}

    def restore(self, state: State) -> None:
        super().restore(state)
        fleet, options = self.pca, asdict(self._options)
        assert isinstance(fleet.template, Monitor)
        if self._changed(asdict(fleet.template.options)):
            fleet.replace_with(fleet.converted(lambda monitor: monitor.with_options(**options)))
        saved = (state["extra"] or {}).get("job", {}).get("tellers", ())
        self._logs = {key: EpisodeLog.from_state(log) for key, log in saved}


def _locate(batch: Batch, part: Part, row: int) -> str:
    return batch.locate(part.place(row))


class KeyedProjection(Projection):
    """The rows of a key that has no result get NaN."""

    KEYED = True

    @staticmethod
    def _basis_of(model: Keyed) -> Basis:
        """The one with the most components, which names the columns for all."""
        if not (bases := model.bases.values()):
            raise StreamPCAError("no key of the model has rows enough for a result")
        return max(bases, key=lambda basis: len(basis.components))

    def demand(self) -> Demand:
        return replace(super().demand(), needs=self._model.features.names or ())

    def _results(self, batch: Batch) -> Any:
        fleet, width = self._model, len(self._names())
        rows = self._conformer.conform(batch, fleet.features)
        require_width(rows, fleet.features.width)
        found = fleet.transform(rows.values, keys=rows.by, columns=rows.columns, strict=False)
        scores = np.repeat(0 * found[:, :1], width, axis=1)
        scores[:, : found.shape[1]] = found[:, :width]
        return scores

    @cached_property
    def _packed(self) -> bytes:
        return snapshot.packed(self._model.state())

    def state(self) -> State:
        own = {"rows": self._rows, "incomplete": self._incomplete, "keyed": self._packed}
        return {"extra": {"job": own}}

    def restore(self, state: State) -> None:
        own = (state["extra"] or {}).get("job", {})
        if "keyed" not in own:
            raise StreamPCAError("it is not of transform --by; give --snapshots another folder")
        saved = Keyed.from_state(snapshot.unpacked(own["keyed"]))
        if own["keyed"] != self._packed:
            check_resumable(saved.options, self._newest)
        self._packed = own["keyed"]
        self._go_on(saved, own)


class OneKey(Job):
    """Hands another job the rows of one key alone."""

    def __init__(self, job: Job, key: str) -> None:
        self._job, self._key = job, text_of(key) or ""

    def demand(self) -> Demand:
        return self._job.demand()

    def step(self, batch: Batch) -> None:
        if batch.by is not None:
            batch = replace(batch[batch.by.rows_of(self._key)], by=None)
        if len(batch):
            self._job.step(batch)

    def progress(self) -> dict[str, Any]:
        return self._job.progress()
