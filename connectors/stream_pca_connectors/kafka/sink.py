"""Writing to a topic: rows of results, and the keyed result of each tick."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.writer import TopicWriter
from stream_pca_connectors.protocol import Batch, Sink, SourceError

if TYPE_CHECKING:
    import polars as pl

log = logging.getLogger(__name__)

PUBLISH_TIMEOUT = 2.0
"""Seconds for which publishing may hold up learning."""


class TopicSink(Sink):
    """One JSON object a row, with the key of its input and headers that say where that was."""

    def __init__(self, url: str, options: KafkaOptions, sources: Sequence[str] = ()) -> None:
        self._writer = TopicWriter(url, options, sources)
        with contextlib.ExitStack() as stack:
            stack.callback(self.close)
            self._held_rows = self._writer.holds_records()
            stack.pop_all()

    def name(self) -> str:
        """Which topic this is, whichever brokers the URL names. One made again is another."""
        cluster, topic = self._writer.cluster, self._writer.topic
        ids = {"id": cluster.topics[topic].topic_id, "cluster": cluster.id}
        known = ", ".join(f"{kind} {value}" for kind, value in ids.items() if value)
        return f'topic "{topic}" ({known})'

    def holds_rows(self) -> bool:
        return self._held_rows

    def write(self, rows: pl.DataFrame, origin: Batch | None = None) -> None:
        from stream_pca_connectors.tables.json_lines import json_lines  # polars is slow to load

        values = json_lines(rows).splitlines()
        if origin is None:
            return self._writer.send(values)
        places = map(origin.locate, range(len(origin)))
        headers = {"source": [place.encode(errors="backslashreplace") for place in places]}
        if origin.content is not None:
            headers["file"] = [origin.content.encode()] * len(origin)
        keys = [] if origin.keys is None else origin.keys.tolist()
        return self._writer.send(values, keys, **headers)

    def flush(self) -> None:
        """What `write` has taken is durable already."""

    def close(self, *, failed: bool = False) -> None:
        self._writer.close()


class Publisher:
    """Keyed messages of which only the latest matters, so a failure is a warning."""

    def __init__(self, url: str, options: KafkaOptions, sources: Sequence[str] = ()) -> None:
        self._writer, self._timeout = TopicWriter(url, options, sources), options.broker_timeout
        self._unsent: tuple[str, bytes] | None = None

    def publish(self, key: str, value: bytes) -> None:
        # A first failure gets the whole timeout. While it lasts, learning is hardly held up.
        self._writer.cluster.timeout = PUBLISH_TIMEOUT if self._unsent else self._timeout
        try:
            self._writer.send([value], [key.encode()])
        except SourceError as error:
            if self._unsent is None:
                log.warning("the result is not being published: %s", error)
            self._unsent = key, value
        else:
            self._unsent = None

    def retry(self) -> None:
        """Send the latest message, if that failed before."""
        if self._unsent:
            self.publish(*self._unsent)

    def close(self) -> None:
        self.retry()
        self._writer.close()
