"""Gaps, weights, forgetting and alignment through the command, and across a resume."""

import json

import numpy as np
import polars as pl
import pytest

from stream_pca import StreamingPCA
from tests.service.programs import append, lines, variances, write_csv


@pytest.mark.parametrize(
    ("name", "counts", "column"),
    [("messy/ozoneNA.csv", "99 of 112", "maxO3"), ("formats/metrics.jsonl", "435", "cpu.usage")],
)
def test_stops_rather_than_use_a_few_rows(cli, data, tmp_path, name, counts, column):
    outcome = cli("fit", data / name, "-o", "m.npz", "--snapshots", "s", status=1)
    for words in (counts, column, "--missing impute", "--missing zero", "--missing skip"):
        assert words in outcome.err
    assert outcome.out == ""
    assert not list(tmp_path.rglob("*.npz"))


def test_a_follower_stops_for_gaps_too(cli, data):
    outcome = cli("fit", data / "messy/ozoneNA.csv", "--follow", "--every", 112, status=1)
    assert "99 of 112" in outcome.err


def test_early_gaps_do_not_stop_a_file_that_is_mostly_complete(cli, tmp_path, rows):
    rows[:200, 1] = np.nan
    path = write_csv(tmp_path / "a.csv", rows)
    result = cli("fit", path, "--every", 150, "--snapshots", "s", "--json").json
    assert (result["rows"], result["skipped_rows"], result["gaps"]) == (400, 200, {"b": 200})


def test_the_choices_for_gaps(cli, data):
    def fit(missing):
        path = data / "messy/ozoneNA.csv"
        return cli("fit", path, "--standardize", "--missing", missing, "--json").json

    skipped = fit("skip")
    assert (skipped["rows"], skipped["skipped_rows"]) == (13, 99)
    expected = [6.9311116, 1.6282825, 0.9806383]
    np.testing.assert_allclose(skipped["explained_variance"][:3], expected, atol=1e-7)
    for missing in ("impute", "zero"):
        result = fit(missing)
        assert (result["rows"], sum(result["gaps"].values())) == (112, 292)
        assert sum(result["explained_variance"]) == pytest.approx(11)


def test_imputes_a_log_in_which_no_record_is_complete(cli, data):
    path = data / "formats/metrics.jsonl"
    result = cli("fit", path, "--columns", "metrics", "--missing", "impute", "--json").json
    assert len(result["features"]) == 9
    assert result["rows"] >= 395
    assert min(result["explained_variance"]) >= 0


def test_raise_names_the_line_of_a_gap(cli, data):
    path = data / "messy/household_power_consumption.txt"
    assert "line 406" in cli("fit", path, "--missing", "raise", status=1).err


@pytest.mark.parametrize("missing", ["skip", "zero"])
def test_a_field_that_comes_late(cli, tmp_path, rows, missing):
    for name, part, keys in [("1", rows[:200], "abc"), ("2", rows[200:], "abcd")]:
        records = (json.dumps(dict(zip(keys, row, strict=False))) for row in part.tolist())
        (tmp_path / f"{name}.jsonl").write_text("\n".join(records) + "\n")
    outcome = cli("fit", "1.jsonl", "2.jsonl", "--missing", missing, "--every", 50, "--json")
    rows[:200, 3] = 0
    used = rows if missing == "zero" else rows[:, :3]
    np.testing.assert_allclose(outcome.json["explained_variance"], variances(used))
    assert outcome.err.count('not learning column "d"') == (missing == "skip")
    assert ("d" in outcome.json["left_out"]) == (missing == "skip")


AGES = np.arange(600)[::-1]
COUNTS = np.arange(600) % 4


@pytest.mark.parametrize(
    ("flags", "weights"),
    [
        ("--half-life 100 --exclude w", {"aweights": 0.5 ** (AGES / 100)}),
        ("--half-life 2m --time-column at --exclude w", {"aweights": 0.5 ** (AGES / 120)}),
        ("--window 450 --exclude w", {"fweights": AGES < 450}),
        ("--window 400.5s --time-column at --exclude w", {"fweights": AGES <= 400}),
        ("--weight-column w", {"fweights": COUNTS}),
    ],
)
def test_memory_and_weights_survive_a_resume(cli, tmp_path, rows, flags, weights):
    stamps = np.datetime64("2026-03-01T12:00:00") + np.arange(600)
    table = pl.DataFrame(rows, list("abcd")).with_columns(
        w=COUNTS, at=pl.Series([f"{stamp}+02:00" for stamp in stamps])
    )
    path, call = tmp_path / "a.csv", ["fit", "a.csv", "--snapshots", "s", "--json", *flags.split()]
    table[:333].write_csv(path)
    cli(*call)
    append(path, table[333:].write_csv(include_header=False))
    np.testing.assert_allclose(cli(*call).json["explained_variance"], variances(rows, **weights))


def test_imputing_and_rotation_survive_a_resume(cli, tmp_path, rows):
    rows[np.random.default_rng(1).random(rows.shape) < 0.1] = np.nan
    pca = StreamingPCA(2, missing="impute", align="rotate")
    path = write_csv(tmp_path / "a.csv", rows[:0])
    for part in (rows[:100], rows[100:]):
        append(path, lines(part))
        flags = ["-k", 2, "--missing", "impute", "--align", "rotate", "--snapshots", "s", "--json"]
        result = cli("fit", path, *flags).json
        np.testing.assert_allclose(result["projection"], pca.partial_fit(part).basis.projection)
