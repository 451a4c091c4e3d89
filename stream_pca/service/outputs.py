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
"""For each sink, in order: its `name` and `tag`, its `position` and any rows `waiting` in that."""


def ends_of(sinks: Sequence[Sink]) -> Ends:
    return [
        {"name": s.name(), "tag": s.tag(), "waiting": s.waiting(), "position": s.position()}
        for s in sinks
    ]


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


def cut_back(sinks: Sequence[Sink], ends: Ends, *, may_change: bool, may_drop: bool) -> None:
    """Take each sink back to its end in a snapshot: by name and tag, and then by name in order."""
    left, new, paired = [*ends], [*sinks], []
    for by_tag in (True, False):
        for sink in [*new]:
            alike = (end for end in left if end["name"] == sink.name())
            if end := next((e for e in alike if not by_tag or e.get("tag") == sink.tag()), None):
                left.remove(end)
                new.remove(sink)
                paired.append((sink, end["position"]))
    for other, end in zip_longest(new, left):
        if end is None:
            paired.append((other, None))
        elif end.get("waiting") and not may_drop:
            raise StreamPCAError(
                f"{end['waiting']:,} records still wait for {end['name']}; name it again with -o, "
                "or go on without them with --append"
            )
        elif other is None:
            log.warning(
                "this run does not write to %s as the last did, so it has a gap", end["name"]
            )
        else:
            change = f"the earlier rows went to {end['name']}, and not to {other.name()}"
            if not may_change:
                raise StreamPCAError(f"{change}; --append sends the later rows there all the same")
            log.warning("%s", change)
    for sink, position in paired:
        sink.seek(position)
