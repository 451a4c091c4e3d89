"""Which partitions are read and from where, and that the topics are still the same ones."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from kafka import errors

from stream_pca_connectors.kafka.cluster import Cluster, TopicPartition, check
from stream_pca_connectors.kafka.options import EARLIEST, LATEST, KafkaOptions
from stream_pca_connectors.kafka.partitions import Partition
from stream_pca_connectors.protocol import OtherDataError, Position, SourceError

log = logging.getLogger(__name__)

MOST_MISSES = 7
"""A topic that was made a moment ago may not be known yet."""


def warn_of_transactions(partitions: Sequence[Partition], outcome: str) -> None:
    if blocked := [partition for partition in partitions if partition.held_back]:
        log.warning(
            "an open transaction holds back %s records (%s, from offset %d). %s; "
            "isolation.level=read_uncommitted reads them, aborted ones too",
            f"{sum(partition.held_back for partition in blocked):,}",
            blocked[0],
            blocked[0].available,
            outcome,
        )


class Assignment:
    """The partitions of a source. They are assigned by hand: no group moves them."""

    def __init__(
        self,
        cluster: Cluster,
        options: KafkaOptions,
        isolation: int,
        *,
        follow: bool,
        stop: int | None,
    ) -> None:
        self.cluster, self.follow, self.isolation = cluster, follow, isolation
        self._options, self._chosen = options, options.chosen_partitions()
        self._missing_since: dict[str, float] = {}
        self.partitions: list[Partition] = []
        self._look_up()
        self._cluster_id = cluster.id
        self.topic_ids = {name: topic.topic_id for name, topic in cluster.topics.items()}
        keys, start = self._wanted(), options.start_timestamp()
        written = cluster.offsets_at(keys, LATEST)
        ends = cluster.offsets_at(keys, LATEST, isolation)
        starts = ends if start == LATEST else cluster.offsets_at(keys, start, isolation)
        for key in keys:
            partition = self._add(key, starts[key] if starts[key] >= 0 else ends[key])
            partition.available, partition.held_back = ends[key], max(0, written[key] - ends[key])
            if not follow:
                partition.stop = ends[key] if stop is None else stop
        if not follow and stop is None:
            warn_of_transactions(self.partitions, "This run ends before them")

    def _look_up(self) -> None:
        cluster, misses = self.cluster, count(1)

        def attempt() -> None:
            cluster.refresh()
            if (missing := self._missing()) and next(misses) > MOST_MISSES:
                raise SourceError(f'there is no topic "{missing[0]}" at {cluster.address.brokers}')
            for name, topic in cluster.topics.items():
                check(topic.error_code, f'topic "{name}"')

        cluster.persist(attempt)
        for name, topic in cluster.topics.items():
            if self._chosen and max(self._chosen) >= len(topic.partitions):
                raise SourceError(
                    f'topic "{name}" has no partition {max(self._chosen)}: '
                    f"they are numbered from 0 to {len(topic.partitions) - 1}"
                )

    def _missing(self) -> list[str]:
        unknown = errors.UnknownTopicOrPartitionError.errno
        return [name for name, topic in self.cluster.topics.items() if topic.error_code == unknown]

    def _wanted(self) -> list[TopicPartition]:
        return sorted(k for k in self.cluster.leaders if not self._chosen or k[1] in self._chosen)

    def _add(self, key: TopicPartition, offset: int) -> Partition:
        self.partitions.append(Partition(len(self.partitions), *key, fetched=offset, first=offset))
        return self.partitions[-1]

    def review(self) -> None:
        """Act on fresh metadata."""
        now, missing = time.monotonic(), self._missing()
        self._missing_since = {name: self._missing_since.get(name, now) for name in missing}
        for name, topic in self.cluster.topics.items():
            if topic.topic_id and topic.topic_id != self.topic_ids[name]:
                raise SourceError(f'topic "{name}" was deleted and re-created while being read')
            # A broker that has just come back may not know of the topic yet.
            if now - self._missing_since.get(name, now) > self.cluster.timeout:
                raise SourceError(f'topic "{name}" was deleted while being read')
        if self.follow:
            known = {p.key for p in self.partitions}
            for key in self._wanted():
                if key not in known:
                    log.info("%s is new; reading it from its start", self._add(key, 0))

    def move(self, partition: Partition, offset: int) -> None:
        """Go on at `offset`, since the broker no longer has what the partition was at."""
        lost = offset - partition.fetched
        if lost > 0:
            what = (
                f"{partition}: {lost:,} records are lost, deleted by retention before they were "
                f"read (offsets {partition.fetched} to {offset - 1})"
            )
        else:
            what = (
                f"{partition}: the broker has lost the {-lost:,} records from offset {offset} on, "
                "which were already read"
            )
        if lost and not self._options.accept_data_loss:
            raise SourceError(f"{what}. Use --accept-data-loss to go on from offset {offset}")
        if lost:
            log.warning("%s. Going on from offset %d", what, offset)
            partition.earlier.append([partition.first, partition.fetched])
            partition.first = partition.fetched = offset
        if lost < 0 and not self.follow:  # the end that it had at the start may be gone too
            end = self.cluster.offsets_at([partition.key], LATEST, self.isolation)[partition.key]
            partition.stop = min(partition.stop, end)
        partition.epochs = {}

    def position(self, unread: Mapping[int, int]) -> Position:
        """`unread` maps a partition to the first offset taken from it but not handed on."""
        topics: dict[str, Any] = {
            name: {"id": topic_id and str(topic_id), "read": {}, "epochs": {}}
            for name, topic_id in self.topic_ids.items()
        }
        for partition in self.partitions:
            following = int(partition.held.offsets[0]) if partition.held else partition.fetched
            following, epoch = partition.checkpoint(unread.get(partition.index, following))
            topic, number = topics[partition.topic], str(partition.number)
            topic["read"][number] = [*partition.earlier, [partition.first, following]]
            topic["epochs"][number] = epoch
        return {
            "kind": "kafka",
            "cluster": self._cluster_id,
            "topics": topics,
            "all_partitions": not self._chosen,
        }

    def seek(self, position: Position) -> None:
        topics = position["topics"]
        if set(topics) != set(self.topic_ids):
            raise OtherDataError(
                f"the snapshot is of topic {', '.join(topics)}, not {', '.join(self.topic_ids)}"
            )
        if position["cluster"] != self._cluster_id:
            raise OtherDataError("the snapshot is of another Kafka cluster")
        for name, saved in topics.items():
            if saved["id"] not in (None, str(self.topic_ids[name])):
                raise OtherDataError(
                    f'topic "{name}" was deleted and re-created since the snapshot, '
                    f"so its offsets no longer mean the same records"
                )
            before = sorted(map(int, saved["read"]))
            now = [p.number for p in self.partitions if p.topic == name]
            grown = position["all_partitions"] and not self._chosen and set(before) <= set(now)
            if before != now and not grown:
                raise OtherDataError(
                    f'the snapshot is of partitions {before} of "{name}", not {now}; '
                    f"give the same --partitions"
                )
        for partition in self.partitions:
            saved, number = topics[partition.topic], str(partition.number)
            *partition.earlier, (partition.first, partition.fetched) = saved["read"].get(
                number, [[0, 0]]
            )
            last = range(partition.fetched - 1, partition.fetched)
            partition.epochs = {saved["epochs"].get(number, -1): last}
        # Find out now, before more is learned, whether the saved offsets are still there.
        firsts = self.cluster.offsets_at([p.key for p in self.partitions], EARLIEST)
        for partition in self.partitions:
            if partition.fetched < firsts[partition.key]:
                self.move(partition, firsts[partition.key])
            elif partition.fetched > (end := partition.available + partition.held_back):
                self.move(partition, end)
