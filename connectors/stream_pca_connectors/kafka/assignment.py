"""Which partitions are read and from where, and that the topics are still the same ones."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from typing import Any

from kafka import errors

from stream_pca_connectors.kafka.cluster import GRACE, RETRY_PAUSE, Cluster, Key, check
from stream_pca_connectors.kafka.lanes import Lane
from stream_pca_connectors.kafka.options import EARLIEST, LATEST, KafkaOptions
from stream_pca_connectors.protocol import OtherDataError, Position, SourceError

log = logging.getLogger(__name__)


class Assignment:
    """The lanes of a source. Partitions are assigned by hand: no group moves them."""

    def __init__(
        self, cluster: Cluster, options: KafkaOptions, *, follow: bool, stop: int | None
    ) -> None:
        self.cluster, self.follow = cluster, follow
        self._options, self._chosen = options, options.chosen_partitions()
        self._missing_since: dict[str, float] = {}
        self.lanes: list[Lane] = []
        self._look_up()
        self._cluster_id = cluster.id
        self.topic_ids = {name: topic.topic_id for name, topic in cluster.topics.items()}
        keys, start = self._wanted(), options.start_timestamp()
        ends = cluster.offsets_at(keys, LATEST)
        starts = ends if start == LATEST else cluster.offsets_at(keys, start)
        for key in keys:
            lane = self._add(key, starts[key] if starts[key] >= 0 else ends[key])
            lane.available = ends[key]
            if not follow:
                lane.stop = ends[key] if stop is None else stop

    def _look_up(self) -> None:
        cluster = self.cluster
        cluster.persist(cluster.refresh)
        deadline = time.monotonic() + GRACE  # a topic made a moment ago may not be known yet
        while (missing := self._missing()) and time.monotonic() < deadline:
            cluster.wait([], RETRY_PAUSE)
            cluster.persist(cluster.refresh)
        if missing:
            raise SourceError(f'there is no topic "{missing[0]}" at {cluster.address.brokers}')

        def settle() -> None:
            if any(topic.error_code for topic in cluster.topics.values()):
                cluster.refresh()
            for name, topic in cluster.topics.items():
                check(topic.error_code, f'topic "{name}"')

        cluster.persist(settle)
        for name, topic in cluster.topics.items():
            if self._chosen and max(self._chosen) >= len(topic.partitions):
                raise SourceError(
                    f'topic "{name}" has no partition {max(self._chosen)}: '
                    f"they are numbered from 0 to {len(topic.partitions) - 1}"
                )

    def _missing(self) -> list[str]:
        unknown = errors.UnknownTopicOrPartitionError.errno
        return [name for name, topic in self.cluster.topics.items() if topic.error_code == unknown]

    def _wanted(self) -> list[Key]:
        return sorted(k for k in self.cluster.leaders if not self._chosen or k[1] in self._chosen)

    def _add(self, key: Key, offset: int) -> Lane:
        self.lanes.append(Lane(len(self.lanes), *key, fetched=offset, first=offset))
        return self.lanes[-1]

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
            known = {lane.key for lane in self.lanes}
            for key in self._wanted():
                if key not in known:
                    log.info("%s is new; reading it from its start", self._add(key, 0))

    def move(self, lane: Lane, offset: int) -> None:
        """Go on at `offset`, since the broker no longer has what the lane was at."""
        lost = offset - lane.fetched
        if lost > 0:
            what = (
                f"{lane}: {lost:,} records are lost, deleted by retention before they were read "
                f"(offsets {lane.fetched} to {offset - 1})"
            )
        else:
            what = (
                f"{lane}: the broker has lost the {-lost:,} records from offset {offset} on, "
                "which were already read"
            )
        if lost and not self._options.accept_data_loss:
            raise SourceError(f"{what}. Use --accept-data-loss to go on from offset {offset}")
        if lost:
            log.warning("%s. Going on from offset %d", what, offset)
            lane.earlier.append([lane.first, lane.fetched])
            lane.first = lane.fetched = offset
        if lost < 0 and not self.follow:
            lane.stop = offset  # the end that it had at the start is gone too
        lane.epochs = {}

    def position(self, unread: Mapping[int, int]) -> Position:
        """`unread` maps a lane to the first offset that was taken from it but not handed on."""
        topics: dict[str, Any] = {
            name: {"id": topic_id and str(topic_id), "read": {}, "epochs": {}}
            for name, topic_id in self.topic_ids.items()
        }
        for lane in self.lanes:
            following = int(lane.held.offsets[0]) if lane.held else lane.fetched
            following = unread.get(lane.index, following)
            topic, partition = topics[lane.topic], str(lane.partition)
            topic["read"][partition] = [*lane.earlier, [lane.first, following]]
            topic["epochs"][partition] = lane.epoch_before(following)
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
            now = [lane.partition for lane in self.lanes if lane.topic == name]
            grown = position["all_partitions"] and not self._chosen and set(before) <= set(now)
            if before != now and not grown:
                raise OtherDataError(
                    f'the snapshot is of partitions {before} of "{name}", not {now}; '
                    f"give the same --partitions"
                )
        for lane in self.lanes:
            saved, partition = topics[lane.topic], str(lane.partition)
            *lane.earlier, (lane.first, lane.fetched) = saved["read"].get(partition, [[0, 0]])
            lane.epochs = {saved["epochs"].get(partition, -1): lane.fetched - 1}
        # Find out now, before more is learned, whether the saved offsets are still there.
        firsts = self.cluster.offsets_at([lane.key for lane in self.lanes], EARLIEST)
        for lane in self.lanes:
            if lane.fetched < firsts[lane.key]:
                self.move(lane, firsts[lane.key])
            elif lane.fetched > lane.available:
                self.move(lane, lane.available)
