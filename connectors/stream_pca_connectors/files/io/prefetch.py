"""A thread that reads and unpacks ahead, so that a silent pipe never holds up its reader."""

from __future__ import annotations

import io
import queue
import re
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

from stream_pca_connectors.files.io.location import Location
from stream_pca_connectors.protocol import SourceError

_CHUNK = 1 << 20
_LONGEST_WAIT, _LULL = 0.1, 0.02
_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<bzip2>BZh[1-9](1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)


def packing(head: bytes) -> str | None:
    """The compression that a file's first ten bytes announce."""
    match = _MAGIC.match(head)
    return match and match.lastgroup


def _unpacked(kind: str, file: Any) -> Any:
    if kind != "zstd":
        return import_module({"gzip": "isal.igzip", "bzip2": "bz2", "xz": "lzma"}[kind]).open(file)
    import pyarrow as pa

    return pa.CompressedInputStream(file, "zstd")


class Prefetcher:
    def __init__(self, location: Location, file: BinaryIO | None) -> None:
        """`file` is the local one, if it is open already. It is closed in the end."""
        self.packed: str | None = None
        self.raw_offset = 0
        self._chunks: queue.Queue[bytes | SourceError] = queue.Queue(maxsize=12)
        self._last: bytes | SourceError | None = None
        self._stopped = False
        threading.Thread(target=self._run, args=(location, file), daemon=True).start()

    def take(self, size: int, *, patient: bool) -> tuple[bytes, bool]:
        """About `size` bytes, and whether they are the last. Unless `patient`, what comes soon."""
        chunks: list[bytes] = []
        deadline = time.monotonic() + _LONGEST_WAIT
        while size > 0 and self._last is None and (patient or time.monotonic() < deadline):
            try:
                chunk = self._chunks.get(timeout=_LULL if chunks else _LONGEST_WAIT)
            except queue.Empty:
                if patient:
                    continue
                break
            if isinstance(chunk, SourceError) or not chunk:
                self._last = chunk
            else:
                chunks.append(chunk)
                size -= len(chunk)
        if isinstance(self._last, SourceError):
            raise self._last
        return b"".join(chunks), self._last is not None

    def stop(self) -> None:
        self._stopped = True
        with suppress(queue.Empty):  # make room, in case the thread is waiting for it
            while True:
                self._chunks.get_nowait()

    def _run(self, location: Location, local: BinaryIO | None) -> None:
        try:
            with location.explained(), local or _opened(location) as opened:
                if local:
                    local.seek(0)
                raw = _Rewound(opened)
                self.packed = packing(raw.head)
                file = _unpacked(self.packed, raw) if self.packed else raw
                while not self._stopped and (chunk := file.read(_CHUNK)):
                    self.raw_offset = raw.offset
                    self._chunks.put(chunk)
            self._chunks.put(b"")
        except SourceError as error:
            self._chunks.put(error)


def _opened(location: Location) -> Any:
    if location.remote:
        return location.open_remote()
    if location.address != "-":
        return Path(location.address).open("rb", buffering=0)
    # Unbuffered, because Python cannot exit while a thread holds the lock of sys.stdin.
    return io.FileIO(sys.stdin.fileno(), closefd=False)


class _Rewound(io.RawIOBase):
    """A file that cannot seek, with its first bytes looked at and put back."""

    def __init__(self, file: Any) -> None:
        self._file, self.head, self.offset = file, b"", 0
        while len(self.head) < 10 and b"\n" not in self.head and (more := file.read(10)):
            self.head += more

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data: bytes = self.head[:size] if self.head else self._file.read(size)
        self.head = self.head[len(data) :]
        self.offset += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
