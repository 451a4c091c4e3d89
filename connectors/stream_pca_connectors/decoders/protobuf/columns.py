"""The numbers in many Protobuf messages of one type, found without a Python object for each.

NumPy steps through all the messages together, a field at a time, by the Encoding chapter of
Protobuf's documentation. It takes only what is plain: any other message is left to the library,
which has the last word on what a message means.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Type
from google.protobuf.message import DecodeError
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stream_pca_connectors.decoders.decoded import BadMessageError
from stream_pca_connectors.decoders.fields import BOOLEAN, EMPTY, Field
from stream_pca_connectors.decoders.protobuf.messages import (
    TIMESTAMP,
    Only,
    Protobuf,
    is_object,
    is_wrapper,
    reader,
)
from stream_pca_connectors.decoders.structs import Tree, as_index
from stream_pca_connectors.decoders.varints import unaligned, unzigzag, varints

Integers = NDArray[np.int64]
Octets = NDArray[np.uint8]
Mask = NDArray[np.bool_]
VARINT, I64, LEN, GROUP, I32 = 0, 1, 2, 3, 5
_FIXED: dict[int, np.dtype[Any]] = {
    Type.TYPE_DOUBLE: np.dtype("<f8"),
    Type.TYPE_FLOAT: np.dtype("<f4"),
    Type.TYPE_FIXED64: np.dtype("<u8"),
    Type.TYPE_FIXED32: np.dtype("<u4"),
    Type.TYPE_SFIXED64: np.dtype("<i8"),
    Type.TYPE_SFIXED32: np.dtype("<i4"),
}
_VARINTS: dict[int, Any] = {
    Type.TYPE_INT64: lambda bits: bits,
    Type.TYPE_INT32: lambda bits: bits.astype(np.int32),
    Type.TYPE_UINT64: lambda bits: bits.view(np.uint64),
    Type.TYPE_UINT32: lambda bits: bits.astype(np.uint32),
    Type.TYPE_SINT64: unzigzag,
    Type.TYPE_SINT32: lambda bits: unzigzag(bits & 0xFFFFFFFF),
    Type.TYPE_BOOL: lambda bits: bits != 0,
}
_NUMBERS = {*_FIXED, *_VARINTS}
_FAR = 2**30
"""A step past the end of any message, by which it is refused."""
_PADDING = 16
_STRAGGLERS = 8
"""So few messages with more entries than their type has fields are not waited for."""

# By a field's first two bytes: its tag, and the bytes up to its varint or past its fixed value.
# A longer tag counts as 0, which no field has.
_PAIRS = np.arange(2**16)
_LONG = _PAIRS >> 7 & 1
_TAGS = np.where(_LONG, (_PAIRS & 127 | _PAIRS >> 8 << 7) * (_PAIRS < 2**15), _PAIRS & 127)
_STEPS = 1 + _LONG + np.array([0, 8, 0, _FAR, _FAR, 4, _FAR, _FAR])[_TAGS & 7]
_HAS_LENGTH = _TAGS & 7 == LEN
_VARIABLE = _HAS_LENGTH | (_TAGS & 7 == VARINT)
_MOST_NUMBERS = 2**11
_REFUSED, _PASSED = 0, 1
"""The slots that are shared by the fields that are not read."""


class ColumnReader:
    """Reads the learned numbers by columns. `rest` names the other fields that are needed."""

    def __init__(self, encoding: Protobuf, tree: Tree, kept: set[str]) -> None:
        self._plan, self._added = _Plan(encoding.descriptor, tree, kept), encoding.added
        self._parse, self.rest = encoding.message_class.FromString, self._plan.rest
        self._read_rest = reader(encoding.descriptor, self.rest)

    @np.errstate(invalid="ignore")  # a signalling NaN is a gap like any other
    def read(self, bodies: Sequence[bytes], values: NDArray[np.float64], rows: Integers) -> Mask:
        """Write into those rows of `values`. Returns which of the messages that was right for."""
        self._plan.pass_only(self._added)  # the library has to see any other unknown field
        data = b"".join([*bodies, bytes(_PADDING)])
        sizes = np.fromiter(map(len, bodies), np.int64, len(bodies))
        ends = np.cumsum(sizes)
        fit = self._plan.read(np.frombuffer(data, np.uint8), ends - sizes, ends, values, rows)
        try:  # messages end to end are one message, so a single call checks what was stepped over
            self._parse(data[:-_PADDING] if fit.all() else b"".join(compress(bodies, fit)))
        except (DecodeError, UnicodeDecodeError):
            fit[:] = False
        return fit

    def read_rest(self, body: bytes) -> Any:
        """None for a bad message."""
        try:
            return self._read_rest(self._parse(body))
        except BadMessageError:
            return None


class _Plan:
    """What to do with each field of one type. A slot is a row in the result of a scan."""

    def __init__(self, descriptor: Any, tree: Tree, kept: set[str]) -> None:
        self.rest: Only = {}
        self._scalars: dict[tuple[int, bool], list[tuple[int, int]]] = defaultdict(list)
        """(type, whether absent is a gap) -> the slots and columns of such fields."""
        self._vectors: list[tuple[int, int, Field]] = []
        self._children: list[tuple[int, _Plan]] = []
        self._fields, self._count = len(descriptor.fields), _PASSED + 1
        oneofs = defaultdict(list)
        slots = np.full((_MOST_NUMBERS, 8), _PASSED)
        self._unknown = np.arange(_MOST_NUMBERS) > 0
        slots[0] = _REFUSED
        for field in descriptor.fields:
            slot, wires = self._assign(field, tree.get(field.name), kept)
            if (oneof := field.containing_oneof) and len(oneof.fields) > 1:
                slot = self._count
                oneofs[oneof.name].append(slot)
            self._count += slot == self._count
            if field.number < _MOST_NUMBERS:
                self._unknown[field.number] = False
                slots[field.number] = [slot if wire in wires else _REFUSED for wire in range(8)]
        self._slots, self._oneofs = slots, list(oneofs.values())
        self._once = np.zeros(self._count, bool)
        """The slots whose repeats the library would merge or append."""
        self._once[[each[0] for each in self._vectors] + [c[0] for c in self._children]] = True

    def pass_only(self, numbers: set[int]) -> None:
        """Of the fields that the type lacks, refuse all but these."""
        self._slots[self._unknown] = _REFUSED
        self._slots[[n for n in numbers if n < _MOST_NUMBERS and self._unknown[n]]] = _PASSED

    def _assign(
        self, field: Any, node: Field | Tree | None, kept: set[str]
    ) -> tuple[int, set[int]]:
        """Decide how a field is read. Returns its slot, and the wire types that it may have."""
        slot, kind, repeated = self._count, field.message_type, field.is_repeated
        wires = {_wire_type(field), *([LEN] if repeated else [])}
        single = field.type == Type.TYPE_MESSAGE and not repeated
        if isinstance(node, dict) and single and (is_object(kind) or kind.full_name == TIMESTAMP):
            self._children.append((slot, child := _Plan(kind, node, kept)))
            if child.rest:
                self.rest[field.name] = child.rest
            return slot, wires
        if node is None and (repeated or field.has_presence):
            return _PASSED, set()  # its first value has to be noticed
        if isinstance(node, Field) and node.name not in kept:
            if not node.places:
                return _PASSED, set() if node.kind is EMPTY else wires
            if single and is_wrapper(kind) and _holds(kind.fields[0], node):
                self._children.append((slot, _Plan(kind, {"value": node}, kept)))
                return slot, wires
            if _holds(field, node) and repeated:
                self._vectors.append((slot, field.type, node))
                return slot, {LEN}
            if _holds(field, node):
                self._scalars[field.type, field.has_presence].append((slot, node.places[0]))
                return slot, wires
        self.rest[field.name] = None
        return _PASSED, wires

    def read(
        self, octets: Octets, starts: Integers, ends: Integers, values: Any, rows: Integers
    ) -> Mask:
        found, bits, fit = self._scan(octets, starts, ends)
        for (kind, optional), fields in self._scalars.items():
            slots, columns = zip(*fields, strict=True)
            at = found[as_index(slots)]
            if kind in _FIXED:
                numbers = unaligned(octets, _FIXED[kind])[at - _FIXED[kind].itemsize]
            else:
                numbers = _VARINTS[kind](bits[as_index(slots)])
            if not at.all():
                numbers = np.where(at, numbers, np.nan if optional else 0.0)
            _put(values, rows, columns, numbers.T)
        for slot, kind, field in self._vectors:
            having = np.flatnonzero(found[slot])
            begins, sizes = found[slot, having], bits[slot, having]
            right, numbers = _vectors(octets, begins, sizes, kind, int(field.kind))
            fit[having[~right]] = False
            _put(values, rows[having[right]], field.places, numbers[:, as_index(field.elements)])
        for slot, child in self._children:
            having = np.flatnonzero(found[slot])
            begins, sizes = found[slot, having], bits[slot, having]
            fit[having] &= child.read(octets, begins, begins + sizes, values, rows[having])
        return fit

    def _scan(self, octets: Octets, starts: Integers, ends: Integers) -> tuple[Any, Any, Mask]:
        """For each slot and message: where the value of fixed size or the varint after the tag
        ends, or 0 if there is none; and that varint. Then which messages fit."""
        count, pairs = len(starts), unaligned(octets, np.dtype("<u2"))
        found, fit = np.zeros((self._count, count), np.int64), np.ones(count, bool)
        bits = np.zeros(found.size, np.int64)
        flat = found.reshape(-1)
        rows = np.flatnonzero(starts < ends)
        at, stops, steps = starts[rows], ends[rows], 0
        while rows.size > (0 if steps < self._fields else _STRAGGLERS):
            code = pairs[at].astype(np.intp)
            slots = self._slots.take(_TAGS[code])
            cells = slots * count + rows
            at += _STEPS[code]
            at[slots == _REFUSED] = _FAR + len(octets)
            if (variable := np.flatnonzero(_VARIABLE[code])).size:
                code, after, some = code[variable], np.minimum(at, stops)[variable], cells[variable]
                bits[some] = values = varints(octets, after)
                sizes = np.minimum(values.view(np.uint64), _FAR).view(np.int64)
                sizes *= _HAS_LENGTH[code]
                sizes[self._once[slots[variable]] & (flat[some] > 0)] = _FAR
                at[variable] = after
            flat[cells] = at
            if variable.size:
                at[variable] += sizes
            if not (going := at < stops).all():
                fit[rows[at > stops]] = False
                rows, at, stops = rows[going], at[going], stops[going]
            steps += 1
        fit[rows] = False
        for members in self._oneofs:
            fit &= np.count_nonzero(found[members], axis=0) < 2
        found[:, ~fit] = 0
        return found, bits.reshape(found.shape), fit


def _wire_type(field: Any) -> int:
    if field.type in _FIXED:
        return I64 if _FIXED[field.type].itemsize == 8 else I32
    if field.type in _VARINTS or field.enum_type:
        return VARINT
    return GROUP if field.type == Type.TYPE_GROUP else LEN


def _holds(field: Any, column: Field) -> bool:
    """Whether a field's numbers are what the column takes, which another schema may have set."""
    alike = (field.type == Type.TYPE_BOOL) == (column.kind is BOOLEAN)
    return field.type in _NUMBERS and alike and field.is_repeated == column.is_vector


def _vectors(
    octets: Octets, begins: Integers, sizes: Integers, kind: int, length: int
) -> tuple[Mask, NDArray[Any]]:
    """Which packed fields have `length` numbers, and those numbers."""
    if kind in _FIXED:
        size = length * _FIXED[kind].itemsize
        if not (right := sizes == size).any():
            return right, np.empty((0, length))
        return right, sliding_window_view(octets, size)[begins[right]].view(_FIXED[kind])
    at, ends, bits = begins.copy(), begins + sizes, np.empty((length, len(begins)), np.int64)
    for element in bits:
        np.minimum(at, ends, out=at)
        element[:] = varints(octets, at)
    return at == ends, _VARINTS[kind](bits).T[at == ends]


def _put(values: Any, rows: Integers, columns: Sequence[int], numbers: Any) -> None:
    places = as_index(columns)
    if len(rows) == len(values):
        values[:, places] = numbers
    else:
        values[rows if isinstance(places, slice) else rows[:, None], places] = numbers
