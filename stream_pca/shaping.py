"""Pivot, resample and rate from Python."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any

import polars as pl

from stream_pca.jobs.projecting import with_carried
from stream_pca.service.iterable import IterableSource
from stream_pca_connectors import opening
from stream_pca_connectors.selection import Demand


def shape(batches: Iterable[Any], **options: Any) -> Generator[Any, None, None]:
    """Turn batches of readings into frames of rows, as `--pivot`, `--resample` and `--rate` do.

    `batches` is a frame, or an iterable of frames or dicts. The options are those of `subscribe`:
    `pivot`, `resample`, `rate`, `by`, `time_column`, `columns`... Each frame has the time, the
    key and the values. It is of pandas if the first batch is, and otherwise of polars.

    >>> readings = pl.DataFrame({"time": [0, 4, 5, 12], "tag": list("abaa"), "value": [1, 7, 2, 3]})
    >>> rows = pl.concat(shape(readings, pivot="tag:value", resample="10s"))
    >>> rows.select("a", "b").rows()
    [(1.5, 7.0), (3.0, 7.0)]
    """
    items = iter([batches] if hasattr(batches, "shape") else batches)
    first = next(items, None)
    wanted = opening.selection(options, Demand(carry=True, advise=False))
    records = partial(IterableSource, chain([first], items))
    with closing(opening.shaped(records, wanted, options)) as source:
        for batch in filter(None, iter(source.read, None)):
            values = pl.DataFrame(batch.values, batch.columns, orient="row")
            rows = with_carried(batch.carried, values)
            yield rows.to_pandas() if hasattr(first, "iloc") else rows
