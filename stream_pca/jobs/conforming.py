"""Fitting a source's batches to a model's features, so that a changed column stops no stream."""

from __future__ import annotations

import logging
from dataclasses import replace

from stream_pca.errors import StreamPCAError
from stream_pca.rows.features import Features, columns_named
from stream_pca_connectors.protocol import Batch

log = logging.getLogger(__name__)

FIXED = "new, and only --missing impute or zero lets a new column join"
FULL = "new, and the model has no room for more columns"


class Conformer:
    """With `checks`, a first batch that the model could not use is taken for a wrong source."""

    def __init__(self, *, takes_gaps: bool, checks: bool) -> None:
        self._takes_gaps, self._checks = takes_gaps, checks
        self.left_out: dict[str, str] = {}

    def conform(self, batch: Batch, features: Features | None, room: int = 0) -> Batch:
        """The batch with gaps for absent features, and as many new columns as there is room for."""
        names, checks, self._checks = batch.columns, self._checks, False
        if names is None or features is None or features.match(names):
            return batch
        absent = features.absent(names) if checks else ()
        if len(absent) >= (features.width if self._takes_gaps else 1):
            raise StreamPCAError(
                f"the source has other columns than the model: it lacks {columns_named(absent)}"
            )
        features, refused = features.joined(names, room)
        if untold := [name for name in refused if name not in self.left_out]:
            why = FULL if self._takes_gaps else FIXED
            log.warning("not learning %s: %s", columns_named(untold), why)
            self.left_out |= dict.fromkeys(untold, why)
        return replace(batch, values=features.take(batch.values, names), columns=features.names)
