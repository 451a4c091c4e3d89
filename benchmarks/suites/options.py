"""Forgetting, windows, weights and gaps.

The rate of learning a float64 stream and solving once, as a share of the plain stream's rate on
the same rows. The half-life and the window are a fifth of the stream. Each figure is the lower of
batches of 256 and of 4,096 rows.
"""

from functools import partial

import numpy as np

from benchmarks.streams import batches_of, make_stream
from benchmarks.timing import Figure, race
from stream_pca import StreamingPCA

SHAPES = ((500_000, 50), (200_000, 200), (60_000, 700))


def run(options, rows, size, **per_row):
    columns = [batches_of(values, size) for values in per_row.values()]
    calls = [
        (batch, dict(zip(per_row, rest, strict=True)))
        for batch, *rest in zip(batches_of(rows, size), *columns, strict=True)
    ]

    def learn():
        pca = StreamingPCA(10, **options)
        for batch, keywords in calls:
            pca.partial_fit(batch, **keywords)
        return pca.components_

    return learn


def shares(rows, size):
    n_rows, width = rows.shape
    rng, span = np.random.default_rng(0), n_rows // 5
    times, holed = 1.8e9 + np.arange(n_rows), rows.copy()
    holed[np.arange(0, n_rows, 10), rng.integers(0, width, n_rows // 10)] = np.nan
    on = partial(run, size=size)
    cases = {
        "plain": on({}, rows),
        "weights": on({}, rows, sample_weight=rng.uniform(0.5, 2, n_rows)),
        "half-life in rows": on({"half_life": span}, rows),
        "half-life in time": on({"half_life": f"{span}s"}, rows, times=times),
        "window in rows": on({"window": span}, rows),
        "window in time": on({"window": f"{span}s"}, rows, times=times),
        "imputing a gap in every tenth row": on({"missing": "impute"}, holed),
    }
    seconds = race(cases, rounds=4)
    plain = seconds.pop("plain")
    return {name: plain / taken for name, taken in seconds.items()}


def figures():
    for shape in SHAPES:
        rows = make_stream(*shape)
        small, large = shares(rows, 256), shares(rows, 4096)
        for name in small:
            target = 0.4 if name.startswith("imputing") else 0.7
            case = f"{name}, {shape[1]} features"
            yield Figure(case, "plain stream", min(small[name], large[name]), target)
