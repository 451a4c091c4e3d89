"""The snapshot file: a tree of plain values and arrays in one `.npz`. See docs/snapshots.md."""

from __future__ import annotations

import json
import logging
import os
import re
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import NewerSnapshotError, SnapshotError
from stream_pca.rows.arrays import State, Unsaved
from stream_pca_connectors.atomic import atomic_write
from stream_pca_connectors.protocol import array_from_plain, array_to_plain

log = logging.getLogger("stream_pca")
T = TypeVar("T")

FORMAT_VERSION = 4
_NUMBERED = re.compile(r"snapshot-([0-9]+).*\.npz")
_ARRAY, _BYTES = "$array", "$bytes"

PathLike = str | os.PathLike[str]


def write(path: PathLike, tree: State) -> None:
    arrays: dict[str, NDArray[Any]] = {}
    meta = json.dumps(_without_arrays(tree, "", arrays))
    with atomic_write(path, private=holds_rows(tree)) as file:
        np.savez(file, format_version=FORMAT_VERSION, meta=meta, allow_pickle=False, **arrays)


def holds_rows(tree: State) -> bool:
    """Whether rows of the data may be in it. Only what is known to be a bare summary is not."""
    model, extra = tree.get("model"), tree.get("extra") or {}
    if model and (
        model["method"] != "covariance" or model["memory"].keys() - {"summary", "newest"}
    ):
        return True
    if "members" in tree.get("keyed", ()):
        return True
    positions = [extra.get("position"), *extra.get("earlier", ())] if "lineage" in extra else []
    return "job" in extra or any(position and position.get("held_rows") for position in positions)


def _with_arrays(arrays: Any, node: dict[str, Any]) -> Any:
    if [*node] == [_ARRAY]:
        return arrays[node[_ARRAY]]
    return arrays[node[_BYTES]].tobytes() if [*node] == [_BYTES] else node


def _without_arrays(node: Any, key: str, arrays: dict[str, NDArray[Any]]) -> Any:
    if isinstance(node, np.ndarray):
        arrays[key[1:]] = node
        return {_ARRAY: key[1:]}
    if isinstance(node, bytes):
        arrays[key[1:]] = np.frombuffer(node, np.uint8)
        return {_BYTES: key[1:]}
    if isinstance(node, Unsaved):
        return None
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
                if 1 <= version <= FORMAT_VERSION:
                    hook = partial(_with_arrays, arrays)
                    tree: State = json.loads(str(arrays["meta"]), object_hook=hook)
                    return tree
        except Exception as error:  # damaged bytes can make zipfile or NumPy raise anything
            raise damaged(path, error) from error
    if version > FORMAT_VERSION:
        raise NewerSnapshotError(
            f"{path} is a snapshot of format version {version}, newer than this release reads "
            f"({FORMAT_VERSION}); upgrade stream-pca"
        )
    raise damaged(path, ValueError(f"there is no format version {version}"))


def load(path: PathLike, restore: Callable[[State], T]) -> tuple[T, State | None]:
    """(what `restore` makes of a snapshot, its `extra`). Of a folder, the newest sound one."""

    def opened(file: PathLike) -> tuple[T, State | None]:
        state = read(file)
        try:
            return restore(state), state["extra"]
        except (LookupError, TypeError, AttributeError) as error:
            raise damaged(file, error) from error

    if not Path(path).is_dir():
        return opened(path)
    if not (newest := open_newest(newest_first(path), opened)):
        raise SnapshotError(f"there is no snapshot (*.npz) in {path}")
    return newest[1]


def packed(tree: Any) -> bytes:
    """As MessagePack. An array is extension 0: MessagePack of its type, shape and bytes."""
    from msgspec import msgpack

    def plain(node: Any) -> Any:
        if isinstance(node, np.ndarray):
            return msgpack.Ext(0, msgpack.encode(array_to_plain(node)))
        return None if isinstance(node, Unsaved) else node.item()

    return msgpack.encode(tree, enc_hook=plain)


def unpacked(data: bytes) -> Any:
    from msgspec import msgpack

    return msgpack.decode(data, ext_hook=lambda _, plain: array_from_plain(msgpack.decode(plain)))


def damaged(path: PathLike, cause: Exception) -> SnapshotError:
    return SnapshotError(f"{path} is truncated, corrupt or not a stream-pca snapshot ({cause})")


def numbered(folder: PathLike) -> list[tuple[int, Path]]:
    """A folder's periodic snapshots, the highest number first."""
    matches = ((_NUMBERED.fullmatch(path.name), path) for path in Path(folder).glob("*.npz"))
    return sorted(((int(match[1]), path) for match, path in matches if match), reverse=True)


def newest_first(folder: PathLike) -> list[Path]:
    """A folder's periodic snapshots; failing those, any `.npz`, by time of writing."""
    others = Path(folder).glob("*.npz")
    return [path for _, path in numbered(folder)] or sorted(
        others, key=lambda path: (path.stat().st_mtime, path), reverse=True
    )


def open_newest(paths: Sequence[Path], open: Callable[[Path], T]) -> tuple[Path, T] | None:
    """The first of these that is not damaged, opened. None if there are no paths."""
    faults: list[SnapshotError] = []
    for path in paths:
        try:
            opened = open(path)
        except NewerSnapshotError:
            raise
        except SnapshotError as error:
            faults.append(error)
        else:
            for fault in faults:
                log.warning("%s; falling back to %s", fault, path.name)
            return path, opened
    if faults:
        raise SnapshotError(f"no snapshot in {paths[0].parent} can be opened: {faults[0]}")
    return None
