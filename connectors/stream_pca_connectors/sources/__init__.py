"""The kinds of source, a module each, and what can be asked of their positions.

`NAME.py` reads `NAME://` URLs, and its positions are of that `kind`. Files take the rest. It has:

- `TITLE`: what it reads, in the plural;
- `Options`: a frozen dataclass of `option` fields;
- `open_source(specs, selection, options, *, follow, resumable)`: with `follow` the source waits
  for more rows, and if `resumable` its position will be saved;
- perhaps `overlap(one, other)` and `join(positions)`, for positions of its own kind.

Each is imported for every command, so it loads its client only in `open_source`.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import import_module
from itertools import product
from typing import Any

from stream_pca_connectors.protocol import SHAPING, OtherDataError, Position, Source


@cache
def source_modules() -> dict[str, Any]:
    found = (module.name for module in pkgutil.iter_modules(__path__))
    return {name: import_module(f"{__name__}.{name}") for name in found}


def module_for(spec: str) -> Any:
    scheme, is_url, _ = spec.partition("://")
    return source_modules()[scheme if is_url and scheme in source_modules() else "files"]


def seek(source: Source, position: Position) -> None:
    """Resume from a position that any kind of source may have given."""
    if (theirs := position["kind"]) != (ours := source.position()["kind"]):
        raise OtherDataError(f'the snapshot is of a source of the kind "{theirs}", not "{ours}"')
    source.seek(position)


def overlap(ours: Iterable[Position], theirs: Iterable[Position]) -> str | None:
    """Some rows that positions on both sides have passed, in words."""
    for one, other in product(ours, theirs):
        find = _shared_function("overlap", [one, other])
        if shared := find and find(one, other):
            return str(shared)
    return None


def join(positions: Sequence[Position]) -> Position | None:
    """That of one reader of all these disjoint rows, or None if there could be no such reader."""
    function = _shared_function("join", positions)
    joined: Position | None = function(positions) if function else None
    shapings = [position[SHAPING] for position in positions if SHAPING in position]
    if not (joined and shapings):
        return joined
    parts = [part for shaping in shapings for part in shaping["parts"]]
    keys = [key for part in parts for key in part["keys"]]
    steps = [position.get(SHAPING, {}).get("steps") for position in positions]
    if len({*keys}) < len(keys) or steps.count(steps[0]) < len(steps):
        return None
    dropped = sum(shaping["dropped"] for shaping in shapings)
    return joined | {SHAPING: {"steps": steps[0], "dropped": dropped, "parts": parts}}


def _shared_function(name: str, positions: Sequence[Position]) -> Any:
    kinds = {position["kind"] for position in positions}
    return getattr(source_modules().get(kinds.pop()), name, None) if len(kinds) == 1 else None
