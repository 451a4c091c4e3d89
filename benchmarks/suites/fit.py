"""One `fit` of rows that are in memory.

Each contender learns an array and gives its components. The limit is one bare `X.T @ X` and one
solve. scikit-learn's is `PCA(svd_solver="covariance_eigh")`. faiss's `PCAMatrix` takes float32
only, and is made to use every row; by default it would sample 1,000 a feature.

Wide rows are against `PCA(svd_solver="arpack")`. The sparse ones are the documents of the `sparse`
suite, and the dense ones have i^-0.8 for their i-th variance. Memory is the peak that `tracemalloc`
sees, without the input. Each component's angle is to that of ARPACK.
"""

import tracemalloc

import faiss
import numpy as np
from sklearn.decomposition import PCA

from benchmarks.streams import angles, make_stream, power_law
from benchmarks.suites.sparse import documents
from benchmarks.timing import Figure, race
from stream_pca import StreamingPCA
from stream_pca.summaries.eigen import leading_eigenpairs

SHAPES = [
    (2000, 30, 5),
    (400_000, 16, 3),
    (200_000, 128, 10),
    (50_000, 384, 96),
    (30_000, 1536, 32),
]


def with_faiss(rows, k):
    matrix = faiss.PCAMatrix(rows.shape[1], k)
    matrix.max_points_per_d = len(rows)
    matrix.train(rows)


def narrow(n_rows, width, k, dtype):
    rows = make_stream(n_rows, width, dtype)
    covariance = np.cov(rows[:8192].T)
    contenders = {
        "ours": lambda: StreamingPCA(k).fit(rows).components_,
        "`covariance_eigh`": lambda: PCA(k, svd_solver="covariance_eigh").fit(rows),
        "bare product and solve": lambda: (rows.T @ rows, leading_eigenpairs(covariance, k, 0.0)),
    }
    if dtype == "float32":
        contenders["faiss"] = lambda: with_faiss(rows, k)
    times = race(contenders)
    ours = times.pop("ours")
    targets = dict(zip(times, (1.5, 0.9), strict=False))
    nearer = max(targets, key=lambda name: times[name] / targets[name])
    for name, seconds in times.items():
        case = f"{n_rows:,} rows of {width:,}, k = {k}, {dtype}"
        yield Figure(case, name, seconds / ours, targets[name] if name == nearer else None)


def peak(work):
    tracemalloc.start()
    result, most = work(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, most


def wide(case, rows, k):
    contenders = {
        "ours": lambda: StreamingPCA(k).fit(rows).basis,
        "theirs": lambda: PCA(k, svd_solver="arpack", random_state=0).fit(rows),
    }
    times = race(contenders, rounds=3, seconds=3)
    (basis, ours), (peer, theirs) = map(peak, contenders.values())
    case, passes = f"{case}, k = {k}", basis.error_bound > 0
    yield Figure(f"{case}: speed", "ARPACK", times["theirs"] / times["ours"], 2 if passes else None)
    against = f"ARPACK's {theirs / 2**20:.0f} MiB"
    yield Figure(f"{case}: memory", against, ours / theirs, 1 if passes else None, at_most=True)
    error = np.abs(basis.explained_variance / peer.explained_variance_ - 1).max()
    yield Figure(f"{case}: worst variance", "ARPACK's, relative", error, 1e-3, "", at_most=True)
    once = {
        "": basis,
        ", `passes=1`": StreamingPCA(k, passes=1).fit(rows).basis if passes else None,
    }
    for name, result in once.items():
        if result:
            off = angles(result.components, peer.components_)
            yield Figure(f"{case}{name}: worst component", "ARPACK's", off.max(), unit="degrees")
            against = f"{result.vouched.sum()} vouched for"
            yield Figure(f"{case}{name}: within 8°", against, (off < 8.1).sum(), unit="components")


def figures():
    for shape in SHAPES:
        for dtype in ("float32", "float64"):
            yield from narrow(*shape, dtype)
    for n_rows, width, k in [(300, 4097, 10), (3000, 5000, 10), (8000, 5000, 10), (8000, 8000, 50)]:
        yield from wide(f"{n_rows:,} rows of {width:,}", power_law(n_rows, width, 0.8), k)
    rows = documents(50_000, 20_000)
    for k in (10, 50):
        yield from wide("50,000 sparse rows of 20,000", rows, k)
