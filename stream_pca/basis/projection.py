"""The map (rows - origin) @ matrix + bias, fast and accurate for every kind of rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stream_pca.rows.arrays import (
    FLOAT32,
    FLOAT64,
    Floats,
    Rows,
    is_sparse,
    namespace,
    on_device,
    on_device_of,
    result_dtype,
    stack,
    work_dtype,
)
from stream_pca.rows.chunks import CACHE_BYTES, centred_chunks
from stream_pca.rows.screening import DOT_CELLS, SOUND, is_sound
from stream_pca.rows.threads import map_rows
from stream_pca.summaries.products import shift_sparse

_THREAD_WORK = 1 << 23
_vdot = np.vdot


class AffineMap:
    """With `residual_scale`, it gives what is left of z = (rows - origin) / residual_scale after
    projecting onto the orthonormal columns of `matrix`."""

    def __init__(
        self,
        origin: Floats,
        matrix: Floats,
        bias: Floats | None = None,
        residual_scale: Floats | None = None,
    ) -> None:
        self._origin, self._matrix, self._bias = origin, np.ascontiguousarray(matrix), bias
        self._scale = residual_scale
        self._usual: tuple[Any, ...] = (None,) * 5
        self._typed: dict[Any, tuple[Any, Any, Any, Any]] = {}

    def _terms(self, rows: Rows, dtype: Any) -> tuple[Any, Any, Any, Any]:
        """(origin, matrix, bias, scale) in `dtype`; all but the origin beside the rows."""
        key = (type(rows), str(rows.device)) if on_device(rows) else dtype
        if key not in self._typed:
            origin, bias = self._origin, self._bias
            if dtype == namespace(rows).float32:
                origin = origin.astype(FLOAT32)
                if (lost := origin - self._origin).any():  # matters where the mean is far from 0
                    bias = self._map(lost, self._matrix, bias, self._scale)
            rest = (self._matrix, bias, self._scale)
            terms = (None if term is None else on_device_of(rows, term, dtype) for term in rest)
            self._typed[key] = (origin, *terms)  # type: ignore[assignment]
        return self._typed[key]

    @staticmethod
    def _map(centred: Rows, matrix: Rows, bias: Rows, scale: Rows, out: Rows = None) -> Rows:
        if scale is not None:
            centred = centred / scale
            result = centred - (centred @ matrix) @ matrix.T
        else:
            result = centred @ matrix if out is None else np.matmul(centred, matrix, out=out)
        if bias is not None:
            result += bias
        return result

    def quickly(self, rows: Any) -> Any:
        """The short path, for a small sound array of floats; else None."""
        shape, dtype, origins, matrix, biases = self._usual
        if rows.shape != shape or rows.dtype is not dtype:
            if rows.nbytes > CACHE_BYTES or rows.shape[1:] != self._origin.shape:
                return None
            if rows.dtype is FLOAT64:
                origins, matrix, biases = self._origin, self._matrix, self._bias
            elif terms := self._typed.get(rows.dtype):
                origins, matrix, biases, _ = terms
            else:
                return None
            if shape is None:  # many a basis scores only one batch
                self._usual = (), None, None, None, None
            else:  # whole arrays of the batch's shape, since broadcasting takes twice as long
                origins, biases = (
                    t if t is None else t[None].repeat(len(rows), 0) for t in (origins, biases)
                )
                self._usual = rows.shape, rows.dtype, origins, matrix, biases
        centred = rows - origins
        small = centred.size <= DOT_CELLS
        if not (float(_vdot(centred, centred)) < SOUND if small else is_sound(centred)):
            return None
        result = centred.dot(matrix)
        if biases is not None:
            result += biases
        return result

    def apply(
        self, rows: Rows, then: Callable[[Rows], Rows] | None = None, *, check: bool = True
    ) -> Rows:
        """`then` of the result, a chunk at a time. With `check`, None if rows may be unsound."""
        if is_sparse(rows):
            return self._sparse(rows, then) if not check or is_sound(rows) else None
        xp, dtype, (n_rows, width) = namespace(rows), work_dtype(rows), rows.shape
        with np.errstate(all="ignore"):
            origin, matrix, bias, scale = self._terms(rows, dtype)
        direct = then is None and self._scale is None and xp is np
        out = np.empty((n_rows, self._matrix.shape[1]), dtype) if direct else None
        # A chunk must be tall enough to repay the packing of the matrix for each product.
        least = 1 if self._matrix.size <= 1 << 14 else 256

        def work(start: int, stop: int) -> list[Rows] | None:
            results = []
            with np.errstate(all="ignore"):
                for part, chunk in centred_chunks(rows[start:stop, :], origin, dtype, least):
                    if check and not is_sound(chunk):
                        return None
                    target = None if out is None else out[start:stop][part]
                    result = self._map(chunk, matrix, bias, scale, target)
                    results.append(result if then is None else then(result))
            return results

        if on_device(rows):
            parts = [work(0, n_rows)]
        else:
            parts = map_rows(work, n_rows, _THREAD_WORK // (self._matrix.size + 48 * width) + 1)
        if any(part is None for part in parts):
            return None
        if out is not None:
            return out
        joined = stack([result for part in parts for result in part or ()])
        return xp.astype(joined, result_dtype(rows), copy=False) if on_device(rows) else joined

    def _sparse(self, rows: Rows, then: Callable[[Rows], Rows] | None) -> Rows:
        if then is not None or self._scale is not None:  # residuals are dense: a few at a time
            step = max(1, (1 << 20) // rows.shape[1])
            starts = range(0, max(1, rows.shape[0]), step)
            return stack(
                [self.apply(rows[i : i + step].toarray(), then, check=False) for i in starts]
            )
        n_rows = rows.shape[0]

        def work(start: int, stop: int) -> Rows:
            part = rows if stop - start == n_rows else rows[start:stop]
            used, shifted = shift_sparse(part, self._origin, None)
            bias = self._map(used - self._origin, self._matrix, self._bias, None)
            return self._map(shifted, self._matrix, bias, None).astype(work_dtype(rows), copy=False)

        least = _THREAD_WORK * n_rows // (rows.nnz * self._matrix.shape[1] + 1) + 1
        return stack(map_rows(work, n_rows, least))
