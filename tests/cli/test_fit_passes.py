"""`fit` reads wide files again until it has converged, and scores as it learns on a schedule."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest

from stream_pca import StreamingPCA, load, options
from stream_pca.service import passes
from stream_pca.summaries.sketch import holding
from tests.methods.cases import eigenvalues, power_law
from tests.reference import batch_covariance

WIDTH = 200
ROWS = power_law(0, 900, WIDTH, 0.3).round(6)


@pytest.fixture
def _wide(cli, monkeypatch):
    """Two files, whose rows count as wide and as too many to keep whole."""
    monkeypatch.setattr(options, "EXACT_FEATURES", 100)
    monkeypatch.setattr(holding, "EXACT_ROWS", 100)
    Path("d").mkdir()
    append("d/a.csv", ROWS[:400])
    append("d/b.csv", ROWS[400:])


wide = pytest.mark.usefixtures("_wide")


def append(name, rows):
    header = "" if Path(name).exists() else ",".join(f"x{i}" for i in range(rows.shape[1]))
    with Path(name).open("a") as file:
        np.savetxt(file, rows, "%.6f", ",", header=header, comments="")


def assert_converged(result, rows=ROWS, **weights):
    expected = eigenvalues(batch_covariance(rows, **weights))[:4]
    np.testing.assert_allclose(result["explained_variance"], expected, rtol=1e-3)
    assert result["vouched"] == [True] * 4


def before_each_pass(monkeypatch, action):
    read = passes.RunWithPasses._read_again
    monkeypatch.setattr(passes.RunWithPasses, "_read_again", lambda *both: action() or read(*both))


@wide
def test_until_converged_or_as_often_as_asked(cli):
    outcome = cli("fit", "d", "-k", 4, "--json", "-o", "m.npz")
    assert_converged(outcome.json)
    assert "pass 2: 0 of 4 components have converged" in outcome.err
    assert outcome.json["rows"] == 900
    assert load("m.npz").basis.vouched.all()
    once = cli("fit", "d", "-k", 4, "--passes", 1)
    assert "pass 2" not in once.err
    assert "The error bound vouches for no component" in once.out


@wide
def test_with_gaps_weights_and_forgetting(cli):
    rows, counts = ROWS.copy(), np.random.default_rng(0).choice([0, 1, 3], 900)
    rows[::50, 3] = np.nan
    append("w.csv", np.column_stack([rows, counts]))
    flags = "--weight-column", f"x{WIDTH}", "--half-life", 500
    kept = (counts > 0) & ~np.isnan(rows[:, 3])
    fade = 0.5 ** (np.arange(kept.sum())[::-1] / 500)
    result = cli("fit", "w.csv", "-k", 4, "--json", *flags).json
    assert_converged(result, rows[kept], counts=counts[kept], fade=fade)


@wide
@pytest.mark.parametrize("flags", [(), ("--snapshots", "s", "--every", 130)])
def test_files_that_grow_meanwhile_give_the_same_rows(cli, monkeypatch, flags):
    def grow():
        for name in ("d/a.csv", "d/b.csv", "d/0.csv"):
            append(name, 9 * ROWS[:3])

    before_each_pass(monkeypatch, grow)
    assert_converged(cli("fit", "d", "-k", 4, "--json", *flags).json)


@wide
def test_snapshots_get_the_result_and_a_resumed_run_converges_again(cli, monkeypatch):
    command = "fit", "d", "-k", 4, "--json", "--snapshots", "s"
    with monkeypatch.context() as patch:
        before_each_pass(patch, lambda: signal.raise_signal(signal.SIGINT))
        assert "the same command resumes" in cli(*command, status=130).err
    assert load("s").n_rows_seen_ == 900
    assert_converged(cli(*command, "--passes", 50).json)
    assert_converged(json.loads(Path("s/latest.json").read_text()))
    assert "pass 2" not in cli(*command).err
    append("d/b.csv", 2 * ROWS[:50])
    assert_converged(cli(*command).json, np.vstack([ROWS, 2 * ROWS[:50]]))
    Path("d/a.csv").unlink()
    append("d/b.csv", ROWS[:1])
    outcome = cli(*command)
    assert "the result is that of one pass" in outcome.err
    assert outcome.json["rows"] == 951


@wide
def test_a_starting_model_leaves_one_pass(cli):
    cli("fit", "d/a.csv", "-k", 4, "-o", "a.npz")
    outcome = cli("fit", "d/b.csv", "--from", "a.npz", "--passes", 5, "--refresh", 0.5, "--json")
    assert "making one pass only: the model began with other rows" in outcome.err
    assert outcome.json["rows"] == 900


@pytest.mark.parametrize(
    ("source", "count", "why"),
    [("-", 5, "pipe"), ("kafka://localhost/t", 5, "not files"), ("memory://a", None, "download")],
)
def test_what_is_read_only_once(source, count, why):
    import fsspec

    fsspec.filesystem("memory").pipe("/a", b"1,2\n")
    assert why in passes.obstacle_to_passes([source], count)
    assert passes.obstacle_to_passes(["memory://a"], 5) is None


@pytest.mark.slow
def test_on_workers(cli):
    rows = power_law(1, 1500, 400, 0.3)
    np.save("a.npy", rows[:700])
    np.save("b.npy", rows[700:])
    flags = "-k", 4, "--method", "svd", "--json", "--workers", 2
    assert_converged(cli("fit", "a.npy", "b.npy", *flags).json, rows)


def test_few_wide_rows_are_exact_with_no_flags(cli):
    np.save("a.npy", power_law(2, 30, 4097, turned=False))
    report = cli("fit", "a.npy").out
    assert "svd (exact)" in report
    assert "vouches" not in report
    assert "needs -k" in cli("fit", "a.npy", "--scores", "s.csv", status=2).err


@pytest.mark.parametrize(("flags", "refresh"), [((), 0.02), (("--refresh", 0), None)])
def test_scores_follow_the_schedule(cli, flags, refresh):
    rows = power_law(3, 1000, 5).round(6)
    Path("d").mkdir()
    for index, part in enumerate(np.split(rows, [900, *range(905, 1000, 5)])):
        append(f"d/{index:02}.csv", part)
    cli("fit", "d", "-k", 2, "--scores", "s.csv", "-o", "m.npz", *flags)
    pca = StreamingPCA(2, refresh=refresh)
    parts = np.split(rows, [900, *range(905, 1000, 5)])
    expected = np.vstack([pca.partial_fit(part).transform(part) for part in parts])
    np.testing.assert_allclose(np.loadtxt("s.csv", delimiter=",", skiprows=1), expected, atol=1e-9)
    assert not load("m.npz").options.refresh


@wide
def test_a_last_line_without_an_end_keeps_no_converged_result_from_the_snapshot(cli):
    Path("d/b.csv").write_text(Path("d/b.csv").read_text().rstrip())
    result = cli("fit", "d", "-k", 4, "--snapshots", "s", "--json").json
    expected = eigenvalues(batch_covariance(ROWS))[:4]
    np.testing.assert_allclose(result["explained_variance"], expected, rtol=1e-3)
    assert_converged(json.loads(Path("s/latest.json").read_text()), ROWS[:-1])
