"""Record batches to produce, and the partitions of keys. `records.py` reads the same layout."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence

import numpy as np
from crc32c import crc32c
from kafka.record.util import encode_varint

from stream_pca_connectors.kafka.records import BATCH_HEADER, CHECKED_FROM, LENGTH_ENDS, Integers

MessageKey = bytes | None
_MIX, _SEED = np.uint32(0x5BD1E995), 0x9747B28C


@functools.lru_cache(maxsize=2**16)
def _varint(number: int) -> bytes:
    """Zigzag, as are all of a record's."""
    encode_varint(number, (octets := bytearray()).append)
    return bytes(octets)


def contents(
    values: Sequence[bytes], keys: Sequence[MessageKey], headers: dict[str, Sequence[bytes]]
) -> list[bytes]:
    """Each record from its key on. `headers` has a column for each name."""

    def sized(column: Sequence[MessageKey], before: bytes = b"") -> list[bytes]:
        null = before + _varint(-1)
        return [null if each is None else before + _varint(len(each)) + each for each in column]

    columns = [sized(keys), sized(values), [_varint(len(headers))] * len(values)]
    columns += (sized(headers[name], *sized([name.encode()])) for name in headers)
    return list(map(b"".join, zip(*columns, strict=True)))


def batch_of(
    records: Sequence[bytes], timestamp: int, producer: tuple[int, int], sequence: int
) -> bytes:
    """`records` are `contents`, and `producer` is an id and its epoch."""
    parts: list[bytes] = []
    for record, delta in zip(records, map(_varint, range(len(records))), strict=True):
        parts += _varint(2 + len(delta) + len(record)), b"\0\0", delta, record
    batch, count = bytearray().join([bytes(BATCH_HEADER.size), *parts]), len(records)
    fields = 0, count - 1, timestamp, timestamp, *producer, sequence, count
    BATCH_HEADER.pack_into(batch, 0, 0, len(batch) - LENGTH_ENDS, -1, 2, 0, *fields)
    struct.pack_into(">I", batch, CHECKED_FROM - 4, crc32c(memoryview(batch)[CHECKED_FROM:]))
    return bytes(batch)


def partitions_of(keys: Sequence[MessageKey], count: int) -> Integers:
    """As Java's producer chooses. No key means partition 0, the only way to keep an order.

    >>> partitions_of([b"21", None, b"foobar", b"21"], 1000).tolist()
    [340, 0, 166, 340]
    """
    by_length: dict[int, list[bytes]] = {}
    for key in set(keys):
        if key is not None:
            by_length.setdefault(len(key), []).append(key)
    chosen: dict[MessageKey, int] = {None: 0}
    for alike in by_length.values():
        chosen.update(zip(alike, ((_murmur2(alike) & 0x7FFFFFFF) % count).tolist(), strict=True))
    return np.fromiter(map(chosen.__getitem__, keys), np.int64, len(keys))


def _murmur2(keys: Sequence[bytes]) -> Integers:
    """Appleby's MurmurHash2 with Kafka's seed, of keys that have one length."""
    length = len(keys[0])
    whole, padding = length // 4, bytes(4 - length % 4)
    words = np.frombuffer(padding.join([*keys, b""]), "<u4").reshape(len(keys), -1).T
    mixed = words[:whole] * _MIX
    hashes = np.full(len(keys), _SEED ^ length, np.uint32)
    for word in (mixed ^ (mixed >> 24)) * _MIX:
        hashes = (hashes * _MIX) ^ word
    if length % 4:
        hashes = (hashes ^ words[whole]) * _MIX
    hashes = (hashes ^ (hashes >> 13)) * _MIX
    return (hashes ^ (hashes >> 15)).astype(np.int64)
