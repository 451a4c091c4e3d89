"""The topics of one Kafka cluster."""

from __future__ import annotations

from collections.abc import Sequence

from stream_pca_connectors.kafka.options import KafkaOptions as Options
from stream_pca_connectors.kafka.positions import join, overlap
from stream_pca_connectors.protocol import Source
from stream_pca_connectors.selection import Selection

__all__ = ["TITLE", "Options", "join", "open_source", "overlap"]

TITLE = "Kafka topics"


def open_source(
    specs: Sequence[str], selection: Selection, options: Options, *, follow: bool, resumable: bool
) -> Source:
    from stream_pca_connectors.kafka.source import TopicSource

    return TopicSource(specs, selection, options, follow=follow)
