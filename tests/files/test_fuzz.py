"""Damaged files give a result or a `SourceError`, and every parser gives the same one."""

import gzip
import random
import resource
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest

from stream_pca_connectors.files.csv import bulk
from stream_pca_connectors.protocol import SourceError
from tests.files.formats import WRITERS, X, written
from tests.files.reading import read, source
from tests.files.test_untidy import SAME

pytestmark = pytest.mark.slow

SCRAPS = [b"", b"\n", b"\r", b"\r\n", b",", b";", b"\t", b" ", b'"', b'""', b"#", b":", b".", b"-"]
SCRAPS += [b"\0", b"\xff", b"\xef\xbb\xbf", b"[", b"]", b"{", b"}", b"\\", b"NA", b"1e999", b"e"]
SCRAPS += [b"9" * 12, b"\xff\xff\xff\x7f", b"null", b"%", b"\n\n", b"0x", b"_", b"+", b"\x0c"]


def damaged(content, chance):
    data = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at = chance.randrange(chance.choice([len(data), min(len(data), 150)]) + 1)
        if chance.random() < 0.05:
            del data[at:]
        elif chance.random() < 0.5:
            data[at : at + chance.choice([0, 1, 1, 9])] = chance.choice(SCRAPS)
        else:  # of the same length, so that a binary file's offsets still hold
            scrap = chance.choice([*SCRAPS, chance.randbytes(1)])
            data[at : at + len(scrap)] = scrap
    return bytes(data)


def raised_by_us(error):
    """Whether a `SourceError` only wraps a slip in the reader's own code."""
    cause = error.__context__
    slips = (LookupError, TypeError, AttributeError, AssertionError, ArithmeticError, ValueError)
    if not isinstance(cause, slips) or type(cause).__module__ != "builtins":
        return False
    place = traceback.extract_tb(cause.__traceback__)[-1]
    return "stream_pca_connectors" in place.filename and not place.line.startswith("raise ")


def shake(folder, name, rounds):
    """Runs in a process of its own, where a crash or a runaway harms nothing else."""
    resource.setrlimit(resource.RLIMIT_DATA, (6 << 30, 6 << 30))
    chance, content = random.Random(name), written(folder, name, X[:30]).read_bytes()
    bulk._SMALLEST = 64
    for _ in range(rounds):
        data = damaged(content, chance)
        (folder / name).write_bytes(
            damaged(gzip.compress(data, mtime=0), chance) if chance.random() < 0.05 else data
        )
        opened = source(folder / name, carry=chance.random() < 0.3, resumable=chance.random() < 0.3)
        try:
            for batch in iter(opened.read, None):
                batch.locate(len(batch) - 1)
        except SourceError as error:
            assert not raised_by_us(error)
            assert name in str(error)
        opened.close()


@pytest.mark.parametrize("name", WRITERS)
def test_damage_gives_a_result_or_a_message(tmp_path, name):
    command = [sys.executable, "-m", "tests.files.test_fuzz", tmp_path, name, "200"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, timeout=240)
    assert run.returncode == 0, run.stderr.decode()[-3000:]


def outcome(path):
    try:
        table = read(path, carry=True)
    except SourceError as error:
        assert not raised_by_us(error)
        return str(error)
    carried = [b.carried is not None and b.carried.rows() for b in table.batches]
    return np.nan_to_num(table.values, nan=-7.0).tolist(), table.places(), carried


@pytest.mark.parametrize("name", [name for name in SAME if name != "long preamble"])
def test_the_parsers_agree(save, monkeypatch, name):
    chance = random.Random(name)
    content = SAME[name] if isinstance(SAME[name], bytes) else SAME[name].encode()
    for _ in range(20):
        path, outcomes = save(damaged(content, chance)), []
        for smallest, wide in ((1 << 30, 99), (64, 99), (64, 1)):
            monkeypatch.setattr(bulk, "_SMALLEST", smallest)
            monkeypatch.setattr(bulk, "_WIDE", wide)
            outcomes.append(outcome(path))
        assert outcomes[0] == outcomes[1] == outcomes[2]


if __name__ == "__main__":
    shake(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
