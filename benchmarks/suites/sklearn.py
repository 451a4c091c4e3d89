"""The scikit-learn adapter.

`stream_pca.sklearn.IncrementalPCA` with 10 components, in batches of 256 rows and with a last
read of the components. Against `StreamingPCA` it shows what the adapter costs; against
scikit-learn, what changing the import gains.
"""

from functools import partial

import pandas as pd
from sklearn import decomposition

from benchmarks.streams import batches_of, learn, make_stream
from benchmarks.timing import Figure, race
from stream_pca import StreamingPCA
from stream_pca.sklearn import IncrementalPCA

PEER = "scikit-learn `IncrementalPCA`"


def ratio(work, other, data):
    times = race({kind: lambda k=kind: work(k(10), data) for kind in (IncrementalPCA, other)}, 7)
    return times[other] / times[IncrementalPCA]


def fit_transform(model, rows):
    return model.fit_transform(rows)


def transform_each(model, batches):
    for batch in batches:
        model.transform(batch)


def figures():
    for width, n_rows in [(16, 400_000), (50, 200_000), (768, 25_600)]:
        rows = make_stream(n_rows, width)
        batches, case = batches_of(rows, 256), f"`partial_fit`, {width} features"
        yield Figure(case, "`StreamingPCA`", ratio(learn, StreamingPCA, batches), 0.8)
        few = batches[: len(batches) // 4]
        yield Figure(case, PEER, ratio(learn, decomposition.IncrementalPCA, few))
        gain = ratio(fit_transform, decomposition.IncrementalPCA, rows[: n_rows // 4])
        yield Figure(f"`fit_transform`, {width} features", PEER, gain)
    rows = make_stream(51_200, 50)
    batches = batches_of(rows, 256)
    frames = [pd.DataFrame(batch).add_prefix("x") for batch in batches]
    case = "`partial_fit`, pandas frames of 50 features"
    yield Figure(case, "`StreamingPCA`", ratio(learn, StreamingPCA, frames), 0.8)
    yield Figure(case, PEER, ratio(learn, decomposition.IncrementalPCA, frames))
    models = {"ours": IncrementalPCA(10), "theirs": decomposition.IncrementalPCA(10)}
    times = race({n: partial(transform_each, m.fit(rows), batches) for n, m in models.items()})
    yield Figure("`transform`, 50 features", PEER, times["theirs"] / times["ours"])
