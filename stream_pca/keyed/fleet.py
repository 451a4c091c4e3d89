"""`Keyed`: hands each row to the model of its key."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from stream_pca import snapshot
from stream_pca.basis.basis import Basis, score_names
from stream_pca.capacity import most_models
from stream_pca.errors import OptionError, RowError, SnapshotError, StreamPCAError
from stream_pca.estimator import StreamingPCA
from stream_pca.export import Result
from stream_pca.keyed.intake import Intake, with_keys
from stream_pca.keyed.members import Member, Members, changed, member_from, model_of, state_of
from stream_pca.keyed.monitors import Monitors, members_of
from stream_pca.keyed.options import MAX_KEYS, KeyOptions
from stream_pca.keyed.report import KeyedReport
from stream_pca.keyed.roster import Roster
from stream_pca.keyed.silence import Rule, Silences
from stream_pca.keyed.slots import Groups
from stream_pca.keyed.stack import Stack, suits
from stream_pca.learner import refuse_features
from stream_pca.monitor.episodes import Episode
from stream_pca.monitor.levels import FIRST_ROWS
from stream_pca.monitor.watching import Monitor
from stream_pca.options import Options, Span
from stream_pca.rows.arrays import Indices, State, work_dtype
from stream_pca.rows.block import Block
from stream_pca.rows.features import Features
from stream_pca.rows.screening import count_gaps
from stream_pca.snapshot import PathLike
from stream_pca_connectors.wording import listed, quoted

log = logging.getLogger("stream_pca")


class Keyed(Mapping[Any, Any]):
    """A model or a monitor for each key, equal to one that was given that key's rows alone.

    `fleet[key]` is a copy of a key's model as it is now, or its monitor itself. Calls from several
    threads take turns, and a call that raises has changed nothing.

    Args:
        template: A `StreamingPCA` with no rows, or a `Monitor`. Each key begins as a copy of it.
        max_keys: A batch that would make more keys is refused.
        retire_after: Forget a key after so many rows of others, or so much time, with none of its.
        silent_after: Report no key as silent sooner than so many rows or so much time, or "never".

    >>> fleet = Keyed(StreamingPCA(1))
    >>> fleet.partial_fit([[0, 0], [5, 1], [3, 4], [7, 1]], keys=["a", "b", "a", "b"])
    <Keyed StreamingPCA(n_components=1): 2 keys>
    >>> fleet["a"].components_, fleet["b"].components_
    (array([[0.6, 0.8]]), array([[1., 0.]]))
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(
        self,
        template: Member,
        *,
        max_keys: int = MAX_KEYS,
        retire_after: Span | str | None = None,
        silent_after: Span | str | None = None,
    ) -> None:
        if not isinstance(template, StreamingPCA | Monitor):
            kind = type(template).__name__
            raise OptionError(f"Keyed takes a StreamingPCA or a Monitor; got {kind}")
        if isinstance(template, StreamingPCA) and template.n_rows_seen_:
            raise OptionError("every key would count this model's rows; give Keyed pca.fresh()")
        self.template = member_from(state_of(template))
        self.limits = KeyOptions(max_keys, retire_after, silent_after)
        self.n_retired = self.n_alarms = self.n_episodes = 0
        self._lock, self._roster, self._silences = threading.RLock(), Roster(), Silences()
        self._intake = Intake(self.options, model_of(template).features)
        self._store: Stack | Members = members_of(self.template)

    def __repr__(self) -> str:
        model = repr(model_of(self.template))
        return f"<Keyed {f'Monitor({model})' if self.monitors else model}: {len(self):,} keys>"

    def __len__(self) -> int:
        return len(self._roster.keys)

    def __iter__(self) -> Iterator[Any]:
        return iter([*self._roster.keys])

    def __contains__(self, key: object) -> bool:
        return self._roster.slot(key) is not None

    def __getitem__(self, key: Any) -> Any:
        with self._lock:
            return self._store.member(self._slot(key))

    def __delitem__(self, key: Any) -> None:
        with self._lock:
            self._keep(np.delete(np.arange(len(self)), self._slot(key)))

    def _slot(self, key: Any) -> int:
        if (slot := self._roster.slot(key)) is None:
            raise KeyError(key)
        return slot

    @property
    def options(self) -> Options:
        """Those of each key's model."""
        return model_of(self.template).options

    @property
    def monitors(self) -> bool:
        return isinstance(self.template, Monitor)

    @property
    def features(self) -> Features | None:
        return self._intake.features

    @property
    def n_rows_seen_(self) -> int:
        """Of all keys, retired ones too. Likewise `n_skipped_rows_` and `gap_counts_`."""
        return self._intake.n_rows

    @property
    def n_outliers_(self) -> int:
        """Of the keys that it has now."""
        if self.options.outliers == "keep" or not isinstance(self._store, Members):
            return 0
        with self._lock:
            return sum(model_of(member).n_outliers_ for member in self._store.settled())

    @property
    def n_skipped_rows_(self) -> int:
        return self._intake.n_skipped

    @property
    def gap_counts_(self) -> Indices:
        return self._intake.gaps

    def partial_fit(
        self,
        X: Any,
        *,
        keys: Any = None,
        sample_weight: Any = None,
        times: Any = None,
        columns: Sequence[str] | None = None,
    ) -> Self:
        """Learn each row under its key. The other arguments are those of `StreamingPCA`.

        `keys` has a value or a tuple for each row, or is one value for all. For a frame, text
        names the key's column, or a list several, which are then not learned.
        """
        if self.monitors:
            self.update(X, keys=keys, sample_weight=sample_weight, times=times, columns=columns)
            return self
        with self._lock:
            if taken := self._take(X, keys, sample_weight, times, columns):
                slots, block, features, sound = taken
                self._store.learn(slots, block, features, sound=sound)
                self._retire()
        return self

    def update(
        self,
        X: Any,
        *,
        keys: Any = None,
        sample_weight: Any = None,
        times: Any = None,
        columns: Sequence[str] | None = None,
    ) -> KeyedReport:
        """Give each row to its key's monitor, as `Monitor.update` does."""
        if not self.monitors:
            raise StreamPCAError("update is for Keyed(Monitor(...)); call partial_fit")
        with self._lock:
            if not (taken := self._take(X, keys, sample_weight, times, columns)):
                return KeyedReport(0, None)
            (slots, block, features, _), roster = taken, self._roster
            groups, n_rows = Groups(slots), len(slots)
            assert isinstance(self._store, Monitors) and isinstance(self.template, Monitor)
            whole = self._store.update(groups, block, features, roster)
            clock = np.empty((n_rows, 2))
            clock[:, 0] = np.arange(roster.n_rows - n_rows, roster.n_rows)
            clock[:, 1] = np.nan if block.times is None else block.times
            rule = Rule(self.template.options.warm_up or FIRST_ROWS, self.limits.least_silence)
            whole.silences = self._silences.follow(groups, clock, roster.keys, rule)
            self.n_alarms += int(whole.alarms.sum())
            self.n_episodes += len(whole.opened)
            whole.retired = self._retire()
            return whole

    def _take(
        self, X: Any, keys: Any, weights: Any, times: Any, columns: Sequence[str] | None
    ) -> tuple[Indices, Block, Features, bool] | None:
        """Check a whole batch, and only then count it and admit its new keys."""
        table, keys = with_keys(X, keys, columns)
        if not keys:
            return None
        template = self.template
        frozen = _is_frozen(template)
        timed = self.options.timed and not frozen
        if times is None and self.limits.timed:
            raise OptionError("retire_after or silent_after in time needs times= (--time-column)")
        intake, block, sound = self._intake.after(table, weights, times, timed=timed)
        slots, joining = self._roster.find(keys)
        if frozen and not model_of(template).features:
            self._refuse_unknown(slots, keys)
        assert intake.features is not None
        skips = intake.n_skipped > self.n_skipped_rows_
        self._admit(joining, intake, self._store_for(joining, intake.features))
        self._roster.hear(slots, block.times)
        if stale := self._roster.grow_older(slots, count_gaps(block.rows)[0] if skips else None):
            log.warning(
                "the result of %s is out of date: the last rows were all skipped, for their gaps",
                listed(map(quoted, stale), 3),
            )
        return slots, block, intake.features, sound

    def _refuse_unknown(self, slots: Indices, keys: Sequence[Any]) -> None:
        if unknown := np.flatnonzero(slots >= len(self)).tolist():
            raise RowError({row: f"there is no model of the key {keys[row]!r}" for row in unknown})

    def _store_for(self, joining: Sequence[Any], features: Features) -> Stack | Members:
        """One that these keys may join. The first keys decide its kind."""
        if not joining:
            return self._store
        room = most_models(features.width, self.options)
        if len(self) + len(joining) > min(room, most := self.limits.max_keys):
            advice = "give" if self.limits.retire_after is None else "shorten"
            limit = "max_keys (--max-keys)" if most <= room else "what this machine can hold"
            raise StreamPCAError(
                f"there would be more than {min(room, most):,} keys, which is {limit}. The "
                f"latest are {listed((quoted(str(key)) for key in joining[:-4:-1]), 3)}. If "
                f"keys come and go, {advice} retire_after (--retire-after)"
            )
        if not len(self) and not self.monitors and suits(self.options, features.width):
            return Stack(self.options, features, self._roster)
        return self._store

    def _admit(self, joining: Sequence[Any], intake: Intake, store: Stack | Members) -> None:
        self._store, self._intake = store, intake
        if joining:
            store.grow(len(self) + len(joining))
            self._roster.admit(joining)

    def _retire(self) -> list[tuple[Any, Episode]]:
        """Returns the episodes that this has ended."""
        roster, span = self._roster, self.limits.retire_after
        if span is None or (active := roster.active(span)) is None or len(active) == len(self):
            return []
        ended = []
        for slot in np.setdiff1d(np.arange(len(self)), active).tolist() if self.monitors else ():
            key, silence = roster.keys[slot], self._silences.ongoing.get(slot)
            own = [*self[key].episodes[-1:], *filter(None, [silence])]
            ended += [(key, replace(episode, ongoing=False)) for episode in own if episode.ongoing]
        self.n_retired += len(self) - len(active)
        self._keep(active)
        return ended

    def _keep(self, slots: Indices) -> None:
        self._silences.keep(slots, len(self))
        self._store.keep(slots)
        self._roster.keep(slots)

    def transform(
        self, X: Any, *, keys: Any = None, columns: Sequence[str] | None = None, strict: bool = True
    ) -> Any:
        """Each row's scores under its key's model: NaN if that has too few rows as yet.

        A key that has no model is refused or, unless `strict`, gives NaN too.
        """
        with self._lock:
            features = self.features
            table, keys = with_keys(X, keys, columns, features.places if features else None)
            features, block = self._intake.for_scores(table)
            slots, _ = self._roster.find(keys)
            if strict:
                self._refuse_unknown(slots, keys)
            known = np.flatnonzero(slots < len(self))
            whole = len(known) == len(slots)
            found = self._store.transform(slots[known], block if whole else block[known], features)
        scores = np.full((len(slots), found.shape[1]), np.nan, work_dtype(block.rows))
        scores[known] = found
        return table.answer(scores, score_names(scores.shape[1]))

    @property
    def bases(self) -> dict[Any, Basis]:
        """The current result of each key that has rows enough."""
        with self._lock:
            return {key: r.basis for key, (_, r) in zip(self, self.results(), strict=True) if r}

    def results(self) -> Iterator[tuple[str, Result | None]]:
        """Of every key, with its text. None where there are too few rows."""
        with self._lock:
            found = self._store.results(np.arange(len(self)))
            ages = self._roster.heard["age"].tolist()
            each = zip([*self._roster.texts], found, ages, strict=True)
        return ((text, own and own._replace(age=age)) for text, own, age in each)

    def heard(self) -> dict[str, tuple[int, int]]:
        """For each key's text: (a number that grows whenever it gets rows, its result's age)."""
        with self._lock:
            pairs = zip(*(self._roster.heard[n].tolist() for n in ("row", "age")), strict=True)
            return dict(zip(self._roster.texts, pairs, strict=True))

    @property
    def episodes(self) -> dict[Any, list[Episode]]:
        """Of each key that has any: those of its monitor, and its silences, which are number 0."""
        if not self.monitors:
            return {}
        with self._lock:
            found = {key: monitor.episodes for key, monitor in self.items()}
            for slot, episode in self._silences:
                found[self._roster.keys[slot]].append(episode)
        return {key: sorted(own, key=lambda e: e.start) for key, own in found.items() if own}

    @property
    def n_silent(self) -> int:
        return len(self._silences.ongoing)

    def excuse(self, key: Any) -> Episode | None:
        """Take a silent key's silence as normal. Returns the episode that this ends."""
        with self._lock:
            return self._silences.excuse(self._slot(key))

    @property
    def n_warming_up(self) -> int:
        with self._lock:
            return self._store.n_warming_up if isinstance(self._store, Monitors) else 0

    def merge(self, other: Keyed) -> Self:
        """Learn the rows that `other` has learned, under the same keys, leaving it as it is."""
        if not isinstance(other, Keyed) or self.monitors or other.monitors:
            raise StreamPCAError("keyed models merge only with other keyed models, not monitors")
        model_of(self.template).copy().merge(model_of(other.template))  # or else refuse the options
        first, second = sorted((self._lock, other._lock), key=id)  # one order, so no deadlock
        with first, second:
            if not len(other):
                return self
            slots, joining = self._roster.find(other._roster.keys)
            intake = self._intake.merged(other._intake)
            assert intake.features is not None
            ours, theirs = self._store_for(joining, intake.features), other._store
            if isinstance(ours, Stack) and isinstance(theirs, Stack):
                ours = ours.merged(theirs, slots)
            else:
                ours = self._as_members(model_of).merged(other._as_members(model_of), slots)
            self._admit(joining, intake, ours)
            self._roster.hear(slots, None)
        return self

    def _as_members(self, convert: Callable[[Any], Member]) -> Members:
        members, store = members_of(convert(self.template)), self._store
        for member in store.settled() if isinstance(store, Members) else self.values():
            members.add(convert(member))
        return members

    def converted(self, convert: Callable[[Any], Member], *, afresh: bool = False) -> Keyed:
        """A twin with `convert` of the template and of each member.

        With `afresh` it is for another stream, and has had no alarms or silences yet.
        """
        twin = self.copy()
        if _is_frozen(convert(twin.template)):  # a key with no result could never get one
            twin._keep(np.flatnonzero([result is not None for _, result in twin.results()]))
        twin._store = twin._as_members(convert)
        twin.template = twin._store.template
        if afresh:
            twin._silences.start_afresh()
            twin.n_alarms = twin.n_episodes = 0
            twin._intake = Intake(self.options, self.features)
        return twin

    def fresh(self) -> Keyed:
        """With the same template and limits, and no keys."""
        return Keyed(self.template, **vars(self.limits))

    def copy(self) -> Keyed:
        return self.from_state(self.state())

    def with_options(self, **changes: Any) -> Keyed:
        """A twin in which each key's model has other options, as `StreamingPCA.with_options`."""
        options, twin = self.options.changed(**changes), self.copy()
        if options == self.options:
            return twin
        convert = partial(changed, changes)
        if features := twin.features:
            refuse_features(features, options)
        if isinstance(twin._store, Stack) and features and suits(options, features.width):
            twin._store = twin._store.with_options(options)
        else:
            twin._store = twin._as_members(convert)
        twin.template, twin._intake = convert(twin.template), replace(twin._intake, options=options)
        return twin

    def replace_with(self, other: Keyed) -> Self:
        """Take over a copy of its template and keys, but for the limits."""
        twin = other.copy()
        with self._lock:
            vars(self).update(vars(twin), _lock=self._lock, limits=self.limits)
        return self

    def state(self) -> State:
        with self._lock:
            own = {
                "template": snapshot.packed(state_of(self.template)),
                "limits": self.limits.as_json(),
                "counts": [self.n_retired, self.n_alarms, self.n_episodes],
                "intake": self._intake.state(),
                "roster": self._roster.state(),
                "silences": self._silences.state(self._roster.texts),
                "stack" if isinstance(self._store, Stack) else "members": self._store.state(),
            }
        return {"options": self.options.as_json(), "keyed": own}

    @classmethod
    def from_state(cls, state: State) -> Self:
        if "keyed" not in state:
            raise SnapshotError("it holds one model, and not one for each key")
        own = state["keyed"]
        fleet = cls(member_from(snapshot.unpacked(own["template"])), **own["limits"])
        fleet.n_retired, fleet.n_alarms, fleet.n_episodes = own["counts"]
        fleet._intake = Intake.from_state(fleet.options, own["intake"])
        if "stack" in own and fleet.features:
            fleet._store = Stack(fleet.options, fleet.features, fleet._roster)
        fleet._store.restore(own.get("stack") or own["members"])
        fleet._roster.restore(own["roster"])
        fleet._silences.restore(own["silences"], fleet._slot)
        return fleet

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state, (self.state(),)

    def save(self, path: PathLike) -> None:
        """Write all the keys as one snapshot, atomically."""
        snapshot.write(path, self.state() | {"extra": None})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Those in a snapshot, or in the newest sound one of a folder."""
        fleet, _ = snapshot.load(path, lambda state: "keyed" in state and cls.from_state(state))
        if fleet is False:
            raise SnapshotError(f"{path} holds one model, not one for each key; use load")
        return fleet


def _is_frozen(member: Member) -> bool:
    return isinstance(member, Monitor) and member.options.frozen


Model = StreamingPCA | Keyed
