"""A job's results at one moment, which any thread may read while the job goes on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count

from stream_pca.errors import NotFittedError
from stream_pca.estimator import StreamingPCA
from stream_pca.export import Result
from stream_pca.history import History
from stream_pca.keyed import results
from stream_pca.keyed.fleet import Keyed
from stream_pca.keyed.members import Member, model_of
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
    age: int
    judge: Judge | None = None
    episodes: Sequence[Episode] = ()
    drifts: Sequence[Drift] = ()
    trace: Trace | None = None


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

    @classmethod
    def of(cls, model: Member | Keyed, history: History, trace: Trace | None = None) -> View:
        if isinstance(model, Keyed):
            return cls(_of_keys(model), model.features, model.options, history, model.monitors)
        pca, result = model_of(model), None
        with suppress(NotFittedError):
            result = Result.of(pca)
        own = KeyView(result, history.age, trace=trace and replace(trace))
        if not isinstance(model, StreamingPCA):
            own = _watched(own, model, model.episodes)
        return cls({None: own}, pca.features, pca.options, history, model is not pca)

    @cached_property
    def ranking(self) -> list[results.Standing]:
        """The keys, the worst first."""
        keys = {key: own for key, own in self.keys.items() if key is not None}
        solved = {key: own.result for key, own in keys.items()}
        return results.ranking(solved, [own.episodes for own in keys.values()], self.features)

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


def _of_keys(fleet: Keyed) -> dict[str | None, KeyView]:
    heard, episodes = fleet.heard(), fleet.episodes
    views: dict[str | None, KeyView] = {}
    for key, (text, result) in zip(fleet, fleet.results(), strict=True):
        own = KeyView(result, heard[text][1])
        views[text] = _watched(own, fleet[key], episodes.get(key, ())) if fleet.monitors else own
    return views


def _watched(own: KeyView, monitor: Monitor, episodes: Sequence[Episode]) -> KeyView:
    judge = None
    with suppress(NotFittedError):
        judge = monitor.judge()
    return replace(own, judge=judge, episodes=episodes, drifts=monitor.drifts)
