"""Files, folders, globs, the URLs that fsspec opens, and standard input."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from stream_pca_connectors.files import FileOptions as Options
from stream_pca_connectors.files import open_files as open_source
from stream_pca_connectors.protocol import Position

__all__ = ["TITLE", "Options", "open_source", "overlap"]

TITLE = "files"


def overlap(one: Position, other: Position) -> str | None:
    """The name of a file from which both positions have taken rows, if there is one."""

    def signs(position: Position) -> dict[tuple[Any, ...], str]:
        """The same bytes show one file, and so do the same name and first row, if it has grown."""
        return {
            sign: file["name"]
            for file in position["files"]
            if file["first_row"] is not None
            for sign in (tuple(file["mark"]), (Path(file["name"]).name, file["first_row"]))
        }

    theirs = signs(other)
    return next((name for sign, name in signs(one).items() if sign in theirs), None)
