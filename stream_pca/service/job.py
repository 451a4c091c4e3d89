"""Feeding a source's batches to a model."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_pca.errors import OptionError, RowError, StreamPCAError
from stream_pca.rows.arrays import Floats, Indices, take_columns, take_rows
from stream_pca.rows.features import listed
from stream_pca_connectors.protocol import Batch, Source

if TYPE_CHECKING:
    from stream_pca.estimator import StreamingPCA

log = logging.getLogger(__name__)

FIXED = "new, and only --missing impute or zero lets a new column join"
FULL = "new, and the model has no room for more columns"
COLUMNS_NAMED = 12


def feature_names(pca: StreamingPCA) -> tuple[str, ...] | None:
    names = pca.feature_names_in_
    return None if names is None else tuple(names)


def column_labels(pca: StreamingPCA) -> tuple[str, ...]:
    """The features' names, or `x0`, `x1`... for bare vectors."""
    return feature_names(pca) or tuple(f"x{index}" for index in range(pca.n_features_in_))


def gaps_by_column(pca: StreamingPCA) -> dict[str, int]:
    """Missing cells in the columns that have any, the most first."""
    counts = zip(column_labels(pca), pca.gap_counts_.tolist(), strict=True)
    return {name: count for name, count in sorted(counts, key=lambda pair: -pair[1]) if count}


def rows_of(batch: Batch, rows: Indices) -> Batch:
    return replace(
        batch,
        values=take_rows(batch.values, rows),
        locate=lambda row: batch.locate(int(rows[row])),
        times=None if batch.times is None else batch.times[rows],
        weights=None if batch.weights is None else batch.weights[rows],
        carried=None if batch.carried is None else batch.carried[rows],
    )


class Job:
    """The work done on each batch. This one learns it; a subclass may do more, or other work.

    With `protective`, a result that rests on a minority of the rows is refused.
    """

    def __init__(self, pca: StreamingPCA, *, protective: bool = False) -> None:
        self.pca, self.protective = pca, protective
        self.left_out: dict[str, str] = {}
        self.grows = pca.options.takes_gaps
        """Whether columns may come and go."""
        self.ordered = pca.options.order_matters
        """Whether a topic's partitions must be merged by time."""
        self.most_rows: int | None = None
        """The largest batch to read, for work whose output is far wider than its input."""
        self._resumed = False
        self._seen: tuple[str, ...] | None = None
        self._arrangement: tuple[tuple[str, ...], Indices] | None = None

    def step(self, batch: Batch) -> None:
        """Use the rows, or raise `RowError` and change nothing."""
        self.pca.partial_fit(
            batch.values,
            sample_weight=batch.weights,
            times=self.times(batch),
            columns=batch.columns,
        )

    def state(self) -> dict[str, Any]:
        """What a snapshot must hold beyond the model: dicts, lists, JSON scalars and arrays."""
        return {}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go on from `state`. The model has been restored already."""
        self._resumed = True

    def flush(self) -> None:
        """Make any output durable. Called at each tick, before the snapshot."""

    def counts(self) -> tuple[int, int]:
        """The rows used and the rows skipped, to show as progress."""
        return self.pca.n_rows_seen_, self.pca.n_skipped_rows_

    def watched(self) -> dict[str, Any]:
        """The fields of `Progress` that only this kind of work can fill."""
        return {}

    def times(self, batch: Batch) -> Floats | None:
        if not self.pca.options.timed:
            return None
        if batch.times is None:
            raise OptionError(
                "a half-life or window in time needs each row's time; name it with --time-column"
            )
        return batch.times

    def feed(self, source: Source, batch: Batch) -> None:
        """Step on a batch. Rows that are refused go back to the source, and the rest are used."""
        if not len(batch):
            return
        whole = rest = self._conform(batch)
        kept = None
        while len(rest):
            try:
                self.step(rest)
                return
            except RowError as error:
                kept = np.arange(len(batch)) if kept is None else kept
                faults = {int(kept[row]): reason for row, reason in error.faults.items()}
            kept = np.setdiff1d(kept, [*faults, *source.reject(batch, faults)])
            rest = rows_of(whole, kept)

    def feed_all(self, source: Source) -> None:
        """Read a source to its end, with no ticks."""
        while (batch := source.read()) is not None:
            self.feed(source, batch)

    def objection(self) -> str | None:
        """Why the result so far should not be given out, if it should not."""
        skipped, learned = self.pca.n_skipped_rows_, self.pca.n_rows_seen_
        if not self.protective or skipped <= learned:
            return None
        gaps = [f'"{name}" ({count:,})' for name, count in gaps_by_column(self.pca).items()]
        more = f" and {len(gaps) - COLUMNS_NAMED:,} more" if len(gaps) > COLUMNS_NAMED else ""
        return (
            f"{skipped:,} of {skipped + learned:,} rows are incomplete, and skipping them would "
            f"leave {learned:,}. The gaps are in {', '.join(gaps[:COLUMNS_NAMED])}{more}. Choose "
            "--missing impute (fill them from the model), --missing zero, or --missing skip (use "
            "the complete rows anyway), or leave columns out with --exclude"
        )

    def _conform(self, batch: Batch) -> Batch:
        """The batch without the columns that the model cannot take, and with those it needs."""
        columns = batch.columns
        if columns is None:
            return batch
        if columns is not self._seen and columns != self._seen:
            self._arrangement = self._arrange(columns)
            self._seen = columns
        if self._arrangement is None:
            return batch
        names, places = self._arrangement
        return replace(batch, values=take_columns(batch.values, places, np.nan), columns=names)

    def _arrange(self, columns: tuple[str, ...]) -> tuple[tuple[str, ...], Indices] | None:
        if (names := feature_names(self.pca)) is None:
            return None
        place, known = {name: index for index, name in enumerate(columns)}, set(names)
        absent = [name for name in names if name not in place]
        unusable = len(absent) == len(names) if self.grows else bool(absent)
        if unusable and self._seen is None and not self._resumed:
            raise StreamPCAError(
                f"the source has other columns than the model: it lacks {listed(absent)}"
            )
        new, room = [name for name in columns if name not in known], self.pca.room_for_features
        if len(new) <= room and (self.grows or not absent):
            return None
        if untold := [name for name in new[room:] if name not in self.left_out]:
            why = FULL if self.grows else FIXED
            log.warning("not learning %s: %s", listed(untold), why)
            self.left_out.update(dict.fromkeys(untold, why))
        names = (*names, *new[:room])
        return names, np.array([place.get(name, -1) for name in names])
