"""From dicts, and frames with any labels, to the engine's rows and names."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Mapping
from itertools import filterfalse
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np

from stream_pca.errors import StreamPCAError
from stream_pca.rows.arrays import LARGEST, Floats, Indices, Rows, take_columns
from stream_pca.rows.screening import refuse_faults
from stream_pca.rows.tables import Names, as_frame, read_table
from stream_pca_connectors.names import places_of

Sample = Mapping[Any, Any]

# A double's last byte holds its sign and the top of its exponent. These are the values of that
# byte which prove it finite and below LARGEST, at a quarter of the cost of asking NumPy.
_SOUND_BYTES = bytes(b for b in range(256) if b & 0x7F < struct.pack("<d", LARGEST)[7] & 0x7F)


class Keys:
    """The keys that a model knows, in the order of its features. Immutable.

    >>> keys = Keys().joined(new_keys({"b": 1, "a": 2}, ())).joined([7])
    >>> keys.keys, keys.names
    (('a', 'b', 7), ('a', 'b', '7'))
    >>> keys.row({"b": 1, 7: None, "a": 2})
    array([ 2.,  1., nan])
    """

    def __init__(self, keys: tuple[Hashable, ...] = (), names: Names = ()) -> None:
        self.keys, self.names, self.width = keys, names, len(keys)
        self._blank = dict.fromkeys(keys, math.nan)
        self.places = {key: place for place, key in enumerate(keys)}
        self._pack = struct.Struct(f"<{len(keys)}d").pack
        # Of a single key, itemgetter gives no tuple.
        self._values: Callable[[Sample], Collection[Any]] = (
            itemgetter(*keys) if len(keys) > 1 else lambda x: [x[key] for key in keys]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Keys, (self.keys, self.names)

    def joined(self, new: Collection[Hashable]) -> Keys:
        """These keys and then the new ones."""
        if not new:
            return self
        names = dict.fromkeys(self.names)
        for key in new:
            name = str(key)
            while name in names:  # 1 and "1" are different keys
                name = f"{name} ({type(key).__name__})"
            names[name] = None
        return Keys((*self.keys, *new), tuple(names))

    def pack(self, x: Sample) -> bytes | None:
        """The short path: the row as doubles if every key has a sound number, else None."""
        # A Counter or a defaultdict would invent what is absent.
        if type(x) is not dict or len(x) < self.width:
            return None
        try:
            row = self._pack(*self._values(x))
        except (KeyError, struct.error):
            return None
        return None if row[7::8].translate(None, _SOUND_BYTES) else row

    def row(self, x: Sample) -> Floats:
        """(features,), read-only, as `doubles` reads them. Unknown keys are passed over."""
        cells = {**self._blank, **as_sample(x)}
        values = cells.values() if len(cells) == self.width else self._values(cells)
        return np.frombuffer(doubles(values, self.names), "<f8")

    def present(self, x: Sample) -> tuple[Indices, Floats]:
        """The places and values of the known keys that are not gaps."""
        places, x = self.places, as_sample(x)
        if not x.keys() <= places.keys():
            x = {key: value for key, value in x.items() if key in places}
        values = np.frombuffer(doubles(x.values(), x), "<f8")
        there = values == values
        return np.fromiter(map(places.get, x), np.intp, len(x))[there], values[there]

    def rows(self, X: Any) -> Rows:
        """(rows, features) of a frame, with NaN for a gap. Unknown columns are passed over."""
        frame = as_frame(X)
        labels = frame.columns
        known = [place for place, label in enumerate(labels) if label in self._blank]
        if len(known) < len(labels):
            labels = [labels[place] for place in known]
            X = frame[:, known].to_native()
        rows = read_table(X).rows if labels else np.empty((len(frame), 0))
        if rows.shape[1] != len(labels):
            raise StreamPCAError("a column holds vectors; give each element a column of its own")
        return take_columns(rows, np.array(places_of(self.keys, labels), np.intp), math.nan)


def new_keys(keys: Iterable[Hashable], known: Container[Hashable]) -> list[Hashable]:
    """Those that are not known, sorted so that a dict's order changes nothing."""
    return sorted(filterfalse(known.__contains__, keys), key=_rank)


def doubles(values: Collection[Any], names: Iterable[Hashable]) -> bytes:
    """The values, with NaN for a gap. Text, infinity or a huge value raises a named `RowError`."""
    form = f"<{len(values)}d"
    try:
        try:
            packed = struct.pack(form, *values)
        except struct.error:
            packed = struct.pack(form, *[math.nan if cell is None else cell for cell in values])
    except struct.error:
        cells = np.fromiter(values, object, len(values))[None]
        packed = struct.pack(form, *read_table(cells, tuple(map(str, names))).rows[0])
    if in_doubt := len(packed[7::8].translate(None, _SOUND_BYTES)):
        row = np.frombuffer(packed, "<f8")
        if in_doubt != np.count_nonzero(row != row):  # each should be a gap
            refuse_faults(row[None], tuple(map(str, names)), gaps_too=False)
    return packed


def as_sample(x: Any) -> Sample:
    if not hasattr(x, "keys"):
        raise StreamPCAError(f"expected a dict of features, got {type(x).__name__}")
    return x if type(x) is dict else dict(x)


def _rank(key: Hashable) -> tuple[int, Any, str]:
    """Numbers by value, and then the rest by their text."""
    if isinstance(key, Real):
        return 0, key, ""
    return 1, str(key), type(key).__qualname__
