"""Cutting a stack down to a sketch. Its loss is the most scatter that any one direction lost."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from stream_pca.rows.arrays import FLOAT32, FLOAT64, Floats
from stream_pca.summaries.sketch.stacks import DenseStack, SparseStack, combined, inner
from stream_pca.summaries.sketch.subspaces import (
    iterate,
    left_pairs,
    norm_bound,
    orthonormal,
    sampled_norm,
    whitener,
)

NARROW_ROUNDING = 1e-6
"""What float32 products may cost a direction, as a share of the block's energy."""
_SPARSE_PASSES = 2


class Goal(NamedTuple):
    k: int
    rank: int
    energy: float
    """The block's."""
    kth: float
    """The scatter that the k-th component would gain from such a block, at its rate so far."""

    @property
    def negligible(self) -> float:
        """A loss that is no more than rounding."""
        return max(1e-26 * self.energy, 1e-12 * self.kth)

    @property
    def spare(self) -> int:
        """How many of the weakest rows may be given up to make room for a new direction."""
        return max(0, self.rank - self.k) // 2


def cut_dense(stack: DenseStack, goal: Goal) -> tuple[Floats, float]:
    """(sketch, loss), by one step of subspace iteration or, for a novel direction, an SVD."""
    gram = inner(stack.rows, stack.rows) if stack.narrow else None
    step = (
        _exact_step(stack, goal) if gram is None else _shifted_step(gram, len(stack.sketch), goal)
    )
    rounding, novel = NARROW_ROUNDING * goal.energy * stack.narrow, False
    if step is not None:
        negligible = goal.negligible
        # A novel direction is outside the sketch, stands out from the others there, and
        # would join the top k if it kept on.
        novel = step.lost > max(2 * goal.kth, 3 * step.mean, negligible)
        if step.lost <= negligible or (step.settled and not novel):
            return stack.mixed(orthonormal(step.scores)), step.lost + rounding
    values, mix = left_pairs(stack.rows, goal.k, gram)
    lost = float(values[goal.rank]) if len(values) > goal.rank else 0.0
    kept = _kept(values, goal, lost if novel else 0.0)
    return stack.mixed(mix[:, : len(kept)] * np.sqrt(kept)), lost + rounding


class _Step(NamedTuple):
    scores: Floats
    """They span the mixes of the stack's rows that stay."""
    lost: float
    mean: float
    """The mean energy of a row outside the sketch."""
    settled: bool
    """Whether the sketch is full, and outweighs what is outside, which one step ignores."""


def _exact_step(stack: DenseStack, goal: Goal) -> _Step | None:
    """With what is outside the sketch formed outright, so that no spread of sizes hides it."""
    old = len(stack.sketch)
    products = stack.cross_products
    if not old or (whiten := whitener(products[:old])) is None:
        return None
    scores = products @ whiten.T
    outside = combined((scores[old:] @ whiten).T, stack.sketch)
    outside -= stack.block
    lost = energy = float(np.einsum("ij,ij", outside, outside))
    if lost > max(goal.negligible, goal.kth / 2):
        # With the large components gone, float32 can measure what is left.
        outside *= energy**-0.5
        narrow = outside.astype(FLOAT32)
        lost = energy * (norm_bound(inner(narrow, narrow)) + NARROW_ROUNDING)
    return _Step(scores, lost, energy / len(outside), _is_settled(products.diagonal(), lost, goal))


def _shifted_step(gram: Floats, old: int, goal: Goal) -> _Step | None:
    """From the Gram matrix [[A, C], [Cᵀ, H]] less a multiple s of the identity.

    Noise in many features adds about as much to every eigenvalue, which would slow the iteration.
    With A - s = L Lᵀ and P = Cᵀ L⁻ᵀ, keeping the mixes [L; P] loses at most s plus the norm of
    the Schur complement H - s - P Pᵀ.
    """
    columns = gram[:, :old].astype(FLOAT64)
    sizes = columns.diagonal().copy()
    if not sizes.all():
        return None
    inside = np.einsum("ij,ij->j", columns[old:], columns[old:]) / sizes
    mean = max(0.0, float(gram.diagonal()[old:].sum() - inside.sum())) / (len(gram) - old)
    for shift in (min(mean, 0.9 * float(sizes.min())), 0.0):
        np.fill_diagonal(columns, sizes - shift)
        if (whiten := whitener(columns[:old])) is not None:
            break
    else:
        return None
    scores = columns @ whiten.T
    block_scores = scores[old:].astype(FLOAT32)
    outside = gram[old:, old:] - block_scores @ block_scores.T
    np.fill_diagonal(outside, outside.diagonal() - shift)
    excess = norm_bound(outside)
    return _Step(scores, shift + excess, mean, _is_settled(sizes - shift, excess, goal))


def _is_settled(sizes: Floats, outside: float, goal: Goal) -> bool:
    return len(sizes) == goal.rank and bool(outside < np.sort(sizes)[goal.spare])


class SparseCut(NamedTuple):
    sketch: Floats
    mix: Floats
    """Orthonormal columns: the mixes of the stack's rows that stay."""
    kept: Floats
    """The share of each that does."""

    def loss(self, stack: SparseStack, rng: np.random.Generator) -> float:
        taken = (1 - np.sqrt(1 - self.kept))[:, None]

        def rest(vectors: Floats) -> Floats:
            return np.asarray(vectors - self.mix @ (taken * (self.mix.T @ vectors)))

        return sampled_norm(lambda v: rest(stack.gram_times(rest(v))), stack.height, rng)


def cut_sparse(
    stack: SparseStack, goal: Goal, rng: np.random.Generator, spared: Floats | None = None
) -> SparseCut:
    """By subspace iteration, from the sketch and some random mixes of the block's rows.

    Next to nothing is lost along the direction `spared`.
    """
    old = len(stack.sketch)
    probes = np.zeros((stack.height, goal.rank + max(4, goal.spare // 2) - old))
    probes[old:] = rng.standard_normal(probes[old:].shape)
    start = np.hstack([stack.cross_products, stack.gram_times(probes, roughly=True)])
    basis = iterate(stack, start, goal.k, _SPARSE_PASSES)
    along = None
    if spared is not None and spared.any():
        along = stack.along(spared[:, None] / np.abs(spared).max())[:, 0]
        basis = _extended(basis, along)
    rows = stack.mixed(basis)
    values, turn = left_pairs(rows, goal.k)
    dropped = float(values[goal.rank]) if len(values) > goal.rank else 0.0
    kept = _kept(values, goal, dropped if old and dropped > 2 * goal.kth else 0.0)
    if along is not None and dropped:
        kept = kept[: goal.rank - 1]
        turn, kept = _extended(turn[:, : len(kept)], along @ basis), np.append(kept, 1.0)
    turn, kept = turn[:, : len(kept)], kept[: turn.shape[1]]
    return SparseCut((rows.T @ (turn * np.sqrt(kept))).T, basis @ turn, kept)


def _extended(basis: Floats, vector: Floats) -> Floats:
    """The orthonormal columns, and one more if their span lacks the vector."""
    rest = vector
    for _ in range(2):
        rest = rest - basis @ (rest @ basis)
    length = np.linalg.norm(rest)
    lacking = length > 1e-10 * np.linalg.norm(vector)
    return np.column_stack([basis, rest / length]) if lacking else basis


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
