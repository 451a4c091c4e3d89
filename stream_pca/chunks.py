"""Rows less an origin, a cache-sized chunk at a time, so that no input is ever copied whole."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.arrays import Rows, beside, on_device

CACHE_BYTES = 1 << 17
_DEVICE_CELLS = 1 << 26


def centred_chunks(
    rows: Rows, origin: NDArray[Any], dtype: Any, least: int = 1
) -> Iterator[tuple[slice, Rows]]:
    """(which rows, those rows - origin) in `dtype`, at least `least` rows at a time.

    The caller may overwrite each chunk, and the next one does.
    """
    n_rows, width = rows.shape
    origin = beside(rows, origin, dtype)
    device = on_device(rows)
    cached = _DEVICE_CELLS // width if device else CACHE_BYTES // (width * dtype.itemsize)
    step = max(least, cached)
    parts = [slice(start, min(start + step, n_rows)) for start in range(0, n_rows or 1, step)]
    if device or len(parts) == 1:
        for part in parts:
            yield part, rows[part, :] - origin
        return
    by_column = abs(rows.strides[0]) < abs(rows.strides[1])
    scratch = np.empty((step, width), dtype, order="F" if by_column else "C")
    # Broadcasting restarts NumPy's inner loop at each short row; equal shapes run as one loop.
    tile = origin[None, :]
    if not by_column and step == cached:
        tile = np.repeat(tile, step, axis=0)
    for part in parts:
        size = part.stop - part.start
        yield part, np.subtract(rows[part], tile[:size], out=scratch[:size])
