"""The textbook limits for `basis.t2` and `basis.spe`, and the contributions to T².

They assume independent Gaussian rows, which a `Monitor` does not.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stream_pca.errors import OptionError
from stream_pca.estimator import StreamingPCA
from stream_pca.monitor.limit import deviations
from stream_pca.monitor.options import check_rate
from stream_pca.rows.tables import read_table


def t2_limit(pca: StreamingPCA, false_alarm_rate: float = 0.01) -> float:
    """For a new row: k (n² - 1) / (n (n - k)) times the quantile of F(k, n - k).

    >>> rows = np.random.default_rng(0).normal(size=(500, 52))
    >>> round(t2_limit(StreamingPCA(11).fit(rows)), 2)
    25.69
    """
    from scipy.special import fdtri

    rate, basis = check_rate(false_alarm_rate), pca.basis
    k, n = int(np.count_nonzero(basis.explained_variance)), basis.freedom + 1
    if not 0 < k < n:
        return math.inf if k else 0.0
    return float(k * (n * n - 1) / (n * (n - k)) * fdtri(k, n - k, 1 - rate))


def spe_limit(pca: StreamingPCA, false_alarm_rate: float = 0.01) -> float:
    """That of Jackson and Mudholkar (1979), from the variances of the components left out.

    Those that a wide method does not know are taken to be equal.
    """
    rate, basis = check_rate(false_alarm_rate), pca.basis
    known = pca.summary().solve(None, center=pca.options.center, scale=basis.scale).variances
    unknown = len(basis.mean) - len(known)
    each = max(0.0, basis.total_variance - known.sum()) / max(1, unknown)
    left = np.append(known[len(basis.components) :], np.full(unknown, each))
    if not (total := float(left.sum())):
        raise OptionError(
            "SPE has no limit, since this model's components leave no variance out; "
            "give it a smaller n_components"
        )
    second, third = (float(((left / total) ** power).sum()) for power in (2, 3))
    h = 1 - 2 * third / (3 * second**2) or 1e-9
    base = 1 + h * (deviations(rate) * math.sqrt(2 * second) + second * (h - 1))
    return float(total * base ** (1 / h)) if base > 0 else math.inf


def t2_contributions(pca: StreamingPCA, X: Any, *, columns: Sequence[str] | None = None) -> Any:
    """Each feature's part of `basis.t2`, (rows, features). None is negative, and they add up to it.

    This is the complete decomposition: the squares of P Λ^(-1/2) Pᵀ x.
    """
    basis = replace(pca.basis, whiten=True, rotation=None)
    scores = read_table(basis.transform(X, columns=columns))
    return scores.answer((scores.rows @ basis.components) ** 2, basis.features.labels)
