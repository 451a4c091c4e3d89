"""Episodes reach a webhook at least once, and learning does not wait for it."""

import json
import time

import numpy as np
import polars as pl
import pytest

from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.sinks import webhook
from tests.over_http.servers import Receiver, free_port, plant, serving
from tests.service.programs import append, lines, wait_for, write_csv

ROWS = plant(3000)
ROWS[1000:1100, 1] += 3
ROWS[2000:2100, 2] -= 3


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr(webhook, "FIRST_PAUSE", 0.01)
    monkeypatch.setattr(webhook, "LONGEST_PAUSE", 0.02)


def told(records):
    return [(record["episode"], record["culprit"], record["ongoing"]) for record in records]


def test_each_opening_and_end_is_posted_beside_the_other_outputs(cli, tmp_path, receiver):
    write_csv(tmp_path / "a.csv", ROWS, "a,<!channel>,c,d")
    outputs = ["-o", "rows.csv", "-o", receiver.url, "-o", "e.jsonl"]
    cli("monitor", "a.csv", "--every", 30, "--emit", "rows", "--emit", "episodes", *outputs)
    first, second = (1, "<!channel>"), (2, "c")
    assert told(receiver.taken) == [
        (*first, True),
        (*first, False),
        (*second, True),
        (*second, False),
    ]
    written = [*map(json.loads, (tmp_path / "e.jsonl").read_text().splitlines())]
    assert len(written) > 4, "a file also hears how an episode grows"
    assert receiver.taken[-1].items() > written[-1].items()
    assert receiver.taken[0]["text"].startswith("Alarm: &lt;!channel&gt; rose")
    assert len({record["id"] for record in receiver.taken}) == 4
    for path, headers, record in receiver.tries:
        assert (path, headers["Idempotency-Key"]) == ("/hooks/SECRET?sig=a%2Fb", record["id"])
    assert len((tmp_path / "rows.csv").read_text().splitlines()) == 3001


def test_rows_are_not_for_a_webhook(cli, tmp_path, receiver):
    write_csv(tmp_path / "a.csv", ROWS[:9])
    assert "episodes" in cli("monitor", "a.csv", "--emit", "rows", "-o", receiver.url, status=2).err
    assert "SECRET" not in cli("monitor", "a.csv", "-o", "http://:x/SECRET", status=2).err
    assert "SECRET" not in cli("monitor", "a.csv", "-o", "http:/u:SECRET@x/y", status=2).err
    assert "SECRET" not in cli("fit", "a.csv", "-o", receiver.url, status=2).err
    assert "SECRET" not in cli("fit", "a.csv", "--scores", receiver.url, status=2).err


def test_a_receiver_that_is_down_loses_nothing_through_a_kill(tmp_path, receiver):
    path, folder = write_csv(tmp_path / "a.csv", ROWS[:1500]), tmp_path / "s"
    call = ["monitor", path, "--follow", "--snapshots", folder, "--every", 1500, "-o"]
    with serving(*call, f"http://me:SECRET@127.0.0.1:{free_port()}/SECRET") as client:
        status = client.until(lambda status: status["rows"] == 1500 and status["snapshot_time"])
        assert status["healthy"]
        assert client.metrics()["stream_pca_undelivered_records"] == status["undelivered"] > 0
        append(path, lines(ROWS[1500:2500]))
        client.until(lambda status: status["rows"] == 2500)
        client.process.kill()
        log = client.process.stderr.read()
    assert "cannot deliver to the webhook at http://127.0.0.1" in log
    assert "SECRET" not in log
    assert not any(b"SECRET" in file.read_bytes() for file in folder.iterdir())
    with serving(*call, receiver.url) as client:
        client.until(lambda status: status["rows"] == 2500 and not status["undelivered"])
    assert [each for each in told(receiver.taken) if not each[2]] == [
        (1, "b", False),
        (2, "c", False),
    ]


def test_records_that_wait_are_not_dropped_by_another_command(cli, tmp_path, receiver, monkeypatch):
    monkeypatch.setattr(webhook, "HASTE", 0.05)
    write_csv(tmp_path / "a.csv", ROWS)
    receiver.answer, call = lambda record: (503, {}), ["monitor", "a.csv", "--snapshots", "s"]
    assert "goes on trying" in cli(*call, "-o", receiver.url).err
    assert "2 records still wait" in cli(*call, "-o", "rows.csv", status=1).err
    receiver.answer = lambda record: (204, {})
    monkeypatch.setattr(webhook, "HASTE", 60)
    for _ in range(2):
        cli(*call, "-o", "rows.csv", "-o", receiver.url)
        assert told(receiver.taken) == [(1, "b", False), (2, "c", False)]


def test_with_no_snapshots_undelivered_records_are_shown(cli, tmp_path, receiver, monkeypatch):
    monkeypatch.setattr(webhook, "PATIENCE", 0.5)
    write_csv(tmp_path / "a.csv", ROWS)
    receiver.answer = lambda record: (302, {"Location": "/elsewhere"})
    err = cli("monitor", "a.csv", "-o", receiver.url, status=1).err
    assert err.count("undelivered: {") == 2
    assert "it answered 302" in err


def test_the_id_of_a_record_does_not_depend_on_the_batches(cli, tmp_path, receiver):
    write_csv(tmp_path / "a.csv", ROWS)
    for every in (30, 70):
        cli("monitor", "a.csv", "--every", every, "-o", receiver.url)
    ids = [record["id"] for record in receiver.taken]
    assert ids[:4] == ids[4:]


def numbered(count):
    return pl.DataFrame({"n": np.arange(count)})


def test_failures_are_retried_in_order_and_retry_after_is_honoured(receiver):
    answers = iter([(500, {}), (200, {}), (429, {"Retry-After": "1"}), (401, {})])
    receiver.answer, began = lambda record: next(answers, (200, {})), time.monotonic()
    with webhook.WebhookSink(receiver.url, resumable=False) as sink:
        sink.write(numbered(3))
        sink.drain()
    assert [record["n"] for *_, record in receiver.tries] == [0, 0, 1, 1, 1, 2]
    assert time.monotonic() - began >= 1


def test_a_record_that_is_refused_is_kept_and_holds_up_no_other(receiver):
    receiver.answer = lambda record: (200 if record["n"] else 422, {})
    with webhook.WebhookSink(receiver.url, resumable=True) as sink:
        sink.write(numbered(3))
        wait_for(lambda: sink.position() == ['{"n":0}'])
    assert receiver.taken == [{"n": 1}, {"n": 2}]


def test_the_outbox_is_bounded(receiver, monkeypatch):
    monkeypatch.setattr(webhook, "MOST_WAITING", 2)
    with webhook.WebhookSink(receiver.url, resumable=True) as sink:
        for _ in range(3):
            sink.write(numbered(5))
        sink.drain()
        assert len(receiver.taken) == 15
        monkeypatch.setattr(webhook, "PATIENCE", 0.1)
        receiver.answer = lambda record: (503, {})
        sink.write(numbered(5))
        with pytest.raises(SourceError, match="5 records wait"):
            sink.write(numbered(1))


def test_a_refused_episode_keeps_its_order_and_a_new_one_goes_at_once(receiver, monkeypatch):
    monkeypatch.setattr(webhook, "LONGEST_PAUSE", 600)
    refused = {f"{number}-alarm" for number in range(30)}
    receiver.answer = lambda record: (400 if record["id"] in refused else 200, {})
    with webhook.WebhookSink(receiver.url, resumable=True) as sink:
        sink.write(pl.DataFrame({"id": [*refused, "0-ended", "new-alarm"]}))
        wait_for(lambda: sink.waiting() == 31)
        assert receiver.taken == [{"id": "new-alarm"}]
        refused.clear()
        wait_for(lambda: not sink.waiting())
    order = [record["id"] for record in receiver.taken]
    assert len(order) == 32
    assert order.index("0-alarm") < order.index("0-ended")


def test_each_outbox_stays_with_its_receiver(cli, tmp_path, receiver, monkeypatch):
    write_csv(tmp_path / "a.csv", ROWS)
    receiver.answer, call = lambda record: (503, {}), ["monitor", "a.csv", "--snapshots", "s"]
    with Receiver() as other:
        cli(*call, "-o", receiver.url, "-o", other.url)
        assert "still wait" in cli(*call, "-o", other.url, status=1).err
        receiver.answer = lambda record: (200, {})
        monkeypatch.setattr(webhook, "HASTE", 60)
        cli(*call, "-o", other.url, "-o", receiver.url)
    assert len(receiver.taken) == 2
    assert other.taken == receiver.taken
