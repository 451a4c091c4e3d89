"""Little-endian float32 or float64 values, with nothing around them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_pca_connectors.cells import Gaps
from stream_pca_connectors.decoders.decoded import (
    FIRST_ROWS,
    Decoded,
    finish,
    lacks_majority,
    position_names,
)
from stream_pca_connectors.selection import Selection

_TEXT = re.compile(rb"[ -~\s]{16,}")
"""JSON or CSV of the right length would pass for floats, which are seldom all printable."""
_SURELY_TEXT = re.compile(rb"\s*[\[{][ -~\s]{14,}[\]}]\s*|[-+\d.,;eE\s]{16,}")


class RawDecoder:
    """A message is one row, as long as most of the first ones; or, given a `width`, any number.

    >>> message = np.arange(4, dtype="<f4").tobytes()
    >>> RawDecoder(Selection(), "float32", width=2).decode([message, b"x"]).values.tolist()
    [[0.0, 1.0], [2.0, 3.0]]
    """

    def __init__(
        self, selection: Selection, dtype: str, width: int | None = None, names: Sequence[str] = ()
    ) -> None:
        self._selection, self._names, self._gaps = selection, names, Gaps(selection.na)
        self._dtype = np.dtype(dtype).newbyteorder("<")
        self._width = width or len(names)
        self._many = bool(self._width)
        self._places: dict[str, int] = {}
        self._used: list[int] | None = None
        self._columns: tuple[str, ...] | None = None
        self.left_out: dict[str, str] = {}
        if self._width:
            self.restore(self._width)

    def state(self) -> int | None:
        return self._width or None

    def restore(self, state: Any) -> None:
        self._width, chosen = state or self._width, self._selection
        roles = chosen.time_column or chosen.weight_column
        if self._width and (
            self._names or chosen.columns or chosen.exclude or chosen.features or roles
        ):
            names = position_names(self._width, self._names)
            pick = chosen.pick(dict.fromkeys(names))
            self._places = {name: place for place, name in enumerate(names)}
            self._columns, self.left_out = pick.used, pick.left_out
            if list(pick.used) != names:
                self._used = [self._places[name] for name in pick.used]

    def check_names(self) -> None:
        """The names were checked as soon as the width was known."""

    def _lengths(self, messages: Sequence[bytes]) -> list[int]:
        binary = (message for message in messages if not _TEXT.fullmatch(message))
        lengths = (divmod(len(message), self._dtype.itemsize) for message in binary)
        return [length for length, rest in lengths if length and not rest]

    def undecided(self, messages: Sequence[bytes]) -> bool:
        return not self._width and lacks_majority(self._lengths(messages)[:FIRST_ROWS])

    def decode(self, messages: Sequence[bytes]) -> Decoded:
        if not self._width and (lengths := self._lengths(messages)):
            self.restore(Counter(lengths).most_common(1)[0][0])
        width = self._width or 1
        sizes = np.fromiter(map(len, messages), np.int64, len(messages))
        counts, rest = np.divmod(sizes, width * self._dtype.itemsize)
        bad = (rest > 0) | (False if self._many else counts > 1)
        expected = f"{'rows of ' if self._many else ''}{self._width or 'whole'} {self._dtype.name}"
        faults = {
            index: f"its {sizes[index]:,} bytes are not {expected} values"
            for index in np.flatnonzero(bad).tolist()
        }
        if messages and _SURELY_TEXT.fullmatch(messages[0]):  # to look at all would be slow
            texts = [
                index for index, message in enumerate(messages) if _SURELY_TEXT.fullmatch(message)
            ]
            faults |= dict.fromkeys(texts, f"it is text, not {self._dtype.name} values")
        if faults:
            messages = [message for index, message in enumerate(messages) if index not in faults]
            counts[list(faults)] = 0
        table = np.frombuffer(b"".join(messages), self._dtype).reshape(-1, width)
        others = {name: table[:, self._places[name]] for name in self.left_out}
        carried = None
        if self._selection.carry and others:
            import polars as pl

            carried = pl.DataFrame(others)
        values = table if self._used is None else table[:, self._used]
        origins = np.repeat(np.arange(len(counts)), counts)
        roles = (self._selection.time_column, self._selection.weight_column)
        cells = {name: column.tolist() for name, column in others.items() if name in roles}
        rows = Decoded(values, self._columns, origins, faults, carried=carried)
        return finish(rows, self._selection, self._gaps, cells, {})
