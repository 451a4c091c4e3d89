"""Start-up and writing results.

Whole processes, best of several runs taken in turn, with compiled bytecode cached as after an
ordinary install. Start-up is in multiples of the time of `python -c "import numpy"`, so lower is
better. `transform` projects 32 components and is set against a script with the same model, which
reads in chunks with pandas or pyarrow, projects with NumPy and writes with the same library.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.timing import Figure, race

COMMAND = str(Path(sys.executable).with_name("stream-pca"))
PROJECT = """
import numpy as np
basis = np.load("basis.npz")
mean, projection = basis["mean"], basis["projection"]
"""
CSV_SCRIPT = f"""{PROJECT}
import pandas as pd
with open("theirs.csv", "w") as out:
    for number, chunk in enumerate(pd.read_csv("rows.csv", chunksize=20_000, index_col="key")):
        scores = pd.DataFrame((chunk.to_numpy() - mean) @ projection, index=chunk.index)
        scores.to_csv(out, header=not number)
"""
PARQUET_SCRIPT = f"""{PROJECT}
import pyarrow as pa, pyarrow.parquet as pq
mean, projection, writer = mean.astype("f4"), projection.astype("f4"), None
for batch in pq.ParquetFile("rows.parquet").iter_batches(8192):
    scores = (batch["v"].flatten().to_numpy().reshape(len(batch), -1) - mean) @ projection
    vectors = pa.FixedSizeListArray.from_arrays(scores.ravel(), scores.shape[1])
    table = pa.table({{"key": batch["key"], "v": vectors}})
    writer = writer or pq.ParquetWriter("theirs.parquet", table.schema)
    writer.write_table(table)
writer.close()
"""


def runner(folder):
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(*arguments):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(arguments, cwd=folder, env=environment, check=True, **quiet)

    return run


def start_up(folder, run):
    rows = np.random.default_rng(0).normal(size=(50, 4)).round(2)
    pl.DataFrame(rows).with_columns(state=pl.lit("somewhere")).write_csv(folder / "small.csv")
    calls = {
        "`stream-pca --help`": (2.5, "--help"),
        "`fit` of a 50-row CSV file": (5, "fit small.csv -k 4 --standardize -o m.npz"),
        "`show`": (None, "show m.npz"),
        "`transform` of a 50-row CSV file": (5, "transform m.npz small.csv"),
    }
    contenders = {case: partial(run, COMMAND, *call.split()) for case, (_, call) in calls.items()}
    contenders["numpy"] = partial(run, sys.executable, "-c", "import numpy")
    for compiling in contenders.values():
        compiling()
    times = race(contenders, rounds=7, seconds=3)
    for case, (target, _) in calls.items():
        yield Figure(case, "`import numpy`", times[case] / times["numpy"], target, at_most=True)


def writing(folder, run):
    rng = np.random.default_rng(0)
    key = pl.format("row {}", pl.int_range(pl.len()))
    table = pl.DataFrame(rng.normal(size=(100_000, 50)).round(5)).with_columns(key=key)
    table.write_csv(folder / "rows.csv")
    vectors = pl.DataFrame({"v": rng.standard_normal((200_000, 384), np.float32)})
    vectors.with_columns(key=key).write_parquet(folder / "rows.parquet", row_group_size=20_000)
    cases = {
        "csv": ("CSV, 100,000 rows of 50", "pandas", CSV_SCRIPT),
        "parquet": ("Parquet, 200,000 vectors of 384", "pyarrow", PARQUET_SCRIPT),
    }
    for ending, (case, peer, script) in cases.items():
        run(COMMAND, "fit", f"rows.{ending}", "-k", "32", "-o", "m.npz")
        run(COMMAND, "export", "m.npz", "-o", "basis.npz")
        ours = COMMAND, "transform", "m.npz", f"rows.{ending}", "-o", f"ours.{ending}"
        contenders = {"ours": partial(run, *ours), peer: partial(run, sys.executable, "-c", script)}
        run(sys.executable, "-c", "import pandas, pyarrow.parquet")
        times = race(contenders, rounds=3, seconds=6)
        yield Figure(f"`transform`, {case}", f"a {peer} script", times[peer] / times["ours"])


def figures():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from start_up(folder, runner(folder))
        yield from writing(folder, runner(folder))
