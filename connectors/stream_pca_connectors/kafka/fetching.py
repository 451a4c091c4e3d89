"""Keeping the lanes filled, through outages, elections and lost records."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from typing import Any

from kafka import errors
from kafka.protocol.consumer import FetchRequest

from stream_pca_connectors.kafka.assignment import Assignment
from stream_pca_connectors.kafka.cluster import GRACE, READ_COMMITTED, RETRY_PAUSE, check, is_final
from stream_pca_connectors.kafka.lanes import NO_END, Lane, take_all, take_by_time
from stream_pca_connectors.kafka.options import EARLIEST, LATEST
from stream_pca_connectors.kafka.records import Messages, UnreadableBatchError, unpack
from stream_pca_connectors.protocol import SourceError

log = logging.getLogger(__name__)

FETCH_BYTES = 2**22
"""Shared among the partitions. It fits a socket's buffer, so it arrives while we decode."""
MIN_PARTITION_BYTES = 2**16
METADATA_EVERY, OUTAGE_PAUSE = 2.0, 1.0
SECOND_OPINION = 10
"""Every so many times another broker is asked: one cut off from the rest believes it leads."""
IDLE_WAIT_MS, TRICKLE_WAIT_MS = 500, 25


class Fetcher:
    """Holds one fetch in flight to each leader, and hands out what has come."""

    def __init__(self, assignment: Assignment, *, ordered: bool) -> None:
        self._assignment, self._cluster = assignment, assignment.cluster
        self._lanes = assignment.lanes
        self._take = take_by_time if ordered else take_all
        self._fetches: dict[int, tuple[Any, list[Lane]]] = {}
        self._metadata: Any = None
        self._metadata_due = time.monotonic() + METADATA_EVERY
        self._asked = 0
        self._retry_at: dict[int, float] = {}
        self._failing: dict[int, Exception] = {}
        """Lane -> why its last fetch failed."""
        self._failing_for = 0.0
        """Seconds of waiting, not of the clock: the caller may have been away for long."""
        self._said_gone = self._flowing = False

    @property
    def finished(self) -> bool:
        return not any(lane.held or lane.fetched < lane.stop for lane in self._lanes)

    def take(self, seconds: float) -> Messages:
        """The next messages, or none if that takes longer than `seconds`."""
        deadline = time.monotonic() + seconds
        while True:
            self._receive()
            messages = self._take(self._lanes)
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
        busy = sum(1 for lane in self._lanes if lane.behind or lane.held)
        return max(MIN_PARTITION_BYTES, FETCH_BYTES // max(1, busy))

    @property
    def _pause(self) -> float:
        return OUTAGE_PAUSE if self._said_gone else RETRY_PAUSE

    def _send(self) -> None:
        now, share = time.monotonic(), self._share
        if self._metadata is None and now >= self._metadata_due:
            self._asked += 1
            if self._failing or self._asked % SECOND_OPINION == 0:
                self._cluster.pass_over()
            self._metadata = self._cluster.send(self._cluster.metadata_request())
        in_flight = {lane.index for _, lanes in self._fetches.values() for lane in lanes}
        wanted = defaultdict(list)
        for lane in self._lanes:
            full = len(lane.held) * lane.message_size > share / 2
            if lane.fetched < lane.stop and not full and lane.index not in in_flight:
                wanted[self._cluster.leaders.get(lane.key, -1)].append(lane)
        for node, lanes in wanted.items():
            if node in self._fetches or now < self._retry_at.get(node, 0):
                continue
            if node < 0:
                self._fail(node, lanes, errors.LeaderNotAvailableError(str(lanes[0])))
            else:
                self._fetches[node] = self._cluster.send(self._request(lanes, share), node), lanes

    def _request(self, lanes: list[Lane], share: int) -> Any:
        # A broker sends a batch larger than a partition's share only to the first in line.
        lanes.sort(key=lambda lane: (not lane.behind, bool(lane.held), lane.served))
        topics: list[Any] = []
        for lane in lanes:
            if not topics or topics[-1].topic != lane.topic:
                topic_id = self._assignment.topic_ids[lane.topic]
                topics.append(
                    FetchRequest.FetchTopic(topic=lane.topic, topic_id=topic_id, partitions=[])
                )
            topics[-1].partitions.append(
                FetchRequest.FetchTopic.FetchPartition(
                    partition=lane.partition,
                    fetch_offset=lane.fetched,
                    current_leader_epoch=self._cluster.epochs[lane.key],
                    last_fetched_epoch=lane.epoch_before(lane.fetched),
                    partition_max_bytes=max(share, lane.batch_size),
                )
            )
        # A trickle is gathered for a moment, or each message would cost a round trip.
        gather = self._flowing or any(lane.held for lane in self._lanes)
        return FetchRequest(
            max_wait_ms=TRICKLE_WAIT_MS if gather else IDLE_WAIT_MS,
            min_bytes=MIN_PARTITION_BYTES if gather and not lanes[0].behind else 1,
            max_bytes=4 * FETCH_BYTES,
            isolation_level=READ_COMMITTED,
            topics=topics,
            min_version=4,
            max_version=13 if all(self._assignment.topic_ids.values()) else 12,  # 13: by topic id
        )

    def _receive(self) -> None:
        if self._metadata is not None and self._metadata.is_done:
            answer, self._metadata = self._metadata, None
            self._metadata_due = time.monotonic() + (
                self._pause if self._failing else METADATA_EVERY
            )
            if answer.succeeded() and answer.value.brokers:
                self._cluster.note_metadata(answer.value)
                self._assignment.review()
        for node, (future, lanes) in list(self._fetches.items()):
            if future.is_done:
                del self._fetches[node]
                if future.failed():
                    self._fail(node, lanes, future.exception)
                elif future.value.error_code:
                    self._fail(node, lanes, errors.for_code(future.value.error_code)())
                else:
                    self._absorb(node, lanes, future.value)
        self._watch_outage()

    def _absorb(self, node: int, lanes: list[Lane], response: Any) -> None:
        asked = {lane.key: lane for lane in lanes}
        names = {topic_id: name for name, topic_id in self._assignment.topic_ids.items()}
        self._flowing, share = False, self._share
        for topic in response.responses:
            name = topic.topic if response.API_VERSION < 13 else names[topic.topic_id]
            for part in topic.partitions:
                lane = asked[name, part.partition_index]
                try:
                    check(part.error_code, str(lane))
                except errors.OffsetOutOfRangeError:
                    self._out_of_range(node, lane)
                except errors.AuthorizationError as error:
                    raise SourceError(self._cluster.explain(error)) from None
                except errors.KafkaError as error:
                    self._fail(node, [lane], error)
                else:
                    self._failing.pop(lane.index, None)
                    self._fill(lane, part, share)
                    if lane.available <= lane.fetched < lane.stop < NO_END:
                        shrunk = f"{lane} no longer reaches offset {lane.stop}"
                        self._fail(node, [lane], errors.OffsetNotAvailableError(shrunk))

    def _fill(self, lane: Lane, part: Any, share: int) -> None:
        if part.diverging_epoch is not None and part.diverging_epoch.end_offset >= 0:
            if not lane.held:
                self._assignment.move(lane, min(lane.fetched, part.diverging_epoch.end_offset))
            return
        lane.available = part.last_stable_offset
        if not part.records:
            return
        aborted = part.aborted_transactions or ()
        try:
            got = unpack(part.records, aborted, lane.index, lane.fetched, lane.stop, 4 * share)
        except UnreadableBatchError as error:
            raise SourceError(f"{lane}: {error}; begin after it with --start TIME") from None
        lane.batch_size = got.last_batch_size
        if got.next_offset == lane.fetched:  # only the beginning of a batch
            return
        lane.held = Messages.join([lane.held, got.messages])
        lane.message_size = got.size / max(1, len(got.messages))
        lane.epochs = got.epochs | lane.epochs
        lane.fetched, lane.served = got.next_offset, time.monotonic()
        self._flowing = True

    def _out_of_range(self, node: int, lane: Lane) -> None:
        if lane.held:  # what was fetched before the loss is read first
            return
        first = self._cluster.offsets_at([lane.key], EARLIEST)[lane.key]
        last = self._cluster.offsets_at([lane.key], LATEST)[lane.key]
        self._assignment.review()
        if first <= lane.fetched <= last:  # then it is the epoch that the broker does not know
            self._retry_at[node] = time.monotonic() + RETRY_PAUSE
        self._assignment.move(lane, min(max(first, lane.fetched), last))

    def _fail(self, node: int, lanes: list[Lane], error: Exception) -> None:
        self._retry_at[node] = time.monotonic() + self._pause
        self._metadata_due = min(self._metadata_due, self._retry_at[node])
        self._failing |= {lane.index: error for lane in lanes}

    def _watch_outage(self) -> None:
        if not self._failing:
            if self._said_gone:
                log.warning("the Kafka brokers at %s are back", self._cluster.address.brokers)
            self._said_gone, self._failing_for = False, 0.0
            return
        cause, waited = next(iter(self._failing.values())), self._failing_for
        refusal = next(filter(is_final, self._failing.values()), None)
        # A broker that is still starting may refuse a login that it will take a moment later.
        if waited > self._cluster.timeout and (refusal or not self._assignment.follow):
            raise SourceError(self._cluster.explain(refusal or cause))
        if waited > GRACE and not self._said_gone:
            log.warning("%s. Waiting for them", self._cluster.explain(cause))
            self._said_gone = True
