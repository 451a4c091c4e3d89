"""The reader of every format that holds named arrays: it chooses one, and gives it in slices."""

from __future__ import annotations

import logging
import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.formats.choice import choose_table
from stream_pca_connectors.files.reader import RowReader, State, even_parts
from stream_pca_connectors.names import distinct
from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.tables.columns import MAX_COLUMNS, check_width
from stream_pca_connectors.tables.slicing import slices
from stream_pca_connectors.wording import listed, quoted

log = logging.getLogger(__name__)

GENES = "Gene Expression"


@dataclass(frozen=True)
class Table:
    """Numbers, with what their file says about them. Each part need only slice."""

    values: Any
    reversed_axes: bool = False
    """Whether the last axis of `values` counts the rows."""
    names: Any = None
    """Of the columns."""
    labels: Mapping[str, Any] = field(default_factory=dict)
    """Columns beside the numbers, which options such as `--by` may name."""
    row_names: Sequence[str] = ()
    """The labels that are carried along unasked."""
    decode: Callable[[Any], Any] | None = None
    """From a slice as it is stored to its values."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape[:: -1 if self.reversed_axes else 1])

    @property
    def numeric(self) -> bool:
        return holds_numbers(self.values.shape, self.values.dtype)

    def transposed(self) -> Table:
        labels = {} if self.names is None else {"name": self.names}
        names = self.labels[self.row_names[0]] if self.row_names else None
        return Table(self.values, not self.reversed_axes, names, labels, [*labels], self.decode)


class _Counts(Table):
    def transposed(self) -> Table:
        return self  # the user says that the file's rows are variables, which is known


def tenx_tables(matrix: Any, genes: Any, kinds: Any, barcodes: Any) -> dict[str, Table]:
    """Cells as rows, from Cell Ranger's genes by cells. Each kind of feature is a table."""
    names = np.array(distinct(cells(genes[:])), object)
    kinds = np.array([GENES] * len(names) if kinds is None else cells(kinds[:]))

    def table(kept: Any) -> Table:
        decode = None if len(kept) == len(names) else lambda rows: rows[:, kept]
        return _Counts(matrix, True, names[kept], {"barcode": barcodes}, ["barcode"], decode)

    if (len(names), barcodes.shape[0]) != tuple(matrix.shape):
        raise ValueError(
            f"it has {len(names):,} genes and {barcodes.shape[0]:,} barcodes for a matrix of "
            "{:,} x {:,}".format(*matrix.shape)
        )
    return {kind: table(np.flatnonzero(kinds == kind)) for kind in dict.fromkeys(kinds.tolist())}


def plain_tables(arrays: Mapping[str, Table]) -> dict[str, Table]:
    """Those that hold numbers. A vector as long as a table, in the same group, labels its rows."""
    vectors: dict[tuple[str, int], dict[str, Any]] = defaultdict(dict)
    for path, table in arrays.items():
        if len(table.shape) == 1 and table.values.dtype.kind in "fiubOSUT":
            group, _, name = path.rpartition("/")
            vectors[group, table.shape[0]][name] = table.values

    def labelled(path: str, table: Table) -> Table:
        labels = vectors[path.rpartition("/")[0], table.shape[0]] if table.shape[1:] else {}
        texts = [name for name, vector in labels.items() if vector.dtype.kind in "OSUT"]
        return replace(table, labels=labels, row_names=texts)

    return {path: labelled(path, table) for path, table in arrays.items() if table.numeric}


def holds_numbers(shape: Sequence[int], dtype: np.dtype[Any]) -> bool:
    if not shape or min(shape) < 0 or 0 in shape[1:]:
        return False
    return dtype.kind in "fiub" or bool(dtype.names and len(shape) == 1)


def cells(vector: Any) -> Any:
    """Labels as polars takes them: text in a list, whether it was stored as bytes or not."""
    if isinstance(vector, list):
        return vector
    if vector.dtype.kind in "fiub":
        return vector.astype(vector.dtype.newbyteorder("="))
    return [c.decode(errors="replace") if isinstance(c, bytes) else c for c in vector.tolist()]


class SlicedReader(RowReader):
    TRANSPOSES = True
    usual: str | None = None
    """The table that the format means, among several. `tables` may set it."""
    seeks = True
    """Whether a later row is reached without reading the earlier ones."""

    @abstractmethod
    def tables(self) -> Mapping[str, Table]:
        """Open the file. What is to be closed goes to `stream.closing`."""

    def begin(self) -> None:
        self._table = table = self._chosen()
        names = [] if table.names is None else cells(table.names[:])
        self._names = tuple(distinct(map(str, names)))
        self.height, width = table.shape[0], math.prod(table.shape[1:])
        if self._names and len(self._names) != width and not table.decode:
            raise SourceError(
                f"{self.label}: it has {len(self._names):,} names for {width:,} columns"
            )
        self._sparse = getattr(table.values, "format", None)
        check_width(self.label, width, limits.MAX_SPARSE_COLUMNS if self._sparse else MAX_COLUMNS)
        choice = self.columns.selection
        asked = {*choice.verbatim_among(table.labels), *choice.roles}
        asked |= {*table.row_names} if choice.carry else set()
        self._labels = [name for name in table.labels if name in asked and name not in self._names]
        if self._names and self.usual:
            self.columns.take_as_features(self._names)
        self._slices = self._from(self.state["row"])

    def _chosen(self) -> Table:
        tables, asked = self.tables(), self.options.array
        if asked is not None and asked not in tables:
            asked = asked.strip("/")  # as HDF5's tools write a path
        usual = self.usual if self.usual in tables else None
        shapes = {name: _shape(table) for name, table in tables.items()}
        name = choose_table(self.label, shapes, asked or usual)
        first = self.columns.selection.advise and not self.columns.settled
        if len(tables) > 1 and first and not asked:
            others = listed(quoted(other) for other in tables if other != name)
            log.info("%s: reading %s and not %s; --array chooses", self.label, quoted(name), others)
        if not self.options.transpose:
            return tables[name]
        check_two_axes(self.label, tables[name].shape)
        return tables[name].transposed()

    def _from(self, row: int) -> Iterator[Any]:
        table = self._table
        return slices(table.values, row, self.state.get("stop"), transpose=table.reversed_axes)

    def read(self, final: bool) -> Batch | None:
        if (values := next(self._slices, None)) is None:
            return None
        table, span = self._table, slice(self.state["row"], self.state["row"] + values.shape[0])
        if values.dtype.names:
            return self.records(values, self._from(self.state["row"]))
        labels = {name: cells(table.labels[name][span]) for name in self._labels}
        return self.matrix(table.decode(values) if table.decode else values, self._names, labels)

    def parts(self) -> list[State]:
        values, by_column = self._table.values, "csr" if self._table.reversed_axes else "csc"
        if not (self.seeks and self.stream.plain and self.height) or self._sparse == by_column:
            return [{}]
        count = values.data.shape[0] if self._sparse else math.prod(values.shape)
        return even_parts(self.height, count * values.dtype.itemsize / self.height)


def _shape(table: Table) -> tuple[int, ...]:
    fields = table.values.dtype.names
    width = getattr(table.names, "shape", ())
    return (table.shape[0], *((len(fields),) if fields else width or table.shape[1:]))


def check_two_axes(label: str, shape: Sequence[int]) -> None:
    if len(shape) != 2:
        raise SourceError(f"{label}: --transpose needs two axes, and its shape is {tuple(shape)}")
