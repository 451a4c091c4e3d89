"""Outputs hold each row once, whatever stopped the run before."""

import shutil
from pathlib import Path

import cramjam
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from stream_pca import StreamingPCA, load
from stream_pca.service.folder import SnapshotFolder
from tests.service.programs import append, assert_batch_pca, lines, running, wait_for, write_csv

READERS = {"csv": pl.read_csv, "jsonl": pl.read_ndjson, "parquet": pl.read_parquet}
RESUMING = ("--snapshots", "s", "--every", 100)


class Killed(BaseException):
    pass


@pytest.fixture
def killed(cli, monkeypatch):
    """Run the command until it is about to write its n-th snapshot."""

    def run(n, *call):
        save, left = SnapshotFolder.save, iter(range(n - 1))

        def save_or_die(folder, state):
            if next(left, None) is None:
                raise Killed
            save(folder, state)

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(SnapshotFolder, "save", save_or_die)
            cli(*call)

    return run


@pytest.fixture
def scores(cli, rows):
    cli("fit", write_csv(Path("a.csv"), rows), "-k", 2, "-o", "m.npz")
    return load("m.npz").transform(rows)


def written(name):
    ending = name.rpartition(".")[2]
    return np.load(name) if ending == "npy" else READERS[ending](name)["pc1", "pc2"].to_numpy()


def transform(out="o.csv", model="m.npz"):
    return "transform", model, "a.csv", "-o", out, *RESUMING


@pytest.mark.parametrize("out", ["o.csv", "o.jsonl", "o.parquet", "o.npy"])
def test_transform_resumes_after_kills_and_takes_later_rows(cli, killed, rows, scores, out):
    write_csv(Path("a.csv"), rows[:450])
    killed(2, *transform(out))
    killed(3, *transform(out))
    cli(*transform(out))
    assert_allclose(written(out), scores[:450])
    append(Path("a.csv"), lines(rows[450:]))
    killed(2, *transform(out))
    for _ in range(2):
        cli(*transform(out))
        assert_allclose(written(out), scores)
    assert {path.name for path in Path().iterdir()} == {"a.csv", "m.npz", "s", out}


@pytest.mark.parametrize("out", ["o.csv", "o.parquet", "o.npy"])
def test_an_older_snapshot_takes_the_output_back_with_it(cli, scores, out):
    cli(*transform(out))
    for path in sorted(Path("s").glob("*.npz"))[-3:]:
        path.write_bytes(b"damaged")
    assert "after 400 rows" in cli(*transform(out)).err
    assert_allclose(written(out), scores)


@pytest.mark.parametrize("out", ["o.csv", "o.parquet"])
def test_a_last_line_without_an_end_is_written_once(cli, rows, scores, out):
    Path("a.csv").write_text("a,b,c,d\n" + lines(rows[:300])[:-5])
    cli(*transform(out))
    assert len(written(out)) == 300
    write_csv(Path("a.csv"), rows)
    cli(*transform(out))
    assert_allclose(written(out), scores)


@pytest.mark.parametrize("out", ["o.csv", "o.parquet"])
def test_an_output_that_lost_its_rows_is_refused_until_it_is_left_empty(cli, rows, scores, out):
    write_csv(Path("a.csv"), rows[:300])
    cli(*transform(out))
    Path(out).unlink()
    write_csv(Path("a.csv"), rows)
    assert "does not hold the rows" in cli(*transform(out), status=1).err
    Path(out).touch()
    assert "only the later ones" in cli(*transform(out)).err
    assert_allclose(written(out), scores[300:])


def test_another_file_in_the_outputs_place_is_left_alone(cli, scores):
    cli(*transform())
    Path("o.csv").write_text(precious := "pc1,pc2\n" + "1,2\n" * 9999)
    cli(*transform(), status=1)
    assert Path("o.csv").read_text() == precious


@pytest.mark.parametrize("name", ["o.1.csv", "old/o.1.csv", "old/o.csv", "20270102-o.csv"])
def test_an_output_that_was_rotated_after_a_kill_is_cut_back_too(cli, killed, scores, name):
    killed(4, *transform())
    Path("old").mkdir()
    Path("o.csv").rename(name)
    Path("o.csv").touch()
    assert name in cli(*transform()).err
    assert_allclose(np.vstack([written(name), written("o.csv")]), scores)


def test_a_restart_cuts_nothing_when_refused_and_never_another_runs_output(cli, killed, scores):
    killed(4, *transform())
    Path("other").mkdir()
    whole = Path("o.csv").read_text()
    for name in ("other/o.csv", "other/o.1.csv"):
        Path(name).write_text(whole)
    Path("o.csv").rename("o.1.csv")
    cli(*transform(), status=1)
    assert Path("o.1.csv").read_text() == whole
    Path("o.csv").touch()
    cli(*transform())
    assert Path("o.1.csv").read_text() != whole
    assert Path("other/o.csv").read_text() == Path("other/o.1.csv").read_text() == whole


@pytest.mark.slow
def test_an_output_that_was_rotated_after_a_kill_before_any_tick_is_cut_back(cli, rows, scores):
    source, out = write_csv(Path("a.csv"), rows[:200]), Path("o.csv")
    with running(*transform(), "--follow", "--every", "1h") as process:
        wait_for(lambda: height(out) == 200, process)
        append(source, lines(rows[200:]))
        wait_for(lambda: height(out) == 600, process)
    out.rename("o.1.csv")
    out.touch()
    cli(*transform())
    assert_allclose(np.vstack([written("o.1.csv"), written("o.csv")]), scores)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("o.csv.gz", "gzip"), ("o.csv.1.xz", "xz"), ("o.csv.1.bz2", "bzip2"), ("o.1.csv.zst", "zstd")],
)
def test_an_output_that_was_compressed_after_a_kill_is_cut_back(cli, killed, scores, name, codec):
    killed(4, *transform())
    codec, out = getattr(cramjam, codec), Path("o.csv")
    Path(name).write_bytes(codec.compress(out.read_bytes()))
    out.write_bytes(b"")
    cli(*transform())
    Path("old.csv").write_bytes(codec.decompress(Path(name).read_bytes()))
    assert_allclose(np.vstack([written("old.csv"), written("o.csv")]), scores)


def test_an_output_that_was_copied_and_emptied_after_a_kill_is_cut_back(cli, killed, scores):
    killed(4, *transform())
    shutil.copy("o.csv", "o.1.csv")
    Path("o.csv").write_bytes(b"")
    cli(*transform())
    assert_allclose(np.vstack([written("o.1.csv"), written("o.csv")]), scores)


def test_a_run_that_failed_before_any_snapshot_may_change_its_options(cli, rows, scores):
    Path("a.csv").write_text("a,b,c,d\n" + lines(rows[:50]) + "1,2,inf,4\n")
    cli(*transform(), status=1)
    cli(*transform(), "--na", "inf", "--na", "-200")
    assert_allclose(written("o.csv")[:50], scores[:50])
    assert len(written("o.csv")) == 51


def test_one_output_has_the_scores_of_one_model(cli, killed, rows, scores):
    Path("models").mkdir()
    shutil.copy("m.npz", "models/snapshot-1.npz")
    killed(4, *transform(model="models"))
    StreamingPCA(2).fit(rows[:50], columns=[*"abcd"]).save("models/snapshot-2.npz")
    assert "another model" in cli(*transform(model="models/snapshot-2.npz"), status=1).err
    assert "not the newest" in cli(*transform(model="models")).err
    assert_allclose(written("o.csv"), scores)


def test_each_kind_of_run_keeps_to_its_own_snapshots(cli, scores):
    cli("fit", "a.csv", "--snapshots", "f")
    assert "not of transform" in cli(*transform(), "--snapshots", "f", status=1).err
    cli(*transform())
    assert "holds no model" in cli("fit", "a.csv", *RESUMING, status=1).err


@pytest.mark.parametrize("how", [["--follow"], RESUMING])
@pytest.mark.parametrize(
    "call", ["transform m.npz a.csv -o", "fit a.csv --scores", "monitor a.csv -o"]
)
def test_with_nothing_to_resume_from_rows_are_not_repeated(cli, scores, call, how):
    cli(*call.split(), "o.csv")
    before = Path("o.csv").read_text()
    assert "--append" in cli(*call.split(), "o.csv", *how, status=1).err
    assert Path("o.csv").read_text() == before
    assert not list(Path().glob("s/*.npz"))


@pytest.mark.parametrize("out", ["o.csv", "o.parquet", "o.npy"])
def test_append_adds_to_an_output(cli, scores, out):
    for more in ([], ["--append"], ["--append", *RESUMING], RESUMING):
        cli("transform", "m.npz", "a.csv", "-o", out, *more)
    assert_allclose(written(out), np.tile(scores, (3, 1)))


def test_an_output_that_a_later_run_would_read_is_refused(cli, scores):
    call = "transform", "m.npz", "*.csv", "-o", "o.csv", *RESUMING
    assert "would be read" in cli(*call, status=2).err


def scores_while_learning(rows, step):
    pca = StreamingPCA(2)
    return np.vstack([pca.partial_fit(part).transform(part) for part in np.split(rows, step)])


@pytest.mark.parametrize("out", ["o.csv", "o.parquet"])
def test_fit_scores_each_batch_with_the_model_that_has_learned_it(cli, killed, rows, out):
    call = "fit", write_csv(Path("a.csv"), rows), "-k", 2, "--scores", out, "--json", *RESUMING
    killed(2, *call)
    killed(4, *call)
    assert_batch_pca(cli(*call).json, rows)
    assert_allclose(written(out), scores_while_learning(rows, 6), atol=1e-6)


def test_fit_scores_keep_other_columns_and_have_a_row_for_each_row(cli):
    Path("a.csv").write_text("tag,a,b\nw,1,2\nx,3,1\ny,,4\nz,5,9\n")
    table = pl.read_csv(cli("fit", "a.csv", "-k", 1, "--scores", "-", "--every", 1).out.encode())
    assert table["tag"].to_list() == [*"wxyz"]
    assert table["pc1"].is_nan().to_list() == [True, False, True, False]


@pytest.mark.parametrize("flags", ["-k 0.9", "--workers 2", "-o o.csv.npz --scores o.csv.npz"])
def test_wrong_calls_of_fit_scores(cli, scores, flags):
    assert "--scores" in cli("fit", "a.csv", "--scores", "o.csv", *flags.split(), status=2).err


def height(path):
    return path.read_bytes().count(b"\n") - 1 if path.exists() else 0


@pytest.mark.slow
@pytest.mark.parametrize("call", ["transform m.npz a.csv -o", "fit a.csv -k 2 --scores"])
def test_a_follower_is_killed_at_random(cli, scores, call):
    rng, out = np.random.default_rng(1), Path("o.csv")
    rows = np.column_stack([np.arange(6000), rng.normal(size=(6000, 4))])
    source = write_csv(Path("a.csv"), [], "id,a,b,c,d")
    for number, part in enumerate(np.split(rows, 4)):
        append(source, lines(part))
        with running(*call.split(), out, "--follow", *RESUMING) as process:
            target = 1500 * number + rng.integers(1, 1500)
            wait_for(lambda target=target: height(out) >= target, process)
    cli(*call.split(), out, *RESUMING)
    assert pl.read_csv(out)["id"].to_list() == [*range(6000)]


@pytest.mark.slow
def test_a_followers_output_may_be_rotated(rows, scores):
    source, out = write_csv(Path("a.csv"), rows[:200]), Path("o.csv")
    with running(*transform(), "--follow") as process:
        wait_for(lambda: height(out) == 200, process)
        out.rename("o.1.csv")
        append(source, lines(rows[200:]))
        wait_for(lambda: height(out) == 400, process)
    assert_allclose(np.vstack([written("o.1.csv"), written("o.csv")]), scores)


@pytest.mark.parametrize("out", ["o.parquet", "o.npy"])
def test_a_spool_is_finished_although_no_more_rows_come(cli, killed, scores, out):
    killed(8, *transform(out))
    assert not Path(out).exists()
    cli(*transform(out))
    assert_allclose(written(out), scores)


@pytest.mark.parametrize("out", ["o.csv", "o.parquet", "o.npy"])
def test_rows_that_another_run_appended_are_never_cut(cli, killed, rows, scores, out):
    other = "transform", "m.npz", write_csv(Path("b.csv"), rows[:7]), "-o", out, "--append"
    write_csv(Path("a.csv"), rows[:300])
    cli(*transform(out))
    cli(*other)
    write_csv(Path("a.csv"), rows[:400])
    cli(*transform(out))
    assert_allclose(written(out), np.vstack([scores[:300], scores[:7], scores[300:400]]))
    write_csv(Path("a.csv"), rows)
    killed(2 if out == "o.csv" else 3, *transform(out))
    cli(*other)
    before = Path(out).read_bytes()
    cli(*transform(out), status=1)
    assert Path(out).read_bytes() == before


@pytest.mark.parametrize("out", ["o.csv", "o.parquet", "o.npy"])
def test_an_output_that_was_overwritten_with_more_rows_is_refused(cli, rows, scores, out):
    cli(*transform(out))
    cli("transform", "m.npz", write_csv(Path("b.csv"), np.tile(rows + 1, (2, 1))), "-o", out)
    assert "does not hold the rows" in cli(*transform(out), status=1).err


@pytest.mark.parametrize("out", ["-", "o.parquet"])
def test_another_kind_of_output_is_refused_unless_it_is_meant(cli, scores, out):
    cli(*transform())
    assert "went to a text file" in cli(*transform(out), status=1).err
    assert "went to a text file" in cli(*transform(out), "--append").err


def test_a_failed_first_run_gives_no_right_to_another_output(cli, scores):
    cli("transform", "m.npz", "a.csv", "-o", "kept.parquet")
    cli("transform", "m.npz", "a.csv", "-o", "kept.csv")
    cli(*transform(), "--separator", ";", status=1)
    for out in ("kept.parquet", "kept.csv"):
        cli(*transform(out), status=1)
        assert_allclose(written(out), scores)


@pytest.mark.parametrize("out", ["o.csv", "o.parquet"])
def test_a_failed_first_run_does_not_cut_what_was_appended_since(cli, scores, out):
    cli(*transform(out), "--separator", ";", status=1)
    cli("transform", "m.npz", "a.csv", "-o", out, "--append")
    cli(*transform(out), status=int(out == "o.parquet"))
    assert_allclose(written(out)[:600], scores)


def test_a_follower_does_not_replace_a_finished_file(cli, scores):
    cli(*(call := ("transform", "m.npz", "a.csv", "-o", "o.parquet")))
    assert "--append" in cli(*call, "--follow", status=1).err


def test_leaving_out_the_scores_once_is_pointed_out(cli, scores):
    cli("fit", "a.csv", "--scores", "o.csv", *RESUMING)
    assert "has a gap" in cli("fit", "a.csv", *RESUMING).err


@pytest.mark.slow
@pytest.mark.parametrize("copied", [False, True])
def test_a_kill_soon_after_the_output_is_rotated_repeats_nothing(cli, rows, scores, copied):
    source, out = write_csv(Path("a.csv"), rows[:200]), Path("o.csv")
    with running(*transform(), "--follow", "--every", "1h") as process:
        wait_for(Path("s/snapshot-000000000002.npz").exists, process)  # of its first rows
        shutil.copy(out, "o.1.csv")
        out.write_text("") if copied else out.unlink()
        wait_for(Path("s/snapshot-000000000003.npz").exists, process)
        append(source, lines(rows[200:400]))
        wait_for(lambda: height(out) == 200, process)
    append(source, lines(rows[400:]))
    cli(*transform())
    assert_allclose(np.vstack([written("o.1.csv"), written("o.csv")]), scores)
