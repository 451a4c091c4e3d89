from pathlib import Path

import numpy as np
import polars as pl
import pytest


@pytest.fixture
def table():
    """The last 1,000 rows have a shifted `c`."""
    rows = np.random.default_rng(0).normal(size=(4000, 4))
    rows[3000:, 2] += 2
    return pl.DataFrame(rows, [*"abcd"])


def test_two_models_are_reported_in_words_and_as_json(cli, table):
    for name, part in {"old": table[:1500], "same": table[1500:3000], "new": table[3000:]}.items():
        part.write_csv(f"{name}.csv")
        cli("fit", f"{name}.csv", "-k", 2, "-o", f"{name}.npz")
    assert cli("compare", "old.npz", "same.npz").out.split()[:2] == ["Drift", "no"]
    lines = cli("compare", "old.npz", "new.npz").out.splitlines()
    assert lines[0].split() == ["Drift", "yes"]
    assert "beyond its limit" in lines[2]
    assert lines[-4].startswith("c ")
    result = cli("compare", "old.npz", "new.npz", "--json").json
    assert (result["drifted"], result["n_old"], result["n_new"]) == (True, 1500, 1000)
    assert result["features"][0]["name"] == "c"
    assert result["features"][0]["shift"] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("keyed", [False, True])
def test_snapshots_of_a_resumed_run_are_compared_on_the_rows_between(cli, table, keyed):
    by, key = (("--by", "unit"), ("--key", "p")) if keyed else ((), ())
    table = table.with_columns(unit=pl.lit("p"))
    for end in (3000, 4000):
        table[:end].write_csv("a.csv")
        cli("fit", "a.csv", "--snapshots", "s", *by)
    first = min(Path("s").glob("*.npz"))
    result = cli("compare", first, "s", "--json", *key).json
    assert (result["between"], result["n_old"], result["n_new"]) == (True, 3000, 1000)
    assert result["features"][0]["shift"] == pytest.approx(2, abs=0.2)
    assert ("independent" in cli("compare", first, "s", *key).out) == keyed


def test_a_model_that_has_the_rows_of_the_other_is_compared_on_the_rest(cli, table):
    table = table.with_columns(unit=pl.lit("p"))
    for name, part in {"old": table[:3000], "rest": table[3000:], "all": table}.items():
        part.write_csv(f"{name}.csv")
        cli("fit", f"{name}.csv", "--by", "unit", "-o", f"{name}.npz")
    cli("fit", "rest.csv", "--from", "old.npz", "-o", "grown.npz")
    for new, rows in {"grown.npz": 1000, "all.npz": 4000, "all.npz --continues": 1000}.items():
        assert cli("compare", "old.npz", *new.split(), "--key", "p", "--json").json["n_new"] == rows


def test_the_log_names_the_feature_at_the_tick_that_drifted(cli, table):
    table[:1000].write_csv("b.csv")
    cli("fit", "b.csv", "--snapshots", "t", "--every", 1000)
    pl.concat([table[:1000], table[3000:], table[:10]]).write_csv("b.csv")
    log = cli("fit", "b.csv", "--snapshots", "t", "--every", 1000).err
    assert 'chance, most in "c")' in log


def test_wild_rows_are_told_of_and_can_be_left_out(cli, table):
    table[0, "a"], table[900, "a"] = 500.0, -400.0
    table[:3000].write_csv("a.csv")
    outcome = cli("fit", "a.csv", "-o", "m.npz")
    assert "2 of 3,000 rows make up 99% of pc1" in outcome.err
    assert "make up" not in outcome.out
    assert cli("show", "m.npz").err.count("2 of 3,000 rows make up") == 1
    assert "can hide a change" in cli("compare", "m.npz", "m.npz", "--no-continues").err
    assert cli("show", "m.npz", "--json").json["wild_rows"]["rows"] == 2
    assert "2,998 learned, 2 left out as wild" in cli("fit", "a.csv", "--outliers", "skip").out
    result = cli("fit", "a.csv", "--outliers", "skip", "--json").json
    assert (result["outliers"], result["n_samples"], result["wild_rows"]) == (2, 2998, None)
