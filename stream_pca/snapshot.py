"""The snapshot file: a tree of plain values and arrays in one `.npz`. See docs/snapshots.md."""

from __future__ import annotations

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import NewerSnapshotError, SnapshotError
from stream_pca.rows.arrays import State
from stream_pca_connectors.atomic import atomic_write

FORMAT_VERSION = 1
_ARRAY = "$array"

PathLike = str | os.PathLike[str]


def write(path: PathLike, tree: State) -> None:
    arrays: dict[str, NDArray[Any]] = {}
    meta = json.dumps(_without_arrays(tree, "", arrays))
    with atomic_write(path) as file:
        np.savez(file, format_version=FORMAT_VERSION, meta=meta, allow_pickle=False, **arrays)


def _without_arrays(node: Any, key: str, arrays: dict[str, NDArray[Any]]) -> Any:
    if isinstance(node, np.ndarray):
        arrays[key[1:]] = node
        return {_ARRAY: key[1:]}
    if isinstance(node, dict):
        return {name: _without_arrays(v, f"{key}/{name}", arrays) for name, v in node.items()}
    if isinstance(node, list | tuple):
        return [_without_arrays(v, f"{key}/{i}", arrays) for i, v in enumerate(node)]
    return node.item() if isinstance(node, np.generic) else node


def read(path: PathLike) -> State:
    with Path(path).open("rb") as file:
        try:
            # NumPy stops where an array's header says to, short of the checksum if that is damaged.
            with zipfile.ZipFile(file) as archive:
                if (member := archive.testzip()) is not None:
                    raise ValueError(f"{member} fails its checksum")
            file.seek(0)
            with np.load(file, allow_pickle=False) as arrays:
                version = int(arrays["format_version"])
                if version == FORMAT_VERSION:
                    tree: State = json.loads(
                        str(arrays["meta"]),
                        object_hook=lambda node: (
                            arrays[node[_ARRAY]] if [*node] == [_ARRAY] else node
                        ),
                    )
                    return tree
        except Exception as error:  # damaged bytes can make zipfile or NumPy raise anything
            raise damaged(path, error) from error
    if version > FORMAT_VERSION:
        raise NewerSnapshotError(
            f"{path} is a snapshot of format version {version}, newer than this release reads "
            f"({FORMAT_VERSION}); upgrade stream-pca"
        )
    raise damaged(path, ValueError(f"there is no format version {version}"))


def damaged(path: PathLike, cause: Exception) -> SnapshotError:
    return SnapshotError(f"{path} is truncated, corrupt or not a stream-pca snapshot ({cause})")


def newest_first(folder: PathLike) -> list[Path]:
    """A folder's periodic snapshots, by number; failing those, any `.npz`, by time of writing."""
    numbered = sorted(Path(folder).glob("snapshot-[0-9]*.npz"), reverse=True)
    others = Path(folder).glob("*.npz")
    return numbered or sorted(others, key=lambda path: (path.stat().st_mtime, path), reverse=True)
