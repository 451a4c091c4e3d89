"""Which of a monitor's episodes and drifts are due a record."""

from __future__ import annotations

from dataclasses import dataclass, field

from stream_pca.jobs.records import Record, drift_record, episode_record
from stream_pca.monitor.report import Report
from stream_pca.monitor.watching import Monitor
from stream_pca.rows.arrays import State
from stream_pca_connectors.protocol import Locate


@dataclass
class EpisodeLog:
    """An episode gets a record when it opens, at each tick if it has grown, and at its end."""

    told: int | None = None
    """The ongoing episode's end, as its last record has it."""
    sources: dict[int, str] = field(default_factory=dict)
    """Of the rows in `monitor.unsettled`."""

    def news(
        self, monitor: Monitor, report: Report, locate: Locate
    ) -> tuple[list[Record], list[Record]]:
        """(of episodes, of drift), after a batch whose rows `locate` finds."""
        known, opened = self.sources, {episode.number for episode in report.opened}

        def source(row: int) -> str:
            return known[row] if row < report.first_row else locate(row - report.first_row)

        self.sources = {row: source(row) for row in monitor.unsettled}
        first = monitor.n_episodes - len(opened) + (self.told is None)
        episodes = [e for e in monitor.episodes_since(first) if not e.ongoing or e.number in opened]
        if episodes:
            self.told = episodes[-1].end if episodes[-1].ongoing else None
        return (
            [episode_record(e, source(e.start), source(e.end)) for e in episodes],
            [drift_record(drift, source(drift.row)) for drift in report.drifts],
        )

    def ending(self, monitor: Monitor) -> list[Record]:
        """After a `rebaseline`."""
        return self.news(monitor, Report(monitor.n_rows_seen, 0), str)[0]

    def growth(self, monitor: Monitor) -> list[Record]:
        """At a tick."""
        if self.told is None or monitor.unsettled[1] <= self.told:
            return []
        [episode] = monitor.episodes_since(monitor.n_episodes)
        self.told = episode.end
        return [episode_record(episode, self.sources[episode.start], self.sources[episode.end])]

    def state(self) -> State:
        return {"told": self.told, "sources": [*self.sources.items()]}

    @classmethod
    def from_state(cls, state: State) -> EpisodeLog:
        return cls(state.get("told"), dict(state.get("sources", ())))
