"""How many keys there may be, and for how long."""

from __future__ import annotations

import math
from dataclasses import dataclass
from datetime import timedelta
from numbers import Integral

from stream_pca.errors import OptionError
from stream_pca.options import parse_span
from stream_pca_connectors.options import option

MAX_KEYS = 100_000


@dataclass(frozen=True)
class KeyOptions:
    """Each field is an argument of `Keyed`, and a flag, of the same name."""

    max_keys: int = option(MAX_KEYS, "N", "Stop if --by gives more keys than this.")
    retire_after: str | int | float | timedelta | None = option(
        None, "ROWS|TIME", "Forget a key that has been idle for this long. By default, never."
    )
    silent_after: str | int | float | timedelta | None = option(
        None, "ROWS|TIME|never", "Report no monitored key as silent sooner than this."
    )

    def __post_init__(self) -> None:
        most = self.max_keys
        if isinstance(most, bool) or not isinstance(most, Integral) or most < 1:
            raise OptionError(f"max_keys must be a count of 1 or more; got {most!r}")
        for name in ("retire_after", "silent_after"):
            if (span := getattr(self, name)) not in (None, "never"):
                object.__setattr__(self, name, parse_span(span, name))
        if self.retire_after == "never":
            object.__setattr__(self, "retire_after", None)

    @property
    def timed(self) -> bool:
        return any(isinstance(span, timedelta) for span in vars(self).values())

    @property
    def least_silence(self) -> tuple[float, float]:
        """In rows, and in seconds."""
        if isinstance(span := self.silent_after, timedelta):
            return 0, span.total_seconds()
        return math.inf if isinstance(span, str) else span or 0, 0

    def as_json(self) -> dict[str, object]:
        return {
            name: f"{value.total_seconds():f}s" if isinstance(value, timedelta) else value
            for name, value in vars(self).items()
        }
