"""Protobuf: `descriptors` finds a type, `messages` reads one, and `columns` reads many.

`decoder` is for a stream with no registry.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from stream_pca_connectors.protocol import SourceError


@contextmanager
def needs_protobuf() -> Iterator[None]:
    """Wrap an import of this package's modules, so that a missing library is named."""
    try:
        yield
    except ModuleNotFoundError:
        raise SourceError(
            'Protobuf messages need the "protobuf" extra, or just: pip install protobuf'
        ) from None
