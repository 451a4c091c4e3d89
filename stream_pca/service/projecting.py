"""Turning a source's rows into scores, or scores back into rows, for a sink."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from stream_pca.errors import StreamPCAError
from stream_pca.estimator import StreamingPCA
from stream_pca.rows.arrays import to_numpy
from stream_pca.rows.features import listed
from stream_pca.service.job import Job, column_labels
from stream_pca_connectors.cells import MISSING
from stream_pca_connectors.protocol import Batch, Sink, Source

MOST_CELLS = 1 << 20
NUMERIC = ("not in the model", "not in --columns", "a counter", "a clock")
"""The reasons for leaving out a column that `Selection.pick` gives only for numeric ones."""
INTEGER = r"^-?(0|[1-9][0-9]*)$"
DECIMAL = r"^-?(0|[1-9][0-9]{0,14})?(\.[0-9]+)?([eE][-+]?[0-9]+)?$"


def vector_name(columns: Sequence[str] | None) -> str | None:
    """The name of the one vector that these columns are the elements of, if they are.

    >>> vector_name(["v[0]", "v[1]"]), vector_name(["v[0]", "w"])
    ('v', None)
    """
    name = columns[0].removesuffix("[0]") if columns else ""
    whole = columns and all(column == f"{name}[{i}]" for i, column in enumerate(columns))
    return name if whole else None


def beside(carried: pl.DataFrame | None, results: pl.DataFrame) -> pl.DataFrame:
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


def with_numbers(carried: pl.DataFrame, left_out: Mapping[str, str]) -> pl.DataFrame:
    """A text file's numeric columns as numbers, unless that would change them, as it would 007."""
    return pl.DataFrame(
        _as_numbers(text)
        if text.dtype == pl.String and left_out.get(text.name) in NUMERIC
        else text
        for text in carried
    )


def _as_numbers(text: pl.Series) -> pl.Series:
    cells = text.rename("cells").str.strip_chars()  # polars would take ^a$ for a pattern
    cells = cells.set(cells.str.to_lowercase().is_in(MISSING).fill_null(False), None)
    for pattern, kind in ((INTEGER, pl.Int64), (DECIMAL, pl.Float64)):
        if cells.str.contains(pattern).all():
            numbers = cells.cast(kind, strict=False)
            return numbers.rename(text.name) if numbers.null_count() == cells.null_count() else text
    return text


class Projection(Job):
    """One row out for each row in, from a model that learns nothing.

    `written` is the sink's format.
    """

    def __init__(self, pca: StreamingPCA, sink: Sink, *, inverse: bool, written: str) -> None:
        super().__init__(pca)
        self.ordered = False
        self._basis, self._sink = pca.basis, sink
        self._inverse, self._written = inverse, written
        self._rows = self._incomplete = 0
        self._plan: tuple[tuple[str, ...] | None, str | None] | None = None
        """The latest columns in, and the name of the vector that they give, if they give one."""
        self._names = column_labels(pca) if inverse else self._basis.score_names
        self.most_rows = max(MOST_CELLS // len(self._names), 1)

    @property
    def needs(self) -> tuple[str, ...]:
        """The columns to ask the source for."""
        features, scores = self._basis.feature_names or (), self._basis.score_names
        if not self._inverse:
            return features
        vector = vector_name(features)
        return scores + tuple(f"{vector}[{i}]" for i in range(len(scores)) if vector)

    def feed(self, source: Source, batch: Batch) -> None:
        if not len(batch):
            return
        if self._plan is None or self._plan[0] is not batch.columns:
            self._plan = batch.columns, self._vector_out(batch)
        if self._written == "npy":
            batch = replace(batch, carried=None)
        elif batch.carried is not None and self._written not in ("csv", "tsv"):
            batch = replace(batch, carried=with_numbers(batch.carried, source.status().left_out))
        super().feed(source, replace(batch, columns=None) if self._inverse else batch)

    def _vector_out(self, batch: Batch) -> str | None:
        vector, features = vector_name(batch.columns), self._basis.feature_names
        if self._inverse and batch.columns and not vector:
            absent = [name for name in self._basis.score_names if name not in batch.columns]
            if absent:
                raise StreamPCAError(f"--inverse reads scores; the source lacks {listed(absent)}")
        width = len(self._basis.components if self._inverse else self._basis.mean)
        by_place = self._inverse or not (features and batch.columns)
        if by_place and batch.values.shape[1] != width:
            raise StreamPCAError(
                f"{batch.locate(0)}: the model takes {width:,} values a row, but the source has "
                f"{batch.values.shape[1]:,}; choose them with --columns or --exclude"
            )
        return vector_name(features) if self._inverse and features else vector

    def step(self, batch: Batch) -> None:
        assert self._plan
        if self._inverse:
            results = self._basis.inverse_transform(batch.values)
        else:
            results = self._basis.transform(batch.values, columns=batch.columns)
        results = to_numpy(results).astype(batch.values.dtype, copy=False)
        table = self._table(results, self._plan[1])
        self._sink.write(beside(batch.carried, table))
        self._rows += len(batch)
        self._incomplete += int(np.isnan(results[:, 0]).sum())

    def _table(self, results: Any, vector: str | None) -> pl.DataFrame:
        if vector is None:
            return pl.DataFrame(results, list(self._names), orient="row")
        return pl.Series(vector, np.ascontiguousarray(results)).to_frame()

    def flush(self) -> None:
        self._sink.flush()

    def finish(self) -> None:
        """A source of no rows still gives a table with its columns."""
        if not self._rows:
            self._sink.write(self._table(np.empty((0, len(self._names))), None))

    def counts(self) -> tuple[int, int]:
        return self._rows, self._incomplete
