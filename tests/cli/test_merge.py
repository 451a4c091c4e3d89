import shutil
from pathlib import Path

import pytest

from stream_pca import StreamingPCA
from tests.service.programs import assert_batch_pca, write_csv


@pytest.fixture
def parts(cli, rows):
    for number in range(3):
        path = write_csv(Path(f"{number}.csv"), rows[200 * number : 200 * (number + 1)])
        cli("fit", path, "--snapshots", f"s{number}", "--every", 80, "-o", f"{number}.npz")


def test_merging_equals_one_pass(cli, parts, rows):
    assert_batch_pca(cli("merge", "0.npz", "s1", "-o", "01.npz", "--json").json, rows[:400])
    cli("merge", "01.npz", "2.npz", "-o", "all.npz")
    assert_batch_pca(cli("show", "all.npz", "--json").json, rows)


def test_rows_that_would_count_twice_are_refused(cli, parts, rows):
    cli("merge", "0.npz", "1.npz", "-o", "01.npz")
    cli("fit", "0.csv", "-o", "again.npz")
    StreamingPCA(missing="skip").fit(rows[:50], columns=list("abcd")).save("base.npz")
    shutil.copy("base.npz", "copy.npz")
    for number in (1, 2):
        cli("fit", f"{number}.csv", "--from", "base.npz", "-o", f"from{number}.npz")
    for pair in [
        "0.npz 0.npz",
        "0.npz again.npz",
        "s0/snapshot-000000000001.npz s0",
        "01.npz 1.npz",
        "base.npz copy.npz",
        "from1.npz from2.npz",
        "base.npz from2.npz",
    ]:
        assert "overlap" in cli("merge", *pair.split(), "-o", "out.npz", status=1).err
    assert not Path("out.npz").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [("--standardize", "standardize"), ("-k 2", "n_components"), ("--exclude d", '"d"')],
)
def test_other_options_are_refused(cli, parts, flags, words):
    cli("fit", "1.csv", *flags.split(), "-o", "other.npz")
    message = cli("merge", "0.npz", "other.npz", "-o", "out.npz", status=1).err
    assert words in message
    assert "other.npz" in message


def test_a_half_life_in_rows_has_no_merge(cli, parts):
    for number in range(2):
        cli("fit", f"{number}.csv", "--half-life", 50, "-o", f"{number}.npz")
    assert "no common order" in cli("merge", "0.npz", "1.npz", "-o", "out.npz", status=1).err
