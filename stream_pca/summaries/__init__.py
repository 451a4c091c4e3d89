"""Bounded states that stand for all the rows seen, one kind per method."""

from __future__ import annotations

from importlib import import_module

from stream_pca.methods import METHODS
from stream_pca.options import Options
from stream_pca.summaries.protocol import Summary


def summary_class(method: str) -> type[Summary]:
    module, _, name = f"{__name__}.{METHODS[method].summary}".rpartition(".")
    kind: type[Summary] = getattr(import_module(module), name)
    return kind


def new_summary(method: str, n_features: int, options: Options) -> Summary:
    return summary_class(method)(n_features, options)
