"""What every source and sink agrees on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np
    import polars as pl
    from numpy.typing import NDArray

Position = dict[str, Any]
"""Where a source stands, as plain JSON. It names the source too, and holds no secret."""


class SourceError(Exception):
    """Input or a service failed. The message says what, where, and what to do."""


@dataclass(frozen=True)
class Batch:
    """Rows in the order of their source. A batch of no rows means that the source is idle."""

    values: Any
    """(rows, columns) float32 or float64, NaN for a gap: an array or a SciPy CSR array."""
    columns: tuple[str, ...] | None
    """Names, or None for bare vectors. Element 3 of a vector `v` is `v[3]`. Later batches may
    bring more names."""
    locate: Callable[[int], str]
    """Where a row came from: `a.csv, line 7`, or `sensors, partition 0, offset 41`."""
    times: NDArray[np.float64] | None = None
    """Seconds since the epoch, from the time column or else the source's own timestamps."""
    weights: NDArray[np.float64] | None = None
    carried: pl.DataFrame | None = None
    """The columns left out, row for row, where the source was asked to carry them."""
    provisional: bool = False
    """The rows may be half written. They come last, and the source's position stays before them."""

    def __len__(self) -> int:
        return int(self.values.shape[0])


@dataclass(frozen=True)
class Status:
    """What a source can tell a person about itself."""

    left_out: Mapping[str, str] = field(default_factory=dict)
    """Column name -> why it is not among the values."""
    set_aside: int = 0
    """Bad messages so far, those before a resume included."""
    done: float | None = None
    """The share of the source that has been read, where that is known."""
    lag: int | None = None
    """Messages waiting, where that is known."""


class Source(Protocol):
    """Yields batches, and a position from which it can resume."""

    def seek(self, position: Position) -> None:
        """Resume, before the first read. A position in other data is a `SourceError`."""

    def read(self, limit: int | None = None) -> Batch | None:
        """The next batch, or None at the end. When idle it returns within half a second.

        A batch has at most `limit` rows, unless a single message holds more.
        """

    def position(self) -> Position:
        """The position after the last batch read."""

    def reject(self, batch: Batch, faults: Mapping[int, str]) -> Sequence[int]:
        """Hear that rows of the last batch (row -> reason) cannot be used.

        A stream sets their messages aside and returns all the rows of those messages, to be
        dropped. A file raises a `SourceError` that names the line.
        """

    def commit(self, position: Position) -> None:
        """Hear that everything up to `position` is safely stored."""

    def status(self) -> Status: ...

    def split(self) -> Sequence[Callable[[], Source]]:
        """Picklable openers of disjoint parts, which together are the source to its present end."""

    def close(self) -> None: ...


class Sink(Protocol):
    """Takes rows of results."""

    def write(self, rows: pl.DataFrame) -> None: ...

    def flush(self) -> None:
        """Return once everything written so far is durable."""

    def close(self, *, failed: bool = False) -> None:
        """Finish the output. After a failure, leave no half-written file."""
