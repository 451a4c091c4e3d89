"""A run's sinks, kept in step with its snapshots."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from stream_pca.errors import StreamPCAError
from stream_pca_connectors.protocol import Sink

log = logging.getLogger(__name__)

Ends = list[dict[str, Any]]
"""For each sink, in order: its `name` and its `position`."""


def ends_of(sinks: Sequence[Sink]) -> Ends:
    return [{"name": sink.name(), "position": sink.position()} for sink in sinks]


def are_same(sinks: Sequence[Sink], ends: Ends) -> bool:
    return [sink.name() for sink in sinks] == [end["name"] for end in ends]


def refuse_repeats(sinks: Sequence[Sink]) -> None:
    """With nothing to resume from, an output's rows may be those that are about to be read."""
    if any(sink.holds_rows() for sink in sinks):
        raise StreamPCAError(
            "the output already holds rows, and there is no snapshot to tell which, so they "
            "could be written twice. Write to a new one, with --snapshots so that a restart "
            "resumes; or add to these rows with --append"
        )


def cut_back(sinks: Sequence[Sink], ends: Ends, *, may_change: bool) -> None:
    """Take each sink back to its end in a snapshot."""
    for sink, end in zip_longest(sinks, ends):
        if sink is None:
            log.warning(
                "this run does not write to %s as the last did, so it has a gap", end["name"]
            )
        elif end is None or end["name"] == sink.name():
            sink.seek(end and end["position"])
        else:
            change = f"the earlier rows went to {end['name']}, and not to {sink.name()}"
            if not may_change:
                raise StreamPCAError(f"{change}; --append sends the later rows there all the same")
            log.warning("%s", change)
