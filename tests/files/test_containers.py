"""Files of named arrays and tables, as their own libraries write them."""

import gzip
import logging
import pickle
import shutil
import sqlite3
import sys
import tracemalloc
from contextlib import ExitStack, closing
from pathlib import Path

import duckdb
import fsspec
import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pytest
import safetensors.numpy
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy import io, sparse

from stream_pca import StreamingPCA
from stream_pca.cli import commands
from stream_pca_connectors.files import limits
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.sources.files import overlap
from stream_pca_connectors.tables import slicing
from tests.files import formats
from tests.files.formats import X, annotated, written
from tests.files.reading import await_rows, read, source, text

pytestmark = pytest.mark.usefixtures("small_blocks")

GENES = ["CLOCK", "ts", "MT-ID", "TP53"]
CELLS = [(f"cell{i}",) for i in range(len(X))]


def zarr_group(path, arrays):
    import zarr

    group = zarr.open_group(path, mode="w")
    for name, array in arrays.items():
        group.create_array(name, data=array)


def frames(arrays):
    return {name: pd.DataFrame(array) for name, array in arrays.items()}


ARCHIVES = {
    "a.h5": formats.hdf5,
    "a.zarr": zarr_group,
    "a.npz": lambda path, arrays: np.savez(path, **arrays),
    "a.safetensors": lambda path, arrays: safetensors.numpy.save_file(arrays, path),
    "a.mat": io.savemat,
    "v73.mat": formats.matlab_73,
    "a.db": lambda path, arrays: formats.database(path, **frames(arrays)),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_choosing_a_table(tmp_path, name):
    path = tmp_path / name
    ARCHIVES[name](path, {"train": X, "test": X[:20] + 1, "y": X[:, 0].copy()})
    with pytest.raises(SourceError, match=r"several tables.*--array") as caught:
        read(path)
    assert '"train" (300 x 4)' in str(caught.value)
    assert '"test" (20 x 4)' in str(caught.value)
    with pytest.raises(SourceError, match=r'no table "x", only .*"y"'):
        read(path, array="x")
    test, train = read(path, array="test"), read(path, array="train")
    assert_array_equal(test.values, X[:20] + 1)
    assert_array_equal(train.values, X)
    assert overlap(test.position, train.position) is None
    assert overlap(test.position, test.position)
    with pytest.raises(SourceError, match="not reading with this --array"):
        read(path, array="train", position=test.position)


@pytest.mark.parametrize("name", [name for name in ARCHIVES if name != "a.db"])
def test_later_axes_are_flattened(tmp_path, name):
    images = np.arange(50 * 6, dtype=np.uint8).reshape(50, 2, 3)
    ARCHIVES[name](tmp_path / name, {"images": images})
    assert_array_equal(read(tmp_path / name).values, images.reshape(50, 6))
    with pytest.raises(SourceError, match="--transpose needs two axes"):
        read(tmp_path / name, transpose=True)


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_anndata(tmp_path, kind, suffix):
    values, path = X * [0, 1, 1, 1], tmp_path / f"a.{suffix}"
    cells = annotated(kind(values), GENES, layers={"twice": kind(2 * X)}, obsm={"map": X[:, :2]})
    cells.obs["site"] = pd.Categorical(["b", "a", "a"] * 100)
    cells.obs["w"] = pd.array(np.arange(300), "Int64")
    cells.raw = annotated(kind(X[:, :3]), ["a", "a", "b"])
    cells.write_h5ad(path) if suffix == "h5ad" else formats.anndata_zarr(path, cells)
    table = read(path, carry=True)
    assert_array_equal(table.values, values)
    assert (table.columns, table.carried()) == (tuple(GENES), CELLS)
    assert table.batches[0].carried.columns == ["obs_names"]
    assert_array_equal(read(path, array="layers/twice", columns=("TP53",)).values, 2 * X[:, 3:])
    assert read(path, array="raw/X").columns == ("a", "a_2", "b")
    table = read(path, array="obsm/map", carry=True, by=("site",), weight_column="w")
    assert_array_equal(table.values, X[:, :2])
    assert table.joined("by").tolist() == ["b", "a", "a"] * 100
    assert_array_equal(table.joined("weights"), np.arange(300))


def test_later_files_are_matched_by_their_genes(tmp_path):
    for kind in (np.asarray, sparse.csr_matrix):
        annotated(kind(X), GENES).write_h5ad(tmp_path / "1.h5ad")
        annotated(kind(X[:, ::-1] + 1), GENES[::-1]).write_h5ad(tmp_path / "2.h5ad")
        assert_array_equal(read(tmp_path).values, np.vstack([X, X + 1]))
    annotated(X[:, :3], GENES[:3]).write_h5ad(tmp_path / "2.h5ad")
    assert_array_equal(read(tmp_path).values[300:], X * [1, 1, 1, np.nan])
    annotated(sparse.csr_matrix(X[:, :3]), GENES[:3]).write_h5ad(tmp_path / "2.h5ad")
    with pytest.raises(SourceError, match=r'2.h5ad: it has no column "TP53"'):
        read(tmp_path)


@pytest.mark.parametrize("write", [formats.tenx_folder, formats.tenx_hdf5])
def test_10x_has_cells_as_rows(tmp_path, write):
    write(path := tmp_path / "sample", X, GENES, [*["Gene Expression"] * 3, "Antibody Capture"])
    for choices in ({}, {"transpose": True}):
        table = read(path, carry=True, **choices)
        assert_array_equal(table.values, X[:, :3])
        assert table.columns == tuple(GENES[:3])
        assert table.carried() == [(barcode,) for barcode in formats.barcodes(X)]
    assert_array_equal(read(path, array="Antibody Capture").values, X[:, 3:])


def test_10x_as_archives_and_older_versions_have_it(tmp_path, save):
    for sample in (1, 2):
        formats.tenx_folder(tmp_path / "geo", X + sample, GENES, prefix=f"GSM{sample}_")
    assert_array_equal(read(tmp_path / "geo").values, np.vstack([X + 1, X + 2]))
    assert_array_equal(read(tmp_path / "geo/GSM1_matrix.mtx.gz").values, X + 1)
    save(text(f"ENSG\t{gene}" for gene in GENES), "hg19/genes.tsv")
    barcodes = save(text(formats.barcodes(X)), "hg19/barcodes.tsv")
    io.mmwrite(tmp_path / "hg19/matrix.mtx", sparse.csr_array(X.T))
    table = read(tmp_path / "hg19")
    assert_array_equal(table.values, X)
    assert table.columns == tuple(GENES)
    assert_array_equal(read(*(tmp_path / "hg19").iterdir()).values, X)
    barcodes.write_text("AAAC-1\n")
    with pytest.raises(SourceError, match="4 genes and 1 barcodes for a matrix of 4 x 300"):
        read(tmp_path / "hg19")


@pytest.mark.parametrize("order", ["row", "column", "none", "symmetric"])
def test_matrix_market_in_any_order(tmp_path, monkeypatch, order):
    values = (X @ X.T)[:40, :40] * (np.add.outer(range(40), range(40)) % 3 == 0)
    values[17], values[:, 17] = 0, 0
    entries = sparse.coo_array(sparse.csc_array(values) if order == "column" else values)
    if order == "none":
        places = np.random.default_rng(0).permutation(entries.nnz)
        entries = sparse.coo_array((entries.data[places], np.array(entries.coords)[:, places]))
    path = tmp_path / "a.mtx"
    io.mmwrite(path, entries, symmetry="symmetric" if order == "symmetric" else "general")
    assert_array_equal(read(path).values, values)
    monkeypatch.setattr(limits, "MAX_WHOLE", 100)
    if order in ("row", "column"):
        assert_array_equal(read(path).values, values)
    else:
        with pytest.raises(SourceError, match="past the limit"):
            read(path)


def test_matrix_market_names_the_line_of_a_fault(save):
    start = "%%MatrixMarket matrix coordinate real general\n% a note\n999 2 901\n\n"
    rows = text(f"{row} 1 1.5" for row in range(1, 901))
    for last, cause in {"5 3 1": "index", "5 2 1,5": "no place in a number"}.items():
        with pytest.raises(SourceError, match=f"line 905: .*{cause}"):
            read(save(start + rows + last, "a.mtx"))
    with pytest.raises(SourceError, match="901 entries that it declares"):
        read(save(start + rows, "a.mtx"))
    assert read(save(start + rows + "900 1 2", "a.mtx")).values[899, 0] == 3.5


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr"])
def test_scipys_npz(tmp_path, kind):
    sparse.save_npz(tmp_path / "a.npz", sparse.coo_array(X).asformat(kind))
    assert_array_equal(read(tmp_path / "a.npz").values, X)


def test_text_beside_an_array_names_its_rows(tmp_path):
    names, classes = np.ravel(CELLS), np.arange(300) % 2
    np.savez(tmp_path / "a.npz", x=X, ids=names, y=classes, pickled=np.array([{}] * 300))
    formats.hdf5(tmp_path / "a.h5", {"g/x": X, "g/ids": names.astype("S"), "g/y": classes})
    for path in tmp_path.iterdir():
        assert read(path, carry=True).carried() == CELLS
        assert read(path, by=("y",)).joined("by").tolist() == ["0", "1"] * 150


def test_models_beside_the_data_are_not_data(tmp_path):
    written(tmp_path, "a.npz")
    StreamingPCA(2).fit(X).save(model := tmp_path / "model.npz")
    CliRunner().invoke(commands, ["export", str(model), "-o", str(tmp_path / "basis.npz")])
    assert len([*tmp_path.iterdir()]) == 3
    assert_array_equal(read(tmp_path).values, X)
    with pytest.raises(SourceError, match="it is a model"):
        read(model)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.int8, bool])
def test_tensor_types(tmp_path, dtype):
    tensor, path = (X / 7).astype(dtype), tmp_path / "a.safetensors"
    safetensors.numpy.save_file({"x": tensor, "bias": tensor[0]}, path, {"format": "pt"})
    assert_array_equal(read(path).values, tensor.astype(float))


def test_a_tensor_of_another_type_is_not_passed_over(tmp_path):
    tensors = {"x": (X / 9).astype(ml_dtypes.float8_e4m3fn), "scales": X[:2].copy()}
    safetensors.numpy.save_file(tensors, tmp_path / "a.safetensors")
    with pytest.raises(SourceError, match="F8_E4M3"):
        read(tmp_path / "a.safetensors")


@pytest.mark.parametrize("write", [io.savemat, formats.matlab_73])
def test_matlab_structs(tmp_path, write):
    notes = np.array([["a", "b"], ["c", "d"]], object)
    write(tmp_path / "a.mat", {"run": {"x": X, "z": X + 1j, "name": "pump"}, "notes": notes})
    assert_array_equal(read(tmp_path / "a.mat").values, X)
    assert_array_equal(read(tmp_path / "a.mat", array="run/x").values, X)


def test_what_matlab_itself_wrote():
    """SciPy ships files from several versions and of both byte orders."""
    names = ("3dmatrix", "double", "matrix", "multi", "sparse", "struct", "sparsefloat")
    folder, checked = Path(io.matlab.__file__).parent / "tests/data", 0
    paths = [path for name in names for path in folder.glob(f"test{name}_[67]*.mat")]
    for path in (*paths, folder / "logical_sparse.mat"):
        variables = {name: value for name, value in io.loadmat(path).items() if name[0] != "_"}
        if "teststruct" in variables:
            variables = {"teststruct/doublefield": variables["teststruct"]["doublefield"][0, 0]}
        for name, value in variables.items():
            dense = value.toarray() if sparse.issparse(value) else value
            assert_array_equal(read(path, array=name).values, dense.reshape(len(dense), -1))
            checked += 1
    assert checked > 20


def test_matlab_sparse(tmp_path):
    matrix = sparse.csc_array(X)
    io.savemat(tmp_path / "a.mat", {"x": matrix}, do_compression=True)
    formats.matlab_73(tmp_path / "b.mat", {"rate": 1.0})
    with h5py.File(tmp_path / "b.mat", "a") as file:
        file["x/data"], file["x/ir"] = matrix.data, matrix.indices.astype("u8")
        file["x/jc"] = matrix.indptr.astype("u8")
        file["x"].attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(300))
    for path in tmp_path.iterdir():
        assert_array_equal(read(path).values, X)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("packing", [{}, {"dtype": "i2", "scale_factor": 0.125, "add_offset": 3.0}])
def test_xarrays_codes_for_gaps(tmp_path, version, packing):
    import xarray

    values = np.where(X > 400, np.nan, X)
    data = xarray.Dataset({"t": (("time", "x"), values)}, {"x": np.arange(4.0)})
    encoding = {"t": {"_FillValue": -9999, **packing}}
    data.to_zarr(tmp_path / "a.zarr", zarr_format=version, encoding=encoding, consolidated=False)
    assert_array_equal(read(tmp_path / "a.zarr").values, values)


def test_remote_stores(tmp_path):
    for index in (1, 2):
        formats.zarr_array(tmp_path / f"{index}.zarr", X + index, chunks=(70, 3))
    written(tmp_path, "a.h5")
    fsspec.filesystem("memory").put(str(tmp_path), url := f"memory://{tmp_path.name}", True)
    assert_array_equal(read(url).values, np.vstack([X + 1, X + 2, X]))
    assert_array_equal(read(f"{url}/2.zarr").values, X + 2)


def test_hugging_face_folders(tmp_path):
    import datasets

    rows = datasets.Dataset.from_dict({"text": ["a b"] * 300, "v": X})
    rows.save_to_disk(tmp_path / "one", num_shards=3)
    datasets.load_from_disk(tmp_path / "one").map(lambda row: {"v": [0.0] * 4})
    assert any((tmp_path / "one").glob("cache-*.arrow"))
    assert_array_equal(read(tmp_path / "one").values, X)
    splits = {"a": rows.select(range(100)), "b": rows.select(range(100, 300))}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "two")
    assert_array_equal(read(tmp_path / "two").values, X)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_transform_carries_hive_partitions(tmp_path, kind):
    frame = pd.DataFrame(X, columns=list("abcd"))
    frame = frame.assign(lang=["en", "a/b=c", None] * 100, year=np.arange(300) % 2 + 2020)
    duckdb.from_df(frame).create_view("t")
    duckdb.sql(f"COPY t TO '{tmp_path}/in' (FORMAT {kind}, PARTITION_BY (lang, year))")
    pca = StreamingPCA(2).fit(frame[list("abcd")])
    pca.save(tmp_path / "m.npz")
    paths = [str(tmp_path / name) for name in ("m.npz", "in", "out.parquet")]
    assert not CliRunner().invoke(commands, ["transform", *paths[:2], "-o", paths[2]]).exit_code
    scores = pl.read_parquet(paths[2])
    first = scores.columns[2]
    scores, own = scores.sort(first), np.asarray(pca.transform(X))[:, 0]
    assert_allclose(scores[first], np.sort(own))
    expected = pl.from_pandas(frame[["lang", "year"]])[own.argsort()]
    assert scores["lang", "year"].rows() == expected.rows()


ARFF = r"""% Weather
@RELATION "a b"

@ATTRIBUTE 'air temp' REAL % in the shade
@attribute	rain integer [0,9]
@attribute class{1, 2}
@attribute note string
@attribute never numeric
@attribute when date "yyyy-MM-dd"
@DATA
% first
1.5,2,1,'it\'s, 50%',?,2020-01-01
 ?, 4 ,2,"a b",?,"2020-01-02" % second

{0 7, 3 '?', 4 ?, 5 2020-01-03}
"""


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_arff(save, end):
    table = read(save(ARFF.replace("\n", end), "a.txt"), carry=True, time_column="when")
    assert table.columns == ("air temp", "rain")
    assert_array_equal(table.values, [[1.5, 2], [np.nan, 4], [7, 0]])
    assert [row[:2] for row in table.carried()] == [("1", "it's, 50%"), ("2", "a b"), ("1", "?")]
    assert [place.rpartition(" ")[2] for place in table.places()] == ["12", "13", "15"]
    assert_array_equal(np.diff(table.joined("times")), [86400] * 2)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,2", "2 values for 4"),
        ("1,2,,4", "3 values for 4"),
        ("1,2,x,4", 'column "x2": "x" is not a number'),
        ("{4 1}", "is not {index value"),
        ("1,2,3,4,{2}", "weight"),
    ],
)
def test_a_bad_arff_row_is_named(tmp_path, save, row, cause):
    content = written(tmp_path, "a.arff").read_text().rstrip() + f"\n{row}\n"
    with pytest.raises(SourceError, match=f"line {content.count(chr(10))}.*{cause}"):
        read(save(content, "a.arff"))


def test_sqlite(tmp_path):
    path, name = tmp_path / "a ?#%.db", 'x"; DROP TABLE notes; --'
    late = [None] * 200 + [*X[200:, 1]]
    readings = pd.DataFrame({"id": range(300), 'a"': X[:, 0], "late": late, "site": "north"})
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        readings.to_sql(name, database, index=False)
        database.executescript(
            "CREATE TABLE notes (id INTEGER PRIMARY KEY AUTOINCREMENT, note TEXT, n INT);"
            "INSERT INTO notes VALUES (1, 'a', 5), (2, 'b', 'off'), (3, 'c', 6.5);"
            "CREATE VIEW twice AS SELECT 2 * id AS x FROM notes"
        )
        table = read(tmp_path, carry=True)
    assert table.columns == ('a"', "late")
    assert_array_equal(table.values, readings[['a"', "late"]])
    assert table.carried()[-1] == (299, "north")
    assert read(path, array="twice").values.tolist() == [[2], [4], [6]]
    with pytest.raises(SourceError, match='table "notes", row 2, column "n": "off"'):
        read(path, array="notes")
    assert_array_equal(read(path, array="notes", na=("off",)).values, [[5], [np.nan], [6.5]])


def test_databases_that_are_in_use_are_not_copies(tmp_path):
    with ExitStack() as exits:
        for index in (1, 2):
            database = exits.enter_context(closing(sqlite3.connect(tmp_path / f"{index}.db")))
            database.execute("PRAGMA journal_mode = WAL")
            pd.DataFrame(X + index).to_sql("t", database, index=False)
        assert_array_equal(read(tmp_path).values, np.vstack([X + 1, X + 2]))


def duck(path):
    with closing(duckdb.connect(path)) as database:
        database.sql("CREATE TABLE t AS SELECT 1")


@pytest.mark.parametrize(
    ("write", "what"),
    [
        (duck, "a DuckDB database"),
        (lambda path: path.write_bytes(pickle.dumps(X)), "a pickle"),
        (lambda path: pd.DataFrame(X).add_prefix("x").to_orc(path), "an ORC file"),
        (lambda path: io.netcdf_file(path, "w").close(), "classic NetCDF"),
        (lambda path: shutil.move(shutil.make_archive(path, "gztar", path.parent), path), "a tar"),
        (lambda path: (X / 7).astype("f4").tofile(path), "neither text nor"),
        (lambda path: path.write_bytes(gzip.compress((X / 7).tobytes())), "neither text nor"),
    ],
)
@pytest.mark.parametrize("choices", [{}, {"format": "csv"}])
def test_binary_content_is_refused_as_what_it_is(tmp_path, write, what, choices):
    write(tmp_path / "a.dat")
    with pytest.raises(SourceError, match=f"a.dat: it is {what}"):
        read(tmp_path / "a.dat", **choices)


def npy_claiming(shape):
    header = f"{{'descr': '<f8', 'fortran_order': True, 'shape': {shape}}}\n".encode()
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + bytes(200)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (npy_claiming((1 << 50, 4)), "cut short"),
        (npy_claiming("(3, 4"), "header of its array is damaged"),
        (b'{"columns": ["a", "b"], "data": [[1, 2], [3]]}', 'row 2 of its "data"'),
        (b"%%MatrixMarket matrix coordinate real " + b"x" * 500_000 + b"\n1 1 0\n", "Invalid"),
    ],
    ids=["huge", "garbled", "ragged", "long word"],
)
def test_damage_is_named(save, content, cause):
    with pytest.raises(SourceError, match=cause):
        read(save(content, "a.dat"))


@pytest.mark.parametrize("entries", ["1 2 7\n9 1 8\n", "9 1 8\n1 2 7\n"], ids=["rows", "columns"])
def test_declared_rows_take_no_memory(save, small_blocks, monkeypatch, entries):
    monkeypatch.setattr(slicing, "BAND", 4096)
    path = save(f"%%MatrixMarket matrix coordinate real general\n99999999 2 2\n{entries}")
    with closing(source(path)) as opened:
        opened.read(1)  # it loads the libraries
    with ExitStack() as exits:
        tracemalloc.start()
        exits.callback(tracemalloc.stop)
        rows = await_rows(exits.enter_context(closing(source(path))), 9)
        _, peak = tracemalloc.get_traced_memory()
    assert rows[:9] == [[0, 7], *[[0, 0]] * 7, [8, 0]]
    assert peak < 20e6


def test_a_very_long_name(save):
    assert read(save("a " * 200_000 + ",b\n1.5,2\n2.5,1\n")).values.shape == (2, 2)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    formats.zarr_array(tmp_path / "a.zarr", X)
    for library, extra, path in (
        ("h5py", "hdf5", written(tmp_path, "v73.mat")),
        ("zarr", "zarr", tmp_path / "a.zarr"),
    ):
        monkeypatch.setitem(sys.modules, library, None)
        with pytest.raises(SourceError, match=f'{library} is not installed.* "{extra}" extra'):
            read(path)


def test_the_choice_is_told(tmp_path, caplog):
    with caplog.at_level(logging.INFO):
        read(written(tmp_path, "a.npz"))
        read(tmp_path / "a.npz", advise=False)  # as a later pass does
    assert caplog.text.count('reading "X" and not "y"') == 1


def test_a_commit_to_the_write_ahead_log_is_a_change(tmp_path):
    path, model, out = tmp_path / "w.db", tmp_path / "m.npz", tmp_path / "out"
    command = ["transform", str(model), str(path), "-o", f"{out}/", "--snapshots", f"{out}-state"]
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        pd.DataFrame(X).to_sql("t", database, index=False)
        StreamingPCA(2).fit(path).save(model)
        position = read(path, resumable=True).position
        assert not read(path, resumable=True, position=position).batches
        assert not CliRunner().invoke(commands, command).exit_code
        pd.DataFrame(X + 1).to_sql("t", database, index=False, if_exists="append")
        with pytest.raises(SourceError, match="not the file that was read"):
            read(path, resumable=True, position=position)
        assert not CliRunner().invoke(commands, command).exit_code
        assert len(pl.read_parquet(out / "w.parquet")) == 600


@pytest.mark.parametrize("suffix", ["h5", "safetensors"])
def test_files_that_differ_in_a_small_array_are_not_copies(tmp_path, suffix):
    first, second, copy = (tmp_path / f"{index}.{suffix}" for index in range(3))
    for path, y in ((first, X[:9]), (second, X[:9] + 1)):
        ARCHIVES[f"a.{suffix}"](path, {"a": np.ones(900_000), "y": y, "z": np.ones(1_100_000)})
    shutil.copy(first, copy)
    both = read(first, second, copy, array="y").values
    assert_array_equal(both, np.vstack([X[:9], X[:9] + 1]))
    position = read(first, array="y", resumable=True).position
    first.rename(copy)
    later = read(tmp_path, array="y", resumable=True, position=position)
    assert_array_equal(later.values, X[:9] + 1)


def test_a_rewritten_chunk_is_a_change(tmp_path):
    import zarr

    path = tmp_path / "a.zarr"
    array = zarr.create_array(path, data=X[:200], chunks=(1, 4), compressors=None)
    for row in (7, 8, 101):
        position = read(path, resumable=True).position
        array[row] = X[row] + 1
        with pytest.raises(SourceError, match="not the file that was read"):
            read(path, resumable=True, position=position)


def test_hdf5_links(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["g/raw"], file["data"], file["h"] = X, h5py.SoftLink("/g/raw"), h5py.SoftLink("/g")
    for name in (None, "data", "/h/raw"):
        assert_array_equal(read(path, array=name).values, X)
    with h5py.File(path, "a") as file:
        file["far"] = h5py.ExternalLink("b.h5", "x")
    for name in (None, "far"):
        with pytest.raises(SourceError, match=r'"far" is a link to "x" in "b.h5"'):
            read(path, array=name)
    assert_array_equal(read(path, array="data").values, X)
