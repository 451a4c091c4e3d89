"""Offsets committed to a consumer group, for lag tools. Nothing here reads them back."""

from __future__ import annotations

import logging
from typing import Any

from kafka import errors
from kafka.protocol.consumer import OffsetCommitRequest
from kafka.protocol.metadata import FindCoordinatorRequest

from stream_pca_connectors.kafka.cluster import RETRY_PAUSE, Cluster, by_topic, check, is_final
from stream_pca_connectors.kafka.positions import next_offsets
from stream_pca_connectors.protocol import Position

log = logging.getLogger(__name__)
QUIET_ATTEMPTS = 60
"""A commit has to wait for a new coordinator, and a cluster's first for its offsets topic."""


class Group:
    """Commits in the background of the cluster's network loop, the newest position last."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster, self._name = cluster, name
        self._next: Position | None = None
        self._task: Any = None
        self._warned = False

    def commit(self, position: Position) -> None:
        self._next = position
        if self._task is None or self._task.is_done:
            self._task = self._cluster.spawn(self._catch_up)
        self._cluster.wait([], 0)

    def finish(self, seconds: float) -> None:
        if self._task is not None:
            self._cluster.wait([self._task], seconds)
            if not self._task.is_done:
                self._warn("no answer")

    async def _catch_up(self) -> None:
        failures = 0
        while (position := self._next) is not None:
            try:
                await self._send(position)
            except (errors.KafkaError, OSError) as error:
                failures += 1
                if is_final(error):
                    self._warn(error)
                    return
                if failures == QUIET_ATTEMPTS:
                    self._warn(error)
                await self._cluster.sleep(RETRY_PAUSE)
            else:
                self._warned, failures = False, 0
                if self._next is position:
                    self._next = None

    async def _send(self, position: Position) -> None:
        found = await self._cluster.send(FindCoordinatorRequest(key=self._name, max_version=3))
        check(found.error_code, self._name)
        entry = OffsetCommitRequest.OffsetCommitRequestTopic.OffsetCommitRequestPartition
        entries = {
            key: entry(partition_index=key[1], committed_offset=offset)
            for key, offset in next_offsets(position).items()
        }
        request = OffsetCommitRequest(group_id=self._name, topics=by_topic(entries), max_version=8)
        for topic in (await self._cluster.send(request, found.node_id)).topics:
            for partition in topic.partitions:
                check(partition.error_code, self._name)

    def _warn(self, cause: object) -> None:
        if isinstance(cause, errors.UnknownMemberIdError):
            cause = "other consumers are members of it; choose a group of its own"
        if not self._warned:
            log.warning(
                'cannot commit offsets to group "%s" (%s); snapshots are not affected',
                self._name,
                cause,
            )
        self._warned = True
