"""How many keys there may be, and for how long."""

from __future__ import annotations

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

    def __post_init__(self) -> None:
        most = self.max_keys
        if isinstance(most, bool) or not isinstance(most, Integral) or most < 1:
            raise OptionError(f"max_keys must be a count of 1 or more; got {most!r}")
        if self.retire_after is not None:
            object.__setattr__(self, "retire_after", parse_span(self.retire_after, "retire_after"))

    @property
    def timed(self) -> bool:
        return isinstance(self.retire_after, timedelta)

    def as_json(self) -> dict[str, object]:
        span = self.retire_after
        idle = f"{span.total_seconds():f}s" if isinstance(span, timedelta) else span
        return {"max_keys": self.max_keys, "retire_after": idle}
