"""Any iterable of batches as a source."""

from __future__ import annotations

import copy
import logging
import os
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from stream_pca.errors import OptionError
from stream_pca.rows.arrays import to_numpy
from stream_pca.rows.streams import PATH, is_batches, is_lazy, pieces, unreadable
from stream_pca.service.items import IDLE, Items, as_records, is_frame
from stream_pca.service.signals import WaitEndedError
from stream_pca_connectors.files.options import FileOptions
from stream_pca_connectors.names import places_of
from stream_pca_connectors.options import options_of
from stream_pca_connectors.protocol import Batch, Position, Source, SourceError, Status
from stream_pca_connectors.selection import SAMPLE_ROWS, Selection, matching
from stream_pca_connectors.tables.keying import Keying, check_key
from stream_pca_connectors.wording import listed, quoted

log = logging.getLogger(__name__)

FEWEST_ROWS, PATIENCE = 10, 1.0
"""Where values decide which columns are used, so few rows will do after so many seconds."""
MOST_ROWS = 10_000
"""In which a column that begins empty may show that it holds numbers."""


def paths_of(data: Any) -> list[str] | None:
    """The paths or URLs that the data is, if it is one or several."""
    specs = [data] if isinstance(data, PATH) else data
    if isinstance(specs, list | tuple) and all(isinstance(spec, PATH) for spec in specs):
        return [*map(os.fspath, specs)]
    return None


def paths_or_batches(source: Any, reading: Mapping[str, Any]) -> tuple[list[str], Any]:
    """What a caller gave, as (paths and URLs, None) or else as ([], an iterable of items)."""
    if paths := paths_of(source):
        return paths, None
    if unfit := [name for name in options_of(FileOptions) if reading.get(name)]:
        raise OptionError(f"{unfit[0]}= is for files, and does not go with {type(source).__name__}")
    if is_batches(source):
        return [], source
    if is_lazy(source) or hasattr(source, "shape"):
        return [], [source]
    raise unreadable(source)


class IterableSource(Source):
    """Items are whatever `partial_fit` takes, dicts, or `Batch`es. None means idle.

    On a resume, the iterable is taken to start over, and the rows learned before are passed
    over; the first and the last of them must be as they were. A `live` one simply goes on.
    """

    def __init__(
        self,
        items: Iterable[Any],
        selection: Selection,
        *,
        live: bool = False,
        label: Callable[[int], str] = "batch {}".format,
    ) -> None:
        check_key(selection, None, "an iterable")
        self._keying = Keying(selection)
        every = items if isinstance(items, Sequence) else ()
        if every and all(isinstance(item, Mapping) for item in every):
            items = [every]
        self._items, self._live, self._label = _numbered(items), live, label
        self._place = 0, 0
        """The number of the latest item, and how many rows its pieces have had."""
        self._converter = Items(selection, every)
        self._gathered: deque[tuple[int, Any]] = deque()
        self._held, self._handed, self._rows = IDLE, 0, 0
        self._first: Any = None
        self._last: Any = None

    def seek(self, position: Position) -> None:
        if "columns" in position:  # not in format version 1
            self._converter.columns.restore(position["columns"])
        if self._live:
            return
        rows, known = position["rows"], self._converter.columns.selection.known

        def differs(row: Any, key: str) -> bool:
            # Version 1 chose and ordered columns by another rule, which left its mark on the model.
            return position[key] not in (_mark(row), _mark(row, known))

        while self._rows < rows and self.read(rows - self._rows) is not None:
            if self._rows and differs(self._first, "first"):
                break
        if self._rows != rows or differs(self._first, "first") or differs(self._last, "last"):
            raise SourceError(
                f"the iterable does not begin with the {rows:,} rows that were "
                "learned; if it is a live stream that brings only new rows, pass follow=True"
            )

    def position(self) -> Position:
        return {
            "kind": "iterable",
            "rows": self._rows,
            "first": _mark(self._first),
            "last": _mark(self._last),
            "columns": self._converter.columns.state(),
        }

    def read(self, limit: int | None = None) -> Batch | None:
        if self._handed == len(self._held):
            numbered = self._gathered.popleft() if self._gathered else next(self._items, None)
            if numbered is None:
                self._converter.columns.check_names()
                return None
            number, item = numbered
            first = self._place[1] if number == self._place[0] else 0
            batch = self._batch(number, item, first)
            self._place = number, first + len(batch)
            self._held = self._keying.passed(self, batch, self._converter.columns.left_out)
            self._handed = 0
        batch = self._held[self._handed : limit and self._handed + limit]
        if rows := len(batch):
            # Copies, since a generator may fill the same array again.
            if not self._rows:
                self._first = to_numpy(batch.values[:1, :]).copy(), batch.columns
            self._last = to_numpy(batch.values[rows - 1 : rows, :]).copy(), batch.columns
            self._rows, self._handed = self._rows + rows, self._handed + rows
        return batch

    def _batch(self, number: int, item: Any, first: int) -> Batch:
        if item is None or isinstance(item, Batch):
            return item or IDLE
        converter, columns = self._converter, self._converter.columns
        if columns.settled or not (rows := _named_rows(item)):
            return converter.batch(item, self._label(number), first)
        label, choice = self._label(number), columns.selection
        if rows < SAMPLE_ROWS and converter.is_in_doubt(item):
            item = self._look_ahead(item, SAMPLE_ROWS, label)
        batch = converter.batch(item, label)
        if rows < MOST_ROWS and columns.empty:
            batch = converter.batch(self._look_ahead(item, MOST_ROWS, label), label)
        _refuse_renamed(choice.known, columns.used)
        mention_left_out(choice, columns.left_out)
        return batch

    def _look_ahead(self, item: Any, enough: int, label: str) -> Any:
        """Choose columns by so many first rows. Returns a copy, as the item may be filled anew."""
        item, deadline = copy.deepcopy(item), time.monotonic() + PATIENCE
        rows = _named_rows(item) + sum(_named_rows(later) for _, later in self._gathered)
        try:
            while rows < (enough if time.monotonic() < deadline else FEWEST_ROWS):
                if (numbered := next(self._items, None)) is None:
                    break
                if (later := numbered[1]) is not None:
                    rows += _named_rows(later) or (enough if len(later) else 0)
                    self._gathered.append(copy.deepcopy(numbered))
        except WaitEndedError:
            pass
        except Exception as error:  # the rows before it come first
            self._items = _failing(error)
        with suppress(SourceError):  # its own item will name the fault
            self._converter.choose([item, *(later for _, later in self._gathered)], label)
        return item

    def status(self) -> Status:
        return Status(left_out=self._converter.columns.left_out)


def _numbered(items: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    for number, item in enumerate(items):
        for piece in [item] if isinstance(item, Batch) else pieces(item):
            yield number, piece


def _failing(error: Exception) -> Iterator[Any]:
    yield from ()
    raise error


def mention_left_out(choice: Selection, left_out: Mapping[str, str]) -> None:
    """Python has no report in which to read this."""
    asked = {*choice.roles, *matching(choice.exclude, left_out), *choice.verbatim_among(left_out)}
    unasked = [f"{quoted(name)} ({why})" for name, why in left_out.items() if name not in asked]
    chosen = choice.columns or choice.needs or choice.texts or choice.carry
    if unasked and choice.advise and not chosen:
        log.warning("left out: %s; columns= takes a column by name", listed(unasked))


def _named_rows(item: Any) -> int:
    return len(item) if is_frame(item) else len(as_records(item) or ())


def _refuse_renamed(known: Sequence[str], used: Sequence[str]) -> None:
    """Named fields would join as new features, and leave the model's vector all gaps."""
    for vector in {name[:-3] for name in {*known} - {*used} if name.endswith("[0]")}:
        if any(name.startswith(f"{vector}.") for name in used):
            raise SourceError(
                f"the model has {quoted(vector)} as a vector, but here it has named fields; "
                "pass its values as a list"
            )


def _mark(row: Any, only: Sequence[str] = ()) -> int | None:
    """A checksum of (values, names): of them all, or of `only` these in this order."""
    if row is None:
        return None
    values, names = row
    if only and names:
        values = values[:, places_of([name for name in only if name in names], names)]
    return zlib.crc32(values.astype(np.float64).tobytes())
