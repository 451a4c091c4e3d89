"""`n_components="mle"`: the number of components for which the rows give the most evidence.

Minka, "Automatic choice of dimensionality for PCA" (2000), approximates the evidence of each
probabilistic PCA model by Laplace's method.
"""

from __future__ import annotations

import math

import numpy as np

from stream_pca.rows.arrays import Floats
from stream_pca.summaries.weights import Tally


def most_evident(variances: Floats, tally: Tally) -> int:
    """Given the falling variances of as many components as there are features."""
    width, rank = len(variances), int(np.count_nonzero(variances))
    n_rows = tally.effective_rows
    if tally.total_count - 1 <= rank < width and tally.total_count < width:
        # These zeros only tell that rows are few. Among the rows there are none, so it is judged
        # as the transposed table, in which each feature is an observation.
        variances, n_rows = variances[:rank], width
    if rank < len(variances) or rank < 2:  # a model with no noise has infinite evidence
        return max(1, rank)
    return 1 + int(log_evidence(variances / variances[0], n_rows).argmax())


def log_evidence(variances: Floats, n_rows: float) -> Floats:
    """Of each k from 1 to d - 1, given d falling variances that are all above 0."""
    d, logs = len(variances), np.log(variances)
    k = np.arange(1, d)
    noise = np.cumsum(variances[::-1])[-2::-1] / (d - k)
    kept = np.cumsum(logs)[:-1]
    likelihood = -n_rows / 2 * (kept + (d - k) * np.log(noise))
    # The prior of the directions is 1 over the area of their Stiefel manifold.
    halves = (d - k + 1) / 2
    prior = np.cumsum([*map(math.lgamma, halves)] - halves * math.log(math.pi) - math.log(2))
    # The Hessian's determinant is the product, over i <= k and j > i, of
    # n (λi - λj) (λi - μj) / (λi μj), where μj is λj if that is kept and else the noise.
    to_all, among_kept, to_noise = np.zeros(d), np.zeros(d), np.zeros(d - 1)
    for i, variance in enumerate(variances[:-1].tolist()):
        least = variance * 2.0**-52  # a tie
        gaps = np.log(np.maximum(variance - variances[i + 1 :], least))
        to_all[i] = gaps.sum()
        among_kept[i + 1 :] += gaps
        to_noise[i:] += np.log(np.maximum(variance - noise[i:], least))
    n_angles = d * k - k * (k + 1) / 2
    hessian = np.cumsum(to_all + among_kept)[:-1] + (d - k) * (to_noise - k * np.log(noise))
    hessian += n_angles * math.log(n_rows) - (d - 1) * kept
    volume = (n_angles + k) * math.log(2 * math.pi) - hessian - k * math.log(n_rows)
    return np.asarray(prior + likelihood + volume / 2)
