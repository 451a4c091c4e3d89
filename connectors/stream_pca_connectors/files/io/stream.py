"""The bytes of one file, unpacked, whether it is on a disk, at a URL or in a pipe."""

from __future__ import annotations

import codecs
import io
import mmap
import os
import tempfile
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from stream_pca_connectors.files.io.listing import Location
from stream_pca_connectors.files.io.prefetch import Prefetcher, packing
from stream_pca_connectors.files.limits import BLOCK

HEAD = 1 << 16
_WINDOWS, _WINDOW = 16, 1 << 14


class Stream(io.RawIOBase):
    """Bytes to look at (`peek`) and then pass (`advance`). Libraries `read` it as a file."""

    def __init__(self, location: Location) -> None:
        self.location, self.label = location, location.label
        self.offset = 0
        self.ended = False
        """Whether the last `peek` reached the end, which for a growing file is its present end."""
        self.head = b""
        """The first bytes, unpacked but not decoded."""
        self._held = b""
        self._decoder: codecs.IncrementalDecoder | None = None
        self._closing = ExitStack()
        self._file: BinaryIO | None = None
        self._prefetcher: Prefetcher | None = None
        self.pipe = location.pipe
        if location.regular:
            self._file = self._closing.enter_context(Path(location.address).open("rb", buffering=0))  # noqa: SIM115
        if self._file is None or packing(self._read_at(0, 10)):
            self._prefetcher = Prefetcher(location)
            self._closing.callback(self._prefetcher.stop)
        self._fetched = 0
        self._map: mmap.mmap | None = None

    @property
    def growing(self) -> bool:
        """Whether lines may be appended to it."""
        return self._prefetcher is None

    @property
    def plain(self) -> bool:
        """Whether an offset in the stream is the same offset in a local file."""
        return self._prefetcher is None and self._decoder is None

    def decode(self, encoding: str) -> None:
        """Give the text as UTF-8. Call it before the first `advance`."""
        if codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig", "ascii"):
            self._decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
            self._held = self._decoder.decode(self._held).encode()

    def peek(self, size: int) -> bytes:
        """The next `size` bytes: fewer at the end, or if a pipe has no more for now."""
        if self.plain:
            data = self._read_at(self.offset, size)
            self.ended = len(data) < size
            self.head = self.head if self.offset else data[:HEAD]
            return data
        while (wanted := size - len(self._held)) > 0:
            if self._prefetcher:
                data, ended = self._prefetcher.take(wanted, patient=not self.pipe)
            else:
                data = self._read_at(self._fetched, max(wanted, HEAD))
                ended = not data
            if self._fetched < HEAD:
                self.head = self.head[: self._fetched] + data[: HEAD - self._fetched]
            self._fetched += len(data)
            self._held += self._decoder.decode(data).encode() if self._decoder else data
            if ended or self.pipe:
                self.ended = ended and len(self._held) <= size
                return self._held[:size]
        self.ended = False
        return self._held[:size]

    def advance(self, size: int) -> None:
        """Pass `size` bytes, whether or not they were looked at."""
        self.offset += size
        while not self.plain and size > len(self._held):
            size -= len(self._held)
            self._held = b""
            if not self.peek(min(size, BLOCK)) and self.ended:
                raise EOFError("it is shorter than when the snapshot was taken")
        self._held = self._held[size:]

    def wait_for(self, size: int) -> bytes:
        """Like `peek`, however long the bytes take to come."""
        while len(data := self.peek(size)) < size and not self.ended:
            pass
        return data

    def readable(self) -> bool:
        return True

    def read(self, size: int) -> bytes:  # type: ignore[override]
        data = self.wait_for(size)
        self.advance(len(data))
        return data

    def again(self) -> Stream:
        """Another stream of the same bytes, at the same offset. A pipe has none."""
        other = Stream(self.location)
        if self._decoder:
            other._decoder = type(self._decoder)(errors="replace")
        other.advance(self.offset)
        return other

    def random_access(self, local: bool = False) -> BinaryIO:
        """An untouched stream as a file that can seek, copied to a temporary one if need be."""
        if self._file and self.plain:
            return self._closing.enter_context(Path(self.location.address).open("rb"))
        seeks = self.location.remote and not self.location.address.startswith("http")
        if self._prefetcher and seeks and not (self._prefetcher.packed or local):
            remote: BinaryIO = self._closing.enter_context(self.location.open_remote())
            return remote
        copy = self._closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        copy.writelines(iter(lambda: self.read(BLOCK), b""))
        copy.seek(0)
        return copy

    def mapped(self) -> mmap.mmap:
        """The whole of it, as memory. Call `release` after each block."""
        file = self.random_access(local=True)
        self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return self._map

    def release(self) -> None:
        """Let go of the mapped pages that have been read, so that memory stays flat."""
        if self._map and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)

    def stat(self) -> os.stat_result | None:
        return os.fstat(self._file.fileno()) if self._file else None

    def share_read(self) -> float:
        stat = self.stat()
        read = self._prefetcher.raw_offset if self._prefetcher else self._fetched or self.offset
        return min(1.0, read / stat.st_size) if stat and stat.st_size else 0.0

    def extent(self) -> int:
        """How many of the file's own bytes the rows so far may depend on."""
        if not (stat := self.stat()):
            return len(self.head)
        return stat.st_size if self._prefetcher else self._fetched if self._decoder else self.offset

    def mark(self, extent: int) -> list[int]:
        """A fingerprint of the first `extent` bytes: all of a few, or else evenly spread parts."""
        if not self._file:  # of ever longer starts, so that a slow pipe is soon told from another
            sizes = sorted({min(extent, 1 << bits) for bits in range(4, HEAD.bit_length())})
            return [extent, *(zlib.crc32(self.head[:size]) for size in sizes)]
        digest, last = 0, max(0, extent - _WINDOW)
        for start in sorted({last * i // _WINDOWS for i in range(_WINDOWS + 1)} if last else {0}):
            digest = zlib.crc32(self._read_at(start, min(_WINDOW, extent)), digest)
        return [extent, digest]

    def close(self) -> None:
        self._closing.close()
        super().close()

    def _read_at(self, offset: int, size: int) -> bytes:
        assert self._file
        self._file.seek(offset)
        return self._file.read(size)
