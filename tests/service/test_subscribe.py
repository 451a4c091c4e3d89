import itertools
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from stream_pca import OptionError, StreamingPCA, StreamPCAError, load, subscribe
from stream_pca.service import ticks
from stream_pca_connectors.protocol import SourceError
from tests.service.programs import append, latest_rows, lines, variances, write_csv

ROWS = np.random.default_rng(0).normal(size=(500, 4)) * [5, 3, 2, 1]
NAMES = list("abcd")


def batches():
    return iter(np.split(ROWS, [1, 1, 70, 333]))


def counts(bases):
    return [basis.n_samples for basis in bases]


@pytest.mark.parametrize(
    "kind",
    [
        np.asarray,
        np.ndarray.tolist,
        scipy.sparse.csr_array,
        lambda part: pd.DataFrame(part, columns=NAMES),
        lambda part: pl.DataFrame(part, NAMES, orient="row"),
        lambda part: pa.record_batch(list(part.T), NAMES),
        lambda part: [dict(zip(NAMES, row, strict=True)) for row in part.tolist()],
    ],
)
def test_each_tick_is_batch_pca_of_the_rows_so_far(kind):
    bases = list(subscribe(map(kind, batches()), StreamingPCA(), every=200))
    assert counts(bases) == [200, 400, 500]
    for basis in bases:
        np.testing.assert_allclose(basis.explained_variance, variances(ROWS[: basis.n_samples]))


def test_one_table_or_single_rows():
    records = [dict(zip(NAMES, row, strict=True)) for row in ROWS.tolist()]
    for source in (ROWS, pd.DataFrame(ROWS), iter(ROWS), records):
        assert counts(subscribe(source, StreamingPCA(), every=250)) == [250, 500]


def test_paths_and_options(tmp_path):
    first, second = (
        write_csv(tmp_path / "1.csv", ROWS[:100]),
        write_csv(tmp_path / "2.csv", ROWS[100:]),
    )
    for source in ([first, second], tmp_path, str(tmp_path / "*.csv")):
        (basis,) = subscribe(source, StreamingPCA(), exclude="d", keep=3)
        np.testing.assert_allclose(basis.explained_variance, variances(ROWS[:, :3]))


def test_frames_give_times_and_weights():
    weights = np.arange(500) % 3
    when = pd.date_range("2026-01-01", periods=500, freq="s", tz="Asia/Tokyo")
    frame = pd.DataFrame(ROWS, columns=NAMES).assign(when=when, w=weights, site="x")
    pca = StreamingPCA(half_life="1m")
    *_, basis = subscribe([frame[:99], frame[99:]], pca, time_column="when", weight_column="w")
    expected = variances(ROWS, fweights=weights, aweights=0.5 ** (np.arange(500)[::-1] / 60))
    np.testing.assert_allclose(basis.explained_variance, expected)


def test_wrong_calls_fail_at_once():
    with pytest.raises(OptionError, match="every"):
        subscribe(batches(), StreamingPCA(), every=0)
    with pytest.raises(ValueError, match="no option named colums"):
        subscribe(batches(), StreamingPCA(), colums=["a"])


def test_a_bad_row_is_named():
    with pytest.raises(SourceError, match="batch 1, row 1, column 2"):
        list(subscribe([ROWS, [[1, 2, 3, 4], [1, 2, np.inf, 4]]], StreamingPCA()))


def test_ticks_by_time_go_on_while_idle_and_write_nothing_new(tmp_path):
    path, folder = write_csv(tmp_path / "a.csv", ROWS[:100]), tmp_path / "s"
    every = timedelta(milliseconds=10)
    bases = subscribe(path, StreamingPCA(), every=every, follow=True, snapshots=folder)
    next(basis for basis in bases if basis.n_samples == 100)
    next(bases)  # by now the source has met the end of the file, which its position records
    written = set(folder.iterdir())
    assert counts(itertools.islice(bases, 2)) == [100, 100]
    assert set(folder.iterdir()) == written
    append(path, lines(ROWS[100:]))
    next(basis for basis in bases if basis.n_samples == 500)
    assert load(folder).n_samples_seen_ == latest_rows(folder) == 500
    bases.close()


def test_ticks_by_rows_do_not_leave_rows_waiting_on_a_silent_source(monkeypatch):
    monkeypatch.setattr(ticks, "IDLE_SECONDS", 0.01)
    source = itertools.chain([ROWS], itertools.repeat(None))
    assert next(subscribe(source, StreamingPCA(), every=10**6)).n_samples == 500


def test_an_iterable_that_starts_over_is_resumed(tmp_path):
    for basis in subscribe(batches(), StreamingPCA(), every=150, snapshots=tmp_path):
        assert load(tmp_path).n_samples_seen_ == basis.n_samples
        break
    pca = StreamingPCA()
    assert counts(subscribe(batches(), pca, every=150, snapshots=tmp_path)) == [300, 450, 500]
    np.testing.assert_allclose(pca.explained_variance_, variances(ROWS))
    assert counts(subscribe(batches(), StreamingPCA(), snapshots=tmp_path)) == [500]


def test_another_iterable_is_refused_unless_it_is_live(tmp_path):
    list(subscribe([ROWS[:200]], StreamingPCA(), snapshots=tmp_path))
    for other in (ROWS[200:], ROWS[:100], np.vstack([ROWS[:1], ROWS[:300]])):
        with pytest.raises(SourceError, match="follow=True"):
            list(subscribe([other], StreamingPCA(), snapshots=tmp_path))
    (basis,) = subscribe([ROWS[200:]], StreamingPCA(), snapshots=tmp_path, follow=True)
    np.testing.assert_allclose(basis.explained_variance, variances(ROWS))


def test_a_second_writer_is_refused_until_the_first_lets_go(tmp_path):
    first = subscribe(batches(), StreamingPCA(), every=100, snapshots=tmp_path)
    next(first)
    with pytest.raises(StreamPCAError, match="another process is writing"):
        next(subscribe(batches(), StreamingPCA(), snapshots=tmp_path))
    first.close()
    assert counts(subscribe(batches(), StreamingPCA(), snapshots=tmp_path)) == [500]


def test_ctrl_c_in_a_blocked_iterable_saves_and_then_raises(tmp_path):
    def source():
        yield ROWS
        signal.raise_signal(signal.SIGINT)
        pytest.fail("the wait was not ended")

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(subscribe(source(), StreamingPCA(), snapshots=tmp_path))
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert load(tmp_path).n_samples_seen_ == 500


def test_runs_outside_the_main_thread(tmp_path):
    bases = subscribe(batches(), StreamingPCA(), snapshots=tmp_path)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(counts, bases).result() == [500]


def test_the_newest_snapshot_has_the_highest_number(tmp_path):
    for number in (12, *range(1, 12)):
        StreamingPCA().fit(ROWS[: 10 * number]).save(tmp_path / f"snapshot-{number}.npz")
    assert load(tmp_path).n_rows_seen_ == 120
