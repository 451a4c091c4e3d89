"""The variances of all the components, kept or not, and how many of them stand out from noise."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from stream_pca.basis.basis import Basis
from stream_pca.basis.solving import units_of
from stream_pca.options import Options
from stream_pca.rows.arrays import Floats
from stream_pca.rows.threads import threads_for
from stream_pca.summaries.moments import Moments
from stream_pca.summaries.protocol import Summary
from stream_pca.summaries.sketch.holding import HoldingSVD

QUICK_FEATURES = 1536
"""A report solves for the whole spectrum if that is no more work than at this width."""
_CAREFUL_FEATURES = 128
"""Up to here the directions cost little, and with them come variances accurate to their size."""
_TRACY_WIDOM = 0.98
"""The 95th percentile of that law."""
_STEP, _CLIFF, _RUBBLE = 4, 10, 0.05
"""The least ratio of a variance to the next, where the rest are flat, and where they are not but
have at most this share of the whole."""
_GENTLE = 2
"""No variance of noise is this many times the next."""
_ANY = "above zero variance"


@dataclass(frozen=True, eq=False)
class Scree:
    """What `StreamingPCA.scree` gives."""

    variances: Floats
    """Falling. There are no more than the features that vary, or than the rows can span."""
    total_variance: float
    complete: bool
    """Whether these are all. A sketch knows only the leading ones."""
    suggested: int
    """How many stand out from noise, which may be none."""
    threshold: float
    """The variance that those exceed."""
    rule: str
    """Where the suggested components are, in a few words that begin with "above"."""

    @property
    def shares(self) -> Floats:
        return self.variances / (self.total_variance or 1.0)

    @property
    def at_least(self) -> bool:
        """Whether more may stand out, beyond those that are known."""
        return not self.complete and self.suggested == len(self.variances)

    @classmethod
    def of(cls, variances: Floats, spread: Floats, freedom: float) -> Scree:
        """From the leading components' variances, the features' own, and the degrees of freedom."""
        total, n_features = float(spread.sum()), int(np.count_nonzero(spread))
        size, longer = sorted((n_features, max(1, round(freedom))))
        size = max(1, size, int(np.count_nonzero(variances)))
        known = variances[:size]
        if (rest := total - known.sum()) <= 1e-12 * total:
            known = np.pad(known, (0, size - len(known)))
        longer, complete = max(size, longer), len(known) == size
        threshold, rule = _of_all(known, longer) if complete else _of_few(known, rest, size, longer)
        return cls(known, total, complete, int((known > threshold).sum()), threshold, rule)


def _of_all(variances: Floats, longer: int) -> tuple[float, str]:
    """(the threshold, its rule), given all the variances of a table and its longer side.

    The median tells the level of the noise, however large the leading variances are, provided
    that most are noise and that it is even. Otherwise it may still show by a drop before it.
    """
    size = len(variances)
    if size == 1:
        return 0.0, _ANY
    left, tops = np.arange(size - 1.0, 0, -1), variances[1:]
    # Noise reaches about as far under its mean as over it. The third power is a margin.
    is_flat, many = tops <= variances[-1] * _reach(left, longer) ** 3, left >= max(2, size / 4)
    if len(steps := np.flatnonzero(many & is_flat & (variances[:-1] > _STEP * tops))):
        floor = float(tops[steps[0]])
        return floor, "above a flat floor of noise" if floor else _ANY
    # Uneven noise, such as standardizing makes, is a gentle slope with no step of its own.
    median = (variances[size // 2] + variances[(size - 1) // 2]) / 2
    drops = np.flatnonzero(variances[: size // 2] > _GENTLE * tops[: size // 2])
    if len(drops) and variances[drops[-1]] / _STEP > (floor := tops[drops[-1]]) < _CLIFF * median:
        return float(floor), "above the last step in variance"
    is_little = np.cumsum(variances[:-1]) >= (1 - _RUBBLE) * variances.sum()
    if len(cliffs := np.flatnonzero(many & is_little & (variances[:-1] > _CLIFF * tops))):
        return float(tops[cliffs[-1]]), "above the last tenfold drop in variance"
    # The median of the law of Marchenko and Pastur is within 2.2% of this share of its mean.
    level = median / (1 - size / longer / 3)
    return float(level * _reach(size, longer)), "above the noise that the median variance implies"


def _of_few(leading: Floats, rest: float, size: int, longer: int) -> tuple[float, str]:
    """With no median, each is tested against the mean of itself and all that follow it."""
    left = size - np.arange(len(leading), dtype=float)
    reaches = (rest + np.cumsum(leading[::-1])[::-1]) / left * _reach(left, longer)
    first = min(np.flatnonzero(leading <= reaches), default=-1)
    # Uneven noise passes that test, but stays level over a stretch in which a power law would fall.
    further = leading[8::2]
    level = np.flatnonzero(further > 0.87 * leading[: len(further)])
    if first < 0 and len(level):
        return float(leading[level[0]]), "above where the variances level off"
    return float(reaches[first]), "above the noise that the remaining variance implies"


def _reach(size: Floats | int, longer: int) -> Floats:
    """What the top variance of white noise stays under, over their mean (Johnstone, 2001)."""
    one, other = np.sqrt(size - 0.5), math.sqrt(longer - 0.5)
    spread = (one + other) * (1 / one + 1 / other) ** (1 / 3)
    return np.asarray(((one + other) ** 2 + _TRACY_WIDOM * spread) / longer)


def scree_of(summary: Summary, options: Options, solved: Basis | None = None) -> Scree:
    """Given what has been `solved`, that is used where the whole spectrum would be slow."""
    moments, center = summary.marginals, options.center
    scale, spread = units_of(moments, options)
    width, held = len(scale), summary.n_held if isinstance(summary, HoldingSVD) else 0
    if solved and not _is_worth_solving(solved, held):
        variances = solved.explained_variance
    elif held and isinstance(summary, HoldingSVD):
        variances = summary.held_variances(center=center, scale=scale)
    elif width > _CAREFUL_FEATURES and summary.moments.second.ndim == 2:
        variances = _eigenvalues(summary.moments, center, scale)
    else:
        variances = summary.solve(None, center=center, scale=scale).variances
    freedom = min(moments.tally.effective_rows, held or math.inf) - center
    return Scree.of(variances, spread, freedom)


def _is_worth_solving(solved: Basis, held: int) -> bool:
    k, width = solved.components.shape
    known = held or (width if solved.method == "covariance" else min(width, 2 * k))  # about
    return bool(k < known and known**2 * width <= QUICK_FEATURES**3)


def _eigenvalues(moments: Moments, center: bool, scale: Floats) -> Floats:
    """A third of the work of solving with the directions. Those beyond the rank are 0."""
    matrix = moments.scatter(center=center, scale=scale)
    spread = matrix.diagonal()
    order = np.argsort(-spread)[: max(1, np.count_nonzero(spread))]  # which keeps the small ones
    matrix, spread = matrix[np.ix_(order, order)], spread[order]
    with threads_for(len(matrix)):
        values = sizes = np.linalg.eigvalsh(matrix)[::-1]
        if spread[-1] < 1e-4 * spread[0]:  # rounding is in proportion to each feature's own size
            sizes = np.linalg.eigvalsh(matrix / np.sqrt(spread) / np.sqrt(spread)[:, None])[::-1]
    rounding = 4 * moments.epsilon * len(sizes) ** 0.5 * sizes.mean()
    rounding += max(moments.epsilon, 2.0**-46) * sizes[0]
    return np.where(sizes > rounding, values.clip(0), 0.0) / moments.tally.freedom
