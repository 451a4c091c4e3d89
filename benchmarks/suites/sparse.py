"""Sparse rows, and long wide streams.

40,000 documents of 100 words, from 300 topics over 100,000 features, both by Zipf's law. Ours take
CSR batches of 1,000 with `center=False`. gensim's one-pass `LsiModel` takes CSC chunks of its
default 20,000, which spares it the conversion of a corpus. Loss is the share of the variance along
the exact top k components, from ARPACK, that a method's components miss. The last cases are the
dense rows of the `wide` suite, in float32, 20,000 of them; their exact components come from block
Krylov iteration, started at the true ones.
"""

import numpy as np
from gensim.models import LsiModel
from scipy import sparse
from scipy.sparse.linalg import svds

from benchmarks.streams import power_law
from benchmarks.suites import wide
from benchmarks.timing import Figure, race
from stream_pca import StreamingPCA

PEER = "gensim LsiModel"
N_ROWS, WIDTH, WORDS, TOPICS = 40_000, 100_000, 100, 300


def documents(n_rows=N_ROWS, width=WIDTH):
    rng = np.random.default_rng(0)

    def zipf(n, shape):
        odds = np.cumsum(1 / np.arange(1, n + 1))
        return np.searchsorted(odds / odds[-1], rng.random(shape))

    topic = np.take_along_axis(zipf(TOPICS, (n_rows, 3)), rng.integers(0, 3, (n_rows, WORDS)), 1)
    # Each topic ranks the words in an order of its own.
    stride, first = 2 * rng.integers(1, width, TOPICS) + 1, rng.integers(0, width, TOPICS)
    words = (zipf(width, topic.shape) * stride[topic] + first[topic]) % width
    where = np.repeat(np.arange(n_rows), WORDS), words.ravel()
    return sparse.csr_array((np.ones(words.size), where), shape=(n_rows, width)).log1p()


def against_gensim(rows, k, best):
    batches = [rows[start : start + 1000] for start in range(0, N_ROWS, 1000)]
    chunks = [sparse.csc_matrix(rows[s : s + 20_000].T) for s in range(0, N_ROWS, 20_000)]
    vocabulary, found = dict.fromkeys(range(WIDTH), ""), {}

    def theirs():
        model = LsiModel(num_topics=k, id2word=vocabulary, random_seed=0)
        for chunk in chunks:
            model.add_documents(chunk)
        found[PEER] = model.projection.u[:, :k]

    def ours(method):
        pca = StreamingPCA(k, method, center=False)
        for batch in batches:
            pca.partial_fit(batch)
        found[method] = pca.components_.T

    times = race({PEER: theirs, "svd": lambda: ours("svd"), "oja": lambda: ours("oja")})
    loss = {name: 1 - ((rows @ axes) ** 2).sum() / best for name, axes in found.items()}
    for method, speed, most in (("svd", 2, 1), ("oja", None, None)):
        case, against = f"sparse, k = {k}", f"{PEER}'s {loss[PEER]:.2g}"
        yield Figure(f"`{method}` speed: {case}", PEER, times[PEER] / times[method], speed)
        ratio = loss[method] / loss[PEER]
        yield Figure(f"`{method}` loss: {case}", against, ratio, most, at_most=True)


def best_variances(centred):
    """The running sums of the top 100 variances."""
    blocks, scores = [np.eye(centred.shape[1], 128, dtype=centred.dtype)], [centred[:, :128]]
    for _ in range(3):
        block, known = centred.T @ scores[-1], np.hstack(blocks)
        for _ in range(2):
            block = np.linalg.qr(block - known @ (known.T @ block))[0]
        blocks.append(block)
        scores.append(centred @ block)
    every = np.hstack(scores).astype(float)
    return np.cumsum(np.linalg.eigvalsh(every.T @ every)[::-1]) / len(centred)


def long_stream(width, spectrum):
    rows = power_law(20_000, width, wide.SPECTRA[spectrum], np.float32)
    found = {k: wide.learn(StreamingPCA(k, "oja"), rows) for k in (10, 100)}
    rows -= rows.mean(axis=0, dtype=float).astype(np.float32)
    best = best_variances(rows)
    for k, components in found.items():
        share = 100 * wide.variance_along(rows, components) / best[k - 1]
        case = f"`oja` variance after 20,000 rows: {width:,} features, k = {k}, {spectrum}"
        yield Figure(case, "the exact components", share, 97, "%")


def figures():
    rows = documents()
    singular = svds(rows, 100, tol=1e-6, return_singular_vectors=False, random_state=0)
    best = np.cumsum(np.sort(singular)[::-1] ** 2)
    for k in (10, 100):
        yield from against_gensim(rows, k, best[k - 1])
    for width, spectrum in ((5000, "fast"), (5000, "slow"), (50_000, "slow")):
        yield from long_stream(width, spectrum)
