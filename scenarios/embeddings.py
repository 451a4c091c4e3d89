"""Shrink sentence embeddings from 384 to 96 dimensions, and keep an old index usable.

The sentences come from the documentation inside Python, NumPy and SciPy. The model is
all-MiniLM-L6-v2 (Apache-2.0), downloaded from huggingface.co in its ONNX form.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnxruntime
import polars as pl
import scipy
from huggingface_hub import hf_hub_download
from sklearn.decomposition import PCA
from tokenizers import Tokenizer

from stream_pca import StreamingPCA

MODEL, SENTENCES, QUERIES, DIMENSIONS = "Xenova/all-MiniLM-L6-v2", 10_000, 500, 96


def sentences():
    texts = list(topics.values())
    for package in (np, scipy):
        for path in Path(package.__file__).parent.rglob("*.py"):
            texts += re.findall(r'"""(.*?)"""', path.read_text(encoding="utf-8"), re.DOTALL)
    prose = re.findall(r"[A-Z][a-z]+(?: [A-Za-z,'-]+){7,30}\.", " ".join(" ".join(texts).split()))
    return np.random.default_rng(0).permutation(sorted(set(prose)))[:SENTENCES].tolist()


def embed(texts):
    tokenizer = Tokenizer.from_pretrained(MODEL)
    tokenizer.padding = None
    encode = tokenizer.compile().encode
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    tokens = [list(encode(text).ids) for text in texts]
    lengths = np.array([len(ids) for ids in tokens])
    vectors = np.empty((len(texts), 384), np.float32)
    for length in set(lengths):  # sentences of one length need no padding
        alike = np.flatnonzero(lengths == length)
        ids = np.array([tokens[i] for i in alike], np.int64)
        inputs = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        vectors[alike] = model.run(None, inputs)[0].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def neighbours(queries, index):
    return np.argsort((index**2).sum(axis=1) - 2 * queries @ index.T, axis=1)[:, :10]


def recall(truth, queries, index):
    return (neighbours(queries, index)[:, :, None] == truth[:, None]).sum() / truth.size


def shrink_with_the_command(texts, vectors):
    with tempfile.TemporaryDirectory() as folder:
        pl.DataFrame({"text": texts, "embedding": vectors}).write_parquet(f"{folder}/full.parquet")
        for line in (
            f"fit full.parquet -k {DIMENSIONS} -o model.npz --json",
            "transform model.npz full.parquet -o small.parquet",
        ):
            print(f"$ stream-pca {line}")
            command = [sys.executable, "-m", "stream_pca", *line.split()]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        for name in ("full.parquet", "small.parquet"):
            print(f"{name}: {Path(folder, name).stat().st_size / 1e6:.1f} MB")
        small = pl.read_parquet(f"{folder}/small.parquet")
    assert small["text"].to_list() == texts
    return np.stack(small["embedding"].to_numpy())


def main():
    texts = sentences()
    vectors = embed(texts)
    queries, index = vectors[:QUERIES], vectors[QUERIES:]
    truth = neighbours(queries, index)

    small = shrink_with_the_command(texts, vectors)
    shrunk = recall(truth, small[:QUERIES], small[QUERIES:])
    print(f"\n{len(texts):,} sentences. Recall of the 10 nearest neighbours: {shrunk:.3f}")
    assert small.shape == (len(texts), DIMENSIONS)
    assert small.dtype == np.float32
    batch = PCA(DIMENSIONS, svd_solver="full").fit_transform(vectors.astype(float))
    assert abs(shrunk - recall(truth, batch[:QUERIES], batch[QUERIES:])) < 0.002

    print("\nAn index stored halfway through the stream, queried with the final basis:")
    stale = {}
    for align in (None, "sign", "rotate"):
        pca = StreamingPCA(DIMENSIONS, align=align).fit(index[: len(index) // 2])
        stored = pca.transform(index)
        for batch in np.array_split(index[len(index) // 2 :], 10):
            late = pca.partial_fit(batch).basis
        stale[align] = recall(truth, late.transform(queries), stored)
        print(f"  align={align!r:<9} {stale[align]:.3f}")
    rebuilt = recall(truth, late.transform(queries), late.transform(index))
    print(f"  a rebuilt index {rebuilt:.3f}")
    assert stale["rotate"] > rebuilt - 0.02
    assert stale["rotate"] > stale[None] + 0.1


if __name__ == "__main__":
    main()
