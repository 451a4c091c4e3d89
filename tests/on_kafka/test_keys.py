"""Keys from messages, and messages with keys."""

import json
from contextlib import closing

import numpy as np
import polars as pl
import pytest

from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.sink import Publisher, TopicSink
from stream_pca_connectors.kafka.writer import TopicWriter
from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.selection import Selection
from tests.on_kafka.reading import batches, everything, numbered, opened


def keys(source, limit=None):
    return [key for batch in batches(source, limit=limit) for key in batch.by]


def written(broker, topic):
    return [(record.key, record.value) for record in everything(broker, topic)]


def test_the_message_key_beside_a_column_and_in_parts(broker):
    topic = broker.create_topic()
    broker.produce(topic, numbered(range(60)), keys=[b"pump-1", b"\0\n", b"\0\t"] * 20)
    names = ["pump-1", r"\x00\x0a", r"\x00\x09"]
    expected = [f"{names[n % 3]},{n % 7}" for n in range(60)]
    selection = Selection(by=("@key", "b"))
    with opened(broker.url(topic), selection=selection) as source:
        assert keys(source, limit=7) == expected
    with opened(broker.url(topic), selection=selection) as source:
        [opener] = source.split()
    with closing(opener()) as part:
        assert keys(part) == expected


def test_raw_messages(broker):
    topic, rows = broker.create_topic(), np.array([[7, 0.5, 1], [8, 1.5, 2]], "<f4")
    broker.produce(topic, [rows.tobytes()] * 20, keys=[b"k"] * 20)
    options = {"message_format": "float32", "message_fields": ("unit", "a", "b")}
    with opened(broker.url(topic), selection=Selection(by=("unit", "@key")), **options) as source:
        assert keys(source) == ["7,k", "8,k"] * 20


def test_a_message_with_no_key_is_set_aside(broker, tmp_path):
    topic, letters = broker.create_topic(), tmp_path / "bad.jsonl"
    good, bad = b'{"a": 1, "pump": "x"}', b'{"a": 1}'
    values = [*[good] * 30, bad, b"[%b, %b]" % (good, bad), good, good]
    broker.produce(topic, values, keys=[*[b"k"] * 32, None, b"k"])
    selection = Selection(by=("@key", "pump"))
    with opened(broker.url(topic), selection=selection, dead_letters=str(letters)) as source:
        assert keys(source) == ["k,x"] * 31
        assert source.status().set_aside == 3
    first, second, third = letters.read_text().splitlines()
    assert "it is empty" in first and "it is empty" in second
    assert "the message has no key" in third


@pytest.mark.parametrize("grow", [False, True])
def test_a_key_that_is_not_there(broker, grow):
    topic = broker.create_topic()
    broker.produce(topic, [b'{"a": 1.5, "pump": "x"}'] * 30)
    with (
        pytest.raises(SourceError, match='did you mean "pump"'),
        opened(broker.url(topic), selection=Selection(by=("pmup",)), grow=grow) as source,
    ):
        keys(source)
    with pytest.raises(ValueError, match="--by @file is for files, not a topic"):
        opened(broker.url(topic), selection=Selection(by=("@file",)))


def test_rows_are_written_with_their_keys(broker):
    topic, rows = broker.create_topic(), pl.DataFrame({"a": [1, 2]})
    by, own = np.array(["é", "q"], object), np.array([None, b"own"], object)
    with closing(TopicSink(broker.url(topic), KafkaOptions())) as sink:
        sink.write(rows, Batch(np.eye(2), None, by=by))
        sink.write(rows, Batch(np.eye(2), None, by=by, keys=own))
        sink.write(pl.DataFrame({"key": ["r", None], "a": [1, 2]}))
        sink.write(pl.DataFrame({"key": [1]}))
        sink.write(pl.DataFrame({"a": [1], "key": ["s"]}))
    found = written(broker, topic)
    expected = ["é".encode(), b"q", "é".encode(), b"own", b"r", None, None, None]
    assert [key for key, _ in found] == expected
    assert json.loads(found[4][1]) == {"key": "r", "a": 1}


def test_the_latest_result_of_each_key_outlasts_an_outage(broker, monkeypatch, caplog):
    topic, results = broker.create_topic(3), {f"pump-{n}": b"%d" % n for n in range(10_000)}

    def away(*_):
        raise SourceError("away")

    with closing(Publisher(broker.url(topic), KafkaOptions())) as publisher:
        with monkeypatch.context() as patch:
            patch.setattr(TopicWriter, "send", away)
            publisher.publish(results.items())
            publisher.publish([("pump-7", b"new")])
        publisher.retry()
    results["pump-7"] = b"new"
    assert sorted(written(broker, topic)) == sorted((k.encode(), v) for k, v in results.items())
    assert caplog.text.count("not being published") == 1


def test_a_result_that_is_too_large_holds_up_no_other(broker, caplog):
    topic = broker.create_topic(configs={"max.message.bytes": "1000"})
    with closing(Publisher(broker.url(topic), KafkaOptions())) as publisher:
        publisher.publish([("a", b"x" * 2000), ("b", b"1")])
        publisher.publish([("c", b"2")])
    assert written(broker, topic) == [(b"b", b"1"), (b"c", b"2")]
    assert "too large" in caplog.text
