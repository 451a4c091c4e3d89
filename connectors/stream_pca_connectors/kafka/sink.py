"""Writing to a topic: rows of results, and the keyed result of each tick."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from contextlib import closing
from typing import TYPE_CHECKING, Any

from kafka import KafkaProducer, errors

from stream_pca_connectors.kafka.address import Address
from stream_pca_connectors.kafka.cluster import Cluster
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.properties import Properties
from stream_pca_connectors.kafka.security import client_settings
from stream_pca_connectors.protocol import SourceError

if TYPE_CHECKING:
    import polars as pl

log = logging.getLogger(__name__)
MAX_UNCONFIRMED = 2**24
"""Bytes. The producer's own queue has no bound."""
_QUEUED_OVERHEAD = 500


class TopicWriter:
    """An idempotent producer for one topic, whose failures surface in `send` and `flush`."""

    def __init__(self, url: str, options: KafkaOptions, **tuning: Any) -> None:
        address, properties = Address.parse([url]), Properties(options.kafka_config)
        if len(address.topics) > 1:
            raise SourceError(f"{url} names several topics; write to one")
        self.topic, self._timeout = address.topics[0], options.broker_timeout
        self._unconfirmed: list[Any] = []
        self._size = 0
        # The producer reports a wrong password or certificate only as a timeout.
        with closing(Cluster(address, properties, self._timeout)) as cluster:
            cluster.persist(cluster.refresh)
        try:
            self._producer = KafkaProducer(
                max_block_ms=self._timeout * 1000,
                max_request_size=2**26,  # the topic's own limit is the one that counts
                metrics_enabled=False,
                **tuning | client_settings(address, properties),
            )
            self._producer.partitions_for(self.topic)
        except errors.KafkaError as error:
            raise self._failure(error, "; does the topic exist?") from None

    def _failure(self, error: Exception, advice: str = "") -> SourceError:
        if isinstance(error, errors.MessageSizeTooLargeError):
            return SourceError(
                f'a message is too large for topic "{self.topic}"; raise its max.message.bytes'
            )
        return SourceError(f'cannot write to topic "{self.topic}": {error}{advice}')

    def send(self, values: Iterable[bytes], **routing: Any) -> None:
        for value in values:
            try:
                self._unconfirmed.append(self._producer.send(self.topic, value, **routing))
            except errors.KafkaError as error:
                raise self._failure(error) from None
            self._size += len(value) + _QUEUED_OVERHEAD
            if self._size > MAX_UNCONFIRMED:
                self.flush()

    def flush(self, seconds: float | None = None) -> None:
        unconfirmed, self._unconfirmed, self._size = self._unconfirmed, [], 0
        try:
            if unconfirmed:
                self._producer.flush(seconds or self._timeout)
            for future in unconfirmed:
                if future.failed():
                    raise future.exception
        except errors.KafkaError as error:
            raise self._failure(error) from None

    def close(self) -> None:
        self._producer.close(timeout=1)


class TopicSink:
    """One JSON object a row. All go to partition 0, the only way for a topic to keep order."""

    def __init__(self, url: str, options: KafkaOptions) -> None:
        self._writer = TopicWriter(url, options, linger_ms=20, batch_size=2**18)

    def write(self, rows: pl.DataFrame) -> None:
        self._writer.send(rows.write_ndjson().encode().splitlines(), partition=0)

    def flush(self) -> None:
        self._writer.flush()

    def close(self, *, failed: bool = False) -> None:
        with closing(self._writer):
            if not failed:
                self.flush()


class Publisher:
    """Keyed messages of which only the latest matters, so a failure is a warning."""

    PATIENCE = 2.0

    def __init__(self, url: str, options: KafkaOptions) -> None:
        # A repeat does no harm here, and an idempotent producer does not outlive a refusal.
        self._writer = TopicWriter(
            url,
            options,
            enable_idempotence=False,
            max_in_flight_requests_per_connection=1,
            delivery_timeout_ms=40_000,
        )
        self._failing = False

    def publish(self, key: str, value: bytes) -> None:
        try:
            self._writer.send([value], key=key.encode())
            self._writer.flush(self.PATIENCE)
        except SourceError as error:
            if not self._failing:
                log.warning("%s. The result is not published until that passes", error)
            self._failing = True
        else:
            self._failing = False

    def close(self) -> None:
        self._writer.close()
