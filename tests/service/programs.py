"""Writing small tables, and running the command as a process of its own."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np

COMMAND = [sys.executable, "-m", "stream_pca"]


def lines(rows):
    return "".join(",".join(map(repr, row)) + "\n" for row in np.asarray(rows).tolist())


def write_csv(path, rows, header="a,b,c,d"):
    path.write_text(f"{header}\n{lines(rows)}")
    return path


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def variances(rows, **weights):
    return np.linalg.eigvalsh(np.cov(np.asarray(rows).T, **weights))[::-1]


def assert_batch_pca(result, rows):
    """`result` is what `--json` prints."""
    assert result["rows"] == len(rows)
    found = result["explained_variance"]
    np.testing.assert_allclose(found, variances(rows)[: len(found)], rtol=1e-9)
    np.testing.assert_allclose(result["mean"], np.mean(rows, axis=0), rtol=1e-10)


@contextmanager
def running(*arguments, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], text=True, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition, process=None, seconds=120, pause=0.005):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        assert process is None or process.poll() is None, process.stderr.read()
        time.sleep(pause)
    return found


def latest_rows(folder):
    path = folder / "latest.json"
    return json.loads(path.read_text())["rows"] if path.exists() else 0
