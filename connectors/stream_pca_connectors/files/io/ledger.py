"""All the files that a source has ever read, found again by their content."""

from __future__ import annotations

import os
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any

import msgspec
from cramjam import zstd

from stream_pca_connectors.files.io.fingerprint import Digest, Mark
from stream_pca_connectors.files.io.location import Location, Signature
from stream_pca_connectors.files.io.rotation import log_of, possible_log_of, unpacked
from stream_pca_connectors.files.io.stream import Scan, Stream, scanned
from stream_pca_connectors.protocol import SourceError

_MOST_ALIKE = 32
"""Files that one is compared with byte by byte, because it may be their start."""


class Entry(msgspec.Struct, array_like=True, eq=False):
    """How far one content has been read, and where it was last."""

    name: str
    mark: Mark | None = None
    state: dict[str, Any] = {}
    """Its reader's."""
    skip: int = 0
    """Rows past `state` that have been handed out."""
    seen: Signature = Signature()
    done: bool = False
    """Whether it has been read to the end that it had when it was `seen`."""
    gone: bool = False
    """Whether its name no longer leads to it."""
    copy: bool = False
    """Whether all its rows are another entry's, so that it has no state to go on from."""
    reserved: Any = None
    """Keeps the later fields in the places that they have in snapshots."""
    leftover: dict[str, Any] | None = None
    """The row of a last line that has no end, which counts if the file goes away like that."""
    log: str | None = None
    """Under `--by @file`, the key of its rows, which stays when it is renamed."""
    first_rows: int | None = None
    """A digest of their values, by which they are known in a file that was written anew."""
    some_rows: tuple[int, ...] = ()
    """A digest of each of a few rows, by which they are known in another order."""


def pack(entries: Collection[Entry]) -> bytes:
    names = [os.fsencode(entry.name) for entry in entries]  # not all are valid UTF-8
    rest = [msgspec.structs.replace(entry, name="") for entry in entries]
    return bytes(zstd.compress(msgspec.msgpack.encode((names, rest)), 1))


def unpack(packed: bytes) -> list[Entry]:
    kind = tuple[list[bytes], list[Entry]]
    names, entries = msgspec.msgpack.decode(bytes(zstd.decompress(packed)), type=kind)
    for name, entry in zip(names, entries, strict=True):
        entry.name = os.fsdecode(name)
    return entries


def _tags(entry: Entry) -> list[Hashable]:
    """What a file must have beside the same bytes. Where those tell little, it is the name."""
    if entry.mark and entry.mark.distinctive:
        return [None]
    name = unpacked(entry.name)
    if not entry.gone:
        return [name]
    base = os.path.basename(name)  # noqa: PTH119
    return [name, base, (log_of(base),), (entry.seen.inode, entry.seen.modified)]


def _tags_of(stream: Stream) -> list[Hashable]:
    name = unpacked(stream.location.key)
    base, seen = os.path.basename(name), stream.signature()  # noqa: PTH119
    tags: list[Hashable] = [None, name, base]
    tags += [(seen.inode, seen.modified)] if seen.inode else []
    return tags + [(log,) for log in {log_of(base), possible_log_of(base)} - {base}]


_Item = tuple[bytes, int, int, Entry]
"""Prefixes, length and a tie-breaker, by which the entries of one opening are kept in order."""


class Ledger:
    """Each question takes about as long however many files there are."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries: dict[Entry, None] = {}
        self._by_opening: dict[tuple[int, bool], list[_Item]] = defaultdict(list)
        """The key also says whether they are sampled."""
        self._by_content: dict[Hashable, list[Entry]] = defaultdict(list)
        self._latest: dict[str, Entry] = {}
        self.by_first_rows: dict[int, Entry] = {}
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        self.entries[entry] = None
        if entry.first_rows is not None:
            self.by_first_rows[entry.first_rows] = entry
        if mark := entry.mark:
            item = mark.prefixes, mark.length, id(entry), entry
            insort(self._by_opening[mark.opening, mark.sampled], item)
            for tag in {*_tags(entry)}:
                self._by_content[mark.length, mark.digest, tag].append(entry)
            for name in {entry.name, log_of(entry.name)} if not entry.copy else ():
                if self._latest.get(name, entry).seen.modified <= entry.seen.modified:
                    self._latest[name] = entry

    def remove(self, entry: Entry) -> None:
        if self.entries.pop(entry, True) is None and (mark := entry.mark):
            items = self._by_opening[mark.opening, mark.sampled]
            del items[bisect_left(items, (mark.prefixes, mark.length, id(entry)))]
            for key in {(mark.length, mark.digest, tag) for tag in _tags(entry)}:
                self._by_content[key].remove(entry)
                if not self._by_content[key]:
                    del self._by_content[key]

    def change(self, entry: Entry, **fields: Any) -> None:
        """Set those fields by which it is found."""
        self.remove(entry)
        for name, value in fields.items():
            setattr(entry, name, value)
        self.add(entry)
        if fields.get("gone") and not entry.copy:
            self._latest[os.path.split(unpacked(entry.name))[1]] = entry

    def latest_at(self, name: str) -> Entry | None:
        """The last with this path, or rotated from it. For a bare name, the last to have gone."""
        entry = self._latest.get(name)
        return entry if entry in self.entries else None

    def _alike(self, scan: Scan, *, sampled: bool) -> list[list[_Item]]:
        found = (self._by_opening.get((opening, sampled)) for opening in scan.openings)
        return [items for items in found if items]

    def continued_by(self, scan: Scan) -> list[tuple[Entry, Digest]]:
        """The entries that a file begins with all of, each with its digest.

        The file is read to each power of two in turn, for as long as any entry agrees with it.
        """
        tags, found = _tags_of(scan.stream), list[tuple[Entry, Digest]]()

        def collect(content: tuple[int, int], digest: Digest) -> None:
            for tag in tags:
                found.extend((e, digest.copy()) for e in self._by_content.get((*content, tag), ()))

        if self._alike(scan, sampled=True):
            collect(scan.samples, Digest())
        alike = self._alike(scan, sampled=False)
        while alike := [items for items in alike if any(_agreeing(items, scan.digest.prefixes))]:
            prefixes, end = scan.digest.prefixes, scan.digest.next_prefix
            for length in sorted({n for items in alike for n in _lengths(items, prefixes)}):
                if scan.reach(length):
                    collect((length, scan.digest.value), scan.digest)
            if not scan.reach(end):
                break
        return found

    def longer_than(self, scan: Scan) -> list[Entry]:
        """The entries that a file may be the start of. Ask after `continued_by`."""
        length, prefixes, found = scan.digest.length, scan.digest.prefixes, list[Entry]()
        for items in self._alike(scan, sampled=False) if scan.ended else ():
            for entry in islice(_agreeing(items, prefixes, length + 1), _MOST_ALIKE):
                found += [entry] if entry.mark and entry.mark.distinctive and not entry.copy else []
        return found


def _agreeing(items: list[_Item], prefixes: bytes, length: int = 0) -> Iterator[Entry]:
    """Those of at least this length whose prefixes begin with these."""
    later = (items[at] for at in range(bisect_left(items, (prefixes, length)), len(items)))
    return (item[3] for item in takewhile(lambda item: item[0].startswith(prefixes), later))


def _lengths(items: list[_Item], prefixes: bytes) -> Iterator[int]:
    """The distinct lengths of those that have exactly these prefixes."""
    length = -1
    while (at := bisect_left(items, (prefixes, length + 1))) < len(items):
        if items[at][0] != prefixes:
            return
        yield (length := items[at][1])


def begins_with(entry: Entry, length: int, digest: int) -> bool | None:
    """Whether an entry's file begins with certain bytes. None if it is not there to tell."""
    location = Location(entry.name)
    if entry.mark and not entry.gone and location.regular:
        with suppress(SourceError), scanned(location) as scan:
            if scan.stream.opens_as(entry.mark) and scan.reach(length):
                return scan.digest.value == digest
    return None


def shared_file(ours: list[Entry], theirs: list[Entry]) -> str | None:
    """The name of a file that both have read some of the same rows from, if there is one."""

    def keys(entry: Entry, mark: Mark) -> list[Hashable]:
        return [(mark.length, mark.digest), entry.name, *[mark.opening][: mark.distinctive]]

    index = defaultdict(list)
    for other in theirs:
        for key in keys(other, other.mark) if other.mark else ():
            index[key].append(other)
    for one in ours:
        for key in keys(one, one.mark) if one.mark else ():
            if any(_overlap(one, other) for other in index.get(key, ())):
                return one.name
    return None


def _overlap(*entries: Entry) -> bool:
    shorter, longer = sorted(entries, key=lambda entry: entry.mark.length if entry.mark else 0)
    short, long = shorter.mark, longer.mark
    assert short and long
    if short.length == long.length or short.sampled or long.sampled:
        return (short.length, short.digest) == (long.length, long.digest)
    if (verdict := begins_with(longer, short.length, short.digest)) is not None:
        return verdict
    return short.distinctive and short.opening == long.opening and short.agrees_with(long.prefixes)
