"""Files as one source: read in turn, followed as they grow, and resumed."""

from __future__ import annotations

import logging
import time
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np

from stream_pca_connectors.files.formats.detection import open_reader
from stream_pca_connectors.files.io.follow import Follower, may_be_unfinished
from stream_pca_connectors.files.io.listing import Location, expand
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.io.tracking import TrackedFile, newcomers, recover
from stream_pca_connectors.files.options import FileOptions
from stream_pca_connectors.files.reader import Context, Reader, State
from stream_pca_connectors.protocol import Batch, Position, Source, SourceError, Status
from stream_pca_connectors.selection import Selection

log = logging.getLogger(__name__)

_POLL = 0.2
_WORTH_A_THREAD = 50_000
"""Cells in a block."""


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
        self._context = Context(selection, options, lambda: [file.location for file in self._files])
        self._columns = self._context.columns
        self._follower = Follower(self._specs)
        self._files = [TrackedFile(Location(address)) for address in expand(specs, wait=follow)]
        if not self._files:
            log.warning("waiting for a file at %s", ", ".join(Location(s).label for s in specs))
        self._start()
        self._held: Batch | None = None
        """The block being handed out. The file's state stays before it until all of it is."""
        self._after_held: State = {}
        self._ahead: Future[tuple[Batch | None, State]] | None = None
        """The block after it, which is parsed while the caller works."""
        self._worker = ThreadPoolExecutor(1, "stream-pca-files")
        self._is_part = False
        self._provisional: list[Batch] = []

    def _start(self) -> None:
        self._queue = deque(self._files)
        """The files with something to read. The first is being read."""
        sizes = [(file.signature() or (0, 0))[1] for file in self._files]
        self._bytes_before = [0, *accumulate(sizes)]

    def seek(self, position: Position) -> None:
        locations = self._context.locations()
        self._files = recover(position, self._keys(), locations, self._follow)
        self._files += newcomers(self._files, locations, self._follower.passed)
        self._start()
        self._context.restore(position["columns"])

    def position(self) -> Position:
        begun = any(file.first_row is not None for file in self._files)
        # What half a first line said of the columns is not kept.
        blank = Context(self._columns.selection, self._context.options, list)
        return {
            "kind": "files",
            "specs": self._keys(),
            "columns": (self._context if begun else blank).state(),
            "files": [file.as_json() for file in self._files],
        }

    def _keys(self) -> list[str]:
        return sorted(Location(spec).key for spec in self._specs)

    def read(self, limit: int | None = None) -> Batch | None:
        if not self._queue and self._follow:
            self._queue += self._follower.look(self._files)
        while self._queue:
            file = self._queue[0]
            if self._held is None:
                self._held = self._next_block(file)
            if self._held is not None:
                if batch := self._hand_out(file, self._held, limit):
                    return batch
            elif self._queue and self._queue[0] is file:  # a silent pipe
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

    def _hand_out(self, file: TrackedFile, block: Batch, limit: int | None) -> Batch:
        start = min(file.skip, len(block))
        stop = min(len(block), start + limit) if limit else len(block)
        file.skip += stop - start
        if stop == len(block):
            file.state, file.skip, self._held = self._after_held, file.skip - stop, None
        return block[start:stop]

    def _next_block(self, file: TrackedFile) -> Batch | None:
        """The next block of the file. At its end, None, and the file leaves the queue."""
        before = file.signature()
        try:
            with file.location.explained():
                there = not self._follow or self._follower.check(file)
                block = self._read_block(file) if there else None
        except SourceError:
            if not (self._follow and may_be_unfinished(file)):
                raise
            file.close()
            self._queue.popleft()
            return None
        if block is None and not file.waiting:
            file.done, file.seen = True, before
            self._queue.popleft()
            if not (self._follow and self._follower.keeps_open(file)):
                file.close()
        return block

    def _read_block(self, file: TrackedFile) -> Batch | None:
        stream = file.stream = file.stream or Stream(file.location)
        if file.reader is None:
            if not file.recognise(stream):
                return None
            file.reader = open_reader(stream, self._context, file.state)
        if (reader := file.reader) is None:
            if stream.ended and not self._follow:
                log.warning("%s is empty", stream.label)
            return None
        tailed = self._follow and stream.growing
        final = file.rotated or not (
            tailed or (self._resumable and (stream.growing or stream.pipe))
        )
        ahead, self._ahead = self._ahead, None
        block, self._after_held = ahead.result() if ahead else self._parse(file, reader, final)
        if block is None:
            file.state = self._after_held
            if stream.ended and not final and not tailed:
                self._keep_unfinished(reader)
        elif block.values.size >= _WORTH_A_THREAD and not (self._follow or stream.pipe):
            self._ahead = self._worker.submit(self._parse, file, reader, final)
        return block

    def _parse(self, file: TrackedFile, reader: Reader, final: bool) -> tuple[Batch | None, State]:
        block = reader.read(final)
        if extent := reader.extent():
            file.mark, file.done = reader.stream.mark(extent), False
            file.inode = getattr(reader.stream.stat(), "st_ino", None)
        if block is not None and file.first_row is None:
            row = block.values[:1]
            cells = row if isinstance(row, np.ndarray) else row.data
            file.first_row = zlib.crc32(cells.tobytes())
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
        columns, context = self._columns, self._context
        for location in context.locations():
            if location.pipe:
                raise SourceError(
                    f"{location.label} is a pipe, which cannot be shared among workers"
                )
            with location.explained(), Stream(location) as stream:
                reader = open_reader(stream, context, {})
                states = reader.parts() if reader else []
                if reader and not columns.settled:
                    reader.read(final=True)  # all parts start from the first rows' columns
            address = location.address if location.remote else location.key
            part = partial(self._part, address, columns.selection, context.options, context.state())
            parts += [partial(part, state) for state in states]
        return parts

    @classmethod
    def _part(
        cls, address: str, selection: Selection, options: FileOptions, shared: State, state: State
    ) -> FileSource:
        source = cls([address], selection, options)
        source._files[0].state, source._is_part = state, True
        source._context.restore(shared)
        return source

    def position_after(self, ends: Sequence[Position]) -> Position:
        start = self.position()
        last_parts = {file["name"]: file for end in ends for file in end["files"]}
        return start | {"files": [last_parts.get(file["name"], file) for file in start["files"]]}

    def close(self) -> None:
        self._worker.shutdown()  # waits for it, since it may be using a file
        for file in self._files:
            file.close()


def _may_fill(spec: str) -> bool:
    """Whether more rows can appear under this name later. A pipe that has ended is over."""
    path = Path(spec)
    return spec != "-" and (path.is_file() or path.is_dir() or not path.exists())
