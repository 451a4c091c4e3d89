"""Noticing readings in long form that are about to be pooled as one feature."""

from __future__ import annotations

import logging
import re
import shlex
from collections.abc import Mapping, Sequence

from stream_pca_connectors.selection import Kind
from stream_pca_connectors.wording import printable, quoted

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
