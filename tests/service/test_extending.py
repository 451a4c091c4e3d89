"""A source is one file, and so is a job. Neither needs a change anywhere else."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from stream_pca import StreamingPCA, StreamPCAError, subscribe
from stream_pca.jobs.protocol import Job
from stream_pca.service.options import RunOptions
from stream_pca.service.run import Run
from stream_pca_connectors.protocol import Batch

WAVE = """
from dataclasses import dataclass

import numpy as np

from stream_pca_connectors.options import option
from stream_pca_connectors.protocol import Batch, Source

TITLE = "waves"


@dataclass(frozen=True)
class Options:
    wave_rows: int = option(100, "N", "How many rows.")


class Wave(Source):
    def __init__(self, start, rows):
        self.start = self.row = start
        self.stop = start + rows

    def read(self, limit=None):
        steps = np.arange(self.row, self.stop)[:limit]
        self.row += len(steps)
        return Batch(np.sin(np.outer(steps, [1, 2])), ("a", "b")) if len(steps) else None

    def position(self):
        return {"kind": "wave", "span": [self.start, self.row]}

    def seek(self, position):
        self.row = position["span"][1]


def open_source(specs, selection, options, *, follow, resumable):
    return Wave(int(specs[0].removeprefix("wave://")), options.wave_rows)


def overlap(one, other):
    return "some steps" if {*range(*one["span"])} & {*range(*other["span"])} else None
"""
WITH_WAVES = (
    "import stream_pca_connectors.sources as s; s.__path__.append('.');"
    "from stream_pca.cli import main; main()"
)


def test_a_source_in_one_file_has_flags_resumes_and_merges(tmp_path):
    (tmp_path / "wave.py").write_text(WAVE)

    def run(call, status=0):
        command = [sys.executable, "-P", "-c", WITH_WAVES, *call.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr * bool(status)

    assert "--wave-rows N" in run("fit --help")
    run("fit wave://0 --wave-rows 40 --snapshots s")
    result = json.loads(run("fit wave://0 --snapshots s --json"))
    rows = np.sin(np.outer(np.arange(100), [1, 2]))
    assert result["rows"] == 100
    np.testing.assert_allclose(result["mean"], rows.mean(axis=0))
    run("fit wave://99 -o late.npz")
    assert "both hold some steps" in run("merge s late.npz -o all.npz", status=1)
    assert "--wave-rows is for waves" in run("fit wave.py --wave-rows 3", status=2)


class Counting(Job):
    """Has no model at all."""

    def __init__(self):
        self.counts = {}

    def step(self, batch):
        for key in batch.keys.tolist():
            self.counts[key] = self.counts.get(key, 0) + 1

    def progress(self):
        return {"rows": sum(self.counts.values())}

    def state(self):
        return {"counts": self.counts}

    def restore(self, state):
        self.counts = state["counts"]


def test_a_job_without_a_model_resumes_and_sees_the_keys(tmp_path):
    batches = [Batch(np.ones((9, 1)), None, keys=np.array([*"aabacabaa"]))]
    options = RunOptions(snapshots=tmp_path, every=4)
    with Run([], Counting(), options, {}, batches=batches) as run:
        run.advance()
    assert run.job.counts == {"a": 3, "b": 1}
    with Run([], Counting(), options, {}, batches=batches) as run:
        run.finish()
    assert run.job.counts == {"a": 6, "b": 2, "c": 1}

    with pytest.raises(StreamPCAError, match="holds no model"):
        list(subscribe(batches, StreamingPCA(), snapshots=tmp_path))


class Reporting(Counting):
    finished = 0

    def result(self, history):
        return json.dumps(self.counts).encode()

    def finish(self):
        self.finished += 1


def test_a_job_without_a_model_gives_out_its_result_and_is_finished(tmp_path):
    batches = [Batch(np.ones((3, 1)), None, keys=np.array([*"aba"]))]
    with Run([], Reporting(), RunOptions(snapshots=tmp_path, every=2), {}, batches=batches) as run:
        run.finish()
    assert json.loads((tmp_path / "latest.json").read_text()) == {"a": 2, "b": 1}
    assert run.job.finished == 1


def test_a_batch_slices_all_that_belongs_to_its_rows():
    each = np.arange(6.0)
    batch = Batch(each[:, None], ("a",), str, each, each, pl.DataFrame({"c": each}), each)
    for part in (batch[1:][2:5:2], batch[np.array([1, 3, 5])][1:]):
        parts = part.values[:, 0], part.times, part.weights, part.carried["c"], part.keys
        assert [list(cells) for cells in parts] == [[3, 5]] * 5
        assert [part.locate(0), part.locate(1)] == ["3", "5"]
