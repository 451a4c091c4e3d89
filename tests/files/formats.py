"""One matrix, written in each format."""

import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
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
}

X = np.random.default_rng(0).integers(-4000, 4000, (300, 4)) / 8
"""Exact in float32 and in decimals."""


def written(folder, name, values=X):
    WRITERS[name](folder / name, values)
    return folder / name
