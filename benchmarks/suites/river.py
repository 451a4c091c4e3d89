"""One dict at a time, in river.

`stream_pca.river.PCA` against river's `preprocessing.SVD`, both with their defaults and 10
components (5 of 10 features). We are timed over 100,000 rows from a cold start, with every solve
and a last read of the components; river, whose cost per row is constant, over 2,000. A "short
stream" is 2,000 rows for both. Where keys are absent, each is so in a tenth of the rows: river
takes them as zeros, and we impute them, over 20,000 rows. The window runs over 10,000.
TF-IDF is 5,000 texts for both, with absent keys as zeros.
Accuracy is that of a linear classifier behind `StandardScaler` and each reducer.
"""

import struct
from functools import partial
from itertools import product
from operator import itemgetter

import numpy as np
import pandas as pd
from river import feature_extraction, preprocessing

from benchmarks.streams import batches_of, make_stream
from benchmarks.timing import Figure, race
from scenarios.river_pipeline import TASKS, accuracy
from stream_pca.river import PCA

SHORT, LONG, TEXTS = 2_000, 100_000, 5_000
PEER = "river `SVD`"
TARGETS = {10: (20, 10), 50: (20, 10), 200: (15, 6)}


def make_dicts(width, absent=0.0):
    names = [f"x{i}" for i in range(width)]
    kept = np.random.default_rng(0).random((SHORT, width)) >= absent
    return [
        {name: value for name, value, keep in zip(names, row, keeps, strict=True) if keep}
        for row, keeps in zip(make_stream(SHORT, width).tolist(), kept, strict=True)
    ]


def make_documents(n_words):
    """TF-IDF weights of texts of 16 words, drawn by Zipf's law."""
    odds = 1 / np.arange(1, n_words + 1)
    texts = np.random.default_rng(0).choice(n_words, (TEXTS, 16), p=odds / odds.sum())
    tfidf, documents = feature_extraction.TFIDF(), []
    for text in (" ".join(f"w{word}" for word in words) for words in texts):
        tfidf.learn_one(text)
        documents.append(tfidf.transform_one(text))
    return documents


def learn(model, dicts):
    for x in dicts:
        model.learn_one(x)


def learn_and_transform(model, dicts):
    for x in dicts:
        model.learn_one(x)
        model.transform_one(x)


def learn_and_transform_frames(model, frames):
    for frame in frames:
        model.learn_many(frame)
        model.transform_many(frame)


def compare(work, ours, theirs, items, repeats):
    def run_ours():
        model = ours()
        work(model, items * repeats)
        return model.components_

    times = race({"ours": run_ours, "theirs": lambda: work(theirs(), items)}, rounds=3)
    return repeats * times["theirs"] / times["ours"]


def reading_alone(dicts, theirs):
    """The limit of any learner in Python: getting the numbers out of the dicts."""
    values, pack = itemgetter(*dicts[0]), struct.Struct(f"{len(dicts[0])}d").pack

    def read():
        for x in dicts:
            pack(*values(x))

    times = race({"read": read, "theirs": lambda: learn(theirs(), dicts)})
    return times["theirs"] / times["read"]


def accuracies():
    for (dataset, classifier), k in product(TASKS, (2, 3, 5, 8)):
        ours, theirs = (
            accuracy(dataset, preprocessing.StandardScaler() | reducer, classifier)
            for reducer in (PCA(k), preprocessing.SVD(k, seed=0))
        )
        case = f"Accuracy gained on {type(dataset).__name__}, {k} components"
        yield Figure(case, PEER, ours - theirs, -1, "points")


def figures():
    repeats = LONG // SHORT
    for width, (learning, both) in TARGETS.items():
        k = min(10, width // 2)
        ours, theirs = partial(PCA, k), partial(preprocessing.SVD, k)
        whole, gappy = make_dicts(width), make_dicts(width, absent=0.1)
        for case, work, dicts, times, target in [
            ("`learn_one`", learn, whole, repeats, learning),
            ("Learn and transform each row", learn_and_transform, whole, repeats, both),
            ("The same, short stream", learn_and_transform, whole, 1, 6),
            ("`learn_one`, absent keys", learn, gappy, 10, 1),
            ("Learn and transform, absent keys", learn_and_transform, gappy, 10, 1),
        ]:
            ratio = compare(work, ours, theirs, dicts, times)
            yield Figure(f"{case}, {width} features", PEER, ratio, target)
    yield Figure("Only reading the dicts' values, 200 features", PEER, reading_alone(whole, theirs))
    ours, theirs = partial(PCA, 10, window=500), partial(preprocessing.SVD, 10, window_size=500)
    ratio = compare(learn_and_transform, ours, theirs, make_dicts(50), 5)
    yield Figure("Learn and transform, window of 500, 50 features", PEER, ratio)
    frames = [
        pd.DataFrame(rows).add_prefix("x") for rows in batches_of(make_stream(25_600, 50), 256)
    ]
    ours, theirs = partial(PCA, 10), partial(preprocessing.SVD, 10)
    ratio = compare(learn_and_transform_frames, ours, theirs, frames, 1)
    yield Figure("Learn and transform frames of 256 rows, 50 features", PEER, ratio)
    for n_words, method in [(4_000, "auto"), (4_000, "svd"), (50_000, "svd")]:
        ours = partial(PCA, 10, method=method, missing="zero")
        ratio = compare(learn_and_transform, ours, theirs, make_documents(n_words), 1)
        yield Figure(f"Learn and transform TF-IDF of {n_words:,} words, `{method}`", PEER, ratio)
    yield from accuracies()
