"""`StreamingPCA`: learning, scoring, merging, twins and saving."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from stream_pca import passes, snapshot
from stream_pca.basis.basis import Basis
from stream_pca.basis.loadings import spread_of
from stream_pca.basis.schedule import Schedule
from stream_pca.errors import NotFittedError, StreamPCAError
from stream_pca.estimator.changing import learner_for, solved_for
from stream_pca.estimator.core import Core, Solved, fitted, new_life
from stream_pca.gaps.filler import Filler
from stream_pca.learner import Learner
from stream_pca.options import CHANGEABLE, Options, Span
from stream_pca.rows.arrays import State, to_numpy
from stream_pca.rows.features import Features
from stream_pca.rows.per_row import read_counts, read_times
from stream_pca.rows.streams import is_stream
from stream_pca.rows.tables import read_table
from stream_pca.snapshot import PathLike
from stream_pca_connectors.tables import notation

if TYPE_CHECKING:
    from stream_pca.service.calls import Call

_ndarray = np.ndarray
_OPTIONS = tuple(field.name for field in fields(Options))


class StreamingPCA(Core):
    """Principal component analysis of a stream, equal to batch PCA of the same rows.

    Any thread may learn or read at any time. A call that raises has changed nothing, and
    one that is interrupted has learned all of its rows or none.

    Args:
        n_components: A count; a float in (0, 1) keeps that share of the variance; None keeps all;
            "mle" chooses by Minka's evidence. `with_options` changes it afterwards.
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
        outliers: "skip" leaves wild rows out, and counts them in `n_outliers_`.

    >>> pca = StreamingPCA(n_components=1)
    >>> pca.partial_fit([[0, 0], [3, 4]]).partial_fit([[6, 8]])
    StreamingPCA(n_components=1)
    >>> pca.components_, pca.explained_variance_
    (array([[0.6, 0.8]]), array([25.]))
    """

    _lean = False

    def __init__(
        self,
        n_components: int | float | str | None = None,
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
        outliers: str = "keep",
    ) -> None:
        given = locals()
        super().__init__(Options(**{name: given[name] for name in _OPTIONS}))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OPTIONS or name == "options":
            given = "..." if name == "options" else f"{name}=..."
            twin = f"; with_options({given}) gives a twin that keeps the rows"
            raise AttributeError(
                f"{name} is fixed when a model is made; call StreamingPCA({given}) for a new model"
                + twin * (name in (*CHANGEABLE, "options"))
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
            columns: Names for the columns of an array. Of a frame or a file, those to learn.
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
                learner = Learner(self.options, Features(width, table.names), lean=self._lean)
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
        self._become(options, learner, Solved())
        return self

    def _fit(self, call: Call) -> Self:
        call.fit(model := self.fresh())
        self._become(self.options, model._learner, Solved(), origin=model.origin)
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
            first = fitted(self._flushed())
            if better := passes.converged(first, partial(_Pass.through, read)):
                with self._lock:
                    if fitted(self._learner).revision != first.revision:
                        raise StreamPCAError("the model learned other rows during the passes")
                    solved = Solved(self._solved.basis)
                    vars(self).update(_learner=better, _solved=solved, _life=new_life())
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

    def economize(self) -> None:
        """Hold as little as possible from now on, as one of thousands of models must."""
        self._lean = True
        if (learner := self._flushed()) and not learner.lean:
            self._learner = Learner.from_state(self.options, learner.state() | {"lean": True})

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
            twin._become(self.options, small, Solved(), None, self.origin, twin._ancestry)
        return twin

    def with_options(self, **changes: Any) -> StreamingPCA:
        """A twin with other options, as if it had been given these rows. It can go on learning.

        They may be `n_components`, `center`, `standardize`, `whiten`, `align`, `refresh` and
        `passes`. Of wide rows that were sketched, it can only keep fewer components.

        >>> pca = StreamingPCA().fit([[0, 0], [3, 4], [6, 8]])
        >>> pca.with_options(n_components=1, whiten=True).transform([[6, 8]])
        array([[1.]])
        """
        options, twin = self.options.changed(**changes), self.copy()
        before = twin.options
        if options == before:
            return twin
        learner = twin._learner and learner_for(twin._learner, options)
        solved = solved_for(learner, options, before, twin._solved)
        alike = options.refresh == before.refresh and not options.difference(before)
        due = twin._schedule.state() if twin._schedule and alike else None
        scored = twin._scored if alike else None
        twin._become(options, learner, solved, due, twin.origin, twin._ancestry)
        twin._scored, twin._advised = scored, {*self._advised}
        return twin

    def replace_with(self, other: StreamingPCA) -> Self:
        """Take over a copy of the options and state of `other`."""
        with other._solving:
            options, learner = other.options, other._flushed()
            due = other._schedule.state() if other._schedule else None
            solved, scored, ancestry = other._solved, other._scored, other._lineage(learner)
        self._become(options, learner, solved, due, other.origin, ancestry)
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
            "lineage": twin._ancestry,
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
        self._ancestry = tuple(map(tuple, state.get("lineage", ())))
        if state["model"] is None:
            return
        learner = self._learner = Learner.from_state(self.options, state["model"])
        if (saved := state["basis"]) is not None:
            basis = Basis.from_state(saved)
            if basis.offset is None and state["basis_is_current"]:  # older, or of a stack of keys
                marginals = learner.summary().marginals
                basis = replace(basis, **spread_of(marginals, center=self.options.center))
            if self.options.missing == "impute":
                basis = replace(basis, filler=Filler(learner.summary()))
            current = state["basis_is_current"] and (
                "angle_bounds" in saved or basis.method != "svd"
            )
            self._solved = Solved(basis, learner.revision if current else -1)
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
        return fitted(model._flushed())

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


def load(path: PathLike) -> StreamingPCA:
    """The model in a snapshot, or in the newest sound one of a folder."""
    return load_with_extra(path)[0]


def load_with_extra(path: PathLike) -> tuple[StreamingPCA, State | None]:
    """As `load`, with what was given to `save` as `extra`."""
    return snapshot.load(path, StreamingPCA.from_state)
