"""The exact method: the whole scatter matrix."""

from __future__ import annotations

import copy
from typing import Self

from stream_pca.options import Options
from stream_pca.rows.arrays import Floats, Indices, Rows, State, on_device
from stream_pca.summaries.eigen import leading_eigenpairs
from stream_pca.summaries.moments import Moments
from stream_pca.summaries.protocol import Spectrum
from stream_pca.summaries.regression import Regression
from stream_pca.summaries.weights import Weights


class Covariance:
    """Equals batch PCA. Its state grows with the square of the features."""

    def __init__(self, n_features: int, options: Options) -> None:
        self.moments = Moments.empty(n_features, full=True)

    @staticmethod
    def footprint(n_features: int, options: Options) -> int:
        # The scatter, the next one, the covariance, and LAPACK's copy and workspace.
        return 8 * n_features * (6 * n_features + 2 * 12_288)

    @staticmethod
    def block_rows(rows: Rows, options: Options) -> int:
        width: int = rows.shape[1]
        if on_device(rows):  # each block ends with a wait for the device
            return max(8192, (1 << 26) // width)
        return max(8192 if width <= 1024 else 12_288, (1 << 20) // width)

    def update(self, rows: Rows, weights: Weights) -> None:
        self.moments.update(rows, weights)

    def flush(self) -> None:
        pass

    def merge(self, other: Self) -> None:
        self.moments.merge(other.moments)

    def scale(self, factor: float) -> None:
        self.moments.scale(factor)

    def derive(self, regression: Regression) -> None:
        self.moments.derive(regression)

    def rearrange(self, source: Indices) -> None:
        self.moments.rearrange(source)

    def solve(self, k: int | None, *, center: bool, scale: Floats) -> Spectrum:
        moments = self.moments
        matrix = moments.scatter(center=center, scale=scale)
        values, vectors = leading_eigenpairs(matrix, k or len(matrix), moments.epsilon)
        return Spectrum(values / moments.tally.freedom, vectors)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.moments = self.moments.copy()
        return twin

    def state(self) -> State:
        return {"moments": self.moments.state()}

    def restore(self, state: State) -> None:
        self.moments = Moments.from_state(state["moments"])
