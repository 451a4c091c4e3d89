import json
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from stream_pca import StreamingPCA, load
from stream_pca.options import Options
from stream_pca.service.options import RunOptions
from stream_pca_connectors.files.options import FileOptions
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.options import flag
from stream_pca_connectors.selection import Demand, Selection
from tests.service.programs import COMMAND, assert_batch_pca, lines, variances, write_csv


def test_prints_the_published_result(cli, data):
    report = cli("fit", data / "published/USArrests.csv", "-k", 4, "--standardize").out
    for expected in ("1.5748783", "0.9948694", "0.5971291", "0.4164494", "62.0%", "100.0%"):
        assert expected in report
    assert "covariance (exact), standardized" in report
    assert "Murder, Assault, UrbanPop, Rape" in report
    assert "Left out" in report
    assert "+0.583 Assault" in report


def test_json_is_the_estimators_result(cli, tmp_path, rows):
    result = cli("fit", write_csv(tmp_path / "a.csv", rows), "-k", 2, "--json").json
    pca = StreamingPCA(2).fit(rows)
    assert_batch_pca(result, rows)
    assert result["features"] == ["a", "b", "c", "d"]
    assert (result["skipped_rows"], result["method"], result["error_bound"]) == (
        0,
        "covariance",
        None,
    )
    assert result["scale"] == [1, 1, 1, 1]
    np.testing.assert_allclose(result["components"], pca.components_, atol=1e-10)
    np.testing.assert_allclose(result["explained_variance_ratio"], pca.explained_variance_ratio_)


def test_show_repeats_what_fit_said(cli, data):
    fitted = cli("fit", data / "messy/household_power_consumption.txt", "-o", "model.npz")
    assert "3,285 learned, 1 skipped as incomplete" in fitted.out
    assert "Voltage (1)" in fitted.out
    assert cli("show", "model.npz").out == fitted.out
    assert {"Date", "Time"} == cli("show", "model.npz", "--json").json["left_out"].keys()


def test_shows_a_model_saved_from_python(cli, rows):
    StreamingPCA(2).fit(rows).save("model.npz")
    assert cli("show", "model.npz", "--json").json["features"] == ["x0", "x1", "x2", "x3"]


def test_every_option_is_a_flag(cli):
    text = cli("fit", "--help").out
    for group in (Options, RunOptions, Selection, FileOptions, KafkaOptions):
        for item in fields(group):
            internal = item.name in (*vars(Demand()), "declined")
            assert internal or f"{flag(item.name)} " in text.replace("\n", " ")


def test_flags_reach_the_estimator(cli, tmp_path, rows):
    flags = "-k 95% --method covariance --no-center --whiten --window 100 --missing zero"
    more = "--align none --random-state 3 -o m.npz"
    cli("fit", write_csv(tmp_path / "a.csv", rows), *flags.split(), *more.split())
    expected = Options(0.95, "covariance", False, False, True, None, 100, "zero", None, 3)
    assert load("m.npz").options == expected


@pytest.mark.parametrize(
    ("flags", "features"),
    [
        (["--columns", "a,d"], ["a", "d"]),
        (["--columns", "a", "--columns", "d"], ["a", "d"]),
        (["--columns", 'a, "b, c"'], ["a", "b, c"]),
        (["--exclude", "a,e"], ["b, c", "d"]),
    ],
)
def test_lists_take_commas_or_repeats(cli, tmp_path, rows, flags, features):
    path = write_csv(tmp_path / "a.csv", rows, 'a,"b, c",d,e')
    assert cli("fit", path, *flags, "--json").json["features"] == features


def test_standard_input(rows):
    text = "a,b,c,d\n" + lines(rows)
    done = subprocess.run(
        [*COMMAND, "fit", "-", "--json"], input=text.encode(), capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert_batch_pca(json.loads(done.stdout), rows)


@pytest.mark.parametrize(
    ("call", "status", "words"),
    [
        ("fit absent.csv", 1, "absent.csv: no such file"),
        ("fit a.csv -k 0", 2, "n_components"),
        ("fit a.csv -k many", 2, "not a count"),
        ("fit a.csv -k 9", 1, "4 features"),
        ("fit a.csv --every soon", 2, "every must be"),
        ("fit a.csv --every 2.5", 2, "whole"),
        ("fit a.csv --keep 1", 2, "at least 2"),
        ("fit a.csv --window 5 --half-life 5", 2, "choose one"),
        ("fit a.csv --half-life 5m", 2, "--time-column"),
        ("fit a.csv --decimal x", 2, "--decimal"),
        ("fit a.csv --na -200,0", 2, "one code or two"),
        ("fit a.csv --group g", 2, "is for Kafka topics"),
        ("fit a.csv --publish out.json", 2, "kafka://"),
        ("fit a.csv --metrics-port 70000", 2, "port"),
        ("fit a.csv --columns nope", 1, "nope"),
        ("fit a.csv -o a.csv", 2, "also an input"),
        ("fit a.csv -o .", 2, "folder"),
        ("fit a.csv -o no/such/m.npz", 1, "no such folder"),
        ("fit a.csv --snapshots a.csv", 1, "is a file"),
        ("fit . --snapshots models", 2, "inside the source"),
        ("fit a.csv -o -", 2, "standard output"),
        ("fit one.csv", 1, "row"),
        ("fit inf.csv", 1, 'line 3, column "b"'),
        ("show a.csv", 1, "not a stream-pca snapshot"),
        ("show absent.npz", 1, "absent.npz"),
        ("show .", 1, "no snapshot"),
        ("fit", 2, "SOURCE"),
        ("fti a.csv", 2, "fti"),
    ],
)
def test_mistakes_get_a_message_and_a_status(cli, tmp_path, rows, call, status, words):
    write_csv(tmp_path / "a.csv", rows[:20])
    write_csv(tmp_path / "one.csv", rows[:1])
    (tmp_path / "inf.csv").write_text("a,b\n1,2\n3,inf\n5,7\n")
    outcome = cli(*call.split(), status=status)
    assert words in outcome.err
    assert outcome.out == ""


@pytest.mark.parametrize("call", ["--help", "fit --help", "transform --help"])
def test_help_imports_nothing_heavy(call):
    arguments = [sys.executable, "-X", "importtime", *COMMAND[1:], *call.split()]
    imports = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy", "polars", "pyarrow", "rich", "kafka", "scipy"}


def test_a_full_standard_output_is_a_failure(tmp_path, rows):
    call = [*COMMAND, "fit", write_csv(tmp_path / "a.csv", rows)]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(call, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "Error: No space left on device\n")


def test_near_ties_are_pointed_out(cli, tmp_path):
    axes = np.diag([9.0, 4.0, 3.99, 1.0])
    path = write_csv(tmp_path / "a.csv", np.tile(np.vstack([axes, -axes]), (50, 1)))
    assert "nearly tie: pc2 and pc3." in cli("fit", path).out
    assert cli("fit", path, "--json").json["near_ties"] == [[1, 2]]
    assert "tie" not in cli("fit", path, "--exclude", "c").out


def test_names_stay_text_on_a_terminal(cli, tmp_path, rows):
    header = '[bold red]a[/],"b\x1b[2J\x07","two\nlines",\u202eevil'
    report = cli("fit", write_csv(tmp_path / "a.csv", rows, header)).out
    assert "[bold red]a[/]" in report
    assert r"b\x1b[2J\x07" in report
    assert report.replace("\n", "").isprintable()


def test_the_report_of_a_wide_table_fits_a_screen_or_two(cli, tmp_path):
    rows = np.random.default_rng(0).normal(size=(40, 400))
    header = ",".join(f"a_rather_long_name_for_sensor_number_{i}_of_the_plant" for i in range(400))
    report = cli("fit", write_csv(tmp_path / "a.csv", rows, header)).out.splitlines()
    assert len(report) < 130
    assert max(map(len, report)) <= 120
    assert any("and 390 more" in line for line in report)


@pytest.mark.parametrize("method", ["svd", "oja"])
def test_says_which_method_ran(cli, tmp_path, method):
    rows = np.random.default_rng(0).normal(size=(300, 60)) / np.arange(1, 61)
    np.save(tmp_path / "a.npy", rows)
    report = cli("fit", "a.npy", "-k", 2, "--method", method, "-o", "m.npz").out
    result = cli("show", "m.npz", "--json").json
    assert f"{method} (approximate)" in report
    assert ("error bound" in report) == (method == "svd")
    if method == "svd":
        error = np.abs(result["explained_variance"] - variances(rows)[:2]).max()
        assert error <= result["error_bound"] + 1e-12


@pytest.mark.parametrize(
    ("content", "cause"), [("", "no rows"), ("a,b\n", "no rows"), ("a,b\n1,2\n", "no variance")]
)
def test_too_few_rows_leave_the_old_model(cli, tmp_path, content, cause):
    (tmp_path / "few.csv").write_text(content)
    (tmp_path / "m.npz").write_text("the old model")
    assert cause in cli("fit", "few.csv", "-o", "m.npz", status=1).err
    assert (tmp_path / "m.npz").read_bytes() == b"the old model"


def test_a_model_is_not_saved_under_the_name_of_a_table(cli, tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1,2\n3,5\n")
    assert "transform" in cli("fit", "a.csv", "-o", "scores.csv", status=2).err
    assert not (tmp_path / "scores.csv").exists()
