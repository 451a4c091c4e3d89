"""The bytes of one file, unpacked, whether it is on a disk, at a URL or in a pipe."""

from __future__ import annotations

import codecs
import io
import mmap
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from stream_pca_connectors.files.io.fingerprint import (
    HEAD,
    SAMPLED_WHOLE,
    TAIL,
    Digest,
    Mark,
    digest_of,
    openings,
    samples,
)
from stream_pca_connectors.files.io.location import WAL, Location, Signature
from stream_pca_connectors.files.io.prefetch import Prefetcher, packing
from stream_pca_connectors.files.io.stores import zarr_digest, zarr_fingerprint
from stream_pca_connectors.files.limits import BLOCK
from stream_pca_connectors.protocol import OtherDataError, SourceError


class RewrittenError(SourceError):
    """A file no longer holds what has been read from it."""


class Stream(io.RawIOBase):
    """Bytes to look at (`peek`) and then pass (`advance`). Libraries `read` it as a file."""

    def __init__(self, location: Location, *, thorough: bool = False) -> None:
        """If it is `thorough`, a file that is known by samples gets its `whole` digest too."""
        self.location, self.label, self._thorough = location, location.label, thorough
        self.whole = zarr_digest(location.address) if thorough and location.store else None
        self.offset = 0
        self.ended = False
        """Whether the last `peek` reached the end, which for a growing file is its present end."""
        self.head = b""
        """The first bytes, unpacked but not decoded."""
        self.digest = Digest()
        """Of the bytes that `mark` has covered, or of all that were fetched."""
        self._expected: Mark | None = None
        self._fresh = True
        self._peeked = 0, b""
        self.samples: tuple[int, int] | None = None
        """Its length and a digest of parts of it, once it is read out of order."""
        self._held = b""
        self._decoder: codecs.IncrementalDecoder | None = None
        self.closing = ExitStack()
        """What is closed along with it."""
        self._file: BinaryIO | None = None
        self._prefetcher: Prefetcher | None = None
        self.pipe = location.pipe
        if location.store:
            self._file = io.BytesIO(zarr_fingerprint(location.address))
        elif not (location.remote or self.pipe):
            self._file = Path(location.address).open("rb", buffering=0)  # noqa: SIM115
        self._has_descriptor = isinstance(self._file, io.FileIO)
        self.opened_as: Signature = (
            self.signature() if self._has_descriptor else location.signature() or Signature()
        )
        if self._file and not packing(self._read_at(0, 10)):
            self.closing.enter_context(self._file)
        else:
            self._prefetcher, self._file = Prefetcher(location, self._file), None
            self.closing.callback(self._prefetcher.stop)
        self._fetched = 0
        self._map: mmap.mmap | None = None

    @property
    def growing(self) -> bool:
        """Whether lines may be appended to it."""
        return self._prefetcher is None

    @property
    def packed(self) -> str | None:
        """Its compression, once it has been looked at."""
        return self._prefetcher.packed if self._prefetcher else None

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
            self._peeked = self.offset, data
            if not self.offset and len(self.head) < HEAD:
                self.head = max(self.head, data[:HEAD], key=len)
            self._check_ends()
            return data
        while (wanted := size - len(self._held)) > 0:
            if self._prefetcher:
                data, ended = self._prefetcher.take(wanted, patient=not self.pipe)
            else:
                data = self._read_at(self._fetched, max(wanted, HEAD))
                ended = not data
                self._check_ends()
            if self._fetched < HEAD:
                self.head = self.head[: self._fetched] + data[: HEAD - self._fetched]
            self._note(memoryview(data)[self.digest.length - self._fetched :], ended)
            self._fetched += len(data)
            self._held += self._decoder.decode(data).encode() if self._decoder else data
            if ended or self.pipe:
                self.ended = ended and len(self._held) <= size
                return self._held[:size]
        self.ended = False
        return self._held[:size]

    def _check_ends(self) -> None:
        """After a read, make sure that it was not of a file that has been emptied and refilled."""
        digest = self.digest
        if not digest.length or (self._fresh and self.signature() == self.opened_as):
            return
        ends = (0, digest.head[:TAIL]), (digest.length - len(digest.tail), digest.tail)
        if any(known and self._read_at(start, len(known)) != known for start, known in ends):
            raise RewrittenError(f"{self.label} was emptied or edited while it was being read")

    def _note(self, data: memoryview, ended: bool) -> None:
        if mark := self._expected:
            self.digest.add(part := data[: mark.length - self.digest.length])
            data = data[len(part) :]
            if ended or self.digest.length == mark.length:
                self._expected = None
                if self.digest.value != mark.digest:
                    raise OtherDataError(
                        f"{self.label} starts as it did before, but does not hold the same rows"
                    )
        self.digest.add(data)

    def expect(self, mark: Mark) -> None:
        """Before the first `advance` or `decode`, hear what a pipe must come to."""
        self.digest, self._expected = Digest(), mark
        self._note(memoryview(self._held), ended=False)

    def go_on_from(self, digest: Digest) -> None:
        """Take over a digest of the first bytes, to save working it out again."""
        self.digest = max(self.digest, digest, key=lambda each: each.length)
        self._fresh = False

    def opens_as(self, mark: Mark | None) -> bool:
        self.peek(HEAD)
        return mark is not None and mark.opening in openings(self.head)

    def advance(self, size: int) -> None:
        """Pass `size` bytes, whether or not they were looked at."""
        self.offset += size
        while not self.plain and size > len(self._held):
            size -= len(self._held)
            self._held = b""
            if not self.peek(min(size, BLOCK)) and self.ended:
                raise EOFError("it is shorter than when the snapshot was taken")
        self._held = self._held[size:]

    def advance_to(self, offset: int) -> None:
        self.advance(offset - self.offset)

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

    def again(self, offset: int) -> Stream:
        """Another stream of the same bytes, from this offset on. A pipe has none."""
        other = Stream(self.location)
        if self._decoder:
            other._decoder = type(self._decoder)(errors="replace")
        other.advance(offset)
        return other

    def scratch(self) -> BinaryIO:
        """A temporary file that lasts as long as the stream."""
        return self.closing.enter_context(tempfile.TemporaryFile())

    def random_access(self, local: bool = False) -> BinaryIO:
        """An untouched stream as a file that can seek, copied to a temporary one if need be."""
        file: BinaryIO
        seeks = self.location.remote and not self.location.http
        if self._file and self.plain:
            file = self.closing.enter_context(open(self._file.fileno(), "rb", closefd=False))  # noqa: SIM115
        elif seeks and not (self.packed or local):
            file = self.closing.enter_context(self.location.open_remote())
        else:
            file = self.scratch()
            file.writelines(iter(lambda: self.read(BLOCK), b""))
        self.samples = self.samples or self._sampled(file)
        file.seek(0)
        return file

    def _sampled(self, file: BinaryIO) -> tuple[int, int]:
        length, value = samples(file)
        if length > SAMPLED_WHOLE and self.digest.length == length:  # it has been copied
            self.whole = self.digest.value
        elif length > SAMPLED_WHOLE and self._thorough:
            self.whole = digest_of(file)
        # All of a write-ahead log counts, since that is written over in place.
        log = Path(self.location.address + WAL)
        with suppress(OSError):
            if self._has_descriptor and log.stat().st_size:
                with log.open("rb") as commits:
                    value ^= digest_of(commits)
        return length, value

    def local_path(self) -> str:
        """The same, for a library that takes only the name of a file."""
        file = self.random_access(local=True)
        if self.plain:
            return self.location.address
        copy = self.closing.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(file, copy)
        copy.flush()
        return copy.name

    def mapped(self) -> mmap.mmap:
        """The whole of it, as memory. Call `release` after each block."""
        file = self.random_access(local=True)
        self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return self._map

    def release(self) -> None:
        """Let go of the mapped pages that have been read, so that memory stays flat."""
        if self._map and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)

    def signature(self) -> Signature:
        if self._file and self._has_descriptor:
            return Signature.of(os.fstat(self._file.fileno())).with_log(self.location.address)
        return self.opened_as

    def share_read(self) -> float:
        size = self.signature().size
        read = self._prefetcher.raw_offset if self._prefetcher else self._fetched or self.offset
        return min(1.0, read / size) if size else 0.0

    @property
    def reach(self) -> int:
        """The end of what was looked at last, or of a file that is read out of order."""
        if self.samples:
            return self.samples[0]
        return max(self.offset, self._peeked[0] + len(self._peeked[1]))

    def mark(self, extent: int, measure: Callable[[bytes], int | None] | None) -> Mark | None:
        """The fingerprint of at least the first `extent` bytes. See `Digest.mark` for `measure`."""
        digest, (start, peeked) = self.digest, self._peeked
        if self.samples and not self.pipe:
            (digest := Digest()).add(self.head)
            mark = digest.mark(measure)
            sampled = Mark(*self.samples, mark.opening, mark.distinctive, sampled=True)
            return replace(sampled, whole=self.whole)
        while self.plain and (wanted := extent - digest.length) > 0:
            if 0 <= digest.length - start < len(peeked):
                digest.add(memoryview(peeked)[digest.length - start :][:wanted])
            elif data := self._read_at(digest.length, min(wanted, BLOCK)):
                digest.add(data)
            else:
                raise RewrittenError(f"{self.label} was cut short while it was being read")
        if self._expected or not digest.length:
            return self._expected
        return replace(digest.mark(measure), whole=self.whole)

    def close(self) -> None:
        self.closing.close()
        super().close()

    def _read_at(self, offset: int, size: int) -> bytes:
        assert self._file
        self._file.seek(offset)
        return self._file.read(size)


class Scan(ExitStack):
    """Digests a file from its start, and leaves its stream as it is."""

    def __init__(self, stream: Stream) -> None:
        super().__init__()
        if not stream.head:
            stream.peek(HEAD)
        self.stream, self.digest = stream, Digest()
        self.openings = {*openings(stream.head)}
        self.ended = False

    def _again(self) -> Stream:
        other = self.enter_context(Stream(self.stream.location))
        theirs, ours = other.signature(), self.stream.signature()
        if theirs.inode != ours.inode and theirs.modified != ours.modified:
            raise RewrittenError(f"{other.label} was moved while it was being read")
        return other

    @cached_property
    def _other(self) -> Stream:
        return self._again()

    @cached_property
    def samples(self) -> tuple[int, int]:
        (other := self._again()).peek(HEAD)
        other.random_access()
        assert other.samples
        return other.samples

    @cached_property
    def whole(self) -> int:
        """As in a `Mark`. After this, there is no more to `reach`."""
        if self.stream.location.store:
            return zarr_digest(self.stream.location.address)
        self.reach(1 << 62)
        return self.digest.value

    def reach(self, length: int) -> bool:
        """Go on to this length. False if the file is shorter."""
        digest, head = self.digest, self.stream.head
        digest.add(head[digest.length : length])
        while digest.length < length and not self.ended:
            data = b""
            if len(head) == HEAD:
                self._other.advance_to(digest.length)
                data = self._other.read(min(BLOCK, length - digest.length))
            digest.add(data)
            self.ended = not data
        return digest.length >= length


@contextmanager
def scanned(location: Location) -> Iterator[Scan]:
    with location.explained(), Stream(location) as stream, Scan(stream) as scan:
        yield scan
