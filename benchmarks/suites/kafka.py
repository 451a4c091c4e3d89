"""Kafka.

Each contender connects to a real broker on loopback, reads a backlog from three partitions and
ends with 5 components; imports are not timed. The broker shares the machine's cores. JSON
numbers have six decimals, and producer batches are 64 KiB and not compressed. The hand-written
loops take 5,000 messages a call, pick the fields with `itemgetter` or `attrgetter` and give
`IncrementalPCA` 5,000 rows at a time. Protobuf messages also hold a string, and the loops parse
them with Google's library in C. The bare loop is kafka-python's `poll` and decodes nothing. Idle
CPU and memory are those of `stream-pca fit --follow --snapshots`, in a process of its own.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial
from itertools import cycle
from operator import attrgetter, itemgetter
from pathlib import Path

import confluent_kafka
import numpy as np
import orjson
import polars as pl
import psutil
from kafka import KafkaConsumer, TopicPartition
from sklearn.decomposition import IncrementalPCA

from benchmarks.timing import Figure, race
from scripts.broker import Broker
from stream_pca import StreamingPCA, subscribe
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.sink import TopicSink
from stream_pca_connectors.protocol import Batch
from tests.decoders import protos

PARTITIONS, BATCH, DISTINCT = 3, 5000, 2000
CASES = [
    ("json", 10, 300_000),
    ("json", 50, 100_000),
    ("json", 500, 16_000),
    ("float32", 50, 300_000),
    ("float32", 768, 20_000),
]
PROTOBUF_CASES = [
    ("Protobuf, 10 doubles", 10, ["double"], 300_000),
    ("Protobuf, 50 mixed fields", 50, ["double", "float", "int32", "optional double"], 100_000),
    ("Protobuf, 500 doubles", 500, ["double"], 16_000),
    ("Protobuf, a vector of 768 floats", 768, [], 20_000),
]


def messages(kind, width):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(DISTINCT, width)) * rng.uniform(1, 10, width)
    if kind != "json":
        return [row.tobytes() for row in rows.astype(kind)]
    names = field_names(width)
    return [json.dumps(dict(zip(names, r, strict=True))).encode() for r in rows.round(6).tolist()]


def field_names(width):
    return [f"sensor_{column}" for column in range(width)]


def kafka_python_batches(broker, topic, count):
    settings = {"auto_offset_reset": "earliest", "metrics_enabled": False}
    with KafkaConsumer(bootstrap_servers=broker.address, **settings) as consumer:
        consumer.assign([TopicPartition(topic, number) for number in range(PARTITIONS)])
        while count:
            for records in consumer.poll(1000, BATCH).values():
                count -= len(records)
                yield [record.value for record in records]


def confluent_batches(broker, topic, count):
    # By default librdkafka stops fetching for a second whenever its queue is full.
    settings = {"group.id": "bench", "enable.auto.commit": False, "fetch.queue.backoff.ms": 5}
    settings |= {"bootstrap.servers": broker.address, "fetch.wait.max.ms": 10}
    with closing(confluent_kafka.Consumer(settings)) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(topic, n, 0) for n in range(PARTITIONS)])
        while count:
            records = consumer.consume(min(BATCH, count), 1)
            count -= len(records)
            yield [record.value() for record in records]


def table_of(kind, width, loads):
    """From a list of messages to an array."""
    if kind != "json":
        return lambda values: np.frombuffer(b"".join(values), kind).reshape(-1, width)
    pick = itemgetter(*field_names(width))
    return lambda values: np.array([pick(loads(value)) for value in values])


def by_hand(batches, table):
    pca, waiting = IncrementalPCA(5), []

    def learn():
        pca.partial_fit(table(waiting))
        waiting.clear()

    for values in batches():
        waiting += values
        if len(waiting) >= BATCH:
            learn()
    if waiting:
        learn()


def bare(batches):
    for _ in batches():
        pass


def ours(url, count, width, **options):
    [basis] = subscribe(url, StreamingPCA(5), follow=False, **options)
    assert (basis.n_samples, len(basis.mean)) == (count, width)


def throughput(broker, kind, width, count):
    topic = broker.create_topic(PARTITIONS)
    broker.flood(topic, messages(kind, width), count // DISTINCT)
    plain = partial(kafka_python_batches, broker, topic, count)
    native = partial(confluent_batches, broker, topic, count)
    parser, fast_parser = ("`json`, ", "orjson, ") if kind == "json" else ("", "")
    peers = {
        f"kafka-python, {parser}`IncrementalPCA`": (
            partial(by_hand, plain, table_of(kind, width, json.loads)),
            2,
        ),
        "a bare `poll` loop": (partial(bare, plain), 0.75),
        f"confluent-kafka, {fast_parser}`IncrementalPCA`": (
            partial(by_hand, native, table_of(kind, width, orjson.loads)),
            1,
        ),
    }
    case = f"JSON, {width} fields" if kind == "json" else f"{kind} vectors of {width}"
    yield from compared(
        case, partial(ours, broker.url(topic), count, width, message_format=kind), peers
    )


def compared(case, run, peers):
    best = race({"ours": run, **{name: peer for name, (peer, _) in peers.items()}}, 3, 2.5)
    for name, (_, target) in peers.items():
        yield Figure(case, name, best[name] / best["ours"], target)


def protobuf(broker, case, width, kinds, count):
    """With no `kinds`, the numbers are one repeated field."""
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(DISTINCT, width)) * rng.uniform(1, 10, width)).tolist()
    fields = dict(zip(field_names(width), cycle(kinds))) or {"vector": "repeated float"}
    file = protos.file_of(protos.message("Row", site="string", **fields))
    row_type, pick = protos.class_of("Row", file), attrgetter(*fields)

    def message(row):
        cells = zip(fields.items(), row if kinds else [row], strict=True)
        typed = {name: round(cell) if kind == "int32" else cell for (name, kind), cell in cells}
        return row_type(site="north", **typed).SerializeToString()

    def table(values):
        return np.array([pick(row_type.FromString(value)) for value in values])

    topic = broker.create_topic(PARTITIONS)
    broker.flood(topic, map(message, rows), count // DISTINCT)
    clients = {"kafka-python": kafka_python_batches, "confluent-kafka": confluent_batches}
    peers = {
        f"{name}, protobuf, `IncrementalPCA`": (
            partial(by_hand, partial(batches, broker, topic, count), table),
            2,
        )
        for name, batches in clients.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        types = protos.saved(Path(folder), file)
        run = partial(ours, broker.url(topic), count, width, protobuf_descriptor=types)
        yield from compared(case, run, peers)


def writing(broker, keyed):
    topic, count = broker.create_topic(PARTITIONS), 50_000
    scores = pl.DataFrame(np.random.default_rng(0).normal(size=(count, 5)))
    keys = np.array([b"device-%d" % (n % 1000) if keyed else None for n in range(count)], object)
    origin = Batch(scores, None, "sensors, partition 0, offset {}".format, keys=keys)

    def sink():
        with TopicSink(broker.url(topic), KafkaOptions()) as opened:
            opened.write(scores, origin)

    def producer():
        with closing(broker.producer(batch_size=2**18)) as opened:
            for n, row in enumerate(scores.iter_rows(named=True)):
                opened.send(
                    topic, orjson.dumps(row), keys[n], [("source", origin.locate(n).encode())]
                )

    case = f"Writing 5 scores and a header, {'1,000 keys' if keyed else 'no key'}"
    yield from compared(case, sink, {"`KafkaProducer`, orjson": (producer, None)})


@contextmanager
def following(url, every):
    """A consumer's process, and a function that waits until it has saved so many rows."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "stream_pca", "fit", url, "-k", "5", "--follow"]
        command += ["--snapshots", folder, "--every", every]
        latest = Path(folder, "latest.json")

        def reach(rows):
            while not latest.exists() or json.loads(latest.read_text())["rows"] < rows:
                assert process.poll() is None
                time.sleep(0.05)

        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                yield psutil.Process(process.pid), reach
            finally:
                process.kill()


def footprint(broker):
    topic = broker.create_topic(PARTITIONS)
    broker.flood(topic, messages("json", 10), 10_000_000 // DISTINCT, batch_bytes=2**19)
    with following(broker.url(topic), "1000000") as (process, reach):
        reach(1_000_000)
        early = process.memory_info().rss
        reach(10_000_000)
        growth = 100 * (process.memory_info().rss / early - 1)
        yield Figure("Growth of memory by 10 million messages", "1 million", growth, 5, "%", True)
        time.sleep(1)
        yield Figure("An idle consumer", "one core", process.cpu_percent(10), 2, "%", True)


def figures():
    with Broker() as broker:
        for case in CASES:
            yield from throughput(broker, *case)
        for case in PROTOBUF_CASES:
            yield from protobuf(broker, *case)
        for keyed in (False, True):
            yield from writing(broker, keyed)
        yield from footprint(broker)
