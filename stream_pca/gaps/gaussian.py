"""The expected values of some features, given the others."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.gaps.spikes import tamed
from stream_pca.rows.arrays import Floats, Indices, work_dtype
from stream_pca.rows.threads import threads_for
from stream_pca.summaries.regression import Regression

_CELLS = 1 << 18
"""The size of the largest temporary array."""


@dataclass(frozen=True)
class Gaussian:
    """In standard units the precision is P / noise, and the gaps m of a row z with zeros in
    them are expected at -P[m, m]⁻¹ (P z)[m]."""

    mean: Floats
    scale: Floats
    matrix: Floats
    """P if `whole`, and else a thin U with P = I - U Uᵀ."""
    whole: bool
    noise: float = 1.0

    @classmethod
    def of_factor(cls, mean: Floats, scale: Floats, factor: Floats, noise: float) -> Gaussian:
        """From U, in whichever form is the quicker."""
        if len(factor) > 2 * factor.shape[1]:
            return cls(mean, scale, factor, False, noise)
        return cls(mean, scale, np.eye(len(mean)) - factor @ factor.T, True, noise)

    def fill(
        self, rows: NDArray[Any], gaps: Indices | None = None, *, tame: bool = False
    ) -> NDArray[Any]:
        """A copy of the rows with values in the gaps: these cells in flat order, or else NaN.

        With `tame`, a spike does not spread to the gaps of its row.
        """
        filled = np.array(rows, dtype=work_dtype(rows), order="C")
        if gaps is None:
            gaps = np.isnan(filled.ravel()).nonzero()[0]
        if len(rows) == 1:  # sorting it into groups would take longer than filling it
            filled[0][gaps] = self._expect(filled[0], gaps, gaps, tame)
            return filled
        width = rows.shape[1]
        row, column = np.divmod(gaps, width)
        sizes = np.bincount(row)[row]
        # Rows with as many gaps are solved together.
        for size in np.flatnonzero(np.bincount(sizes)):
            alike = sizes == size
            which, holes = row[alike][::size], column[alike].reshape(-1, size)
            depth = min(size, width - size) if self.whole else self.matrix.shape[1]
            step = max(1, _CELLS // (width + size * depth))
            for start in range(0, len(which), step):
                index, part = which[start : start + step], holes[start : start + step]
                cells = np.arange(len(index))[:, None], part
                with threads_for(width):
                    filled[index[:, None], part] = self._expect(filled[index], part, cells, tame)
        return filled

    def _expect(self, rows: NDArray[Any], holes: Indices, cells: Any, tame: bool) -> Floats:
        """Values for the columns `holes` of a row, or of each row. They lie at `rows[cells]`."""
        matrix, known = self.matrix, rows - self.mean
        known[cells] = 0.0
        known /= self.scale
        if tame:
            known = tamed(known)
        n_seen = known.shape[-1] - holes.shape[-1]
        if (
            self.whole and n_seen < holes.shape[-1]
        ):  # the cells that are there are the smaller system
            seen = np.ones(known.shape, bool)
            seen[cells] = False
            others = seen.nonzero()[-1].reshape(*holes.shape[:-1], n_seen)
            system = self._covariance[others[..., None], others[..., None, :]]
            known[seen] = _solve(system, known[seen].reshape(others.shape)).ravel()
            values = -(known @ self._covariance)[cells]
        elif self.whole:
            if rows.ndim == 1 or holes.shape[1] <= 4:  # only their rows are worth multiplying
                target = np.vecdot(matrix.take(holes, 0), known[..., None, :])
            else:
                target = (known @ matrix)[cells]
            values = _solve(matrix[holes[..., None], holes[..., None, :]], target)
        else:  # the same, through the smaller system of Woodbury's identity
            part = matrix[holes]
            system = part.mT @ part - np.eye(matrix.shape[1])
            values = np.vecdot(part, _solve(system, known @ matrix)[..., None, :])
        expected: Floats = self.mean[holes] - self.scale[holes] * values
        return expected

    def regression(self, columns: Indices, unknown: Indices) -> Regression:
        """What to expect of `columns`, given all the features but `unknown`, which include them."""
        part = self.matrix[unknown]
        right: NDArray[Any]
        if self.whole:
            left, right = -part.T, np.linalg.inv(part[:, unknown])
        else:
            system = np.eye(part.shape[1]) - part.T @ part
            left, right = self.matrix, np.linalg.solve(system, part.T)
        left = left / self.scale[:, None]
        left[unknown] = 0.0
        right = right[:, np.searchsorted(unknown, columns)] * self.scale[columns]
        return Regression(columns, left, right, self.mean[columns] - self.mean @ left @ right)

    def residuals(self, centred: Floats) -> Floats:
        """Each value less what the rest of its row leads one to expect."""
        known, matrix = centred / self.scale, self.matrix
        products = known @ matrix if self.whole else known - known @ matrix @ matrix.T
        return np.asarray(products * (self.scale / self._diagonal))

    @property
    def residual_variances(self) -> Floats:
        return self.noise * self.scale**2 / self._diagonal

    @cached_property
    def _covariance(self) -> NDArray[Any]:
        with threads_for(len(self.mean)):
            return np.linalg.inv(self.matrix)

    @property
    def _diagonal(self) -> Floats:
        return self.matrix.diagonal() if self.whole else 1 - np.vecdot(self.matrix, self.matrix)


def _solve(systems: Floats, targets: Floats) -> Floats:
    """x with system @ x = target, for one of each or a stack."""
    if targets.shape[-1] == 1:
        return targets / systems[..., 0]
    solved: NDArray[Any] = np.linalg.solve(systems, targets[..., None])
    return solved[..., 0]
