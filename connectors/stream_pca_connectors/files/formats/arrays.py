"""Binary matrices: NumPy's .npy, and the .fvecs of nearest-neighbour benchmarks."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.formats.sliced import check_two_axes, holds_numbers
from stream_pca_connectors.files.io.fingerprint import HEAD
from stream_pca_connectors.files.reader import RowReader, State, even_parts
from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.tables.columns import MAX_COLUMNS, check_width
from stream_pca_connectors.tables.slicing import StoredArray, slices


class _FixedRows(RowReader):
    """Rows of `_row_bytes` each, from offset `_start` on."""

    _start = 0
    _row_bytes: int

    def _wanted(self) -> int:
        stop = self.state.get("stop", self.height)
        most = max(1, limits.BLOCK // self._row_bytes)
        return most if stop is None else int(min(most, stop - self.state["row"]))

    def is_over(self) -> bool:
        return self.stream.ended or not self._wanted()

    def _next_rows(self) -> bytes:
        """The bytes of whole rows."""
        self.stream.advance_to(self._start + self.state["row"] * self._row_bytes)
        wanted = self._wanted() * self._row_bytes
        data = self.stream.peek(wanted)
        rows, rest = divmod(len(data), self._row_bytes)
        if len(data) < wanted and self.stream.ended and (rest or self.height is not None):
            raise SourceError(f"{self.where(self.state['row'] + rows)}: the file is cut short here")
        return data[: len(data) - rest]

    def parts(self) -> list[State]:
        if not self.stream.plain:
            return [{}]
        fitting = self.stream.signature().size // self._row_bytes
        return even_parts(min(fitting, self.height or fitting), self._row_bytes)


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether it is in Fortran's order, and the type."""
    old = npy.read_magic(file) == (1, 0)
    read = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
    try:
        return read(file, max_header_size=HEAD)
    except (ValueError, SyntaxError, TokenError):  # NumPy parses it as Python
        raise ValueError("the header of its array is damaged") from None


class NpyReader(_FixedRows):
    """The first axis counts the rows; the others are flattened."""

    TRANSPOSES = True

    def begin(self) -> None:
        head = self.stream.peek(HEAD)
        complete = len(head) > 127 and b"\n" in head[12:]
        header = io.BytesIO(head if complete else self.stream.wait_for(HEAD))
        self._shape, by_column, self._dtype = npy_header(header)
        if self.options.transpose:
            check_two_axes(self.label, self._shape)
            self._shape, by_column = self._shape[::-1], not by_column
        if not holds_numbers(self._shape, self._dtype) or self._dtype.hasobject:
            raise SourceError(
                f"{self.label}: it holds {self._dtype} in the shape {self._shape}, "
                "not rows of real numbers"
            )
        self._start, self.height = header.tell(), self._shape[0]
        self._width = math.prod(self._shape[1:])
        check_width(self.label, self._width)
        self._row_bytes = self._width * self._dtype.itemsize
        self._turned: Iterator[NDArray[Any]] | None = None
        if by_column and self._width > 1:
            file = self.stream.random_access(local=True)
            if file.seek(0, io.SEEK_END) < self._start + self.height * self._row_bytes:
                raise SourceError(f"{self.label}: the file is cut short")
            stored = StoredArray(file, self._start, self._shape[::-1], self._dtype)
            self._turned = slices(stored, self.state["row"], self.state.get("stop"), transpose=True)

    def read(self, final: bool) -> Batch | None:
        if self._turned:
            values = next(self._turned, np.empty(0))
        else:
            values = np.frombuffer(self._next_rows(), self._dtype).reshape(-1, self._width)
        if not len(values):
            return None
        if self._dtype.names:
            return self.records(values[:, 0], None if self.stream.pipe else self._later())
        return self.matrix(values)

    def _later(self) -> Iterator[NDArray[Any]]:
        with self.stream.again(self.stream.offset) as stream:
            while data := stream.read(max(1, limits.BLOCK // self._row_bytes) * self._row_bytes):
                yield np.frombuffer(data, self._dtype, len(data) // self._row_bytes)


class FvecsReader(_FixedRows):
    """Each row is its length, as an int32, and that many float32 values."""

    def begin(self) -> None:
        self._width = int.from_bytes(self.stream.wait_for(4), "little", signed=True)
        if not 0 < self._width <= MAX_COLUMNS:
            raise SourceError(
                f"{self.label}: it is not .fvecs: its first row claims {self._width:,} values"
            )
        self._row_bytes = 4 * (self._width + 1)

    def read(self, final: bool) -> Batch | None:
        rows = np.frombuffer(self._next_rows(), "<f4").reshape(-1, self._width + 1)
        lengths = rows[:, 0].view("<i4")
        if len(odd := np.flatnonzero(lengths != self._width)):
            raise SourceError(
                f"{self.where(self.state['row'] + odd[0])}: {lengths[odd[0]]:,} values "
                f"where the first row has {self._width:,}"
            )
        return self.matrix(rows[:, 1:]) if len(rows) else None
