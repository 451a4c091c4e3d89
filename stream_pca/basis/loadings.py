"""How the features relate to the components, in the tables of FactoMineR and prince.

Each table is (k, features), with NaN for what is undefined. They follow from C v = λ v, where C is
the matrix that was decomposed, and so need no rows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from stream_pca.errors import OptionError, StreamPCAError
from stream_pca.rows.arrays import Floats, State
from stream_pca.summaries.moments import Moments

if TYPE_CHECKING:
    import polars as pl

    from stream_pca.basis.basis import Basis

Kind = Literal["loading", "coordinate", "correlation", "cos2", "contribution"]


def spread_of(moments: Moments, *, center: bool) -> State:
    """The fields of a basis that say how each feature varies."""
    left_in = 0.0 if center else (moments.tally.weight / moments.tally.freedom) ** 0.5
    return {"feature_variances": moments.variances(center=True), "offset": left_in * moments.mean}


def frame(basis: Basis, kind: Kind) -> pl.DataFrame:
    import polars as pl

    if kind not in get_args(Kind):
        raise OptionError(f"kind must be one of {', '.join(get_args(Kind))}; got {kind!r}")
    # A copy, since polars would share the memory of a frozen array.
    table = pl.DataFrame(np.array(_TABLES[kind](basis)), basis.score_names, orient="col")
    return table.fill_nan(None).insert_column(0, pl.Series("feature", basis.features.labels))


def coordinates(basis: Basis) -> Floats:
    return np.asarray(basis.components * np.sqrt(basis.explained_variance)[:, None])


def contributions(basis: Basis) -> Floats:
    return np.where(basis.explained_variance[:, None] > 0, basis.components**2, np.nan)


def cosines(basis: Basis) -> Floats:
    """Between each feature and each score, about the model's `mean`: correlations, if centred."""
    variances, offset = _spread(basis)
    return _cosine(coordinates(basis), variances + offset**2)


def correlations(basis: Basis) -> Floats:
    """Pearson's. C is the covariance plus offset offsetᵀ, so that part is taken out again."""
    variances, offset = _spread(basis)
    values, along = basis.explained_variance[:, None], (basis.components @ offset)[:, None]
    covariances, of_scores = values * basis.components - along * offset, values - along**2
    varies = of_scores > 64 * np.finfo(float).eps * values
    return _cosine(covariances, np.where(varies, of_scores, 0) * variances)


def _spread(basis: Basis) -> tuple[Floats, Floats]:
    """In the units that were decomposed."""
    if basis.feature_variances is None or basis.offset is None:
        raise StreamPCAError("this basis lacks its features' variances; take it from its model")
    return basis.feature_variances / basis.scale**2, basis.offset / basis.scale


def _cosine(products: Floats, squares: Floats) -> Floats:
    """Rounding, or the error of a sketch, could take it beyond 1."""
    return np.asarray(products / np.sqrt(np.where(squares > 0, squares, np.nan))).clip(-1, 1)


_TABLES: dict[Kind, Callable[[Basis], Floats]] = {
    "loading": lambda basis: basis.components,
    "coordinate": coordinates,
    "correlation": correlations,
    "cos2": lambda basis: cosines(basis) ** 2,
    "contribution": contributions,
}
