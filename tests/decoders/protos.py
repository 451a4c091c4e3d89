"""Protobuf descriptors as protoc makes them, with no need of it."""

import base64

from google.protobuf import duration_pb2, struct_pb2, timestamp_pb2, wrappers_pb2
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
)
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

WELL_KNOWN = [each.DESCRIPTOR for each in (duration_pb2, struct_pb2, timestamp_pb2, wrappers_pb2)]


def message(name, /, *nested, **fields):
    """Each field is a type after "optional", "repeated", "oneof" or "map", or after nothing."""
    made = DescriptorProto(name=name, nested_type=nested)
    if any(spec.startswith("oneof ") for spec in fields.values()):
        made.oneof_decl.add(name="choice")
    for number, (key, spec) in enumerate(fields.items(), 1):
        label, _, kind = spec.rpartition(" ")
        field = made.field.add(name=key, number=number, label="LABEL_OPTIONAL")
        if label == "map":
            entry = message(f"{key.title()}Entry", key="string", value=kind)
            entry.options.map_entry, kind = True, entry.name
            made.nested_type.append(entry)
        if label in ("repeated", "map"):
            field.label = field.LABEL_REPEATED
        elif label == "oneof":
            field.oneof_index = 0
        elif label == "optional":
            field.proto3_optional, field.oneof_index = True, len(made.oneof_decl)
            made.oneof_decl.add(name=f"_{key}")
        if kind.islower():
            field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
        else:  # by a relative name and with no type, as a registry gives it
            field.type_name = kind
    return made


def file_of(*messages, name="a.proto", imports=(), syntax="proto3"):
    """It has an enum `State` where it imports nothing, and may use the well-known types."""
    file = FileDescriptorProto(name=name, package="plant", syntax=syntax, message_type=messages)
    file.dependency.extend([*(each.name for each in WELL_KNOWN), *imports])
    if not imports:
        values = [{"name": name, "number": n} for n, name in enumerate(["IDLE", "RUNNING"])]
        file.enum_type.add(name="State", value=values)
    return file


def class_of(name, *files):
    pool = DescriptorPool()
    for each in WELL_KNOWN:
        pool.AddSerializedFile(each.serialized_pb)
    for file in files:
        pool.Add(file)
    return GetMessageClass(pool.FindMessageTypeByName(f"plant.{name}"))


def saved(folder, *files):
    (folder / "types.desc").write_bytes(FileDescriptorSet(file=files).SerializeToString())
    return str(folder / "types.desc")


def registry_answers(path, file, **more):
    """A registry gives text, unless it is asked for a descriptor."""
    answer = {"schemaType": "PROTOBUF", **more}
    serialized = base64.b64encode(file.SerializeToString()).decode()
    return {
        path: answer | {"schema": 'syntax = "proto3";'},
        f"{path}?format=serialized": answer | {"schema": serialized},
    }
