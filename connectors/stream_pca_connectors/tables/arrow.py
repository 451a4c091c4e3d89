"""Typed tables as batches: a list column is a vector, and a struct's fields have dotted names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_pca_connectors.cells import GapCodes, is_number, to_boolean
from stream_pca_connectors.names import element_names
from stream_pca_connectors.protocol import Batch, Locate, SourceError
from stream_pca_connectors.selection import SAMPLE_ROWS, Kind
from stream_pca_connectors.tables import spark
from stream_pca_connectors.tables.columns import Columns, check_width
from stream_pca_connectors.tables.vectors import to_matrix
from stream_pca_connectors.times import not_a_time
from stream_pca_connectors.wording import quoted


class TablePlan:
    """Which values of a table to take, as judged by its first rows."""

    def __init__(
        self,
        label: str,
        columns: Columns,
        first: Any,
        told: Mapping[str, Kind] | None = None,
        *,
        quiet: bool = False,
    ):
        """`first` is a record batch. `told` is what the caller knows better about its columns."""
        self._columns, told = columns, told or {}
        marked = _marked_by_pandas(first.schema)
        kinds: dict[str, Kind] = {}
        owners: dict[str, tuple[str, int | None]] = {}
        self._lengths: dict[str, int] = {}
        fields, tops = {}, {}
        written = columns.text_vectors(
            {
                name: [cell or "" for cell in cells.slice(0, SAMPLE_ROWS).to_pylist()]
                for _, name, cells in _fields(first)
                if _type_kind(cells.type) is Kind.TEXT
            }
        )
        for top, name, cells in _fields(first):
            if name in fields:
                raise SourceError(f"{label}: two of its columns have the name {quoted(name)}")
            fields[name], tops[name] = cells, top
            if name not in told and (length := written.get(name) or _vector_length(cells)):
                check_width(label, len(kinds) + length)
                self._lengths[name] = length
                elements = {each: (name, i) for i, each in enumerate(element_names(name, length))}
                owners |= elements
                kinds |= dict.fromkeys(elements, Kind.NUMBER)
            else:
                owners[name] = name, None
                kind = told.get(name) or _column_kind(cells, columns.gaps)
                relabelled = kind is Kind.NUMBER or marked.get(name) is Kind.ROW_NAMES
                kinds[name] = marked.get(name, kind) if relabelled else kind

        def sample(name: str) -> list[float]:
            if name not in fields or not len(cells := fields[name].slice(0, SAMPLE_ROWS)):
                return []
            if cells.type.id not in _NATIVE:
                return columns.gaps.sample(cells.to_pylist())
            values = _floats([cells])
            return list(values[values == values].tolist())

        self.used = columns.admit(label, kinds, sample, quiet=quiet)
        self._booleans = {name for name in self.used if kinds[name] is Kind.BOOLEAN}
        self._runs = [
            (vector, [owners[name] for name in names])
            for vector, names in groupby(self.used, lambda n: n not in fields and owners[n][0])
        ]
        choice = columns.selection
        taken = {owners[name][0] for name in self.used}
        self._verbatim = choice.verbatim_among(kinds)
        self._carried = [
            name
            for name in fields
            if name in self._verbatim or (choice.carry and name not in taken)
        ]
        roles = (owners[n][0] for n in choice.roles)
        wanted = {*taken, *self._carried, *roles}
        self.needed = list(dict.fromkeys(tops[name] for name in fields if name in wanted))
        """The table's own columns that must be read."""
        self.plain = all(
            tops.get(name) == name and fields[name].type.id in _NATIVE for name in self.used
        )
        """Whether the values are just columns of numbers, which need no look at each in turn."""
        self.dtype = _dtype(fields[name].type for name in self.used if self.plain)
        """Of the values, if they are `plain`."""
        opened = {tops[name] for name in (*taken, *self._verbatim) if name in tops}
        self._columns_of = {name: tops[name] for name in fields if tops[name] not in opened}
        """A carried field -> its whole column, which an output with types gets in its place."""
        others = (tops[name] for name in fields if name in wanted and name not in taken)
        self.others = list(dict.fromkeys(others))
        """The table's own columns that hold the times, the weights and what is carried."""

    def batch(self, rows: Any, locate: Locate) -> Batch:
        types = (numbers := rows.select(self.used)).schema.types if self.plain else None
        if types and all(dtype.id in _NATIVE for dtype in types):  # a frame's types may change
            values = _tensor(numbers, _dtype(types))
        else:
            values = self._values(rows, locate)
        return self.described(Batch(values, self.used, locate), rows)

    def tensor(self, numbers: Any) -> NDArray[Any]:
        """Some of the columns of a `plain` table."""
        return _tensor(numbers, self.dtype)

    def show_labels(self, rows: Any) -> None:
        """Let the source's `grouping` see rows that still have all their columns."""
        grouping = self._columns.grouping
        if names := grouping.candidates(self._columns.left_out):
            labels = {name: cells for _, name, cells in _fields(rows) if name in names}
            with suppress(SourceError):  # the reading proper names the fault
                grouping.see(Batch(self._values(rows, str), self.used), labels)

    def _values(self, rows: Any, locate: Locate) -> Any:
        fields = {name: cells for _, name, cells in _fields(rows)}
        blocks = []
        for vector, members in self._runs:
            if vector:
                block = self._vectors(vector, fields[vector], locate)
                elements = [element or 0 for _, element in members]
                whole = elements == list(range(block.shape[1]))
                blocks.append(block if whole else block[:, elements])
            else:
                blocks.append(_floats([self._numeric(n, fields[n], locate) for n, _ in members]))
        if len(blocks) > 1 and not all(isinstance(block, np.ndarray) for block in blocks):
            from scipy.sparse import csr_array, hstack

            return hstack([*map(csr_array, blocks)], format="csr")
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)

    def _vectors(self, name: str, cells: Any, locate: Locate) -> Any:
        if _type_kind(cells.type) not in (Kind.TEXT, Kind.EMPTY):
            return _matrix(name, cells, self._lengths[name], locate)
        matrix, fault = to_matrix(cells, self._lengths[name], self._columns.gaps)
        if fault:
            raise cell_error(locate(fault[0]), name, fault[1])
        return matrix

    def described(self, batch: Batch, rows: Any) -> Batch:
        """The batch with what the `others` among `rows` say about its rows."""
        if not self.others:
            return batch
        fields = {name: cells for _, name, cells in _fields(rows.select(self.others))}
        choice, locate = self._columns.selection, batch.locate
        times = weights = carried = None
        if name := choice.weight_column:
            weights = _floats([self._numeric(name, fields[name], locate)])[:, 0].astype(float)
        if name := choice.time_column:
            from stream_pca_connectors.tables.series import to_times

            times, odd = to_times(_series(fields[name]), ".", self._columns.gaps)
            if odd is not None:
                raise cell_error(locate(odd), name, not_a_time(fields[name][odd]))
        if self._carried:
            from stream_pca_connectors.tables.series import frame_of

            cells = {}
            for name in self._carried:
                top = self._columns_of.get(name, name) if choice.typed else name
                cells[top] = fields[name] if top == name else rows.column(top)
            carried = frame_of(cells, self._verbatim)
        return Batch(batch.values, batch.columns, locate, times, weights, carried)

    def _numeric(self, name: str, cells: Any, locate: Locate) -> Any:
        dtype = cells.type
        if dtype.id in _NATIVE:
            return cells
        if pa.types.is_dictionary(dtype):
            return self._numeric(name, cells.dictionary_decode(), locate)
        if _type_kind(dtype) is Kind.TEXT:
            from stream_pca_connectors.tables.series import booleans_as_digits, to_numbers

            text = _series(cells)
            if name in self._booleans:
                text = booleans_as_digits(text)
            numbers, odd = to_numbers(text, ".", self._columns.gaps)
            if odd is not None:
                raise cell_error(locate(odd), name, not_a_number(cells[odd]))
            return pa.array(numbers)
        if _type_kind(dtype) not in (Kind.NUMBER, Kind.EMPTY, Kind.BOOLEAN):
            raise cell_error(locate(0), name, f"it holds {dtype}, not numbers")
        return _widened(cells)


def cell_error(where: str, column: str, cause: str) -> SourceError:
    return SourceError(f"{where}, column {quoted(column)}: {cause}")


def not_a_number(cell: object) -> str:
    return f"{quoted(cell)} is not a number; if it means missing, name it with --na"


_NATIVE = {
    pa.type_for_alias(name).id
    for name in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
}


def _fields(rows: Any) -> Iterator[tuple[str, str, Any]]:
    """The name of the table's column, the dotted name and the cells of each field."""
    for top, column in zip(rows.schema.names, rows.columns, strict=True):
        pending = [(top, column)]
        while pending:
            name, cells = pending.pop()
            if isinstance(cells, pa.StructArray) and not spark.is_vectors(cells):
                names = (f"{name}.{field.name}" for field in cells.type)
                pending += reversed(list(zip(names, cells.flatten(), strict=True)))
            else:
                yield top, name, cells.storage if isinstance(cells, pa.ExtensionArray) else cells


def _type_kind(dtype: Any) -> Kind:
    types = pa.types
    if types.is_dictionary(dtype):
        return _type_kind(dtype.value_type)
    if dtype.id in _NATIVE or types.is_floating(dtype) or types.is_decimal(dtype):
        return Kind.NUMBER
    if types.is_string(dtype) or types.is_large_string(dtype) or types.is_string_view(dtype):
        return Kind.TEXT
    if types.is_temporal(dtype):
        return Kind.TIME
    if types.is_boolean(dtype):
        return Kind.BOOLEAN
    return Kind.EMPTY if types.is_null(dtype) else Kind.OTHER


def _marked_by_pandas(schema: Any) -> dict[str, Kind]:
    """Its index, and its categories, which Parquet gives back as plain numbers."""
    pandas = schema.pandas_metadata or {}
    coded = (c for c in pandas.get("columns", ()) if c.get("pandas_type") == "categorical")
    indexes = (name for name in pandas.get("index_columns", ()) if isinstance(name, str))
    categories = {column.get("field_name"): Kind.CATEGORY for column in coded}
    return categories | dict.fromkeys(indexes, Kind.ROW_NAMES)


def _column_kind(cells: Any, gaps: GapCodes) -> Kind:
    """One odd cell is enough for a library to have saved a column of numbers as text."""
    if (kind := _type_kind(cells.type)) is not Kind.TEXT:
        return Kind.CATEGORY if kind is Kind.NUMBER and pa.types.is_dictionary(cells.type) else kind
    some = [cell for cell in cells.slice(0, SAMPLE_ROWS).to_pylist() if cell]
    if some and None not in map(to_boolean, some):
        return Kind.BOOLEAN
    numbers = list(filter(is_number, some))
    if numbers and gaps.words:
        words = {cell.strip().lower() for cell in cells.unique().to_pylist() if cell}
        if words & gaps.words and None not in map(gaps.number, some):
            return Kind.NUMBER  # the user has said why it is text
    # Whole numbers that are saved as text are codes, more often than not.
    decimals = 2 * len(numbers) > len(some) and any("." in cell for cell in numbers)
    return Kind.NUMERIC_TEXT if decimals else kind


def _vector_length(cells: Any) -> int | None:
    """The length of most of the lists, if the column holds lists of numbers and most agree."""
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    is_list = isinstance(cells.type, lists) and not pa.types.is_map(cells.type)
    are_lists = is_list and _type_kind(cells.type.value_type) is Kind.NUMBER
    if not (are_lists or spark.is_vectors(cells)):
        return None
    lengths = _lengths(cells)
    found, counts = np.unique(lengths[lengths > 0], return_counts=True)
    return int(found[counts.argmax()]) if 2 * counts.max(initial=0) > counts.sum() else None


def _offsets(lists: Any) -> NDArray[np.int64]:
    if isinstance(lists, pa.FixedSizeListArray):
        return np.arange(lists.offset, lists.offset + len(lists) + 1) * int(lists.type.list_size)
    return np.asarray(np.from_dlpack(lists.offsets), np.int64)


def _lengths(lists: Any) -> NDArray[np.int64]:
    if spark.is_vectors(lists):
        return spark.lengths(lists)
    lengths = np.diff(_offsets(lists))
    return lengths * np.array(lists.is_valid().to_pylist()) if lists.null_count else lengths


def _matrix(name: str, lists: Any, length: int, locate: Locate) -> Any:
    """Vectors as rows. A null or empty list is a row of gaps."""
    lengths = _lengths(lists)
    if len(odd := np.flatnonzero((lengths != length) & (lengths > 0))):
        cause = f"{lengths[odd[0]]:,} values where the others have {length:,}"
        raise cell_error(locate(int(odd[0])), name, f"{cause}; if it is no vector, --exclude it")
    if spark.is_vectors(lists):
        matrix, unsound = spark.matrix(lists, length)
        if unsound is not None:
            cause = "the vector's indices do not match its values and its size"
            raise cell_error(locate(unsound), name, cause)
        return matrix
    offsets = _offsets(lists)
    flat = _floats([_widened(lists.values[offsets[0] : offsets[-1]])])[:, 0]
    if lengths.all():
        return flat.reshape(-1, length)
    matrix = np.full((len(lists), length), np.nan, flat.dtype)
    starts = offsets[:-1][lengths > 0] - offsets[0]
    matrix[lengths > 0] = flat[starts[:, None] + np.arange(length)]
    return matrix


def _widened(cells: Any) -> Any:
    if cells.type.id in _NATIVE:
        return cells
    if pa.types.is_decimal(cells.type):  # a direct cast is often a bit off, and misses a gap's code
        cells = cells.cast(pa.string())
    return cells.cast(pa.float32() if cells.type == pa.float16() else pa.float64(), safe=False)


def _floats(arrays: list[Any]) -> NDArray[Any]:
    """Arrays side by side. (Their own `to_numpy` would import pandas.)"""
    dtype = _dtype(cells.type for cells in arrays)
    if len(arrays) == 1 and not arrays[0].null_count:
        return np.from_dlpack(arrays[0]).astype(dtype, copy=False)[:, None]
    return _tensor(pa.RecordBatch.from_arrays(arrays, [""] * len(arrays)), dtype)


def _dtype(kinds: Iterable[Any]) -> type[np.floating[Any]]:
    single = pa.float32().id
    return np.float32 if all(kind.id == single for kind in kinds) else np.float64


def _tensor(rows: Any, dtype: type[np.floating[Any]]) -> NDArray[Any]:
    return np.asarray(rows.to_tensor(null_to_nan=True, row_major=False), dtype)


def _series(cells: Any) -> Any:
    import polars as pl

    return pl.Series(cells)
