"""Projecting a source's rows with a basis that learns nothing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stream_pca.basis.basis import Basis
from stream_pca.errors import StreamPCAError
from stream_pca.jobs.conforming import Conformer
from stream_pca.jobs.protocol import Job
from stream_pca.rows.arrays import Floats, to_numpy
from stream_pca_connectors.protocol import Batch
from stream_pca_connectors.selection import Demand


class Scoring(Job):
    """Hands `use` each batch with its scores: one row of them for each row in.

    Without `checks`, the source may be a later part of one, and lack some of the features. With
    `carry`, batches bring their other columns.
    """

    def __init__(
        self,
        basis: Basis,
        use: Callable[[Batch, Floats], None],
        *,
        checks: bool = True,
        carry: bool = False,
    ) -> None:
        self._basis, self._use, self._carry = basis, use, carry
        self._conformer = Conformer(takes_gaps=basis.takes_gaps, checks=checks)
        self._rows = self._incomplete = 0

    def demand(self) -> Demand:
        return replace(scoring_demand(self._basis), carry=self._carry)

    def step(self, batch: Batch) -> None:
        results = to_numpy(self._results(batch))
        self._use(batch, results)
        self._rows += len(batch)
        self._incomplete += int(np.isnan(results[:, 0]).sum())

    def _results(self, batch: Batch) -> Any:
        batch = self._conformer.conform(batch, self._basis.features)
        require_width(batch, len(self._basis.mean))
        return self._basis.transform(batch.values, columns=batch.columns)

    def progress(self) -> dict[str, Any]:
        return {"rows": self._rows, "skipped_rows": self._incomplete}


def scoring_demand(basis: Basis) -> Demand:
    return Demand(needs=basis.feature_names or (), grow=basis.takes_gaps, every_row=True)


def require_width(batch: Batch, width: int) -> None:
    if batch.values.shape[1] != width:
        raise StreamPCAError(
            f"{batch.locate(0)}: the model takes {width:,} values a row, but the source has "
            f"{batch.values.shape[1]:,}; choose them with --columns or --exclude"
        )
