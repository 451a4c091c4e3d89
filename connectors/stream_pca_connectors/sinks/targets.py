"""Where rows go: a file that appears whole, a file that grows, or standard output."""

from __future__ import annotations

import logging
import mmap
import os
import shutil
import sys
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

log = logging.getLogger(__name__)

Writer = CsvWriter | JsonLinesWriter | NpyWriter | ParquetWriter
NewWriter = Callable[[BinaryIO], Writer]
WRITERS: dict[str, NewWriter] = {
    "csv": CsvWriter,
    "tsv": partial(CsvWriter, separator="\t"),
    "jsonl": JsonLinesWriter,
    "parquet": ParquetWriter,
    "npy": NpyWriter,
}


def open_file_sink(target: str, output_format: str, *, append: bool = False) -> Sink:
    """A sink for a path, or for standard output where `target` is `-`."""
    writer = WRITERS[output_format]
    if target == "-":
        return StreamSink(sys.stdout.buffer, writer, owned=False)
    path = Path(target)
    if path.exists() and not path.is_file():  # a pipe or a device
        return StreamSink(path.open("wb"), writer)
    return AppendingSink(path, writer) if append else WholeFileSink(path, writer)


def _shaped(rows: pl.DataFrame, like: pl.DataFrame) -> pl.DataFrame:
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
        self._shape: pl.DataFrame | None = None

    def write(self, rows: pl.DataFrame, origin: Batch | None = None) -> None:
        if isinstance(self._writer, CsvWriter | ParquetWriter):
            if self._shape is not None:
                rows = _shaped(rows, self._shape)
                if rows.schema != self._shape.schema:
                    self._widen(self._writer, rows.clear())
            self._shape = rows.clear()
        self._writer.write(rows)

    def _widen(self, old: CsvWriter | ParquetWriter, shape: pl.DataFrame) -> None:
        """Write everything again, for a column that came late or changed its type."""
        old.finish()
        self._file.flush()
        if isinstance(old, CsvWriter):
            shape = old.flat(shape).cast(pl.String)
        with tempfile.TemporaryDirectory(prefix=".", dir=self._path.parent) as folder:
            copy = shutil.copyfile(self._file.name, f"{folder}/rows")
            self._file.seek(0)
            self._file.truncate()
            self._writer = self._new_writer(self._file)
            for rows in old.read_back(copy):
                self._writer.write(_shaped(rows, shape))

    def flush(self) -> None:
        """Nothing can be durable before the file is whole."""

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
        self._columns: pl.DataFrame | None = None
        self._late: set[str] = set()

    def write(self, rows: pl.DataFrame, origin: Batch | None = None) -> None:
        if isinstance(self._writer, CsvWriter | ParquetWriter):
            if self._columns is None:
                self._columns = rows.clear()
            elif rows.columns != self._columns.columns:
                rows = self._under_header(rows, self._columns)
        self._writer.write(rows)
        self._file.flush()

    def _under_header(self, rows: pl.DataFrame, header: pl.DataFrame) -> pl.DataFrame:
        for name in sorted({*rows.columns} - {*header.columns} - self._late):
            log.warning(
                '"%s" came after the header and is left out; JSON Lines would keep it', name
            )
            self._late.add(name)
        return _shaped(rows, header).select(pl.selectors.by_index(range(header.width)))

    def flush(self) -> None:
        """Every write is flushed."""

    def close(self, *, failed: bool = False) -> None:
        with self._file if self._owned else nullcontext():
            if not failed:
                self._writer.finish()
                self._file.flush()


class AppendingSink(StreamSink):
    """A text file that goes on where an earlier run stopped, even in the middle of a line."""

    def __init__(self, path: Path, writer: NewWriter) -> None:
        super().__init__(path.open("a+b"), writer)
        self._unchecked = self._file.tell() > 0

    def write(self, rows: pl.DataFrame, origin: Batch | None = None) -> None:
        if self._unchecked:
            self._file.truncate(self._whole_lines(rows))
            self._unchecked = False
        super().write(rows)

    def _whole_lines(self, rows: pl.DataFrame) -> int:
        """Their length in bytes, provided that the file holds rows of this kind."""
        csv = self._writer if isinstance(self._writer, CsvWriter) else None
        beginning = csv.header(rows) if csv else b"{"
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if not beginning.startswith(content[: len(beginning)]):
                raise SourceError(f"{self._file.name} has other columns; write to another file")
            length = content.rfind(b"\n") + 1
        if csv and length:
            csv.headed = True
        return length

    def flush(self) -> None:
        os.fsync(self._file.fileno())
