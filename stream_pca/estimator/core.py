"""What a model holds: a learner and its last basis, for any thread to read, solved on demand."""

from __future__ import annotations

import logging
import os
import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.basis.attributes import FittedAttributes
from stream_pca.basis.basis import Basis
from stream_pca.basis.schedule import Schedule
from stream_pca.basis.scree import Scree, scree_of
from stream_pca.basis.solving import (
    lone_feature_warning,
    plain_number,
    shortfall_warning,
    solve,
    too_few_rows,
    wild_rows_warning,
)
from stream_pca.learner import Learner
from stream_pca.options import Options
from stream_pca.rows.arrays import State
from stream_pca.rows.features import Features
from stream_pca.summaries.protocol import Summary

log = logging.getLogger("stream_pca")

Lineage = tuple[tuple[str, int], ...]
"""Each life that gave a model rows, with the number that it had by the end of it."""
_MOST_LIVES = 256


class Solved(NamedTuple):
    basis: Basis | None = None
    revision: int = -1
    """The learner's, when the basis was solved."""
    start: object = None


class Core(FittedAttributes):
    """The results of a `StreamingPCA`, and the locks under which it learns."""

    options: Options
    origin: State
    """How its sources wrote their numbers and gaps, so that later ones are read alike."""
    _untimed: bool
    _learner: Learner | None
    _solved: Solved
    _scored: Basis | None
    _schedule: Schedule | None
    _life: str
    """Marks the rows that it learns. A copy has another, since the two may part ways."""
    _ancestry: Lineage

    def __init__(self, options: Options) -> None:
        self._lock = threading.Lock()  # guards the learner
        self._solving = threading.RLock()  # held by reads; taken first, so learning never waits
        self._reading = threading.RLock()  # held while a stream is learned, on a copy
        self._busy = False  # whether a thread is solving
        self._advised: set[object] = set()  # shared with copies, so that each is given once
        self._become(options, None, Solved())

    def _become(
        self,
        options: Options,
        learner: Learner | None,
        solved: Solved,
        due: State | None = None,
        origin: State | None = None,
        ancestry: Lineage = (),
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
                _life=new_life(),
                _ancestry=ancestry,
            )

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
        for advise in (wild_rows_warning, lone_feature_warning, shortfall_warning):
            if advise not in self._advised and (warning := advise(basis, self.options)):
                self._advised.add(advise)
                log.warning("%s", warning)
        return basis

    def _solve(self) -> Basis:
        (previous, revision, start), schedule = self._solved, self._schedule
        if previous is not None and fitted(self._learner).revision == revision:
            return previous
        if schedule:
            with self._lock:
                schedule.restart()
        learner = fitted(self._flushed())
        summary, names = learner.summary(), learner.features.names
        basis, start = solve(summary, self.options, learner.method, names, previous, start)
        self._solved = Solved(basis, learner.revision, start)
        if schedule:
            with self._lock:
                schedule.grant(basis, learner.count / learner.n_rows)
        return basis

    def hold_advice(self) -> None:
        """Give no advice on units or wild rows, here or from copies, where it has no use."""
        self._advised |= {lone_feature_warning, wild_rows_warning}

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

    def scree(self, *, quick: bool = False) -> Scree:
        """The variances of all the components, however few are kept, and a suggested number.

        If `quick`, it makes do with those that are kept where the rest would take seconds.
        """
        return scree_of(self.summary(), self.options, self.basis if quick else None)

    def summary(self, *, as_filled: bool = False) -> Summary:
        """A copy of the summary of the rows that count now.

        `as_filled` leaves out the variance that imputed cells lack.
        """
        return fitted(self._flushed()).summary(as_filled=as_filled)

    def _lineage(self, learner: Learner | None) -> Lineage:
        inherited = self._ancestry[-1][1] if self._ancestry else 0
        if learner is None or learner.n_rows == inherited:
            return self._ancestry
        return (*self._ancestry[-_MOST_LIVES:], (self._life, learner.n_rows))

    def continues(self, earlier: Core) -> bool | None:
        """Whether it is `earlier` with more rows, or none more. None if either does not say."""
        ours, theirs = (model._lineage(model._learner) for model in (self, earlier))
        if not (self._ancestry or earlier._ancestry) and self is not earlier:
            return None
        return bool(theirs) and dict(ours).get(theirs[-1][0], 0) >= theirs[-1][1]

    def since(self, earlier: Core | None) -> tuple[Summary, float | None]:
        """`Learner.since`, given a model that this one `continues`, or None for all the rows."""
        return fitted(self._flushed()).since(earlier._flushed() if earlier else None)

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
    def n_outliers_(self) -> int:
        """The rows seen that `outliers="skip"` leaves out. The latest may yet be judged anew."""
        learner = self._flushed() if self.options.outliers == "skip" else None
        return learner.n_outliers if learner else 0

    @property
    def gap_counts_(self) -> NDArray[np.intp]:
        """The missing cells of each feature."""
        with self._lock:
            return fitted(self._learner).gaps

    @property
    def n_features_in_(self) -> int:
        return fitted(self._learner).features.width

    @property
    def feature_names_in_(self) -> NDArray[Any] | None:
        """The names of the features, or None if they came without."""
        names = self._learner.features.names if self._learner else None
        return None if names is None else np.array(names, object)

    @property
    def method_(self) -> str:
        """The method that runs."""
        return fitted(self._learner).method

    @property
    def features(self) -> Features | None:
        """None before the first row."""
        return self._learner.features if self._learner else None

    @property
    def stamp(self) -> object:
        """Equal to an earlier stamp only if nothing has been learned or replaced since."""
        learner = self._learner
        return learner and (self._life, learner.revision)


def new_life() -> str:
    return os.urandom(8).hex()


def fitted(learner: Learner | None) -> Learner:
    if learner is None:
        raise too_few_rows(0)
    return learner
