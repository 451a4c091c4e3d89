"""A compaction writes old rows in new bytes, in any order, so only their values show it."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stream_pca_connectors.files.formats.detection import binary_format, open_reader
from stream_pca_connectors.files.io.fingerprint import HEAD
from stream_pca_connectors.files.io.identity import identify
from stream_pca_connectors.files.io.ledger import Entry, Ledger
from stream_pca_connectors.files.io.location import Location
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.reader import Context
from stream_pca_connectors.protocol import Batch, OtherDataError, SourceError

log = logging.getLogger(__name__)

COMPACTED = ("parquet", "arrow")
_ROWS = 8
_SAMPLE = 1 << 14
_ODD = 0x9E3779B97F4A7C15
_REMEDY = "as after a compaction. Put the old files back in its place, or fit all the files anew"


def note_rows(ledger: Ledger, entry: Entry, rows: Batch) -> None:
    """Keep a few of a new file's first rows, unless they could be another file's by chance."""
    values = rows[:_ROWS].values
    cells = np.asarray(values if isinstance(values, np.ndarray) else values.data, float)
    if len(rows) < _ROWS or len(np.unique(cells)) < 2 * _ROWS:
        return
    if other := ledger.by_first_rows.get(digest := xxh3_64_intdigest(cells.tobytes())):
        same = f"{entry.name} begins with the same rows as {other.name}"
        if other.gone:
            raise OtherDataError(f"{same}, which was read and is gone, {_REMEDY}")
        log.warning("%s; if it was made from that file, those rows count twice", same)
    spread = {*_digests(rows.values[:: len(rows) // _ROWS][:_ROWS]).tolist()}
    ledger.change(entry, first_rows=digest, some_rows=(*spread,) if len(spread) == _ROWS else ())


def refuse_compacted(ledger: Ledger, newcomers: Mapping[str, Location], context: Context) -> None:
    """Before any row is taken from new files, search them for each earlier one's `some_rows`.

    A compaction replaces a file or joins several. One that was replaced under its own name is
    refused as edited.
    """
    earlier = newcomers and [e for e in ledger.entries if e.some_rows and e.name not in newcomers]
    if not earlier:
        return
    sought = np.sort(np.array([entry.some_rows for entry in earlier], np.uint64), axis=None)
    holders: dict[int, str] = {}
    lowest = np.empty(0, np.uint64)  # a sample that has all the repeats of each of its rows
    for location in newcomers.values():
        for rows in _new_rows(ledger, location, context):
            digests = np.sort(_digests(rows.values))
            found = digests[sought[sought[:-1].searchsorted(digests)] == digests]
            holders |= dict.fromkeys(found.tolist(), location.label)
            lowest = np.sort(np.append(lowest, digests[:_SAMPLE]))[:_SAMPLE]
    repeats = np.unique_counts(lowest).counts > 1
    if 10 * repeats.sum() > len(repeats):
        return  # the values are so coarse that rows agree by chance
    for entry in (again := [each for each in earlier if holders.keys() >= {*each.some_rows}]):
        same = f"{holders[entry.some_rows[0]]} holds rows that were read from {entry.name}"
        if entry.gone or len(again) > 1:
            raise OtherDataError(f"{same}, {_REMEDY}")
        log.warning("%s; they count twice", same)


def _new_rows(ledger: Ledger, location: Location, context: Context) -> Iterator[Batch]:
    """None of a file that is known by its bytes. A fault is left for the reading proper to name."""
    if location.in_table or location.pipe:
        return
    own = Context(replace(context.columns.selection, advise=False), context.options, list)
    own.restore(context.state())
    with suppress(SourceError), location.explained(), Stream(location) as stream:
        if binary_format(stream.peek(HEAD)) in COMPACTED and not identify(ledger, stream):
            reader = open_reader(stream, own, {})
            while reader and (rows := reader.read(final=True)):
                yield own.columns.align(rows)


def _digests(values: Any) -> NDArray[np.uint64]:
    """Of each row, dense or sparse. A gap counts as 0, so a column that joins changes none."""
    dense = isinstance(values, np.ndarray)
    cells = values if dense else values.data
    bits = np.where(cells == cells, cells, 0).astype(float, copy=False).view(np.uint64)
    bits ^= bits >> 32  # a round number has only high bits, which a product would push out
    matrix = bits if dense else type(values)((bits, values.indices, values.indptr), values.shape)
    return np.asarray(matrix @ np.full(values.shape[1], _ODD, np.uint64).cumprod())
