"""`fit`, `partial_fit` and `transform` read whatever `subscribe` does, and to the same model."""

import itertools
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import anndata
import dask.array
import duckdb
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import xarray
import zarr
from hypothesis import given, note, settings
from numpy.testing import assert_allclose
from scipy import sparse

from stream_pca import Keyed, SourceError, StreamingPCA, StreamPCAError, load, subscribe
from stream_pca.rows import streams
from stream_pca.sklearn import IncrementalPCA
from stream_pca_connectors.tables import slicing
from tests.any_route import routes
from tests.any_route.tables import cases
from tests.any_route.test_law import assert_same_model

ROWS = np.random.default_rng(0).normal(size=(300, 6)) * np.arange(1, 7)
NAMES = [*"abcdef"]
TABLE = pa.table(dict(zip(NAMES, ROWS.T, strict=True)))
WHOLE = StreamingPCA(3).fit(ROWS)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(streams, "CELLS", 100)
    monkeypatch.setattr(slicing, "SLICE", 2000)


def parquet(table, folder):
    pq.write_table(table, folder / "a.parquet")
    return folder / "a.parquet"


def cursor(table, _):
    database = sqlite3.connect(":memory:")
    database.execute(f"create table t ({', '.join(f'{name!r}' for name in table.column_names)})")
    rows = [[*map(routes.plain, row.values())] for row in table.to_pylist()]
    database.executemany(f"insert into t values ({', '.join('?' * table.num_columns)})", rows)
    return database.execute("select * from t")


def annotated(rows, names=NAMES):
    return anndata.AnnData(rows, var=pd.DataFrame(index=names))


def backed(rows, folder, names=NAMES):
    annotated(rows, names).write_h5ad(folder / "a.h5ad")
    return anndata.read_h5ad(folder / "a.h5ad", backed="r")


class Sliced:
    def __init__(self, rows):
        self.shape, self._rows = rows.shape, rows

    def __getitem__(self, rows):
        assert len(self._rows[rows]) < len(self._rows) or self._rows.size <= 250
        return self._rows[rows]


TABLES = {
    "path": parquet,
    "paths": lambda table, folder: [parquet(table, folder)],
    "generator": lambda table, _: (batch.to_pandas() for batch in table.to_batches(37)),
    "reader": lambda table, _: table.to_reader(50),
    "dataset": lambda table, folder: pyarrow.dataset.dataset(parquet(table, folder)),
    "scanner": lambda table, _: pyarrow.dataset.dataset(table).scanner(batch_size=50),
    "lazy frame": lambda table, _: pl.DataFrame(table).lazy(),
    "relation": lambda table, _: DUCK.from_arrow(table),
    "duckdb cursor": lambda table, _: DUCK.cursor().register("t", table).execute("from t"),
    "cursor": cursor,
}
ARRAYS = {
    "arrays": lambda rows, _: iter(np.array_split(rows, 7)),
    "list of arrays": lambda rows, _: np.array_split(rows, 7),
    "hdf5": lambda rows, folder: h5py.File(folder / "a.h5", "w").create_dataset("x", data=rows),
    "zarr": lambda rows, _: zarr.create_array({}, data=rows, chunks=(50, 2)),
    "xarray": lambda rows, _: xarray.DataArray(rows),
    "dask": lambda rows, _: dask.array.from_array(rows, 100),
    "sliced": lambda rows, _: Sliced(rows),
}
ANNOTATED = {
    "anndata": lambda rows, _, names=NAMES: annotated(rows, names),
    "backed": backed,
    "backed csr": lambda rows, *rest: backed(sparse.csr_matrix(rows), *rest),
    "backed csc": lambda rows, *rest: backed(sparse.csc_matrix(rows), *rest),
}
DUCK = duckdb.connect()


@pytest.mark.parametrize("examples", [5, pytest.param(60, marks=pytest.mark.slow)])
def test_any_route(examples):
    @settings(max_examples=examples)
    @given(cases())
    def law(case):
        expected, (unnamed, matrix) = case.expected(), routes.numeric(case)
        named, columns = routes.numeric(case, names=True)
        for name, make in (TABLES | ARRAYS | ANNOTATED).items():
            note(name)
            with tempfile.TemporaryDirectory() as folder:
                if name in TABLES:
                    if name == "cursor" and "ok" in case.cells:
                        continue  # SQLite has no booleans
                    source, reading = make(routes.arrow(case), Path(folder)), case.reading
                elif name in ARRAYS and unnamed:  # there, `columns` would name them
                    pca = routes.subscribed(unnamed, make(matrix, Path(folder)))
                    assert_same_model(pca, expected)
                    continue
                elif named and "ok" not in case.cells:
                    source, reading = make(columns, Path(folder), [*named.cells]), named.reading
                    if name in ANNOTATED:  # as in its file, no gene is a counter or a clock
                        path = Path(folder, "b.h5ad")
                        annotated(columns, [*named.cells]).write_h5ad(path)
                        of_file = case.model().fit(path, **reading)
                        assert_same_model(case.model().fit(source, **reading), of_file)
                        continue
                else:
                    continue
                assert_same_model(case.model().fit(source, **reading), expected)

    law()


@pytest.fixture(params=TABLES | ARRAYS | ANNOTATED)
def make(request, tmp_path):
    """Makes the same source anew at each call."""
    kind, numbers = request.param, itertools.count()

    def anew():
        (folder := tmp_path / str(next(numbers))).mkdir()
        return (TABLES | ARRAYS | ANNOTATED)[kind](TABLE if kind in TABLES else ROWS, folder)

    anew.names = None if kind in ARRAYS else tuple(NAMES)
    return anew


def test_every_call_takes_every_source(make):
    scores = WHOLE.transform(ROWS)
    pca = StreamingPCA(3).fit(ROWS[:9] + 5).fit(make(), None)
    assert pca.basis.feature_names == make.names
    assert_allclose(pca.transform(make()), scores, atol=1e-9)
    assert_allclose(StreamingPCA(3).fit_transform(make(), y=None), scores, atol=1e-9)
    twice = StreamingPCA(3).fit(np.vstack([ROWS, ROWS]), columns=make.names)
    assert_same_model(pca.partial_fit(make()), twice)
    ipca = IncrementalPCA(3, whiten=True)
    white = ipca.fit_transform(make())
    assert_allclose(white, scores / np.sqrt(WHOLE.explained_variance_), atol=1e-9)
    assert_allclose(ipca.fit(make()).transform(make()), white, atol=1e-9)
    assert (ipca.partial_fit(make()).n_samples_seen_, ipca.n_features_in_) == (600, 6)


def test_weights_times_and_names_go_with_the_rows():
    given = {"sample_weight": np.arange(300) % 3, "times": pd.Series(range(300)), "columns": NAMES}
    expected = StreamingPCA(half_life="1m").fit(ROWS, **given)
    for source in (Sliced(ROWS), iter(np.split(ROWS, 3))):
        pca = StreamingPCA(half_life="1m").fit(source, **given)
        assert pca.basis.feature_names == tuple(NAMES)
        assert_same_model(pca, expected)
    for count in (299, 301):
        with pytest.raises(StreamPCAError, match=f"sample_weight has {count} values"):
            StreamingPCA().fit(Sliced(ROWS), sample_weight=np.ones(count))


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_an_anndata_has_the_features_of_its_file(tmp_path):
    for source in (backed(ROWS, tmp_path, [*"aabcde"]), tmp_path / "a.h5ad"):
        assert StreamingPCA().fit(source).basis.feature_names == ("a", "a_2", *"bcde")


def test_later_axes_are_flattened():
    cube = ROWS.reshape(300, 2, 3)
    for source in (cube, np.asfortranarray(cube), Sliced(cube), xarray.DataArray(cube), [cube]):
        assert_allclose(StreamingPCA(3).fit_transform(source), WHOLE.transform(ROWS), atol=1e-9)


@pytest.mark.parametrize("call", ["fit", "partial_fit", "fit_transform"])
def test_a_call_that_fails_midway_changes_nothing(call):
    def interrupted():
        yield ROWS
        raise KeyboardInterrupt

    spoilt, pca = ROWS.copy(), WHOLE.copy()
    spoilt[250, 1] = np.inf
    with pytest.raises(SourceError, match="row 250, column 1: inf"):
        getattr(pca, call)(Sliced(spoilt))
    with pytest.raises(KeyboardInterrupt):
        getattr(pca, call)(interrupted())
    assert_same_model(pca, WHOLE)


def test_rows_learned_meanwhile_are_not_lost():
    def batches():
        yield ROWS
        pca.partial_fit(ROWS[:5])

    pca = WHOLE.copy()
    with pytest.raises(StreamPCAError, match="learned other rows"):
        pca.partial_fit(batches())
    assert pca.n_rows_seen_ == 305


def test_wide_rows_get_their_passes_where_they_can_be_read_again(tmp_path):
    rows = np.random.default_rng(0).normal(size=(400, 60)) * 0.97 ** np.arange(60)
    np.save(tmp_path / "a.npy", rows)
    exact = StreamingPCA(3).fit(rows).explained_variance_

    def error(call, source):
        getattr(pca := StreamingPCA(3, method="svd", random_state=0), call)(source)
        return np.abs(pca.explained_variance_ / exact - 1).max()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stream_pca.summaries.sketch.holding.are_few", lambda *_: False)
        once = error("fit", iter(np.split(rows, 10)))
        assert error("fit", Sliced(rows)) < once / 10
        assert error("fit", tmp_path / "a.npy") < once / 10
        assert error("fit_transform", iter(np.split(rows, 10))) < once / 10


def test_a_model_keeps_its_gap_codes_and_says_what_it_left_out(tmp_path, caplog):
    (path := tmp_path / "a.csv").write_text("id,a,b\n1,1,2\n2,2,1\n3,-200,5\n4,4,3\n")
    StreamingPCA(missing="skip").fit(path, na=-200).save(tmp_path / "model.npz")
    scores = load(tmp_path / "model.npz").transform(path)
    assert np.isnan(scores[:, 0]).tolist() == [False, False, True, False]
    assert caplog.text.count('left out: "id" (a counter)') == 1
    list(subscribe(path, pca := StreamingPCA(missing="skip"), na=-200))
    assert_allclose(pca.transform(path), scores)


def test_a_model_reads_later_files_as_it_read_the_first(tmp_path):
    (tmp_path / "a.svm").write_text("1 0:1 1:2 2:9\n0 0:2 1:1\n1 0:3 1:5 2:8\n")
    pca = StreamingPCA(2).fit(tmp_path.glob("*.svm")).copy()
    (tmp_path / "b.svm").write_text("1 1:4\n")
    assert_allclose(pca.transform(tmp_path / "b.svm"), pca.transform([[0, 4, 0]]))


def test_what_cannot_be_read_is_refused_with_what_would_do(tmp_path):
    file, spent = h5py.File(tmp_path / "a.h5", "w"), iter([])
    file["counts"] = ROWS
    with file, closing(sqlite3.connect(":memory:")) as database, Path(__file__).open() as text:
        for source, message in [
            (database, "got Connection; pass an array.* a database cursor"),
            (text, "got TextIOWrapper; pass an array.* a path"),
            (None, "got NoneType"),
            (database.cursor(), "execute a query first"),
            (file, 'File holds "counts"; pass one'),
            (xarray.Dataset({"t": (("x", "y"), ROWS)}), 'Dataset holds "t"; pass one'),
            (anndata.AnnData(shape=(3, 2)), "pass one of its layers"),
            (spent, "can be read only once"),
            (iter([(ROWS, ROWS[:, 0])]), "yield only X"),
        ]:
            with pytest.raises((StreamPCAError, SourceError), match=message):
                StreamingPCA().fit(source)
    with pytest.raises(StreamPCAError, match="separator= is for files"):
        StreamingPCA().fit(Sliced(ROWS), separator=";")
    for call in (WHOLE.reconstruction_error, Keyed(StreamingPCA()).partial_fit):
        for source in (annotated(ROWS), pl.LazyFrame(TABLE), "a.csv"):
            with pytest.raises(StreamPCAError, match=r"one batch in memory.*subscribe"):
                call(source)


def test_subscribe_takes_every_source(make):
    *_, basis = subscribe(make(), StreamingPCA(3))
    assert_allclose(basis.explained_variance, WHOLE.explained_variance_)


def test_dicts_of_columns_are_not_taken_for_rows():
    columns = [batch.to_pydict() for batch in TABLE.to_batches(100)]
    vectors = [{"v": rows} for rows in np.split(ROWS, 3)]
    records = [{"v": row} for row in ROWS.tolist()]
    for source in (columns, iter(columns), iter(vectors), records):
        with pytest.raises(StreamPCAError, match=r"rows or one.*pyarrow.table"):
            StreamingPCA().fit(source)
    named = StreamingPCA(3).fit(map(pa.table, columns))
    nested = StreamingPCA(3).fit([record] for record in records)
    for scores in (named.transform(columns), nested.transform(records)):
        assert_allclose(scores, WHOLE.transform(ROWS), atol=1e-9)
    with pytest.raises(StreamPCAError, match="100 rows or one"):
        nested.transform(vectors)
    *_, basis = subscribe(records, StreamingPCA(3))
    assert_allclose(basis.explained_variance, WHOLE.explained_variance_)


def test_genes_are_not_counters_or_clocks(tmp_path):
    genes, counts = ["CLOCK", "ID", "Ts", "A", "B"], np.arange(1500).reshape(5, 300).T
    for source in (annotated(counts, genes), backed(counts, tmp_path, genes), tmp_path / "a.h5ad"):
        assert StreamingPCA(1).fit(source).basis.feature_names == tuple(genes)


@pytest.mark.parametrize("factory", [sqlite3.Row, lambda *both: dict(sqlite3.Row(*both))])
def test_cursors_with_named_rows(factory):
    (rows := cursor(TABLE, None)).row_factory = factory
    assert_allclose(StreamingPCA(3).fit_transform(rows), WHOLE.transform(ROWS), atol=1e-9)


def test_a_line_of_bare_separators_has_its_weight(tmp_path):
    frame, weights = TABLE.to_pandas(), np.arange(300) % 7
    frame.iloc[5] = np.nan
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    fits = (StreamingPCA(3, missing="skip").fit(X, sample_weight=weights) for X in (path, frame))
    assert_same_model(*fits)


def test_a_frame_with_reading_options_gives_a_frame_with_its_index():
    frame, pca = TABLE.to_pandas().set_axis(range(900, 600, -1)).assign(junk=1.5), StreamingPCA(3)
    for scores in (pca.fit_transform(frame, exclude="junk"), pca.transform(frame, na=-1)):
        assert [*scores] == ["pc1", "pc2", "pc3"] and scores.index.equals(frame.index)
        assert_allclose(scores, WHOLE.transform(ROWS))
    assert pca.transform(pl.from_arrow(TABLE), na=-1).columns == [*scores]
