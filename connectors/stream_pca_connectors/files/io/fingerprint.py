"""A few bytes that stand for a file's unpacked content, as far as it has been read."""

from __future__ import annotations

import copy
import os
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import accumulate, islice
from typing import BinaryIO

import msgspec
from xxhash import xxh3_64, xxh3_64_intdigest

HEAD = 1 << 16
TAIL = 1 << 11
_FIRST_PREFIX = 16
_DIGITS, _DIGITS_OF_A_ROW = 40, 10
"""Rows tell their file from others once the distinct ones have so many digits, zeros aside. At
the start of a file, each row counts for a quarter of that."""
_NUMBER = re.compile(rb"\b\d[\d.]*")
_NOT_DIGITS = bytes(range(256)).translate(None, b"0123456789\n")
_WINDOWS, _WINDOW = 64, 1 << 15
SAMPLED_WHOLE = _WINDOWS * _WINDOW


class Mark(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The fingerprint of the first `length` bytes."""

    length: int
    digest: int
    opening: int = 0
    """A digest of the start, which is among the `openings` of any file that begins so."""
    distinctive: bool = False
    """Whether that start holds too much to be another file's by chance."""
    prefixes: bytes = b""
    """Two bytes of a digest for each prefix of 2^n bytes, by which a shorter file is compared."""
    last_lines: tuple[int, int] | None = None
    """A number of last lines and a checksum of their digits, by which an edited file is known."""
    sampled: bool = False
    """Whether `digest` is of `samples`, for a file that is not read from end to end."""
    whole: int | None = None
    """A digest of all the bytes, where `digest` passes over some and the run may be resumed."""

    def agrees_with(self, prefixes: bytes) -> bool:
        return self.prefixes[: len(prefixes)] == prefixes[: len(self.prefixes)]


class Digest:
    """A running fingerprint."""

    def __init__(self) -> None:
        self.length = 0
        self.head = self.tail = self.prefixes = b""
        self._hash = xxh3_64()
        self._opening: int | None = None
        self._mark: Mark | None = None

    @property
    def value(self) -> int:
        return self._hash.intdigest()

    @property
    def next_prefix(self) -> int:
        return _FIRST_PREFIX << len(self.prefixes) // 2

    def add(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        if self.length < HEAD and self._opening is None:
            self.head += rest[: HEAD - self.length]
        self.tail = (self.tail + rest[-TAIL:])[-TAIL:]
        while rest:
            end = self.next_prefix
            part, rest = rest[: end - self.length], rest[end - self.length :]
            self._hash.update(part)
            self.length += len(part)
            if self.length == end:
                self.prefixes += self._hash.digest()[:2]

    def copy(self) -> Digest:
        twin = copy.copy(self)
        twin._hash = self._hash.copy()
        return twin

    def mark(self, measure: Callable[[bytes], int | None] | None) -> Mark:
        """`measure` says how much of a file's head it takes to tell it from others."""
        if self._mark and self._mark.length == self.length:
            return self._mark
        if (opening := self._opening) is None:
            cuts, least = _cuts(self.head), measure and measure(self.head)
            enough = next((cut for cut in cuts if least and cut >= least), None)
            opening = xxh3_64_intdigest(self.head[: enough or cuts[-1]])
            if enough:
                self._opening, self.head = opening, self.head[:TAIL]
        distinctive, last = self._opening is not None, _last_lines(self.tail)
        self._mark = Mark(self.length, self.value, opening, distinctive, self.prefixes, last)
        return self._mark


def _cuts(head: bytes) -> list[int]:
    """Where an opening may end. More bytes only add to them."""
    lines = accumulate(len(line) + 1 for line in head.split(b"\n", 64)[:-1])
    return sorted({*lines, *(1 << power for power in range(len(head).bit_length()))})


def openings(head: bytes) -> Iterator[int]:
    running, done = xxh3_64(), 0
    for cut in _cuts(head):
        running.update(head[done:cut])
        done = cut
        yield running.intdigest()


def _digits(line: bytes) -> int:
    return len(b"".join(_NUMBER.findall(line)).translate(None, b"0."))


def distinctive_text(head: bytes, above: int, *, row_lines: bool) -> int | None:
    r"""How much of a text tells it from others, which may have the same `above` first lines.

    >>> distinctive_text(b"a,b\n" + b"0,0\n" * 9, 1, row_lines=True) is None
    True
    >>> distinctive_text(b"a,b\n1,2\n1,2\n3,4\n5,6\n7,8\n9,9\n", 1, row_lines=True)
    24
    """
    seen, digits, least = set(), 0, _DIGITS_OF_A_ROW * row_lines
    for line in islice(re.finditer(rb"[^\r\n]*(\r\n?|\n|\Z)", head), above, None):
        if (text := line[0].strip()) and text not in seen:
            seen.add(text)
            if (digits := digits + max(least, _digits(text))) >= _DIGITS:
                return line.end() if line[1] else (line.start() + line.end()) // 2
    return HEAD if len(head) == HEAD else None


def _last_lines(tail: bytes) -> tuple[int, int] | None:
    lines, seen, digits = tail.split(b"\n")[1:-1], set(), 0
    for count, line in enumerate(reversed(lines), 1):
        digits += 0 if line in seen else _digits(line)
        seen.add(line)
        if digits >= _DIGITS:
            return count, zlib.crc32(b"".join(lines[-count:]).translate(None, _NOT_DIGITS))
    return None


def has_lines(text: bytes, last_lines: tuple[int, int]) -> bool:
    """Whether the lines that `last_lines` stands for are in the text, however it is punctuated."""
    count, checksum = last_lines
    lines = text.translate(None, _NOT_DIGITS).split(b"\n")
    digits, ends = memoryview(b"".join(lines)), [0, *accumulate(map(len, lines))]
    return any(
        zlib.crc32(digits[a:b]) == checksum for a, b in zip(ends, ends[count:], strict=False)
    )


def digest_of(file: BinaryIO) -> int:
    running = xxh3_64()
    while block := file.read(1 << 20):
        running.update(block)
    return running.intdigest()


def samples(file: BinaryIO) -> tuple[int, int]:
    """The length of a file, and a digest of evenly spread parts. They cover all of 2 MiB."""
    length, running = file.seek(0, os.SEEK_END), xxh3_64()
    last, done = max(0, length - _WINDOW), 0
    for start in (last * step // _WINDOWS for step in range(_WINDOWS + 1)):
        if not done or start + _WINDOW > done:
            running.update(file.read(start + _WINDOW - file.seek(max(start, done))))
            done = start + _WINDOW
    file.seek(0)
    return length, running.intdigest()
