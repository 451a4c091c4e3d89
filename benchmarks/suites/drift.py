"""Drift.

Each trial draws 5,000 real sentence embeddings a side from `scripts/corpus.py`. In the second, a
share comes from a new topic: a near, a middling and a far one in turn. `compare` reads two models,
and the peers read the rows. Evidently's is its default for embeddings, a classifier, called without
the t-SNE picture that a report would add. The permutation tests take the distance between the
means, plain or after whitening as in Hotelling's T², and do all 199 permutations in one float32
product. `compare` alone is of models that are already solved. With the fits, solving is timed too.

False positives are of 100 trials, at each test's own threshold: Evidently's default, and 1% for the
permutation tests. Power is of 30 trials. For it, each peer has the lowest threshold that gives no
more false positives than `drifted` gave.
"""

import numpy as np
import pandas as pd
from evidently.metrics.embeddings import ModelDriftMethod

from benchmarks.timing import Figure, race
from scripts.corpus import OTHERS, two_weeks
from stream_pca import StreamingPCA, compare

PERMUTATIONS, LEVEL = 199, 0.01


def fit(rows):
    return StreamingPCA(64).fit(rows)


def evidently(old, new):
    """Like every peer, it gives a score and its own verdict."""
    names = [f"x{i}" for i in range(old.shape[1])]
    frames = (pd.DataFrame(rows, columns=names) for rows in (new, old))
    return ModelDriftMethod()(*frames)[:2]


def permutation(old, new, whiten=False):
    rows = np.vstack([old, new])
    rows -= rows.mean(axis=0)  # so the sum of one side tells the difference of the means
    rng = np.random.default_rng(0)
    sides = np.zeros((1 + PERMUTATIONS, len(rows)), np.float32)
    sides[0, : len(old)] = 1
    for side in sides[1:]:
        side[rng.choice(len(rows), len(old), replace=False, shuffle=False)] = 1
    sums = sides @ rows
    if whiten:  # by the scatter of both sides together, which no permutation changes
        variances, axes = np.linalg.eigh(rows.T @ rows)
        real = variances > 1e-6 * variances[-1]
        sums = sums @ axes[:, real] / np.sqrt(variances[real])
    distances = np.vecdot(sums, sums)
    return distances[0] / distances[1:].mean(), np.mean(distances >= distances[0]) <= LEVEL


PEERS = {
    "Evidently": evidently,
    "permuted means": permutation,
    "permuted T²": lambda old, new: permutation(old, new, whiten=True),
}


def speeds(old, new):
    models = fit(old), fit(new)
    for model in models:
        model.transform(old[:1])  # solves it
    ours = {
        "`compare` alone": lambda: compare(*models).drifted,
        "both fits and `compare`": lambda: compare(fit(old), fit(new)).drifted,
    }
    times = race(ours | {name: lambda test=test: test(old, new) for name, test in PEERS.items()})
    for case, target in zip(ours, (10, None), strict=True):
        for name in PEERS:
            yield Figure(case, name, times[name] / times[case], target)


def trials(rng, topics, share):
    """Our verdicts (trials,), and the peers' scores and verdicts (trials, peers)."""
    ours, theirs = [], []
    for topic in topics:
        old, new = two_weeks(rng, topic, share)
        ours.append(compare(fit(old), fit(new)).drifted)
        theirs.append([test(old, new) for test in PEERS.values()])
    return np.array(ours), *np.moveaxis(theirs, -1, 0)


def listed(rates):
    return ", ".join(f"{name}: {rate:.0%}" for name, rate in zip(PEERS, rates, strict=True))


def figures():
    rng = np.random.default_rng(0)
    yield from speeds(*two_weeks(rng))
    false, scores, verdicts = trials(rng, OTHERS[:1] * 100, 0.0)
    against = listed(verdicts.mean(axis=0))
    yield Figure("false positives", against, 100 * false.mean(), 5, "%", at_most=True)
    thresholds = np.sort(scores, axis=0)[-1 - false.sum()]
    for share in (0.02, 0.05, 0.1):
        found, scores, _ = trials(rng, OTHERS * 10, share)
        powers = (scores > thresholds).mean(axis=0)
        case = f"power, {share:.0%} from a new topic"
        yield Figure(case, listed(powers), 100 * found.mean(), 100 * powers.max(), "%")
