"""Base-128 integers, as Kafka's records and Protobuf write them, many at once."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

_HIGH_BITS = 0x8080808080808080
_LOW_HALVES = {1: 0x007F007F007F007F, 2: 0x00003FFF00003FFF, 4: 0x000000000FFFFFFF}
"""Bytes in a group -> the bits of every other group."""


def unaligned(octets: NDArray[np.uint8], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The number that begins at each byte."""
    return np.ndarray(len(octets) - dtype.itemsize + 1, dtype, octets, strides=(1,))


def varints(octets: NDArray[np.uint8], at: NDArray[np.int64]) -> NDArray[np.int64]:
    """The 64 bits at each position. The positions are moved past them, by ten bytes at most.

    >>> at = np.array([0, 1, 3])
    >>> varints(np.uint8([5, 150, 1, *[255] * 9, 1]), at).tolist(), at.tolist()
    ([5, 150, -1], [1, 3, 13])
    """
    octet = octets[at]
    values = (octet & 127).astype(np.int64)
    at += 1
    if (longer := np.flatnonzero(octet > 127)).size:
        octet = octets[at[longer]]
        values[longer] |= (octet & 127).astype(np.int64) << 7
        at[longer] += 1
        if (longer := longer[octet > 127]).size:
            bits, counts = _last_eight_bytes(octets, at[longer])
            values[longer] |= bits << 14
            at[longer] += counts
    return values


def _last_eight_bytes(octets: NDArray[np.uint8], at: NDArray[np.int64]) -> tuple[Any, Any]:
    """As one word each: cut after the first byte with no high bit, then closed up in halves."""
    start = np.minimum(at, len(octets) - 8)
    words = unaligned(octets, np.dtype("<u8"))[start] >> (8 * (at - start)).view(np.uint64)
    ends = ~words & _HIGH_BITS
    wanted = ends ^ (ends - 1)
    words &= wanted
    for size, low in _LOW_HALVES.items():
        words = words & low | (words & (low << 8 * size)) >> size
    return words.view(np.int64), np.bitwise_count(wanted) >> 3


def unzigzag(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """
    >>> unzigzag(np.array([0, 1, 2, -1])).tolist()
    [0, -1, 1, -9223372036854775808]
    """
    return (values.view(np.uint64) >> 1).view(np.int64) ^ -(values & 1)
