"""Users' names and cells, as they stand in a message."""

from __future__ import annotations

from collections.abc import Iterable


def printable(text: str) -> str:
    r"""Somebody's text, with no power over a terminal or a log.

    >>> print(printable("a\x1b[2J\nb"))
    a\x1b[2J\nb
    """
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def quoted(text: object) -> str:
    shown = str(text)
    return f'"{printable(shown if len(shown) <= 60 else shown[:57] + "...")}"'


def shortened(name: str, longest: int, dots: str = "…") -> str:
    """A name's two ends, where long names differ."""
    half = longest // 2
    return name if len(name) <= longest else name[: half - 1] + dots + name[len(dots) - 1 - half :]


def listed(items: Iterable[str], most: int = 6) -> str:
    """
    >>> listed("abcde", 3)
    'a, b, c and 2 more'
    """
    items = list(items)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
