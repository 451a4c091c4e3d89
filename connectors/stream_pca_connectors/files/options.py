"""What a user can say about files, where looking at them is not enough."""

from __future__ import annotations

import codecs
from dataclasses import dataclass

from stream_pca_connectors.files.formats import FORMATS
from stream_pca_connectors.options import option

SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


@dataclass(frozen=True)
class FileOptions:
    """None leaves a choice to the reader. A wrong value is a `ValueError`."""

    format: str | None = option(
        None, None, "The files' format, where content and name mislead.", choices=tuple(FORMATS)
    )
    separator: str | None = option(None, "CHAR", "The field separator: a character, tab or space.")
    decimal: str | None = option(None, "CHAR", "The decimal mark: a point or a comma.")
    encoding: str | None = option(None, "NAME", "The text encoding, such as cp1251.")
    header: bool | None = option(None, None, "Whether the table's first line names the columns.")
    skip_lines: int | None = option(None, "N", "The number of lines above the table's header.")
    sheet: str | None = option(None, "NAME", "The sheet of a workbook, by name or number.")
    array: str | None = option(None, "NAME", "Which table, where a file holds several.")
    transpose: bool = option(False, None, "Each row of the file is a variable.")
    features: int | None = option(None, "N", "The number of features of LIBSVM input.")

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise ValueError(f"--format must be one of {', '.join(FORMATS)}, not {self.format!r}")
        if self.separator is not None:
            mark = SEPARATORS.get(self.separator, self.separator)
            if len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
                raise ValueError(f"--separator must be one character, tab or space, not {mark!r}")
            object.__setattr__(self, "separator", mark)
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be . or , and not {self.decimal!r}")
        if self.encoding is not None:
            try:
                "".encode(self.encoding).decode(codecs.lookup(self.encoding).name)
            except (LookupError, UnicodeError):
                raise ValueError(f"--encoding: {self.encoding!r} is not a text encoding") from None
        if self.skip_lines is not None and self.skip_lines < 0:
            raise ValueError("--skip-lines cannot be negative")
        if self.features is not None and self.features < 1:
            raise ValueError("--features must be at least 1")
