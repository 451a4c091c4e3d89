"""Where rows go: a file that appears whole, or a stream such as standard output."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import polars as pl

from stream_pca_connectors.atomic import atomic_write
from stream_pca_connectors.protocol import Batch, Sink, SourceError
from stream_pca_connectors.sinks.binary import NpyWriter, ParquetWriter
from stream_pca_connectors.sinks.text import CsvWriter, JsonLinesWriter

Writer = CsvWriter | JsonLinesWriter | NpyWriter | ParquetWriter
NewWriter = Callable[[BinaryIO], Writer]
WRITERS: dict[str, NewWriter] = {
    "csv": CsvWriter,
    "tsv": partial(CsvWriter, separator="\t"),
    "jsonl": JsonLinesWriter,
    "parquet": ParquetWriter,
    "npy": NpyWriter,
}


def _conformed(rows: pl.DataFrame, like: pl.DataFrame) -> pl.DataFrame:
    """`rows` with the columns of `like` first, in types that hold both."""
    if rows.schema == like.schema:
        return rows
    try:
        return pl.concat([like, rows], how="diagonal_relaxed")
    except pl.exceptions.PolarsError:
        changed = [
            name for name, kind in like.schema.items() if rows.schema.get(name, kind) != kind
        ]
        raise SourceError(
            f"the type of {', '.join(changed)} changes midway, in a way that one table cannot "
            "hold; write JSON Lines"
        ) from None


class WholeFileSink(Sink):
    """The file appears when the sink is closed, and not at all after a failure."""

    def __init__(self, path: Path, writer: NewWriter) -> None:
        self._path, self._new_writer = path, writer
        self._exits = ExitStack()
        self._file = self._exits.enter_context(atomic_write(path))
        self._writer = writer(self._file)
        self._template: pl.DataFrame | None = None

    def write(self, rows: pl.DataFrame, origin: Batch | None = None) -> None:
        if isinstance(self._writer, CsvWriter | ParquetWriter):
            if self._template is not None:
                rows = _conformed(rows, self._template)
                if rows.schema != self._template.schema:
                    self._widen(self._writer, rows.clear())
            self._template = rows.clear()
        self._writer.write(rows)

    def _widen(self, old: CsvWriter | ParquetWriter, template: pl.DataFrame) -> None:
        """Write everything again, for a column that came late or changed its type."""
        old.finish()
        self._file.flush()
        if isinstance(old, CsvWriter):
            template = old.flat(template).cast(pl.String)
        with tempfile.TemporaryDirectory(prefix=".", dir=self._path.parent) as folder:
            copy = shutil.copyfile(self._file.name, f"{folder}/rows")
            self._file.seek(0)
            self._file.truncate()
            self._writer = self._new_writer(self._file)
            for rows in old.read_back(copy):
                self._writer.write(_conformed(rows, template))

    def close(self, *, failed: bool = False) -> None:
        if not failed:
            with self._exits:
                self._writer.finish()
            return
        # Leaving by an exception is what makes `atomic_write` discard the file.
        with suppress(Exception), self._exits:
            self._writer.finish()
            raise InterruptedError


class StreamSink(Sink):
    """Rows go out as they come. A file that is `owned` is closed with the sink."""

    def __init__(self, file: BinaryIO, writer: NewWriter, *, owned: bool = True) -> None:
        self._file, self._writer, self._owned = file, writer(file), owned

    def write(self, rows: pl.DataFrame, origin: Batch | None = None) -> None:
        self._writer.write(rows)
        self._file.flush()

    def close(self, *, failed: bool = False) -> None:
        with self._file if self._owned else nullcontext():
            if not failed:
                self._writer.finish()
                self._file.flush()
