"""`-k`, `--standardize`, `--center` and `--whiten` on a saved model, and the suggested k."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from stream_pca import StreamingPCA, load

CHANGES = ["-k", 3, "--no-standardize", "--no-center", "--whiten"]


@pytest.fixture
def saved(cli, rows):
    table = pl.DataFrame(rows, list("abcd")).with_columns(key=pl.Series(["x", "y"] * 300))
    table[:400].write_csv("old.csv")
    table[400:].write_csv("new.csv")
    cli("fit", "old.csv", "-k", 2, "--standardize", "-o", "model.npz")
    cli("fit", "old.csv", "-k", 2, "--standardize", "-o", "keyed.npz", "--by", "key")


def assert_same_result(one, other):
    assert one["options"] == other["options"]
    assert one["suggested"] == pytest.approx(other["suggested"])
    np.testing.assert_allclose(one["projection"], other["projection"], atol=1e-9)


@pytest.mark.parametrize("changes", [CHANGES, ["-k", "mle", "--no-standardize"]])
def test_show_and_export_equal_a_fresh_fit(cli, saved, changes):
    fresh = cli("fit", "old.csv", *changes, "--json").json
    assert_same_result(cli("show", "model.npz", *changes, "--json").json, fresh)
    cli("export", "model.npz", *changes, "-o", "out.json")
    assert_same_result(json.loads(Path("out.json").read_text()), fresh)
    fresh = cli("fit", "old.csv", *changes, "--by", "key", "--json").json["keys"]["y"]
    assert_same_result(cli("show", "keyed.npz", *changes, "--json").json["keys"]["y"], fresh)
    assert_same_result(cli("show", "keyed.npz", *changes, "--key", "y", "--json").json, fresh)


@pytest.mark.parametrize(("model", "by"), [("model.npz", []), ("keyed.npz", ["--by", "key"])])
def test_transform_equals_that_of_a_fresh_fit(cli, saved, model, by):
    cli("fit", "old.csv", *CHANGES, *by, "-o", "fresh.npz")
    outputs = cli("transform", model, "new.csv", *CHANGES), cli("transform", "fresh.npz", "new.csv")
    ours, theirs = (pl.read_csv(own.out.encode()).select("^pc.*$") for own in outputs)
    assert ours.width == 3
    np.testing.assert_allclose(ours, theirs, atol=1e-7)


def test_a_run_starts_from_a_model_with_other_options(cli, saved, rows):
    cli("fit", "new.csv", "--from", "model.npz", *CHANGES, "-o", "more.npz")
    expected = StreamingPCA(3, center=False).fit(rows).explained_variance_
    np.testing.assert_allclose(load("more.npz").explained_variance_, expected)
    assert "window" in cli("fit", "new.csv", "--from", "model.npz", "--window", 9, status=2).err


@pytest.mark.parametrize("by", [[], ["--by", "key"]])
def test_a_monitor_goes_on_with_other_options_and_the_same_scores(cli, saved, by):
    cli("monitor", "old.csv", "-k", 2, "--warm-up", 100, "--save", "monitor.npz", *by)
    usual = cli("monitor", "new.csv", "--from", "monitor.npz").out
    assert (
        cli("monitor", "new.csv", "--from", "monitor.npz", *CHANGES, "--save", "m.npz").out == usual
    )
    shown = cli("show", "m.npz", "--json", *["--key", "x"] * bool(by)).json
    assert len(shown["components"]) == 3


@pytest.mark.parametrize("by", [[], ["--by", "key"]])
def test_a_resumed_transform_keeps_its_width(cli, saved, by):
    cli("fit", "old.csv", "--snapshots", "models", *by)
    call = "transform", "models", "new.csv", "--snapshots", "state", "-o", "scores.csv"
    cli(*call, "-k", 2)
    before = Path("scores.csv").read_text()
    assert "other options" in cli(*call, "-k", 3, status=1).err
    cli("fit", "old.csv", "new.csv", "--snapshots", "models", *by)
    cli(*call, "-k", 2)
    assert Path("scores.csv").read_text() == before


def test_scores_as_it_learns_need_a_fixed_width(cli, saved):
    assert "mle" in cli("fit", "old.csv", "-k", "mle", "--scores", "s.csv", status=2).err


def test_settings_that_are_shared_with_fit_do_not_change_a_saved_model(cli, saved, monkeypatch):
    def kept(config):
        Path("c.toml").write_text(config)
        return len(cli("show", "model.npz", "--json", "--config", "c.toml").json["components"])

    monkeypatch.setenv("STREAM_PCA_N_COMPONENTS", "1")
    assert kept("") == kept("k = 3\n[fit]\n") == 2
    assert kept("k = 3\n") == kept("k = 3\n[export]\n") == kept("k = 4\n[fit]\n[show]\nk = 3") == 3


def test_a_sketch_says_what_it_cannot_do(cli):
    np.save("wide.npy", np.random.default_rng(0).standard_normal((200, 80)))
    cli("fit", "wide.npy", "-k", 3, "--method", "svd", "--passes", 1, "-o", "model.npz")
    assert len(cli("show", "model.npz", "-k", 2, "--json").json["components"]) == 2
    assert "give a count up to 3" in cli("show", "model.npz", "-k", 4, status=2).err
    assert "Suggested no k" in cli("show", "model.npz").out
    cli("monitor", "wide.npy", "-k", 3, "--method", "svd", "--warm-up", 100, "--save", "m.npz")
    assert (
        "limit holds only" in cli("monitor", "wide.npy", "--from", "m.npz", "-k", 2, status=2).err
    )
    assert len(cli("show", "m.npz", "-k", 2, "--json").json["components"]) == 2


@pytest.mark.parametrize(
    ("name", "reading", "k"),
    [
        ("published/wine.csv", ["--exclude", "Class"], 3),
        ("published/decathlon.csv", ["--exclude", "Classement,Points"], 2),
        ("published/USArrests.csv", [], 1),
        ("tennessee-eastman/d00.dat.gz", ["--transpose"], 10),
    ],
)
def test_the_suggestion_on_public_data(cli, data, name, reading, k):
    call = "fit", data / name, *reading, "--standardize", "-k", 1
    assert f"Suggested k = {k}, with" in cli(*call).out
    assert cli(*call, "--json").json["suggested"]["n_components"] == k
