"""Rows less an origin, a cache-sized chunk at a time, so that no input is ever copied whole."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.rows.arrays import Rows, is_sparse, on_device_of

CACHE_BYTES = 1 << 19
_DEVICE_CELLS = 1 << 26


def centred_chunks(
    rows: Rows, origin: NDArray[Any], dtype: Any, least: int = 1
) -> Iterator[tuple[slice, Rows]]:
    """(which rows, those rows - origin) in `dtype`, about `least` rows or more at a time.

    The caller may overwrite each chunk, and must not keep it.
    """
    n_rows, width = rows.shape
    origin = on_device_of(rows, origin, dtype)
    if is_sparse(rows):
        parts = _parts(n_rows, max(least, CACHE_BYTES // (width * dtype.itemsize)))
        scratch = np.empty((parts[0].stop, width), dtype)
        for part in parts:
            chunk = (
                rows[part].astype(dtype, copy=False).toarray(out=scratch[: part.stop - part.start])
            )
            yield part, np.subtract(chunk, origin, out=chunk)
        return
    if not isinstance(rows, np.ndarray):
        for part in _parts(n_rows, max(least, _DEVICE_CELLS // width)):
            yield part, rows[part, :] - origin
        return
    cached = CACHE_BYTES // (width * dtype.itemsize)
    parts = _parts(n_rows, max(least, cached))
    by_column = abs(rows.strides[0]) < abs(rows.strides[1])
    # Broadcasting restarts NumPy's inner loop at each short row; equal shapes run as one loop.
    tile = origin[None, :]
    if not by_column and n_rows >= cached > 8:
        tile = _tile(origin.tobytes(), dtype, cached)
    scratch = np.empty((parts[0].stop, width), dtype, "F" if by_column else "C")
    for part in parts:
        chunk, given = scratch[: part.stop - part.start], rows[part]
        if len(tile) == 1 or len(chunk) <= cached:
            np.subtract(given, tile[: len(chunk) or 1], out=chunk)
        else:
            for piece in _parts(len(chunk), cached):
                np.subtract(given[piece], tile[: piece.stop - piece.start], out=chunk[piece])
        yield part, chunk


def _parts(n_rows: int, most: int) -> list[slice]:
    """Even slices of at most `most` rows; one even for no rows."""
    step = -(-n_rows // -(-n_rows // most)) if n_rows else 1
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows or 1, step)]


@lru_cache(maxsize=4)
def _tile(row: bytes, dtype: np.dtype[Any], n_rows: int) -> NDArray[Any]:
    return np.frombuffer(row * n_rows, dtype).reshape(n_rows, -1)
