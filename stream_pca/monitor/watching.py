"""`Monitor`: scores each row before it is learned, and raises alarms."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from stream_pca.basis.solving import too_few_rows
from stream_pca.errors import NotFittedError, OptionError, SnapshotError
from stream_pca.estimator import StreamingPCA, load_with_extra
from stream_pca.monitor import saving
from stream_pca.monitor.baseline import Baseline
from stream_pca.monitor.drift import Drift, Drifts
from stream_pca.monitor.episode_log import EpisodeLog
from stream_pca.monitor.episodes import Episode
from stream_pca.monitor.intake import as_scored, checked, rows_at_once
from stream_pca.monitor.judge import Judge
from stream_pca.monitor.levels import FIRST_ROWS
from stream_pca.monitor.lookahead import lookahead_of
from stream_pca.monitor.options import SMOOTHING, MonitorOptions
from stream_pca.monitor.report import Report
from stream_pca.monitor.scoring import Scorer, Verdict
from stream_pca.rows.arrays import Floats, State, to_numpy
from stream_pca.rows.block import Block
from stream_pca.rows.features import Features, columns_named
from stream_pca.rows.per_row import read_counts, read_times
from stream_pca.rows.tables import Table, read_table
from stream_pca.rows.threads import one_blas_thread
from stream_pca.snapshot import PathLike
from stream_pca_connectors.wording import quoted

log = logging.getLogger("stream_pca")


class Monitor:
    """Raises an alarm where a stream leaves its normal behaviour, and names the features to blame.

    A row's score is its Mahalanobis distance from the features' levels, smoothed over a few rows.
    Levels follow slow drift, which is reported apart. Alarms that add up to enough evidence open an
    episode, during which nothing is learned. A call that raises has changed nothing. Use a monitor
    from one thread at a time; its `pca` may be read from any.

    Args:
        pca: The model, new or fitted, which learns in place. Its memory and its way with gaps
            apply; the score uses every direction that it knows, in standard units.
        false_alarm_rate: The share of normal rows that may raise an alarm.
        smoothing: The newest row's weight in the score; 1 judges each row alone.
        warm_up: Rows that are taken as normal, with no alarms. None: as few as give a sound limit.
        frozen: Learn and follow nothing.
        accept_after: Call `rebaseline` once an episode is this many rows long.

    >>> rows = np.random.default_rng(0).normal(size=(3000, 5))
    >>> rows[2900:, 3] += 8
    >>> monitor = Monitor(StreamingPCA())
    >>> scores, alarms = monitor.update(rows)
    >>> episode = monitor.episodes[-1]
    >>> episode.start, episode.end, episode.culprit
    (2900, 2999, 3)
    """

    def __init__(
        self,
        pca: StreamingPCA,
        false_alarm_rate: float = 0.01,
        *,
        smoothing: float = SMOOTHING,
        warm_up: int | None = None,
        frozen: bool = False,
        accept_after: int | None = None,
    ) -> None:
        if not isinstance(pca, StreamingPCA):
            raise OptionError(f"a Monitor takes a StreamingPCA; got {type(pca).__name__}")
        self.pca = pca
        pca.hold_advice()
        self.options = MonitorOptions(false_alarm_rate, smoothing, warm_up, frozen, accept_after)
        self.n_rows_seen = 0
        self.n_alarms = 0
        self._baseline: Baseline | None = None
        self._episodes, self._drifts = EpisodeLog(), Drifts()
        self.left_out: set[str] = set()
        """The columns that it has said that it does not monitor."""
        self.key: str | None = None
        """Whose it is, among many."""
        self._stamp: Any = None  # of the model as the monitor left it
        self._preview: tuple[Any, Scorer] | None = None

    def __repr__(self) -> str:
        state = "warming up" if self.warming_up else f"limit {self.limit:.3g}"
        return f"<Monitor of {self.n_rows_seen:,} rows: {state}, {self.n_alarms:,} alarms>"

    @property
    def limit(self) -> float:
        """The next row raises an alarm if it scores higher. Infinite during the warm-up."""
        scorer = self._baseline and self._baseline.scorer
        if self._baseline is None and self.options.frozen and not self.options.warm_up:
            with suppress(NotFittedError):
                scorer = self._previewed()
        return scorer.limit.value if scorer else np.inf

    @property
    def warming_up(self) -> bool:
        return self.limit == np.inf

    @property
    def n_episodes(self) -> int:
        return self._episodes.count

    @property
    def episodes(self) -> list[Episode]:
        """Oldest first: the latest 10,000, and the 100 gravest before those."""
        return self._episodes.kept() + self._ongoing()

    def episodes_since(self, number: int) -> list[Episode]:
        """The episodes from this number on. All those of the last batch are there, however many."""
        return self._episodes.since(number) + (self._ongoing() if number <= self.n_episodes else [])

    def _ongoing(self) -> list[Episode]:
        if (baseline := self._baseline) is None or baseline.scorer is None:
            return []
        return self._episodes.current(baseline.scorer.distance, baseline.features.names)

    @property
    def unsettled(self) -> tuple[int, ...]:
        """The `start` and `end` so far of an episode that is open, or that may be about to."""
        return (case.start, case.end) if (case := self._episodes.case) else ()

    @property
    def drifts(self) -> list[Drift]:
        """Oldest first: the slow movements that were followed. A frozen monitor has none."""
        return [*self._drifts.reported]

    def to_model(self) -> StreamingPCA:
        """A copy of what has been learned."""
        return self.pca.copy()

    def score(self, X: Any, *, columns: Sequence[str] | None = None) -> Any:
        """A score for each row, as if the rows came next. Nothing is learned or remembered."""
        judge = self.judge()
        table = read_table(X, columns, judge.features.places or None)
        if not table.rows.shape[0]:
            return np.empty(0)
        scores = judge.report(table).scores
        return scores[0] if table.single else scores

    def judge(self) -> Judge:
        """What scores rows as the monitor would now, whatever it is given later."""
        scorer, features = self._with_gap_counts(self._previewed().copy()), self.pca.features
        assert features is not None
        return Judge(scorer, features, self.pca.options, self.warming_up)

    def expected(
        self, X: Any, features: Sequence[str | int], *, columns: Sequence[str] | None = None
    ) -> tuple[Floats, Floats]:
        """(these features' values, what the model expects given all others), (rows, features)."""
        distance, known = self._previewed().distance, self.pca.features
        assert known is not None
        rows = to_numpy(
            known.arrange(read_table(X, columns, known.places or None), takes_gaps=True)
        )
        places = [known.places[name] if isinstance(name, str) else name for name in features]
        apart = rows - distance.mean
        apart[:, places] = np.nan
        return rows[:, places], (distance.filled(apart) + distance.mean)[:, places]

    @property
    def _is_current(self) -> bool:
        """Whether nothing else has changed the model since the monitor did."""
        return bool(self._stamp == self.pca.stamp)

    def _previewed(self) -> Scorer:
        """The monitor's scorer or, failing that, one of the model as it is now."""
        if self._baseline and self._baseline.scorer and self._is_current:
            return self._baseline.scorer
        if self._preview is None or self._preview[0] != self.pca.stamp:
            if (features := self.pca.features) is None:
                raise too_few_rows(0)
            scorer = Baseline(self.pca, self.options, features).judge_by_model()
            self._preview = self.pca.stamp, scorer
        return self._preview[1]

    def update(
        self,
        X: Any,
        *,
        sample_weight: Any = None,
        times: Any = None,
        columns: Sequence[str] | None = None,
    ) -> Report:
        """Score the rows in order, and learn each that raises no alarm.

        The arguments are those of `StreamingPCA.partial_fit`. A weight matters only to learning.
        Any `times` also date the episodes.
        """
        plain = type(X) is np.ndarray and columns is None and X.ndim == 2 and X.dtype.kind == "f"
        table = Table(X) if plain else read_table(X, columns)
        report = Report(self.n_rows_seen, n_rows := table.rows.shape[0])
        if not n_rows:
            return report
        features = self._features_for(table)
        rows, sound = checked(table, self.pca.options, features)
        block = Block(rows)
        if sample_weight is not None:
            block.counts = read_counts(sample_weight, n_rows)
        timed = self.pca.options.timed and not self.options.frozen
        if timed or times is not None:
            report.times = read_times(times, n_rows).copy()
            block.times = report.times if timed else None
        # The wide methods share rows among our own threads, which BLAS's would stall by spinning.
        wide = n_rows > 16 and self.pca.options.method_for(features.width) != "covariance"
        with one_blas_thread() if wide else nullcontext():
            self._catch_up(features)
            self._episodes.trim()
            done, most = 0, rows_at_once(rows)
            while done < n_rows:
                done += self._step(block, done, most, report, sound=sound)
        self._stamp, self._preview = self.pca.stamp, None
        return report

    def _step(self, block: Block, done: int, most: int, report: Report, *, sound: bool) -> int:
        """Judge as many rows as the model and the limit stand still for. Returns how many."""
        baseline, case = self._baseline, self._episodes.case
        accept_after = self.options.accept_after
        assert baseline is not None
        size = min(len(block) - done, most, baseline.rows_left)
        if accept_after and case and case.opened is not None:
            size = min(size, max(1, case.start + accept_after - self.n_rows_seen))
        if size < len(block):
            block = block[done : done + size]
        rows = as_scored(block.rows, self.pca.options, sound=sound)
        if baseline.scorer is None:
            scores, limit = baseline.warm(block, rows), np.inf
        else:
            limit, verdict = baseline.scorer.limit.value, baseline.judge(block, rows, sound=sound)
            scores = verdict.scores
            self._record(verdict, report, done)
        size, case = len(scores), self._episodes.case
        report.scores[done : done + size], report.limits[done : done + size] = scores, limit
        self.n_rows_seen += size
        length = case.end - case.start + 1 if case and case.opened is not None else 0
        if accept_after and length >= accept_after:
            whose = "" if self.key is None else f" for {quoted(self.key)}"
            log.info(
                "taking the last %s rows' alarms as a new normal%s", f"{accept_after:,}", whose
            )
            self.rebaseline()
            self._baseline = Baseline.new(self.pca, self.options, baseline.features)
        elif not baseline.rows_left:
            baseline.end_stretch()
            over = self._episodes.over  # after one, the levels are rough for a while
            settled = not over or self.n_rows_seen > over[-1].end + FIRST_ROWS
            if baseline.scorer and settled and not self.options.frozen:
                time = None if report.times is None else float(report.times[done + size - 1])
                names, row = baseline.features.names, self.n_rows_seen - 1
                report.drifts += self._drifts.look(baseline.scorer.levels, names, row, time)
        return size

    def _record(self, verdict: Verdict, report: Report, done: int) -> None:
        baseline, episodes, places = self._baseline, self._episodes, verdict.places
        assert baseline is not None
        assert baseline.scorer is not None
        times = None if report.times is None else report.times[done:]
        names = baseline.features.names
        if verdict.known is not None:
            episodes.close(verdict.distance, names)
        culprits = episodes.add(verdict, self.n_rows_seen, times)
        if len(places):
            self.n_alarms += len(places)
            report.alarms[done:][places] = True
            report.note(verdict, culprits, names)
        if culprits is not None:
            baseline.scorer.culprit = int(culprits[-1])
            report.episode_numbers[done + places[-len(culprits) :]] = episodes.count
        if verdict.evidence[-1] < 1:
            return
        if verdict.within:
            episodes.close(verdict.distance, names)
        else:
            report.opened += episodes.current(verdict.distance, names)
            baseline.retract(report.opened[-1].rows)

    def lookahead(self, features: Features) -> State | None:
        """Straight after an update: what `score_ahead` needs for more rows of these features."""
        baseline = self._baseline
        return lookahead_of(baseline) if baseline and baseline.features.same_as(features) else None

    def rebaseline(self) -> None:
        """Take the rows from now on as normal: forget the model and the limit, and warm up again.

        A frozen monitor keeps its model, and finds a new limit.
        """
        self._drop_baseline()
        if not self.options.frozen:
            self.pca.replace_with(self.pca.fresh())
        elif features := self.pca.features:
            options = replace(self.options, warm_up=self.options.warm_up or FIRST_ROWS)
            self._baseline = Baseline.new(self.pca, options, features)
        self.left_out, self._stamp = set(), self.pca.stamp

    def _drop_baseline(self) -> None:
        if (baseline := self._baseline) and baseline.scorer:
            self._episodes.close(baseline.scorer.distance, baseline.features.names)
        self._baseline = None
        self._drifts.start_afresh()

    def with_options(self, *, afresh: bool = False, **options: Any) -> Monitor:
        """A twin, with a copy of the model, that goes on under these options with no new warm-up.

        With `afresh` it is for another stream: it counts rows from 0, and has no episodes yet.
        """
        twin = Monitor.from_state(self.pca.copy(), self.state())
        twin.options = replace(self.options, **options)
        if baseline := twin._baseline:
            baseline.adapt(twin.options)
        if afresh:
            twin.n_rows_seen = twin.n_alarms = 0
            twin._episodes, twin._drifts = EpisodeLog(), Drifts()
            if baseline and baseline.scorer:
                baseline.scorer.start_afresh()
        return twin

    def _features_for(self, table: Table) -> Features:
        """New columns join only while a model that began here is warming up."""
        baseline, pca = self._baseline, self.pca
        features = pca.features
        if baseline is not None and (
            (baseline.seen and self._is_current) or baseline.features.same_as(features)
        ):
            features = baseline.features
        if features is None:
            if self.options.frozen:
                raise too_few_rows(0)
            return Features(table.rows.shape[1], table.names)
        if features.match(table.names):
            return features
        young = self.warming_up and pca.n_rows_seen_ <= self.n_rows_seen and not self.options.frozen
        features, refused = features.joined(table.names, young * pca.options.room(features.width))
        if untold := [name for name in refused if name not in self.left_out]:
            log.warning(
                "not monitoring %s, which the baseline does not have", columns_named(untold)
            )
            self.left_out.update(untold)
        return features

    def _catch_up(self, features: Features) -> None:
        """Follow a change of the features, or one that was made to the model from outside."""
        baseline = self._baseline
        if baseline is None or baseline.features is not features:
            renewed = Baseline.new(self.pca, self.options, features)
            self._drop_baseline()
            self._baseline = renewed
        elif not self._is_current:
            baseline.follow_model()
            self._drifts.start_afresh()
        if self._baseline and self._baseline.scorer:
            self._with_gap_counts(self._baseline.scorer)

    def _with_gap_counts(self, scorer: Scorer) -> Scorer:
        """A scorer that has seen no rows learns from the model how often each feature reports."""
        if (pca := self.pca).options.missing in ("impute", "skip") and scorer.habits.is_blank:
            gaps, rows = pca.gap_counts_, pca.n_rows_seen_ + pca.n_skipped_rows_
            scorer.habits.presume((rows - gaps).clip(0), gaps)
        return scorer

    def state(self) -> State:
        """All but the model, as plain values and arrays."""
        baseline, episodes = self._baseline, self._episodes
        if not self._fits_model():
            over = [replace(episode, ongoing=False) for episode in self.episodes]
            baseline, episodes = None, EpisodeLog(over, episodes.count)
        return {
            "options": asdict(self.options),
            "rows": self.n_rows_seen,
            "alarms": self.n_alarms,
            "is_current": self._is_current,
            **saving.state_of(baseline, episodes, self._drifts),
        }

    def _fits_model(self) -> bool:
        if self._is_current or self._baseline is None:
            return True
        return bool(self.pca.n_rows_seen_) and self._baseline.features.same_as(self.pca.features)

    @classmethod
    def from_state(cls, pca: StreamingPCA, state: State) -> Monitor:
        monitor = cls(pca, **state["options"])
        monitor.n_rows_seen, monitor.n_alarms = state["rows"], state["alarms"]
        monitor._stamp = pca.stamp if state["is_current"] else None
        parts = saving.restored(pca, monitor.options, state)
        monitor._baseline, monitor._episodes, monitor._drifts = parts
        return monitor

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state, (self.pca, self.state())

    def save(self, path: PathLike) -> None:
        """Write the model and the monitor as one snapshot. `stream_pca.load` opens its model."""
        self.pca.save(path, extra={"job": {"monitor": self.state()}})

    @classmethod
    def load(cls, path: PathLike) -> Monitor:
        """A saved monitor, or one of the command's snapshots. It goes on as if never stopped."""
        if (monitor := cls.saved_with(*load_with_extra(path))) is None:
            raise SnapshotError(f"{path} holds a model but no monitor; use Monitor(load(path))")
        return monitor

    @classmethod
    def saved_with(cls, pca: StreamingPCA, extra: State | None) -> Monitor | None:
        """The monitor in a snapshot of this model, if there is one."""
        state = (extra or {}).get("job", {}).get("monitor")
        return state and cls.from_state(pca, state)
