"""What other Kafka consumers have got wrong."""

import json
import uuid
from contextlib import closing

import polars as pl
import pytest
from kafka import TopicPartition

from stream_pca_connectors.kafka import fetching
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.sink import TopicSink
from stream_pca_connectors.protocol import SourceError
from tests.decoders import protos
from tests.decoders.registry import READING, avro, serve_registry
from tests.on_kafka.reading import filled, numbered, numbers, opened, read_all, until


def transact(producer, topic, numbers, commit, key=None):
    producer.begin_transaction()
    for number, value in zip(numbers, numbered(numbers), strict=True):
        producer.send(topic, value, key=key or b"%d" % number)
    producer.flush()
    producer.commit_transaction() if commit else producer.abort_transaction()


def test_aborted_transactions_are_passed_over_and_the_read_ends_on_a_marker(broker):
    topic = broker.create_topic()
    with closing(broker.producer(transactional_id=topic)) as producer:
        producer.init_transactions()
        for start, commit in [(0, True), (10, False), (20, True), (30, False), (40, True)]:
            transact(producer, topic, range(start, start + 10), commit)
        expected = [*range(10), *range(20, 30), *range(40, 50)]
        until(lambda: len(read_all(broker.url(topic))) >= 30)  # markers follow the commit's answer
        producer.begin_transaction()
        producer.send(topic, numbered([99])[0]).get()
        assert read_all(broker.url(topic)) == expected
        producer.abort_transaction()
    with opened(broker.url(topic)) as source:
        assert numbers(source, 10) + read_all(broker.url(topic), at=source.position()) == expected


def test_an_open_transaction_before_a_backlog(broker, caplog, monkeypatch):
    monkeypatch.setattr(fetching, "LONG_TRANSACTION", 0.2)
    url = broker.url(topic := filled(broker, 30))
    with closing(broker.producer(transactional_id=topic)) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(topic, numbered([30])[0]).get()
        broker.produce(topic, numbered(range(31, 100)))
        with opened(url) as source:
            assert (numbers(source), source.status().lag) == (list(range(30)), 70)
        assert "an open transaction holds back 70 records" in caplog.text
        with monkeypatch.context() as patch:
            patch.setenv("KAFKA_ISOLATION_LEVEL", "read_uncommitted")
            with opened(url) as source:
                assert (numbers(source), source.status().lag) == (list(range(100)), 0)
                ahead = source.position()
            patch.setenv("KAFKA_ISOLATION_LEVEL", "uncommitted")
            with pytest.raises(SourceError, match="must be read_committed or read_uncommitted"):
                opened(url)
        assert read_all(url, at=ahead) == []
        with opened(url, follow=True) as source:
            numbers(source, 30)
            until(lambda: "Waiting for it to end" in caplog.text, source.read)
            producer.abort_transaction()
            assert numbers(source, 69) == list(range(31, 100))


@pytest.mark.slow
def test_a_position_in_a_compaction_gap_that_spans_leader_epochs(broker):
    configs = {"cleanup.policy": "compact", "segment.ms": "50", "min.cleanable.dirty.ratio": "0"}
    url = broker.url(topic := broker.create_topic(configs=configs))

    def produce(numbers, keys):
        keys = [b"%d" % key for key in keys]
        # Compaction would keep an idempotent producer's last batch, empty, and so leave no gap.
        broker.produce(topic, numbered(numbers), keys=keys, enable_idempotence=False)

    produce(range(30), range(30))
    broker.restart()
    produce(range(1000, 1031), range(30, 61))
    produce(range(30, 61), range(30, 61))
    until(lambda: 1030 not in read_all(url), lambda: produce([61], [61]))
    with opened(url) as source:
        assert numbers(source, 30) == list(range(30))
        position = source.position()
    assert read_all(url, at=position)[:32] == list(range(30, 62))
    # Earlier releases saved the far end of the gap. That still looks like a loss, but costs no row.
    position["topics"][topic]["read"]["0"] = [[0, 61]]
    with pytest.raises(SourceError, match="lost the 31 records"):
        read_all(url, at=position)
    assert read_all(url, at=position, accept_data_loss=True)[:32] == list(range(30, 62))


def test_a_compacted_transactional_topic_is_read_to_its_end(broker):
    configs = {"cleanup.policy": "compact", "segment.ms": "50", "delete.retention.ms": "0"}
    topic = broker.create_topic(configs=configs | {"min.cleanable.dirty.ratio": "0"})
    with closing(broker.producer(transactional_id=topic)) as producer:
        producer.init_transactions()
        transact(producer, topic, [1, 2], commit=True)
        transact(producer, topic, range(100, 110), commit=True, key=b"same")
        transact(producer, topic, range(200, 210), commit=False)
        until(
            lambda: 109 not in (found := read_all(broker.url(topic))) and found,
            lambda: transact(producer, topic, [3], commit=True, key=b"same"),
        )
    assert set(read_all(broker.url(topic))) == {1, 2, 3}


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_batches(broker, codec):
    topic = broker.create_topic()
    broker.produce(topic, numbered(range(1000)), compression_type=codec)
    assert read_all(broker.url(topic)) == list(range(1000))


def test_a_schemas_id_may_be_in_a_header_or_before_the_value(broker):
    topic, guids = broker.create_topic(), [uuid.UUID(int=n) for n in range(3)]
    file = protos.file_of(protos.message("Other"), protos.message("Row", a="double", b="double"))
    row_type = protos.class_of("Row", file)
    answers = protos.registry_answers(f"/schemas/guids/{guids[0]}", file) | {
        f"/schemas/guids/{guids[1]}": {"schema": json.dumps(READING)},
        f"/schemas/guids/{guids[2]}": {"schema": "{}", "schemaType": "JSON"},
        "/schemas/ids/4": {"schema": json.dumps(READING)},
    }
    others = [("trace", b"x" * 200), ("__value_schema_ID", b"\0")]
    with closing(broker.producer()) as producer:
        for a in range(0, 40, 4):
            for value, frame in [
                (row_type(a=a).SerializeToString(), guids[0].bytes + b"\2\2"),
                (avro(READING, {"a": a + 1, "b": 0}), guids[1].bytes),
                (numbered([a + 2])[0], guids[2].bytes),
            ]:
                producer.send(topic, value, headers=[*others, ("__value_schema_id", b"\1" + frame)])
            producer.send(topic, avro(READING, {"a": a + 3, "b": 0}, 4), headers=others[: a % 3])
    with serve_registry(answers) as server:
        assert read_all(broker.url(topic), schema_registry=server.url) == list(range(40))


def test_tombstones_are_passed_over(broker):
    topic = broker.create_topic()
    broker.produce(topic, [None, *numbered([1, 2]), None, *numbered([3]), None])
    with opened(broker.url(topic)) as source:
        assert (numbers(source), source.status().set_aside) == ([1, 2, 3], 0)


def test_partitions_added_while_following_or_stopped_are_read_from_their_start(broker, monkeypatch):
    monkeypatch.setattr(fetching, "METADATA_EVERY", 0.1)
    topic = broker.create_topic()

    def add_partition(count, messages):
        with broker.admin() as admin:
            admin.create_partitions({topic: count})
            until(lambda: len(admin.describe_topics([topic])[0]["partitions"]) == count)
        broker.produce(topic, messages, partition=count - 1)

    with opened(broker.url(topic), follow=True, start="latest") as source:
        add_partition(2, numbered(range(30)))
        assert numbers(source, 30) == list(range(30))
        position = source.position()
    add_partition(3, numbered([30, 31]))
    assert read_all(broker.url(topic), at=position, start="latest") == [30, 31]


def delete_records(broker, topic, before):
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): before})


def test_retention_deleted_the_saved_offset(broker, caplog):
    topic = filled(broker, 100)
    with opened(broker.url(topic)) as source:
        numbers(source, 30)
        position = source.position()
    delete_records(broker, topic, 72)
    with pytest.raises(SourceError, match=r"42 records are lost.*--accept-data-loss"):
        opened(broker.url(topic), at=position)
    assert read_all(broker.url(topic), at=position, accept_data_loss=True) == list(range(72, 100))
    assert "42 records are lost" in caplog.text


def test_retention_deleted_what_follows_a_starting_model(broker, cli):
    topic = filled(broker, 30)
    cli("fit", broker.url(topic), "--columns", "a,b", "-o", "model.npz")
    broker.produce(topic, numbered(range(30, 100)))
    delete_records(broker, topic, 72)
    outcome = cli("fit", broker.url(topic), "--from", "model.npz", status=1)
    assert "42 records are lost" in outcome.err


def test_retention_overtakes_a_running_reader(broker):
    topic = filled(broker, 100)
    with opened(broker.url(topic), follow=True) as source:
        delete_records(broker, topic, 60)
        with pytest.raises(SourceError, match="60 records are lost"):
            numbers(source, 1)


def test_a_re_created_topic_is_refused(broker):
    topic = filled(broker, 30)
    with opened(broker.url(topic), follow=True) as source:
        numbers(source, 30)
        position = source.position()
        with broker.admin() as admin:
            admin.delete_topics([topic])
            until(lambda: topic not in admin.list_topics())
        broker.create_topic(name=topic)
        broker.produce(topic, numbered(range(60)))
        with pytest.raises(SourceError, match="re-created"):
            numbers(source, 1)
    with pytest.raises(SourceError, match="re-created"):
        opened(broker.url(topic), at=position)


@pytest.mark.slow
def test_all_brokers_go_away_and_return(broker, caplog):
    topic = filled(broker, 30)
    url = broker.url(topic)
    with opened(url, follow=True) as source, opened(url, broker_timeout=5) as impatient:
        numbers(source, 30)
        sink = TopicSink(url, KafkaOptions())
        sink.write(pl.DataFrame({"a": [30], "b": [0]}))
        assert numbers(source, 1) == [30]
        broker.stop(gently=True)
        try:
            until(lambda: "cannot reach the Kafka brokers" in caplog.text, source.read)
            with pytest.raises(SourceError, match=f"cannot reach .*{broker.address}"):
                opened(url, broker_timeout=1)
            with pytest.raises(SourceError, match="cannot reach"):
                numbers(impatient)
        finally:
            broker.start()
        with closing(sink):
            sink.write(pl.DataFrame({"a": range(31, 40), "b": range(9)}))
        assert numbers(source, 9) == list(range(31, 40))
    assert "are back" in caplog.text


def test_the_group_sees_what_was_committed_but_does_not_decide_the_start(broker):
    topic = filled(broker, 40)
    with opened(broker.url(topic), group=topic) as source:
        numbers(source, 25)
        position = source.position()
        numbers(source)
        source.commit(json.loads(json.dumps(position)))
    with broker.admin() as admin:
        offsets = admin.list_group_offsets(topic)[topic]
    assert offsets[TopicPartition(topic, 0)].offset == 25
    assert len(read_all(broker.url(topic), group=topic)) == 40
