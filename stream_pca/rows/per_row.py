"""The weight and the time that may come with each row."""

from __future__ import annotations

from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import RowError, StreamPCAError
from stream_pca.rows.arrays import FLOAT64, Floats, from_library, of_library, to_numpy
from stream_pca_connectors.times import (
    FINER_UNITS,
    bounded,
    compact_date,
    date_seconds,
    epoch_seconds,
)

MAX_WEIGHT = 1e15


def are_plain(counts: Any, times: Any, n_rows: int) -> bool:
    """A quick proof that each is None, or positive weights or seconds that need no reading."""
    for values, most in ((counts, MAX_WEIGHT), (times, FINER_UNITS)):
        if values is not None and not (
            type(values) is np.ndarray
            and values.dtype == FLOAT64
            and values.shape == (n_rows,)
            and np.vdot(values, values) < most * most
        ):
            return False
    return counts is None or bool(counts.min(initial=1) > 0)


def read_counts(sample_weight: Any, n_rows: int) -> Floats:
    given = _one_each(sample_weight, n_rows, "sample_weight")
    try:
        counts = given.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise StreamPCAError(f"sample_weight must be numbers: {error}") from None
    if not (counts.min() >= 0 and counts.max() <= MAX_WEIGHT):
        bad = np.flatnonzero(~((counts >= 0) & (counts <= MAX_WEIGHT))).tolist()
        raise RowError({i: f"weight {counts[i]:g} is not from 0 to {MAX_WEIGHT:g}" for i in bad})
    return counts


def read_times(times: Any, n_rows: int) -> Floats:
    """Seconds since the epoch. A date without a zone is in UTC."""
    if times is None:
        raise StreamPCAError(
            "a half_life or window in time needs each row's time: pass times= (--time-column), "
            "or give it as a number of rows"
        )
    given = _one_each(times, n_rows, "times")
    if given.dtype.kind in "Mm":
        elapsed = given - np.datetime64(0, "s") if given.dtype.kind == "M" else given
        seconds = bounded(elapsed / np.timedelta64(1, "s"))
    elif given.dtype.kind in "fiu":
        seconds = epoch_seconds(given)
    else:
        seconds = epoch_seconds([_seconds(time) for time in given])
    if not (sound := np.isfinite(seconds)).all():
        bad = np.flatnonzero(~sound).tolist()
        raise RowError({i: f'time "{given[i]}" is not a date or a number of seconds' for i in bad})
    return seconds


def refuse_compact_dates(seconds: Floats) -> None:
    """A stream's first times tell. Later on, a count of seconds may well pass such a number."""
    if written := compact_date(seconds):
        raise StreamPCAError(
            f"the times (--time-column, times=), such as {written}, may be dates or epoch numbers; "
            f"write them as ISO dates, such as {written[:4]}-{written[4:6]}-{written[6:8]}"
        )


def _seconds(time: Any) -> float | None:
    try:
        return date_seconds(time) if isinstance(time, str | date) else float(time)
    except (TypeError, ValueError):
        return None


def per_row(values: Any) -> NDArray[Any]:
    """Weights or times of any library, as an array."""
    if getattr(getattr(values, "dtype", None), "tz", None):  # pandas would box each one
        values = values.to_numpy("datetime64[us]")
    return to_numpy(from_library(values)) if of_library(values) else np.asarray(values)


def _one_each(values: Any, n_rows: int, name: str) -> NDArray[Any]:
    """An array of a value per row, from those or from one for all."""
    array = per_row(values)
    if array.ndim == 0:
        return np.full(n_rows, array)
    if array.shape != (n_rows,):
        raise StreamPCAError(f"{name} has shape {array.shape}, but there are {n_rows} rows")
    return array
