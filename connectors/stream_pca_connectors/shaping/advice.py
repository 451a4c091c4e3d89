"""Noticing readings in long form that are about to be pooled, across sensors or devices."""

from __future__ import annotations

import logging
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from stream_pca_connectors.names import find_name
from stream_pca_connectors.selection import Kind
from stream_pca_connectors.wording import printable, quoted

if TYPE_CHECKING:
    import polars as pl

log = logging.getLogger(__name__)

_TAG = re.compile(
    r"(.*[._ ])?(tag|sensor|metric|measure(ment)?|variable|signal|channel|param(eter)?|point|field)"
    r"[._ ]?(name|id)?|name",
    re.IGNORECASE,
)
_VALUE = re.compile(r"(.*[._ ])?(value|val|reading)", re.IGNORECASE)


def suggest_pivot(columns: Sequence[str], left_out: Mapping[str, str]) -> None:
    """Beside text, a lone column needs one telling name, and one of a few needs two."""
    texts = [name for name, why in left_out.items() if why == Kind.TEXT]
    tags, values = [*filter(_TAG.fullmatch, texts)], [*filter(_VALUE.fullmatch, columns[:4])]
    if texts and ((tags or values) if len(columns) == 1 else (tags and len(values) == 1)):
        tag, value = (tags or texts[::-1])[0], (values or columns)[0]
        log.warning(
            "%s may pool the readings of several sensors; --pivot %s makes a column of each %s",
            quoted(value),
            printable(shlex.quote(f"{tag}:{value}")),
            quoted(tag),
        )


def suggest_by(carried: pl.DataFrame, tag: str) -> None:
    """Where each tag's first readings are shared among a few values of another text column."""
    first, tag = carried[:5000], find_name(tag, carried.columns) or ""
    texts = [cells.name for cells in first if cells.dtype.to_python() is str and cells.name != tag]
    for name in texts if tag else ():
        counts = (
            first[[tag, name]].rename({tag: "tag", name: "other"}).group_by("tag", "other").len()
        )
        commonest = counts.drop("other").group_by("tag").max()["len"].sum()
        if 10 * len(counts) <= len(first) and commonest < 0.7 * len(first):
            log.warning(
                "each tag's readings are averaged over the values of %s; --by %s keeps them apart",
                quoted(name),
                printable(shlex.quote(name)),
            )
            return
