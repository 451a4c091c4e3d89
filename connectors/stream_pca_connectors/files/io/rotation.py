"""Where the files of a log are after rotation, if the source does not name them."""

from __future__ import annotations

import os
from collections import defaultdict
from contextlib import suppress

from stream_pca_connectors.files.io.ledger import log_of, unpacked


class Folders:
    """Lists each folder once."""

    def __init__(self) -> None:
        self._listed: set[str] = set()
        self._by_inode: dict[tuple[str, int], str] = {}
        self._packed: dict[str, list[str]] = defaultdict(list)
        self._by_log: dict[str, list[str]] = defaultdict(list)

    def _list(self, name: str) -> str:
        folder = os.path.dirname(name)  # noqa: PTH120
        if folder not in self._listed and "://" not in name:
            self._listed.add(folder)
            with suppress(OSError):
                for item in list(os.scandir(folder)):
                    if item.is_file():
                        self._by_inode[folder, item.inode()] = item.path
                        self._by_log[log_of(item.path)].append(item.path)
                        if unpacked(item.path) != item.path:
                            self._packed[unpacked(item.path)].append(item.path)
        return folder

    def renamed(self, name: str, inode: int) -> str | None:
        """The file with this inode, in the folder of that name."""
        return self._by_inode.get((self._list(name), inode))

    def packed(self, name: str) -> list[str]:
        """The compressed files of this name."""
        self._list(name)
        return self._packed.get(name, [])

    def of_log(self, log: str) -> list[str]:
        self._list(log)
        return self._by_log.get(log, [])


def is_numbered(name: str) -> bool:
    """Whether rotation may have named it, as `a.csv.2.gz` or `a.csv-20270102`."""
    return log_of(name) != unpacked(name) and unpacked(name)[-1].isdigit()
