"""The exact method on arrays.

`partial_fit` over the whole stream with input checks on, plus one solve for 10 components. The
stream has 400,000 rows up to 128 features and 100,000 beyond. The limit is one bare `X.T @ X` on
all the rows. oneDAL is `onedal.decomposition.IncrementalPCA` with one `finalize_fit`. A peer that
would need more than a second is timed on its first batches, and that time is scaled to the whole
stream. Each figure is the lower of float32 and float64.
"""

import time
from functools import partial

from onedal.decomposition import IncrementalPCA as OneDAL
from sklearn.decomposition import IncrementalPCA

from benchmarks.streams import batches_of, learn, make_stream
from benchmarks.timing import Figure, race
from stream_pca import StreamingPCA

WIDTHS = (16, 48, 128, 384, 768, 3072)
SIZES = (64, 256, 4096, 32768)


def peer_seconds(model, batches, finish=None, budget=0.4):
    model.partial_fit(batches[0][:256])  # the first call sets things up
    start, rows = time.perf_counter(), 0
    for batch in batches:
        model.partial_fit(batch)
        rows += len(batch)
        if time.perf_counter() - start > budget:
            break
    seconds = (time.perf_counter() - start) * sum(map(len, batches)) / rows
    start = time.perf_counter()
    if finish:
        finish(model)
    return seconds + time.perf_counter() - start


def ratios(width, dtype, sizes=SIZES):
    """Batch size -> our speed over that of scikit-learn, oneDAL and the bare product."""
    rows = make_stream(400_000 if width <= 128 else 100_000, width, dtype)
    streams = {size: batches_of(rows, size) for size in sizes}
    ours = {size: partial(lambda s: learn(StreamingPCA(10), s), streams[size]) for size in sizes}
    times = race({"bare": lambda: rows.T @ rows, **ours})
    found = {}
    for size, batches in streams.items():
        dal = min(
            peer_seconds(OneDAL(n_components=10), batches, OneDAL.finalize_fit)
            for _ in range(2 if width < 1000 else 1)
        )
        scikit = peer_seconds(IncrementalPCA(10), batches)
        found[size] = [seconds / times[size] for seconds in (scikit, dal, times["bare"])]
    return found


def figures():
    for width in WIDTHS:
        sizes = SIZES if width < 1000 else (256, 4096)
        found = [ratios(width, dtype, sizes) for dtype in ("f4", "f8")]
        for small in (True, False):
            chosen = [size for size in sizes if (size < 4096) == small]
            case = f"{width:,} features, batches of {' and '.join(f'{s:,}' for s in chosen)}"
            targets = (20, 2, 0.5 if width < 128 else 0.7) if small else (10, 1.3, 0.8)
            for peer, name in enumerate(("scikit-learn", "oneDAL", "bare product")):
                lowest = min(each[size][peer] for each in found for size in chosen)
                yield Figure(case, name, lowest, targets[peer])
