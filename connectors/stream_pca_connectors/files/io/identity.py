"""What a file that has just been opened is: new, one that was read before, a copy, or an edit."""

from __future__ import annotations

import os
import zlib
from contextlib import suppress
from dataclasses import dataclass

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.io.fingerprint import HEAD, SAMPLED_WHOLE, Digest, Mark, has_lines
from stream_pca_connectors.files.io.ledger import Entry, Ledger, begins_with
from stream_pca_connectors.files.io.location import Location
from stream_pca_connectors.files.io.rotation import log_of, possible_log_of, unpacked
from stream_pca_connectors.files.io.stream import Scan, Stream, scanned
from stream_pca_connectors.protocol import OtherDataError, SourceError


class ShorterError(OtherDataError):
    """A file holds the start of what was read. Perhaps it is still being copied."""


def replaced(label: str, kind: type[OtherDataError] = OtherDataError) -> OtherDataError:
    return kind(
        f"{label} is not the file that was read: it was replaced, cut short or edited since"
    )


@dataclass(frozen=True)
class Identity:
    entry: Entry
    """What has been read of it, perhaps under another name."""
    digest: Digest
    """Of the part that has been read."""
    more: bool
    """Whether there are bytes after that."""
    entries: tuple[Entry, ...]
    """That entry, and all the others that the file begins with."""
    start_only: bool = False
    """Whether the entry goes on past the file's end."""


def identify(ledger: Ledger, stream: Stream, own: Entry | None = None) -> Identity | None:
    """None for a new file. `own` is the entry that its name led to, which wins a tie."""
    with Scan(stream) as scan, Scan(stream) as all_of_it:
        found = [each for each in ledger.continued_by(scan) if _is_confirmed(each[0], all_of_it)]
        longer = ledger.longer_than(scan)
        entries = tuple(entry for entry, _ in found)
        known = [
            Identity(entry, digest, not mark.sampled and scan.reach(mark.length + 1), entries)
            for entry, digest in found
            if (mark := entry.mark)
        ]
    usable = (each for each in known if not (each.entry.copy and each.more))
    best = max(usable, key=lambda each: _preference(each.entry, own), default=None)
    if best and not best.more:
        return best
    for entry in longer:
        if _is_start_of(entry, stream, scan.digest):
            return Identity(entry, scan.digest, False, (*entries, entry), start_only=True)
    name = unpacked(stream.location.key)
    before = ledger.latest_at(stream.location.key) or ledger.latest_at(name)
    moved = ledger.latest_at(os.path.split(name)[1])
    mark = old.mark if (old := before or moved) and old not in entries else None
    if mark and ((before and _has_start_of(mark, stream)) or _has_end_of(mark, stream)):
        raise replaced(stream.label)
    return best


def _is_confirmed(entry: Entry, scan: Scan) -> bool:
    """Where only samples have matched, all the bytes must, if there is any way to compare them."""
    mark, location = entry.mark, scan.stream.location
    if not (mark and (location.store or (mark.sampled and mark.length > SAMPLED_WHOLE))):
        return True
    if mark.whole is not None:
        return mark.whole == scan.whole
    if not entry.gone and entry.name != location.key:
        with suppress(SourceError), scanned(Location(entry.name)) as original:
            return original.whole == scan.whole
    return True


def _preference(entry: Entry, own: Entry | None) -> tuple[int, ...]:
    return entry.mark.length if entry.mark else 0, not entry.copy, entry is own, entry.gone


def _is_start_of(entry: Entry, stream: Stream, whole: Digest) -> bool:
    """Where the longer file is gone, the last part of the shorter one cannot be compared."""
    name = stream.location.key
    if name == entry.name:
        raise replaced(stream.label, ShorterError)
    if (verdict := begins_with(entry, whole.length, whole.value)) is not None:
        return verdict
    base, log = (os.path.split(each)[1] for each in (unpacked(name), log_of(entry.name)))
    if base != log and log in (log_of(base), possible_log_of(base)):
        return True  # rotation copied a log, and more was read of that before it was emptied
    raise ShorterError(
        f"{stream.label} begins as {entry.name} did, which was longer and is gone, so its rows "
        "may have been read. Remove it if it is an earlier copy, or else give it a first line "
        "of its own, such as a # comment"
    )


def _has_start_of(mark: Mark, stream: Stream) -> bool:
    """Whether a file begins with at least a quarter of an earlier one."""
    if mark.sampled or not (mark.distinctive and stream.opens_as(mark)):
        return False
    with Scan(stream) as scan:
        return scan.reach(mark.length // 2) and mark.agrees_with(scan.digest.prefixes)


def _has_end_of(mark: Mark, stream: Stream) -> bool:
    """Whether a file holds the last lines of an earlier one."""
    if mark.last_lines is None:
        return False
    # They are where they were, more or less, unless the lines above were trimmed.
    starts = {0, max(0, mark.length - limits.BLOCK // 2)}
    return any(has_lines(_block_at(stream, start), mark.last_lines) for start in starts)


def _block_at(stream: Stream, start: int) -> bytes:
    with Stream(stream.location) as other, suppress(EOFError):
        other.advance(start)
        return other.wait_for(limits.BLOCK)
    return b""


def is_replay(mark: Mark, stream: Stream) -> bool | None:
    """Whether a pipe starts as it did before. None while too little has come."""
    start = Digest()
    start.add(stream.head[: mark.length])
    if not mark.agrees_with(start.prefixes):
        return False
    if start.length == mark.length:
        # Snapshots before version 3 have only a checksum, and no opening.
        return mark.digest == (start.value if mark.opening else zlib.crc32(start.head))
    if start.length == HEAD:
        stream.expect(mark)
        return True
    if not stream.ended:
        return None
    if mark.distinctive and stream.opens_as(mark):
        raise replaced(stream.label)
    return False
