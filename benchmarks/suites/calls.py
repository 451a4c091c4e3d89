"""Other ways of calling the estimator.

Shapes that nothing was tuned to, in float64 unless stated, with 8 components. scikit-learn gets the
same batches, except that it needs 8 rows to start. `transform` stands against a bare
`(X - mean) @ W`, and a snapshot against `numpy.savez` and `fsync` of a covariance matrix.
"""

import os
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from sklearn.decomposition import IncrementalPCA

from benchmarks.streams import batches_of, learn, make_stream
from benchmarks.timing import Figure, race
from stream_pca import StreamingPCA


def against_scikit_learn(case, batches, start, use=learn, output="default"):
    def theirs():
        use(IncrementalPCA(8).set_output(transform=output).partial_fit(start), batches)

    seconds = race({"ours": lambda: use(StreamingPCA(8).partial_fit(start), batches), 0: theirs})
    return Figure(case, "scikit-learn", seconds[0] / seconds["ours"], 2)


def learn_and_read(model, batches):
    return [model.partial_fit(batch).components_ for batch in batches]


def transform_each(model, batches):
    for batch in batches:
        model.transform(batch)


def layouts():
    rows = make_stream(60_000, 70)
    parts = batches_of(rows, 1500)
    yield against_scikit_learn("one row a call, 70 features", batches_of(rows[:2000], 1), parts[0])
    fortran = [np.asfortranarray(part) for part in parts]
    yield against_scikit_learn("Fortran order, batches of 1,500", fortran, parts[0])
    strided = [np.repeat(part, 2, axis=1)[:, ::2] for part in parts]
    yield against_scikit_learn("strided, batches of 1,500", strided, parts[0])
    names = [f"s{i}" for i in range(70)]
    for library, frame in (("pandas", pd.DataFrame), ("polars", pl.DataFrame), ("Arrow", pa.table)):
        for size, count in ((100, 200), (15_000, 4)):
            frames = [
                frame(dict(zip(names, p.T, strict=True))) for p in batches_of(rows, size)[:count]
            ]
            case = f"{library}, batches of {size:,}"
            yield against_scikit_learn(f"learn from {case}", frames, frames[0])
            if library != "Arrow":  # scikit-learn cannot give an Arrow table back
                case = f"transform {case}"
                yield against_scikit_learn(case, frames, frames[0], transform_each, library)


def reading():
    for width, size in ((20, 100), (70, 300), (300, 300), (1000, 300)):
        parts = batches_of(make_stream(size * (200 if width < 100 else 20), width), size)
        case = f"reading after every batch of {size}, {width:,} features"
        yield against_scikit_learn(case, parts, parts[0], learn_and_read)


def transforming():
    for width in (20, 300, 2000):
        for size in (100, 20_000):
            ratios = []
            for dtype in ("f4", "f8"):
                rows = make_stream(max(20_000, 4_000_000 // width), width, dtype)
                pca, parts = StreamingPCA(8).fit(rows[:500]), batches_of(rows, size)
                mean, matrix = pca.mean_.astype(dtype), pca.components_.T.astype(dtype, "C")

                def bare(parts=parts, mean=mean, matrix=matrix):
                    for part in parts:
                        (part - mean) @ matrix

                seconds = race({"bare": bare, "ours": partial(transform_each, pca, parts)})
                ratios.append(seconds["bare"] / seconds["ours"])
            case = f"transform, {width:,} features, batches of {size:,}, lower of both types"
            yield Figure(case, "bare product", min(ratios), 0.8)


def snapshots():
    rows = make_stream(2000, 1000)
    pca = StreamingPCA(8).fit(rows)
    covariance = np.cov(rows.T)
    with tempfile.TemporaryDirectory() as folder:

        def bare():
            with Path(folder, "bare.npz").open("wb") as file:
                np.savez(file, covariance=covariance)
                os.fsync(file.fileno())

        seconds = race({"bare": bare, "ours": partial(pca.save, Path(folder, "ours.npz"))})
    yield Figure("save, 1,000 features", "bare write", seconds["bare"] / seconds["ours"], 0.8)


def growth():
    parts = batches_of(make_stream(500_000, 70), 250)
    runs = {times: partial(lambda n: learn(StreamingPCA(8), parts * n), times) for times in (1, 10)}
    seconds, peaks = race(runs), {}
    for times, run in runs.items():
        tracemalloc.start()
        run()
        peaks[times] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    against = "500,000 rows"
    yield Figure("rate on 5,000,000 rows", against, 10 * seconds[1] / seconds[10], 0.8)
    yield Figure("peak memory on 5,000,000 rows", against, peaks[10] / peaks[1], 1.1, at_most=True)


def figures():
    for group in (layouts, reading, transforming, snapshots, growth):
        yield from group()
