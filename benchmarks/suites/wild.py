"""Wild rows.

Each case fits two components of rows in memory. With `outliers="skip"`, 2% of the rows have large
noise added, the first among them, and the angle is that of the top plane to the clean rows'. The
peer is scikit-learn's `MinCovDet`. The last cases are the default on clean rows, against itself
without the record by which it tells of wild rows and measures chance for `compare`.
"""

from unittest.mock import patch

import numpy as np
from sklearn.covariance import MinCovDet

from benchmarks.streams import batches_of, make_stream
from benchmarks.timing import Figure, race
from stream_pca import StreamingPCA, learner
from stream_pca.summaries.covariance import Covariance


def skipping(n_rows, width):
    rng, case = np.random.default_rng(0), f'outliers="skip", {n_rows:,} x {width}'
    rows = rng.normal(size=(n_rows, width)) / np.arange(1, width + 1)
    clean = StreamingPCA(2).fit(np.delete(rows, np.s_[::50], axis=0)).basis
    rows[::50] += 20 * rng.normal(size=rows[::50].shape)

    def ours():
        return StreamingPCA(2, outliers="skip").fit(rows).basis

    times = race({"ours": ours, "theirs": lambda: MinCovDet(random_state=0).fit(rows)})
    yield Figure(case, "MinCovDet", times["theirs"] / times["ours"], 50)
    yield Figure(case, "the clean plane", np.degrees(ours().angle_to(clean)), 3, "°", at_most=True)


def telling(n_rows, width, size):
    batches = batches_of(make_stream(n_rows, width), size)
    repeats = max(1, 5_000_000 // (n_rows * width))

    def ours():
        for _ in range(repeats):
            pca = StreamingPCA(2)
            for batch in batches:
                pca.partial_fit(batch)
            _ = pca.basis

    def bare():
        with patch.object(learner, "new_summary", lambda _, *given: Covariance(*given)):
            ours()

    times = race({"ours": ours, "bare": bare}, rounds=15, seconds=3)
    case = f"the default, {n_rows:,} x {width} in batches of {size:,}"
    yield Figure(case, "no record", times["bare"] / times["ours"], 0.95)


def figures():
    for shape in [(200, 13), (2000, 10), (20_000, 50)]:
        yield from skipping(*shape)
    for shape in [(5000, 8), (5000, 384), (1_000_000, 8), (200_000, 50), (50_000, 384)]:
        yield from telling(*shape, shape[0])
    for shape in [(2_000_000, 8), (400_000, 50), (50_000, 384)]:
        yield from telling(*shape, 256)
