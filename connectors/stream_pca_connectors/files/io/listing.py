"""From what the user typed to the files that it names."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from stream_pca_connectors.files.io.location import Location
from stream_pca_connectors.files.io.stores import (
    ZARR_MARKERS,
    with_whole_stores,
    without_companions,
)
from stream_pca_connectors.protocol import SourceError

# What lies beside the data in a folder: hidden files, Spark's markers, Excel's locks, downloads.
_NOT_DATA = re.compile(
    r"[._].*|~\$.*|.*~|(readme|license|licence|notice)(\.\w+)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|pdf|png|jpe?g|html?|py|ipynb|crc|md5|sha256|lock|tmp|part|partial|crdownload)"
    r"|.*\.(db|sqlite3?)-(wal|shm|journal)",
    re.IGNORECASE,
)
_NOT_OF_DATA = re.compile(r"\..*|_[^=]*|[^=]*(~|\.(tmp|part|partial))", re.IGNORECASE)
"""Folders. One that is named `key=value` is a partition, whatever the two look like."""


def expand(specs: Sequence[str]) -> tuple[list[str], SourceError | None]:
    """The files that `specs` name, each once, and what to say if one of them names none."""
    found: dict[str, str] = {}
    fault, real_folder = None, cache(os.path.realpath)
    for spec in specs:
        with Location(spec).explained():
            addresses = _remote(spec) if Location(spec).remote else _local(spec)
        if not addresses:
            fault = fault or SourceError(f"{Location(spec).label}: {_nothing_at(spec)}")
        for address in addresses:
            found.setdefault(address if "://" in address else _real(address, real_folder), address)
    # A shell has made `folder/*` into the names of all that is there.
    return without_companions(found.values()) if specs[1:] else [*found.values()], fault


def vanished(specs: Sequence[str], homes: dict[str, str]) -> str | None:
    """Which local path is not there, if one is not. `homes` is kept from call to call.

    A file that has been seen may be away for a while, as in a rotation, but not its folder.
    """
    gone = None
    for spec in (spec for spec in specs if spec != "-" and "://" not in spec):
        path = Path(os.path.expanduser(spec))  # noqa: PTH111 (Path fails on an unknown user)
        while glob.has_magic(str(path)) and not path.exists():
            path = path.parent
        if path.exists():
            homes[spec] = str(path if path.is_dir() else path.parent)
        elif not Path(home := homes.get(spec, str(path))).exists():
            gone = gone or f"{home} is not there"
    return gone


def _real(path: str, real_folder: Callable[[str], str]) -> str:
    """`os.path.realpath`, without going through the same folders for each file."""
    folder, name = os.path.split(path)
    return os.path.realpath(path) if os.path.islink(path) else f"{real_folder(folder)}/{name}"  # noqa: PTH114


def _nothing_at(spec: str) -> str:
    if Path(spec).is_dir():
        return "the folder holds no data files"
    return "no file matches" if glob.has_magic(spec) else "no such file"


def _local(spec: str) -> list[str]:
    if spec == "-":
        return [spec]
    spec = os.path.expanduser(spec)  # noqa: PTH111 (Path would drop a leading ./)
    if Path(spec).exists():
        return _in_order(_walk(spec, set())) if Path(spec).is_dir() else [spec]
    matches = glob.glob(spec, recursive=True)  # noqa: PTH207 (the pattern may be absolute)
    wanted = not spec.endswith("*")  # `*.tmp` asks for what `*` should pass over
    files = [m for m in matches if Path(m).is_file() and (wanted or _is_data(Path(m).name))]
    folders = (match for match in matches if Path(match).is_dir())
    return _in_order(files or (file for folder in folders for file in _walk(folder, set())))


def _walk(folder: str, visited: set[str]) -> Iterator[str]:
    """Links are followed, and a folder that cannot be listed is an error."""
    if (real := os.path.realpath(folder)) in visited:
        return
    visited.add(real)
    try:
        items = sorted(os.scandir(folder), key=lambda item: item.name)
    except FileNotFoundError:  # it was removed just now
        return
    if any(item.name in ZARR_MARKERS for item in items):
        yield folder
        return
    for item in items:
        if item.is_dir() and not _NOT_OF_DATA.fullmatch(item.name) and item.name != "lost+found":
            yield from _walk(item.path, visited)
        elif item.is_file() and _is_data(item.name):
            yield item.path.removeprefix("./")


def _remote(url: str) -> list[str]:
    if Location(url).http or "::" in url:
        return [url]
    import fsspec

    system, path = fsspec.url_to_fs(url)
    system.invalidate_cache()
    if system.isdir(path):
        found = with_whole_stores(system.find(path))
        paths = [file for file in found if _is_data(file[len(path) :].rstrip("/"))]
    else:
        paths = system.glob(path) if glob.has_magic(path) else [path]
    if url.startswith("file://"):
        return _in_order(paths)
    stem = re.split(r"[*?\[]", path)[0].rstrip("/")
    prefix = url[: url.rindex(stem)]  # the scheme, and any host and user
    return _in_order(prefix + file for file in paths)


def _is_data(path: str) -> bool:
    *folders, name = path.split("/")
    return not (_NOT_DATA.fullmatch(name) or any(map(_NOT_OF_DATA.fullmatch, folders)))


def _in_order(paths: Iterable[str]) -> list[str]:
    """The files of rows, sorted as people count: part-2 before part-10."""
    return sorted(
        without_companions([*paths]),
        key=lambda path: re.sub("[0-9]+", lambda run: run[0].zfill(24), path),
    )
