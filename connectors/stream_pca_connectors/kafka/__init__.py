"""Kafka topics as sources and sinks. The client is imported only when one is opened."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stream_pca_connectors.kafka.options import KafkaOptions
    from stream_pca_connectors.kafka.sink import Publisher
    from stream_pca_connectors.protocol import Sink, Source
    from stream_pca_connectors.selection import Selection


def open_topics(
    specs: Sequence[str],
    selection: Selection,
    options: KafkaOptions,
    *,
    follow: bool,
    ordered: bool = False,
    grow: bool = True,
) -> Source:
    """Read `kafka://` URLs of one cluster, to their present end unless `follow`.

    `ordered` merges the partitions by timestamp. With `grow` a new field joins the columns;
    without, the columns are for good those that most of the first messages have.
    """
    from stream_pca_connectors.kafka.source import TopicSource

    return TopicSource(specs, selection, options, follow=follow, ordered=ordered, grow=grow)


def open_topic_sink(url: str, options: KafkaOptions) -> Sink:
    from stream_pca_connectors.kafka.sink import TopicSink

    return TopicSink(url, options)


def open_publisher(url: str, options: KafkaOptions) -> Publisher:
    from stream_pca_connectors.kafka.sink import Publisher

    return Publisher(url, options)
