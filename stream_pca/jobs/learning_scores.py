"""Learning a source's rows, and writing their scores from the model as it goes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from stream_pca.errors import NotFittedError, OptionError
from stream_pca.estimator import StreamingPCA
from stream_pca.jobs.learning import Learning
from stream_pca.jobs.projecting import carrying, results_table
from stream_pca.rows.arrays import to_numpy
from stream_pca_connectors.names import vector_name
from stream_pca_connectors.protocol import Batch, Sink
from stream_pca_connectors.selection import Demand

if TYPE_CHECKING:
    from stream_pca.keyed.fleet import Model

REFRESH = 0.02
"""The default for scores that are written as the model learns."""


class LearningScores(Learning):
    """Each batch is learned and then scored. Until there is a basis, scores are NaN."""

    def __init__(self, pca: Model, sink: Sink, output_format: str, *, protective: bool) -> None:
        super().__init__(pca, protective=protective)
        self.outputs, self._format = [sink], output_format

    def demand(self) -> Demand:
        return carrying(super().demand(), self._format)

    def step(self, batch: Batch) -> None:
        batch, options = self._conformed(batch), self.pca.options
        if options.n_components is None and options.method_for(batch.values.shape[1]) == "svd":
            raise OptionError("--scores of rows this wide needs -k, or their number would change")
        super().step(batch)
        keyed = not isinstance(self.pca, StreamingPCA)
        try:
            scores = to_numpy(self._transform(batch))
        except NotFittedError:
            width = self.pca.options.n_components or batch.values.shape[1]
            scores = np.full((len(batch), int(width)), np.nan)
        names = [f"pc{place + 1}" for place in range(scores.shape[1])]
        table = results_table(
            batch, scores, names, vector_name(batch.columns), keyed=keyed and self._format != "npy"
        )
        self.outputs[0].write(table, batch)

    def _transform(self, batch: Batch) -> Any:
        if isinstance(self.pca, StreamingPCA):
            return self.pca.transform(batch.values, columns=batch.columns)
        return self.pca.transform(batch.values, keys=batch.by, columns=batch.columns, strict=False)
