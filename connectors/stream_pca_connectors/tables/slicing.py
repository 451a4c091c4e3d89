"""Anything with a shape that slices, read a bounded number of rows at a time."""

from __future__ import annotations

import math
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

SLICE = 8 << 20
"""Bytes of rows given at a time, unless a single row has more."""
BAND = 128 << 20
"""The most bytes read at once so that each stored chunk is unpacked only once."""


@dataclass(frozen=True)
class Compressed:
    """A sparse matrix as the three arrays of SciPy's "csr" or "csc", which need only slice."""

    data: Any
    indices: Any
    indptr: Any
    shape: tuple[int, int]
    format: str = "csr"

    @property
    def dtype(self) -> Any:
        return self.data.dtype


def slices(
    array: Any, start: int = 0, stop: int | None = None, *, transpose: bool = False
) -> Iterator[Any]:
    """Rows `start` to `stop` as NumPy or CSR arrays of (rows, width), in the stored type.

    The first axis counts the rows, and the others are flattened; records stay one axis.
    `transpose` reverses the axes first. A sparse matrix that is unsound raises `ValueError`.

    >>> [*slices(np.arange(12).reshape(3, 2, 2), 1)]
    [array([[ 4,  5,  6,  7],
           [ 8,  9, 10, 11]])]
    """
    height = array.shape[-1 if transpose else 0]
    stop = height if stop is None else min(stop, height)
    if start >= stop:
        return iter(())
    if hasattr(array, "tocsr") and array.format not in ("csr", "csc"):
        array = array.tocsr()
    if getattr(array, "format", None) not in ("csr", "csc"):
        return _dense(array, start, stop, transpose)
    names = ("data", "indices", "indptr")
    group = getattr(array, "group", None)  # of a backed AnnData, which slices only one way
    data, indices, indptr = (getattr(array, n) if group is None else group[n] for n in names)
    shape = array.shape[::-1] if transpose else array.shape
    if (array.format == "csr") != transpose:
        return _by_row(Compressed(data, indices, indptr, shape), start, stop)
    columns = Compressed(data, indices, indptr, shape[::-1])
    step = BAND // 16  # each row of a band takes a pointer or two
    bands = (_by_column(columns, at, min(at + step, stop)) for at in range(start, stop, step))
    return chain.from_iterable(bands)


def _chunk_height(array: Any, axis: int) -> int:
    chunks = getattr(array, "chunks", None)
    if not chunks and (stored := getattr(array, "encoding", {}).get("preferred_chunks")):
        chunks = [stored.get(name, 1) for name in array.dims]  # xarray, without Dask
    return int(np.max(chunks[axis])) if chunks else 1  # Dask lists the size of each


def _dense(array: Any, start: int, stop: int, transpose: bool) -> Iterator[NDArray[Any]]:
    axis = -1 if transpose else 0
    width = math.prod(array.shape) // array.shape[axis]
    row_bytes = max(1, width * getattr(getattr(array, "dtype", None), "itemsize", 8))
    step, chunk = max(1, SLICE // row_bytes), _chunk_height(array, axis)
    if chunk <= step:
        band = step = step - step % chunk
    else:
        band = -(-chunk // -(-chunk * row_bytes // BAND))
    for first, last in pairwise([start, *range(start - start % band + band, stop, band), stop]):
        if transpose:
            others = [slice(None)] * (len(array.shape) - 1)
            rows = np.asanyarray(array[*others, first:last]).T
        else:
            rows = np.asanyarray(array[first:last])
        for at in range(0, last - first, step):
            piece = rows[at : at + step]
            if at and at + step >= len(rows):  # or its holder would keep this band beside the next
                piece = piece.copy("K")
            if hasattr(piece, "mask"):
                piece = np.where(piece.mask, np.nan, piece.data)
            yield np.asarray(piece).reshape(-1 if piece.dtype.names else (len(piece), width))
        del rows


def _by_row(matrix: Compressed, start: int, stop: int, size: int = 0) -> Iterator[Any]:
    from scipy.sparse import csr_array

    most = max(1, (size or SLICE) // 8)
    while start < stop:
        ends = np.asarray(matrix.indptr[start : min(stop, start + most) + 1], np.int64)
        if len(ends) < 2 or ends[0] < 0 or (np.diff(ends) < 0).any():
            raise ValueError("the index pointers of its sparse matrix are out of order")
        start += len(ends) - 1
        while len(ends) > 1:
            count = max(1, int(np.searchsorted(ends, ends[0] + most, "right")) - 1)
            span = slice(int(ends[0]), int(ends[count]))
            data, indices = np.asarray(matrix.data[span]), np.asarray(matrix.indices[span])
            if len(indices) and not 0 <= indices.min() <= indices.max() < matrix.shape[1]:
                raise ValueError("its sparse matrix has an entry outside its shape")
            if data.dtype == np.float16 or not data.dtype.isnative:  # SciPy has neither
                data = data.astype(np.promote_types(data.dtype, np.float32))
            pointers = (ends[: count + 1] - ends[0]).astype(np.int32)
            yield csr_array((data, indices, pointers), shape=(count, matrix.shape[1]))
            ends = ends[count:]


def _by_column(columns: Compressed, start: int, stop: int) -> Iterator[Any]:
    """Every row has entries all over the store. So it is read once, a slab of columns at a time,
    and each slab is laid out by row in a temporary file."""
    from scipy.sparse import hstack

    with tempfile.TemporaryFile() as file:
        slabs, sizes = [], np.zeros(stop - start + 1, np.int64)
        for slab in _by_row(columns, 0, columns.shape[0], BAND // 4):
            rows = (slab if stop - start == slab.shape[1] else slab[:, start:stop]).T.tocsr()
            sizes += rows.indptr
            data, indices, indptr = (
                StoredArray.appended(file, a) for a in (rows.data, rows.indices, rows.indptr)
            )
            slabs.append(Compressed(data, indices, indptr, rows.shape))
            del slab, rows
        first, most = 0, max(1, SLICE // 8)
        while first < stop - start:
            last = max(first + 1, int(np.searchsorted(sizes, sizes[first] + most, "right")) - 1)
            last = min(last, first + most)
            yield hstack([next(_by_row(each, first, last)) for each in slabs], format="csr")
            first = last


def regrouped(stripes: Iterable[Iterable[NDArray[Any]]], size: int = 0) -> Iterator[NDArray[Any]]:
    """The bytes of each tuple of `zip(*stripes)`, end to end, with one stripe open at a time.

    They wait in a temporary file, but for the first few if their greatest `size` is known.
    """
    held = [np.empty(size, np.uint8) for _ in range(size and BAND // size)]
    ends, spans = Counter[int](), defaultdict[int, list[tuple[int, int, int]]](list)
    with tempfile.TemporaryFile() as file:
        for place, part in chain.from_iterable(map(enumerate, stripes)):
            start, ends[place] = ends[place], ends[place] + part.nbytes
            if place < len(held):
                held[place][start : ends[place]] = part.ravel().view(np.uint8)
            else:
                spans[place].append((file.tell(), start, ends[place]))
                file.write(part.ravel().data)
        for place, end in ends.items():
            block = held.pop(0)[:end] if held else np.empty(end, np.uint8)
            for offset, start, stop in spans[place]:
                file.seek(offset)
                file.readinto(block[start:stop].data)
            yield block


@dataclass(frozen=True)
class StoredArray:
    """An array that lies in a file in C order. Mapping it would keep its pages in memory.

    It slices along its first axis or its last.
    """

    file: IO[bytes]
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def appended(cls, file: IO[bytes], array: NDArray[Any]) -> StoredArray:
        start = file.seek(0, 2)
        file.write(np.ascontiguousarray(array).data)
        return cls(file, start, array.shape, array.dtype)

    def __getitem__(self, key: slice | tuple[slice, ...]) -> NDArray[Any]:
        axis, span = (len(key) - 1, key[-1]) if isinstance(key, tuple) else (0, key)
        outer, length, inner = self.shape[:axis], self.shape[axis], self.shape[axis + 1 :]
        first, last, _ = span.indices(length)
        size = math.prod(inner) * self.dtype.itemsize
        runs = np.empty((math.prod(outer), (last - first) * size), np.uint8)
        for index, run in enumerate(runs if last - first < length else [runs.ravel()]):
            self.file.seek(self.start + (index * length + first) * size)
            if self.file.readinto(run.data) < len(run):  # type: ignore[attr-defined]
                raise EOFError("the file is cut short")
        return runs.view(self.dtype).reshape(*outer, last - first, *inner)
