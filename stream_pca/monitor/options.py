"""The monitor's options, checked once."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral, Real

from stream_pca.errors import OptionError
from stream_pca_connectors.options import option

SMOOTHING = 0.3
LEAST_WARM_UP = 100


def check_smoothing(weight: object) -> float:
    return _within("smoothing", weight, 0.01, 1)


def check_rate(share: object) -> float:
    return _within("false_alarm_rate", share, 1e-5, 0.25)


def _within(name: str, value: object, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise OptionError(f"{name} must be a number from {low:g} to {high:g}; got {value!r}")
    return float(value)


def _rows(name: str, value: object, least: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise OptionError(f"{name} must be a whole number of rows, {least} or more; got {value!r}")
    return int(value)


@dataclass(frozen=True)
class MonitorOptions:
    """Each field is an argument of `Monitor`, and a flag, of the same name."""

    false_alarm_rate: float = option(
        0.01, "SHARE", "The share of normal rows that may raise an alarm."
    )
    smoothing: float = option(
        SMOOTHING,
        "WEIGHT",
        "The newest row's weight in the score. Less finds smaller lasting faults; "
        "1 judges each row alone.",
    )
    warm_up: int | None = option(
        None,
        "ROWS",
        "Rows that are taken as normal, with no alarms. By default, as few as give a sound limit.",
    )
    frozen: bool = option(False, None, "Score against the given model, and learn nothing.")
    accept_after: int | None = option(
        None,
        "ROWS",
        "Take an episode this long as the new normal: forget the model and warm up "
        "again. By default, never.",
    )

    def __post_init__(self) -> None:
        plain = {
            "false_alarm_rate": check_rate(self.false_alarm_rate),
            "smoothing": check_smoothing(self.smoothing),
            "warm_up": _rows("warm_up", self.warm_up, LEAST_WARM_UP),
            "frozen": bool(self.frozen),
            "accept_after": _rows("accept_after", self.accept_after, 1),
        }
        for name, value in plain.items():
            object.__setattr__(self, name, value)
        if self.frozen and self.accept_after:
            raise OptionError("a frozen model cannot take on a new normal; drop accept_after")
