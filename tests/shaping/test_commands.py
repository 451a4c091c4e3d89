"""Shaping through the commands and `subscribe`."""

import json
import re
import signal
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from stream_pca import StreamingPCA, load, shape, subscribe
from stream_pca_connectors.opening import open_source
from stream_pca_connectors.shaping import shaper
from stream_pca_connectors.shaping import source as shaped
from stream_pca_connectors.sources import join, overlap
from tests.service.programs import assert_batch_pca, running, write_csv
from tests.shaping.expected import START

FLAGS = ["--pivot", "tag:value", "--resample", "10s", "--rate", "total"]


@pytest.fixture
def long():
    """Each tag at its own time and rate. The first message has one, and `slow` comes late."""
    rng = np.random.default_rng(0)
    periods = {"flow": (0.0, 2), "heat": (0.7, 5), "total": (1.1, 4), "slow": (45.3, 60)}
    parts = []
    for tag, (first, period) in periods.items():
        seconds = np.arange(first, 3000, period)
        values = rng.normal(size=len(seconds)).round(3)
        values = np.cumsum(rng.integers(0, 50, len(values))) % 5000 if tag == "total" else values
        parts.append(pd.DataFrame({"time": START + seconds, "tag": tag, "value": values}))
    return pd.concat(parts).sort_values("time", kind="stable", ignore_index=True)


@pytest.fixture
def table(long):
    rows = pd.concat(shape(long, pivot="tag:value", resample="10s", rate="total"))
    return rows.set_index("time")


def write(long, name):
    dated = long.assign(time=pd.to_datetime((long.time * 1000).round(), unit="ms", utc=True))
    match Path(name).suffix:
        case ".csv":
            dated.to_csv(name, index=False, date_format="%Y-%m-%dT%H:%M:%S.%fZ")
        case ".jsonl":
            long.to_json(name, orient="records", lines=True)
        case _:
            dated.to_parquet(name)
    return name


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_fit_needs_no_other_flag(cli, long, table, name):
    outcome = cli("fit", write(long, name), *FLAGS, "--json")
    assert outcome.json["features"] == ["flow", "heat", "slow", "total"]
    assert_batch_pca(outcome.json, table.dropna().to_numpy())
    assert (outcome.json["skipped_rows"], outcome.err) == (4, "")


def test_messages_of_one_field_each_need_no_pivot(long, table):
    records = ({"time": t, tag: value} for t, tag, value in long.itertuples(index=False))
    pca = StreamingPCA(missing="skip")
    *_, basis = subscribe(records, pca, resample="10s", rate="total", time_column="time")
    np.testing.assert_allclose(basis.mean, table.dropna().mean()[[*basis.feature_names]])
    assert len(basis.mean) == 4


def test_subscribe_takes_dicts_one_at_a_time(long, table):
    records, pca = iter(long.to_dict("records")), StreamingPCA(missing="skip")
    *_, basis = subscribe(records, pca, pivot="tag:value", resample="10s", rate="total")
    np.testing.assert_allclose(basis.mean, table.dropna().mean())


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
@pytest.mark.parametrize("first", [0, 1, 2, 3])
def test_some_tags_may_be_text_or_booleans(cli, long, table, name, first):
    odd = [("state", "running"), ("on", True), ("on", False), ("flow", "BAD")]
    extra = [
        {"time": START + row, "tag": tag, "value": value}
        for row in range(-1, 2900)
        for tag, value in ([odd[first]] * 40 if row < 0 else [odd[row % 4]])
    ]
    extra = pd.DataFrame(extra).assign(time=lambda rows: rows.time.clip(START))
    write(pd.concat([extra, long]).sort_values("time", kind="stable"), name)
    assert '"flow" has text among its numbers' in cli("fit", name, *FLAGS, status=1).err
    call = ["fit", name, *FLAGS, "--na", "BAD", "--json"]
    result = cli(*call).json
    assert result["features"] == ["flow", "heat", "on", "slow", "total"]
    assert result["left_out"]["state"] == "no numbers"
    assert_batch_pca(cli(*call, "--exclude", "on").json, table.dropna())


def test_columns_and_gap_codes_name_tags(cli, long, table):
    long.loc[len(long)] = START + 2999, "flow", -200
    flags = ["--columns", "total,f*", "--na", "flow=-200", "--json"]
    result = cli("fit", write(long, "a.csv"), *FLAGS, *flags).json
    assert (result["features"], result["left_out"]["heat"]) == (
        ["total", "flow"],
        "not in --columns",
    )
    assert_batch_pca(result, table[["total", "flow"]].dropna())


def test_a_model_passes_its_shaping_on(cli, long, table):
    long = long.rename(columns={"time": "when"})
    long.to_csv("a.csv", index=False)
    cli("fit", "a.csv", *FLAGS, "--time-column", "when", "-o", "m.npz")
    cli("transform", "m.npz", "a.csv", "-o", "scores.parquet")
    scores, expected = pd.read_parquet("scores.parquet"), load("m.npz").transform(table)
    np.testing.assert_array_equal(scores.pop("when"), table.index)
    np.testing.assert_allclose(scores, expected, atol=1e-9)
    table.to_csv("wide.csv")
    off = ["--pivot", "", "--resample", "", "--rate", ""]
    cli("transform", "m.npz", "wide.csv", *off, "-o", "again.npy")
    np.testing.assert_allclose(np.load("again.npy"), expected, atol=1e-9)
    cli("plot", "m.npz", "a.csv", "--only", "scores", "-o", "scores.png")


@pytest.mark.parametrize("command", ["fit", "transform", "monitor"])
def test_a_file_that_grows_equals_one_pass(cli, long, command):
    text = Path(write(long, "whole.csv")).read_bytes()
    cli("fit", "whole.csv", *FLAGS, "-o", "m.npz")
    call = {
        "fit": ["fit", *FLAGS, "--json"],
        "transform": ["transform", "m.npz"],
        "monitor": ["monitor", *FLAGS, "--emit", "rows"],
    }[command]

    def result(source, *more):
        output = [] if command == "fit" else ["-o", f"{source}.out.csv"]
        outcome = cli(*call, source, *output, *more)
        return pd.read_csv(output[1]) if output else pd.DataFrame(outcome.json["components"])

    for end in [text.index(b"\n", 9000) + 1, 30_000, 30_001, text.index(b"\n", 70_000), None]:
        Path("a.csv").write_bytes(text[:end])
        grown = result("a.csv", "--snapshots", "s", "--every", 50)
    pd.testing.assert_frame_equal(grown, result("whole.csv"), atol=1e-6)


def test_each_device_has_its_own_rows_model_and_records(cli, long, table):
    pumps = [long.assign(pump="a"), long.assign(pump="b", value=2 * long.value)]
    write(pd.concat(pumps).sort_values("time", kind="stable"), "a.csv")
    results = cli("fit", "a.csv", "--by", "pump", *FLAGS, "-o", "m.npz", "--json").json["keys"]
    assert_batch_pca(results["a"], table.dropna())
    assert_batch_pca(results["b"], 2 * table.dropna())
    cli("transform", "m.npz", "a.csv", "-o", "scores.parquet")
    cli("monitor", "a.csv", "--from", "m.npz", "--frozen", "--emit", "rows", "-o", "rows.parquet")
    for records in map(pd.read_parquet, ["scores.parquet", "rows.parquet"]):
        np.testing.assert_array_equal(records.time[records.pump == "b"], table.index)


def test_a_model_goes_on_with_its_counters_and_slow_sensors(cli, long, table):
    cli("fit", write(long[long.time < START + 1000], "a.csv"), *FLAGS, "-o", "m.npz")
    result = cli("fit", write(long, "a.csv"), "--from", "m.npz", "--json").json
    assert_batch_pca(result, table.dropna())


def test_a_first_run_with_one_tag_settles_nothing(cli, long, table):
    cli("fit", write(long[:1], "a.csv"), *FLAGS[:4], "--snapshots", "s", status=1)
    result = cli("fit", write(long, "a.csv"), *FLAGS[:4], "--snapshots", "s", "--json").json
    assert result["features"] == [*table]


def test_late_readings_are_counted_across_resumes(tmp_path, long, caplog):
    path, position = tmp_path / "a.csv", None
    late = pd.concat([long[:500], long[:3], long[500:900], long[:2], long[900:]])
    for end, count in [(700, 3), (None, 5)]:
        write(late[:end], path)
        with closing(
            open_source([str(path)], resumable=True, pivot="tag:value", resample="10s")
        ) as source:
            if position:
                source.seek(position)
            [*iter(source.read, None)]
            position = source.position()
            assert source.status().late == count
    assert position["held_rows"]
    assert caplog.text.count("--grace") == 2
    assert "a.csv, line 502" in caplog.text


def test_a_file_loses_no_late_reading_unasked_and_the_advised_grace_keeps_every_reading(
    cli, long, table
):
    delays = np.where(long.index % 200 == 7, long.index / 10, 0)
    write(long.iloc[np.argsort(long.time + delays)], "a.csv")
    refusal = cli("fit", "a.csv", *FLAGS, "-o", "m.npz", status=1).err
    assert not Path("m.npz").exists()
    assert "late" in cli("fit", "a.csv", *FLAGS, "--grace", "0").err
    *_, grace = re.findall(r"--grace \d+s", refusal)
    outcome = cli("fit", "a.csv", *FLAGS, *grace.split(), "--json")
    assert_batch_pca(outcome.json, table.dropna())
    assert not outcome.err


def test_a_grace_sorts_a_file_that_is_in_order_of_tags(cli, long, table):
    write(long.sort_values("tag", kind="stable"), "a.csv")
    assert "--grace" in cli("fit", "a.csv", *FLAGS, status=1).err
    assert_batch_pca(cli("fit", "a.csv", *FLAGS, "--grace", "1h", "--json").json, table.dropna())


@pytest.mark.parametrize("seconds", [100, 3000])
@pytest.mark.parametrize("order", ["tag", "newest"])
@pytest.mark.parametrize("command", ["fit", "monitor"])
def test_a_file_out_of_order_stops_and_saves_nothing(cli, long, command, order, seconds):
    long = long[long.time < START + seconds]
    write(long.sort_values("tag", kind="stable") if order == "tag" else long[::-1], "a.csv")
    flags = ["--missing", "zero", "-o" if command == "fit" else "--save", "m.npz"]
    error = cli(command, "a.csv", *FLAGS, *flags, status=1).err.splitlines()[-1]
    assert "sort the source by time" in error
    assert not Path("m.npz").exists()


def test_a_grace_sorts_the_counters_of_a_newest_first_file(cli, long, table):
    result = cli("fit", write(long[::-1], "a.csv"), *FLAGS, "--grace", "1h", "--json").json
    assert_batch_pca(result, table.dropna())
    write(long[long.tag == "total"][::-1], "a.csv")
    assert "out of order; sort" in cli("fit", "a.csv", "--rate", "value", status=1).err


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
@pytest.mark.parametrize("text", ["135,7", "135.7 l/s", "Bad Input"])
def test_text_among_numbers_is_not_carried_over(cli, long, name, text):
    long = long.astype({"value": str})
    long.loc[(long.tag == "flow") & (long.time > START + 2500), "value"] = text
    assert "--na" in cli("fit", write(long, name), *FLAGS, status=1).err


@pytest.mark.slow
def test_rows_wait_for_a_gateway_that_uploads_every_quarter_hour(tmp_path, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(shaped, "time", clock)
    monkeypatch.setattr(shaper, "time", clock)
    now, path, values = 0, tmp_path / "a.csv", []
    path.write_text("time,a\n")
    with closing(open_source([str(path)], follow=True, resample="10s")) as source:
        for minute in range(0, 120, 5):
            now = 60 * minute
            if minute in (0, 15, 30, 45):
                with path.open("a") as file:
                    file.writelines(f"{START + 5 * minute + s},{s % 2}\n" for s in range(75))
            while batch := source.read() or source.read():
                values += batch.values[:, 0].tolist()
        assert (len(values), source.status().late) == (30, 0)


@pytest.mark.parametrize("change", [("--rate", ""), ("--resample", "5m")])
def test_a_model_learns_only_rows_that_are_shaped_alike(cli, long, change):
    cli("fit", write(long[:1000], "a.csv"), *FLAGS, "-o", "m.npz")
    call = [write(long[1000:], "b.csv"), "--from", "m.npz", *change]
    for command in ("fit", "monitor"):
        assert f"{change[0]} was" in cli(command, *call, status=2).err
    cli("monitor", *call, "--frozen")


def test_devices_that_are_pooled_draw_a_hint(cli, long):
    long["quality"] = np.where(long.index % 9, "good", "poor")
    assert not cli("fit", write(long, "a.csv"), *FLAGS).err
    pumps = pd.concat([long.assign(pump="a"), long.assign(pump="b")])
    assert "--by" in cli("fit", write(pumps, "a.csv"), *FLAGS[:4], status=1).err.splitlines()[-1]
    assert "--by pump" in cli("fit", write(pumps.sort_values("time"), "a.csv"), *FLAGS[:4]).err


def test_a_rare_tag_draws_advice_on_shaping(cli, long):
    long.loc[500, "tag"] = "alarm"
    error = cli("fit", write(long, "a.csv"), *FLAGS, status=1).err
    assert all(word in error for word in ('"alarm"', "--stale", "--columns"))


def test_a_messages_own_time_beats_its_timestamp(cli, broker, long, table):
    def call(records):
        topic = broker.create_topic(1)
        messages = [json.dumps(each).encode() for each in records.to_dict("records")]
        broker.produce(topic, messages, times=[time.time()] * len(messages))
        return "fit", broker.url(topic), *FLAGS, "--json"

    dates = pd.to_datetime((long.time * 1000).round(), unit="ms").astype(str)
    for records in (long, long.assign(time=dates, installed="2020-01-01")):
        assert_batch_pca(cli(*call(records)).json, table.dropna())
    assert "--time-column" in cli(*call(long.rename(columns={"time": "when"})), status=1).err


def test_a_silent_device_is_closed_and_later_forgotten(tmp_path, monkeypatch):
    monkeypatch.setattr(shaped, "IDLE_TIMEOUT", 0.05)
    monkeypatch.setattr(shaped, "SETTLE_SILENCE", 0.05)
    monkeypatch.setattr(shaped, "KEY_EXPIRY", 0.6)
    path = tmp_path / "a.csv"
    path.write_text(f"time,pump,tag,value\n{START},p,a,1\n{START},p,b,2\n")
    options = {"pivot": "tag:value", "by": "pump", "time_column": "time"}
    with closing(open_source([str(path)], follow=True, **options)) as source:
        rows = next(filter(None, (source.read() for _ in range(20))))
        assert (rows.values.tolist(), rows.locate(0)) == ([[1, 2]], "p at 2023-11-14T22:13:20Z")
        with path.open("a") as file:
            file.write(f"{START},p,b,3\n")
        for _ in range(20):
            assert not source.read()
            if not (keys := source.position()["shaping"]["parts"][0]["keys"]):
                break
        assert (source.status().late, keys) == (1, [])


def test_a_sensor_whose_stamp_is_stuck_holds_no_row_for_ever(monkeypatch):
    monkeypatch.setattr(shaped, "IDLE_TIMEOUT", 0)
    monkeypatch.setattr(shaped, "SETTLE_TIMEOUT", 0)

    def readings():
        for step in range(30):
            yield pd.DataFrame({"at": [START + step, 1], "tag": ["a", "b"], "value": step})
            yield None
        pytest.fail("no row came while the stream went on")

    options = {"pivot": "tag:value", "time_column": "at", "follow": True, "every": 10}
    assert next(subscribe(readings(), StreamingPCA(missing="zero"), **options)).n_samples == 10


def test_rows_carry_each_part_of_their_key(long):
    long = long.assign(site="north, upper", pump=7)
    rows = next(shape(long, pivot="tag:value", resample="1m", by=["site", "pump"]))
    assert rows.iloc[0, :3].tolist() == [pd.Timestamp("2023-11-14T22:13Z"), "north, upper", "7"]


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("", 0, "--pivot tag:value"),
        ("--pivot tag:value", 1, "--resample 10s"),
        ("--pivot tag", 2, "as in tag:value"),
        ("--pivot tga:value", 1, 'did you mean "tag"'),
        ("--pivot tag:valeu", 1, 'no column "valeu"'),
        ("--pivot tag:value --rate totl", 1, '(--rate); did you mean "total"'),
        ("--pivot tag:value --columns flw", 1, '(--columns); did you mean "flow"'),
        ("--rate valeu", 1, '(--rate); did you mean "value"'),
        ("--resample 10", 2, "takes a time"),
        ("--resample 99999999w", 2, "takes a time"),
        ("--resample 0s", 2, "longer than 0"),
        ("--stale 1m", 2, "goes with --resample"),
        ("--resample 1s --weight-column value", 2, "does not go with"),
        ("--resample 1s --workers 2", 1, "cannot be shared among workers"),
    ],
)
def test_messages(cli, long, flags, status, words):
    assert words in cli("fit", write(long, "a.csv"), *flags.split(), status=status).err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("tag,value\na,1\n", "name it with --time-column"),
        ("start,end,tag,value\n2026-01-01,2026-01-02,a,1\n", 'from "start", "end"'),
        ("time,tag,value\n2026-01-01,a,1\n,a,2\n", "line 3, no time"),
        ("time,tag,value\n2026-01-01,a,1\n2026-01-01,,2\n", 'line 3, column "tag": no tag'),
        ("time,tag,value\n2026-01-01,a,1\n2026-01-01,a,inf\n", "line 3, an infinite value"),
        ("time,tag,value\n" + "".join(f"1,t{n}x,1\n" for n in range(5000)), "at most 4,096 tags"),
        ("time,tag,value\n25.10.2026 01:00,a,1\n", '"25.10.2026 01:00" is neither an ISO date'),
        ("time,tag,value\n2026-10-25 01:00:00 CEST,a,1\n", 'CEST" is neither an ISO date'),
        ("time,tag,value\n2026-01-01,a,1\nnoon,a,2\n", 'line 3, column "time": "noon" is neither'),
        ("date,time,tag,value\n2026-01-01,12:00:00,a,1\n", "date and time in one column"),
        ("time,tag,value\n46320.5,a,1\n", "a spreadsheet's days"),
    ],
    ids=range(11),
)
def test_readings_that_cannot_be_placed(cli, text, words):
    Path("a.csv").write_text(text)
    assert words in cli("fit", "a.csv", "--pivot", "tag:value", status=1).err


def test_a_changed_step_refuses_a_resume(cli, long):
    cli("fit", write(long, "a.csv"), *FLAGS, "--snapshots", "s")
    outcome = cli("fit", "a.csv", *FLAGS, "--resample", "5s", "--snapshots", "s", status=1)
    assert '--resample was "10s" and is now "5s"' in outcome.err


def test_a_topic_is_shaped_by_its_timestamps_and_resumed(cli, broker, long, table):
    topic, shift = broker.create_topic(3), int(time.time()) // 10 * 10 - 5000 - START

    def produce(readings, *others):
        messages = [
            json.dumps(each).encode() for each in readings[["tag", "value"]].to_dict("records")
        ]
        times = (readings.time + shift).tolist()
        broker.produce(topic, [*messages, *others], times=times + times[-1:] * len(others))

    call = ["fit", broker.url(topic), *FLAGS, "--snapshots", "s", "--json"]
    produce(long[:1001], b'{"tag": "state", "value": "on"}', b'{"hello": 1}', b'{"value": 1}')
    cli(*call)
    produce(long[1001:])
    result = cli(*call).json
    assert_batch_pca(result, table.dropna())
    assert result["bad_messages"] == 2


def test_consumers_of_other_devices_join_their_open_rows(broker, long):
    topic = broker.create_topic(2)
    options = {"pivot": "tag:value", "resample": "10s", "by": "pump", "time_column": "time"}
    pumps = [long.assign(pump="a"), long[5:].assign(pump="b")]

    def produce(rows):
        for partition, readings in enumerate(pumps):
            messages = [json.dumps(each).encode() for each in readings[rows].to_dict("records")]
            broker.produce(topic, messages, partition=partition)

    def read(start=None, **more):
        with closing(open_source([broker.url(topic)], **options, **more)) as source:
            if start:
                source.seek(start)
            batches = [b for b in iter(source.read, None) if b and not b.provisional]
            rows = {b.locate(row): str(b.values[row]) for b in batches for row in range(len(b))}
            return rows, source.position()

    produce(slice(500))
    (one, here), (other, there) = (read(resumable=True, partitions=n) for n in "01")
    assert not overlap([here], [there])
    produce(slice(500, None))
    assert one | other | read(join([here, there]))[0] == read()[0]


def test_a_signal_gives_out_the_open_rows_of_a_run_that_will_not_resume(tmp_path):
    stamps = 1.8e9 + np.arange(100)
    path = write_csv(tmp_path / "a.csv", np.c_[stamps, np.sin(stamps)], "timestamp,a")
    with running("fit", path, "--resample", "5s", "--follow", "--every", 10, "--json") as process:
        assert "10 rows" in process.stderr.readline()
        process.send_signal(signal.SIGTERM)
        assert json.loads(process.communicate()[0])["rows"] == 20
