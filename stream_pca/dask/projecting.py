"""Lazy scores."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
from dask.delayed import delayed

from stream_pca.basis.basis import Basis
from stream_pca.dask.inputs import (
    Opener,
    RowRange,
    is_dask_array,
    is_dask_frame,
    refuse_reading,
    split,
    whole_rows,
)
from stream_pca.errors import StreamPCAError
from stream_pca.estimator import StreamingPCA
from stream_pca.jobs.protocol import feed_all
from stream_pca.jobs.scoring import Scoring, scoring_demand
from stream_pca.rows.arrays import work_dtype


def transform(data: Any, pca: StreamingPCA, **reading: Any) -> Any:
    """The scores of `data` under the model as it is now. Nothing is computed until asked.

    An array gives a Dask array. Anything else that `fit` takes gives a Dask data frame with the
    columns `pc1`, `pc2` and so on, and for a frame, its index.
    """
    basis = pca.basis
    # One entry in the graph, which each worker fetches once.
    shared = delayed(basis, traverse=False)
    if is_dask_array(data):
        refuse_reading(reading)
        return _of_array(data, basis, shared)
    import dask.dataframe as dd
    import pandas as pd
    from dask.dataframe.dispatch import make_meta

    if is_dask_frame(data):
        refuse_reading(reading)
        if (names := basis.feature_names) is not None:  # so that Dask reads no other column
            wanted = {*names, *(name.removesuffix("[0]") for name in names)}
            data = data[[label for label in data.columns if str(label) in wanted] or data.columns]
        dtype = np.float32 if all(each == np.float32 for each in data.dtypes) else np.float64
        index = make_meta(data).index  # type: ignore[no-untyped-call]
        meta = pd.DataFrame(index=index, columns=basis.score_names, dtype=dtype)
        return data.map_partitions(_project_partition, shared, dtype, meta=meta)
    parts = split(data, reading, scoring_demand(basis), pca)
    frames = [
        delayed(_project_part)(shared, delayed(part, traverse=False), not index)
        for index, part in enumerate(parts)
    ]
    meta = pd.DataFrame(columns=basis.score_names, dtype=float)
    return dd.from_delayed(frames or [delayed(meta)], meta, verify_meta=False)


def _of_array(array: Any, basis: Basis, shared: Any) -> Any:
    array, ranges = whole_rows(array)
    if array.shape[1] != len(basis.mean) and not np.isnan(array.shape[1]):
        raise StreamPCAError(
            f"the array has {array.shape[1]} columns, but the model has {len(basis.mean)} features"
        )
    meta = np.empty((0, 0), work_dtype(np.empty(0, array.dtype)))
    chunks = array.chunks[0], (len(basis.components),)
    return array.map_blocks(
        _project_chunk, shared, delayed(ranges, traverse=False), chunks=chunks, meta=meta
    )


def _project_chunk(
    rows: Any, basis: Basis, ranges: Sequence[RowRange], block_id: tuple[int, ...] = ()
) -> Any:
    with ranges[block_id[0]].explained():
        return basis.transform(rows)


def _project_partition(rows: Any, basis: Basis, dtype: Any, partition_info: Any = None) -> Any:
    with RowRange(f"partition {partition_info['number']}").explained():
        if not len(rows):  # without cells, a column of vectors cannot show its width
            return rows[[]].reindex(columns=basis.score_names).astype(dtype)
        return basis.transform(rows).astype(dtype)


def _project_part(basis: Basis, open_part: Opener, first: bool) -> Any:
    import pandas as pd

    scores = [np.empty((0, len(basis.components)))]
    with closing(open_part()) as source:
        feed_all(Scoring(basis, lambda _, some: scores.append(some), checks=first), source)
    return pd.DataFrame(np.concatenate(scores), columns=basis.score_names, copy=False)
