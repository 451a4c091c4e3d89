"""Three nodes, of which some die, freeze or fall behind."""

import json
import signal
import uuid
from contextlib import closing, contextmanager

import numpy as np
import polars as pl
import pytest
from kafka.errors import KafkaError
from numpy.testing import assert_allclose

from scripts.broker import Broker, unavailable
from stream_pca import load
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.sink import TopicSink
from stream_pca_connectors.protocol import Batch, SourceError
from tests.on_kafka.reading import (
    consumed,
    everything,
    numbered,
    numbers,
    objects,
    opened,
    read_all,
    until,
)
from tests.reference import make_rows
from tests.service.programs import assert_batch_pca, latest_rows, running, wait_for

pytestmark = pytest.mark.slow
PREFERRED = 0


@pytest.fixture(scope="module")
def cluster():
    if reason := unavailable():
        pytest.skip(reason)
    with Broker(nodes=3) as started:
        yield started


@pytest.fixture(autouse=True)
def all_up(cluster):
    cluster.start()


def placed(cluster, *replicas, configs=None):
    """A topic with these replicas for each partition, of which the first leads."""
    name = f"topic-{uuid.uuid4().hex[:8]}"
    shape = {"assignments": dict(enumerate(replicas)), "configs": configs or {}}
    with cluster.admin() as admin:
        admin.create_topics({name: shape}, wait_for_metadata=True)
    return name


def lead_again(cluster, *topics):
    """Hand each partition back to its first replica, once that has caught up."""

    def all_back():
        with cluster.admin() as admin:
            admin.elect_leaders(PREFERRED, list(topics), raise_errors=False)
            found = [p for topic in admin.describe_topics(topics) for p in topic["partitions"]]
        return all(each["leader_id"] == each["replica_nodes"][0] for each in found)

    until(all_back)


def committed(cluster, group):
    try:
        with cluster.admin() as admin:
            return sum(each.offset for each in admin.list_group_offsets(group)[group].values())
    except KafkaError:
        return None


def test_a_node_that_leads_and_coordinates_is_killed_and_returns(cluster, cli, tmp_path):
    rows, models = make_rows(0, 9000, 4), tmp_path / "models"
    parts = [objects(rows[start : start + 1000]) for start in range(0, 9000, 1000)]
    topic = placed(cluster, [0, 1, 2], [1, 2, 0], [2, 0, 1])
    cluster.produce(topic, parts[0])
    cli("fit", cluster.url(topic), "-o", "model.npz", "--snapshots", "first", "--group", topic)
    with cluster.admin() as admin:
        victim = admin.describe_topics(["__consumer_offsets"])[0]["partitions"][0]["leader_id"]
    replicas = [(victim + step) % 3 for step in range(3)]
    results, scores = placed(cluster, replicas), placed(cluster, replicas)
    brokers = ",".join(cluster.nodes[number].address for number in replicas)
    url, flags = f"kafka://{brokers}/{topic}", ["--snapshots", models, "--every", 500, "--json"]
    flags += ["--group", topic, "--publish", f"kafka://{brokers}/{results}", "--follow"]
    scoring = [tmp_path / "model.npz", url, "-o", f"kafka://{brokers}/{scores}", "--follow"]
    with running("fit", url, *flags) as fit, running("transform", *scoring) as transform:
        wait_for(lambda: latest_rows(models) == 1000, fit)
        consumed(cluster, scores, 1000)
        cluster.produce(topic, parts[1])
        cluster.nodes[victim].stop()
        assert_batch_pca(cli("fit", url, "--json").json, rows[:2000])
        cluster.produce(topic, parts[2] + parts[3])
        wait_for(lambda: committed(cluster, topic) == 4000, fit)
        cluster.start()
        cluster.produce(topic, parts[4] + parts[5])
        lead_again(cluster, topic, results, scores, "__consumer_offsets")
        cluster.produce(topic, parts[6] + parts[7] + parts[8])
        wait_for(lambda: latest_rows(models) == 9000, fit)
        consumed(cluster, scores, 9000)
        for process in (fit, transform):
            process.send_signal(signal.SIGTERM)
        (result, said), (_, also_said) = fit.communicate(), transform.communicate()
    assert (fit.returncode, transform.returncode) == (0, 0), said + also_said
    assert "Traceback" not in said + also_said
    assert_batch_pca(json.loads(result), rows)
    assert committed(cluster, topic) == 9000
    published = [json.loads(record.value) for record in consumed(cluster, results, 18)]
    assert [each["rows"] for each in published] == list(range(500, 9001, 500))
    assert_batch_pca(published[-1], rows)
    written = [json.loads(record.value)["pc1"] for record in consumed(cluster, scores, 9000)]
    assert len(read_all(cluster.url(scores))) == 9000
    expected = load(tmp_path / "model.npz").transform(rows)[:, 0]
    assert_allclose(sorted(written), sorted(expected), atol=1e-9)


@contextmanager
def frozen(node):
    """Like a lost machine, it neither answers nor refuses."""
    node.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        node.process.send_signal(signal.SIGCONT)


def test_the_first_address_and_leader_falls_silent(cluster):
    topic = placed(cluster, [0, 1, 2])
    url, options = cluster.url(topic), KafkaOptions(broker_timeout=60)
    with closing(TopicSink(url, options)) as sink, opened(url, follow=True) as source:
        sink.write(pl.DataFrame({"a": range(30)}))
        assert numbers(source, 30) == list(range(30))
        with frozen(cluster.nodes[0]):
            sink.write(pl.DataFrame({"a": range(30, 60)}))
            assert numbers(source, 30) == list(range(30, 60))
            assert read_all(url, broker_timeout=10) == list(range(60))
        lead_again(cluster, topic)
        sink.write(pl.DataFrame({"a": range(60, 90)}))
        assert numbers(source, 30) == list(range(60, 90))
    assert read_all(url) == list(range(90))


def test_keyed_rows_reach_several_leaders_once_while_one_of_them_dies(cluster):
    topic = placed(cluster, [0, 1, 2], [1, 2, 0], [2, 0, 1])
    keys = np.array([b"%d" % (n % 20) for n in range(300)], object)
    with TopicSink(cluster.url(topic), KafkaOptions(broker_timeout=60)) as sink:
        for start in (0, 300):
            sink.write(pl.DataFrame({"a": range(start, start + 300)}), Batch(keys, None, keys=keys))
            cluster.nodes[1].stop(gently=True)
    written = [(r.key, json.loads(r.value)["a"], r.partition) for r in everything(cluster, topic)]
    for key in range(20):
        assert [a for k, a, _ in written if k == b"%d" % key] == list(range(key, 600, 20))
    assert {partition for _, _, partition in written} == {0, 1, 2}


def test_an_unclean_election_is_noticed_while_following_and_on_a_resume(cluster):
    configs = {"unclean.leader.election.enable": "true", "min.insync.replicas": "1"}
    topic = placed(cluster, [1, 2], configs=configs)
    url, (_, leader, laggard) = cluster.url(topic), cluster.nodes
    cluster.produce(topic, numbered(range(30)))
    with opened(url, follow=True) as source, opened(url, follow=True) as early:
        laggard.stop(gently=True)
        cluster.produce(topic, numbered(range(30, 50)))
        assert numbers(source, 50) == list(range(50))
        numbers(early, 25)
        position, before_the_loss = source.position(), early.position()
        leader.stop()
        laggard.launch()
        with closing(cluster.producer(max_block_ms=120_000)) as producer:
            for value in numbered(range(100, 140)):
                producer.send(topic, value)
        with pytest.raises(SourceError, match="lost the 20 records from offset 30"):
            numbers(source, 1)
    with pytest.raises(SourceError, match="lost the 20 records from offset 30"):
        read_all(url, at=position)
    with opened(url, at=position, follow=True, accept_data_loss=True) as source:
        assert numbers(source, 40) == list(range(100, 140))
    assert read_all(url, at=position, accept_data_loss=True) == list(range(100, 140))
    assert read_all(url, at=before_the_loss) == [*range(25, 30), *range(100, 140)]
