import json
import pickle
import time
from contextlib import closing
from datetime import timedelta

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stream_pca import StreamingPCA
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.selection import Selection
from stream_pca_connectors.sources import join, overlap
from tests.decoders.registry import READING, avro, serve_registry
from tests.on_kafka.reading import (
    batches,
    filled,
    numbered,
    numbers,
    opened,
    read_all,
    until,
    values,
)

X = np.arange(200.0).reshape(100, 2)
ENCODINGS = {
    "json arrays": ({}, [json.dumps(row).encode() for row in X.tolist()]),
    "json tables": ({}, [json.dumps(rows).encode() for rows in X.reshape(10, 10, 2).tolist()]),
    "csv": ({"message_format": "csv"}, [b"%g,%g" % tuple(row) for row in X]),
    "float32": ({"message_format": "float32"}, list(map(bytes, X.astype("<f4")))),
    "float64": (
        {"message_format": "float64", "vector_length": 2},
        list(map(bytes, X.reshape(5, -1))),
    ),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_message_formats(broker, name):
    options, messages = ENCODINGS[name]
    topic = broker.create_topic()
    broker.produce(topic, messages)
    with opened(broker.url(topic), **options) as source:
        assert_array_equal(values(source), X)


def test_avro_waits_out_a_registry_that_is_down(broker, caplog):
    topic = broker.create_topic()
    broker.produce(topic, [avro(READING, {"a": a, "b": b}, 7) for a, b in X])
    with (
        serve_registry({"/schemas/ids/7": {"schema": json.dumps(READING)}}) as registry,
        opened(broker.url(topic), schema_registry=registry.url) as source,
    ):
        registry.down = True
        until(lambda: "schema registry" in caplog.text, source.read)
        registry.down = False
        assert_array_equal(values(source), X)
        assert source.status().set_aside == 0


def test_records_of_every_size_with_keys_and_headers(broker):
    topic = broker.create_topic()
    sizes = [0, 30, 45, 100, 8100, 8200, 900_000, 5, 900_000, 900_000, 900_000]
    times = [1_700_000_000_000 + (-1) ** i * 10**i for i in range(len(sizes))]
    with closing(broker.producer(batch_size=2**20, linger_ms=50)) as producer:
        for i, size in enumerate(sizes):
            value = json.dumps({"a": i, "text": "x" * (size + 1)}).encode()
            key = b"k" * 20 * i if i % 3 else None
            producer.send(topic, value, key, [("h", b"v")] * i, timestamp_ms=times[i])
    with opened(broker.url(topic)) as source:
        found = batches(source)
    assert np.concatenate([batch.values[:, 0] for batch in found]).tolist() == list(range(11))
    assert np.concatenate([batch.times for batch in found]).tolist() == [t / 1000 for t in times]
    assert found[0].locate(1) == f"{topic}, partition 0, offset 1"


def test_many_partitions_with_batches_larger_than_their_share_of_a_fetch(broker, monkeypatch):
    monkeypatch.setattr("stream_pca_connectors.kafka.fetching.FETCH_BYTES", 2**16)
    topic = broker.create_topic(12)
    broker.flood(topic, numbered(range(4000)), 24, batch_bytes=2**18)
    for ordered in (False, True):
        assert sorted(read_all(broker.url(topic), ordered=ordered)) == sorted([*range(4000)] * 24)


def test_the_brokers_timestamps_replace_the_producers(broker):
    topic = broker.create_topic(configs={"message.timestamp.type": "LogAppendTime"})
    began = time.time()
    broker.produce(topic, numbered(range(3)), times=[1, 2, 3])
    with opened(broker.url(topic)) as source:
        assert min(batches(source)[0].times) > began - 1


def test_several_topics_and_chosen_partitions(broker):
    one, other = filled(broker, 12, partitions=4), filled(broker, 3)
    both = sorted([*range(12), *range(3)])
    assert sorted(read_all([broker.url(one), broker.url(other), broker.url(one)])) == both
    assert sorted(read_all(broker.url(f"{one},{other}"))) == both
    assert sorted(read_all(broker.url(one), partitions=("0", "2-3"))) == [
        n for n in range(12) if n % 4 != 1
    ]
    with pytest.raises(SourceError, match="has no partition 4"):
        opened(broker.url(one), partitions=("4",))


def test_a_missing_topic_is_named_and_not_created(broker, monkeypatch):
    monkeypatch.setattr("stream_pca_connectors.kafka.assignment.MOST_MISSES", 1)
    with pytest.raises(SourceError, match='no topic "absent"'):
        opened(broker.url("absent"))
    with broker.admin() as admin:
        assert "absent" not in admin.list_topics()


def test_start_positions(broker):
    topic = broker.create_topic(2)
    url = broker.url(topic)
    broker.produce(topic, numbered(range(6)), times=[1.7e9 + 60 * i for i in range(6)])
    assert sorted(read_all(url, start="2023-11-14T23:16:00+01:00")) == [3, 4, 5]
    assert read_all(url, start="1h") == read_all(url, start="latest") == []
    with opened(url, start="latest") as source:
        position = source.position()
    broker.produce(topic, numbered([6, 7]))
    assert sorted(read_all(url, start="latest", at=position)) == [6, 7]


def test_start_takes_any_duration_that_a_half_life_does(broker, cli):
    topic, minutes = broker.create_topic(), [20_000, 5000, 100, 80, 40, 20]
    broker.produce(topic, numbered(minutes), times=[time.time() - 60 * age for age in minutes])
    url = broker.url(topic)
    hour_and_a_half = ["1h30m", "1h 30m", "1.5H", "90 minutes", "5400s", "5400000ms", ".0625d"]
    for age in [*hour_and_a_half, "1 hr 30 min", "2 days", "1w", "1w7d", "30m"]:
        reach = StreamingPCA(half_life=age).options.half_life / timedelta(minutes=1)
        assert read_all(url, start=age) == [each for each in minutes if each < reach]
    assert cli("fit", url, "--start", "1h30m", "--columns", "a,b", "--json").json["rows"] == 3


def test_without_follow_the_end_is_the_one_at_the_start(broker):
    topic = filled(broker, 30)
    with opened(broker.url(topic)) as source:
        assert (source.status().done, source.status().lag) == (0, 30)
        broker.produce(topic, numbered(range(30, 40)))
        assert numbers(source) == list(range(30))
        assert (source.status().done, source.status().lag) == (1, 0)


@pytest.mark.parametrize("ordered", [False, True])
def test_resuming_from_any_position_reads_each_row_once(broker, ordered):
    url, seen, position = broker.url(filled(broker, 500, partitions=3)), [], None
    for count in (1, 7, 160, 1, 300, None):
        with opened(url, at=position, ordered=ordered) as source:
            seen += numbers(source, count, limit=50)
            position = source.position()
    assert sorted(seen) == list(range(500))


def test_a_limit_keeps_messages_whole(broker):
    topic = broker.create_topic()
    broker.produce(topic, [json.dumps([[1, 2]] * rows).encode() for rows in (2, 2, 2, 9, 1)])
    with opened(broker.url(topic)) as source:
        assert [len(batch) for batch in batches(source, limit=5)] == [4, 2, 9, 1]


def test_a_backlog_is_merged_by_timestamp(broker, monkeypatch):
    monkeypatch.setattr("stream_pca_connectors.kafka.fetching.FETCH_BYTES", 2**16)
    topic = broker.create_topic(4)  # the last stays empty, and must not hold up the others
    homes = np.random.default_rng(0).choice(3, 12_000, p=[0.7, 0.29, 0.01])
    for partition in range(3):
        own = np.flatnonzero(homes == partition).tolist()
        broker.produce(
            topic, numbered(own), partition, times=[1.75e9 if n == 50 else 1.7e9 + n for n in own]
        )
    with opened(broker.url(topic), ordered=True, follow=True) as source:
        found = numbers(source, 12_000)
    found.remove(50)  # whose absurd timestamp must not hold its partition back
    assert found == [n for n in range(12_000) if n != 50]


def test_a_time_column_replaces_the_timestamps(broker):
    with opened(broker.url(filled(broker, 3)), selection=Selection(time_column="a")) as source:
        assert batches(source)[0].times.tolist() == [0, 1, 2]


def test_new_fields_join_and_outlive_a_resume(broker):
    topic = filled(broker, 30)
    with opened(broker.url(topic), follow=True, grow=True) as source:
        assert batches(source, 30)[0].columns == ("a", "b")
        broker.produce(topic, [b'{"c": 1, "a": 2}'])
        assert batches(source, 1)[0].columns == ("a", "b", "c")
        position = source.position()
    broker.produce(topic, [b'{"c": 3}'])
    with opened(broker.url(topic), grow=True, at=position) as source:
        assert_array_equal(values(source), [[np.nan, np.nan, 3]])


def test_resuming_in_other_data_is_refused(broker):
    topic, other = filled(broker, 6, partitions=2), filled(broker, 6)
    with opened(broker.url(topic)) as source:
        position = source.position()
    for url, at, options, cause in [
        (other, position, {}, "is of topic"),
        (topic, position, {"partitions": ("0",)}, "same --partitions"),
        (topic, position, {"message_format": "csv"}, "--message-format"),
        (topic, position | {"cluster": "x"}, {}, "another Kafka cluster"),
        (topic, {"kind": "files"}, {}, 'not "kafka"'),
    ]:
        with pytest.raises(SourceError, match=cause):
            opened(broker.url(url), at=at, **options)


def test_split_parts_are_the_topic_as_it_was_with_the_same_columns(broker):
    topic = filled(broker, 90, partitions=3)
    broker.produce(topic, [b'{"b": 0, "a": 90}'] * 30, partition=2)
    with opened(broker.url(topic)) as source:
        openers = pickle.loads(pickle.dumps(source.split()))
    broker.produce(topic, numbered([99] * 3))
    seen = []
    for opener in openers:
        with closing(opener()) as part:
            seen += numbers(part)
    assert (len(openers), sorted(seen)) == (3, [*range(90), *[90] * 30])


def test_positions_join_unless_they_overlap(broker):
    topic = filled(broker, 90, partitions=3)

    def position(*partitions, count=None):
        with opened(broker.url(topic), partitions=partitions) as source:
            return numbers(source, count), source.position()

    (seen, first), (rest, second), (_, third) = position("0", count=10), position("1-2"), position()
    assert overlap([first], [second]) is None
    assert overlap([first, second], [third]) == f"offsets 0 to 9 of {topic}, partition 0"
    joined = join([first, second])
    assert overlap([joined], [second])
    assert sorted(seen + rest + read_all(broker.url(topic), at=joined)) == list(range(90))
    assert join([first, {"kind": "files"}]) is None
