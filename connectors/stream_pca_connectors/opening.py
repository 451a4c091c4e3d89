"""From a name and plain options to a source or a sink."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from stream_pca_connectors.files.options import FileOptions
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.protocol import Sink, Source, SourceError
from stream_pca_connectors.selection import Selection

if TYPE_CHECKING:
    from stream_pca_connectors.kafka.sink import Publisher

Group = TypeVar("Group", Selection, FileOptions, KafkaOptions)

OUTPUT_FORMATS = ("csv", "tsv", "jsonl", "parquet", "npy")
TEXT_FORMATS = ("csv", "tsv", "jsonl")
SPELLINGS = {"ndjson": "jsonl", "pq": "parquet"}
CONNECTION = frozenset({"kafka_config", "broker_timeout"})
"""The Kafka options that matter for writing too, and so go with any source."""
NEEDS = "needs"
"""The option that sets `Selection.features`, since `features` is an option of files."""


class CallError(SourceError, ValueError):
    """An option has a wrong value, or does not go with the source or the target."""


def is_topic(name: str) -> bool:
    return name.startswith("kafka://")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _names(group: type[Group]) -> set[str]:
    return {item.name for item in fields(group)}


def _group(group: type[Group], options: Mapping[str, Any]) -> Group:
    known = {NEEDS, *_names(Selection), *_names(FileOptions), *_names(KafkaOptions)}
    if unknown := options.keys() - known:
        raise CallError(f"there is no option named {', '.join(sorted(unknown))}")
    values: dict[str, Any] = {}
    for item in fields(group):
        if (value := options.get(item.name)) is not None:
            if isinstance(item.default, tuple):  # a lone string must not be taken letter by letter
                several = [value] if isinstance(value, str | int | float) else value
                value = tuple(map(str, several))
            values[item.name] = value
    try:
        return group(**values)
    except ValueError as error:
        raise CallError(str(error)) from error


def selection(options: Mapping[str, Any]) -> Selection:
    return _group(Selection, {**options, "features": options.get(NEEDS)})


def settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that decide which numbers are read, as plain JSON without the defaults."""
    groups = selection(options), _group(FileOptions, options)
    return {
        item.name: list(value) if isinstance(value, tuple) else value
        for group in groups
        for item in fields(group)
        if (value := getattr(group, item.name)) != item.default
        and item.name not in ("carry", "every_row", "features")
    }


def open_source(
    specs: Sequence[str],
    *,
    follow: bool = False,
    resumable: bool = False,
    ordered: bool = False,
    grow: bool = True,
    **options: Any,
) -> Source:
    """Open files or topics. `options` are the fields of the three groups of options.

    `resumable`: a snapshot will hold the position. `ordered`: merge partitions by time.
    `grow`: fields that come late may join the columns.
    """
    topics = [is_topic(spec) for spec in specs]
    if any(topics) and not all(topics):
        raise CallError("files and topics cannot be read in one run; fit each, then merge")
    foreign = _names(FileOptions) if any(topics) else _names(KafkaOptions) - CONNECTION
    if wrong := sorted(name for name in foreign if options.get(name) is not None):
        kind = "files" if any(topics) else "Kafka topics"
        raise CallError(f"{flag(wrong[0])} is for {kind}, and does not go with this source")
    chosen = selection(options)
    if any(topics):
        from stream_pca_connectors.kafka import open_topics

        kafka = _group(KafkaOptions, options)
        return open_topics(specs, chosen, kafka, follow=follow, ordered=ordered, grow=grow)
    from stream_pca_connectors.files import open_files

    files = _group(FileOptions, options)
    return open_files(specs, chosen, files, follow=follow, resumable=resumable)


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
    target: str, *, output_format: str | None = None, append: bool = False, **options: Any
) -> Sink:
    """Open a file, a topic, or `-` for standard output.

    A file appears whole when the sink closes. With `append` it grows instead, across restarts.
    """
    if is_topic(target):
        from stream_pca_connectors.kafka import open_topic_sink

        return open_topic_sink(target, _group(KafkaOptions, options))
    chosen = format_of(target, output_format)
    if chosen not in TEXT_FORMATS and (append or target == "-"):
        raise CallError(f"{chosen} cannot be written as a stream; use csv, tsv or jsonl")
    from stream_pca_connectors.sinks.targets import open_file_sink

    return open_file_sink(target, chosen, append=append)


def open_publisher(url: str, **options: Any) -> Publisher:
    from stream_pca_connectors import kafka

    return kafka.open_publisher(url, _group(KafkaOptions, options))
