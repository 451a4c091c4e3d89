"""Fills gaps with their expected values, given the rest of each row."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.rows.arrays import Floats, Indices, work_dtype
from stream_pca.rows.threads import threads_for
from stream_pca.summaries.protocol import Summary

_CELLS = 1 << 18
"""The size of the largest temporary array."""


class Filler:
    """The conditional mean under a Gaussian with the summary's mean and covariance.

    In standard units the precision is proportional to P = I - U Uᵀ, and the gaps m of a row z
    with zeros in them are -P[m, m]⁻¹ (P z)[m]. Nothing is solved until a gap needs it.
    """

    def __init__(self, summary: Summary) -> None:
        self.summary = summary

    @cached_property
    def _model(self) -> tuple[Floats, Floats, bool]:
        """(scale, U Uᵀ, True) from a whole covariance; (scale, U, False) from a wide method."""
        moments = self.summary.moments
        width, varying = len(moments.origin), int(np.count_nonzero(moments.squares))
        freedom = moments.tally.freedom
        if freedom <= 0 or not varying:
            return np.ones(width), np.zeros((width, 0)), False
        scale = moments.deviations
        # The ridge stands for the error of a covariance from few rows, and fades as they come.
        ridge = max(0.25 * varying / (1 + freedom), 1e-6, 16 * moments.epsilon * varying**0.5)
        if moments.second.ndim == 2:
            identity = np.eye(width)
            correlation = moments.scatter(center=True, scale=scale * freedom**0.5)
            with threads_for(width):
                return scale, identity - np.linalg.inv(identity + correlation / ridge), True
        spectrum = self.summary.copy().solve(None, center=True, scale=scale)
        live = spectrum.variances > 0
        variances = spectrum.variances[live]
        # What the method has not kept is spread evenly over the other directions.
        rest = max(0.0, varying - variances.sum()) / max(1, varying - len(variances))
        shares = np.maximum(variances - rest, 0) / (variances + ridge)
        return scale, spectrum.directions[live].T * np.sqrt(shares), False

    def fill(self, rows: NDArray[Any], gaps: Indices | None = None) -> NDArray[Any]:
        """A copy of the rows without NaN. `gaps` is where those are, in flat order, if known."""
        filled = np.array(rows, dtype=work_dtype(rows), order="C")
        if len(rows) == 1 and self._model[2]:
            self._fill_one(filled[0])
            return filled
        width = rows.shape[1]
        row, column = np.divmod(np.flatnonzero(np.isnan(rows)) if gaps is None else gaps, width)
        sizes = np.bincount(row)[row]
        # Rows with as many gaps are solved together.
        for size in np.flatnonzero(np.bincount(sizes)):
            alike = sizes == size
            which, holes = row[alike][::size], column[alike].reshape(-1, size)
            _, matrix, whole = self._model
            step = max(1, _CELLS // (width + size * (size if whole else matrix.shape[1])))
            for start in range(0, len(which), step):
                index, cells = which[start : start + step], holes[start : start + step]
                with threads_for(width):
                    filled[index[:, None], cells] = self._expect(filled[index], cells)
        return filled

    @cached_property
    def _mean(self) -> Floats:
        return self.summary.moments.mean

    def _fill_one(self, row: NDArray[Any]) -> None:
        """As `_expect`, in place and in the fewest calls: for one row they are the whole cost."""
        scale, matrix, _ = self._model
        holes = np.isnan(row).nonzero()[0]
        known = (row - self._mean) / scale
        known[holes] = 0.0
        part = matrix.take(holes, 0)
        system, pulls = -part.take(holes, 1), part.dot(known)
        system.flat[:: len(holes) + 1] += 1
        values = pulls / system[0] if len(holes) == 1 else np.linalg.solve(system, pulls)
        row[holes] = self._mean[holes] + scale[holes] * values

    def _expect(self, rows: NDArray[Any], holes: Indices) -> Floats:
        """(rows, gaps) of values for the columns `holes` of each row."""
        mean, (scale, matrix, whole) = self._mean, self._model
        each = np.arange(len(rows))[:, None]
        known = rows - mean
        known[each, holes] = 0.0
        known /= scale
        if whole:
            few = holes.shape[1] <= 4  # then only their rows of the matrix are worth multiplying
            pulls = (
                np.vecdot(matrix[holes], known[:, None]) if few else (known @ matrix)[each, holes]
            )
            values = _unmix(matrix[holes[:, :, None], holes[:, None]], pulls)
        else:  # the same, through the smaller system of Woodbury's identity
            part = matrix[holes]
            values = (part @ _unmix(part.mT @ part, known @ matrix)[..., None])[..., 0]
        expected: Floats = mean[holes] + scale[holes] * values
        return expected


def _unmix(overlaps: Floats, pulls: Floats) -> Floats:
    """x with (I - overlap) x = pull, for a stack of each."""
    if pulls.shape[1] == 1:
        return pulls / (1 - overlaps[:, 0])
    return np.asarray(np.linalg.solve(np.eye(pulls.shape[1]) - overlaps, pulls[..., None])[..., 0])
