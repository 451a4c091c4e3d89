"""Kafka.

Each contender connects to a real broker on loopback, reads a backlog from three partitions and
ends with 5 components; imports are not timed. The broker shares the machine's cores. JSON
numbers have six decimals, and producer batches are 64 KiB and not compressed. The hand-written
loops take 5,000 messages a call, pick the fields with `itemgetter` and give `IncrementalPCA`
5,000 rows at a time. The bare loop is kafka-python's `poll` and decodes nothing. Idle CPU and
memory are those of `stream-pca fit --follow --snapshots`, in a process of its own.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial
from operator import itemgetter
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

PARTITIONS, BATCH, DISTINCT = 3, 5000, 2000
CASES = [
    ("json", 10, 300_000),
    ("json", 50, 100_000),
    ("json", 500, 16_000),
    ("float32", 50, 300_000),
    ("float32", 768, 20_000),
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


def by_hand(batches, loads, kind, width):
    pca, pick, waiting = IncrementalPCA(5), itemgetter(*field_names(width)), []

    def learn():
        if kind == "json":
            pca.partial_fit(np.array([pick(loads(value)) for value in waiting]))
        else:
            pca.partial_fit(np.frombuffer(b"".join(waiting), kind).reshape(-1, width))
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


def ours(url, kind, count):
    [basis] = subscribe(url, StreamingPCA(5), follow=False, message_format=kind)
    assert basis.n_samples == count


def throughput(broker, kind, width, count):
    topic = broker.create_topic(PARTITIONS)
    broker.flood(topic, messages(kind, width), count // DISTINCT)
    plain = partial(kafka_python_batches, broker, topic, count)
    native = partial(confluent_batches, broker, topic, count)
    parser, fast_parser = ("`json`, ", "orjson, ") if kind == "json" else ("", "")
    peers = {
        f"kafka-python, {parser}`IncrementalPCA`": (
            partial(by_hand, plain, json.loads, kind, width),
            2,
        ),
        "a bare `poll` loop": (partial(bare, plain), 0.75),
        f"confluent-kafka, {fast_parser}`IncrementalPCA`": (
            partial(by_hand, native, orjson.loads, kind, width),
            1,
        ),
    }
    contenders = {name: run for name, (run, _) in peers.items()}
    best = race({"ours": partial(ours, broker.url(topic), kind, count), **contenders}, 3, 2.5)
    case = f"JSON, {width} fields" if kind == "json" else f"{kind} vectors of {width}"
    for name, (_, target) in peers.items():
        yield Figure(case, name, best[name] / best["ours"], target)


def writing(broker):
    topic = broker.create_topic()
    scores = pl.DataFrame(np.random.default_rng(0).normal(size=(50_000, 5)))

    def sink():
        with closing(TopicSink(broker.url(topic), KafkaOptions())) as opened:
            opened.write(scores)

    def producer():
        with closing(broker.producer(batch_size=2**18)) as opened:
            for row in scores.iter_rows(named=True):
                opened.send(topic, orjson.dumps(row))

    best = race({"ours": sink, "peer": producer}, 3, 2.5)
    yield Figure("Writing 5 scores a row", "`KafkaProducer`, orjson", best["peer"] / best["ours"])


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
        yield from writing(broker)
        yield from footprint(broker)
