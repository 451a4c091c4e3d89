"""Files that gain rows from run to run, and that a resumed run cuts back to its snapshot."""

from __future__ import annotations

import glob
import logging
import mmap
import os
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from stream_pca_connectors.atomic import PARTIAL
from stream_pca_connectors.protocol import Batch, Sink, SourceError
from stream_pca_connectors.sinks.binary import NpyWriter, ParquetWriter
from stream_pca_connectors.sinks.targets import WRITERS, WholeFileSink
from stream_pca_connectors.sinks.text import CsvWriter

log = logging.getLogger(__name__)

_TAIL = 4096


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _note_lost_rows(path: Path, position: Any, *, complete: bool) -> None:
    """Hear that the rows of earlier runs are not in the file. An empty one says that is meant."""
    if not (position["length"] or position.get("kept")):
        return
    if complete and (not path.exists() or _size(path)):
        raise SourceError(
            f"{path} does not hold the rows that were written to it. Put that file back; or, to "
            "go on with only the later rows, leave an empty file in its place"
        )
    log.warning("%s does not hold the rows of earlier runs, and gets only the later ones", path)


def _tail(file: BinaryIO, length: int) -> int:
    file.seek(start := max(0, length - _TAIL))
    return zlib.crc32(file.read(length - start))


class AppendingSink(Sink):
    """A text file. When log rotation takes it away, a new one is begun under its name.

    If it is to be `complete`, it does not go on without the rows that a snapshot counts on.
    """

    def __init__(self, path: Path, output_format: str, *, complete: bool) -> None:
        self._path, self._new_writer, self._complete = path, WRITERS[output_format], complete
        self._file: BinaryIO | None = None
        self._columns: list[str] | None = None
        self._checked = False

    def holds_rows(self) -> bool:
        return _size(self._path) > 0

    def seek(self, position: Any) -> None:
        if "tail" in position:  # else the output was of another format
            if self._cut_back(self._path, position):
                self._columns, self._checked = position["columns"], True
                return
            for item in list(os.scandir(self._path.parent)):  # it may have been rotated
                if item.inode() == position["inode"] and item.is_file() and position["length"]:
                    self._cut_back(Path(item), position)
        _note_lost_rows(self._path, position, complete=self._complete)

    def _cut_back(self, path: Path, position: Any) -> bool:
        length = position["length"]
        if not length and os.path.realpath(path) != position["name"]:
            return not _size(path)  # nothing shows that its rows are ours
        if not path.exists():
            return not length
        with path.open("r+b") as file:
            if same := _size(path) >= length and _tail(file, length) == position["tail"]:
                file.truncate(length)
        return bool(same)

    def position(self) -> Any:
        file = self._opened()
        stat = os.fstat(file.fileno())
        return {
            "name": os.path.realpath(self._path),
            "inode": stat.st_ino,
            "length": stat.st_size,
            "tail": _tail(file, stat.st_size),
            "columns": self._columns,
        }

    def _opened(self) -> BinaryIO:
        if self._file:
            with suppress(FileNotFoundError):
                if os.path.samestat(self._path.stat(), os.fstat(self._file.fileno())):
                    return self._file
            self.flush()
            self._file.close()
        self._file = self._path.open("a+b")
        self._writer = self._new_writer(self._file)
        return self._file

    def write(self, rows: pl.DataFrame, origin: Batch | None = None) -> None:
        file = self._opened()
        csv = self._writer if isinstance(self._writer, CsvWriter) else None
        if not self._checked and os.fstat(file.fileno()).st_size:
            self._join(file, csv.header(rows) if csv else b"{")
        self._checked = True
        if csv:
            csv.headed, csv.names = os.fstat(file.fileno()).st_size > 0, self._columns
        self._writer.write(rows)
        self._columns = csv.names if csv else None
        file.flush()

    def _join(self, file: BinaryIO, beginning: bytes) -> None:
        """Go on after the whole lines of a file that no snapshot knows, if they are of our kind."""
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if not beginning.startswith(content[: len(beginning)]):
                raise SourceError(f"{self._path} has other columns; write to another file")
            length = content.rfind(b"\n") + 1
        file.truncate(length)

    def flush(self) -> None:
        if self._file:
            os.fsync(self._file.fileno())

    def close(self, *, failed: bool = False) -> None:
        if self._file:
            self._file.close()


class SpoolingSink(Sink):
    """Parquet or .npy, which are whole only once they are finished.

    New rows gather in a hidden spool beside the file. On closing, the file is written anew from
    its first `_kept` rows and the spool. Doing that twice does no harm, so neither does a kill.
    """

    def __init__(self, path: Path, output_format: str, *, complete: bool) -> None:
        self._path, self._format, self._complete = path, output_format, complete
        self._writer = NpyWriter if output_format == "npy" else ParquetWriter
        self._name = f".{path.name}.{os.urandom(4).hex()}.spool"
        self._spool: BinaryIO | None = None
        self._rows = self._length = 0
        self._kept = self._height()

    def _height(self) -> int:
        try:
            return self._writer.height(str(self._path)) if _size(self._path) else 0
        except (ValueError, pl.exceptions.PolarsError):
            raise SourceError(f"{self._path} is not {self._format}; write elsewhere") from None

    def holds_rows(self) -> bool:
        return self._kept > 0

    def seek(self, position: Any) -> None:
        if "spool" not in position:  # the output was of another format
            _note_lost_rows(self._path, position, complete=self._complete)
            return
        height, self._kept = self._kept, position["kept"]
        if 0 < position["length"] <= _size(self._path.with_name(position["spool"])):
            self._name, self._length = position["spool"], position["length"]
            self._rows = position["rows"]
        else:  # they have gone into the file since
            self._kept += position["rows"]
        if height < self._kept or (height and position["name"] != self._path.name):
            _note_lost_rows(self._path, position, complete=self._complete)
            self._kept = height

    def position(self) -> Any:
        counts = {"kept": self._kept, "rows": self._rows, "length": self._length}
        return {"name": self._path.name, "spool": self._name, **counts}

    def _opened(self) -> BinaryIO:
        if self._spool is None:
            for path in self._path.parent.glob(f".{glob.escape(self._path.name)}.????????.*"):
                if path.suffix in (".spool", PARTIAL) and path.name != self._name:
                    path.unlink()
            self._spool = self._path.with_name(self._name).open("a+b")
            self._spool.truncate(self._length)
        return self._spool

    def write(self, rows: pl.DataFrame, origin: Batch | None = None) -> None:
        piece = rows.write_ipc_stream(None).getbuffer()
        self._opened().writelines([len(piece).to_bytes(8), piece])
        self._rows, self._length = self._rows + len(rows), self._length + 8 + len(piece)

    def flush(self) -> None:
        if self._spool:
            self._spool.flush()
            os.fsync(self._spool.fileno())

    def close(self, *, failed: bool = False) -> None:
        if not failed:
            if self._length or not self._kept or self._kept != self._height():
                with WholeFileSink(self._path, self._writer) as whole:
                    for rows in self._all_rows():
                        whole.write(rows)
            with closing(self._opened()):
                self._path.with_name(self._name).unlink()
        elif self._spool:
            self._spool.close()

    def _all_rows(self) -> Iterator[pl.DataFrame]:
        if self._kept:
            yield from self._writer.read_back(str(self._path), self._kept)
        (spool := self._opened()).seek(0)
        while size := int.from_bytes(spool.read(8)):
            yield pl.read_ipc_stream(spool.read(size))
