"""Client properties, from a Java-style file and from the environment."""

from __future__ import annotations

import os
from pathlib import Path

import javaproperties

from stream_pca_connectors.protocol import SourceError

BAD_ESCAPE = r"has a \u without four hex digits; write a backslash as \\"


class Properties:
    """Values by name. `a.b` is looked for in the file, then in the variable KAFKA_A_B.

    This is no dict, so that no repr can show a password.
    """

    def __init__(self, path: str | None) -> None:
        self._values: dict[str, str] = {}
        if path is not None:
            try:
                text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
                # Java keeps the spaces that end a line, which nobody sees or means.
                self._values = javaproperties.loads("\n".join(map(str.rstrip, text.split("\n"))))
            except OSError as error:
                raise SourceError(f"cannot read --kafka-config {path}: {error.strerror}") from None
            except javaproperties.InvalidUEscapeError:  # which quotes what may be a password
                raise SourceError(f"--kafka-config {path} {BAD_ESCAPE}") from None

    def get(self, *names: str) -> str | None:
        """The value of the first of these synonyms that has one."""
        values = [self._values.get(name) for name in names]
        values += [os.environ.get("KAFKA_" + name.upper().replace(".", "_")) for name in names]
        return next((value for value in values if value is not None), None)
