"""A client of a cluster of our own, or of somebody's, and a pass that can be watched."""

from __future__ import annotations

import logging
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import metadata
from multiprocessing import resource_tracker
from typing import Any

import dask
from dask.delayed import Delayed, delayed

from stream_pca.dask.fitting import merged, received
from stream_pca.dask.tasks import Learned
from stream_pca.errors import StreamPCAError, needs_extra

with needs_extra("dask"):
    from distributed import Client, KilledWorker, LocalCluster, as_completed

log = logging.getLogger(__name__)


@contextmanager
def local_client(n_workers: int) -> Iterator[Any]:
    """Processes of one thread each, on loopback and without a dashboard.

    Whoever can reach a scheduler can run code on it, and every user of a machine can reach
    loopback. So connections need a certificate, which is made here and never leaves the cluster.
    """
    quiet: dict[str, Any] = {
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
    }
    with needs_extra("dask"):
        import cryptography  # noqa: F401
    with dask.config.set(quiet), ExitStack() as exits:
        with _interrupts_blocked():
            cluster = LocalCluster(  # type: ignore[no-untyped-call]
                n_workers=n_workers,
                threads_per_worker=1,
                host="127.0.0.1",
                security=True,
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
                env={"POLARS_MAX_THREADS": "1"},
            )
            exits.enter_context(cluster)
        yield exits.enter_context(Client(cluster, set_as_default=False))  # type: ignore[no-untyped-call]


@contextmanager
def _interrupts_blocked() -> Iterator[None]:
    """Ctrl-C goes to workers too, and each would print a traceback. Started here, none hears it."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # starting it unblocks the signal
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def remote_client(address: str) -> Iterator[Any]:
    try:
        client: Any = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise StreamPCAError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        if not client.nthreads():
            log.info("waiting for a worker to join the scheduler")
            client.wait_for_workers(1)
        ours = metadata.version("stream-pca")
        for worker, theirs in client.run(metadata.version, "stream-pca", on_error="return").items():
            if theirs != ours:
                has = f"has stream-pca {theirs}" if isinstance(theirs, str) else "lacks stream-pca"
                raise StreamPCAError(f"the worker at {worker} {has}; install {ours} there")
        yield client


def learn_watched(
    client: Any, leaves: Sequence[Delayed], watcher: Callable[[int, int, int], None]
) -> Learned:
    """Merge the leaves, telling `watcher` the `Learned.counts` of each one as it ends."""
    # A future of each leaf would keep every model on the workers until the end.
    counts = [delayed(Learned.counts)(leaf) for leaf in leaves]
    root, *counted = client.compute([merged(leaves), *counts])
    try:
        for future in as_completed(counted, loop=client.loop):  # type: ignore[no-untyped-call]
            watcher(*future.result())
            future.release()  # or losing its worker would have the part read once more
        return received(root.result())
    except KilledWorker:
        raise StreamPCAError(
            "one part of the source ended every worker that tried it, most likely for lack of "
            "memory; give each worker more, or use fewer of them"
        ) from None
