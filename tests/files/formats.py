"""One matrix, written in each format."""

import gzip
import json
import sqlite3
from contextlib import closing

import arff
import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import safetensors.numpy
from scipy import io, sparse

from tests.files.reading import lines, text


def names(values):
    return [f"x{i}" for i in range(values.shape[1])]


def records(values):
    return [dict(zip(names(values), row, strict=True)) for row in values.tolist()]


def table(values):
    return pa.table(list(values.T), names(values))


def arrow_stream(path, values):
    with pa.ipc.new_stream(path, table(values).schema) as writer:
        writer.write_table(table(values), 70)


def fvecs(path, values):
    lengths = np.full((len(values), 1), values.shape[1], "<i4").view("<f4")
    np.hstack([lengths, values.astype("<f4")]).tofile(path)


def workbook(path, rows, **others):
    book = openpyxl.Workbook()
    for name, content in {"data": rows, **others}.items():
        sheet = book.create_sheet(name)
        for row in content:
            sheet.append(row)
    book.remove(book.worksheets[0])
    book.save(path)


def libsvm(values):
    return text([f"1 {' '.join(f'{i}:{v}' for i, v in enumerate(row, 1) if v)}" for row in values])


def vectors(values):
    return text("{} {}".format(*values.shape), [f"w {row} " for row in lines(values, " ")])


def hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)


def annotated(values, genes=None, **more):
    import anndata

    cells = anndata.AnnData(values, **more)
    cells.obs_names = [f"cell{i}" for i in range(values.shape[0])]
    cells.var_names = genes or names(values)
    return cells


def anndata_zarr(path, cells):
    import anndata
    import zarr

    anndata.io.write_elem(zarr.open_group(path, mode="w", zarr_format=2), "/", cells)


def zarr_array(path, values, **options):
    import zarr

    zarr.create_array(path, data=values, **options)


def barcodes(values):
    return [f"AAAC{i}-1" for i in range(values.shape[0])]


def tenx_folder(folder, values, genes, kinds=None, prefix=""):
    """As Cell Ranger 3 writes it."""
    folder.mkdir(exist_ok=True)
    kinds = kinds or ["Gene Expression"] * len(genes)
    features = [f"ENSG{i}\t{gene}\t{kinds[i]}" for i, gene in enumerate(genes)]
    for name, rows in {"features": features, "barcodes": barcodes(values)}.items():
        (folder / f"{prefix}{name}.tsv.gz").write_bytes(gzip.compress(text(rows).encode()))
    with gzip.open(folder / f"{prefix}matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, sparse.csc_array(values.T))


def tenx_hdf5(path, values, genes, kinds=None):
    matrix = sparse.csc_array(values.T)
    arrays = {name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}
    texts = {
        "barcodes": barcodes(values),
        "features/name": genes,
        "features/id": [f"ENSG{i}" for i in range(len(genes))],
        "features/feature_type": kinds or ["Gene Expression"] * len(genes),
    }
    arrays |= {name: np.array(cells, "S") for name, cells in texts.items()}
    hdf5(path, {f"matrix/{name}": array for name, array in arrays.items()}, compression="gzip")


def matlab_73(path, variables):
    import hdf5storage

    hdf5storage.savemat(str(path), variables, store_python_metadata=False, truncate_existing=True)


def weka(path, rows, attributes):
    path.write_text(arff.dumps({"relation": "a b", "attributes": attributes, "data": rows}))


def numeric(values):
    return [(name, "NUMERIC") for name in names(values)]


def database(path, **tables):
    with closing(sqlite3.connect(path)) as connection:
        for name, frame in tables.items():
            frame.to_sql(name, connection, index=False, if_exists="replace")


WRITERS = {
    "a.csv": lambda path, x: path.write_text(text(",".join(names(x)), lines(x))),
    "wide-chars.csv": lambda path, x: path.write_text(text(lines(x)), encoding="utf-16"),
    "a.vec": lambda path, x: path.write_text(vectors(x)),
    "a.jsonl": lambda path, x: path.write_text(text(map(json.dumps, records(x)))),
    "arrays.jsonl": lambda path, x: path.write_text(text(map(json.dumps, x.tolist()))),
    "a.json": lambda path, x: path.write_text(json.dumps(records(x))),
    "arrays.json": lambda path, x: path.write_text(json.dumps(x.tolist(), indent=1)),
    "wrapped.json": lambda path, x: path.write_text(
        json.dumps({"n": {"m": "]"}, "data": records(x), "z": [1]})
    ),
    "pandas.json": lambda path, x: table(x).to_pandas().to_json(path),
    "jq.json": lambda path, x: path.write_text(text(json.dumps(r, indent=2) for r in records(x))),
    "a.parquet": lambda path, x: pq.write_table(table(x), path, row_group_size=130),
    "lists.parquet": lambda path, x: pq.write_table(pa.table({"v": x.tolist()}), path),
    "a.feather": lambda path, x: pa.feather.write_feather(table(x), path, chunksize=130),
    "a.arrows": arrow_stream,
    "a.npy": np.save,
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x, ">f8")),
    "records.npy": lambda path, x: np.save(path, np.rec.fromarrays(x.T, names=names(x))),
    "a.fvecs": fvecs,
    "a.xlsx": lambda path, x: workbook(path, [names(x), *x.tolist()]),
    "libsvm": lambda path, x: path.write_text(libsvm(x)),
    "a.mtx": lambda path, x: io.mmwrite(path, sparse.csc_array(x)),
    "dense.mtx": io.mmwrite,
    "a.h5": lambda path, x: hdf5(path, {"run/x": x, "y": x[:, 0]}, compression="gzip"),
    "records.h5": lambda path, x: hdf5(path, {"x": np.rec.fromarrays(x.T, names=names(x))}),
    "csr.h5ad": lambda path, x: annotated(sparse.csr_matrix(x)).write_h5ad(path),
    "csc.h5ad": lambda path, x: annotated(sparse.csc_matrix(x)).write_h5ad(path),
    "a.npz": lambda path, x: np.savez(path, X=x, y=x[:, 0], rate=5),
    "fortran.npz": lambda path, x: np.savez_compressed(path, np.asfortranarray(x)),
    "sparse.npz": lambda path, x: sparse.save_npz(path, sparse.csr_array(x)),
    "a.safetensors": lambda path, x: safetensors.numpy.save_file({"x": x.copy()}, path),
    "a.mat": lambda path, x: io.savemat(path, {"x": x, "rate": 5, "note": "ab"}),
    "v7.mat": lambda path, x: io.savemat(path, {"s": {"x": x}, "y": 1}, do_compression=True),
    "v73.mat": lambda path, x: matlab_73(path, {"x": x, "rate": 5.0, "note": "ab"}),
    "a.arff": lambda path, x: weka(path, x.tolist(), numeric(x)),
    "sparse.arff": lambda path, x: weka(path, sparse.coo_matrix(x), numeric(x)),
    "a.db": lambda path, x: database(path, readings=table(x).to_pandas()),
}

X = np.random.default_rng(0).integers(-4000, 4000, (300, 4)) / 8
"""Exact in float32 and in decimals."""


def written(folder, name, values=X):
    WRITERS[name](folder / name, values)
    return folder / name
