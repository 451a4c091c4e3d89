"""`--transpose` for tables that are read row by row, by way of a copy in the temporary folder."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca_connectors.files.formats.sliced import SlicedReader, Table
from stream_pca_connectors.files.io.identity import replaced
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.reader import Context, Reader, State
from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.selection import Selection
from stream_pca_connectors.tables.columns import MAX_COLUMNS
from stream_pca_connectors.tables.slicing import StoredArray
from stream_pca_connectors.wording import quoted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _SideBySide:
    """The last `shape[0]` rows of some arrays."""

    pieces: list[StoredArray]
    shape: tuple[int, int]

    @property
    def dtype(self) -> Any:
        return np.result_type(*{piece.dtype for piece in self.pieces})

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        above = self.pieces[0].shape[0] - self.shape[0]
        return np.hstack([piece[above + rows.start : above + rows.stop] for piece in self.pieces])


def _is_sorted(values: NDArray[Any]) -> bool:
    return bool((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all())


class TransposedReader(SlicedReader):
    """The first column that is left out names the variables, and the header names the rows."""

    seeks = False

    def __init__(self, kind: type[Reader], stream: Stream, context: Context, state: State) -> None:
        choice, options = context.columns.selection, replace(context.options, transpose=False)
        # What the user says of columns is said of those that come out.
        na = tuple(code for code in choice.na if "=" not in code)
        own = Selection(na=na, carry=True, advise=False)
        start = {key: value for key, value in state.items() if key in ("format", "encoding")}
        self._rows = kind(stream, Context(own, options, lambda: [stream.location]), start)
        super().__init__(stream, context, state)

    def tables(self) -> Mapping[str, Table]:
        file = self.stream.scratch()
        columns, pieces, names, count = self._rows.columns, list[StoredArray](), list[Any](), 0
        naming: str | None = None
        while (batch := self._next()) is not None:
            self._check(batch, count := count + len(batch), pieces)
            pieces.append(StoredArray.appended(file, batch.values.T))
            carried = [] if batch.carried is None else batch.carried.columns
            naming = next((name for name in carried if name not in columns.empty), None)
            if batch.carried is not None and naming:
                names += batch.carried[naming].cast(str).fill_null("").to_list()
        if not pieces:
            raise SourceError(f"{self.label}: it has no rows to transpose")
        if self.state.setdefault("variables", count) != count:
            raise replaced(self.label)
        for name, why in columns.left_out.items() if self.columns.selection.advise else ():
            if name == naming:
                log.info("%s: its column %s names the variables", self.label, quoted(name))
            else:
                log.warning("%s: its column %s makes no row (%s)", self.label, quoted(name), why)
        values, rows = _SideBySide(pieces, (pieces[0].shape[0], count)), list(columns.used)
        if not names and count >= 10 and [*map(_is_sorted, values[0:2])] == [True, False]:
            log.info("%s: its first column is in order, so it names the variables", self.label)
            names, rows = [f"{value:.15g}" for value in values[0:1][0]], rows[1:]
            values = _SideBySide(pieces, (values.shape[0] - 1, count))
        labels = {"name": rows} if rows and not re.fullmatch(r"column_\d+", rows[-1]) else {}
        return {"": Table(values, False, names or None, labels, [*labels])}

    def _chosen(self) -> Table:
        return self.tables()[""]

    def _check(self, batch: Batch, count: int, earlier: list[StoredArray]) -> None:
        if not isinstance(batch.values, np.ndarray):
            raise SourceError(f"{self.label}: its lines are sparse samples; drop --transpose")
        if count > MAX_COLUMNS:
            raise SourceError(f"{self.label}: --transpose has a limit of {MAX_COLUMNS:,} variables")
        if earlier and earlier[0].shape[0] != batch.values.shape[1]:
            raise SourceError(f"{batch.locate(0)}: a new column begins, which cannot be transposed")

    def _next(self) -> Batch | None:
        rows = self._rows
        while (batch := rows.read(final=True)) is None and self.stream.pipe and not rows.is_over():
            pass
        return None if batch is None else rows.columns.align(batch)
