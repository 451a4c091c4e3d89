"""Which reader a file needs."""

from __future__ import annotations

import re
from importlib import import_module

from stream_pca_connectors.files.io.stream import HEAD, Stream
from stream_pca_connectors.files.reader import BOM, Context, Reader, State
from stream_pca_connectors.protocol import SourceError

# Modules are imported when needed: a small CSV file has no time for Arrow or SciPy.
_TEXT = {
    "csv": "csv.delimited.DelimitedReader",
    "vectors": "csv.delimited.DelimitedReader",
    "jsonl": "formats.json_records.JsonLinesReader",
    "json": "formats.json_records.JsonArrayReader",
    "libsvm": "formats.libsvm.LibsvmReader",
    "mtx": "formats.matrix_market.MatrixMarketReader",
}
_BINARY = {
    "parquet": "formats.columnar.ParquetReader",
    "arrow": "formats.columnar.ArrowReader",
    "npy": "formats.arrays.NpyReader",
    "fvecs": "formats.arrays.FvecsReader",
    "xlsx": "formats.workbook.WorkbookReader",
}
_MAGIC = re.compile(
    rb"(?P<parquet>PAR1[\0-\x1f])|(?P<arrow>ARROW1\0\0|\xff\xff\xff\xff)|(?P<npy>\x93NUMPY)"
    rb"|(?P<xlsx>PK\x03\x04|\xd0\xcf\x11\xe0)"
)
_LAYOUT = re.compile(
    rb"(?P<mtx>(?i:%%MatrixMarket))"
    rb"|(?P<jsonl>\s*(```\w*\s*)?(\{[^\r\n]*\}|\[[^\[\]{\r\n]*\])[ \t]*([\r\n]\s*([{\[]|\Z)))"
    rb"|(?P<json>\s*(```\w*\s*)?(\{\s*[\"}]|\[\s*([{\[\]]|[-0-9][-+.0-9eE]*\s*,)))"
    rb"|(?P<libsvm>(#.*\n|[-+.,0-9eE]*[ \t\r]*\n)*+[-+.,0-9eE]*[ \t]+(qid:\d+[ \t]+)?"
    rb"(0|[1-9]\d*):(?!\d\d(:|\s+[-+.\d]+\s))[-+.0-9eE]+(\s+\d+:|[ \t]*(#|[\r\n]|\Z)))"
)
_SUFFIX = re.compile(
    r"\.(fvecs|jsonl|ndjson|json|libsvm|svm|mtx|parquet|vec)(\.(gz|bz2|xz|zstd?))?$"
)
_ALIASES = {"ndjson": "jsonl", "svm": "libsvm", "vec": "vectors"}
# In order of preference. Numbers hold too few letters to tell other code pages apart.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def open_reader(stream: Stream, context: Context, state: State) -> Reader | None:
    """The reader of a stream that is still at its start, or None if too little has come."""
    head = stream.peek(HEAD)
    if not head or not (stream.ended or len(head) >= 1024 or re.search(rb"\S.*[\r\n]", head)):
        return None
    suffix = _SUFFIX.search(stream.label.lower())
    by_name = suffix and _ALIASES.get(suffix[1], suffix[1])
    magic = _MAGIC.match(head)
    kind = state.get("format") or context.options.format or (magic and magic.lastgroup)
    if not kind and by_name in _BINARY:
        kind = by_name
    if kind not in _BINARY:
        encoding = state.get("encoding") or context.options.encoding or _encoding(head)
        stream.decode(encoding)
        head = stream.peek(HEAD).removeprefix(BOM)
        if not kind and head.count(b"\0") > len(head) // 5:
            raise SourceError(
                f"{stream.label}: it is neither text nor a known binary format; "
                "name its --format or its --encoding"
            )
        layout = _LAYOUT.match(head)
        kind = kind or (layout and layout.lastgroup) or by_name or "csv"
        if by_name == "jsonl" and kind == "json" and not re.match(rb"\s*(\[|\{\s*\n)", head):
            kind = "jsonl"
        elif by_name == "json" and not context.options.format and b"\n" not in head.strip():
            kind = state.get("format", "json")  # one line may be a record, or hold them all
        state = {**state, "encoding": encoding}
    module, _, name = (_TEXT | _BINARY)[kind].rpartition(".")
    reader: type[Reader] = getattr(import_module(f"..{module}", __package__), name)
    return reader(stream, context, {**state, "format": kind})


def _encoding(head: bytes) -> str:
    from charset_normalizer import from_bytes

    while len(head) == HEAD or (len(head) > HEAD // 2 and head[-1] > 127):
        head = head[: (len(head) - 1) // 4 * 4]  # the sample must not end inside a character
    matches = from_bytes(head, cp_isolation=_ENCODINGS, threshold=1e9, preemptive_behaviour=False)
    return min((match.encoding for match in matches), key=_ENCODINGS.index)
