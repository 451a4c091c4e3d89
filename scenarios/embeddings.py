"""Check docs/embeddings.md on real sentence embeddings: shrinking, search with faiss, and drift."""

import subprocess
import sys
import tempfile
from pathlib import Path

import faiss
import numpy as np
import polars as pl
from sklearn.decomposition import TruncatedSVD

from scripts.corpus import OTHERS, embeddings, sentences, two_weeks
from stream_pca import StreamingPCA, compare

QUERIES, K = 500, 128


def nearest(queries, stored, count=10, metric=faiss.METRIC_INNER_PRODUCT):
    index = faiss.IndexFlat(stored.shape[1], metric)
    index.add(stored)
    return index.search(queries, count)[1]


def search(model, queries, rows, **how):
    return nearest(model.transform(queries), model.transform(rows), **how)


def recall(truth, found):
    return (found[:, :, None] == truth[:, None]).sum() / truth.size


def shrink_with_the_command(texts, vectors):
    with tempfile.TemporaryDirectory() as folder:
        pl.DataFrame({"text": texts, "embedding": vectors}).write_parquet(f"{folder}/full.parquet")
        for line in (
            f"fit full.parquet -k {K} --no-center -o model.npz",
            "transform model.npz full.parquet -o small.parquet",
        ):
            print(f"$ stream-pca {line}")
            command = [sys.executable, "-m", "stream_pca", *line.split()]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        for name in ("full.parquet", "small.parquet"):
            print(f"{name}: {Path(folder, name).stat().st_size / 1e6:.1f} MB")
        small = pl.read_parquet(f"{folder}/small.parquet")
    scores = small["embedding"].to_numpy()
    assert small["text"].to_list() == texts
    assert scores.dtype == np.float32
    batch = TruncatedSVD(K, algorithm="arpack", random_state=0).fit_transform(vectors.astype(float))
    np.testing.assert_allclose(abs(scores), abs(batch), atol=1e-4)


def recall_against_k(pca, queries, rows):
    truth = nearest(queries, rows)
    print("\nRecall of the 10 nearest neighbours:")
    print("     k   variance  uncentred  best of 50    centred  and by L2   whitened")
    for k in (32, 64, K, 192, 256):
        small = pca.with_options(n_components=k)
        centred, whitened = small.with_options(center=True), small.with_options(whiten=True)
        plain, reranked, by_product, by_distance, white = recalls = [
            recall(truth, search(small, queries, rows)),
            recall(truth, search(small, queries, rows, count=50)),
            recall(truth, search(centred, queries, rows)),
            recall(truth, search(centred, queries, rows, metric=faiss.METRIC_L2)),
            recall(truth, search(whitened, queries, rows)),
        ]
        variance = small.explained_variance_ratio_.sum()
        print(f"{k:6}" + "".join(f"{value:11.3f}" for value in (variance, *recalls)))
        if k >= K:
            assert plain > by_product + 0.05
            assert plain > white + 0.1
            assert by_distance > plain - 0.07
            assert reranked > 0.98
    assert plain > 0.95


def faiss_transform(pca):
    projection = pca.basis.projection.astype("float32")
    shrink = faiss.LinearTransform(*projection.shape, True)
    faiss.copy_array_to_vector(projection.T.ravel(), shrink.A)
    faiss.copy_array_to_vector(-pca.mean_.astype("float32") @ projection, shrink.b)
    shrink.is_trained = True
    return shrink


def load_faiss(pca, queries, rows):
    for model in (pca, pca.with_options(center=True, standardize=True, whiten=True)):
        scores = faiss_transform(model).apply(queries)
        np.testing.assert_allclose(scores, model.transform(queries), atol=1e-4)

    index = faiss.IndexPreTransform(faiss_transform(pca), faiss.IndexFlatIP(K))
    reranking = faiss.IndexRefineFlat(index)
    reranking.k_factor = 5
    reranking.add(rows)
    reopened = faiss.deserialize_index(faiss.serialize_index(index))
    assert recall(search(pca, queries, rows), reopened.search(queries, 10)[1]) > 0.999

    truth = nearest(queries, rows)
    plain, reranked = (recall(truth, each.search(queries, 10)[1]) for each in (index, reranking))
    print(f"\nProjected inside faiss: {plain:.3f}, and with IndexRefineFlat: {reranked:.3f}")
    assert reranked > 0.98


def live_index(rows):
    """Each batch is stored as it is learned. The last ones, and the queries, are on new topics."""
    queries, later = np.hsplit(np.stack([embeddings(topic) for topic in OTHERS]), [100])
    queries, rows = np.vstack(queries), np.vstack([rows, *later])
    truth, batches = nearest(queries, rows), np.split(rows, range(1000, len(rows), 1000))
    found = {}
    for align in (None, "sign", "rotate"):
        live = StreamingPCA(K, center=False, align=align)
        stored = np.vstack([live.partial_fit(batch).transform(batch) for batch in batches])
        found[align] = recall(truth, nearest(live.transform(queries), stored))
    found["frozen"] = recall(truth, search(live.fresh().fit(batches[0]), queries, rows))
    found["rebuilt"] = recall(truth, search(live, queries, rows))
    print(
        "\nA live index:", *(f"  {name!s:8} {each:.3f}" for name, each in found.items()), sep="\n"
    )
    assert found["rotate"] > found["rebuilt"] - 0.05
    assert found["rotate"] > max(found[None], found["sign"]) + 0.1


def watch_for_drift():
    rng = np.random.default_rng(0)
    weeks = {
        "the same topic": two_weeks(rng),
        "a tenth on a new one": two_weeks(rng, "video", 0.1),
        "all on a new one": (two_weeks(rng)[0], embeddings("video")),
    }
    print("\nA later week:          drifted   mean  shape  variance kept, before and after")
    results = []
    for name, pair in weeks.items():
        results.append(found := compare(*(StreamingPCA(K, center=False).fit(w) for w in pair)))
        print(
            f"  {name:20} {found.drifted!s:>7} {found.mean_shift:6.2f} {found.shape_change:6.2f}"
            f"  {found.variance_explained:.3f} {found.variance_retained:.3f}"
        )
    same, some, whole = results
    assert [result.drifted for result in results] == [False, True, True]
    assert some.variance_retained > same.variance_retained - 0.03
    assert whole.variance_retained < same.variance_retained - 0.1


def main():
    shrink_with_the_command(sentences(), embeddings())
    queries, rows = np.split(embeddings(), [QUERIES])
    pca = StreamingPCA(K, center=False).fit(rows)
    recall_against_k(pca, queries, rows)
    load_faiss(pca, queries, rows)
    live_index(rows)
    watch_for_drift()


if __name__ == "__main__":
    main()
