"""A job's results at one moment, which any thread may read while the job goes on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

from stream_pca.errors import NotFittedError
from stream_pca.export import Result
from stream_pca.history import History
from stream_pca.keyed.ranking import Standing, ranking
from stream_pca.monitor.drift import Drift
from stream_pca.monitor.episodes import Episode
from stream_pca.monitor.judge import Judge
from stream_pca.monitor.trace import Trace
from stream_pca.monitor.watching import Monitor
from stream_pca.options import Options
from stream_pca.rows.features import Features


@dataclass(frozen=True)
class KeyView:
    """Of one key's model or monitor. With too few rows, it has no result and no judge."""

    result: Result | None
    judge: Judge | None = None
    episodes: Sequence[Episode] = ()
    drifts: Sequence[Drift] = ()
    trace: Trace | None = None

    @classmethod
    def of(cls, result: Result | None, monitor: Monitor, episodes: Sequence[Episode]) -> KeyView:
        judge = None
        with suppress(NotFittedError):
            judge = monitor.judge()
        return cls(result, judge, episodes, monitor.drifts)


@dataclass(frozen=True)
class View:
    keys: Mapping[str | None, KeyView]
    """A model with no keys is under None."""
    features: Features | None
    options: Options
    history: History
    monitors: bool
    number: int = field(default_factory=count().__next__)

    @property
    def keyed(self) -> bool:
        return None not in self.keys

    @cached_property
    def ranking(self) -> list[Standing]:
        """The keys, the worst first."""
        keys = {key: own for key, own in self.keys.items() if key is not None}
        solved = {key: own.result for key, own in keys.items()}
        return ranking(solved, [own.episodes for own in keys.values()], self.features)

    @cached_property
    def ongoing(self) -> list[Episode]:
        return [
            episode for own in self.keys.values() for episode in own.episodes if episode.ongoing
        ]

    @cached_property
    def episodes(self) -> list[tuple[str | None, Episode]]:
        """Of all keys: those that are going on, and then the latest."""

        def recency(pair: tuple[str | None, Episode]) -> tuple[bool, float, int]:
            episode = pair[1]
            time = episode.start_time.timestamp() if episode.start_time else 0
            return episode.ongoing, time, episode.start

        pairs = ((key, episode) for key, own in self.keys.items() for episode in own.episodes)
        return sorted(pairs, key=recency, reverse=True)
