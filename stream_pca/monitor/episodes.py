"""Episodes: stretches of alarms that are worth someone's attention, and what explains them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

Label = str | int
"""A feature's name or, where features have none, its column."""

_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Finding:
    """What one feature did.

    >>> print(Finding("flow", 0.9, "fell", 29.5012, 31.94))
    flow fell from 31.9 to 29.5
    """

    feature: Label
    share: float
    """Of the evidence."""
    direction: str | None = None
    """ "rose", "fell", "swung", "stuck" or "silent"."""
    seen: float | None = None
    """A mean over the alarms, weighted by their evidence up to a cap. Of a spike, its value."""
    expected: float | None = None
    """From its level, and from the features that are not blamed."""

    def __str__(self) -> str:
        return f"{name_of(self.feature)} {self.deed}".strip()

    @property
    def deed(self) -> str:
        """Empty for an episode from an older snapshot, which has no values."""
        if self.seen is None or self.expected is None:
            return "fell silent" if self.direction else ""
        expected, seen = told_apart(self.expected, self.seen)
        if self.direction == "stuck":
            return f"stuck at {seen}"
        if self.direction == "swung":
            return f"swung widely around {expected}"
        return f"{self.direction} from {expected} to {seen}"


@dataclass(frozen=True)
class Episode:
    """Rows are counted from 0, over all that the monitor has been given. Times are in UTC."""

    number: int
    """From 1."""
    start: int
    """The first alarm of those that made it open."""
    opened: int
    """The row at which the evidence was enough."""
    end: int
    """The last alarm before the evidence began to fade."""
    peak: float
    """The highest score."""
    findings: tuple[Finding, ...]
    """Of up to three features, the likeliest first."""
    ongoing: bool = False
    """Until enough quiet rows have come."""
    start_time: datetime | None = None
    end_time: datetime | None = None

    @property
    def rows(self) -> int:
        return self.end - self.start + 1

    @property
    def culprit(self) -> Label:
        return self.findings[0].feature

    @property
    def blame(self) -> dict[Label, float]:
        """Each blamed feature's share of the evidence."""
        return {finding.feature: finding.share for finding in self.findings}

    @property
    def explanation(self) -> str:
        return "; ".join(map(str, self.findings))

    @property
    def when(self) -> str:
        """Its clock times, or else its rows."""
        first, last = self.start_time, self.end_time
        if first is None or last is None:
            return (
                f"rows {self.start:,} to {self.end:,}" if self.rows > 1 else f"row {self.start:,}"
            )
        until = f" to {last:%H:%M:%S}" if last.date() == first.date() else f" to {last:%F %T}"
        return f"{first:%F %T}{until if self.rows > 1 else ''}"

    @property
    def gravity(self) -> float:
        return self.rows * math.log1p(self.peak)


def name_of(feature: Label) -> str:
    return f"x{feature}" if isinstance(feature, int) else feature


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else _EPOCH + timedelta(seconds=max(seconds, -6e10))


def told_apart(first: float, second: float) -> tuple[str, str]:
    """Both, with digits enough to show their difference.

    >>> told_apart(1013.25, 1013.371), told_apart(0.5, 2e12)
    (('1013.25', '1013.37'), ('0.5', '2e+12'))
    """
    size = max(abs(first), abs(second))
    digits = 2 + math.log10(size / abs(first - second)) if first != second else 6
    whole = math.log10(size) + 1 if 1 < size < 1e9 else 0
    places = int(min(15, max(3, round(digits, 6) + 0.5, whole)))
    return f"{first:.{places}g}", f"{second:.{places}g}"


def foremost(episodes: Sequence[Episode], count: int) -> list[Episode]:
    """Those most worth a look, by length and height."""
    return sorted(episodes, key=lambda episode: -episode.gravity)[:count]
