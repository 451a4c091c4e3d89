"""Reading files of named arrays and tables.

By the method of the `files` suite: each file is written with its library's defaults. The script
slices with that library, or takes the whole table where it cannot slice, and the bare read is that
library's too; for ARFF it is polars on the lines under the header.
"""

import inspect
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import io, sparse

from benchmarks.suites.files import COMMAND, ROOT, in_process, peak_memory, process
from benchmarks.timing import Figure, race
from tests.files import formats

NARROW_AND_WIDE = {
    "hdf5": 3 * 10**7,
    "zarr": 2 * 10**7,
    "npz": 3 * 10**7,
    "safetensors": 6 * 10**7,
    "mat": 2 * 10**7,
    "sqlite": 3 * 10**6,
    "arff": 5 * 10**6,
}
WIDE = {"73.mat": 10**7, "datasets": 4 * 10**7}


def write(kind, x, path):
    match kind:
        case "hdf5":
            formats.hdf5(path, {"x": x})
        case "zarr":
            formats.zarr_array(path, x)
        case "npz":
            np.savez(path, x=x)
        case "safetensors":
            formats.WRITERS["a.safetensors"](path, x.astype(np.float32))
        case "mat":
            io.savemat(path, {"x": x})
        case "73.mat":
            formats.matlab_73(path, {"x": x})
        case "sqlite":
            formats.database(path, x=formats.table(x).to_pandas())
        case "arff":
            import polars as pl

            header = "".join(f"@attribute {name} numeric\n" for name in formats.names(x))
            rows = pl.DataFrame(x).write_csv(include_header=False)
            path.write_text(f"@relation x\n{header}@data\n{rows}")
        case "datasets":
            import datasets

            datasets.disable_progress_bars()
            datasets.Dataset.from_dict({"x": x.astype(np.float32)}).save_to_disk(path)
        case "10x" | "10x.h5":
            writer = formats.tenx_folder if kind == "10x" else formats.tenx_hdf5
            writer(path, x.astype(np.int32), formats.names(x))
        case _:
            x = x.astype(np.float32)
            formats.annotated(x.tocsc() if kind == "csc.h5ad" else x).write_h5ad(path)


def opened(kind, path):
    """The rows as their own library gives them: on disk where it can. It imports what it needs."""
    if kind in ("hdf5", "73.mat"):
        import h5py

        return h5py.File(path)["x"] if kind == "hdf5" else h5py.File(path)["x"][:].T
    if kind == "zarr":
        import zarr

        return zarr.open(path)
    if kind == "npz":
        import numpy as np

        return np.load(path)["x"]
    if kind == "safetensors":
        from safetensors.numpy import load_file

        return load_file(path)["x"]
    if kind == "mat":
        from scipy.io import loadmat

        return loadmat(path)["x"]
    if kind == "arff":
        import pandas as pd
        from scipy.io.arff import loadarff

        return pd.DataFrame(loadarff(path)[0])
    if kind.endswith("h5ad"):
        import anndata

        return anndata.read_h5ad(path, backed="r" if kind != "csc.h5ad" else None).X
    import scanpy

    return (scanpy.read_10x_mtx if kind == "10x" else scanpy.read_10x_h5)(path).X


def owners_script(kind, path):
    from sklearn.decomposition import IncrementalPCA

    rows, pca = 10_000, IncrementalPCA(5)
    if kind == "sqlite":
        import sqlite3

        import pandas as pd

        chunks = pd.read_sql("SELECT * FROM x", sqlite3.connect(path), chunksize=rows)
    elif kind == "datasets":
        from datasets import load_from_disk

        chunks = (batch["x"] for batch in load_from_disk(path).with_format("numpy").iter(rows))
    else:
        whole = opened(kind, path)
        chunks = (whole[start : start + rows] for start in range(0, whole.shape[0], rows))
    for chunk in chunks:
        pca.partial_fit(chunk.toarray() if hasattr(chunk, "toarray") else chunk)


def bare_read(kind, path):
    if kind == "sqlite":
        import sqlite3

        return np.array(sqlite3.connect(path).execute("SELECT * FROM x").fetchall())
    if kind == "arff":
        import polars as pl

        return pl.read_csv(path, has_header=False, comment_prefix="@").to_numpy()
    if kind == "datasets":
        from datasets import load_from_disk

        lists = load_from_disk(path).data["x"].combine_chunks()
        return lists.flatten().to_numpy().reshape(len(lists), -1)
    whole = opened(kind, path)
    return whole if isinstance(whole, np.ndarray) or sparse.issparse(whole) else whole[:]


def bare_ratio(kind, path):
    contenders = {"ours": in_process(path), "peer": lambda: (X := bare_read(kind, path)).T @ X}
    race(contenders, rounds=1)  # for the imports
    times = race(contenders, rounds=3, seconds=0.6)
    return times["peer"] / times["ours"]


def measured(kind, shape, x, folder):
    write(kind, x, path := Path(folder) / f"a.{kind}")
    size = sum(file.stat().st_size for file in (path, *path.rglob("*")))
    case, call = f"{kind}, {shape}, {size / 1e6:.0f} MB", f"({kind!r}, {str(path)!r})"
    script = "".join(map(inspect.getsource, (opened, owners_script))) + f"owners_script{call}"
    times = race({"ours": process(*COMMAND, path), "peer": process(sys.executable, "-c", script)})
    yield Figure(case, "IncrementalPCA", times["peer"] / times["ours"], 3)
    script = f"from benchmarks.suites.containers import *; print(bare_ratio{call})"
    tuned = os.environ | {"OPENBLAS_THREAD_TIMEOUT": "18"}
    ratio = subprocess.check_output([sys.executable, "-c", script], env=tuned, cwd=ROOT)
    yield Figure(case, "bare read", float(ratio), 0.8)
    yield Figure(case, "peak memory", peak_memory(path), 400, "MiB", at_most=True)


def measured_on(cases):
    for kind, shape, size in cases:
        with tempfile.TemporaryDirectory() as folder:
            yield from measured(kind, shape, values(shape, size), folder)


def values(shape, size):
    rng = np.random.default_rng(0)
    if shape != "sparse":
        return rng.normal(size=size).round(6)
    counts = lambda size: rng.geometric(0.4, size)  # noqa: E731
    return sparse.random_array(size, density=0.05, format="csr", rng=rng, data_sampler=counts)


CASES = [
    (kind, shape, (cells // width, width))
    for kind, cells in (NARROW_AND_WIDE | WIDE).items()
    for shape, width in (("narrow", 10), ("wide", 500))[kind in WIDE :]
]


def figures():
    return measured_on(CASES)
