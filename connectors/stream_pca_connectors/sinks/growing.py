"""Files that gain rows from run to run, and that a resumed run cuts back to its snapshot."""

from __future__ import annotations

import glob
import logging
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import cramjam
import numpy as np
import polars as pl

from stream_pca_connectors.atomic import PARTIAL, atomic_write
from stream_pca_connectors.files.io.location import Location
from stream_pca_connectors.files.io.rotation import Folders, unpacked
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.limits import BLOCK
from stream_pca_connectors.protocol import Batch, Sink, SourceError
from stream_pca_connectors.sinks.binary import NpyWriter, ParquetWriter
from stream_pca_connectors.sinks.targets import WRITERS, WholeFileSink
from stream_pca_connectors.sinks.text import CsvWriter

log = logging.getLogger(__name__)

_TAIL = 4096


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


class _GrowingSink(Sink):
    """If it is to be `complete`, it does not go on without the rows that a snapshot counts on.

    A run that adds to the rows of others notes where it began, in a hidden file beside the output.
    So no run cuts back rows that are not its own.
    """

    def __init__(self, path: Path, *, complete: bool) -> None:
        self._path, self._complete = path, complete
        self._notes = path.with_name(f".{path.name}.appended")
        self._own = False
        """Whether the file is known to end with this run's rows."""

    def _beginnings(self) -> list[int]:
        return [*map(int, self._notes.read_text().split())] if self._notes.exists() else []

    def _begin_at(self, end: int | None) -> None:
        """`end` is None for a new file, which no other run can have a position in."""
        if end is not None and not self._own:
            with self._notes.open("a") as notes:
                print(end, file=notes)
        self._own = True

    def _ends_with_ours(self, position: Any, end: int) -> bool:
        """Whether all that came after our `end` is ours too, or else none of it."""
        later = self._beginnings()[position["appended"] :]
        if later and later[0] != end:
            raise SourceError(
                f"another run has added to {self._path} after rows that this one must take back; "
                "leave an empty file in its place, or write to another"
            )
        self._own = not later
        return self._own

    def _note_lost_rows(self, had_rows: bool) -> None:
        """Hear that the rows of earlier runs are not in the file. An empty one says it is meant."""
        path = self._path
        if self._complete and (_size(path) or (had_rows and not path.exists())):
            raise SourceError(
                f"{path} does not hold the rows that were written to it. Put that file back; or, "
                "to go on with only the later rows, leave an empty file in its place"
            )
        if had_rows:
            log.warning(
                "%s does not hold the rows of earlier runs, and gets only the later ones: all "
                "that came after the snapshot",
                path,
            )


def _tail(file: BinaryIO, length: int) -> int:
    file.seek(start := max(0, length - _TAIL))
    return zlib.crc32(file.read(length - start))


def _holds(path: Path, position: Any) -> bool:
    """Whether a text file begins with what had been written at that position."""
    if not path.is_file() or _size(path) < position["length"]:
        return False
    with path.open("rb") as file:
        if not position["length"]:
            return bool(os.fstat(file.fileno()).st_ino == position["inode"])
        return bool(_tail(file, position["length"]) == position["tail"])


def _cut_rotated(path: Path, position: Any) -> None:
    """Cut back what a text file has been renamed, copied or compressed to, there or just below."""
    folders, name, length = Folders(), str(path), position["length"]
    rotated = {n for n in folders.alike(name) if unpacked(n) == name}
    for place in [path.parent, *map(Path, folders.within(str(path.parent)))]:
        rotated |= {*filter(None, [folders.renamed(str(place / path.name), position["inode"])])}
        if place == path.parent or not (place / path.name).exists():  # or it is another run's
            rotated |= {*folders.rotated(name, str(place))}
    for other in map(Location, rotated):
        with other.explained(), Stream(other) as stream, suppress(EOFError):
            stream.advance(start := max(0, length - _TAIL))
            if zlib.crc32(stream.read(length - start)) != position["tail"] or not stream.peek(1):
                continue
            log.info("taking the rows that came after the snapshot out of %s", other.label)
            if not stream.packed:
                os.truncate(other.address, length)
                continue
            packer = getattr(cramjam, stream.packed).Compressor()
            with stream.again(0) as rows, atomic_write(other.address) as file:
                for start in range(0, length, BLOCK):
                    packer.compress(rows.read(min(BLOCK, length - start)))
                    file.write(packer.flush())
                file.write(packer.finish())


class AppendingSink(_GrowingSink):
    """A text file. When log rotation takes it away, a new one is begun under its name."""

    def __init__(self, path: Path, output_format: str, *, complete: bool) -> None:
        super().__init__(path, complete=complete)
        self._new_writer = WRITERS[output_format]
        self._file: BinaryIO | None = None
        self._columns: list[str] | None = None
        self._checked = self._rotated = False
        self._inherited = False
        """Whether a snapshot with no position wrote it, perhaps with fewer of the columns."""
        self._length = 0

    def name(self) -> str:
        return "a text file"

    def holds_rows(self) -> bool:
        return _size(self._path) > 0

    def seek(self, position: Any) -> None:
        path = self._path
        if position is None:  # a kill may have left half a line
            self._inherited = True
            if _size(path):
                with path.open("r+b") as file:
                    start = file.seek(max(0, _size(path) - (1 << 25)))
                    file.truncate(start + file.read().rfind(b"\n") + 1)
        elif _holds(path, position):
            if self._ends_with_ours(position, position["length"]):
                os.truncate(path, position["length"])
                self._columns, self._checked = position["columns"], True
        else:
            self._note_lost_rows(bool(position["length"]))
            if position["length"] and not self._beginnings()[position["appended"] :]:
                _cut_rotated(path.absolute(), position)

    def position(self) -> Any:
        file = self._opened()
        status, self._rotated = os.fstat(file.fileno()), False
        return {
            "inode": status.st_ino,
            "length": status.st_size,
            "tail": _tail(file, status.st_size),
            "columns": self._columns,
            "appended": len(self._beginnings()),
        }

    def has_moved(self) -> bool:
        self._opened()
        return self._rotated

    def _opened(self) -> BinaryIO:
        if self._file:
            with suppress(FileNotFoundError):
                status = self._path.stat()
                same = os.path.samestat(status, os.fstat(self._file.fileno()))
                if same and status.st_size >= self._length:
                    return self._file
            self.flush()
            self._file.close()
            self._rotated = True
        existed = self._path.exists()
        self._file = file = self._path.open("a+b")
        self._writer, self._length = self._new_writer(file), _size(self._path)
        file.seek(max(0, self._length - 1))
        if not self._own and file.read() not in (b"", b"\n"):
            raise SourceError(f"the last line of {self._path} has no end; end it or remove it")
        self._begin_at(self._length if existed else None)
        return file

    def write(self, rows: pl.DataFrame, origin: Batch | None = None) -> None:
        file = self._opened()
        csv = self._writer if isinstance(self._writer, CsvWriter) else None
        if self._length and not self._checked:
            self._check_beginning(file, csv, rows)
        if csv:
            csv.headed, csv.names = self._length > 0, self._columns
        self._writer.write(rows)
        file.flush()
        self._rotated |= not self._length  # only by its rows is it known under another name
        self._columns, self._checked = csv.names if csv else None, True
        self._length = os.fstat(file.fileno()).st_size

    def _check_beginning(self, file: BinaryIO, csv: CsvWriter | None, rows: pl.DataFrame) -> None:
        ours = csv.header(rows) if csv else b"{"
        file.seek(0)
        if (theirs := file.readline(len(ours))) == ours:
            return
        if not (csv and self._inherited and (kept := csv.columns_of(theirs, rows))):
            raise SourceError(f"{self._path} has other columns; write to another file")
        self._columns = kept

    def flush(self) -> None:
        if self._file:
            os.fsync(self._file.fileno())

    def close(self, *, failed: bool = False) -> None:
        if self._file:
            self._file.close()


def _checksums(rows: pl.DataFrame) -> list[int]:
    """Of each float in the last row."""
    cells = rows.tail(1).select(pl.selectors.float() | pl.selectors.array(pl.selectors.float()))
    floats = (np.array(cell, float).ravel() for row in cells.rows() for cell in row)
    return [zlib.crc32(repr(number).encode()) for part in floats for number in part.tolist()]


class SpoolingSink(_GrowingSink):
    """Parquet or .npy, which are whole only once they are finished.

    New rows gather in a hidden spool beside the file. On closing, the file is written anew from
    its first `_kept` rows and the spool. Doing that twice does no harm, so neither does a kill.
    """

    def __init__(self, path: Path, output_format: str, *, complete: bool) -> None:
        super().__init__(path, complete=complete)
        self._writer = NpyWriter if output_format == "npy" else ParquetWriter
        self._name = f".{path.name}.{os.urandom(4).hex()}.spool"
        self._spool: BinaryIO | None = None
        self._rows = self._length = 0
        self._sign: list[int] = []
        """A checksum from the spool's last row, by which the file is known once it has them."""
        try:
            self._kept = self._height = self._writer.height(str(path)) if _size(path) else 0
        except (ValueError, pl.exceptions.PolarsError):
            raise SourceError(f"{path} is not {output_format}; write to another file") from None

    def name(self) -> str:
        return "a binary file"

    def holds_rows(self) -> bool:
        return self._height > 0

    def _ending_at(self, height: int) -> list[int]:
        rows = self._writer.read_back(str(self._path), height - 1, height) if height else ()
        return [checksum for row in rows for checksum in _checksums(row)]

    def seek(self, position: Any) -> None:
        if position is None:
            return
        end, sign = position["kept"], position["kept_sign"]
        if 0 < position["length"] <= _size(self._path.with_name(position["spool"])):
            self._name, self._length = position["spool"], position["length"]
            self._rows, self._sign = position["rows"], position["sign"]
        elif position["rows"]:  # they have gone into the file since
            end, sign = end + position["rows"], position["sign"]
        if not end:  # any rows in the file are the spool's, or else another run's
            rows = self._rows
            if 0 < rows <= self._height and {*self._sign} <= {*self._ending_at(rows)}:
                self._kept = 0
            else:
                self._note_lost_rows(had_rows=False)
        elif self._height < end or not {*sign} <= {*self._ending_at(end)}:
            self._note_lost_rows(had_rows=True)
        elif self._ends_with_ours(position, end):
            self._kept = end

    def position(self) -> Any:
        self._begin_at(self._kept or None)
        return {
            "spool": self._name,
            "length": self._length,
            "rows": self._rows,
            "sign": self._sign,
            "kept": self._kept,
            "kept_sign": self._ending_at(self._kept)[-1:],
            "appended": len(self._beginnings()),
        }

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
        self._sign = _checksums(rows)[-1:] if len(rows) else self._sign

    def flush(self) -> None:
        if self._spool:
            self._spool.flush()
            os.fsync(self._spool.fileno())

    def close(self, *, failed: bool = False) -> None:
        if failed:
            if self._spool:
                self._spool.close()
            return
        self._begin_at(self._kept or None)
        with self._opened() as spool:
            if self._length or not self._kept or self._kept != self._height:
                with WholeFileSink(self._path, self._writer) as whole:
                    for rows in self._all_rows(spool):
                        whole.write(rows)
        self._path.with_name(self._name).unlink()

    def _all_rows(self, spool: BinaryIO) -> Iterator[pl.DataFrame]:
        if self._kept:
            yield from self._writer.read_back(str(self._path), 0, self._kept)
        spool.seek(0)
        while size := int.from_bytes(spool.read(8)):
            yield pl.read_ipc_stream(spool.read(size))
