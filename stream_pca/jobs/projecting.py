"""Writing the scores of a source's rows, or the rows of its scores, to a sink."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from stream_pca import snapshot
from stream_pca.basis.basis import Basis, score_names
from stream_pca.errors import NotFittedError, OptionError, StreamPCAError
from stream_pca.estimator import StreamingPCA
from stream_pca.jobs.conforming import Conformer
from stream_pca.jobs.learning import Learning
from stream_pca.jobs.protocol import saved_job
from stream_pca.jobs.scoring import Scoring, require_width
from stream_pca.rows.arrays import Floats, State, to_numpy
from stream_pca.rows.features import Features, columns_named
from stream_pca_connectors.names import element_names, vector_name
from stream_pca_connectors.protocol import Batch, Sink
from stream_pca_connectors.selection import Demand

log = logging.getLogger(__name__)

MOST_CELLS = 1 << 20
REFRESH = 0.02
"""The default for scores that are written as the model learns."""


def with_carried(carried: pl.DataFrame | None, results: pl.DataFrame) -> pl.DataFrame:
    """The carried columns, then the results. A carried name that is taken gains `_input`."""
    if carried is None or not carried.width:
        return results
    taken = {*carried.columns, *results.columns}
    renamed: dict[str, str] = {}
    for name in {*carried.columns} & {*results.columns}:
        free = name
        while free in taken:
            free += "_input"
        taken.add(renamed.setdefault(name, free))
    return carried.rename(renamed).hstack(results)


def with_key(keys: Any, records: pl.DataFrame) -> pl.DataFrame:
    """Under `--by`, each record begins with its key."""
    if keys is None:
        return records
    return with_carried(pl.Series("key", list(keys), pl.String).to_frame(), records)


def carrying(demand: Demand, output_format: str) -> Demand:
    """The demand, with the columns that are left out carried as that format can hold them."""
    return replace(
        demand, carry=output_format != "npy", keys=True, typed=output_format not in ("csv", "tsv")
    )


def _table(
    batch: Batch, results: Floats, names: Sequence[str], vector: str | None, *, keyed: bool
) -> pl.DataFrame:
    """The batch's carried columns and key, then the results: under `names`, or as one `vector`."""
    results = np.ascontiguousarray(results, batch.values.dtype)
    if vector is None:
        table = pl.DataFrame(results, list(names), orient="row")
    else:
        table = pl.Series(vector, results).to_frame()
    return with_carried(batch.carried, with_key(batch.by if keyed else None, table))


def _scores(model: Any, batch: Batch) -> Floats:
    keys = {} if isinstance(model, StreamingPCA) else {"keys": batch.by, "strict": False}
    return to_numpy(model.transform(batch.values, columns=batch.columns, **keys))


class Projection(Scoring):
    """A vector in gives a vector out. All the rows of an output come from one basis.

    `newest` is None unless the model was the newest of a folder. Then a resumed run goes on with
    the one that it had, provided that this has the options which `newest` asks for.
    """

    CALL = "transform"

    def __init__(
        self, model: Any, sink: Sink, output_format: str, *, newest: State | None = None
    ) -> None:
        super().__init__(self._basis_of(model), self._write)
        self._model, self._newest = model, newest
        self.outputs, self._format = [sink], output_format
        self.most_rows = max(MOST_CELLS // len(self._names()), 1)

    @staticmethod
    def _basis_of(model: Any) -> Basis:
        basis: Basis = model.basis
        return basis

    def demand(self) -> Demand:
        return carrying(super().demand(), self._format)

    def _names(self) -> tuple[str, ...]:
        return self._basis.score_names

    def _vector(self, batch: Batch) -> str | None:
        return vector_name(batch.columns)

    def _write(self, batch: Batch, results: Floats) -> None:
        keyed = not isinstance(self._model, StreamingPCA) and self._format != "npy"
        table = _table(batch, results, self._names(), self._vector(batch), keyed=keyed)
        self.outputs[0].write(table, batch)

    def finish(self) -> None:
        """A source of no rows still gives a table with its columns."""
        if not self._rows:
            self.outputs[0].write(pl.DataFrame(schema=dict.fromkeys(self._names(), pl.Float64)))

    def _kept(self) -> State:
        """What a snapshot holds of the model."""
        return {"call": self.CALL, "model": self._model.state()}

    def _saved(self, own: State) -> tuple[Any, bool] | None:
        """(the model that was `_kept`, whether it scores as this one does). None of other work."""
        if own.get("call") != self.CALL:
            return None
        saved = StreamingPCA.from_state(own["model"])
        then, now = saved.basis, self._basis
        return saved, then.feature_names == now.feature_names and all(
            np.array_equal(getattr(then, part), getattr(now, part))
            for part in ("mean", "scale", "components", "explained_variance", "whiten", "rotation")
        )

    def state(self) -> State:
        own = {"rows": self._rows, "incomplete": self._incomplete, **self._kept()}
        return {"extra": {"job": own}}

    def restore(self, state: State) -> None:
        if (found := self._saved(own := saved_job(state))) is None:
            raise StreamPCAError(f"it is not of {self.CALL}; give --snapshots another folder")
        self._model, is_same = found
        if not is_same:
            wanted = self._newest
            if wanted is None or not wanted.items() <= vars(self._model.options).items():
                raise StreamPCAError(
                    "its rows were scored with another model or other options, and the two would "
                    "not compare; ask for the same, or give this one its own --snapshots and output"
                )
            log.info("going on with the model that scored the earlier rows, not the newest")
        self._basis = self._basis_of(self._model)
        self._conformer = Conformer(takes_gaps=self._basis.takes_gaps, checks=False)
        self._rows, self._incomplete = own["rows"], own["incomplete"]


class KeyedProjection(Projection):
    """The rows of a key that has no result get NaN."""

    CALL = "transform --by"

    @staticmethod
    def _basis_of(model: Any) -> Basis:
        """The one with the most components, which names the columns for all."""
        bases: list[Basis] = [*model.bases.values()]
        if not bases:
            raise StreamPCAError("no key of the model has rows enough for a result")
        return max(bases, key=lambda basis: len(basis.components))

    def demand(self) -> Demand:
        return replace(super().demand(), needs=self._model.features.names or ())

    def _results(self, batch: Batch) -> Any:
        fleet, width = self._model, len(self._names())
        rows = self._conformer.conform(batch, fleet.features)
        require_width(rows, fleet.features.width)
        found = _scores(fleet, rows)
        scores = np.repeat(0 * found[:, :1], width, axis=1)
        scores[:, : found.shape[1]] = found[:, :width]
        return scores

    @cached_property
    def _packed(self) -> bytes:
        return snapshot.packed(self._model.state())

    def _kept(self) -> State:
        return {"keyed": self._packed}

    def _saved(self, own: State) -> tuple[Any, bool] | None:
        if "keyed" not in own:
            return None
        ours, self._packed = self._packed, own["keyed"]
        return self._model.from_state(snapshot.unpacked(self._packed)), ours == self._packed


class Reconstruction(Projection):
    """Reads what a `Projection` wrote."""

    CALL = "transform --inverse"

    def demand(self) -> Demand:
        scores, vector = self._basis.score_names, vector_name(self._basis.feature_names)
        elements = element_names(vector, len(scores)) if vector else []
        return replace(super().demand(), needs=(*scores, *elements))

    def _names(self) -> tuple[str, ...]:
        return self._basis.features.labels

    def _vector(self, batch: Batch) -> str | None:
        return vector_name(self._basis.feature_names or batch.columns)

    def _results(self, batch: Batch) -> Any:
        names = self._basis.score_names
        by_name = batch.columns if not vector_name(batch.columns) else None
        if by_name and (absent := Features(len(names), names).absent(by_name)):
            raise StreamPCAError(
                f"--inverse reads scores; the source lacks {columns_named(absent)}"
            )
        require_width(batch, len(names))
        return self._basis.inverse_transform(batch.values)


class LearningScores(Learning):
    """Each batch is learned and then scored. Until there is a basis, scores are NaN."""

    def __init__(self, pca: Any, sink: Sink, output_format: str, *, protective: bool) -> None:
        super().__init__(pca, protective=protective)
        self.outputs, self._format = [sink], output_format

    def demand(self) -> Demand:
        return carrying(super().demand(), self._format)

    def step(self, batch: Batch) -> None:
        batch, options = self._conformed(batch), self.pca.options
        if options.n_components is None and options.method_for(batch.values.shape[1]) == "svd":
            raise OptionError("--scores of rows this wide needs -k, or their number would change")
        super().step(batch)
        try:
            scores = _scores(self.pca, batch)
        except NotFittedError:
            width = options.n_components or batch.values.shape[1]
            scores = np.full((len(batch), int(width)), np.nan)
        names, vector = score_names(scores.shape[1]), vector_name(batch.columns)
        keyed = not isinstance(self.pca, StreamingPCA) and self._format != "npy"
        self.outputs[0].write(_table(batch, scores, names, vector, keyed=keyed), batch)
