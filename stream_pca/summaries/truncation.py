"""Cutting a stack down to a sketch. Each way returns (the sketch, the most scatter that any
direction lost)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from stream_pca.arrays import Floats
from stream_pca.summaries.stacks import DenseStack, SparseStack
from stream_pca.summaries.subspaces import (
    iterate,
    left_pairs,
    norm_bound,
    orthonormal,
    sampled_norm,
    whitener,
)

COARSE_ROUNDING = 1e-6
"""What float32 products may cost a direction, as a share of the block's energy."""
_SPARSE_PASSES = 4


class Goal(NamedTuple):
    k: int
    rank: int
    energy: float
    """The block's."""
    kth: float
    """The scatter that the k-th component would gain from such a block, at its rate so far."""

    @property
    def spare(self) -> int:
        """How many of the weakest rows may be given up to make room for a new direction."""
        return max(0, self.rank - self.k) // 2


def cut_dense(stack: DenseStack, goal: Goal) -> tuple[Floats, float]:
    """By one step of subspace iteration if the block holds no news, and else by an SVD."""
    old = len(stack.sketch)
    gram = stack.gram() if stack.coarse else None
    products = stack.scores(stack.sketch) if gram is None else gram[:, :old]
    rounding = COARSE_ROUNDING * goal.energy * stack.coarse
    whiten, news = whitener(products[:old]) if old else None, False
    if whiten is not None:
        scores = products @ whiten.T  # in an orthonormal basis of the sketch
        negligible = max(1e-26 * goal.energy, 1e-12 * goal.kth)
        if gram is None:
            outside = stack.block - (scores[old:] @ whiten) @ stack.sketch
            lost = energy = float(np.vdot(outside, outside))
            if lost > max(negligible, goal.kth / 2) and old == goal.rank:
                lost = norm_bound(outside @ outside.T)
            del outside
        else:
            outside = gram[old:, old:] - scores[old:] @ scores[old:].T
            lost, energy = norm_bound(outside), float(outside.trace())
        # News is a direction outside the sketch that stands out from the others there, and that
        # would join the top k if it kept on.
        news = lost > max(2 * goal.kth, 3 * energy / len(stack.block), negligible)
        # The step ignores the pull of what is outside, so that has to be the weaker.
        settled = old == goal.rank and lost < _CALM * np.sort(products.diagonal())[goal.spare]
        if lost <= negligible or (settled and not news):
            return stack.mixed(orthonormal(scores)), lost + rounding
    values, mix = left_pairs(stack.rows, goal.k, gram)
    lost = float(values[goal.rank]) if len(values) > goal.rank else 0.0
    kept = _kept(values, goal, lost if news else 0.0)
    return stack.mixed(mix[:, : len(kept)] * np.sqrt(kept)), lost + rounding


_CALM = 1.0


def cut_sparse(stack: SparseStack, goal: Goal, rng: np.random.Generator) -> tuple[Floats, float]:
    """By subspace iteration, from the sketch and some random mixes of the block's rows."""
    old = len(stack.sketch)
    probes = np.zeros((stack.height, goal.rank + max(4, goal.spare // 2) - old))
    probes[old:] = rng.standard_normal(probes[old:].shape)
    start = stack.scores(np.vstack([stack.sketch, stack.mixed(probes)]))
    basis, rows = iterate(stack, start, _SPARSE_PASSES)
    values, turn = left_pairs(rows, goal.k)
    dropped = float(values[goal.rank]) if len(values) > goal.rank else 0.0
    kept = _kept(values, goal, dropped if old and dropped > 2 * goal.kth else 0.0)
    turn = turn[:, : len(kept)]
    basis, taken = basis @ turn, (1 - np.sqrt(1 - kept))[:, None]

    def left_over(mix: Floats) -> Floats:
        return np.asarray(mix - basis @ (taken * (basis.T @ mix)))

    lost = sampled_norm(
        lambda mix: left_over(stack.scores(stack.mixed(left_over(mix)))), stack.height, rng
    )
    return (rows.T @ (turn * np.sqrt(kept))).T, lost


def _kept(values: Floats, goal: Goal, shrink: float) -> Floats:
    """The share that stays of each direction that does.

    The spare ones give up `shrink`, which the bound counts already (Desai, Ghashami and Phillips,
    2016). Without that, a direction that comes a little in each block could never displace one
    that has had a long stream to grow.
    """
    values = values[: goal.rank][values[: goal.rank] > 0]
    kept = np.ones(len(values))
    first = goal.rank - goal.spare
    kept[first:] -= shrink / values[first:]
    return kept[kept > 0]
