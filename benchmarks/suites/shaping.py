"""Pivot and resample of a file.

Each file has 3 million readings as `time,[pump,]tag,value`, with ISO times. Ten tags come at their
own times, every 1 to 10 seconds. Each side reads the file from the page cache, takes means over
10 s and carries slow tags forward, inside one process, and the rows are checked to be equal. "Usual
pandas" is `read_csv(parse_dates=...)` and `pivot_table`. "Tuned pandas" reads with pyarrow, keeps
text as categories, and uses one `groupby` with `unstack`. Memory is the peak resident size of
`stream-pca fit`.
"""

import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.suites.files import peak_memory
from benchmarks.timing import Figure, race
from stream_pca_connectors.opening import open_source

READINGS = 3 * 10**6
STEPS = {"pivot": "tag:value", "resample": "10s"}


def write(path, readings, pumps):
    rng, rates = np.random.default_rng(0), 1 / np.arange(1, 11)
    with path.open("wb") as file:
        last, size = 1.7e12, min(readings, READINGS)
        for part in range(readings // size):
            times = last + np.cumsum(rng.exponential(1000 / (pumps * rates.sum()), size))
            table = pl.DataFrame(
                {
                    "time": times.astype("datetime64[ms]"),
                    "pump": rng.integers(0, pumps, size),
                    "tag": rng.choice(10, size, p=rates / rates.sum()),
                    "value": rng.normal(size=size).round(4),
                }
            ).with_columns(pump=pl.format("pump-{}", "pump"), tag=pl.format("sensor_{}", "tag"))
            table, last = table.drop(["pump"] * (pumps == 1)), times[-1]
            if path.suffix == ".csv":
                table.write_csv(file, include_header=not part)
            else:
                table.write_parquet(file)
    return str(path)


def filled(means, by):
    return (means.groupby(by, observed=True) if by else means).ffill(limit=90)


def with_usual_pandas(path, by):
    is_csv = path.endswith(".csv")
    long = pd.read_csv(path, parse_dates=["time"]) if is_csv else pd.read_parquet(path)
    return filled(long.pivot_table("value", [*by, pd.Grouper(key="time", freq="10s")], "tag"), by)


def with_pandas(path, by):
    texts = [*by, "tag"]
    if path.endswith(".csv"):
        long = pd.read_csv(path, engine="pyarrow", dtype=dict.fromkeys(texts, "category"))
    else:
        long = pd.read_parquet(path, read_dictionary=texts)
    groups = long.groupby([*by, long.time.dt.floor("10s"), "tag"], observed=True)
    return filled(groups.value.mean().unstack(), by)


def with_ours(path, by):
    with closing(open_source([path], by=by, **STEPS)) as source:
        return np.concatenate([batch.values for batch in iter(source.read, None) if batch])


def compared(path, pumps):
    by, case = ["pump"] * (pumps > 1), f"{path.suffix[1:]}, {pumps:,} device" + "s" * (pumps > 1)
    name = write(path, READINGS, pumps)
    ours, theirs = with_ours(name, by), with_pandas(name, by)
    theirs = theirs[sorted(theirs.columns)]
    np.testing.assert_allclose(np.sort(ours, axis=0), np.sort(theirs, axis=0), atol=1e-12)
    ways = {"ours": with_ours, "usual pandas": with_usual_pandas, "tuned pandas": with_pandas}
    times = race({way: partial(run, name, by) for way, run in ways.items()}, rounds=3, seconds=2)
    seconds = times.pop("ours")
    yield Figure(case, "", READINGS / seconds, unit="readings/s")
    for way, taken in times.items():
        yield Figure(case, way, taken / seconds, 2)


def figures():
    with tempfile.TemporaryDirectory() as folder:
        for name, pumps in [("a.csv", 1), ("a.csv", 200), ("a.csv", 10_000), ("a.parquet", 200)]:
            yield from compared(Path(folder, name), pumps)
        flags = [f"--{name}={value}" for name, value in STEPS.items()]
        small, large = (
            peak_memory(*flags, write(Path(folder, "a.csv"), size * READINGS, 1))
            for size in (1, 10)
        )
        yield Figure("csv, memory", "", small, unit="MiB")
        yield Figure(
            "csv, memory at ten times the size", "itself", large / small, 1.2, at_most=True
        )
