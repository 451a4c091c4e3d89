"""The positions of snapshot versions 1 and 2, which sampled each file's stored bytes."""

from __future__ import annotations

import os
import zlib
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from stream_pca_connectors.files.io.fingerprint import Mark, distinctive_text
from stream_pca_connectors.files.io.ledger import Entry
from stream_pca_connectors.files.io.location import Location, Signature
from stream_pca_connectors.files.io.rotation import Folders, log_of, unpacked
from stream_pca_connectors.files.io.stream import Stream, scanned

_WINDOWS, _WINDOW = 16, 1 << 14


def upgraded(files: list[dict[str, Any]], listed: Sequence[Location] = ()) -> list[Entry]:
    """Each file is looked for, and marked anew. One that is not found keeps its checksum."""
    folders, by_name = Folders(), defaultdict(list)
    for location in listed:
        by_name[_kin(location.key)].append(location)
    others = {location.key: location for location in listed if not location.pipe}
    entries, missing = [], defaultdict(list)
    for saved in files:
        others.pop(name := Location(saved["name"]).label, None)
        if not saved["mark"]:
            continue
        mark = Mark(saved["mark"][0], saved["mark"][-1])
        entry = Entry(name, mark, saved["state"], saved["skip"], done=saved["done"])
        entries.append(entry)
        near = [name, folders.renamed(name, saved["inode"]), *folders.rotated(name)]
        local = (Location(each) for each in near if each and Location(each).regular)
        matches = (at for at in chain(local, by_name[_kin(name)]) if _remark(entry, at, saved))
        if found := next(matches, None):
            others.pop(found.key, None)
        elif saved["done"] and unpacked(name) != name and Location(unpacked(name)).regular:
            # No checksum of a packed file can show what it has been unpacked to, but its name does.
            entry.mark = _mark(others.pop(unpacked(name), Location(unpacked(name))), None, above=1)
        elif saved["done"]:
            missing[mark.length].append((entry, saved))
    seeks = bool(missing)
    begun = {entry.name: entry.seen.modified for entry in entries}
    for name, location in others.items():
        if not (seeks or log_of(name) in begun):
            continue
        with location.explained(), Stream(location) as stream:
            now = stream.signature()
            sizes = {now.size, stream.random_access().seek(0, os.SEEK_END)} if seeks else ()
        if any(_remark(entry, location, saved) for size in sizes for entry, saved in missing[size]):
            continue
        # Those versions passed over a log's rotated files, and forgot the ones that they had read.
        earlier = now.modified <= begun.get(log_of(name), -1)
        if earlier and (whole := _mark(location, None, above=1)):
            entries.append(Entry(name, whole, done=True, copy=True))
    return entries


def _kin(name: str) -> str:
    return log_of(os.path.split(name)[1])


def _remark(entry: Entry, location: Location, saved: dict[str, Any]) -> bool:
    """Give an entry its new mark, if this is its file."""
    extent, checksum = saved["mark"][0], saved["mark"][-1]
    length: int | None = extent
    if location.pipe:
        return False
    with location.explained(), Stream(location) as stream:
        if saved["inode"] is None:  # of a URL, only the start was checked
            same = zlib.crc32(stream.wait_for(extent)) == checksum
        else:
            same = _checksum(stream.random_access(), extent) == checksum
        if not (same or stream.growing or location.remote):  # it was packed already
            with Path(location.address).open("rb") as file:
                same, length = _checksum(file, extent) == checksum, None
        now = stream.signature()
    if same:
        entry.mark = _mark(location, length, above=entry.state.get("format") == "csv")
        entry.seen = Signature(now.inode, modified=now.modified)
        entry.done &= saved["inode"] is not None
    return bool(same)


def _mark(location: Location, length: int | None, above: int) -> Mark | None:
    with scanned(location) as scan:
        scan.reach(length or 1 << 62)
        measure = partial(distinctive_text, above=above, row_lines=True)
        return scan.digest.mark(measure) if scan.digest.length else None


def _checksum(file: BinaryIO, extent: int) -> int:
    checksum, last = 0, max(0, extent - _WINDOW)
    for start in sorted({last * step // _WINDOWS for step in range(_WINDOWS + 1)}):
        file.seek(start)
        checksum = zlib.crc32(file.read(min(_WINDOW, extent)), checksum)
    return checksum
