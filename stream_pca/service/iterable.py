"""Any iterable of batches as a source."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from stream_pca.errors import OptionError, StreamPCAError
from stream_pca.rows.arrays import to_numpy
from stream_pca.rows.per_row import read_times
from stream_pca.rows.tables import read_table
from stream_pca.service.job import rows_of
from stream_pca_connectors.cells import Gaps
from stream_pca_connectors.protocol import Batch, Position, SourceError, Status
from stream_pca_connectors.selection import Selection

IDLE = Batch(np.empty((0, 0)), None, str)
PLAIN = {int, float, bool, type(None), np.float64}
_END = object()


def _mark(row: Any) -> int | None:
    return None if row is None else zlib.crc32(row.astype(np.float64).tobytes())


class IterableSource:
    """Items are whatever `partial_fit` takes, dicts, or `Batch`es. None means idle.

    On a resume, the iterable is taken to start over, and the rows learned before are passed
    over; the first and the last of them must be as they were. A `live` one simply goes on.
    """

    def __init__(self, items: Iterable[Any], selection: Selection, *, live: bool) -> None:
        self._items, self._selection, self._live = iter(items), selection, live
        self._gaps = Gaps(selection.na)
        self._chooses = selection != Selection(na=selection.na)
        self._left_out: dict[str, str] = {}
        self._held, self._handed = IDLE, 0
        self._batches = self._rows = 0
        self._first: Any = None
        self._last: Any = None

    def seek(self, position: Position) -> None:
        if position.get("kind") != "iterable":
            raise SourceError("the snapshot was not reading an iterable")
        if self._live:
            return
        while (
            self._rows < position["rows"] and self.read(position["rows"] - self._rows) is not None
        ):
            if self._rows and _mark(self._first) != position["first"]:
                break
        if self.position() != position:
            raise SourceError(
                f"the iterable does not begin with the {position['rows']:,} rows that were "
                "learned; if it is a live stream that brings only new rows, pass follow=True"
            )

    def position(self) -> Position:
        marks = {"first": _mark(self._first), "last": _mark(self._last)}
        return {"kind": "iterable", "rows": self._rows, **marks}

    def read(self, limit: int | None = None) -> Batch | None:
        if self._handed == len(self._held):
            if (item := next(self._items, _END)) is _END:
                return None
            self._held, self._handed = self._batch(item), 0
        batch, start = self._held, self._handed
        self._handed = len(batch) if limit is None else min(len(batch), start + limit)
        if self._handed - start < len(batch):
            batch = rows_of(batch, np.arange(start, self._handed))
        if rows := len(batch):
            # Copies, since a generator may fill the same array again.
            if not self._rows:
                self._first = to_numpy(batch.values[:1, :]).copy()
            self._last = to_numpy(batch.values[rows - 1 : rows, :]).copy()
            self._rows += rows
        return batch

    def _batch(self, item: Any) -> Batch:
        number = self._batches
        self._batches += 1
        if item is None or isinstance(item, Batch):
            return item or IDLE
        names, records = None, [item] if isinstance(item, Mapping) else item
        if isinstance(records, list) and records and isinstance(records[0], Mapping):
            item, names = self._from_dicts(records)
        try:
            wanted, roles = self._choose(item) if self._chooses else (None, {})
            table = read_table(item, names, wanted)
        except OptionError:
            raise
        except StreamPCAError as error:
            raise SourceError(f"batch {number}, {error}") from error
        values = self._gaps.blank(table.rows, table.names)
        return Batch(values, table.names, lambda row: f"batch {number}, row {row}", **roles)

    def _from_dicts(self, records: list[Mapping[Any, Any]]) -> tuple[Any, tuple[str, ...] | None]:
        """Lists with their names, or a frame where columns are to be chosen or may be vectors."""
        if self._chooses or not {*map(type, records[0].values())} <= PLAIN:
            import polars as pl

            return pl.from_dicts(records, infer_schema_length=None), None
        keys = records[0] if len(records) == 1 else dict.fromkeys(chain.from_iterable(records))
        return [list(map(record.get, keys)) for record in records], tuple(map(str, keys))

    def _choose(self, item: Any) -> tuple[set[str], dict[str, Any]]:
        """The names to learn, and the times and weights."""
        import narwhals as nw

        choice = self._selection
        frame = nw.from_native(item, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            raise OptionError("columns are chosen by name, so the batches must be frames or dicts")
        usable = (nw.Array, nw.List, nw.Boolean, nw.Unknown)
        kinds = {
            str(name): None if kind.is_numeric() or isinstance(kind, usable) else "not numeric"
            for name, kind in frame.schema.items()
        }
        pick = choice.pick(kinds, complete=not self._rows)
        self._left_out |= pick.left_out
        roles: dict[str, Any] = {}
        if choice.time_column:
            roles["times"] = read_times(frame[choice.time_column].to_native(), len(frame))
        if choice.weight_column:
            roles["weights"] = frame[choice.weight_column].cast(nw.Float64).to_numpy()
        return set(pick.used), roles

    def reject(self, batch: Batch, faults: Mapping[int, str]) -> Sequence[int]:
        row, reason = min(faults.items())
        raise SourceError(f"{batch.locate(row)}, {reason}")

    def commit(self, position: Position) -> None:
        """An iterable keeps no record of its readers."""

    def status(self) -> Status:
        return Status(left_out=self._left_out)

    def split(self) -> Sequence[Callable[[], Any]]:
        raise SourceError("an iterable cannot be shared among workers")

    def close(self) -> None:
        """The iterable is the caller's to close."""
