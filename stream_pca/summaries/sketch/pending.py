"""Rows that wait for their block to fill."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stream_pca.rows.arrays import Floats, Rows, State, is_sparse, packed, stack, unpacked
from stream_pca.summaries.weights import Tally, Weights


@dataclass(frozen=True)
class Pending:
    """Pieces of rows, all dense or all sparse, with the roots of their weights.

    They are part of a summary's state, so a block ends at the same row however the stream is cut
    into batches, and whenever it is read or saved.
    """

    pieces: tuple[Rows, ...] = ()
    roots: Floats | None = None
    size: int = 0
    cells: int = 0
    """The values stored."""

    @property
    def is_sparse(self) -> bool:
        return bool(self.size) and is_sparse(self.pieces[0])

    @property
    def weight(self) -> float:
        return float(self.size if self.roots is None else self.roots @ self.roots)

    @property
    def every_root(self) -> Floats:
        return _every(self.roots, self.size)

    def weighted(self) -> Iterator[tuple[Rows, Weights]]:
        """Each piece, with weights whose tally has only their sum."""
        stop = 0
        for rows in self.pieces:
            start, stop = stop, stop + rows.shape[0]
            roots = None if self.roots is None else self.roots[start:stop]
            yield rows, Weights(Tally(0, Pending((), roots, stop - start).weight), roots)

    def plus(self, rows: Rows, roots: Floats | None) -> Pending:
        n_rows = rows.shape[0]
        if roots is not None or self.roots is not None:
            roots = np.concatenate([self.every_root, _every(roots, n_rows)])
        return Pending((*self.pieces, rows), roots, self.size + n_rows, self.cells + rows.size)

    def scaled(self, factor: float) -> Pending:
        roots = self.every_root * factor**0.5 if self.size else None
        return Pending(self.pieces, roots, self.size, self.cells)

    def state(self) -> State:
        return {"rows": packed(stack(self.pieces)) if self.size else None, "roots": self.roots}

    @classmethod
    def from_state(cls, state: State, width: int) -> Pending:
        rows = state["rows"]
        return cls() if rows is None else cls().plus(unpacked(rows, width), state["roots"])


def _every(roots: Floats | None, n_rows: int) -> Floats:
    return np.ones(n_rows) if roots is None else roots
