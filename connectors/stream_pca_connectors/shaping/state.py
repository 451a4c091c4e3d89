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
    """NumPy sorts small integers by radix, which is several times faster."""
    return np.argsort(numbers.astype(np.min_scalar_type(numbers.max(initial=0))), kind="stable")


def changes(*arrays: NDArray[Any]) -> Mask:
    """Where any of the arrays differs from its element before, and at the start."""
    changed = np.ones(len(arrays[0]), bool)
    changed[1:] = np.logical_or.reduce([array[1:] != array[:-1] for array in arrays])
    return changed


def ends(starts: Mask) -> Mask:
    """The last element of each group, from the first ones."""
    return np.roll(starts, -1)


def packed(array: NDArray[Any]) -> list[Any]:
    """As a position may hold it."""
    return [array.dtype.str, [*array.shape], array.tobytes()]


def unpacked(stored: list[Any]) -> NDArray[Any]:
    return np.frombuffer(stored[2], stored[0]).reshape(stored[1])


class Table:
    """A few numbers for each key and column, which begin as `blank`."""

    def __init__(self, *blank: float) -> None:
        self._blank, self.cells = blank, np.empty((0, 0, len(blank)))

    def grow(self, keys: int, columns: int) -> None:
        if (old := self.cells).shape[:2] != (keys, columns):
            self.cells = np.full((keys, columns, len(self._blank)), self._blank, float)
            self.cells[: old.shape[0], : old.shape[1]] = old


class Latest(Table):
    """The last value of each key and column, and its time."""

    def __init__(self) -> None:
        super().__init__(np.nan, np.nan)

    def before(
        self, keys: Indices, columns: Indices, values: Floats, times: Floats
    ) -> tuple[Floats, Floats]:
        """For each cell, the last value ahead of it that is no gap, and the time of that."""
        slots, table = keys * self.cells.shape[1] + columns, self.cells.reshape(-1, 2)
        order = stable_order(slots)
        slots, first = slots[order], changes(slots[order])
        # Each slot's cells follow what the table has for it.
        places = np.arange(len(slots)) + np.cumsum(first)
        series = np.empty((len(slots) + int(first.sum()), 2))
        series[places, 0], series[places, 1] = values[order], times[order]
        series[places[first] - 1] = table[slots[first]]
        counts = ~np.isnan(series[:, 0])
        counts[places[first] - 1] = True
        latest = np.maximum.accumulate(counts * np.arange(len(series)))
        table[slots[first]] = series[latest[places[ends(first)]]]
        sources = np.empty_like(order)
        sources[order] = latest[places - 1]
        return series[sources, 0], series[sources, 1]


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
        return Rows(*(part[rows] for part in vars(self).values()))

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
