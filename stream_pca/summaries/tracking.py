"""The leading eigenpairs of a matrix that has changed a little, from those that it had before.

The vectors V are the k that are wanted and some guards. In the basis of V and its complement,

    M = [[Θ, R], [Rᵀ, C]],

with Θ diagonal and R the residuals. Small residuals show only that V holds eigenvectors: a greater
one may lie in the complement, where no iteration from V need ever find it. So a `ceiling` with
C ⪯ ceiling is kept as well, and no answer is given until it proves that none was missed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.rows.arrays import FLOAT32, Floats
from stream_pca.rows.threads import one_blas_thread, threads_for
from stream_pca.summaries.eigen import KRYLOV_FEATURES
from stream_pca.summaries.scatter import Product
from stream_pca.summaries.sketch.subspaces import norm_bound, orthonormal

_RANGE = 1e-5
"""Below this share of the first eigenvalue, products round too coarsely for the k-th."""
_RESIDUAL, _OWN_RESIDUAL = 8e-9, 1e-6
"""The most allowed, as a share of the first eigenvalue and of a vector's own."""
_ERROR, _OWN_ERROR = 2e-11, 2e-9
"""Likewise for an eigenvalue."""
_NEWTON_STEPS = 6
_LEAST_SIZE = 128
"""From here, starting from the last answer is quicker than LAPACK."""
_GROWTH = 4e-4
"""Times the size: the share of new rows beyond which a solve from cold is the quicker."""
_MOST_FAILURES = 7


class Subspace(NamedTuple):
    vectors: Floats
    """(k + guards, features). Once `values` are given they are orthonormal Ritz vectors."""
    images: Floats | None
    """vectors @ M, where known."""
    ceiling: float
    values: Floats | None = None

    def stretched(self, factors: Floats) -> Subspace:
        """For F M F. What is orthogonal to V F, F maps into the old complement."""
        vectors = orthonormal((self.vectors * factors).T).T
        return Subspace(vectors, None, self.ceiling * float(factors.max()) ** 2)

    def plus(self, fade: float, rows: Floats) -> Subspace:
        """For fade M + rowsᵀ rows. C gains at most the norm of the rows' part in it (Weyl)."""
        scores = rows @ self.vectors.T
        outside = rows - scores @ self.vectors
        peak = math.sqrt(np.vecdot(outside, outside).max()) or 1.0
        outside = np.multiply(outside, 1 / peak, out=np.empty(outside.shape, FLOAT32))
        gram = outside @ outside.T if len(rows) < rows.shape[1] else outside.T @ outside
        gain = (1.001 * norm_bound(gram) + 1e-3 * len(rows) ** 0.5) * peak**2  # and its rounding
        images = None if self.images is None else fade * self.images + scores.T @ rows
        return Subspace(self.vectors, images, fade * self.ceiling + gain)


class Track(NamedTuple):
    """What a solve leaves for the next."""

    subspace: Subspace | None
    failures: int = 0
    rest: int = 0
    """Solves to make from cold before trying again. They double with each failure, since a flat
    spectrum fails every time."""


def _n_tracked(k: int) -> int:
    return k + max(8, k // 2)


def suits(k: int, size: int) -> bool:
    """Whether k pairs of a matrix of this size are worth tracking."""
    return size >= max(_LEAST_SIZE, 2 * _n_tracked(k))


def is_stale(size: int, rows_before: float, rows_now: float) -> bool:
    return rows_now > rows_before * (1 + size * _GROWTH)


def unit_of(trace: float) -> float:
    """Of rows, so that no square of a residual leaves the range. It is 1 for any usual trace."""
    return 2.0 ** (64 * round(math.frexp(trace)[1] / 128))


def tracked(
    k: int,
    size: int,
    last: Track | None,
    warm: Callable[[Subspace], Subspace | None] | None,
    cold: Callable[[int, int], tuple[Floats, Floats]],
) -> tuple[Floats, Floats, Track]:
    """(k values or more, their vectors, the next track), by `warm` unless it is None or fails.

    `cold` gets the `k` and the `spare` of `leading_eigenpairs`.
    """
    failures, rest = 0, 1  # a first solve is often the only one, so has no guards
    if last is not None:
        failures, rest = last.failures, max(int(warm is None), last.rest - 1)
        if warm is not None and last.subspace is not None:
            with threads_for(size), np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
                if found := warm(last.subspace):
                    assert found.values is not None
                    return found.values, found.vectors, Track(found)
            failures = min(failures + 1, _MOST_FAILURES)
            rest = 2**failures // 2 - 1
    count = k if rest else _n_tracked(k)
    values, vectors = cold(count, count - k)
    if rest or not values[k - 1] > _RANGE * values[0]:
        return values, vectors, Track(None, failures, rest or 8)
    ceiling = values[-1] + 1e-6 * values[k - 1] if size < KRYLOV_FEATURES else math.inf
    return values, vectors, Track(Subspace(vectors, None, ceiling), failures)


def follow(
    start: Subspace,
    k: int,
    product: Product,
    narrowed: Callable[[float], Product],
    matrix: Callable[[], Floats],
    trace: float,
) -> Subspace | None:
    """The subspace brought up to date; None where a solve from cold is surer or quicker.

    Each step is Newton's (as in Jacobi-Davidson: Sleijpen and van der Vorst, 1996). The correction
    needs few digits, so it is found in float32 with `narrowed(unit)`, which is `product` over that
    unit. `matrix` forms M outright.
    """
    vectors, images, ceiling, _ = start
    (count, size), wanted, rough = vectors.shape, k, None
    budget = 2.0 * size
    for step in range(_NEWTON_STEPS + 1):
        if images is None:
            images = product.times(vectors)
        values, vectors, images = _ritz(vectors, images)
        if not values[k - 1] > _RANGE * values[0]:
            return None
        residuals = images - values[:, None] * vectors
        sizes = np.sqrt(np.vecdot(residuals, residuals))
        allowed = np.minimum(_RESIDUAL * values[0], _OWN_RESIDUAL * values)
        # Only a step's own product is trusted, so that no rounding adds up from solve to solve.
        if step and (sizes[:k] <= allowed[:k]).all():
            if _proves(values, residuals, k, ceiling):
                return Subspace(vectors, images, ceiling, values)
            lower = values[-1] + 0.25 * (values[k - 1] - values[-1])
            if _proves(values, residuals, k, lower):
                holds = _is_ceiling(lower, matrix(), values, vectors)
                return Subspace(vectors, images, lower, values) if holds else None
            wanted = (k + count) // 2  # a guard is too rough to tell it from the k-th
        if step == _NEWTON_STEPS:
            break
        if rough is None:
            unit, rough = values[0], narrowed(values[0])
        # A guard takes one step of the power method, shifted by the mean of C's eigenvalues.
        shift = min((trace - values.sum()) / (size - count), values[-1] / 2)
        moves = residuals / np.maximum(values - shift, values[k - 1] / 16)[:, None]
        lengths = np.maximum(sizes[:wanted], 1e-20 * unit)
        # Newton's step itself leaves about the square of the angle.
        shares = np.maximum(0.5 * allowed[:wanted] / lengths, (lengths / values[:wanted]) ** 2)
        targets = residuals[:wanted] / lengths[:, None]
        found, budget = _corrections(rough, vectors, values / unit, targets, shares, budget)
        if found is None:
            break
        moves[:wanted] = found * (lengths / unit)[:, None]
        moves -= moves @ vectors.T @ vectors
        if ceiling < math.inf:
            ceiling += _rise(moves, (values - ceiling)[:, None] * moves - 2 * residuals)
        vectors, images = vectors + moves, None
    return None


def _ritz(vectors: Floats, images: Floats) -> tuple[Floats, Floats, Floats]:
    """(values, vectors, images) of the best orthonormal vectors in that span, falling.

    They are orthonormal but for moves in their complement, so only a long move can skew them much.
    """
    from scipy.linalg import lapack

    small, gram = images.dot(vectors.T), vectors.dot(vectors.T)
    with one_blas_thread():  # or SciPy's BLAS threads would spin against NumPy's
        values, mix, failed = lapack.dsygvd(small, gram)
    if failed or not gram.trace() < len(gram) + 500:
        raise np.linalg.LinAlgError
    mix = mix.T[::-1].copy()
    return values[::-1], mix.dot(vectors), mix.dot(images)


def _corrections(
    rough: Product, vectors: Floats, values: Floats, targets: Floats, shares: Floats, budget: float
) -> tuple[NDArray[Any] | None, float]:
    """Each x with (value - C) x = target, to its share, by conjugate gradients; and what is left of
    the budget, in vectors multiplied. None if that runs out, or C is not below a value."""
    basis, shifts = vectors.astype(FLOAT32), values[: len(targets), None].astype(FLOAT32)
    rest = targets.astype(FLOAT32)
    found, way, sizes = np.zeros_like(rest), rest.copy(), np.ones(len(rest), FLOAT32)
    goals, active = np.maximum(shares, 2e-6) ** 2, found
    while (unfinished := (sizes > goals).nonzero()[0]).size:
        if first := unfinished[0]:  # the greater values are done sooner
            active, way, rest, sizes, goals, shifts = (
                each[first:] for each in (active, way, rest, sizes, goals, shifts)
            )
        image = rough.times(way)
        image -= image.dot(basis.T).dot(basis)
        np.subtract(shifts * way, image, out=image)
        curvatures, budget = np.vecdot(way, image), budget - max(16, len(way))
        if budget < 0 or not curvatures.min() >= 0:
            return None, 0.0
        steps = (sizes / (curvatures + 1e-36))[:, None]
        active += steps * way
        rest -= steps * image
        before, sizes = sizes, np.vecdot(rest, rest)
        way *= (sizes / (before + 1e-36))[:, None]
        way += rest
    return found, budget


def _rise(moves: Floats, pulls: Floats) -> float:
    """The most that the ceiling c gains when V becomes V + D, with D in the complement.

    The new complement is of the x = y - Vᵀ D y, for y in the old. There xᵀ (M - c) x is at most
    yᵀ Dᵀ P y, with P = (Θ - c) D - 2 R. Each row of P nearly opposes that of D, so this is small.
    """
    lengths = np.sqrt(np.vecdot(moves, moves)) * np.sqrt(np.vecdot(pulls, pulls))
    return float((np.vecdot(moves, pulls) + lengths).sum()) / 2


def _proves(values: Floats, residuals: Floats, k: int, ceiling: float) -> bool:
    """Whether the first k values are those of M, given that C ⪯ ceiling.

    No Ritz value is above its eigenvalue. By the inertia of the Schur complement, none of the first
    k eigenvalues is above its fellow of Θ + R Rᵀ / (θₖ - ceiling).
    """
    gap = values[k - 1] - ceiling
    if not gap > 1e-9 * values[0]:
        return False
    most = np.linalg.eigvalsh(np.diag(values) + residuals @ residuals.T / gap)[::-1]
    allowed = np.minimum(_ERROR * values[0], _OWN_ERROR * values[:k])
    return bool((most[:k] - values[:k] <= allowed).all())


def _is_ceiling(level: float, matrix: Floats, values: Floats, vectors: Floats) -> bool:
    """Whether C ⪯ level, as it is if level - M is definite once V is lifted. Uses up `matrix`."""
    from scipy.linalg import blas, lapack

    lift = vectors * np.sqrt(np.abs(values) + values[0] / 4)[:, None]
    matrix.flat[:: len(matrix) + 1] -= level
    with one_blas_thread():
        lifted = blas.dsyrk(1.0, lift.T, -1.0, matrix.T, lower=True, overwrite_c=True)
        return bool(lapack.dpotrf(lifted, lower=True, clean=False, overwrite_a=True)[1] == 0)
