"""A read after every batch.

The loop is `pca.partial_fit(batch).transform(batch)`, in float64, against scikit-learn's
`IncrementalPCA` in the same loop. That is quicker on one BLAS thread than on the default two, so
both are given; we are always on the default. The i-th variance is 1 / i unless the case says
otherwise. Embeddings are those of `scripts/corpus.py`. The exact loop is timed once so many
rows a feature are learned. With `refresh=0.02` it is timed over 10,000 rows after 100,000, and its
error is the mean angle of the components in use to those of batch PCA, at the end. The limit
there is one bare `X.T @ X` of those rows. At 5,000 features `auto` still holds every row.
"""

import time

import numpy as np
from sklearn.decomposition import IncrementalPCA
from threadpoolctl import threadpool_limits

from benchmarks.streams import angles, batches_of, power_law
from benchmarks.timing import Figure, race
from scripts.corpus import embeddings
from stream_pca import StreamingPCA

PEER = "`IncrementalPCA`"
SHAPES = [
    (20, 3, 32),
    (50, 5, 256),
    (100, 10, 64),
    (200, 3, 32),
    (200, 10, 64),
    (384, 32, 128),
    (768, 10, 64),
    (768, 96, 256),
    (1536, 32, 128),
    (3072, 32, 128),
]
"""(features, components, rows of a batch)"""


def seconds_a_batch(model, batches):
    """The best of three runs of successive batches."""
    time.sleep(0.12)
    found = []
    for run in np.array_split(np.arange(len(batches)), 3):
        start = time.perf_counter()
        for index in run:
            model.partial_fit(batches[index]).transform(batches[index])
        found.append((time.perf_counter() - start) / len(run))
    return min(found)


def against_peer(case, ours, k, batches, target):
    peer = IncrementalPCA(k).partial_fit(np.vstack(batches[:3]))
    yield Figure(case, PEER, seconds_a_batch(peer, batches[:12]) / ours, target)
    with threadpool_limits(1):
        yield Figure(case, "on one thread", seconds_a_batch(peer, batches[:12]) / ours)


def exact(make, shape, per_feature, note=""):
    width, k, size = shape
    # Each run must include the solve that adds the waiting rows to the matrix.
    n_batches = 3 + 3 * max(8, width // (3 * size) + 1)
    rows = make(per_feature * width + n_batches * size, width)
    pca = StreamingPCA(k).fit(rows[: -n_batches * size])
    batches = batches_of(rows[-n_batches * size :], size)
    case = f"{width:,} features, k = {k}, batches of {size}"
    case += f", {pca.n_rows_seen_ // width} rows a feature"
    seconds_a_batch(pca, batches[:3])
    target = 2 if per_feature == 30 and width <= 1536 else 1
    yield from against_peer(case + note, seconds_a_batch(pca, batches[3:]), k, batches, target)


def held(n_rows, power=1.0, note=""):
    rows = power_law(n_rows + 12 * 64, 5000, power)
    pca, batches = StreamingPCA(10).partial_fit(rows[:n_rows]), batches_of(rows[n_rows:], 64)
    seconds_a_batch(pca, batches[:3])
    case = f"5,000 features, k = 10, batches of 64, from {n_rows + 3 * 64:,} rows{note}"
    yield from against_peer(case, seconds_a_batch(pca, batches[3:]), 10, batches, 2)


def refreshed(width, k, size):
    rows = power_law(110_000, width, 1.0)
    pca, batches = (
        StreamingPCA(k, refresh=0.02).fit(rows[:100_000]),
        batches_of(rows[100_000:], size),
    )
    pca.transform(batches[0])
    case = f"`refresh=0.02`, {width:,} features, k = {k}, batches of {size}"
    time.sleep(0.12)
    start = time.perf_counter()
    for batch in batches:
        pca.partial_fit(batch).transform(batch)
    seconds, timed = time.perf_counter() - start, rows[100_000:]
    yield from against_peer(case, seconds / len(batches), k, batches, 10)
    if width > 1000:
        yield Figure(case, "bare product", race({"": lambda: timed.T @ timed})[""] / seconds)
    with threadpool_limits(1):
        peer = IncrementalPCA(k, batch_size=size).fit(rows)
    used = pca.recent_basis().components
    ours, theirs = (angles(each, pca.components_).mean() for each in (used, peer.components_))
    yield Figure(f"{case}: error", f"{PEER}'s {theirs:.2g}°", ours / theirs, 1, at_most=True)


def figures():
    for per_feature in (30, 3):
        for shape in SHAPES:
            yield from exact(lambda n, width: power_law(n, width, 1.0), shape, per_feature)
    for power, note in [(2.0, ", variances 1 / i²"), (0.0, ", equal variances")]:
        for shape in [(200, 10, 64), (768, 10, 64)]:
            yield from exact(lambda n, width, p=power: power_law(n, width, p), shape, 30, note)
    vectors = embeddings().astype(float)
    for shape in [(384, 10, 64), (384, 32, 128), (384, 96, 256)]:
        yield from exact(lambda n, _: vectors[:n], shape, 30, ", embeddings")
    for n_rows in (108, 1008, 3008):
        yield from held(n_rows)
    yield from held(1008, 0.0, ", equal variances")
    for shape in [(20, 3, 32), (200, 10, 64), (384, 32, 128), (1024, 10, 256)]:
        yield from refreshed(*shape)
