"""Laying names and labelled lines out on a terminal."""

from __future__ import annotations

import shutil
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import click

from stream_pca_connectors.wording import printable, shortened

NAMES_SHOWN, NAME_LENGTH, MARGIN = 20, 40, 10


def page_width() -> int:
    return min(shutil.get_terminal_size().columns, 120)


def name_of(name: str) -> str:
    return shortened(printable(name) or '""', NAME_LENGTH, "...")


def some(items: Sequence[str]) -> list[str]:
    if len(items) > NAMES_SHOWN:
        return [*some(items[: NAMES_SHOWN // 2]), f"and {len(items) - NAMES_SHOWN // 2:,} more"]
    return [f"{item}," for item in items[:-1]] + [*items[-1:]]


def cells(text: str) -> int:
    """The width on a terminal, where a Chinese character takes two cells."""
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)


def field(label: str, items: Iterable[str], width: int, margin: int = MARGIN) -> Iterator[str]:
    """Lines that break only between items, so that a name stays whole."""
    lines = [""]
    for item in items:
        if lines[-1] and margin + cells(lines[-1] + item.rstrip()) > width:
            lines.append("")
        lines[-1] += item + " "
    yield click.style(label.ljust(margin), bold=True) + lines[0].rstrip()
    yield from (" " * margin + line.rstrip() for line in lines[1:])
