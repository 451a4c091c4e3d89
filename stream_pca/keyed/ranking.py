"""The keys in order of how unusual each is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stream_pca.export import Result
from stream_pca.monitor.episodes import Episode, foremost, told_apart
from stream_pca.rows.features import Features

_MAD_TO_DEVIATION = 1.4826


class Standing(NamedTuple):
    key: str
    rows: int
    oddity: float
    """In robust standard deviations among the keys. NaN with too few rows."""
    remark: str


def ranking(
    results: Mapping[str, Result | None],
    episodes: Sequence[Sequence[Episode]],
    features: Features | None,
) -> list[Standing]:
    """Keys with an open episode, then those with past ones, then the rest by their oddity."""
    ranks = {}
    for own, standing in zip(episodes, _standings(results, features), strict=True):
        remark, ongoing = standing.remark, [episode for episode in own if episode.ongoing]
        if worst := foremost(ongoing or own, 1):
            remark = f"{'now' if ongoing else worst[0].when}: {worst[0].explanation}"
        gravity, oddity = worst[0].gravity if worst else 0, np.nan_to_num(standing.oddity, nan=-1)
        ranks[standing._replace(remark=remark)] = bool(ongoing), gravity, oddity
    return sorted(ranks, key=ranks.__getitem__, reverse=True)


def _standings(results: Mapping[str, Result | None], features: Features | None) -> list[Standing]:
    """Each key is judged by its features' means, and by their spread along its components."""
    standings = {key: Standing(key, 0, np.nan, "too few rows") for key in results}
    solved = {key: result for key, result in results.items() if result}
    if not solved or features is None:
        return [*standings.values()]
    traits = np.empty((len(solved), 2, features.width))
    for place, (basis, *_) in enumerate(solved.values()):
        spread = np.sqrt(basis.explained_variance @ basis.components**2) * basis.scale
        own, names = np.array([basis.mean, spread]), basis.feature_names
        traits[place] = features.take(own, names) if names else own
    usual = np.nanmedian(traits, axis=0)
    rows = np.array([result.basis.n_samples for result in solved.values()])[:, None, None]
    among = _MAD_TO_DEVIATION * np.nanmedian(abs(traits - usual), axis=0)
    scales = np.sqrt(among**2 + usual[1] ** 2 / rows)  # a key with few rows is odd by chance
    scales += 1e-9 * (abs(usual[0]) + usual[1].max())  # and a constant by rounding
    with np.errstate(all="ignore"):
        sizes = np.nan_to_num(abs(traits - usual) / scales, posinf=np.inf).reshape(len(solved), -1)
    for place, (key, result) in enumerate(solved.items()):
        trait, feature = divmod(int(sizes[place].argmax()), features.width)
        others, value = told_apart(usual[trait, feature], traits[place, trait, feature])
        what = f"{features.labels[feature]} has a {('mean', 'spread')[trait]} of {value}"
        oddity = float(sizes[place].max())
        remark = f"{what}, against {others}" if oddity else ""
        standings[key] = Standing(key, result.rows, oddity, remark)
    return [*standings.values()]
