"""All the files that a source has ever read, found again by their content."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
import zstandard

from stream_pca_connectors.files.io.fingerprint import Digest, Mark, openings
from stream_pca_connectors.files.io.location import Location, Signature
from stream_pca_connectors.files.io.stream import Scan, Stream
from stream_pca_connectors.protocol import SourceError

_PACKED = re.compile(r"\.(gz|bz2|xz|zstd?)$")
_ROTATED = re.compile(r"(?<=[^/\\])([._-][0-9][0-9_T-]*|\.old|\.bak)$")


def unpacked(name: str) -> str:
    return _PACKED.sub("", name)


def log_of(name: str) -> str:
    """The name of the log that a file may have been rotated from.

    >>> log_of("a.csv.2.gz"), log_of("a.csv-20270102"), log_of("a-2.csv")
    ('a.csv', 'a.csv', 'a-2.csv')
    """
    return _ROTATED.sub("", unpacked(name))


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
    leftover: dict[str, Any] | None = None
    """The row of a last line that has no end, which counts if the file goes away like that."""


def pack(entries: Collection[Entry]) -> bytes:
    names = [os.fsencode(entry.name) for entry in entries]  # not all are valid UTF-8
    rest = [msgspec.structs.replace(entry, name="") for entry in entries]
    return zstandard.compress(msgspec.msgpack.encode((names, rest)), 1)


def unpack(packed: bytes) -> list[Entry]:
    kind = tuple[list[bytes], list[Entry]]
    names, entries = msgspec.msgpack.decode(zstandard.decompress(packed), type=kind)
    for name, entry in zip(names, entries, strict=True):
        entry.name = os.fsdecode(name)
    return entries


def _tags(entry: Entry) -> list[Hashable]:
    """What a file must have beside the same bytes. Where those tell little, it is the name."""
    if entry.mark and entry.mark.telling:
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
    return tags + ([(log_of(base),)] if log_of(base) != base else [])


class Ledger:
    """Each question takes about as long however many files there are."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries: dict[Entry, None] = {}
        self._lengths: dict[int, Counter[tuple[int, bool]]] = defaultdict(Counter)
        self._by_content: dict[Hashable, list[Entry]] = defaultdict(list)
        self._by_opening: dict[int, list[Entry]] = defaultdict(list)
        self._latest: dict[str, Entry] = {}
        for entry in entries:
            self.add(entry)

    def _lists(self, entry: Entry, mark: Mark) -> Iterator[tuple[Any, Hashable]]:
        for tag in dict.fromkeys(_tags(entry)):
            yield self._by_content, (mark.length, mark.digest, tag)
        if mark.telling and not (mark.sampled or entry.copy):
            yield self._by_opening, mark.opening

    def add(self, entry: Entry) -> None:
        self.entries[entry] = None
        if mark := entry.mark:
            self._lengths[mark.opening][mark.length, mark.sampled] += 1
            for index, key in self._lists(entry, mark):
                index[key].append(entry)
            for name in {entry.name, log_of(entry.name)} if not entry.copy else ():
                if self._latest.get(name, entry).seen.modified <= entry.seen.modified:
                    self._latest[name] = entry

    def remove(self, entry: Entry) -> None:
        if self.entries.pop(entry, True) is None and (mark := entry.mark):
            lengths, length = self._lengths[mark.opening], (mark.length, mark.sampled)
            lengths[length] -= 1
            if not lengths[length]:
                del lengths[length]
            for index, key in self._lists(entry, mark):
                index[key].remove(entry)
                if not index[key]:
                    del index[key]

    def change(self, entry: Entry, **fields: Any) -> None:
        """Set those fields by which it is found."""
        self.remove(entry)
        for name, value in fields.items():
            setattr(entry, name, value)
        self.add(entry)

    def latest_at(self, name: str) -> Entry | None:
        """The last that had this name, or was rotated from it."""
        entry = self._latest.get(name)
        return entry if entry in self.entries else None

    def continued_by(self, scan: Scan) -> list[tuple[Entry, Digest]]:
        """The entries that a file begins with all of, the longest last, each with its digest."""
        starts = self._lengths.keys() & openings(scan.stream.head) if self.entries else ()
        tags, found = _tags_of(scan.stream), []
        for length, sampled in sorted({each for start in starts for each in self._lengths[start]}):
            if not (sampled or scan.reach(length)):
                continue
            content = scan.samples if sampled else (length, scan.digest.value)
            for tag in tags:
                for entry in self._by_content.get((*content, tag), ()):
                    found.append((entry, Digest() if sampled else scan.digest.copy()))
        return found

    def longer_than(self, scan: Scan) -> list[Entry]:
        """The entries that a file may be the start of. Ask after `continued_by`."""
        starts = self._by_opening.keys() & openings(scan.stream.head) if scan.ended else ()
        alike = (entry for start in starts for entry in self._by_opening[start])
        length, rungs = scan.digest.length, scan.digest.rungs
        return [e for e in alike if e.mark and e.mark.length > length and e.mark.agrees_with(rungs)]


def begins_with(entry: Entry, length: int, digest: int) -> bool | None:
    """Whether an entry's file begins with certain bytes. None if it is not there to tell."""
    location = Location(entry.name)
    if entry.mark and not entry.gone and location.regular:
        with (
            suppress(SourceError),
            location.explained(),
            Stream(location) as stream,
            Scan(stream) as scan,
        ):
            if stream.opens_as(entry.mark) and scan.reach(length):
                return scan.digest.value == digest
    return None


def shared_file(ours: list[Entry], theirs: list[Entry]) -> str | None:
    """The name of a file that both have read some of the same rows from, if there is one."""

    def keys(entry: Entry, mark: Mark) -> list[Hashable]:
        return [(mark.length, mark.digest), entry.name, *[mark.opening][: mark.telling]]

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
    return short.telling and short.opening == long.opening and short.agrees_with(long.rungs)
