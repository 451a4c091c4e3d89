"""One partition's fetched messages, and the order in which several partitions are taken."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from stream_pca_connectors.kafka.records import NO_MESSAGES, Integers, Messages

NO_END = 2**63 - 1


@dataclass
class Lane:
    """A partition being read."""

    index: int
    topic: str
    partition: int
    fetched: int
    """The next offset to fetch."""
    first: int
    """Where the present unbroken stretch of reading began."""
    earlier: list[list[int]] = field(default_factory=list)
    """The [first, next) stretches before it: a data loss or a merge lies between them."""
    epochs: dict[int, int] = field(default_factory=dict)
    """Leader epoch -> an offset of it: the first that was fetched, or the last before a resume."""
    stop: int = NO_END
    available: int = 0
    """The offset up to which the broker last said it has committed records."""
    held: Messages = NO_MESSAGES
    message_size: float = 0.0
    batch_size: int = 0
    served: float = 0.0
    """When it last got records."""

    def __str__(self) -> str:
        return f"{self.topic}, partition {self.partition}"

    @property
    def key(self) -> tuple[str, int]:
        return self.topic, self.partition

    @property
    def behind(self) -> int:
        return max(0, min(self.available, self.stop) - self.fetched)

    def epoch_before(self, offset: int) -> int:
        """The epoch of the last record before `offset`. By it a broker sees if its log differs."""
        return max((epoch for epoch, first in self.epochs.items() if first < offset), default=-1)

    def take(self, count: int) -> Messages:
        taken, self.held = self.held[:count], self.held[count:]
        return taken


def take_all(lanes: Sequence[Lane]) -> Messages:
    return Messages.join([lane.take(len(lane.held)) for lane in lanes if lane.held])


def _sort_keys(timestamps: Integers) -> Integers:
    """A partition keeps its own order, so these never fall.

    None is later than the next message's time, or one absurd timestamp would hold back the rest.
    """
    return np.maximum.accumulate(np.minimum(timestamps, np.append(timestamps[1:], NO_END)))


def take_by_time(lanes: Sequence[Lane]) -> Messages:
    """Merge by timestamp, as far as no unfetched message could come sooner."""
    if any(lane.behind and not lane.held for lane in lanes):
        return NO_MESSAGES
    lanes = sorted((lane for lane in lanes if lane.held), key=lambda lane: lane.key)
    if len(lanes) < 2:
        return take_all(lanes)
    keys = [_sort_keys(lane.held.timestamps) for lane in lanes]
    horizons = [(key[-1], i) for i, key in enumerate(keys) if lanes[i].behind]
    if horizons:
        horizon, last = min(horizons)
        keys = [
            key[: np.searchsorted(key, horizon, "right" if i <= last else "left")]
            for i, key in enumerate(keys)
        ]
    taken = Messages.join([lane.take(len(key)) for lane, key in zip(lanes, keys, strict=True)])
    return taken[np.argsort(np.concatenate(keys), kind="stable")]
