"""Record batches as kafka-python builds them, whole and damaged. No broker is needed."""

import random
import struct

import pytest
from crc32c import crc32c
from kafka.record import MemoryRecordsBuilder

from stream_pca_connectors.kafka.records import Extras, UnreadableBatchError, unpack

CODECS = pytest.mark.parametrize("codec", range(5), ids=["none", "gzip", "snappy", "lz4", "zstd"])
VALUES = [b"a", b"b" * 100, b"c" * 40_000, b""]


def batch(codec, values=VALUES):
    builder = MemoryRecordsBuilder(2, codec, 2**22)
    for value in values:
        builder.append(1000, b"key", value, [("trace", b"x")])
    builder.close()
    return bytes(builder.buffer())


def unpacked(data):
    extras = Extras(keys=True, schema_ids=True)
    return unpack(data, (), 0, range(2**62), 2**24, extras, memoryview(bytearray(2**17)))


@CODECS
def test_compressed_and_plain_batches_in_one_answer(codec):
    assert unpacked(batch(codec) + batch(0) + batch(codec)).messages.values == 3 * VALUES


@pytest.mark.parametrize("codec", range(1, 5))
def test_a_batch_that_unpacks_to_too_much_is_refused(codec):
    with pytest.raises(UnreadableBatchError, match="cannot be decompressed within"):
        unpacked(batch(codec, [bytes(2**20)]))


@CODECS
def test_damage_under_a_right_checksum_is_refused_or_stays_within_the_batch(codec):
    rng, whole, refused = random.Random(codec), batch(codec, [b"a", b"b" * 200, b""]), 0
    for _ in range(1000):
        data = bytearray(whole)
        piece = rng.choice([rng.randbytes(1), b"\xff" * 9, b"\xff\xff\xff\xf4", b"\x7e"])
        at = rng.randrange(len(data) - len(piece))
        data[at : at + len(piece)] = piece
        [length] = struct.unpack_from(">i", data, 8)
        struct.pack_into(">I", data, 17, crc32c(data[21 : 12 + length]))
        try:
            got = unpacked(bytes(data))
        except UnreadableBatchError:
            refused += 1
        else:
            assert sum(map(len, got.messages.values)) <= got.size
    assert refused > 50
