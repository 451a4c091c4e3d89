"""Saying which key and which time each shaped row is of."""

from __future__ import annotations

import csv
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from stream_pca_connectors.keys import Keys
from stream_pca_connectors.protocol import Batch
from stream_pca_connectors.selection import Selection
from stream_pca_connectors.shaping.options import MICROSECONDS
from stream_pca_connectors.shaping.reading import ReadingParser
from stream_pca_connectors.shaping.state import Rows


def labelled(batch: Batch, rows: Rows, reader: ReadingParser, wanted: Selection) -> Batch:
    """The batch of these rows with their times and keys, in each form that is `wanted`."""
    moments = rows.starts.astype(np.int64).view("datetime64[us]")
    by = Keys(np.array([*reader.keys], object), rows.keys) if wanted.by else None
    stamps = cache(lambda: np.datetime_as_string(moments).tolist())

    def locate(row: int) -> str:
        stamp = stamps()[row].removesuffix(".000000")
        return f"{stamp}Z" if by is None else f"{by.texts[by.codes[row]]} at {stamp}Z"

    batch = replace(batch, locate=locate, times=rows.starts / MICROSECONDS, by=by)
    if not wanted.carry:
        return batch
    carried = {reader.time_column or "time": pl.Series(moments).dt.replace_time_zone("UTC")}
    if by is not None:
        parts = [by.tolist()] if len(wanted.by) == 1 else zip(*csv.reader(by), strict=True)
        for name, part in zip(wanted.by, parts, strict=True):
            if name in wanted.verbatim:
                carried[name] = pl.Series(part, dtype=pl.String)
    return replace(batch, carried=pl.DataFrame(carried))
