"""On a Dask cluster.

Two worker processes of one thread each, on loopback, with the array already in their memory: a
million rows of 50 features in chunks of 100,000, and 120,000 rows of 768 in chunks of 20,000, which
is Dask's usual size. Everyone finds 10 components, and the time includes the solve. dask-ml's
`IncrementalPCA` takes a chunk as its batch, since its default batch is far smaller. The last rows
are the inputs and the result of the calculation in [Dask](dask.md#a-billion-rows), which is no
measurement.
"""

import math
import pickle
from contextlib import contextmanager
from functools import partial
from itertools import cycle

import dask.array as da
import numpy as np
from dask_ml import decomposition
from distributed import Client, LocalCluster, wait

from benchmarks.streams import make_stream
from benchmarks.timing import Figure, race
from stream_pca import StreamingPCA
from stream_pca.dask import fit
from stream_pca.dask.fitting import FAN_IN

K = 10
CASES = [(50, 10, 100_000, 15, 5), (768, 6, 20_000, 4, 2)]
"""(features, chunks, rows in each, target against IncrementalPCA, target against PCA)"""
ROWS, WORKERS, CHUNK_ROWS, NETWORK = 10**9, 100, 100_000, 125e6
"""The calculation's job, with its network in bytes a second."""


def make_chunk(n_rows, width, seed):
    rows = make_stream(n_rows, width)
    rows += np.random.default_rng(seed).random(rows.shape)
    return rows


def make_array(width, n_chunks, n_rows):
    """Dealt evenly among the workers."""
    client = Client.current()
    homes = cycle(client.nthreads())
    chunks = [
        client.submit(make_chunk, n_rows, width, seed, workers=[next(homes)])
        for seed in range(n_chunks)
    ]
    array = da.concatenate([da.from_delayed(chunk, (n_rows, width), float) for chunk in chunks])
    array = array.persist()
    wait(array)
    return array


def ours(array):
    return fit(array, StreamingPCA(K)).components_


def peers(array):
    batch = array.chunks[0][0]
    return {
        "IncrementalPCA": lambda: decomposition.IncrementalPCA(K, batch_size=batch).fit(array),
        "PCA": lambda: decomposition.PCA(K).fit(array),
    }


def bare_products(array):
    return array.map_blocks(lambda rows: (rows.T @ rows)[:1], meta=array._meta).compute()


@contextmanager
def workers(count):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=count, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **loopback
        ) as cluster,
        Client(cluster),
    ):
        yield


def figures():
    with workers(2):
        for width, n_chunks, n_rows, *targets in CASES:
            small = make_array(width, 4, 1000)
            for warm_up in (partial(ours, small), *peers(small).values()):  # the workers' imports
                warm_up()
            array, case = make_array(width, n_chunks, n_rows), f"`fit`, {width} features"
            limit = partial(bare_products, array)
            times = race({"ours": partial(ours, array), "bare": limit, **peers(array)}, seconds=3)
            for peer, target in zip(peers(array), targets, strict=True):
                yield Figure(case, f"dask-ml `{peer}`", times[peer] / times["ours"], target)
            yield Figure(case, "a bare `X.T @ X` of each chunk", times["bare"] / times["ours"])
        del array, small, limit
    with workers(1):
        alone = race({"ours": partial(ours, make_array(width, n_chunks, n_rows))}, seconds=6)[
            "ours"
        ]
    yield Figure("Two workers, 768 features", "one worker", alone / times["ours"], 1.5)
    yield from a_billion_rows(n_chunks * n_rows / alone)


def a_billion_rows(rate):
    one, other = (StreamingPCA(K).fit(make_stream(2000, 768, seed=seed)) for seed in (0, 1))
    size = len(pickle.dumps(one))
    merging = race({"merge": lambda: one.merge(pickle.loads(pickle.dumps(other)))})["merge"]
    yield Figure("One core learns, 768 features", "", rate, unit="rows/s")
    yield Figure("A summary of 768 features", "", size / 1e6, unit="MB")
    yield Figure("Packing, unpacking and merging one", "", merging * 1e3, unit="ms")
    n_tasks, each = ROWS / CHUNK_ROWS, merging + size / NETWORK
    merges = n_tasks * FAN_IN / (FAN_IN - 1) / WORKERS + FAN_IN * math.ceil(
        math.log(n_tasks, FAN_IN)
    )
    seconds = ROWS / WORKERS / rate + merges * each
    yield Figure("A billion rows on 100 workers, calculated", "", seconds, unit="s")
