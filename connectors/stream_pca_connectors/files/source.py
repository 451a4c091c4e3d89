"""Files as one source: read in turn, followed as they grow, and resumed."""

from __future__ import annotations

import logging
import time
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_pca_connectors.files.columns import FileColumns
from stream_pca_connectors.files.formats import open_reader
from stream_pca_connectors.files.io.follow import Follower, may_be_unfinished
from stream_pca_connectors.files.io.listing import Location, expand
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.io.tracking import Entry, newcomers, recover
from stream_pca_connectors.files.options import FileOptions
from stream_pca_connectors.files.reader import Context, Reader, State
from stream_pca_connectors.protocol import Batch, Position, Source, SourceError, Status
from stream_pca_connectors.selection import Selection

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

log = logging.getLogger(__name__)

_POLL = 0.2
_WORTH_A_THREAD = 50_000
"""Cells in a block."""
_Parsed = tuple[Batch | None, State]


class FileSource(Source):
    def __init__(
        self,
        specs: Sequence[str],
        selection: Selection,
        options: FileOptions,
        *,
        follow: bool = False,
        resumable: bool = False,
    ) -> None:
        self._specs, self._follow, self._resumable = list(specs), follow, resumable
        self._columns = FileColumns(selection)
        self._context = Context(self._columns, options, lambda: [e.location for e in self._entries])
        self._follower = Follower(self._specs)
        self._entries = [Entry(Location(address)) for address in expand(specs, wait=follow)]
        if not self._entries:
            log.warning(
                "waiting for a file at %s", ", ".join(Location(spec).label for spec in specs)
            )
        self._start()
        self._held: Batch | None = None
        """The block being handed out. Its entry's state stays before it until all of it is."""
        self._after_held: State = {}
        self._ahead: Future[_Parsed] | None = None
        """The block after it, which is parsed while the caller works."""
        self._is_part = False
        self._provisional: list[Batch] = []

    def _start(self) -> None:
        self._queue = deque(self._entries)
        """The files with something to read. The first is being read."""
        sizes = [(entry.signature() or (0, 0))[1] for entry in self._entries]
        self._bytes_before = [0, *accumulate(sizes)]

    def seek(self, position: Position) -> None:
        locations = [entry.location for entry in self._entries]
        self._entries = recover(position, self._keys(), locations, self._follow)
        self._entries += newcomers(self._entries, locations, self._follower.passed)
        self._start()
        self._columns.restore(position["columns"])

    def position(self) -> Position:
        begun = any(entry.first_row is not None for entry in self._entries)
        # What half a first line said of the columns is not kept.
        columns = self._columns if begun else FileColumns(self._columns.selection)
        return {
            "kind": "files",
            "specs": self._keys(),
            "columns": columns.state(),
            "files": [entry.as_json() for entry in self._entries],
        }

    def _keys(self) -> list[str]:
        return sorted(Location(spec).key for spec in self._specs)

    def read(self, limit: int | None = None) -> Batch | None:
        if not self._queue and self._follow:
            self._queue += self._follower.look(self._entries)
        while self._queue:
            entry = self._queue[0]
            if self._held is None:
                self._held = self._next_block(entry)
            if self._held is not None:
                if batch := self._hand_out(entry, self._held, limit):
                    return batch
            elif self._queue and self._queue[0] is entry:  # a silent pipe
                return self._idle()
        if self._follow and any(map(_may_fill, self._specs)):
            time.sleep(_POLL)
            return self._idle()
        if self._provisional:
            return self._provisional.pop(0)
        if not self._is_part:
            self._columns.check_names()
        return None

    def _idle(self) -> Batch:
        used = self._columns.used
        return Batch(np.empty((0, len(used) or self._columns.width or 0)), used or None)

    def _hand_out(self, entry: Entry, block: Batch, limit: int | None) -> Batch:
        start = min(entry.skip, len(block))
        stop = min(len(block), start + limit) if limit else len(block)
        entry.skip += stop - start
        if stop == len(block):
            entry.state, entry.skip, self._held = self._after_held, entry.skip - stop, None
        return block[start:stop]

    def _next_block(self, entry: Entry) -> Batch | None:
        """The next block of the file. At its end, None, and the file leaves the queue."""
        before = entry.signature()
        try:
            with entry.location.explained():
                there = not self._follow or self._follower.check(entry)
                block = self._read_block(entry) if there else None
        except SourceError:
            if not (self._follow and may_be_unfinished(entry)):
                raise
            entry.close()
            self._queue.popleft()
            return None
        if block is None and not entry.waiting:
            entry.done, entry.seen = True, before
            self._queue.popleft()
            if not (self._follow and self._follower.keeps_open(entry)):
                entry.close()
        return block

    def _read_block(self, entry: Entry) -> Batch | None:
        stream = entry.stream = entry.stream or Stream(entry.location)
        if entry.reader is None:
            if not entry.recognise(stream):
                return None
            entry.reader = open_reader(stream, self._context, entry.state)
        if (reader := entry.reader) is None:
            if stream.ended and not self._follow:
                log.warning("%s is empty", stream.label)
            return None
        tailed = self._follow and stream.growing
        final = entry.rotated or not (
            tailed or (self._resumable and (stream.growing or stream.pipe))
        )
        ahead, self._ahead = self._ahead, None
        block, state = ahead.result() if ahead else self._parse(entry, reader, stream, final)
        if block is None:
            entry.state = state
            if stream.ended and not final and not tailed:
                self._keep_unfinished(reader)
            return None
        self._after_held = state
        if block.values.size >= _WORTH_A_THREAD and not (self._follow or stream.pipe):
            self._ahead = self._worker.submit(self._parse, entry, reader, stream, final)
        return block

    @cached_property
    def _worker(self) -> ThreadPoolExecutor:
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(1, "stream-pca-files")

    def _parse(self, entry: Entry, reader: Reader, stream: Stream, final: bool) -> _Parsed:
        block = reader.read(final)
        if extent := reader.extent():
            entry.mark, entry.done = stream.mark(extent), False
            entry.inode = getattr(stream.stat(), "st_ino", None)
        if block is not None and entry.first_row is None:
            row = block.values[:1]
            entry.first_row = zlib.crc32(
                (row if isinstance(row, np.ndarray) else row.data).tobytes()
            )
        return block and self._columns.align(block), dict(reader.state)

    def _keep_unfinished(self, reader: Reader) -> None:
        try:
            if batch := reader.unfinished():
                self._provisional.append(replace(self._columns.align(batch), provisional=True))
        except SourceError as error:
            log.warning("%s (it has no line end, so it is left for the next run)", error)

    def status(self) -> Status:
        done, before = None, self._bytes_before
        if before[-1] and not self._follow:
            finished = len(before) - 1 - len(self._queue)
            done = before[finished] / before[-1]
            if self._queue and (reader := self._queue[0].reader):
                done += reader.share_read() * (before[finished + 1] / before[-1] - done)
        return Status(left_out=dict(self._columns.left_out), done=done)

    def split(self) -> Sequence[Callable[[], Source]]:
        parts: list[Callable[[], Source]] = []
        columns, options = self._columns, self._context.options
        for location in self._context.locations():
            if location.pipe:
                raise SourceError(
                    f"{location.label} is a pipe, which cannot be shared among workers"
                )
            with location.explained(), closing(Stream(location)) as stream:
                reader = open_reader(stream, self._context, {})
                states = reader.parts() if reader else []
                if reader and not columns.settled:
                    reader.read(final=True)  # all parts start from the first rows' columns
            address, known = location.address if location.remote else location.key, columns.state()
            part = partial(FileSource._part, address, columns.selection, options, known)
            parts += [partial(part, state) for state in states]
        return parts

    @classmethod
    def _part(
        cls,
        address: str,
        selection: Selection,
        options: FileOptions,
        columns: dict[str, Any],
        state: State,
    ) -> FileSource:
        source = cls([address], selection, options)
        source._entries[0].state, source._is_part = state, True
        source._columns.restore(columns)
        return source

    def position_after(self, ends: Sequence[Position]) -> Position:
        start = self.position()
        last_parts = {file["name"]: file for end in ends for file in end["files"]}
        return start | {"files": [last_parts.get(file["name"], file) for file in start["files"]]}

    def close(self) -> None:
        if "_worker" in vars(self):
            self._worker.shutdown()  # waits for it, since it may be using a file
        for entry in self._entries:
            entry.close()


def _may_fill(spec: str) -> bool:
    """Whether more rows can appear under this name later. A pipe that has ended is over."""
    path = Path(spec)
    return spec != "-" and (path.is_file() or path.is_dir() or not path.exists())
