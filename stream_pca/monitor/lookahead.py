"""The scores of many monitors' next few rows at once, for as long as nothing happens.

The monitors stay as they are. Each is given its rows later, many in one call, and comes to the same
scores, since no result depends on the batches. Any row that could raise an alarm is left to it.
"""

from __future__ import annotations

import numpy as np

from stream_pca.monitor.baseline import Baseline
from stream_pca.monitor.distance import Flags
from stream_pca.monitor.levels import BLOCK, GAIN
from stream_pca.monitor.smoothing import first_cap, reach_of, smoothed
from stream_pca.rows.arrays import Floats, Indices, State


def blank_lookahead(width: int, smoothing: float) -> State:
    """One that has no rows left. Its arrays have the shapes of any other."""
    vectors = "level", "sum", "bar", "last", "repeats", "patience", "mean", "leeway"
    return dict.fromkeys(vectors, np.zeros(width)) | {
        **{"rows_left": 0, "limit": 0.0, "cap": 0.0, "gain": 0.0, "in_block": 0},
        **{"whitener": np.zeros((width, width)), "means": np.zeros((3, width))},
        "remembered": np.zeros(reach_of(smoothing)),
    }


def lookahead_of(baseline: Baseline) -> State | None:
    """None where rows are judged in a less usual way, as they are within an episode."""
    scorer, warm_up, model = baseline.scorer, baseline.warm_up, baseline.model
    reach, distance = reach_of(baseline.options.smoothing), scorer.distance if scorer else model
    if model is None or model.has_slow or distance is None or distance.whitener is None:
        return None
    own: State = {"whitener": distance.whitener, "rows_left": baseline.rows_left - 1}
    if warm_up:
        remembered = warm_up.remembered
        own |= dict.fromkeys(("limit", "bar", "patience", "leeway"), np.inf)
        own |= {"level": model.mean, "gain": 0, "cap": first_cap(model.freedom)}
    elif scorer and not scorer.frozen and scorer.held_for is None:
        levels, habits, limit = scorer.levels, scorer.habits, scorer.limit
        remembered = scorer.remembered
        own |= {"limit": limit.value, "cap": limit.cap(scorer.smoothing)}
        own |= {"level": levels.level, "gain": GAIN, "means": levels.means}
        own |= {"in_block": len(levels.rest), "sum": levels.rest.sum(axis=0), "bar": levels.bar}
        own |= {"last": habits.last, "repeats": habits.runs[0], "patience": habits.patience[0]}
        own |= {"mean": distance.mean, "leeway": distance.constant_leeway}
    else:
        return None
    fits = len(remembered) >= reach and distance.whitener.shape[0] == distance.whitener.shape[1]
    return own | {"remembered": remembered[:reach]} if fits else None


def score_ahead(own: State, rows: Floats, sizes: Indices, smoothing: float) -> tuple[Floats, Flags]:
    """(the scores, whether all of each monitor's rows are quiet). `own` moves on with them.

    `own` has stacked lookaheads, and `rows` is (rounds, monitors, features). `sizes` say how many
    rounds each takes part in, the most first.
    """
    reach, n_monitors = own["remembered"].shape[1], len(sizes)
    series, odd = np.zeros((n_monitors, reach + len(rows))), np.zeros(rows.shape[1:], bool)
    series[:, :reach] = own["remembered"]
    with np.errstate(all="ignore"):
        for turn, n in enumerate(np.searchsorted(-sizes, -np.arange(len(rows))).tolist()):
            row, level, repeats = rows[turn, :n], own["level"][:n], own["repeats"][:n]
            white = ((row - level)[:, None] @ own["whitener"][:n])[:, 0]
            series[:n, reach + turn] = np.vecdot(white, white)
            repeats[:] = (repeats + 1) * (row == own["last"][:n])
            odd[:n] |= repeats >= own["patience"][:n]
            odd[:n] |= abs(row - own["mean"][:n]) > own["leeway"][:n]
            own["last"][:n] = row
            own["sum"][:n] += row
            own["in_block"][:n] += 1
            if len(ended := np.flatnonzero(own["in_block"][:n] == BLOCK)):
                odd[ended] |= _end_block(own, ended)
        quiet = (series[:, reach:] <= own["cap"][:, None]).all(axis=1)
        quiet &= ~(odd | (_shifts(own, slice(None)) ** 2 > own["bar"])).any(axis=1)
    series[~quiet] = 0  # or a NaN would spread
    scores = smoothed(series.ravel(), np.ones(1), smoothing, np.inf)[0].reshape(series.shape)
    scores = scores[:, reach:] * (np.arange(len(rows)) < sizes[:, None])
    own["remembered"] = np.take_along_axis(series, sizes[:, None] + np.arange(reach), axis=1)
    own["rows_left"] -= sizes
    return scores, quiet & (scores.max(axis=1) < own["limit"] * (1 - 1e-9))


def _shifts(own: State, which: Indices | slice) -> Floats:
    return np.asarray(own["means"][which].sum(axis=1) / 3 - own["level"][which])


def _end_block(own: State, ended: Indices) -> Flags:
    """One step of `Levels.follow`. Returns where the block had a shift beyond the bar."""
    shifts, means = _shifts(own, ended), own["sum"][ended, None] / BLOCK
    own["level"][ended] += own["gain"][ended, None] * shifts
    own["means"][ended] = np.concatenate([own["means"][ended, 1:], means], axis=1)
    own["sum"][ended] = own["in_block"][ended] = 0
    return np.asarray(shifts**2 > own["bar"][ended])
