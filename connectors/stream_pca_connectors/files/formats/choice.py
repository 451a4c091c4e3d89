"""Which table is meant, in a file that may hold several: arrays, sheets or stacked text."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.wording import listed, quoted

Shape = Sequence[int | None]
"""The number of rows, or None if it is dear to count, then the axes of the numbers in a row."""


def choose_table(label: str, shapes: Mapping[str, Shape], asked: str | None) -> str:
    """The name of the table that is `asked` for, by name or number, or of the only plausible one.

    Labels, settings and notes are not plausible beside a table of two rows and two columns.

    >>> choose_table("a.npz", {"X": (150, 4), "y": (150,), "rate": (1, 1)}, None)
    'X'
    >>> choose_table("a.npz", {"train": (900, 8, 8), "test": (100, 8, 8)}, "2")
    'test'
    """
    names = list(shapes)
    if asked is not None and asked in shapes:
        return asked
    if asked and asked.isdecimal() and 1 <= int(asked) <= len(names):
        return names[int(asked) - 1]
    best = max(map(_plausibility, shapes.values()), default=0)
    likely = [name for name in names if _plausibility(shapes[name]) == best]
    if asked is None and len(likely) == 1:
        return likely[0]
    if not names:
        raise SourceError(f"{label}: it holds no table of numbers")
    offered = likely + [name for name in names if asked is not None and name not in likely]
    tables = listed((f"{quoted(name)} ({_described(shapes[name])})" for name in offered), 20)
    if asked is None:
        raise SourceError(f"{label}: it holds several tables: {tables}; --array NAME picks one")
    raise SourceError(f"{label}: it has no table {quoted(asked)}, only {tables}")


def _plausibility(shape: Shape) -> int:
    rows, *axes = [2 if size is None else size for size in shape] or [0]
    return min(rows, math.prod(axes), 2)


def _described(shape: Shape) -> str:
    return " x ".join("?" if size is None else f"{size:,}" for size in shape)
