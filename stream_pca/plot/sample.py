"""The rows that a picture shows: a bounded sample of their scores, colours and labels."""

from __future__ import annotations

import logging
from typing import Any, Self

import numpy as np
import polars as pl

from stream_pca.errors import OptionError
from stream_pca.plot.model import Plane
from stream_pca.rows.arrays import Floats, Indices, to_numpy
from stream_pca.rows.per_row import per_row
from stream_pca.rows.tables import as_frame, read_table
from stream_pca_connectors.cells import DATE, GapCodes, is_number
from stream_pca_connectors.names import find_name
from stream_pca_connectors.protocol import Batch
from stream_pca_connectors.selection import no_such_column
from stream_pca_connectors.tables.frames import from_rows

log = logging.getLogger("stream_pca")

MOST_POINTS, MOST_NAMED_ROWS = 20_000, 80
_FARTHEST = 10
"""More would look like a cluster of their own, beyond the thinned tail."""
_GOLDEN = (5**0.5 - 1) / 2


class Sample:
    """Its `rows` have the columns `row`, `x`, `y`, and perhaps `color` and `label`.

    `color` and `label` name columns. With no `label`, a small table's row names are taken, and
    with an empty one, nothing is.
    """

    def __init__(
        self,
        plane: Plane,
        color: str | None = None,
        label: str | None = None,
        gaps: GapCodes | None = None,
    ) -> None:
        self.plane, self.color, self.gaps = plane, color, gaps or GapCodes()
        self.rows = pl.DataFrame(schema={"row": int, "x": float, "y": float})
        self.n_rows, self._label, self._has_warned = 0, label, False
        self._seen: dict[str, None] = {}

    @classmethod
    def of(cls, plane: Plane, X: Any, color: Any = None, label: Any = None) -> Self:
        """Of rows in memory. `color` and `label` are columns of a frame, or a value for each."""
        scores = to_numpy(read_table(plane.basis.transform(X)).rows)
        title = color if isinstance(color, str) else getattr(color, "name", None)
        sample = cls(plane, None if title is None else str(title), None if label is None else "")
        if label is None and len(scores) <= MOST_NAMED_ROWS:
            label = _row_names(X)
        columns = {
            role: _values(X, given, role, len(scores))
            for role, given in (("color", color), ("label", label))
            if given is not None and not (isinstance(given, str | bool) and not given)
        }
        sample._add(scores, columns)
        return sample

    def add(self, batch: Batch, scores: Floats) -> None:
        """Of a source. Any column will do: one that is carried, or a feature."""
        if self.n_rows and not self._has_warned and (fault := self._unmatched()):
            log.warning("so far, %s", fault)
            self._has_warned = True
        carried = pl.DataFrame() if batch.carried is None else batch.carried
        names = dict.fromkeys([*carried.columns, *(batch.columns or ())])
        self._seen |= names
        label = self._label
        if label is None and self.n_rows + len(batch) <= MOST_NAMED_ROWS:
            label = next((cells.name for cells in carried if _are_words(cells)), None)
        columns = {}
        for role, term in (("color", self.color), ("label", label)):
            if term and (name := find_name(term, names)) is not None:
                columns[role] = carried[name] if name in carried else _feature(batch, name)
        self._add(scores, columns)

    def check_columns(self) -> None:
        """At the end of a source. Until then it only warns, since records may gain fields."""
        if self.n_rows and (fault := self._unmatched()):
            raise OptionError(fault)

    def _unmatched(self) -> str | None:
        for flag, term in (("--color", self.color), ("--label", self._label)):
            if term and find_name(term, self._seen) is None:
                return str(no_such_column(flag, term, self._seen))
        return None

    @property
    def points(self) -> Floats:
        return self.rows.select("x", "y").to_numpy()

    @property
    def labels(self) -> pl.Series | None:
        """A column that was not asked for must name each row of a small table differently."""
        cells = self.rows["label"] if "label" in self.rows.columns else None
        if cells is None or self._label is not None:
            return cells
        return cells if self.n_rows <= MOST_NAMED_ROWS and cells.is_unique().all() else None

    def _add(self, scores: Floats, columns: dict[str, Any]) -> None:
        points = scores[:, [0, -1]].astype(float)
        kept = np.flatnonzero(np.isfinite(points).all(axis=1))
        kept = kept[self._chosen(self.n_rows + kept, points[kept])]
        new = {"row": self.n_rows + kept, "x": points[kept, 0], "y": points[kept, 1]}
        more = {role: _series(cells[kept], role) for role, cells in columns.items()}
        self.rows = pl.concat([self.rows, pl.DataFrame(new | more)], how="diagonal_relaxed")
        self.rows = self.rows[self._chosen(self.rows["row"].to_numpy(), self.points)]
        self.n_rows += len(scores)

    def _chosen(self, rows: Indices, points: Floats) -> Indices:
        """An even sample, and the farthest rows, so that no wild one is hidden.

        Multiples of the golden ratio fall evenly on every period. Every fourth row could show one
        of four machines that take turns, and none of the others.
        """
        if len(rows) <= MOST_POINTS:
            return np.arange(len(rows))
        distances = self.plane.distances(points)
        turns = rows * _GOLDEN % 1
        turns[np.argpartition(distances, -_FARTHEST)[-_FARTHEST:]] -= 1
        return np.sort(np.argpartition(turns, MOST_POINTS)[:MOST_POINTS])


def _row_names(X: Any) -> Any:
    """A pandas index of text, or else a frame's first column of text."""
    if getattr(getattr(X, "index", None), "inferred_type", None) == "string":
        return X.index
    columns = as_frame(X).iter_columns() if hasattr(type(X), "columns") else ()
    return next((cells.to_native() for cells in columns if _are_words(cells)), None)


def _are_words(cells: Any) -> bool:
    """A text file's numbers and dates are carried as text too."""
    first = cells[0] if len(cells) else None
    return isinstance(first, str) and not (is_number(first) or DATE.match(first))


def _values(X: Any, given: Any, role: str, n_rows: int) -> Any:
    if isinstance(given, str):
        if not hasattr(type(X), "columns"):
            raise OptionError(
                f"{role} names a column, and X is no frame; give a value for each row"
            )
        columns = {str(cells.name): cells for cells in as_frame(X).iter_columns()}
        if (name := find_name(given, columns)) is None:
            raise OptionError(str(no_such_column(role, given, columns)))
        given = columns[name].to_native()
    values = given if isinstance(given, pl.Series) else per_row(given)
    if values.shape != (n_rows,):
        raise OptionError(f"{role} has shape {values.shape}, but there are {n_rows:,} rows")
    return values


def _feature(batch: Batch, name: str) -> Floats:
    return np.ravel(to_numpy(batch.values[:, [(batch.columns or ()).index(name)]]))


def _series(cells: Any, role: str) -> pl.Series:
    """Of a type that batches can share."""
    if isinstance(cells, np.ndarray) and cells.dtype == object:  # these may be of mixed types
        cells = from_rows([role], [*zip(cells)])[0] if len(cells) else []
    elif isinstance(cells, np.ndarray) and cells.dtype.kind in "Mm":  # polars knows few units
        cells = cells.astype(f"{cells.dtype.kind}8[us]")
    series = pl.Series(cells)
    if series.dtype.is_nested():
        raise OptionError(f"the {role} column holds several values a row; choose another")
    return series.cast(pl.String) if series.dtype in (pl.Categorical, pl.Enum) else series
