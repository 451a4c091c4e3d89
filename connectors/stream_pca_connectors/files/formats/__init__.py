"""The file formats. A new one is a subclass of `Reader` and an entry in `FORMATS`."""

from __future__ import annotations

from typing import NamedTuple


class Format(NamedTuple):
    reader: str
    """Its class, which is imported when needed: `--help` has no time for NumPy, let alone Arrow."""
    start: bytes | None = None
    """A pattern of how its files begin, once they are unpacked and, if text, decoded."""
    suffixes: tuple[str, ...] = ()
    binary: bool = False
    in_place: bool = False
    """Whether its files are changed where they are, so that a changed one has the old rows too."""


ZARR = b"zarr store\0"
"""How the bytes begin that stand for a store's folder."""
_HDF5 = rb"(?s)(.{512}){0,8}\x89HDF\r\n"
_NPZ = rb"(?s)PK\x03\x04.{26}[^\0-\x1f]*\.npy"
_FENCE = rb"\s*(```\w*\s*)?"
_JSON_LINES = _FENCE + rb"(\{[^\r\n]*\}|\[[^\[\]{\r\n]*\])[ \t]*([\r\n]\s*([{\[]|\Z))"
_JSON = _FENCE + rb"(\{\s*[\"}]|\[\s*([{\[\]]|[-0-9][-+.0-9eE]*\s*,))"
_LIBSVM = (
    rb"(#.*\n|[-+.,0-9eE]*[ \t\r]*\n)*+[-+.,0-9eE]*[ \t]+(qid:\d+[ \t]+)?"
    rb"(0|[1-9]\d*):(?!\d\d(:|\s+[-+.\d]+\s))[-+.0-9eE]+(\s+\d+:|[ \t]*(#|[\r\n]|\Z))"
)

FORMATS = {
    "csv": Format("csv.delimited.DelimitedReader"),
    "vectors": Format("csv.delimited.DelimitedReader", suffixes=(".vec",)),
    "jsonl": Format("formats.json_records.JsonLinesReader", _JSON_LINES, (".jsonl", ".ndjson")),
    "json": Format("formats.json_records.JsonArrayReader", _JSON, (".json",)),
    "parquet": Format("formats.columnar.ParquetReader", rb"PAR1[\0-\x1f]", (".parquet",), True),
    "arrow": Format("formats.columnar.ArrowReader", rb"ARROW1\0\0|\xff{4}", binary=True),
    "npy": Format("formats.arrays.NpyReader", rb"\x93NUMPY", binary=True),
    "fvecs": Format("formats.arrays.FvecsReader", suffixes=(".fvecs",), binary=True),
    "npz": Format("formats.tensors.NpzReader", _NPZ, binary=True),
    "safetensors": Format(
        "formats.tensors.SafetensorsReader", rb"(?s).{4}\0{4}\{\s*[\"}]", binary=True
    ),
    "mat": Format("formats.matlab.MatlabReader", rb"(?s).{124}(\0\x01IM|\x01\0MI)", binary=True),
    "hdf5": Format("formats.hierarchy.Hdf5Reader", _HDF5, binary=True, in_place=True),
    "zarr": Format("formats.hierarchy.ZarrReader", ZARR, binary=True, in_place=True),
    "sqlite": Format("formats.sqlite.SqliteReader", rb"SQLite format 3\0", (), True, in_place=True),
    "xlsx": Format("formats.workbook.WorkbookReader", rb"PK\x03\x04|\xd0\xcf\x11\xe0", binary=True),
    "arff": Format("formats.arff.ArffReader", rb"(?i)(\s*%.*\n)*+\s*@relation\s", (".arff",)),
    "libsvm": Format("formats.libsvm.LibsvmReader", _LIBSVM, (".libsvm", ".svm")),
    "mtx": Format("formats.matrix_market.MatrixMarketReader", rb"(?i)%%MatrixMarket", (".mtx",)),
}

FOREIGN = {
    rb"(?s).{8}DUCK..\0": "a DuckDB database; COPY a table to Parquet, or pass a relation to fit",
    rb"(?s)PK\x03\x04.{26}[^\0]*/data\.pkl": "a PyTorch file; save the tensor with safetensors",
    rb"\x80[\x02-\x05]": "a pickle, which can run code; save the data as .npy or Parquet",
    rb"CDF[\x01\x02\x05]": "classic NetCDF; convert it with nccopy -k nc4",
    rb"RD[XAB][23]\n|X\n\0\0\0[\x02\x03]": "a file of R; save the table with write.csv",
    rb"Obj\x01": "an Avro container; save it as Parquet",
    rb"(?s)ORC.{0,4}[\0-\x08]": "an ORC file; save it as Parquet",
    rb"<stata_dta>|\$FL[23]@\(#\)": "a file of Stata or SPSS; save it as CSV",
    rb"(?s).{257}ustar(\0| {2}\0)": "a tar archive; unpack it",
    rb"\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*|%PDF-\d": "an image or a PDF document",
}
"""How files begin that are not read -> what they are, and what to do."""
