import json
from contextlib import closing

import polars as pl
import pytest
from kafka.errors import KafkaConnectionError
from kafka.protocol.producer import ProduceRequest

from stream_pca_connectors.kafka import open_publisher, open_topic_sink
from stream_pca_connectors.kafka.cluster import Cluster
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.protocol import SourceError
from tests.on_kafka.reading import consumed, read_all


def test_rows_become_json_objects_in_order(broker):
    topic = broker.create_topic(3)
    rows = [{"name": f"a\n{i}\u2028", "v": [i / 2, 0.5], "pc1": i or None} for i in range(3000)]
    with closing(open_topic_sink(broker.url(topic), KafkaOptions())) as sink:
        for part in (rows[:2], [], rows[2:]):
            sink.write(pl.DataFrame(part, schema={"name": str, "v": list[float], "pc1": float}))
    assert [json.loads(record.value) for record in consumed(broker, topic, 3000)] == rows


def test_a_row_that_the_topic_refuses_is_an_error(broker):
    topic = broker.create_topic(configs={"max.message.bytes": "1000"})
    with closing(open_topic_sink(broker.url(topic), KafkaOptions())) as sink:
        sink.write(pl.DataFrame({"a": range(500)}))
        with pytest.raises(SourceError, match="too large"):
            sink.write(pl.DataFrame({"text": ["x" * 2000]}))
    assert read_all(broker.url(topic)) == list(range(500))


def test_a_batch_whose_answer_is_lost_is_stored_once(broker, monkeypatch):
    ask, lost = Cluster.ask, []

    def lose_the_first_answer(cluster, request, node=None):
        answer = ask(cluster, request, node)
        if isinstance(request, ProduceRequest) and not lost:
            lost.append(answer)
            raise KafkaConnectionError
        return answer

    monkeypatch.setattr(Cluster, "ask", lose_the_first_answer)
    url = broker.url("made-by-the-sink")
    with closing(open_topic_sink(url, KafkaOptions())) as sink:
        sink.write(pl.DataFrame({"a": [1, 2]}))
        sink.write(pl.DataFrame({"a": [3]}))
    assert (len(lost), read_all(url)) == (1, [1, 2, 3])


def test_publishing_is_keyed_and_survives_a_refusal(broker, caplog):
    topic = broker.create_topic(configs={"max.message.bytes": "1000"})
    with closing(open_publisher(broker.url(topic), KafkaOptions())) as publisher:
        for value in (b"1", b"x" * 2000, b"2"):
            publisher.publish("model", value)
    published = [(record.key, record.value) for record in consumed(broker, topic, 2)]
    assert published == [(b"model", b"1"), (b"model", b"2")]
    assert "too large" in caplog.text
