"""The positions of snapshot versions 1 and 2, which sampled each file's stored bytes."""

from __future__ import annotations

import os
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from stream_pca_connectors.files.io.fingerprint import Mark, telling_text
from stream_pca_connectors.files.io.ledger import Entry, log_of
from stream_pca_connectors.files.io.location import Location, Signature
from stream_pca_connectors.files.io.rotation import Folders
from stream_pca_connectors.files.io.stream import Scan, Stream
from stream_pca_connectors.protocol import SourceError

_WINDOWS, _WINDOW = 16, 1 << 14


def upgraded(files: list[dict[str, Any]], listed: Sequence[Location] = ()) -> list[Entry]:
    """Each file is looked for, and marked anew. One that is not found keeps its checksum."""
    folders, by_name = Folders(), defaultdict(list)
    for location in listed:
        by_name[_kin(location.key)].append(location)
    entries, taken = [], set()
    for saved in (saved for saved in files if saved["mark"]):
        name, extent, checksum = Location(saved["name"]).label, saved["mark"][0], saved["mark"][-1]
        entry = Entry(
            name, Mark(extent, checksum), saved["state"], saved["skip"], done=saved["done"]
        )
        near = [name, folders.renamed(name, saved["inode"]), *folders.of_log(name)]
        local = [Location(each) for each in near if each and Location(each).regular]
        for location in [*local, *by_name[_kin(name)]]:
            with suppress(SourceError), location.explained():
                if not location.pipe and _remark(entry, location, saved):
                    taken.add(location.key)
                    break
        entries.append(entry)
    # Those versions passed over a log's rotated files, and forgot the ones that they had read.
    begun, saved_names = {entry.name for entry in entries}, {saved["name"] for saved in files}
    for location in listed:
        name = location.key
        if log_of(name) in begun and name not in saved_names and name not in taken:
            with location.explained():
                whole = _mark(location, None, above=1)
            entries += [Entry(name, whole, done=True, copy=True)] if whole else []
    return entries


def _kin(name: str) -> str:
    return log_of(os.path.basename(name))  # noqa: PTH119


def _remark(entry: Entry, location: Location, saved: dict[str, Any]) -> bool:
    extent, checksum = saved["mark"][0], saved["mark"][-1]
    length: int | None = extent
    with Stream(location) as stream:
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
        entry.seen = Signature(saved["inode"] or 0, modified=now.modified)
        entry.done &= saved["inode"] is not None
    return bool(same)


def _mark(location: Location, length: int | None, above: int) -> Mark | None:
    with Stream(location) as stream, Scan(stream) as scan:
        scan.reach(length or 1 << 62)
        telling = partial(telling_text, above=above, row_lines=True)
        return scan.digest.mark(telling) if scan.digest.length else None


def _checksum(file: BinaryIO, extent: int) -> int:
    checksum, last = 0, max(0, extent - _WINDOW)
    for start in sorted({last * step // _WINDOWS for step in range(_WINDOWS + 1)}):
        file.seek(start)
        checksum = zlib.crc32(file.read(min(_WINDOW, extent)), checksum)
    return checksum
