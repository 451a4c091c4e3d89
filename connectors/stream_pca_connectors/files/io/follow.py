"""Watching files grow, rotate and appear."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence

from stream_pca_connectors.files.io.listing import Location, expand
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.io.tracking import TrackedFile, newcomers, signature
from stream_pca_connectors.files.reader import LineReader

log = logging.getLogger(__name__)

_KEPT_OPEN = 32
_STILL_WRITTEN = 30.0


def _tailed(file: TrackedFile) -> bool:
    return bool(file.stream and file.stream.growing) and isinstance(file.reader, LineReader)


def may_be_unfinished(file: TrackedFile) -> bool:
    """Whether a broken file, unless it is read line by line, may be one that is being written."""
    now = file.signature()
    return bool(now) and not _tailed(file) and time.time() - now[2] / 1e9 < _STILL_WRITTEN


class Follower:
    def __init__(self, specs: Sequence[str]) -> None:
        self._specs = specs
        self.passed: set[str] = set()
        """Files that are not read, since they are rotated copies of others."""
        self._open: dict[int, TrackedFile] = {}
        self._next_look = 0.0

    def keeps_open(self, file: TrackedFile) -> bool:
        """Keep the latest logs open, so that lines written just before a deletion are not lost."""
        self._open.pop(id(file), None)
        if not _tailed(file):
            return False
        self._open[id(file)] = file
        if len(self._open) > _KEPT_OPEN:
            self._open.pop(next(iter(self._open))).close()
        return True

    def check(self, file: TrackedFile) -> bool:
        """Before a read: start again if the file was emptied, and say whether it is there."""
        if file.stream is None:
            if not _trace(file) or not file.location.exists:
                return False
            file.stream = Stream(file.location)
        if file.inode is not None and not file.is_in(file.stream):
            log.warning(
                "%s was emptied or replaced; reading it from its start", file.location.label
            )
            file.close()
            file.start_over()
        return True

    def look(self, files: list[TrackedFile]) -> list[TrackedFile]:
        """Bring `files` up to date, and return those with something to read, oldest first."""
        started = time.monotonic()
        if started < self._next_look:
            return []
        # Listed first: a file that is moved after this is still found under its old name.
        locations = [Location(address) for address in expand(self._specs, wait=True)]
        kept, changed = [], []
        for file in files:
            gone = not _trace(file)
            # Its writer may finish a line in a moved file, until it starts on the new one.
            succeeded = file.former and any(signature(file.former)[1:2])
            if (gone or succeeded) and not file.rotated:
                file.rotated, file.seen = True, None
            if file.signature() != file.seen and (file.stream or not gone):
                changed.append(file)
            elif gone:
                file.close()
                continue
            kept.append(file)
        new = newcomers(kept, locations, self.passed)
        files[:] = kept + new
        if not changed and not new:  # many files are looked at less often, to keep waiting cheap
            self._next_look = started + min(10.0, 50 * (time.monotonic() - started))
        return changed + new


def _trace(file: TrackedFile) -> bool:
    """Follow a file that has been moved. False if it is nowhere to be found."""
    if file.inode is None or signature(file.location)[:1] == (file.inode,):
        return True
    if moved := file.renamed():
        file.former, file.location = file.location, moved
    elif file.is_at(file.location):  # a longer copy took its place, as rsync and editors do
        file.close()
        file.inode = signature(file.location)[0]
    else:
        return False
    return True
