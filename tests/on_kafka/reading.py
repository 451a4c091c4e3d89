"""Making messages, and reading them back through a source."""

import json
import time
from contextlib import closing
from dataclasses import replace

import numpy as np

from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.source import TopicSource
from stream_pca_connectors.selection import Selection
from stream_pca_connectors.sources import seek

PATIENCE = 120


def numbered(numbers):
    """Messages whose first column tells them apart."""
    return [json.dumps({"a": number, "b": number % 7}).encode() for number in numbers]


def objects(rows):
    return [json.dumps(dict(zip("abcd", row, strict=True))).encode() for row in rows.tolist()]


def filled(broker, count, partitions=1):
    topic = broker.create_topic(partitions)
    broker.produce(topic, numbered(range(count)))
    return topic


def opened(url, *, follow=False, ordered=False, grow=False, at=None, selection=None, **options):
    """A source for a `with` block, resumed `at` a position that has been through JSON."""
    urls, chosen = (
        [url] if isinstance(url, str) else url,
        replace(selection or Selection(), ordered=ordered, grow=grow),
    )
    source = TopicSource(urls, chosen, KafkaOptions(**options), follow=follow)
    try:
        if at is not None:
            seek(source, json.loads(json.dumps(at)))
    except BaseException:
        source.close()
        raise
    return closing(source)


def batches(source, count=None, limit=None):
    """The batches with rows: to the end, or until they hold `count` rows."""
    found, rows, deadline = [], 0, time.monotonic() + PATIENCE
    while count is None or rows < count:
        assert time.monotonic() < deadline, f"only {rows} rows came"
        batch = source.read(limit if count is None else min(limit or count, count - rows))
        if batch is None:
            break
        found += [batch] * (len(batch) > 0)
        rows += len(batch)
    return found


def values(source, count=None, limit=None):
    found = [batch.values for batch in batches(source, count, limit)]
    return np.concatenate(found) if found else np.empty((0, 1))


def numbers(source, count=None, limit=None):
    return values(source, count, limit)[:, 0].astype(int).tolist()


def read_all(url, **options):
    with opened(url, **options) as source:
        return numbers(source)


def until(condition, meanwhile=lambda: time.sleep(0.05)):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition was never met"
        meanwhile()
    return result


def everything(broker, topic):
    """Each partition's records, in order, by way of kafka-python's own consumer."""
    from kafka import KafkaConsumer, TopicPartition

    with KafkaConsumer(bootstrap_servers=broker.address, auto_offset_reset="earliest") as consumer:
        partitions = [TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)]
        consumer.assign(partitions)
        ends, records = consumer.end_offsets(partitions), []
        until(
            lambda: all(consumer.position(each) >= ends[each] for each in partitions),
            lambda: [records.extend(some) for some in consumer.poll(200, 10**5).values()],
        )
        return records


def consumed(broker, topic, count):
    """The first records of partition 0, by way of kafka-python's own consumer."""
    from kafka import KafkaConsumer, TopicPartition

    with KafkaConsumer(bootstrap_servers=broker.address, auto_offset_reset="earliest") as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        records = []
        until(
            lambda: len(records) >= count,
            lambda: records.extend(*consumer.poll(200).values() or [[]]),
        )
        return records
