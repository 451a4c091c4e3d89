"""Reading files.

Each case is one generated file, in the page cache, of normal values rounded to six decimals:
narrow is 10 columns and wide is 500. "IncrementalPCA" is the script that its owner would write,
a chunked pandas or pyarrow reader (NumPy's for .npy, pandas on calamine for .xlsx) feeding
scikit-learn's `IncrementalPCA`, as a whole process against the whole of `stream-pca fit`. "Bare
read" is the faster of polars and pyarrow (or NumPy, or calamine) reading the whole file, followed
by `X.T @ X`, against the same command run inside one process, so start-up is set aside on both
sides. Memory is the command's peak resident size.
"""

import contextlib
import inspect
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
from pyarrow import feather

from benchmarks.timing import Figure, race
from stream_pca import StreamingPCA, subscribe

ROOT = Path(__file__).parents[2]
COMMAND = [str(Path(sys.executable).with_name("stream-pca")), "fit", "-k", "5", "--json"]
CELLS = {"csv": 10**7, "csv.gz": 5 * 10**6, "jsonl": 3 * 10**6, "parquet": 2 * 10**7}
CELLS |= {"npy": 4 * 10**7, "xlsx": 3 * 10**5}


def frame(cells, width):
    values = np.random.default_rng(0).normal(size=(cells // width, width)).round(6)
    return pl.DataFrame(values, schema=[f"x{i}" for i in range(width)])


def write(table, path):
    match path.suffix:
        case ".csv":
            table.write_csv(path)
        case ".gz":
            table.write_csv(path, compression="gzip", compression_level=1)
        case ".jsonl":
            table.write_ndjson(path)
        case ".parquet":
            pq.write_table(table.to_arrow(), path)
        case ".npy":
            np.save(path, table.to_numpy(order="c"))
        case ".xlsx":
            table.to_pandas().to_excel(path, index=False)
        case ".zst":
            table.write_csv(path, compression="zstd")
        case ".json":
            table.write_json(path)
        case ".arrow":
            feather.write_feather(table.to_arrow(), path)
        case ".fvecs":
            values = np.insert(table.to_numpy().astype("<f4"), 0, 0, axis=1)
            values.view("<i4")[:, 0] = table.width
            values.tofile(path)
        case ".txt":
            words = pl.format("w{}", pl.int_range(pl.len())).alias("word")
            table.select(words, pl.all()).write_csv(path, separator=" ", include_header=False)
    return path


def owners_script(path):
    """Runs in a process of its own, and so imports what it needs."""
    from sklearn.decomposition import IncrementalPCA

    rows, pca = 10_000, IncrementalPCA(5)
    if path.endswith((".npy", ".fvecs")):
        import numpy as np

        if path.endswith(".npy"):
            whole = np.load(path, mmap_mode="r")
        else:
            whole = np.memmap(path, "<f4", "r").reshape(-1, 1 + np.fromfile(path, "<i4", 1)[0])
            whole = whole[:, 1:]
        chunks = (whole[start : start + rows] for start in range(0, len(whole), rows))
    elif path.endswith(".parquet"):
        from pyarrow.parquet import ParquetFile

        chunks = (batch.to_pandas() for batch in ParquetFile(path).iter_batches(rows))
    elif path.endswith(".arrow"):
        from pyarrow.ipc import open_file

        file = open_file(path)
        chunks = (file.get_batch(i).to_pandas() for i in range(file.num_record_batches))
    else:
        import pandas as pd

        if path.endswith(".xlsx"):
            chunks = [pd.read_excel(path, engine="calamine")]
        elif path.endswith(".json"):
            chunks = [pd.read_json(path)]
        elif path.endswith(".txt"):
            chunks = pd.read_csv(path, sep=" ", header=None, index_col=0, chunksize=rows)
        elif path.endswith(".jsonl"):
            chunks = pd.read_json(path, lines=True, chunksize=rows)
        else:
            chunks = pd.read_csv(path, chunksize=rows)
    for chunk in chunks:
        pca.partial_fit(chunk)


def bare_readers(path):
    def sheet():
        from python_calamine import CalamineWorkbook

        book = CalamineWorkbook.from_path(path)
        return np.array(book.get_sheet_by_index(0, load_merged_cells=False).to_python()[1:])

    def arrow(read):
        return lambda: np.asarray(
            read(path).combine_chunks().to_batches()[0].to_tensor(row_major=False)
        )

    def polars(read):
        return lambda: read(path).to_numpy()

    def fvecs():
        values = np.fromfile(path, "<f4")
        return values.reshape(-1, 1 + values.view("<i4")[0])[:, 1:]

    def glove(path):
        return pl.read_csv(path, separator=" ", has_header=False)[:, 1:]

    csv = [polars(pl.read_csv), arrow(pyarrow.csv.read_csv)]
    return {
        ".csv": csv,
        ".gz": csv,
        ".jsonl": [polars(pl.read_ndjson), arrow(pyarrow.json.read_json)],
        ".parquet": [polars(pl.read_parquet), arrow(pq.read_table)],
        ".npy": [lambda: np.load(path)],
        ".xlsx": [sheet],
        ".zst": csv,
        ".json": [polars(pl.read_json)],
        ".arrow": [polars(pl.read_ipc), arrow(feather.read_table)],
        ".fvecs": [fvecs],
        ".txt": [polars(glove)],
    }[path.suffix]


def process(*arguments):
    return lambda: subprocess.run(arguments, check=True, capture_output=True)


def in_process(path):
    from stream_pca.cli import commands

    def run():
        with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
            commands([*COMMAND[1:], str(path)], standalone_mode=False)

    return run


def peak_memory(*paths):
    return peak_of(*COMMAND, *paths)


def peak_of(*command):
    """In MiB. A small process stands between, since a child starts from its parent's peak."""
    script = (
        "import resource, subprocess, sys\n"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True)\n"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    size = int(process(sys.executable, "-c", script, *command)().stdout)
    return size / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def against_script(case, path):
    script = f"{inspect.getsource(owners_script)}owners_script({str(path)!r})"
    times = race({"ours": process(*COMMAND, path), "peer": process(sys.executable, "-c", script)})
    return Figure(case, "IncrementalPCA", times["peer"] / times["ours"], 3)


def against_bare(case, path):
    """In a process of its own, since the command tunes OpenBLAS before NumPy is loaded."""
    script = f"from benchmarks.suites.files import *; print(bare_ratio(Path({str(path)!r})))"
    tuned = os.environ | {"OPENBLAS_THREAD_TIMEOUT": "18"}
    ratio = subprocess.check_output([sys.executable, "-c", script], env=tuned, cwd=ROOT)
    return Figure(case, "bare read", float(ratio), 0.8)


def bare_ratio(path):
    def bare(read):
        return lambda: (X := read()).T @ X

    peers = {index: bare(read) for index, read in enumerate(bare_readers(path))}
    contenders = {"ours": in_process(path), **peers}
    race(contenders, rounds=1)  # for the imports
    times = race(contenders, rounds=3, seconds=0.6)
    return min(times[index] for index in peers) / times["ours"]


def formats(sizes, folder):
    for kind, cells in sizes.items():
        for shape, width in (("narrow", 10), ("wide", 500)):
            path = write(frame(cells, width), folder / f"a.{kind}")
            case = f"{kind}, {shape}, {path.stat().st_size / 1e6:.0f} MB"
            yield against_script(case, path)
            yield against_bare(case, path)
            path.unlink()


def untidy(folder):
    table = frame(CELLS["csv"], 10)
    every = pl.int_range(pl.len()) % 50 == 7
    gappy = table.with_columns(x3=pl.when(~every).then("x3"))
    files = {name: folder / f"{name}.csv" for name in ("clean", "european", "quoted", "aligned")}
    table.write_csv(files["clean"])
    gappy.write_csv(
        files["european"], separator=";", decimal_comma=True, null_value="?", line_terminator="\r\n"
    )
    gappy.write_csv(files["quoted"], quote_style="always", null_value="NA")
    files["aligned"].write_bytes(files["clean"].read_bytes().replace(b",", b"  "))
    times = race({name: process(*COMMAND, path) for name, path in files.items()}, rounds=2)
    cases = {
        "european": "semicolons, decimal commas, `?`, CRLF",
        "quoted": "every cell quoted, `NA`",
        "aligned": "runs of spaces",
    }
    for name, case in cases.items():
        yield Figure(f"time: {case}", "a clean file", times[name] / times["clean"], 2, at_most=True)


def memory(folder):
    """Ten copies, each with a comment of its own, stand for a file of ten times the size."""
    table = frame(5 * 10**7, 1000)
    for kind in ("csv", "parquet"):
        path = write(table, folder / f"large.{kind}")
        case = f"{kind}, 1,000 columns, {path.stat().st_size / 1e6:.0f} MB"
        yield Figure(case, "peak memory", peak_memory(path), 400, "MiB", at_most=True)
        if kind == "parquet":
            yield against_bare(case, path)
        if kind == "csv":
            copies = [folder / f"{copy}.csv" for copy in range(10)]
            for copy in copies:
                copy.write_bytes(f"# {copy.name}\n".encode() + path.read_bytes())
            yield Figure(
                f"{case} x 10", "peak memory", peak_memory(*copies), 400, "MiB", at_most=True
            )


def resuming(folder):
    """Many small finished files, of which half are then deleted."""
    seconds, rows = {}, frame(6 * 160_000, 6)
    for count in (4000, 16000):
        (data := folder / f"files-{count}").mkdir()
        for number in range(count):
            rows[10 * number : 10 * number + 10].write_csv(data / f"part-{number:06}.csv")
        snapshots = folder / f"snapshots-{count}"

        def run(data=data, snapshots=snapshots):
            list(subscribe(data, StreamingPCA(2), snapshots=snapshots, every="1h"))

        def resume(run=run, snapshots=snapshots):
            for later in sorted(snapshots.glob("*.npz"))[1:]:  # so each finds the deletions anew
                later.unlink()
            run()

        run()
        for path in sorted(data.iterdir())[::2]:
            path.unlink()
        seconds[count] = race({"resume": resume}, seconds=3)["resume"]
    ratio = seconds[16000] / seconds[4000]
    yield Figure("time: resuming 16,000 files", "resuming 4,000", ratio, 5, at_most=True)
    size = max(snapshots.glob("*.npz")).stat().st_size / count
    yield Figure("16,000 finished files", "snapshot size", size, 100, "bytes a file", at_most=True)


def figures():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small = write(frame(300, 6), folder / "small.csv")
        numpy = process(sys.executable, "-c", "import numpy")
        times = race({"ours": process(*COMMAND, small), "numpy": numpy})
        yield Figure(
            "time: 50 rows", "`import numpy`", times["ours"] / times["numpy"], 5, at_most=True
        )
        yield from formats(CELLS, folder)
        yield from untidy(folder)
        yield from resuming(folder)
        yield from memory(folder)
