"""The running weight, mean and scatter of rows."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from stream_pca.rows.arrays import (
    FLOAT32,
    FLOAT64,
    LARGEST,
    Floats,
    Indices,
    Rows,
    State,
    added,
    is_sparse,
    on_device_of,
    take_columns,
    to_numpy,
)
from stream_pca.rows.threads import threads_for
from stream_pca.summaries.products import Products, diagonal, products
from stream_pca.summaries.regression import Regression
from stream_pca.summaries.weights import Tally, Weights


@dataclass(slots=True)
class Moments:
    """Sums of z and of z zᵀ, where z = row - origin (Chan, Golub and LeVeque, 1983).

    The origin is kept within two standard deviations of the mean, so taking the mean out costs
    two bits at most, however far from zero the data lie. While it need not move, a block is
    learned by two additions. The arrays are replaced, never changed, so copies share them.
    """

    tally: Tally
    origin: Floats
    sums: Floats
    second: Floats
    """(features, features), or its diagonal. It alone may be on a device."""
    epsilon: float = 2.0**-52
    """The coarsest rounding among the products."""

    @classmethod
    def empty(cls, n_features: int, *, full: bool) -> Moments:
        zeros = np.zeros(n_features)
        return cls(Tally(), zeros, zeros, np.zeros((n_features,) * (1 + full)))

    @property
    def offset(self) -> Floats:
        """The mean less the origin."""
        return self.sums / (self.tally.weight or 1.0)

    @property
    def mean(self) -> Floats:
        return self.origin + self.offset

    def gap_to(self, other: Moments) -> Floats:
        """The other's mean less this one's, without rounding either."""
        return (other.origin - self.origin) + (other.offset - self.offset)

    @property
    def squares(self) -> Floats:
        """Each feature's scatter about its mean: exactly 0 for a constant one."""
        about_origin = diagonal(self.second)
        squares = about_origin - self.sums * self.offset
        return np.where(squares > 64 * self.epsilon * about_origin, squares, 0.0)

    @property
    def deviations(self) -> Floats:
        """The divisors that standardize: each standard deviation, or 1 for a constant feature."""
        variances = self.squares / self.tally.freedom
        return np.sqrt(np.where(variances > 0, variances, 1.0))

    @property
    def is_near(self) -> bool:
        return _is_near(self.sums, diagonal(self.second), self.tally.weight)

    @property
    def proves_sound(self) -> bool:
        """Whether they show that no row of weight 1 had a gap, or a value that is too large."""
        return bool((diagonal(self.second) + self.origin * self.origin).max() < LARGEST**2 / 2)

    def variances(self, *, center: bool) -> Floats:
        """The diagonal of the matrix that is decomposed, before any standardizing."""
        about_zero = 0.0 if center else self.tally.weight * self.mean**2
        return (self.squares + about_zero) / self.tally.freedom

    def scatter(self, *, center: bool, scale: Floats) -> Floats:
        """The sum of x xᵀ over the rows, centred if asked and divided by `scale`."""
        matrix = np.outer(-self.sums, self.offset)
        matrix += to_numpy(self.second)
        constant = self.squares == 0
        if constant.any():
            matrix[constant] = matrix[:, constant] = 0.0
        if not center:
            matrix += np.outer(self.tally.weight * self.mean, self.mean)
        if (scale != 1).any():
            matrix /= scale
            matrix /= scale[:, None]
        return matrix

    def update(self, rows: Rows, weights: Weights, run: int = 0) -> Products:
        """Returns the rows' own products, also by `run` of so many rows."""
        block, steady, found = self._summarize(rows, weights, run)
        self._absorb(block, steady)
        return found

    def merge(self, other: Moments) -> None:
        self._absorb(other.copy(), self._steady_with(other))

    def _summarize(self, rows: Rows, weights: Weights, run: int) -> tuple[Moments, bool, Products]:
        """The rows' moments about a sound origin, and whether they add to ours as they are."""
        origin = self.origin if self.tally.weight else _rough_mean(rows)
        # Each pass brings the origin nearer by the whole precision of the type.
        for _ in range(4):
            found = products(rows, origin, weights.roots, full=self.second.ndim == 2, run=run)
            block = Moments(weights.tally, *found[:4])
            if self._steady_with(block):
                return block, True, found
            if isinstance(block.second, np.ndarray):
                block.second = block.second.astype(FLOAT64, copy=False)
            origin = block.mean
            if block.is_near:
                break
            if not np.isfinite(origin).all():
                break
        return block, False, found

    def _steady_with(self, other: Moments) -> bool:
        """Whether both share an origin, which would still be near the mean of both."""
        shared = other.origin is self.origin or (other.origin == self.origin).all()
        if not (shared and self.tally.weight):
            return False
        squares = diagonal(self.second) + diagonal(other.second)
        return _is_near(self.sums + other.sums, squares, self.tally.weight + other.tally.weight)

    def _absorb(self, other: Moments, steady: bool) -> None:
        """Add `other`, which is used up."""
        tally = self.tally.plus(other.tally)
        if not self.tally.weight:
            self.origin, self.sums, self.second = other.origin, other.sums, other.second
            self.epsilon = other.epsilon
        elif other.tally.weight:
            if not steady:
                origin = _joint_origin(self, other)
                self._move_origin(origin)
                other._move_origin(origin)
            self.sums = self.sums + other.sums
            self.second = added(self.second, other.second)
            self.epsilon = max(self.epsilon, other.epsilon)
        self.tally = tally

    def _move_origin(self, origin: Floats) -> None:
        if not (step := self.origin - origin).any():
            return
        halfway = self.sums + self.tally.weight / 2 * step
        if self.second.ndim == 2:
            left, right = (
                on_device_of(self.second, np.array(p)) for p in permutations((step, halfway))
            )
            with threads_for(len(step)):
                moved = left.T @ right
        else:
            moved = 2 * step * halfway
        moved += self.second
        self.origin, self.sums, self.second = origin, self.sums + self.tally.weight * step, moved

    def scale(self, factor: float) -> None:
        self.tally, self.sums = self.tally.scaled(factor), self.sums * factor
        self.second = self.second * factor

    def derive(self, regression: Regression, squares: Floats | float = 0.0) -> None:
        """A diagonal cannot tell the derived features' `squares`, so it must be given them."""
        self.origin = regression.apply(self.origin)
        self.sums = regression.apply(self.sums, centred=True)
        if self.second.ndim == 2:
            for _ in range(2):
                self.second = regression.apply(self.second.T, centred=True)
        else:
            columns, self.second = regression.columns, to_numpy(self.second, copy=True)
            self.second[columns] = (self.sums * self.offset)[columns] + squares

    def rearrange(self, source: Indices) -> None:
        self.origin, self.sums = take_columns(self.origin, source), take_columns(self.sums, source)
        old = self.second.shape[0]
        appends = np.array_equal(source, np.r_[:old, [-1] * (len(source) - old)])
        if appends and isinstance(self.second, np.ndarray):  # many times quicker than indexing
            self.second = np.pad(self.second, (0, len(source) - old))
            return
        for _ in range(self.second.ndim):
            self.second = take_columns(self.second, source).T

    def copy(self) -> Moments:
        return self.with_second(self.second)

    def with_second(self, second: Floats) -> Moments:
        return Moments(self.tally, self.origin, self.sums, second, self.epsilon)

    def state(self) -> State:
        arrays = {"origin": self.origin, "sums": self.sums, "second": to_numpy(self.second)}
        return {**arrays, "tally": self.tally._asdict(), "epsilon": self.epsilon}

    @classmethod
    def from_state(cls, state: State) -> Moments:
        moments = cls(**{**state, "tally": Tally(**state["tally"])})
        if len({*moments.origin.shape, *moments.sums.shape, *moments.second.shape}) != 1:
            raise TypeError("the moments differ in shape")
        return moments


def _is_near(sums: Floats, squares: Floats, weight: float) -> bool:
    """Whether the mean is within about two standard deviations of the origin."""
    return not weight or bool((sums * (sums / weight) <= 0.75 * squares).all())


def _rough_mean(rows: Rows) -> Floats:
    """The mean of a few rows, exact for a constant feature."""
    n_rows = rows.shape[0]
    sample = to_numpy(rows[:: max(1, n_rows // (4 if is_sparse(rows) else 64)), :]).astype(FLOAT64)
    mean: Floats = sample[0] + (sample - sample[0]).mean(axis=0)
    return mean


def _joint_origin(a: Moments, b: Moments) -> Floats:
    """The heavier's own where it is near their joint mean, as 0 is for most sparse features, and
    else that mean. It is rounded to float32 where that stays near, so float32 rows can use it."""
    heavy, light = (a, b) if a.tally.weight >= b.tally.weight else (b, a)
    weight = heavy.tally.weight + light.tally.weight
    share = light.tally.weight / weight
    gap = heavy.gap_to(light)
    mean = heavy.origin + (heavy.offset + share * gap)
    variance = (a.squares + b.squares) / weight + share * (1 - share) * gap**2
    origin = np.where((heavy.origin - mean) ** 2 <= variance / 4, heavy.origin, mean)
    with np.errstate(over="ignore"):
        rounded = origin.astype(FLOAT32).astype(FLOAT64)
    return np.where((rounded - mean) ** 2 <= variance, rounded, mean)
