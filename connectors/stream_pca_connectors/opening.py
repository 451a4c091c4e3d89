"""From a name and plain options to a source or a sink."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stream_pca_connectors.files.options import FileOptions
from stream_pca_connectors.kafka.options import CONNECTION, KafkaOptions
from stream_pca_connectors.options import CallError, build, flag, options_of
from stream_pca_connectors.protocol import Sink, Source
from stream_pca_connectors.selection import Demand, Selection
from stream_pca_connectors.shaping.options import Shaping
from stream_pca_connectors.sources import module_for, source_modules

if TYPE_CHECKING:
    from stream_pca_connectors.kafka.sink import Publisher

OUTPUT_FORMATS = ("csv", "tsv", "jsonl", "parquet", "npy")
TEXT_FORMATS = ("csv", "tsv", "jsonl")
WEBHOOK = "webhook"
"""Stands for the format of one."""
SPELLINGS = {"ndjson": "jsonl", "pq": "parquet"}


def is_topic(name: str) -> bool:
    return name.startswith("kafka://")


def is_webhook(name: str) -> bool:
    return name.lower().startswith(("http:", "https:"))


def selection(options: Mapping[str, Any], demand: Demand | None = None) -> Selection:
    groups = Selection, Shaping, *(module.Options for module in source_modules().values())
    if unknown := set(options).difference(*map(options_of, groups)):
        raise CallError(f"there is no option named {', '.join(sorted(unknown))}")
    return replace(build(Selection, options), **vars(demand or Demand()))


def settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that decide which numbers are read, as plain JSON without the defaults."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for group in (selection(options), build(Shaping, options), build(FileOptions, options))
        for name, item in options_of(group).items()
        if (value := getattr(group, name)) != item.default
    }


def open_source(
    specs: Sequence[str],
    demand: Demand | None = None,
    *,
    follow: bool = False,
    resumable: bool = False,
    **options: Any,
) -> Source:
    """Open paths or URLs of one kind. `options` are of `Selection`, `Shaping` and that kind."""
    module, *others = dict.fromkeys(map(module_for, specs))
    if others:
        raise CallError(
            f"{module.TITLE} and {others[0].TITLE} cannot be read in one run; fit each, then merge"
        )
    chosen = selection(options, demand)
    for other in source_modules().values():
        for name in sorted(
            options_of(other.Options).keys() - options_of(module.Options) - CONNECTION
        ):
            if options.get(name) is not None:
                raise CallError(
                    f"{flag(name)} is for {other.TITLE}, and does not go with this source"
                )
    own = build(module.Options, options)
    return shaped(
        lambda read: module.open_source(specs, read, own, follow=follow, resumable=resumable),
        chosen,
        options,
        live=follow or "-" in specs,
        resumable=resumable,
        piped=not follow and "-" in specs,
    )


def shaped(
    open_records: Callable[[Selection], Source],
    wanted: Selection,
    options: Mapping[str, Any],
    *,
    live: bool = False,
    resumable: bool = False,
    piped: bool = False,
) -> Source:
    """A source of the rows that are `wanted`, through any `Shaping` that is among the options."""
    if not (shaping := build(Shaping, options)):
        return open_records(wanted)
    from stream_pca_connectors.shaping.source import ShapedSource

    records = open_records(shaping.of_source(wanted))
    return ShapedSource(records, shaping, wanted, live=live, piped=piped, resumable=resumable)


def would_read(specs: Sequence[str], file: Path) -> bool:
    """Whether a folder or a glob among `specs` would take in this file, once it exists."""
    file = file.resolve()
    for spec in (Path(spec).resolve() for spec in specs if spec != "-" and "://" not in spec):
        if spec.is_dir() and file.is_relative_to(spec):
            if not any(part.startswith((".", "_")) for part in file.relative_to(spec).parts):
                return True
        elif file.match(str(spec)) or ("**" in spec.parts and fnmatch(str(file), str(spec))):
            return True
    return False


def format_of(target: str, output_format: str | None = None) -> str:
    """The format that rows written to `target` will have."""
    if is_topic(target):
        return "jsonl"
    suffix = Path(target).suffix.lower().removeprefix(".")
    chosen = output_format or SPELLINGS.get(suffix, suffix) or "csv"
    if chosen not in OUTPUT_FORMATS:
        endings = ", ".join(f".{name}" for name in OUTPUT_FORMATS)
        raise CallError(f"cannot tell a format from {target}; use {endings} or --output-format")
    return chosen


def open_sink(
    target: str,
    sources: Sequence[str] = (),
    *,
    output_format: str | None = None,
    append: bool = False,
    complete: bool = True,
    **options: Any,
) -> Sink:
    """Open a file, a topic, or `-` for standard output.

    A file appears whole when the sink closes. With `append` it grows instead, across restarts,
    and if it is to be `complete` it does not go on without the rows of earlier runs.
    """
    if is_topic(target):
        from stream_pca_connectors.kafka.sink import TopicSink

        return TopicSink(target, build(KafkaOptions, options), sources)
    chosen = format_of(target, output_format)
    from stream_pca_connectors.sinks.growing import AppendingSink, SpoolingSink
    from stream_pca_connectors.sinks.targets import WRITERS, StreamSink, WholeFileSink

    path, writer, text = Path(target), WRITERS[chosen], chosen in TEXT_FORMATS
    if target == "-":
        if not text:
            raise CallError(f"{chosen} cannot be written as a stream; use csv, tsv or jsonl")
        return StreamSink(sys.stdout.buffer, writer, owned=False)
    if path.exists() and not path.is_file():  # a pipe or a device
        return StreamSink(path.open("wb"), writer)
    if append:
        return (AppendingSink if text else SpoolingSink)(path, chosen, complete=complete)
    return WholeFileSink(path, writer)


def open_publisher(url: str, sources: Sequence[str] = (), **options: Any) -> Publisher:
    from stream_pca_connectors.kafka.sink import Publisher

    return Publisher(url, build(KafkaOptions, options), sources)
