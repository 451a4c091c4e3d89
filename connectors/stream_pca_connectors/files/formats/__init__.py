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
    "xlsx": Format("formats.workbook.WorkbookReader", rb"PK\x03\x04|\xd0\xcf\x11\xe0", binary=True),
    "libsvm": Format("formats.libsvm.LibsvmReader", _LIBSVM, (".libsvm", ".svm")),
    "mtx": Format("formats.matrix_market.MatrixMarketReader", rb"(?i)%%MatrixMarket", (".mtx",)),
}
