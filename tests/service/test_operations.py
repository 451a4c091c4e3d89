"""The command as a process that is left running, watched, signalled and killed."""

import json
import os
import random
import re
import select
import signal
import socket
import subprocess
import time
from http.client import HTTPConnection

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from stream_pca import StreamingPCA, StreamPCAError, load, subscribe
from tests.service.programs import (
    COMMAND,
    append,
    assert_batch_pca,
    latest_rows,
    lines,
    running,
    wait_for,
    write_csv,
)

ROWS = np.random.default_rng(0).normal(size=(300, 4)) * [5, 3, 2, 1] + 100


def metrics_of(process):
    """A function that scrapes the process, at the address that it logs."""
    host, port = re.search(r"http://(.+):(\d+)/metrics", process.stderr.readline()).groups()
    assert host == "127.0.0.1"

    def scrape():
        connection = HTTPConnection(host, int(port))
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
        connection.close()
        return {sample.name: sample.value for family in families for sample in family.samples}

    return scrape


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_follower_with_a_snapshot_and_the_result(tmp_path, number):
    path, folder = write_csv(tmp_path / "a.csv", ROWS[:100]), tmp_path / "s"
    call = ["fit", path, "-k", 2, "--follow", "--snapshots", folder, "--every", 200, "--json"]
    with running(*call, "--metrics-port", 0) as process:
        scrape = metrics_of(process)
        append(path, lines(ROWS[100:]))
        wait_for(lambda: scrape()["stream_pca_rows_total"] == 300, process)
        metrics = scrape()
        assert 0.5 < metrics["stream_pca_explained_variance_ratio"] < 1
        assert metrics["stream_pca_last_snapshot_timestamp_seconds"] <= time.time()
        with pytest.raises(StreamPCAError, match="another process"):
            next(subscribe(path, StreamingPCA(), snapshots=folder))
        process.send_signal(number)
        out, _ = process.communicate()
    assert process.returncode == 0
    assert_batch_pca(json.loads(out), ROWS)
    assert load(folder).n_samples_seen_ == latest_rows(folder) == 300


def test_counters_start_from_0_in_each_process(tmp_path):
    path, folder = write_csv(tmp_path / "a.csv", ROWS[:200]), tmp_path / "s"
    list(subscribe(path, StreamingPCA(missing="skip"), snapshots=folder))
    append(path, lines(ROWS[200:]))
    with running("fit", path, "--follow", "--snapshots", folder, "--metrics-port", 0) as process:
        scrape = metrics_of(process)
        wait_for(lambda: scrape()["stream_pca_model_rows"] == 300, process)
        assert scrape()["stream_pca_rows_total"] == 100


def test_a_follower_may_be_stopped_before_any_row(tmp_path):
    with running("fit", tmp_path, "--follow", "--every", "10ms") as process:
        assert any("0 rows" in line for line in process.stderr)
        process.terminate()
        assert "before there were enough rows" in process.stderr.read()
        assert process.wait() == 0


def test_an_interrupted_file_gives_no_result_but_resumes(tmp_path):
    rows = np.tile(ROWS, (100, 1))
    call = ["fit", write_csv(tmp_path / "a.csv", rows), "--snapshots", tmp_path / "s", "--json"]
    with running(*call, "--every", 2) as process:
        wait_for(lambda: latest_rows(tmp_path / "s"), process)
        process.terminate()
        out, err = process.communicate()
    assert (process.returncode, out) == (128 + signal.SIGTERM, "")
    assert "the same command resumes" in err
    with running(*call) as process:
        assert_batch_pca(json.loads(process.communicate()[0]), rows)


def test_a_slow_pipe_is_learned_as_it_comes(tmp_path):
    call = ["fit", "-", "--snapshots", tmp_path, "--every", "50ms", "--json"]
    with running(*call, stdin=subprocess.PIPE) as process:
        process.stdin.write("a,b,c,d\n")
        for end in (50, 100):
            process.stdin.write(lines(ROWS[end - 50 : end]))
            process.stdin.flush()
            wait_for(lambda end=end: latest_rows(tmp_path) == end, process)
        process.terminate()
        assert_batch_pca(json.loads(process.stdout.read()), ROWS[:100])


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(StreamPCAError, match=f"port {port}"):
            next(subscribe([ROWS], StreamingPCA(), metrics_port=port))


def test_a_terminal_gets_a_live_view_and_its_cursor_back(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = os.openpty()
    screen = bytearray()

    def shows(*words):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return all(word in screen for word in words)

    path = write_csv(tmp_path / "a.csv", ROWS)
    with running(
        "fit", path, "-k", 2, "--follow", "--every", 100, "--json", stderr=theirs
    ) as process:
        wait_for(lambda: shows(b"300", b"rows/s", b"2 components explain", b"chance"))
        process.terminate()
        wait_for(lambda: shows(b"\x1b[?25h"))
        assert_batch_pca(json.loads(process.communicate()[0]), ROWS)
    os.close(ours)
    os.close(theirs)


@pytest.mark.slow
def test_a_hundred_kills_lose_and_repeat_no_row(tmp_path):
    chance = random.Random(0)
    rows = np.random.default_rng(1).normal(size=(101 * 2000, 4)) * [5, 3, 2, 1]
    rows += np.linspace(0, 50, len(rows))[:, None]  # a drift, so that no row can stand for another
    text, path, folder = "a,b,c,d\n" + lines(rows), tmp_path / "a.csv", tmp_path / "s"
    call = ["fit", path, "--snapshots", folder, "--keep", 2, "--json"]
    piece, unfinished = len(text) // 101, 0
    for kill in range(100):
        append(path, text[kill * piece : (kill + 1) * piece])  # ends in the middle of a line
        before = latest_rows(folder)
        every = chance.choice([1, 7, 50, 300])
        with running(*call, "--follow", "--every", every, stderr=subprocess.DEVNULL) as process:
            if kill % 10:  # the others die while starting or resuming
                wait_for(lambda before=before: latest_rows(folder) > before, process)
            time.sleep(chance.uniform(0, 0.03 if kill % 10 else 0.5))
            assert process.poll() is None
        unfinished += latest_rows(folder) < (kill + 1) * 2000 - 1000
    assert unfinished > 30, "most kills should land while rows are being learned"
    append(path, text[100 * piece :])
    done = subprocess.run([*COMMAND, *map(str, call)], capture_output=True, check=True)
    assert_batch_pca(json.loads(done.stdout), rows)
    assert len(list(folder.glob("*.npz"))) == 2
    assert not list(folder.glob(".*.partial"))
