"""Random feeds, and what pandas makes of them by the rules in docs/shaping.md."""

import numpy as np
import pandas as pd

START = 1_700_000_000


def feed(rng, *, devices=3, readings=600, jitter=0.0, aligned=False):
    """Long form. `flow` is fast, `level` is slow, and `total` is a counter that resets."""
    steps = rng.exponential(1.5, readings) + 2000 * (rng.random(readings) < 0.005)
    seconds = np.cumsum(steps) + jitter * rng.standard_t(2, readings).clip(-20, 20)
    table = pd.DataFrame(
        {
            "time": START + (seconds // 30 * 30 if aligned else seconds.round(3)),
            "pump": rng.choice([f"pump-{n}" for n in range(devices)], readings),
            "tag": rng.choice(
                ["flow", "heat", "total", "level"], readings, p=[0.4, 0.3, 0.25, 0.05]
            ),
            "value": rng.normal(size=readings).round(3),
        }
    )
    counted = table.tag == "total"
    table.loc[counted, "value"] = np.cumsum(rng.integers(0, 9, counted.sum())) % 200
    table.loc[rng.random(readings) < 0.03, "value"] = np.nan
    return table


def widened(table):
    """The same readings, each in its own column."""
    return table[["time", "pump"]].join(table.pivot(columns="tag", values="value"))


def lateness(starts, grace):
    runs = starts[starts != starts.shift()]
    clock = runs.rolling(2).min().cummax().reindex(starts.index).ffill()
    return starts < clock - grace


def increases(counter, times):
    """Of readings in the order given."""
    counter = counter.dropna()
    counter = counter[times[counter.index].diff() != 0]
    rises, seconds = counter.diff(), times[counter.index].diff()
    level = counter.shift().where((rises < 0) & (seconds > 0)).ffill()
    known = (rises >= 0) & (seconds > 0) & ~((counter.shift() < level) & (counter >= level))
    return rises.where(known), seconds.where(known)


def rows_of_one(wide, interval=None, rate=(), grace=0, stale=900):
    """(rows by time, late readings) of one device."""
    values = wide.drop(columns=["time", "pump"]).dropna(how="all")
    times = (wide.time[values.index] * 1000).round()
    starts = times // (interval * 1000) * interval if interval else times / 1000
    late = lateness(starts, grace)
    values, weights = values[~late], values[~late].notna().astype(float)
    for name in rate:
        ordered = values.assign(time=times).sort_values(["time", name])[name]
        values[name], weights[name] = increases(ordered, times / 1000)
    rows = (values.groupby(starts).sum() / weights.groupby(starts).sum()).dropna(how="all")
    if interval and stale:
        every = np.arange(rows.index[0], rows.index[-1] + 1, interval)
        rows = rows.reindex(every).ffill(limit=stale // interval).loc[rows.index]
    return rows, int(late.sum())
