"""Choosing the number of components.

Each case fits rows in memory. The last is the time that the report's suggestion adds to a fit of
ten components, as a share of that fit.
"""

from functools import partial

from sklearn.decomposition import PCA

from benchmarks.streams import make_stream
from benchmarks.timing import Figure, race
from stream_pca import StreamingPCA


def fitted(rows, k):
    return StreamingPCA(k).fit(rows).basis


def figures():
    rows = make_stream(2000, 300)
    times = race({"ours": partial(fitted, rows, "mle"), "theirs": partial(PCA("mle").fit, rows)})
    yield Figure('"mle", 2,000 x 300', "scikit-learn's PCA", times["theirs"] / times["ours"], 2)
    for width in (384, 1536):
        pca = StreamingPCA(10).fit(rows := make_stream(20_000, width))
        times = race({"fit": partial(fitted, rows, 10), "scree": partial(pca.scree, quick=True)})
        yield Figure(
            f"suggestion, 20,000 x {width:,}", "the fit", times["scree"] / times["fit"], unit=""
        )
