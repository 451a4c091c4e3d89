"""The one table of which method supports what. It drives the errors, the tests and the docs."""

from __future__ import annotations

from dataclasses import dataclass

EXACT_FEATURES = 4096
"""`method="auto"` is exact up to this many features."""

ABILITIES = {
    "all_components": "n_components=None or a share of the variance",
    "window": "window",
    "impute": 'missing="impute"',
    "merge": "merge",
}
"""What not every method can do, as a user would write it."""


@dataclass(frozen=True)
class Method:
    summary: str
    """The class in the module of the method's name, under `stream_pca.summaries`."""
    abilities: frozenset[str]
    max_features: int
    """New named features may join until the model has this many."""


METHODS = {
    "covariance": Method("Covariance", frozenset(ABILITIES), EXACT_FEATURES),
    "svd": Method("IncrementalSVD", frozenset({"window", "impute", "merge"}), 1_000_000),
    "oja": Method("Oja", frozenset({"impute"}), 1_000_000),
}
