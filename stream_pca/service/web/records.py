"""A request's body as rows of a model's features, by the rules for a topic's messages."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from stream_pca.errors import StreamPCAError
from stream_pca.rows.arrays import Floats
from stream_pca.rows.features import Features, columns_named
from stream_pca_connectors.decoders.decoded import Decoded
from stream_pca_connectors.decoders.json import JsonDecoder
from stream_pca_connectors.keys import FILE, MESSAGE_KEY
from stream_pca_connectors.names import vector_name
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.selection import Selection
from stream_pca_connectors.tables.keying import Keying

Rows = tuple[Floats, Any]
"""The values, with NaN for a gap, and any keys."""


class RecordReader:
    """Each body gives what it would as the first. `settings` are those of the model's source.

    If it is `keyed`, each record holds its key. An array of values is in the order of the features,
    or else of the topic's `fields`.
    """

    def __init__(
        self, features: Features, settings: Mapping[str, Any], fields: Sequence[str], *, keyed: bool
    ) -> None:
        by = tuple(settings.get("by", ()))
        if not by or {FILE, MESSAGE_KEY} & {*by}:
            by = ("key",)
        self.features, self._orders = features, (features.labels, fields)
        self._labelled = Features(features.width, features.labels)
        self._in_order = features.labels
        """The last names that were just the features."""
        self._selection = Selection(
            needs=features.labels, na=tuple(settings.get("na", ())), by=by * keyed, advise=False
        )
        self._keying = Keying(self._selection)
        self._spare: list[JsonDecoder] = []
        """Those that know how every feature is written, which nothing later can change."""

    def read(self, body: bytes) -> Rows:
        with suppress(IndexError, StreamPCAError, SourceError):
            return self._read(self._spare.pop(), body)
        faults = []
        for names in self._orders:
            try:
                return self._read(JsonDecoder(self._selection, names=names), body)
            except (StreamPCAError, SourceError) as error:
                faults.append(str(error).replace("--message-fields", "features"))
            if b"{" in body:
                break
        raise StreamPCAError(faults[0])

    def _read(self, decoder: JsonDecoder, body: bytes) -> Rows:
        rows = decoder.decode([body])
        if rows.faults:
            raise StreamPCAError(_first_fault(decoder, body) or rows.faults[0])
        if not len(rows):
            return np.empty((0, self.features.width)), None
        values, whole = self._arranged(rows)
        if self._selection.by:
            rows, faults = self._keying.keyed(replace(rows, values=values), ())
            if faults:
                held = columns_named(self._selection.by)
                raise StreamPCAError(f"row {min(faults)} has no key; give it {held}, or add ?key=")
        if whole and len(self._spare) < 4:
            self._spare.append(decoder)
        return values, rows.by and rows.by.tolist()

    def _arranged(self, rows: Decoded) -> tuple[Floats, bool]:
        """(a column for each feature, whether the rows had them all)"""
        features, names, values = self._labelled, rows.columns or (), rows.values
        bare = self.features.names is None and len(names) == features.width
        if whole := names == self._in_order or bool(bare and vector_name(names)):
            self._in_order = names
        else:
            values = features.take(values, names) if names else np.full((1, 1), np.nan)
            whole = not features.absent(names)
        if math.isnan(values[0, 0]) and np.isnan(values).all():
            raise StreamPCAError(f"there is no value for {columns_named(features.labels)}")
        return values, whole


def _first_fault(decoder: JsonDecoder, body: bytes) -> str | None:
    """Of an array of records, with its place."""
    with suppress(msgspec.DecodeError, RecursionError):
        records = [*map(bytes, msgspec.json.decode(body, type=list[msgspec.Raw]))]
        if records[0].startswith((b"{", b"[")) and (faults := decoder.decode(records).faults):
            return f"row {min(faults)}, {faults[min(faults)]}"
    return None
