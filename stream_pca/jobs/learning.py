"""Feeding a source's batches to a model."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_pca.basis.basis import Basis
from stream_pca.errors import NotFittedError, OptionError, OptionsChangedError, StreamPCAError
from stream_pca.estimator import StreamingPCA
from stream_pca.export import gaps_by_column, joined, objects, results_of
from stream_pca.history import STALE_ROWS, History
from stream_pca.jobs.conforming import Conformer
from stream_pca.jobs.protocol import Job
from stream_pca.rows.arrays import State
from stream_pca.rows.features import Features, columns_named
from stream_pca.rows.screening import count_gaps
from stream_pca_connectors.protocol import Batch
from stream_pca_connectors.selection import Demand
from stream_pca_connectors.wording import listed, quoted

if TYPE_CHECKING:
    from stream_pca.jobs.view import KeyView, View
    from stream_pca.keyed.fleet import Model

log = logging.getLogger(__name__)

OTHER_WORK = (
    "fit and monitor cannot resume each other's snapshots; start from them with --from, and give "
    "--snapshots another folder"
)
_ADVICE = "--missing impute (fill them from the model), --missing zero"


class Learning(Job):
    """With `protective`, a result that rests on a minority of the rows is refused.

    `features` are those that the model is to have, if others have learned the first rows.
    """

    def __init__(
        self, pca: Model, *, protective: bool = False, features: Features | None = None
    ) -> None:
        self.pca, self._protective, self._features = pca, protective, features
        self._conformer = Conformer(
            takes_gaps=pca.options.takes_gaps, checks=bool(pca.n_rows_seen_)
        )
        self._age, self._stale_at = 0, STALE_ROWS
        self._objects: dict[str | None, bytes | None] = {}
        self._published: dict[str, tuple[int, int]] = {}
        self.trail: list[tuple[str, int]] | None = None
        """If it is a list: where each batch began, and its rows, for another pass to retrace."""

    def demand(self) -> Demand:
        options, features = self.pca.options, self.pca.features
        known = (features and features.names) or ()
        retires = not isinstance(self.pca, StreamingPCA) and self.pca.limits.retire_after
        ordered = options.order_matters or bool(retires)
        return Demand(known=known, grow=options.takes_gaps, ordered=ordered)

    def step(self, batch: Batch) -> None:
        pca, batch = self.pca, self._conformed(batch)
        skipped = pca.n_skipped_rows_
        pca.partial_fit(batch.values, **self._keywords(batch))
        if not isinstance(pca, StreamingPCA):
            return
        if self.trail is not None and pca.features and pca.method_ == "svd":
            self.trail.append((batch.locate(0), len(batch)))
        self._note_age(batch, skips=pca.n_skipped_rows_ > skipped)

    def _conformed(self, batch: Batch) -> Batch:
        features = self.pca.features or self._features
        room = self.pca.options.room(features.width) if features else 0
        return self._conformer.conform(batch, features, room)

    def _keywords(self, batch: Batch, *, learns: bool = True) -> dict[str, Any]:
        timed = learns and self.pca.options.timed
        if timed and batch.times is None:
            raise OptionError(
                "a half-life or window in time needs each row's time; name it with --time-column"
            )
        times = batch.times if timed else None
        keywords = {"sample_weight": batch.weights, "times": times, "columns": batch.columns}
        if isinstance(self.pca, StreamingPCA):
            return keywords
        if self.pca.limits.timed and not timed:
            from stream_pca.jobs.records import clock_of

            keywords["times"] = clock_of(batch)
        return keywords | {"keys": batch.by}

    def _note_age(self, batch: Batch, *, skips: bool) -> None:
        """Count the rows that were skipped after the last one that was learned."""
        if not (skips and count_gaps(batch[-1:].values)[0][0]):
            self._age = 0
            return
        complete = np.flatnonzero(~count_gaps(batch.values)[0])
        self._age = len(batch) - 1 - int(complete[-1]) if len(complete) else self._age + len(batch)
        features = self.pca.features
        if self._age >= self._stale_at and features and self.pca.n_rows_seen_:
            self._stale_at = 2 * self._age
            gaps = count_gaps(batch[-self._age :].values)[1]
            silent = [features.labels[place] for place in np.flatnonzero(gaps == gaps.max())]
            log.warning(
                "the result is out of date: the last %s rows were all skipped, for gaps in %s. To "
                "learn such rows, choose %s or --exclude",
                f"{self._age:,}",
                columns_named(silent),
                _ADVICE,
            )

    def progress(self) -> dict[str, Any]:
        pca = self.pca
        counts = {"rows": pca.n_rows_seen_, "skipped_rows": pca.n_skipped_rows_}
        counts["learned_rows"] = pca.n_rows_seen_
        if isinstance(pca, StreamingPCA):
            return counts | {"age": self._age, "outliers": pca.n_outliers_}
        return counts | {"n_keys": len(pca), "retired_keys": pca.n_retired}

    def state(self) -> State:
        return self.pca.state()

    def restore(self, state: State) -> None:
        if "options" not in state:
            raise StreamPCAError("it holds no model")
        saved: Any = self.pca.from_state(state)
        history = History.from_extra(state["extra"])
        if "keyed" in state and saved.monitors != getattr(self.pca, "monitors", None):
            raise StreamPCAError(OTHER_WORK)
        if cause := saved.options.difference(self.pca.options):
            raise OptionsChangedError(cause)
        self.pca.replace_with(saved.with_options(**self.pca.options.effort))
        self._conformer = Conformer(takes_gaps=saved.options.takes_gaps, checks=False)
        self._conformer.left_out |= history.left_out
        self._age = history.age

    def annotate(self, history: History) -> History:
        left_out = history.left_out | self._conformer.left_out
        return replace(history, left_out=left_out, age=self._age)

    def objection(self) -> str | None:
        skipped, learned = self.pca.n_skipped_rows_, self.pca.n_rows_seen_
        if not self._protective or skipped <= learned:
            return None
        counts = gaps_by_column(self.pca.features, self.pca.gap_counts_)
        gaps = (f"{quoted(name)} ({count:,})" for name, count in counts.items())
        return (
            f"{skipped:,} of {skipped + learned:,} rows are incomplete, and skipping them would "
            f"leave {learned:,}. The gaps are in {listed(gaps, 12)}. Choose {_ADVICE}, or "
            "--missing skip (use the complete rows anyway), or leave columns out with --exclude"
        )

    def basis(self, *, glimpse: bool = False) -> Basis | None:
        if isinstance(self.pca, StreamingPCA):
            with suppress(NotFittedError):  # reading a basis decides how the next one is aligned
                return (self.pca.copy() if glimpse else self.pca).basis
        return None

    def model(self) -> StreamingPCA | None:
        return self.pca if isinstance(self.pca, StreamingPCA) and not self.monitors else None

    def result(self, history: History) -> bytes | None:
        self._objects = objects(results_of(self.pca), self.pca.options, history)
        return joined(self._objects) if any(self._objects.values()) else None

    def view(self, history: History) -> View:
        from stream_pca.jobs.view import View

        return View(self._key_views(), self.pca.features, self.pca.options, history, self.monitors)

    def _key_views(self) -> dict[str | None, KeyView]:
        from stream_pca.jobs.view import KeyView

        return {key: KeyView(result) for key, result in results_of(self.pca).items()}

    def changes(self) -> Mapping[str, bytes] | None:
        if isinstance(self.pca, StreamingPCA):
            return None
        before, self._published = self._published, self.pca.heard()
        changed = (key for key, heard in self._published.items() if before.get(key) != heard)
        return {key: own for key in changed if (own := self._objects[key])}
