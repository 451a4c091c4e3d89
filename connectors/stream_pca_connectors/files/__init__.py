"""Files, folders, globs, URLs and standard input as a source of rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stream_pca_connectors.files.options import FileOptions

if TYPE_CHECKING:
    from stream_pca_connectors.protocol import Source
    from stream_pca_connectors.selection import Selection

__all__ = ["FileOptions", "open_files"]


def open_files(
    specs: Sequence[str],
    selection: Selection,
    options: FileOptions,
    *,
    follow: bool = False,
    resumable: bool = False,
) -> Source:
    """The rows of all that `specs` name, file after file.

    With `follow` the source never ends: it waits for more lines and more files. If it is
    `resumable`, a last line without a line end comes as a provisional batch.
    """
    from stream_pca_connectors.files.source import FileSource

    return FileSource(specs, selection, options, follow=follow, resumable=resumable)
