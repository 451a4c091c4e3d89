"""What every method provides. Forgetting, windows, snapshots and scale-out are built on it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol, Self

from stream_pca.options import Options
from stream_pca.rows.arrays import Floats, Indices, Rows, State
from stream_pca.summaries.moments import Moments
from stream_pca.summaries.regression import Regression
from stream_pca.summaries.weights import Weights


@dataclass(frozen=True)
class Spectrum:
    """Leading eigenpairs, in falling order. Beyond the rank, a variance is exactly 0."""

    variances: Floats
    """(k,)"""
    directions: Floats
    """(k, features), orthonormal."""
    error_bound: float | None = None
    """No direction's variance is off by more than this, where the method can tell."""
    angle_bounds: Floats | None = None
    """(k,): the most that each direction can be off, in radians. None if they are exact."""
    start: object = None
    """What may hasten the next solve of this stream. It never decides the result."""


class Summary(Protocol):
    """Its arrays are replaced, never changed, so a copy costs nothing and shares them."""

    def __init__(self, n_features: int, options: Options) -> None:
        """A summary of no rows."""

    @property
    def moments(self) -> Moments:
        """The exact weight, mean and variance of each feature."""

    @property
    def marginals(self) -> Moments:
        """The same with a diagonal for the matrix, which may be far quicker."""

    @staticmethod
    def footprint(n_features: int, options: Options) -> int:
        """Peak bytes of learning and solving."""

    @staticmethod
    def block_rows(rows: Rows, options: Options) -> int:
        """How many rows of this kind and width are worth gathering for one `update`."""

    def update(self, rows: Rows, weights: Weights) -> None:
        """Learn one or more sound rows, of any real type. They are borrowed: keep only copies."""

    def flush(self) -> None:
        """Fold in any rows that it holds back, which each read would otherwise do anew."""

    def merge(self, other: Self) -> None:
        """Learn the rows that `other` stands for, leaving it as it is."""

    def scale(self, factor: float) -> None:
        """Multiply every row's relative weight by a factor in [0, 1]."""

    def derive(self, regression: Regression) -> None:
        """Replace some features of every row so far by a function of the others."""

    def rearrange(self, source: Indices) -> None:
        """Feature j becomes old feature `source[j]`, or a new one of zeros where that is -1."""

    def solve(
        self, k: int | None, *, center: bool, scale: Floats, start: object = None
    ) -> Spectrum:
        """The top k of the rows divided by `scale`, or all that it knows if that is fewer.

        It knows at least `n_components`, or the features if fewer. `start` is that of an earlier
        spectrum for the same `k` and `center`.
        """

    def copy(self) -> Self: ...

    def state(self) -> State: ...

    def restore(self, state: State) -> None:
        """Become what `state` describes."""
