"""The names that compression and log rotation give, and finding the files that have them."""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import takewhile

_PACKED = re.compile(r"\.(gz|bz2|xz|zstd?)$")
_ENDING = re.compile(r"(?<=[^/\\])([._-][0-9][0-9_T-]*|\.old|\.bak)$")
_NUMBER = r"(\.[0-9]{1,4}|[._-][0-9]{4}[0-9_T-]{4,})"
_BEFORE_EXTENSION = re.compile(rf"(?<=[^/\\]){_NUMBER}(?=\.[A-Za-z]+$)")
_EXTENSION = re.compile(r"\.(csv|tsv|txt|dat|log|out|json|jsonl|ndjson)$", re.IGNORECASE)


def unpacked(name: str) -> str:
    return _PACKED.sub("", name)


def log_of(name: str) -> str:
    """The name of the log that a file's ending shows it to be rotated from, or else its own.

    >>> log_of("a.csv.2.gz"), log_of("a.csv-20270102"), log_of("a.2.csv")
    ('a.csv', 'a.csv', 'a.2.csv')
    """
    return _ENDING.sub("", unpacked(name))


def possible_log_of(name: str) -> str:
    """The same, where a number may also stand before the extension, as in other files' names.

    >>> possible_log_of("a.2.csv.gz"), possible_log_of("a-20270102.csv"), possible_log_of("a-2.csv")
    ('a.csv', 'a.csv', 'a-2.csv')
    """
    return _BEFORE_EXTENSION.sub("", log_of(name))


def lasting_name(name: str) -> str:
    """The name that a file has in common with what it is compressed or rotated to.

    A number may as well be a device's, so it must follow an extension, or the log must be there.

    >>> [lasting_name(name) for name in ("/no/a.csv.2.gz", "/no/pump-2.gz", "/no/pump.2.csv")]
    ['/no/a.csv', '/no/pump-2', '/no/pump.2.csv']
    """
    if os.path.isfile(log := possible_log_of(name)):  # noqa: PTH113
        return log
    return log_of(name) if _EXTENSION.search(log_of(name)) else unpacked(name)


class Folders:
    """The local folders at one moment. Each is listed once."""

    def __init__(self) -> None:
        self._files, self._inodes = cache(self._list), cache(self._by_inode)
        self.within = cache(self._within)

    def _items(self, folder: str) -> list[os.DirEntry[str]]:
        with suppress(OSError):
            return [] if "://" in folder else list(os.scandir(folder))
        return []

    def _list(self, folder: str) -> list[tuple[str, int]]:
        return sorted((item.name, item.inode()) for item in self._items(folder) if item.is_file())

    def _by_inode(self, folder: str) -> dict[int, str]:
        return {inode: f"{folder}{os.sep}{name}" for name, inode in self._files(folder)}

    def _within(self, folder: str) -> list[str]:
        return [item.path for item in self._items(folder) if item.is_dir()]

    def renamed(self, name: str, inode: int) -> str | None:
        """The file with this inode, in the folder of that name."""
        return self._inodes(os.path.split(name)[0]).get(inode)

    def alike(self, name: str, folder: str | None = None) -> Iterator[str]:
        """The files whose names begin with this one's stem, beside it by default."""
        own, base = os.path.split(name)
        folder, stem = folder or own, os.path.splitext(base)[0]  # noqa: PTH122
        files = self._files(folder)
        later = (files[at][0] for at in range(bisect_left(files, (stem,)), len(files)))
        for other in takewhile(lambda other: other.startswith(stem), later):
            yield f"{folder}{os.sep}{other}"

    def rotated(self, log: str, folder: str | None = None) -> Iterator[str]:
        """Those that have the log's name with a number or a date."""
        stem, extension = map(re.escape, os.path.splitext(os.path.split(log)[1]))  # noqa: PTH122
        pattern = re.compile(f"{stem}({extension}{_NUMBER}|{_NUMBER}{extension})")
        for name in self.alike(log, folder):
            if pattern.fullmatch(unpacked(os.path.split(name)[1])):
                yield name
