"""What the steps remember. Keys and columns are numbered in the order of their coming."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


def stable_order(numbers: Indices) -> Indices:
    """As `argsort`. Sorting the numbers with their places in the low bits is far faster."""
    bits = len(numbers).bit_length()
    dtype: Any = np.uint32 if numbers.max(initial=0) < 1 << 32 >> bits else np.intp
    packed = numbers.astype(dtype) << bits | np.arange(len(numbers), dtype=dtype)
    packed.sort()
    return np.asarray(packed & (1 << bits) - 1, np.intp)


def changes(*arrays: NDArray[Any]) -> Mask:
    """Where any of the arrays differs from its element before, and at the start."""
    changed = np.zeros(len(arrays[0]), bool)
    changed[:1] = True
    for array in arrays:
        changed[1:] |= array[1:] != array[:-1]
    return changed


def ends(starts: Mask) -> Mask:
    """The last element of each group, from the first ones."""
    return np.roll(starts, -1)


class Table:
    """A few numbers for each key and column, which begin as `blank`."""

    def __init__(self, *blank: float) -> None:
        self._blank, self.cells = blank, np.empty((0, 0, len(blank)))

    def grow(self, keys: int, columns: int) -> None:
        if (old := self.cells).shape[:2] != (keys, columns):
            self.cells = np.full((keys, columns, len(self._blank)), self._blank, float)
            self.cells[: old.shape[0], : old.shape[1]] = old


def last_known(
    table: Floats, slots: Indices, values: Floats, times: Floats
) -> tuple[Floats, Floats]:
    """For each of the (rows, width) values, the last before it that is no gap, and its time.

    Rows follow those of their own slot. `table` is (slots, width, 2), and is kept up to date.
    """
    order, width = stable_order(slots), values.shape[1]
    first = changes(slots := slots[order])
    # Each slot's rows come after what the table has for it.
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) + np.cumsum(first)
    heads, tails = places[order[first]] - 1, places[order[ends(first)]]
    series, stamps = np.empty((2, len(order) + len(heads), width))
    series[places], stamps[places] = values, times[:, None]
    series[heads], stamps[heads] = np.moveaxis(table[slots[first]], 2, 0)
    known = ~np.isnan(series)
    known[heads] = True
    latest = np.maximum.accumulate(known * np.arange(series.size).reshape(series.shape))
    table[slots[first]] = np.stack([series.take(latest[tails]), stamps.take(latest[tails])], 2)
    return series.take(before := latest[places - 1]), stamps.take(before)


@dataclass(frozen=True)
class Rows:
    """Rows in the making. A value is its sum over its weight, and a gap has no weight."""

    keys: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    starts: Floats = field(default_factory=lambda: np.empty(0))
    sums: Floats = field(default_factory=lambda: np.empty((0, 0)))
    weights: Floats = field(default_factory=lambda: np.empty((0, 0)))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice | Indices | Mask) -> Rows:
        if isinstance(rows, slice):
            return Rows(*(part[rows] for part in vars(self).values()))
        places = np.flatnonzero(rows) if rows.dtype == bool else rows  # `take` is far the quickest
        return Rows(*(part.take(places, axis=0) for part in vars(self).values()))

    def __add__(self, other: Rows) -> Rows:
        if not (self and other):
            return self or other
        width = max(self.sums.shape[1], other.sums.shape[1])
        parts = (vars(rows.widened(width)).values() for rows in (self, other))
        return Rows(*map(np.concatenate, zip(*parts, strict=True)))

    def widened(self, width: int, columns: Indices | None = None) -> Rows:
        """With its columns first, or at these places, among so many."""
        if columns is None and width == self.sums.shape[1]:
            return self
        sums, weights = np.zeros((2, len(self), width))
        places = slice(self.sums.shape[1]) if columns is None else columns
        sums[:, places], weights[:, places] = self.sums, self.weights
        return Rows(self.keys, self.starts, sums, weights)
