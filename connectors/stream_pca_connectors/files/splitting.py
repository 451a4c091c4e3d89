"""Files as disjoint parts, for workers to share."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from stream_pca_connectors.files.formats.detection import open_reader
from stream_pca_connectors.files.io.fingerprint import Digest
from stream_pca_connectors.files.io.location import Location
from stream_pca_connectors.files.io.rotation import unpacked
from stream_pca_connectors.files.io.stores import zarr_digest
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.limits import BLOCK
from stream_pca_connectors.files.reader import Context, State
from stream_pca_connectors.protocol import SourceError

log = logging.getLogger(__name__)


class Part(NamedTuple):
    file: Location
    context: State
    reader: State


def parts_of(locations: Sequence[Location], context: Context, *, by_content: bool) -> list[Part]:
    """A file that is a copy of another, or of its start, has none."""
    parts: dict[Location, list[Part]] = {}
    alike: dict[Hashable, list[Location]] = defaultdict(list)
    for location in locations:
        if location.pipe:
            raise SourceError(f"{location.label} is a pipe, which cannot be shared among workers")
        with location.explained(), Stream(location) as stream:
            reader = open_reader(stream, context, {})
            if not (reader and (states := reader.parts())):
                continue
            if not context.columns.settled:
                reader.read(final=True)  # all parts start from the first rows' columns
            (start := Digest()).add(stream.head)
            mark = start.mark(reader.distinctive_size)
        anywhere = location if location.remote else replace(location, address=location.key)
        shared = context.state()
        parts[location] = [Part(anywhere, shared, state) for state in states]
        told = mark.distinctive and by_content and not location.in_table
        others = alike[mark.opening if told else unpacked(location.key)]
        for other in [other for other in others if other in parts]:
            if location in parts and (copy := _shorter_copy(location, other)):
                kept = other if copy is location else location
                log.warning("all of %s is in %s, so it is not read", copy.label, kept.label)
                del parts[copy]
        others.append(location)
    return [part for each in parts.values() for part in each]


def _shorter_copy(one: Location, other: Location) -> Location | None:
    """Whichever of the two is the start of the other, or the first if they are equal."""
    if one.store and other.store and zarr_digest(one.address) != zarr_digest(other.address):
        return None
    with one.explained(), Stream(one) as ours, Stream(other) as theirs:
        size = 1 << 12
        while (mine := ours.read(size)) == (yours := theirs.read(size)) and mine:
            size = min(4 * size, BLOCK)
        return one if yours.startswith(mine) else other if mine.startswith(yours) else None
