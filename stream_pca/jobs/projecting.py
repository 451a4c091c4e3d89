"""Writing the scores of a source's rows, or the rows of its scores, to a sink."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from stream_pca.basis.basis import Basis
from stream_pca.errors import StreamPCAError
from stream_pca.jobs.scoring import Scoring, require_width
from stream_pca.rows.arrays import Floats
from stream_pca.rows.features import Features, columns_named
from stream_pca_connectors.names import element_names, vector_name
from stream_pca_connectors.protocol import Batch, Sink
from stream_pca_connectors.selection import Demand

MOST_CELLS = 1 << 20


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


def carrying(demand: Demand, output_format: str) -> Demand:
    """The demand, with the columns that are left out carried as that format can hold them."""
    return replace(
        demand, carry=output_format != "npy", keys=True, typed=output_format not in ("csv", "tsv")
    )


class Projection(Scoring):
    """A vector in gives a vector out."""

    def __init__(self, basis: Basis, sink: Sink, output_format: str) -> None:
        super().__init__(basis, self._write)
        self._sink, self._format = sink, output_format
        self.most_rows = max(MOST_CELLS // len(self._names()), 1)

    def demand(self) -> Demand:
        return carrying(super().demand(), self._format)

    def _names(self) -> tuple[str, ...]:
        return self._basis.score_names

    def _vector(self, batch: Batch) -> str | None:
        return vector_name(batch.columns)

    def _write(self, batch: Batch, results: Floats) -> None:
        results = np.ascontiguousarray(results, batch.values.dtype)
        if (vector := self._vector(batch)) is None:
            table = pl.DataFrame(results, list(self._names()), orient="row")
        else:
            table = pl.Series(vector, results).to_frame()
        self._sink.write(with_carried(batch.carried, table), batch)

    def flush(self) -> None:
        self._sink.flush()

    def finish(self) -> None:
        """A source of no rows still gives a table with its columns."""
        if not self._rows:
            self._sink.write(pl.DataFrame(schema=dict.fromkeys(self._names(), pl.Float64)))


class Reconstruction(Projection):
    """Reads what a `Projection` wrote."""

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
