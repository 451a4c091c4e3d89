"""The columns that Hive's layout keeps in the names of folders, such as `lang=en/`."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from stream_pca_connectors.files.io.location import Location
from stream_pca_connectors.protocol import Batch

_PARTITION = re.compile(r"(?<=[/\\])([^/\\=]+)=([^/\\]*)(?=[/\\])")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def _of(location: Location) -> dict[str, str | None]:
    pairs = _PARTITION.findall(location.key)
    return {unquote(name): None if value == _NULL else unquote(value) for name, value in pairs}


class Partitions:
    """Those of a source's files. If they are to be `typed`, all the files' names settle how."""

    def __init__(self, locations: Callable[[], list[Location]], *, typed: bool) -> None:
        self._locations, self._typed = locations, typed
        self._places: dict[Location, int] = {}
        self._columns: list[Any] = []

    def carried_by(self, batch: Batch, location: Location) -> Batch:
        if location not in self._places:
            self._look(location)
        if not self._columns:
            return batch
        import polars as pl

        own = [] if batch.carried is None else batch.carried.get_columns()
        taken = {*(batch.columns or ()), *(cells.name for cells in own)}
        place = self._places[location]
        more = [c.new_from_index(place, len(batch)) for c in self._columns if c.name not in taken]
        return replace(batch, carried=pl.DataFrame(own + more)) if more else batch

    def _look(self, newcomer: Location) -> None:
        found = {location: _of(location) for location in (*self._locations(), newcomer)}
        self._places = {location: place for place, location in enumerate(found)}
        self._columns = []
        for name in dict.fromkeys(name for pairs in found.values() for name in pairs):
            import polars as pl

            from stream_pca_connectors.tables.series import retyped

            cells = pl.Series(name, [pairs.get(name) for pairs in found.values()], pl.String)
            self._columns.append(retyped(cells) if self._typed else cells)
