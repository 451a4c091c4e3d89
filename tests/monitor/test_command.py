"""`stream-pca monitor`, on files and topics, and across restarts."""

import io
import json
import signal
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from stream_pca import Monitor, StreamingPCA
from tests.monitor.streams import plant, with_gaps
from tests.service.programs import append, latest_rows, lines, running, wait_for, write_csv


@pytest.fixture
def rows():
    rows = plant(50, 3000, 4)
    rows[2000:2300, 2] += 8 * rows[:, 2].std()
    return rows


@pytest.fixture
def readings(rows, tmp_path):
    return write_csv(tmp_path / "in.csv", rows)


def table(text):
    return pl.read_csv(io.StringIO(text), infer_schema_length=None)


def expected(rows):
    monitor = Monitor(StreamingPCA(missing="impute"))
    return monitor, monitor.update(rows, columns="abcd")


def assert_records(records, rows):
    _, report = expected(rows)
    assert records["row"].to_list() == [*range(len(rows))]
    np.testing.assert_allclose(records["score"], report.scores, rtol=1e-6)
    np.testing.assert_allclose(records["limit"].fill_null(np.inf), report.limits, rtol=1e-6)
    assert records["alarm"].to_list() == report.alarms.tolist()
    assert records["episode"].fill_null(0).to_list() == report.episode_numbers.tolist()
    assert records["culprit"].drop_nulls().to_list() == report.culprits
    values = records.filter("alarm").select("seen", "expected").to_numpy().T
    np.testing.assert_allclose(values, report.values, rtol=1e-6)


def test_each_row_gets_a_record_with_its_position(cli, rows, readings):
    result = cli("monitor", "in.csv")
    records = table(result.out)
    assert_records(records, rows)
    assert records["source"][2000] == "in.csv, line 2002"
    assert f"{expected(rows)[0].episodes[-1].when}, peak" in result.err
    assert ": c rose from " in result.err


@pytest.mark.parametrize("name", ["out.parquet", "out.jsonl"])
def test_other_formats(cli, rows, readings, name):
    cli("monitor", readings, "-o", name)
    read = pl.read_parquet if "parquet" in name else pl.read_ndjson
    assert_records(read(name) if "parquet" in name else read(name, infer_schema_length=None), rows)


def test_gaps_are_imputed_and_labels_carried(cli, rows):
    rows = with_gaps(rows, 0)
    frame = pl.DataFrame(rows, list("abcd")).fill_nan(None)
    frame.with_columns(site=pl.lit("=north"), score=pl.lit("high")).write_csv("in.csv")
    records = table(cli("monitor", "in.csv", "--emit", "alarms").out)
    assert records["row"].to_list() == np.flatnonzero(expected(rows)[1].alarms).tolist()
    assert records.row(0)[:2] == ("'=north", "high")


@pytest.mark.parametrize("every", [1_000_000, 2000, 101])
def test_episodes_are_told_when_they_end_and_at_each_tick_before(cli, rows, readings, every):
    records = table(cli("monitor", "in.csv", "--emit", "episodes", "--every", every).out)
    ended = records.filter(~pl.col("ongoing"))
    assert ended.select("episode", "start", "end", "culprit").rows() == [
        (e.number, e.start, e.end, e.culprit) for e in expected(rows)[0].episodes if not e.ongoing
    ]
    for start, end, *places in records.select("start", "end", "source", "last_source").rows():
        assert places == [f"in.csv, line {start + 2}", f"in.csv, line {end + 2}"]
    assert every != 101 or records.filter("ongoing").height >= 3


def test_a_short_file_says_that_it_was_all_warm_up(cli, rows):
    write_csv(Path("in.csv"), rows[:300])
    result = cli("monitor", "in.csv", "--emit", "alarms", "--chart", "chart.svg")
    assert (
        result.out
        == "source,row,score,limit,alarm,episode,culprit,direction,seen,expected,time_utc\n"
    )
    assert "ended during the warm-up" in result.err


def test_a_frozen_model_scores_even_the_rows_that_it_was_fitted_on(cli, rows):
    write_csv(Path("normal.csv"), rows[:1500])
    cli("fit", "normal.csv", "-o", "model.npz")
    cli("monitor", "normal.csv", "--from", "model.npz", "--frozen", "--save", "monitor.npz")
    saved = Monitor.load("monitor.npz")
    assert (saved.n_rows_seen, saved.pca.n_rows_seen_) == (1500, 1500)
    write_csv(Path("later.csv"), rows[1990:2100, ::-1], "d,c,b,a")
    records = table(cli("monitor", "later.csv", "--from", "monitor.npz", "--frozen").out)
    assert records["limit"][0] == saved.limit
    assert records["row"][0] == 0
    assert records["culprit"][12:].to_list() == ["c"] * 98


@pytest.mark.parametrize("flags", ["", "--false-alarm-rate 0.001", "--smoothing 1"])
@pytest.mark.parametrize("n_rows", [300, 1500])
def test_a_known_good_file_judges_another_from_its_first_row(cli, rows, flags, n_rows):
    write_csv(Path("normal.csv"), rows[:n_rows])
    write_csv(Path("today.csv"), rows[2000:2300])
    cli("monitor", "normal.csv", "--save", "baseline.npz", "--emit", "episodes")
    result = cli("monitor", "today.csv", "--from", "baseline.npz", "--frozen", *flags.split())
    assert table(result.out)["alarm"].all()


def test_each_emit_has_its_own_output_with_clock_times(cli, rows):
    rows[:, 0] += np.linspace(0, 3, 3000) * rows[:, 0].std()
    clock = pl.datetime_range(pl.datetime(2026, 1, 1), pl.datetime(2026, 1, 2), "1s", eager=True)
    frame = pl.DataFrame(rows, ["a", "b", "=c\x1b", "d"]).with_columns(when=clock[:3000])
    frame.write_csv("in.csv")
    pairs = ("--emit", "rows", "-o", "r.parquet", "--emit", "episodes", "-o", "e.jsonl")
    result = cli("monitor", "in.csv", *pairs, "--emit", "drift", "-o", "-", "--save", "m.npz")
    assert pl.read_parquet("r.parquet")["time_utc"].dt.replace_time_zone(None).equals(clock[:3000])
    episode = pl.read_ndjson("e.jsonl").row(-1, named=True)
    assert episode["start_time"].startswith("2026-01-01T00:33:")
    assert episode["explanation"].startswith("=c\\x1b rose from ")
    assert episode["seen"] - episode["expected"] == pytest.approx(8 * rows[:2000, 2].std(), rel=0.2)
    assert table(result.out).select("feature", "direction").rows() == [("a", "rose")]
    assert "a drifted up from" in result.err
    assert "\x1b" not in result.err
    cli("plot", "m.npz", "in.csv", "--episode", episode["episode"], "-o", "e.svg")
    assert "2026-01-01 00:33:" in Path("e.svg").read_text()
    assert (
        "no episode 9"
        in cli("plot", "m.npz", "in.csv", "--episode", 9, "-o", "e.svg", status=2).err
    )


def test_skipped_rows_make_the_model_stale(cli, rows):
    rows[2900:, 1] = np.nan
    pl.DataFrame(rows, list("abcd")).fill_nan(None).write_csv("in.csv")
    result = cli("monitor", "in.csv", "--missing", "skip", "--emit", "episodes")
    assert "out of date: the last 100 rows" in result.err
    assert "b fell silent" in result.out


@pytest.mark.slow
def test_an_opening_is_written_at_once(rows, tmp_path):
    path, out = write_csv(tmp_path / "in.csv", rows[:2010]), tmp_path / "out.csv"
    call = ("monitor", path, "--follow", "--every", "1h", "--emit", "episodes", "-o", out)
    with running(*call) as process:
        wait_for(lambda: out.exists() and "c rose from" in out.read_text(), process)
    assert table(out.read_text())["ongoing"][-1]


def test_a_second_run_adds_to_the_output(cli, rows):
    path = write_csv(Path("in.csv"), rows[:2100])
    call = ("monitor", path, "--snapshots", "state", "-o", "out.csv", "--chart", "chart.svg")
    cli(*call)
    append(path, lines(rows[2100:]))
    cli(*call)
    assert_records(table(Path("out.csv").read_text()), rows)
    assert expected(rows)[0].episodes[-1].when in Path("chart.svg").read_text()
    append(path, lines(rows[2000:2010]))
    cli(*call, "--smoothing", 1, "--false-alarm-rate", 0.001, "--accept-after", 500)
    assert table(Path("out.csv").read_text())["alarm"][3000:].to_list() == [True] * 10
    assert Monitor.load("state").options.accept_after == 500


def test_it_does_not_resume_from_a_fit(cli, readings):
    cli("fit", readings, "--snapshots", "state", "--missing", "impute")
    assert "--from" in cli("monitor", readings, "--snapshots", "state", status=1).err


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--frozen", "--from"),
        ("--false-alarm-rate 5", "from 1e-05 to 0.25"),
        ("--chart chart.gif", ".png"),
        ("-o out.npy", "csv"),
        ("-o in.csv", "also an input"),
        ("--save in.csv", "also an input"),
        ("-o out.csv --save out.csv", "its own file"),
        ("--output-format parquet", "stream"),
        ("--emit rows --emit episodes -o out.csv", "its own -o"),
        ("--emit rows --emit drift -o out.csv -o ./out.csv", "its own file"),
        ("--half-life 5m", "--time-column"),
    ],
)
def test_wrong_calls(cli, readings, flags, said):
    assert said in cli("monitor", "in.csv", *flags.split(), status=2).err


def test_a_bad_row_is_named_by_its_line(cli, rows):
    rows[1234, 1] = np.inf
    write_csv(Path("in.csv"), rows)
    assert "line 1236" in cli("monitor", "in.csv", "-o", "out.csv", status=1).err
    assert not Path("out.csv").exists()


@pytest.mark.slow
def test_kill_9_loses_no_record_and_repeats_none(rows, tmp_path):
    path, out, state = write_csv(tmp_path / "in.csv", []), tmp_path / "out.csv", tmp_path / "state"
    call = ("monitor", path, "--follow", "--snapshots", state, "--every", 700, "-o", out)
    for start, end in ((0, 900), (900, 2150), (2150, 3000)):
        append(path, lines(rows[start:end]))
        with running(*call) as process:
            last = f'line {end + 1}",'
            wait_for(lambda last=last: out.exists() and last in out.read_text(), process)
            process.send_signal(signal.SIGKILL)
    assert_records(table(out.read_text()), rows)


@pytest.mark.slow
def test_from_a_topic_to_a_topic_across_kill_9(broker, rows, tmp_path):
    from kafka import KafkaConsumer, TopicPartition

    topic, out, state = broker.create_topic(3), broker.create_topic(), tmp_path / "state"
    messages = [json.dumps(dict(zip("abcd", row, strict=True))).encode() for row in rows.tolist()]
    times = time.time() - 4000 + np.arange(len(rows))
    call = ("monitor", broker.url(topic), "--snapshots", state, "-o", broker.url(out))
    consumer, records = KafkaConsumer(bootstrap_servers=broker.address), []
    consumer.assign([TopicPartition(out, 0)])
    consumer.seek_to_beginning()

    def has_reached(row):
        records.extend(json.loads(m.value) for got in consumer.poll(100).values() for m in got)
        return records and records[-1]["row"] >= row

    broker.produce(topic, messages[:2100], times=times[:2100])
    with running(*call, "--follow", "--every", 800) as process:
        wait_for(lambda: has_reached(2099) and latest_rows(state), process)
        process.send_signal(signal.SIGKILL)
    broker.produce(topic, messages[2100:], times=times[2100:])
    broker.produce(topic, [b"not JSON", b'{"a": 1e200, "b": 1, "c": 1, "d": 1}'], times=times[-2:])
    with running(*call) as process:
        assert "bad messages set aside: 2" in process.communicate()[1]
    wait_for(lambda: has_reached(2999))
    consumer.close()
    found = pl.DataFrame(records, infer_schema_length=None)
    assert len(found) == 3000
    assert_records(found, rows)
    assert found["source"][2000] == f"{topic}, partition 2, offset 666"


def test_mixed_units_draw_no_advice_to_standardize(cli, rows):
    write_csv(Path("in.csv"), rows / rows.std(axis=0) * [1, 1, 1, 1e4])
    call = ("monitor", "in.csv", "--emit", "episodes", "--snapshots", "state", "--save", "m.npz")
    assert "standardize" not in cli(*call).err + cli(*call, "--smoothing", 1).err
    assert "standardize" not in cli("monitor", "in.csv", "--from", "m.npz", "--frozen").err
