"""Every way for a table to reach a model. A route takes a case and a folder, and gives the model.

It gives None where it cannot hold the table at all, as a matrix cannot hold a word.
"""

import csv
import gzip
import io
import json
import uuid
from dataclasses import replace
from datetime import datetime
from functools import cache, partial

import dask.array as da
import dask.dataframe as dd
import fastavro
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import safetensors.numpy
from click.testing import CliRunner
from scipy import sparse
from scipy.io import mmwrite, savemat

from stream_pca import dask, subscribe
from stream_pca.cli import commands
from stream_pca.stored import load_model
from stream_pca_connectors.options import flag
from tests.decoders import protos
from tests.files import formats


def subscribed(case, source, **more):
    pca = case.model()
    for _ in subscribe(source, pca, every=case.cuts[-1] + 50, follow=False, **case.reading, **more):
        pass
    return pca


def pandas(case):
    return pd.DataFrame(case.cells)


def arrow(case):
    """A column that holds a word is text throughout, as any library would save it."""
    columns = case.cells.items()
    return pa.table(
        {name: [*map(str, cells)] if "off" in cells else cells for name, cells in columns}
    )


def structured(case):
    table = arrow(case).to_pandas()
    columns = [
        np.asarray(table[name].tolist() if table[name].dtype.kind == "O" else table[name])
        for name in table
    ]
    return np.rec.fromarrays(columns, names=list(table))


def plain(value):
    return value.isoformat() if isinstance(value, datetime) else value


def csv_lines(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([map(plain, row) for row in rows])
    return text.getvalue()


def as_csv(case, rows=slice(None), delimiter=","):
    return csv_lines([case.cells, *(record.values() for record in case.records()[rows])], delimiter)


def json_lines(case):
    return [json.dumps(record, default=plain) for record in case.records()]


def numeric(case, names=None):
    """(the case without what an array cannot hold, its array). Without `names`, by position."""
    cells = {**case.cells, **({} if case.times is None else {"when": case.times.tolist()})}
    kept = [*case.features, *(name for name in ("junk", "when", "w") if name in cells)]
    if names:
        kept = [name for name in cells if name in kept or name in ("id", "step", "timestamp")]
    if any("off" in cells[name] for name in kept):
        return None, None
    known = {name: name if names else f"column_{place + 1}" for place, name in enumerate(kept)}
    reading = {}
    for option, value in case.reading.items():
        if option == "na":
            column, _, code = str(value[0]).rpartition("=")
            reading[option] = [f"{known[column]}={code}" if column else code]
        else:
            reading[option] = known[value] if isinstance(value, str) else [*map(known.get, value)]
    cells = {known[name]: cells[name] for name in kept}
    return replace(case, reading=reading, cells=cells), np.array([*cells.values()], float).T


def of_array(route):
    def unnamed(case, folder):
        case, matrix = numeric(case)
        return case and route(case, matrix, folder)

    return unnamed


def in_file(name, write):
    def route(case, folder):
        write(case, folder / name)
        return subscribed(case, folder / name)

    return route


def array_in_file(name, write, **reading):
    def route(case, matrix, folder):
        write(folder / name, matrix)
        return subscribed(case, folder / name, **reading)

    return of_array(route)


def genes_in_file(name, write, **reading):
    """Genes are all measurements, so the columns that are not are left out here."""

    def route(case, folder):
        case, matrix = numeric(case, names=True)
        if case is None or "ok" in case.cells:
            return None
        if "columns" not in case.reading:
            others = {"id", "step", "timestamp"} & {*case.cells}
            case.reading["exclude"] = [*case.reading.get("exclude", ()), *others]
        write(folder / name, matrix, list(case.cells))
        return subscribed(case, folder / name, **reading)

    return route


def transposed_csv(path, matrix, names):
    pd.DataFrame(matrix, columns=names).add_prefix("s", axis=0).T.to_csv(path)


def weka(case, path):
    columns = {name: [*map(plain, cells)] for name, cells in arrow(case).to_pydict().items()}
    kinds = {name: {*map(type, cells)} - {type(None)} for name, cells in columns.items()}
    attributes = [(n, "NUMERIC" if kinds[n] <= {int, float} else "STRING") for n in columns]
    formats.weka(path, [*zip(*columns.values(), strict=True)], attributes)


def sqlite(case, path):
    """It has no booleans, and any column may hold a word."""
    frame = pandas(case)
    formats.database(path, t=frame.astype({"ok": str}) if "ok" in frame else frame)


def hugging_face(case, path):
    from datasets import Dataset

    Dataset(arrow(case)).save_to_disk(path)


def in_files(case, folder):
    """A piece in each file, of three formats in turn, after a first that shows the columns."""
    for index, rows in enumerate([slice(30), slice(30, 33), slice(33, 37), slice(37, None)]):
        if index % 3 == 0:
            (folder / f"{index}.csv").write_text(as_csv(case, rows))
        elif index % 3 == 1:
            pq.write_table(arrow(case)[rows], folder / f"{index}.parquet")
        else:
            (folder / f"{index}.jsonl").write_text("\n".join(json_lines(case)[rows]))
    return folder


def command(case, folder):
    (folder / "a.csv").write_text(as_csv(case))
    arguments = ["fit", folder / "a.csv", "-o", folder / "model.npz"]
    for name, value in (case.options | case.reading).items():
        if isinstance(value, bool):
            arguments += [flag(name)] if value else ["--no-center"] * (name == "center")
        else:
            for item in value if isinstance(value, list) else [value]:
                arguments.append(f"{flag(name)}={item}")
    result = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return load_model(folder / "model.npz")[0]


def on_dask(case, data, **keywords):
    """Workers' rows have no common order, and each fills gaps from its own rows."""
    pca = case.model()
    if pca.options.order_matters or (pca.options.missing == "impute" and np.isnan(case.rows).any()):
        return None
    return dask.fit(data, pca, scheduler="sync", **(keywords or case.reading))


def dask_csv(case, folder):
    (folder / "a.csv").write_text(as_csv(case))
    return on_dask(case, folder / "a.csv")


def pieces_of(make):
    return lambda case, _: subscribed(case, map(make(case).__getitem__, case.pieces()))


IN_MEMORY = {
    "array": of_array(lambda case, matrix, _: subscribed(case, matrix)),
    "arrays": of_array(lambda case, matrix, _: subscribed(case, iter(np.split(matrix, case.cuts)))),
    "sparse": of_array(lambda case, matrix, _: subscribed(case, sparse.csr_array(matrix))),
    "structured array": lambda case, _: subscribed(case, structured(case)),
    "pandas": lambda case, _: subscribed(case, pandas(case)),
    "polars": lambda case, _: subscribed(case, pl.DataFrame(arrow(case))),
    "arrow": lambda case, _: subscribed(case, arrow(case)),
    "pandas frames": pieces_of(pandas),
    "polars frames": pieces_of(lambda case: pl.DataFrame(arrow(case))),
    "arrow tables": pieces_of(arrow),
    "dicts": lambda case, _: subscribed(case, case.records()),
    "one dict at a time": lambda case, _: subscribed(case, iter(case.records())),
    "lists of dicts": pieces_of(lambda case: case.records()),
    "pandas rows": lambda case, _: subscribed(
        case, (row for _, row in pandas(case).astype(object).iterrows())
    ),
}
FILES = {
    "csv": in_file("a.csv", lambda case, path: path.write_text(as_csv(case))),
    "tsv.gz": in_file(
        "a.gz",
        lambda case, path: path.write_bytes(gzip.compress(as_csv(case, delimiter="\t").encode())),
    ),
    "jsonl": in_file("a.jsonl", lambda case, path: path.write_text("\n".join(json_lines(case)))),
    "json": in_file(
        "a.json", lambda case, path: path.write_text(f"[{','.join(json_lines(case))}]")
    ),
    "parquet": in_file("a.parquet", lambda case, path: pq.write_table(arrow(case), path)),
    "feather": in_file("a.feather", lambda case, path: pa.feather.write_feather(arrow(case), path)),
    "xlsx": in_file(
        "a.xlsx",
        lambda case, path: formats.workbook(
            path, [[*case.cells], *map(list, zip(*case.cells.values(), strict=True))]
        ),
    ),
    "structured npy": in_file("a.npy", lambda case, path: np.save(path, structured(case))),
    "npy": array_in_file("a.npy", np.save),
    "libsvm": array_in_file("a.svm", lambda path, matrix: path.write_text(formats.libsvm(matrix))),
    "mixed files": lambda case, folder: subscribed(case, in_files(case, folder)),
    "command": command,
}
CONTAINERS = {
    "hdf5": array_in_file("a.h5", lambda path, x: formats.hdf5(path, {"x": x})),
    "zarr": array_in_file("a.zarr", formats.zarr_array),
    "npz": array_in_file("a.npz", np.savez_compressed),
    "sparse npz": array_in_file("a.npz", lambda p, x: sparse.save_npz(p, sparse.csc_array(x))),
    "safetensors": array_in_file(
        "a.safetensors", lambda path, x: safetensors.numpy.save_file({"x": x.copy()}, path)
    ),
    "mat": array_in_file("a.mat", lambda path, x: savemat(path, {"x": x})),
    "mat 7.3": array_in_file("a.mat", lambda path, x: formats.matlab_73(path, {"x": x})),
    "mtx": array_in_file("a.mtx", lambda path, x: mmwrite(path, sparse.csr_array(x))),
    "transposed npy": array_in_file("a.npy", lambda path, x: np.save(path, x.T), transpose=True),
    "transposed csv": genes_in_file("a.csv", transposed_csv, transpose=True),
    "h5ad": genes_in_file("a.h5ad", lambda p, x, genes: formats.annotated(x, genes).write_h5ad(p)),
    "anndata zarr": genes_in_file(
        "a.zarr",
        lambda p, x, genes: formats.anndata_zarr(p, formats.annotated(sparse.csr_matrix(x), genes)),
    ),
    "10x folder": genes_in_file("10x", formats.tenx_folder),
    "10x hdf5": genes_in_file("a.h5", formats.tenx_hdf5),
    "arff": in_file("a.arff", weka),
    "sqlite": in_file("a.db", sqlite),
    "hugging face": in_file("saved", hugging_face),
}
DASK = {
    "dask array": lambda case, _: on_dask(
        case, da.from_array(case.rows, 25), sample_weight=case.weights, times=case.times
    ),
    "dask frame": lambda case, _: on_dask(case, dd.from_pandas(arrow(case).to_pandas(), 2)),
    "dask parts of a file": dask_csv,
    "dask files": lambda case, folder: on_dask(case, in_files(case, folder)),
}


@cache
def fresh_topics(broker):
    """Many are made at once, since each request waits a tenth of a second for its topics."""
    shape = {"num_partitions": 1, "replication_factor": 1}
    while True:
        names = [f"route-{uuid.uuid4().hex[:8]}" for _ in range(20)]
        with broker.admin() as admin:
            admin.create_topics(dict.fromkeys(names, shape), wait_for_metadata=True)
        yield from names


def produced(broker, messages):
    topic = next(fresh_topics(broker))
    broker.produce(topic, [m if isinstance(m, bytes) else m.encode() for m in messages])
    return broker.url(topic)


def csv_topic(broker, case, _):
    url = produced(broker, [csv_lines([record.values()]) for record in case.records()])
    return subscribed(case, url, message_format="csv", message_fields=list(case.cells))


def raw_topic(broker, case, _):
    case, matrix = numeric(case, names=True)
    if case is None or ("ok" in case.cells and "columns" not in case.reading):
        return None
    url = produced(broker, [part.tobytes() for part in np.split(matrix, case.cuts)])
    return subscribed(case, url, message_format="float64", message_fields=list(case.cells))


def avro_topic(broker, case, folder):
    anything = ["null", "boolean", "long", "double", "string"]
    fields = [{"name": name, "type": anything} for name in case.cells]
    schema, messages = {"type": "record", "name": "Row", "fields": fields}, []
    (folder / "row.avsc").write_text(json.dumps(schema))
    for line in json_lines(case):
        fastavro.schemaless_writer(message := io.BytesIO(), schema, json.loads(line))
        messages.append(message.getvalue())
    return subscribed(case, produced(broker, messages), avro_schema=str(folder / "row.avsc"))


def protobuf_topic(broker, case, folder):
    """A column with gaps is optional. In any other, a zero is left out of the message."""
    kinds = {bool: "bool", int: "sint64", float: "double", str: "string"}
    columns = {name: [*map(plain, cells)] for name, cells in arrow(case).to_pydict().items()}
    if not all(map(str.isidentifier, columns)):
        return None
    fields = {
        name: "optional " * (None in cells) + kinds[type(next(c for c in cells if c is not None))]
        for name, cells in columns.items()
    }
    file = protos.file_of(protos.message("Row", **fields))
    row_type = protos.class_of("Row", file)
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    url = produced(broker, [row_type(**row).SerializeToString() for row in rows])
    return subscribed(case, url, protobuf_descriptor=protos.saved(folder, file))


def topics(broker):
    routes = {
        "json topic": lambda broker, case, _: subscribed(case, produced(broker, json_lines(case))),
        "csv topic": csv_topic,
        "float64 topic": raw_topic,
        "avro topic": avro_topic,
        "protobuf topic": protobuf_topic,
        "dask topic": lambda broker, case, _: on_dask(case, produced(broker, json_lines(case))),
    }
    return {name: partial(route, broker) for name, route in routes.items()}
