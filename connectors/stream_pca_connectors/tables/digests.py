"""Knowing a row by its values."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

_ODD = 0x9E3779B97F4A7C15


def row_digests(values: Any) -> NDArray[np.uint64]:
    """Of each row, dense or sparse. A gap counts as 0, so a column that joins changes none."""
    dense = isinstance(values, np.ndarray)
    cells = values if dense else values.data
    bits = np.where(cells == cells, cells, 0).astype(float, copy=False).view(np.uint64)
    bits ^= bits >> 32  # a round number has only high bits, which a product would push out
    matrix = bits if dense else type(values)((bits, values.indices, values.indptr), values.shape)
    return np.asarray(matrix @ np.full(values.shape[1], _ODD, np.uint64).cumprod())
