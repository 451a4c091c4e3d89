"""A run that ends by reading its files again, until an approximate result has converged."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from stream_pca.estimator import StreamingPCA
from stream_pca.jobs.learning import Learning
from stream_pca.jobs.protocol import feed
from stream_pca.service.run import Run
from stream_pca_connectors import opening
from stream_pca_connectors.protocol import Batch, Source, SourceError

log = logging.getLogger(__name__)


STREAM = "a stream cannot be read again"


class _StoppedError(Exception):
    """A signal came during a pass."""


def obstacle_to_passes(sources: Sequence[str], passes: int | None) -> str | None:
    """Why these sources are to be read only once, if they are."""
    from stream_pca_connectors.files.io.listing import expand
    from stream_pca_connectors.files.io.location import Location
    from stream_pca_connectors.sources import files, module_for

    if module_for(sources[0]) is not files:
        return "the source is not files"
    locations = [*map(Location, expand(sources)[0])]
    if any(location.pipe for location in locations):
        return "a pipe cannot be read again"
    if passes is None and any(location.remote for location in locations):
        return "each pass would download the files again; ask for more with --passes"
    return None


def reads_again(pca: object, sources: Sequence[str], obstacle: str | None = None) -> bool:
    """Whether the model needs more passes, and can have them. `sources` may name its rows."""
    if not isinstance(pca, StreamingPCA) or not pca.may_converge:
        return False
    if sources and not obstacle:
        obstacle = obstacle_to_passes(sources, pca.options.passes)
    if obstacle:
        log.info("making one pass only: %s", obstacle)
    return not obstacle


class RunWithPasses(Run):
    """The first pass is an ordinary run. A stop in a later one leaves the result of the first."""

    job: Learning

    def finish(self) -> None:
        job, pca = self.job, self.job.pca
        if not (self.endless or pca.n_rows_seen_ or pca.n_skipped_rows_):
            job.trail = []
        super().finish()

    def improve(self) -> bool:
        if not isinstance(pca := self.job.pca, StreamingPCA):
            return False
        began = "the model began with other rows" if self._start.lineage else None
        if not reads_again(pca, self._sources, STREAM if self.endless else began):
            return False
        before = pca.stamp
        try:
            with suppress(_StoppedError):
                pca.converge(self._read_again)
        except SourceError as error:
            log.warning("the result is that of one pass, since another failed: %s", error)
        return pca.stamp != before

    def _read_again(self, blank: StreamingPCA) -> StreamingPCA:
        job, resumable = Learning(blank), bool(self._folder)
        demand = replace(job.demand(), advise=False, notation=self.source.status().notation)
        source = opening.open_source(self._sources, demand, resumable=resumable, **self._reading)
        with closing(source):
            for batch in _retraced(source, self.job.trail):
                if self.stop.signal:
                    raise _StoppedError
                feed(job, source, batch)
        return blank


def _retraced(source: Source, trail: list[tuple[str, int]] | None) -> Iterator[Batch]:
    """The rows of a `Learning.trail`, without any that the files have gained. Or else all."""
    if trail is None:
        yield from (batch for batch in iter(source.read, None) if not batch.provisional)
        return
    for where, size in trail:
        batch = source.read(size)
        while batch is not None and not (len(batch) and batch.locate(0) == where):
            batch = source.read(size)
        while batch is not None:
            yield batch
            size -= len(batch)
            batch = source.read(size) if size > 0 else None
