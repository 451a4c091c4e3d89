"""The command as a service: health, a new normal, and following a folder."""

import json

import numpy as np
import pytest

from scripts.broker import Broker, unavailable
from stream_pca import Keyed, Monitor, SnapshotError, StreamingPCA, subscribe
from tests.over_http.servers import BEARER, Client, free_port, plant, records, served, serving
from tests.service.programs import append, assert_batch_pca, lines, wait_for, write_csv

ROWS = plant(3000)
SHIFT = np.array([0, 3, 0, 0])


def episodes_in(path):
    records = map(json.loads, path.read_text().splitlines())
    return [(each["episode"], each["ongoing"]) for each in records]


def test_a_follower_serves_what_it_has_learned_between_ticks_and_survives_a_failing_disk(tmp_path):
    path, folder = write_csv(tmp_path / "a.csv", ROWS[:1]), tmp_path / "s"
    with serving("fit", path, "-k", 2, "--follow", "--snapshots", folder, "--every", 500) as client:
        assert client.get("/health").json == {"healthy": True, "problems": []}
        assert "too few rows" in client.post("/transform", records(ROWS[:1])).refusal(503)
        append(path, lines(ROWS[1:300]))
        wait_for(lambda: b'"rows":300' in client.get("/model").body, client.process)
        assert_batch_pca(result := client.get("/model").json, ROWS[:300])
        scores = client.post("/transform", records(ROWS[:5])).json["scores"]
        np.testing.assert_allclose(scores, (ROWS[:5] - result["mean"]) @ result["projection"])
        assert 0 <= client.metrics()["stream_pca_result_age_seconds"] < 120

        folder.rename(tmp_path / "away")
        append(path, lines(ROWS[300:1100]))
        status = client.until(lambda status: status["rows"] == 1100)
        assert f"cannot write to {folder}" in status["problems"]["snapshots"]
        health = client.get("/health")
        assert (health.status, json.loads(health.body)["problems"]) == (
            503,
            ["snapshots are failing"],
        )
        (tmp_path / "away").rename(folder)
        append(path, lines(ROWS[1100:1500]))
        client.until(lambda status: status["healthy"])
    assert_batch_pca(json.loads((folder / "latest.json").read_text()), ROWS[:1500])


def test_a_loop_that_is_stuck_fails_health_and_still_scores(tmp_path):
    path = write_csv(tmp_path / "a.csv", ROWS[:100])
    with serving("monitor", path, "--follow", "--stuck-after", "1s") as client:
        wait_for(lambda: client.get("/model").status == 200)
        append(path, lines(ROWS))  # and nothing reads its standard output
        client.until(lambda status: "stuck" in status["problems"])
        assert client.get("/health").status == 503
        assert client.post("/score", records(ROWS[:2])).json["limits"] == [None, None]
        while client.get("/health").status != 200:
            client.process.stdout.read(2000)


def test_a_new_normal_ends_the_episode_and_survives_a_kill(tmp_path):
    path, out = write_csv(tmp_path / "a.csv", ROWS[:1000]), tmp_path / "e.jsonl"
    call = ["monitor", path, "--follow", "--snapshots", tmp_path / "s", "--every", "1h"]
    call += ["--emit", "episodes", "-o", out]
    with serving(*call) as client:
        append(path, lines(ROWS[1000:1200] + SHIFT))
        client.until(lambda status: status["rows"] == 1200 and status["open_episodes"])
        metrics = client.metrics()
        assert metrics["stream_pca_score"] > metrics["stream_pca_limit"] > 1
        assert metrics["stream_pca_warming_up"] == 0
        assert client.post("/accept").status == 401
        assert "no key" in client.post("/accept?key=a", headers=BEARER).refusal(404)
        assert "pump" in client.post("/accept", {"pump": "a"}, BEARER).refusal(400)
        assert client.get("/episodes").json["episodes"][0]["ongoing"]
        client.until(lambda status: status["explained"])
        assert client.post("/accept", headers=BEARER).json == {"key": None, "saved": True}
        assert client.get("/status").json["explained"] is None
        assert client.metrics()["stream_pca_warming_up"] == 1
    assert Monitor.load(tmp_path / "s").warming_up
    append(path, lines(ROWS[1200:] + SHIFT))
    with serving(*call) as client:
        status = client.until(lambda status: status["rows"] == 3000)
        assert status["warming_up"] == status["open_episodes"] == 0
        assert status["alarms"] < 200 + 0.03 * 1800
        [episode] = client.get("/episodes").json["episodes"]
        assert (episode["start"], episode["culprit"], episode["ongoing"]) == (1000, "b", False)
    assert episodes_in(out) == [(1, True), (1, False)]


def test_one_key_is_accepted_and_then_all(tmp_path):
    def text(rows, shifted=()):
        each = (records(rows + SHIFT * (key in shifted), pump=key) for key in "pqr")
        return "".join(
            json.dumps(record) + "\n" for some in zip(*each, strict=True) for record in some
        )

    (path := tmp_path / "a.jsonl").write_text(text(ROWS[:900]) + text(ROWS[900:1000], "qr"))
    call = ["monitor", path, "--follow", "--by", "pump", "--snapshots", tmp_path / "s"]
    with serving(*call, "--emit", "episodes", "-o", tmp_path / "e.jsonl") as client:
        status = client.until(lambda status: status["open_episodes"] == 2)
        assert [*status["keys"]][-1] == "p"
        assert "b rose" in status["keys"]["q"]["remark"]
        assert [*client.get("/status?limit=1").json["keys"]] in (["q"], ["r"])
        [episode] = client.get("/episodes?key=r").json["episodes"]
        assert (episode["key"], episode["start"]) == ("r", 900)
        assert client.post("/score", records(ROWS[:1] + SHIFT, pump="p")).json["culprits"] == ["b"]
        assert client.post("/accept", {"key": "q"}, BEARER).json["saved"]
        fleet = Keyed.load(tmp_path / "s")
        assert [fleet[key].warming_up for key in "pqr"] == [False, True, False]
        assert client.metrics()["stream_pca_warming_up"] == 1
        client.post("/accept", headers=BEARER)
        append(path, text(ROWS[1000:], "qr"))
        status = client.until(lambda status: status["rows"] == 9000)
        assert status["keys_in_alarm"] == status["warming_up"] == 0
    assert sorted(episodes_in(tmp_path / "e.jsonl")) == [(1, False)] * 2 + [(1, True)] * 2


def test_accepting_a_silent_key_ends_its_episode_for_good(tmp_path):
    def text(rows, keys):
        return "".join(lines([[key, *row] for key in keys]) for row in rows)

    (path := tmp_path / "a.csv").write_text("pump,a,b,c,d\n" + text(ROWS[:600], [0, 1]))
    append(path, text(ROWS[600:1200], [1]))
    call = ["monitor", path, "--follow", "--by", "pump", "--emit", "episodes"]
    with serving(*call, "-o", tmp_path / "e.jsonl") as client:
        client.until(lambda status: status["silent_keys"] == status["open_episodes"] == 1)
        assert client.post("/accept", {"key": 0}, BEARER).json == {"key": "0", "saved": False}
        append(path, text(ROWS[1200:], [1]) + text(ROWS[:10], [0, 1]))
        status = client.until(lambda status: status["rows"] == 3620)
        assert (status["silent_keys"], status["warming_up"]) == (0, 1)
    assert episodes_in(tmp_path / "e.jsonl") == [(0, True), (0, False)]


def test_health_fails_without_the_followed_folder_but_not_in_a_rotation(tmp_path):
    (folder := tmp_path / "in").mkdir()
    path = write_csv(folder / "a.csv", ROWS[:100])
    with serving("fit", path, folder / "*.log", "--follow") as client:
        client.until(lambda status: status["rows"] == 100)
        path.unlink()
        write_csv(folder / "b.log", ROWS[100:200])
        assert client.until(lambda status: status["rows"] == 200)["healthy"]
        folder.rename(tmp_path / "away")
        status = client.until(lambda status: not status["healthy"])
        assert status["problems"] == {"source": f"{folder} is not there"}
        (tmp_path / "away").rename(folder)
        assert client.until(lambda status: status["healthy"])["rows"] == 200


def test_serve_follows_the_newest_snapshot_of_a_folder(tmp_path):
    with pytest.raises(FileNotFoundError), served(tmp_path / "none.npz"):
        pass
    (tmp_path / "bad").write_text("a,b\n")
    with pytest.raises(SnapshotError), served(tmp_path / "bad"):
        pass
    with served(tmp_path) as client:
        assert client.get("/health").status == 503
        assert "no snapshot" in client.get("/model").refusal(503)
        for basis in subscribe([ROWS], StreamingPCA(2), every=1000, snapshots=tmp_path):
            client.reloader.poll()
            assert client.get("/model").json["rows"] == basis.n_samples
            assert client.get("/health").status == 200
        (tmp_path / "snapshot-000000000099.npz").write_bytes(b"PK")
        for _ in range(2):
            client.reloader.poll()
            assert "corrupt" in client.get("/status").json["problems"]["snapshots"]
        assert_batch_pca(client.get("/model").json, ROWS)
        StreamingPCA(1).fit(ROWS[:50, :3]).save(tmp_path / "snapshot-000000000100.npz")
        client.reloader.poll()
        assert client.get("/health").status == 200
        assert np.shape(client.post("/transform", [1, 2, 3]).json["scores"]) == (1, 1)


def test_the_serve_command_sees_a_replaced_file_and_ends_on_a_signal(tmp_path):
    StreamingPCA(2).fit(ROWS[:100]).save(path := tmp_path / "m.npz")
    with serving("serve", path, "-k", 3) as client:
        StreamingPCA(2).fit(ROWS).save(path)
        client.until(lambda status: status["rows"] == 3000)
        scores = client.post("/transform", ROWS[:5].tolist()).json["scores"]
        np.testing.assert_allclose(np.abs(scores), abs(StreamingPCA(3).fit_transform(ROWS)[:5]))
        client.process.terminate()
        assert client.process.wait() == 0


def test_the_metrics_port_tells_nothing_of_the_data():
    client = Client(free_port())
    for _ in subscribe([ROWS], StreamingPCA(2), metrics_port=client.port):
        assert client.get("/metrics", {"Host": "prometheus.example"}).status == 200
        assert client.metrics()["stream_pca_rows_total"] == 3000
        assert client.get("/health").status == 200
        assert {client.get(path).status for path in ("/", "/status", "/model")} == {404}


@pytest.mark.slow
def test_health_follows_the_broker():
    if reason := unavailable():
        pytest.skip(reason)
    with Broker() as broker:
        topic = broker.create_topic()
        broker.produce(topic, [json.dumps(row).encode() for row in ROWS[:500].tolist()])
        call = [
            "fit",
            broker.url(topic),
            "--follow",
            "--message-fields",
            "a,b,c,d",
            "--exclude",
            "a",
        ]
        with serving(*call) as client:
            client.until(lambda status: status["rows"] == 500 and status["lag"] == 0)
            broker.stop()
            status = client.until(lambda status: not status["healthy"])
            assert "cannot reach the Kafka brokers" in status["problems"]["source"]
            health = client.get("/health")
            assert (health.status, b"127.0.0.1" in health.body) == (503, False)
            as_on_the_topic = client.post("/transform", ROWS[0].tolist()).json
            assert as_on_the_topic == client.post("/transform", records(ROWS[:1])).json
            broker.start()
            client.until(lambda status: status["healthy"])
