"""What every decoder agrees on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stream_pca_connectors.names import unnamed
from stream_pca_connectors.protocol import Batch

FIRST_ROWS = 20
"""The first rows, whose majority settles the columns."""
LONGEST_DECIMAL = 1024
"""Bytes. The time to read one grows with the square of its length."""


class BadMessageError(ValueError):
    """One message cannot be used. The others can."""


@dataclass(frozen=True, kw_only=True)
class Decoded(Batch):
    """The rows of some messages. A message gives all of its rows or none."""

    origins: NDArray[np.int64]
    """The index of each row's message, ascending."""
    faults: dict[int, str]
    """The index of each bad message -> why."""

    PER_ROW = (*Batch.PER_ROW, "origins")

    def without(self, faults: Mapping[int, str]) -> Decoded:
        """With these messages bad as well."""
        if not faults:
            return self
        good = np.flatnonzero(~np.isin(self.origins, list(faults)))
        return replace(self[good], faults={**self.faults, **faults})


class Decoder(Protocol):
    @property
    def left_out(self) -> Mapping[str, str]: ...

    def undecided(self, messages: Sequence[bytes]) -> bool:
        """Whether these would be the first rows, and are too few or unlike to settle columns."""

    def decode(self, messages: Sequence[bytes]) -> Decoded: ...

    def finish(self) -> None:
        """At the end of the input, give any advice that has been waiting for more rows."""
        return

    def check_names(self) -> None:
        """At the end of the input, raise a `SourceError` for a name that no field has matched."""
        return

    def state(self) -> Any:
        """The columns settled so far, as plain JSON; None before the first row."""

    def restore(self, state: Any) -> None: ...


def lacks_majority(shapes: Sequence[object]) -> bool:
    """Whether a few first rows fail to agree: most of them, and at least two, on one shape."""
    half = max(1, len(shapes) / 2)
    return 0 < len(shapes) < FIRST_ROWS and max(map(shapes.count, shapes)) <= half


def unreadable(kind: str, value: object) -> str:
    """Text for a value that its type does not allow. It harms only a field that is used.

    >>> unreadable("Timestamp", 10**18)
    'Timestamp(1000000000000000000)'
    """
    return f"{kind}({value!r})"


def position_names(width: int, names: Sequence[str]) -> list[str]:
    return list(names) or [*map(unnamed, range(width))]


def no_rows(faults: dict[int, str]) -> Decoded:
    return Decoded(np.empty((0, 0)), None, origins=np.empty(0, np.int64), faults=faults)
