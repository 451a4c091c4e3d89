"""Every format gives the same rows, however it is packed and wherever it comes from."""

import bz2
import functools
import gzip
import http.server
import lzma
import os
import pickle
import subprocess
import sys
import threading

import fsspec
import numpy as np
import pytest
import zstandard
from numpy.testing import assert_array_equal

from stream_pca_connectors.files import limits, reader
from stream_pca_connectors.files.formats import columnar
from stream_pca_connectors.protocol import SourceError
from tests.files.formats import WRITERS, X, written
from tests.files.reading import drain, lines, read, source, stacked, text

PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstandard.compress}
every_format = pytest.mark.parametrize("name", WRITERS)


@every_format
def test_rows(tmp_path, small_blocks, name):
    opened = source(written(tmp_path, name))
    assert_array_equal(drain(opened).values, X)
    assert opened.status().done == 1


@every_format
def test_compressed(tmp_path, save, small_blocks, name):
    content = written(tmp_path, name).read_bytes()
    for suffix, pack in PACKERS.items():
        path = save(pack(content[:100]) + pack(content[100:]), f"{name}.{suffix}")
        assert_array_equal(read(path).values, X)


@every_format
def test_pipe(tmp_path, name):
    content, pipe = written(tmp_path, name).read_bytes(), tmp_path / f"pipe-{name}"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=(content,), daemon=True).start()
    assert_array_equal(read(pipe, features=4).values, X)


@every_format
def test_resume_after_every_batch(tmp_path, small_blocks, name):
    path, position, batches = written(tmp_path, name), None, []
    while not batches or batches[-1] is not None:
        opened = source(path, position=position)
        batches.append(opened.read(limit=47))
        position = opened.position()
        opened.close()
    assert max(len(batch) for batch in batches[:-1]) <= 47
    assert_array_equal(stacked(batches), X)


@every_format
def test_parts_make_the_whole(tmp_path, monkeypatch, name):
    for module in (reader, columnar):
        monkeypatch.setattr(module, "PART", 2000)
    parts = pickle.loads(pickle.dumps(source(written(tmp_path, name)).split()))
    assert_array_equal(np.vstack([drain(part()).values for part in parts]), X)
    shared = "a.csv a.jsonl a.parquet a.npy libsvm a.h5 csr.h5ad a.safetensors v73.mat a.arff"
    assert len(parts) > 1 or name not in shared.split()


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_truncated_archive_is_refused(tmp_path, save, suffix):
    packed = PACKERS[suffix](written(tmp_path, "a.csv").read_bytes())
    with pytest.raises(SourceError, match=r"cut.csv.* cannot be read"):
        read(save(packed[:-20], f"cut.csv.{suffix}"))


@pytest.mark.parametrize(
    "name", [n for n in WRITERS if not n.endswith(("csv", "vec", "libsvm", "a.arff"))]
)
def test_a_truncated_file_is_refused(tmp_path, save, name):
    with pytest.raises(SourceError, match=f"cut-{name}"):
        read(save(written(tmp_path, name).read_bytes()[:-43], f"cut-{name}"))


@pytest.mark.parametrize(
    "start", [b"", b"a,b\n" + b"1,2\n" * 99, b'a,b\n1,2\n3,"', b'[{"a":"', b'{"a":1}\n{']
)
def test_an_endless_line_is_refused(save, start):
    bomb = gzip.compress(start) + gzip.compress(b"7" * (1 << 22), 1) * 2500  # ten gigabytes
    with pytest.raises(SourceError, match=f"limit of {limits.MAX_LINE >> 20} MiB"):
        read(save(bomb, "a.gz"))


def test_too_many_columns(save):
    with pytest.raises(SourceError, match="limit of 1,000,000"):
        read(save(("1," * 1_000_000 + "1\n") * 2))


@pytest.mark.parametrize(
    ("spec", "cause"),
    [("a.csv", "no such file"), ("*.csv", "no file matches"), ("", "no data files")],
)
def test_nothing_there(tmp_path, spec, cause):
    with pytest.raises(SourceError, match=cause):
        read(tmp_path / spec)


def test_an_unknown_binary_file(save):
    with pytest.raises(SourceError, match="neither text nor a known binary format"):
        read(save(np.arange(999).tobytes(), "a.bin"))


@pytest.fixture
def server(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.h5", "a.db"])
def test_http(tmp_path, server, name):
    written(tmp_path, name)
    opened = source(f"http://ann:hunter2@{server}/{name}?token=hunter2")
    assert_array_equal(opened.read(100).values, X[:100])
    position = opened.position()
    opened.close()
    assert "hunter2" not in str(position)
    assert_array_equal(read(f"http://{server}/{name}?token=new", position=position).values, X[100:])


def test_a_failed_url_keeps_its_secrets(server):
    with pytest.raises(SourceError, match=r"none.csv") as caught:
        read(f"http://ann:hunter2@{server}/none.csv?token=hunter2")
    assert "hunter2" not in str(caught.value)


def test_remote_folders_and_globs(tmp_path):
    memory, folder = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    for name in ("a.csv", "a.parquet"):
        memory.pipe(f"{folder}/{name}", written(tmp_path, name).read_bytes())
    assert_array_equal(read(folder).values, np.vstack([X, X]))
    assert_array_equal(read(f"{folder}/*.parquet").values, X)
    assert_array_equal(read(f"file://{tmp_path}/a.csv").values, X)


def test_a_small_table_on_standard_input_needs_no_heavy_library():
    script = (
        "import sys; from stream_pca_connectors.files import *\n"
        "from stream_pca_connectors.selection import Selection\n"
        "rows = sum(map(len, iter(open_files(['-'], Selection(), FileOptions()).read, None)))\n"
        "print(rows, {'polars', 'pyarrow', 'scipy', 'pandas', 'fsspec'} & set(sys.modules))"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], input=text(lines(X)), text=True, capture_output=True
    )
    assert run.stdout == "300 set()\n"
