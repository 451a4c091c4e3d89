import json
import random
import sys
import uuid

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from stream_pca_connectors.decoders import encoded
from stream_pca_connectors.decoders.protobuf.columns import ColumnReader
from stream_pca_connectors.decoders.protobuf.descriptors import read_type
from stream_pca_connectors.decoders.protobuf.messages import ProtobufDecoder
from stream_pca_connectors.kafka.formats import decoder_for
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.properties import Properties
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.selection import Selection
from tests.decoders.protos import class_of, file_of, message, registry_answers, saved
from tests.decoders.registry import registered, serve_registry

POINT = message("Point", x="float", y="optional sint32")
READING = message(
    "Reading",
    at="google.protobuf.Timestamp",
    site="string",
    a="double",
    maybe="optional double",
    wrapped="google.protobuf.Int32Value",
    state="State",
    ok="bool",
    where="Point",
    v="repeated float",
    hot="oneof double",
    cold="oneof int64",
    took="google.protobuf.Duration",
    blob="bytes",
)
FILE = file_of(POINT, READING)
Reading = class_of("Reading", FILE)
FULL = {
    "at": {"seconds": 1_700_000_000, "nanos": 5 * 10**8},
    "site": "north",
    "a": 1.5,
    "maybe": 0.0,
    "wrapped": {"value": 0},
    "state": "RUNNING",
    "ok": True,
    "where": {"x": 2.5, "y": -3},
    "v": [4, 5],
    "hot": 6.0,
    "took": {"seconds": 2},
    "blob": b"\xff",
}


def decoder_of(folder, file=FILE, name=None, **selection):
    return ProtobufDecoder(Selection(**selection), read_type(saved(folder, file), name))


@pytest.mark.parametrize("copies", [1, 50], ids=["one by one", "by columns"])
def test_what_is_absent_is_zero_or_a_gap_as_proto3_says(tmp_path, copies):
    decoder = decoder_of(tmp_path, time_column="at", carry=True)
    messages = [Reading(**FULL), Reading(cold=-7, where={}, state=9), Reading()]
    rows = decoder.decode([each.SerializeToString() for each in messages] * copies)
    names = "a", "maybe", "wrapped", "where.x", "where.y", "v[0]", "v[1]", "hot", "cold"
    expected = [
        [1.5, 0, 0, 2.5, -3, 4, 5, 6, nan],
        [0, nan, nan, 0, nan, nan, nan, nan, -7],
        [0, nan, nan, nan, nan, nan, nan, nan, nan],
    ]
    assert (rows.columns, rows.faults) == (names, {})
    assert_array_equal(rows.values, expected * copies)
    assert_array_equal(rows.times, [1_700_000_000.5, nan, nan] * copies)
    assert rows.carried.select("site", "state", "ok", "took", "blob").rows()[:2] == [
        ("north", "RUNNING", True, "2.0s", "/w=="),
        ("", "State(9)", False, None, ""),
    ]


@pytest.mark.parametrize("copies", [1, 50])
@pytest.mark.parametrize("weight", [None, "a"])
def test_a_timestamp_that_is_no_date_is_bad_only_as_the_time(tmp_path, copies, weight):
    moments = [FULL["at"], {"seconds": -5, "nanos": 1000}, None] * copies + [{"seconds": 10**15}]
    messages = [Reading(**FULL | {"at": at}).SerializeToString() for at in moments]
    assert decoder_of(tmp_path).decode(messages).faults == {}
    rows = decoder_of(tmp_path, time_column="at", weight_column=weight).decode(messages)
    assert_array_equal(rows.times, [1_700_000_000.5, -4.999999, nan] * copies)
    assert "is not a time" in rows.faults[3 * copies]


def test_maps_lists_of_messages_structs_and_a_type_that_holds_itself(tmp_path):
    fields = {"m": "map double", "ps": "repeated Point", "s": "google.protobuf.Struct"}
    file = file_of(POINT, message("Node", **fields, next="Node", a="uint64"))
    node = class_of("Node", file)(m={"b": 2, "a": 1}, ps=[{"x": 3}], next={"a": 5}, a=2**64 - 1)
    node.s.update({"t": 4, "name": "x"})
    rows = decoder_of(tmp_path, file).decode([node.SerializeToString()] * 80)
    assert rows.columns == ("m.a", "m.b", "ps[0].x", "s.t", "next.a", "a")
    assert rows.values.tolist() == [[1, 2, 3, 4, 5, 2.0**64]] * 80


def test_in_proto2_any_absent_field_is_a_gap_and_vectors_are_not_packed(tmp_path):
    file = file_of(message("Old", a="double", v="repeated int32"), syntax="proto2")
    old = class_of("Old", file)
    messages = [old(a=1, v=[2, -3]).SerializeToString(), old(v=[4, 5]).SerializeToString()]
    rows = decoder_of(tmp_path, file).decode(messages * 40)
    assert_array_equal(rows.values, [[1, 2, -3], [nan, 4, 5]] * 40)


@pytest.mark.parametrize("copies", [1, 400])
def test_messages_of_another_kind_are_bad_and_no_rows_of_zeros(tmp_path, copies):
    good = Reading(**FULL).SerializeToString()
    others = {
        class_of("Point", FILE)(x=1).SerializeToString(): "not those of a Reading",
        b"\xa8\x06\x01": "not those of a Reading",
        good[:-1]: "not a Protobuf Reading",
        good.replace(b"north", b"nort\xff"): "not a Protobuf Reading",
        b"\0\0\0\0\1\0" + good: "--schema-registry",
        Reading(**FULL | {"v": [1]}).SerializeToString(): "has 1 values",
    }
    newer = good + b"\xa0\x06\x01"
    for other, reason in others.items():
        rows = decoder_of(tmp_path).decode([*[good, newer] * copies, other])
        assert (len(rows), reason in rows.faults[2 * copies]) == (2 * copies, True)


@pytest.mark.parametrize("copies", [2, 400])
@pytest.mark.parametrize("carry", [False, True])
@pytest.mark.parametrize(
    ("spec", "value"),
    [
        ("Point", {"x": 2}),
        ("Outer", {"p": {"x": 2}}),
        ("repeated Point", [{"x": 2}]),
        ("map Point", {"k": {"x": 2}}),
        ("map float", {"k": 2}),
        ("google.protobuf.FloatValue", {"value": 2}),
    ],
)
def test_a_nested_field_of_another_wire_type_is_bad_not_zero(tmp_path, spec, value, carry, copies):
    def file(point, spec):
        types = message("Point", x=point), message("Outer", p="Point")
        return file_of(*types, message("Row", a="double", n=spec))

    ours = file("float", spec)
    theirs = file("double", spec.replace("float", "double").replace("Float", "Double"))
    good, other = (class_of("Row", f)(a=1, n=value).SerializeToString() for f in (ours, theirs))
    rows = decoder_of(tmp_path, ours, "Row", carry=carry).decode([good] * copies + [other])
    assert (rows.values.tolist(), list(rows.faults)) == ([[1, 2]] * copies, [copies])


@pytest.mark.parametrize("size", [1, 7, 100, 1000])
@pytest.mark.parametrize("resumed", [False, True])
def test_rows_of_zeros_are_kept_when_the_producer_adds_a_field(tmp_path, size, resumed):
    fields = {"a": "double", "b": "double"}
    file = file_of(message("Row", **fields))
    newer = class_of("Row", file_of(message("Row", **fields, s="string", t="string")))
    expected = [[n % 3, n % 3 * n] for n in range(1, 301)]
    messages = [newer(a=a, b=b, s="x" * (n > 101)) for n, (a, b) in enumerate(expected)]
    bodies = [each.SerializeToString() for each in [*messages, newer(t="of another type")]]
    decoder, found, faults = decoder_of(tmp_path, file), [], []
    for start in range(0, len(bodies), size):
        rows = decoder.decode(bodies[start : start + size])
        found += rows.values.tolist()
        faults += [start + index for index in rows.faults]
        if resumed:
            state, decoder = json.dumps(decoder.state()), decoder_of(tmp_path, file)
            decoder.restore(json.loads(state))
    assert (found, faults) == (expected, [300])


@pytest.mark.parametrize("older", [1, 400])
def test_a_later_message_of_the_batch_vouches_for_an_added_field(tmp_path, older):
    decoder = decoder_of(tmp_path, file := file_of(message("Row", a="double")))
    one, added = class_of("Row", file)(a=1).SerializeToString(), b"\x10\x01"
    assert len(decoder.decode([added] * 100).faults) == 100
    decoder.decode([one])
    rows = decoder.decode([one] * older + [added, one + added])
    assert rows.values[:, 0].tolist() == [1] * older + [0, 1]


NUMBERS = ["double", "float", "bool"]
NUMBERS += [
    f"{kind}{bits}" for kind in ("int", "uint", "sint", "fixed", "sfixed") for bits in (32, 64)
]


def random_type(rng):
    others = ["string", "State", "Point", "google.protobuf.DoubleValue", "map float"]
    fields = {"first": "double"}
    for index in range(rng.randint(1, 25)):
        label = rng.choice(["", "", "optional ", "oneof ", "repeated "])
        kind = rng.choice(NUMBERS)
        other = rng.random() < 0.2 or label + kind == "repeated bool"
        fields[f"f{index}"] = rng.choice(others) if other else label + kind
    return fields


def random_value(rng, spec):
    label, _, kind = spec.rpartition(" ")
    if label == "repeated":
        return [random_value(rng, kind) for _ in range(3)]
    if kind[-2:] in ("32", "64"):
        signed = kind.startswith(("int", "s"))
        most = 2 ** (int(kind[-2:]) - signed)
        return rng.choice([0, 1, 300, most - 1, -most * signed, -signed])
    number = rng.choice([0.0, rng.randint(-99, 99) / 8])
    special = {"string": "x" * rng.choice([1, 200]), "State": 1, "bool": bool(number)}
    special |= {"Point": {"x": number, "y": -1}, "google.protobuf.DoubleValue": {"value": number}}
    return {"k": number} if label == "map" else special.get(kind, number)


@pytest.mark.parametrize("seed", range(30))
def test_reading_by_columns_agrees_with_the_library_whatever_the_bytes(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    fields = random_type(rng)
    file = file_of(POINT, message("Row", **fields))
    row_type = class_of("Row", file)

    def made():
        chosen = {name: random_value(rng, fields[name]) for name in fields if rng.random() < 0.9}
        return row_type(**chosen).SerializeToString()

    def odd():
        body, at = made(), rng.randrange(40)
        changed = body[:at] + rng.randbytes(rng.randint(0, 2)) + body[at + rng.randint(0, 2) :]
        return rng.choice([body + made(), body[:at], changed, changed, body + b"\xf8\xff\x01\x01"])

    first, later = [made() for _ in range(60)], [rng.choice([made, odd])() for _ in range(300)]
    chosen = {"carry": seed % 2 == 0, "columns": ("*",) if seed % 3 else ()}
    fits, read = [], ColumnReader.read
    monkeypatch.setattr(ColumnReader, "read", lambda *a: fits.append(read(*a)) or fits[-1])
    monkeypatch.setattr(encoded, "MOST_MISFITS", 1)

    def decoded(fewest):
        monkeypatch.setattr(encoded, "FEWEST_FOR_COLUMNS", fewest)
        decoder = decoder_of(tmp_path, file, "Row", **chosen)
        decoder.decode(first)
        return decoder.decode(later)

    ours, theirs = decoded(1), decoded(np.inf)
    assert fits[0].mean() > 0.8
    assert (ours.columns, ours.faults) == (theirs.columns, theirs.faults)
    assert_array_equal(ours.values, theirs.values)
    assert ours.carried is theirs.carried is None or ours.carried.equals(theirs.carried)


def test_the_type_is_the_only_whole_one_or_is_named(tmp_path):
    path = saved(tmp_path, file_of(POINT, READING, message("Alarm", message("Cause"), a="float")))
    assert read_type(path, "Cause").descriptor.full_name == "plant.Alarm.Cause"
    assert read_type(path, ".plant.Point").descriptor.name == "Point"
    with pytest.raises(SourceError, match=r"--protobuf-message: plant.Reading, plant.Alarm"):
        read_type(path, None)
    with pytest.raises(SourceError, match='no type "Readings"'):
        read_type(path, "Readings")


@pytest.mark.parametrize("content", [b"", b'syntax = "proto3";', None])
def test_a_file_that_is_no_whole_descriptor_set(tmp_path, content):
    path = saved(tmp_path, file_of(READING, imports=["point.proto"]))
    if content is not None:
        (tmp_path / "types.desc").write_bytes(content)
    with pytest.raises(SourceError, match="protoc --include_imports"):
        read_type(path, None)


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "stream_pca_connectors.decoders.protobuf.descriptors")
    monkeypatch.setitem(sys.modules, "google.protobuf.descriptor_pb2", None)
    with pytest.raises(SourceError, match="pip install protobuf"):
        decoder_for(KafkaOptions(protobuf_descriptor="a.desc"), Properties(None), Selection())


@pytest.mark.parametrize("copies", [1, 40])
def test_a_registry_with_indexes_references_and_an_evolving_schema(copies):
    shared, guid = file_of(POINT, name="shared.proto"), uuid.UUID(int=5)
    old = file_of(message("Row", a="double"))
    inner = message("Row", a="double", p="Point")
    new = file_of(message("Other"), message("Outer", inner), imports=["shared.proto"])
    row = class_of("Outer.Row", shared, new)(a=2, p={"x": 3, "y": 4}).SerializeToString()
    new.dependency.append("confluent/meta.proto")
    references = [{"name": "shared.proto", "subject": "the/point", "version": 2}]
    answers = registry_answers("/schemas/ids/1", old)
    answers |= registry_answers("/subjects/the%2Fpoint/versions/2", shared)
    for path in ("/schemas/ids/2", f"/schemas/guids/{guid}"):
        answers |= registry_answers(path, new, references=references)
    good = [b"\0\0\0\0\1\0", b"\0\0\0\0\2\4\2\0" + row, b"\1" + guid.bytes + b"\4\2\0" + row]
    bad = [b"\0\0\0\0\2\2\4" + row, b"\0\0\0\0\2\2\1", b"\0\0\0\0\2\x7e", row]
    with serve_registry(answers) as server:
        rows = registered(server.url).decode(bad + good * copies)
    assert (rows.columns, sorted(rows.faults)) == (("a", "p.x", "p.y"), [0, 1, 2, 3])
    assert_array_equal(rows.values, [[0, nan, nan], [2, 3, 4], [2, 3, 4]] * copies)
    assert server.asked.count("/schemas/ids/2") == 1


def test_confluents_decimal_is_one_number():
    fields = {"price": "confluent.type.Decimal"}
    file = file_of(message("Row", **fields), imports=["confluent/type/decimal.proto"])
    with serve_registry(registry_answers("/schemas/ids/1", file)) as server:
        rows = registered(server.url).decode([b"\0\0\0\0\1\0\n\x07\n\x01\x83\x10\x03\x18\x02"] * 80)
    assert (rows.columns, rows.values.tolist()) == (("price",), [[-1.25]] * 80)
