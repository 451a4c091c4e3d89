"""How readings become rows, and what that needs of their source."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from stream_pca_connectors.options import CallError, flag, option
from stream_pca_connectors.selection import Selection
from stream_pca_connectors.times import parse_duration

MICROSECONDS = 1e6
"""In a second. Times are counted in whole ones, so that the edges of intervals are exact."""


@dataclass(frozen=True)
class Shaping:
    """An empty value switches off a step that a model would pass on."""

    pivot: str | None = option(
        None, "TAG:VALUE", "Each record is one reading: make a column of each tag."
    )
    resample: str | None = option(
        None, "TIME", "Give one row of means for each interval of this length, such as 10s."
    )
    rate: tuple[str, ...] = option(
        (), "A,B", "These columns or tags are counters: use their increase a second."
    )
    grace: str | None = option(
        None, "TIME", "Wait this much longer, in event time, for readings that are out of order."
    )
    stale: str | None = option(
        None,
        "TIME",
        "Carry a value forward for this long. By default 15m, or 10 intervals if that is more.",
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "rate", tuple(filter(None, self.rate)))
        for name in ("pivot", "resample", "grace", "stale"):
            if isinstance(value := getattr(self, name), timedelta):
                value = f"{value.total_seconds():f}s"
            object.__setattr__(self, name, None if value in ("", None) else str(value))
            if name != "pivot":
                self.duration(name)
        if self.pivot and not (self.tag and self.value and self.tag != self.value):
            raise ValueError(f"--pivot names two columns, as in tag:value, not {self.pivot!r}")
        if self.resample and not self.duration("resample"):
            raise ValueError("--resample must be longer than 0")
        if self.grace and not self.regroups:
            raise ValueError("--grace goes with --pivot or --resample")
        if self.stale and not self.resample:
            raise ValueError("--stale goes with --resample")

    def __bool__(self) -> bool:
        return self.regroups or bool(self.rate)

    @property
    def regroups(self) -> bool:
        """Whether the rows are other than the source's records."""
        return bool(self.pivot or self.resample)

    @property
    def tag(self) -> str:
        return (self.pivot or "").rpartition(":")[0]

    @property
    def value(self) -> str:
        return (self.pivot or "").rpartition(":")[2]

    def duration(self, name: str) -> int:
        """Of that option, in microseconds. 0 if it is not given."""
        if (text := getattr(self, name)) in (None, "0"):
            return 0
        if (span := parse_duration(text)) is None or span.days > 1e6:  # it must fit 64 bits
            raise ValueError(f"{flag(name)} takes a time, such as 10s, 5m or 1h, not {text!r}")
        return span // timedelta(microseconds=1)

    @property
    def freshness(self) -> float:
        """The microseconds for which a value is carried forward."""
        if self.stale or not self.resample:
            return self.duration("stale")
        return max(15 * 60 * MICROSECONDS, 10 * self.duration("resample"))

    def of_source(self, wanted: Selection) -> Selection:
        """What to read, so that the rows are as `wanted`."""
        seeks_time = not wanted.time_column
        read = replace(wanted, ordered=True, carry=wanted.carry or seeks_time)
        if self.rate:
            read = replace(read, known=(*wanted.known, *self.rate))
        if not self.regroups:
            return read
        if wanted.weight_column:
            raise CallError("--weight-column does not go with --pivot or --resample")
        read = replace(read, carry=seeks_time, grow=True, keys=False, typed=False, every_row=False)
        if not self.pivot:
            return read
        return replace(
            read,
            needs=(self.value,),
            texts=(*wanted.texts, self.tag),
            lenient=True,
            known=(),
            columns=(),
            exclude=(),
        )


def meaning(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The steps that decide what a row's values are. Rows of one model must agree in them."""
    return {"resample": settings.get("resample"), "rate": sorted(settings.get("rate", ())) or None}


def passed_on(settings: Mapping[str, Any], given: Mapping[str, Any]) -> tuple[str, ...]:
    """The settings of a model without which other rows would not be shaped as its own were."""
    chosen = {**settings, **given}
    steps = [name for name in ("pivot", "resample", "rate") if any(chosen.get(name, ""))]
    needs = {"time_column": steps, "by": steps, "grace": {*steps} - {"rate"}}
    needs["stale"] = {*steps} & {"resample"}
    return (*steps, *(name for name, needed in needs.items() if needed))
