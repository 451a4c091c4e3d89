"""What workers run to learn. No task changes its inputs, so Dask may run any of them again."""

from __future__ import annotations

import logging
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from dask.sizeof import sizeof

from stream_pca.dask.inputs import Opener, Place
from stream_pca.estimator import StreamingPCA
from stream_pca.rows.tables import Names
from stream_pca.service.job import Job
from stream_pca_connectors.protocol import Position

PROCESS = uuid.uuid4().hex
"""Tells a task whether it runs in the process that asked for it."""


@dataclass
class Learned:
    """A model of some of the rows, and what their source had to say."""

    pca: StreamingPCA
    positions: list[Position] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    set_aside: int = 0
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.pca = self.pca.copy()  # without the buffer, which outweighs the summary

    def __sizeof__(self) -> int:
        """Dask places tasks, and spills results, by their size."""
        pca = self.pca
        if pca.n_rows_seen_ and pca.method_ == "covariance" and pca.options.window is None:
            return 8 * pca.n_features_in_**2  # known without the copy that taking its state makes
        return int(sizeof(pca.__getstate__()))

    def counts(self) -> tuple[int, int, int]:
        """(rows learned, rows skipped, messages set aside)"""
        return self.pca.n_rows_seen_, self.pca.n_skipped_rows_, self.set_aside


def learn_pieces(blank: StreamingPCA, places: Sequence[Place], *pieces: Any) -> Learned:
    """For each place: rows, their weights and their times, which may name a frame's columns."""
    pca = blank.fresh()
    for index, place in enumerate(places):
        rows, weights, times = pieces[3 * index : 3 * index + 3]
        if labels := [label for label in (weights, times) if isinstance(label, str)]:
            weights, times = (rows[v] if isinstance(v, str) else v for v in (weights, times))
            rows = rows.drop(columns=labels)
        with place.explained():
            pca.partial_fit(rows, sample_weight=weights, times=times)
    return Learned(pca)


def first_columns(parts: Sequence[Opener], asker: str) -> tuple[int, Names | None] | None:
    """The width and the names of the first rows, if there are rows."""
    with _warnings_kept(asker):  # they come again when the part is learned
        for open_part in parts:
            with closing(open_part()) as source:
                while (batch := source.read()) is not None:
                    if len(batch):
                        return batch.values.shape[1], batch.columns
    return None


def learn_part(blank: StreamingPCA, names: Names | None, open_part: Opener, asker: str) -> Learned:
    job = Job(blank.fresh())
    if names is not None:
        # Columns that come later are then met as they would be after the parts before this one.
        # A row of weight 0 gives a model its features and nothing else.
        job.pca.partial_fit(np.zeros(len(names)), sample_weight=0, times=0, columns=names)
        job.restore({})
    with _warnings_kept(asker) as warnings, closing(open_part()) as source:
        job.feed_all(source)
        position, status = source.position(), source.status()
    left_out = {**status.left_out, **job.left_out}
    return Learned(job.pca, [position], left_out, status.set_aside, warnings)


def merge(*parts: Learned) -> Learned:
    total = Learned(parts[0].pca.fresh())
    for part in parts:
        total.pca.merge(part.pca)
        total.positions += part.positions
        total.left_out |= part.left_out
        total.set_aside += part.set_aside
    total.warnings = [*dict.fromkeys(text for part in parts for text in part.warnings)]
    return total


class _Warnings(logging.Handler):
    """Keeps the warnings of the thread that made it."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.texts.append(record.getMessage())


@contextmanager
def _warnings_kept(asker: str) -> Iterator[list[str]]:
    """Nobody reads a worker's log, so in another process warnings go back with the result."""
    handler = _Warnings()
    names = ("stream_pca", "stream_pca_connectors") if asker != PROCESS else ()
    for name in names:
        logging.getLogger(name).addHandler(handler)
    try:
        yield handler.texts
    finally:
        for name in names:
            logging.getLogger(name).removeHandler(handler)
