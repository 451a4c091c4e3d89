"""Rows on their way into a monitor: matched to its features, checked, and cut to size."""

from __future__ import annotations

from stream_pca.monitor.levels import MOST_AT_ONCE
from stream_pca.options import Options
from stream_pca.rows.arrays import Rows
from stream_pca.rows.features import Features
from stream_pca.rows.screening import is_sound, refuse_faults, zero_gaps
from stream_pca.rows.tables import Table


def checked(table: Table, options: Options, features: Features) -> tuple[Rows, bool]:
    """(the rows with a column per feature, whether they surely have no gaps)

    A batch is learned in parts, so whatever the model would refuse is refused here, before any.
    """
    rows = features.arrange(table, takes_gaps=options.takes_gaps)
    if not (sound := is_sound(rows)):
        refuse_faults(rows, features.names, gaps_too=options.missing == "raise")
    return rows, sound


def as_scored(rows: Rows, options: Options, *, sound: bool) -> Rows:
    return rows if sound or options.missing != "zero" else zero_gaps(rows)


def rows_at_once(rows: Rows) -> int:
    """Few enough to stay in the cache or, if wide, enough to repay a pass over the model."""
    width: int = rows.shape[1]
    return max(1, min(MOST_AT_ONCE, (1 << 16) // width), min(256, (1 << 22) // width))
