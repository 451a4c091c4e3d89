"""Rates, means over intervals, and carrying values forward, for all keys at once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stream_pca_connectors.shaping.clocks import Pairs, Runs, pairs
from stream_pca_connectors.shaping.options import MICROSECONDS
from stream_pca_connectors.shaping.state import (
    Floats,
    Indices,
    Mask,
    Rows,
    Table,
    changes,
    last_known,
    stable_order,
)


@dataclass(frozen=True)
class Cells:
    """The values of some readings, without the gaps."""

    readings: Indices
    columns: Indices
    values: Floats

    def __getitem__(self, chosen: Mask) -> Cells:
        return self if chosen.all() else Cells(*(part[chosen] for part in vars(self).values()))


def row_numbers(counts: Table, keys: Indices) -> Floats:
    """Each row's place among all the rows of its key."""
    order, sizes = stable_order(keys), np.bincount(keys, minlength=len(counts.cells))
    numbers, before = np.empty(len(keys)), counts.cells[:, 0, 0]
    numbers[order] = np.arange(len(keys)) + (before + sizes - np.cumsum(sizes))[keys[order]]
    before += sizes
    return numbers


def increases(latest: Table, keys: Indices, cells: Cells, times: Floats) -> tuple[Floats, Floats]:
    """Of counters since their readings before, and the seconds between. Both 0 where unknown.

    That is across a fall, and across the step that regains the level before it, as after a false
    0. A reading that repeats a time is passed over, and one that goes back has negative seconds.
    `latest` has each counter's last value and the level before its last fall, with their times.
    """
    table = latest.cells.reshape(-1, 1, 4)
    slots, values = keys * latest.cells.shape[1] + cells.columns, cells.values[:, None]
    saved = table[slots]
    before, then = last_known(table[..., :2], slots, values, times)
    if not (new := times != then[:, 0]).all():
        table[slots] = saved
        slots, values, times = slots[new], values[new], times[new]
        before, then = last_known(table[..., :2], slots, values, times)
    spans = (times[:, None] - then) / MICROSECONDS
    fell = (values < before) & (spans > 0)
    level = table[slots, :, 2]
    if fell.any():
        level, _ = last_known(table[..., 2:], slots, np.where(fell, before, np.nan), times)
    known = (spans > 0) & ~fell & ~((before < level) & (level <= values))
    rises, seconds = np.zeros((2, len(new), 1))
    rises[new], seconds[new] = np.where(known, values - before, 0), spans * (known | (spans < 0))
    return rises[:, 0], np.nan_to_num(seconds[:, 0])


def with_rates(rows: Rows, latest: Table, readings: Cells, times: Floats) -> Rows:
    """Complete rows, given their counters' readings, which are numbered by their rows."""
    order = stable_order(slots := readings.readings * latest.cells.shape[1] + readings.columns)
    order = order[np.argsort(pairs(slots, times)[order], kind="stable")]
    # Of those with one time, the lowest came first.
    heads = np.flatnonzero(changes(slots[order], times[order]))
    values, order = np.minimum.reduceat(readings.values[order], heads), order[heads]
    cells = Cells(readings.readings[order], readings.columns[order], values)
    rises, seconds = increases(latest, rows.keys[cells.readings], cells, times[order])
    places = cells.readings, cells.columns
    for totals, parts in ((rows.sums, rises), (rows.weights, seconds.clip(0))):
        totals[places] = 0
        np.add.at(totals, places, parts)
    return rows[np.flatnonzero(rows.weights.any(axis=1))]


def gathered(held: Rows, runs: Runs, cells: Cells, width: int) -> tuple[Rows, Pairs, Rows]:
    """The complete rows in the order of becoming so, their clocks and starts, and the open rows."""
    earlier, clocks = runs.clocks_of(held.keys), runs.watermarks.real
    going = held[touched := earlier >= 0].widened(width)
    both = np.append(pairs(earlier[touched], going.starts), pairs(clocks, runs.starts))
    # Asking for the first places makes the sort a stable one, which is quick on sorted parts.
    names, firsts, row_of = np.unique(both, return_index=True, return_inverse=True)
    # Adding each value in turn to the sum so far gives the same bits whatever the batches.
    places = (row_of[len(going) :] * width).take(runs.of_reading.take(cells.readings))
    places += cells.columns
    sums, totals = np.zeros((2, len(names), width))
    sums[row_of[: len(going)]], totals[row_of[: len(going)]] = going.sums, going.weights
    np.add.at(sums.reshape(-1), places, cells.values)
    np.add.at(totals.reshape(-1), places, 1.0)
    rows = Rows(np.append(going.keys, runs.keys)[firsts], names.imag, sums, totals)

    closer = np.searchsorted(runs.watermarks, names, side="right")
    closed, filled = np.append(runs.keys, -1)[closer] == rows.keys, totals @ np.ones(width) > 0
    complete = np.flatnonzero(closed & filled)
    complete = complete[stable_order(runs.arrivals[closer[complete]])]
    return rows[complete], names[complete], held[~touched] + rows[filled & ~closed]


def means(rows: Rows, latest: Table, freshness: float) -> Floats:
    """With each gap filled by the key's last value, if that is fresh enough."""
    with np.errstate(invalid="ignore"):
        values = rows.sums / rows.weights
    if not freshness:
        return values
    before, then = last_known(latest.cells, rows.keys, values, rows.starts)
    ages = rows.starts[:, None] - then
    return np.where(np.isnan(values) & (ages >= 0) & (ages <= freshness), before, values)
