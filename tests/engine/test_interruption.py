"""Wherever a call is interrupted, the model is as before it or as after it, and goes on."""

import gc
import linecache
import signal
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array
from threadpoolctl import threadpool_info, threadpool_limits

import stream_pca
from stream_pca import StreamingPCA, load
from stream_pca.methods import METHODS
from stream_pca.summaries import summary_class
from tests.methods.cases import low_rank
from tests.reference import assert_decomposes, batch_covariance

PACKAGE = str(Path(stream_pca.__file__).parent)
NAMES = tuple("abcdef")
MEMORIES = [{}, {"half_life": 300}, {"half_life": "300s"}, {"window": 300}, {"window": "300s"}]
CASES = [
    pytest.param(method, memory, id=f"{method}-{memory}")
    for method in METHODS
    for memory in MEMORIES
    if "window" not in memory or "window" in METHODS[method].abilities
]


def interrupted(call, at, error=KeyboardInterrupt):
    """Raise once the call has run `at` lines of the package; return how many it came to.

    A `with` line is spared: it is traced again just before `__exit__`, where no signal is handled.
    """
    steps = count()

    def on_line(frame, event, _):
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        if event == "line" and not line.lstrip().startswith("with ") and next(steps) == at:
            raise error
        return on_line

    before = sys.gettrace()
    sys.settrace(lambda frame, *_: on_line if PACKAGE in frame.f_code.co_filename else None)
    try:
        with suppress(error):
            call()
    finally:
        sys.settrace(before)
    return next(steps)


def facts(pca):
    pca = pca.copy()
    counts = pca.n_rows_seen_, pca.n_samples_seen_, pca.n_skipped_rows_, *pca.gap_counts_
    covariance = pca.components_.T * pca.explained_variance_ @ pca.components_
    return np.concatenate([counts, pca.mean_, covariance.ravel()])


def alike(one, other):
    return one.shape == other.shape and np.allclose(one, other, rtol=1e-7, atol=1e-7)


@pytest.fixture
def small_buffers(monkeypatch):
    for method in METHODS:
        monkeypatch.setattr(summary_class(method), "block_rows", staticmethod(lambda *_: 100))


@pytest.mark.usefixtures("small_buffers")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("missing", ["raise", "skip", "zero", "impute"])
@pytest.mark.parametrize(("method", "memory"), CASES)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_at_any_line(method, memory, missing, seed, tmp_path):
    rng = np.random.default_rng([seed, len(missing), len(method), MEMORIES.index(memory)])
    rows, times = low_rank(seed, 900, 6, 3), np.arange(900.0)
    times[[320, 321]] += 1e6
    if missing != "raise":
        rows[rng.integers(0, 900, 30), rng.integers(0, 5, 30)] = np.nan
    blank = StreamingPCA(
        6 if missing in ("zero", "impute") else 5, method, missing=missing, **memory
    )

    def learn(pca, start, stop, width=5, kind=np.array, **more):
        part = kind(rows[start:stop, :width])
        return pca.partial_fit(part, times=times[start:stop], columns=NAMES[:width], **more)

    def prepared():
        return learn(learn(learn(blank.fresh(), 0, 230), 230, 270), 270, 310)

    calls = {
        "short path": lambda pca: learn(pca, 310, 315, sample_weight=np.full(5, 2.0)),
        "full buffer": lambda pca: learn(pca, 310, 350),
        "large": lambda pca: learn(pca, 310, 600),
        "sparse": lambda pca: learn(pca, 310, 340, kind=csr_array),
        "read": lambda pca: pca.basis,
        "save": lambda pca: pca.save(tmp_path / "model.npz"),
        "fit": lambda pca: pca.fit(rows[:60, :5], times=times[:60], columns=NAMES[:5]),
    }
    if blank.options.takes_gaps:
        calls["new feature"] = lambda pca: learn(pca, 310, 340, width=6)
    if "merge" in METHODS[method].abilities and not blank.options.order_matters:
        other = learn(blank.fresh(), 310, 480, width=5 + blank.options.takes_gaps)
        calls["merge"] = lambda pca: pca.merge(other)

    def now_and_later(pca):
        twin = pca.copy() if rng.random() < 0.5 else None  # a read empties the buffer
        return twin and facts(twin), facts(learn(learn(pca, 600, 610), 610, 660))

    def outcome(pca):
        return facts(pca), facts(learn(pca, 600, 660))

    untouched = outcome(prepared())
    for name, call in calls.items():
        pca = prepared()
        n_lines = interrupted(lambda call=call, pca=pca: call(pca), None)
        outcomes = untouched, outcome(pca)
        for at in [*rng.integers(0, n_lines, 4), n_lines - rng.integers(1, 12)]:
            pca, error = prepared(), rng.choice([KeyboardInterrupt, MemoryError])
            interrupted(lambda call=call, pca=pca: call(pca), at, error)
            now, later = now_and_later(pca)
            assert any(
                (now is None or alike(now, one)) and alike(later, two) for one, two in outcomes
            ), (name, at)
    assert alike(facts(load(tmp_path / "model.npz")), untouched[0])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("method", METHODS)
def test_while_threads_share_the_rows(method):
    rows = low_rank(0, 400, 3000, 3) if method != "covariance" else low_rank(0, 20_000, 60, 3)
    with threadpool_limits(2, "blas"):
        pca = StreamingPCA(3, method).fit(rows)
        expected = pca.explained_variance_ * (len(rows) - 1)
        limits, n_lines = threadpool_info(), interrupted(lambda: pca.partial_fit(rows), None)
        for at in np.random.default_rng(0).integers(0, n_lines, 25):
            interrupted(lambda: pca.partial_fit(rows), at)
            gc.collect(0)
            assert threadpool_info()[: len(limits)] == limits
        turns = pca.partial_fit(rows).n_rows_seen_ / len(rows)
        scatter = pca.explained_variance_ * (pca.n_rows_seen_ - 1)
    np.testing.assert_allclose(scatter, turns * expected, rtol=1e-9)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("method", METHODS)
def test_with_a_real_signal(method):
    rows, pca = low_rank(1, 3000, 400, 3), StreamingPCA(3, method)
    assert pca.fit(rows).basis
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for seconds in np.linspace(0.001, 0.03, 8):
            with suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
                for _ in range(50):  # bounded, since a finalizer can swallow the interrupt
                    pca.partial_fit(rows)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    turns, rest = divmod(pca.partial_fit(rows).n_rows_seen_, len(rows))
    assert rest == 0
    assert turns < 8 * 50
    assert_decomposes(pca.basis, batch_covariance(rows, counts=np.full(len(rows), turns)), 1e-9)
