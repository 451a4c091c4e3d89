"""`Monitor`: scores each row before it is learned, and raises alarms."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from stream_pca.basis.solving import too_few_rows
from stream_pca.errors import NotFittedError, OptionError, SnapshotError
from stream_pca.estimator import StreamingPCA, load_with_extra
from stream_pca.monitor.baseline import Baseline
from stream_pca.monitor.episodes import Alarms, Episode, Ledger
from stream_pca.monitor.intake import checked, rows_at_once
from stream_pca.monitor.options import SMOOTHING, MonitorOptions
from stream_pca.monitor.report import Report
from stream_pca.rows.arrays import Floats, State
from stream_pca.rows.block import Block
from stream_pca.rows.features import Features, columns_named
from stream_pca.rows.per_row import read_counts, read_times
from stream_pca.rows.tables import Table, read_table
from stream_pca.rows.threads import one_blas_thread
from stream_pca.snapshot import PathLike

log = logging.getLogger("stream_pca")


class Monitor:
    """Raises an alarm where a stream leaves its normal behaviour, and names the features to blame.

    A row's score is its Mahalanobis distance from the rows before it, smoothed over the last few.
    Alarmed rows are not learned. A call that raises has changed nothing. Use a monitor from one
    thread at a time; its `pca` may be read from any.

    Args:
        pca: The model, new or fitted, which learns in place. Its memory and its way with gaps
            apply; the score uses every direction that it knows, in standard units.
        false_alarm_rate: The share of normal rows that may raise an alarm.
        smoothing: The newest row's weight in the score; 1 judges each row alone.
        warm_up: Rows that are taken as normal, with no alarms. None: as few as give a sound limit.
        frozen: Learn nothing.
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
        self.options = MonitorOptions(false_alarm_rate, smoothing, warm_up, frozen, accept_after)
        self.n_rows_seen = 0
        self.n_alarms = 0
        self._baseline: Baseline | None = None
        self._ledger = Ledger()
        self._streak = 0  # alarms in a row, counted only for `accept_after`
        self._left_out: set[str] = set()
        self._stamp: Any = None  # of the model as the monitor left it
        self._preview: tuple[Any, Baseline] | None = None

    def __repr__(self) -> str:
        state = "warming up" if self.warming_up else f"limit {self.limit:.3g}"
        return f"<Monitor of {self.n_rows_seen:,} rows: {state}, {self.n_alarms:,} alarms>"

    @property
    def limit(self) -> float:
        """The next row raises an alarm if it scores higher. Infinite during the warm-up."""
        return self._baseline.limit.value if self._baseline else np.inf

    @property
    def warming_up(self) -> bool:
        return self.limit == np.inf

    @property
    def n_episodes(self) -> int:
        self._ledger.settle()
        return self._ledger.count

    @property
    def episodes(self) -> list[Episode]:
        """Oldest first: the latest 10,000, and the 100 gravest before those."""
        return self._ledger.episodes(self.n_rows_seen - 1)

    def episodes_since(self, number: int) -> list[Episode]:
        """The episodes from this number on. All those of the last batch are there, however many."""
        return self._ledger.episodes(self.n_rows_seen - 1, number)

    def score(self, X: Any, *, columns: Sequence[str] | None = None) -> Any:
        """A score for each row, as if the rows came next. Nothing is learned or remembered."""
        baseline = self._baseline
        if baseline is None or baseline.distance is None or self._stamp != self.pca.stamp:
            baseline = self._previewed()
        table = read_table(X, columns, baseline.features.places or None)
        if not table.rows.shape[0]:
            return np.empty(0)
        rows, sound = checked(table, self.pca, baseline.features)
        ahead, step = baseline.preview(), rows_at_once(rows)
        starts = range(0, rows.shape[0], step)
        parts = [ahead.score(Block(rows)[i : i + step].rows, sound=sound) for i in starts]
        scores: Floats = np.concatenate(parts)
        return scores[0] if table.single else scores

    def _previewed(self) -> Baseline:
        """A baseline of the model as it is now, made without touching the monitor's own."""
        if self._preview is None or self._preview[0] != self.pca.stamp:
            features, baseline = self.pca.features, self._baseline
            if features is None:
                raise too_few_rows(0)
            if baseline is None or not baseline.features.same_as(features):
                baseline = Baseline(self.pca, self.options, features)
            baseline = baseline.preview()
            baseline.measure_anew()
            self._preview = self.pca.stamp, baseline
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
        """
        plain = type(X) is np.ndarray and columns is None and X.ndim == 2 and X.dtype.kind == "f"
        table = Table(X) if plain else read_table(X, columns)
        found: list[Alarms] = []
        report = Report(self.n_rows_seen, n_rows := table.rows.shape[0], self._ledger, found)
        if not n_rows:
            return report
        features = self._features_for(table)
        rows, sound = checked(table, self.pca, features)
        block = Block(rows)
        if sample_weight is not None:
            block.counts = read_counts(sample_weight, n_rows)
        if self.pca.options.timed and not self.options.frozen:
            block.times = read_times(times, n_rows)
        # The wide methods share rows among our own threads, which BLAS's would stall by spinning.
        wide = n_rows > 16 and self.pca.options.method_for(features.width) != "covariance"
        with one_blas_thread() if wide else nullcontext():
            self._catch_up(features)
            self._ledger.trim()
            done, most = 0, rows_at_once(rows)
            while done < n_rows:
                done += self._step(block, done, most, report, found, sound=sound)
        self._stamp, self._preview = self.pca.stamp, None
        return report

    def _step(
        self,
        block: Block,
        done: int,
        most: int,
        report: Report,
        found: list[Alarms],
        *,
        sound: bool,
    ) -> int:
        """Judge as many rows as the model and the limit stand still for. Returns how many."""
        baseline, accept_after = self._baseline, self.options.accept_after
        assert baseline is not None
        size = min(len(block) - done, most, baseline.rows_left)
        if accept_after:
            size = min(size, accept_after - self._streak)
        part = slice(done, done + size)
        scores, alarms = baseline.step(
            block if size == len(block) else block[part], self.n_rows_seen, sound=sound
        )
        report.scores[part], report.limits[part] = scores, baseline.limit.value
        alarmed = np.greater(scores, baseline.limit.value, out=report.alarms[part])
        self.n_rows_seen += size
        if alarms is not None:
            self.n_alarms += len(alarms.places)
            self._ledger.add(alarms)
            found.append(alarms)
        if accept_after:
            self._streak = self._streak + size if alarmed.all() else int(alarmed[::-1].argmin())
        if self._streak == accept_after:
            log.info("taking the last %s rows' alarms as a new normal", f"{accept_after:,}")
            self.rebaseline()
            self._baseline = Baseline(self.pca, self.options, baseline.features)
        elif not baseline.rows_left:
            baseline.end_stretch()
            self._tell_ledger(baseline)
        return size

    def rebaseline(self) -> None:
        """Take the rows from now on as normal: forget the model and the limit, and warm up again.

        A frozen monitor keeps its model, and finds a new limit.
        """
        self._ledger.settle()
        if not self.options.frozen:
            self.pca.replace_with(self.pca.fresh())
        self._baseline, self._streak, self._left_out = None, 0, set()

    def adopt_baseline(self, earlier: Monitor) -> None:
        """Begin with the limit of a monitor of the same model, and so without a warm-up."""
        self._ledger.settle()
        self._stamp, self._baseline = earlier._stamp, None
        if earlier._baseline is not None:
            self._baseline = Baseline.from_state(self.pca, self.options, earlier._baseline.state())
            self._baseline.start_afresh()
            self._tell_ledger(self._baseline)

    def _features_for(self, table: Table) -> Features:
        """New columns join only while a model that began here is warming up."""
        baseline, pca = self._baseline, self.pca
        features = pca.features
        if baseline is not None and (
            (baseline.seen and self._stamp == pca.stamp) or baseline.features.same_as(features)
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
        if untold := [name for name in refused if name not in self._left_out]:
            log.warning(
                "not monitoring %s, which the baseline does not have", columns_named(untold)
            )
            self._left_out.update(untold)
        return features

    def _catch_up(self, features: Features) -> None:
        """Follow a change of the features, or one that was made to the model from outside."""
        baseline = self._baseline
        if baseline is None or baseline.features is not features:
            baseline = Baseline(self.pca, self.options, features)
            if self.options.frozen:
                baseline.measure_anew()
            elif self.pca.n_rows_seen_ and features.width == self.pca.n_features_in_:
                with suppress(NotFittedError):
                    baseline.measure_anew()
            self._baseline = baseline
        elif self._stamp != self.pca.stamp:
            baseline.end_stretch(model_changed=True)
        else:
            return
        self._tell_ledger(baseline)

    def _tell_ledger(self, baseline: Baseline) -> None:
        if baseline.distance is not None:
            self._ledger.use(baseline.distance, baseline.features.names)

    def state(self) -> State:
        """All but the model, as plain values and arrays."""
        return {
            "options": asdict(self.options),
            "rows": self.n_rows_seen,
            "alarms": self.n_alarms,
            "streak": self._streak,
            "is_current": self._stamp == self.pca.stamp,
            "baseline": self._baseline.state() if self._fits_model() and self._baseline else None,
            "episodes": self._ledger.state(),
        }

    def _fits_model(self) -> bool:
        if self._stamp == self.pca.stamp or self._baseline is None:
            return True
        return bool(self.pca.n_rows_seen_) and self._baseline.features.same_as(self.pca.features)

    @classmethod
    def from_state(cls, pca: StreamingPCA, state: State) -> Monitor:
        monitor = cls(pca, **state["options"])
        monitor.n_rows_seen, monitor.n_alarms = state["rows"], state["alarms"]
        monitor._streak = state["streak"]
        monitor._stamp = pca.stamp if state["is_current"] else None
        monitor._ledger.restore(state["episodes"])
        if state["baseline"] is not None:
            monitor._baseline = Baseline.from_state(pca, monitor.options, state["baseline"])
            monitor._tell_ledger(monitor._baseline)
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
