"""What operators do to finished and growing files, case by case."""

import gzip
import lzma
import os
import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stream_pca import snapshot
from stream_pca_connectors.files.io import fingerprint
from stream_pca_connectors.files.io.stream import Scan
from stream_pca_connectors.protocol import SourceError
from tests.files import formats
from tests.files.reading import await_rows, drain, read, source
from tests.service.programs import (
    append,
    assert_batch_pca,
    latest_rows,
    lines,
    running,
    wait_for,
    write_csv,
)

CALL = ("fit", "d", "--snapshots", "s", "--json")
MANY = np.random.default_rng(5).normal(size=(4000, 4))


@pytest.fixture
def folder(cli):
    Path("d/done").mkdir(parents=True)
    return Path("d")


def written(folder, name, values):
    """As `formats.written`, under any name."""
    kind = "libsvm" if name.endswith("libsvm") else f"a{Path(name).suffix}"
    return formats.written(Path(), kind, values).rename(folder / name)


def gzipped(path):
    path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def moved(path):
    path.rename(path.parent / "done" / "other-name.csv")


def copied(path):
    path.with_name("backup.xz").write_bytes(lzma.compress(path.read_bytes()))


@pytest.mark.parametrize("tidy", [gzipped, moved, copied])
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json", "a.parquet", "a.npy", "a.xlsx"])
def test_a_finished_file_that_comes_back_is_not_read_again(cli, folder, rows, name, tidy):
    path = written(folder, name, rows[:300])
    cli(*CALL)
    tidy(path)
    written(folder, f"new-{name}", rows[300:])
    outcome = cli(*CALL)
    assert f"already read from {path.resolve()}, so it is not read again" in outcome.err
    assert_batch_pca(outcome.json, rows)
    assert "already read" not in cli(*CALL).err
    assert_batch_pca(cli("fit", "d", "--json").json, rows)


def test_a_file_is_known_long_after_it_was_deleted(cli, folder, rows):
    kept = write_csv(folder / "a.csv", rows[:300]).read_bytes()
    cli(*CALL)
    (folder / "a.csv").unlink()
    assert_batch_pca(cli(*CALL).json, rows[:300])
    write_csv(folder / "b.csv", rows[300:])
    cli(*CALL)
    (folder / "restored.csv").write_bytes(kept)
    assert_batch_pca(cli(*CALL).json, rows)


def test_files_that_the_shell_listed_may_come_and_go(cli, folder, rows):
    cli("fit", write_csv(folder / "a.csv", rows[:300]), *CALL[2:])
    (folder / "a.csv").unlink()
    assert_batch_pca(cli("fit", write_csv(folder / "b.csv", rows[300:]), *CALL[2:]).json, rows)


@pytest.mark.parametrize("name", ["csv", "npy", "parquet"])
@pytest.mark.parametrize("length", [3000, 3999, 4000])
def test_files_that_begin_alike_are_different_files(cli, folder, name, length):
    other = np.vstack([MANY[:2000], MANY[:1999:-1]])[:length]
    written(folder, f"a.{name}", MANY)
    cli(*CALL)
    written(folder, f"b.{name}", other)
    assert_batch_pca(cli(*CALL).json, np.vstack([MANY, other]))


def test_files_that_differ_in_one_digit_in_the_middle_are_different_files(tmp_path):
    large = np.tile(MANY, (10, 1))
    first = write_csv(tmp_path / "a.csv", large)
    position = read(tmp_path).position
    text = first.read_text()
    edited = text[: len(text) // 3] + text[len(text) // 3 :].replace("7", "8", 1)
    (tmp_path / "b.csv").write_text(edited)
    assert len(read(tmp_path, position=position).values) == len(large)
    first.write_text(edited)
    with pytest.raises(SourceError, match="edited since"):
        read(tmp_path, position=position)


def test_a_reading_that_repeats_in_a_file_of_its_own_is_a_row_each_time(cli, folder):
    for number, (a, b) in enumerate([(21.5, 40), (21.5, 40), (22, 43), (21.5, 40)]):
        (folder / f"{number}.json").write_text(f'{{\n"a": {a},\n"b": {b},\n"c": 1,\n"d": 2\n}}')
    assert cli(*CALL).json["rows"] == 4
    gzipped(folder / "0.json")
    moved(folder / "1.json")
    assert cli(*CALL).json["rows"] == 4


def test_a_later_export_of_the_same_table_gives_only_its_new_rows(cli, folder, rows):
    for name, end in [("b", 200), ("c", 600), ("a", 400)]:
        write_csv(folder / f"{name}.csv", rows[:end])
        outcome = cli(*CALL)
    assert_batch_pca(outcome.json, rows)
    assert_batch_pca(cli("fit", "d", "--json").json, rows)
    assert len(source(folder).split()) == 1


def test_an_earlier_copy_of_a_file_that_is_gone_is_refused(cli, folder, rows):
    write_csv(folder / "a.csv", rows)
    cli(*CALL)
    (folder / "a.csv").unlink()
    path = write_csv(folder / "b.csv", rows[:200])
    assert "was longer and is gone" in cli(*CALL, status=1).err
    path.write_text("# not a copy\n" + path.read_text())
    assert cli(*CALL).json["rows"] == 800


def test_one_projection_has_a_row_for_each_row_of_each_file(cli, folder, rows):
    cli("fit", write_csv(folder / "a.csv", rows), "-o", "m.npz")
    write_csv(folder / "sample.csv", rows[:50])
    assert cli("transform", "m.npz", "d").out.count("\n") == 651


@pytest.mark.parametrize("how", ["--snapshots s", "-o m.npz"])
def test_a_last_row_with_the_label_of_a_total_counts_once_rows_follow_it(cli, rows, how):
    labelled = [f"r{i},{line}" for i, line in enumerate(lines(rows[:81]).splitlines(True))]
    labelled[40] = labelled[40].replace("r40", "average")
    Path("a.csv").write_text("name,a,b,c,d\n" + "".join(labelled[:41]))
    outcome = cli("fit", "a.csv", "--json", *how.split())
    assert outcome.json["rows"] == 40
    assert outcome.err.count("left out as a row of totals") == 1
    append(Path("a.csv"), "".join(labelled[41:]))
    again = how.replace("-o", "--from").split()
    assert_batch_pca(cli("fit", "a.csv", "--json", *again).json, rows[:81])


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.libsvm"])
def test_a_last_line_without_an_end_outlives_its_file(cli, folder, rows, name):
    path = written(folder, name, rows)
    path.write_bytes(whole := path.read_bytes().rstrip())
    cli(*CALL)
    assert Path("s/snapshot-000000000001.npz").stat().st_mode & 0o077 == 0
    path.unlink()
    cli(*CALL)
    assert_batch_pca(cli("show", "s", "--json").json, rows)
    path.write_bytes(whole + b"\n")
    assert_batch_pca(cli(*CALL).json, rows)


@pytest.fixture
def followed(tmp_path):
    """A log of 300 rows that has been read, and its source."""
    path = write_csv(tmp_path / "a.csv", MANY[:300])
    opened = source(path, follow=True)
    await_rows(opened, 300)
    opened.read()
    yield path, opened
    opened.close()


EDITS = {
    "the header": lambda old: ["w,x,y,z\n", *old[1:]],
    "the first row": lambda old: [old[0], "1,2,3,4\n", *old[2:]],
    "a middle row": lambda old: [*old[:150], "1,2,3,4\n", *old[151:]],
    "the last row": lambda old: [*old[:-1], "1,2,3,4\n"],
    "every line end": lambda old: [line.replace("\n", "\r\n") for line in old],
    "all but the last rows": lambda old: [old[0], *old[-20:]],
    "all but the first rows": lambda old: old[:200],
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("how", ["in place", "by renaming", "with a backup"])
def test_an_edit_of_a_followed_file_is_refused(followed, monkeypatch, edit, how):
    monkeypatch.setattr("stream_pca_connectors.files.source._QUIET", 0)
    path, opened = followed
    old = path.read_text().splitlines(keepends=True)
    new = path if how == "in place" else path.with_name("sed1x")
    new.write_bytes("".join(EDITS[edit](old)).encode())
    if how == "with a backup":
        path.rename(path.with_name("a.csv.bak"))
    new.replace(path)
    append(path, lines(MANY[300:310]))
    with pytest.raises(SourceError, match=r"a.csv .* edited since"):
        await_rows(opened, 1)


def test_rows_that_were_read_between_the_copy_and_the_truncation_count_once(followed):
    path, opened = followed
    shutil.copy(path, path.with_name("a.csv.1"))
    append(path, lines(MANY[300:310]))
    assert len(await_rows(opened, 10)) == 10
    write_csv(path, MANY[310:900])
    assert await_rows(opened, 590) == MANY[310:900].tolist()
    assert not len(opened.read())


def test_rotated_files_from_before_the_first_run_are_not_part_of_a_log(tmp_path):
    write_csv(tmp_path / "a.csv.1", MANY[:100])
    time.sleep(0.02)
    path = write_csv(tmp_path / "a.csv", MANY[100:200])
    position = read(path).position
    append(path, lines(MANY[200:300]))
    (tmp_path / "a.csv.1").rename(tmp_path / "a.csv.3")
    gzipped(path.rename(tmp_path / "a.csv.2"))
    write_csv(tmp_path / "a.csv.1", MANY[300:400])
    write_csv(path, MANY[400:500])
    assert_array_equal(read(path, position=position).values, MANY[200:500])


def test_pipes_that_only_begin_alike_are_told_apart(tmp_path):
    subprocess.run(["mkfifo", pipe := tmp_path / "pipe"], check=True)

    def feed(rows):
        with suppress(BrokenPipeError):  # a reader that refuses them hangs up
            write_csv(pipe, rows)

    def fed(rows, **choices):
        threading.Thread(target=feed, args=(rows,), daemon=True).start()
        return read(pipe, **choices)

    position = fed(MANY[:3000]).position
    assert_array_equal(fed(MANY, position=position).values, MANY[3000:])
    with pytest.raises(SourceError, match="does not hold the same rows"):
        fed(np.vstack([MANY[:2000], MANY[::-1]]), position=position)


def test_partition_folders_and_linked_folders_are_read(tmp_path):
    names = ["d/page=index.html", "d/_kind=a.tmp", "d/notes.md", "elsewhere", "d/_tmp", "d/.git"]
    for name, part in zip(names, np.split(MANY[:600], 6), strict=True):
        (tmp_path / name).mkdir(parents=True)
        write_csv(tmp_path / name / "part.csv", part)
    (tmp_path / "d/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "d/loop").symlink_to(tmp_path / "d")
    assert sorted(read(tmp_path / "d").values.tolist()) == sorted(MANY[:400].tolist())


def test_a_finished_file_costs_tens_of_bytes_and_is_not_opened_again(tmp_path, monkeypatch):
    (data := tmp_path / "d").mkdir()
    for number, part in enumerate(np.split(MANY, 400)):
        write_csv(data / f"part-{number:05}.csv", part)
    position = read(data).position
    snapshot.write(path := tmp_path / "s.npz", {"extra": {"position": position}})
    assert path.stat().st_size < 3000 + 400 * 60
    for old in sorted(data.iterdir())[::2]:
        old.unlink()
    monkeypatch.delattr(fingerprint.Digest, "__init__")
    assert not read(data, position=snapshot.read(path)["extra"]["position"]).batches


def merged(cli, *sources, status):
    for number, name in enumerate(sources):
        cli("fit", name, "-o", f"{number}.npz")
    return cli("merge", "0.npz", "1.npz", "-o", "both.npz", "--json", status=status)


def test_merge_refuses_a_file_under_another_compression(cli, rows):
    copied(write_csv(Path("a.csv"), rows))
    assert "both hold" in merged(cli, "a.csv", "backup.xz", status=1).err


@pytest.mark.parametrize("grew", [0, 100])
def test_merge_refuses_a_shared_file_that_has_been_deleted(cli, folder, rows, grew):
    shared = write_csv(folder / "a.csv", rows[:200])
    cli("fit", shared, "-o", "alone.npz")
    append(shared, lines(rows[200 : 200 + grew]))
    moved(shared)
    cli(*CALL)
    shutil.rmtree(folder / "done")
    write_csv(folder / "b.csv", rows[300:])
    cli(*CALL)
    assert "both hold" in cli("merge", "alone.npz", "s", "-o", "both.npz", status=1).err


@pytest.mark.parametrize("start", [np.zeros((1, 4)), np.zeros((100, 4)), MANY[:1000]], ids=len)
def test_merge_takes_logs_that_only_begin_alike(cli, rows, start):
    parts = [np.vstack([start, part]) for part in (rows[:20], rows[20:50])]
    for name, part in zip("ab", parts, strict=True):
        Path(name).mkdir()
        write_csv(Path(name, "log.csv"), part)
    assert_batch_pca(merged(cli, "a/log.csv", "b/log.csv", status=0).json, np.vstack(parts))


ROTATIONS = {
    "compress": "compress\ncreate",
    "copytruncate": "copytruncate\ncompress\ndelaycompress",
    "dateext": "dateext\ndateformat -%s\ncompress\nnocreate",
}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("logrotate"), reason="needs logrotate")
@pytest.mark.parametrize(
    ("rotation", "spec"), [*zip(ROTATIONS, ["d", "d/log.csv", "d/log*"], strict=True)]
)
def test_under_logrotate_with_kills(cli, folder, rotation, spec):
    log = write_csv(folder / "log.csv", []).resolve()
    Path("rules").write_text(f"{log} {{\nrotate 3\n{ROTATIONS[rotation]}\n}}\n")
    parts = enumerate(np.split(MANY[:1200], 6), 1)

    def write_and_rotate():
        number, part = next(parts)
        append(log, ("" if log.exists() and log.stat().st_size else "a,b,c,d\n") + lines(part))
        subprocess.run(["logrotate", "-f", "-s", "state", "rules"], check=True)
        time.sleep(1.05 * (rotation == "dateext"))  # its names are in seconds
        return 200 * number

    for _ in range(2):
        with running("fit", spec, *CALL[2:], "--follow", "--every", 100) as process:
            wait_for(Path("s/.lock").exists, process)
            for _ in range(2):
                append(log, "")
                time.sleep(0.5)
                total = write_and_rotate()
                wait_for(lambda total=total: latest_rows(Path("s")) >= total, process)
            process.send_signal(signal.SIGKILL)
        write_and_rotate()
    assert_batch_pca(cli("fit", spec, *CALL[2:]).json, MANY[:1200])


def test_a_file_that_is_compressed_while_it_waits_its_turn_is_read(tmp_path):
    paths = [write_csv(tmp_path / f"{i}.csv", part) for i, part in enumerate(np.split(MANY, 2))]
    opened = source(tmp_path / "*.csv")
    opened.read(1)
    gzipped(paths[1])
    assert_array_equal(drain(opened).values, MANY[1:])


def test_a_name_need_not_be_valid_unicode(tmp_path):
    (tmp_path / os.fsdecode(b"caf\xe9.csv")).write_text("a,b\n1,2\n3,4")
    position = read(tmp_path, resumable=True).position
    assert read(tmp_path, resumable=True, position=position).values.tolist() == [[3, 4]]


@pytest.mark.parametrize("spec", ["d", "d/*.csv"])
def test_a_file_that_goes_away_before_its_turn_is_refused(folder, spec):
    paths = [write_csv(folder / f"{i}.csv", part) for i, part in enumerate(np.split(MANY, 2))]
    opened = source(spec)
    opened.read(1)
    paths[1].rename("elsewhere.csv")
    with pytest.raises(SourceError, match=r"1.csv went away before it was read"):
        drain(opened)


def test_a_finished_pipe_is_not_opened_again_when_a_file_moves(folder):
    os.mkfifo("pipe")
    threading.Thread(target=write_csv, args=(Path("pipe"), MANY[:9]), daemon=True).start()
    path = write_csv(folder / "a.csv", MANY[9:])
    opened = source("pipe", folder)
    moved(path)
    assert_array_equal(drain(opened).values, MANY)


@pytest.mark.parametrize(
    "names", ["a.{}.csv", "a-2027010{}.csv", "a.csv.2027-01-0{}", "done/a.csv.{}"], ids=str
)
@pytest.mark.parametrize("follow", [False, True])
def test_a_named_log_is_found_under_any_rotated_name(folder, names, follow):
    path = write_csv(folder / "a.csv", MANY[:100])
    for stranger in ("a_2.csv", "a.csv_2", "ab.csv.1"):
        write_csv(folder / stranger, MANY[::-1])
    opened = source(path, follow=follow)
    await_rows(opened, 100)
    append(path, lines(MANY[100:200]))
    for number, start in enumerate((200, 300), 1):
        shutil.copy(path, folder / names.format(number))
        time.sleep(0.02)
        write_csv(path, MANY[start : start + 100])
    if not follow:
        opened.close()
        opened = source(path, position=opened.position())
    assert await_rows(opened, 300) == MANY[100:400].tolist()
    assert not opened.read()
    opened.close()


def test_a_followed_file_that_is_replaced_with_no_copy_is_pointed_out(followed, caplog):
    path, opened = followed
    write_csv(path, MANY[1000:1100])
    assert await_rows(opened, 100) == MANY[1000:1100].tolist()
    assert "no copy of it is in sight" in caplog.text


@pytest.mark.parametrize("name", ["a.csv.gz", "done/a.csv"])
def test_a_file_that_was_edited_and_then_put_away_is_refused(cli, folder, rows, name):
    path = write_csv(folder / "a.csv", rows)
    cli(*CALL)
    write_csv(path, np.delete(rows, 5, axis=0))
    gzipped(path) if name.endswith("gz") else path.rename(folder / name)
    assert "edited since" in cli(*CALL, status=1).err


def test_a_slow_copy_into_a_followed_folder_is_found_out(tmp_path):
    whole = write_csv(tmp_path / "a.csv", MANY.round(1)).read_text()
    opened = source(tmp_path, follow=True)
    await_rows(opened, len(MANY))
    append(copy := tmp_path / "b.csv", whole[:30])
    assert len(await_rows(opened, 1)) == 1, "too little to tell"
    for piece in (whole[30:4000], whole[4000:]):
        append(copy, piece)
        assert not any(len(opened.read()) for _ in range(3))
    opened.close()


def test_an_earlier_copy_is_compared_with_a_longer_file_that_has_just_moved(cli, folder, rows):
    longer = write_csv(folder / "b.csv", rows)
    cli(*CALL)
    write_csv(folder / "a.csv", rows[:100])
    gzipped(longer)
    assert_batch_pca(cli(*CALL).json, rows)


def test_files_that_begin_alike_are_compared_with_few_others(tmp_path, monkeypatch):
    for number in range(300):
        write_csv(
            tmp_path / f"{number}.csv", np.vstack([MANY[:5], MANY[number + 5 :][: 9 + number]])
        )
    reach, calls = Scan.reach, []
    monkeypatch.setattr(Scan, "reach", lambda *both: (calls.append(1), reach(*both))[1])
    assert len(read(tmp_path).values) == sum(range(14, 314))
    assert len(calls) < 300 * 10
