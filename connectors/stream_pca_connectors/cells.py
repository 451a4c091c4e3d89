"""What one cell means: a number as people write it, or a gap."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca_connectors.names import unnamed

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "nan", "null", "none", "nil", "missing", "<na>", "(null)"}
    | {"\\n", "nat", "#n/a", "#na", "#n/a n/a", "#nv", "#div/0!", "#value!", "#num!", "#null!"}
    | {"#ref!", "#name?", "1.#qnan", "-1.#qnan", "1.#ind", "-1.#ind"}
)
"""The usual spellings of a missing value, in lower case. A run of `FILLERS` is one too."""
FILLERS = "?*.-\N{EN DASH}\N{EM DASH}"

GROUPING = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\u2019"
"""What may stand between groups of digits, besides the point or comma that is not the decimal."""
CURRENCIES = "$€£¥₹"
DATE = re.compile(r"\s*(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}:\d\d)")
"""How a date or a time of day begins."""
_TEXT_BITS = 0x7FFC << 48
TEXT = float(np.int64(_TEXT_BITS).view(np.float64))
"""A NaN that says by its bits, even as a float32, that its cell held text."""


def number_pattern(decimal: str) -> str:
    """A signed number, with or without groups (the Indian kind too), for `re` and polars alike."""
    group = f"[{GROUPING}{'.' if decimal == ',' else ','}]"
    indian = "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if decimal == "." else ""
    whole = f"(?:[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+{indian}|[0-9]+)"
    return f"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


_NUMBER = {decimal: re.compile(number_pattern(decimal)) for decimal in ".,"}
_BARE = {
    ".": str.maketrans("", "", GROUPING + ","),
    ",": str.maketrans(",", ".", GROUPING + "."),
}
_ASCII = {0x2212: "-", 0x2013: "-"} | {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
_CURRENCY = re.compile(f"^([-+]?)[{CURRENCIES}]\\s?|\\s?[{CURRENCIES}]$")
_FORTRAN = re.compile(r"(?<=[0-9])[dD](?=[-+][0-9]+$)")


def to_number(text: str, decimal: str = ".") -> float | None:
    """The number in `text`, NaN for a usual spelling of a gap, or None for anything else.

    >>> [to_number(text) for text in ("-.30", "1,234.5", "12%", "($5)", "***", "1,5")]
    [-0.3, 1234.5, 0.12, -5.0, nan, None]
    >>> to_number("1.234,5", decimal=",")
    1234.5
    """
    if "_" not in text and (decimal == "." or "." not in text):
        try:
            return float(text if decimal == "." else text.replace(",", "."))
        except ValueError:
            pass
    text = text.strip()
    if text.lower() in MISSING or not text.strip(FILLERS):
        return math.nan
    if text[0].isalpha() or ":" in text:
        return None
    text, divisor = text.translate(_ASCII), 1
    if text[0] == "(" and text[-1] == ")":  # an accountant's minus
        text = "-" + text[1:-1]
    elif text[-1] == "-":  # as SAP writes it
        text = "-" + text[:-1]
    if text[-1] == "%":
        text, divisor = text[:-1].rstrip(), 100
    text = _FORTRAN.sub("e", _CURRENCY.sub(r"\1", text))
    if _NUMBER[decimal].fullmatch(text):
        return float(text.translate(_BARE[decimal])) / divisor
    return None


def to_boolean(cell: str) -> float | None:
    """1 for true and 0 for false, in any letter case."""
    return {"true": 1.0, "false": 0.0}.get(cell.strip().lower())


def any_number(cell: str) -> float | None:
    """The number in a cell whose decimal mark is not yet known."""
    value = to_number(cell)
    return to_number(cell, ",") if value is None and ("," in cell or "." in cell) else value


def is_number(cell: str) -> bool:
    value = any_number(cell)
    return value is not None and not math.isnan(value)


def is_text(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which are `TEXT`, and not plain gaps."""
    return np.asarray(values.view(np.int64) == _TEXT_BITS)


class GapCodes:
    """The user's own codes for a missing value: words, numbers, or `COLUMN=NUMBER`.

    A number matches by value, so -200 also finds `-200,0` and `-2e2`. If it is `lenient`, every
    other word is `TEXT` but for true and false.
    """

    def __init__(self, codes: Iterable[str] = (), *, lenient: bool = False) -> None:
        self.lenient = lenient
        self.words: set[str] = set()
        self.numbers: list[tuple[str | None, float]] = []
        for code in codes:
            column, _, text = code.rpartition("=")
            if (value := any_number(text)) is None or math.isnan(value):
                self.words.add(code.strip().lower())
            else:
                self.numbers.append((column or None, value))

    def number(self, text: str, decimal: str = ".") -> float | None:
        """`to_number`, with the user's words as gaps too. Numeric codes are left to `blank`."""
        value = to_number(text, decimal)
        if value is None and text.strip().lower() in self.words:
            return math.nan
        if value is None and self.lenient:
            return TEXT if (value := to_boolean(text)) is None else value
        return value

    def sample(self, cells: Iterable[object]) -> list[float]:
        """The numbers among some cells of any type, without the gaps."""
        values = (self.number(str(cell)) for cell in cells)
        return [value for value in values if value is not None and not math.isnan(value)]

    def blank(self, values: Any, columns: Sequence[str] | None) -> Any:
        """Dense or CSR rows with NaN for the numeric codes. The input is not changed."""
        if not self.numbers:
            return values
        dense = isinstance(values, np.ndarray)
        cells = values if dense else values.data
        hits = np.zeros(cells.shape, bool)
        for column, code in self.numbers:
            with np.errstate(over="ignore"):  # floats hold the code as they would round it
                hit = cells == (cells.dtype.type(code) if cells.dtype.kind == "f" else code)
                single = float(np.float32(code))
            if cells.dtype == float and single != code and math.isclose(single, code, rel_tol=1e-7):
                hit |= cells == single  # a float32 column that was widened beside others
            if column is not None:
                names = columns or map(unnamed, range(values.shape[1]))
                chosen = np.array([name == column for name in names], bool)
                hit &= chosen if dense else chosen[values.indices]
            hits |= hit
        if not hits.any():
            return values
        cells = np.where(hits, np.nan, cells)
        return (
            cells if dense else type(values)((cells, values.indices, values.indptr), values.shape)
        )
