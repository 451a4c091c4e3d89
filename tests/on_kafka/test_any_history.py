"""Whatever happens to a topic and to its reader, each row is learned once and is written out."""

import json
import random
import shutil
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from kafka import TopicPartition
from numpy.testing import assert_allclose

from stream_pca import StreamingPCA, load, subscribe
from stream_pca.stored import load_model
from stream_pca_connectors.kafka.positions import next_offsets
from stream_pca_connectors.protocol import SourceError
from tests.on_kafka.reading import everything, filled, objects, until
from tests.reference import make_rows
from tests.service.programs import running, variances, wait_for

partitions = st.integers(0, 11)


class History(RuleBasedStateMachine):
    def __init__(self, broker, producer, admin):
        super().__init__()
        self.broker, self.producer, self.admin = broker, producer, admin
        self.topic, self.folder = broker.create_topic(2), Path(tempfile.mkdtemp(), "snapshots")
        self.logs, self.firsts = [[], []], [0, 0]
        """For each partition, the rows at each offset; and the first that is still there."""
        self.produce(0, 30, odd=False)
        self.run_to_the_end()

    def bases(self, **options):
        url, options = self.broker.url(self.topic), {"follow": False, "every": 25, **options}
        return closing(subscribe(url, StreamingPCA(), snapshots=self.folder, **options))

    def unread_but_deleted(self):
        """(partition, offset) of each record that retention took before the saved position."""
        if not self.folder.exists():
            return []
        saved = next_offsets(load_model(self.folder)[1].position)
        spans = (range(saved.get((self.topic, n), 0), end) for n, end in enumerate(self.firsts))
        return [(partition, offset) for partition, span in enumerate(spans) for offset in span]

    @rule(partition=partitions, count=st.sampled_from([1, 7, 80]), odd=st.booleans())
    def produce(self, partition, count, odd):
        """`odd` adds a tombstone, a bad message, and a message of three rows."""
        partition, rows = (
            partition % len(self.logs),
            make_rows(sum(map(len, self.logs)), count + 3, 4),
        )
        *single, a, b, c = objects(rows)
        messages = [(value, [row]) for value, row in zip(single, rows[:count], strict=True)]
        messages += [(None, []), (b"{", []), (b"\n".join([a, b, c]), list(rows[count:]))] * odd
        sent = [self.producer.send(self.topic, m, b"key", partition=partition) for m, _ in messages]
        self.logs[partition] += [held for _, held in messages]
        assert sent[-1].get(60).offset == len(self.logs[partition]) - 1

    @precondition(lambda self: len(self.logs) < 4)
    @rule()
    def add_a_partition(self):
        self.logs.append([])
        self.firsts.append(0)
        self.admin.create_partitions({self.topic: len(self.logs)})
        until(lambda: len(self.producer.partitions_for(self.topic)) == len(self.logs))
        self.produce(-1, 1, odd=False)

    @rule(partition=partitions, share=st.sampled_from([0.3, 1]))
    def retention(self, partition, share):
        partition %= len(self.logs)
        self.firsts[partition] = max(self.firsts[partition], int(share * len(self.logs[partition])))
        self.admin.delete_records({TopicPartition(self.topic, partition): self.firsts[partition]})

    @precondition(lambda self: not self.unread_but_deleted())
    @rule(ticks=st.integers(1, 3))
    def run_and_be_killed(self, ticks):
        """A kill leaves the folder as it was at some moment, whatever the run did after that."""
        left = self.folder.with_name("left")
        with self.bases() as bases:
            for _ in zip(range(ticks), bases, strict=False):
                pass
            shutil.copytree(self.folder, left)
            next(bases, None)
        shutil.rmtree(self.folder)
        left.rename(self.folder)

    @rule()
    def run_to_the_end(self):
        if lost := self.unread_but_deleted():
            with pytest.raises(SourceError, match="deleted by retention"), self.bases() as bases:
                next(bases)
            for partition, offset in lost:
                self.logs[partition][offset] = []
        with self.bases(accept_data_loss=bool(lost)) as bases:
            *_, basis = bases
        rows = [row for log in self.logs for held in log for row in held]
        assert basis.n_samples == len(rows)
        assert_allclose(basis.explained_variance, variances(rows), rtol=1e-9)

    def teardown(self):
        self.run_to_the_end()
        shutil.rmtree(self.folder.parent)


@pytest.mark.slow
def test_any_history_equals_one_pass_or_is_refused(broker):
    with closing(broker.producer(metadata_max_age_ms=200)) as producer, broker.admin() as admin:
        run_state_machine_as_test(
            lambda: History(broker, producer, admin),
            settings=settings(max_examples=12, stateful_step_count=14),
        )


@pytest.mark.slow
@pytest.mark.parametrize("command", ["transform", "fit"])
def test_kills_neither_lose_nor_repeat_a_score(broker, cli, tmp_path, command):
    source, target, chance = broker.create_topic(3), broker.create_topic(4), random.Random(0)
    rows, snapshots = make_rows(0, 12_000, 4), tmp_path / "snapshots"
    StreamingPCA(2).fit(rows, columns=list("abcd")).save(tmp_path / "model.npz")
    if command == "transform":
        call = ["transform", tmp_path / "model.npz", broker.url(source), "-o", broker.url(target)]
    else:
        call = ["fit", broker.url(source), "-k", 2, "--scores", broker.url(target)]
    call += ["--snapshots", snapshots, "--every", 700]
    values = [b'{"name": "n%d", ' % n + value[1:] for n, value in enumerate(objects(rows))]

    for start in range(0, len(rows), 2000):
        keys = [b"pump-%d" % (n % 9) for n in range(start, start + 2000)]
        broker.produce(source, values[start : start + 2000], keys=keys)
        newest = max(snapshots.glob("*.npz"), default=None)
        with running(*call, "--follow") as process:
            wait_for(lambda old=newest: max(snapshots.glob("*.npz"), default=None) != old, process)
            if not start:  # this kill comes when 600 rows are written that no snapshot knows of
                wait_for(lambda: len(everything(broker, target)) == 2000, process)
            time.sleep(chance.choice([0, 0.01, 0.1, 0.5]))
    cli(*call)

    inputs = {
        f"{source}, partition {r.partition}, offset {r.offset}": r
        for r in everything(broker, source)
    }
    outputs, firsts = everything(broker, target), {}
    for record in outputs:
        [(_, place)] = record.headers
        firsts.setdefault(place.decode(), record)
        assert record.key == inputs[place.decode()].key
        assert json.loads(record.value)["name"] == json.loads(inputs[place.decode()].value)["name"]
    assert firsts.keys() == inputs.keys()
    assert len(outputs) == len(inputs)
    last = {}
    for place, record in firsts.items():
        stream = record.key, inputs[place].partition
        assert last.get(stream, -1) < inputs[place].offset
        last[stream] = inputs[place].offset
    if command == "fit":
        assert_allclose(load(snapshots).explained_variance_, variances(rows)[:2], rtol=1e-9)
    else:
        found = {
            row["name"]: [row["pc1"], row["pc2"]] for row in (json.loads(r.value) for r in outputs)
        }
        expected = load(tmp_path / "model.npz").transform(rows)
        assert_allclose([found[f"n{n}"] for n in range(len(rows))], expected, atol=1e-9)


def test_with_no_snapshot_only_new_rows_are_added_to_a_topic(broker, cli):
    source, target = broker.url(topic := filled(broker, 30)), broker.url(broker.create_topic())
    cli("fit", source, "-o", "model.npz")
    call = ["transform", "model.npz", source, "-o", target]
    cli(*call)
    for start in ("earliest", "2h"):
        assert "already holds rows" in cli(*call, "--follow", "--start", start, status=1).err
    with closing(broker.producer(transactional_id=topic)) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(topic, b'{"a": 1, "b": 1}').get()
        cli(*call, "--snapshots", "s", "--start", "latest")
        producer.abort_transaction()
