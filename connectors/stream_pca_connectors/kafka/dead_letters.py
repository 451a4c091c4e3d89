"""Where bad messages are kept: a JSON Lines file or a topic.

A letter is durable before any position that is past its message. After a kill, the messages
since the last snapshot are met again: a file knows them and keeps each once, a topic twice.
"""

from __future__ import annotations

import base64
import contextlib
import functools
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.positions import next_offsets
from stream_pca_connectors.kafka.writer import TooLargeError, TopicWriter
from stream_pca_connectors.protocol import Position, SourceError

Identity = tuple[str, int, int, int]
_OPENING = b'{"topic":"'
"""How each of our lines begins."""


class DeadLetter(msgspec.Struct, omit_defaults=True):
    topic: str
    partition: int
    offset: int
    timestamp: int
    reason: str
    value: str | None = None
    value_base64: str | None = None
    """In place of `value`, for a message that is not UTF-8."""

    def holding(self, message: bytes) -> DeadLetter:
        try:
            self.value = message.decode()
        except UnicodeDecodeError:
            self.value_base64 = base64.b64encode(message).decode()
        return self

    @property
    def message(self) -> bytes:
        return (self.value or "").encode() or base64.b64decode(self.value_base64 or "")

    @property
    def identity(self) -> Identity:
        return self.topic, self.partition, self.offset, self.timestamp


def _identity(line: bytes) -> Identity | None:
    with contextlib.suppress(ValueError, msgspec.DecodeError):
        return msgspec.json.decode(line, type=DeadLetter).identity
    return None


class DeadLetterFile:
    """Appends, and removes nothing but a letter that a kill or a full disk cut short."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._kept: set[Identity] | None = None
        self._synced = 0
        self._dirty = True
        with self._explained():
            private = functools.partial(os.open, mode=0o600)  # as a snapshot that holds rows is
            self._file = open(path, "ab", buffering=0, opener=private)  # noqa: SIM115
        self._regular = Path(path).is_file()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SourceError(f"cannot write dead letters to {self._path}: {error}") from None

    def resume(self, mark: int) -> None:
        self._synced = mark

    def _recover(self) -> set[Identity]:
        """The letters written after the mark, by a run that was killed."""
        kept, line = set(), b"\n"
        if self._regular:
            with Path(self._path).open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                file.seek(max(0, self._synced - 1) if self._synced <= size else 0)
                for line in file:
                    if identity := _identity(line):
                        kept.add(identity)
        if not line.endswith(b"\n"):
            if _OPENING.startswith(line[: len(_OPENING)]) and _identity(line) is None:
                self._file.truncate(size - len(line))
            else:
                self._file.write(b"\n")
        return kept

    def write(self, letters: Sequence[DeadLetter]) -> None:
        with self._explained():
            if self._kept is None:
                self._kept = self._recover()
            new = [letter for letter in letters if letter.identity not in self._kept]
            data = memoryview(msgspec.json.Encoder().encode_lines(new))
            self._dirty = True
            while data:
                data = data[self._file.write(data) :]

    def sync(self, read: Position) -> int:
        """Make the letters durable. Those before the mark returned will not be met again."""
        if self._kept:
            following = next_offsets(read)
            self._kept = {k for k in self._kept if k[2] >= following.get(k[:2], math.inf)}
        if self._regular and self._dirty:
            with self._explained():
                os.fsync(self._file.fileno())
                if self._kept is not None and not self._kept:
                    self._synced = os.fstat(self._file.fileno()).st_size
            self._dirty = False
        return self._synced

    def close(self) -> None:
        self._file.close()


class DeadLetterTopic:
    """Each letter is the message as it came, with its position and reason as headers."""

    def __init__(self, url: str, options: KafkaOptions, sources: Sequence[str]) -> None:
        self._writer = TopicWriter(url, options, sources)

    def resume(self, mark: int) -> None:
        """A topic is not read back."""

    def write(self, letters: Sequence[DeadLetter]) -> None:
        while letters:
            try:
                self._send(letters, [letter.message for letter in letters])
                return
            except TooLargeError as error:
                self._send_beginning(letters[error.index])
                letters = letters[error.index + 1 :]

    def _send_beginning(self, letter: DeadLetter) -> None:
        """As much as the topic takes, so that the stream can go on."""
        value = letter.message
        size = [b"%d" % len(value)]
        while len(value := value[: len(value) // 2]) > 0:
            with contextlib.suppress(TooLargeError):
                return self._send([letter], [value], cut_from_bytes=size)
        return self._send([letter], [b""], cut_from_bytes=size)

    def _send(
        self, letters: Sequence[DeadLetter], values: list[bytes], **more: list[bytes]
    ) -> None:
        names = ("topic", "partition", "offset", "timestamp", "reason")
        headers = {name: [str(getattr(each, name)).encode() for each in letters] for name in names}
        self._writer.send(values, (), **headers, **more)

    def sync(self, read: Position) -> int:
        return 0

    def close(self) -> None:
        self._writer.close()
