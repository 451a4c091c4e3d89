"""`stream-pca fit` on a Dask cluster."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from stream_pca.cli.flags import Given, flags_of
from stream_pca.cli.live import LiveView
from stream_pca.cli.messages import say
from stream_pca.errors import OptionError, StreamPCAError
from stream_pca.history import History, new_mark
from stream_pca.service.progress import Tracker
from stream_pca_connectors import opening
from stream_pca_connectors.options import flag, option
from stream_pca_connectors.protocol import Status

if TYPE_CHECKING:
    from stream_pca.jobs.learning import Learning

LINE_SECONDS = 5.0
"""Away from a terminal, the least time between two lines of progress."""


@dataclass(frozen=True)
class Scaling:
    workers: int | None = option(None, "N", "Share the source among N local processes.")
    scheduler: str | None = option(None, "ADDRESS", "Share it among a cluster's workers.")

    def __post_init__(self) -> None:
        if self.workers is not None and self.scheduler is not None:
            raise OptionError("--workers and --scheduler do not go together; choose one")
        most = 4 * (os.cpu_count() or 1)
        if self.workers is not None and not 1 <= self.workers <= most:
            raise OptionError(f"--workers is from 1 to {most} on this machine, not {self.workers}")


scaling_flags = flags_of(Scaling, "scaling", "Scaling out, with Dask")


def refuse_on_cluster(given: Given) -> None:
    if asked := [
        name for name, value in given.items() if value is not False and name != "max_keys"
    ]:
        raise OptionError(
            f"{flag(min(asked))} does not go with a cluster, which reads only "
            "what the source holds now"
        )


def fit_on_cluster(
    sources: Sequence[str], job: Learning, scaling: Scaling, reading: Given
) -> History:
    """Learn the sources into the job's model."""
    from stream_pca.dask import cluster
    from stream_pca.dask.fitting import converged, refuse_unmergeable, source_plan

    pca: Any = job.pca
    refuse_unmergeable(pca.options)
    with ExitStack() as exits:
        source = exits.enter_context(closing(opening.open_source(sources, job.demand(), **reading)))
        parts = source.split()
        if scaling.scheduler is not None:
            client = exits.enter_context(cluster.remote_client(scaling.scheduler))
        else:  # a worker without a part would only take time to start
            n_workers = min(scaling.workers or 1, len(parts) or 1)
            client = exits.enter_context(cluster.local_client(n_workers))
        plan = source_plan(parts, pca.options, client)
        leaves = plan(pca.fresh(), None)
        learned = cluster.learn_watched(client, leaves, _Meter(len(leaves), exits))
        position = source.position_after(learned.history.positions)
        pca.merge(learned.pca)
        if objection := job.objection():
            raise StreamPCAError(objection)
        pca.replace_with(converged(learned, plan, sources, client))
    whole = replace(learned.history, position=position, earlier=[], lineage=[new_mark()])
    return replace(whole, settings=opening.settings(reading), age=0)


class _Meter:
    """Adds up the parts as they end: a live view on a terminal, and lines elsewhere."""

    def __init__(self, n_parts: int, exits: ExitStack) -> None:
        self._view = LiveView(exits) if sys.stderr.isatty() else None
        self._n_parts, self._ended = n_parts, 0
        self._tracker, self._said = Tracker(), time.monotonic()

    def __call__(self, rows: int, skipped: int, set_aside: int) -> None:
        tracker, before = self._tracker, self._tracker.progress
        self._ended, tracker.rows_read = self._ended + 1, tracker.rows_read + rows + skipped
        status = Status(set_aside=before.set_aside + set_aside, done=self._ended / self._n_parts)
        tracker.count(status, rows=before.rows + rows, skipped_rows=before.skipped_rows + skipped)
        if self._view:
            self._view(tracker.progress, tick=False)
        elif self._ended == self._n_parts or time.monotonic() - self._said >= LINE_SECONDS:
            self._said = time.monotonic()
            say(f"{self._ended:,} of {self._n_parts:,} parts: {tracker.progress.line()}")
