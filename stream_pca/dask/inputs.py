"""Telling apart the three kinds of data, and saying which part of one an error is in."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

from stream_pca.errors import OptionError, RowError, StreamPCAError
from stream_pca.service.iterable import paths_of
from stream_pca_connectors.opening import open_source
from stream_pca_connectors.protocol import Source
from stream_pca_connectors.selection import Demand

Opener = Callable[[], Source]


class RowRange(NamedTuple):
    """Where a chunk of an array, or a partition of a frame, lies."""

    label: str
    first_row: float = math.nan
    """Its first row's index in the whole, where Dask knows the sizes of the chunks."""

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            if math.isnan(self.first_row):
                raise StreamPCAError(f"{self.label}, {error}") from None
            start = int(self.first_row)
            raise RowError({start + row: why for row, why in error.faults.items()}) from None


def is_dask_array(data: Any) -> bool:
    module = sys.modules.get("dask.array")  # whoever holds one has imported it
    return module is not None and isinstance(data, module.Array)


def is_dask_frame(data: Any) -> bool:
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(data, module.DataFrame)


def whole_rows(array: Any) -> tuple[Any, list[RowRange]]:
    """The array with each chunk as wide as the whole, and where each chunk lies."""
    if array.ndim != 2:
        raise StreamPCAError(f"expected rows by features, got a Dask array of shape {array.shape}")
    if array.numblocks[1] > 1:
        if math.isnan(array.shape[1]):
            raise StreamPCAError("the array's width is unknown; call compute_chunk_sizes() on it")
        array = array.rechunk({1: -1}, method="tasks")
    starts = accumulate(array.chunks[0][:-1], initial=0)
    return array, [RowRange(f"chunk {index}", start) for index, start in enumerate(starts)]


def refuse_reading(reading: Mapping[str, Any]) -> None:
    if reading:
        raise OptionError(
            f"{min(reading)} is for paths, URLs and frames, and does not go with this data"
        )


def split(data: Any, reading: Mapping[str, Any], demand: Demand, pca: Any) -> Sequence[Opener]:
    """The parts of a source, or of what one or several paths and URLs name, read as for `pca`."""
    demand = replace(demand, notation=getattr(pca, "origin", {}).get("notation", {}))
    if (specs := paths_of(data)) is not None:
        if not specs:
            raise StreamPCAError("the list of paths is empty")
        with closing(open_source(specs, demand, **reading)) as source:
            return source.split()
    if not (hasattr(data, "split") and hasattr(data, "position")):
        raise StreamPCAError(
            f"expected a Dask array or data frame, paths, URLs or a source, got "
            f"{type(data).__name__}; rows that are in memory go to the model itself"
        )
    refuse_reading(reading)
    parts: Sequence[Opener] = data.split()
    return parts
