"""A key is text, however it was stored, so that one device has one key by every route."""

from __future__ import annotations

from typing import Any


def key_text(value: Any) -> str | None:
    """None for a value that is missing or blank, or that has such a part.

    >>> [key_text(value) for value in ("pump-7", 7.0, True, ("north, upper", 7), "")]
    ['pump-7', '7', 'true', '"north, upper",7', None]
    """
    if isinstance(value, tuple):
        parts = [*map(key_text, value)]
        if len(parts) == 1 or None in parts:
            return None if None in parts else parts[0]
        return ",".join(_quoted(part) for part in parts if part) or None
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return None if value != value else str(int(value) if value.is_integer() else value)
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    return None if value is None else str(value).strip() or None


def _quoted(part: str) -> str:
    return '"' + part.replace('"', '""') + '"' if "," in part or '"' in part else part
