"""Real sentences on several topics, and their embeddings, for scenarios, tests and benchmarks.

The sentences come from the documentation inside packages of the test extra. The model is
all-MiniLM-L6-v2 (Apache-2.0), downloaded from huggingface.co in its ONNX form. Each topic is
embedded once, and kept in `.cache/`.
"""

import functools
import gzip
import re
from importlib.resources import files
from pathlib import Path

import joblib
import numpy as np
import onnxruntime
from filelock import FileLock
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

CACHE = Path(__file__).parents[1] / ".cache" / "embeddings"
MODEL = "Xenova/all-MiniLM-L6-v2"
MAIN = "numerics"
OTHERS = ("plotting", "networking", "video")  # from near to far
SENTENCE = re.compile(r"[A-Z][a-z]+(?: [A-Za-z,'-]+){7,30}\.")


def docstrings(*packages):
    for package in packages:
        for path in files(package).rglob("*.py"):
            yield from re.findall(r'"""(.*?)"""', path.read_text(encoding="utf-8"), re.DOTALL)


def aws_manual(service):
    for path in (files("botocore") / "data" / service).rglob("service-2.json.gz"):
        yield gzip.decompress(path.read_bytes()).decode()


TOPICS = {
    "numerics": (12_000, lambda: docstrings("numpy", "scipy", "sklearn")),
    "plotting": (800, lambda: docstrings("matplotlib")),
    "networking": (800, lambda: docstrings("kafka", "aiohttp")),
    "video": (800, lambda: aws_manual("mediaconvert")),
}


@functools.cache
def sentences(topic=MAIN):
    """Distinct, and shuffled."""
    count, texts = TOPICS[topic]
    found = {line for text in texts() for line in SENTENCE.findall(" ".join(text.split()))}
    return np.random.default_rng(0).choice(sorted(found), count, replace=False).tolist()


@functools.cache
def embeddings(topic=MAIN):
    """(sentences, 384) in float32, each of length 1."""
    with FileLock(CACHE / f"{topic}.lock"):  # tests run side by side
        return joblib.Memory(CACHE, verbose=0).cache(embed)(sentences(topic), MODEL)


def two_weeks(rng, topic=OTHERS[0], share=0.0, size=5000):
    """Two samples with no sentence in common. `share` of the second is from another topic."""
    old, new = rng.choice(embeddings(), (2, size), replace=False)
    count = round(share * size)
    new[:count] = rng.choice(embeddings(topic), count, replace=False)
    return old, rng.permutation(new)


def embed(texts, name):
    tokenizer = Tokenizer.from_pretrained(name)
    tokenizer.padding = None
    encode = tokenizer.compile().encode
    model = onnxruntime.InferenceSession(hf_hub_download(name, "onnx/model.onnx"))
    tokens = [list(encode(text).ids) for text in texts]
    lengths = np.array([len(ids) for ids in tokens])
    vectors = np.empty((len(texts), 384), np.float32)
    for length in set(lengths):  # sentences of one length need no padding
        alike = np.flatnonzero(lengths == length)
        ids = np.array([tokens[i] for i in alike], np.int64)
        inputs = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        vectors[alike] = model.run(None, inputs)[0].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
