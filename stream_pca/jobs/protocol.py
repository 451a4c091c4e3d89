"""What every job provides, and how batches reach one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from stream_pca.basis.basis import Basis
from stream_pca.errors import RowError, StreamPCAError
from stream_pca.history import History
from stream_pca.rows.arrays import State
from stream_pca_connectors.protocol import Batch, Sink, Source
from stream_pca_connectors.selection import Demand

if TYPE_CHECKING:
    from stream_pca.estimator import StreamingPCA
    from stream_pca.jobs.view import View


class Job(Protocol):
    """Only the first two are a must. A job need not have a model."""

    def step(self, batch: Batch) -> None:
        """Use one or more rows, or raise `RowError` and change nothing."""

    def progress(self) -> dict[str, Any]:
        """The fields of `Progress` that it can fill: `rows`, at least."""

    outputs: Sequence[Sink] = ()
    """What it writes to. The run flushes them, and on a resume cuts them back to the snapshot."""
    complete: bool = True
    """Whether an output is of no use without the rows of earlier runs."""
    most_rows: int | None = None
    """The largest batch to read, for work whose output is far wider than its input."""
    monitors: bool = False
    """Whether it has a normal, and so can `accept` a new one."""

    def demand(self) -> Demand:
        return Demand()

    def flush(self) -> None:
        """Write what it has held back. Called at each tick, before the snapshot."""
        return

    def finish(self) -> None:
        """Complete any output. Called once by `Run.finish`, unless the source was cut short."""
        return

    def state(self) -> State:
        """Its part of a snapshot. The run adds its history under `extra`."""
        return {}

    def restore(self, state: State) -> None:
        """Go on from a snapshot, or raise a `StreamPCAError` that says why it cannot."""
        raise StreamPCAError("this kind of work cannot be resumed")

    def annotate(self, history: History) -> History:
        """The source's history, with what the job knows of the rows."""
        return history

    def objection(self) -> str | None:
        """Why the result so far should not be given out, if it should not."""
        return None

    def basis(self, *, glimpse: bool = False) -> Basis | None:
        """The current result, if there is one. A `glimpse` has no bearing on later ones."""
        return None

    def model(self) -> StreamingPCA | None:
        """The one that learns every row, if there is one, to be watched for drift."""
        return None

    def result(self, history: History) -> bytes | None:
        """The result as JSON, if there is one, to export and to publish."""
        return None

    def changes(self) -> Mapping[str, bytes] | None:
        """To publish in place of the last result, if that has keys: the parts that were new."""
        return None

    def view(self, history: History) -> View | None:
        """What to serve over HTTP."""
        return None

    def accept(self, key: str | None) -> None:
        """Take the rows from now on as normal, for this key or all. It may be a `KeyError`."""
        raise KeyError(key)


def saved_job(state: State) -> State:
    """What a job has put into a snapshot beside its model."""
    own: State = (state["extra"] or {}).get("job", {})
    return own


def feed(job: Job, source: Source, batch: Batch) -> None:
    """Step on a batch. Rows that are refused go back to the source, and the rest are used."""
    rest, kept = batch, np.arange(len(batch))
    while len(rest):
        try:
            return job.step(rest)
        except RowError as error:
            faults = {int(kept[row]): reason for row, reason in error.faults.items()}
        kept = np.setdiff1d(kept, [*faults, *source.reject(batch, faults)])
        rest = batch[kept]
    return None


def feed_all(job: Job, source: Source, most: int | None = None) -> int:
    """Read a source to its end, or for at `most` so many rows, with no ticks. Returns how many."""
    rows = 0
    while rows != most and (batch := source.read(most and most - rows)) is not None:
        feed(job, source, batch)
        rows += len(batch)
    return rows
