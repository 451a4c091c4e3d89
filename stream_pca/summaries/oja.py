"""Block Oja, with a step for each direction that adapts to the data."""

from __future__ import annotations

import numpy as np

from stream_pca.arrays import Floats
from stream_pca.summaries.increment import Increment
from stream_pca.summaries.sketch import Sketch
from stream_pca.summaries.stacks import SparseStack, Stack
from stream_pca.summaries.subspaces import iterate, left_pairs, orthonormal

_LARGE, _LARGE_SPARSE = 1.5, 0.3
"""A block is large if it adds this share to the rows so far. A sparse one has many more rows."""
_OVERSHOOT = 0.5
"""A step longer than the average's by this share forgets the poor start sooner."""
_JITTER = 0.003


class Oja(Sketch):
    """Each direction v moves by Xᵀ X v / a, and then all are made orthogonal again (Oja, 1982).

    The step's divisor a is the scatter gathered along v so far, less the part that is noise. So
    there is no rate to tune, the scale of the data cancels, and a also estimates the variance.
    """

    @staticmethod
    def sizes(n_features: int, k: int) -> tuple[int, int]:
        # More features bring more noise to see through, and more time in which to do it.
        rank = min(n_features, k + 8 + round(k * min(0.4, 0.04 + n_features / 125_000)))
        return rank, max(96, 3 * rank)

    def _tolerates_float32(self) -> bool:
        return self._kth_share > 1e-7

    def _reduce(self, stack: Stack, new: Increment) -> Floats:
        old = len(stack.sketch)
        # One step suits a block that is a small part of the whole.
        small = 0 < new.growth < _LARGE and new.energy < 0.75 * new.total
        if isinstance(stack, SparseStack):
            mix, regained = self._step(stack, new)
            if small and old == self._rank and new.growth < _LARGE_SPARSE:
                return stack.mixed(orthonormal(mix) * regained)
            return stack.mixed(iterate(stack, mix, 2 if old else 3))
        if not small or len(stack.block) <= self._rank + 1:  # as in a merge: an SVD costs no more
            values, mix = left_pairs(stack.rows, self._k)
            return stack.mixed(mix[:, : np.count_nonzero(values[: self._rank])])
        mix, regained = self._step(stack, new)
        # No bound is at stake, so the sketch itself may be rounded.
        return np.asarray((orthonormal(mix) * regained).T.astype(stack.rows.dtype) @ stack.rows)

    def _step(self, stack: Stack, new: Increment) -> tuple[Floats, Floats | float]:
        """(the mix of the stack's rows that each direction moves to, a factor on its length)"""
        old, n_rows = len(stack.sketch), new.rows.shape[0]
        mix = np.zeros((stack.height, self._rank))
        mix[:, :old] = stack.pulls
        sizes, pull = np.maximum(mix.diagonal()[:old], 1e-300), mix[old:, :old]
        mix[:, :old] /= sizes
        gains = np.einsum("ij,ij->j", pull, pull)  # of each direction's scatter, as a share
        outside = new.energy - float(gains @ sizes)
        regained: Floats | float = 1.0
        if old == self._rank and outside > 1e-5 * new.energy:
            np.fill_diagonal(mix, 1 - min(outside / n_rows, 0.9 * sizes.min()) / sizes)
            overshoot = _OVERSHOOT * outside / new.energy
            pull *= 1 + overshoot
            # To overshoot is to keep less of the block, which the variance should not show.
            regained = np.sqrt(
                1 + overshoot**2 * gains / (1 + gains) / (1 + (1 + overshoot) ** 2 * gains)
            )
        # Random mixes start the directions that are missing. A trace of them in the spare ones
        # lets those find a direction to which they are all orthogonal.
        first = min(old, max(self._k, self._rank - 4))
        trace = self._random().standard_normal((n_rows, self._rank - first))
        mix[old:, first:] += _JITTER / n_rows**0.5 * trace
        return mix, regained
