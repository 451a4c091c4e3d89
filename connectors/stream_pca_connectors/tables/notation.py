"""How a source writes its values. A model keeps this, so that a column has one reading for good.

A notation is plain JSON, and is replaced rather than changed. It may have these keys:

- `decimals`: name -> decimal mark, with that of all other columns under "".
- `booleans`: the names of the columns that hold true and false.
- `texts`: name -> why, for the columns that are left out because they do not hold numbers.
- `first_index`: whether LIBSVM input counts its features from 0 or from 1.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

Notation = Mapping[str, Any]

PRESUMED = "?"
"""In place of a mark: a point was taken for one, though no cell showed it, as in `850.000`."""
BOTH = ".,"
"""In place of a mark: some files have shown one, and some the other."""


def decimal_of(notation: Notation, name: str) -> str | None:
    marks: Mapping[str, str] = notation.get("decimals", {})
    return marks.get(name, marks.get(""))


def joined(one: Notation, other: Notation) -> dict[str, Any]:
    """That of the rows of both.

    >>> joined({"decimals": {"": "?"}}, {"decimals": {"": ".", "b": ","}, "first_index": 0})
    {'decimals': {'': '.', 'b': '.,'}, 'first_index': 0}
    """
    whole = {**other, **one}
    if "booleans" in other:
        whole["booleans"] = sorted({*whole["booleans"], *other["booleans"]})
    if "texts" in other:
        whole["texts"] = {**other["texts"], **whole["texts"]}
    if pairs := _marks(one, other):
        whole["decimals"] = {
            name: marks.pop() if len(marks) == 1 else "." if marks == {".", PRESUMED} else BOTH
            for name, marks in pairs.items()
        }
    return whole


def conflict(one: Notation, other: Notation) -> str | None:
    """Why the rows of one have been misread, if the other shows that they may have been."""
    if len({each["first_index"] for each in (one, other) if "first_index" in each}) > 1:
        return "some rows count their features from 0 and some from 1; fit the files together"
    if {PRESUMED, ","} in _marks(one, other).values():
        return (
            "some rows show a decimal comma, but in others a number like 1.234 was read with a "
            "decimal point; fit them all with --decimal , or --decimal ."
        )
    return None


def _marks(one: Notation, other: Notation) -> dict[str, set[str | None]]:
    names = {**one.get("decimals", {}), **other.get("decimals", {})}
    return {name: {decimal_of(one, name), decimal_of(other, name)} - {None} for name in names}
