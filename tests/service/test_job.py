"""The per-batch step, and the hooks by which other work uses the same loop."""

import logging
from dataclasses import replace

import numpy as np
from prometheus_client import CollectorRegistry, generate_latest

from stream_pca import StreamingPCA
from stream_pca.history import History
from stream_pca.jobs.learning import Learning
from stream_pca.jobs.protocol import Job, feed_all
from stream_pca.methods import METHODS
from stream_pca.service.iterable import IterableSource
from stream_pca.service.options import RunOptions
from stream_pca.service.run import Run
from stream_pca.service.web.metrics import ProgressCollector
from stream_pca_connectors.protocol import Batch
from stream_pca_connectors.selection import Selection
from tests.service.programs import variances

ROWS = np.random.default_rng(0).normal(size=(40, 3))


class Pairs(IterableSource):
    """A stream in which each message holds two rows."""

    def __init__(self, batches):
        super().__init__(batches, Selection(), live=True)
        self.rejected = {}

    def reject(self, batch, faults):
        self.rejected |= faults
        return [row for fault in faults for row in (fault, fault ^ 1)]


def test_refused_rows_go_back_to_the_source_and_the_rest_are_learned():
    values, weights = ROWS.copy(), np.ones(40)
    values[31, 0], weights[4] = np.inf, -1  # found one after the other
    source, pca = Pairs([Batch(values, None, str, weights=weights)]), StreamingPCA()
    feed_all(Learning(pca), source)
    assert source.rejected.keys() == {4, 31}
    np.testing.assert_allclose(
        pca.explained_variance_, variances(np.delete(ROWS, [4, 5, 30, 31], 0))
    )


def test_columns_that_come_and_go_never_stop_a_stream(caplog):
    names = [("a", "b"), ("c", "b", "a"), ("a", "c"), ("a", "b", "c")]
    places = [[0, 1], [2, 1, 0], [0, 2], [0, 1, 2]]
    parts = zip(np.split(ROWS, 4), places, names, strict=True)
    pca = StreamingPCA(missing="skip")
    with caplog.at_level(logging.WARNING):
        feed_all(Learning(pca), Pairs([Batch(part[:, at], name, str) for part, at, name in parts]))
    assert caplog.text.count('not learning column "c"') == 1
    assert pca.n_skipped_rows_ == 10
    complete = np.delete(ROWS[:, :2], range(20, 30), 0)
    np.testing.assert_allclose(pca.explained_variance_, variances(complete))


def test_new_columns_join_until_the_model_is_full(monkeypatch):
    monkeypatch.setitem(METHODS, "covariance", replace(METHODS["covariance"], max_features=2))
    job = Learning(StreamingPCA(missing="zero"))
    feed_all(job, Pairs([Batch(ROWS[:, :1], ("a",), str), Batch(ROWS, ("a", "b", "c"), str)]))
    assert list(job.pca.feature_names_in_) == ["a", "b"]
    assert "no room" in job.annotate(History()).left_out["c"]


class Summing(Job):
    def __init__(self, folder):
        self.total, self.folder, self.snapshots_at_flush = np.zeros(3), folder, []

    def step(self, batch):
        self.total = self.total + batch.values.sum(axis=0)

    def progress(self):
        return {"rows": 0, "alarms": 3 * int(self.total.any()), "alarming": True}

    def state(self):
        return {"total": self.total}

    def restore(self, state):
        self.total = state["total"]

    def flush(self):
        self.snapshots_at_flush.append(len(list(self.folder.glob("*.npz"))))


def test_a_jobs_own_state_is_resumed_and_its_output_is_flushed_first(tmp_path):
    options = RunOptions(snapshots=tmp_path, every=15)
    with Run([], Summing(tmp_path), options, {}, batches=[ROWS]) as run:
        run.advance()
    job = Summing(tmp_path)
    with Run([], job, options, {}, batches=[ROWS]) as run:
        run.finish()
    np.testing.assert_allclose(job.total, ROWS.sum(axis=0))
    assert job.snapshots_at_flush == [1, 2]


def test_a_jobs_alarms_reach_the_log_line_and_the_metrics(tmp_path):
    with Run([], Summing(tmp_path), RunOptions(), {}, batches=[ROWS]) as run:
        run.finish()
    assert run.tracker.progress.line().endswith("3 alarms, in alarm now")
    registry = CollectorRegistry()
    registry.register(ProgressCollector(run.tracker))
    text = generate_latest(registry).decode()
    assert "stream_pca_alarms_total 3.0" in text
    assert "stream_pca_in_alarm 1.0" in text
