"""Safe by default, and a cause for each refusal."""

import base64
import socket

import pytest
from jsonschema import validate as fits
from openapi_spec_validator import validate

from stream_pca import Monitor, OptionError, StreamingPCA
from stream_pca.service.web.guard import Access, Guard
from stream_pca.service.web.schemas import RefusalError
from tests.over_http.servers import BEARER, TOKEN, plant, records, served

ROWS = plant(1200)


@pytest.fixture
def model(tmp_path):
    rows = ROWS.copy()
    rows[900:1000, 1] += 3
    (monitor := Monitor(StreamingPCA(2))).update(rows, columns=tuple("abcd"))
    monitor.save(tmp_path / "m.npz")
    return tmp_path / "m.npz"


def status_of(guard, access=Access.LOCAL, **headers):
    try:
        guard.check(headers, access)
    except RefusalError as refusal:
        return refusal.status
    return 200


@pytest.mark.parametrize("host", ["localhost:80", "LOCALHOST.", "127.0.0.1:8000", "[::1]:1"])
def test_loopback_needs_no_token_but_to_accept(host):
    guard = Guard("127.0.0.1", (), TOKEN)
    assert status_of(guard, Host=host, Origin=f"http://{host}") == 200
    assert status_of(guard, Access.NO_ONE, Host=host) == 401
    assert status_of(guard, Access.NO_ONE, Host=host, **BEARER) == 200
    for sent in ("Bearer ", "Bearer x", ""):
        off = Guard("127.0.0.1", (), " ")
        assert status_of(off, Access.NO_ONE, Host=host, Authorization=sent) == 403


@pytest.mark.parametrize(
    "host", ["site.example", "localhost.site.example", "127.0.0.1.example", "a@localhost", "", "["]
)
def test_a_foreign_host_is_refused_even_with_the_token(host):
    for bound in ("127.0.0.1", "0.0.0.0"):
        assert status_of(Guard(bound, ["pca"], TOKEN), Host=host, **BEARER) == 403


@pytest.mark.parametrize("origin", ["http://site.example", "null", "http://localhost:81", ""])
def test_a_foreign_origin_is_refused(origin):
    assert status_of(Guard("127.0.0.1", (), TOKEN), Host="localhost:80", Origin=origin) == 403


@pytest.mark.parametrize(
    ("bound", "host"), [("0.0.0.0", "localhost"), ("::", "pca:80"), ("127.0.0.1", "PCA")]
)
def test_any_other_host_needs_the_token_for_all_but_health(bound, host):
    guard = Guard(bound, ["pca"], TOKEN)
    basic = "Basic " + base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    assert status_of(guard, Access.ANYONE, Host=host) == 200
    for sent in (basic, f"bearer {TOKEN}"):
        assert status_of(guard, Host=host, Authorization=sent) == 200
    for sent in ("", TOKEN, f"Bearer {TOKEN}x", "Bearer \udcff", "Basic !", "Basic é"):
        assert status_of(guard, Host=host, Authorization=sent) == 401


def test_it_does_not_start_beyond_loopback_without_a_token():
    with pytest.raises(OptionError, match="STREAM_PCA_TOKEN"):
        Guard("0.0.0.0", (), "")


def test_every_path_is_guarded_and_described(model):
    with served(model, http_name=("pca",)) as client:
        validate(description := client.get("/openapi.json").json)
        wanted = "/ /health /status /model /episodes /metrics /transform /score /accept"
        assert description["paths"].keys() >= {*wanted.split()}
        for path, operations in description["paths"].items():
            [method] = map(str.upper, operations)
            for headers in ({"Host": "site.example"}, {"Origin": "http://site.example"}):
                assert "site.example" in client.ask(method, path, None, headers).refusal(403)
            status = client.ask(method, path, None, {"Host": "pca"}).status
            assert status == (200 if path == "/health" else 401)


def test_answers_fit_their_description(model):
    with served(model) as client:
        description = client.get("/openapi.json").json
        asked = {path: client.get(path) for path in ("/health", "/status", "/episodes", "/model")}
        asked |= {path: client.post(path, records(ROWS[:3])) for path in ("/transform", "/score")}
    assert asked["/episodes"].json["episodes"][0]["culprit"] == "b"
    for path, answer in asked.items():
        [operation] = description["paths"][path].values()
        schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
        fits(answer.json, schema | {"components": description["components"]})


def test_wrong_requests_get_their_cause(model, capfd):
    with served(model) as client:
        assert "/transform" in client.get("/predict").refusal(404)
        assert "POST" in client.get("/transform").refusal(405)
        assert "keys" in client.get("/model?keys=a").refusal(400)
        assert "limit" in client.get("/episodes?limit=-1").refusal(400)
        assert "twice" in client.get("/model?key=a&key=b").refusal(400)
        assert "no key" in client.get("/status?key=a").refusal(404)
        assert "running monitor" in client.post("/accept", headers=BEARER).refusal(409)
        with socket.create_connection(("127.0.0.1", client.port)) as raw:
            raw.sendall(f"GET / HTTP/1.1\r\nAuthorization : {TOKEN}\r\n\r\n".encode())
            assert b" 400 " in raw.recv(100)
    assert capfd.readouterr().err == ""
