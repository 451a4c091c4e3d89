"""Positions, growing files, rotation and pipes: every row once."""

import gzip
import os
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.sources.files import overlap
from tests.files.formats import X, written
from tests.files.reading import await_rows, drain, lines, read, source, text

START = "a,b\n1.5,2\n3.5,1\n"


def append(path, content):
    with path.open("a") as file:
        file.write(content)


def test_rows_and_files_added_since(save):
    path = save(START, "in/a.csv")
    position = read(path.parent).position
    append(path, "5,6\n")
    save("b,a\n8,7\n", "in/0.csv")
    assert read(path.parent, position=position).values.tolist() == [[5, 6], [7, 8]]


def test_finished_files_may_be_deleted(save):
    path = save(START, "in/a.csv")
    position = read(path.parent).position
    path.rename(path.parent.parent / "done.csv")
    save("a,b\n7,8\n", "in/b.csv")
    assert read(path.parent, position=position).values.tolist() == [[7, 8]]


def test_a_moved_folder_resumes(save, tmp_path):
    position = read(save(START, "old/a.csv")).position
    (tmp_path / "old").rename(tmp_path / "new")
    append(tmp_path / "new/a.csv", "5,6\n")
    assert read(tmp_path / "new/a.csv", position=position).values.tolist() == [[5, 6]]


@pytest.mark.parametrize(
    "name",
    [
        "a.csv",
        "a.jsonl",
        "a.parquet",
        "a.npy",
        "a.xlsx",
        "a.h5",
        "a.npz",
        "a.mat",
        "a.arff",
        "a.db",
    ],
)
@pytest.mark.parametrize("other", [X[:200], np.vstack([X[::-1], X])], ids=["shorter", "longer"])
def test_a_replaced_file_is_refused(tmp_path, name, other):
    position = read(written(tmp_path, name)).position
    with pytest.raises(SourceError, match=f"{name} .*replaced"):
        read(written(tmp_path, name, other), position=position)


def test_another_source_is_refused(save):
    position = read(save(START)).position
    with pytest.raises(SourceError, match=r"was reading .*a.csv, not this source"):
        read(save(START, "b.csv"), position=position)
    with pytest.raises(SourceError, match='kind "kafka", not "files"'):
        read(save(START), position={"kind": "kafka"})


def test_a_last_line_without_an_end_is_provisional(save):
    paths = save(START + "5,6"), save(START, "b.csv")
    table = read(*paths, resumable=True)
    assert [(len(b), b.provisional) for b in table.batches] == [(2, False), (2, False), (1, True)]
    append(paths[0], "7\n")
    assert read(*paths, resumable=True, position=table.position).values.tolist() == [[5, 67]]


@pytest.mark.parametrize(
    ("start", "rest"), [(START + "5", ",6\n"), ("a,b\n5,", "6\n"), ("a,", "b\n5,6\n")]
)
def test_half_a_line_waits_for_the_next_run(save, start, rest):
    path = save(start)
    position = read(path, resumable=True).position
    append(path, rest)
    table = read(path, resumable=True, position=position)
    assert (table.columns, table.values.tolist()) == (("a", "b"), [[5, 6]])


def test_overlap(save):
    path = save(START)
    before = read(path).position
    assert overlap(before, read(save(START, "copy.csv")).position) == str(path)
    append(path, "5,6\n")
    assert overlap(before, read(path).position) == str(path)
    assert overlap(before, read(save("a,b\n9,9\n1,4\n")).position) is None


def test_follow_through_half_lines(save):
    path = save("")
    opened = source(path, follow=True)
    for piece in ("a,", "b\n", "1.5,"):
        append(path, piece)
        assert len(opened.read()) == 0
    append(path, "2\n3,")
    assert await_rows(opened, 1) == [[1.5, 2]]
    append(path, "4\n")
    assert await_rows(opened, 1) == [[3, 4]]
    opened.close()


def renamed(path):
    path.rename(path.with_name("a.csv.1"))


@pytest.mark.parametrize("rotate", [renamed, os.remove])
@pytest.mark.parametrize("header", ["a,b\n", ""])
@pytest.mark.parametrize("folder", [False, True])
def test_follow_through_rotation(save, rotate, header, folder):
    path = save(START)
    opened = source(path.parent if folder else path, follow=True)
    await_rows(opened, 2)
    append(path, "5,6\n7,8")
    rotate(path)
    save(header + "9,2\n")
    assert await_rows(opened, 3) == [[5, 6], [7, 8], [9, 2]]
    append(path, "1,1\n")
    assert await_rows(opened, 1) == [[1, 1]]
    opened.close()


def test_follow_through_copy_and_truncate(save):
    path = save(START)
    opened = source(path.parent, follow=True)
    await_rows(opened, 2)
    save(gzip.compress(START.encode()), "a.csv.1.gz")
    save("a,b\n" + "9,2\n" * 9)
    assert await_rows(opened, 9) == [[9, 2]] * 9
    assert len(opened.read()) == 0
    opened.close()


def test_rotation_while_nobody_was_reading(save):
    path = save(START)
    position = read(path).position
    append(path, "5,6\n")
    renamed(path)
    save("a,b\n7,8\n")
    opened = source(path, follow=True, position=position)
    assert await_rows(opened, 2) == [[5, 6], [7, 8]]
    position = opened.position()
    opened.close()
    append(path, "9,9\n")
    assert read(path, position=position).values.tolist() == [[9, 9]]


def test_follow_waits_for_a_new_file_to_be_whole(tmp_path, save):
    content = written(tmp_path, "a.parquet").read_bytes()
    (tmp_path / "in").mkdir()
    opened = source(tmp_path / "in", follow=True)
    save(content[:999], "in/a.parquet")
    assert not any(len(opened.read()) for _ in range(3))
    save(content, "in/a.parquet")
    assert await_rows(opened, len(X)) == X.tolist()
    opened.close()


@pytest.fixture
def pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    return tmp_path / "pipe"


@pytest.mark.parametrize(
    ("first", "second"), [("a,b\n1.5,2\n", "3,4\n"), ('{"a":1.5,"b":2}\n', '{"a":3,"b":4}\n')]
)
def test_a_slow_pipe_gives_rows_as_they_come(pipe, first, second):
    opened = source(pipe)
    assert len(opened.read()) == 0
    with pipe.open("w", buffering=1) as writer:
        writer.write(first)
        assert await_rows(opened, 1) == [[1.5, 2]]
        assert len(opened.read()) == 0
        writer.write(second)
        assert await_rows(opened, 1) == [[3, 4]]
    assert not drain(opened).batches


def test_a_replayed_pipe_resumes_and_another_is_new(pipe):
    def fed(rows, **choices):
        feeder = threading.Thread(target=pipe.write_text, args=(text(lines(rows)),), daemon=True)
        feeder.start()
        return read(pipe, **choices)

    position = fed(X[:100]).position
    assert_array_equal(fed(X, position=position).values, X[100:])
    assert_array_equal(fed(X[::-1], position=position).values, X[::-1])


def test_a_rejected_row_is_named(save):
    opened = source(save(START + "inf,1\n"))
    opened.read(1)
    with pytest.raises(SourceError, match=r"a.csv, line 4, too large"):
        opened.reject(opened.read(), {1: "too large"})
    opened.close()
