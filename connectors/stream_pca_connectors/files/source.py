"""Files as one source: read in turn, followed as they grow, and resumed."""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest

from stream_pca_connectors.files.formats.detection import open_reader
from stream_pca_connectors.files.io import leftover
from stream_pca_connectors.files.io.compaction import COMPACTED, note_rows
from stream_pca_connectors.files.io.fingerprint import Mark
from stream_pca_connectors.files.io.identity import ShorterError
from stream_pca_connectors.files.io.lakehouse import Tables
from stream_pca_connectors.files.io.ledger import Entry, pack, unpack
from stream_pca_connectors.files.io.listing import vanished
from stream_pca_connectors.files.io.location import Location, Signature
from stream_pca_connectors.files.io.older import upgraded
from stream_pca_connectors.files.io.partitions import Partitions
from stream_pca_connectors.files.io.rotation import lasting_name
from stream_pca_connectors.files.io.stream import RewrittenError
from stream_pca_connectors.files.io.tracking import TrackedFile, Tracker
from stream_pca_connectors.files.options import FileOptions
from stream_pca_connectors.files.reader import Context, LineReader, Reader, State
from stream_pca_connectors.files.splitting import Part, parts_of
from stream_pca_connectors.keys import FILE
from stream_pca_connectors.options import flag
from stream_pca_connectors.protocol import (
    Batch,
    OtherDataError,
    Position,
    Source,
    SourceError,
    Status,
)
from stream_pca_connectors.selection import Selection
from stream_pca_connectors.tables.keying import Keying, check_key
from stream_pca_connectors.wording import printable

log = logging.getLogger(__name__)

_POLL = 0.2
_REST = 50
"""How many times as long as a fruitless look took to wait for the next, to keep waiting cheap."""
_WORTH_A_THREAD = 50_000
"""Cells in a block."""
_KEPT_OPEN = 32
_STILL_WRITTEN, _QUIET = 30.0, 2.0
"""Seconds after its last change for which a broken file, or a cut one, may be half written."""


class _Block(NamedTuple):
    """Some rows, or none at the end, and where their file stands after them."""

    rows: Batch | None
    state: State
    mark: Mark | None
    last: bool


def entries_of(position: Position, listed: Sequence[Location] = ()) -> list[Entry]:
    files = position["files"]
    return upgraded(files, listed) if isinstance(files, list) else unpack(files)


class FileSource(Source):
    def __init__(
        self,
        specs: Sequence[str],
        selection: Selection,
        options: FileOptions,
        *,
        follow: bool = False,
        resumable: bool = False,
        part: Part | None = None,
    ) -> None:
        check_key(selection, FILE, "files")
        if "-" in specs:
            check_key(selection, None, "standard input")
        self._keying = Keying(selection)
        self._specs, self._follow, self._resumable = list(specs), follow, resumable
        self._is_part = part is not None
        self._by_content = follow or resumable or not selection.every_row
        """Whether a copy is passed over. One projection of some files gives a row for each row."""
        self._tables, self._context = Tables(), Context(selection, options, self._locations)
        self._tracker = Tracker(self._context, follow=follow, resumable=resumable)
        self._columns, self._begun = self._context.columns, False
        self._partitions = Partitions(self._locations, typed=selection.typed)
        self._listed, self._fault = ([part.file], None) if part else self._tables.locations(specs)
        if self._fault and not (follow or resumable):
            raise self._fault
        if follow and not self._listed:
            log.warning("waiting for a file at %s", ", ".join(Location(s).label for s in specs))
        self._line_up(self._tracker.look(self._listed))
        if part:
            self._context.restore(part.context)
            self._queue[0].entry.state = part.reader
        self._held: _Block | None = None
        """The block being handed out. The file's state stays before it until all of it is."""
        self._ahead: Future[_Block] | None = None
        """The block after it, which is parsed while the caller works."""
        self._worker = ThreadPoolExecutor(1, "stream-pca-files")
        self._open: dict[TrackedFile, None] = {}
        """The latest logs stay open, so that lines written just before a deletion are not lost."""
        self._next_look = 0.0
        self._homes: dict[str, str] = {}
        self._gone = vanished(specs, self._homes) if follow else None

    def _locations(self) -> list[Location]:
        return [file.location for file in self._tracker.files.values()]

    def _line_up(self, files: list[TrackedFile]) -> None:
        self._queue = deque(files)
        """The files with something to read. The first is being read."""
        self._leftovers: deque[Entry] | None = None
        """Those whose unended last lines are yet to be given, once the queue has run out."""
        sizes = (0 if self._follow else file.entry.seen.size for file in files)
        self._bytes_before = [0, *accumulate(sizes)]

    def _look(self) -> None:
        started = time.monotonic()
        self._listed, _ = self._tables.locations(self._specs)
        self._line_up(self._tracker.look(self._listed))
        told, self._gone = self._gone, vanished(self._specs, self._homes)
        if self._gone and not told:
            log.warning("%s. Waiting for it", self._gone)
        rest = 0 if self._queue else _REST * (time.monotonic() - started)
        self._next_look = started + min(10.0, rest)

    def _reading(self) -> dict[str, Any]:
        """The options that decide which rows a file has."""
        options = self._context.options
        return {"array": options.array, "transpose": options.transpose}

    def seek(self, position: Position) -> None:
        for name, value in position.get("reading", {"transpose": False}).items():
            if value != self._reading()[name]:
                raise OtherDataError(f"the snapshot was not reading with this {flag(name)}")
        if self._tables.state:
            self._tables.state = dict(position.get("tables", {}))
            self._listed, _ = self._tables.locations(self._specs)
        entries = entries_of(position, self._listed)
        self._tables.check(position.get("tables", {}), [e.name for e in entries], self._listed)
        specs = position["specs"]
        same_specs = (_digest(specs) if isinstance(specs, list) else specs) == _digest(self._specs)
        self._tracker.restore(entries, self._listed, same_specs=same_specs)
        self._context.restore(position["columns"])
        self._line_up(self._tracker.look(self._listed, same_specs=same_specs))
        self._begun = self._columns.settled
        if self._fault and same_specs and entries:  # they may all have been finished, and removed
            log.warning("%s", self._fault)
            self._fault = None

    def position(self) -> Position:
        entries = self._tracker.ledger.entries
        # What half a first line said of the columns is not kept.
        blank = Context(self._columns.selection, self._context.options, list)
        return {
            "kind": "files",
            "specs": _digest(self._specs),
            "columns": (self._context if self._begun else blank).state(),
            "files": pack(entries),
            "reading": self._reading(),
            "tables": dict(self._tables.state),
            "held_rows": any(entry.leftover for entry in entries),
        }

    def read(self, limit: int | None = None) -> Batch | None:
        idle = self._follow and not (self._queue or self._leftovers)
        if idle and time.monotonic() >= self._next_look:
            self._look()
        while self._queue:
            file = self._queue[0]
            self._held = self._held or self._next_block(file)
            if self._held:
                if batch := self._hand_out(file.entry, self._held, limit):
                    return batch
            elif self._queue and self._queue[0] is file and file.waiting:
                return self._idle()
        if self._fault and not self._follow:
            raise self._fault
        if last_line := self._next_leftover():
            return last_line
        if self._tables.state and all(entry.done for entry in self._tracker.files):
            self._tables.note_all_read()
        if self._goes_on():
            time.sleep(_POLL)
            return self._idle()
        if not self._is_part:
            self._columns.check_names()
        return None

    def _goes_on(self) -> bool:
        return self._follow and any(map(_may_fill, self._specs))

    def _idle(self) -> Batch:
        used = self._columns.used
        return Batch(np.empty((0, len(used) or self._columns.width or 0)), used or None)

    def _hand_out(self, entry: Entry, block: _Block, limit: int | None) -> Batch:
        rows = block.rows
        assert rows is not None
        start = min(entry.skip, len(rows))
        stop = min(len(rows), start + limit) if limit else len(rows)
        entry.skip += stop - start
        entry.done = stop == len(rows) and block.last
        if stop == len(rows):
            entry.state, entry.skip, self._held = block.state, entry.skip - stop, None
        return rows[start:stop]

    def _next_leftover(self) -> Batch | None:
        """A line that can no longer grow is a row like any other. The rest are provisional."""
        if self._leftovers is None:
            held = [entry for entry in self._tracker.ledger.entries if entry.leftover]
            held = [entry for entry in held if entry.gone or not self._goes_on()]
            self._leftovers = deque(sorted(held, key=lambda entry: not entry.gone))
        if not self._leftovers or not (entry := self._leftovers.popleft()).leftover:
            return None
        batch = leftover.restored(entry.leftover)
        batch = replace(batch, provisional=not entry.gone, movable=True)
        if entry.gone:  # should the file come back, this row is passed over
            entry.skip, entry.leftover = entry.skip + len(batch), None
        return batch

    def _next_block(self, file: TrackedFile) -> _Block | None:
        """The next rows of the file. At its end, None, and the file leaves the queue."""
        try:
            with file.location.explained():
                return self._read_block(file)
        except SourceError as error:
            vanished = not file.location.remote and file.signature() is None
            if (vanished or isinstance(error, RewrittenError)) and not self._is_part:
                self._tracker.drop(file)
                self._look()
            elif isinstance(error, ShorterError) and not file.waited:  # the longer may turn up
                file.waited = True
                file.close()
                self._queue.rotate(-1)
            elif self._follow and _may_be_unfinished(file, error):
                file.close()
                self._queue.popleft()
            else:
                raise
        return None

    def _read_block(self, file: TrackedFile) -> _Block | None:
        mark = file.entry.mark
        if self._follow and mark and not mark.distinctive and _has_grown_in_place(file):
            file.close()  # it was too short to tell from others, and may no longer be
            file.digest = None
        before = file.signature() if file.stream else None
        if file.reader is None:
            if self._follow and file.location.store and not mark and 0 < _age(file) < _QUIET:
                raise SourceError("it is being written")  # its missing chunks would read as zeros
            verdict = self._tracker.open(file)
            if isinstance(verdict, TrackedFile):
                self._queue.appendleft(verdict)
                return None
            assert file.stream
            before = file.stream.opened_as
            file.entry.seen = before._replace(changed=0)
            if verdict:
                file.reader = open_reader(file.stream, self._context, file.entry.state)
                if file.reader is None and file.stream.ended and not self._follow:
                    log.warning("%s is empty", file.stream.label)
        if file.reader and (block := self._parse_next(file, file.reader)):
            return block
        if not file.waiting:
            self._finish(file, before or Signature())
        return None

    def _parse_next(self, file: TrackedFile, reader: Reader) -> _Block | None:
        entry, stream = file.entry, reader.stream
        may_grow = (self._follow and stream.growing) or (
            self._resumable and (stream.growing or stream.pipe)
        )
        final = not may_grow or file.rotated
        if FILE in self._columns.selection.by and not entry.log:
            entry.log = printable(lasting_name(file.former or file.location.key))
        ahead, self._ahead = self._ahead, None
        block = ahead.result() if ahead else self._parse(entry, reader, final)
        compactable = block.state["format"] in COMPACTED and not file.location.in_table
        if block.rows and compactable and self._by_content and not (entry.mark or entry.state):
            note_rows(self._tracker.ledger, entry, block.rows)
        if block.mark != entry.mark and block.mark:
            self._tracker.ledger.change(entry, mark=block.mark)
        if block.rows is None:
            entry.state = block.state
            if final:
                entry.leftover = None
            elif stream.ended:
                self._keep_leftover(file, reader)
            return None
        entry.leftover, self._begun = None, True
        if block.rows.values.size >= _WORTH_A_THREAD and not (self._follow or stream.pipe):
            self._ahead = self._worker.submit(self._parse, entry, reader, final)
        return block

    def _parse(self, entry: Entry, reader: Reader, final: bool) -> _Block:
        rows = reader.read(final) or None
        mark = self._mark(reader, reader.extent())
        last = rows is not None and not reader.stream.pipe and reader.is_at_end()
        return _Block(rows and self._completed(entry, reader, rows), dict(reader.state), mark, last)

    def _completed(self, entry: Entry, reader: Reader, rows: Batch) -> Batch:
        columns = self._columns
        if columns.selection.carry:
            rows = self._partitions.carried_by(rows, reader.stream.location)
        rows = replace(columns.align(rows), movable=True)
        return self._keying.passed(self, rows, columns.left_out, entry.log)

    def _mark(self, reader: Reader, extent: int) -> Mark | None:
        if not extent or "stop" in reader.state:  # a file's last part marks all of it
            return None
        by_content = self._by_content and not reader.stream.location.in_table
        return reader.stream.mark(extent, reader.distinctive_size if by_content else None)

    def _keep_leftover(self, file: TrackedFile, reader: Reader) -> None:
        entry, stream = file.entry, reader.stream
        entry.leftover = None
        if not (isinstance(reader, LineReader) and stream.peek(1)):
            return
        if self._follow and not self._begun:  # half a line is not to settle the columns
            return
        try:
            batch = reader.unfinished()
            if batch and (rows := self._completed(entry, reader, batch)[entry.skip :]):
                entry.leftover = leftover.stored(rows)
                self._tracker.ledger.change(entry, mark=self._mark(reader, stream.reach))
        except RewrittenError:
            raise
        except SourceError as error:
            if not self._follow:
                log.warning("%s (it has no line end, so it is left for the next run)", error)
        if not reader.state["offset"]:  # it has moved on by what half a line said
            file.close()

    def _finish(self, file: TrackedFile, seen: Signature) -> None:
        entry = file.entry
        self._queue.popleft()
        # Until there are columns, a follower passes over half lines. So it must look again.
        entry.seen = seen._replace(changed=0) if self._follow and not self._begun else seen
        entry.done = True
        self._open.pop(file, None)
        if file.lost:
            self._tracker.drop(file)
            self._look()  # now, so that no snapshot comes before its copies are listed
        elif self._follow and _is_tailed(file) and entry.mark:
            self._open[file] = None
            if len(self._open) > _KEPT_OPEN:
                self._open.pop(oldest := next(iter(self._open)))
                oldest.close()
        else:
            file.close()

    def status(self) -> Status:
        done, before = None, self._bytes_before
        if before[-1]:
            finished = max(0, len(before) - 1 - len(self._queue))
            done = before[finished] / before[-1]
            if self._queue and (reader := self._queue[0].reader):
                done += reader.share_read() * (before[finished + 1] / before[-1] - done)
        left_out, notation = dict(self._columns.left_out), self._columns.notation
        return Status(left_out, done=done, fault=self._gone, notation=notation)

    def split(self) -> Sequence[Callable[[], Source]]:
        parts = parts_of(self._locations(), self._context, by_content=self._by_content)
        selection = replace(self._columns.selection, notation=self._columns.notation)
        options = self._context.options
        return [partial(FileSource, [p.file.address], selection, options, part=p) for p in parts]

    def position_after(self, ends: Sequence[Position]) -> Position:
        self._tables.note_all_read()
        marked = [entry for end in ends for entry in unpack(end["files"]) if entry.mark]
        return self.position() | {"files": pack(marked), "columns": self._context.state()}

    def close(self) -> None:
        self._worker.shutdown()  # waits for it, since it may be using a file
        for file in self._tracker.files.values():
            file.close()


def _digest(specs: Sequence[str]) -> str:
    return xxh3_64_hexdigest(repr(sorted(Location(spec).key for spec in specs)).encode())


def _age(file: TrackedFile) -> float:
    """Seconds since it was last written or moved."""
    return time.time() - (file.signature() or Signature()).changed / 1e9


def _has_grown_in_place(file: TrackedFile) -> bool:
    opened_as = file.stream and file.stream.opened_as
    return _is_tailed(file) and opened_as != file.signature() == file.location.signature()


def _is_tailed(file: TrackedFile) -> bool:
    return bool(file.stream and file.stream.growing) and isinstance(file.reader, LineReader)


def _may_be_unfinished(file: TrackedFile, error: SourceError) -> bool:
    """Whether a fault, unless the file is read line by line, may be that it is being written."""
    if file.location.remote or file.location.pipe:
        return False
    if isinstance(error, OtherDataError):
        return isinstance(error, ShorterError) and _age(file) < _QUIET
    return not _is_tailed(file) and _age(file) < _STILL_WRITTEN


def _may_fill(spec: str) -> bool:
    """Whether more rows can appear under this name later. A pipe that has ended is over."""
    path = Path(spec)
    return spec != "-" and (path.is_file() or path.is_dir() or not path.exists())
