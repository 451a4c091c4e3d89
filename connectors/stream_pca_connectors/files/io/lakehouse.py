"""Table formats, whose folders hold files that are no longer part of the table."""

from __future__ import annotations

import glob
import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import unquote

from stream_pca_connectors.files.io.listing import expand
from stream_pca_connectors.files.io.location import Location
from stream_pca_connectors.protocol import OtherDataError, SourceError, needs_library

MARKERS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json*", "Hudi": ".hoodie"}
_STORED = (".parquet", ".orc", ".avro")


class Tables:
    """Lists a source's files, leaving out those of Delta tables that hold no live rows.

    A table is read as it stood at one version. After that come the files that later commits
    appended, as in Spark's streaming: a compaction brings no rows, and a deletion is refused.
    """

    def __init__(self) -> None:
        self.state: dict[str, dict[str, Any]] = {}
        """By each table's id: its `root`, a `version`, and whether all up to that is `read`."""
        self._listed: dict[str, int] = {}
        self._roots: set[str] = set()

    def locations(self, specs: Sequence[str]) -> tuple[list[Location], SourceError | None]:
        """As `expand`."""
        # Logs first, so that each file in them is there to be found.
        self._listed = {}
        self._roots = {root for root in self._roots if _holds(root, MARKERS["Delta"])}
        live = {file: root for root in sorted(self._roots) for file in self._files(root)}
        addresses, fault = expand(specs)
        root_of = _root_finder()
        stored = (address for address in addresses if address.endswith(_STORED))
        if roots := {root for each in stored if (root := root_of(each))} - self._roots:
            self._roots |= roots
            return self.locations(specs)
        locations = []
        for address in addresses:
            if live.pop(_resolved(address), None) if self._roots else None:
                locations.append(Location(address, in_table=True))
            elif not (self._roots and root_of(address)) or not _is_taken_in(address, specs):
                locations.append(Location(address))
        for file, root in live.items():
            if not file.startswith(root) or Location(file).signature() is None:
                raise SourceError(f"the Delta table {Location(root).label} lacks its file {file}")
        if addresses and not locations:
            fault = fault or SourceError("the Delta table has no live file here")
        return locations, fault

    def check(self, saved: Collection[str], read: list[str], listed: list[Location]) -> None:
        """Refuse to go on from files that were `read` without the log, unless they are live."""
        others = {*read} - {location.key for location in listed}
        for root in (self.state[id_]["root"] for id_ in self.state.keys() - saved):
            if any(_resolved(name).startswith(f"{root}/") for name in others):
                raise OtherDataError(
                    f"the snapshot holds rows that have left the Delta table {root}"
                )

    def note_all_read(self) -> None:
        for key, version in self._listed.items():
            self.state[key] = self.state[key] | {"version": version, "read": True}

    def _files(self, root: str) -> list[str]:
        location = Location(root)
        with needs_library(f"the Delta table {location.label}", "delta", "deltalake"):
            from deltalake import DeltaTable
        with location.explained():
            table = DeltaTable(root)
            latest, metadata = table.version(), table.metadata()
            own = str(metadata.id)
            saved = self.state.get(own, {"version": latest, "read": False})
            others = (each["root"] for id_, each in self.state.items() if id_ != own)
            if own in self._listed:
                raise SourceError(f"{location.label} is a copy of the Delta table {saved['root']}")
            if location.key in others or saved["version"] > latest:
                raise OtherDataError(f"the Delta table {location.label} has been made anew")
            if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
                raise _unsupported(location, "column mapping", "export it as Parquet")
            files = []
            if not saved["read"]:
                table.load_as_version(saved["version"])
                adds = table.get_add_actions()
                may_delete = "deletion_vector" in adds.column_names
                if may_delete and any(adds["deletion_vector"].to_pylist()):
                    raise _unsupported(location, "deletion vectors", "REORG it with APPLY (PURGE)")
                files = table.file_uris()
            for version in range(saved["version"] + 1, latest + 1):
                files += _appended(location, version)
        self.state[own], self._listed[own] = saved | {"root": location.key}, latest
        return [*map(_resolved, files)]


def _unsupported(table: Location, feature: str, advice: str) -> SourceError:
    return SourceError(f"the Delta table {table.label} has {feature}, which is not read; {advice}")


def _appended(table: Location, version: int) -> Iterator[str]:
    """The files of new rows in one commit. The library tells only what is live after it."""
    import fsspec

    try:
        with fsspec.open(f"{table.address}/_delta_log/{version:020}.json", expand=False) as log:
            actions = [json.loads(line) for line in log if line.strip()]
    except FileNotFoundError:
        raise OtherDataError(f"the log of {table.label} no longer has version {version}") from None
    for action in actions:
        if action.get("remove", {}).get("dataChange"):
            raise OtherDataError(
                f"version {version} of the Delta table {table.label} deleted or changed rows, "
                "which cannot be taken back"
            )
        if action.get("add", {}).get("dataChange"):
            path = unquote(action["add"]["path"])
            yield path if re.match(r"\w+:/|/", path) else f"{table.address}/{path}"


def _is_taken_in(address: str, specs: Sequence[str]) -> bool:
    """Whether a file in a table's folder passes for the table's, unlike an export that is named."""
    return address.endswith(_STORED) or address not in specs


def _resolved(address: str) -> str:
    return address if "://" in address else os.path.realpath(address)


def _root_finder() -> Callable[[str], str | None]:
    """A function from a file to the Delta table that it is in, if any. Others are refused."""

    @cache
    def above(folder: str) -> str | None:
        parent, _, name = folder.rpartition("/")
        for kind, marker in MARKERS.items() if "=" not in name else ():
            if not _holds(folder, marker):
                continue
            if kind == "Delta":
                return folder
            raise SourceError(
                f"{Location(folder).label} is an Apache {kind} table, whose folder also holds "
                "deleted and replaced rows. It is not read; export its rows as Parquet"
            )
        return above(parent) if parent and not parent.endswith(":/") else None

    def root_of(address: str) -> str | None:
        if Location(address).http or "::" in address:
            return None
        return above(_resolved(address).replace(os.sep, "/").rpartition("/")[0])

    return root_of


def _holds(folder: str, marker: str) -> bool:
    if "://" not in folder:
        return any(glob.iglob(marker, root_dir=folder or "/"))  # noqa: PTH207
    import fsspec

    with Location(folder).explained(), suppress(PermissionError):  # above what was granted
        system, path = fsspec.url_to_fs(folder)
        return bool(system.glob(f"{path}/{marker}"))
    return False
