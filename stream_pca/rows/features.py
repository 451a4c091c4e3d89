"""A model's features, and matching a table's columns to them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from stream_pca.errors import StreamPCAError
from stream_pca.rows.arrays import Indices, Rows, take_columns
from stream_pca.rows.tables import Names, Table, repeated_name


class Features:
    """Named columns are matched by name, and others by position."""

    def __init__(self, width: int, names: Names | None) -> None:
        if not width:
            raise StreamPCAError("the rows have no columns")
        self.width = width
        self.names = names
        self._last: tuple[Names, Indices] | None = None
        if names is not None and len(self.places) < width:
            raise repeated_name(names)

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names or ())}

    def match(self, names: Names | None) -> bool:
        """Whether columns of these names can be taken by position."""
        return names is self.names or names is None or self.names is None or names == self.names

    def unknown(self, names: Names | None) -> Names:
        if names is None or self.match(names):
            return ()
        return tuple(name for name in names if name not in self.places)

    def extended(self, names: Names) -> Features:
        return Features(self.width + len(names), (*(self.names or ()), *names))

    def source(self, names: Names) -> Indices:
        """Where each feature is among columns of these names; -1 if absent."""
        last = self._last
        if last is None or last[0] != names:
            given = Features(len(names), names).places if names else {}
            last = self._last = names, np.array([given.get(name, -1) for name in self.places])
        return last[1]

    def arrange(self, table: Table, *, takes_gaps: bool) -> Rows:
        """The table's rows with a column per feature. Other named columns are passed over."""
        if self.names is None and table.names and table.names[0].isdigit():
            numbered = Features(self.width, tuple(map(str, range(self.width))))
            if not numbered.unknown(table.names):  # a frame's default labels, in another order
                return numbered.arrange(table, takes_gaps=takes_gaps)
        if table.names is None or self.match(table.names):
            if table.rows.shape[1] != self.width:
                raise StreamPCAError(
                    f"row 0 has {table.rows.shape[1]} columns, but the model has "
                    f"{self.width} features"
                )
            return table.rows
        source = self.source(table.names)
        if source.max() < 0:
            raise StreamPCAError(f"the batch has none of the model's {listed(self.names or ())}")
        if not takes_gaps and source.min() < 0:
            absent = [name for name, place in zip(self.places, source, strict=True) if place < 0]
            raise StreamPCAError(
                f'the batch lacks {listed(absent)}; use missing="impute" or "zero" to treat an '
                "absent column as gaps"
            )
        return take_columns(table.rows, source, np.nan)


def listed(names: Sequence[str]) -> str:
    """
    >>> listed("abcdefg")
    'columns "a", "b", "c", "d", "e" and 2 more'
    """
    shown = ", ".join(f'"{name}"' for name in names[:5])
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return f"column{'s' * (len(names) > 1)} {shown}{more}"
