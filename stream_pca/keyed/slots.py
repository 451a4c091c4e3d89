"""Arrays with an entry for each key, and a batch's rows gathered by key."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.rows.arrays import Indices, State

_TILE_CELLS = 1 << 15
"""Few enough to stay in the cache."""


class Slots:
    """Each key has a slot: its place along the first axis of every array. New slots are blank."""

    def __init__(self, **blanks: Any) -> None:
        self._blanks = {name: np.asarray(blank) for name, blank in blanks.items()}
        self._arrays = {name: blank[None][:0] for name, blank in self._blanks.items()}
        self.size = self._capacity = 0

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name][: self.size]

    def take(self, slots: Indices | int, names: Iterable[str] = ()) -> State:
        """A copy of these arrays' entries, or of all."""
        return {name: self[name].take(slots, 0) for name in names or self._blanks}

    def set(self, slots: Indices | int, values: State) -> None:
        for name, value in values.items():
            self._arrays[name][slots] = value

    def grow(self, size: int) -> None:
        if size > self._capacity:
            more = size + size // 4 - self.size
            self._arrays = {
                name: np.concatenate([self[name], np.broadcast_to(blank, (more, *blank.shape))])
                for name, blank in self._blanks.items()
            }
            self._capacity = self.size + more
        self.size = size

    def keep(self, slots: Indices) -> None:
        self.restore(self.take(slots))

    def state(self) -> State:
        return {name: self[name].copy() for name in self._blanks}

    def restore(self, state: State) -> None:
        self._arrays = {name: np.array(state[name]) for name in self._blanks}
        [self.size] = {*map(len, self._arrays.values())}
        self._capacity = self.size


class Groups:
    """The rows `order[start : start + size]` are those of one slot, in the order they came."""

    def __init__(self, slots: Indices) -> None:
        narrow = slots.astype(np.uint16) if slots.max(initial=0) < 1 << 16 else slots
        self.order = np.argsort(narrow, kind="stable")  # of 16 bits, a radix sort
        self.sorted = slots[self.order]
        self.starts = np.flatnonzero(np.diff(self.sorted, prepend=-1))
        self.slots, self.sizes = self.sorted[self.starts], np.diff(self.starts, append=len(slots))

    def spans(self, which: NDArray[np.bool_] | slice = slice(None)) -> Iterator[tuple[int, slice]]:
        """The slot of each of these groups, with its part of `order`."""
        starts, ends = self.starts[which].tolist(), (self.starts + self.sizes)[which].tolist()
        return zip(self.slots[which].tolist(), map(slice, starts, ends), strict=True)

    def tiles(self, width: int) -> Iterator[tuple[Indices, Indices, NDArray[np.bool_]]]:
        """Groups of about one size together, for stacked products of rows of this width.

        Each is (which groups, their rows (groups, size), which of those are more than padding).
        """
        step = 1 << (np.log2(self.sizes).astype(np.intp) - 2).clip(0)
        padded = -(-self.sizes // step) * step
        for size in np.unique(padded).tolist():
            alike, places = np.flatnonzero(padded == size), np.arange(size)
            most = 1 + _TILE_CELLS // (max(size, width) * width)
            for first in range(0, len(alike), most):
                some = alike[first : first + most]
                real = places < self.sizes[some, None]
                yield some, self.order[self.starts[some, None] + places * real], real
