"""The dense linear algebra of the wide methods."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stream_pca.rows.arrays import FLOAT32, FLOAT64, Floats
from stream_pca.summaries.sketch.stacks import SparseStack, inner

_DOUBT = 1e-12
"""The chance that `sampled_norm` is too low."""
_STARTS = 4
_SLACK = 0.25
"""How far below the truth its Lanczos estimate may then be, as a share."""


def whitener(gram: Floats, condition: float = 30) -> Floats | None:
    """The triangular W with W gram Wᵀ = I; None if the vectors are too nearly dependent for it."""
    norms = np.sqrt(gram.diagonal())
    if not (norms > 0).all():
        return None
    try:
        lower = np.linalg.cholesky(gram / norms / norms[:, None])
    except np.linalg.LinAlgError:
        return None
    inverse = np.linalg.inv(np.asarray(lower, FLOAT64))
    return inverse / norms if np.abs(inverse).max(initial=0) < condition else None


def orthonormal(columns: Floats, *, roughly: bool = False) -> Floats:
    """Orthonormal columns, of which the first j span the first j given."""
    gram = columns.T @ columns
    if (mix := whitener(gram, 1e5)) is None:
        return np.linalg.qr(columns)[0]
    # Cholesky's error grows with the square of the condition, which a second round takes out.
    if roughly or np.abs(mix * np.sqrt(gram.diagonal())).max(initial=0) < 30:
        return np.asarray(columns @ mix.T)
    return orthonormal(columns @ mix.T, roughly=True)


def left_pairs(rows: Floats, k: int, gram: Floats | None = None) -> tuple[Floats, Floats]:
    """(squared singular values, left vectors as columns), falling. A value of 0 is only rounding.

    The Gram matrix is quick, but squares the condition number. Where that would blur any of the
    top k, the rows are factored instead.
    """
    values, vectors = np.linalg.eigh(
        np.asarray(inner(rows, rows) if gram is None else gram, FLOAT64)
    )
    values, vectors, floor = values[::-1], vectors[:, ::-1], 1e-13
    if rows.dtype != FLOAT32 and values[:k][-1] < 1e-8 * values[0]:
        # The largest features first, or their rounding would swamp the smallest.
        order = np.argsort(-np.einsum("ij,ij->j", rows, rows), kind="stable")
        triangle = np.asarray(np.linalg.qr(rows.T[order], "r"))
        vectors, singular, _ = np.linalg.svd(triangle.T, full_matrices=False)
        values, floor = singular**2, 1e-29
    return np.where(values > floor * values[0], values, 0.0), vectors


def iterate(stack: SparseStack, mix: Floats, k: int, passes: int) -> Floats:
    """An orthonormal mix nearer the top left singular vectors, by subspace iteration."""
    values: Floats = np.zeros(1)
    for turn in range(passes):
        mix = orthonormal(mix, roughly=True)
        # One precise pass at the end makes the result exact, if the rank fits.
        image = stack.gram_times(mix, roughly=turn + 1 < passes or values[-1] > 1e-5 * values[0])
        values = np.asarray(np.linalg.eigvalsh(mix.T @ image)[::-1], FLOAT64)
        # The unwanted eigenvalues lie between 0 and about the least one here. Centring that
        # range on 0 damps them faster.
        if values[-1] > 1e-9 * values[0] and mix.shape[1] < len(mix):
            image -= values[-1] / 2 * mix
        mix = image / (values[0] if values[0] > 0 else 1)
    if values[:k][-1] < 1e-7 * values[0]:  # M Mᵀ blurs the k-th, so take its factors one by one
        for _ in range(passes + 1):
            mix = stack.along(np.linalg.qr(stack.mixed(np.linalg.qr(mix)[0]).T)[0])
    return orthonormal(mix)


def norm_bound(symmetric: NDArray[np.floating]) -> float:
    """At least the largest eigenvalue, and a little more: the Schatten 16-norm."""
    peak = float(max(symmetric.max(), -symmetric.min()))
    if peak < np.finfo(symmetric.dtype).tiny:
        return peak * len(symmetric)
    # The largest eigenvalue is now between 1 and the size, so its powers stay in range.
    power = (symmetric / peak).astype(FLOAT32, copy=False)
    for _ in range(3):
        power = power.T @ power
    return 1.0001 * peak * math.pow(np.einsum("ij,ij", power, power, dtype=float), 1 / 16)


def sampled_norm(apply: Callable[[Floats], Floats], size: int, rng: np.random.Generator) -> float:
    """At least the largest eigenvalue of a semidefinite operator, but for a chance of `_DOUBT`.

    From a random start, m Lanczos steps fall short by a share e with a chance below
    1.648 sqrt(size) exp(-sqrt(e) (2m - 1)), whatever the matrix (Kuczyński and Woźniakowski, 1992).
    Several starts cost little more than one, and must all fall short.
    """
    chance = _DOUBT ** (1 / _STARTS)
    steps = math.ceil((math.log(1.648 * size**0.5 / chance) / _SLACK**0.5 + 1) / 2)
    bases, images = np.zeros((2, _STARTS, steps, size))
    vectors = rng.standard_normal((_STARTS, 1, size))
    for step in range(steps):
        before, known = np.linalg.norm(vectors, axis=2, keepdims=True), bases[:, :step]
        for _ in range(2):
            vectors = vectors - vectors @ known.mT @ known
        length = np.linalg.norm(vectors, axis=2, keepdims=True)
        bases[:, step] = (vectors / np.where(length > 1e-12 * before, length, np.inf))[:, 0]
        images[:, step] = apply(bases[:, step].T).T
        vectors = images[:, step, None]
    return max(0.0, float(np.linalg.eigvalsh(bases @ images.mT).max())) / (1 - _SLACK)
