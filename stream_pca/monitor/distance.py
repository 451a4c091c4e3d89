"""How far rows lie from a model's rows, and which features put them there."""

from __future__ import annotations

from functools import cached_property
from math import hypot

import numpy as np
from numpy.typing import NDArray

from stream_pca.basis.solving import too_few_rows
from stream_pca.gaps.gaussian import Gaussian
from stream_pca.gaps.spikes import spike_distance
from stream_pca.rows.arrays import Floats, Rows, to_numpy
from stream_pca.rows.threads import map_rows
from stream_pca.summaries.protocol import Summary

Flags = NDArray[np.bool_]
_THREAD_CELLS = 1 << 17

CERTAIN = 1e3
"""The distance of a stuck sensor, or of a constant that moves."""
LARGEST_DISTANCE = 1e200
"""Distances stop here, so that sums of them stay finite."""
_ROWS_A_DIRECTION = 3
"""With fewer rows than this for each, the smallest variances are mostly sampling error."""
_LEAST_VARIANCE = 1e-8
_FARTHEST = 100
"""A mean square of the means, in standard units, beyond which rows must be centred first."""
_ROUNDING = 2.0**-22
"""A constant that has passed through float32 is still the same constant."""


class Distance:
    """The squared Mahalanobis distance, divided so that a typical row lies at 1.

    In standard units the precision is (I - F Fᵀ) / rest. The columns of F are the directions
    whose variance is known, and `rest` is the variance of any other: the mean of what a wide
    method has not kept, or next to nothing where the covariance is singular. Constant features
    have no units to be measured in, and are left to `moved`.
    """

    def __init__(self, summary: Summary, rows_seen: int) -> None:
        moments, tally = summary.moments, summary.moments.tally
        if tally.total_count <= 1 or tally.freedom <= 0:
            raise too_few_rows(min(tally.total_count, tally.weight))
        self.summary, self.rows_seen = summary, rows_seen
        self.rows = n = min(rows_seen, tally.weight / max(tally.weight - tally.freedom, 1e-9))
        """The rows that the model is worth, given that forgetting weighs them unequally."""
        self.mean, self._scale = moments.mean, moments.deviations
        varies = moments.squares > 0
        self._constant, self._units = np.flatnonzero(~varies), varies / self._scale
        width = int(varies.sum())
        self.has_constants = width < len(varies)

        spectrum = summary.copy().solve(None, center=True, scale=self._scale)
        self.directions = len(spectrum.variances)
        """How many the method keeps."""
        floor = max(_LEAST_VARIANCE, 64 * moments.epsilon)
        known = int(min(self.directions, width, n / _ROWS_A_DIRECTION + 1e-6))
        variances = np.maximum(spectrum.variances[:known], floor)
        axes = spectrum.directions[:known].T * varies[:, None]
        left = (width - variances.sum()) / max(1, width - known)
        rest = max(floor, left) if known < width else variances.min(initial=1.0)
        self._rest = rest
        rank = int((variances > floor).sum())
        self.freedom = max(1, rank + (width - known if rest > floor else 0))
        """The directions in which normal rows vary."""
        self.spike = max(spike_distance(n) / self.freedom, 10)
        """Beyond this a row is a spike. However few the rows, it is ten times a typical one."""
        # A new row lies further out than those that were learned: Hotelling's T² has a mean of
        # rank (n + 1) / (n - rank - 2), near enough.
        fresh = max(1.0, n - rank - 2) / (n + 1)
        self._gain = fresh / rest / self.freedom
        self._factor: Floats = np.multiply(
            axes, np.sqrt(np.maximum(0, 1 - rest / variances)), order="C"
        )
        self._whitener: Floats | None = None
        if known == width:  # then the distance is |(row - mean) @ whitener|², in fewer steps
            self._whitener = axes * np.sqrt(fresh / self.freedom / variances) * self._units[:, None]

    def measure(self, rows: Floats, gaps: Flags | None = None) -> Floats:
        """(rows,). A row with gaps is measured on the cells it has, and a gap counts as typical."""
        if gaps is None:
            return self._measure(rows)
        share = np.minimum(1, (gaps @ (self._units > 0).astype(float)) / self.freedom)
        return np.asarray(self._measure(self._gaussian.fill(rows)) + share)

    def measure_sparse(self, rows: Rows) -> Floats:
        """The same for sparse rows without gaps, which stay sparse unless the means are far out."""
        centre = self.mean * self._units
        if centre @ centre > _FARTHEST * len(centre):
            return self._measure(to_numpy(rows).astype(float))
        standard = rows.astype(float)
        with np.errstate(all="ignore"):
            standard.data *= self._units[standard.indices]
            known = standard @ self._factor - self._known_centre
            lengths = standard.power(2).sum(axis=1) - 2 * (standard @ centre) + centre @ centre
            squares = self._gain * abs(lengths - np.vecdot(known, known))
        return np.asarray(np.fmin(squares, LARGEST_DISTANCE))

    def measure_one(self, row: Floats) -> float:
        """The short path, for one row without gaps."""
        if self._whitener is None:
            return float(self._measure(row[None])[0])
        length = hypot(*(row - self.mean).dot(self._whitener).tolist())
        return min(length * length, LARGEST_DISTANCE)

    def _measure(self, rows: Floats) -> Floats:
        if self._whitener is None:
            least = 1 + _THREAD_CELLS // rows.shape[1]
            parts = map_rows(lambda a, b: self._by_factor(rows[a:b]), len(rows), least)
            squares = np.concatenate(parts)
        else:
            with np.errstate(all="ignore"):
                white = (rows - self.mean).dot(self._whitener)
                squares = np.vecdot(white, white)
        return np.asarray(np.fmin(squares, LARGEST_DISTANCE))

    def _by_factor(self, rows: Floats) -> Floats:
        with np.errstate(all="ignore"):
            standard = self._standard(rows)
            known = standard @ self._factor
            squares = abs(np.vecdot(standard, standard) - np.vecdot(known, known))
            return np.asarray(self._gain * squares)

    def moved(self, rows: Floats) -> Flags | None:
        """(rows, features): where a constant feature has another value. None if nowhere."""
        if not self.has_constants:
            return None
        values = self.mean[self._constant]
        differs = abs(rows[:, self._constant] - values) > _ROUNDING * abs(values)
        if not differs.any():
            return None
        flags = np.zeros(rows.shape, bool)
        flags[:, self._constant] = differs
        return flags

    def evidence(self, rows: Floats) -> Floats:
        """(rows, features): how much of the distance would go if that feature alone were mended.

        These are the reconstruction-based contributions of Alcala and Qin (2009). Unlike plain
        contributions, they are largest for the feature at fault however the features correlate.
        """
        if np.isnan(rows).any():
            rows = self._gaussian.fill(rows)
        with np.errstate(all="ignore"):
            slope = self._standard(rows)
            slope /= np.maximum(1, abs(slope).max(axis=1, keepdims=True) / 1e80)  # lest all tie
            slope -= (slope @ self._factor) @ self._factor.T
            return np.asarray(np.fmin(slope * slope * self._leverage, LARGEST_DISTANCE))

    def _standard(self, rows: Floats) -> Floats:
        standard = rows - self.mean
        standard *= self._units
        return standard

    @cached_property
    def _known_centre(self) -> Floats:
        return np.asarray((self.mean * self._units) @ self._factor)

    @cached_property
    def _leverage(self) -> Floats:
        alone = np.maximum(1 - np.vecdot(self._factor, self._factor), 1e-15)
        return np.asarray(self._gain / alone)

    @cached_property
    def _gaussian(self) -> Gaussian:
        """Gaps are filled by the very precision that then measures, so they add no distance."""
        return Gaussian.of_factor(self.mean, self._scale, self._factor, self._rest)
