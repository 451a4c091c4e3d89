import itertools
import json
from contextlib import closing
from dataclasses import replace
from operator import itemgetter

import numpy as np
import polars as pl
import pytest
from kafka import TopicPartition
from kafka.errors import KafkaConnectionError
from kafka.partitioner.default import murmur2
from kafka.protocol.admin import AlterClientQuotasRequest
from kafka.protocol.producer import ProduceRequest

from stream_pca import StreamingPCA, subscribe
from stream_pca_connectors.kafka.address import Address
from stream_pca_connectors.kafka.cluster import Cluster
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.packing import partitions_of
from stream_pca_connectors.kafka.properties import Properties
from stream_pca_connectors.kafka.sink import Publisher, TopicSink
from stream_pca_connectors.kafka.writer import TopicWriter
from stream_pca_connectors.keys import Keys
from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.selection import Selection
from tests.on_kafka.reading import batches, consumed, everything, opened, read_all, until


def test_rows_become_json_objects_in_order(broker):
    topic = broker.create_topic(3)
    rows = [{"name": f"a\n{i}\u2028", "v": [i / 2, 0.5], "pc1": i or None} for i in range(3000)]
    with closing(TopicSink(broker.url(topic), KafkaOptions())) as sink:
        for part in (rows[:2], [], rows[2:]):
            sink.write(pl.DataFrame(part, schema={"name": str, "v": list[float], "pc1": float}))
    assert [json.loads(record.value) for record in consumed(broker, topic, 3000)] == rows


def test_keys_go_where_javas_producer_puts_them():
    rng = np.random.default_rng(0)
    keys = [rng.bytes(length) for length in rng.integers(0, 40, 500)]
    assert partitions_of(keys, 12).tolist() == [(murmur2(key) & 0x7FFFFFFF) % 12 for key in keys]


def test_a_row_keeps_its_key_and_order_and_names_its_place(broker):
    source, target = (
        broker.create_topic(),
        broker.create_topic(5, configs={"max.message.bytes": "5000"}),
    )
    keys = [None, b"", b"\xff\0", *(b"pump-%d" % n for n in range(9))] * 50
    values = [b'{"a": %d}' % n for n in range(len(keys) - 1)] + [b'[{"a": 599}, {"a": 600}]']
    broker.produce(source, values, keys=keys)
    with (
        opened(broker.url(source), selection=Selection(keys=True)) as reading,
        closing(TopicSink(broker.url(target), KafkaOptions())) as sink,
    ):
        for batch in batches(reading, limit=500):
            sink.write(pl.DataFrame({"a": batch.values[:, 0].astype(int)}), batch)
    places = [f"{source}, partition 0, offset {n}" for n in range(600)]
    places[599:] = [f"{places[599]}, row 1", f"{places[599]}, row 2"]
    written = [
        (r.partition, json.loads(r.value)["a"], r.key, r.headers)
        for r in everything(broker, target)
    ]
    expected = [
        (
            0 if key is None else (murmur2(key) & 0x7FFFFFFF) % 5,
            n,
            key,
            [("source", places[n].encode())],
        )
        for n, key in enumerate([*keys, keys[-1]])
    ]
    assert sorted(written, key=itemgetter(0)) == sorted(expected, key=itemgetter(0))
    with opened(broker.url(source)) as reading:
        assert batches(reading)[0].keys is None


def test_a_sink_knows_whether_its_topic_held_rows_when_it_was_opened(broker):
    def held(topic):
        with closing(TopicSink(broker.url(topic), KafkaOptions())) as sink:
            sink.write(pl.DataFrame({"a": [1]}))
            return sink.holds_rows()

    topic = broker.create_topic(3)
    assert [held(topic), held(topic), held(f"{topic}-not-made-yet")] == [False, True, False]
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): 2})
    assert not held(topic)


def test_a_sinks_name_is_that_of_one_topic_by_any_address(broker):
    def name(url):
        with closing(TopicSink(url, KafkaOptions())) as sink:
            return sink.name()

    topic = broker.create_topic()
    url = broker.url(topic)
    first = name(url)
    with opened(url) as source:
        position = source.position()
    ids = f"id {position['topics'][topic]['id']}, cluster {position['cluster']}"
    assert first == name(url.replace("127.0.0.1", "localhost")) == f'topic "{topic}" ({ids})'
    with broker.admin() as admin:
        admin.delete_topics([topic])
    until(lambda: name(url) != first)


def test_a_files_row_is_told_by_all_that_it_held_and_not_by_the_name(broker):
    topic = broker.create_topic()
    first = Batch(np.ones((1, 1)), None, "a.csv, line {}".format, movable=True)
    first = replace(first, carried=pl.DataFrame({"id": ["x"]}), by=Keys.of(["pump"]))
    changes = [{}, {"locate": "a.csv.1.gz, line {}".format}, {"values": np.zeros((1, 1))}]
    changes += [{"carried": pl.DataFrame({"id": ["y"]})}, {"by": Keys.of(["fan"])}]
    with closing(TopicSink(broker.url(topic), KafkaOptions())) as sink:
        for change in changes:
            sink.write(pl.DataFrame({"a": [1]}), replace(first, **change))
    digests = [dict(record.headers)["digest"] for record in consumed(broker, topic, 5)]
    assert digests[0] == digests[1] and len({*digests}) == 4


def test_a_files_row_is_told_alike_whichever_rows_share_its_batch(broker):
    topic = broker.create_topic()
    first = Batch(np.ones((1, 1)), None, "a.csv, line {}".format, movable=True)
    frames = [{"id": [7], "on": [True]}, {"on": ["true"], "new": [None], "id": [7.0]}]
    frames += [{"id": ["7.00"], "on": [True], "a": pl.Series([None], dtype=pl.List(float))}]
    with closing(TopicSink(broker.url(topic), KafkaOptions())) as sink:
        for frame in frames:
            sink.write(pl.DataFrame({"a": [1]}), replace(first, carried=pl.DataFrame(frame)))
    assert len({dict(record.headers)["digest"] for record in consumed(broker, topic, 3)}) == 1


def write_lines(sink, lines, name="a.csv", value=1.0):
    def locate(row):
        return f"{name}, line {lines[row]}"

    keys = np.array([b"%d" % line for line in lines], object)
    origin = Batch(np.full((len(lines), 1), value), None, locate, keys=keys, movable=True)
    sink.write(pl.DataFrame({"a": lines}), origin)


def test_a_resumed_sink_passes_over_its_own_later_rows_and_no_others(broker):
    url = broker.url(broker.create_topic(3, configs={"compression.type": "zstd"}))

    def resumed(position, sources=()):
        (sink := TopicSink(url, KafkaOptions(), sources)).seek(position)
        return sink

    with resumed(None) as first, resumed(None) as stranger:
        write_lines(first, [1])
        saved = first.position()
        write_lines(first, [2, 3, 3, 4, 5])
        write_lines(stranger, [6])
    with resumed(saved) as second:
        write_lines(second, [4, 2, 6], name="a.csv.1")
        write_lines(second, [5], value=2.0)
        saved = second.position()
        write_lines(second, [7])
    with resumed(saved) as third:
        write_lines(third, [3, 7, 5, 3, 8, 3])
        assert not third.position()["written"]
    assert sorted(read_all(url)) == [1, 2, 3, 3, 3, 4, 5, 5, 6, 6, 7, 8]
    with resumed(saved, ["-"]) as of_a_pipe:  # whose line 7 is a new one
        write_lines(of_a_pipe, [7])
    assert read_all(url).count(7) == 2


def test_bytes_are_in_base64_as_in_a_file(broker):
    topic = broker.create_topic()
    with closing(TopicSink(broker.url(topic), KafkaOptions())) as sink:
        sink.write(pl.DataFrame({"blob": [b"\xff"], "pc1": [np.nan]}))
    [record] = consumed(broker, topic, 1)
    assert json.loads(record.value) == {"blob": "/w==", "pc1": None}


def test_a_row_that_the_topic_refuses_is_an_error(broker):
    topic = broker.create_topic(configs={"max.message.bytes": "1000"})
    with closing(TopicSink(broker.url(topic), KafkaOptions())) as sink:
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
    with closing(TopicSink(url, KafkaOptions())) as sink:
        sink.write(pl.DataFrame({"a": range(40_000)}))
        sink.write(pl.DataFrame({"a": [40_000]}))
    assert (len(lost), read_all(url)) == (1, list(range(40_001)))


def test_publishing_is_keyed_and_survives_a_refusal(broker, caplog):
    topic = broker.create_topic(configs={"max.message.bytes": "1000"})
    with closing(Publisher(broker.url(topic), KafkaOptions())) as publisher:
        for value in (b"1", b"x" * 2000, b"2"):
            publisher.publish([("model", value)])
    published = [(record.key, record.value) for record in consumed(broker, topic, 2)]
    assert published == [(b"model", b"1"), (b"model", b"2")]
    assert "too large" in caplog.text


def test_a_result_that_could_not_be_published_goes_out_while_the_source_idles(broker, monkeypatch):
    topic, send = broker.create_topic(), TopicWriter.send

    def fail_once(*_):
        monkeypatch.setattr(TopicWriter, "send", send)
        raise SourceError("away")

    monkeypatch.setattr(TopicWriter, "send", fail_once)
    items = itertools.chain([np.eye(3)], itertools.repeat(None))
    options = {"every": "0.01s", "follow": True, "publish": broker.url(topic)}
    with closing(subscribe(items, StreamingPCA(), **options)) as bases:
        next(bases), next(bases)
        assert json.loads(consumed(broker, topic, 1)[0].value)["rows"] == 3


def test_a_compacted_topic_says_why_it_refuses_rows(broker):
    url = broker.url(broker.create_topic(configs={"cleanup.policy": "compact"}))
    with (
        closing(TopicSink(url, KafkaOptions())) as sink,
        pytest.raises(SourceError, match="without key"),
    ):
        sink.write(pl.DataFrame({"a": [1]}))


@pytest.mark.slow
def test_a_quota_slows_reading_and_writing_but_is_no_outage(broker, monkeypatch, caplog):
    topic, count = broker.create_topic(), 4
    rates = [("producer_byte_rate", 30_000.0, False), ("consumer_byte_rate", 50_000.0, False)]
    quota = AlterClientQuotasRequest(entries=[([("client-id", topic)], rates)], validate_only=False)
    with closing(Cluster(Address.parse([broker.url(topic)]), Properties(None), 60)) as cluster:
        assert not cluster.ask(quota).entries[0].error_code
    monkeypatch.setenv("KAFKA_CLIENT_ID", topic)
    with closing(TopicSink(broker.url(topic), KafkaOptions(broker_timeout=4))) as sink:
        for number in range(count):  # no reader ever gets a batch above ten seconds' quota
            sink.write(pl.DataFrame({"a": [number], "text": ["x" * 150_000]}))
    assert read_all(broker.url(topic), broker_timeout=4) == list(range(count))
    assert "ProduceResponse throttled" in caplog.text
    assert "FetchResponse throttled" in caplog.text
    assert "is slowing this run" in caplog.text
    assert "cannot reach" not in caplog.text
