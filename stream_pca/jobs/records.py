"""The monitor's records as tables: of rows, of episodes and of drift."""

from __future__ import annotations

import html
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from xxhash import xxh3_128_hexdigest

from stream_pca.jobs.projecting import with_carried, with_key
from stream_pca.keyed.report import KeyedReport
from stream_pca.monitor.drift import Drift
from stream_pca.monitor.episodes import Episode, Label, name_of
from stream_pca.monitor.report import Report
from stream_pca.monitor.watching import Monitor
from stream_pca.rows.arrays import Floats, Indices, State
from stream_pca_connectors.cells import GapCodes
from stream_pca_connectors.protocol import Batch, Locate
from stream_pca_connectors.sinks.text import escaped
from stream_pca_connectors.tables.series import to_times
from stream_pca_connectors.wording import printable

Record = tuple[Any, ...]
"""Its key or None, and then its values in the order of its schema."""
_TIME = pl.Datetime("us", "UTC")
_VALUES = {"direction": pl.String, "seen": pl.Float64, "expected": pl.Float64}
_ROW: dict[str, Any] = {
    "source": pl.String,
    "row": pl.Int64,
    "score": pl.Float64,
    "limit": pl.Float64,
    "alarm": pl.Boolean,
    "episode": pl.Int64,
    "culprit": pl.String,
    **_VALUES,
    "time_utc": _TIME,
}
SCHEMAS: dict[str, dict[str, Any]] = {
    "rows": _ROW,
    "alarms": _ROW,
    "episodes": {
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
        **_VALUES,
        "start_time": _TIME,
        "end_time": _TIME,
        "explanation": pl.String,
    },
    "drift": {
        "drift": pl.Int64,
        "source": pl.String,
        "row": pl.Int64,
        "feature": pl.String,
        "size": pl.Float64,
        **_VALUES,
        "time_utc": _TIME,
        "explanation": pl.String,
    },
}
_IDENTITY = ("key", "episode", "drift", "source", "start", "start_time")


def clock_of(batch: Batch) -> Floats | None:
    """The rows' own times or, failing those, the first carried column of ISO dates."""
    if batch.times is not None:
        return batch.times if np.isfinite(batch.times).all() else None
    for cells in batch.carried.iter_columns() if batch.carried is not None else ():
        is_text = cells.dtype == pl.String and cells[:1].str.contains(r"^\d{4}-\d\d-\d\d").any()
        if is_text or cells.dtype in (pl.Date, pl.Datetime):
            times, odd = to_times(cells, ".", GapCodes())
            return times if odd is None and np.isfinite(times).all() else None
    return None


def row_records(batch: Batch, report: Report | KeyedReport, chosen: Indices) -> pl.DataFrame:
    """`chosen` includes every alarm."""
    alarms = report.alarms[chosen]

    def of_alarms(values: Any, kind: Any) -> pl.Series:
        empty = pl.repeat(None, len(chosen), dtype=kind, eager=True)
        return empty.scatter(np.flatnonzero(alarms), values) if alarms.any() else empty

    seen, expected = report.values
    directions = np.where(np.isnan(seen), "silent", np.where(seen > expected, "rose", "fell"))
    times = np.full(len(chosen), np.nan) if report.times is None else report.times[chosen]
    columns = (
        [*map(batch.locate, chosen.tolist())],
        report.row_numbers[chosen],
        report.scores[chosen],
        pl.Series(report.limits[chosen]).replace(np.inf, None),
        alarms,
        pl.Series(report.episode_numbers[chosen]).replace(0, None),
        of_alarms([*map(_cell, report.culprits)], pl.String),
        of_alarms(directions.tolist(), pl.String),
        of_alarms(seen, pl.Float64).fill_nan(None),
        of_alarms(expected, pl.Float64),
        pl.Series(np.rint(times * 1e6)).cast(pl.Int64, strict=False).cast(_TIME),
    )
    carried = batch.carried
    if carried is not None and carried.width and len(chosen) < len(batch):
        carried = carried[chosen]
    records = pl.DataFrame(dict(zip(_ROW, columns, strict=True)), _ROW)
    return with_carried(carried, with_key(None if batch.by is None else batch.by[chosen], records))


def episode_record(
    key: str | None, episode: Episode, source: str | None = None, last_source: str | None = None
) -> Record:
    first, *others = episode.findings
    return (
        *(key, episode.number, source, last_source),
        *(episode.start, episode.end, episode.peak, episode.ongoing),
        *(_cell(first.feature) or None, first.share),
        ", ".join(_cell(other.feature) for other in others) or None,
        *(first.direction, first.seen, first.expected),
        *(episode.start_time, episode.end_time, escaped(episode.explanation)),
    )


def drift_record(key: str | None, drift: Drift, source: str) -> Record:
    return (
        *(key, drift.number, source, drift.row, _cell(drift.feature), drift.size),
        *(drift.direction, drift.level, drift.began_at, drift.time, escaped(str(drift))),
    )


@dataclass
class Teller:
    """An episode gets a record when it opens, at each tick if it has grown, and at its end."""

    key: str | None
    told: int | None = None
    """The ongoing episode's end, as its last record has it."""
    sources: dict[int, str] = field(default_factory=dict)
    """Of the rows in `monitor.unsettled`."""

    def news(self, monitor: Monitor, report: Report, locate: Locate) -> list[Record]:
        """After a batch whose rows `locate` finds."""
        known, opened = self.sources, {episode.number for episode in report.opened}

        def source(row: int) -> str:
            return known[row] if row < report.first_row else locate(row - report.first_row)

        self.sources = {row: source(row) for row in monitor.unsettled}
        first = monitor.n_episodes - len(opened) + (self.told is None)
        episodes = [e for e in monitor.episodes_since(first) if not e.ongoing or e.number in opened]
        if episodes:
            self.told = episodes[-1].end if episodes[-1].ongoing else None
        return [episode_record(self.key, e, source(e.start), source(e.end)) for e in episodes]

    def growth(self, monitor: Monitor) -> list[Record]:
        """At a tick."""
        if self.told is None or monitor.unsettled[1] <= self.told:
            return []
        [episode] = monitor.episodes_since(monitor.n_episodes)
        self.told = episode.end
        return [self.record(episode)]

    def record(self, episode: Episode) -> Record:
        """Of the episode that was open after the last batch."""
        ends = self.sources.get(episode.start), self.sources.get(episode.end)
        return episode_record(self.key, episode, *ends)

    def state(self) -> State:
        return {"told": self.told, "sources": [*self.sources.items()]}

    @classmethod
    def from_state(cls, key: str | None, state: State) -> Teller:
        return cls(key, state.get("told"), dict(state.get("sources", ())))


def as_alerts(records: pl.DataFrame) -> pl.DataFrame:
    """Episodes or drift, with an `id` that is the same each time that one is sent, and a `text`."""
    ids, texts = [], []
    for record in records.iter_rows(named=True):
        marks = [str(record.get(name)) for name in _IDENTITY]
        state = {True: "Alarm", False: "Ended", None: "Drift"}[record.get("ongoing")]
        ids.append(f"{xxh3_128_hexdigest(repr(marks).encode())}-{state.lower()}")
        whose = f"{printable(record['key'])}: " if "key" in record else ""
        # Chat services take <...> for a link or a mention.
        texts.append(html.escape(f"{state}: {whose}{record['explanation']}", quote=False))
    return records.with_columns(
        id=pl.Series(ids, dtype=pl.String), text=pl.Series(texts, dtype=pl.String)
    )


def _cell(feature: Label) -> str:
    return escaped(name_of(feature))
