"""Joining snapshots that hold different rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stream_pca.errors import StreamPCAError
from stream_pca.history import History, changed_setting, marked
from stream_pca.keyed.fleet import Model
from stream_pca.stored import load_model
from stream_pca_connectors import sources
from stream_pca_connectors.shaping.options import meaning
from stream_pca_connectors.tables.notation import conflict


def merge_snapshots(paths: Sequence[Path]) -> tuple[Model, History]:
    """One model of all the rows. Snapshots that share rows or differ in options are refused."""
    merged: Any = None
    parts: list[tuple[Path, History]] = []
    for path in paths:
        pca, history = load_model(path)
        history = marked(history, path)
        for other, theirs in parts:
            if cause := _conflict(theirs, history):
                raise StreamPCAError(f"cannot merge {other} and {path}: {cause}")
        try:
            merged = pca if merged is None else merged.merge(pca)
        except StreamPCAError as error:
            raise StreamPCAError(f"{paths[0]} and {path}: {error}") from error
        parts.append((path, history))
    histories = [history for _, history in parts]
    # Only if every part has a position can one consumer go on from all of them.
    ends = [part.position for part in histories if part.position]
    if len(ends) < len(histories) or not (joined := sources.join(ends)):
        return merged, History.of_parts(histories)
    rest = History.of_parts([replace(part, position=None) for part in histories])
    return merged, replace(rest, position=joined)


def _conflict(one: History, other: History) -> str | None:
    if shared := sources.overlap(one.positions, other.positions):
        return f"they overlap, since both hold {shared}, which would count twice"
    if {*one.lineage} & {*other.lineage}:
        return "they overlap, since both come from the same run, whose rows would count twice"
    if one.positions and other.positions:
        # The way a file is laid out may differ; what a row means may not.
        roles = ("time_column", "weight_column", "by")
        before, now = (
            {name: part.settings.get(name) for name in roles} | meaning(part.settings)
            for part in (one, other)
        )
        if change := changed_setting(before, now):
            return f"their options differ: {change}"
    return conflict(one.notation, other.notation)
