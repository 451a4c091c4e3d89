"""Archives of named arrays: NumPy's .npz, and safetensors."""

from __future__ import annotations

import math
import shutil
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.formats.arrays import npy_header
from stream_pca_connectors.files.formats.sliced import SlicedReader, Table, cells, plain_tables
from stream_pca_connectors.files.io.stores import is_model
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.tables.slicing import Compressed, StoredArray
from stream_pca_connectors.wording import quoted


class _Member:
    """An array in a zip archive. It unpacks from start to end, so any other order takes a copy."""

    def __init__(self, stream: Stream, archive: zipfile.ZipFile, name: str) -> None:
        self._stream, file = stream, stream.closing.enter_context(archive.open(name))
        shape, self.by_column, self.dtype = npy_header(file)
        self.shape = shape[::-1] if self.by_column else shape
        size = 0 if self.dtype.hasobject else math.prod(shape) * self.dtype.itemsize
        if archive.getinfo(name).file_size < file.tell() + size:
            raise SourceError(f"{stream.label}: its array {quoted(name)} is cut short")
        self._array = StoredArray(file, file.tell(), self.shape, self.dtype)

    def __getitem__(self, key: slice | tuple[slice, ...]) -> NDArray[Any]:
        return (self._copy if isinstance(key, tuple) else self._array)[key]

    @cached_property
    def _copy(self) -> StoredArray:
        copy = self._stream.scratch()
        self._array.file.seek(0)
        shutil.copyfileobj(self._array.file, copy, 1 << 20)
        return replace(self._array, file=copy)


class NpzReader(SlicedReader):
    seeks = False

    def tables(self) -> Mapping[str, Table]:
        self._file = self.stream.random_access()
        archive = self.stream.closing.enter_context(zipfile.ZipFile(self._file))
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        if is_model(names) and not self.options.array:
            raise SourceError(f"{self.label}: it is a model, and holds no rows")
        members = {name[:-4]: _Member(self.stream, archive, name) for name in names}
        if members.keys() >= {"format", "shape", "data"} and not members["format"].shape:
            return {"data": Table(self._scipy(archive, members))}
        # Objects are pickled, and unpickling runs code.
        safe = {name: each for name, each in members.items() if not each.dtype.hasobject}
        return plain_tables({name: Table(each, each.by_column) for name, each in safe.items()})

    def _scipy(self, archive: zipfile.ZipFile, members: Mapping[str, _Member]) -> Any:
        with archive.open("format.npy") as file:
            (kind,) = cells(np.load(file).ravel())
        shape = members["shape"][:].tolist()
        if len(shape) != 2 or members["data"].dtype.kind not in "fiub":
            raise SourceError(f"{self.label}: it is not a matrix of real numbers")
        if kind in ("csr", "csc") and members.keys() >= {"indices", "indptr"}:
            data, indices, indptr = (members[name] for name in ("data", "indices", "indptr"))
            return Compressed(data, indices, indptr[:], (shape[0], shape[1]), kind)
        from scipy.sparse import load_npz

        if sum(item.file_size for item in archive.infolist()) > limits.MAX_WHOLE:
            raise SourceError(
                f"{self.label}: it is past the limit of {limits.MAX_WHOLE >> 30} GiB for a sparse "
                "matrix of its kind; save it as CSR"
            )
        self._file.seek(0)
        return load_npz(self._file).tocsr()


class _Tensor(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


_TENSOR_TYPES = {"BF16": "<u2", "BOOL": "?"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}"
    for kind, sizes in (("F", (2, 4, 8)), ("I", (1, 2, 4, 8)), ("U", (1, 2, 4, 8)))
    for size in sizes
}


class SafetensorsReader(SlicedReader):
    """A length, that much JSON, and the bytes. The library would hold all of a sliced tensor."""

    def tables(self) -> Mapping[str, Table]:
        file = self.stream.random_access()
        length = int.from_bytes(file.read(8), "little")
        header = msgspec.json.decode(file.read(min(length, limits.MAX_LINE)), type=dict)
        header.pop("__metadata__", None)
        tables, size = {}, file.seek(0, 2)
        for name, tensor in msgspec.convert(header, dict[str, _Tensor]).items():
            start, end = (8 + length + offset for offset in tensor.data_offsets)
            if tensor.dtype not in _TENSOR_TYPES:
                if self.options.array in (name, None) and len(tensor.shape) > 1:
                    raise SourceError(f"{self.label}: it holds {tensor.dtype}, which is not read")
                continue
            dtype = np.dtype(_TENSOR_TYPES[tensor.dtype])
            if end > size or end - start != math.prod(tensor.shape) * dtype.itemsize:
                raise SourceError(f"{self.label}: the file is cut short, or damaged")
            decode = _from_bfloat16 if tensor.dtype == "BF16" else None
            tables[name] = Table(StoredArray(file, start, tensor.shape, dtype), decode=decode)
        return plain_tables(tables)


def _from_bfloat16(bits: NDArray[np.uint16]) -> NDArray[np.float32]:
    """It is the upper half of a float32."""
    return np.left_shift(bits, 16, dtype=np.uint32).view(np.float32)
