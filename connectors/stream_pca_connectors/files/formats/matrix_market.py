"""MatrixMarket files, alone or in a 10x folder. Entries may come in any order."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.io import mminfo, mmread

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.formats.sliced import GENES, SlicedReader, Table, tenx_tables
from stream_pca_connectors.files.io.location import Location
from stream_pca_connectors.files.io.stores import tenx_companions
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.reader import (
    BOM,
    count,
    line_blocks,
    too_long,
    whole_lines,
    with_line_feeds,
)
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.tables.slicing import Compressed, StoredArray
from stream_pca_connectors.wording import quoted

_HEADER = re.compile(rb"(?:[ \t\r]*(?:%.*)?\n)*+.*\n")
_BLANK = re.compile(rb"\n[ \t\r]*(?=\n)")
_WORDS = re.compile(rb"(?i)(?<!\S)[-+]?(nan|inf|infinity)(?!\S)")
_NUMERALS = b"0123456789+-.eE \t\r\n"


class MatrixMarketReader(SlicedReader):
    seeks = False

    def tables(self) -> Mapping[str, Table]:
        matrix = self._matrix()
        genes, barcodes = map(_first_table, tenx_companions(self.stream.location.address))
        if not (genes and barcodes):
            return {"matrix": Table(matrix)}
        self.usual = GENES
        names = [row[:2][-1] for row in genes]  # an id, a symbol and, since version 3, a kind
        kinds = [row[2] for row in genes] if min(map(len, genes)) > 2 else None
        return tenx_tables(matrix, names, kinds, np.array([row[0] for row in barcodes], object))

    def _matrix(self) -> Any:
        head = with_line_feeds(self.stream.wait_for(limits.MAX_LINE // 32))
        if not (found := _HEADER.match(head + b"\n", len(BOM) * head.startswith(BOM))):
            raise too_long(self.label)
        self.stream.advance(min(len(head), found.end()))
        header, self._line = found[0], found[0].count(b"\n")
        rows, width, entries, layout, field, symmetry = mminfo(io.BytesIO(header))
        if field == "complex":
            raise SourceError(f"{self.label}: it holds complex numbers")
        # SciPy allocates what the header declares, and crashes on some shapes.
        misfit = SourceError(
            f"{self.label}: it does not hold the {symmetry} {rows:,} x {width:,} matrix of "
            f"{entries:,} entries that it declares"
        )
        if max(rows, width) > limits.MAX_SPARSE_COLUMNS:
            raise SourceError(
                f"{self.label}: it is past the limit of {limits.MAX_SPARSE_COLUMNS:,}"
            )
        if min(rows, width) < 1 or (symmetry != "general" and rows != width):
            raise misfit
        if layout == "array":
            text = header.replace(b" integer ", b" real ", 1) + b"".join(self._blocks(whole=True))
            if entries > len(text):
                raise misfit
            return mmread(io.BytesIO(text))
        field = field if field == "pattern" else "real"
        banner = f"%%MatrixMarket matrix coordinate {field} {symmetry}\n{rows} {width} "
        store = _Entries(self.stream, (rows, width))
        for block in self._blocks(whole=False):
            entries -= (lines := count(block, b"\n") - len(_BLANK.findall(b"\n" + block)))
            try:
                store.add(mmread(io.BytesIO(f"{banner}{lines}\n".encode() + block)))
            except (ValueError, OverflowError) as error:
                line, _, why = str(error).removeprefix("Line ").partition(": ")
                if not line.isdecimal():
                    raise
                raise SourceError(
                    f"{self.label}, line {self._line + int(line) - 2}: {why}"
                ) from None
        if entries:
            raise misfit
        return store.matrix()

    def _blocks(self, whole: bool) -> Iterator[bytes]:
        stream = self.stream
        while data := with_line_feeds(stream.wait_for(limits.BLOCK)):
            if not (end := len(data) if stream.ended else whole_lines(data)):
                raise too_long(f"{self.label}, line {self._line + 1}")
            block = data[:end] if data[end - 1] == 10 else data + b"\n"
            # SciPy stops at a stray character without a word, and so would read 1,5 as 1.
            odd = _WORDS.sub(b"", block) if block.translate(None, _NUMERALS) else b""
            if stray := odd.translate(None, _NUMERALS)[:1]:
                line = self._line + odd.count(b"\n", 0, odd.index(stray)) + 1
                shown = quoted(stray.decode(errors="replace"))
                raise SourceError(f"{self.label}, line {line}: {shown} has no place in a number")
            if whole:
                _check_whole(self.label, stream.offset)
            yield block
            stream.advance(end)
            self._line += count(block, b"\n")


@dataclass(frozen=True)
class _Pointers:
    """An `indptr` that takes no room for empty rows, of which a header may declare any number."""

    places: NDArray[Any]
    """The row of each run of entries."""
    starts: NDArray[Any]
    """Where each run begins, and the last ends."""

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        wanted = np.arange(rows.start, rows.stop, dtype=self.places.dtype)
        return self.starts[self.places.searchsorted(wanted)]


class _Entries:
    """Entries in temporary files. Those that came by row or by column are sliced from there."""

    def __init__(self, stream: Stream, shape: tuple[int, int]) -> None:
        self._label, self._shape, self._size = stream.label, shape, 0
        self._files = [stream.scratch() for _ in range(3)]
        none = np.empty(0, np.int32)
        self._runs = {axis: [(none, none)] for axis in (0, 1)}
        """For each axis that is in order so far, the `places` and `starts` of each block."""
        self._last = [0, 0]

    def add(self, entries: Any) -> None:
        places = [axis.astype(np.int32, copy=False) for axis in (entries.row, entries.col)]
        for file, vector in zip(self._files, [*places, entries.data], strict=True):
            file.write(vector.data)
        for axis in [*self._runs] if entries.nnz else ():
            at = places[axis]
            if at[0] < self._last[axis] or (at[1:] < at[:-1]).any():
                del self._runs[axis]
            else:
                starts = np.append(0, np.flatnonzero(at[1:] != at[:-1]) + 1)
                self._runs[axis].append((at[starts], self._size + starts))
                self._last[axis] = at[-1]
        self._size += entries.nnz
        if not self._runs:
            _check_whole(self._label, 16 * self._size)

    def matrix(self) -> Any:
        *places, data = (
            StoredArray(file, 0, (self._size,), np.dtype(dtype))
            for file, dtype in zip(self._files, ("i4", "i4", "f8"), strict=True)
        )
        for axis, runs in self._runs.items():
            rows, starts = map(np.concatenate, zip(*runs, strict=True))
            pointers = _Pointers(rows, np.append(starts, self._size))
            return Compressed(data, places[1 - axis], pointers, self._shape, ("csr", "csc")[axis])
        return sparse.csr_array((data[:], (places[0][:], places[1][:])), self._shape)


def _check_whole(label: str, size: int) -> None:
    if size > limits.MAX_WHOLE:
        raise SourceError(
            f"{label}: it is past the limit of {limits.MAX_WHOLE >> 30} GiB for MatrixMarket "
            "that is dense, or not in the order of its rows or columns"
        )


def _first_table(addresses: list[str]) -> list[list[str]]:
    """The cells of the first of these files that is there."""
    for location in map(Location, addresses):
        if not location.http and location.signature():
            text = b"".join(line_blocks(Stream(location))).decode("utf-8-sig", "replace")
            return [line.split("\t") for line in text.splitlines() if line]
    return []
