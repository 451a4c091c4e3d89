"""Files, folders, globs, the URLs that fsspec opens, and standard input."""

from __future__ import annotations

from stream_pca_connectors.files import FileOptions as Options
from stream_pca_connectors.files import open_files as open_source
from stream_pca_connectors.protocol import Position

__all__ = ["TITLE", "Options", "open_source", "overlap"]

TITLE = "files"


def overlap(one: Position, other: Position) -> str | None:
    from stream_pca_connectors.files.io import tracking

    return tracking.overlap(one, other)
