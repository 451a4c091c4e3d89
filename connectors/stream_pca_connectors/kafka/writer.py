"""An idempotent producer that sends whole batches, and returns when they are stored."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from typing import Any

from kafka import errors
from kafka.partitioner.default import murmur2
from kafka.protocol.producer import InitProducerIdRequest, ProduceRequest
from kafka.record.default_records import DefaultRecordBatchBuilder

from stream_pca_connectors.kafka.address import Address
from stream_pca_connectors.kafka.cluster import REQUEST_TIMEOUT, Cluster, check
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.properties import Properties
from stream_pca_connectors.protocol import SourceError

Headers = list[tuple[str, bytes]]
BATCH_BYTES = 2**19
_ALL_REPLICAS = -1
_TOO_LARGE = (errors.MessageSizeTooLargeError.errno, errors.RecordListTooLargeError.errno)


class TooLargeError(SourceError):
    """The topic refuses the value at `index`. Those before it are stored."""

    def __init__(self, message: str, index: int = 0) -> None:
        super().__init__(message)
        self.index = index


class TopicWriter:
    """A batch that is sent again carries the same sequence number, so the broker keeps it once."""

    def __init__(self, url: str, options: KafkaOptions) -> None:
        address = Address.parse([url])
        if len(address.topics) > 1:
            raise SourceError(f"{url} names several topics; write to one")
        self.topic = address.topics[0]
        self.cluster = Cluster(address, Properties(options.kafka_config), options.broker_timeout)
        self._producer: Any = None
        self._sequences: dict[int, int] = {}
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

    def send(
        self, values: Sequence[bytes], key: bytes | None = None, headers: Sequence[Headers] = ()
    ) -> None:
        """Without a key all go to partition 0, the only way for a topic to keep their order."""
        partition = 0 if key is None else (murmur2(key) & 0x7FFFFFFF) % self._partitions
        # One time for all tries: it affects how many records fit, and a retry must hold the same.
        sent, now = 0, round(time.time() * 1000)

        def attempt() -> None:
            nonlocal sent
            if self._stale:
                self._look_up()
            self._stale = True  # unless this succeeds, the leader may have changed
            sent += self._send_batch(partition, key, values, headers, sent, now)
            self._stale = False

        try:
            while sent < len(values):
                self.cluster.persist(attempt)
        except BaseException:
            self._producer = None  # whether the last sequence number was used is not known
            raise

    def _send_batch(
        self,
        partition: int,
        key: bytes | None,
        values: Sequence[bytes],
        headers: Sequence[Headers],
        start: int,
        timestamp: int,
    ) -> int:
        """Send as many values from `start` on as fit in a batch. Returns how many were stored."""
        if self._producer is None:
            request = InitProducerIdRequest(transactional_id=None, max_version=2)
            answer = self.cluster.ask(request)
            check(answer.error_code, "for a producer id")
            self._producer, self._sequences = answer, {}
        sequence = self._sequences.get(partition, 0)
        builder = DefaultRecordBatchBuilder(
            magic=2,
            compression_type=0,
            is_transactional=False,
            producer_id=self._producer.producer_id,
            producer_epoch=self._producer.producer_epoch,
            base_sequence=sequence,
            batch_size=self._batch_bytes,
        )
        count = 0
        for index in range(start, len(values)):
            if not builder.append(
                count, timestamp, key, values[index], headers[index] if headers else []
            ):
                break
            count += 1
        batch = bytes(builder.build())
        request = ProduceRequest(
            acks=_ALL_REPLICAS,
            timeout_ms=int(REQUEST_TIMEOUT * 1000),
            topic_data=[(self.topic, [(partition, batch)])],
            min_version=3,
            max_version=9,
        )
        answer = self.cluster.ask(request, self.cluster.leader((self.topic, partition)))
        outcome = answer.responses[0].partition_responses[0]
        code = outcome.error_code
        if code in _TOO_LARGE and count == 1:
            raise TooLargeError(
                f'a message of {len(values[start]):,} bytes is too large for topic "{self.topic}"; '
                "raise its max.message.bytes",
                start,
            )
        if code in _TOO_LARGE:
            self._batch_bytes = len(batch) // 2
            return 0
        if code == errors.UnknownProducerIdError.errno and sequence:
            self._producer = None  # forgotten after a long silence
            return 0
        if code == errors.OutOfOrderSequenceNumberError.errno:
            raise SourceError(f'the brokers have lost messages written to topic "{self.topic}"')
        if code != errors.DuplicateSequenceNumberError.errno:  # which means: stored before
            check(code, f'for topic "{self.topic}". {outcome.error_message or ""}'.rstrip(". "))
        self._sequences[partition] = (sequence + count) % 2**31
        return count

    def close(self) -> None:
        self.cluster.close()
