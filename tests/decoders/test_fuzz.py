"""Whatever a message holds, it gives rows or is reported, and its neighbours are unharmed."""

import json
import random

import numpy as np
import pytest

from stream_pca_connectors.decoders.avro import Avro
from stream_pca_connectors.decoders.csv import CsvDecoder
from stream_pca_connectors.decoders.encoded import EncodedDecoder, unframed
from stream_pca_connectors.decoders.json import JsonDecoder
from stream_pca_connectors.decoders.raw import RawDecoder
from stream_pca_connectors.selection import Selection
from tests.decoders.registry import avro, record_schema

RECORD = {"a": 1.5, "s": "x", "v": [2.0, 3.0], "o": {"b": 4}}
SCHEMA = record_schema(
    "R",
    a="double",
    s="string",
    v={"type": "array", "items": "float"},
    o=record_schema("O", b="int"),
)


def scattered(selection):
    decoder = JsonDecoder(selection)
    decoder._scattered = True
    return decoder


FORMATS = {
    "object": (JsonDecoder, json.dumps(RECORD).encode()),
    "scattered": (scattered, json.dumps(RECORD).encode()),
    "array": (JsonDecoder, b"[1.5, 2, 3, 4]"),
    "csv": (CsvDecoder, b"1.5,x,2,3,4"),
    "avro": (lambda s: EncodedDecoder(s, unframed(Avro(json.dumps(SCHEMA)))), None),
    "raw": (lambda s: RawDecoder(s, "float32"), np.float32([1.5, 2, 3, 4]).tobytes()),
}
PIECES = [*(bytes([c]) for c in b'{}[]",:\\\n\r\0\xff-.e'), b"NaN", b"null", b"1e999", b"\\ud800"]
PIECES += [b"9" * 30, b"9" * 5000, b"[" * 2000, b"true", b"\xef\xbb\xbf", b"\xff" * 9]


def document(rng, depth=0):
    choice = rng.randrange(4 if depth < 3 else 2)
    if choice < 2:
        return rng.choice([1, 2.5, None, True, "x", "3", "", 2**70, float("nan"), "é\0", "\ud800"])
    if choice == 2:
        return [document(rng, depth + 1) for _ in range(rng.randrange(5))]
    keys = rng.sample(["a", "s", "v", "o", "b", "o.b", "v[0]", "", '"', "id"], rng.randrange(5))
    return {key: document(rng, depth + 1) for key in keys}


def damaged(rng, message):
    if rng.random() < 0.3:
        return json.dumps(document(rng)).encode()
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(message))
        piece = rng.choice([rng.choice(PIECES), rng.randbytes(1), b""])
        message = message[:at] + piece + message[at + rng.randrange(3) :]
    return message


@pytest.mark.parametrize("rounds", [10, pytest.param(600, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FORMATS)
def test_damaged_messages(name, rounds):
    make, good = FORMATS[name]
    good = good or avro(SCHEMA, RECORD)
    for seed in range(rounds):
        rng = random.Random(seed)
        decoder = make(Selection(carry=seed % 3 == 0, grow=seed % 2 == 0))
        healthy_start = seed % 5 > 0
        if healthy_start:
            decoder.decode([good] * 200)
        for _ in range(4):
            messages = [good if rng.random() < 0.4 else damaged(rng, good) for _ in range(25)]
            rows = decoder.decode(messages)
            assert set(rows.faults).isdisjoint(rows.origins.tolist())
            assert all(reason.isprintable() for reason in rows.faults.values())
            assert len(rows.values) == len(rows.origins)
            assert rows.carried is None or len(rows.carried) == len(rows.origins)
            for index, message in enumerate(messages):
                own = rows.values[rows.origins == index]
                if message == good and healthy_start:
                    assert own[:, :4].tolist() == [[1.5, 2, 3, 4]]
                elif not len(own) and index not in rows.faults:
                    assert not message.translate(None, b" \t\n\r\v\f[]\xef\xbb\xbf")
            json.dumps(decoder.state()).encode()
