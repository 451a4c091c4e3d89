"""A compaction writes old rows in new bytes, in any order, so only their values show it."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
from xxhash import xxh3_64_intdigest

from stream_pca_connectors.files.formats.detection import binary_format, open_reader
from stream_pca_connectors.files.io.fingerprint import HEAD
from stream_pca_connectors.files.io.identity import identify
from stream_pca_connectors.files.io.ledger import Entry, Ledger
from stream_pca_connectors.files.io.location import Location
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.reader import Context
from stream_pca_connectors.protocol import Batch, OtherDataError, SourceError
from stream_pca_connectors.tables.digests import row_digests

log = logging.getLogger(__name__)

COMPACTED = ("parquet", "arrow")
_ROWS, _SOUGHT = 8, 16
_SAMPLE = 1 << 14
_LEAST_CHANCE, _ENOUGH = 0.1, math.log(1e6)
"""That an old row is in a new file anyway; and the surprise that it takes to rule out chance."""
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
    places = np.random.default_rng(digest).integers(len(rows), size=4 * _SOUGHT)
    distinct = (*dict.fromkeys(row_digests(rows.values[places]).tolist()),)
    ledger.change(entry, first_rows=digest, some_rows=distinct[:_SOUGHT])


def refuse_compacted(ledger: Ledger, newcomers: Mapping[str, Location], context: Context) -> None:
    """Before any row is taken from new files, search them for each earlier one's `some_rows`.

    A compaction replaces a file or joins several, and may drop rows. One that was replaced under
    its own name is refused as edited. An old row is among the new ones by chance about as often
    as one of those has a twin (Good and Turing's estimate). Files may also share a few rows by
    design, such as a reference sample.
    """
    earlier = newcomers and [e for e in ledger.entries if e.some_rows and e.name not in newcomers]
    if not earlier:
        return
    sought = np.sort(np.array([row for entry in earlier for row in entry.some_rows], np.uint64))
    holders: dict[int, str] = {}
    lowest = np.empty(0, np.uint64)  # a sample that has all the repeats of each of its rows
    for location in newcomers.values():
        for rows in _new_rows(ledger, location, context):
            digests = np.sort(row_digests(rows.values))
            found = digests[sought[sought[:-1].searchsorted(digests)] == digests]
            holders |= dict.fromkeys(found.tolist(), location.label)
            lowest = np.sort(np.append(lowest, digests[:_SAMPLE]))[:_SAMPLE]
    if not holders:
        return
    chance = max(_LEAST_CHANCE, 1 - (np.unique_counts(lowest).counts == 1).sum() / len(lowest))
    again: dict[Entry, tuple[float, str]] = {}
    for entry in earlier:
        held = [holders[row] for row in entry.some_rows if row in holders]
        expected = len(earlier) * math.comb(len(entry.some_rows), len(held)) * chance ** len(held)
        if expected < 1:
            again[entry] = -math.log(expected), held[0]
    if sum(surprise for surprise, _ in again.values()) < _ENOUGH:
        return
    for entry, (_, holder) in again.items():
        same = f"{holder} holds rows that were read from {entry.name}"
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
