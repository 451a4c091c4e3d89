"""The loop from a source to a job, with every row counted once across restarts."""

from __future__ import annotations

import logging
import math
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

from stream_pca.basis.basis import Basis
from stream_pca.errors import OptionError, OptionsChangedError, StreamPCAError
from stream_pca.history import History, changed_setting, new_mark
from stream_pca.jobs.protocol import Job, feed
from stream_pca.rows.arrays import State
from stream_pca.service import outputs
from stream_pca.service.board import Board
from stream_pca.service.options import RunOptions
from stream_pca.service.progress import Tracker, Watcher
from stream_pca.service.signals import Stop, WaitEndedError
from stream_pca.service.ticks import Budget, Ticks
from stream_pca_connectors import opening
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.options import CallError, build
from stream_pca_connectors.protocol import Batch, OtherDataError, Position, Source, SourceError
from stream_pca_connectors.shaping.advice import suggest_pivot
from stream_pca_connectors.sources import overlap, seek
from stream_pca_connectors.wording import quoted

if TYPE_CHECKING:
    from stream_pca.service.folder import SnapshotFolder

log = logging.getLogger(__name__)

REPORT_SECONDS = 0.25
ROWS_TO_JUDGE = 100
"""A stream with no end is not stopped for its gaps before it has given this many rows."""
_OUTDATED: Any = (-1, None, [])
"""In place of what was last saved, where the same rows have come to give another result."""


class Run:
    """Enter it to lock the folder and resume; then `advance` tick by tick, or `finish`.

    `sources` are paths and URLs, unless `batches` is given. `reading` holds the options of
    `Selection` and of the source. `start` is the history of a model that has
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
        self.stop, self.tracker = Stop(), Tracker()
        self.board = Board(self.tracker, options.patience, deque() if job.monitors else None)
        self.watchers: list[Watcher] = []
        self.ended = False
        self.endless = options.follow or "-" in sources
        """A signal is this source's usual end, and not an interruption."""
        self._serves = options.http is not None or options.metrics_port is not None
        self.solves = bool(options.follow or options.snapshots or options.publish or self._serves)
        """Whether each tick needs a basis."""
        self.glimpses = False
        """Whether to solve between ticks too, for a live view."""
        self._sources, self._batches, self._reading = sources, batches, reading
        self._ticks = Ticks(options.every)
        self._start = start = start or History()
        self._history = History(
            earlier=start.positions,
            lineage=[*start.lineage, new_mark()],
            settings=opening.settings(reading),
            notation=start.notation,
        )
        self._folder: SnapshotFolder | None = None
        self._publisher: Any = None
        self._saved: tuple[int, Position | None, outputs.Ends] | None = None
        self._blank: outputs.Ends = []
        """Where the outputs stood in the last snapshot that had no rows."""
        self._exported: int | None = None
        self._provisional: list[Batch] = []
        self._overrun = False
        """Whether the model holds provisional rows, which no position accounts for."""
        self._next_report, self._budget, self._glimpsed = 0.0, Budget(), 0
        self._shown: int | None = None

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
            if self._serves:
                from stream_pca.service.web.server import serve_all

                fields = build(KafkaOptions, self._reading).message_fields
                exits.enter_context(serve_all(self.board, options, fields))
            self._take_up(self._folder.newest() if self._folder else None, exits)
            self.tracker.begin(self.source.status(), **self.job.progress())
            if options.follow or self._saved:
                self.tracker.compare(self.job.model())
            if options.publish:
                publisher = opening.open_publisher(options.publish, self._sources, **self._reading)
                self._publisher = exits.enter_context(closing(publisher))
            if self._folder and self.job.outputs:
                # Or a kill would leave rows that no snapshot accounts for.
                blank = self._saved is None and not self._unpinned
                self._save(self._folder, self.history(), blank=blank)
            self._show()
            self.board.beat()
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def finish(self) -> None:
        """Run until the source ends or a signal comes."""
        with self.stop.listening():
            while not self.ended:
                self.advance()
        if self.endless or not self.stop.signal:
            self.job.finish()

    def advance(self) -> Basis | None:
        """Read up to the next tick, and carry it out. Returns its basis, if one was solved."""
        try:
            self._read_until_due()
        except Exception:
            if self._fleeting and self._folder:
                with suppress(StreamPCAError, OSError):
                    self._tick()
            raise
        accepted = self._accept()
        basis = self._tick()
        for saved in accepted:
            saved.set_result(self._saved is not _OUTDATED)
        if self.ended and not self.stop.signal:
            self.board.beaten = math.inf  # more passes may take any time
            if self.improve():
                self._outdate()
                basis = self._tick()
        if self.ended and self._provisional:
            self._overrun = True
            for batch in self._provisional:
                try:
                    feed(self.job, self.source, batch)
                except SourceError as error:
                    log.warning("the last line may be unfinished, and is left out: %s", error)
            self._flush()
            basis = self.job.basis()
        return basis

    def _accept(self) -> list[Future[bool]]:
        accepted = []
        while self.board.acceptances:
            key, saved = self.board.acceptances.popleft()
            if saved.set_running_or_notify_cancel():
                try:
                    self.job.accept(key)
                except KeyError as error:
                    saved.set_exception(error)
                else:
                    log.info("taking the present as normal%s", f" for {quoted(key)}" * bool(key))
                    self._outdate()
                    accepted.append(saved)
        return accepted

    def _outdate(self) -> None:
        self._saved, self._exported, self._shown = _OUTDATED, None, None

    def improve(self) -> bool:
        """At the source's end, better the result by other means, and say whether it has changed."""
        return False

    def history(self) -> History:
        """What to store beside the model as it is now."""
        history = self._history.after(self.source)
        if self._overrun:
            history = replace(history, position=None, earlier=history.positions)
        return self.job.annotate(history)

    def _open(self, exits: ExitStack) -> None:
        follow, items = self.options.follow, self._batches
        demand = replace(self.job.demand(), notation=self._history.notation)
        if items is None:
            source = opening.open_source(
                self._sources, demand, follow=follow, resumable=bool(self._folder), **self._reading
            )
        else:
            from stream_pca.service.iterable import IterableSource

            if follow or not isinstance(items, Sequence):
                items = self.stop.interrupting(items)
            source = opening.shaped(
                partial(IterableSource, items, live=follow),
                opening.selection(self._reading, demand),
                self._reading,
                live=follow,
                resumable=bool(self._folder),
            )
        self.source: Source = exits.enter_context(closing(source))

    def _take_up(self, newest: tuple[Path, State] | None, exits: ExitStack) -> None:
        """Resume from the newest snapshot, or begin. A blank one holds only the outputs' start."""
        extra = (newest and newest[1]["extra"]) or {}
        options, sinks, ends = self.options, self.job.outputs, extra.get("outputs", [])
        if newest and not extra.get("blank"):
            try:
                self._resume(*newest, exits)
            except CallError:
                raise
            except (StreamPCAError, SourceError) as error:
                kind = SourceError if isinstance(error, SourceError) else StreamPCAError
                raise kind(f"cannot resume from {newest[0]}: {error}") from error
            may_change = options.append or not self.job.complete
            outputs.cut_back(sinks, ends, may_change=may_change, may_drop=options.append)
            return
        self._open(exits)
        known = "-" in self._sources or (
            self._start.position and self._pass_over(self._start.position, exits)
        )
        only_new = known or (self.source.starts_now and self.source.status().lag == 0)
        if newest and outputs.are_same(sinks, ends):
            outputs.cut_back(sinks, ends, may_change=False, may_drop=False)
        elif options.goes_on and not (options.append or only_new):
            outputs.refuse_repeats(sinks)

    def _pass_over(self, position: Position, exits: ExitStack) -> bool:
        """Skip what the starting model has read of this source, if it has read any."""
        try:
            seek(self.source, position)
        except OtherDataError as error:
            cause = error.args[0]
            log.info("reading from the start, as the model's position does not apply: %s", cause)
            self._open(exits)
            return False
        self._history = replace(self._history, earlier=self._start.earlier)
        log.info("going on from where the model stopped in this source")
        return True

    def _resume(self, path: Path, state: State, exits: ExitStack) -> None:
        history = History.from_extra(state["extra"])
        if cause := changed_setting(history.settings, self._history.settings):
            raise OptionsChangedError(cause)
        self.job.restore(state)
        self._history = replace(history, settings=self._history.settings)
        self._open(exits)  # only now does the job know all that it needs
        if history.position is not None:
            seek(self.source, history.position)
        self._saved = 0, history.position, (state["extra"] or {}).get("outputs", [])
        self.tracker.note(snapshot_time=path.stat().st_mtime)
        self.tracker.look(self.job.basis())
        log.info("resuming from %s, after %s rows", path, f"{self.job.progress()['rows']:,}")

    def _read_until_due(self) -> None:
        self._ticks.restart()
        while self._fleeting or not self.stop.signal:  # its next wait ends the run instead
            limit = min(filter(None, (self._ticks.room(), self.job.most_rows)), default=None)
            try:
                batch = self.source.read(limit)
            except WaitEndedError:
                break
            if batch is None:
                break
            if batch and not (self.tracker.rows_read or self._saved or self._start.lineage):
                suggest_pivot(batch.columns or (), self.source.status().left_out)
            self.tracker.rows_read += len(batch)
            if batch.provisional:
                self._provisional.append(batch)
                continue
            feed(self.job, self.source, batch)
            if self._ticks.due_after(len(batch)) or self.board.acceptances:
                return
            if self._folder and (self._unpinned or any(s.has_moved() for s in self.job.outputs)):
                return
            if time.monotonic() >= self._next_report:
                watched = self.glimpses or self.options.http is not None
                if watched and self._glimpsed != self.tracker.rows_read:
                    self._budget.spend(self._glimpse, behind=self.tracker.progress.behind)
                self._report(tick=False)
        if self.stop.signal and self.endless and not self._folder:
            for batch in self.source.remainder():
                self.tracker.rows_read += len(batch)
                feed(self.job, self.source, batch)
        self.ended = True

    def _flush(self) -> None:
        self.job.flush()
        for sink in self.job.outputs:
            sink.flush()
            if self.ended:
                sink.drain()

    def _tick(self) -> Basis | None:
        self._flush()
        earlier = self._history.earlier
        if earlier and (shared := overlap(earlier, [self.source.position()])):
            raise StreamPCAError(
                f"the starting model already holds {shared}, which would count twice; "
                "read only what it has not learned"
            )
        if objection := self._objection():
            if self.ended or (self.endless and self._rows_judged() >= ROWS_TO_JUDGE):
                raise StreamPCAError(objection)
            if not self._unpinned:
                return None  # the rest of the source may yet outweigh these rows
        basis = self.job.basis() if self.solves else None
        stored = not (self._folder or self._publisher) or self._stored(gives_result=not objection)
        self._show()
        self.tracker.look(basis)
        if basis is not None and not self.ended:
            self.tracker.compare(self.job.model())
        self._report(tick=True)
        return basis if stored else None

    def _stored(self, *, gives_result: bool) -> bool:
        """A full disk ends the run, unless /health is there to tell of it."""
        fault, told = None, self.board.faults.get("snapshots")
        try:
            self._store(gives_result=gives_result)
        except (StreamPCAError, OSError) as error:
            if self.options.http is None or self.ended or self._unpinned:
                raise
            cause = getattr(error.__cause__ or error, "strerror", None) or error
            fault = f"cannot write to {self.options.snapshots}: {cause}"
        if fault != told:
            log.warning("%s", f"{fault}. Trying at each tick" if fault else "snapshots work again")
        self.board.beat(snapshots=fault)
        return not fault

    def _store(self, *, gives_result: bool) -> None:
        history, rows = self.history(), self.tracker.rows_read
        begun = rows or history.set_aside or self._saved or self._unpinned
        if self._folder and (begun or self.job.outputs):
            self._save(self._folder, history, blank=not begun)
        if self._folder and self._saved and history.position is not None:
            self.source.commit(history.position)
        if gives_result and self._exported != rows and (result := self.job.result(history)):
            if self._folder:
                self._folder.export(result)
            if self._publisher:
                self._publisher.publish(self._messages(result))
            self._exported = rows
        elif self._publisher:
            self._publisher.retry()

    def _save(self, folder: SnapshotFolder, history: History, *, blank: bool = False) -> None:
        ends = outputs.ends_of(self.job.outputs)
        now = self.tracker.rows_read, history.position, ends
        if self._blank != ends if blank else self._saved != now:
            state = history.added_to(self.job.state())
            state["extra"] |= {"outputs": ends, "blank": blank}
            folder.save(state)
            self._saved, self._blank = None if blank else now, ends
            self.tracker.note(snapshot_time=time.time())

    @property
    def _fleeting(self) -> bool:
        """What a live iterable has given cannot be read again."""
        return self._batches is not None and self.options.follow

    @property
    def _unpinned(self) -> bool:
        """Where the start is "now", only a snapshot keeps a restart from skipping ahead."""
        return self.source.starts_now and self._saved is None

    def _objection(self) -> str | None:
        if (objection := self.job.objection()) and "resample" in self._history.settings:
            return f"{objection} or --columns. A slow sensor needs a --stale longer than its period"
        return objection

    def _rows_judged(self) -> int:
        progress = self.job.progress()
        return int(progress["rows"] + progress.get("skipped_rows", 0))

    def _messages(self, result: bytes) -> list[tuple[str, bytes]]:
        given = self.options.publish_key
        if (changes := self.job.changes()) is not None:
            return [(f"{given}/{key}" if given else key, own) for key, own in changes.items()]
        names = (PurePosixPath(urlsplit(source).path).name for source in self._sources)
        return [(given or ",".join(names) or "stream-pca", result)]

    def _show(self) -> None:
        if self.options.http is not None and self._shown != self.tracker.rows_read:
            self.board.view = self.job.view(self.history())
            self.board.objection, self._shown = self._objection(), self.tracker.rows_read

    def _glimpse(self) -> None:
        self._show()
        self.tracker.look(self.job.basis(glimpse=True))
        self._glimpsed = self.tracker.rows_read

    def _report(self, *, tick: bool) -> None:
        status, waiting = self.source.status(), sum(sink.waiting() for sink in self.job.outputs)
        self.tracker.count(status, undelivered=waiting, **self.job.progress())
        self.board.beat(source=status.fault)
        self._next_report = time.monotonic() + REPORT_SECONDS
        for watcher in self.watchers:
            watcher(self.tracker.progress, tick)
