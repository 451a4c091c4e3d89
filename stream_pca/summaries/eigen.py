"""The leading eigenpairs of a covariance matrix, each accurate to its own size."""

from __future__ import annotations

import numpy as np

from stream_pca.arrays import Floats

_EPSILON = 2.0**-52
_SUBSET_FEATURES = 200
"""From here, solving for a few pairs saves more than importing SciPy costs over a stream."""
_QR_FEATURES = 25
"""Up to here NumPy's divide-and-conquer driver is itself the QR iteration."""


def leading_eigenpairs(matrix: Floats, k: int, epsilon: float) -> tuple[Floats, Floats]:
    """(values (k,), vectors (k, features)) of a matrix whose entries were rounded to `epsilon`.

    A value that rounding alone could explain is returned as 0.
    """
    size = len(matrix)
    spread = matrix.diagonal()
    # Falling order is what lets the QR iteration keep small eigenvalues (LAPACK Working Note 3).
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
    top, directions = _solve(matrix, found)
    floor = 8 * _EPSILON * top[0]
    if graded and top[-1] < 1e-6 * top[0]:
        floor = 0.0
        if live > _QR_FEATURES:
            top, directions = _solve(matrix, found, by_qr=True)
    rounding = (4 * epsilon + 28 * _EPSILON) * live**0.5 * (directions**2 @ spread[kept])
    values[:found] = np.where(top > floor + np.minimum(rounding, 4e-6 * top[0]), top, 0.0)
    vectors[:found, kept] = directions
    falling = np.argsort(-values, kind="stable")
    return values[falling], vectors[falling]


def _solve(matrix: Floats, k: int, *, by_qr: bool = False) -> tuple[Floats, Floats]:
    size = len(matrix)
    if by_qr or (size >= _SUBSET_FEATURES and k <= size // 4):
        from scipy.linalg import eigh

        how = {"driver": "ev"} if by_qr else {"subset_by_index": (size - k, size - 1)}
        values, vectors = eigh(matrix.T, check_finite=False, **how)
    else:
        values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:k], vectors.T[::-1][:k]
