"""Streaming PCA that equals batch PCA.

Names load on first use, so that importing the package, and the command's `--help`, are instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stream_pca.errors import NotFittedError, OptionError, RowError, SnapshotError, StreamPCAError

if TYPE_CHECKING:
    from stream_pca.basis.basis import Basis
    from stream_pca.comparison import compare
    from stream_pca.estimator import StreamingPCA, load
    from stream_pca.keyed.fleet import Keyed
    from stream_pca.monitor import Monitor
    from stream_pca.shaping import shape
    from stream_pca.subscription import subscribe
    from stream_pca_connectors.protocol import SourceError

__all__ = [
    "Basis",
    "Keyed",
    "Monitor",
    "NotFittedError",
    "OptionError",
    "RowError",
    "SnapshotError",
    "SourceError",
    "StreamPCAError",
    "StreamingPCA",
    "compare",
    "load",
    "shape",
    "subscribe",
]

_HOMES = {
    "Basis": "stream_pca.basis.basis",
    "Keyed": "stream_pca.keyed.fleet",
    "Monitor": "stream_pca.monitor",
    "SourceError": "stream_pca_connectors.protocol",
    "StreamingPCA": "stream_pca.estimator",
    "compare": "stream_pca.comparison",
    "load": "stream_pca.estimator",
    "shape": "stream_pca.shaping",
    "subscribe": "stream_pca.subscription",
}
_ADAPTERS = ("dask", "plot", "river", "sklearn")


def __getattr__(name: str) -> Any:
    if name in _ADAPTERS:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
