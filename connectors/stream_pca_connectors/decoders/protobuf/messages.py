"""One Protobuf message as plain values, as a JSON object would give them."""

from __future__ import annotations

import base64
import math
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

from stream_pca_connectors.decoders.decoded import BadMessageError, unreadable
from stream_pca_connectors.decoders.encoded import Encoding
from stream_pca_connectors.decoders.shape import Tree

if TYPE_CHECKING:
    from stream_pca_connectors.decoders.protobuf.columns import ColumnReader

Read = Callable[[Any], Any]
Only = dict[str, "Only | None"]
"""Some fields of a message, each whole or in part."""
TIMESTAMP = "google.protobuf.Timestamp"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Protobuf(Encoding):
    def __init__(self, descriptor: Any) -> None:
        self.descriptor, self.message_class = descriptor, GetMessageClass(descriptor)
        self._read = reader(descriptor)
        self._numbers = _numbers(descriptor)
        self.added: set[int] = set()
        """The numbers of the fields that the type lacks, but that have come beside its own."""

    def documents(self, body: bytes) -> list[Any]:
        try:
            message = self.message_class.FromString(body)
        except (DecodeError, UnicodeDecodeError):
            raise BadMessageError(f"it is not a Protobuf {self.descriptor.name}") from None
        unknown = {field.field_number for field in UnknownFieldSet(message)}
        if unknown <= self.added:
            return [self._read(message)]
        # Zeros are not sent, so a message of another type may parse as a row of them.
        if unknown & self._numbers or not message.ListFields():
            raise _not_of(self.descriptor)
        document = self._read(message)
        self.added |= unknown
        return [document]

    def columns(self, tree: Tree, kept: set[str]) -> ColumnReader:
        from stream_pca_connectors.decoders.protobuf.columns import ColumnReader

        return ColumnReader(self, tree, kept)


def _numbers(descriptor: Any) -> set[int]:
    """The fields that are among the unknown ones only if they came with another wire type.

    The library also keeps there a value that a closed enum lacks.
    """
    return {field.number for field in descriptor.fields if not field.enum_type}


def _not_of(descriptor: Any) -> BadMessageError:
    return BadMessageError(f"its fields are not those of a {descriptor.name}")


def is_repeated(field: Any) -> bool:
    """Version 7 of the library has only the first, and version 5 only the second."""
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == 3)


def is_wrapper(descriptor: Any) -> bool:
    return bool(descriptor and descriptor.file.name == "google/protobuf/wrappers.proto")


def is_object(descriptor: Any) -> bool:
    """Whether this is a type whose fields become ours, rather than a value by itself."""
    return bool(descriptor) and descriptor.full_name not in _VALUES and not is_wrapper(descriptor)


def reader(descriptor: Any, only: Only | None = None) -> Read:
    """From a message to a dict. An absent value is None; an absent object is not there."""
    plain: list[str] = []
    others: list[tuple[str, bool, bool, Read]] = []
    fields = [field for field in descriptor.fields if only is None or field.name in only]
    blank: dict[str, Any] = {}

    def prepare() -> None:  # at the first message, since a type may hold itself
        for field in fields:
            read, blank[field.name] = _field_reader(field, only and only[field.name]), None
            if read is _same and not field.has_presence:
                plain.append(field.name)
            else:
                others.append((field.name, field.has_presence, is_object(field.message_type), read))

    def read_message(message: Any) -> dict[str, Any]:
        if not blank:
            prepare()
        record = blank.copy()
        for name in plain:
            record[name] = getattr(message, name)
        for name, optional, nested, read in others:
            if not optional or message.HasField(name):
                record[name] = read(getattr(message, name))
            if nested and not record[name]:
                del record[name]
        return record

    return read_message


def _same(value: Any) -> Any:
    return value


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _field_reader(field: Any, only: Only | None) -> Read:
    kind = field.message_type
    if _is_map(field):
        value = _value_reader(kind.fields_by_name["value"], None)
        return lambda entries: {str(key): value(entries[key]) for key in sorted(entries)}
    read = _value_reader(field, only)
    if not is_repeated(field):
        return read
    return (lambda items: items[:] or None) if read is _same else lambda items: [*map(read, items)]


def _value_reader(field: Any, only: Only | None) -> Read:
    if kind := field.message_type:
        return checked(kind, only, _message_reader(kind, only))
    if enum := field.enum_type:
        names = {each.number: each.name for each in reversed(enum.values)}
        return lambda number: names.get(number) or unreadable(enum.name, number)
    if field.type == FieldDescriptor.TYPE_BYTES:
        return lambda octets: base64.b64encode(octets).decode()
    if field.type == FieldDescriptor.TYPE_STRING:  # proto2 lets it be other than UTF-8
        return lambda text: text if type(text) is str else text.decode(errors="replace")
    return _same


def _message_reader(kind: Any, only: Only | None) -> Read:
    if is_wrapper(kind):
        value = _value_reader(kind.fields[0], None)
        return attrgetter("value") if value is _same else lambda each: value(each.value)
    return _VALUES.get(kind.full_name) or reader(kind, only)


def checked(kind: Any, only: Only | None, read: Read) -> Read:
    """Refuses a field that came with another wire type, which would be read as 0 or as absent.

    A message that is read in part has been checked by columns, but for the entries of its maps.
    """
    if only is not None and not any(_is_map(kind.fields_by_name[name]) for name in only):
        return read
    numbers = _numbers(kind)

    def read_checked(message: Any) -> Any:
        unknown = UnknownFieldSet(message)
        if not unknown or numbers.isdisjoint(field.field_number for field in unknown):
            return read(message)
        if is_object(kind):
            raise _not_of(kind)
        return unreadable(kind.name, "another type")

    return read_checked


def _timestamp(moment: Any) -> str:
    try:
        return (_EPOCH + timedelta(0, moment.seconds, moment.nanos // 1000)).isoformat()
    except OverflowError:
        return unreadable("Timestamp", moment.seconds)


def _decimal(number: Any) -> float:
    unscaled = int.from_bytes(number.value, signed=True)
    return float(f"{unscaled}e{-number.scale}") if len(number.value) < 1024 else math.inf


def _dynamic(value: Any) -> Any:
    kind = value.WhichOneof("kind")
    if kind in ("struct_value", "list_value"):
        return (_struct if kind == "struct_value" else _list)(getattr(value, kind))
    return None if kind in (None, "null_value") else getattr(value, kind)


def _struct(struct: Any) -> dict[str, Any]:
    return {key: _dynamic(struct.fields[key]) for key in sorted(struct.fields)}


def _list(items: Any) -> list[Any]:
    return [*map(_dynamic, items.values)]


_VALUES: dict[str, Read] = {
    TIMESTAMP: _timestamp,
    "google.protobuf.Duration": lambda span: f"{span.seconds + span.nanos / 1e9}s",
    "google.protobuf.Value": _dynamic,
    "google.protobuf.Struct": _struct,
    "google.protobuf.ListValue": _list,
    "confluent.type.Decimal": _decimal,
}
