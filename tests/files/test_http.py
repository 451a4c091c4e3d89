"""Downloads, and the secrets in their URLs."""

import http.server
import threading
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest
from numpy.testing import assert_array_equal

from stream_pca_connectors.files.io import location
from stream_pca_connectors.protocol import SourceError
from tests.cli.conftest import cli  # noqa: F401
from tests.files.reading import lines, matrix, read, text

X = matrix(200)
BODY = text("a,b,c", lines(X)).encode()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if "forbidden" in self.path:
            return self.send_error(403)
        body = text("a,b,c", lines(X[::-1])).encode() if "id=2" in self.path else BODY
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        for start in range(0, len(body), 500) if self.command == "GET" else ():
            self.wfile.write(body[start : start + 500])
            time.sleep(0.1 if "slow" in self.path else 2 if "stalled" in self.path else 0)
        return None

    do_HEAD = do_GET

    def handle(self):
        with suppress(ConnectionError):  # the reader may hang up
            super().handle()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.asked, httpd.url = [], f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


def test_a_download_may_take_any_time_but_not_fall_silent(server, monkeypatch):
    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.2))
    monkeypatch.setattr(location, "_SILENCE", 0.6)
    assert_array_equal(read(f"{server.url}/slow.csv").values, X)
    with pytest.raises(SourceError, match=r"stalled.csv: .* did not answer in time"):
        read(f"{server.url}/stalled.csv")


def test_a_proxy_is_used(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    assert_array_equal(read(url := f"{server.url}/a.csv").values, X)
    assert {*server.asked} == {url}  # only a proxy is asked for the whole URL


def test_a_url_is_sent_as_it_was_signed(server):
    read(f"{server.url}/a b%7E.csv?sig=a%2Fb%3D&at=1%3A2#part")
    assert {*server.asked} == {"/a%20b%7E.csv?sig=a%2Fb%3D&at=1%3A2"}


def test_the_status_of_a_refusal_is_shown(server):
    with pytest.raises(SourceError, match=r"forbidden.csv: .* answered 403 Forbidden$"):
        read(f"{server.url}/forbidden.csv?sig=SECRET")


@pytest.mark.parametrize(
    "url",
    [
        "http://{}/a.csv?q='x'&key=SECRET",
        'http://{}/a.csv?q="x y"&key=SECRET',
        "http://{}/a.csv?SECRET",
        "http://{}/a.csv#token=SECRET",
        "HTTP://me:SECRET@{}/a.csv",
        "http://me:p@SECRET@{}/a.csv?mail=a@b&SECRET",
    ],
)
def test_secrets_reach_no_snapshot_record_or_message(cli, server, url):  # noqa: F811
    url = url.format(server.url.removeprefix("http://"))
    call = "--snapshots", "s", "-o", "records.csv"
    said = cli("monitor", url, *call).err
    said += cli("monitor", url.replace("SECRET", "SECRET2"), *call).err
    said += cli("fit", url.replace("a.csv", "forbidden.csv"), status=1).err
    said += cli("fit", url.replace("127.0.0.1:", "127.0.0.1:x"), status=1).err
    assert "after 200 rows" in said
    records = Path("records.csv").read_text()
    assert records.count(f"{server.url.removeprefix('http')}/a.csv, line") == 200
    assert "SECRET" not in said + records
    for path in Path("s").glob("*.npz"):
        with zipfile.ZipFile(path) as archive:
            assert b"SECRET" not in archive.read("meta.npy").replace(b"\0", b"")


def test_urls_that_differ_only_in_their_query_are_different_files(server):
    urls = [f"{server.url}/a.csv?id={number}" for number in (1, 2)]
    table = read(*urls)
    assert len(table.values) == 400
    assert not read(*urls, position=table.position).batches
    assert not read(*urls[::-1], position=table.position).batches
