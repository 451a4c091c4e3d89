"""Fetching ahead of the reader, through outages, elections and lost records."""

from __future__ import annotations

import logging
import math
import time
from collections import defaultdict
from typing import Any

import numpy as np
from kafka import errors
from kafka.protocol.consumer import FetchRequest

from stream_pca_connectors.kafka.assignment import Assignment, warn_of_transactions
from stream_pca_connectors.kafka.cluster import (
    ELECTION_TIME,
    READ_COMMITTED,
    RETRY_PAUSE,
    by_topic,
    check,
    is_final,
)
from stream_pca_connectors.kafka.options import EARLIEST, LATEST
from stream_pca_connectors.kafka.partitions import NO_END, Partition, take_all, take_by_time
from stream_pca_connectors.kafka.records import Extras, Messages, UnreadableBatchError, unpack
from stream_pca_connectors.protocol import SourceError

log = logging.getLogger(__name__)

FETCH_BYTES = 2**22
"""Shared among the partitions. It fits a socket's buffer, so it arrives while we decode."""
MIN_PARTITION_BYTES = 2**16
MAX_DECOMPRESSED = 2**28
"""A megabyte of zstd could otherwise unpack to tens of gigabytes."""
METADATA_EVERY, OUTAGE_PAUSE = 2.0, 1.0
SECOND_OPINION = 10
"""Every so many times another broker is asked: one cut off from the rest believes it leads."""
WAIT_MS, TRICKLE_WAIT_MS = 500, 25
MOST_DOUBLINGS = 4
"""Before Kafka 3.8 the wait is also the timeout of a read from tiered storage. It is doubled while
a partition that is behind gets nothing."""
LONG_TRANSACTION = 10.0
"""Seconds that a follower waits behind one without a word."""


class NotAllowedError(SourceError):
    """The account has no right to read the topic."""


class Fetcher:
    """Holds one fetch in flight to each leader, and hands out what has come."""

    def __init__(self, assignment: Assignment, extras: Extras, *, ordered: bool) -> None:
        self._assignment, self._cluster = assignment, assignment.cluster
        self._partitions, self._extras = assignment.partitions, extras
        self._room = np.empty(MAX_DECOMPRESSED, np.uint8).data  # only used pages take memory
        self._take = take_by_time if ordered else take_all
        self._fetches: dict[int, tuple[Any, list[Partition]]] = {}
        self._metadata: Any = None
        self._metadata_due = time.monotonic() + METADATA_EVERY
        self._asked = 0
        self._retry_at: dict[int, float] = {}
        self._failing: dict[int, Exception] = {}
        """A partition's index -> why its last fetch failed."""
        self._failing_for = 0.0
        """Seconds of waiting, not of the clock: the caller may have been away for long."""
        self._flowing = False
        self.outage: str | None = None
        """Why it cannot fetch, once that has lasted longer than an election."""
        self._blocked: dict[int, tuple[int, float]] = {}
        """A partition's index -> the offset of an open transaction, and when to speak of it."""

    @property
    def finished(self) -> bool:
        return not any(p.held or p.fetched < p.stop for p in self._partitions)

    def take(self, seconds: float) -> Messages:
        """The next messages, or none if that takes longer than `seconds`."""
        deadline = time.monotonic() + seconds
        while True:
            self._receive()
            messages = self._take(self._partitions)
            self._send()
            left = deadline - time.monotonic()
            if messages or left <= 0 or self.finished:
                self._cluster.wait([], 0)
                return messages
            waiting = [future for future, _ in self._fetches.values()]
            self._cluster.wait([*waiting, self._metadata] if self._metadata else waiting, left)
            if self._failing:
                self._failing_for += left - (deadline - time.monotonic())

    @property
    def _share(self) -> int:
        busy = sum(1 for p in self._partitions if p.behind or p.held)
        return max(MIN_PARTITION_BYTES, FETCH_BYTES // max(1, busy))

    @property
    def _pause(self) -> float:
        return OUTAGE_PAUSE if self.outage else RETRY_PAUSE

    def _send(self) -> None:
        now, share = time.monotonic(), self._share
        if self._metadata is None and now >= self._metadata_due:
            self._asked += 1
            if self._failing or self._asked % SECOND_OPINION == 0:
                self._cluster.pass_over()
            self._metadata = self._cluster.send(self._cluster.metadata_request())
        in_flight = {p.index for _, partitions in self._fetches.values() for p in partitions}
        wanted = defaultdict(list)
        for partition in self._partitions:
            full = len(partition.held) * partition.message_size > share / 2
            if partition.fetched < partition.stop and not full and partition.index not in in_flight:
                wanted[self._cluster.leaders.get(partition.key, -1)].append(partition)
        for node, partitions in wanted.items():
            if node in self._fetches or now < self._retry_at.get(node, 0):
                continue
            if node < 0:
                self._fail(node, partitions, errors.LeaderNotAvailableError(str(partitions[0])))
            else:
                request = self._request(partitions, share)
                self._fetches[node] = self._cluster.send(request, node), partitions

    def _request(self, partitions: list[Partition], share: int) -> Any:
        # A broker sends a batch larger than a partition's share only to the first in line.
        partitions.sort(key=lambda p: (not p.behind, bool(p.held), p.served))
        entries = {
            partition.key: FetchRequest.FetchTopic.FetchPartition(
                partition=partition.number,
                fetch_offset=partition.fetched,
                current_leader_epoch=self._cluster.epochs[partition.key],
                last_fetched_epoch=partition.checkpoint(partition.fetched)[1],
                partition_max_bytes=max(share, partition.batch_size),
            )
            for partition in partitions
        }
        ids = self._assignment.topic_ids
        topics = [
            FetchRequest.FetchTopic(topic=name, topic_id=ids[name], partitions=own)
            for name, own in by_topic(entries)
        ]
        # A trickle is gathered for a moment, or each message would cost a round trip.
        first = partitions[0]
        gather = not first.behind and (self._flowing or any(p.held for p in self._partitions))
        return FetchRequest(
            max_wait_ms=TRICKLE_WAIT_MS if gather else WAIT_MS << min(first.stalls, MOST_DOUBLINGS),
            min_bytes=MIN_PARTITION_BYTES if gather else 1,
            max_bytes=4 * FETCH_BYTES,
            isolation_level=self._assignment.isolation,
            topics=topics,
            min_version=4,
            max_version=13 if all(ids.values()) else 12,  # 13: by topic id
        )

    def _receive(self) -> None:
        if self._metadata is not None and self._metadata.is_done:
            answer, self._metadata = self._metadata, None
            pause = self._pause if self._failing else METADATA_EVERY
            self._metadata_due = time.monotonic() + pause
            if answer.succeeded() and answer.value.brokers:
                self._cluster.note_metadata(answer.value)
                self._assignment.review()
        for node, (future, partitions) in list(self._fetches.items()):
            if future.is_done:
                del self._fetches[node]
                if future.failed():
                    self._fail(node, partitions, future.exception)
                elif future.value.error_code:
                    self._fail(node, partitions, errors.for_code(future.value.error_code)())
                else:
                    self._absorb(node, partitions, future.value)
        self._watch_outage()

    def _absorb(self, node: int, partitions: list[Partition], response: Any) -> None:
        asked = {p.key: p for p in partitions}
        names = {topic_id: name for name, topic_id in self._assignment.topic_ids.items()}
        self._flowing, share = False, self._share
        for topic in response.responses:
            name = topic.topic if response.API_VERSION < 13 else names[topic.topic_id]
            for answer in topic.partitions:
                partition = asked[name, answer.partition_index]
                try:
                    check(answer.error_code, str(partition))
                except errors.OffsetOutOfRangeError:
                    self._out_of_range(node, partition)
                except errors.AuthorizationError as error:
                    raise NotAllowedError(self._cluster.explain(error)) from None
                except errors.KafkaError as error:
                    self._fail(node, [partition], error)
                else:
                    self._failing.pop(partition.index, None)
                    self._fill(partition, answer, share)
                    if partition.available <= partition.fetched < partition.stop < NO_END:
                        shrunk = f"{partition} no longer reaches offset {partition.stop}"
                        self._fail(node, [partition], errors.OffsetNotAvailableError(shrunk))

    def _fill(self, partition: Partition, answer: Any, share: int) -> None:
        if (diverging := answer.diverging_epoch) is not None and diverging.end_offset >= 0:
            if not partition.held:
                self._assignment.move(partition, min(partition.fetched, diverging.end_offset))
            return
        committed = self._assignment.isolation == READ_COMMITTED
        partition.available = answer.last_stable_offset if committed else answer.high_watermark
        partition.held_back = answer.high_watermark - partition.available
        self._watch_transaction(partition)
        partition.stalls = partition.stalls + 1 if partition.behind and not answer.records else 0
        if not answer.records:
            return
        aborted = answer.aborted_transactions or ()
        wanted = range(partition.fetched, partition.stop)
        try:
            got = unpack(
                answer.records,
                aborted,
                partition.index,
                wanted,
                4 * share,
                self._extras,
                self._room,
            )
        except UnreadableBatchError as error:
            advice = "begin after it with --start TIME, and a new folder for any snapshots"
            raise SourceError(f"{partition}: {error}; {advice}") from None
        partition.batch_size = got.last_batch_size
        if got.next_offset == partition.fetched:  # only the beginning of a batch
            return
        partition.held = Messages.join([partition.held, got.messages])
        partition.message_size = got.size / max(1, len(got.messages))
        partition.note_epochs(got.epochs)
        partition.fetched, partition.served = got.next_offset, time.monotonic()
        self._flowing = True

    def _watch_transaction(self, partition: Partition) -> None:
        if partition.held_back and not partition.behind and self._assignment.follow:
            offset, due = self._blocked.get(partition.index, (-1, 0.0))
            if offset != partition.available:
                due = time.monotonic() + LONG_TRANSACTION
            elif time.monotonic() > due:
                warn_of_transactions([partition], "Waiting for it to end")
                due = math.inf
            self._blocked[partition.index] = partition.available, due

    def _out_of_range(self, node: int, partition: Partition) -> None:
        if partition.held:  # what was fetched before the loss is read first
            return
        first = self._cluster.offsets_at([partition.key], EARLIEST)[partition.key]
        last = self._cluster.offsets_at([partition.key], LATEST)[partition.key]
        self._assignment.review()
        if first <= partition.fetched <= last:  # then it is the epoch that the broker does not know
            self._retry_at[node] = time.monotonic() + RETRY_PAUSE
        self._assignment.move(partition, min(max(first, partition.fetched), last))

    def _fail(self, node: int, partitions: list[Partition], error: Exception) -> None:
        self._retry_at[node] = time.monotonic() + self._pause
        self._metadata_due = min(self._metadata_due, self._retry_at[node])
        self._failing |= {p.index: error for p in partitions}

    def _watch_outage(self) -> None:
        if not self._failing:
            if self.outage:
                log.warning("the Kafka brokers at %s are back", self._cluster.address.brokers)
            self.outage, self._failing_for = None, 0.0
            return
        cause, waited = next(iter(self._failing.values())), self._failing_for
        refusal = next(filter(is_final, self._failing.values()), None)
        # A broker that is still starting may refuse a login that it will take a moment later.
        if waited > self._cluster.timeout and (refusal or not self._assignment.follow):
            raise SourceError(self._cluster.explain(refusal or cause))
        if waited > ELECTION_TIME and not self.outage:
            self.outage = self._cluster.explain(cause)
            log.warning("%s. Waiting for them", self.outage)
