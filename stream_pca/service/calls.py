"""`fit`, `partial_fit` and `transform` of a path or a stream: a run from its start to its end."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, islice
from typing import IO, Any

import numpy as np

from stream_pca.basis.basis import Basis
from stream_pca.errors import OptionError, StreamPCAError
from stream_pca.estimator import StreamingPCA, origin_of
from stream_pca.history import History
from stream_pca.jobs.learning import Learning
from stream_pca.jobs.protocol import Job
from stream_pca.jobs.scoring import Scoring
from stream_pca.rows.arrays import State
from stream_pca.rows.per_row import per_row
from stream_pca.rows.streams import PATH, can_repeat, is_stream
from stream_pca.rows.tables import Table, as_frame
from stream_pca.service.items import is_bare, is_columns
from stream_pca.service.iterable import mention_left_out, paths_or_batches
from stream_pca.service.options import RunOptions
from stream_pca.service.passes import STREAM, obstacle_to_passes, reads_again
from stream_pca.service.run import Run
from stream_pca_connectors import opening
from stream_pca_connectors.options import build
from stream_pca_connectors.protocol import Batch
from stream_pca_connectors.selection import Demand
from stream_pca_connectors.shaping.options import Shaping

_PER_ROW = {"sample_weight": "weights", "times": "times"}


class Call(Job):
    """One call's `X` and keywords. As a job, it gives each batch its part of those keywords.

    `origin` is how the model's earlier sources were read, as a part of a `History`.
    """

    def __init__(self, X: Any, keywords: Mapping[str, Any], origin: State) -> None:
        reading = {name: value for name, value in keywords.items() if value is not None}
        if "by" in reading:
            raise OptionError("by= needs a model for each key; call subscribe(source, Keyed(pca))")
        given = {name: reading.pop(name) for name in _PER_ROW if name in reading}
        self._per_row = {name: per_row(values) for name, values in given.items()}
        self._paths, self._batches = paths_or_batches(X, reading)
        self._names = None
        is_frame = hasattr(type(X), "columns") and not is_stream(X)
        self._frame = as_frame(X) if is_frame and not build(Shaping, reading) else None
        """One in memory, whose scores are a frame too. Shaped rows are no longer its own."""
        if (batches := self._batches) is not None:
            if isinstance(batches, Iterator):
                head = [*islice(batches, 1)]
                self._batches = chain(head, batches)
            else:
                head = [*islice(batches, "columns" in reading)]
            if head and isinstance(head[0], PATH):  # such as Path.glob gives
                self._paths, self._batches = paths_or_batches(sorted(self._batches), reading)
            elif head and "columns" in reading and is_bare(head[0]):
                self._names = tuple(map(str, reading.pop("columns")))
        self._start = History.from_extra(origin)
        self._reading = reading | self._start.with_gap_codes(opening.selection(reading).na)
        self._spool: IO[bytes] | None = None
        self._runs = self.rows = 0

    def _obstacle(self) -> str | None:
        """To reading an iterable again."""
        return None if self._paths or can_repeat(self._batches) else STREAM

    def keep_rows(self, exits: ExitStack) -> None:
        """Make sure of a second reading, through a temporary file if need be."""
        if obstacle_to_passes(self._paths, None) if self._paths else self._obstacle():
            self._spool = exits.enter_context(tempfile.TemporaryFile())  # noqa: SIM115

    def fit(self, pca: StreamingPCA) -> None:
        """Fill an empty model, in several passes if that helps and can be done."""
        self.learn(pca)
        if not self.rows:
            raise StreamPCAError("there are no rows; a generator or a cursor can be read only once")
        if reads_again(pca, self._paths, self._obstacle()):
            pca.converge(self.learn)

    def learn(self, pca: StreamingPCA) -> StreamingPCA:
        self._run(Learning(pca))
        pca.origin = origin_of(vars(self._start))
        return pca

    def scores(self, basis: Basis) -> Any:
        if self._paths and basis.feature_names is None and not opening.is_topic(self._paths[0]):
            self._reading.setdefault("features", len(basis.mean))
        parts: list[Any] = []
        self._run(Scoring(basis, lambda _, scores: parts.append(scores)))
        scores = np.concatenate(parts) if parts else np.empty((0, len(basis.components)))
        return Table(scores, given=self._frame).answer(scores, basis.score_names)

    def _run(self, job: Job) -> None:
        self._job, self.rows, reading = job, 0, self._reading
        options, batches, demand = RunOptions(), self._batches, job.demand()
        if not (batches is None or hasattr(batches, "shape")):  # with a shape, it has records
            batches = _as_meant(batches, {*demand.needs, *demand.known})
        with Run(self._paths, self, options, reading, batches=batches, start=self._start) as run:
            while not run.ended:
                run.advance()
            status = run.source.status()
        notation = {**self._start.notation, **status.notation}
        self._start = History(settings=opening.settings(reading), notation=notation)
        if self._paths:
            mention_left_out(opening.selection(reading, self.demand()), status.left_out)
        self._runs += 1
        for name, values in self._per_row.items():
            if values.ndim and len(values) != self.rows:
                raise StreamPCAError(f"{name} has {len(values):,} values for {self.rows:,} rows")
        if spool := self._spool:
            self._paths, self._batches, self._spool = [], _Spooled(spool), None
            self._reading = {"na": reading["na"]} if "na" in reading else {}

    def demand(self) -> Demand:
        demand = self._job.demand()
        every_row = demand.every_row or any(values.ndim for values in self._per_row.values())
        return replace(demand, advise=not self._runs, every_row=every_row)

    def step(self, batch: Batch) -> None:
        given: dict[str, Any] = {"columns": self._names} if self._names else {}
        rows = slice(self.rows, self.rows + len(batch))
        for name, values in self._per_row.items():
            if values.ndim and len(values) < rows.stop:
                raise StreamPCAError(f"{name} has {len(values):,} values, but there are more rows")
            given[_PER_ROW[name]] = values[rows] if values.ndim else values
        batch = replace(batch, **given) if given else batch
        self._job.step(batch)
        self.rows = rows.stop
        if self._spool:
            pickle.dump(replace(batch, locate="row {}".format), self._spool, protocol=5)

    def progress(self) -> dict[str, Any]:
        return self._job.progress()


def _as_meant(batches: Iterable[Any], features: Collection[str]) -> Iterable[Any]:
    """With dicts of columns as tables. The first item tells what the dicts are."""
    rest = (item for item in batches if item is not None)
    head = [*islice(rest, 1)]
    if head and is_columns(head[0], features):
        import pyarrow as pa

        return (pa.table(dict(item)) for item in chain(head, rest))
    return batches if isinstance(batches, Sequence) else chain(head, rest)


class _Spooled:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size = file, file.tell()

    def __iter__(self) -> Iterator[Batch]:
        self._file.seek(0)
        while self._file.tell() < self._size:
            yield pickle.load(self._file)
