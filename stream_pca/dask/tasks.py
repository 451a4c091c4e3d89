"""What workers run to learn. No task changes its inputs, so Dask may run any of them again."""

from __future__ import annotations

import logging
import sys
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import combinations
from logging.handlers import BufferingHandler
from typing import Any

from dask.sizeof import sizeof

from stream_pca.dask.inputs import Opener, RowRange
from stream_pca.errors import StreamPCAError
from stream_pca.estimator import StreamingPCA
from stream_pca.history import History
from stream_pca.jobs.learning import Learning
from stream_pca.jobs.protocol import feed_all
from stream_pca.keyed.fleet import Model
from stream_pca.methods import EXACT_ROWS
from stream_pca.rows.features import Features
from stream_pca.service.iterable import IterableSource
from stream_pca_connectors.protocol import Source, SourceError
from stream_pca_connectors.selection import SAMPLE_ROWS, Selection
from stream_pca_connectors.tables.notation import conflict

PROCESS = uuid.uuid4().hex
"""Tells a task whether it runs in the process that asked for it."""


@dataclass
class Learned:
    """A model of some of the rows, and what their source had to say."""

    pca: Model
    history: History = field(default_factory=History)
    warnings: list[str] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    """The rows read from each part of a source."""

    def __post_init__(self) -> None:
        self.pca = self.pca.copy()  # without the buffer, which outweighs the summary

    def __sizeof__(self) -> int:
        """Dask places tasks, and spills results, by their size."""
        return int(sizeof(self.pca.__reduce__()))

    def counts(self) -> tuple[int, int, int]:
        """(rows learned, rows skipped, messages set aside)"""
        return self.pca.n_rows_seen_, self.pca.n_skipped_rows_, self.history.set_aside


def _to_send(pca: Model, n_parts: int) -> Model:
    """Wide rows are kept whole only if all the parts together may yet be few enough for that."""
    many = pca.n_rows_seen_ * n_parts > 4 * EXACT_ROWS
    return pca.sketched() if many and isinstance(pca, StreamingPCA) else pca


def learn_chunks(blank: Model, n_parts: int, ranges: Sequence[RowRange], *arrays: Any) -> Learned:
    """For each chunk of an array: its rows, their weights and their times."""
    pca = blank.fresh()
    for index, row_range in enumerate(ranges):
        rows, weights, times = arrays[3 * index : 3 * index + 3]
        with row_range.explained():
            pca.partial_fit(rows, sample_weight=weights, times=times)
    return Learned(_to_send(pca, n_parts))


def choose_columns(blank: Model, selection: Selection, asker: str, first: Any) -> Learned:
    """No rows, and the position of a reader whose columns the first partition has settled."""
    head = first.iloc[:SAMPLE_ROWS]
    with _warnings_kept(asker) as warnings, _as_partition(selection, 0, head) as source:
        source.read()
    return Learned(blank, History(source.position()), warnings)


def learn_partition(
    selection: Selection, index: int, n_parts: int, rows: Any, start: Learned
) -> Learned:
    job = Learning(start.pca.fresh())
    with _as_partition(selection, index, rows) as source:
        source.seek(start.history.positions[0])
        feed_all(job, source)
    return Learned(_to_send(job.pca, n_parts), warnings=start.warnings)


@contextmanager
def _as_partition(selection: Selection, index: int, rows: Any) -> Iterator[Source]:
    label = f"partition {index}"
    try:
        yield IterableSource(iter([rows]), selection, live=True, label=lambda _: label)
    except SourceError as error:  # no file or broker has failed
        raise StreamPCAError(str(error)) from None


def first_features(parts: Sequence[Opener], asker: str) -> Features | None:
    """Those of the first rows, if there are rows."""
    with _warnings_kept(asker):  # they come again when the part is learned
        for open_part in parts:
            with closing(open_part()) as source:
                while (batch := source.read()) is not None:
                    if len(batch):
                        return Features(batch.values.shape[1], batch.columns)
    return None


def learn_part(
    blank: Model,
    features: Features | None,
    open_part: Opener,
    most: int | None,
    n_parts: int,
    asker: str,
) -> Learned:
    """At `most` so many rows, so that a later pass leaves out what the part has gained."""
    job = Learning(blank.fresh(), features=features)
    with _warnings_kept(asker) as warnings, closing(open_part()) as source:
        size = feed_all(job, source, most)
        history = History().after(source)
    return Learned(_to_send(job.pca, n_parts), job.annotate(history), warnings, [size])


def merge(*parts: Learned) -> Learned:
    for one, other in combinations(parts, 2):
        if cause := conflict(one.history.notation, other.history.notation):
            raise SourceError(cause)
    pca: Any = parts[0].pca.fresh()
    for part in parts:
        pca.merge(part.pca)
    warnings = [*dict.fromkeys(text for part in parts for text in part.warnings)]
    history = History.of_parts([part.history for part in parts])
    return Learned(pca, history, warnings, [size for part in parts for size in part.sizes])


@contextmanager
def _warnings_kept(asker: str) -> Iterator[list[str]]:
    """Nobody reads a worker's log, so in another process warnings go back with the result.

    The list has those of this thread once the block is left.
    """
    handler, thread = BufferingHandler(capacity=sys.maxsize), threading.get_ident()
    handler.addFilter(lambda record: record.thread == thread and record.levelno >= logging.WARNING)
    names = ("stream_pca", "stream_pca_connectors") if asker != PROCESS else ()
    for name in names:
        logging.getLogger(name).addHandler(handler)
    texts: list[str] = []
    try:
        yield texts
    finally:
        for name in names:
            logging.getLogger(name).removeHandler(handler)
        texts += (record.getMessage() for record in handler.buffer)
