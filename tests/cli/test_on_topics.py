"""The command and `subscribe` against the real broker."""

import json
import time
from pathlib import Path

import numpy as np
import pytest

from stream_pca import StreamingPCA, load, subscribe
from tests.on_kafka.reading import consumed, everything
from tests.service.programs import assert_batch_pca, variances


def messages(rows):
    return [json.dumps(dict(zip("abcd", row, strict=False))).encode() for row in rows.tolist()]


@pytest.fixture
def topic(broker, rows):
    """The rows in turn over three partitions, a second apart."""
    name = broker.create_topic(3)
    broker.produce(
        name, messages(rows), times=(int(time.time()) - 1000 + np.arange(len(rows))).tolist()
    )
    return name


def test_consumers_of_some_partitions_merge_and_one_goes_on(cli, broker, topic, rows):
    url = broker.url(topic)
    for folder, partitions in [("first", "0-1"), ("last", "2"), ("across", "1,2")]:
        cli("fit", url, "--partitions", partitions, "--snapshots", folder)
    assert_batch_pca(cli("merge", "first", "last", "-o", "all.npz", "--json").json, rows)
    assert "partition 1" in cli("merge", "first", "across", "-o", "x.npz", status=1).err
    broker.produce(topic, messages(2 * rows[:50]))
    result = cli("fit", url, "--from", "all.npz", "--json").json
    assert_batch_pca(result, np.vstack([rows, 2 * rows[:50]]))
    assert "count twice" in cli("fit", url, "--from", "across", "--partitions", 1, status=1).err


@pytest.mark.parametrize(
    ("flags", "weights"),
    [
        ("--window 100", {"fweights": np.arange(600) >= 500}),
        ("--half-life 1m", {"aweights": 0.5 ** (np.arange(600)[::-1] / 60)}),
    ],
)
def test_memory_follows_the_timestamps_across_partitions(cli, broker, topic, rows, flags, weights):
    result = cli("fit", broker.url(topic), *flags.split(), "--json").json
    np.testing.assert_allclose(result["explained_variance"], variances(rows, **weights))


def test_messages_that_the_model_refuses_are_set_aside(cli, broker, topic, rows):
    late = b'{"a": 1, "b": 2, "c": 3, "d": 4, "e": 5}'
    broker.produce(topic, [b'{"a": 1e200, "b": 0, "c": 0, "d": 0}', b"{", b'{"a": 1}', late, late])
    outcome = cli("fit", broker.url(topic), "--dead-letters", "dead.jsonl", "--json")
    assert_batch_pca(outcome.json, [*rows, [1, 2, 3, 4], [1, 2, 3, 4]])
    assert (outcome.json["bad_messages"], outcome.json["skipped_rows"]) == (2, 1)
    assert len(Path("dead.jsonl").read_text().splitlines()) == 2
    assert outcome.err.count('"e"') == 1


def test_each_new_result_is_published_under_the_topics_name(cli, broker, topic):
    out = broker.create_topic()
    cli("fit", broker.url(topic), "--every", 400, "--snapshots", "s", "--publish", broker.url(out))
    first, last = consumed(broker, out, 2)
    assert (first.key.decode(), json.loads(first.value)["rows"]) == (topic, 400)
    assert last.value == Path("s/latest.json").read_bytes()


def test_a_start_at_the_end_is_remembered_before_any_row(cli, broker, topic, rows):
    call = ["fit", broker.url(topic), "--start", "latest", "--snapshots", "s", "--json"]
    cli(*call, status=1)
    broker.produce(topic, messages(rows[:90]))
    assert_batch_pca(cli(*call).json, rows[:90])


def test_scores_go_from_topic_to_topic(cli, broker, rows):
    source, out = broker.create_topic(), broker.create_topic()
    broker.produce(source, messages(rows))
    cli("fit", broker.url(source), "-k", 2, "--exclude", "d", "-o", "m.npz")
    cli("transform", "m.npz", broker.url(source), "-o", broker.url(out))
    written = [json.loads(record.value) for record in consumed(broker, out, len(rows))]
    expected = np.column_stack([rows[:, 3], load("m.npz").transform(rows[:, :3])])
    np.testing.assert_allclose([[row["d"], row["pc1"], row["pc2"]] for row in written], expected)


def test_a_half_written_line_is_sent_again_only_once_it_has_changed(cli, broker):
    out, path = broker.create_topic(), Path("a.csv")
    StreamingPCA(1).fit([[-1, 0], [1, 0]], columns=["a", "b"]).save("m.npz")
    for text in ("b,a\n0,1\n0,2", "b,a\n0,1\n0,2", "b,a\n0,1\n0,25\n0,3\n"):
        with path.open("a") as file:
            file.write(text[path.stat().st_size :])
        cli("transform", "m.npz", path, "--snapshots", "s", "-o", broker.url(out))
    written = [
        (json.loads(record.value)["pc1"], "provisional" in dict(record.headers))
        for record in everything(broker, out)
    ]
    assert written == [(1, False), (2, True), (25, False), (3, False)]


def test_subscribe_follows_a_topic_and_resumes(broker, topic, rows, tmp_path):
    def first_basis_of(count):
        bases = subscribe(broker.url(topic), StreamingPCA(), every="50ms", snapshots=tmp_path)
        return next(basis for basis in bases if basis.n_samples >= count)

    first_basis_of(600)
    broker.produce(topic, messages(rows[:50] + 1))
    expected = variances(np.vstack([rows, rows[:50] + 1]))
    np.testing.assert_allclose(first_basis_of(650).explained_variance, expected)


def test_each_key_is_published_under_its_own_when_it_has_changed(cli, broker, rows):
    source, out = broker.create_topic(), broker.create_topic()
    keys = [b"one", b"other"] * 200 + [b"one"] * 199 + [None]
    broker.produce(source, messages(rows), keys=keys)
    flags = "--by", "@key", "--every", 400, "--publish", broker.url(out), "--json"
    result = cli("fit", broker.url(source), *flags).json["keys"]
    assert_batch_pca(result["other"], rows[1:400:2])
    assert result["one"]["bad_messages"] == 1
    published = [(record.key, json.loads(record.value)) for record in consumed(broker, out, 3)]
    assert sorted((key, own["rows"]) for key, own in published) == [
        (b"one", 200),
        (b"one", 399),
        (b"other", 200),
    ]
