import datetime
import io
import json
import ssl
import uuid
from types import SimpleNamespace

import fastavro
import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from scripts.kafka_node import make_certificate
from stream_pca_connectors.decoders import registry
from stream_pca_connectors.decoders.avro import read_schema
from stream_pca_connectors.decoders.csv import CsvDecoder
from stream_pca_connectors.decoders.encoded import EncodedDecoder, unframed
from stream_pca_connectors.decoders.json import FramedJsonDecoder
from stream_pca_connectors.decoders.raw import RawDecoder
from stream_pca_connectors.kafka.tls import trusting
from stream_pca_connectors.protocol import SourceError, UnavailableError
from stream_pca_connectors.selection import Selection
from tests.decoders.registry import READING, avro, record_schema, registered, serve_registry


def test_csv_lines():
    messages = [b"when,site,a,b", b"2026-01-01,x,1,2\r\n", b'2026-01-02,"y,z",,.5', b"1,2"]
    messages += [b"\xef\xbb\xbf2026-01-03,x, 3 ,NA\n2026-01-04,x,4,5e0\n", b"\xff,x,1,2", b""]
    decoder = CsvDecoder(Selection(carry=True))
    rows = decoder.decode(messages)
    assert rows.columns == ("column_3", "column_4")
    assert_array_equal(rows.values, [[1, 2], [nan, 0.5], [3, nan], [4, 5]])
    assert rows.carried["column_2"].to_list() == ["x", "y,z", "x", "x"]
    assert sorted(rows.faults) == [0, 3, 5]


def test_named_csv_values_can_be_times_and_counters():
    decoder = CsvDecoder(Selection(time_column="t"), names=("id", "t", "a"))
    rows = decoder.decode([b"1,10,0.5", b"2,20,1.5", b"3,30"])
    assert (rows.columns, rows.times.tolist()) == (("a",), [10, 20])
    assert "2 values for 3 --message-fields" in rows.faults[2]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_raw_vectors_have_the_usual_length_and_keep_their_type(dtype):
    X = np.arange(12, dtype=dtype).reshape(4, 3)
    rows = RawDecoder(Selection(), dtype).decode([X[:2].tobytes(), *map(bytes, X), b"abc"])
    assert (rows.values.dtype, rows.columns, sorted(rows.faults)) == (dtype, None, [0, 5])
    assert_array_equal(rows.values, X)


@pytest.mark.parametrize("width", [None, 2])
@pytest.mark.parametrize("text", [b'{"a": 1, "b": 2}', b"1.25,2.25,-3.25\n"])
def test_text_does_not_pass_for_raw_vectors(text, width):
    rows = RawDecoder(Selection(), "float32", width).decode([text] * 3)
    assert (len(rows.values), len(rows.faults)) == (0, 3)


@pytest.mark.parametrize(
    ("line", "cause"),
    [(b"1,5;2,5;-3,5", "semicolons"), (b"x\t1,5\t2\r\n", "tabs"), (b"[1, 2, 3, 4]", "JSON")],
)
def test_other_text_does_not_pass_for_csv(line, cause):
    rows = CsvDecoder(Selection(grow=False)).decode([line] * 3)
    assert (len(rows.values), cause in rows.faults[0]) == (0, True)
    assert CsvDecoder(Selection()).decode([b"[x],1,2,a;b"] * 3).values.tolist() == [[1, 2]] * 3


def test_raw_vectors_with_names_and_many_rows():
    decoder = RawDecoder(Selection(weight_column="w"), "float64", names=("a", "w", "b"))
    rows = decoder.decode([np.arange(6.0).tobytes(), np.arange(4.0).tobytes()])
    assert (rows.values.tolist(), rows.weights.tolist()) == ([[0, 2], [3, 5]], [1, 4])
    assert list(rows.faults) == [1]


def test_avro_with_a_schema_file(tmp_path):
    schema = record_schema(
        "Full",
        at={"type": "long", "logicalType": "timestamp-millis"},
        site="string",
        a=["null", "double"],
        v={"type": "array", "items": "float"},
        inner=record_schema("Inner", n="int"),
    )
    (tmp_path / "s.avsc").write_text(json.dumps(schema))
    at = datetime.datetime.fromtimestamp(1.7e9, datetime.UTC)
    datum = {"at": at, "site": "x", "a": 1.5, "v": [2, 3], "inner": {"n": 4}}
    good = avro(schema, datum)
    decoder = EncodedDecoder(
        Selection(time_column="at"), unframed(read_schema(tmp_path / "s.avsc"))
    )
    rows = decoder.decode([good, good[:-3], avro(schema, datum | {"a": None}), good + b"x"])
    assert rows.columns == ("a", "v[0]", "v[1]", "inner.n")
    assert_array_equal(rows.values, [[1.5, 2, 3, 4], [nan, 2, 3, 4]])
    assert (rows.times.tolist(), sorted(rows.faults)) == ([1.7e9] * 2, [1, 3])


@pytest.mark.parametrize("text", ["{", '{"type": "record"}', '"nonsense"', "7"])
def test_a_broken_schema_file(tmp_path, text):
    (tmp_path / "s.avsc").write_text(text)
    with pytest.raises(SourceError, match="not an Avro schema"):
        read_schema(tmp_path / "s.avsc")


def test_a_registry_with_an_evolving_schema_and_references(monkeypatch):
    monkeypatch.setattr(registry, "time", SimpleNamespace(monotonic=lambda: 0))
    wider = record_schema("Wider", c="float", old="Reading")
    reference = {"name": "Reading", "subject": "a/b", "version": 3}
    answers = {
        "/schemas/ids/1": {"schema": json.dumps(READING)},
        "/schemas/ids/2": {"schema": json.dumps(wider), "references": [reference]},
        "/schemas/ids/3": {"schema": "{}", "schemaType": "XML"},
        "/subjects/a%2Fb/versions/3": {"schema": json.dumps(READING)},
    }
    body = io.BytesIO()
    inline = record_schema("Wider", c="float", old=READING)
    fastavro.schemaless_writer(body, inline, {"c": 5, "old": {"a": 6, "b": 7}})
    messages = [avro(READING, {"a": 1, "b": 2}, number) for number in (1, 1, 3, 9, 9, None)]
    with serve_registry(answers) as server:
        decoder = registered(server.url)
        rows = decoder.decode(messages)
        later = decoder.decode([b"\0\0\0\0\2" + body.getvalue()])
    assert rows.values.tolist() == [[1, 2]] * 2
    assert ("unknown type" in rows.faults[2], "no schema 9" in rows.faults[3]) == (True, True)
    assert_array_equal(later.values, [[nan, nan, 5, 6, 7]])
    assert len(server.asked) == len(set(server.asked))


def test_a_schema_that_the_registry_gets_late_is_used_from_then_on(monkeypatch):
    answers, message = {}, [avro(READING, {"a": 1, "b": 2}, 1)]
    with serve_registry(answers) as server:
        decoder = registered(server.url)
        monkeypatch.setattr(registry, "time", SimpleNamespace(monotonic=lambda: 5))
        assert "no schema 1" in decoder.decode(message).faults[0]
        answers["/schemas/ids/1"] = {"schema": json.dumps(READING)}
        monkeypatch.setattr(registry, "time", SimpleNamespace(monotonic=lambda: 6))
        assert decoder.decode(message).values.tolist() == [[1, 2]]
        server.down = True
        monkeypatch.setattr(registry, "time", SimpleNamespace(monotonic=lambda: 7))
        assert decoder.decode(message).values.tolist() == [[1, 2]]


def test_a_registry_that_refuses_or_is_down_makes_no_message_bad():
    message = [avro(READING, {"a": 1, "b": 2}, 1)]
    with serve_registry({"/schemas/ids/1": {"schema": json.dumps(READING)}}, "me:s@me") as server:

        def decode(account):
            url = server.url.replace("//", f"//{account}@")
            return registered(url).decode(message)

        assert decode("me:s%40me").values.tolist() == [[1, 2]]
        with pytest.raises(SourceError, match="401") as refusal:
            decode("me:wrong-secret")
        assert "wrong-secret" not in str(refusal.value)
        server.down = True
        with pytest.raises(UnavailableError, match="503"):
            decode("me:s%40me")


def test_a_registry_that_is_not_trusted_is_not_waited_for(tmp_path):
    make_certificate(tmp_path)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "both.pem")
    message = avro(READING, {"a": 1, "b": 2}, 1)
    with serve_registry({"/schemas/ids/1": {"schema": json.dumps(READING)}}, tls=tls) as server:
        with pytest.raises(SourceError, match=r"not trusted.*truststore\.location"):
            registered(server.url).decode([message])
        trust = trusting("of the registry", str(tmp_path / "certificate.pem"))
        encoding, start = registry.Registry(server.url, None, trust).find(message)
    assert encoding.documents(message[start:]) == [{"a": 1, "b": 2}]


def test_what_java_lets_pass_in_avro_harms_only_a_field_that_is_used():
    def typed(kind, logical):
        return {"type": kind, "logicalType": logical}

    kinds = {"at": ("long", "timestamp-millis"), "day": ("int", "date"), "u": ("string", "uuid")}
    written = record_schema("R", a="double", s="string", **{n: k[0] for n, k in kinds.items()})
    schema = record_schema("R", a="double", s="string", **{n: typed(*k) for n, k in kinds.items()})
    schema["fields"][1]["default"] = None
    good = {"a": 1, "s": "x", "at": 17 * 10**11, "day": 1, "u": str(uuid.UUID(int=1))}
    odd = good | {"a": 2, "at": 2**63 - 1, "day": 2**31 - 1, "u": ""}
    messages = [avro(written, datum, 1) for datum in (good, odd)]
    with serve_registry({"/schemas/ids/1": {"schema": json.dumps(schema)}}) as server:
        rows = registered(server.url, carry=True).decode(messages)
        timed = registered(server.url, time_column="at").decode(messages)
    assert (rows.columns, rows.values.tolist(), rows.faults) == (("a",), [[1], [2]], {})
    assert rows.carried["day"].to_list() == ["1970-01-02", "date(2147483647)"]
    assert (timed.times.tolist(), "is not a time" in timed.faults[1]) == ([1.7e9], True)


def test_a_signalling_nan_is_a_gap_and_draws_no_warning():
    message = np.float32([1, 2]).tobytes() + b"\1\0\x80\x7f"
    decoder = RawDecoder(Selection(weight_column="w"), "float32", names=("a", "b", "w"))
    with np.errstate(all="raise"):
        rows = decoder.decode([message])
    assert (rows.values.tolist(), np.isnan(rows.weights).tolist()) == ([[1, 2]], [True])


def test_an_endless_avro_decimal_is_not_worked_out():
    kind = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    written = record_schema("R", a="bytes")
    messages = [avro(written, {"a": a}, 1) for a in (b"\x7d", b"\x19", b"U" * 10**6)]
    answers = {"/schemas/ids/1": {"schema": json.dumps(record_schema("R", a=kind))}}
    with serve_registry(answers) as server:
        rows = registered(server.url).decode(messages)
    assert rows.values.tolist() == [[1.25], [0.25]]
    assert "1,000,000 bytes" in rows.faults[2]


def test_json_with_a_schemas_id_is_read_with_or_without_the_registry():
    guid, answer = uuid.UUID(int=7), {"schema": "{}", "schemaType": "JSON"}
    frames = [b"\0\0\0\0\x0a", b"\1" + guid.bytes] * 20
    messages = [frame + b'{"a": %d, "b": 2}' % a for a, frame in enumerate(frames)]
    with serve_registry({"/schemas/ids/10": answer, f"/schemas/guids/{guid}": answer}) as server:
        for decoder in (registered(server.url), FramedJsonDecoder(Selection())):
            rows = decoder.decode([*messages, frames[0] + b"{"])
            assert (rows.values[:, 0].tolist(), list(rows.faults)) == (list(range(40)), [40])


def test_framed_json_may_begin_late_and_framed_avro_asks_for_the_registry():
    decoder = FramedJsonDecoder(Selection())
    decoder.decode([b'{"a": 0}'])
    rows = decoder.decode([b'\0\0\0\0\1{"a": 1}', avro(READING, {"a": 1, "b": 2}, 1), b'{"a": 2}'])
    assert (rows.values.tolist(), "--schema-registry" in rows.faults[1]) == ([[1], [2]], True)


@pytest.mark.parametrize(
    "url",
    [
        "http://h/?key=SECRET",
        "http://h#SECRET",
        "me:SECRET@h",
        "http://me:SECRET",
        "http://h/ SECRET",
        "http://SECRET..h",
        "http://SECRET:99999",
    ],
)
def test_a_bad_registry_url_is_not_shown(url):
    with pytest.raises(SourceError, match="takes a URL") as refusal:
        registered(url)
    assert "SECRET" not in str(refusal.value)
