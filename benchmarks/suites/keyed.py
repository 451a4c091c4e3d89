"""A model for each key.

Keys are text and arrive mixed at random, in batches of 10,000 rows, and each model has 3
components. The dict of `IncrementalPCA` is fed from one sort of each batch, on one BLAS thread,
where it is quickest. It holds a key's rows back until they are as many as the components, which
it needs of a first batch.

The dict of `Monitor`s is fed by pandas' `groupby`. Monitors are timed over 200 rows a
key after 1,000. `HalfSpaceTrees` has its default size, and is timed on fewer keys, past its first
window. On the topic, each side is a whole process that reads 2 million JSON messages of 10 fields
and a device from a broker on loopback; the hand-written loop's time is scaled from a tenth of them.
A tick is a snapshot and `latest.json`, with every key changed.
"""

import json
import pickle
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn.decomposition import IncrementalPCA
from threadpoolctl import threadpool_limits

from benchmarks.timing import Figure, race
from scripts.broker import Broker
from stream_pca import Keyed, Monitor, StreamingPCA, subscribe
from stream_pca.history import History
from stream_pca.jobs.learning import Learning
from stream_pca.service.folder import SnapshotFolder

BATCH, K = 10_000, 3
LOOP = """
import json, sys
from collections import defaultdict
from operator import itemgetter
import numpy as np
from kafka import KafkaConsumer, TopicPartition
from sklearn.decomposition import IncrementalPCA
address, topic, left = *sys.argv[1:3], int(sys.argv[3])
consumer = KafkaConsumer(bootstrap_servers=address, auto_offset_reset="earliest")
consumer.assign([TopicPartition(topic, number) for number in range(3)])
pick = itemgetter(*(f"x{i}" for i in range(10)))
models, waiting = defaultdict(lambda: IncrementalPCA(3)), defaultdict(list)
while left > 0:
    for records in consumer.poll(1000, 10_000).values():
        left -= len(records)
        for record in map(json.loads, (record.value for record in records)):
            waiting[record["device"]].append(pick(record))
    for key in [key for key, rows in waiting.items() if len(rows) >= 10]:
        models[key].partial_fit(np.array(waiting.pop(key)))
"""


def batches_of(n_keys, width, count):
    rng = np.random.default_rng(0)
    names = np.array([f"pump-{key}" for key in range(n_keys)], object)
    levels, mixing = rng.normal(size=(n_keys, width)) * 10, rng.normal(size=(width, width))
    ids = rng.integers(0, n_keys, (count, BATCH))
    return [(levels[own] + rng.normal(size=(BATCH, width)) @ mixing, names[own]) for own in ids]


def fed(fleet, batches):
    for rows, keys in batches:
        fleet.partial_fit(rows, keys=keys)
    return fleet


def by_dict(batches):
    models, waiting = defaultdict(lambda: IncrementalPCA(K)), defaultdict(list)
    with threadpool_limits(1):
        for rows, keys in batches:
            codes, names = pd.factorize(keys)
            ends = np.bincount(codes).cumsum()
            parts = np.split(rows[codes.argsort(kind="stable")], ends[:-1])
            for key, own in zip(names, parts, strict=True):
                if key in models:
                    models[key].partial_fit(own)
                else:
                    waiting[key].extend(own)
                    if len(waiting[key]) >= K:
                        models[key].partial_fit(np.array(waiting.pop(key)))


def learning(n_keys, width, target, **options):
    batches = batches_of(n_keys, width, 20)
    some = batches[: 8 if n_keys > 1000 else 5]

    def ours():
        return fed(Keyed(StreamingPCA(K, **options)), batches * 5).bases

    times = race({"ours": ours, "theirs": partial(by_dict, some)}, 3, 3)
    ratio = times["theirs"] / len(some) / (times["ours"] / 100)
    case = f"Learning {n_keys:,} keys of {width}" + "".join(f", `{name}`" for name in options)
    return Figure(case, "a dict of `IncrementalPCA`", ratio, target)


def monitoring():
    from river.anomaly import HalfSpaceTrees

    batches = batches_of(1000, 10, 123)
    warm = [np.concatenate(parts) for parts in zip(*batches[:100], strict=True)]
    fleet = fed(Keyed(Monitor(StreamingPCA())), [warm])
    monitors = pickle.loads(pickle.dumps(dict(fleet)))

    def by_groupby(some):
        for rows, keys in some:
            for key, own in pd.DataFrame(rows).groupby(keys):
                monitors[key].update(own.to_numpy())

    trees = defaultdict(lambda: HalfSpaceTrees(seed=0))
    scaled = np.random.default_rng(0).random((12_000, 10)).tolist()
    records = [(place % 20, dict(enumerate(row))) for place, row in enumerate(scaled)]

    def by_trees(records):
        for key, record in records:
            trees[key].score_one(record)
            trees[key].learn_one(record)

    by_trees(records[:6000])
    timed = batches[100:120]
    sides = {"ours": partial(fed, fleet, timed), "dict": partial(by_groupby, timed)}
    times = race(sides | {"trees": partial(by_trees, records[6000:])}, 1)
    case, row = "Monitoring 1,000 keys of 10", times["ours"] / (20 * BATCH)
    yield Figure(case, "a dict of `Monitor`s", times["dict"] / times["ours"], 5)
    yield Figure(case, "a dict of `HalfSpaceTrees`", times["trees"] / 6000 / row, 10)
    small = [
        (x[i : i + 1000], k[i : i + 1000]) for x, k in batches[120:] for i in range(0, BATCH, 1000)
    ]
    times = race({"ours": partial(fed, fleet, small), "dict": partial(by_groupby, small)}, 1)
    yield Figure(f"{case}, batches of 1,000", "a dict of `Monitor`s", times["dict"] / times["ours"])


def topic():
    [(rows, keys)], count = batches_of(1000, 10, 1), 2_000_000
    names = [f"x{i}" for i in range(10)]
    records = (dict(zip(names, row, strict=True)) for row in rows.round(6).tolist())
    values = [json.dumps({"device": k} | r).encode() for k, r in zip(keys, records, strict=True)]
    with Broker() as broker:
        broker.flood(name := broker.create_topic(3), values, count // BATCH)
        fit = ["-m", "stream_pca", "fit", broker.url(name), "-k", str(K)]
        calls = {
            "keyed": [*fit, "--by", "device"],
            "plain": fit,
            "loop": ["-c", LOOP, broker.address, name, str(count // 10)],
            "start": ["-c", LOOP, broker.address, name, "0"],
        }
        run = partial(subprocess.run, check=True, capture_output=True)
        times = race({n: partial(run, [sys.executable, *c]) for n, c in calls.items()}, 3, 5)
    case, loop = "A JSON topic of 1,000 keys", 10 * times["loop"] - 9 * times["start"]
    yield Figure(case, "the same, unkeyed", times["plain"] / times["keyed"], 0.5)
    yield Figure(case, "kafka-python, a dict of `IncrementalPCA`", loop / times["keyed"], 5)


def memory(case, template, n_keys, n_rows, most):
    batches = batches_of(n_keys, 10, n_keys * n_rows // BATCH)
    tracemalloc.start()
    fleet = fed(Keyed(template), batches)
    used = tracemalloc.get_traced_memory()[0] / len(fleet) / 1000
    tracemalloc.stop()
    return Figure(f"Memory for a key of 10 features, {case}", "", used, most, "KB", at_most=True)


def tick():
    batches, job = batches_of(10_000, 10, 50), Learning(Keyed(StreamingPCA(K)))
    with tempfile.TemporaryDirectory() as name:
        folder, path, taken = SnapshotFolder(Path(name, "state"), 2), Path(name, "rows.csv"), []
        rows, keys = (np.concatenate(parts) for parts in zip(*batches, strict=True))
        pl.DataFrame(rows).with_columns(device=pl.Series(keys.tolist())).write_csv(path)
        for _ in range(3):
            began = time.perf_counter()
            fed(job.pca, batches)
            learned = time.perf_counter()
            folder.save(History().added_to(job.state()))
            folder.export(job.result(History()))
            ticked = time.perf_counter()
            list(subscribe(path, Keyed(StreamingPCA(K)), by="device", every=10**9))
            taken.append((learned - began, ticked - learned, time.perf_counter() - ticked))
    arrays, whole, file = np.min(taken, axis=0)
    for source, learning in (("arrays", arrays), ("a CSV file", file)):
        against = f"learning 500,000 rows from {source}"
        yield Figure("A tick with 10,000 keys", against, whole / learning, 1, at_most=True)


def figures():
    yield learning(200, 8, 30)
    yield learning(1000, 50, 20)
    yield learning(10_000, 10, 100)
    yield learning(200, 8, None, half_life=1000)
    yield learning(10_000, 10, None, half_life=1000)
    yield from monitoring()
    yield from topic()
    yield memory("learning", StreamingPCA(K), 1000, 200, 10)
    yield memory("with a half-life", StreamingPCA(K, half_life=1000), 1000, 100, 10)
    yield memory("monitoring", Monitor(StreamingPCA()), 100, 2000, 100)
    yield from tick()
