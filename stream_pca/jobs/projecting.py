"""Writing the scores of a source's rows, or the rows of its scores, to a sink."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from stream_pca.basis.basis import Basis
from stream_pca.errors import StreamPCAError
from stream_pca.estimator import StreamingPCA
from stream_pca.jobs.conforming import Conformer
from stream_pca.jobs.scoring import Scoring, require_width
from stream_pca.options import Options
from stream_pca.rows.arrays import Floats, State
from stream_pca.rows.features import Features, columns_named
from stream_pca_connectors.names import element_names, vector_name
from stream_pca_connectors.protocol import Batch, Sink
from stream_pca_connectors.selection import Demand

log = logging.getLogger(__name__)

MOST_CELLS = 1 << 20


def check_resumable(saved: Options, newest: State | None) -> None:
    """Refuse to go on where another model has scored the earlier rows, or else say so.

    `newest` is None unless the model was the newest of a folder. Then the run goes on with the one
    that it had, provided that this has the options which `newest` asks for.
    """
    if newest is None or any(getattr(saved, name) != value for name, value in newest.items()):
        raise StreamPCAError(
            "its rows were scored with another model or other options, and the two would not "
            "compare; ask for the same, or give this one its own --snapshots and output"
        )
    log.info("going on with the model that scored the earlier rows, not the newest")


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


def results_table(
    batch: Batch, results: Floats, names: Sequence[str], vector: str | None, *, keyed: bool = False
) -> pl.DataFrame:
    """The batch's carried columns and key, then the results: under `names`, or as one `vector`."""
    results = np.ascontiguousarray(results, batch.values.dtype)
    if vector is None:
        table = pl.DataFrame(results, list(names), orient="row")
    else:
        table = pl.Series(vector, results).to_frame()
    return with_carried(batch.carried, with_key(batch.by if keyed else None, table))


class Projection(Scoring):
    """A vector in gives a vector out. All the rows of an output come from one basis."""

    CALL, KEYED = "transform", False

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
        keyed = self.KEYED and self._format != "npy"
        table = results_table(batch, results, self._names(), self._vector(batch), keyed=keyed)
        self.outputs[0].write(table, batch)

    def finish(self) -> None:
        """A source of no rows still gives a table with its columns."""
        if not self._rows:
            self.outputs[0].write(pl.DataFrame(schema=dict.fromkeys(self._names(), pl.Float64)))

    def state(self) -> State:
        own = {"rows": self._rows, "incomplete": self._incomplete, "call": self.CALL}
        return {"extra": {"job": own | {"model": self._model.state()}}}

    def restore(self, state: State) -> None:
        own = (state["extra"] or {}).get("job", {})
        if own.get("call") != self.CALL:
            raise StreamPCAError(f"it is not of {self.CALL}; give --snapshots another folder")
        saved = StreamingPCA.from_state(own["model"])
        then, now = saved.basis, self._basis
        if then.feature_names != now.feature_names or not all(
            np.array_equal(getattr(then, part), getattr(now, part))
            for part in ("mean", "scale", "components", "explained_variance", "whiten", "rotation")
        ):
            check_resumable(saved.options, self._newest)
        self._go_on(saved, own)

    def _go_on(self, saved: Any, own: State) -> None:
        self._model, self._basis = saved, self._basis_of(saved)
        self._conformer = Conformer(takes_gaps=self._basis.takes_gaps, checks=False)
        self._rows, self._incomplete = own["rows"], own["incomplete"]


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
