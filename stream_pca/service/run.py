"""The loop from a source to a model, with every row counted once across restarts."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

from stream_pca.errors import NotFittedError, OptionError, StreamPCAError
from stream_pca.service.history import History, changed_setting, shared_rows
from stream_pca.service.job import Job
from stream_pca.service.options import RunOptions
from stream_pca.service.progress import Gauge, Watcher
from stream_pca.service.signals import Stop, WaitEndedError
from stream_pca.service.ticks import Ticks
from stream_pca_connectors import opening
from stream_pca_connectors.kafka.positions import LostRecordsError
from stream_pca_connectors.protocol import Batch, Position, Source, SourceError

if TYPE_CHECKING:
    from stream_pca.basis import Basis
    from stream_pca.estimator import StreamingPCA
    from stream_pca.service.folder import SnapshotFolder

log = logging.getLogger(__name__)

REPORT_SECONDS = 0.25
GLIMPSE_SHARE = 0.05
"""The most time that solving for a live view may take."""
ROWS_TO_JUDGE = 100
"""A stream with no end is not stopped for its gaps before it has given this many rows."""


def basis_if_any(pca: StreamingPCA) -> Basis | None:
    with suppress(NotFittedError):
        return pca.basis
    return None


class Run:
    """Enter it to lock the folder and resume; then `advance` tick by tick, or `finish`.

    `sources` are paths and URLs, unless `batches` is given. `reading` holds the fields of
    `Selection`, `FileOptions` and `KafkaOptions`. `start` is the history of a model that has
    rows already; a snapshot in the folder takes its place.
    """

    def __init__(
        self,
        sources: Sequence[str],
        job: Job,
        options: RunOptions,
        reading: Mapping[str, Any],
        *,
        batches: Iterable[Any] | None = None,
        start: History | None = None,
    ) -> None:
        self.job, self.options = job, options
        self.stop, self.gauge = Stop(), Gauge()
        self.watchers: list[Watcher] = []
        self.ended = False
        self.endless = options.follow or "-" in sources
        """A signal is this source's usual end, and not an interruption."""
        self.solves = (
            bool(options.follow or options.snapshots or options.publish)
            or options.metrics_port is not None
        )
        """Whether each tick needs a basis."""
        self.glimpses = False
        """Whether to solve between ticks too, for a live view."""
        self._sources, self._batches, self._reading = sources, batches, reading
        self._ticks = Ticks(options.every)
        self._start = start = start or History()
        self._history = History(
            earlier=start.positions,
            lineage=[*start.lineage, os.urandom(8).hex()],
            settings=opening.settings(reading),
        )
        self._folder: SnapshotFolder | None = None
        self._publisher: Any = None
        self._saved: tuple[int, Position | None] | None = None
        self._exported: int | None = None
        self._provisional: list[Batch] = []
        self._overrun = False
        """Whether the model holds provisional rows, which no position accounts for."""
        self._next_report = self._next_glimpse = 0.0
        self._glimpsed = 0
        # Where the start is "now", only a snapshot keeps a restart from skipping ahead.
        self._unpinned = reading.get("start", "earliest") != "earliest"

    def __enter__(self) -> Self:
        options = self.options
        with ExitStack() as exits:
            if options.snapshots is not None:
                from stream_pca.service.folder import LATEST, SnapshotFolder

                if opening.would_read(self._sources, Path(options.snapshots, LATEST)):
                    raise OptionError(
                        f"{options.snapshots} is inside the source, so {LATEST} would be "
                        f"read as data; keep snapshots elsewhere"
                    )
                folder = SnapshotFolder(options.snapshots, options.keep)
                self._folder = exits.enter_context(closing(folder))
            if options.metrics_port is not None:
                from stream_pca.service.metrics import serve_metrics

                host, port = options.metrics_host, options.metrics_port
                exits.enter_context(serve_metrics(self.gauge, host, port))
            self.source = exits.enter_context(closing(self._open()))
            if newest := self._folder and self._folder.newest():
                self._resume(*newest)
            elif self._start.position and "-" not in self._sources:
                self._pass_over(self._start.position, exits)
            if options.publish:
                publisher = opening.open_publisher(options.publish, **self._reading)
                self._publisher = exits.enter_context(closing(publisher))
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def finish(self) -> None:
        """Run until the source ends or a signal comes."""
        with self.stop.listening():
            while not self.ended:
                self.advance()

    def advance(self) -> Basis | None:
        """Read up to the next tick, and carry it out. Returns its basis, if one was solved."""
        self._read_until_due()
        basis = self._tick()
        if self.ended and self._provisional:
            self._overrun = True
            for batch in self._provisional:
                try:
                    self.job.feed(self.source, batch)
                except SourceError as error:
                    log.warning("the last line may be unfinished, and is left out: %s", error)
            self.job.flush()
            basis = basis_if_any(self.job.pca)
        return basis

    def history(self) -> History:
        """What to store beside the model as it is now."""
        status = self.source.status()
        history = replace(
            self._history,
            position=self.source.position(),
            left_out={**self._history.left_out, **status.left_out, **self.job.left_out},
            set_aside=status.set_aside,
            job=self.job.state(),
        )
        if self._overrun:
            return replace(history, position=None, earlier=history.positions)
        return history

    def _open(self) -> Source:
        follow = self.options.follow
        if self._batches is not None:
            from stream_pca.service.iterable import IterableSource

            batches = self.stop.interrupting(self._batches)
            return IterableSource(batches, opening.selection(self._reading), live=follow)
        return opening.open_source(
            self._sources,
            follow=follow,
            resumable=self._folder is not None,
            ordered=self.job.ordered,
            grow=self.job.grows,
            **self._reading,
        )

    def _pass_over(self, position: Position, exits: ExitStack) -> None:
        """Skip what the starting model has read of this source, if it has read any."""
        try:
            self.source.seek(position)
        except LostRecordsError:
            raise
        except SourceError as error:
            cause = str(error).partition(";")[0]
            log.info("reading from the start, as the model's position does not apply: %s", cause)
            self.source = exits.enter_context(closing(self._open()))
        else:
            self._history = replace(self._history, earlier=self._start.earlier)
            log.info("going on from where the model stopped in this source")

    def _resume(self, path: Path, model: StreamingPCA, history: History) -> None:
        cause = model.options.difference(self.job.pca.options) or changed_setting(
            history.settings, self._history.settings
        )
        if cause:
            raise StreamPCAError(
                f"cannot resume from {path}, which was made with other options: {cause}. "
                "Give the same options, or use another folder to start again"
            )
        if history.position is not None:
            try:
                self.source.seek(history.position)
            except SourceError as error:
                raise SourceError(f"cannot resume from {path}: {error}") from error
        self.job.pca.replace_with(model)
        self.job.restore(history.job)
        self.job.left_out.update(history.left_out)
        self._history = replace(history, settings=self._history.settings)
        self._saved, self._unpinned = (0, history.position), False
        self.gauge.saved(path.stat().st_mtime)
        self.gauge.look(basis_if_any(self.job.pca), tick=True)
        self.gauge.count(*self.job.counts(), self.source.status())
        log.info("resuming from %s, after %s rows", path, f"{model.n_rows_seen_:,}")

    def _read_until_due(self) -> None:
        self._ticks.restart()
        while not self.stop.signal:
            limit = min(filter(None, (self._ticks.room(), self.job.most_rows)), default=None)
            try:
                batch = self.source.read(limit)
            except WaitEndedError:
                break
            if batch is None:
                break
            self.gauge.rows_read += len(batch)
            if batch.provisional:
                self._provisional.append(batch)
                continue
            self.job.feed(self.source, batch)
            if self._ticks.due_after(len(batch)) or (self._unpinned and self._folder):
                return
            if time.monotonic() >= self._next_report:
                self._glimpse()
                self._report(tick=False)
        self.ended = True

    def _tick(self) -> Basis | None:
        self.job.flush()
        earlier = self._history.earlier
        if earlier and (shared := shared_rows(earlier, [self.source.position()])):
            raise StreamPCAError(
                f"the starting model already holds {shared}, which would count twice; "
                "read only what it has not learned"
            )
        if objection := self.job.objection():
            if self.ended or (self.endless and sum(self.job.counts()) >= ROWS_TO_JUDGE):
                raise StreamPCAError(objection)
            if not self._unpinned:
                return None  # the rest of the source may yet outweigh these rows
        basis = basis_if_any(self.job.pca) if self.solves else None
        if self._folder or self._publisher:
            self._store(None if objection else basis)
        self.gauge.look(basis, tick=True)
        self._report(tick=True)
        return basis

    def _store(self, basis: Basis | None) -> None:
        history, rows = self.history(), self.gauge.rows_read
        begun = rows or history.set_aside or self._saved or self._unpinned
        if self._folder and begun and self._saved != (rows, history.position):
            self._folder.save(self.job.pca, history)
            self._saved, self._unpinned = (rows, history.position), False
            self.gauge.saved(time.time())
        if self._folder and self._saved and history.position is not None:
            self.source.commit(history.position)
        if basis is not None and self._exported != rows:
            from stream_pca.service.export import result_json

            result = result_json(self.job.pca, history)
            if self._folder:
                self._folder.export(result)
            if self._publisher:
                self._publisher.publish(self.options.publish_key or self._name(), result)
            self._exported = rows
        elif self._publisher:
            self._publisher.retry()

    def _name(self) -> str:
        names = (PurePosixPath(urlsplit(source).path).name for source in self._sources)
        return ",".join(names) or "stream-pca"

    def _glimpse(self) -> None:
        began = time.monotonic()
        if self.glimpses and began >= self._next_glimpse and self._glimpsed != self.gauge.rows_read:
            # On a copy, because reading a basis decides how the next one is aligned.
            self.gauge.look(basis_if_any(self.job.pca.copy()), tick=False)
            self._next_glimpse = began + (time.monotonic() - began) / GLIMPSE_SHARE
            self._glimpsed = self.gauge.rows_read

    def _report(self, *, tick: bool) -> None:
        self.gauge.count(*self.job.counts(), self.source.status(), **self.job.watched())
        self._next_report = time.monotonic() + REPORT_SECONDS
        for watcher in self.watchers:
            watcher(self.gauge.progress, tick=tick)
