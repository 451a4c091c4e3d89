"""A folder of numbered snapshots, with one writer at a time."""

from __future__ import annotations

import os
from pathlib import Path

from filelock import FileLock, Timeout

from stream_pca import snapshot
from stream_pca.errors import StreamPCAError
from stream_pca.rows.arrays import State
from stream_pca_connectors.atomic import PARTIAL, atomic_write

NAME = "snapshot-{:012d}.npz"
"""Only files named like this are resumed from or pruned."""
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

    def newest(self) -> tuple[Path, State] | None:
        """The newest snapshot that opens, or None in a folder that has none yet."""
        paths = [*self._snapshots().values()]
        if newest := snapshot.open_newest(paths, snapshot.read):
            self._damaged = paths[: paths.index(newest[0])]
        return newest

    def save(self, state: State) -> None:
        """Add a snapshot. Old ones go only once it is safely on disk."""
        path = self.path / NAME.format(self._number + 1)
        try:
            snapshot.write(path, state)
        except OSError as error:
            raise StreamPCAError(
                f"cannot write {path}: {error.strerror}. Earlier snapshots are unharmed; "
                "mend this and run the same command to resume"
            ) from error
        self._number += 1
        while self._damaged:  # or they would count among those kept
            damaged = self._damaged.pop()
            damaged.replace(damaged.with_suffix(".damaged"))
        for old in [*self._snapshots().values()][self._keep :]:
            old.unlink(missing_ok=True)

    def export(self, result: bytes) -> None:
        with atomic_write(self.path / LATEST) as file:
            file.write(result)

    def close(self) -> None:
        self._lock.release()

    def _snapshots(self) -> dict[int, Path]:
        found = snapshot.numbered(self.path)
        return {number: path for number, path in found if path.name == NAME.format(number)}
