import json
from contextlib import closing

import polars as pl
import pytest

from stream_pca_connectors.kafka import open_publisher, open_topic_sink
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.protocol import SourceError
from tests.on_kafka.reading import consumed


def test_rows_become_json_objects_in_order(broker):
    topic = broker.create_topic(3)
    rows = [{"name": f"a\n{i}\u2028", "v": [i / 2, 0.5], "pc1": i or None} for i in range(3000)]
    with closing(open_topic_sink(broker.url(topic), KafkaOptions())) as sink:
        for part in (rows[:2], [], rows[2:]):
            sink.write(pl.DataFrame(part, schema={"name": str, "v": list[float], "pc1": float}))
    assert [json.loads(record.value) for record in consumed(broker, topic, 3000)] == rows


def test_a_row_that_the_topic_refuses_is_an_error(broker):
    topic = broker.create_topic(configs={"max.message.bytes": "1000"})
    sink = open_topic_sink(broker.url(topic), KafkaOptions())
    sink.write(pl.DataFrame({"text": ["x" * 2000]}))
    with pytest.raises(SourceError, match="too large"):
        sink.close()


def test_publishing_is_keyed_and_survives_a_refusal(broker, caplog):
    topic = broker.create_topic(configs={"max.message.bytes": "1000"})
    with closing(open_publisher(broker.url(topic), KafkaOptions())) as publisher:
        publisher.PATIENCE = 60
        for value in (b"1", b"x" * 2000, b"2"):
            publisher.publish("model", value)
    published = [(record.key, record.value) for record in consumed(broker, topic, 2)]
    assert published == [(b"model", b"1"), (b"model", b"2")]
    assert "too large" in caplog.text
