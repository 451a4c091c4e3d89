"""An array that lies uncompressed in a file. Mapping it would keep its pages in memory."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class StoredArray:
    """In C order, from the offset `start`. It slices along its first axis or its last."""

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
