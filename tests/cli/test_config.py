"""Flags from a file and from the environment."""

import click
import pytest

from stream_pca.cli import COMMANDS, commands
from stream_pca.cli.flags import CHANGES
from tests.service.programs import write_csv


@pytest.fixture(autouse=True)
def table(tmp_path, rows):
    write_csv(tmp_path / "a.csv", rows, 'a,b c,"d, e",f')


@pytest.fixture
def configured(cli, tmp_path):
    def run(text, *arguments, status=0):
        (tmp_path / "c.toml").write_text(text, "utf-8")
        return cli(*arguments, "--config", "c.toml", status=status)

    return run


@pytest.mark.parametrize(
    "text",
    [
        'k = 2\nstandardize = true\ncenter = false\ncolumns = ["a", "d, e"]\nna = -200',
        'n-components = "2"\nstandardize = true\nno-center = true\ncolumns = \'a,"d, e"\'',
        "N_Components = 2\r\nStandardize = true\r\nno_center = true\r\ncolumns = [1, 3]",
        'k = 1\ncenter = false\n[fit]\nk = 2\nstandardize = true\ncolumns = "1,3"',
    ],
)
def test_a_file_equals_the_flags(cli, configured, text):
    typed = ["-k", 2, "--standardize", "--no-center", "--columns", 'a,"d, e"', "--json"]
    found = configured(f'\ufeffsource = "a.csv"\njson = true\n{text}\n[monitor]\nx = 1', "fit")
    assert found.json == cli("fit", "a.csv", *typed).json


def test_flags_win_and_then_the_environment(configured, monkeypatch):
    text, call = 'k = 1\nwhiten = true\nexclude = "a"', ("fit", "a.csv", "--json")
    assert configured(text, *call).json["options"]["n_components"] == 1
    monkeypatch.setenv("STREAM_PCA_N_COMPONENTS", "2")
    monkeypatch.setenv("STREAM_PCA_WHITEN", "false")
    monkeypatch.setenv("STREAM_PCA_EXCLUDE", "b c,f")
    result = configured(text, *call).json
    assert (result["options"]["n_components"], result["options"]["whiten"]) == (2, False)
    assert result["features"] == ["a", "d, e"]
    result = configured(text, *call, "-k", 3, "--whiten", "--exclude", "f").json
    assert (result["options"]["n_components"], result["options"]["whiten"]) == (3, True)
    assert result["features"] == ["a", "b c", "d, e"]


def test_a_flag_turns_off_what_the_file_turns_on(cli, configured):
    text, off = "json = true\nfollow = true\ntranspose = true", ["--no-follow", "--no-transpose"]
    assert configured(text, "fit", "a.csv", "--no-json", *off).out == cli("fit", "a.csv").out


def test_the_environment_may_name_the_file_and_the_source(cli, tmp_path, monkeypatch):
    (tmp_path / "c.toml").write_text('emit = ["rows", "episodes"]\noutput = ["r.csv", "e.csv"]')
    monkeypatch.setenv("STREAM_PCA_CONFIG", "c.toml")
    monkeypatch.setenv("STREAM_PCA_SOURCE", "a.csv")
    monkeypatch.setenv("STREAM_PCA_SNAPSHOT", "s")
    monkeypatch.setenv("STREAM_PCA_SERVICE_HOST", "set by Kubernetes")
    err = cli("monitor").err
    assert err.count("sets no flag") == 1
    assert "did you mean STREAM_PCA_SNAPSHOTS?" in err
    assert (tmp_path / "e.csv").read_text().startswith("episode,")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("standardise = true", 'no flag "standardise"; did you mean standardize?'),
        ("[model]\nk = 2", 'no flag "model"'),
        ("[fit]\nsmoothing = 1", 'no flag "smoothing"'),
        ("config = 'c.toml'", 'no flag "config"'),
        ("k = 2\nn-components = 3", "twice"),
        ("every = 30s", "line 1"),
        ("whiten = 'no'", "true or false"),
        ("keep = true", "text or a number"),
        ("keep = [3]", "text or a number"),
        ('output = "a\\u0000"', "NUL"),
        pytest.param("keep = 0x" + "f" * 5000, '"keep": ', id="a huge number"),
        ("keep = 2.5", "not a valid integer"),
        ("method = 'quick'", "is not one of"),
    ],
)
def test_a_wrong_file_is_refused(configured, text, cause):
    assert cause in configured(text, "fit", "a.csv", status=2).err


def test_commands_that_have_tables_share_a_file(configured):
    text = 'source = "a.csv"\nk = 2\njson = true\n[fit]\noutput = "m.npz"\n[show]\nmodel = "m.npz"'
    assert configured(text, "fit").json == configured(text, "show").json


@pytest.mark.parametrize("name", COMMANDS)
def test_each_flag_has_a_variable_of_its_own(name):
    params = commands.get_command(click.Context(commands), name).params
    variables = {param.envvar for param in params}
    changes = [param for param in params if getattr(param, "heading", "") == CHANGES]
    assert len(variables - {None}) == len(params) - len(changes)
    assert all(param.secondary_opts for param in params if getattr(param, "is_flag", False))
    assert "STREAM_PCA_CONFIG" in variables
    assert "STREAM_PCA_TOKEN" not in variables
