"""Which keys there are, and when each was last heard from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import RowError, StreamPCAError
from stream_pca.history import STALE_ROWS
from stream_pca.keyed.slots import Groups, Slots
from stream_pca.rows.arrays import Floats, Indices, State
from stream_pca.rows.tables import as_frame, is_gap
from stream_pca_connectors.keys import key_text, looked_up

_CLOCK_ROWS = 64
"""The stream's clock follows the median time of so many last rows, and so no wild stamp."""
_NOTICE = 0.1
"""A key that is overdue has this share of the span more to be heard from. After an outage, or when
a device with a fast clock joins, all the others are overdue at once."""


def read_keys(keys: Any, n_rows: int) -> list[Any]:
    """A hashable value for each row. A frame or a 2-D array gives tuples."""
    if keys is None:
        raise StreamPCAError("each row needs a key: pass keys= (by=, --by)")
    if hasattr(type(keys), "columns"):
        keys = as_frame(keys).rows()
    elif isinstance(keys, np.ndarray | np.generic) and keys.dtype.kind == "M":
        keys = keys.astype("datetime64[us]").tolist()  # nanoseconds would come as integers
    elif hasattr(keys, "to_pylist"):
        keys = keys.to_pylist()
    elif hasattr(keys, "to_list") or hasattr(keys, "tolist"):
        keys = keys.tolist() if hasattr(keys, "tolist") else keys.to_list()
    if not isinstance(keys, Iterable) or isinstance(keys, str | bytes):
        return [keys] * n_rows
    if len(keys := keys if type(keys) is list else list(keys)) != n_rows:
        raise StreamPCAError(f"there are {len(keys):,} keys for {n_rows:,} rows")
    return [*map(tuple, keys)] if n_rows and type(keys[0]) is list else keys


def _plain(key: Any) -> Any:
    """As a snapshot can hold it."""
    if isinstance(key, tuple):
        return tuple(map(_plain, key))
    key = key.astype("datetime64[us]") if isinstance(key, np.datetime64) else key
    key = key.item() if isinstance(key, np.generic) else key
    if is_gap(key) or key != key:  # NaT too
        return None
    return key if isinstance(key, str | int | float) else key_text(key)


def text_of(key: Any) -> str | None:
    return key_text(_plain(key))


class Roster:
    """Keys with the same text are one key. Each is listed as it was first given."""

    def __init__(self) -> None:
        self.keys: list[Any] = []
        self.texts: list[str] = []
        self.heard = Slots(row=0, time=np.nan, overdue=np.nan, age=0)
        """The stream's count of rows, and its time, after each key's last batch. The time since
        which it is overdue. And how many of its rows were skipped after the last that was not."""
        self.n_rows = self._swept = 0
        self._now = -np.inf
        self._slots: dict[Any, int] = {}  # by text, and by each value that has had that text
        self._times: Floats = np.empty(0)

    def slot(self, key: Any) -> int | None:
        return self._slots.get(text_of(key))

    def find(self, keys: Sequence[Any]) -> tuple[Indices, list[Any]]:
        """(each row's slot, the keys that would have to join for that, in order)"""
        try:
            return looked_up(self._slots, keys), []
        except KeyError:
            pass
        except TypeError as error:
            raise StreamPCAError(f"a key is text, a number, or a tuple of those: {error}") from None
        found: dict[Any, int] = dict.fromkeys(keys, -1)
        joining: dict[str, tuple[int, Any]] = {}
        for key in found:
            if (slot := self._slots.get(key)) is not None:
                found[key] = slot
            elif (text := text_of(key)) in self._slots:
                found[key] = self._slots[key] = self._slots[text]
            elif text is not None:
                found[key] = joining.setdefault(text, (len(self.keys) + len(joining), key))[0]
        slots = looked_up(found, keys)
        if len(keyless := np.flatnonzero(slots < 0)):
            raise RowError(dict.fromkeys(keyless.tolist(), "it has no key"))
        return slots, [key for _, key in joining.values()]

    def admit(self, keys: Sequence[Any]) -> None:
        for key in map(_plain, keys):
            self._slots[text := str(key_text(key))] = self._slots[key] = len(self.keys)
            self.keys.append(key)
            self.texts.append(text)
        self.heard.grow(len(self.keys))

    def hear(self, slots: Indices, times: Floats | None) -> None:
        self.n_rows += len(slots)
        self.heard["row"][slots] = self.n_rows
        if times is not None:
            self._times = np.append(self._times, times[-_CLOCK_ROWS:])[-_CLOCK_ROWS:]
            self._now = max(self._now, float(np.sort(self._times)[(len(self._times) - 1) // 2]))
            self.heard["time"][slots], self.heard["overdue"][slots] = self._now, np.nan
            np.maximum.at(self.heard["time"], slots, times)

    def grow_older(self, slots: Indices, skipped: NDArray[np.bool_] | None) -> list[str]:
        """Count these rows into the ages. Returns the keys that have just become stale."""
        ages = self.heard["age"]
        if skipped is None:
            ages[slots] = 0
            return []
        groups = Groups(slots)
        places = np.where(skipped[groups.order], -1, np.arange(len(slots)))
        last, before = np.maximum.reduceat(places, groups.starts), ages[groups.slots]
        ends = groups.starts + groups.sizes - 1
        before *= last < 0
        ages[groups.slots] = after = before + ends - np.maximum(last, groups.starts - 1)
        stale = groups.slots[(before < STALE_ROWS) & (after >= STALE_ROWS)]
        return [self.texts[slot] for slot in stale.tolist()]

    def active(self, span: Any) -> Indices | None:
        """The slots that have been heard from within so many rows, or so much time.

        None until there have been as many rows as keys since the last look, which pays for it.
        """
        if self.n_rows - self._swept < len(self.keys):
            return None
        self._swept, heard = self.n_rows, self.heard
        if not isinstance(span, timedelta):
            return np.flatnonzero(self.n_rows - heard["row"] <= span)
        heard["time"][np.isnan(heard["time"])] = self._now  # as of keys that a merge brought
        late = self._now - heard["time"] > span.total_seconds()
        heard["overdue"][late & np.isnan(heard["overdue"])] = self._now
        return np.flatnonzero(~(self._now - heard["overdue"] > _NOTICE * span.total_seconds()))

    def keep(self, slots: Indices) -> None:
        keys = [self.keys[slot] for slot in slots.tolist()]
        self.keys, self.texts, self._slots = [], [], {}
        self.heard.keep(slots)
        self.admit(keys)

    def state(self) -> State:
        own = {"keys": [*self.keys], "rows": self.n_rows, "times": self._times}
        return own | {"heard": self.heard.state(), "swept": self._swept, "now": str(self._now)}

    def restore(self, state: State) -> None:
        self.admit([tuple(key) if isinstance(key, list) else key for key in state["keys"]])
        self.heard.restore(state["heard"])
        self.n_rows, self._times = state["rows"], state["times"]
        self._swept, self._now = state["swept"], float(state["now"])
