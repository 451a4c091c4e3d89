"""Block Oja, with a step for each direction that adapts to its variance."""

from __future__ import annotations

import numpy as np

from stream_pca.arrays import Floats, State
from stream_pca.options import Options
from stream_pca.summaries.protocol import Spectrum
from stream_pca.summaries.sketch import Sketch
from stream_pca.summaries.stacks import Increment, new_stack
from stream_pca.summaries.subspaces import iterate

_HASTE = 0.3
_EARLY = 0.2


class Oja(Sketch):
    """V ← V + A⁻¹ V Xᵀ X, where A is the scatter gathered so far along the directions V."""

    def __init__(self, n_features: int, options: Options) -> None:
        super().__init__(n_features, options)
        self._held = 1.0

    @staticmethod
    def sizes(n_features: int, k: int) -> tuple[int, int]:
        rank = min(n_features, k + k // 4 + 10)
        return rank, max(64, 2 * rank)

    def _reduce(self, sketch: Floats, new: Increment) -> Floats:
        old = len(sketch)
        discount = (1 - new.share) ** _HASTE
        self._held = discount * self._held * (1 - new.share) + new.share
        sizes = np.sort(np.vecdot(sketch, sketch))[::-1]
        coarse = old == self._rank and sizes[: self._k][-1] > 1e-9 * (sizes.sum() + new.energy)
        stack = new_stack(sketch * discount**0.5, new, coarse=bool(coarse))
        scores = np.zeros((stack.height, self._rank))
        scores[:, :old] = stack.scores(stack.sketch)
        scores[old:, old:] = self._random().standard_normal(scores[old:, old:].shape)
        return iterate(stack, scores, 4 if not old else 2 if new.share > _EARLY else 1)[1]

    def solve(self, k: int | None, *, center: bool, scale: Floats) -> Spectrum:
        self._end_block()
        return self._spectrum(k, center, scale, 1 / self._held)

    def state(self) -> State:
        return {**super().state(), "held": self._held}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._held = state["held"]
