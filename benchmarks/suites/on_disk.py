"""Arrays on disk and queries, from Python.

The AnnData is 50,000 cells by 2,000 genes of float32 log counts from 30 programmes, opened with
`backed="r"`. We time `StreamingPCA(50).fit_transform` of it, since scanpy's `pca` gives scores too.
scanpy cannot take a backed sparse matrix, so it reads the file whole; it runs with its default
solver, and with `covariance_eigh`, as exact as ours. The other cases are 20 million values in 500
columns, against scikit-learn's `IncrementalPCA` on batches of 10,000 rows from the same object.
Memory is the peak resident size of a process that fits 100 million values.
"""

import inspect
import sys
import tempfile
from pathlib import Path

import anndata
import h5py
import numpy as np
import pyarrow.parquet as pq
import scanpy
from scipy import sparse
from sklearn.decomposition import IncrementalPCA

from benchmarks.suites.files import frame, peak_of
from benchmarks.timing import Figure, race
from stream_pca import StreamingPCA

ROWS = 10_000


def log_counts(cells, genes=2000):
    rng = np.random.default_rng(0)
    programmes = rng.gamma(0.1, 1, (30, genes))
    rates = (rng.gamma(0.2, 0.2, (5000, 30)) @ programmes for _ in range(cells // 5000))
    parts = [sparse.csr_matrix(np.log1p(rng.poisson(rate), dtype="f4")) for rate in rates]
    return sparse.vstack(parts)


def cells(folder):
    counts, path = log_counts(50_000), folder / "cells.h5ad"

    def ours():
        data = anndata.read_h5ad(path, backed="r")
        StreamingPCA(50).fit_transform(data)
        data.file.close()

    def theirs(solver):
        return lambda: scanpy.pp.pca(anndata.read_h5ad(path), 50, svd_solver=solver)

    share = counts.nnz / np.prod(counts.shape)
    for case, matrix in {f"{share:.0%} filled": counts, "dense": counts.toarray()}.items():
        anndata.AnnData(matrix).write_h5ad(path)
        peers = {"scanpy": theirs(None), "scanpy, `covariance_eigh`": theirs("covariance_eigh")}
        times = race({"ours": ours, **peers}, rounds=2, seconds=4)
        for name in peers:
            target = 2 if name == "scanpy" else None
            yield Figure(f"backed AnnData, {case}", name, times[name] / times["ours"], target)


def opened(kind, folder):
    """(the object, its batches for scikit-learn). Also runs in a process of its own."""
    if kind == "h5py dataset":
        import h5py

        data = h5py.File(f"{folder}/a.h5")["x"]
        return data, lambda: (data[at : at + ROWS] for at in range(0, len(data), ROWS))
    if kind == "polars LazyFrame":
        import polars

        data = polars.scan_parquet(f"{folder}/a.parquet")
        return data, lambda: (part.to_numpy() for part in data.collect_batches(chunk_size=ROWS))
    if kind == "Arrow dataset":
        import pyarrow.dataset

        data = pyarrow.dataset.dataset(f"{folder}/a.parquet")
        return data, lambda: (part.to_pandas() for part in data.to_batches(batch_size=ROWS))
    import duckdb

    data = duckdb.read_parquet(f"{folder}/a.parquet")
    return data, lambda: (part.to_pandas() for part in data.to_arrow_reader(ROWS))


KINDS = "h5py dataset", "polars LazyFrame", "Arrow dataset", "DuckDB relation"


def store(values, folder):
    table = frame(values, 500)
    pq.write_table(table.to_arrow(), folder / "a.parquet", row_group_size=ROWS)
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("x", data=table.to_numpy(order="c"), chunks=True)


def speed(kind, folder):
    data, batches = opened(kind, folder)

    def peer():
        pca = IncrementalPCA(5)
        for batch in batches():
            pca.partial_fit(batch)

    times = race({"ours": lambda: StreamingPCA(5).fit(data).basis, "peer": peer}, rounds=2)
    return Figure(kind, "IncrementalPCA", times["peer"] / times["ours"], 3)


def memory(kind, folder):
    script = (
        f"from stream_pca import StreamingPCA\n{inspect.getsource(opened)}"
        f"StreamingPCA(5).fit(opened({kind!r}, {str(folder)!r})[0]).basis"
    )
    peak = peak_of(sys.executable, "-c", script)
    return Figure(f"{kind}, 800 MB", "peak memory", peak, 400, "MiB", at_most=True)


def figures():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from cells(folder)
        for measure, values in ((speed, 2 * 10**7), (memory, 10**8)):
            (folder := folder / str(values)).mkdir()
            store(values, folder)
            yield from (measure(kind, folder) for kind in KINDS)
