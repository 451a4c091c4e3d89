"""The answers of `/transform` and `/score`, from a view alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stream_pca.errors import StreamPCAError
from stream_pca.jobs.view import KeyView, View
from stream_pca.monitor.episodes import name_of
from stream_pca.rows.arrays import Floats
from stream_pca.rows.features import columns_named
from stream_pca.rows.screening import is_sound, refuse_faults
from stream_pca.rows.tables import Names, Table
from stream_pca.service.web.records import RecordReader
from stream_pca.service.web.schemas import RefusalError
from stream_pca_connectors.wording import quoted

Columns = dict[str, Any]
"""Each is a list, with an item for each row."""
Use = Callable[[KeyView, Floats, Names | None], Columns]


def part_of(view: View, key: str | None, *, solved: bool = True) -> KeyView:
    if (own := view.keys.get(key)) is None:
        if key is None:
            raise RefusalError(400, "there is a model for each key; choose with ?key=")
        raise RefusalError(404, f"there is no key {quoted(key)}")
    if solved and own.result is None:
        whose = "there are" if key is None else f"the key {quoted(key)} has"
        raise RefusalError(503, f"{whose} too few rows for a result as yet")
    return own


def transformed(own: KeyView, rows: Floats, names: Names | None) -> Columns:
    assert own.result
    return {"scores": own.result.basis.transform(rows, columns=names).tolist()}


def scored(own: KeyView, rows: Floats, names: Names | None) -> Columns:
    assert own.result
    if own.judge is None:
        basis = own.result.basis
        return {use.__name__: use(rows, columns=names).tolist() for use in (basis.t2, basis.spe)}
    report = own.judge.report(Table(rows, names))
    alarms, culprits = report.alarms.tolist(), map(name_of, report.culprits)
    return {
        "scores": report.scores.tolist(),
        "limits": report.limits.tolist(),
        "alarms": alarms,
        "culprits": [next(culprits) if alarm else None for alarm in alarms],
    }


class Scoring:
    """A record that cannot be scored gives nulls. If none can, that is an error with its cause."""

    def __init__(self, fields: Sequence[str]) -> None:
        self._fields = fields
        self._readers: dict[bool, tuple[Any, RecordReader]] = {}

    def answer(self, view: View, key: str | None, body: bytes, use: Use) -> Columns:
        keyed = view.keyed and key is None
        own = None if keyed else part_of(view, key)
        reader = self._reader(view, keyed)
        (rows, keys), features = reader.read(body), reader.features
        if not len(rows):
            return {"scores": []}
        absent: list[str] = []
        if not is_sound(rows):
            absent = self._absent(view, rows, features.labels, use)
            if (empty := np.isnan(rows).all(axis=1)).any():  # no key is "", so they get nulls
                own, keys = None, np.where(empty, "", np.array(keys or key, object)).tolist()
        # A key's own model may lack the columns that have joined since its last row.
        names = features.names if view.keyed else None
        answer = use(own, rows, names) if own else _by_key(view, keys, rows, names, use)
        return answer | {"absent": absent} if absent else answer

    def _reader(self, view: View, keyed: bool) -> RecordReader:
        if (features := view.features) is None:
            raise RefusalError(503, "there are too few rows for a result as yet")
        wanted, settings = features.labels, view.history.settings
        made_for, reader = self._readers.get(keyed, (None, None))
        if reader is None or made_for != (wanted, settings):
            reader = RecordReader(features, settings, self._fields, keyed=keyed)
            self._readers[keyed] = (wanted, settings), reader
        return reader

    @staticmethod
    def _absent(view: View, rows: Floats, labels: Names, use: Use) -> list[str]:
        """The features that no record has a value for."""
        options, gaps = view.options, np.isnan(rows)
        fills = options.takes_gaps or (view.monitors and use is scored)
        if (gaps.all(axis=1) if fills else gaps.any(axis=1)).all():
            lacking = [labels[place] for place in np.flatnonzero(gaps[0])]
            raise StreamPCAError(f"row 0 has no value for {columns_named(lacking)}")
        refuse_faults(rows, labels, gaps_too=options.missing == "raise")
        return [labels[place] for place in np.flatnonzero(gaps.all(axis=0))]


def _by_key(view: View, keys: Any, rows: Floats, names: Names | None, use: Use) -> Columns:
    places: dict[str | None, list[int]] = {}
    for place, key in enumerate(keys):
        places.setdefault(key, []).append(place)
    answer: Columns = {}
    for key, some in places.items():
        if (own := view.keys.get(key)) and own.result:
            for name, values in use(own, rows[some], names).items():
                column = answer.get(name) or answer.setdefault(name, [None] * len(rows))
                for place, value in zip(some, values, strict=True):
                    column[place] = value
    if not answer:
        part_of(view, next(filter(None, places)))
    return answer
