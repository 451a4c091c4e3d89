"""The results of a basis, under the names that scikit-learn gives them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stream_pca.basis.basis import Basis
from stream_pca.basis.loadings import Kind
from stream_pca.rows.arrays import Floats

if TYPE_CHECKING:
    import polars as pl


class FittedAttributes:
    """What every estimator offers, given its `basis`."""

    @property
    def basis(self) -> Basis:
        raise NotImplementedError

    def loadings(self, kind: Kind = "loading") -> pl.DataFrame:
        """A polars frame with a row for each feature. See `Basis.loadings`."""
        return self.basis.loadings(kind)

    @property
    def components_(self) -> Floats:
        return self.basis.components

    @property
    def explained_variance_(self) -> Floats:
        return self.basis.explained_variance

    @property
    def explained_variance_ratio_(self) -> Floats:
        return self.basis.explained_variance_ratio

    @property
    def singular_values_(self) -> Floats:
        return self.basis.singular_values

    @property
    def mean_(self) -> Floats:
        return self.basis.mean

    @property
    def scale_(self) -> Floats:
        return self.basis.scale

    @property
    def noise_variance_(self) -> float:
        return self.basis.noise_variance

    @property
    def n_components_(self) -> int:
        return len(self.basis.components)
