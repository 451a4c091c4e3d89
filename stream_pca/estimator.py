"""`StreamingPCA`: learns from batches, and solves on demand."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stream_pca import passes, snapshot
from stream_pca.basis.attributes import FittedAttributes
from stream_pca.basis.basis import Basis
from stream_pca.basis.schedule import Schedule
from stream_pca.basis.solving import (
    lone_feature_warning,
    plain_number,
    shortfall_warning,
    solve,
    too_few_rows,
)
from stream_pca.errors import NotFittedError, OptionError, StreamPCAError
from stream_pca.gaps.filler import Filler
from stream_pca.learner import Learner
from stream_pca.options import EFFORT, Options, Span
from stream_pca.rows.arrays import State, to_numpy
from stream_pca.rows.features import Features
from stream_pca.rows.per_row import read_counts, read_times
from stream_pca.rows.streams import is_stream
from stream_pca.rows.tables import read_table
from stream_pca.snapshot import PathLike
from stream_pca.summaries.protocol import Summary
from stream_pca_connectors.tables import notation

if TYPE_CHECKING:
    from stream_pca.service.calls import Call

log = logging.getLogger("stream_pca")
_ndarray = np.ndarray
_OPTIONS = tuple(field.name for field in fields(Options))


class _Solved(NamedTuple):
    basis: Basis | None = None
    revision: int = -1
    """The learner's, when the basis was solved."""
    start: object = None


class StreamingPCA(FittedAttributes):
    """Principal component analysis of a stream, equal to batch PCA of the same rows.

    Any thread may learn or read at any time. A call that raises has changed nothing, and
    one that is interrupted has learned all of its rows or none.

    Args:
        n_components: A count; a float in (0, 1) keeps that share of the variance; None keeps all.
        method: "covariance" is exact. "svd" and "oja" approximate, for wide data. "auto" is exact
            up to 4,096 features and "svd" beyond.
        center: Subtract the mean.
        standardize: Divide each feature by its standard deviation.
        whiten: Scale the scores to variance 1.
        half_life: The age, in rows or in time ("10m", a timedelta), at which a row counts half.
        window: Count only the last so many rows, or the last so much time.
        missing: For a row with a gap (NaN): "raise", "skip" it, "impute" from the model, or "zero".
        align: Keep each basis in line with the one before by "sign", or also "rotate"; or None.
        random_state: Seeds the approximate methods.
        refresh: A share, such as 0.02: `transform` may use the last basis until so much is new.
        passes: The most times that `fit` reads wide rows. None is until it has converged.

    >>> pca = StreamingPCA(n_components=1)
    >>> pca.partial_fit([[0, 0], [3, 4]]).partial_fit([[6, 8]])
    StreamingPCA(n_components=1)
    >>> pca.components_, pca.explained_variance_
    (array([[0.6, 0.8]]), array([25.]))
    """

    options: Options
    origin: State
    """How its sources wrote their numbers and gaps, so that later ones are read alike."""
    _untimed: bool
    _learner: Learner | None
    _solved: _Solved
    _scored: Basis | None
    _schedule: Schedule | None
    _life: object
    _most_buffered = Learner.most_buffered

    def __init__(
        self,
        n_components: int | float | None = None,
        method: str = "auto",
        center: bool = True,
        standardize: bool = False,
        whiten: bool = False,
        half_life: Span | str | None = None,
        window: Span | str | None = None,
        missing: str = "raise",
        align: str | None = "sign",
        random_state: int | None = None,
        refresh: float | None = None,
        passes: int | None = None,
    ) -> None:
        given = locals()
        options = Options(**{name: given[name] for name in _OPTIONS})
        self._lock = threading.Lock()  # guards the learner
        self._solving = threading.RLock()  # held by reads; taken first, so learning never waits
        self._reading = threading.RLock()  # held while a stream is learned, on a copy
        self._busy = False  # whether a thread is solving
        self._advised: set[object] = set()  # shared with copies, so that each is given once
        self._become(options, None, _Solved())

    def _become(
        self,
        options: Options,
        learner: Learner | None,
        solved: _Solved,
        due: State | None = None,
        origin: State | None = None,
    ) -> None:
        schedule = Schedule(options, options.refresh) if options.refresh else None
        if schedule and due:
            schedule.restore(due)
        with self._solving, self._lock:
            vars(self).update(  # in one step, which no interrupt can split
                options=options,
                origin=origin or {},
                _untimed=not options.timed,
                _learner=learner,
                _solved=solved,
                _scored=None,
                _schedule=schedule,
                _life=object(),
            )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OPTIONS or name == "options":
            raise AttributeError(
                f"{name} is fixed when a model is made; call StreamingPCA"
                f"({'' if name == 'options' else name + '='}...) for a new model"
            )
        if name[0] != "_" and isinstance(getattr(type(self), name, None), property):
            raise AttributeError(f"{name} comes from the rows; call partial_fit, fit or merge")
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        usual = Options().as_json()
        chosen = (f"{k}={v!r}" for k, v in self.options.as_json().items() if v != usual[k])
        return f"StreamingPCA({', '.join(chosen)})"

    def _repr_html_(self) -> str | None:
        try:  # on a copy, since reading a basis decides how the next one is aligned
            return self.copy().basis._repr_html_()
        except NotFittedError:
            return None

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        times: Any = None,
        columns: Sequence[str] | None = None,
        **reading: Any,
    ) -> Self:
        """Learn any number of rows.

        Args:
            X: (rows, features) or one row: an array, lists, a frame, or a SciPy sparse array.
                Or anything that `subscribe` reads: a path, batches, a query, an array on disk.
            y: Ignored.
            sample_weight: How many times each row counts.
            times: Each row's date, or seconds since the epoch, for a half-life or window in time.
            columns: Names for the columns of an array. Of a file or a query, those to learn.
            reading: The options of `subscribe` on how to read: `exclude`, `na`, `time_column`...
        """
        if reading or (type(X) is not _ndarray and is_stream(X)):
            given = {"sample_weight": sample_weight, "times": times, "columns": columns}
            return self._learn(_call(X, given | reading, self.origin))
        with self._lock:
            learner = self._learner
            if (
                type(X) is _ndarray
                and learner is not None
                and (self._untimed or times is not None)
                and (
                    columns is None
                    or (type(columns) is tuple and columns == learner.features.names)
                )
                and learner.buffer.take(X, sample_weight, None if self._untimed else times)
            ):
                if self._schedule:
                    self._note(self._schedule, len(X), sample_weight, times)
                return self
            known = learner.features.places if learner else None
            table = read_table(X, columns, known, others=True)
            n_rows, width = table.rows.shape
            if not n_rows:
                return self
            if learner is None:
                learner = Learner(self.options, Features(width, table.names))
                learner.most_buffered = self._most_buffered
            elif (roomy := learner.with_room(n_rows)) is not learner:
                self._learner = learner = roomy
            if (learned := learner.with_table(table, sample_weight, times)) is not self._learner:
                self._learner = learned
            if self._schedule:
                self._note(self._schedule, n_rows, sample_weight, times)
                if learned.features.width != learner.features.width:
                    self._schedule.expire()
        return self

    def _learn(self, call: Call) -> Self:
        with self._reading:
            stamp = self.stamp
            twin = call.learn(self.copy())
            learner, due = twin._flushed(), twin._schedule and twin._schedule.state()
            with self._solving, self._lock:
                if self.stamp != stamp:
                    raise StreamPCAError(
                        "the model learned other rows while this source was read, so it has none "
                        "of the source's; to learn side by side, use subscribe"
                    )
                if self._schedule and due:
                    self._schedule.restore(due)
                vars(self).update(_learner=learner, origin=twin.origin)
        return self

    def _note(self, schedule: Schedule, n_rows: int, weights: Any, times: Any) -> None:
        weight = n_rows if weights is None else float(read_counts(weights, n_rows).sum())
        time = None if self._untimed or not n_rows else float(read_times(times, n_rows).max())
        schedule.note(n_rows, weight, time)

    def fit(self, X: Any, y: Any = None, **keywords: Any) -> Self:
        """Forget everything, then learn `X`: as `partial_fit`, but wide rows in several passes."""
        if _is_read(X, keywords):
            return self._fit(_call(X, keywords, {}))
        table, options = read_table(X, keywords.pop("columns", None), others=True), self.options

        def read(model: StreamingPCA) -> StreamingPCA:
            return model.partial_fit(table.rows, columns=table.names, **keywords)

        if survey := passes.survey_for(table, options):
            learner = passes.converged(_Pass.through(read, survey), partial(_Pass.through, read))
            learner = learner or read(self.fresh())._learner
        else:
            learner = read(self.fresh()).converge(read)._learner
        self._become(options, learner, _Solved())
        return self

    def _fit(self, call: Call) -> Self:
        call.fit(model := self.fresh())
        self._become(self.options, model._learner, _Solved(), origin=model.origin)
        return self

    @property
    def may_converge(self) -> bool:
        """Whether the result is approximate, and the options let more passes mend that."""
        return self._learner is not None and passes.can_gain(self._learner, self.summary)

    def converge(self, read: Callable[[StreamingPCA], StreamingPCA]) -> Self:
        """Bring an approximate result to that of batch PCA, by more passes over the same rows.

        `read` gets an empty model for each pass. It must `partial_fit` just the rows that this one
        has learned, in any batches, and return it. If they differ, only a warning comes of it.
        """
        with self._solving:
            if not self.may_converge:
                return self
            first = _fitted(self._flushed())
            if better := passes.converged(first, partial(_Pass.through, read)):
                with self._lock:
                    if _fitted(self._learner).revision != first.revision:
                        raise StreamPCAError("the model learned other rows during the passes")
                    solved = _Solved(self._solved.basis)
                    vars(self).update(_learner=better, _solved=solved, _life=object())
                    if self._schedule:
                        self._schedule.expire()
        return self

    def fit_transform(self, X: Any, y: Any = None, **keywords: Any) -> Any:
        """Rows that can be read only once wait in a temporary file meanwhile."""
        if not _is_read(X, keywords):
            return self.fit(X, **keywords).transform(X, columns=keywords.get("columns"))
        with ExitStack() as exits:
            (call := _call(X, keywords, {})).keep_rows(exits)
            model = self.fresh()._fit(call)
            scores = call.scores(model.basis)
        self.replace_with(model)
        return scores

    def transform(self, X: Any, *, columns: Sequence[str] | None = None, **reading: Any) -> Any:
        """The scores, (rows, k), under the current basis or, with `refresh`, a recent one.

        A path or a stream, as in `partial_fit`, gives one array.
        """
        if reading or (type(X) is not _ndarray and is_stream(X)):
            basis = self._for_scores(due=True) if self._schedule else self.basis
            return _call(X, {"columns": columns, **reading}, self.origin).scores(basis)
        if (schedule := self._schedule) is None:
            return self.basis.transform(X, columns=columns)
        scores = self._for_scores(due=schedule.rows_left <= 0).transform(X, columns=columns)
        if schedule.watches_scores:
            lengths = np.linalg.norm(to_numpy(read_table(scores).rows), axis=1)
            if schedule.is_outgrown_by(np.fmax.reduce(lengths, initial=0.0)):
                return self._for_scores(due=True).transform(X, columns=columns)
        return scores

    def _for_scores(self, *, due: bool) -> Basis:
        """The last basis or, if `due` and that means no waiting, a new one."""
        basis, learner = self._solved.basis, self._learner
        fits = basis and learner and len(basis.mean) == learner.features.width
        if basis is None or not fits or (due and not self._busy):
            basis = self.basis
        if basis is not self._scored:
            self._scored = basis
        return basis

    def recent_basis(self) -> Basis:
        """The basis of the latest scores. Without `refresh`, the current one."""
        return self._scored or self.basis

    def inverse_transform(self, scores: Any) -> Any:
        return self.recent_basis().inverse_transform(scores)

    def reconstruction_error(self, X: Any, *, columns: Sequence[str] | None = None) -> Any:
        """Each row's squared distance from the subspace: `basis.spe`."""
        return self.basis.spe(X, columns=columns)

    def merge(self, other: StreamingPCA) -> Self:
        """Learn the rows that `other` has learned, leaving it as it is."""
        if not isinstance(other, StreamingPCA):
            raise StreamPCAError(f"merge takes a StreamingPCA, not {type(other).__name__}")
        if difference := self.options.difference(other.options):
            raise StreamPCAError(f"cannot merge models whose options differ: {difference}")
        if self.options.order_matters:
            raise StreamPCAError(
                "cannot merge with a half_life or window in rows: two streams' rows have no "
                "common order; give it in time"
            )
        ours, others = (model.origin.get("notation", {}) for model in (self, other))
        if misread := notation.conflict(ours, others):
            raise StreamPCAError(f"cannot merge: {misread}")
        theirs = other._flushed()
        if theirs is not None:
            self.options.require(theirs.method, "merge")
            with self._lock:
                self._learner = self._learner.merged(theirs) if self._learner else theirs
                both = {"notation": notation.joined(ours, others)}
                self.origin = origin_of(other.origin | self.origin | both)
                if self._schedule:
                    self._schedule.expire()
        return self

    @property
    def basis(self) -> Basis:
        """The current result. It is solved only if rows have come since the last one."""
        basis, revision, _ = self._solved
        learner = self._learner
        if basis is not None and learner is not None and learner.revision == revision:
            return basis
        with self._solving:
            try:
                self._busy = True
                basis = self._solve()
            finally:
                self._busy = False
        for advise in (lone_feature_warning, shortfall_warning):
            if advise not in self._advised and (warning := advise(basis, self.options)):
                self._advised.add(advise)
                log.warning("%s", warning)
        return basis

    def _solve(self) -> Basis:
        (previous, revision, start), schedule = self._solved, self._schedule
        if previous is not None and _fitted(self._learner).revision == revision:
            return previous
        if schedule:
            with self._lock:
                schedule.restart()
        learner = _fitted(self._flushed())
        summary, names = learner.summary(), learner.features.names
        basis, start = solve(summary, self.options, learner.method, names, previous, start)
        self._solved = _Solved(basis, learner.revision, start)
        if schedule:
            with self._lock:
                schedule.grant(basis, learner.count / learner.n_rows)
        return basis

    def hold_advice(self) -> None:
        """Give no advice on units, here or from copies, for a use that does not depend on them."""
        self._advised.add(lone_feature_warning)

    def economize(self, n_rows: int) -> None:
        """Buffer at most so many rows from now on, as one of thousands of models must."""
        self._most_buffered = n_rows
        if learner := self._flushed():
            learner.most_buffered, self._learner = n_rows, learner

    def summary(self) -> Summary:
        """A copy of the summary of the rows that count now."""
        return _fitted(self._flushed()).summary()

    def _flushed(self) -> Learner | None:
        """A learner of the rows so far, with none in its buffer. Others may learn meanwhile."""
        with self._solving:
            with self._lock:
                if (learner := self._learner) is None:
                    return None
                buffer = learner.buffer
                block = buffer.contents() if buffer.size else None
                buffer.lent = block is not None
            flushed = learner.with_block(block)
            with self._lock:
                if block is not None and self._learner is learner:  # keep the work
                    rest = buffer.emptied(reuse=buffer.size == len(block))
                    if buffer.size > len(block):
                        rest.append(buffer.contents()[len(block) :])
                    self._learner = flushed.draft(rest)
            return flushed

    @property
    def n_samples_seen_(self) -> int | float:
        """The rows learned, forgotten ones too, each counted by its sample weight."""
        with self._lock:
            return plain_number(self._learner.count) if self._learner else 0

    @property
    def n_rows_seen_(self) -> int:
        with self._lock:
            return self._learner.n_rows if self._learner else 0

    @property
    def n_skipped_rows_(self) -> int:
        return self._learner.n_skipped if self._learner else 0

    @property
    def gap_counts_(self) -> NDArray[np.intp]:
        """The missing cells of each feature."""
        with self._lock:
            return _fitted(self._learner).gaps

    @property
    def n_features_in_(self) -> int:
        return _fitted(self._learner).features.width

    @property
    def feature_names_in_(self) -> NDArray[Any] | None:
        """The names of the features, or None if they came without."""
        names = self._learner.features.names if self._learner else None
        return None if names is None else np.array(names, object)

    @property
    def method_(self) -> str:
        """The method that runs."""
        return _fitted(self._learner).method

    @property
    def features(self) -> Features | None:
        """None before the first row."""
        return self._learner.features if self._learner else None

    @property
    def stamp(self) -> object:
        """Equal to an earlier stamp only if nothing has been learned or replaced since."""
        learner = self._learner
        return learner and (self._life, learner.revision)

    def fresh(self) -> StreamingPCA:
        """A model with the same options and no rows."""
        return StreamingPCA(**vars(self.options))

    def copy(self) -> StreamingPCA:
        twin = self.fresh().replace_with(self)
        twin._advised = self._advised
        return twin

    def sketched(self) -> StreamingPCA:
        """A copy that is small to send, since it keeps no wide rows whole."""
        twin = self.copy()
        if twin._learner and (small := passes.sketched(twin._learner)) is not twin._learner:
            twin._become(self.options, small, _Solved(), origin=self.origin)
        return twin

    def replace_with(self, other: StreamingPCA, **effort: Any) -> Self:
        """Take over a copy of the options and state of `other`, but for `refresh` or `passes`."""
        if fixed := effort.keys() - EFFORT:
            raise OptionError(f"{min(fixed)} is fixed when a model is made")
        with other._solving:
            options, learner = replace(other.options, **effort), other._flushed()
            alike = options.refresh == other.options.refresh
            due = other._schedule.state() if other._schedule and alike else None
            solved, scored = other._solved, other._scored if alike else None
        self._become(options, learner, solved, due, other.origin)
        self._scored = scored
        return self

    def save(self, path: PathLike, extra: State | None = None) -> None:
        """Write a snapshot atomically. `extra` holds plain values and arrays to keep with it."""
        snapshot.write(path, {**self.state(), "extra": {**self.origin, **(extra or {})} or extra})

    def state(self) -> State:
        """What a snapshot holds of the model, with the current basis if there is one."""
        with self._solving:
            with suppress(NotFittedError):
                _ = self.basis
            twin = self.copy()
            with suppress(NotFittedError):  # again only if another thread has learned meanwhile
                _ = twin.basis
        return twin.__getstate__()

    @classmethod
    def from_state(cls, state: State) -> Self:
        pca = cls.__new__(cls)
        pca.__setstate__(state)
        return pca

    def __getstate__(self) -> State:
        twin = self.copy()
        learner, (basis, revision, _) = twin._learner, twin._solved
        return {
            "options": twin.options.as_json(),
            "model": learner and learner.state(),
            "basis": basis and basis.state(),
            "basis_is_current": learner is not None and learner.revision == revision,
            "scored": twin._scored and twin._scored.state(),
            "schedule": twin._schedule and twin._schedule.state(),
        } | ({"extra": self.origin} if self.origin else {})

    def __setstate__(self, state: State) -> None:
        if "keyed" in state:
            raise StreamPCAError("it holds a model for each key; use Keyed.load, or give --by")
        StreamingPCA.__init__(self, **state["options"])
        self.origin = origin_of(state.get("extra") or {})
        if state["model"] is None:
            return
        learner = self._learner = Learner.from_state(self.options, state["model"])
        if (saved := state["basis"]) is not None:
            basis = Basis.from_state(saved)
            if self.options.missing == "impute":
                basis = replace(basis, filler=Filler(learner.summary()))
            current = state["basis_is_current"] and (
                "angle_bounds" in saved or basis.method != "svd"
            )
            self._solved = _Solved(basis, learner.revision if current else -1)
        self._scored = Basis.from_state(scored) if (scored := state.get("scored")) else None
        if self._schedule and (due := state.get("schedule")):
            self._schedule.restore(due)


class _Pass(StreamingPCA):
    """What is given to a reader for one pass. Like a model, it can be copied, sent and merged."""

    def __init__(self, blank: Learner) -> None:
        super().__init__(**vars(blank.options))
        self._blank, self._learner = blank, blank.draft()

    @classmethod
    def through(cls, read: Callable[[StreamingPCA], StreamingPCA], blank: Learner) -> Learner:
        if not isinstance(model := read(cls(blank)), _Pass):
            raise StreamPCAError("the reader must fill the model that it is given, and return it")
        return _fitted(model._flushed())

    def fresh(self) -> StreamingPCA:
        return _Pass(self._blank)

    def __getstate__(self) -> State:
        return {"blank": self._blank, "learner": self._flushed()}

    def __setstate__(self, state: State) -> None:
        _Pass.__init__(self, state["blank"])
        self._learner = state["learner"]


def _is_read(X: Any, keywords: State) -> bool:
    return bool(keywords.keys() - {"sample_weight", "times", "columns"}) or is_stream(X)


def _call(X: Any, keywords: State, origin: State) -> Call:
    from stream_pca.service.calls import Call

    return Call(X, keywords, origin)


def origin_of(history: State) -> State:
    """The part of a history that decides how later sources are read."""
    settings = history.get("settings")
    codes = isinstance(settings, dict) and settings.get("na")  # `save` takes any `extra`
    parts = {"notation": history.get("notation"), "settings": codes and {"na": codes}}
    return {name: part for name, part in parts.items() if part}


def _fitted(learner: Learner | None) -> Learner:
    if learner is None:
        raise too_few_rows(0)
    return learner


def load(path: PathLike) -> StreamingPCA:
    """The model in a snapshot, or in the newest sound one of a folder."""
    return load_with_extra(path)[0]


def load_with_extra(path: PathLike) -> tuple[StreamingPCA, State | None]:
    """As `load`, with what was given to `save` as `extra`."""
    return snapshot.load(path, StreamingPCA.from_state)
