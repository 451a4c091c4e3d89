"""The weight and the time that may come with each row."""

from __future__ import annotations

from datetime import UTC, date, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import RowError, StreamPCAError
from stream_pca.rows.arrays import FLOAT64, Floats, from_library, of_library, to_numpy

MAX_WEIGHT = 1e15
_FINER_UNITS = 1.1e12


def are_plain(counts: Any, times: Any, n_rows: int) -> bool:
    """A quick proof that each is None, or positive weights or seconds that need no reading."""
    for values, most in ((counts, MAX_WEIGHT), (times, _FINER_UNITS)):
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
    if getattr(getattr(times, "dtype", None), "tz", None):  # pandas would box each one
        times = times.to_numpy("datetime64[us]")
    given = _one_each(times, n_rows, "times")
    seconds: Floats
    if given.dtype.kind == "M":
        seconds = (given - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    elif given.dtype.kind == "m":
        seconds = given / np.timedelta64(1, "s")
    elif given.dtype.kind in "fiu":
        seconds = _from_epoch(given.astype(float, copy=False))
    else:
        seconds = _from_epoch(np.array([_seconds(time) for time in given]))
    if not (sound := np.isfinite(seconds)).all():
        bad = np.flatnonzero(~sound).tolist()
        raise RowError({i: f'time "{given[i]}" is not a date or a number of seconds' for i in bad})
    return seconds


def _from_epoch(numbers: Floats) -> Floats:
    """Numbers are seconds, unless they are a date from 2005 to 2096 in a finer unit."""
    if numbers.max() < _FINER_UNITS:
        return numbers
    for unit in (1e3, 1e6, 1e9):
        numbers = np.where(
            (numbers >= 1.1e9 * unit) & (numbers < 4e9 * unit), numbers / unit, numbers
        )
    return numbers


def _seconds(time: Any) -> float:
    try:
        if isinstance(time, str | date):
            moment = time if isinstance(time, datetime) else datetime.fromisoformat(str(time))
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        return float(time)
    except (TypeError, ValueError):
        return np.nan


def _one_each(values: Any, n_rows: int, name: str) -> NDArray[Any]:
    """An array of a value per row, from those or from one for all."""
    array = to_numpy(from_library(values)) if of_library(values) else np.asarray(values)
    if array.ndim == 0:
        return np.full(n_rows, array)
    if array.shape != (n_rows,):
        raise StreamPCAError(f"{name} has shape {array.shape}, but there are {n_rows} rows")
    return array
