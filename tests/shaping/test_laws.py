"""Each step equals pandas for each key, whatever the batches and wherever it is resumed."""

from functools import partial
from itertools import pairwise

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest

from stream_pca import shape
from stream_pca.service.iterable import IterableSource
from stream_pca_connectors import opening
from stream_pca_connectors.cells import GapCodes
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.selection import Demand
from stream_pca_connectors.shaping import clocks, shaper
from stream_pca_connectors.tables.series import to_times
from tests.shaping.expected import START, feed, increases, rows_of_one, widened

TAGS = ["flow", "heat", "level", "total"]
CASES = {
    "pivot": {"pivot": "tag:value"},
    "pivot, rate": {"pivot": "tag:value", "rate": "total"},
    "pivot, resample": {"pivot": "tag:value", "resample": "10s"},
    "all": {"pivot": "tag:value", "resample": "10s", "rate": "total", "grace": "15s"},
    "resample": {"resample": "7s", "stale": "21s"},
    "resample, rate": {"resample": "1m", "rate": "tot*", "stale": "0"},
}


def cut(table, rng):
    edges = [0, *np.sort(rng.integers(0, len(table), rng.integers(0, 40))), len(table)]
    return [table[start:stop] for start, stop in pairwise(edges)]


def read(table, options, rng=None, live=True):
    """(all rows in their order, late readings). With `rng`, it is cut and resumed at random."""
    options = {"by": "pump", **options}
    wanted, position, frames = opening.selection(options, Demand(carry=True)), None, []
    while True:
        items = iter(cut(table, rng) if rng else [table])
        source = opening.shaped(partial(IterableSource, items), wanted, options, live=live)
        if position:
            source.seek(msgspec.msgpack.decode(position))
        while not rng or rng.random() > 0.1:
            limit = rng and int(rng.integers(1, 30))
            if (batch := source.read(limit)) is None:
                return pd.concat(frames, ignore_index=True), source.status().late
            assert not limit or len(batch) <= limit
            if batch:
                rows = pd.DataFrame(batch.values, columns=batch.columns)
                places = [*map(batch.locate, range(len(batch)))]
                frames.append(rows.assign(time=batch.times, pump=[*batch.by], place=places))
        position = msgspec.msgpack.encode(source.position())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("case", CASES)
def test_shaping_equals_pandas_whatever_the_history(case, seed, monkeypatch):
    monkeypatch.setattr(shaper, "SETTLING_ROWS", 3 if seed % 2 else 10_000)
    options, rng = CASES[case], np.random.default_rng(seed)
    long = feed(rng, jitter=seed * 3, aligned="resample" not in options)
    table = long if "pivot" in options else widened(long)
    rows, late = read(table, options, live=seed > 0)
    again, late_again = read(table, options, rng)
    pd.testing.assert_frame_equal(again, rows, check_exact=True)
    assert rows.place.is_unique

    shaping = opening.Shaping(**options | {"rate": ()})
    rules = {
        "interval": shaping.duration("resample") // 10**6,
        "grace": shaping.duration("grace") // 10**6,
        "stale": int(shaping.freshness) // 10**6,
        "rate": ["total"] * ("rate" in options),
    }
    lates = 0
    for pump, wide in widened(long).groupby("pump"):
        expected, its_late = rows_of_one(wide, **rules)
        ours, lates = rows[rows.pump == pump], lates + its_late
        np.testing.assert_array_equal(ours.time, expected.index)
        np.testing.assert_allclose(ours[TAGS], expected[TAGS], rtol=1e-5, atol=1e-12)
    assert late == late_again == lates


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_rates_alone_keep_the_rows(seed, timed):
    rng = np.random.default_rng(seed)
    table = widened(feed(rng, jitter=seed))[["time"] * timed + ["pump", *TAGS]]
    rows, _ = read(table, {"rate": "total"}, rng)
    np.testing.assert_array_equal(rows.flow, table.flow)
    for _, own in table.groupby("pump"):
        times = own.time if timed else pd.Series(range(len(own)), own.index)
        rises, seconds = increases(own.total, times)
        expected = (rises / seconds).reindex(own.index)
        np.testing.assert_allclose(rows.total[own.index], expected, rtol=1e-3)


def test_readings_in_order_give_the_plain_expressions():
    long = feed(np.random.default_rng(0), devices=1)
    long["time"] = pd.to_datetime((long.time * 1000).round(), unit="ms", utc=True)
    wide = long.pivot_table(index="time", columns="tag", values="value")
    pivoted = pd.concat(shape(long, pivot="tag:value")).set_index("time")
    np.testing.assert_array_equal(pivoted.index, wide.index)
    np.testing.assert_allclose(pivoted, wide)
    means = long.pivot_table("value", pd.Grouper(key="time", freq="10s"), "tag")
    expected = means.asfreq("10s").ffill(limit=90).loc[means.index]
    rows = pd.concat(shape(long, pivot="tag:value", resample="10s")).set_index("time")
    np.testing.assert_allclose(rows, expected)


@pytest.mark.parametrize("zone", ["", "Z", "+05:30"])
@pytest.mark.parametrize("odd", [None, "2026-03-01 12:00:00 UTC", "2026-03-01T12:00:00.123456789"])
def test_a_large_column_of_times_is_read_as_small_ones_are(zone, odd):
    moments = np.datetime64("2026-03-01", "ms") + 777 * np.arange(25_000)
    cells = pl.Series([*(f"{moment}{zone}" for moment in moments), odd])
    parts = [to_times(part, ".", GapCodes())[0] for part in (cells[:12_000], cells[12_000:])]
    np.testing.assert_array_equal(to_times(cells, ".", GapCodes())[0], np.concatenate(parts))


def steady(seconds):
    return pd.DataFrame({"time": START + np.array(seconds, float), "pump": "p", "a": 1.0})


@pytest.mark.parametrize(
    ("seconds", "starts", "late"),
    [
        pytest.param([0, 10, 10**8, 10**8 + 10], [0, 10, 10**8, 10**8 + 10], 0, id="outage"),
        pytest.param([0, 10, 10**9, 10**9, 11, 20, 30], [0, 10, 20, 30, 10**9], 0, id="wild"),
        pytest.param([0, 10, 20, -START, 21, 30], [0, 10, 20, 30], 1, id="1970"),
        pytest.param([0, 10, 9, 11, 20, 8, 30], [0, 10, 20, 30], 1, id="jitter"),
        pytest.param(
            [0, 10**6, 10**6 + 10, *range(10, 90, 10)],
            [0, 10**6, 10**6 + 10, 50, 60, 70, 80],
            4,
            id="a clock that is put right",
        ),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_odd_stamps(seconds, starts, late, seed):
    options = {"resample": "10s", "time_column": "time"}
    rows, counted = read(steady(seconds), options, np.random.default_rng(seed))
    assert ((rows.time - START).tolist(), counted) == (starts, late)


@pytest.mark.parametrize("seed", range(4))
def test_clocks_that_jump_about_do_not_depend_on_the_batches(seed):
    rng = np.random.default_rng(seed)
    long = feed(rng, jitter=3)
    long["time"] += np.repeat(rng.integers(-3, 3, 6) * 10**5, 100) + 10**7 * (
        rng.random(600) < 0.02
    )
    rows, late = read(long, CASES["all"])
    again, late_again = read(long, CASES["all"], rng)
    pd.testing.assert_frame_equal(again, rows, check_exact=True)
    assert late == late_again < 300


def test_a_stream_that_starts_afresh_says_so_and_a_file_stops(caplog):
    twice = steady([*range(0, 3600, 10)] * 2)
    assert len(read(twice, {"resample": "10s"})[0]) == 716
    assert caplog.text.count("times may repeat") == 1
    with pytest.raises(SourceError, match="row 364: time has gone back"):
        read(twice, {"resample": "10s"}, live=False)


def test_a_stream_that_runs_backwards_takes_one_pass_a_batch(monkeypatch):
    passes, pairs = [], clocks.pairs
    monkeypatch.setattr(clocks, "pairs", lambda *parts: passes.append(1) or pairs(*parts))
    read(steady(range(0, -900_000, -900)), {"resample": "15m"})
    assert len(passes) <= 4


def meter(totals, step=10):
    return steady(step * np.arange(len(totals))).assign(a=np.array(totals, float))


@pytest.mark.parametrize(
    ("totals", "gaps"),
    [
        pytest.param([65_400, 65_450, 65_500, 14, 64, 114], [3], id="wrap"),
        pytest.param([9000, 9050, 9100, 20, 70, 120], [3], id="reboot"),
        pytest.param([9000, 9050, 9049.99, 9150, 9200, 9250], [2, 3], id="dip"),
        pytest.param([9000, 9050, 0, 9150, 9200, 9250], [2, 3], id="false 0"),
    ],
)
def test_a_fall_gives_no_false_rate(totals, gaps):
    rates = read(meter(totals), {"rate": "a"})[0].a
    np.testing.assert_array_equal(rates, [np.nan if n in (0, *gaps) else 5 for n in range(6)])
    assert read(meter(totals), {"rate": "a", "resample": "1h"})[0].a.tolist() == [5]


@pytest.mark.parametrize("order", [1, -1])
def test_rates_of_coarse_stamps_in_either_order(order):
    table = meter(5 * np.arange(80), 0.5).assign(time=lambda rows: rows.time // 1)[::order]
    options = {"rate": "a", "resample": "10s", "grace": "1h", "time_column": "time"}
    assert read(table, options, np.random.default_rng(0), live=False)[0].a.tolist() == [10] * 4
    assert {*read(table[::order], {"rate": "a"})[0].a.dropna()} == {10}


@pytest.mark.parametrize("seed", range(3))
def test_text_is_a_fault_from_a_tags_first_number_on(seed):
    values = ["off"] * 30 + ["1"] * 30 + ["1 l/s"]
    table = steady(range(61)).assign(tag="flow", value=values)
    assert len(read(table[:60], CASES["pivot"], np.random.default_rng(seed))[0]) == 30
    with pytest.raises(SourceError, match='"flow" has text among its numbers'):
        read(table, CASES["pivot"], np.random.default_rng(seed))


@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ms"), pl.Datetime("ns", "Asia/Tokyo")])
def test_times_of_any_type_are_read_even_if_absurd(dtype):
    seconds = pl.Series([START // 86_400 * 86_400, None])
    moments = pl.from_epoch(seconds).dt.replace_time_zone("UTC").cast(dtype)
    absurd = pl.Series([2**30 if dtype == pl.Date else 2**62]).cast(dtype)
    times, odd = to_times(pl.concat([moments, absurd]), ".", GapCodes())
    np.testing.assert_array_equal(times[:2], seconds)
    assert odd is None
    assert times[0] < times[2] < np.inf
