"""`--by` and `--key`, on files and on a real broker."""

import io
import json
import re
import stat
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import polars as pl
import pytest

from stream_pca import Keyed, OptionError, StreamingPCA, subscribe
from tests.monitor.streams import plant

PUMPS = ["=1+1", "../up", "pump 3", "насос", "p5"]
SENSORS, BEATS = ["flow", "head", "heat", "hum"], 1200


@pytest.fixture
def table():
    """The third pump has a fault, the fourth a silence, and the fifth runs hot."""
    rows = plant(0, BEATS * 5, 4).reshape(BEATS, 5, 4)
    rows[700:800, 2, 1] += 30 * rows[..., 1].std()
    rows[:, 4, 2] += 100 * rows[..., 2].std()
    beats = np.arange(BEATS).repeat(5)
    cells = {"pump": PUMPS * BEATS, "when": (1.8e15 + 1e6 * beats).astype("datetime64[us]")}
    table = pl.DataFrame(cells | dict(zip(SENSORS, rows.reshape(-1, 4).T, strict=True)))
    return table.filter(~((table["pump"].to_numpy() == PUMPS[3]) & (beats > 900) & (beats < 1000)))


@pytest.fixture
def saved(cli, table):
    table.write_csv("fleet.csv")
    return cli("fit", "fleet.csv", "--by", "pump", "-k", 2, "-o", "fleet.npz", "--json").json


def alone(table, pump):
    return StreamingPCA(2).fit(table.filter(pump=pump)[SENSORS])


def assert_of_each(result, table):
    assert list(result["keys"]) == PUMPS
    for pump, own in result["keys"].items():
        np.testing.assert_allclose(
            own["explained_variance"], alone(table, pump).explained_variance_
        )
        assert (own["key"], own["rows"]) == (pump, len(table.filter(pump=pump)))


def test_fit_show_export_and_plot(cli, table, saved):
    assert_of_each(saved, table)
    assert cli("show", "fleet.npz", "--json").json == saved
    first = cli("show", "fleet.npz").out.split("What stands out\n")[1].splitlines()[0]
    assert re.match(r"p5 +1,200 .* heat has a mean of", first)
    one = cli("show", "fleet.npz", "--key", "../up", "--json").json
    assert one | {"key": "../up"} == saved["keys"]["../up"]
    cli("export", "fleet.npz", "-o", "all.json")
    assert json.loads(Path("all.json").read_text()) == saved
    cli("export", "fleet.npz", "--key", "p5", "-o", "one.csv")
    np.testing.assert_allclose(pl.read_csv("one.csv")["pc1"], alone(table, "p5").components_[0])
    cli("plot", "fleet.npz", "fleet.csv", "--key", "p5", "-o", "one.svg")
    assert "1,200 rows" in Path("one.svg").read_text()


@pytest.mark.usefixtures("saved")
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("export fleet.npz -o a.csv", "choose with --key"),
        ("show fleet.npz --key p6", 'no key "p6"; it has "=1+1"'),
        ("fit fleet.csv --retire-after 1h", "goes with --by"),
        ("monitor fleet.csv --by pump --chart a.png", "plot --key"),
        ("transform fleet.npz fleet.csv --inverse", "choose with --key"),
    ],
)
def test_wrong_calls(cli, command, message):
    assert message in cli(*command.split(), status=2).err


@pytest.mark.usefixtures("saved")
def test_transform_uses_each_rows_own_model_and_resumes(cli, table):
    later = table.with_columns(pl.col("pump").replace("p5", "p6"))
    command = "transform", "fleet.npz", "later.csv", "-o", "scores.csv", "--snapshots", "state"
    for size in (1000, len(later)):
        later[:size].write_csv("later.csv")
        outcome = cli(*command)
    assert "1,200 of 5,901 rows are incomplete or of a key that has no result" in outcome.err
    scores = pl.read_csv("scores.csv")
    assert scores.columns == ["pump", "when", "key", "pc1", "pc2"]
    expected = alone(table, "pump 3").transform(table.filter(pump="pump 3")[SENSORS])
    np.testing.assert_allclose(scores.filter(key="pump 3")["pc1", "pc2"], expected, atol=1e-8)
    assert not any(line.startswith("=") for line in Path("scores.csv").read_text().splitlines())
    cli("fit", "later.csv", "--by", "pump", "-k", 2, "-o", "fleet.npz")
    assert "another model" in cli(*command, status=1).err


def test_resuming_going_on_and_merging(cli, table):
    for size in (1003, 4000, len(table)):
        table[:size].write_csv("log.csv")
        cli("fit", "log.csv", "--by", "pump", "-k", 2, "--snapshots", "state", "--every", 700)
    assert_of_each(json.loads(Path("state/latest.json").read_text()), table)
    table[:2].write_csv("a.csv")
    table[2:3000].write_parquet("b.parquet")
    table[3000:].write_ndjson("c.jsonl")
    assert "no key has rows enough" in cli("fit", "a.csv", "--by", "pump", status=1).err
    cli("fit", "a.csv", "b.parquet", "--by", "pump", "-k", 2, "-o", "ab.npz")
    cli("fit", "c.jsonl", "--by", "pump", "-k", 2, "-o", "c.npz")
    assert_of_each(cli("merge", "ab.npz", "c.npz", "-o", "all.npz", "--json").json, table)
    assert_of_each(cli("fit", "c.jsonl", "--from", "ab.npz", "--json").json, table)


def test_too_many_keys_stop_a_run_which_a_higher_limit_resumes(cli, table):
    table.sort("pump", maintain_order=True).write_csv("log.csv")
    command = "fit", "log.csv", "--by", "pump", "-k", 2, "--snapshots", "state", "--every", 500
    assert "more than 3 keys" in cli(*command, "--max-keys", 3, status=1).err
    rows = {key: own["rows"] for key, own in cli(*command, "--json").json["keys"].items()}
    assert rows == dict(table["pump"].value_counts().rows())


def episodes_in(text):
    records = pl.read_csv(io.StringIO(text))
    last = records.unique(["key", "episode", "start"], keep="last", maintain_order=True)
    return last.sort("start_time")["key", "start", "culprit", "direction", "ongoing"].rows()


@pytest.mark.parametrize("stops", [[], [2000, 3600, 3610, 4700]])
def test_monitor(cli, table, stops):
    outputs = "--emit", "episodes", "-o", "episodes.csv", "--emit", "rows", "-o", "rows.csv"
    for size in (*stops, len(table)):
        table[:size].write_csv("log.csv")
        outcome = cli("monitor", "log.csv", "--by", "pump", "--snapshots", "state", *outputs)
    [fault, silence] = episodes_in(Path("episodes.csv").read_text())
    assert fault[0::2] == ("pump 3", "head", False)
    assert 695 <= fault[1] <= 700
    assert silence == ("насос", 900, None, "silent", False)
    assert "keys: 5; rows: 5,901" in outcome.err
    assert re.search("pump 3: 2027-01-15 .* head rose", outcome.err)
    records = pl.read_csv("rows.csv", infer_schema_length=None).filter(key="pump 3")
    assert records["row"].to_list() == [*range(BEATS)]
    assert records["alarm"][700:800].all()
    assert cli("show", "state").out.split("What stands out\n")[1].startswith("pump 3")
    assert stat.S_IMODE(next(Path("state").glob("*.npz")).stat().st_mode) == 0o600
    cli("plot", "state", "log.csv", "--key", "pump 3", "--episode", 1, "-o", "episode.svg")
    assert "head rose" in Path("episode.svg").read_text()
    assert "--from" in cli("fit", "log.csv", "--by", "pump", "--snapshots", "state", status=1).err


@pytest.mark.parametrize("first", ["fit -o", "monitor --save"])
def test_a_frozen_fleet(cli, table, first):
    table[:3000].write_csv("normal.csv")
    table[3000:4400].write_csv("today.csv")
    cli(*first.split(), "normal.npz", "normal.csv", "--by", "pump")
    outcome = cli("monitor", "today.csv", "--from", "normal.npz", "--frozen", "--emit", "episodes")
    assert [(key, culprit) for key, _, culprit, *_ in episodes_in(outcome.out)] == [
        ("pump 3", "head")
    ]
    assert "Keys      5" in cli("fit", "today.csv", "--from", "normal.npz").out


def test_subscribe_with_bounded_metrics(table, caplog):
    caplog.set_level("INFO", "stream_pca")
    fleet, frames = Keyed(StreamingPCA(2)), table.iter_slices(1000)
    for same in subscribe(frames, fleet, by="pump", every=3000, metrics_port=0):
        with urlopen(re.search(r"http://\S+", caplog.text)[0]) as reply:
            metrics = reply.read().decode()
        assert same is fleet
    assert "stream_pca_keys 5.0" in metrics
    assert "pump" not in metrics
    np.testing.assert_allclose(fleet["p5"].components_, alone(table, "p5").components_, atol=1e-9)
    with pytest.raises(OptionError, match="Keyed"):
        subscribe(frames, StreamingPCA(), by="pump")


def test_readings_in_long_form_with_a_late_one(cli, table):
    long = table.unpivot(SENSORS, index=["when", "pump"], variable_name="tag").sort("when")
    pl.concat([long, long[:1]]).write_csv("long.csv")
    steps = "--pivot", "tag:value", "--resample", "1s", "--grace", "0"
    result = cli("fit", "long.csv", "--by", "pump", *steps, "-k", 2, "-o", "m.npz", "--json").json
    assert_of_each({"keys": {pump: result["keys"][pump] for pump in PUMPS}}, table)
    assert result["keys"]["p5"]["late_readings"] == 1
    assert "late readings: 1" in cli("show", "m.npz").out
    outcome = cli("transform", "m.npz", "long.csv", "--key", "p5")
    assert len(outcome.out.splitlines()) == 1 + len(table)
    assert "late readings, which were not used: 1" in outcome.err


def test_retiring_a_key_ends_its_episodes(cli, table):
    beats = (table["when"] - table["when"][0]).dt.total_seconds()
    table.filter((table["pump"] != "pump 3") | (beats < 750)).write_csv("log.csv")
    flags = "--retire-after", "3m", "--every", 200, "--emit", "episodes"
    found = episodes_in(cli("monitor", "log.csv", "--by", "pump", *flags).out)
    assert [row[3:] for row in found if row[0] == "pump 3"] == [("rose", False), ("silent", False)]


def test_constants_make_no_key_odd(cli, data):
    path = data / "messy" / "train_FD001.txt"
    table = cli("fit", path, "--by", "column_1", "-k", 3).out.split("What stands out")[1]
    assert not re.search(r"column_(5|6|10|15|21|23|24) ", table)


def test_a_file_as_a_key_is_picked_by_the_path_that_was_given(cli, table):
    table.drop("pump").write_csv("a.csv")
    cli("fit", "a.csv", "--by", "@file", "-o", "m.npz")
    assert cli("show", "m.npz", "--key", "a.csv", "--json").json["rows"] == len(table)
    cli("plot", "m.npz", "a.csv", "--key", "a.csv", "-o", "rows.svg")
    assert f"Scores of {len(table):,} rows" in Path("rows.svg").read_text()


def test_an_episode_of_a_file_is_drawn_by_the_path_that_was_given(cli, table):
    table.filter(pump=PUMPS[2]).drop("pump").write_csv("a.csv")
    cli("monitor", "a.csv", "--by", "@file", "--save", "m.npz")
    cli("plot", "m.npz", "a.csv", "--key", "a.csv", "--episode", 1, "-o", "fault.svg")
    assert "head rose" in Path("fault.svg").read_text()
