"""Wide rows.

Gaussian float64 rows whose i-th variance is i^-0.8 (slow) or i^-2 (fast) arrive in batches of 200.
Speed is rows a second over 8,000 rows (4,000 at 50,000 features), the start and the final solve
included, against scikit-learn's `IncrementalPCA` on its best single batch, as all of its batches
cost the same. Loss is the share of the variance along the exact top k components that a method's
components miss, after 4,000 rows of 5,000 features or 2,400 of 50,000; `covariance` has none. For
its loss `IncrementalPCA` gets the same rows turned into as many features as there are rows, which
changes nothing but its time. A small loss can hide components that are far off, so each one's
angle to the exact one is measured too.
"""

import numpy as np
from scipy.linalg import eigh
from sklearn.decomposition import IncrementalPCA

from benchmarks.streams import angles, power_law
from benchmarks.timing import Figure, race
from stream_pca import StreamingPCA

PEER = "IncrementalPCA"
BATCH = 200
SPECTRA = {"slow": 0.8, "fast": 2.0}


def learn(model, rows):
    for start in range(0, len(rows), BATCH):
        model.partial_fit(rows[start : start + BATCH])
    return model.components_


def variance_along(rows, components):
    return (rows @ components.T.astype(rows.dtype)).var(axis=0, dtype=float).sum()


def compare(rows, n_compared, spectrum, counts):
    first, width = rows[:n_compared], rows.shape[1]
    centred = first - first.mean(axis=0)
    gram = centred @ centred.T
    values, mix = eigh(gram, subset_by_index=(n_compared - max(counts), n_compared - 1))
    best, mix = np.cumsum(values[::-1]) / n_compared, (mix / np.sqrt(values)).T[::-1]
    turned = np.linalg.cholesky(gram + 1)  # the 1 gives them a mean, which makes this definite
    exact, exact_turned = mix @ centred, mix @ turned
    del centred
    for k in counts:
        case, models = f"{width:,} features, k = {k}, {spectrum}", {}
        peer = IncrementalPCA(k).partial_fit(rows[:BATCH])

        def run(method, k=k, models=models):
            models[method] = StreamingPCA(k, method)
            learn(models[method], rows)

        times = race(
            {
                PEER: lambda peer=peer: peer.partial_fit(rows[BATCH : 2 * BATCH]),
                "svd": lambda: run("svd"),
                "oja": lambda: run("oja"),
            },
            rounds=3,
        )
        peer_time = times[PEER] * len(rows) / BATCH
        yield Figure(f"`svd` speed: {case}", PEER, peer_time / times["svd"], 10)
        yield Figure(f"`oja` speed: {case}", PEER, peer_time / times["oja"], 20)
        theirs = learn(IncrementalPCA(k), turned)
        their_loss = best[k - 1] - variance_along(turned, theirs)
        their_angles = angles(theirs, exact_turned[:k])
        for method, target in (("svd", 0.25), ("oja", None)):
            pca = StreamingPCA(k, method)
            loss = best[k - 1] - variance_along(first, learn(pca, first))
            against = f"{PEER}'s {their_loss / best[k - 1]:.2g}"
            yield Figure(
                f"`{method}` loss: {case}", against, loss / their_loss, target, at_most=True
            )
            off = angles(pca.components_, exact[:k])
            right = f"{(off < 8.1).sum()} within 8°, {pca.basis.vouched.sum()} vouched for"
            against = f"{PEER}'s {np.median(their_angles):.2g}°"
            yield Figure(
                f"`{method}` median angle: {case}; {right}", against, np.median(off), unit="degrees"
            )
        if spectrum == "slow":
            basis = models["svd"].basis
            ratio = basis.error_bound / basis.explained_variance[-1]
            yield Figure(f"`svd` error bound: {case}", "the k-th variance", ratio, 3, at_most=True)


def exact_speed(rows):
    peer = IncrementalPCA(10).partial_fit(rows[:BATCH])
    times = race(
        {
            PEER: lambda: peer.partial_fit(rows[BATCH : 2 * BATCH]),
            "ours": lambda: learn(StreamingPCA(10, "covariance"), rows),
        }
    )
    ratio = times[PEER] * len(rows) / BATCH / times["ours"]
    return Figure("`covariance` speed: 5,000 features, k = 10, slow", PEER, ratio)


def figures():
    yield exact_speed(power_law(8000, 5000, SPECTRA["slow"]))
    for spectrum, power in SPECTRA.items():
        yield from compare(power_law(8000, 5000, power), 4000, spectrum, (10, 100))
    yield from compare(power_law(4000, 50_000, SPECTRA["slow"]), 2400, "slow", (10, 100))
