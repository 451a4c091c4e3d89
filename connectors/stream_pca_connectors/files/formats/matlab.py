"""MATLAB's .mat before version 7.3. SciPy would hold a variable whole, and crashes on damage.

The file is a run of elements, each a type, a size and data. A variable's data are elements too.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import IO, NamedTuple

import numpy as np
from isal import isal_zlib

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.formats.sliced import SlicedReader, Table, plain_tables
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.tables.slicing import Compressed, StoredArray

_TYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
_VARIABLE, _COMPRESSED, _UTF8 = 14, 15, 16
_STRUCT, _SPARSE, _NUMERIC = 2, 5, range(6, 16)
_LOGICAL, _COMPLEX = 1 << 9, 1 << 11


class _Element(NamedTuple):
    kind: int
    file: IO[bytes]
    start: int
    stop: int


class MatlabReader(SlicedReader):
    def tables(self) -> Mapping[str, Table]:
        file = self.stream.random_access(local=True)
        header = file.read(128)
        self._require(header[124:] in (b"\0\1IM", b"\1\0MI"))
        self._order = "<" if header.endswith(b"IM") else ">"
        self._copy = self.stream.scratch()
        tables: dict[str, Table] = {}
        for element in self._within(_Element(0, file, 128, file.seek(0, 2))):
            for variable in self._unpacked(element) if element.kind == _COMPRESSED else [element]:
                tables.update(self._arrays(variable))
        return plain_tables(tables)

    def _require(self, sound: object) -> None:
        if not sound:
            raise SourceError(f"{self.label}: it is cut short, damaged, or not of MATLAB 5 to 7")

    def _within(self, outer: _Element) -> Iterator[_Element]:
        file, at = outer.file, outer.start
        while at < outer.stop:
            self._require(at + 8 <= outer.stop)
            file.seek(at)
            kind, size = struct.unpack(f"{self._order}II", file.read(8))
            if kind >> 16:  # up to four bytes share their tag's eight
                yield _Element(kind & 0xFFFF, file, at + 4, at + 4 + min(4, kind >> 16))
                at += 8
            else:
                self._require(at + 8 + size <= outer.stop)
                yield _Element(kind, file, at + 8, at + 8 + size)
                at += 8 + size + (0 if kind == _COMPRESSED else -size % 8)

    def _unpacked(self, element: _Element) -> Iterator[_Element]:
        self.seeks, unpacker, start = False, isal_zlib.decompressobj(), self._copy.seek(0, 2)
        element.file.seek(element.start)
        for at in range(element.start, element.stop, step := limits.BLOCK // 128):
            self._copy.write(unpacker.decompress(element.file.read(min(step, element.stop - at))))
        self._copy.write(unpacker.flush())
        return self._within(_Element(0, self._copy, start, self._copy.tell()))

    def _vector(self, element: _Element, dtype: str | None = None) -> StoredArray:
        self._require(element.kind in _TYPES or element.kind == _UTF8)
        kind = np.dtype(self._order + (dtype or _TYPES.get(element.kind, "u1")))
        length = (element.stop - element.start) // kind.itemsize
        return StoredArray(element.file, element.start, (length,), kind)

    def _text(self, element: _Element) -> bytes:
        return self._vector(element)[:].tobytes()

    def _arrays(self, variable: _Element, path: str = "") -> Iterator[tuple[str, Table]]:
        """Those of real numbers in a variable, which may be a struct."""
        self._require(variable.kind == _VARIABLE)
        parts = self._within(variable)
        head = [*islice(parts, 3)]  # flags, shape and name, unless it is empty
        flags = int(self._vector(head[0])[:1].sum()) if len(head) == 3 else 0
        if (kind := flags & 0xFF) not in (_STRUCT, _SPARSE, *_NUMERIC) or flags & _COMPLEX:
            return
        shape = tuple(map(int, self._vector(head[1])[:]))
        path, rest = path or self._text(head[2]).decode(errors="replace"), [*islice(parts, 2)]
        if not path:  # it holds the insides of MATLAB's objects
            return
        if kind == _SPARSE:
            self._require(len(rest := [*rest, *parts]) == 3 and len(shape) == 2)
            rows, starts = map(self._vector, rest[:2])
            data = self._vector(rest[2], "u1" if flags & _LOGICAL else None)  # its tag misleads
            self._require(starts.shape[0] == shape[1] + 1)
            yield path, Table(Compressed(data, rows, starts, (shape[0], shape[1]), "csc"))
        elif kind != _STRUCT:
            self._require(len(rest) == 1 and self._vector(rest[0]).shape[0] == math.prod(shape))
            yield path, Table(replace(self._vector(rest[0]), shape=shape[::-1]), reversed_axes=True)
        elif math.prod(shape) == 1:
            self._require(len(rest) == 2)
            size, names = int(self._vector(rest[0])[:].sum()), self._text(rest[1])
            for index, field in enumerate(parts):
                name = names[index * size :][:size].partition(b"\0")[0].decode(errors="replace")
                yield from self._arrays(field, f"{path}/{name}")
