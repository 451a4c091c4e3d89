"""The records in a fetch response, unpacked a column at a time.

The layout is "Record Batch" in the Message Format chapter of Kafka's documentation. Python only
hops from one record's length to the next; NumPy reads the other fields of all records at once.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from cramjam import DecompressionError, gzip, lz4, zstd
from crc32c import crc32c
from kafka.codec import snappy_decode
from kafka.record.util import decode_varint
from numpy.typing import NDArray
from snappy import UncompressError

from stream_pca_connectors.decoders.varints import unzigzag, varints

Integers = NDArray[np.int64]

BATCH_HEADER = struct.Struct(">qiibIhiqqqhii")
LENGTH_ENDS, CHECKED_FROM = 12, 21
_CODEC, _APPEND_TIME, _TRANSACTIONAL, _CONTROL = 7, 8, 16, 32
_SCHEMA_ID = b"__value_schema_id"


def _snappy_into(data: memoryview, room: memoryview) -> int:
    """kafka-python knows the framing that Java puts around snappy's blocks."""
    plain = snappy_decode(data)
    room[: len(plain)] = plain
    return len(plain)


_DECOMPRESS_INTO: dict[int, Callable[[Any, Any], int]] = {
    1: gzip.decompress_into,
    2: _snappy_into,
    3: lz4.decompress_into,
    4: zstd.decompress_into,
}


class UnreadableBatchError(Exception):
    """A record batch is damaged, too large, or older than Kafka 0.11."""


@dataclass(frozen=True)
class Extras:
    """What is unpacked besides values, offsets and timestamps. Each takes time."""

    keys: bool = False
    schema_ids: bool = False
    """A registry's id in a header is put before the value, where it stands otherwise."""
    headers: tuple[str, ...] = ()
    """The values of these are given in place of each message's own, with a NUL between two."""
    producers: Collection[int] | None = None
    """The records of any others are passed over."""


@dataclass(frozen=True)
class Messages:
    """Messages as columns. `partitions` holds the index of each one's in the assignment."""

    values: list[bytes]
    partitions: Integers
    offsets: Integers
    timestamps: Integers
    """Milliseconds since the epoch, or -1."""
    keys: NDArray[np.object_] | None = None
    """Bytes, or None for a message that has no key."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Integers) -> Messages:
        values = self.values
        values = values[rows] if isinstance(rows, slice) else [values[i] for i in rows.tolist()]
        return Messages(values, *(column[rows] for column in self._columns()))

    def _columns(self) -> list[NDArray[Any]]:
        columns = self.partitions, self.offsets, self.timestamps, self.keys
        return [column for column in columns if column is not None]

    @staticmethod
    def join(parts: Sequence[Messages]) -> Messages:
        parts = [part for part in parts if part]
        if len(parts) < 2:
            return parts[0] if parts else NO_MESSAGES
        values: list[bytes] = []
        for part in parts:
            values += part.values
        columns = zip(*(part._columns() for part in parts), strict=True)
        return Messages(values, *map(np.concatenate, columns))


NO_MESSAGES = Messages([], *np.empty((3, 0), np.int64))


@dataclass(frozen=True)
class Unpacked:
    messages: Messages
    next_offset: int
    """Past the last whole batch, whether or not that offset holds a record."""
    epochs: dict[int, range]
    """Leader epoch -> the offsets that its batches span here."""
    size: int
    """Bytes, once decompressed."""
    last_batch_size: int
    """Bytes in the last batch seen, whole or cut short."""


def unpack(
    data: bytes,
    aborted: Iterable[Any],
    partition: int,
    wanted: range,
    max_size: int,
    extras: Extras,
    room: memoryview,
) -> Unpacked:
    """The committed records at the `wanted` offsets, tombstones left out.

    `aborted` lists the aborted transactions. Batches beyond `max_size` wait for the next fetch.
    Compressed ones pass through `room`, and must fit there.
    """
    beginnings = sorted(((txn.first_offset, txn.producer_id) for txn in aborted), reverse=True)
    aborting: set[int] = set()
    batches, inflated = [], 0
    epochs: dict[int, range] = {}
    view, at, size, batch_size, following = memoryview(data), 0, 0, 0, wanted.start
    while at + BATCH_HEADER.size <= len(data) and size < max_size and following < wanted.stop:
        header = BATCH_HEADER.unpack_from(data, at)
        base, length, leader, magic, crc, flags, last, first_time, max_time, producer = header[:10]
        count, end = header[12], at + LENGTH_ENDS + length
        batch_size = end - at
        if magic != 2:
            raise UnreadableBatchError(f"offset {base} is in a format older than Kafka 0.11")
        if end > len(data):  # the broker cuts a response at a byte count
            break
        if batch_size < BATCH_HEADER.size or crc32c(view[at + CHECKED_FROM : end]) != crc:
            raise UnreadableBatchError(f"the batch at offset {base} fails its checksum")
        begin = at + BATCH_HEADER.size
        at, following = end, max(following, base + last + 1)
        epochs[leader] = range(epochs[leader].start if leader in epochs else base, base + last + 1)
        while beginnings and beginnings[-1][0] <= base + last:
            aborting.add(beginnings.pop()[1])
        if flags & _CONTROL:
            if count:  # a marker ends its producer's transaction; compaction leaves empty ones
                aborting.discard(producer)
        elif extras.producers is not None and producer not in extras.producers:
            continue
        elif count and not (flags & _TRANSACTIONAL and producer in aborting):
            if flags & _CODEC:
                written = _decompress(flags & _CODEC, view[begin:end], room[inflated:], base)
                begin, inflated = len(data) + inflated, inflated + written  # they follow `data`
                end = begin + written
            size += end - begin
            append_time = max_time if flags & _APPEND_TIME else -1
            batches.append((begin, end, count, base, first_time, append_time))
    data = data + room[:inflated] if inflated else data
    try:
        messages = _records(data, batches, partition, wanted, extras) if batches else NO_MESSAGES
    except (IndexError, ValueError):
        raise UnreadableBatchError(f"a batch from offset {wanted.start} on is malformed") from None
    return Unpacked(messages, min(following, wanted.stop), epochs, size, batch_size)


def _decompress(codec: int, data: memoryview, room: memoryview, offset: int) -> int:
    try:
        return _DECOMPRESS_INTO[codec](data, room)
    except (KeyError, ValueError, struct.error, DecompressionError, UncompressError):
        raise UnreadableBatchError(
            f"the batch at offset {offset} cannot be decompressed within {len(room) >> 20} MiB"
        ) from None


def _records(
    data: bytes, batches: Sequence[tuple[int, ...]], partition: int, wanted: range, extras: Extras
) -> Messages:
    """Raises an `IndexError` or a `ValueError` if their lengths do not add up."""
    starts, table = _record_starts(data, batches), np.array(batches)
    ends = np.roll(starts, -1)
    ends[np.cumsum(table[:, 2]) - 1] = table[:, 1]
    base, first_time, append_time = np.repeat(table[:, 3:], table[:, 2], axis=0).T
    at = starts + 1  # past the attributes
    octets = np.frombuffer(data, np.uint8)
    timestamps = np.where(append_time < 0, first_time + _varints(octets, at), append_time)
    offsets = base + _varints(octets, at)
    key_lengths = _varints(octets, at)
    key_starts, at = at, at + np.maximum(key_lengths, 0)
    lengths = _varints(octets, at)
    if (lengths >= ends - at).any():
        raise ValueError("a value reaches past its record")
    keep = (lengths >= 0) & (offsets >= wanted.start) & (offsets < wanted.stop)
    at, lengths, keys = at[keep], lengths[keep], None
    values = _slices(data, at, lengths)
    if extras.schema_ids:
        for row, schema_id in _header(_SCHEMA_ID, data, at + lengths, ends[keep]).items():
            values[row] = schema_id + values[row]
    if extras.headers:
        each = [_header(name.encode(), data, at + lengths, ends[keep]) for name in extras.headers]
        values = [b"\0".join([own.get(row, b"") for own in each]) for row in range(len(at))]
    if extras.keys:
        keys, keyed = np.full(len(values), None), keep & (key_lengths >= 0)
        found = _slices(data, key_starts[keyed], key_lengths[keyed])
        keys[keyed[keep]] = np.array(found, object)
    return Messages(values, np.full(len(values), partition), offsets[keep], timestamps[keep], keys)


def _slices(data: bytes, starts: Integers, lengths: Integers) -> list[bytes]:
    return [data[a:b] for a, b in zip(starts.tolist(), (starts + lengths).tolist(), strict=True)]


def _header(name: bytes, data: bytes, at: Integers, ends: Integers) -> dict[int, bytes]:
    """Row -> its header of this name, if it has one. `at` is where each row's headers begin."""
    octets, found = np.frombuffer(data, np.uint8), dict[int, bytes]()
    rows, left = np.arange(len(at)), _varints(octets, at)
    while (more := left > 0).any():
        rows, at, left = rows[more], at[more], left[more] - 1
        name_lengths = _varints(octets, at)
        names, at = at, at + name_lengths
        lengths = np.maximum(_varints(octets, at), 0)
        if ((name_lengths < 0) | (lengths > ends[rows] - at)).any():
            raise ValueError("a header reaches past its record")
        ours = np.flatnonzero(name_lengths == len(name))
        spelt = octets[names[ours, None] + np.arange(len(name))]
        ours = ours[(spelt == np.frombuffer(name, np.uint8)).all(axis=1)]
        found.update(zip(rows[ours].tolist(), _slices(data, at[ours], lengths[ours]), strict=True))
        at += lengths
    return found


def _record_starts(data: bytes, batches: Iterable[tuple[int, ...]]) -> Integers:
    """Where each record begins, past its length: a zigzag varint, here never negative.

    A batch says first where its records begin and end, and how many they are.
    """
    starts = []
    for at, end, count, *_ in batches:
        for _ in range(count):
            length = data[at]
            if length < 128:
                at += 1
            elif (second := data[at + 1]) < 128:
                length += (second << 7) - 128
                at += 2
            else:
                length, at = decode_varint(data, at)
                length = abs(length) << 1
            starts.append(at)
            at += length >> 1
        if at != end:
            raise ValueError("the records do not fill their batch")
    return np.array(starts, np.int64)


def _varints(octets: NDArray[np.uint8], at: Integers) -> Integers:
    return unzigzag(varints(octets, at))
