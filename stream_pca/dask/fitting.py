"""The graph of a pass: a task learns each part, and a tree merges their models."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest
from typing import Any, TypeVar
from uuid import uuid4

from dask.delayed import Delayed, delayed

from stream_pca.dask import tasks
from stream_pca.dask.inputs import (
    Opener,
    is_dask_array,
    is_dask_frame,
    refuse_reading,
    split,
    whole_rows,
)
from stream_pca.errors import OptionError, StreamPCAError
from stream_pca.estimator import StreamingPCA, origin_of
from stream_pca.jobs.learning import Learning
from stream_pca.keyed.fleet import Keyed, Model
from stream_pca.options import Options
from stream_pca.service.iterable import paths_of
from stream_pca.service.passes import reads_again
from stream_pca_connectors.opening import selection
from stream_pca_connectors.options import options_of
from stream_pca_connectors.selection import Kind, Selection

log = logging.getLogger(__name__)

FAN_IN = 8
"""Models that one task merges."""
_TASK_CELLS = 1 << 19
"""Fewer values than this take less time to learn than a task takes to schedule."""
M = TypeVar("M", StreamingPCA, Keyed)
Plan = Callable[[Model, Sequence[int] | None], list[Delayed]]
"""The leaves of a pass, from an empty model and the `Learned.sizes` of the first pass, if any."""


def fit(data: Any, pca: Any = None, *, scheduler: Any = None, **keywords: Any) -> Any:
    """Make `pca` the model of `data` alone, and return it.

    It is as `partial_fit`, but reads wide rows until the result has converged.
    """
    pca = StreamingPCA() if pca is None else pca
    plan = _plan(data, pca.fresh(), scheduler, **keywords)
    first = received(computed(plan(pca.fresh(), None), scheduler))
    return pca.replace_with(_noted(converged(first, plan, paths_of(data), scheduler), first))


def partial_fit(
    data: Any,
    pca: M,
    *,
    sample_weight: Any = None,
    times: Any = None,
    scheduler: Any = None,
    **reading: Any,
) -> M:
    """Add the rows of `data` to `pca`, in one pass, and return it.

    Args:
        data: A Dask array or data frame; one or several paths, globs or URLs; or an open source.
        pca: The model, which is left as it was if the pass fails.
        sample_weight: For an array, a value for each row. For a frame, a column's name or a
            Dask series. Likewise `times`.
        scheduler: A `distributed.Client`, or a scheduler's name. By default, Dask's current one.
        reading: Except for an array, the options of the source, such as `columns` or `na`.
    """
    plan = _plan(data, pca, scheduler, sample_weight, times, **reading)
    learned = received(computed(plan(pca.fresh(), None), scheduler))
    return pca.merge(_noted(learned.pca, learned))


def _noted(pca: Any, learned: tasks.Learned) -> Any:
    """The model, which now knows how its source wrote its values."""
    if isinstance(pca, StreamingPCA):
        pca.origin = origin_of(vars(learned.history))
    return pca


def _plan(
    data: Any,
    pca: Model,
    scheduler: Any,
    sample_weight: Any = None,
    times: Any = None,
    **reading: Any,
) -> Plan:
    options, demand = pca.options, Learning(pca).demand()
    refuse_unmergeable(options)
    if isinstance(pca, Keyed) and pca.limits.retire_after is not None:
        raise OptionError("retire_after cannot be shared among workers, whose rows have no order")
    if reading.get("by") and not isinstance(pca, Keyed):
        raise OptionError("by= needs a model for each key; pass Keyed(pca)")
    if is_dask_array(data) or is_dask_frame(data):
        if options.timed and times is None and "time_column" not in reading:
            raise OptionError("a half_life or window in time needs each row's time; pass times=")
        if is_dask_array(data):
            refuse_reading(reading)
            return lambda blank, _: _array_leaves(data, blank, sample_weight, times)
        refuse_reading({name: reading[name] for name in reading.keys() - options_of(Selection)})
        choice = _without_empty_columns(selection(reading, demand), data, scheduler)
        return lambda blank, _: _frame_leaves(data, blank, choice, sample_weight, times)
    if sample_weight is not None or times is not None:
        raise OptionError("a source takes its weights and times from weight_column and time_column")
    return source_plan(split(data, reading, demand, pca), options, scheduler)


def converged(first: tasks.Learned, plan: Plan, paths: Sequence[str] | None, scheduler: Any) -> Any:
    """The model of a first pass, after any more that it needs. `paths` name the data, if any do."""
    pca: Any = first.pca
    if reads_again(pca, paths or ()):
        pca.converge(lambda blank: computed(plan(blank, first.sizes), scheduler).pca)
    return pca


def computed(leaves: Sequence[Delayed], scheduler: Any) -> tasks.Learned:
    root: Any = merged(leaves)
    learned: tasks.Learned = root.compute(scheduler=scheduler)
    return learned


def refuse_unmergeable(options: Options, n_features: int = 0) -> None:
    if options.order_matters:
        raise OptionError(
            "a half_life or window in rows cannot be shared among workers, whose rows have no "
            "common order; give it in time, or learn on one machine"
        )
    options.require(options.method_for(n_features), "merge")


def merged(leaves: Sequence[Delayed]) -> Delayed:
    """The root of a tree of merges. Neighbours merge, so the result has no race in it."""
    while len(leaves) > 1:
        groups = (leaves[start : start + FAN_IN] for start in range(0, len(leaves), FAN_IN))
        leaves = [_task("merge", tasks.merge, *group) for group in groups]
    return leaves[0]


def received(learned: tasks.Learned) -> tasks.Learned:
    """Pass on the workers' warnings."""
    for text in learned.warnings:
        log.warning("%s", text)
    return learned


def source_plan(parts: Sequence[Opener], options: Options, scheduler: Any) -> Plan:
    look: Any = _task("columns", partial(tasks.first_features, parts, tasks.PROCESS))
    features = look.compute(scheduler=scheduler)
    refuse_unmergeable(options, features.width if features else 0)

    def leaves(blank: Model, sizes: Sequence[int] | None) -> list[Delayed]:
        work = [
            partial(tasks.learn_part, blank, features, part, most, len(parts), tasks.PROCESS)
            for part, most in zip_longest(parts, sizes or ())
        ]
        return [_task("learn", each) for each in work or [partial(tasks.Learned, blank)]]

    return leaves


def _task(name: str, function: Callable[..., Any], *arguments: Any) -> Delayed:
    """Whatever is not a result of Dask goes inside `function`, where Dask does not search it.

    Results must not be nested in tuples: for each of those, Dask would walk the whole graph.
    """
    task: Delayed = delayed(function, name=f"pca-{name}", pure=False)(
        *arguments, dask_key_name=f"pca-{name}-{uuid4().hex}"
    )
    return task


def _array_leaves(array: Any, blank: Model, weights: Any, times: Any) -> list[Delayed]:
    array, ranges = whole_rows(array)
    width = 0 if math.isnan(array.shape[1]) else array.shape[1]
    refuse_unmergeable(blank.options, width)
    per_row = _by_chunk(array, weights, "sample_weight"), _by_chunk(array, times, "times")
    chunks = list(zip(array.to_delayed().ravel(), *per_row, strict=True))
    # A summary is as large as `width` rows, and costs as much to merge as several times that.
    least = max(4 * min(width, 1024), _TASK_CELLS // (width or 1))
    runs = [*_runs(array.chunks[0], least)]
    learn = partial(tasks.learn_chunks, blank, len(runs))
    return [_task("learn", partial(learn, ranges[run]), *chain(*chunks[run])) for run in runs]


def _runs(sizes: Sequence[float], least: int) -> Iterator[slice]:
    """Runs of neighbouring chunks with at least so many rows. An unknown size counts as enough."""
    start, rows = 0, 0.0
    for stop, size in enumerate(sizes, 1):
        rows += size
        if not rows < least or stop == len(sizes):
            yield slice(start, stop)
            start, rows = stop, 0


def _by_chunk(array: Any, values: Any, name: str) -> list[Any]:
    """The values that go with each chunk of rows."""
    if values is None:
        return [None] * array.numblocks[0]
    import dask.array as da

    values, sizes = da.asarray(values), array.chunks[0]  # type: ignore[no-untyped-call]
    if values.ndim == 1 and math.isnan(array.shape[0]):
        if values.numblocks != array.numblocks[:1] or not math.isnan(values.shape[0]):
            raise StreamPCAError(f"{name} needs the array's length; call compute_chunk_sizes()")
        return list(values.to_delayed())
    if values.shape != array.shape[:1]:
        raise StreamPCAError(f"{name} has shape {values.shape}, but there are {len(array)} rows")
    return list(values.rechunk((sizes,), method="tasks").to_delayed())


def _without_empty_columns(choice: Selection, frame: Any, scheduler: Any) -> Selection:
    """Only a column that has no value in the first partition is looked for in the others."""
    pick = choice.pick(dict.fromkeys(map(str, frame.columns), Kind.EMPTY), complete=False)
    labels = [
        label for label in frame.select_dtypes("floating").columns if str(label) in pick.empty
    ]
    for rows in (frame.partitions[0], frame):
        if labels:
            counts = rows[labels].count().compute(scheduler=scheduler)
            labels = [label for label in labels if not counts[label]]
    return replace(choice, declined={str(label): pick.left_out[str(label)] for label in labels})


def _frame_leaves(
    frame: Any, blank: Model, choice: Selection, weights: Any, times: Any
) -> list[Delayed]:
    refuse_unmergeable(blank.options, len(frame.columns))
    for name, role, values in (
        ("sample_weight", "weight_column", weights),
        ("times", "time_column", times),
    ):
        if hasattr(values, "npartitions"):  # as a column, Dask lines it up with the rows
            frame, values = frame.assign(**{f"<{name}>": values}), f"<{name}>"
        if values is not None:
            if not (isinstance(values, str) and values in frame.columns):
                raise OptionError(f"{name} must be a Dask series, or name a column of the frame")
            choice = replace(choice, **{role: values})  # type: ignore[arg-type]
    partitions = frame.to_delayed()
    start = _task(
        "columns", partial(tasks.choose_columns, blank, choice, tasks.PROCESS), partitions[0]
    )
    return [
        _task("learn", partial(tasks.learn_partition, choice, index, len(partitions)), rows, start)
        for index, rows in enumerate(partitions)
    ]
