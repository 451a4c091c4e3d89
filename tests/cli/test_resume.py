import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from stream_pca import StreamingPCA, snapshot
from tests.service.programs import COMMAND, append, assert_batch_pca, lines, write_csv

CALL = ("fit", "a.csv", "--snapshots", "s", "--every", 100, "--json")


@pytest.fixture
def begun(cli, rows):
    """A file of 350 rows that has been learned, and has since grown to 600."""
    path = write_csv(Path("a.csv"), rows[:350])
    cli(*CALL)
    append(path, lines(rows[350:]))
    return path


def snapshots():
    return sorted(Path("s").glob("*.npz"))


def test_goes_on_where_it_stopped(cli, begun, rows):
    outcome = cli(*CALL)
    assert "after 350 rows" in outcome.err
    assert_batch_pca(outcome.json, rows)
    assert json.loads(Path("s/latest.json").read_text()) == outcome.json
    assert cli("show", "s", "--json").json == outcome.json


def test_a_run_with_nothing_new_adds_no_snapshot_but_mends_latest_json(cli, begun):
    result, before = cli(*CALL).json, snapshots()
    Path("s/latest.json").unlink()
    assert cli(*CALL).json == result == json.loads(Path("s/latest.json").read_text())
    assert snapshots() == before


def test_logs_a_plain_line_for_each_tick(cli, begun):
    ticks = cli(*CALL).err.splitlines()[1:]
    assert [line.split()[1] for line in ticks] == ["450", "550", "600"]
    assert all(
        "rows/s" in line and "explain 100.0%" in line and "chance" in line for line in ticks[1:]
    )


def test_keeps_the_newest_and_prunes_only_its_own(cli, begun):
    others = [Path("s", name) for name in ("mine.npz", "snapshot-1.npz", "notes.txt")]
    for path in others:
        path.write_text("not ours")
    abandoned = Path("s/.snapshot-000000000009.npz.0a1b2c3d.partial")
    abandoned.touch()
    assert len(snapshots()) == 4 + 2
    cli(*CALL, "--keep", 2)
    assert [path.stem[-1] for path in sorted({*snapshots()} - {*others})] == ["6", "7"]
    assert all(path.read_text() == "not ours" for path in others)
    assert not abandoned.exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-k 2", "n_components"),
        ("--standardize", "standardize"),
        ("--missing zero", "missing"),
        ("--columns a,b", "--columns was not given"),
        ("--exclude d", "--exclude"),
        ("--na -200", "--na"),
        ("--weight-column d", "--weight-column"),
    ],
)
def test_other_options_are_refused(cli, begun, flags, cause):
    before = snapshots()
    assert cause in cli(*CALL, *flags.split(), status=1).err
    assert snapshots() == before


def test_a_word_for_a_gap_may_be_added_after_it_stopped_the_run(cli, begun, rows):
    append(begun, "1,off,3,4\n")
    assert "--na off" in cli(*CALL, status=1).err
    assert_batch_pca(cli(*CALL, "--na", "off").json, rows)


def test_other_data_is_refused(cli, begun, rows):
    write_csv(Path("b.csv"), rows + 1)
    assert "a.csv" in cli("fit", "b.csv", *CALL[2:], status=1).err
    write_csv(begun, rows[::-1])
    assert "replaced" in cli(*CALL, status=1).err


def test_a_corrupt_newest_snapshot_falls_back_and_says_so(cli, begun, rows):
    newest = snapshots()[-1]
    newest.write_bytes(newest.read_bytes()[:-100])
    outcome = cli(*CALL)
    assert f"{newest} is truncated" in outcome.err
    assert "after 300 rows" in outcome.err
    assert_batch_pca(outcome.json, rows)
    assert newest.with_suffix(".damaged").exists()


def test_does_not_start_over_when_no_snapshot_opens(cli, begun):
    for path in snapshots():
        path.write_bytes(b"")
    assert "no snapshot in s can be opened" in cli(*CALL, status=1).err


def test_does_not_fall_back_past_a_newer_format(cli, begun):
    np.savez(snapshots()[-1], format_version=snapshot.FORMAT_VERSION + 1)
    assert "upgrade" in cli(*CALL, status=1).err


def test_a_disk_that_takes_no_more_damages_nothing(cli, begun, rows):
    resource = pytest.importorskip("resource")
    before = {path: path.read_bytes() for path in Path("s").iterdir()}
    failed = subprocess.run(
        [*COMMAND, *map(str, CALL)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        capture_output=True,
        text=True,
    )
    assert failed.returncode == 1
    assert "Earlier snapshots are unharmed" in failed.stderr
    assert "Traceback" not in failed.stderr
    assert {path: path.read_bytes() for path in Path("s").iterdir()} == before
    assert_batch_pca(cli(*CALL).json, rows)


def test_an_unfinished_last_line_counts_now_and_is_read_again_later(cli, begun, rows):
    append(begun, "1,2,3,4")
    assert_batch_pca(cli(*CALL, "-o", "m.npz").json, [*rows, [1, 2, 3, 4]])
    assert cli("show", "m.npz", "--json").json["rows"] == 601
    assert cli("show", "s", "--json").json["rows"] == 600
    append(begun, "5\n")
    assert_batch_pca(cli(*CALL).json, [*rows, [1, 2, 3, 45]])


def test_starts_from_a_model_once(cli, rows):
    StreamingPCA(2).fit(rows[:200], columns=list("abcd")).save("m.npz")
    write_csv(Path("a.csv"), rows[200:, ::-1], "d,c,b,a")
    for _ in range(2):
        assert_batch_pca(cli(*CALL, "--from", "m.npz").json, rows)
    assert "n_components" in cli(*CALL, "--from", "m.npz", "-k", 3, status=1).err
    assert "window" in cli(*CALL, "--from", "m.npz", "--window", 30, status=2).err
    assert (
        'lacks column "a"' in cli("fit", "a.csv", "--from", "m.npz", "--exclude", "a", status=1).err
    )


def test_a_starting_model_does_not_learn_its_own_rows_again(cli, begun, rows):
    assert_batch_pca(cli("fit", "a.csv", "--from", "s", "--json").json, rows)
    write_csv(Path("b.csv"), rows[350:500])
    assert_batch_pca(cli("fit", "b.csv", "--from", "s", "--json").json, rows[:500])


def test_rows_that_a_starting_model_holds_are_not_counted_twice(cli, rows):
    for name, part in [("a", rows[:300]), ("b", rows[300:])]:
        cli("fit", write_csv(Path(f"{name}.csv"), part), "-o", f"{name}.npz")
    cli("merge", "a.npz", "b.npz", "-o", "both.npz")
    assert "count twice" in cli(*CALL, "--from", "both.npz", status=1).err
    assert not snapshots()


def test_a_starting_model_passes_on_its_choice_of_columns(cli, rows):
    first, second = write_csv(Path("1.csv"), rows[:300]), write_csv(Path("2.csv"), rows[300:])
    cli("fit", first, "--exclude", "d", "--missing", "impute", "-o", "m.npz")
    assert_batch_pca(cli("fit", second, "--from", "m.npz", "--json").json, rows[:, :3])
