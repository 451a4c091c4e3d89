"""What one cell means: a number as people write it, a gap, or a time."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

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
    if text[0].isalpha():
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


def quoted(text: object) -> str:
    """Somebody's text, short and harmless enough for a message."""
    shown = str(text)
    shown = shown if len(shown) <= 60 else shown[:57] + "..."
    return '"' + "".join(c if c.isprintable() else repr(c)[1:-1] for c in shown) + '"'


class Gaps:
    """The user's own codes for a missing value: words, numbers, or `COLUMN=NUMBER`.

    A number matches by value, so -200 also finds `-200,0` and `-2e2`.
    """

    def __init__(self, codes: Iterable[str] = ()) -> None:
        self.words: set[str] = set()
        self.numbers: list[tuple[str | None, float]] = []
        for code in codes:
            column, _, text = code.rpartition("=")
            value = to_number(text)
            if value is None:
                value = to_number(text, ",")
            if value is None or math.isnan(value):
                self.words.add(code.strip().lower())
            else:
                self.numbers.append((column or None, value))

    def number(self, text: str, decimal: str = ".") -> float | None:
        """`to_number`, with the user's words as gaps too. Numeric codes are left to `blank`."""
        value = to_number(text, decimal)
        return math.nan if value is None and text.strip().lower() in self.words else value

    def is_value(self, text: str) -> bool:
        """Whether `text` is a number or a word, and not a gap."""
        value = self.number(text)
        return value is None or not math.isnan(value)

    def blank(self, values: NDArray[Any], columns: Sequence[str] | None) -> NDArray[Any]:
        """(rows, columns) `values` with NaN for the numeric codes. The input is not changed."""
        for column, code in self.numbers:
            with np.errstate(over="ignore"):
                hit = values == values.dtype.type(code)
            if column is not None:
                hit &= np.array([name == column for name in columns]) if columns else False
            if hit.any():
                values = np.where(hit, np.nan, values)
        return values


def epoch_seconds(numbers: Any) -> NDArray[np.float64]:
    """Epoch numbers as seconds. Each one's size tells s, ms, µs and ns apart, from 1973 to 5138."""
    values = np.asarray(numbers, dtype=np.float64)
    unit = np.searchsorted([1e11, 1e14, 1e17], np.abs(values), side="right")
    return np.asarray(values / 1000.0**unit)


def to_seconds(value: object, decimal: str = ".") -> float | None:
    """An ISO date (UTC unless it names a zone) or an epoch number as seconds since the epoch.

    NaN for a gap, and None for anything else.

    >>> to_seconds("1970-01-01T01:00:30+01:00"), to_seconds(1_700_000_000_500)
    (30.0, 1700000000.5)
    """
    if isinstance(value, str):
        text = value.strip()
        if (value := to_number(text, decimal)) is None:
            try:
                value = datetime.fromisoformat(re.sub(r" ?(UTC|GMT|z)$", "Z", text))
            except ValueError:
                return None
    if value is None:
        return math.nan
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime(*value.timetuple()[:3])
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    if isinstance(value, int | float) and not isinstance(value, bool) and not abs(value) > 1e300:
        return float(epoch_seconds(value))
    return None
