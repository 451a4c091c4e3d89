"""A batch of many keys, checked and counted as a whole before any key sees its part."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stream_pca.basis.solving import too_few_rows
from stream_pca.errors import StreamPCAError
from stream_pca.keyed.roster import read_keys
from stream_pca.learner import admitted, refuse_counted_faults, refuse_features
from stream_pca.monitor.intake import checked
from stream_pca.options import Options
from stream_pca.rows.arrays import Indices, State
from stream_pca.rows.block import Block
from stream_pca.rows.features import Features
from stream_pca.rows.per_row import read_counts, read_times, refuse_compact_dates
from stream_pca.rows.screening import count_gaps, is_sound
from stream_pca.rows.tables import Table, as_frame, read_table
from stream_pca_connectors.wording import quoted


def with_keys(
    X: Any, keys: Any, columns: Sequence[str] | None, wanted: Collection[str] | None = None
) -> tuple[Table, list[Any]]:
    """(the rows, the key of each). `keys` may name columns of a frame."""
    names = [keys] if isinstance(keys, str) else keys
    if hasattr(type(X), "columns") and isinstance(names, list | tuple) and 0 < len(names) < 16:
        frame = as_frame(X)
        if all(isinstance(name, str) and name in frame.columns for name in names):
            keys = frame[keys].to_list() if isinstance(keys, str) else frame[[*names]].rows()
            X = frame.drop(names).to_native()
        elif isinstance(keys, str):
            raise StreamPCAError(
                f"the frame has no column {quoted(keys)}; name one, or pass each row's key"
            )
    table = read_table(X, columns, wanted or None)
    return table, read_keys(keys, table.rows.shape[0])


@dataclass(frozen=True)
class Intake:
    """The features of all the keys together, and the counts of all their rows."""

    options: Options
    features: Features | None
    n_rows: int = 0
    n_skipped: int = 0
    _gaps: Indices = field(default_factory=lambda: np.zeros(0, np.intp))

    @property
    def gaps(self) -> Indices:
        width = self.features.width if self.features else 0
        return np.pad(self._gaps, (0, width - len(self._gaps)))

    def _arranged(self, table: Table) -> tuple[Features, Block]:
        if self.features is None:
            refuse_features(features := Features(table.rows.shape[1], table.names), self.options)
        else:
            features = admitted(self.features, table.names, self.options)
        return features, Block(features.arrange(table, takes_gaps=self.options.takes_gaps))

    def after(
        self, table: Table, weights: Any, times: Any, *, timed: bool
    ) -> tuple[Intake, Block, bool]:
        """(the counts with these rows, the rows by feature, whether they surely have no gaps)"""
        features, block = self._arranged(table)
        if timed or times is not None:
            block.times = read_times(times, len(block))
            if timed and not self.n_rows:
                refuse_compact_dates(block.times)
        counted = block
        if weights is not None:
            block.counts = read_counts(weights, len(block))
            counted = block if block.counts.all() else block[np.flatnonzero(block.counts)]
        gaps, skipped = self._gaps, 0
        if not (sound := is_sound(block.rows)):
            refuse_counted_faults(block, features.names, self.options)
            incomplete, gaps = count_gaps(counted.rows)
            gaps[: len(self._gaps)] += self._gaps
            skipped = int(incomplete.sum()) * (self.options.missing == "skip")
        counts = self.n_rows + len(counted) - skipped, self.n_skipped + skipped
        return Intake(self.options, features, *counts, gaps), block, sound

    def for_scores(self, table: Table) -> tuple[Features, Block]:
        if (features := self.features) is None:
            raise too_few_rows(0)
        if not table.rows.shape[0]:
            return features, Block(np.empty((0, features.width)))
        return features, Block(checked(table, self.options, features)[0])

    def merged(self, other: Intake) -> Intake:
        assert other.features is not None
        features, theirs = self._arranged(Table(other.gaps[None], other.features.names))
        gaps = replace(self, features=features).gaps + np.nan_to_num(theirs.rows[0]).astype(np.intp)
        counts = self.n_rows + other.n_rows, self.n_skipped + other.n_skipped
        return Intake(self.options, features, *counts, gaps)

    def state(self) -> State:
        names = self.features and self.features.names
        return {"names": names, "rows": self.n_rows, "skipped": self.n_skipped, "gaps": self.gaps}

    @classmethod
    def from_state(cls, options: Options, state: State) -> Intake:
        width, names = len(state["gaps"]), state["names"]
        features = Features(width, names and tuple(names)) if width else None
        return cls(options, features, state["rows"], state["skipped"], state["gaps"])
