"""Files, folders, globs, the URLs that fsspec opens, and standard input."""

from __future__ import annotations

from stream_pca_connectors.files import FileOptions as Options
from stream_pca_connectors.files import open_files as open_source
from stream_pca_connectors.protocol import Position

__all__ = ["TITLE", "Options", "open_source", "overlap"]

TITLE = "files"


def overlap(one: Position, other: Position) -> str | None:
    """The name of a file or table from which both positions have taken rows, if there is one."""
    from stream_pca_connectors.files.io.ledger import shared_file
    from stream_pca_connectors.files.source import entries_of

    arrays = {each.get("reading", {}).get("array") for each in (one, other)}
    if len(arrays - {None}) > 1:
        return None
    theirs = other.get("tables", {})
    tables = (table["root"] for id_, table in one.get("tables", {}).items() if id_ in theirs)
    return shared_file(entries_of(one), entries_of(other)) or next(tables, None)
