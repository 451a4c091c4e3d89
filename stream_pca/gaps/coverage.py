"""The variance that filled cells lack, since each lies just where the rest of its row expects."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from stream_pca.rows.arrays import Floats, Indices, Rows, take_columns, to_numpy
from stream_pca.rows.threads import threads_for
from stream_pca.summaries.moments import Moments


class Coverage(NamedTuple):
    """What each feature's own values have been, over about the rows that count."""

    rows: float
    values: Floats
    """How many it has had."""
    means: Floats
    squares: Floats
    """Their scatter about that mean."""
    streaks: Floats
    """The rows since its last gap."""

    @classmethod
    def of(cls, moments: Moments, n_rows: int, values: Indices) -> Coverage:
        """Where all that is known is a summary of the rows as they were filled."""
        squares = moments.squares * values / (moments.tally.weight or 1)
        streaks = np.full(len(values), float(n_rows))
        return cls(n_rows, values.astype(float), moments.mean, squares, streaks)

    def plus(self, rows: Rows, gaps: Indices) -> Coverage:
        (n_rows, width), apart = rows.shape, to_numpy(rows) - self.means
        row, column = np.divmod(gaps, width)
        apart[row, column] = 0.0
        values = self.values + (n_rows - np.bincount(column, minlength=width))
        sums, streaks = np.ones(n_rows) @ apart, self.streaks + n_rows
        np.minimum.at(streaks, column, n_rows - 1.0 - row)
        moves = sums / (values + (values == 0))
        squares = self.squares + (np.einsum("ij,ij->j", apart, apart) - sums * moves)
        return Coverage(self.rows + n_rows, values, self.means + moves, squares, streaks)

    def merged(self, other: Coverage) -> Coverage:
        values, gaps = self.values + other.values, other.means - self.means
        moves = gaps * other.values / (values + (values == 0))
        squares = self.squares + other.squares + self.values * gaps * moves
        streaks = self.streaks + other.streaks
        return Coverage(self.rows + other.rows, values, self.means + moves, squares, streaks)

    def faded_to(self, rows: float) -> Coverage:
        factor = min(1.0, rows / (self.rows or 1))
        values, squares = self.values * factor, self.squares * factor
        return Coverage(self.rows * factor, values, self.means, squares, self.streaks)

    def rearranged(self, source: Indices) -> Coverage:
        return Coverage(self.rows, *(take_columns(each, source) for each in self[1:]))

    def lost_scatter(self, filled: Moments, n_rows: float) -> Floats | None:
        """What the moments of the last `n_rows` would gain if their gaps had real values.

        Only the share of a feature's cells that had values adds to its residual scatter, given the
        other features. So that is scaled up to all of them. Features that have their gaps in the
        same rows are taken together, since none of them can tell of another.
        """
        squares, tally = filled.squares, filled.tally
        seen = np.maximum(self.values / (self.rows or 1), self.streaks / n_rows)
        gappy = np.flatnonzero((squares > 0) & (self.values > 1) & (seen < 1 - 1e-9))
        if not len(gappy):
            return None
        values, streaks, width = self.values[gappy], self.streaks[gappy], len(squares)
        together = (values == values[:, None]) & (streaks == streaks[:, None])
        ridge = max(1e-9, 16 * filled.epsilon * width**0.5)
        correlation = filled.scatter(center=True, scale=np.sqrt(squares + (squares == 0)))
        with threads_for(width):
            precision = np.linalg.inv(correlation + ridge * np.eye(width))[np.ix_(gappy, gappy)]
            residual = np.diag(1 / precision.diagonal())
            grouped = np.ix_(*[together.sum(axis=1) > 1] * 2)
            residual[grouped] = np.linalg.inv((precision * together)[grouped])
        # Cells that were filled before the stream moved have residuals too. So a feature gets no
        # more variance than its own values show, within two standard errors.
        most = self.squares[gappy] / (values - 1) * (1 + np.sqrt(8 / values)) * tally.freedom
        room = np.maximum(most - squares[gappy], 0) / residual.diagonal()
        factors = np.sqrt(np.minimum(squares[gappy] * (1 / seen[gappy] - 1), room))
        lost = np.zeros((width, width))
        lost[np.ix_(gappy, gappy)] = residual * factors * factors[:, None]
        return lost
