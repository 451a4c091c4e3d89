"""Where a model's rows came from: what a snapshot holds beside the model."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import reduce
from pathlib import Path
from typing import Any

from stream_pca_connectors.protocol import Position, Source
from stream_pca_connectors.tables.notation import joined

STALE_ROWS = 20
"""So many skipped rows in succession draw a warning."""


@dataclass(frozen=True)
class History:
    """Stored as a snapshot's `extra`. A model saved from Python has an empty one."""

    position: Position | None = None
    """Where the source stood. Every row before it is in the model, and no row after it."""
    earlier: list[Position] = field(default_factory=list)
    """The positions of the models that this one was started from or merged from."""
    lineage: list[str] = field(default_factory=list)
    """A mark for each run that gave rows. Two models that share one share rows."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The options that decide which numbers are read."""
    notation: dict[str, Any] = field(default_factory=dict)
    """How the source wrote its values, where there is more than one way."""
    left_out: dict[str, str] = field(default_factory=dict)
    set_aside: int = 0
    late: int = 0
    """Readings that came after their row was complete."""
    age: int = 0
    """The rows that were skipped after the last one that was learned."""

    @classmethod
    def from_extra(cls, extra: Mapping[str, Any] | None) -> History:
        stored = extra or {}
        return cls(**{item.name: stored[item.name] for item in fields(cls) if item.name in stored})

    def added_to(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """A snapshot of a job's state and this history."""
        return {**state, "extra": {**state.get("extra", {}), **vars(self)}}

    def after(self, source: Source) -> History:
        """With where the source stands, and what it has found."""
        status = source.status()
        return replace(
            self,
            position=source.position(),
            notation={**self.notation, **status.notation},
            left_out={**self.left_out, **status.left_out},
            set_aside=status.set_aside,
            late=status.late,
        )

    @classmethod
    def of_parts(cls, parts: Sequence[History]) -> History:
        """That of a merged model. The parts' positions are among the earlier ones."""
        return cls(
            earlier=[position for part in parts for position in part.positions],
            lineage=[mark for part in parts for mark in part.lineage],
            settings=next((part.settings for part in parts if part.settings), {}),
            notation=reduce(joined, (part.notation for part in parts), {}),
            left_out={name: why for part in parts for name, why in part.left_out.items()},
            set_aside=sum(part.set_aside for part in parts),
            late=sum(part.late for part in parts),
        )

    def with_gap_codes(self, given: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """The option `na`. A code that meant a gap still does, or it would be read as a value."""
        codes = dict.fromkeys([*self.settings.get("na", ()), *given])
        return {"na": tuple(codes)} if codes else {}

    @property
    def positions(self) -> list[Position]:
        return [*self.earlier, *([self.position] if self.position else [])]


def new_mark() -> str:
    return os.urandom(8).hex()


def marked(history: History, path: Path) -> History:
    """A model saved from Python has no marks, so its bytes stand in for one."""
    if history.lineage or path.is_dir():
        return replace(history, lineage=history.lineage or [str(path.resolve())])
    with path.open("rb") as file:
        return replace(history, lineage=[hashlib.file_digest(file, "sha256").hexdigest()[:16]])


def changed_setting(saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> str | None:
    """How a run would read other numbers than the run before it, if it would."""
    for name in sorted(saved.keys() | wanted.keys()):
        before, now = saved.get(name), wanted.get(name)
        if name == "na" and _only_adds_words(before or [], now or []):
            continue
        if before != now:
            return f"--{name.replace('_', '-')} was {_shown(before)} and is now {_shown(now)}"
    return None


def _only_adds_words(before: list[str], now: list[str]) -> bool:
    """A word was never learned as a number, so calling it missing changes no earlier row."""
    added = {*now} - {*before}
    return {*before} <= {*now} and not any(letter.isdigit() for code in added for letter in code)


def _shown(value: Any) -> str:
    if value is None:
        return "not given"
    return f'"{",".join(map(str, value)) if isinstance(value, list) else value}"'
