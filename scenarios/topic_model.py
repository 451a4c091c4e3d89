"""Check docs/embeddings.md with BERTopic, all at once and online.

Given embeddings, BERTopic needs no PyTorch. Beside the test extra, this is enough:

    pip install --no-deps bertopic hdbscan
"""

import numpy as np
from bertopic import BERTopic
from bertopic.vectorizers import OnlineCountVectorizer
from sklearn.cluster import MiniBatchKMeans
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.metrics import adjusted_rand_score

from scripts.corpus import TOPICS, embeddings, sentences
from stream_pca import StreamingPCA

EACH, BATCHES, ORDERS = 800, 16, 5


def at_once(texts, vectors):
    ours, theirs = (
        BERTopic(umap_model=reducer).fit_transform(texts.tolist(), vectors.astype(float))[0]
        for reducer in (StreamingPCA(5), PCA(5, svd_solver="full"))
    )
    agreement = adjusted_rand_score(ours, theirs)
    print(f"{max(ours) + 1} topics. Agreement with those from scikit-learn's PCA: {agreement:.3f}")
    assert max(ours) > 0
    assert agreement > 0.99


def online(reducer, texts, vectors, seed):
    """How well the topics given along the way agree with those that the last model gives."""
    model = BERTopic(
        umap_model=reducer,
        hdbscan_model=MiniBatchKMeans(len(TOPICS), random_state=seed),
        vectorizer_model=OnlineCountVectorizer(stop_words="english"),
    )
    order, given = np.random.default_rng(seed).permutation(len(texts)), []
    for batch in np.split(order, BATCHES):
        given += model.partial_fit(texts[batch].tolist(), vectors[batch]).topics_
    return adjusted_rand_score(given, model.transform(texts[order].tolist(), vectors[order])[0])


def main():
    texts = np.concatenate([sentences(topic)[:EACH] for topic in TOPICS])
    vectors = np.vstack([embeddings(topic)[:EACH] for topic in TOPICS])
    at_once(texts, vectors)

    def stability(name, make, rows):
        mean = np.mean([online(make(), texts, rows, seed) for seed in range(ORDERS)])
        print(f"  {name:15} {mean:.2f}")
        return mean

    print("Online, the agreement of each sentence's first topic with its last:")
    rotated = stability('align="rotate"', lambda: StreamingPCA(5, align="rotate"), vectors)
    signed = stability('align="sign"', lambda: StreamingPCA(5), vectors)
    # Its scores turn from float32 to float64 at the second batch, which MiniBatchKMeans refuses.
    peer = stability("IncrementalPCA", lambda: IncrementalPCA(5), vectors.astype(float))
    assert rotated > signed
    assert rotated > peer + 0.2


if __name__ == "__main__":
    main()
