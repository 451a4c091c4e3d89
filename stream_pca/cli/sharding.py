"""`transform -o FOLDER/`: a run for each input file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from stream_pca.cli.flags import Given, refuse_clashes
from stream_pca.cli.messages import say
from stream_pca.errors import OptionError
from stream_pca.service.options import RunOptions
from stream_pca_connectors.files.io.lakehouse import Tables
from stream_pca_connectors.files.io.listing import expand
from stream_pca_connectors.files.io.location import Location
from stream_pca_connectors.opening import is_topic, settings, would_read
from stream_pca_connectors.options import build
from stream_pca_connectors.protocol import Sink
from stream_pca_connectors.shaping.options import Shaping
from stream_pca_connectors.sinks.shards import (
    SUCCESS,
    Finished,
    Shard,
    ShardSink,
    left_by_kills,
    shards,
)


def for_each_file(
    project: Callable[[Sequence[str], Sink, str, RunOptions], int],
    work: bytes,
    sources: Sequence[str],
    folder: Path,
    output_format: str | None,
    options: RunOptions,
    reading: Given,
    prune: bool,
) -> None:
    """`work` stands for what `project` does. Under --snapshots, what it has done is passed over.

    `project` returns its count of rows.
    """
    locations = _files(sources, options, reading)
    specs = [
        Location(spec if "://" in spec else str(Path(spec).expanduser())).key for spec in sources
    ]
    planned = shards(specs, {each.address: each.key for each in locations}, folder, output_format)
    ledger = Path(options.snapshots, ".finished") if options.snapshots else None
    finished = Finished(ledger, work + ascii(settings(reading)).encode())
    ours = Finished(ledger, b"")  # whatever the work and the input were
    written = {shard.path.resolve() for shard in planned}
    read = {Path(shard.source).resolve() for shard in planned}
    if written & read or would_read(sources, planned[0].path):
        raise OptionError(f"the output {folder} would be read as input; write it elsewhere")
    there = map(Path, expand([str(folder)])[0] if folder.is_dir() else ())
    strays = [path for path in there if path.resolve() not in written]
    unread = (path for path in strays if path.resolve() not in read)
    gone = [path for path in unread if prune and ours.has(Shard("", path, ""), None)]
    if not options.append and (kept := {*strays} - {*gone}):
        raise OptionError(
            f"{min(kept)} stands for none of the input files, so the folder could hold its rows "
            "twice. Delete it or write to a new folder, or keep such files with --append. --prune "
            "deletes those that runs with the same --snapshots wrote"
        )
    folder.mkdir(exist_ok=True)
    for path in [folder / SUCCESS, *left_by_kills(folder)]:
        path.unlink(missing_ok=True)
    once, passed = replace(options, snapshots=None, append=False), 0
    for location, shard in zip(locations, planned, strict=True):
        version = location.key, location.signature()
        if finished.has(shard, version):
            passed += 1
            continue
        if not project([shard.source], ShardSink(shard, folder), shard.format, once):
            shard.path.unlink()  # with no rows to tell its columns, it would differ from the rest
            continue
        ours.add(shard, None)
        # A server may not say when its file changes, nor does a folder such as zarr's.
        if location.regular or (location.remote and any(version[1] or ())):
            finished.add(shard, version)
    for path in gone:
        path.unlink()
        say(f"deleted {path}, whose input is gone")
    (folder / SUCCESS).touch()
    if passed:
        say(f"{passed:,} of {len(planned):,} files were done before")


def _files(sources: Sequence[str], options: RunOptions, reading: Given) -> list[Location]:
    clashes = {
        "a topic or standard input": any(is_topic(each) or each == "-" for each in sources),
        "--follow; run it again with --snapshots, which does only what is new": options.follow,
        "--pivot, --resample or --rate, whose rows may span files": build(Shaping, reading),
    }
    refuse_clashes("an output folder, with a file for each input,", clashes)
    locations, fault = Tables().locations(sources)
    if fault:
        raise fault
    return locations
