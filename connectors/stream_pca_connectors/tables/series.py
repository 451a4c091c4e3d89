"""Whole polars columns of text as numbers and times, by the rules of `cells`."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_pca_connectors.cells import GROUPING, MISSING, TEXT, GapCodes, number_pattern
from stream_pca_connectors.keys import key_text, looked_up
from stream_pca_connectors.times import bounded, epoch_seconds, to_seconds

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(?:\.\d+)?(Z|[-+]\d\d:?\d\d)?")
_WORTH_ARROW = 20_000
_INTEGER = r"^-?(0|[1-9][0-9]*)$"
_DECIMAL = r"^-?(0|[1-9][0-9]{0,14})?(\.[0-9]+)?([eE][-+]?[0-9]+)?$"


def to_numbers(
    cells: pl.Series, decimal: str, gaps: GapCodes, spellings: set[str] | None = None
) -> tuple[NDArray[np.float64], int | None]:
    """The numbers, and the index of a cell that is none. Gaps' `spellings` are noted."""
    if _is_common(cells, r"^\s|\s$"):
        cells = cells.str.strip_chars()
    group = "," if decimal == "." else "."
    if marks := [mark for mark in group + GROUPING if _is_common(cells, f"[0-9][{mark}][0-9]")]:
        plain = cells.zip_with(cells.str.contains(f"^{number_pattern(decimal)}$"), pl.Series([""]))
        for mark in marks:
            plain = plain.str.replace_all(mark, "", literal=True)
    else:
        plain = cells
    if decimal == ",":  # a point that is left must fail here, since it groups digits
        plain = plain.str.replace_many([",", "."], [".", "!"])
    numbers = plain.cast(pl.Float64, strict=False)
    odd = (numbers.is_null() & cells.is_not_null()).arg_true()
    if odd.is_empty():
        return numbers.to_numpy(), None
    values, places, rest = numbers.to_numpy(writable=True), odd.to_numpy(), cells.gather(odd)
    meanings = {cell: gaps.number(cell, decimal) for cell in rest.unique().to_list()}
    found = rest.replace_strict(meanings, return_dtype=pl.Float64)
    if found.has_nulls():
        return values, int(places[found.is_null().arg_true()[0]])
    values[places] = found.to_numpy()
    if spellings is not None and len(spellings) < 16:
        spellings.update(
            [cell for cell, value in meanings.items() if value != value and value is not TEXT][:16]
        )
    return values, None


def booleans_as_digits(cells: pl.Series) -> pl.Series:
    """Text with 1 for true and 0 for false, as `to_boolean` reads them."""
    return cells.str.strip_chars().str.to_lowercase().replace({"true": "1", "false": "0"})


def _is_common(cells: pl.Series, pattern: str) -> bool:
    """Whether enough cells have a form to repay treating them all at once, going by a sample."""
    some = cells.gather_every(len(cells) // 499 + 1)
    return 200 * int(some.str.contains(pattern).sum()) > len(some)


def to_times(
    cells: pl.Series, decimal: str, gaps: GapCodes
) -> tuple[NDArray[np.float64], int | None]:
    """Seconds since the epoch, and the index of a cell that is no time."""
    if cells.dtype == pl.Duration:
        return cells.dt.total_microseconds().to_numpy() / 1e6, None
    if cells.dtype == pl.Date:
        return bounded(cells.to_physical().to_numpy() * 86_400.0), None
    if isinstance(cells.dtype, pl.Datetime):
        unit, ticks = cells.dtype.time_unit, cells.to_physical()
        ticks = ticks // 1000 if unit == "ns" else ticks  # as text is read
        return bounded(ticks.to_numpy() / (1e3 if unit == "ms" else 1e6)), None
    if cells.dtype.is_numeric():
        return epoch_seconds(cells.cast(pl.Float64).to_numpy()), None
    cells = cells.cast(pl.String)
    if gaps.words:
        cells = _without(gaps.words, cells)
    if iso := _ISO.fullmatch(str(cells.first(ignore_nulls=True))):
        form = f"%Y-%m-%d{iso[1]}%H:%M:%S%.f{'%#z' if iso[2] else ''}"
        typed = _dates(cells, form, zoned=bool(iso[2]))
    else:
        typed = (cells if decimal == "." else cells.clear(len(cells))).cast(float, strict=False)
    times, _ = to_times(typed, decimal, gaps)
    if not (unread := np.isnan(times)).any():
        return times, None
    odd = np.flatnonzero(unread & cells.is_not_null().to_numpy())
    found = [to_seconds(cell, decimal) for cell in cells.gather(odd).to_list()]
    if None in found:
        return times, int(odd[found.index(None)])
    times = times.copy()
    times[odd] = found
    return times, None


def _dates(cells: pl.Series, form: str, *, zoned: bool) -> pl.Series:
    """Arrow is ten times faster, but takes time to load and refuses all for one odd cell."""
    if len(cells) >= _WORTH_ARROW:
        import pyarrow as pa

        with suppress(pa.ArrowInvalid):
            return pl.Series(cells.to_arrow().cast(pa.timestamp("us", "UTC" if zoned else None)))
    return cells.str.to_datetime(form, time_unit="us", strict=False, cache=False)


def _without(words: Collection[str], cells: pl.Series) -> pl.Series:
    """With nulls for these lower-case words, however they are written."""
    return cells.set(cells.str.strip_chars().str.to_lowercase().is_in(words).fill_null(False), None)


def retyped(text: pl.Series) -> pl.Series:
    """A column of numbers as numbers, unless that would change them, as it would 007."""
    cells = text.rename("cells").str.strip_chars()  # polars would take ^a$ for a pattern
    cells = _without(MISSING, cells)
    for pattern, dtype in ((_INTEGER, pl.Int64), (_DECIMAL, pl.Float64)):
        if cells.str.contains(pattern).all():
            numbers = cells.cast(dtype, strict=False)
            return numbers.rename(text.name) if numbers.null_count() == cells.null_count() else text
    return text


def frame_of(columns: Mapping[str, Any], verbatim: Collection[str]) -> pl.DataFrame:
    """Arrays as a frame, in which the `verbatim` ones are text."""
    series = {name: pl.Series(cells) for name, cells in columns.items()}
    return pl.DataFrame(series | {name: as_text(series[name]) for name in {*verbatim} & {*series}})


def factorized(cells: pl.Series) -> tuple[list[Any], NDArray[Any]]:
    """(the distinct cells in the order of their coming, each cell's place among those)"""
    if len(cells) < _WORTH_ARROW:
        every = cells.to_list()
        places = {cell: place for place, cell in enumerate(dict.fromkeys(every))}
        return [*places], looked_up(places, every)
    whole = cells.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
    encoded = whole.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def as_text(cells: pl.Series) -> pl.Series:
    """Cells of any type as Python writes them. NaN is null, and bytes are as in a key."""
    dtype = cells.dtype
    if dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Null) or dtype.is_integer():
        return cells.cast(pl.String)
    if dtype.is_float():
        distinct, places = np.unique(cells.to_numpy(), return_inverse=True)
        texts = [str(value) if value == value else None for value in distinct]
        return pl.Series(cells.name, texts, pl.String).gather(places)
    return pl.Series(cells.name, [*map(key_text, cells.to_list())], pl.String)


def row_texts(rows: pl.DataFrame) -> pl.Series:
    """Each row's cells, whatever types and further columns the other rows gave their frame."""
    texts = pl.DataFrame([each if each.dtype.is_numeric() else as_text(each) for each in rows])
    cells = [pl.nth(place) for place in np.argsort(rows.columns).tolist()]
    cells = [pl.coalesce(c.cast(float, strict=False).cast(str), c.cast(str)) for c in cells]
    if not cells:
        return pl.Series(dtype=pl.String)
    return texts.select(pl.concat_str(cells, separator="\0", ignore_nulls=True)).to_series()
