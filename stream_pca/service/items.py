"""Arrays, frames and dicts as batches, with the columns that the same rows in a file would give."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from stream_pca.errors import StreamPCAError
from stream_pca.rows.arrays import on_device, to_numpy
from stream_pca.rows.tables import has_labels, read_table
from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.selection import Kind, Selection
from stream_pca_connectors.tables.columns import Columns

if TYPE_CHECKING:
    from stream_pca_connectors.decoders.records import RecordDecoder
    from stream_pca_connectors.tables.arrow import TablePlan

Locate = Callable[[int], str]


def as_records(item: Any) -> list[Any] | None:
    """Dicts, if the item is one or several rows with names."""
    rows = item if isinstance(item, list | tuple) and item else [item]
    if has_labels(rows[0]):
        return [row.to_dict() for row in rows]
    return list(rows) if isinstance(rows[0], Mapping) else None


def is_frame(item: Any) -> bool:
    """Whether it has named columns. pandas numbers those that it has no names for."""
    if hasattr(item, "iloc"):
        return item.ndim == 2 and not (0 in item.columns[:1] and item.columns.dtype.kind == "i")
    if getattr(getattr(item, "dtype", None), "names", None):
        return True
    return (
        hasattr(item, "__arrow_c_stream__") and hasattr(item, "select") and hasattr(item, "shape")
    )


class Items:
    """Converts the items of one iterable. `every` is all of them, where they are at hand."""

    def __init__(self, selection: Selection, every: Sequence[Any] = ()) -> None:
        self.columns, self._every = Columns(selection, _object_decoder), every
        self._planned: tuple[Any, TablePlan] | None = None

    def batch(self, item: Any, label: str) -> Batch:
        def locate(row: int) -> str:
            return f"{label}, row {row}"

        try:
            if (records := as_records(item)) is not None:
                return self._of_records(records, label, locate)
            if is_frame(item):
                return self._of_frame(item, label, locate)
            return self._of_array(item, label, locate)
        except StreamPCAError as error:
            raise SourceError(f"{label}, {error}") from error

    def _of_array(self, item: Any, label: str, locate: Locate) -> Batch:
        rows, columns, choice = read_table(item).rows, self.columns, self.columns.selection
        chooses = choice.columns or choice.exclude or choice.roles
        if on_device(rows) and (chooses or choice.na):
            rows = to_numpy(rows)
        if chooses and rows.shape[0]:
            return columns.align(columns.matrix(label, rows, locate))
        return Batch(columns.gaps.blank(rows, None), None, locate)

    def _of_records(self, records: list[Any], label: str, locate: Locate) -> Batch:
        rows = self.columns.decoder.decode(records)
        if rows.faults:
            raise SourceError(f"{locate(min(rows.faults))}, {rows.faults[min(rows.faults)]}")
        self.columns.records(label, rows)
        if not self.columns.settled:
            raise SourceError(f"{label}: no numeric column to use")
        return self.columns.align(
            Batch(rows.values, rows.columns, locate, rows.times, rows.weights)
        )

    def _of_frame(self, frame: Any, label: str, locate: Locate) -> Batch:
        from stream_pca_connectors.tables import frames
        from stream_pca_connectors.tables.arrow import TablePlan

        if not len(frame):
            return Batch(read_table([]).rows, None)
        labels = _labels(frame)
        # Planning looks at each column in turn, which takes far longer than learning a small frame.
        if self._planned and self._planned[0] == labels and not self.columns.empty:
            with suppress(StreamPCAError):  # unless a type has changed
                return self._planned_batch(self._planned[1], frame, locate)
        rows = frames.to_arrow(frame)
        told = frames.mixed_columns(rows) | dict.fromkeys(self._empty(rows), Kind.EMPTY)
        self._planned = labels, TablePlan(label, self.columns, rows, told, quiet=True)
        return self.columns.align(self._planned[1].batch(rows, locate))

    def _planned_batch(self, plan: TablePlan, frame: Any, locate: Locate) -> Batch:
        from stream_pca_connectors.tables.frames import to_arrow

        if not plan.plain or not hasattr(type(frame), "columns"):
            return self.columns.align(plan.batch(to_arrow(frame, plan.needed), locate))
        table = read_table(frame, wanted={*plan.used})
        batch = Batch(table.rows, table.names, locate)
        others = to_arrow(frame, plan.others) if plan.others else None
        return self.columns.align(plan.described(batch, others))

    def _empty(self, rows: Any) -> Iterable[str]:
        """The columns that have no value in any frame. Of a stream, that cannot be known."""
        from stream_pca_connectors.tables.frames import to_arrow

        if not self._every or (self.columns.settled and not self.columns.empty):
            return ()
        blank = {name for name in rows.schema.names if rows[name].null_count == len(rows)}
        for frame in () if self.columns.settled else filter(is_frame, self._every):
            if not blank:
                break
            later = to_arrow(frame, blank.intersection(map(str, _labels(frame))))
            blank -= {name for name in later.schema.names if later[name].null_count < len(later)}
        return blank

    def choose(self, items: Sequence[Any], label: str) -> None:
        """Settle the columns by these first items together."""
        records = list(map(as_records, items))
        if all(records):
            self.batch([record for some in records for record in some or ()], label)
        elif all(map(is_frame, items)):
            from stream_pca_connectors.tables.frames import concatenated, to_arrow

            self.batch(concatenated(list(map(to_arrow, items))), label)

    def is_in_doubt(self, item: Any) -> bool:
        """Whether the rows after this first one have a say in the choice of columns."""
        trial = Items(self.columns.selection)
        try:
            trial.batch((as_records(item) or item)[:1], "")
        except SourceError:
            return True
        columns = trial.columns
        names = [*columns.used, *columns.left_out]
        return bool(columns.empty) or columns.selection.depends_on_values(names)


def _labels(frame: Any) -> list[Any]:
    names = getattr(frame, "column_names", None) or getattr(frame, "columns", None)
    return list(frame.dtype.names if names is None else names)


def _object_decoder(selection: Selection) -> RecordDecoder:
    from stream_pca_connectors.decoders.objects import ObjectDecoder

    return ObjectDecoder(selection)
