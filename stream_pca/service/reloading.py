"""Showing a snapshot, or the newest of a folder, and each one that takes its place."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

from stream_pca import snapshot
from stream_pca.errors import SnapshotError, StreamPCAError
from stream_pca.history import History
from stream_pca.jobs.learning import Learning
from stream_pca.jobs.monitoring import KeyedMonitoring, Monitoring
from stream_pca.jobs.protocol import saved_job
from stream_pca.keyed.fleet import Keyed
from stream_pca.monitor.trace import Trace
from stream_pca.monitor.watching import Monitor
from stream_pca.rows.arrays import State
from stream_pca.service.board import Board
from stream_pca.stored import model_from, with_monitor
from stream_pca_connectors.files.io.location import Signature
from stream_pca_connectors.protocol import Status

log = logging.getLogger(__name__)


class Reloader:
    """While the newest snapshot cannot be opened, the one before stays on the board.

    `changes` are those of `with_options`.
    """

    def __init__(self, path: Path, board: Board, **changes: Any) -> None:
        self._path, self._board, self._changes = path, board, changes
        self._tried: tuple[Path, Signature] | None = None
        self._fault: str | None = None

    def begin(self) -> None:
        """An empty folder is waited on, since its writer may have been started at the same time."""
        if not self._path.is_dir() or snapshot.newest_first(self._path):
            self._tried = self._newest()
            self._show(self._path, self._tried[1])
        self.poll()

    def poll(self) -> None:
        before, self._tried = self._tried, None
        try:
            self._tried = self._newest()
            if self._tried != before:
                self._show(*self._tried)
        except (StreamPCAError, OSError) as error:
            if str(error) != self._fault:
                log.warning("%s. Waiting for a new one", error)
            self._fault = str(error)
        self._board.beat(snapshots=self._fault)

    def _newest(self) -> tuple[Path, Signature]:
        paths = snapshot.newest_first(self._path) if self._path.is_dir() else [self._path]
        if not paths:
            raise SnapshotError(f"there is no snapshot in {self._path}")
        return paths[0], Signature.of(paths[0].stat())

    def _show(self, path: Path, signature: Signature) -> None:
        job, extra = snapshot.load(path, self._job_from)
        history, board = History.from_extra(extra), self._board
        view = job.view(history)
        counts = job.progress()
        if view.monitors:
            faults = sum(episode.number > 0 for episode in view.ongoing)
            counts |= {"keys_in_alarm": faults} if view.keyed else {"alarming": bool(faults)}
        board.view, self._fault = view, None  # first, so that /status is never ahead of the scores
        board.tracker.note(snapshot_time=signature.modified / 1e9)
        board.tracker.begin(Status(set_aside=history.set_aside, late=history.late), **counts)
        board.tracker.look(job.basis())
        board.tracker.compare(job.model())
        log.info("serving a snapshot of %s rows", f"{counts['rows']:,}")

    def _job_from(self, state: State) -> Learning:
        model = with_monitor(model_from(state), state["extra"], **self._changes)
        if isinstance(model, Keyed) and model.monitors:
            return KeyedMonitoring(model, [])
        if not isinstance(model, Monitor):
            return Learning(model)
        job = Monitoring(model, [])
        job.trace = Trace(**saved_job(state).get("trace", {}))
        return job
