"""Little-endian float32 or float64 values, with nothing around them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_pca_connectors.decoders.decoded import (
    FIRST_ROWS,
    Decoded,
    Decoder,
    lacks_majority,
    no_rows,
    position_names,
)
from stream_pca_connectors.selection import Kind, Selection
from stream_pca_connectors.tables.columns import Columns

_LABEL = "the messages"
_TEXT = re.compile(rb"[ -~\s]{16,}")
"""JSON or CSV of the right length would pass for floats, which are seldom all printable."""
_SURELY_TEXT = re.compile(rb"\s*[\[{][ -~\s]{14,}[\]}]\s*|[-+\d.,;eE\s]{16,}")


class RawDecoder(Decoder):
    """A message is one row, as long as most of the first ones; or, given a `width`, any number.

    >>> message = np.arange(4, dtype="<f4").tobytes()
    >>> RawDecoder(Selection(), "float32", width=2).decode([message, b"x"]).values.tolist()
    [[0.0, 1.0], [2.0, 3.0]]
    """

    def __init__(
        self, selection: Selection, dtype: str, width: int | None = None, names: Sequence[str] = ()
    ) -> None:
        self._columns, self._names = Columns(selection), names
        self._dtype = np.dtype(dtype).newbyteorder("<")
        self._width = width or len(names)
        self._many = bool(self._width)
        if self._width:  # a name that is not there is an error at once
            selection.pick(dict.fromkeys(position_names(self._width, names), Kind.NUMBER))

    @property
    def left_out(self) -> dict[str, str]:
        return self._columns.left_out

    def state(self) -> Any:
        return [self._width, self._columns.state()] if self._columns.settled else None

    def restore(self, state: Any) -> None:
        if isinstance(state, int):  # format version 1, which chose columns by their names alone
            self._width = state
            self._columns.matrix(_LABEL, np.empty((0, state)), str, self._names)
        elif state is not None:
            self._width = state[0]
            self._columns.restore(state[1])

    def _lengths(self, messages: Sequence[bytes]) -> list[int]:
        binary = (message for message in messages if not _TEXT.fullmatch(message))
        lengths = (divmod(len(message), self._dtype.itemsize) for message in binary)
        return [length for length, rest in lengths if length and not rest]

    def undecided(self, messages: Sequence[bytes]) -> bool:
        return not self._width and lacks_majority(self._lengths(messages)[:FIRST_ROWS])

    @np.errstate(invalid="ignore")  # a signalling NaN is a gap like any other
    def decode(self, messages: Sequence[bytes]) -> Decoded:
        if not self._width and (lengths := self._lengths(messages)):
            self._width = Counter(lengths).most_common(1)[0][0]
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
        if not len(table):
            return no_rows(faults)
        batch = self._columns.align(self._columns.matrix(_LABEL, table, str, self._names))
        origins = np.repeat(np.arange(len(counts)), counts)
        return Decoded(**vars(batch), origins=origins, faults=faults)
