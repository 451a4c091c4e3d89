"""Rows that wait for their block to fill."""

from __future__ import annotations

import copy

import numpy as np

from stream_pca.rows.arrays import (
    FLOAT32,
    FLOAT64,
    Floats,
    Rows,
    State,
    is_sparse,
    namespace,
    stack,
    to_numpy,
    work_dtype,
)


class Pending:
    """Copies of rows, all dense or all sparse, with the roots of their weights.

    They are part of a summary's state, so a block ends at the same row however the stream is cut
    into batches, and whenever it is read or saved.
    """

    def __init__(self, dense_rows: int, sparse_rows: int, sparse_cells: int) -> None:
        """A block is full at so many rows or, if sparse, at so many stored values."""
        self._dense_rows, self._sparse_rows = dense_rows, sparse_rows
        self._sparse_cells = sparse_cells
        self._dense: Rows = np.empty((0, 0))
        self.clear()

    def clear(self) -> None:
        self.size = self._cells = 0
        self._pieces: list[Rows] = []
        self._roots: Floats | None = None

    @property
    def full(self) -> bool:
        if self._pieces:
            return self.size >= self._sparse_rows or self._cells >= self._sparse_cells
        return self.size >= self._dense_rows

    def suits(self, rows: Rows) -> bool:
        return not self.size or is_sparse(rows) == bool(self._pieces)

    def needless_until(self, rows: Rows, start: int) -> int:
        """Where a whole block from `start` ends, if it can be learned without a copy; else 0."""
        stop = start + self._dense_rows
        plain = isinstance(rows, np.ndarray) and rows.dtype in (FLOAT32, FLOAT64)
        return stop if plain and not self.size and stop <= len(rows) else 0

    def take(self, rows: Rows, roots: Floats | None, start: int) -> int:
        """Copy rows from `start` on until the block is full; return where that stopped."""
        if is_sparse(rows):
            last_cell = int(rows.indptr[start]) + self._sparse_cells - self._cells
            stop = int(np.searchsorted(rows.indptr, last_cell))
            stop = min(stop, start + self._sparse_rows - self.size, rows.shape[0])
            self._pieces = [*self._pieces, rows[start:stop, :].astype(work_dtype(rows))]
            self._cells += self._pieces[-1].nnz
        else:
            stop = min(start + self._dense_rows - self.size, rows.shape[0])
            self._append_dense(rows[start:stop, :])
        if roots is not None or self._roots is not None:
            new = np.ones(stop - start) if roots is None else roots[start:stop]
            self._roots = np.concatenate([self._every_root(), new])
        self.size += stop - start
        return stop

    def _append_dense(self, rows: Rows) -> None:
        kept = self._dense[: self.size]
        narrow = rows.dtype == namespace(rows).float32 and (not self.size or kept.dtype == FLOAT32)
        shape, dtype = (self._dense_rows, rows.shape[1]), FLOAT32 if narrow else FLOAT64
        if self._dense.shape != shape or self._dense.dtype != dtype:
            self._dense = np.empty(shape, dtype)
            if self.size:
                self._dense[: self.size] = kept
        self._dense[self.size : self.size + rows.shape[0]] = to_numpy(rows)

    def _every_root(self) -> Floats:
        return np.ones(self.size) if self._roots is None else self._roots

    def contents(self) -> tuple[Rows, Floats | None]:
        """(rows, roots), valid until more rows come."""
        return stack(self._pieces) if self._pieces else self._dense[: self.size], self._roots

    def scale(self, factor: float) -> None:
        if self.size:
            self._roots = self._every_root() * factor**0.5

    def copy(self) -> Pending:
        twin = copy.copy(self)
        twin._dense = self._dense[: 0 if self._pieces else self.size].copy()
        return twin

    def state(self) -> State:
        rows, roots = self.contents()
        if self._pieces:
            rows = [rows.data, rows.indices, rows.indptr]
        return {"rows": rows if self.size else None, "roots": roots}

    def restore(self, state: State, width: int) -> None:
        self.clear()
        rows = state["rows"]
        if isinstance(rows, list):
            from scipy.sparse import csr_array

            self._pieces = [csr_array(tuple(rows), shape=(len(rows[2]) - 1, width))]
            self._pieces[0].check_format()
            self.size, self._cells = self._pieces[0].shape[0], self._pieces[0].nnz
        elif rows is not None:
            self._dense, self.size = rows, len(rows)
        self._roots = state["roots"]
