"""The leading eigenpairs of a covariance matrix, each accurate to its own size."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from stream_pca.rows.arrays import Floats
from stream_pca.rows.threads import map_rows, threads_for
from stream_pca.summaries.scatter import times_symmetric

_EPSILON = 2.0**-52
CLEAR = 1e-5
"""A value above this share of the first is nowhere near rounding, as is usual."""
_SUBSET_FEATURES = 200
"""From here, solving for a few pairs saves more than importing SciPy costs, even if not often."""
KRYLOV_FEATURES = 640
"""From here, a few products with the matrix cost less than LAPACK's reduction of it."""
_QR_FEATURES = 25
"""Up to here NumPy's divide-and-conquer driver is itself the QR iteration."""


def leading_eigenpairs(
    matrix: Floats, k: int, epsilon: float, *, often: bool = False, spare: int = 0
) -> tuple[Floats, Floats]:
    """(values (k,), vectors (k, features)) of a matrix whose entries were rounded to `epsilon`.

    A value that rounding alone could explain is returned as 0. `often` says that more such
    matrices are to come. From `KRYLOV_FEATURES`, the last `spare` of the k may be rough.
    """
    size = len(matrix)
    spread = matrix.diagonal()
    solved = _solve(matrix, k, often, spare) if spread.min() > 1e-4 * spread.max() > 0 else None
    if solved and solved[0][-1] > CLEAR * solved[0][0]:
        return solved
    # Falling order is what lets the QR iteration keep small eigenvalues.
    # It also puts constant features last, to be left out.
    order = np.argsort(-spread, kind="stable")
    live = int(np.count_nonzero(spread > 0))
    found = min(k, live)
    values, vectors = np.zeros(k), np.zeros((k, size))
    vectors[np.arange(found, k), order[found:k]] = 1.0
    if not live:
        return values, vectors
    kept = order[:live]
    graded = spread[kept[-1]] < 1e-4 * spread[kept[0]]
    if graded or live < size:
        matrix = matrix[np.ix_(kept, kept)]
    else:
        kept = np.arange(size)
    top, directions = solved or _solve(matrix, found, often)
    floor = 32 * _EPSILON * top[0]
    if graded and top[-1] < 1e-6 * top[0]:
        floor = 0.0
        if live > _QR_FEATURES:
            top, directions = _solve(matrix, found, often, by_qr=True)
    rounding = (4 * epsilon * live**0.5 + 8 * _EPSILON * (live + 4)) * (
        directions**2 @ spread[kept]
    )
    values[:found] = np.where(top > floor + np.minimum(rounding, 4e-6 * top[0]), top, 0.0)
    vectors[:found, kept] = directions
    falling = np.argsort(-values, kind="stable")
    return values[falling], vectors[falling]


def stacked_eigenpairs(matrices: Floats, k: int, epsilons: Floats) -> tuple[Floats, Floats]:
    """`leading_eigenpairs` of many small matrices, along a first axis."""
    values, vectors = np.empty((len(matrices), k)), np.empty((len(matrices), k, matrices.shape[1]))

    def solve(start: int, stop: int) -> None:
        rising, columns = np.linalg.eigh(matrices[start:stop])
        values[start:stop], vectors[start:stop] = rising[:, ::-1][:, :k], columns.mT[:, ::-1][:, :k]

    map_rows(solve, len(matrices), 64)
    for place in np.flatnonzero(values[:, -1] <= CLEAR * values[:, 0]).tolist():
        values[place], vectors[place] = leading_eigenpairs(matrices[place], k, epsilons[place])
    return values, vectors


def _solve(
    matrix: Floats, k: int, often: bool, spare: int = 0, *, by_qr: bool = False
) -> tuple[Floats, Floats]:
    size = len(matrix)
    few = k <= size // 4 if size >= _SUBSET_FEATURES else often and size > 32 and k <= size // 10
    if not (by_qr or few):
        with threads_for(size):
            values, vectors = np.linalg.eigh(matrix)
        return values[::-1][:k], vectors.T[::-1][:k]
    if not by_qr and size >= max(KRYLOV_FEATURES, 48 * (k - spare)):
        with threads_for(size):
            if found := krylov(
                lambda block: times_symmetric(block, matrix), size, k - spare, spare
            ):
                return found
    from scipy.linalg import eigh

    how = {"driver": "ev"} if by_qr else {"subset_by_index": (size - k, size - 1)}
    with threads_for(size):
        values, vectors = eigh(matrix.T, check_finite=False, **how)
    return values[::-1][:k], vectors.T[::-1][:k]


def krylov(
    times: Callable[[Floats], Floats], size: int, k: int, spare: int = 0
) -> tuple[Floats, Floats] | None:
    """Block Lanczos (Golub and Underwood, 1977), run until the residuals are at rounding level.

    A random block wider than k cannot miss a repeated eigenvalue, as SciPy's `eigsh` can with its
    single vector. It gives up, with None, where the spectrum is so flat that LAPACK is quicker.
    The `spare` pairs that follow the k are as good as they happen to be by then.
    """
    step = k + 2
    most = size // (4 * step)
    space, images = np.empty((2, most * step, size))
    small = np.empty((most * step,) * 2)
    block = np.random.default_rng(0).standard_normal((step, size))
    check, last = 3, None
    for turn in range(1, most + 1):
        start, end = (turn - 1) * step, turn * step
        for _ in range(2):  # twice is enough (Kahan), even once the rank is used up
            block = np.linalg.qr((block - block @ space[:start].T @ space[:start]).T)[0].T
        space[start:end] = block
        block = images[start:end] = times(block)
        small[start:end, :end] = block @ space[:end].T
        if turn < check:
            continue
        values, mixes = np.linalg.eigh(small[:end, :end])
        values, mixes = values[::-1][: k + spare], mixes.T[::-1][: k + spare]
        vectors = mixes @ space[:end]
        residuals = (mixes @ images[:end] - values[:, None] * vectors) / values[0]
        excess = np.linalg.norm(residuals[:k], axis=1).max() / (64 * _EPSILON)
        if excess <= 1:
            return values, vectors
        # Residuals fall at least geometrically, which tells when to look again.
        wait = 2.0
        if last is not None:
            wait = np.log(excess) * (turn - last[0]) / max(np.log(last[1] / excess), 1e-9)
        if turn + wait / 2 > most:
            break
        check, last = min(most, turn + max(1, round(0.75 * wait))), (turn, excess)
    return None
