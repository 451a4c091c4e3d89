"""How far each file has been read, and whether it is still the same file."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stream_pca_connectors.files.io.listing import Location
from stream_pca_connectors.files.io.stream import HEAD, Stream
from stream_pca_connectors.files.reader import Reader, State
from stream_pca_connectors.protocol import OtherDataError, Position, SourceError

log = logging.getLogger(__name__)

_ROTATED = re.compile(r"(.+?)(?:[._-][0-9][0-9_T-]*|\.old|\.bak)?(?:\.(?:gz|bz2|xz|zst))?")


@dataclass
class TrackedFile:
    """A file, and how far it has been read."""

    location: Location
    state: State = field(default_factory=dict)
    skip: int = 0
    """Rows past `state` that have been handed out."""
    mark: list[int] | None = None
    """The fingerprint of the bytes read, from `Stream.mark`."""
    first_row: int | None = None
    """A fingerprint of its first row."""
    inode: int | None = None
    done: bool = False
    """Whether it has been read to its end, as that was then."""
    rotated: bool = False
    """Whether a new file has taken its name, so that its last line will not grow."""
    seen: tuple[int, ...] | None = None
    """Its `signature` when this run last reached its end."""
    former: Location | None = None
    """The name that it had before it was moved."""
    stream: Stream | None = None
    reader: Reader | None = None

    @property
    def waiting(self) -> bool:
        """Whether it is a pipe from which more may come."""
        if not (self.stream and self.stream.pipe):
            return False
        return not (self.reader.is_over() if self.reader else self.stream.ended)

    def close(self) -> None:
        if self.stream:
            self.stream.close()
        self.stream = self.reader = None

    def signature(self) -> tuple[int, ...]:
        """That of the open file, whatever has become of its name."""
        stat = self.stream and self.stream.stat()
        return (stat.st_ino, stat.st_size, stat.st_mtime_ns) if stat else signature(self.location)

    def as_json(self) -> dict[str, Any]:
        keys = ("skip", "mark", "first_row", "inode", "done", "rotated")
        progress = {key: getattr(self, key) for key in keys}
        return {"name": self.location.key, "state": dict(self.state), **progress}

    def is_in(self, stream: Stream) -> bool:
        return self.mark is None or stream.mark(self.mark[0]) == self.mark

    def is_at(self, location: Location) -> bool:
        if location.pipe:
            return False
        with location.explained(), Stream(location) as stream:
            stream.peek(HEAD)
            return self.is_in(stream)

    def recognise(self, stream: Stream) -> bool:
        """Make sure that the progress is of this stream. False while a pipe has said too little.

        A pipe that starts as before is a replay, which resumes. Any other brings new rows.
        """
        stream.peek(HEAD)
        if self.is_in(stream):
            return True
        if not (stream.pipe and self.mark):
            raise _replaced(self.location)
        so_far = stream.mark(len(stream.head))[1:-1]
        if so_far == self.mark[1 : len(so_far) + 1] and len(stream.head) < self.mark[0]:
            if not stream.ended:
                return False
            if len(stream.head) > HEAD // 16:
                raise _replaced(self.location)
        log.warning(
            "%s does not start as it did before, so all its rows count as new", stream.label
        )
        self.start_over()
        return True

    def start_over(self) -> None:
        self.state, self.skip, self.rotated = {}, 0, False
        self.mark = self.inode = self.first_row = None

    def renamed(self) -> Location | None:
        """Where the file is now, if it was given another name in its folder."""
        folder = Path(self.location.address).parent
        if self.mark and folder.is_dir():
            for item in list(os.scandir(folder)):
                if item.inode() == self.inode and self.is_at(Location(str(folder / item.name))):
                    return Location(str(folder / item.name))
        return None


def signature(location: Location) -> tuple[int, ...]:
    """Inode, size and time of change of a local file; nothing for any other, or for none."""
    try:
        stat = Path(location.address).stat()
    except OSError:
        return ()
    return (stat.st_ino, stat.st_size, stat.st_mtime_ns) if location.regular else ()


def _replaced(location: Location) -> SourceError:
    return OtherDataError(
        f"{location.label} is not what the snapshot was reading: it was replaced, cut short or "
        "edited since"
    )


def recover(
    position: Position, specs: list[str], locations: list[Location], follow: bool
) -> list[TrackedFile]:
    """The files of a saved position, each checked against the file that is there now."""
    present = {location.key: location for location in locations}
    unread = present.keys() - {saved["name"] for saved in position["files"] if saved["mark"]}
    files = []
    for saved in position["files"]:
        fields = dict(saved)
        name = fields.pop("name")
        file = TrackedFile(present.get(name, Location(name)), **fields)
        if file.mark is None:
            if name in unread:
                files.append(file)
            continue
        if name in present and (file.location.pipe or file.is_at(file.location)):
            files.append(file)
            continue
        same_source = position["specs"] == specs
        moved = (present[key] for key in unread if Path(key).name == Path(name).name)
        new = file.renamed() if same_source else next(filter(file.is_at, moved), None)
        if new and (follow or new.key in present or file.rotated):
            file.rotated |= name in present
            file.location = present.get(new.key, new)
            unread.discard(new.key)
            files.append(file)
        elif name in present:
            raise _replaced(file.location)
        elif not same_source:
            raise OtherDataError(f"the snapshot was reading {name}, not this source")
        elif not file.done:
            raise OtherDataError(f"{name} is gone, and the snapshot had read only a part of it")
    begun = {file.location.key for file in files if file.mark}
    return [file for file in files if file.mark or file.location.key not in begun]


def newcomers(
    files: Sequence[TrackedFile], locations: Iterable[Location], passed: set[str]
) -> list[TrackedFile]:
    """The files at new `locations`. Copies that log rotation made go to `passed` instead."""
    known = {file.location.key for file in files}
    begun = {file.location.key for file in files if file.mark}
    new = []
    for location in locations:
        if location.key in known or location.key in passed:
            continue
        stem = _ROTATED.fullmatch(location.key)
        if stem and stem[1] != location.key and stem[1] in begun:
            log.warning(
                "%s is taken for a rotated copy of %s and not read", location.label, stem[1]
            )
            passed.add(location.key)
        else:
            new.append(TrackedFile(location))
    return new
