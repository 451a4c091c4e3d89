"""Times and durations. A time is held as seconds since the epoch."""

from __future__ import annotations

import math
import re
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, Any

from stream_pca_connectors.wording import quoted

if TYPE_CHECKING:  # options are checked before NumPy is loaded
    import numpy as np
    from numpy.typing import NDArray

FINER_UNITS = 1e11
"""An epoch number this large is not in seconds, where it would be in the year 5138."""

_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_TERM = r"(\d+(?:\.\d*)?|\.\d+)\s*([a-z]+)\s*"
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?")


def parse_duration(text: str) -> timedelta | None:
    """A time such as 30s, or None. A capital M could be minutes, months or millions.

    >>> parse_duration("1h30m"), parse_duration("5M"), parse_duration("5")
    (datetime.timedelta(seconds=5400), None, None)
    """
    text = text.strip()
    if text.endswith("M") or not re.fullmatch(f"(?:{_TERM})+", text.lower()):
        return None
    try:
        terms = re.findall(_TERM, text.lower())
        return timedelta(seconds=sum(float(size) * _SECONDS[unit] for size, unit in terms))
    except (KeyError, OverflowError):
        return None


def epoch_seconds(numbers: Any) -> NDArray[np.float64]:
    """Epoch numbers as seconds. Each one's size tells s, ms, µs and ns apart, from 1973 to 5138."""
    import numpy as np

    values = np.asarray(numbers, dtype=np.float64)
    sizes = np.abs(values)
    if not (sizes >= FINER_UNITS).any():
        return values
    unit = np.searchsorted(FINER_UNITS * np.array([1, 1e3, 1e6]), sizes, side="right")
    return np.where(np.isinf(values), values, bounded(values / 1000.0**unit))


def bounded(seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Absurd times, moved in so far that they stay the same when read as epoch numbers."""
    return seconds.clip(1 - FINER_UNITS, FINER_UNITS - 1)


def date_seconds(value: str | date) -> float | None:
    """A date, or ISO text, in UTC unless it names a zone. None for any other text."""
    if not isinstance(value, datetime):
        text = str(value).strip()
        try:
            value = datetime.fromisoformat(re.sub(r" ?(UTC|GMT|z)$", "Z", text))
        except ValueError:
            return None
    seconds = (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    return min(seconds, FINER_UNITS - 1)


def to_seconds(cell: object, decimal: str = ".") -> float | None:
    """A date or an epoch number. NaN for a gap, and None for anything else.

    >>> to_seconds("1970-01-01T01:00:30+01:00"), to_seconds(1_700_000_000_500)
    (30.0, 1700000000.5)
    """
    if isinstance(cell, date) or (isinstance(cell, str) and "-" in cell.lstrip()[4:5]):
        return date_seconds(cell)
    if isinstance(text := cell, str):
        from stream_pca_connectors.cells import to_number

        if (cell := to_number(text, decimal)) is None:
            return date_seconds(text)
    if isinstance(cell, int | float) and not isinstance(cell, bool) and not abs(cell) > 1e300:
        return float(epoch_seconds(cell))
    return math.nan if cell is None else None


def not_a_time(cell: object) -> str:
    return (
        f"{quoted(cell)} is neither an ISO date, such as 2024-03-01T12:00:00Z, nor an epoch number"
    )


def compact_date(seconds: NDArray[np.float64]) -> str | None:
    """The first of these epoch numbers as it was written, if all may be dates without separators.

    >>> compact_date(epoch_seconds([20260131235959, 20260201000000]))
    '20260131235959'
    """
    for factor in (1, 1000):  # with a time of day, it was taken for milliseconds
        written = (f"{number:.15g}" for number in seconds[:100] * factor)
        if all(map(_COMPACT_DATE.fullmatch, written)):
            return f"{seconds[0] * factor:.15g}"
    return None
