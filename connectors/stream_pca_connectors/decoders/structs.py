"""A schema as msgspec types, which parse a record straight into floats.

This is the fast path. It takes only records that hold nothing new and nothing odd; any other
fails to parse, and is read field by field instead.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise, starmap
from operator import attrgetter, itemgetter
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.structs import astuple
from numpy.typing import NDArray

from stream_pca_connectors.decoders.fields import BOOLEAN, EMPTY, TEXT, Field

Tree = dict[str | int, "Field | Tree"]
MOST_HOPS = 128
"""msgspec looks for a key by going round the fields from the one before. Past so many steps a
key, it is quicker to parse to a dict and put that in order."""
_TEXT = str | list[str | bool | None] | None
_NOTHING = Annotated[str, Meta(max_length=0)] | Annotated[list[None], Meta(max_length=0)] | None


def tree_of(fields: Iterable[Field]) -> Tree:
    """Fields by path. Where two paths clash, the later one is left to the slow path."""
    root: Tree = {}
    for each in sorted(fields, key=lambda each: each.kind == EMPTY and not each.places):
        node: Field | Tree = root
        for depth, key in enumerate(each.path, 1):
            if not isinstance(node, dict) or (node and type(next(iter(node))) is not type(key)):
                break
            node = node.setdefault(key, each if depth == len(each.path) else {})
    return root


def _leaf(each: Field) -> tuple[Any, Any]:
    """Its type, and its value when absent."""
    if not each.places:  # a value of another kind than so far has to be noticed
        return _TEXT if each.kind is TEXT else _NOTHING if each.kind is EMPTY else Any, None
    if isinstance(each.kind, int):
        length = Meta(min_length=each.kind, max_length=each.kind)
        return Annotated[list[float | None], length] | None, None
    if each.spelled:
        return Any, None
    return (bool | None, None) if each.kind == BOOLEAN else (float | None, math.nan)


def as_index(places: Sequence[int]) -> slice | list[int]:
    run = range(places[0], places[0] + len(places))
    return slice(run.start, run.stop) if list(run) == list(places) else list(places)


def _matrix(rows: Callable[[], Iterable[Sequence[Any]]], width: int) -> NDArray[np.float64]:
    try:
        packed = b"".join(starmap(struct.Struct(f"{width}d").pack, rows()))
    except struct.error:  # a null, which NumPy reads as NaN
        return np.array(list(rows()), np.float64).reshape(-1, width)
    return np.frombuffer(packed).reshape(-1, width)


class RecordType:
    """One object or array of a record. `kept` names the fields whose values are wanted as is."""

    def __init__(self, tree: Tree, kept: set[str], *, exact: bool = False) -> None:
        is_array = any(isinstance(key, int) for key in tree)
        entries: list[tuple[str | int, Field | Tree]]
        if is_array:  # up to the first place that is not known
            places = next(n for n in range(len(tree) + 1) if n not in tree)
            entries = [(place, tree[place]) for place in range(places)]
        else:
            entries = [entry for entry in tree.items() if _is_plain(str(entry[0]))]
        self._slots = {key: slot for slot, (key, _) in enumerate(entries)}
        self._absent: dict[str | int, Any] = {}
        self._children: dict[str | int, RecordType] = {}
        self._vectors: list[tuple[Any, Field, Any, Any]] = []
        self._others: list[tuple[Any, Field, bool]] = []
        specs, slots, columns = [], [], []
        for slot, (key, entry) in enumerate(entries):
            get = attrgetter(f"f{slot}")
            if isinstance(entry, dict):
                self._children[key] = RecordType(entry, kept)
                kind, absent = self._children[key].type | None, None
            else:
                kind, absent = _leaf(entry)
                if entry.places and not (entry.is_vector or entry.spelled):
                    slots.append(slot)
                    columns += entry.places
                elif entry.places and entry.is_vector:
                    self._vectors.append(
                        (get, entry, as_index(entry.elements), as_index(entry.places))
                    )
                if entry.name in kept or (entry.kind == TEXT and not entry.places):
                    self._others.append((get, entry, entry.name in kept))
            self._absent[key] = absent
            specs.append((f"f{slot}", kind) if exact else (f"f{slot}", kind, absent))
        self.type: Any = msgspec.defstruct(
            "Record",
            specs,
            rename=None if is_array else {f"f{i}": str(key) for i, (key, _) in enumerate(entries)},
            array_like=is_array,
            forbid_unknown_fields=True,
            gc=False,
        )
        self._scalars, self._columns = len(slots), as_index(columns) if slots else None
        self._pick = None
        if 0 < len(slots) < len(entries):
            run = as_index(slots)
            self._pick = itemgetter(run) if isinstance(run, slice) else itemgetter(*run)

    @property
    def is_wide(self) -> bool:
        return len(self._slots) > MOST_HOPS or any(c.is_wide for c in self._children.values())

    def is_scattered(self, record: Any) -> bool:
        """Whether a plain record's keys are so far out of order that parsing it is quadratic."""
        if isinstance(record, dict):
            slots = [self._slots[key] for key in record if key in self._slots]
            hops = sum((b - a) % len(self._slots) for a, b in pairwise(slots))
            if hops > max(MOST_HOPS * len(slots), 2 * len(self._slots)):
                return True
        return any(child.is_scattered(record[key]) for key, child in self._present(record))

    def in_order(self, record: Any) -> Any:
        """A plain record, which this uses up, with its keys in the order of the fields."""
        for key, child in self._present(record):
            record[key] = child.in_order(record[key])
        return self._absent | record if isinstance(record, dict) else record

    def _present(self, record: Any) -> list[tuple[Any, RecordType]]:
        if not isinstance(record, dict | list):
            return []
        keys = range(len(record)) if isinstance(record, list) else record
        return [(key, child) for key, child in self._children.items() if key in keys]

    def extract(
        self, records: list[Any], values: NDArray[np.float64], cells: dict[str, list[Any]]
    ) -> None:
        """Write the records' numbers into `values`, and append their kept fields to `cells`."""

        def scalars() -> Iterable[Sequence[Any]]:
            whole = map(astuple, records)
            return whole if self._pick is None else map(self._pick, whole)

        if self._scalars:
            values[:, self._columns] = _matrix(scalars, self._scalars)
        for get, each, elements, columns in self._vectors:
            gaps = [math.nan] * int(each.kind)
            vectors = [vector or gaps for vector in map(get, records)]
            values[:, columns] = _matrix(vectors.__iter__, len(gaps))[:, elements]
        for get, each, keep in self._others:
            column = list(map(get, records))
            if not each.places and each.kind == TEXT:
                each.votes[TEXT] += len(column) - column.count(None)
            if keep:
                cells[each.name] += column
        for key, child in self._children.items():
            get, absent = attrgetter(f"f{self._slots[key]}"), child.type()
            child.extract([absent if r is None else r for r in map(get, records)], values, cells)


def _is_plain(key: str) -> bool:
    """msgspec refuses a name that JSON has to escape."""
    return all(character >= " " and character not in '"\\' for character in key)
