"""Fills gaps with their expected values under a summary's mean and covariance."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.gaps.gaussian import Gaussian
from stream_pca.rows.arrays import Floats, Indices
from stream_pca.rows.threads import threads_for
from stream_pca.summaries.protocol import Spectrum, Summary


class Filler:
    """Nothing is solved until a gap needs it.

    `shares` are those of each feature's cells in the summary that were themselves filled. Such
    cells carry no noise. Unless the model gets it back, as in the EM algorithm (Dempster, Laird
    and Rubin, 1977), it trusts each value too far, and then learns its own mistakes.
    """

    def __init__(self, summary: Summary, shares: Floats | None = None) -> None:
        self.summary = summary
        self.shares = np.zeros(len(summary.marginals.origin)) if shares is None else shares

    def fill(self, rows: NDArray[Any]) -> NDArray[Any]:
        """A copy of the rows without NaN."""
        return self.gaussian.fill(rows)

    @cached_property
    def marginals(self) -> Gaussian:
        """Each feature by itself, which takes no solving."""
        moments, width = self.summary.marginals, len(self.shares)
        scale = moments.deviations if moments.tally.freedom > 0 else np.ones(width)
        return Gaussian(moments.mean, scale, np.zeros((width, 0)), False)

    @cached_property
    def gaussian(self) -> Gaussian:
        moments, mean, scale = self.summary.moments, self.marginals.mean, self.marginals.scale
        varies, freedom = moments.squares > 0, moments.tally.freedom
        width, varying = len(mean), int(varies.sum())
        if freedom <= 0 or not varying:
            return self.marginals
        # The noise that was lost is shares / (1 - shares) of what is left. Filled cells lack some
        # of the signal too, so where most are gaps the whole of that would drown it.
        lost = self.shares * varies / np.sqrt(np.maximum(1 - self.shares * varies, 1e-6))
        # The ridge stands for the error of a covariance from few rows, and fades as they come.
        ridge = max(0.25 * varying / (1 + freedom), 1e-6, 16 * moments.epsilon * varying**0.5)
        if moments.second.ndim == 2:
            correlation = moments.scatter(center=True, scale=scale * freedom**0.5)
            with threads_for(width):
                precision = np.linalg.inv(correlation + ridge * np.eye(width))
                noise = lost * (1 / precision.diagonal() - ridge)
                if noise.max() > ridge:
                    precision = np.linalg.inv(correlation + np.diag(np.maximum(ridge, noise)))
            return Gaussian(mean, scale, precision, True)
        live = self._spectrum.variances > 0
        variances = self._spectrum.variances[live]
        # What the method has not kept is spread evenly over the other directions.
        rest = max(0.0, varying - variances.sum()) / max(1, varying - len(variances))
        ridge = max(ridge, rest * lost.sum() / varying)
        known = np.maximum(variances - rest, 0) / (variances + ridge)
        factor = self._spectrum.directions[live].T * np.sqrt(known)
        return Gaussian.of_factor(mean, scale, factor, rest + ridge)

    @cached_property
    def _spectrum(self) -> Spectrum:
        return self.summary.copy().solve(None, center=True, scale=self.marginals.scale)

    def variances_about(self, model: Gaussian, columns: Indices) -> Floats:
        """Those of the residuals that another model leaves in these columns of the rows."""
        moments = self.summary.moments
        if not model.matrix.size:
            return moments.variances(center=True)[columns]
        if moments.second.ndim == 1:
            residuals = model.residuals(self._spectrum.directions * self.marginals.scale)
            return self._spectrum.variances @ residuals[:, columns] ** 2
        standard = moments.scatter(center=True, scale=model.scale * moments.tally.freedom**0.5)
        slopes = model.matrix[columns] * (model.scale / model.matrix.diagonal())[columns, None]
        with threads_for(len(standard)):
            return np.asarray(np.vecdot(slopes @ standard, slopes))
