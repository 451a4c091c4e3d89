"""What every decoder agrees on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from stream_pca_connectors.cells import Gaps, epoch_seconds, quoted, to_seconds

if TYPE_CHECKING:
    import polars as pl
    from numpy.typing import NDArray

    from stream_pca_connectors.selection import Selection

FIRST_ROWS = 20
"""The first rows, whose majority settles the columns."""


class BadMessageError(ValueError):
    """One message cannot be used. The others can."""


class NotNowError(Exception):
    """A service that decoding needs is down. The same messages can be tried again."""


@dataclass(frozen=True)
class Decoded:
    """The rows of some messages. A message gives all of its rows or none."""

    values: NDArray[Any]
    columns: tuple[str, ...] | None
    origins: NDArray[np.int64]
    """The index of each row's message, ascending."""
    faults: dict[int, str]
    """The index of each bad message -> why."""
    times: NDArray[np.float64] | None = None
    weights: NDArray[np.float64] | None = None
    carried: pl.DataFrame | None = None

    def rows(self, rows: slice | NDArray[np.int64], faults: dict[int, str]) -> Decoded:
        times, weights, carried = (
            None if part is None else part[rows]
            for part in (self.times, self.weights, self.carried)
        )
        kept: Any = (times, weights, carried)
        return Decoded(self.values[rows], self.columns, self.origins[rows], faults, *kept)

    def without(self, faults: Mapping[int, str]) -> Decoded:
        """With these messages bad as well."""
        if not faults:
            return self
        good = np.flatnonzero(~np.isin(self.origins, list(faults)))
        return self.rows(good, {**self.faults, **faults})


class Decoder(Protocol):
    @property
    def left_out(self) -> Mapping[str, str]: ...

    def undecided(self, messages: Sequence[bytes]) -> bool:
        """Whether these would be the first rows, and are too few or unlike to settle columns."""

    def decode(self, messages: Sequence[bytes]) -> Decoded: ...

    def check_names(self) -> None:
        """At the end of the input, raise a `SourceError` for a name that no field has matched."""

    def state(self) -> Any:
        """The columns settled so far, as plain JSON; None before the first row."""

    def restore(self, state: Any) -> None: ...


def lacks_majority(shapes: Sequence[object]) -> bool:
    """Whether a few first rows fail to agree: most of them, and at least two, on one shape."""
    return 0 < len(shapes) < FIRST_ROWS and max(map(shapes.count, shapes)) <= max(
        1, len(shapes) / 2
    )


def position_names(width: int, names: Sequence[str]) -> list[str]:
    return list(names) or [f"column_{place + 1}" for place in range(width)]


def finish(
    rows: Decoded,
    selection: Selection,
    gaps: Gaps,
    cells: Mapping[str, Sequence[Any]],
    faults: dict[int, str],
) -> Decoded:
    """Blank the user's codes, and read times and weights from their columns' `cells`.

    `faults` are of messages whose rows are still among `rows`.
    """

    def read(name: str | None, what: str) -> NDArray[np.float64] | None:
        if name is None:
            return None
        column = cells[name] if name in cells else [None] * len(rows.origins)
        numbers = _times(column) if what == "time" else _weights(column, gaps)
        for row in np.flatnonzero(~np.isfinite(numbers)).tolist():
            held = "there is no" if column[row] is None else f"{quoted(column[row])} is not a"
            faults[int(rows.origins[row])] = f"column {quoted(name)}: {held} {what}"
        return numbers

    times, weights = read(selection.time_column, "time"), read(selection.weight_column, "weight")
    values = gaps.blank(rows.values, rows.columns)
    whole = Decoded(values, rows.columns, rows.origins, rows.faults, times, weights, rows.carried)
    return whole.without(faults)


def _plain_numbers(cells: Sequence[Any]) -> NDArray[np.float64] | None:
    try:
        return np.array(cells, float) if set(map(type, cells)) <= {int, float} else None
    except OverflowError:
        return None


def _times(cells: Sequence[Any]) -> NDArray[np.float64]:
    numbers = _plain_numbers(cells)
    if numbers is None:
        return np.array([to_seconds(_moment(cell)) for cell in cells], float)
    return epoch_seconds(numbers)


def _moment(cell: Any) -> Any:
    """A plain ISO time need not be tried as every spelling of a number first."""
    try:
        return datetime.fromisoformat(cell) if cell[4] == "-" else cell
    except (ValueError, TypeError, LookupError):
        return cell


def _weights(cells: Sequence[Any], gaps: Gaps) -> NDArray[np.float64]:
    numbers = _plain_numbers(cells)
    return np.array([gaps.number(str(c)) for c in cells], float) if numbers is None else numbers
