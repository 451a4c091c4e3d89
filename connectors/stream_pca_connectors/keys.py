"""A key is text, however it was stored, so that one device has one key by every route."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from numbers import Real
from operator import itemgetter
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

MESSAGE_KEY, FILE = "@key", "@file"
"""What `--by` takes besides columns."""

_WHOLE = re.compile(r"-?(0|[1-9][0-9]*)\.0")
_LARGE = re.compile(r"-?[1-9](\.[0-9]{1,16})?e\+(1[6-9]|2[0-9])")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6}0*)?(Z|[-+]\d\d:?\d\d)?")
_ESCAPED = re.compile(rb"[^!-\[\]-~]")


@dataclass(frozen=True)
class Keys:
    """The key of each row, dictionary-encoded: row i has `texts[codes[i]]`."""

    texts: NDArray[Any]
    codes: NDArray[np.integer]

    @classmethod
    def of(cls, texts: Sequence[str]) -> Keys:
        import numpy as np

        return cls(np.array(texts, object), np.arange(len(texts)))

    def __getitem__(self, rows: slice | NDArray[Any]) -> Keys:
        return Keys(self.texts, self.codes[rows])

    def __iter__(self) -> Iterator[str]:
        return iter(self.tolist())

    def tolist(self) -> list[str]:
        return self.texts.take(self.codes).tolist()  # type: ignore[no-any-return]

    def rows_of(self, key: str) -> NDArray[np.intp]:
        return (self.texts == key).take(self.codes).nonzero()[0]  # type: ignore[no-any-return]


def key_text(value: Any) -> str | None:
    r"""None for a value that is missing or blank, or that has such a part.

    >>> [key_text(value) for value in ("pump-7", 7.0, True, ("north, upper", 7), "")]
    ['pump-7', '7', 'true', '"north, upper",7', None]

    Text is kept, but for the ways in which libraries write a whole float, a boolean or a time.

    >>> [key_text(value) for value in ("007", "1.10", "NA", "7.0", "TRUE")]
    ['007', '1.10', 'NA', '7', 'true']
    >>> [key_text(value) for value in (datetime(2026, 3, 1), "2026-03-01T13:00:00.000+01:00")]
    ['2026-03-01', '2026-03-01 12:00:00']
    >>> print(key_text(b"pump-7"), key_text(b"\0\n"), key_text(b"\0 "))
    pump-7 \x00\x0a \x00\x20
    """
    if isinstance(value, tuple):
        parts = [*map(key_text, value)]
        if len(parts) == 1 or None in parts:
            return None if None in parts else parts[0]
        return ",".join(_quoted(part) for part in parts if part) or None
    if isinstance(value, bytes):
        value = _decoded(value)
    elif value is None or (
        not isinstance(value, str) and isinstance(value, Real) and value != value
    ):
        return None
    text = str(value).strip()
    if _WHOLE.fullmatch(text):
        return "0" if text == "-0.0" else text[:-2]
    if _LARGE.fullmatch(text):
        return str(int(float(text)))
    if _MOMENT.fullmatch(text):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text)
            moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
            return str(moment).removesuffix(" 00:00:00")
    return text.lower() if text.lower() in ("true", "false") else text or None


def _decoded(data: bytes) -> str:
    """Binary keys, such as integers and a registry's records, are escaped so that no two meet."""
    with suppress(UnicodeDecodeError):
        if (text := data.decode()).isprintable() and "\\x" not in text:
            return text
    return _ESCAPED.sub(lambda byte: b"\\x%02x" % byte[0][0], data).decode()


def _quoted(part: str) -> str:
    return '"' + part.replace('"', '""') + '"' if "," in part or '"' in part else part


def looked_up(numbers: Mapping[Any, int], keys: Sequence[Any]) -> NDArray[np.intp]:
    """The number of each key. Two loops in C take half the time of `numpy.fromiter`."""
    import numpy as np

    found = itemgetter(*keys)(numbers) if len(keys) > 1 else [numbers[key] for key in keys]
    return np.frombuffer(bytearray(struct.pack(f"{len(keys)}n", *found)), np.intp)
