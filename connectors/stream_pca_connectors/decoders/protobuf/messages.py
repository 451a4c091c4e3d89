"""One Protobuf message as plain values, as a JSON object would give them."""

from __future__ import annotations

import base64
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

from stream_pca_connectors.decoders.decoded import (
    LONGEST_DECIMAL,
    BadMessageError,
    Decoded,
    unreadable,
)
from stream_pca_connectors.decoders.encoded import EncodedDecoder, Encoding, unframed
from stream_pca_connectors.decoders.structs import Tree
from stream_pca_connectors.protocol import OtherDataError
from stream_pca_connectors.selection import Selection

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
        self.added: set[int] = set()
        """The numbers of the fields that the type lacks, but that have come beside its own."""

    def documents(self, body: bytes) -> list[Any]:
        try:
            message = self.message_class.FromString(body)
        except (DecodeError, UnicodeDecodeError):
            raise BadMessageError(f"it is not a Protobuf {self.descriptor.name}") from None
        document = self._read(message)
        if unknown := UnknownFieldSet(message):
            numbers = {field.field_number for field in unknown}
            # Zeros are not sent, so a message of another type may parse as a row of them.
            if not numbers <= self.added and not message.ListFields():
                raise _not_of(self.descriptor)
            self.added |= numbers
        return [document]

    def columns(self, tree: Tree, kept: set[str]) -> ColumnReader:
        from stream_pca_connectors.decoders.protobuf.columns import ColumnReader

        return ColumnReader(self, tree, kept)


def _mistyped(descriptor: Any, unknown: Any) -> bool:
    """The library keeps a field of another wire type among the unknown ones, and gives 0 for it.

    It also keeps there a value that a closed enum lacks.
    """
    fields = (descriptor.fields_by_number.get(each.field_number) for each in unknown)
    return any(field and not field.enum_type for field in fields)


def _not_of(descriptor: Any) -> BadMessageError:
    return BadMessageError(f"its fields are not those of a {descriptor.name}")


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
    # What is read in part has been checked by columns, but for the entries of its maps.
    checks = only is None or any(map(_is_map, fields))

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
        if checks and (unknown := UnknownFieldSet(message)) and _mistyped(descriptor, unknown):
            raise _not_of(descriptor)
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
    if not field.is_repeated:
        return read
    if read is _same:
        return lambda items: items[:] or None
    return lambda items: [*map(read, items[:])]  # a slice is quicker than the library's iterator


def _value_reader(field: Any, only: Only | None) -> Read:
    if kind := field.message_type:
        return reader(kind, only) if is_object(kind) else _special_reader(kind)
    if enum := field.enum_type:
        names = {each.number: each.name for each in reversed(enum.values)}
        return lambda number: names.get(number) or unreadable(enum.name, number)
    if field.type == FieldDescriptor.TYPE_BYTES:
        return lambda octets: base64.b64encode(octets).decode()
    if field.type == FieldDescriptor.TYPE_STRING:  # proto2 lets it be other than UTF-8
        return lambda text: text if type(text) is str else text.decode(errors="replace")
    return _same


def _special_reader(kind: Any) -> Read:
    """For a type that is a value by itself."""
    inner = _value_reader(kind.fields[0], None) if is_wrapper(kind) else None
    read: Read = (lambda each: inner(each.value)) if inner else _VALUES[kind.full_name]

    def read_checked(message: Any) -> Any:
        if (unknown := UnknownFieldSet(message)) and _mistyped(kind, unknown):
            return unreadable(kind.name, "another type")
        return read(message)

    return (lambda each: each.value or read_checked(each)) if inner is _same else read_checked


def _timestamp(moment: Any) -> str:
    try:
        return (_EPOCH + timedelta(0, moment.seconds, moment.nanos // 1000)).isoformat()
    except OverflowError:
        return unreadable("Timestamp", moment.seconds)


def _decimal(number: Any) -> float | str:
    if len(number.value) >= LONGEST_DECIMAL:
        return unreadable("Decimal", f"{len(number.value):,} bytes")
    return float(f"{int.from_bytes(number.value, signed=True)}e{-number.scale}")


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


class ProtobufDecoder(EncodedDecoder):
    """For bare messages. None names its type, so the state does, with the fields added to it."""

    def __init__(self, selection: Selection, kind: Protobuf, *, names: Sequence[str] = ()) -> None:
        super().__init__(selection, unframed(kind), names=names)
        self._type, self._added = kind.descriptor.full_name, kind.added

    def decode(self, messages: Sequence[bytes]) -> Decoded:
        before = len(self._added)
        rows = super().decode(messages)
        if rows.faults and len(self._added) > before:  # later messages may vouch for earlier ones
            return super().decode(messages)
        return rows

    def state(self) -> Any:
        state = super().state()
        return state and state | {"type": self._type, "added": sorted(self._added)}

    def restore(self, state: Any) -> None:
        if state is not None:
            if state["type"] != self._type:
                raise OtherDataError(
                    f"the snapshot was made with --protobuf-message {state['type']}, "
                    f"not {self._type}"
                )
            self._added.update(state["added"])
        super().restore(state)
