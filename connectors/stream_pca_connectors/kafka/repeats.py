"""The rows that a killed run wrote after its last snapshot, which the next must not repeat."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stream_pca_connectors.kafka.assignment import Assignment
from stream_pca_connectors.kafka.cluster import READ_UNCOMMITTED, Cluster
from stream_pca_connectors.kafka.fetching import Fetcher
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.records import Extras

_HEADERS = "provisional", "digest", "source"


class Written:
    """Rows by a hash of their headers, each as often as it was written."""

    def __init__(self, hashes: bytes = b"") -> None:
        self.hashes = np.frombuffer(hashes, "<u8")
        """Ascending."""

    def read_back(self, cluster: Cluster, position: Mapping[str, Any]) -> None:
        """Add what the position's producers have written since."""
        tail = Assignment(cluster, KafkaOptions(), READ_UNCOMMITTED, follow=False, stop=None)
        ends = dict(position["ends"])
        for partition in tail.partitions:
            partition.fetched = max(partition.fetched, ends.get(partition.number, 0))
        extras = Extras(headers=_HEADERS, producers=position["producers"])
        fetcher, found = Fetcher(tail, extras, ordered=False), [self.hashes]
        while not fetcher.finished:
            rows = (each.split(b"\0", 2) for each in fetcher.take(1).values if each.strip(b"\0"))
            found.append(_hashes(rows))
        self.hashes = np.sort(np.concatenate(found))

    def take(self, headers: Mapping[str, list[bytes]]) -> NDArray[np.bool_]:
        """Which of the rows with these headers are among them. Those are not awaited any longer."""
        hashes = _hashes(zip(*(headers.get(name, repeat(b"")) for name in _HEADERS), strict=False))
        order = np.argsort(hashes, kind="stable")
        hashes, found = hashes[order], np.empty(len(order), bool)
        alike_before = np.arange(len(hashes)) - np.searchsorted(hashes, hashes)
        places = np.searchsorted(self.hashes, hashes) + alike_before
        found[order] = places < np.searchsorted(self.hashes, hashes, "right")
        self.hashes = np.delete(self.hashes, places[found[order]])
        return found


def _hashes(rows: Iterable[Sequence[bytes]]) -> NDArray[np.uint64]:
    """A file may have been renamed, so only the line or row at the end of its `source` counts."""
    names = (draft + row + at.rpartition(b", ")[2] if row else at for draft, row, at in rows)
    return np.fromiter(map(xxh3_64_intdigest, names), "<u8")
