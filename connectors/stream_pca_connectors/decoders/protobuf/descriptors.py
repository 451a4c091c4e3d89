"""Message types, from a descriptor file or from a registry's serialized schemas."""

from __future__ import annotations

import base64
import importlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.text_format import Parse
from kafka.record.util import decode_varint

from stream_pca_connectors.decoders.decoded import BadMessageError
from stream_pca_connectors.decoders.protobuf.messages import Protobuf
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.wording import listed, quoted

_DECIMAL = """syntax: "proto3" package: "confluent.type" message_type {
    name: "Decimal"
    field {name: "value" number: 1 type: TYPE_BYTES label: LABEL_OPTIONAL}
    field {name: "scale" number: 3 type: TYPE_INT32 label: LABEL_OPTIONAL}
}"""
_CONFLUENT = {
    "confluent/meta.proto": 'syntax: "proto3"',  # it holds options, which reading does not need
    "confluent/type/decimal.proto": _DECIMAL,
    "confluent/types/decimal.proto": _DECIMAL,
}


def read_type(path: str, name: str | None) -> Protobuf:
    """The named type, or else the only one that is no part of another."""
    try:
        files = {
            file.name: file for file in FileDescriptorSet.FromString(Path(path).read_bytes()).file
        }
        pool = _pool(files)
    except OSError as error:
        raise SourceError(f"cannot read --protobuf-descriptor {path}: {error.strerror}") from None
    except (DecodeError, TypeError, ValueError) as error:
        raise SourceError(
            f"{path} is not a whole descriptor set ({error}); make one with "
            "protoc --include_imports --descriptor_set_out=FILE"
        ) from None
    imported = {each for file in files.values() for each in file.dependency}
    tops = {file: [*pool.FindFileByName(file).message_types_by_name.values()] for file in files}
    types = [each for own in tops.values() for each in _with_nested(own)]
    parts = {
        field.message_type for each in types for field in each.fields if field.message_type != each
    }
    wholes = [t for file in files if file not in imported for t in tops[file] if t not in parts]
    found = wholes
    if name is not None:
        name = name.lstrip(".")
        exact = [each for each in types if each.full_name == name]
        found = exact or [each for each in types if each.full_name.endswith(f".{name}")]
    if len(found) != 1:
        known = listed((each.full_name for each in found or wholes or types), 12)
        unknown = "" if found or name is None else f"{path} has no type {quoted(name)}; "
        raise SourceError(f"{unknown}name the messages' type with --protobuf-message: {known}")
    return Protobuf(found[0])


def _with_nested(types: Sequence[Any]) -> Iterator[Any]:
    for each in types:
        yield each
        yield from _with_nested(each.nested_types)


class RegisteredFile:
    """A registry's schema. `references` are the files that it imports, by name."""

    def __init__(self, schema: str, references: Mapping[str, str]) -> None:
        own = "(registered).proto"
        try:
            files = {
                name: FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
                for name, text in {**references, own: schema}.items()
            }
        except (DecodeError, ValueError):
            raise ValueError("the registry does not honour ?format=serialized") from None
        self._tops = [each.name for each in files[own].message_type]
        self._file = _pool(files).FindFileByName(own)
        self._types: dict[tuple[int, ...], Protobuf] = {}

    def find(self, message: bytes, start: int) -> tuple[Protobuf, int]:
        """After the schema's id comes a path to the type: a count, then so many indexes."""
        try:
            count, start = decode_varint(message, start)
            indexes = []
            for _ in range(count):
                index, start = decode_varint(message, start)
                indexes.append(index)
            path = tuple(indexes) or (0,)
            if path not in self._types:
                if min(count, *path) < 0:
                    raise IndexError
                found = self._file.message_types_by_name[self._tops[path[0]]]
                for index in path[1:]:
                    found = found.nested_types[index]
                self._types[path] = Protobuf(found)
        except (IndexError, ValueError):
            raise BadMessageError("its message indexes name no type of its schema") from None
        return self._types[path], start


def _pool(files: Mapping[str, Any]) -> Any:
    """Raises a `TypeError` or a `ValueError` if they do not add up."""
    pool, added = DescriptorPool(), set()

    def add(name: str) -> None:
        if name not in added:
            added.add(name)
            file = files.get(name) or _built_in(name)
            file.name = name
            for dependency in file.dependency:
                add(dependency)
            pool.Add(file)

    if not files:
        raise ValueError("it holds no types")
    for name in files:
        add(name)
    return pool


def _built_in(name: str) -> Any:
    """The files that a registry takes for granted."""
    if name in _CONFLUENT:
        return Parse(_CONFLUENT[name], FileDescriptorProto())
    if found := re.fullmatch(r"google/(protobuf|type)/(\w+)\.proto", name):
        try:
            module = importlib.import_module(f"google.{found[1]}.{found[2]}_pb2")
            return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        except ImportError:
            if found[1] == "type":
                raise SourceError(f"{name} needs: pip install googleapis-common-protos") from None
    raise ValueError(f"{quoted(name)} is imported but not there")
