"""The dense linear algebra of the wide methods."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from stream_pca.arrays import FLOAT32, FLOAT64, Floats
from stream_pca.summaries.stacks import Stack

_DOUBT = 1e-12
"""The chance that `sampled_norm` is too low."""
_SLACK = 0.25
"""How far below the truth its Lanczos estimate may then be, as a share."""


def whitener(gram: Floats) -> Floats | None:
    """The triangular W with W gram Wᵀ = I; None if the vectors are too nearly dependent for it."""
    norms = np.sqrt(gram.diagonal())
    if not (norms > 0).all():
        return None
    try:
        lower = np.linalg.cholesky(gram / norms / norms[:, None])
    except np.linalg.LinAlgError:
        return None
    inverse = _invert(lower)
    return inverse / norms if np.abs(inverse).max(initial=0) < 30 else None


def _invert(lower: Floats) -> Floats:
    """By halves, as NumPy has no triangular solver, and SciPy's would wake a second BLAS."""
    if (half := len(lower) // 2) < 24:
        return np.asarray(np.linalg.inv(lower), FLOAT64)
    inverse = np.zeros_like(lower)
    first = inverse[:half, :half] = _invert(lower[:half, :half])
    second = inverse[half:, half:] = _invert(lower[half:, half:])
    inverse[half:, :half] = -second @ lower[half:, :half] @ first
    return inverse


def orthonormal(columns: Floats) -> Floats:
    """Orthonormal columns, of which the first j span the first j given."""
    mix = whitener(columns.T @ columns)
    return np.linalg.qr(columns)[0] if mix is None else columns @ mix.T


def left_pairs(rows: Floats, k: int, gram: Floats | None = None) -> tuple[Floats, Floats]:
    """(squared singular values, left vectors as columns), falling. A value of 0 is only rounding.

    The Gram matrix is quick, but squares the condition number. Where that would blur any of the
    top k, the rows are factored instead.
    """
    values, vectors = np.linalg.eigh(np.asarray(rows @ rows.T if gram is None else gram, FLOAT64))
    values, vectors, floor = values[::-1], vectors[:, ::-1], 1e-13
    if rows.dtype != FLOAT32 and values[:k][-1] < 1e-6 * values[0]:
        vectors, singular, _ = np.linalg.svd(np.linalg.qr(rows.T, "r").T, full_matrices=False)
        values, floor = singular**2, 1e-29
    return np.where(values > floor * values[0], values, 0.0), vectors


def iterate(stack: Stack, scores: Floats, passes: int) -> tuple[Floats, Floats]:
    """(U, Uᵀ M) for an orthonormal U, by subspace iteration from the span of `scores`."""
    for turn in range(passes):
        mix = orthonormal(scores)
        rows = stack.mixed(mix)
        if turn + 1 < passes:
            scores = stack.scores(rows)
    return mix, rows


def norm_bound(symmetric: Floats) -> float:
    """At least the largest eigenvalue, and a little more: the Schatten 16-norm."""
    peak = float(max(symmetric.max(), -symmetric.min()))
    if peak < np.finfo(symmetric.dtype).tiny:
        return peak * len(symmetric)
    # The largest eigenvalue is now between 1 and the size, so its powers stay in range.
    power = (symmetric / peak).astype(FLOAT32, copy=False)
    for _ in range(3):
        power = power.T @ power
    return 1.0001 * peak * float(np.einsum("ij,ij", power, power, dtype=float)) ** (1 / 16)


def sampled_norm(apply: Callable[[Floats], Floats], size: int, rng: np.random.Generator) -> float:
    """At least the largest eigenvalue of a semidefinite operator, but for a chance of `_DOUBT`.

    From a random start, m Lanczos steps fall short by a share e with a chance below
    1.648 sqrt(size) exp(-sqrt(e) (2m - 1)), whatever the matrix (Kuczyński and Woźniakowski, 1992).
    """
    steps = math.ceil((math.log(1.648 * size**0.5 / _DOUBT) / _SLACK**0.5 + 1) / 2)
    basis, images = np.zeros((2, min(steps, size), size))
    vector = rng.standard_normal(size)
    for step in range(len(basis)):
        before = np.linalg.norm(vector)
        for _ in range(2):
            vector = vector - (basis[:step] @ vector) @ basis[:step]
        if (length := np.linalg.norm(vector)) <= 1e-12 * before:
            break
        basis[step] = vector / length
        vector = images[step] = apply(basis[step, :, None])[:, 0]
    return max(0.0, float(np.linalg.eigvalsh(basis @ images.T)[-1])) / (1 - _SLACK)
