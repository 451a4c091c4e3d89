"""How far rows lie from a model's rows, and which features put them there."""

from __future__ import annotations

import copy
from functools import cached_property
from math import hypot

import numpy as np
from numpy.typing import NDArray

from stream_pca.basis.solving import too_few_rows
from stream_pca.estimator import StreamingPCA
from stream_pca.gaps.gaussian import Gaussian
from stream_pca.gaps.spikes import spike_distance
from stream_pca.rows.arrays import Floats, Indices, Rows, is_sparse, to_numpy
from stream_pca.rows.threads import map_rows
from stream_pca.summaries.protocol import Summary

Flags = NDArray[np.bool_]
_THREAD_CELLS = 1 << 17

CERTAIN = 1e3
"""The distance of a stuck or silent sensor, or of a constant that moves."""
LARGEST_DISTANCE = 1e200
"""Distances stop here, so that sums of them stay finite."""
_ROWS_A_DIRECTION = 3
"""With fewer rows than this for each, the smallest variances are mostly sampling error."""
_LEAST_VARIANCE = 1e-8
FEW_VALUES = 8
"""Fewer tell nothing of what is usual."""
_ASTRAY = 4
"""Standard deviations beyond which a value is outside its feature's range."""
_FARTHEST = 100
"""A mean square of the means, in standard units, beyond which rows must be centred first."""
FLOAT32_ERROR = 2.0**-22
"""A value that has passed through float32 is still the same value."""


class Distance:
    """The squared Mahalanobis distance, divided so that a typical row lies at 1.

    In standard units the precision is (I - F Fᵀ) / rest. The columns of F are the directions
    whose variance is known, and `rest` is the variance of any other: the mean of what a wide
    method has not kept, or next to nothing where the covariance is singular. Constant features
    have no units to be measured in, and are left to `moved`.

    Dense rows are given as `apart`: less the mean, or less another centre.
    """

    def __init__(self, summary: Summary, rows_seen: int, gaps: Indices | int = 0) -> None:
        moments, tally = summary.moments, summary.moments.tally
        if tally.total_count <= 1 or tally.freedom <= 0:
            raise too_few_rows(min(tally.total_count, tally.weight))
        self.summary, self.rows_seen = summary, rows_seen
        self.gaps = np.zeros(len(moments.origin), np.intp) + gaps
        """The cells of each feature that were imputed."""
        self.has_slow = bool((2 * self.gaps > rows_seen).any())
        self.rows = n = min(rows_seen, tally.weight / max(tally.weight - tally.freedom, 1e-9))
        """The rows that the model is worth, given that forgetting weighs them unequally."""
        self.mean, self._scale = moments.mean, moments.deviations
        self._varies = varies = moments.squares > 0
        self.variances, width = varies * self._scale**2, int(varies.sum())
        self.has_constants = width < len(varies)
        self._leeway, self._range = FLOAT32_ERROR * abs(self.mean), _ASTRAY * self._scale

        spectrum = summary.copy().solve(None, center=True, scale=self._scale)
        self.directions = len(spectrum.variances)
        """How many the method keeps."""
        floor = max(_LEAST_VARIANCE, 64 * moments.epsilon)
        known = int(min(self.directions, width, n / _ROWS_A_DIRECTION + 1e-6))
        # Exact relations and constants share one null space, so it is taken whole.
        kept = self.directions if known == width else known
        variances = np.maximum(spectrum.variances[:kept], floor)
        left = (width - variances.sum()) / max(1, width - known)
        self._rest = max(floor, left) if known < width else variances.min(initial=1.0)
        rank = int((variances > floor).sum())
        self.freedom = max(1, rank + (width - known if self._rest > floor else 0))
        """The directions in which normal rows vary."""
        self.spike = max(spike_distance(n) / self.freedom, 10)
        """Beyond this a row is a spike. However few the rows, it is ten times a typical one."""
        # A new row lies further out than those that were learned: Hotelling's T² has a mean of
        # rank (n + 1) / (n - rank - 2), near enough.
        self._gain = max(1.0, n - rank - 2) / (n + 1) / self._rest / self.freedom
        self._adopt(spectrum.directions[:kept].T, np.maximum(variances, self._rest))

    @classmethod
    def of(cls, pca: StreamingPCA) -> Distance:
        summary, imputes = pca.summary(as_filled=True), pca.options.missing == "impute"
        return cls(summary, pca.n_rows_seen_, pca.gap_counts_ * imputes)

    def _adopt(self, axes: Floats, variances: Floats) -> None:
        axes, self._units = axes * self._varies[:, None], self._varies / self._scale
        self._spread = np.sqrt(variances - self._rest)
        self._axes, self._factor = axes, np.multiply(axes, self._spread / variances**0.5, order="C")
        self.whitener: Floats | None = None
        if len(variances) >= self._varies.sum():  # then |apart @ whitener|² takes fewer steps
            gains = np.sqrt(self._gain * self._rest / variances)
            self.whitener = np.multiply(axes * gains, self._units[:, None], order="C")

    def widened(self, noise: Floats, spare: Floats | float = 0.0) -> Distance:
        """As if each feature had these two variances more, of which rows show only the first."""
        if not (extra := noise + spare).any():
            return self
        twin, stretch = copy.copy(self), np.sqrt(1 + extra * self._units**2 / self._rest)
        for name in ("_gaussian", "_alone"):
            vars(twin).pop(name, None)
        # In units stretched so, the rest is again the same in every direction.
        axes, spread, _ = np.linalg.svd(self._axes * self._spread / stretch[:, None], False)
        twin._scale, twin._range = self._scale * stretch, _ASTRAY * np.sqrt(self.variances + extra)
        # Half a step of rounding, and one and a half of a habit.
        twin._leeway = self._leeway + np.sqrt(3.01 * noise + 27 * spare)
        twin._adopt(axes, spread**2 + self._rest)
        # A typical row is to stay at 1. Under an exact relation, the floor too is to spare.
        width = int(self._varies.sum())
        unused = spare / self._rest + self._scale**2 * (self.freedom < width)
        typical = (width - float(unused @ (twin._alone * twin._units**2))) / self.freedom
        twin._gain /= max(typical, 0.01)
        twin._adopt(axes, spread**2 + self._rest)
        return twin

    @property
    def deviations(self) -> Floats:
        """With any allowances, which `variances` lacks."""
        return self._scale

    @property
    def residual_variances(self) -> Floats:
        """Each feature's variance where all the others are known."""
        return np.minimum(self.variances, self._rest * self._scale**2 / self._alone)

    @property
    def unknown(self) -> Flags:
        """The features that have had gaps, and hardly anything else."""
        return (self.rows_seen - self.gaps < FEW_VALUES) & (2 * self.gaps > self.rows_seen)

    @cached_property
    def lacking(self) -> Floats:
        """The variance that the model lacks, where most of a feature's cells were imputed."""
        if not self.has_slow:
            return np.zeros(len(self.mean))
        shares = self.gaps / self.rows_seen
        lacking = self.variances + self.residual_variances / (1.001 - shares)
        return np.where(self.unknown, self.boundless, lacking * (shares > 0.5))

    @cached_property
    def boundless(self) -> Floats:
        """A variance under which no value of a feature counts."""
        return np.where(self.variances > 0, 1e12 * self.variances + 1e8 * self.mean**2, 1e60)

    def filled(self, apart: Floats) -> Floats:
        """Gaps are filled by the very precision that then measures, so they add no distance."""
        return self._gaussian.fill(apart)

    def mended(self, apart: Floats, features: Flags | bool) -> Floats:
        """With these features, or these cells, as the others expect."""
        return self.filled(np.where(features, np.nan, apart))

    def of_gaps(self, gaps: Flags) -> Floats:
        """(rows,): what to add for the gaps, each of which counts as a typical value."""
        return np.asarray(np.minimum(1, (gaps @ self._varies.astype(float)) / self.freedom))

    def measure(self, apart: Floats) -> Floats:
        """(rows,)"""
        if self.whitener is None:
            least = 1 + _THREAD_CELLS // apart.shape[1]
            parts = map_rows(lambda a, b: self._by_factor(apart[a:b]), len(apart), least)
            squares = np.concatenate(parts)
        else:
            with np.errstate(all="ignore"):
                white = apart.dot(self.whitener)
                squares = np.vecdot(white, white)
        return np.asarray(np.fmin(squares, LARGEST_DISTANCE))

    def _by_factor(self, apart: Floats) -> Floats:
        with np.errstate(all="ignore"):
            standard = apart * self._units
            known = standard @ self._factor
            squares = abs(np.vecdot(standard, standard) - np.vecdot(known, known))
            return np.asarray(self._gain * squares)

    def measure_rows(self, rows: Rows, centres: Floats | None = None) -> Floats:
        """Of rows as they come. Sparse ones stay so, unless they have gaps or far-out means."""
        centre = self.mean * self._units
        if not is_sparse(rows) or np.isnan(rows.data).any() or np.mean(centre**2) > _FARTHEST:
            apart = to_numpy(rows) - (self.mean if centres is None else centres)
            return self.measure(self.filled(apart)) + self.of_gaps(np.isnan(apart))
        standard = rows.astype(float)
        with np.errstate(all="ignore"):
            standard.data *= self._units[standard.indices]
            known = standard @ self._factor - centre @ self._factor
            lengths = standard.power(2).sum(axis=1) - 2 * (standard @ centre) + centre @ centre
            squares = self._gain * abs(lengths - np.vecdot(known, known))
        return np.asarray(np.fmin(squares, LARGEST_DISTANCE))

    def measure_one(self, row: Floats) -> float:
        """The short path, for one row as it comes, without gaps."""
        if self.whitener is None:
            return float(self.measure((row - self.mean)[None])[0])
        length = hypot(*(row - self.mean).dot(self.whitener).tolist())
        return min(length * length, LARGEST_DISTANCE)

    @property
    def constant_leeway(self) -> Floats:
        """How far each feature may be from its mean before it has `moved`."""
        return np.where(self._varies, np.inf, self._leeway)

    def moved(self, rows: Floats) -> Flags:
        """(rows, features): where a constant feature has another value."""
        return np.asarray((abs(rows - self.mean) > self._leeway) & ~self._varies)

    def evidence(self, apart: Floats) -> Floats:
        """(rows, features): how much of the distance would go if that feature alone were mended.

        These are the reconstruction-based contributions of Alcala and Qin (2009). Unlike plain
        contributions, they are largest for the feature at fault however the features correlate.
        """
        with np.errstate(all="ignore"):
            slope = apart * self._units
            slope /= np.maximum(1, abs(slope).max(axis=1, keepdims=True) / 1e80)  # lest all tie
            slope -= (slope @ self._factor) @ self._factor.T
            return np.asarray(np.fmin(slope * slope * (self._gain / self._alone), LARGEST_DISTANCE))

    def astray(self, apart: Floats) -> Flags:
        """Where a feature is far outside its own range, whatever the others say."""
        return abs(apart) > np.where(self._varies, self._range, self._leeway)

    def blame(self, apart: Floats) -> Floats:
        """As `evidence`, but only against the features that are astray, in a row that has any.

        Two faults together can look most like one of a third feature.
        """
        astray = self.astray(apart)
        return self.evidence(apart) * (astray | ~astray.any(axis=1, keepdims=True))

    def evidence_besides(self, apart: Floats, mended: Flags) -> Floats:
        """(features,): the evidence in one row, once these features are as the others expect."""
        return np.asarray(self.evidence(self.mended(apart[None], mended))[0])

    @cached_property
    def _alone(self) -> Floats:
        return np.asarray(np.maximum(1 - np.vecdot(self._factor, self._factor), 1e-15))

    @cached_property
    def _gaussian(self) -> Gaussian:
        return Gaussian.of_factor(0 * self.mean, self._scale, self._factor, self._rest)
