"""The one table of which method supports what. It drives the errors, the tests and the docs."""

from __future__ import annotations

from dataclasses import dataclass

EXACT_FEATURES = 4096
"""`method="auto"` is exact up to this many features."""
EXACT_ROWS, EXACT_CELLS = 4096, 1 << 26
"""Beyond that it is exact up to so many rows, provided that they hold at most so many values."""
SKETCHED_COMPONENTS = 100
"""What it keeps beyond that, where `n_components` is not a count."""

ABILITIES = {
    "all_components": 'n_components=None, "mle" or a share of the variance',
    "window": "window",
    "impute": 'missing="impute"',
    "merge": "merge",
    "outliers": 'outliers="skip"',
}
"""What not every method can do, as a user would write it."""


@dataclass(frozen=True)
class Method:
    summary: str
    """Its class, under `stream_pca.summaries`."""
    abilities: frozenset[str]
    max_features: int
    """New named features may join until the model has this many."""


METHODS = {
    "covariance": Method("segmented.Segmented", frozenset(ABILITIES), EXACT_FEATURES),
    "svd": Method("sketch.holding.HoldingSVD", frozenset({"window", "impute", "merge"}), 10**6),
    "oja": Method("sketch.oja.Oja", frozenset({"impute"}), 10**6),
}
