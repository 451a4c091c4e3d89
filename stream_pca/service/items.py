"""Arrays, frames and dicts as batches, with the columns that the same rows in a file would give."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_pca.errors import StreamPCAError
from stream_pca.rows.arrays import on_device, to_numpy
from stream_pca.rows.streams import Named, is_lazy, way_of
from stream_pca.rows.tables import has_labels, read_table
from stream_pca_connectors.protocol import Batch, Locate, SourceError
from stream_pca_connectors.selection import SAMPLE_ROWS, Kind, Selection
from stream_pca_connectors.tables.columns import Columns

if TYPE_CHECKING:
    from stream_pca_connectors.decoders.records import RecordDecoder
    from stream_pca_connectors.tables.arrow import TablePlan

IDLE = Batch(np.empty((0, 0)), None)


def as_records(item: Any) -> list[Any] | None:
    """Dicts, if the item is one or several rows with names."""
    rows = item if isinstance(item, list | tuple) and item else [item]
    if has_labels(rows[0]):
        return [row.to_dict() for row in rows]
    return list(rows) if isinstance(rows[0], Mapping) else None


def is_columns(item: Any, features: Collection[str]) -> bool:
    """Whether it is a dict of columns. Only a model's `features` tell that from one of vectors."""
    if not isinstance(item, Mapping) or len(sizes := {*map(_length, item.values())}) != 1:
        return False
    if not (size := sizes.pop()):
        return False
    if any(name in features for name in item):
        return True
    if any(f"{name}[0]" in features and not _length(item[name][0]) for name in item):
        return False
    raise StreamPCAError(
        f"a dict whose values all have length {size:,} may be {size:,} rows or one. For columns, "
        "yield pyarrow.table(batch) or a data frame; for one row, yield [record]"
    )


def _length(value: Any) -> int | None:
    if isinstance(value, str | bytes | Mapping) or not getattr(value, "ndim", 1):
        return None
    return len(value) if hasattr(value, "__len__") else None


def is_frame(item: Any) -> bool:
    """Whether it has named columns. pandas numbers those that it has no names for."""
    if hasattr(type(item), "iloc"):
        return item.ndim == 2 and not (item.columns.dtype.kind == "i" and 0 in item.columns[:1])
    if getattr(getattr(item, "dtype", None), "names", None):
        return True
    return (
        hasattr(item, "__arrow_c_stream__") and hasattr(item, "select") and hasattr(item, "shape")
    )


def is_bare(item: Any) -> bool:
    """Whether it is an array, whose columns have no names."""
    return way_of(item) in (None, "slices") and not (is_frame(item) or as_records(item))


class Items:
    """Converts the items of one iterable. `every` is all of them, where they are at hand."""

    def __init__(self, selection: Selection, every: Sequence[Any] = ()) -> None:
        self.columns = Columns(selection, _object_decoder)
        self._every = () if any(map(is_lazy, every)) else every
        self._planned: tuple[Any, TablePlan] | None = None

    def batch(self, item: Any, label: str, first: int = 0) -> Batch:
        """`first` is the number of its first row, if it is a later piece of what has that label."""

        def locate(row: int) -> str:
            return f"{label}, row {first + row}"

        try:
            if type(item) is np.ndarray and item.dtype.names is None:
                return self._of_array(item, label, locate)
            if isinstance(item, Named):
                self.columns.take_as_features(item.names)
                rows = read_table(item.rows).rows
                return self.columns.align(self.columns.matrix(label, rows, locate, item.names))
            if (records := as_records(item)) is not None:
                return self._of_records(records, label, locate)
            if is_frame(item):
                return self._labelled(self._of_frame(item, label, locate), item)
            return self._of_array(item, label, locate)
        except StreamPCAError as error:
            raise SourceError(f"{label}, {error}") from error

    def _of_array(self, item: Any, label: str, locate: Locate) -> Batch:
        if isinstance(item, list | tuple) and item and len(getattr(item[0], "shape", ())) > 1:
            raise StreamPCAError("it holds several arrays, as (X, y) does; yield only X")
        rows, columns, choice = read_table(item).rows, self.columns, self.columns.selection
        chooses = choice.columns or choice.exclude or choice.roles or choice.verbatim
        if on_device(rows) and (chooses or choice.na):
            rows = to_numpy(rows)
        if chooses and rows.shape[0]:
            return columns.align(columns.matrix(label, rows, locate))
        return Batch(columns.gaps.blank(rows, None), None, locate)

    def _of_records(self, records: list[Any], label: str, locate: Locate) -> Batch:
        rows = self.columns.open_decoder().decode(records)
        if rows.faults:
            raise SourceError(f"{locate(min(rows.faults))}, {rows.faults[min(rows.faults)]}")
        self.columns.records(label, rows)
        if not self.columns.settled:
            raise SourceError(f"{label}: no numeric column to use")
        return self.columns.align(replace(rows, locate=locate))

    def _of_frame(self, frame: Any, label: str, locate: Locate) -> Batch:
        from stream_pca_connectors.tables.frames import to_arrow

        if not len(frame):
            return IDLE
        # Planning looks at each column in turn, which takes far longer than learning a small frame.
        if self._planned and self._planned[1].plain and not self.columns.left_out:
            with suppress(StreamPCAError):
                if (numbers := read_table(frame)).names == self.columns.used:
                    return self.columns.align(Batch(numbers.rows, self.columns.used, locate))
        labels = _labels(frame)
        if self._planned is None or self._planned[0] != labels or self.columns.empty:
            self._planned = labels, self._plan(frame, label)
        plan = self._planned[1]
        if not plan.plain or self.columns.gaps.words or isinstance(frame, np.ndarray):
            return self.columns.align(plan.batch(to_arrow(frame, plan.needed), locate))
        numbers = read_table(frame, wanted={*plan.used})
        others = to_arrow(frame, plan.others) if plan.others else None
        return self.columns.align(
            plan.described(Batch(numbers.rows, numbers.names, locate), others)
        )

    def _labelled(self, batch: Batch, frame: Any) -> Batch:
        grouping = self.columns.grouping
        if names := grouping.candidates(self.columns.left_out):
            grouping.see(batch, {name: frame[name] for name in _labels(frame) if name in names})
        return batch

    def _plan(self, frame: Any, label: str) -> TablePlan:
        from stream_pca_connectors.tables.arrow import TablePlan
        from stream_pca_connectors.tables.frames import mixed_columns, to_arrow, without_values

        rows = to_arrow(_head(frame, SAMPLE_ROWS))
        if self.columns.gaps.words or without_values(rows):  # the rest may show what they hold
            rows = to_arrow(frame)
        # A stream's typed columns may begin with any number of gaps. They are not called empty.
        empty = without_values(rows) if self._every else set()
        for other in filter(is_frame, self._every) if empty and not self.columns.settled else ():
            there = empty.intersection(map(str, _labels(other)))
            empty -= there - without_values(to_arrow(other, there))
        told = mixed_columns(rows) | dict.fromkeys(empty, Kind.EMPTY)
        return TablePlan(label, self.columns, rows, told, quiet=True)

    def choose(self, items: Sequence[Any], label: str) -> None:
        """Settle the columns by these first items together. Their rows will come again."""
        grouping = self.columns.grouping
        grouping.forget()
        records = list(map(as_records, items))
        if all(records):
            self.batch([record for some in records for record in some or ()], label)
        elif all(map(is_frame, items)):
            from stream_pca_connectors.tables.frames import concatenated, to_arrow

            self.batch(concatenated(list(map(to_arrow, items))), label)
        grouping.forget()

    def is_in_doubt(self, item: Any) -> bool:
        """Whether the rows after this first one have a say in the choice of columns."""
        trial = Items(self.columns.selection)
        try:
            trial.batch(_head(as_records(item) or item, 1), "")
        except SourceError:
            return True
        columns = trial.columns
        names = [*columns.used, *columns.left_out]
        return bool(columns.empty) or columns.selection.depends_on_values(names)


def _labels(frame: Any) -> list[Any]:
    if hasattr(type(frame), "iloc"):
        return list(frame.columns.tolist())
    return list(
        getattr(frame, "column_names", None) or getattr(frame, "columns", None) or frame.dtype.names
    )


def _head(rows: Any, count: int) -> Any:
    return getattr(rows, "iloc", rows)[:count]


def _object_decoder(selection: Selection) -> RecordDecoder:
    from stream_pca_connectors.decoders.objects import ObjectDecoder

    return ObjectDecoder(selection)
