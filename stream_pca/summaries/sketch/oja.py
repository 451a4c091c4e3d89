"""Block Oja, with a step for each direction that adapts to the data."""

from __future__ import annotations

import numpy as np

from stream_pca.rows.arrays import Floats
from stream_pca.summaries.sketch.increment import Increment
from stream_pca.summaries.sketch.sketch import Sketch
from stream_pca.summaries.sketch.stacks import SparseStack, Stack, combined
from stream_pca.summaries.sketch.subspaces import orthonormal
from stream_pca.summaries.sketch.truncation import cut_dense, cut_sparse

_LARGE, _LARGE_SPARSE = 1.5, 0.3
"""A block is large if it adds this share to the rows so far. A sparse one has many more rows."""
_OVERSHOOT = 0.5
"""A step longer than the average's by this share forgets the poor start sooner."""


class Oja(Sketch):
    """Each direction v moves by Xᵀ X v / a, and then all are made orthogonal again (Oja, 1982).

    The step's divisor a is the scatter gathered along v so far, less the part that is noise. So
    there is no rate to tune, the scale of the data cancels, and a also estimates the variance.
    The directions start from an SVD of the first block, and again after a sudden change.
    """

    @staticmethod
    def sizes(n_features: int, k: int) -> tuple[int, int]:
        # More features bring more noise to see through, and more time in which to do it.
        rank = min(n_features, k + 8 + round(k * min(0.4, n_features / 150_000)))
        return rank, max(96, 10 * rank // 3)

    def _tolerates_float32(self) -> bool:
        # Not while the rank fits, nor where its rounding would hide a direction.
        overflows = self._rank < self._sketch.shape[1] and self._share(self._rank) > 1e-12
        return overflows and self._share(self._k) > 1e-9

    def _reduce(self, stack: Stack, new: Increment) -> Floats:
        if (step := self._step(stack, new)) is None:
            if isinstance(stack, SparseStack):
                return cut_sparse(stack, self._goal(new), self._random()).sketch
            return cut_dense(stack, self._goal(new))[0]
        mix, regained = step
        mix = orthonormal(mix) * regained
        if isinstance(stack, SparseStack):
            return stack.mixed(mix)
        # No bound is at stake, so the sketch itself may be rounded.
        return combined(mix, stack.rows)

    def _step(self, stack: Stack, new: Increment) -> tuple[Floats, Floats | float] | None:
        """(the mix of the stack's rows that each direction moves to, a factor on its length)

        None where one step would not do: at the start, and for a block that is much of the whole
        or unlike the rows before it.
        """
        large = _LARGE_SPARSE if isinstance(stack, SparseStack) else _LARGE
        small = 0 < new.growth < large and new.energy < 0.75 * new.total
        if not (small and len(stack.sketch) == self._rank and self._tolerates_float32()):
            return None
        rank, n_rows, mix = self._rank, new.rows.shape[0], stack.cross_products
        sizes = mix.diagonal().copy()
        mix = mix / sizes
        gradient = mix[rank:]
        gains = np.einsum("ij,ij->j", gradient, gradient)  # of each direction's scatter, as a share
        outside = new.energy - float(gains @ sizes)
        if outside <= 1e-5 * new.energy:
            return mix, 1.0
        if outside > (3 * (1 - self._shares.sum()) + 2 * self._share(self._k)) * new.usual:
            return None
        np.fill_diagonal(mix, 1 - min(outside / n_rows, 0.9 * sizes.min()) / sizes)
        overshoot = _OVERSHOOT * outside / new.energy
        gradient *= 1 + overshoot
        # To overshoot is to keep less of the block, which the variance should not show.
        missed = overshoot**2 * gains / (1 + gains) / (1 + (1 + overshoot) ** 2 * gains)
        return mix, np.sqrt(1 + missed)
