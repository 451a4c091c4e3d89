"""Learning beside other threads."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

from stream_pca import StreamingPCA
from stream_pca.gaps.imputing import Imputing
from stream_pca.rows.threads import map_rows, one_blas_thread
from stream_pca.summaries.covariance import Covariance
from stream_pca.summaries.sketch import sketch
from tests.methods.cases import power_law, wide_methods
from tests.reference import assert_decomposes, batch_covariance, feed, in_batches, make_rows


def blas_threads():
    return {found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"}


@pytest.fixture
def two_threads():
    with threadpool_limits(2, "blas"):
        yield


def learn_during(monkeypatch, owner, name, read, learn):
    """Stop `read` inside the method of that name until `learn` has returned."""
    inside, learned, method = threading.Event(), threading.Event(), getattr(owner, name)

    def stopped(*arguments):
        if not inside.is_set():
            inside.set()
            assert learned.wait(20), "learning waited for the read"
        return method(*arguments)

    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr(owner, name, stopped)
        reading = pool.submit(read)
        assert inside.wait(20)
        learn()
        learned.set()
        return reading.result()


@pytest.mark.parametrize("step", ["add", "summary"])
@pytest.mark.parametrize("more", [1, 30_000])
def test_learning_never_waits_for_a_read(monkeypatch, step, more):
    rows = make_rows(0, 300 + more, 100)
    pca = StreamingPCA(3, missing="impute").fit(rows[:300])
    basis = learn_during(
        monkeypatch,
        Imputing,
        step,
        lambda: pca.basis,
        lambda: feed(pca, rows[300:], in_batches(more, 500)),
    )
    assert_decomposes(basis, batch_covariance(rows[:300]))
    assert_decomposes(pca.basis, batch_covariance(rows))


def test_a_window_keeps_the_merges_of_a_read_that_learning_overtook(monkeypatch):
    rows, pca = make_rows(1, 10_000, 64), StreamingPCA(3, window=300_000)
    for _ in range(35):
        pca.partial_fit(rows)
    learn_during(monkeypatch, Covariance, "merge", pca.summary, lambda: pca.partial_fit(rows))
    merges, merge = [], Covariance.merge
    monkeypatch.setattr(Covariance, "merge", lambda *a: (merges.append(1), merge(*a)))
    assert pca.basis.n_samples == 300_000
    assert len(merges) < 6


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("in_main", [True, False])
def test_a_limit_that_overlaps_ours_leaves_blas_as_it_was(in_main):
    """As scikit-learn's KMeans sets one, from another thread."""
    pytest.importorskip("sklearn")
    OpenBLASController.clear_controlling_thread()
    with ThreadPoolExecutor(1) as other, ThreadPoolExecutor(1) as learner:

        def overlap():
            with one_blas_thread():
                return other.submit(lambda: threadpool_limits(1, "blas").__enter__()).result()

        theirs = overlap() if in_main else learner.submit(overlap).result()
        learner.shutdown()
        other.submit(theirs.__exit__, None, None, None).result()
    assert blas_threads() == {2}


def test_a_thread_that_has_learned_leaves_the_limit_to_others():
    code = """
from concurrent.futures import ThreadPoolExecutor
import numpy, stream_pca, threadpoolctl
pool = ThreadPoolExecutor(1)
pool.submit(stream_pca.StreamingPCA().fit, numpy.ones((40_000, 50))).result()
threadpoolctl.threadpool_limits(3, "blas")
print(threadpoolctl.threadpool_info()[0]["num_threads"])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "3\n"


@pytest.mark.usefixtures("two_threads")
@wide_methods
def test_wide_methods_never_wake_the_threads_of_blas(monkeypatch, method):
    """Those spin for each other, which stalls them all while any core is busy."""
    rows, seen, new_stack = power_law(0, 1000, 4000, turned=False), set(), sketch.new_stack
    monkeypatch.setattr(
        sketch, "new_stack", lambda *a: seen.update(blas_threads()) or new_stack(*a)
    )
    shared = StreamingPCA(30, method).fit(rows).explained_variance_
    assert seen == {1}
    with threadpool_limits(1, "blas"):
        np.testing.assert_allclose(
            StreamingPCA(30, method).fit(rows).explained_variance_, shared, 1e-4
        )


@pytest.mark.usefixtures("two_threads")
def test_the_error_of_a_worker_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        map_rows(lambda start, stop: 1 / (10 - stop), 10, 5)
    assert map_rows(lambda *ends: ends, 10, 5) == [(0, 5), (5, 10)]
