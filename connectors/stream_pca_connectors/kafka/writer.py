"""An idempotent producer that sends whole batches, and returns when they are stored."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from kafka import errors
from kafka.protocol.producer import InitProducerIdRequest, ProduceRequest

from stream_pca_connectors.kafka.address import Address
from stream_pca_connectors.kafka.cluster import REQUEST_TIMEOUT, Cluster, check
from stream_pca_connectors.kafka.options import EARLIEST, LATEST, KafkaOptions
from stream_pca_connectors.kafka.packing import MessageKey, batch_of, contents, partitions_of
from stream_pca_connectors.kafka.records import Integers
from stream_pca_connectors.kafka.security import for_output
from stream_pca_connectors.protocol import SourceError

BATCH_BYTES, REQUEST_BYTES = 2**19, 2**22
METADATA_AGE = 300.0
"""Seconds after which new partitions are looked for, as by Java's producer."""
_ALL_REPLICAS = -1
_TOO_LARGE = (errors.MessageSizeTooLargeError.errno, errors.RecordListTooLargeError.errno)
_FORGOTTEN = (errors.UnknownProducerIdError.errno, errors.OutOfOrderSequenceNumberError.errno)


class TooLargeError(SourceError):
    """The topic refuses the value at `index`. Those before it in its partition are stored."""

    def __init__(self, message: str, index: int = 0) -> None:
        super().__init__(message)
        self.index = index


@dataclass
class _Sequence:
    """What a partition knows of us."""

    producer: tuple[int, int]
    number: int = 0


@dataclass
class _Queue:
    """The records that a partition has yet to store."""

    rows: Integers
    batch: bytes = b""
    """The first `count` of them. It is sent unchanged until its fate is known."""
    count: int = 0


class TopicWriter:
    """A batch that is sent again carries the same sequence number, so the broker keeps it once.

    `sources` are the specs that the run reads, which decide whose settings are used.
    """

    def __init__(self, url: str, options: KafkaOptions, sources: Sequence[str]) -> None:
        address = Address.parse([url])
        if len(address.topics) > 1:
            raise SourceError(f"{url} names several topics; write to one")
        self.topic = address.topics[0]
        self.cluster = Cluster(*for_output(address, options, sources), options.broker_timeout)
        self._producer: tuple[int, int] | None = None
        """The id for partitions that have no sequence yet."""
        self._sequences: dict[int, _Sequence] = {}
        self.producer_ids: list[int] = []
        """All that it has had."""
        self.ends: dict[int, int] = {}
        """Partition -> an offset that is past every record stored so far, and not past the next."""
        self._batch_bytes = BATCH_BYTES
        self._stale = False
        with contextlib.ExitStack() as stack:
            stack.callback(self.close)
            self.cluster.persist(self._look_up)
            stack.pop_all()

    def _look_up(self) -> None:
        """Like any producer, this creates the topic where the brokers allow it."""
        cluster = self.cluster
        cluster.note_metadata(cluster.ask(cluster.metadata_request(create=True)))
        check(cluster.topics[self.topic].error_code, f'for topic "{self.topic}"')
        self._partitions = len(cluster.topics[self.topic].partitions)
        self._looked_up = time.monotonic()

    def holds_records(self) -> bool:
        keys = list(self.cluster.leaders)
        firsts, ends = (self.cluster.offsets_at(keys, when) for when in (EARLIEST, LATEST))
        self.ends = {number: end for (_, number), end in ends.items()}
        return any(firsts[key] < ends[key] for key in keys)

    def send(
        self, values: Sequence[bytes], keys: Sequence[MessageKey] = (), **headers: Sequence[bytes]
    ) -> None:
        """The records of one key, and those with none, keep their order."""
        if time.monotonic() - self._looked_up > METADATA_AGE:
            self.cluster.persist(self._look_up)
        keys = keys or [None] * len(values)
        records, chosen = contents(values, keys, headers), partitions_of(keys, self._partitions)
        sizes = np.fromiter(map(len, records), np.int64, len(records))
        queues = {p: _Queue(np.flatnonzero(chosen == p)) for p in np.unique(chosen).tolist()}

        def attempt() -> None:
            if self._stale:
                self._look_up()
            self._stale = True  # unless this succeeds, a leader may have changed
            self._send_batches(queues, records, sizes)
            self._stale = False

        try:
            while queues:
                self.cluster.persist(attempt)
        except BaseException:  # whether their last sequence numbers were used is not known
            for partition in queues:
                self._start_afresh(partition)
            raise

    def _send_batches(
        self, queues: dict[int, _Queue], records: Sequence[bytes], sizes: Integers
    ) -> None:
        """One request to one leader, with a batch for each of its partitions."""
        leaders = {partition: self.cluster.leader((self.topic, partition)) for partition in queues}
        node, batches, size = next(iter(leaders.values())), [], 0
        for partition, queue in queues.items():
            if leaders[partition] == node and size < REQUEST_BYTES:
                if not queue.batch:
                    filled = np.cumsum(sizes[queue.rows[: self._batch_bytes // 8]])
                    queue.count = max(1, int(np.searchsorted(filled, self._batch_bytes)))
                    taken = [records[row] for row in queue.rows[: queue.count].tolist()]
                    sequence, now = self._sequence(partition), round(time.time() * 1000)
                    queue.batch = batch_of(taken, now, sequence.producer, sequence.number)
                batches.append((partition, queue.batch))
                size += len(queue.batch)
        request = ProduceRequest(
            acks=_ALL_REPLICAS,
            timeout_ms=int(REQUEST_TIMEOUT * 1000),
            topic_data=[(self.topic, batches)],
            min_version=3,
            max_version=9,
        )
        outcomes = self.cluster.ask(request, node).responses[0].partition_responses
        for outcome in sorted(outcomes, key=lambda outcome: outcome.error_code != 0):
            queue = queues[outcome.index]
            self._settle(queue, outcome, sizes)
            queue.batch = b""
            if not queue.rows.size:
                del queues[outcome.index]

    def _settle(self, queue: _Queue, outcome: Any, sizes: Integers) -> None:
        """Act on a partition's answer. This raises if the same batch has to be sent again."""
        code, sequence = outcome.error_code, self._sequences[outcome.index]
        if code in _TOO_LARGE and queue.count == 1:
            raise TooLargeError(
                f'a message of {sizes[queue.rows[0]]:,} bytes is too large for topic "{self.topic}"'
                "; raise its max.message.bytes",
                int(queue.rows[0]),
            )
        if code in _TOO_LARGE:
            self._batch_bytes = min(self._batch_bytes, int(sizes[queue.rows[: queue.count]].sum()))
            self._batch_bytes = self._batch_bytes // 2 + 1
        elif code in _FORGOTTEN and sequence.number:
            # The batch was not stored. Brokers forget an idle producer, or one whose records
            # they have lost.
            key = self.topic, outcome.index
            if self.cluster.offsets_at([key], LATEST)[key] < self.ends[outcome.index]:
                raise SourceError(f'the brokers have lost messages written to topic "{self.topic}"')
            self._start_afresh(outcome.index)
        else:
            if code != errors.DuplicateSequenceNumberError.errno:  # which means: stored before
                check(code, f'for topic "{self.topic}". {outcome.error_message or ""}'.rstrip(". "))
            sequence.number = (sequence.number + queue.count) % 2**31
            end = outcome.base_offset + queue.count
            self.ends[outcome.index] = max(self.ends.get(outcome.index, 0), end)
            queue.rows = queue.rows[queue.count :]

    def producer(self) -> tuple[int, int]:
        if self._producer is None:
            answer = self.cluster.ask(InitProducerIdRequest(transactional_id=None, max_version=2))
            check(answer.error_code, "for a producer id")
            self._producer = answer.producer_id, answer.producer_epoch
            self.producer_ids.append(answer.producer_id)
        return self._producer

    def _sequence(self, partition: int) -> _Sequence:
        if partition not in self._sequences:
            self._sequences[partition] = _Sequence(self.producer())
        return self._sequences[partition]

    def _start_afresh(self, partition: int) -> None:
        """Other partitions keep their id, by which a batch that they may have stored is known."""
        self._sequences.pop(partition, None)
        self._producer = None

    def close(self) -> None:
        self.cluster.close()
