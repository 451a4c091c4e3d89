"""Rates, means over intervals, and carrying values forward, for all keys at once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stream_pca_connectors.shaping.clocks import Runs, pairs
from stream_pca_connectors.shaping.options import MICROSECONDS
from stream_pca_connectors.shaping.state import (
    Floats,
    Indices,
    Mask,
    Rows,
    Table,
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


def increases(latest: Table, cells: Cells, keys: Indices, times: Floats) -> tuple[Floats, Floats]:
    """Of counters since their readings before, and the seconds between. Both 0 where unknown.

    A counter that has fallen was reset, and has counted up from 0.
    """
    values, times = cells.values, times[cells.readings]
    slots = keys[cells.readings] * latest.cells.shape[1] + cells.columns
    found = last_known(latest.cells.reshape(-1, 1, 2), slots, values[:, None], times)
    before, then = (part[:, 0] for part in found)
    known = times > then
    increase = np.where(values < before, values, values - before)
    return np.where(known, increase, 0), np.where(known, times - then, 0) / MICROSECONDS


def gathered(
    held: Rows, runs: Runs, cells: Cells, weights: Floats, width: int
) -> tuple[Rows, Rows]:
    """The rows that are complete, in the order in which they became so, and those still open."""
    first_run = np.searchsorted(runs.keys, held.keys).clip(max=len(runs.keys) - 1)
    touched = runs.keys[first_run] == held.keys
    going, clocks = held[touched].widened(width), runs.floors.real
    names, row_of = np.unique(
        np.append(pairs(clocks[first_run[touched]], going.starts), pairs(clocks, runs.starts)),
        return_inverse=True,
    )
    # Adding each value in turn to the sum so far gives the same bits whatever the batches.
    places = row_of[len(going) :][runs.of_reading[cells.readings]] * width + cells.columns
    sums, totals = np.zeros((2, len(names), width))
    sums[row_of[: len(going)]], totals[row_of[: len(going)]] = going.sums, going.weights
    np.add.at(sums.reshape(-1), places, cells.values)
    np.add.at(totals.reshape(-1), places, weights)
    rows = Rows(runs.keys[np.searchsorted(clocks, names.real)], names.imag, sums, totals)

    closer = np.searchsorted(runs.floors, names, side="right")
    closed, filled = np.append(runs.keys, -1)[closer] == rows.keys, totals.any(axis=1)
    complete = np.flatnonzero(closed & filled)
    complete = complete[stable_order(runs.arrivals[closer[complete]])]
    return rows[complete], held[~touched] + rows[filled & ~closed]


def means(rows: Rows, latest: Table, freshness: float) -> Floats:
    """With each gap filled by the key's last value, if that is fresh enough."""
    with np.errstate(invalid="ignore"):
        values = rows.sums / rows.weights
    if not freshness:
        return values
    before, then = last_known(latest.cells, rows.keys, values, rows.starts)
    ages = rows.starts[:, None] - then
    return np.where(np.isnan(values) & (ages >= 0) & (ages <= freshness), before, values)
