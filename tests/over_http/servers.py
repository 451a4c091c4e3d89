"""A client, the command as a server, and a webhook's receiver, all on loopback."""

import json
import re
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from stream_pca.service.board import Board
from stream_pca.service.options import HttpOptions
from stream_pca.service.progress import Tracker
from stream_pca.service.reloading import Reloader
from stream_pca.service.web.server import serve_all
from tests.service.programs import running, wait_for

TOKEN = "a-secret-of-the-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def plant(n_rows, seed=0):
    """Four sensors that two causes drive."""
    rng = np.random.default_rng(seed)
    causes = rng.normal(size=(n_rows, 2)) @ [[2, 1, -1, 1], [0.5, -1, 1, 2]]
    return causes + 0.1 * rng.normal(size=(n_rows, 4)) + [10, 20, 30, 40]


def records(rows, **more):
    return [dict(zip("abcd", row, strict=True), **more) for row in np.asarray(rows).tolist()]


@dataclass
class Answer:
    status: int
    body: bytes
    headers: dict

    @property
    def json(self):
        assert self.status == 200, self.body
        return json.loads(self.body)

    def refusal(self, status):
        assert self.status == status, self.body
        return json.loads(self.body)["error"]


class Client:
    def __init__(self, port, process=None):
        self.port, self.process = port, process

    def ask(self, method, path, body=None, headers=()):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, body, dict(headers))
            answer = connection.getresponse()
            return Answer(answer.status, answer.read(), answer.headers)
        finally:
            connection.close()

    def get(self, path, headers=()):
        return self.ask("GET", path, None, headers)

    def post(self, path, value=b"", headers=()):
        return self.ask("POST", path, value if type(value) is bytes else json.dumps(value), headers)

    def until(self, condition):
        """The first status that meets it. Asking more often would slow the server's own work."""
        return wait_for(
            lambda: condition(s := self.get("/status").json) and s, self.process, pause=0.03
        )

    def metrics(self):
        lines = self.get("/metrics").body.decode().splitlines()
        return {name: float(value) for name, value in (x.split() for x in lines if x[0] != "#")}


@contextmanager
def serving(*arguments, **streams):
    """The command, in a process of its own, once it has begun."""
    with running(*arguments, "--http", 0, **streams) as process:
        for line in process.stderr:
            if found := re.search(r"the page is at http://.*:(\d+)/", line):
                client = Client(int(found[1]), process)
                client.until(lambda status: "starting" not in status["problems"])
                yield client
                return
        raise AssertionError("it ended without serving")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def served(path, **options):
    """What `serve` does, in this process."""
    client = Client(free_port())
    client.reloader = Reloader(path, board := Board(Tracker(), 60))
    client.reloader.begin()
    with serve_all(board, HttpOptions(http=client.port, **options)):
        yield client


class Receiver(ThreadingHTTPServer):
    """`answer` gives the status and headers for a record. Those that got a 2xx are `taken`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/SECRET?sig=a%2Fb"
        self.answer, self.tries, self.taken = lambda record: (200, {}), [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        record = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, headers = self.server.answer(record)
        self.server.tries.append((self.path, self.headers, record))
        self.server.taken += [record] * (status < 300)
        self.send_response(status)
        for name, value in {"Content-Length": 0, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass
