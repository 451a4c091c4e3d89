"""A folder of numbered snapshots, with one writer at a time."""

from __future__ import annotations

import logging
import os
import re
from pathlib import Path

from filelock import FileLock, Timeout

from stream_pca.errors import NewerSnapshotError, SnapshotError, StreamPCAError
from stream_pca.estimator import StreamingPCA
from stream_pca.service.history import History, load_model
from stream_pca_connectors.atomic import PARTIAL, atomic_write

log = logging.getLogger(__name__)

OURS = re.compile(r"snapshot-([0-9]{12})\.npz")
LATEST = "latest.json"


class SnapshotFolder:
    """Holds the folder's lock until it is closed. The system frees it if the process dies."""

    def __init__(self, path: str | os.PathLike[str], keep: int) -> None:
        self.path, self._keep = Path(path), keep
        if self.path.is_file():
            raise StreamPCAError(f"{self.path} is a file; snapshots go into a folder")
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.path / ".lock", blocking=False, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise StreamPCAError(
                f"another process is writing snapshots to {self.path} and holds its lock; "
                "stop it, or use another folder"
            ) from None
        for name in ("snapshot-*.npz", LATEST):
            for abandoned in self.path.glob(f".{name}.*{PARTIAL}"):
                abandoned.unlink()
        self._damaged: list[Path] = []
        self._number = max(self._snapshots(), default=0)

    def newest(self) -> tuple[Path, StreamingPCA, History] | None:
        """The newest snapshot that opens, or None in a folder that has none yet."""
        faults = []
        for _, path in sorted(self._snapshots().items(), reverse=True):
            try:
                pca, history = load_model(path)
            except NewerSnapshotError:
                raise
            except SnapshotError as error:
                self._damaged.append(path)
                faults.append(error)
            else:
                for fault in faults:
                    log.warning("%s; falling back to %s", fault, path.name)
                return path, pca, history
        if faults:
            raise SnapshotError(
                f"no snapshot in {self.path} can be opened ({faults[0]}); "
                "to start again, use another folder"
            )
        return None

    def save(self, pca: StreamingPCA, history: History) -> None:
        """Add a snapshot. Old ones go only once it is safely on disk."""
        path = self.path / f"snapshot-{self._number + 1:012d}.npz"
        try:
            pca.save(path, extra=history.as_extra())
        except OSError as error:
            raise StreamPCAError(
                f"cannot write {path}: {error.strerror}. Earlier snapshots are unharmed; "
                "mend this and run the same command to resume"
            ) from error
        self._number += 1
        while self._damaged:  # or they would count among those kept
            damaged = self._damaged.pop()
            damaged.replace(damaged.with_suffix(".damaged"))
        for _, old in sorted(self._snapshots().items())[: -self._keep]:
            old.unlink(missing_ok=True)

    def export(self, result: bytes) -> None:
        with atomic_write(self.path / LATEST) as file:
            file.write(result)

    def close(self) -> None:
        self._lock.release()

    def _snapshots(self) -> dict[int, Path]:
        matches = ((OURS.fullmatch(path.name), path) for path in self.path.iterdir())
        return {int(match[1]): path for match, path in matches if match}
