"""Writing to a topic: rows of results, and the keyed result of each tick."""

from __future__ import annotations

import contextlib
import logging
import math
from collections.abc import Iterable, Sequence
from itertools import chain, compress, repeat, zip_longest
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_64_hexdigest

from stream_pca_connectors.kafka.fetching import NotAllowedError
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.repeats import Written
from stream_pca_connectors.kafka.writer import TooLargeError, TopicWriter
from stream_pca_connectors.protocol import Batch, Sink, SourceError
from stream_pca_connectors.tables.digests import row_digests

if TYPE_CHECKING:
    import polars as pl

log = logging.getLogger(__name__)

PUBLISH_TIMEOUT = 2.0
"""Seconds for which publishing may hold up learning."""


class TopicSink(Sink):
    """One JSON object a row, with the key of its input and headers that say where that was.

    If the input's message had no key, the row's own key (`Batch.by`) is used. Rows that have no
    input are keyed by their first column, if that is text named `key`.
    """

    def __init__(self, url: str, options: KafkaOptions, sources: Sequence[str] = ()) -> None:
        self._writer, self._written = TopicWriter(url, options, sources), Written()
        self._replays = "-" not in sources
        """Whether a row's place, met again after a restart, is that of the same row."""
        with contextlib.ExitStack() as stack:
            stack.callback(self.close)
            self._held_rows = self._writer.holds_records()
            self._writer.cluster.persist(self._writer.producer)  # a position has to name it
            stack.pop_all()

    def name(self) -> str:
        """Which topic this is, whichever brokers the URL names. One made again is another."""
        cluster, topic = self._writer.cluster, self._writer.topic
        ids = {"id": cluster.topics[topic].topic_id, "cluster": cluster.id}
        known = ", ".join(f"{kind} {value}" for kind, value in ids.items() if value)
        return f'topic "{topic}" ({known})'

    def holds_rows(self) -> bool:
        return self._held_rows

    def position(self) -> Any:
        writer = self._writer
        return {
            "producers": [*writer.producer_ids],
            "ends": [[*pair] for pair in writer.ends.items()],
            "written": self._written.hashes.tobytes(),
        }

    def seek(self, position: Any) -> None:
        """A topic cannot be cut back, so the later rows are passed over when they come again."""
        if position and self._replays:
            self._written = Written(position["written"])
            try:
                self._written.read_back(self._writer.cluster, position)
            except NotAllowedError as error:
                log.warning("the rows since the snapshot will be written again: %s", error)

    def write(self, rows: pl.DataFrame, origin: Batch | None = None) -> None:
        from stream_pca_connectors.tables.json_lines import json_lines  # polars is slow to load

        values = json_lines(rows).splitlines()
        if origin is None:
            return self._writer.send(values, _own_keys(rows))
        places = map(origin.locate, range(len(origin)))
        headers = {"source": [*map(_encoded, places)]}
        if origin.movable:
            headers["digest"] = _digests(origin)
        if origin.provisional:  # the same line may come again with other values
            headers["provisional"] = [xxh3_64_hexdigest(value).encode() for value in values]
        keys = [] if origin.keys is None else origin.keys.tolist()
        if origin.by is not None:
            pairs = zip_longest(keys, origin.by.tolist())
            keys = [_encoded(by) if key is None else key for key, by in pairs]
        if self._written.hashes.size:
            new = ~self._written.take(headers)
            values, keys = [*compress(values, new)], [*compress(keys, new)]
            headers = {name: [*compress(column, new)] for name, column in headers.items()}
        return self._writer.send(values, keys, **headers)

    def close(self, *, failed: bool = False) -> None:
        self._writer.close()


def _digests(origin: Batch) -> list[bytes]:
    """Of all that each row held, which is the same wherever its file has gone."""
    from stream_pca_connectors.tables.series import row_texts

    carried = [] if origin.carried is None else row_texts(origin.carried).to_list()
    texts = chain(zip_longest(carried, origin.by or (), fillvalue=""), repeat(()))
    pairs = zip(texts, row_digests(origin.values).tolist(), strict=False)
    return [xxh3_64_hexdigest(_encoded("".join(text)), seed).encode() for text, seed in pairs]


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _own_keys(rows: pl.DataFrame) -> list[bytes | None]:
    import polars as pl

    if rows.columns[:1] != ["key"] or rows.dtypes[0] != pl.String:
        return []
    return rows.to_series().cast(pl.Binary).to_list()


class Publisher:
    """Keyed messages of which only the latest matters, so a failure is a warning."""

    def __init__(self, url: str, options: KafkaOptions, sources: Sequence[str] = ()) -> None:
        self._writer, self._timeout = TopicWriter(url, options, sources), options.broker_timeout
        self._unsent: dict[str, bytes] = {}

    def publish(self, results: Iterable[tuple[str, bytes]]) -> None:
        """Send them in batches, along with the latest of any other key that failed before."""
        # A first failure gets the whole timeout. While it lasts, learning is hardly held up.
        failing = bool(self._unsent)
        self._writer.cluster.timeout = PUBLISH_TIMEOUT if failing else self._timeout
        self._unsent.update(results)
        try:
            self._send_unsent()
        except SourceError as error:
            if not failing:
                log.warning("the result is not being published: %s", error)

    def _send_unsent(self) -> None:
        """One that is too large stays unsent, with any as large, and holds up no other."""
        refusal, limit = None, math.inf
        while fit := {key: value for key, value in self._unsent.items() if len(value) < limit}:
            values = [*fit.values()]
            try:
                self._writer.send(values, [*map(_encoded, fit)])
            except TooLargeError as error:
                refusal, limit = error, len(values[error.index])
            else:
                self._unsent = {key: value for key, value in self._unsent.items() if key not in fit}
        if refusal:
            raise refusal

    def retry(self) -> None:
        """Send the latest message of each key, if that failed before."""
        self.publish(())

    def close(self) -> None:
        self.retry()
        self._writer.close()
