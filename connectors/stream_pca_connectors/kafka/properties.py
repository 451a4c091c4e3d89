"""Client properties, from a Java-style file and from the environment."""

from __future__ import annotations

import os
import re
from pathlib import Path

from stream_pca_connectors.protocol import SourceError

_ENTRY = re.compile(r"((?:\\.|[^\s=:\\])+)\s*[=:]?\s*(.*)")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f"}


class Properties:
    """Values by name. `a.b` is looked for in the file, then in the variable KAFKA_A_B.

    This is no dict, so that no repr can show a password.
    """

    def __init__(self, path: str | None) -> None:
        self._values: dict[str, str] = {}
        if path is not None:
            try:
                text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
            except OSError as error:
                raise SourceError(f"cannot read --kafka-config {path}: {error.strerror}") from None
            self._values = _parse(text)

    def get(self, *names: str) -> str | None:
        """The value of the first of these synonyms that has one."""
        values = [self._values.get(name) for name in names]
        values += [os.environ.get("KAFKA_" + name.upper().replace(".", "_")) for name in names]
        return next((value for value in values if value is not None), None)


def unescape(text: str) -> str:
    def plain(escape: re.Match[str]) -> str:
        code = escape[1]
        return chr(int(code[1:], 16)) if len(code) > 1 else _CONTROLS.get(code, code)

    return re.sub(r"\\(u[0-9a-fA-F]{4}|.)", plain, text)


def _parse(text: str) -> dict[str, str]:
    """The format of java.util.Properties.load, but that spaces which end a line are dropped."""
    values, entry = {}, ""
    for line in map(str.strip, [*text.split("\n"), ""]):
        if not entry and line.startswith(("#", "!")):
            continue
        entry += line
        if (len(line) - len(line.rstrip("\\"))) % 2:
            entry = entry[:-1]
            continue
        if found := _ENTRY.match(entry):
            values[unescape(found[1])] = unescape(found[2])
        entry = ""
    return values
