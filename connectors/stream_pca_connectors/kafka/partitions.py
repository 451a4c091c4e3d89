"""One partition's fetched messages, and the order in which several partitions are taken."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from stream_pca_connectors.kafka.records import NO_MESSAGES, Integers, Messages

NO_END = 2**63 - 1


@dataclass
class Partition:
    """A partition being read."""

    index: int
    """Its place in the assignment, which may span topics."""
    topic: str
    number: int
    fetched: int
    """The next offset to fetch."""
    first: int
    """Where the present unbroken stretch of reading began."""
    earlier: list[list[int]] = field(default_factory=list)
    """The [first, next) stretches before it: a data loss or a merge lies between them."""
    epochs: dict[int, range] = field(default_factory=dict)
    """Leader epoch -> the offsets known to be of it. Compaction leaves gaps between them."""
    stop: int = NO_END
    available: int = 0
    """The offset up to which the broker last said it has records to read."""
    held_back: int = 0
    """Offsets past those, which wait for an open transaction to end."""
    held: Messages = NO_MESSAGES
    message_size: float = 0.0
    batch_size: int = 0
    served: float = 0.0
    """When it last got records."""
    stalls: int = 0
    """Fetches since then that came back empty though it was behind."""

    def __str__(self) -> str:
        return f"{self.topic}, partition {self.number}"

    @property
    def key(self) -> tuple[str, int]:
        return self.topic, self.number

    @property
    def behind(self) -> int:
        return max(0, min(self.available, self.stop) - self.fetched)

    def checkpoint(self, offset: int) -> tuple[int, int]:
        """Where to fetch to go on at `offset`, and the epoch by which a broker checks its log.

        A broker takes an offset past its epoch's end for lost records. So from a gap, where
        another epoch may have begun, this steps back to the last batch.
        """
        before = [epoch for epoch, span in self.epochs.items() if span.start < offset]
        return (min(offset, self.epochs[max(before)].stop), max(before)) if before else (offset, -1)

    def note_epochs(self, fetched: Mapping[int, range]) -> None:
        for epoch, span in fetched.items():
            self.epochs[epoch] = range(self.epochs.get(epoch, span).start, span.stop)

    def take(self, count: int) -> Messages:
        taken, self.held = self.held[:count], self.held[count:]
        return taken


def take_all(partitions: Sequence[Partition]) -> Messages:
    return Messages.join([p.take(len(p.held)) for p in partitions if p.held])


def _sort_keys(timestamps: Integers) -> Integers:
    """A partition keeps its own order, so these never fall.

    None is later than the next message's time, or one absurd timestamp would hold back the rest.
    """
    return np.maximum.accumulate(np.minimum(timestamps, np.append(timestamps[1:], NO_END)))


def take_by_time(partitions: Sequence[Partition]) -> Messages:
    """Merge by timestamp, as far as no unfetched message could come sooner."""
    if any(p.behind and not p.held for p in partitions):
        return NO_MESSAGES
    partitions = sorted((p for p in partitions if p.held), key=lambda p: p.key)
    if len(partitions) < 2:
        return take_all(partitions)
    keys = [_sort_keys(p.held.timestamps) for p in partitions]
    horizons = [(key[-1], i) for i, key in enumerate(keys) if partitions[i].behind]
    if horizons:
        horizon, last = min(horizons)
        keys = [
            key[: np.searchsorted(key, horizon, "right" if i <= last else "left")]
            for i, key in enumerate(keys)
        ]
    taken = Messages.join([p.take(len(key)) for p, key in zip(partitions, keys, strict=True)])
    return taken[np.argsort(np.concatenate(keys), kind="stable")]
