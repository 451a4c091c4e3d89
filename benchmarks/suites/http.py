"""Over HTTP.

Each server is one process, and a client keeps four connections busy on loopback. Numbers have six
decimals. The peer is an `async` FastAPI endpoint on uvicorn with uvloop and httptools, with typed
records and a typed answer, no access log, and scikit-learn's `PCA.transform`.

For the backlog, the command reads a topic of JSON messages from a real broker, and is timed from
its start to its end. In the second run it has `--http`, the page is open in Chromium, and a client
sends 100 one-row requests a second. The broker, the browser and the client share its two cores.
"""

import json
import pickle
import re
import selectors
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright
from sklearn.decomposition import PCA

from benchmarks.timing import Figure
from scripts.broker import Broker
from stream_pca import StreamingPCA
from tests.over_http.servers import free_port

COMMAND = [sys.executable, "-m", "stream_pca"]
PEER = "FastAPI and scikit-learn"
CASES = [("8 fields", 8, 3), ("50 fields", 50, 5), ("a vector of 384", 384, 64)]
BACKLOGS = [
    ("`fit`", ["fit", "-k", "5"], "/transform", 6_000_000),
    ("`monitor`", ["monitor", "--emit", "episodes"], "/score", 4_000_000),
    (
        "`monitor` of 100 keys",
        ["monitor", "--by", "pump", "--emit", "episodes"],
        "/score",
        1_500_000,
    ),
]


def table(n_rows, width):
    rng = np.random.default_rng(0)
    return (rng.normal(size=(n_rows, width)) * rng.uniform(1, 10, width)).round(6)


def request(path, value):
    body = json.dumps(value).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def connect(port):
    for _ in range(3000):
        with suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port))
        time.sleep(0.01)
    raise TimeoutError


def answer(connection):
    """(its status line, its body)"""
    head, _, body = connection.recv(1 << 20).partition(b"\r\n\r\n")
    if not head:
        raise ConnectionResetError
    size = int(re.search(rb"(?i)content-length: (\d+)", head)[1])
    while len(body) < size:
        body += connection.recv(1 << 20)
    return head[9:12], body


def rate(port, sent, seconds=1.5):
    """(requests a second, the last scores)"""
    with ExitStack() as exits, selectors.DefaultSelector() as ready:
        for _ in range(4):
            ready.register(connection := exits.enter_context(connect(port)), selectors.EVENT_READ)
            connection.sendall(sent)
        count, waiting, began = 0, 4, time.perf_counter()
        while waiting:
            for event, _ in ready.select():
                status, body = answer(event.fileobj)
                assert status == b"200", body
                count += 1
                if time.perf_counter() - began < seconds:
                    event.fileobj.sendall(sent)
                else:
                    waiting -= 1
        return count / (time.perf_counter() - began), json.loads(body)["scores"]


@contextmanager
def process(*command):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*map(str, command)], **quiet) as running:
        try:
            yield running
        finally:
            running.kill()


def transforming(folder, title, width, k):
    rows, vector = table(3000, width), "vector" in title
    names = None if vector else [f"sensor_{column}" for column in range(width)]
    StreamingPCA(k).fit(rows, columns=names).save(folder / "m.npz")
    (folder / "m.pickle").write_bytes(pickle.dumps((PCA(k, svd_solver="full").fit(rows), names)))
    values = rows[:1000].tolist()
    records = [{"embedding": v} if vector else dict(zip(names, v, strict=True)) for v in values]
    ours, theirs = free_port(), free_port()
    with (
        process(*COMMAND, "serve", folder / "m.npz", "--http", ours),
        process(sys.executable, "-m", "benchmarks.fastapi_peer", folder / "m.pickle", theirs),
    ):
        for size, value, target in (("one row", records[0], 2), ("1,000 rows", records, 3)):
            sent = request("/transform", value)
            rounds = [[rate(port, sent) for port in (ours, theirs)] for _ in range(3)]
            (_, found), (_, expected) = rounds[-1]
            np.testing.assert_allclose(np.abs(found), np.abs(expected), atol=1e-6)
            mine, peer = (max(each[side][0] for each in rounds) for side in (0, 1))
            case = f"`/transform`, {size} of {title}: {mine:,.0f} a second"
            yield Figure(case, PEER, mine / peer, target)


def under_load(command, sent, page):
    began, port, answered = time.perf_counter(), free_port(), 0
    with process(*command, "--http", port) as running, connect(port) as connection:
        page.goto(f"http://127.0.0.1:{port}/", wait_until="commit")
        due = first = time.perf_counter()
        with suppress(ConnectionError):
            while running.poll() is None:
                time.sleep(max(0, (due := due + 0.01) - time.perf_counter()))
                connection.sendall(sent)
                answered += answer(connection)[0] == b"200"
        assert running.wait() == 0
        ended = time.perf_counter()
    assert page.locator("#figures").inner_text()
    page.goto("about:blank")
    return ended - began, answered / (ended - first)


def backlogs():
    names = [f"sensor_{column}" for column in range(20)]
    rows = enumerate(table(50_000, 20).tolist())
    records = [dict(zip(names, row, strict=True), pump=f"p{n % 100}") for n, row in rows]
    messages = [json.dumps(record).encode() for record in records]
    with Broker() as broker, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for title, (name, *flags), path, count in BACKLOGS:
            broker.flood(topic := broker.create_topic(3), messages, count // len(messages))
            command, alone, loaded = [*COMMAND, name, broker.url(topic), *flags], [], []
            for _ in range(2):
                began = time.perf_counter()
                with process(*command) as running:
                    assert running.wait() == 0
                alone.append(time.perf_counter() - began)
                loaded.append(under_load(command, request(path, records[0]), page))
            seconds, answered = min(loaded)
            case = (
                f"{title}, {count:,} messages of 20 fields, with {answered:.0f} `{path}` a second"
            )
            yield Figure(case, "the same, alone", min(alone) / seconds, 0.8, "")


def figures():
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            yield from transforming(Path(folder), *case)
    yield from backlogs()
