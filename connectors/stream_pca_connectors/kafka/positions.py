"""Joining the positions of consumers that shared a topic.

A position lists, for each partition, the stretches [first, next) of offsets that were read.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Sequence

from stream_pca_connectors.protocol import Position


def _spans(position: Position) -> Iterator[tuple[str, str, list[list[int]]]]:
    for name, topic in position["topics"].items():
        for partition, spans in topic["read"].items():
            yield name, partition, spans


def next_offsets(position: Position) -> dict[tuple[str, int], int]:
    """Where each topic and partition goes on."""
    return {(name, int(partition)): spans[-1][1] for name, partition, spans in _spans(position)}


def _comparable(a: Position, b: Position, name: str) -> bool:
    """Whether an offset of topic `name` means the same record in both."""
    same_topic = name in b["topics"] and a["topics"][name]["id"] == b["topics"][name]["id"]
    return bool(same_topic and a["cluster"] == b["cluster"])


def overlap(a: Position, b: Position) -> str | None:
    """Some records that both have read, in words."""
    for name, partition, spans in _spans(a):
        if _comparable(a, b, name):
            others = b["topics"][name]["read"].get(partition, [])
            for one, other in itertools.product(spans, others):
                first, following = max(one[0], other[0]), min(one[1], other[1])
                if first < following:
                    return f"offsets {first} to {following - 1} of {name}, partition {partition}"
    return None


def join(positions: Sequence[Position]) -> Position | None:
    """The position of one consumer that had read all this, or None if there could be none."""
    joined, *rest = copy.deepcopy(positions)
    for position in rest:
        if any(position[key] != joined[key] for key in ("cluster", "format")):
            return None
        for name, partition, spans in _spans(position):
            theirs = position["topics"][name]
            ours = joined["topics"].setdefault(name, theirs | {"read": {}, "epochs": {}})
            if not _comparable(position, joined, name):
                return None
            read, epochs = ours["read"], ours["epochs"]
            read[partition] = sorted(read.get(partition, []) + spans, key=lambda span: span[1])
            if read[partition][-1] is spans[-1]:
                epochs[partition] = theirs["epochs"][partition]
        for count in ("messages", "set_aside"):
            joined[count] += position[count]
        joined["all_partitions"] &= position["all_partitions"]
        joined["decoder"] = joined["decoder"] or position["decoder"]
    joined["dead_letters"] = 0
    return joined
