"""Watching files grow, rotate and appear."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence

from stream_pca_connectors.files.io.listing import Location, expand
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.io.tracking import Entry, newcomers, signature
from stream_pca_connectors.files.reader import LineReader

log = logging.getLogger(__name__)

_KEPT_OPEN = 32
_STILL_WRITTEN = 30.0


def _tailed(entry: Entry) -> bool:
    return bool(entry.stream and entry.stream.growing) and isinstance(entry.reader, LineReader)


def may_be_unfinished(entry: Entry) -> bool:
    """Whether a broken file, unless it is read line by line, may be one that is being written."""
    now = entry.signature()
    return bool(now) and not _tailed(entry) and time.time() - now[2] / 1e9 < _STILL_WRITTEN


class Follower:
    def __init__(self, specs: Sequence[str]) -> None:
        self._specs = specs
        self.passed: set[str] = set()
        """Files that are not read, since they are rotated copies of others."""
        self._open: dict[int, Entry] = {}
        self._next_look = 0.0

    def keeps_open(self, entry: Entry) -> bool:
        """Keep the latest logs open, so that lines written just before a deletion are not lost."""
        self._open.pop(id(entry), None)
        if not _tailed(entry):
            return False
        self._open[id(entry)] = entry
        if len(self._open) > _KEPT_OPEN:
            self._open.pop(next(iter(self._open))).close()
        return True

    def check(self, entry: Entry) -> bool:
        """Before a read: start again if the file was emptied, and say whether it is there."""
        if entry.stream is None:
            if not _trace(entry) or not entry.location.exists:
                return False
            entry.stream = Stream(entry.location)
        if entry.inode is not None and not entry.is_in(entry.stream):
            log.warning(
                "%s was emptied or replaced; reading it from its start", entry.location.label
            )
            entry.close()
            entry.start_over()
        return True

    def look(self, entries: list[Entry]) -> list[Entry]:
        """Bring `entries` up to date, and return those with something to read, oldest first."""
        started = time.monotonic()
        if started < self._next_look:
            return []
        # Listed first: a file that is moved after this is still found under its old name.
        locations = [Location(address) for address in expand(self._specs, wait=True)]
        kept, changed = [], []
        for entry in entries:
            gone = not _trace(entry)
            # Its writer may finish a line in a moved file, until it starts on the new one.
            succeeded = entry.former and any(signature(entry.former)[1:2])
            if (gone or succeeded) and not entry.rotated:
                entry.rotated, entry.seen = True, None
            if entry.signature() != entry.seen and (entry.stream or not gone):
                changed.append(entry)
            elif gone:
                entry.close()
                continue
            kept.append(entry)
        new = newcomers(kept, locations, self.passed)
        entries[:] = kept + new
        if not changed and not new:  # many files are looked at less often, to keep waiting cheap
            self._next_look = started + min(10.0, 50 * (time.monotonic() - started))
        return changed + new


def _trace(entry: Entry) -> bool:
    """Follow a file that has been moved. False if it is nowhere to be found."""
    if entry.inode is None or signature(entry.location)[:1] == (entry.inode,):
        return True
    if moved := entry.renamed():
        entry.former, entry.location = entry.location, moved
    elif entry.is_at(entry.location):  # a longer copy took its place, as rsync and editors do
        entry.close()
        entry.inode = signature(entry.location)[0]
    else:
        return False
    return True
