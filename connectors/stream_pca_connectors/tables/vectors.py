"""A vector in one cell of text, as Python, NumPy, PyTorch and databases print it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca_connectors.cells import GapCodes, is_number, to_number
from stream_pca_connectors.selection import LONG_VECTOR
from stream_pca_connectors.wording import quoted

_START = re.compile(
    r"\s*(array|tensor|[\[({]|[-+]?[.0-9]++([eE][-+]?[0-9]+)?[,\s]+[-+.0-9nN][^\[]*$)"
)
_CALLS = r"(?s)(?:array|tensor|np\.[a-z]+[0-9]+)\(|,\s*[a-z_]+=.*"
_BRACKETS = "[](){}"
_BARE = str.maketrans(_BRACKETS, " " * len(_BRACKETS))


def elements_of(cell: str) -> list[str]:
    """Those of a cell that holds several numbers, and nothing else but gaps."""
    if not _START.match(cell) or is_number(cell) or ("]" in cell and cell.rstrip()[-1] not in "])"):
        return []
    bare = re.sub(_CALLS, " ", cell).translate(_BARE)
    elements = bare.split(",") if "," in bare else bare.split()
    plain = (len(each.split()) == 1 and to_number(each) is not None for each in elements)
    return elements if len(elements) > 1 and all(plain) else []


def is_vector(cell: str) -> bool:
    """Without square brackets, a few numbers may be a place, a date or a telephone's.

    >>> [*map(is_vector, ["[1, 2]", "array([1., 2.])", "1.5 2 9", "555 123 4567", "(40.7, -74.1)"])]
    [True, True, True, False, False]
    """
    least = 2 if "[" in cell else 3 if "." in cell else LONG_VECTOR
    return bool(_START.match(cell)) and len(elements_of(cell)) >= least


def usual_length(cells: Iterable[str], gaps: GapCodes, *, asked: bool) -> int | None:
    """The length of the vectors that a column holds, if it does. Lists of ids differ in length."""
    filled = [c for c in cells if (value := gaps.number(c)) == value]
    if not any(map(elements_of if asked else is_vector, filled)):
        return None
    length, count = Counter(len(elements_of(cell)) for cell in filled).most_common(1)[0]
    share = 0.5 if asked or any("." in cell for cell in filled) else 0.9
    return length if length and count > share * len(filled) else None


def to_matrix(
    cells: Any, length: int, gaps: GapCodes
) -> tuple[NDArray[np.float64], tuple[int, str] | None]:
    """A list or series of text as rows; and the index of a cell that is no such vector, and why."""
    import polars as pl

    from stream_pca_connectors.tables.series import to_numbers

    text = written = pl.Series("", cells).cast(pl.String).fill_null("")
    if text.str.contains("(", literal=True).any():
        text = text.str.replace_all(_CALLS, " ")
    text = text.str.replace_many([*_BRACKETS, ",", "\n", "\r", "\t"], [" "])
    lists = text.str.split(" ").list.filter(pl.element() != "")
    whole = (lists.list.len() == length).to_numpy()
    matrix, rows = np.full((len(text), length), np.nan), np.flatnonzero(whole)
    odd = [r for r in np.flatnonzero(~whole).tolist() if (v := gaps.number(text[r])) == v]
    odd += text.str.contains("...", literal=True).arg_true().head(1).to_list()
    if len(rows):
        values, element = to_numbers(lists.filter(whole).explode(), ".", gaps)
        matrix[rows] = values.reshape(-1, length)
        odd += [] if element is None else [int(rows[element // length])]
    if not odd:
        return matrix, None
    cell = written[row := min(odd)]
    if "..." in cell:
        return matrix, (row, "the vector was cut short with ... when it was printed; save it whole")
    return matrix, (row, f"{quoted(cell)} is not a vector of {length:,} numbers, as others are")
