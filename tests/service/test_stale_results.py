"""A result that rows no longer reach says so, and shows its age."""

import json

import numpy as np
import pandas as pd

from stream_pca import StreamingPCA, subscribe
from tests.cli.conftest import cli  # noqa: F401

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 3)), columns=["a", "b", "c"])


def dead_from(row):
    return FRAME.assign(b=FRAME.b.where(FRAME.index < row))


def test_a_dead_sensor_is_named_at_once(caplog, tmp_path):
    frame, pca, ages = dead_from(603), StreamingPCA(window=100, missing="skip"), {}
    for tick, _ in enumerate(subscribe(frame, pca, every=10, snapshots=tmp_path), 1):
        ages[10 * tick] = json.loads((tmp_path / "latest.json").read_text())["age_rows"]
        assert ("out of date" in caplog.text) == (10 * tick >= 630)
    assert (ages[600], ages[610], ages[1000]) == (0, 7, 397)
    assert 'the last 27 rows were all skipped, for gaps in column "b"' in caplog.messages[0]
    assert len(caplog.messages) == 4  # each time that the age has doubled


def test_the_age_survives_a_restart_and_ends_with_a_complete_row(cli, tmp_path):  # noqa: F811
    def fit(frame):
        frame.to_csv(tmp_path / "a.csv", index=False)
        return cli("fit", "a.csv", "--window", 100, "--snapshots", "s", "--json")

    assert fit(dead_from(600)[:700]).json["age_rows"] == 100
    outcome = fit(dead_from(600))
    assert outcome.json["age_rows"] == 400
    assert "result 400 rows old" in outcome.err
    assert "the last 400 among them" in cli("show", "s").out
    assert fit(pd.concat([dead_from(600), FRAME[:1]])).json["age_rows"] == 0


def test_scattered_gaps_draw_no_warning(caplog):
    frame = FRAME.mask(np.random.default_rng(1).random(FRAME.shape) < 0.1)
    list(subscribe(frame, StreamingPCA(missing="skip"), every=7))
    assert not caplog.text
