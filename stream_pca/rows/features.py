"""A model's features, and matching a table's columns to them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from stream_pca.errors import StreamPCAError
from stream_pca.rows.arrays import Indices, Rows, take_columns
from stream_pca.rows.tables import Names, Table, repeated_name
from stream_pca_connectors.names import places_of
from stream_pca_connectors.wording import listed, quoted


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

    @cached_property
    def labels(self) -> Names:
        """The names, or `x0`, `x1`... for bare vectors."""
        return self.names or tuple(f"x{place}" for place in range(self.width))

    def same_as(self, other: Features | None) -> bool:
        return other is not None and (self.width, self.names) == (other.width, other.names)

    def match(self, names: Names | None) -> bool:
        """Whether columns of these names can be taken by position."""
        return names is self.names or names is None or self.names is None or names == self.names

    def joined(self, names: Names | None, room: int | None = None) -> tuple[Features, Names]:
        """(these features and as many new ones as there is `room` for, the other new names)"""
        new = () if self.match(names) else tuple(n for n in names or () if n not in self.places)
        if not (joining := new[:room]):
            return self, new
        return Features(self.width + len(joining), (*self.places, *joining)), new[len(joining) :]

    def source(self, names: Names) -> Indices:
        """Where each feature is among columns of these names; -1 if absent."""
        last = self._last
        if last is None or last[0] != names:
            if len(set(names)) < len(names):
                raise repeated_name(names)
            last = self._last = names, np.array(places_of(self.places, names))
        return last[1]

    def absent(self, names: Names) -> list[str]:
        return [self.labels[place] for place in np.flatnonzero(self.source(names) < 0)]

    def take(self, rows: Rows, names: Names) -> Rows:
        """Rows of these names with a column per feature, and gaps for those that are absent."""
        return rows if self.match(names) else take_columns(rows, self.source(names), np.nan)

    def arrange(self, table: Table, *, takes_gaps: bool) -> Rows:
        """The table's rows with a column per feature. Other named columns are passed over."""
        if self.names is None and table.names and table.names[0].isdigit():
            numbered = Features(self.width, tuple(map(str, range(self.width))))
            if numbered.places.keys() >= {*table.names}:  # a frame's default labels, reordered
                return numbered.arrange(table, takes_gaps=takes_gaps)
        if table.names is None or self.match(table.names):
            if table.rows.shape[1] != self.width:
                raise StreamPCAError(
                    f"row 0 has {table.rows.shape[1]} columns, but the model has "
                    f"{self.width} features"
                )
            return table.rows
        absent = self.absent(table.names)
        if len(absent) == self.width:
            raise StreamPCAError(f"the batch has none of the model's {columns_named(absent)}")
        if absent and not takes_gaps:
            raise StreamPCAError(
                f'the batch lacks {columns_named(absent)}; use missing="impute" or "zero" to '
                "treat an absent column as gaps"
            )
        return self.take(table.rows, table.names)


def columns_named(names: Sequence[str]) -> str:
    """
    >>> columns_named("abcdefg")
    'columns "a", "b", "c", "d", "e" and 2 more'
    """
    return f"column{'s' * (len(names) > 1)} {listed(map(quoted, names), 5)}"
