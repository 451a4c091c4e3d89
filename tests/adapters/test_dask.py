"""Dask's graphs, run in this process. test_dask_cluster.py has the real cluster."""

import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from scipy import sparse

from stream_pca import NotFittedError, OptionError, RowError, StreamingPCA, StreamPCAError
from stream_pca.dask import fit, partial_fit, tasks, transform
from stream_pca_connectors.opening import open_source
from stream_pca_connectors.protocol import SourceError
from tests.reference import assert_decomposes, batch_covariance, cuts, make_rows, seeds

NAMES = list("abcde")


@pytest.fixture
def rows():
    return make_rows(0, 900, 5, mean=1e4)


@pytest.fixture
def frame(rows):
    return pd.DataFrame(rows, columns=NAMES, index=np.arange(len(rows)) * 3)


@pytest.fixture
def small_tasks(monkeypatch):
    """So that a few hundred rows make a tree of several levels."""
    monkeypatch.setattr("stream_pca.dask.fitting._TASK_CELLS", 1)
    monkeypatch.setattr("stream_pca.dask.fitting.FAN_IN", 3)


def sizes(seed, length):
    return tuple(int(part.stop - part.start) for part in cuts(seed, length))


def assert_same_variances(one, other):
    expected = other.explained_variance_
    np.testing.assert_allclose(one.explained_variance_, expected, 0, 1e-11 * expected[0])


def write_files(folder, frames):
    for index, part in enumerate(frames):
        part.to_csv(folder / f"{index:02}.csv", index=False)
    return folder


@pytest.mark.usefixtures("small_tasks")
@given(seeds)
def test_any_chunking_equals_batch_pca(seed):
    rows = make_rows(seed, 600, 6, mean=1e6)
    array = da.from_array(rows, chunks=(sizes(seed, 600), (1, 3, 2) if seed % 2 else -1))
    pca = fit(array, StreamingPCA(3, standardize=True))
    assert_decomposes(pca.basis, batch_covariance(rows, standardize=True))
    np.testing.assert_allclose(transform(array, pca).compute(), pca.transform(rows), atol=1e-12)


@pytest.mark.usefixtures("small_tasks")
def test_one_pass_and_lazy_scores(rows):
    reads = []
    array = da.from_array(rows, chunks=(100, 3)).map_blocks(
        lambda block: reads.append(1) or block, meta=np.empty((0, 0))
    )
    pca = fit(array, StreamingPCA(2))
    scores, expected = transform(array, pca), pca.transform(rows)
    assert len(reads) == 18
    assert scores.shape == (900, 2)
    pca.partial_fit(rows[:50] * 2)
    np.testing.assert_allclose(scores.compute(), expected, atol=1e-12)


def test_small_chunks_share_a_task(rows, monkeypatch):
    calls, learn = [], tasks.learn_chunks
    monkeypatch.setattr(tasks, "learn_chunks", lambda *a: calls.append(1) or learn(*a))
    assert fit(da.from_array(rows, chunks=10)).n_rows_seen_ == 900
    assert len(calls) == 1


def test_fit_forgets_and_partial_fit_adds(rows):
    pca = StreamingPCA(2).fit(rows * 7)
    assert fit(da.from_array(rows[:400], chunks=100), pca) is pca
    partial_fit(da.from_array(rows[400:], chunks=100), pca)
    assert_decomposes(pca.basis, batch_covariance(rows))


def test_unknown_sizes_sparse_chunks_and_other_types(rows):
    array = da.from_array(rows, chunks=(100, 2))
    chosen = rows[:, 0] > rows[:, 0].mean()
    some = array[da.from_array(chosen, chunks=100)]
    pca = fit(some)
    assert_decomposes(pca.basis, batch_covariance(rows[chosen]))
    np.testing.assert_allclose(transform(some, pca).compute(), pca.transform(rows[chosen]))
    thin = np.where(rows > rows.mean(axis=0) + 0.5, rows, 0)
    array = da.from_array(thin, chunks=(100, -1)).map_blocks(sparse.csr_array)
    pca = fit(array)
    assert_decomposes(pca.basis, batch_covariance(thin))
    np.testing.assert_allclose(transform(array, pca).compute(), pca.transform(thin), atol=1e-8)
    for kind in ("f4", "i4"):
        scores = transform(da.from_array(rows.astype(kind), chunks=300), pca)
        assert scores.dtype == scores.compute().dtype == pca.transform(rows.astype(kind)).dtype


@pytest.mark.usefixtures("small_tasks")
@pytest.mark.parametrize("memory", [{}, {"half_life": "200s"}, {"window": "333s"}])
@pytest.mark.parametrize("missing", ["skip", "zero"])
def test_weights_times_and_gaps_match_one_machine(frame, memory, missing):
    frame.iloc[::7, 2] = frame.iloc[:100, 0] = np.nan
    counts, times = np.arange(900) % 4.0, np.arange(900.0)
    blank = StreamingPCA(3, missing=missing, **memory)
    one = blank.fresh().fit(frame, sample_weight=counts, times=times)
    array = da.from_array(frame.to_numpy(), chunks=(70, 2))
    table = dd.from_pandas(frame.assign(n=counts, t=pd.to_datetime(times, unit="s")), 9)
    for many in [
        fit(array, blank.fresh(), sample_weight=da.from_array(counts, chunks=333), times=times),
        fit(table, blank.fresh(), sample_weight="n", times="t"),
        fit(table[NAMES], blank.fresh(), sample_weight=table["n"], times=table["t"]),
    ]:
        assert (many.n_rows_seen_, many.n_skipped_rows_) == (one.n_rows_seen_, one.n_skipped_rows_)
        np.testing.assert_array_equal(many.gap_counts_, one.gap_counts_)
        assert_same_variances(many, one)


def test_the_approximate_options_stay_near(frame):
    exact = StreamingPCA(2).fit(frame).basis
    wide = fit(dd.from_pandas(frame, 4), StreamingPCA(2, method="svd"))
    assert wide.basis.angle_to(exact) < 1e-6
    frame.iloc[::7, 2] = np.nan
    imputed = fit(dd.from_pandas(frame, 4), StreamingPCA(2, missing="impute"))
    assert imputed.n_rows_seen_ == 900
    assert imputed.basis.angle_to(exact) < 0.05


def test_a_frame_gives_a_frame_with_its_index(frame):
    table = dd.from_pandas(frame.assign(note="text"), 6)
    table = table.map_partitions(lambda part: part.loc[600:])  # which leaves one empty
    pca = fit(table[NAMES], StreamingPCA(2))
    assert list(pca.feature_names_in_) == NAMES
    scores = transform(table, pca)
    assert scores.divisions == table.divisions
    pd.testing.assert_frame_equal(scores.compute(), pca.transform(frame.loc[600:]))


def test_a_column_of_vectors(rows):
    with dask.config.set({"dataframe.convert-string": False}):
        table = dd.from_pandas(pd.DataFrame({"v": list(rows), "note": "text"}), 3)
        pca = fit(table[["v"]], StreamingPCA(2))
        np.testing.assert_allclose(transform(table, pca).compute(), pca.transform(rows))
    assert_decomposes(pca.basis, batch_covariance(rows))


@pytest.mark.usefixtures("small_tasks")
def test_a_bad_row_is_located_and_the_model_is_kept(rows):
    pca = StreamingPCA(2).fit(rows)
    rows[523, 1] = np.inf
    array, table = da.from_array(rows, chunks=100), dd.from_pandas(pd.DataFrame(rows), 9)
    for call in (fit, lambda data, model: transform(data, model).compute()):
        with pytest.raises(RowError, match="row 523, column 1: inf"):
            call(array, pca)
        with pytest.raises(StreamPCAError, match="partition 5, row 23, column 1: inf"):
            call(table, pca)
    assert pca.n_rows_seen_ == 900


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"half_life": 100}, "no common order"),
        ({"window": 100}, "no common order"),
        ({"method": "oja", "n_components": 2}, '"oja" does not support merge'),
        ({"half_life": "1m"}, "pass times="),
    ],
)
def test_what_cannot_merge_is_refused_before_any_work(options, message):
    never = da.from_delayed(dask.delayed(pytest.fail)("it was read"), (10, 3), float)
    with pytest.raises(OptionError, match=message):
        fit(never, StreamingPCA(**options))


def test_wrong_calls_say_what_is_wrong(rows, frame):
    array = da.from_array(rows)
    for call, message in [
        (lambda: fit(rows), "expected a Dask array"),
        (lambda: fit(array[0]), "expected rows by features"),
        (lambda: fit(array, columns=["a"]), "columns is for paths"),
        (lambda: fit(array, sample_weight=[1, 2]), "there are 900 rows"),
        (lambda: fit(dd.from_pandas(frame, 2), sample_weight="w"), "name a column"),
        (lambda: fit(dd.from_pandas(frame.assign(z="x"), 1), columns="z"), '"x" is not a number'),
        (lambda: transform(array[:, :3], fit(array)), "3 columns, but the model has 5"),
    ]:
        with pytest.raises(StreamPCAError, match=message):
            call()
    with pytest.raises(NotFittedError):
        transform(array, fit(array[:0]))


@pytest.mark.usefixtures("small_tasks")
@pytest.mark.parametrize("kind", ["csv", "parquet", "npy", "jsonl"])
def test_one_large_file_is_split(frame, tmp_path, monkeypatch, kind):
    for module in [m for name, m in sys.modules.items() if ".files." in name]:
        if hasattr(module, "PART"):
            monkeypatch.setattr(module, "PART", 8000)
    monkeypatch.setattr("stream_pca_connectors.files.reader.PART", 8000)
    frame.iloc[::9, 3] = np.nan
    path = tmp_path / f"rows.{kind}"
    {
        "csv": lambda: frame.to_csv(path, index=False),
        "parquet": lambda: frame.to_parquet(path, index=False, row_group_size=100),
        "npy": lambda: np.save(path, np.ascontiguousarray(frame)),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True, double_precision=15),
    }[kind]()
    source = open_source([str(path)])
    assert len(source.split()) > 3
    pca = fit(source, StreamingPCA(3, missing="skip"))
    source.close()
    assert (pca.n_rows_seen_, pca.n_skipped_rows_) == (800, 100)
    assert_decomposes(pca.basis, batch_covariance(frame.dropna()))
    expected = pca.transform(frame.to_numpy())
    np.testing.assert_allclose(transform(path, pca).compute(), expected, atol=1e-9)


@pytest.mark.parametrize("missing", ["skip", "zero"])
def test_files_whose_columns_come_and_go_match_one_machine(frame, tmp_path, missing):
    from stream_pca.jobs.learning import Learning
    from stream_pca.jobs.protocol import feed_all

    parts = [frame[:0][NAMES[:4]], frame[:300][NAMES[:4]], frame[300:500], frame[500:600][["a"]]]
    write_files(tmp_path, [*parts, frame[600:][NAMES[::-1]]])
    one, source = StreamingPCA(3, missing=missing), open_source([str(tmp_path)])
    feed_all(Learning(one), source)
    source.close()
    many = fit(tmp_path, one.fresh())
    assert list(many.feature_names_in_) == list(one.feature_names_in_)
    assert (many.n_rows_seen_, many.n_skipped_rows_) == (one.n_rows_seen_, one.n_skipped_rows_)
    assert_same_variances(many, one)


def test_reading_options_and_errors_of_files(frame, tmp_path):
    frame.iloc[450, 4] = np.inf
    write_files(tmp_path, [frame[:400], frame[400:]])
    pca = fit(str(tmp_path / "*.csv"), exclude="e")
    assert_decomposes(pca.basis, batch_covariance(frame[NAMES[:4]]))
    with pytest.raises(SourceError, match=r'01\.csv, line 52, column "e"'):
        fit(sorted(tmp_path.iterdir()))


@pytest.mark.parametrize("extra", ["dask", "river", "sklearn"])
def test_a_missing_extra_is_named(extra):
    program = f"""
import sys
class Absent:
    def find_spec(self, name, *_):
        if name == "{extra}":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent())
import stream_pca.{extra}
"""
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert f'it comes with the "{extra}" extra' in error
