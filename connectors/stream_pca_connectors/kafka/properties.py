"""Client properties, from a Java-style file and from the environment."""

from __future__ import annotations

import functools
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

import javaproperties

from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.wording import listed

log = logging.getLogger(__name__)

READING, WRITING = "KAFKA_", "KAFKA_OUTPUT_"
"""How variables begin: the usual ones, and those of an output with settings of its own."""
ISOLATION = "isolation.level"
REGISTRY_ACCOUNT = ("schema.registry.basic.auth.user.info", "basic.auth.user.info")
REGISTRY_AUTHORITY = ("schema.registry.ssl.truststore.location", "schema.registry.ssl.ca.location")
_BAD_ESCAPE = r"has a \u without the four hex digits of a character; write a backslash as \\"
_JAAS_OPTION = re.compile(
    r"""([\w.]+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;]+))"""
)
_LINE = re.compile(r"\s*([^#!\s][^=:\s]*)\s*([=:]?)\s*(.*?)\\?")
_NAME = re.compile(r"[a-z][a-z\d]*([._-][a-z\d]+)+")


class Properties:
    """Values by name. `a.b` is looked for in the file, then in the variable `prefix` + A_B.

    This is no dict, so that no repr can show a password.
    """

    def __init__(self, path: str | None, prefix: str = READING) -> None:
        self._path, self.prefix = path, prefix
        self._values: dict[str, str] = {}
        self._lines: list[str] = []
        self._used = {ISOLATION, *REGISTRY_ACCOUNT, *REGISTRY_AUTHORITY}
        """The names asked for, and those that only a reader will ask for."""
        if path is not None:
            try:
                text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
                # Java keeps the spaces that end a line, which nobody sees or means.
                self._lines = [line.rstrip() for line in text.split("\n")]
                self._values = javaproperties.loads("\n".join(self._lines))
                "".join(self._values.values()).encode()  # fails on half a surrogate pair
            except OSError as error:
                raise SourceError(f"cannot read the properties {path}: {error.strerror}") from None
            except ValueError:  # which quotes what may be a password
                raise SourceError(f"{path} {_BAD_ESCAPE}") from None

    def _variable(self, name: str) -> str:
        return self.prefix + name.upper().replace(".", "_")

    def get(self, *names: str) -> str | None:
        """The value of the first of these synonyms that has one."""
        self._used.update(names)
        values = [*map(self._values.get, names), *map(os.environ.get, map(self._variable, names))]
        return next((value for value in values if value is not None), None)

    def in_file(self, name: str) -> bool:
        return name in self._values

    def jaas(self) -> dict[str, str]:
        """The options of the login module in `sasl.jaas.config`."""
        options = _JAAS_OPTION.findall(self.get("sasl.jaas.config") or "")
        try:
            return {name: javaproperties.unescape("".join(value)) for name, *value in options}
        except javaproperties.InvalidUEscapeError:
            raise SourceError(f"sasl.jaas.config {_BAD_ESCAPE}") from None

    def entries(self) -> Iterator[tuple[str, str, str]]:
        """The name, value and place of each line and variable that is not left empty.

        Each line is taken by itself, even if a later one overrules it or a backslash swallows it.
        """
        for number, line in enumerate(self._lines, 1):
            found = _LINE.fullmatch(line.replace("\0", ""))  # as UTF-16 has them
            if found and (found[3] or not found[2]):
                yield found[1], found[3], f"line {number} of {self._path}"
        for name, value in os.environ.items():
            prefix = WRITING if name.upper().startswith(WRITING) else READING
            if value and prefix == self.prefix and name.upper().startswith(prefix):
                yield name[len(prefix) :], value, f"the variable {name}"

    def _shown(self, name: str) -> str | None:
        """What does not look like a property may be a password that has slipped to its own line."""
        return name if self._values[name] and _NAME.fullmatch(name) else None

    def list_unused(self) -> None:
        if names := [self._shown(name) for name in self._values if name not in self._used]:
            others = [f"{names.count(None)} more"] if None in names else []
            _warn_once(f"ignored in {self._path}: {listed([*filter(None, names), *others], 50)}")


@functools.cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
