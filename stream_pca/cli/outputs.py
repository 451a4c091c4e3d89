"""Checking and opening what a command writes."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stream_pca.cli.flags import Given
from stream_pca.errors import OptionError
from stream_pca.history import History
from stream_pca.service.options import RunOptions
from stream_pca_connectors.kafka.address import Address
from stream_pca_connectors.opening import is_topic, is_webhook, open_sink, would_read
from stream_pca_connectors.protocol import Sink


def save(state: Mapping[str, Any], history: History, path: Path) -> None:
    from stream_pca import snapshot

    snapshot.write(path, history.added_to(state))


def check_output(
    output: str | Path, sources: Sequence[str], *others: Path | None, again: bool = False
) -> None:
    """Refuse, before any work, an output that is an input or that has nowhere to go.

    With `again`, the sources are listed once more when the output exists.
    """
    if is_topic(str(output)):
        written = Address.parse([str(output)])
        if any(written.overlaps(Address.parse([source])) for source in filter(is_topic, sources)):
            raise OptionError(f"the output {output} is also an input; write to another topic")
        return
    if output == "-":
        return
    target = Path(output)
    if target == Path("-"):
        raise OptionError("a model cannot go to standard output; name a file, or use --json")
    if "://" in str(output) or is_webhook(str(output)):
        raise OptionError("the output must be a local file, or for rows a kafka:// topic")
    if target.is_dir():
        raise OptionError(f"the output {target} is a folder; name a file")
    if not target.parent.is_dir():
        raise FileNotFoundError(0, "no such folder for the output", str(target.parent))
    if again and would_read(sources, target):
        raise OptionError(f"the output {target} would be read as input; write it elsewhere")
    if not target.is_file():
        return
    from stream_pca_connectors.files.io.listing import expand

    files = [source for source in sources if source != "-" and not is_topic(source)]
    # A chained URL, such as zip://a.csv::b.zip, is stored in its last link.
    stores = [source.rpartition("::")[2] for source in files]
    inputs: list[Any] = [name.removeprefix("file://") for name in expand(stores)[0]]
    for other in filter(None, others):
        inputs += other.glob("snapshot-*.npz") if other.is_dir() else [other]
    for name in [*inputs, *([0] if "-" in sources else [])]:
        with suppress(OSError):  # a URL, say
            if os.path.samestat(os.stat(name), target.stat()):  # noqa: PTH116 - 0 is standard input
                raise OptionError(f"the output {target} is also an input; write to another file")


def writing(
    output: str,
    sources: Sequence[str],
    output_format: str | None,
    options: RunOptions,
    reading: Given,
    *,
    complete: bool = True,
) -> Sink:
    """The sink of a run's rows. See `open_sink`."""
    # A file that is replaced at the end would lose the rows from before a restart.
    grows = options.goes_on or options.append
    if is_webhook(output):
        from stream_pca_connectors.sinks.webhook import WebhookSink

        return WebhookSink(output, resumable=options.snapshots is not None)
    return open_sink(
        output, sources, output_format=output_format, append=grows, complete=complete, **reading
    )
