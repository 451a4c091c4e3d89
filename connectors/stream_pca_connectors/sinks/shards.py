"""A folder that holds one file of results for each input file."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path, PurePath
from typing import NamedTuple

import polars as pl
from xxhash import xxh3_128_hexdigest

from stream_pca_connectors.atomic import PARTIAL
from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.sinks.targets import WRITERS, WholeFileSink

SUCCESS = "_SUCCESS"
"""As in Spark's folders, it is there only while all the files are of one finished run."""
_ENDING = re.compile(r"(?<=.)(\.(?P<format>[a-z]\w*))??(\.(gz|bz2|xz|zstd?))?$", re.IGNORECASE)


class Shard(NamedTuple):
    source: str
    path: Path
    format: str


def shards(
    specs: Sequence[str], files: dict[str, str], folder: Path, output_format: str | None
) -> list[Shard]:
    """Each file keeps its place below what the specs have in common, and its format if it can.

    `specs` are absolute, as are the values of `files`, whose keys are their addresses.
    """
    wholes = {*map(PurePath, files.values())}
    stems = (
        PurePath(*takewhile(lambda part: not glob.has_magic(part), spec.parts))
        if not Path(spec).exists()
        else spec
        for spec in map(PurePath, specs)
    )
    root = os.path.commonpath([stem.parent if stem in wholes else stem for stem in stems])
    planned: dict[Path, Shard] = {}
    for address, name in files.items():
        place = PurePath(os.path.relpath(name, root))
        ending = _ENDING.search(place.name)
        if not ending or ".." in place.parts:
            raise SourceError(f"{name} is not below {root}, so it has no place in {folder}")
        own = (ending["format"] or "").lower()
        written = output_format or (own if own in WRITERS else "parquet")
        path = folder / place.with_name(f"{place.name[: ending.start()]}.{written}")
        if path in planned:
            other = files[planned[path].source]
            raise SourceError(f"{other} and {name} would both be written to {path}; rename one")
        planned[path] = Shard(address, path, written)
    return [*planned.values()]


class ShardSink(WholeFileSink):
    """It leaves out the columns that its folders' names hold, as in `lang=en/`."""

    def __init__(self, shard: Shard, folder: Path) -> None:
        shard.path.parent.mkdir(parents=True, exist_ok=True)
        super().__init__(shard.path, WRITERS[shard.format])
        parts = shard.path.parent.relative_to(folder).parts
        self._partitions = [part.partition("=")[0] for part in parts if "=" in part]

    def write(self, rows: pl.DataFrame, origin: Batch | None = None) -> None:
        super().write(rows.drop(self._partitions, strict=False), origin)


class Finished:
    """Digests of the shards that are done, in a file that only grows. Half a line matches none."""

    def __init__(self, path: Path | None, work: bytes) -> None:
        self._path, self._work = path, xxh3_128_hexdigest(work)
        self._done = {*path.read_text().split()} if path and path.exists() else set()

    def _digest(self, shard: Shard, version: object) -> str:
        status = shard.path.stat()
        told = self._work, str(shard.path.resolve()), status.st_size, status.st_mtime_ns, version
        return xxh3_128_hexdigest(ascii(told).encode())

    def has(self, shard: Shard, version: object) -> bool:
        """Whether this work made the file as it is now, from this version of its input."""
        return (
            bool(self._done) and shard.path.exists() and self._digest(shard, version) in self._done
        )

    def add(self, shard: Shard, version: object) -> None:
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                print(f"\n{self._digest(shard, version)}", end="", file=file)


def left_by_kills(folder: Path) -> Iterator[Path]:
    return folder.rglob(f".*.????????{PARTIAL}")
