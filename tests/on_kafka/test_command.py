"""The command and `subscribe`, from a topic to a result."""

import json
import signal
import time

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose

from scripts.soak import Soak
from stream_pca import StreamingPCA, load, subscribe
from tests.on_kafka.reading import consumed, objects
from tests.reference import make_rows
from tests.service.programs import assert_batch_pca, latest_rows, running, variances, wait_for

ROWS = make_rows(0, 900, 4)
TIMES = 1.7e9 + np.arange(900.0)


@pytest.fixture(scope="module")
def url(broker):
    topic = broker.create_topic(3)
    broker.produce(topic, objects(ROWS), times=TIMES)
    return broker.url(topic)


def test_a_topic_gives_batch_pca_despite_bad_messages(broker, cli):
    topic = broker.create_topic(3)
    bad = [b'{"test": 1}', b"hello", b'{"a": 1e200, "b": 1, "c": 1, "d": 1}', b'{"a": Infinity}']
    broker.produce(topic, bad[:3] + objects(ROWS) + bad[3:])
    outcome = cli("fit", broker.url(topic), "--json")
    assert_batch_pca(outcome.json, ROWS)
    assert "set aside" in outcome.err


@pytest.mark.parametrize("window", ["100", "99.5s"])
def test_a_window_holds_the_last_rows_of_all_partitions(url, cli, window):
    result = cli("fit", url, "--window", window, "--json").json
    assert_allclose(result["explained_variance"], variances(ROWS[-100:]), rtol=1e-9)


@pytest.mark.parametrize("half_life", [50, "50s"])
def test_a_half_life_survives_a_resume(url, tmp_path, half_life):
    def bases():
        pca = StreamingPCA(half_life=half_life)
        return subscribe(url, pca, every=250, snapshots=tmp_path, follow=False)

    interrupted = bases()
    next(interrupted)
    interrupted.close()
    *_, basis = bases()
    expected = variances(ROWS, aweights=0.5 ** (np.arange(900)[::-1] / 50))
    assert_allclose(basis.explained_variance, expected, rtol=1e-9)


def test_a_new_field_joins_only_where_gaps_are_filled(broker, cli):
    topic = broker.create_topic()
    early = [json.dumps({"a": a, "b": b, "c": c}).encode() for a, b, c, _ in ROWS[:300].tolist()]
    broker.produce(topic, early + objects(ROWS[300:]))
    outcome = cli("fit", broker.url(topic), "--json")
    assert_batch_pca(outcome.json, ROWS[:, :3])
    assert outcome.err.count("not being learned") == 1
    filled = ROWS.copy()
    filled[:300, 3] = 0
    assert_batch_pca(cli("fit", broker.url(topic), "--missing", "zero", "--json").json, filled)


def test_consumers_of_some_partitions_each_are_merged(url, cli):
    for folder, partitions in [("x", "0"), ("y", "1,2"), ("z", "2")]:
        cli("fit", url, "--partitions", partitions, "--snapshots", folder)
    cli("merge", "x", "y", "-o", "all.npz")
    assert_batch_pca(cli("show", "all.npz", "--json").json, ROWS)
    assert "overlap" in cli("merge", "all.npz", "z", "-o", "twice.npz", status=1).err
    assert_batch_pca(cli("fit", url, "--from", "all.npz", "--json").json, ROWS)


def test_scores_go_from_topic_to_topic_with_what_was_left_out(broker, url, cli):
    cli("fit", url, "-k", 2, "-o", "model.npz")
    source, target = broker.create_topic(), broker.create_topic()
    named = [b'{"name": "n%d", ' % i + message[1:] for i, message in enumerate(objects(ROWS[:50]))]
    broker.produce(source, named)
    cli("transform", "model.npz", broker.url(source), "-o", broker.url(target))
    written = [list(json.loads(each.value).values()) for each in consumed(broker, target, 50)]
    assert [row[0] for row in written] == [f"n{i}" for i in range(50)]
    assert_allclose([row[1:] for row in written], load("model.npz").transform(ROWS[:50]))


def test_following_publishes_each_result_and_ends_on_a_signal(broker, tmp_path):
    topic, results = broker.create_topic(2), broker.create_topic()
    flags = ["--follow", "--snapshots", tmp_path, "--every", 450, "--json"]
    with running("fit", broker.url(topic), *flags, "--publish", broker.url(results)) as process:
        broker.produce(topic, objects(ROWS))
        wait_for(lambda: latest_rows(tmp_path) == 900, process)
        process.send_signal(signal.SIGTERM)
        assert_batch_pca(json.loads(process.communicate()[0]), ROWS)
    record = consumed(broker, results, 2)[1]
    assert record.key == topic.encode()
    assert_batch_pca(json.loads(record.value), ROWS)


@pytest.mark.slow
def test_100_random_kills(broker, tmp_path):
    soak = Soak(broker, tmp_path)
    for _ in range(100):
        soak.live_and_die()
    assert soak.check()[0] == 100_000


@pytest.mark.slow
def test_broker_restarts_gentle_and_not(broker, tmp_path):
    soak = Soak(broker, tmp_path)
    for _ in range(2):
        soak.live_and_die(restart_broker=True)
    assert soak.check()[0] == 4000


@pytest.mark.slow
def test_memory_is_flat_over_10_million_messages_and_idling_is_free(broker, tmp_path):
    topic = broker.create_topic(3)
    broker.flood(topic, objects(make_rows(1, 10_000, 4).round(2)), 1000, batch_bytes=2**19)
    flags = ["--follow", "--snapshots", tmp_path, "--every", 1_000_000]
    with running("fit", broker.url(topic), *flags) as process:
        watched, sizes = psutil.Process(process.pid), []
        for millions in range(1, 11):
            wait_for(lambda rows=millions * 10**6: latest_rows(tmp_path) >= rows, process)
            sizes.append(watched.memory_info().rss)
        before = sum(watched.cpu_times())
        time.sleep(10)  # the span that is measured, not a wait for anything
        assert sum(watched.cpu_times()) - before < 0.5
    with broker.admin() as admin:
        admin.delete_topics([topic])
    assert max(sizes) - max(sizes[:3]) < 20 * 2**20
