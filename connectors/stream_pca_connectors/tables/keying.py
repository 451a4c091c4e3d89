"""The step that gives rows their keys, from carried text and from what their source knows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from stream_pca_connectors.keys import FILE, MESSAGE_KEY, Keys, key_text
from stream_pca_connectors.names import find_name
from stream_pca_connectors.options import CallError
from stream_pca_connectors.protocol import Batch, Source
from stream_pca_connectors.selection import Selection, no_such_column
from stream_pca_connectors.wording import quoted

if TYPE_CHECKING:
    import polars as pl

B = TypeVar("B", bound=Batch)
Cells: TypeAlias = "list[Any] | pl.Series"
_REMEMBERED, _WORTH_GROUPING = 200_000, 10_000
_SOURCES = {MESSAGE_KEY: "Kafka topics", FILE: "files"}


def check_key(selection: Selection, has: str | None, source: str) -> None:
    """Refuse `@key` and `@file`, unless it is the one that the source `has`."""
    for term in selection.by:
        if term in _SOURCES and term != has:
            raise CallError(f"--by {term} is for {_SOURCES[term]}, not {source}; name a column")


class _Texts(dict[Any, str]):
    """Cell or tuple of cells -> key, or "" for none. Equal keys are mostly one object."""

    def __missing__(self, cell: Any) -> str:
        if len(self) >= _REMEMBERED:
            self.clear()
        key = self[cell] = key_text(cell) or ""
        return key

    def of(self, parts: Sequence[Cells]) -> Keys:
        series = [part for part in parts if not isinstance(part, list)]
        if len(series) < len(parts) or len(parts[0]) < _WORTH_GROUPING:
            return Keys(self._of_each(parts), np.arange(len(parts[0])))
        import polars as pl

        from stream_pca_connectors.tables.series import factorized

        distinct, places = factorized(series[0])
        found = [distinct]
        for part in series[1:]:  # a pair of places is one number
            more, others = factorized(part)
            pairs, places = factorized(pl.Series(places.astype(np.int64) * len(more) + others))
            found = [[cells[pair // len(more)] for pair in pairs] for cells in found]
            found.append([more[pair % len(more)] for pair in pairs])
        return Keys(self._of_each(found), places)

    def _of_each(self, parts: Sequence[Cells]) -> NDArray[Any]:
        lists = [part if isinstance(part, list) else part.to_list() for part in parts]
        cells = lists[0] if len(lists) == 1 else zip(*lists, strict=True)
        return np.fromiter(map(self.__getitem__, cells), object, len(lists[0]))


class Keying:
    def __init__(self, selection: Selection) -> None:
        self._selection, self._keys = selection, _Texts()

    def keyed(
        self, batch: B, left_out: Iterable[str], file: str | None = None
    ) -> tuple[B, dict[int, str]]:
        """The batch with `by`, and its rows that have no key, with the cause."""
        terms = self._selection.by
        if not (terms and len(batch)) or batch.by is not None:
            return batch, {}
        parts = [self._cells(batch, term, file) for term in terms]
        by = self._keys.of(parts)
        faults: dict[int, str] = {}
        if not by.texts.all():
            names = [*(batch.columns or ()), *left_out]
            for term, cells in zip(terms, parts, strict=True):
                lacking = self._keys.of([cells]).rows_of("").tolist()
                faults = dict.fromkeys(lacking, _cause(term, names)) | faults
        return replace(batch, by=by, carried=self._still_carried(batch.carried)), faults

    def passed(
        self, source: Source, batch: Batch, left_out: Iterable[str], file: str | None = None
    ) -> Batch:
        """For a source that stops at a bad row. A row with no values either is passed over."""
        batch, faults = self.keyed(batch, left_out, file)
        if not faults:
            return batch
        if isinstance(batch.values, np.ndarray):
            empty = np.asarray(np.isnan(batch.values).all(axis=1))
            bad = {row: why for row, why in faults.items() if not empty[row]}
        else:
            bad = faults
        dropped = [*faults, *(source.reject(batch, bad) if bad else ())]
        return batch[np.setdiff1d(np.arange(len(batch)), dropped)]

    def _cells(self, batch: Batch, term: str, file: str | None) -> Cells:
        if term == FILE:
            return [file] * len(batch)
        if term == MESSAGE_KEY and batch.keys is not None:
            return list(batch.keys.tolist())
        if batch.carried is not None and (name := find_name(term, batch.carried.columns)):
            from stream_pca_connectors.tables.series import as_text

            return as_text(batch.carried.get_column(name))
        return [None] * len(batch)

    def _still_carried(self, carried: pl.DataFrame | None) -> pl.DataFrame | None:
        if carried is None or self._selection.carry:
            return carried
        if not self._selection.texts:
            return None
        kept = {find_name(term, carried.columns) for term in self._selection.texts}
        return carried[[name for name in carried.columns if name in kept]]


def _cause(term: str, names: list[str]) -> str:
    if term == MESSAGE_KEY:
        return f"the message has no key (--by {term})"
    if name := find_name(term, names):
        return f"column {quoted(name)}: it is empty, so the row has no key (--by)"
    return str(no_such_column("--by", term, names))
