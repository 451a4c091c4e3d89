"""`compare`: whether a stream has changed between two models, by more than chance would."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from stream_pca.basis.solving import too_few_rows
from stream_pca.comparison import distances, wide
from stream_pca.comparison.samples import Sample
from stream_pca.errors import StreamPCAError
from stream_pca.estimator import StreamingPCA
from stream_pca.rows.arrays import Floats, Indices
from stream_pca.rows.features import Features
from stream_pca.rows.threads import threads_for
from stream_pca.summaries.covariance import Covariance


class Moved(NamedTuple):
    """How one feature changed."""

    name: str
    shift: float
    """Of its mean, in old standard deviations."""
    spread: float
    """Its new standard deviation over the old."""
    correlation: float
    """The largest change in its correlation with another feature."""


@dataclass(frozen=True)
class Comparison:
    drifted: bool
    """Whether the mean, the shape or a feature's spread changed beyond chance."""
    mean_shift: float
    """The squared distance between the means, over what chance would give: near 1 with no drift."""
    mean_limit: float
    """The `mean_shift` that chance passes once in a hundred times."""
    shape_change: float
    """The same of the covariances."""
    shape_limit: float
    spread_changed: tuple[str, ...]
    """The features whose variance has surely doubled or halved."""
    variance_retained: float
    """The share of the new rows' variance that the old components keep."""
    variance_explained: float
    """The share of the old rows' variance that they keep."""
    features: tuple[Moved, ...] = field(repr=False)
    """All that both models have, those that moved most first."""
    n_old: float
    n_new: float
    between: bool
    """Whether one model continues the other, so that its side is the rows between them."""
    assumes_independence: bool
    """Whether chance had to be taken for that of independent normal rows."""


def compare(old: Any, new: Any, *, continues: bool | None = None) -> Comparison:
    """Whether the rows of `new` differ from those of `old`. Neither model is changed.

    Args:
        continues: Whether the larger model is the other with more rows. It is then compared on
            those alone. By default the models tell, as copies and snapshots of one run do.

    >>> rows = np.random.default_rng(0).normal(size=(3000, 4))
    >>> pca = StreamingPCA(2).fit(rows[:1000], columns=[*"abcd"])
    >>> compare(pca, StreamingPCA(2).fit(rows[1000:2000])).drifted
    False
    >>> result = compare(pca, pca.copy().partial_fit(rows[2000:] + [0, 0, 1, 0]))
    >>> result.drifted, result.features[0].name, result.n_new
    (True, 'c', 1000)
    """
    old, new = _model(old), _model(new)
    basis, (names, *places) = old.basis, _shared(old.features, new.features)
    if continues is None:
        continues = bool(new.continues(old) or old.continues(new))
    gained = (new.n_rows_seen_ - new.n_outliers_) - (old.n_rows_seen_ - old.n_outliers_)
    with threads_for(len(names)):
        before, after = _samples(old, new, places, np.sign(gained) * continues)
        if continues and not gained and before.gap_to(after).any():
            raise StreamPCAError(
                "neither model continues the other: they have as many rows, but differ"
            )
        mean, shape = (distances if before.axes is None else wide).joint(before, after)
        changed = distances.spread_changed(before, after)
        features = _moved(names, before, after)
        retained = after.share_kept(basis, places[0], center=old.options.center)
    return Comparison(
        drifted=bool(mean.ratio > mean.limit or shape.ratio > shape.limit or changed.any()),
        mean_shift=float(mean.ratio),
        mean_limit=float(mean.limit),
        shape_change=float(shape.ratio),
        shape_limit=float(shape.limit),
        spread_changed=tuple(names[place] for place in np.flatnonzero(changed)),
        variance_retained=retained,
        variance_explained=before.share_kept(basis, places[0], center=old.options.center),
        features=features,
        n_old=before.n_rows,
        n_new=0 if continues and not gained else after.n_rows,
        between=continues,
        assumes_independence=not (before.runs or after.runs),
    )


def _samples(
    old: StreamingPCA, new: StreamingPCA, places: list[Indices], later: int
) -> list[Sample]:
    """`later` is 1 where the new one continues the old, -1 for the reverse, and else 0."""
    found = old.since(new if later < 0 else None), new.since(old if later > 0 else None)
    summaries, fades = [summary for summary, _ in found], [fade for _, fade in found]
    if min(summary.marginals.tally.freedom for summary in summaries) <= 0:
        raise too_few_rows(1)
    if all(isinstance(summary, Covariance) for summary in summaries):
        sides = [*map(Sample.exact, summaries, places, map(_filled, (old, new)))]
    else:
        sides = wide.samples(summaries, places)
    return [
        side if fade is None else side.without(other, fade)
        for side, other, fade in zip(sides, sides[::-1], fades, strict=True)
    ]


def _filled(pca: StreamingPCA) -> float:
    imputes = pca.options.missing == "impute"
    return min(0.5, float(pca.gap_counts_.mean()) / pca.n_rows_seen_) if imputes else 0.0


def _model(given: Any) -> StreamingPCA:
    """A copy, since reading a basis decides how the next one is aligned."""
    model = given.to_model() if hasattr(given, "to_model") else given  # a monitor, or an adapter
    if not isinstance(model, StreamingPCA):
        raise StreamPCAError(
            f"compare takes two fitted models, not {type(given).__name__}; fit rows, load a "
            "snapshot, or take one key's as fleet[key]"
        )
    return model.copy()


def _shared(old: Features | None, new: Features | None) -> tuple[list[str], Indices, Indices]:
    """(the names of the features that both have, where these are in each)"""
    if old is None or new is None:
        raise too_few_rows(0)
    if old.names and new.names:
        if not (names := [name for name in old.names if name in new.places]):
            raise StreamPCAError("the models have no feature in common")
        ours, theirs = (np.array([side.places[name] for name in names]) for side in (old, new))
        return names, ours, theirs
    if old.width != new.width:
        raise StreamPCAError(f"the models have {old.width:,} and {new.width:,} features")
    return [*(new.names or old.labels)], np.arange(old.width), np.arange(old.width)


def _moved(names: list[str], old: Sample, new: Sample) -> tuple[Moved, ...]:
    gap, before, after = old.gap_to(new), old.variances, new.variances
    largest = summed = np.zeros(len(names))
    if old.axes is None:
        change = abs(new.correlations() - old.correlations())
        largest, summed = change.max(axis=1), np.vecdot(change, change)
    with np.errstate(all="ignore"):
        shift: Floats = np.where(gap == 0, 0, gap / before**0.5)
        spread = np.where(after == before, 1, (after / before) ** 0.5)
        # Each term is about 1 / n by chance. They are ranked in units of both samples together.
        pooled = (before + after) / 2 + 1e-12 * gap**2
        size = gap**2 / pooled + ((after - before) / pooled) ** 2 / 2
    order = np.argsort(-np.where(pooled > 0, size + summed / 2, -1), kind="stable")
    columns = (column[order].tolist() for column in (shift, spread, largest))
    return tuple(map(Moved, (names[place] for place in order), *columns))
