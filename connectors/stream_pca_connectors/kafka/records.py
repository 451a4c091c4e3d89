"""The records in a fetch response, unpacked a column at a time.

The layout is "Record Batch" in the Message Format chapter of Kafka's documentation. Python only
hops from one record's length to the next; NumPy reads the other fields of all records at once.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from crc32c import crc32c
from kafka import codec
from numpy.typing import NDArray

Integers = NDArray[np.int64]

_HEADER = struct.Struct(">qiibIhiqqqhii")
_LENGTH_ENDS, _CHECKED_FROM = 12, 21
_CODEC, _APPEND_TIME, _TRANSACTIONAL, _CONTROL = 7, 8, 16, 32
_DECOMPRESS: dict[int, Callable[[bytes], bytes]] = {
    1: codec.gzip_decode,
    2: codec.snappy_decode,
    3: codec.lz4_decode,
    4: codec.zstd_decode,
}


class UnreadableBatchError(Exception):
    """A record batch is damaged, or older than Kafka 0.11."""


@dataclass(frozen=True)
class Messages:
    """Messages as columns. `partitions` holds the index of each one's in the assignment."""

    values: list[bytes]
    partitions: Integers
    offsets: Integers
    timestamps: Integers
    """Milliseconds since the epoch, or -1."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Integers) -> Messages:
        values = self.values
        values = values[rows] if isinstance(rows, slice) else [values[i] for i in rows.tolist()]
        return Messages(values, self.partitions[rows], self.offsets[rows], self.timestamps[rows])

    @staticmethod
    def join(parts: Sequence[Messages]) -> Messages:
        parts = [part for part in parts if part]
        if len(parts) < 2:
            return parts[0] if parts else NO_MESSAGES
        values: list[bytes] = []
        for part in parts:
            values += part.values
        columns = zip(
            *((part.partitions, part.offsets, part.timestamps) for part in parts), strict=True
        )
        return Messages(values, *map(np.concatenate, columns))


NO_MESSAGES = Messages([], *np.empty((3, 0), np.int64))


@dataclass(frozen=True)
class Unpacked:
    messages: Messages
    next_offset: int
    """Past the last whole batch, whether or not that offset holds a record."""
    epochs: dict[int, int]
    """Leader epoch -> its first offset here."""
    size: int
    """Bytes, once decompressed."""
    last_batch_size: int
    """Bytes in the last batch seen, whole or cut short."""


def unpack(
    data: bytes, aborted: Iterable[Any], partition: int, wanted: range, max_size: int
) -> Unpacked:
    """The committed records at the `wanted` offsets, tombstones left out.

    `aborted` lists the aborted transactions. Batches beyond `max_size` wait for the next fetch.
    """
    beginnings = sorted(((txn.first_offset, txn.producer_id) for txn in aborted), reverse=True)
    aborting: set[int] = set()
    batches, stretches = [], []
    inflated: list[bytes] = []
    tail = len(data)  # decompressed records will follow the response's own bytes
    epochs: dict[int, int] = {}
    view, at, size, batch_size, following = memoryview(data), 0, 0, 0, wanted.start
    while at + _HEADER.size <= len(data) and size < max_size and following < wanted.stop:
        header = _HEADER.unpack_from(data, at)
        base, length, leader, magic, crc, flags, last, first_time, max_time, producer = header[:10]
        count, end = header[12], at + _LENGTH_ENDS + length
        batch_size = end - at
        if magic != 2:
            raise UnreadableBatchError(f"offset {base} is in a format older than Kafka 0.11")
        if end > len(data):  # the broker cuts a response at a byte count
            break
        if crc32c(view[at + _CHECKED_FROM : end]) != crc:
            raise UnreadableBatchError(f"the batch at offset {base} fails its checksum")
        begin = at + _HEADER.size
        at, following = end, max(following, base + last + 1)
        epochs.setdefault(leader, base)
        while beginnings and beginnings[-1][0] <= base + last:
            aborting.add(beginnings.pop()[1])
        if flags & _CONTROL:
            if count:  # a marker ends its producer's transaction; compaction leaves empty ones
                aborting.discard(producer)
        elif count and not (flags & _TRANSACTIONAL and producer in aborting):
            if flags & _CODEC:
                inflated.append(_DECOMPRESS[flags & _CODEC](data[begin:end]))
                begin, end, tail = tail, tail + len(inflated[-1]), tail + len(inflated[-1])
            size += end - begin
            stretches.append((begin, end, count))
            batches.append((count, base, first_time, max_time if flags & _APPEND_TIME else -1))
    messages = NO_MESSAGES
    if batches:
        data = b"".join([data, *inflated]) if inflated else data
        starts = _record_starts(data, stretches)
        messages = _records(data, starts, np.array(batches), partition, wanted)
    return Unpacked(messages, min(following, wanted.stop), epochs, size, batch_size)


def _records(
    data: bytes, starts: Integers, batches: Integers, partition: int, wanted: range
) -> Messages:
    base, first_time, append_time = np.repeat(batches[:, 1:], batches[:, 0], axis=0).T
    at = starts + 1  # past the attributes
    octets = np.frombuffer(data, np.uint8)
    timestamps = np.where(append_time < 0, first_time + _varints(octets, at), append_time)
    offsets = base + _varints(octets, at)
    key_lengths = _varints(octets, at)
    at += np.maximum(key_lengths, 0)
    lengths = _varints(octets, at)
    keep = (lengths >= 0) & (offsets >= wanted.start) & (offsets < wanted.stop)
    at = at[keep]
    values = [data[a:b] for a, b in zip(at.tolist(), (at + lengths[keep]).tolist(), strict=True)]
    return Messages(values, np.full(len(values), partition), offsets[keep], timestamps[keep])


def _record_starts(data: bytes, stretches: Iterable[tuple[int, int, int]]) -> Integers:
    """Where each record begins, past its length: a zigzag varint, here never negative.

    A stretch is where a batch's records begin and end, and how many they are.
    """
    starts = []
    for at, end, count in stretches:
        for _ in range(count):
            length = data[at]
            if length < 128:
                at += 1
            elif (second := data[at + 1]) < 128:
                length += (second << 7) - 128
                at += 2
            else:
                length, shift, octet = 0, 0, 128
                while octet > 127:
                    octet = data[at]
                    length += (octet & 127) << shift
                    shift += 7
                    at += 1
            starts.append(at)
            at += length >> 1
        if at != end:
            raise UnreadableBatchError("a batch's records do not add up to its length")
    return np.array(starts, np.int64)


def _varints(octets: NDArray[np.uint8], at: Integers) -> Integers:
    """The zigzag varint at each position. The positions are moved past them."""
    octet = octets[at]
    values = (octet & 127).astype(np.int64)
    at += 1
    unfinished, shift = np.flatnonzero(octet > 127), 7
    while unfinished.size:
        octet = octets[at[unfinished]]
        values[unfinished] |= (octet & 127).astype(np.int64) << shift
        at[unfinished] += 1
        unfinished, shift = unfinished[octet > 127], shift + 7
    return (values >> 1) ^ -(values & 1)
