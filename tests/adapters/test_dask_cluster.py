"""A real `distributed` cluster of separate processes, on loopback."""

import json
import os
import signal
import socket
import subprocess
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

from stream_pca import RowError, StreamingPCA
from stream_pca.dask import fit, transform
from stream_pca.dask.cluster import local_client
from tests.cli.conftest import cli  # noqa: F401
from tests.reference import assert_decomposes, batch_covariance, make_rows
from tests.service.programs import COMMAND, append, assert_batch_pca, lines, wait_for, write_csv

pytestmark = pytest.mark.slow
# ruff: noqa: F811


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture
def on_cluster(client):
    return "--scheduler", client.scheduler.address


@pytest.fixture
def rows():
    rows = make_rows(0, 1200, 4, mean=1e3)
    rows[9::10, 1] = np.nan
    return rows


@pytest.fixture
def folder(tmp_path, rows):
    (tmp_path / "rows").mkdir()
    for index, part in enumerate(np.split(rows, 12)):
        write_csv(tmp_path / "rows" / f"{index:02}.csv", part)
    return tmp_path / "rows"


def complete(rows):
    return rows[~np.isnan(rows).any(axis=1)]


def test_arrays_and_frames_equal_one_machine(client, rows):
    for data in (da.from_array(rows, chunks=(70, 3)), dd.from_pandas(pd.DataFrame(rows), 20)):
        pca = fit(data, StreamingPCA(3, missing="skip"), scheduler=client)
        assert pca.n_skipped_rows_ == 120
        assert_decomposes(pca.basis, batch_covariance(complete(rows)))
        scores = transform(data, pca).compute(scheduler=client)
        np.testing.assert_allclose(scores, pca.transform(rows), atol=1e-10)
    with pytest.raises(RowError, match="row 9, column 1: the value is missing"):
        fit(da.from_array(rows, chunks=70), scheduler=client)


def test_rows_reach_neither_the_client_nor_the_scheduler(client):
    """Both live in this process, whose memory never rises by as much as a chunk."""
    array = da.random.default_rng(0).normal(size=(1_500_000, 8), chunks=(500_000, 8))
    chunk = array.blocks[0].nbytes
    tracemalloc.start()
    try:
        with client.as_current():
            pca = fit(array, StreamingPCA(2))
            assert tracemalloc.get_traced_memory()[1] < chunk / 2
            rows = array.compute()
            assert tracemalloc.get_traced_memory()[1] > chunk
    finally:
        tracemalloc.stop()
    assert_decomposes(pca.basis, batch_covariance(rows))


def test_a_worker_killed_mid_run_loses_and_repeats_no_row(client, tmp_path):
    rows = make_rows(0, 4000, 6)
    rows[::8, 2] = np.nan

    def read(index):
        """The first worker that comes to a late part, having learned others, waits to be killed."""
        mine = list(tmp_path.glob(f"read-*-{os.getpid()}"))
        (tmp_path / f"read-{index}-{os.getpid()}").touch()
        if len(mine) >= 5:
            try:
                (tmp_path / "victim").symlink_to(str(os.getpid()))
                time.sleep(300)
            except FileExistsError:
                pass
        return pd.DataFrame(rows[100 * index : 100 * index + 100])

    meta = pd.DataFrame(rows[:0])
    frame = dd.from_delayed([dask.delayed(read)(index) for index in range(40)], meta)
    workers = set(client.run(os.getpid).values())
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(fit, frame, StreamingPCA(3, missing="skip"), scheduler=client)
        wait_for((tmp_path / "victim").is_symlink)
        victim = int(str((tmp_path / "victim").readlink()))
        assert victim in workers
        os.kill(victim, signal.SIGKILL)
        pca = running.result(timeout=200)
    assert len(list(tmp_path.glob("read-*"))) > 40
    assert (pca.n_rows_seen_, pca.n_skipped_rows_) == (3500, 500)
    assert_decomposes(pca.basis, batch_covariance(complete(rows)))
    client.wait_for_workers(2, timeout=200)


def test_a_topics_partitions(client, on_cluster, broker, rows, cli):
    topic = broker.create_topic(partitions=4)
    records = [
        {name: value for name, value in zip("abcd", row, strict=True) if value == value}
        for row in rows.tolist()
    ]
    messages = [json.dumps(record).encode() for record in records]
    for partition, part in enumerate([messages[:500], [*messages[500:800], b"{oops"]], 1):
        broker.produce(topic, part, partition=partition)
    broker.produce(topic, messages[800:], partition=3)
    pca = fit(broker.url(topic), StreamingPCA(3, missing="skip"), scheduler=client)
    assert (pca.n_rows_seen_, pca.n_skipped_rows_) == (1080, 120)
    assert_decomposes(pca.basis, batch_covariance(complete(rows)))
    scores = transform(broker.url(topic), pca).compute(scheduler=client)
    np.testing.assert_allclose(scores, pca.transform(rows), atol=1e-10)

    outcome = cli("fit", broker.url(topic), *on_cluster, "-o", "first.npz")
    assert "bad messages set aside: 1" in outcome.out
    assert "partition 2, offset 300" in outcome.err
    broker.produce(topic, messages[:9])
    result = cli("fit", broker.url(topic), "--from", "first.npz", "--json").json
    assert_batch_pca(result, np.vstack([complete(rows), rows[:9]]))


def test_the_command_gives_the_one_machine_result_and_a_model_that_knows_its_rows(
    cli, on_cluster, folder, rows
):
    write_csv(folder / "12.csv", np.hstack([rows[1:5], rows[1:5, :1]]), "a,b,c,d,late")
    alone = cli("fit", folder, "--json", "-o", "alone.npz").json
    outcome = cli("fit", folder, *on_cluster, "--json", "-o", "shared.npz")
    assert "13 of 13 parts: 1,084 rows" in outcome.err
    assert 'not learning column "late"' in outcome.err
    for key in ("features", "rows", "skipped_rows"):
        assert outcome.json[key] == alone[key]
    np.testing.assert_allclose(outcome.json["components"], alone["components"], atol=1e-9)
    assert "overlap" in cli("merge", "alone.npz", "shared.npz", "-o", "both.npz", status=1).err
    append(folder / "03.csv", lines(rows[1:8]))
    result = cli("fit", folder, "--from", "shared.npz", "--json").json
    assert_batch_pca(result, np.vstack([complete(rows), rows[1:5], rows[1:8]]))


def test_the_command_explains_bad_input(cli, on_cluster, folder):
    append(folder / "07.csv", "1,2,inf,4\n")
    assert '07.csv, line 102, column "c"' in cli("fit", folder, *on_cluster, status=1).err
    write_csv(folder / "07.csv", np.tile([1, 2, np.nan, 4], (2000, 1)))
    assert "rows are incomplete" in cli("fit", folder, *on_cluster, "-o", "m.npz", status=1).err
    assert not Path("m.npz").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--workers", 0], "--workers is from 1 to"),
        (["--workers", 100_000], "--workers is from 1 to"),
        (["--workers", 2, "--scheduler", "127.0.0.1:1"], "choose one"),
        (["--workers", 2, "--follow"], "--follow does not go with a cluster"),
        (["--workers", 2, "--snapshots", "models"], "--snapshots does not go with a cluster"),
        (["--workers", 2, "--from", "model.npz"], "--from does not go with a cluster"),
        (["--workers", 2, "--window", 100], "no common order"),
        (["--workers", 2, "--method", "oja", "-k", 2], "does not support merge"),
    ],
)
def test_the_command_refuses_what_does_not_go_with_a_cluster(cli, folder, flags, message):
    assert message in cli("fit", folder, *flags, status=2).err


def test_a_scheduler_that_is_not_there(cli, folder):
    with socket.socket() as held, dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        held.bind(("127.0.0.1", 0))  # ours, and not listening
        address = f"127.0.0.1:{held.getsockname()[1]}"
        error = cli("fit", folder, "--scheduler", address, status=1).err
    assert f"cannot reach a Dask scheduler at {address}" in error


def test_local_workers_say_nothing_but_progress(folder, rows):
    command = [*COMMAND, "fit", str(folder), "--workers", "2", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert_batch_pca(json.loads(done.stdout), complete(rows))
    assert [line for line in done.stderr.splitlines() if "of 12 parts" not in line] == []


def test_ctrl_c_ends_the_workers_without_a_traceback(folder):
    def started():
        children = psutil.Process(process.pid).children()
        return len(children) >= 3 and children  # two workers and the resource tracker

    with subprocess.Popen(
        [*COMMAND, "fit", str(folder), "--workers", "2"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        children = wait_for(started, process)
        os.killpg(process.pid, signal.SIGINT)
        assert process.stderr.read() == "Error: interrupted\n"
    assert process.returncode == 130
    wait_for(lambda: not any(map(is_running, children)))


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_local_cluster_listens_on_loopback_alone_and_asks_for_a_certificate():
    def listening(pid):
        found = psutil.Process(pid).net_connections()
        return {each.laddr for each in found if each.status == psutil.CONN_LISTEN}

    before = listening(os.getpid())
    with local_client(1) as local:
        (worker,) = local.run(os.getpid).values()
        addresses = (listening(os.getpid()) - before) | listening(worker)
        assert {address.ip for address in addresses} == {"127.0.0.1"}
        assert local.scheduler.address.startswith("tls://")
        assert local.security.require_encryption
