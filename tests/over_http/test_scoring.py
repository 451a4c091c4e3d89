"""`/transform` and `/score` equal the library, and change nothing."""

import gzip
import json
import random

import numpy as np
import pytest

from stream_pca import Keyed, Monitor, StreamingPCA
from stream_pca.rows.tables import Table
from stream_pca.service.web import api
from stream_pca.service.web.api import MOST_BYTES
from tests.over_http.servers import plant, records, served
from tests.service.programs import write_csv

ROWS, NEW, NAMES = plant(1500), plant(40, seed=1), tuple("abcd")
PCA = StreamingPCA(2, missing="skip").fit(ROWS, columns=NAMES)
ROW = records(NEW)[0]


@pytest.fixture
def serve(tmp_path):
    def start(model):
        model.save(tmp_path / "m.npz")
        return served(tmp_path / "m.npz")

    return start


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    PCA.save(path := tmp_path_factory.mktemp("served") / "m.npz")
    with served(path) as running:
        yield running


def as_array(scores):
    return np.array(scores, float)


BODIES = {
    "one object": (ROW, NEW[:1]),
    "an array": (records(NEW), NEW),
    "other fields, in another order": (
        [{"id": 7, "t": "x", **dict(reversed(ROW.items()))}],
        NEW[:1],
    ),
    "numbers as text": ({name: str(value) for name, value in ROW.items()}, NEW[:1]),
    "bare values": (NEW[0].tolist(), NEW[:1]),
    "rows of bare values": (NEW.tolist(), NEW),
    "lines": ("\n".join(map(json.dumps, records(NEW))).encode(), NEW),
    "a byte order mark": (b"\xef\xbb\xbf" + json.dumps(ROW).encode(), NEW[:1]),
    "a large body": (records(ROWS), ROWS),
    "one incomplete record": ([ROW, ROW | {"b": None}], [NEW[0], NEW[0] * np.nan]),
}
BAD = {
    "nothing": (b"", "empty"),
    "not JSON": (b'{"a": 1,', "not JSON"),
    "not text": (b"\xff\xfe\x00", "not JSON"),
    "a number": (b"7", "neither an object nor an array"),
    "a misspelt field": ({"A": 1, "b": 2, "c": 3, "d": 4}, 'no value for column "a"'),
    "other fields": ({"rows": [[1, 2, 3, 4]]}, 'no value for columns "a"'),
    "no fields": ({}, "no value"),
    "a word": ([ROW, ROW | {"c": "off"}], 'row 1, column "c": "off" is not a number'),
    "a vector for a number": (ROW | {"a": [1, 2]}, '"a"'),
    "infinity": ([ROW, ROW | {"d": float("inf")}], 'row 1, column "d"'),
    "too large a number": (ROW | {"d": 1e200}, "too large"),
    "too few values": ([1, 2, 3], "3 values for 4 features"),
    "deep nesting": (b"[" * 5000 + b"]" * 5000, "nested"),
    "half a letter": (b'{"\\ud800": 1}', "not JSON"),
}


@pytest.mark.parametrize("case", BODIES)
def test_transform_equals_the_library(client, case):
    body, rows = BODIES[case]
    answer = client.post("/transform", body).json
    assert answer.keys() == {"scores"}
    np.testing.assert_allclose(as_array(answer["scores"]), PCA.transform(np.array(rows)))


@pytest.mark.parametrize("path", ["/transform", "/score"])
@pytest.mark.parametrize("case", BAD)
def test_a_bad_body_gets_its_cause(client, path, case):
    body, cause = BAD[case]
    assert cause in client.post(path, body).refusal(400)


@pytest.mark.parametrize("pca", [PCA, StreamingPCA(2, missing="impute").fit(ROWS)])
def test_no_request_changes_the_answer_to_another(serve, pca):
    bodies, chance = [body for body, _ in (*BODIES.values(), *BAD.values())], random.Random(0)
    bodies = [body for body in bodies if len(str(body)) < 9000] + [[], ROW | {"a": True}]
    bodies += [{"v": [1, 2, 3, 4]}, {"w": [4, 3, 2, 1]}, {"x1": 1}, {"x0": [1, 2, 3, 4]}]
    bodies += [{f"x{place}": place for place in order} for order in ((0, 1, 2, 3), (3, 1, 0, 2))]
    alone = []
    for body in bodies:
        with serve(pca) as client:
            alone.append(client.post("/transform", body))
    with serve(pca) as client:
        for place in chance.choices(range(len(bodies)), k=600):
            answer = client.post("/transform", bodies[place])
            assert (answer.status, answer.body) == (alone[place].status, alone[place].body)


def test_limits(client):
    declared = {"Content-Length": str(MOST_BYTES + 1)}
    assert "16 MiB" in client.ask("POST", "/transform", None, declared).refusal(413)
    bomb, packed = gzip.compress(b" " * 4 * MOST_BYTES, 1), {"Content-Encoding": "gzip"}
    assert "16 MiB" in client.post("/transform", bomb, packed).refusal(413)
    assert "Content-Encoding" in client.post("/transform", b"plain", packed).refusal(400)
    assert client.post("/transform", gzip.compress(json.dumps(ROW).encode()), packed).json


def test_many_empty_records_of_a_wide_model_are_refused_before_they_fill_the_memory(serve):
    with serve(StreamingPCA(1, missing="zero").fit(np.eye(3, 2000))) as client:
        assert "at most 16,777" in client.post("/transform", [{"x0": 1}] * 20_000).refusal(413)


def test_the_codes_and_paths_of_the_models_source_apply(cli, tmp_path):
    nested = [{"m": record, "v": [record["a"], 1 - record["b"]]} for record in records(ROWS)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, nested)))
    cli(
        "fit",
        "a.jsonl",
        "-k",
        2,
        "--columns",
        "m,v",
        "--na",
        -200,
        "--missing",
        "impute",
        "-o",
        "m",
    )
    sent = [nested[0], {"m": nested[1]["m"] | {"a": -200}, "v": nested[1]["v"]}]
    (tmp_path / "b.jsonl").write_text("\n".join(map(json.dumps, sent)))
    cli("transform", "m", "b.jsonl", "-o", "s.npy")
    with served(tmp_path / "m") as client:
        np.testing.assert_allclose(client.post("/transform", sent).json["scores"], np.load("s.npy"))
        assert client.post("/transform", sent[1]).json["absent"] == ["m.a"]


def test_a_model_of_bare_vectors_takes_them_under_any_name(serve):
    with serve(pca := StreamingPCA(2).fit(ROWS)) as client:
        values = NEW[0].tolist()
        by_label = {f"x{place}": values[place] for place in (3, 1, 0, 2)}
        for body in (values, {"id": 3, "embedding": values}, by_label, {"other": values}):
            found = client.post("/transform", body).json["scores"]
            np.testing.assert_allclose(found, pca.transform(NEW[:1]))
        assert "x0" in client.post("/transform", ROW).refusal(400)


def test_a_model_alone_gives_t2_and_spe(client):
    answer = client.post("/score", records(NEW)).json
    np.testing.assert_allclose(answer["t2"], PCA.basis.t2(NEW))
    np.testing.assert_allclose(answer["spe"], PCA.basis.spe(NEW))


def test_a_monitor_judges_rows_as_if_they_came_next(serve):
    (monitor := Monitor(StreamingPCA())).update(ROWS, columns=NAMES)
    rows = NEW[:20] + np.outer(np.arange(20) == 19, [0, 0, 5, 0])
    with serve(monitor) as client:
        answer = client.post("/score", records(rows)).json
        assert client.post("/score", records(rows)).json == answer
    report = monitor.update(rows)
    np.testing.assert_allclose(answer["scores"], report.scores)
    np.testing.assert_allclose(answer["limits"], report.limits)
    assert answer["alarms"] == report.alarms.tolist()
    assert (answer["alarms"][-1], answer["culprits"][-1]) == (True, "c")


def test_a_record_with_no_feature_is_not_taken_for_a_normal_one(serve):
    (monitor := Monitor(StreamingPCA(2, missing="impute"))).update(ROWS, columns=NAMES)
    with serve(monitor) as client:
        for path in ("/transform", "/score"):
            alone, both = (client.post(path, body).json for body in (ROW, [{"z": 1}, ROW]))
            assert both == {name: [None, *values] for name, values in alone.items()}


def test_a_stalled_upload_times_out(client, monkeypatch):
    monkeypatch.setattr(api, "WAIT_SECONDS", 0.05)
    assert client.ask("POST", "/transform", b"{", {"Content-Length": "100"}).refusal(408)


def test_a_judge_is_not_reached_by_what_the_monitor_learns_later():
    (monitor := Monitor(StreamingPCA())).update(ROWS[:600])
    before = (judge := monitor.judge()).report(Table(NEW))
    monitor.update(2 * plant(3000, seed=2) - [10, 20, 30, 40])
    monitor.rebaseline()
    np.testing.assert_array_equal(judge.report(Table(NEW)).scores, before.scores)
    assert judge.limit == before.limits[0]


def test_each_record_is_scored_by_the_model_of_its_key(cli, tmp_path):
    pumps = np.arange(len(ROWS)) % 3
    rows = ROWS * (1 + pumps[:, None])
    write_csv(tmp_path / "a.csv", np.column_stack([pumps, rows]), "pump,a,b,c,d")
    cli("fit", "a.csv", "-k", 2, "--by", "pump", "-o", "m")
    expected = [Keyed.load("m")[key].transform(NEW[0]) for key in ("2", "0")]
    with served(tmp_path / "m") as client:
        found = client.post("/transform", [ROW | {"pump": key} for key in (2, "0", 9)]).json
        np.testing.assert_allclose(found["scores"][:2], expected)
        assert found["scores"][2] is None
        np.testing.assert_allclose(
            client.post("/transform?key=2", ROW).json["scores"], expected[:1]
        )
        assert 'no key "9"' in client.post("/transform", ROW | {"pump": 9}).refusal(404)
        assert 'no key "9"' in client.post("/score?key=9", ROW).refusal(404)
        assert 'give it column "pump"' in client.post("/transform", ROW).refusal(400)
        assert client.get("/model").json == cli("show", "m", "--json").json
        assert client.get("/model?key=1").json == client.get("/model").json["keys"]["1"]
