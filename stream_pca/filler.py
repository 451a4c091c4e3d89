"""Fills gaps with their expected values, given the rest of each row."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.arrays import Floats, Indices, work_dtype
from stream_pca.summaries.protocol import Summary

_CELLS = 1 << 20
"""The size of the largest temporary array."""


class Filler:
    """The conditional mean under a Gaussian with the summary's mean and covariance.

    In standard units the precision is proportional to P = I - U Uᵀ, and the gaps m of a row z
    with zeros in them are -P[m, m]⁻¹ (P z)[m]. Nothing is solved until a gap needs it.
    """

    def __init__(self, summary: Summary) -> None:
        self.summary = summary

    @cached_property
    def _model(self) -> tuple[Floats, Floats]:
        """(scale, U)"""
        moments = self.summary.moments
        width, varying = len(moments.origin), int(np.count_nonzero(moments.squares))
        if moments.tally.freedom <= 0 or not varying:
            return np.ones(width), np.zeros((width, 0))
        scale = moments.deviations
        spectrum = self.summary.copy().solve(None, center=True, scale=scale)
        live = spectrum.variances > 0
        variances = spectrum.variances[live]
        # What a wide method has not kept is spread evenly over the other directions. The ridge
        # stands for the error of a covariance from few rows, and fades as they come.
        rest = max(0.0, varying - variances.sum()) / max(1, varying - len(variances))
        ridge = max(0.25 * varying / (1 + moments.tally.freedom), 1e-6)
        shares = np.maximum(variances - rest, 0) / (variances + ridge)
        return scale, spectrum.directions[live].T * np.sqrt(shares)

    @cached_property
    def _overlap(self) -> Floats | None:
        """U Uᵀ, where that is no larger than U twice over."""
        factor = self._model[1]
        return factor @ factor.T if len(factor) <= max(2 * factor.shape[1], 512) else None

    def fill(self, rows: NDArray[Any], gaps: Indices | None = None) -> NDArray[Any]:
        """A copy of the rows without NaN. `gaps` is where those are, in flat order, if known."""
        filled = np.array(rows, dtype=work_dtype(rows), order="C")
        width = rows.shape[1]
        row, column = np.divmod(np.flatnonzero(np.isnan(rows)) if gaps is None else gaps, width)
        sizes = np.bincount(row)[row]
        # Rows with as many gaps are solved together.
        for size in np.flatnonzero(np.bincount(sizes)):
            alike = sizes == size
            which, holes = row[alike][::size], column[alike].reshape(-1, size)
            rank = 0 if self._overlap is not None else self._model[1].shape[1]
            step = max(1, _CELLS // (width + size * (rank or size)))
            for start in range(0, len(which), step):
                index, cells = which[start : start + step], holes[start : start + step]
                filled[index[:, None], cells] = self._expect(filled[index], cells)
        return filled

    def _expect(self, rows: NDArray[Any], holes: Indices) -> Floats:
        """(rows, gaps) of values for the columns `holes` of each row."""
        mean, (scale, factor), overlap = self.summary.moments.mean, self._model, self._overlap
        each = np.arange(len(rows))[:, None]
        known = rows - mean
        known[each, holes] = 0.0
        known /= scale
        if overlap is None:  # the same, through the smaller system of Woodbury's identity
            part = factor[holes]
            values = (part @ _unmix(part.mT @ part, known @ factor)[..., None])[..., 0]
        else:
            values = _unmix(
                overlap[holes[:, :, None], holes[:, None]], (known @ overlap)[each, holes]
            )
        expected: Floats = mean[holes] + scale[holes] * values
        return expected


def _unmix(overlaps: Floats, pulls: Floats) -> Floats:
    """x with (I - overlap) x = pull, for a stack of each."""
    if pulls.shape[1] == 1:
        return pulls / (1 - overlaps[:, 0])
    return np.asarray(np.linalg.solve(np.eye(pulls.shape[1]) - overlaps, pulls[..., None])[..., 0])
