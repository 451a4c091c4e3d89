import base64
import json
from pathlib import Path

import pytest

from stream_pca_connectors.protocol import SourceError
from tests.decoders.protos import class_of, file_of, message, saved
from tests.on_kafka.reading import batches, consumed, filled, numbered, numbers, opened, until


def letters(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_bad_messages_are_counted_and_kept_and_the_rest_is_read(broker, tmp_path):
    topic, path = broker.create_topic(), tmp_path / "bad.jsonl"
    bad = [b"\xff\xfe", b'{"a": "off", "b": 1}', b'{"ping": "pong"}']
    broker.produce(topic, [bad[0], *numbered(range(5)), *bad[1:], *numbered(range(5, 9))])
    with opened(broker.url(topic), dead_letters=str(path)) as source:
        assert (numbers(source), source.status().set_aside) == (list(range(9)), 3)
    kept = letters(path)
    assert [(each["topic"], each["partition"], each["offset"]) for each in kept] == [
        (topic, 0, offset) for offset in (0, 6, 7)
    ]
    assert base64.b64decode(kept[0]["value_base64"]) == bad[0]
    assert kept[1]["value"].encode() == bad[1]
    assert '"off" is not a number' in kept[1]["reason"]


def test_a_message_met_again_after_a_kill_is_kept_and_counted_once(broker, tmp_path):
    topic, path = broker.create_topic(), tmp_path / "bad.jsonl"
    broker.produce(topic, [b"x" if n % 10 == 5 else numbered([n])[0] for n in range(100)])
    position = None
    for kept, beyond in [(0, 40), (10, 50), (10, 5), (None, 0)]:
        with opened(broker.url(topic), at=position, dead_letters=str(path)) as source:
            numbers(source, kept)
            position = source.position()
            numbers(source, beyond)
    assert [each["offset"] for each in letters(path)] == list(range(5, 100, 10))
    assert position["set_aside"] == 10


@pytest.mark.parametrize(
    ("before", "left"), [('{"topic":"t', []), ('a note\n{"to', ["a note"]), ("a note", ["a note"])]
)
def test_a_half_written_letter_is_removed_and_nothing_else(broker, tmp_path, before, left):
    topic, path = filled(broker, 5), tmp_path / "bad.jsonl"
    broker.produce(topic, [b"x"])
    path.write_text(before)
    with opened(broker.url(topic), dead_letters=str(path)) as source:
        numbers(source)
    *others, letter = path.read_text().splitlines()
    assert (others, json.loads(letter)["value"]) == (left, "x")


def test_a_letter_too_large_for_its_topic_is_cut_and_the_stream_goes_on(broker):
    topic, dead = filled(broker, 30), broker.create_topic(configs={"max.message.bytes": "1000"})
    broker.produce(topic, [b"a", b"x" * 2400, b"b", *numbered([30])])
    with opened(broker.url(topic), dead_letters=broker.url(dead)) as source:
        assert numbers(source) == list(range(31))
    kept = consumed(broker, dead, 3)
    assert [(each.value, dict(each.headers).get("cut_from_bytes")) for each in kept] == [
        (b"a", None),
        (b"x" * 600, b"2400"),
        (b"b", None),
    ]


def test_dead_letters_in_a_topic(broker):
    topic, dead = filled(broker, 5), broker.create_topic()
    broker.produce(topic, [b"\xff"])
    with opened(broker.url(topic), dead_letters=broker.url(dead)) as source:
        numbers(source)
    [letter] = consumed(broker, dead, 1)
    assert (letter.value, dict(letter.headers)["offset"]) == (b"\xff", b"5")
    with pytest.raises(SourceError, match="the topic that is being read"):
        opened(broker.url(topic), dead_letters=broker.url(topic))


def test_a_rejected_row_takes_its_whole_message_along(broker, tmp_path):
    topic, path = broker.create_topic(), tmp_path / "bad.jsonl"
    broker.produce(topic, [b"[1, 2]", b"[[3, 4], [1e200, 6], [7, 8]]", b"[9, 10]"])
    with opened(broker.url(topic), dead_letters=str(path)) as source:
        [batch] = batches(source, 5)
        assert source.reject(batch, {2: "too large"}) == [1, 2, 3]
        assert source.reject(batch, {3: "again"}) == [1, 2, 3]
        assert source.status().set_aside == 1
    assert [(each["offset"], each["reason"]) for each in letters(path)] == [(1, "too large")]


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize("message", [b"password=SECRET", b'"password=SECRET"'])
def test_nearly_all_bad_stops_and_only_a_private_file_gets_their_bytes(
    broker, tmp_path, caplog, message, follow
):
    topic, path = broker.create_topic(), tmp_path / "bad.jsonl"
    broker.produce(topic, numbered([1, 2]) + [message] * 98)
    with (
        opened(broker.url(topic), follow=follow, dead_letters=str(path)) as source,
        pytest.raises(SourceError, match=r"98 of 100 messages are bad.*0, offset 99: it") as stop,
    ):
        numbers(source, 3)
    assert "SECRET" not in str(stop.value) + caplog.text
    assert ("SECRET" in path.read_text(), path.stat().st_mode & 0o777) == (True, 0o600)


def test_a_long_run_of_bad_messages_goes_by_only_if_they_are_kept(broker, tmp_path, monkeypatch):
    monkeypatch.setattr("stream_pca_connectors.kafka.bad_messages.LONGEST_RUN", 50)
    topic = filled(broker, 100)
    with opened(broker.url(topic), follow=True) as source:
        numbers(source, 100)
        position = source.position()
        broker.produce(topic, [b"x"] * 60)
        with pytest.raises(SourceError, match="all bad; to keep them and go on"):
            numbers(source, 1)
    broker.produce(topic, numbered([100]))
    with opened(broker.url(topic), at=position, dead_letters=str(tmp_path / "bad")) as source:
        assert numbers(source) == [100]


def test_an_odd_first_message_that_comes_alone_does_not_fix_the_columns(broker, monkeypatch):
    monkeypatch.setattr("stream_pca_connectors.kafka.source.POLL_TIMEOUT", 0.05)
    monkeypatch.setattr("stream_pca_connectors.kafka.source.SETTLE_TIMEOUT", 0.2)
    topic = broker.create_topic()
    broker.produce(topic, [b'{"test": 1}'])
    with opened(broker.url(topic), follow=True) as source:
        assert not any(len(source.read()) for _ in range(8))
        position = source.position()
        broker.produce(topic, numbered(range(3)))
        assert until(source.read).columns == ("a", "b")
    with opened(broker.url(topic), at=position) as source:
        assert (numbers(source), source.status().set_aside) == ([0, 1, 2], 1)


@pytest.mark.parametrize(
    ("name", "kind", "backlog", "cause"),
    [
        ("Other", "double", 700, "--protobuf-message plant.Row, not plant.Other"),
        ("Row", "float", 700, "700 of the 700 messages since the snapshot are bad"),
        ("Row", "float", 5, "5 bad so far"),
    ],
)
def test_a_resume_with_the_wrong_schema_loses_no_row(broker, cli, name, kind, backlog, cause):
    def fit(file, status=0):
        flags = ["--protobuf-descriptor", saved(Path(), file), "--snapshots", "s", "--json"]
        return cli("fit", broker.url(topic), *flags, "--every", "0.000001s", status=status)

    topic, right = broker.create_topic(), file_of(message("Row", a="double", b="double"))
    row = class_of("Row", right)
    values = [row(a=n + 1, b=n % 7).SerializeToString() for n in range(200 + backlog)]
    broker.produce(topic, values[:200])
    fit(right)
    broker.produce(topic, values[200:])
    assert cause in fit(file_of(message(name, a=kind, b=kind)), status=int(backlog > 50)).err
    result = json.loads(fit(right).out)
    assert (result["rows"], result["bad_messages"]) == (200 + backlog, 0)


@pytest.mark.parametrize("follow", [False, True])
def test_nearly_all_bad_since_a_resume_stops_before_the_batch_is_given(broker, follow):
    topic = filled(broker, 1000)
    with opened(broker.url(topic)) as source:
        numbers(source)
        position = source.position()
    broker.produce(topic, [b"x"] * 95 + numbered(range(5)))
    with (
        opened(broker.url(topic), at=position, follow=follow) as source,
        pytest.raises(SourceError, match="messages since the snapshot are bad"),
    ):
        until(source.read)
