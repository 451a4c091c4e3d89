"""`PCA`, a river transformer."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import asdict
from math import hypot
from typing import Any, Self

import numpy as np
from river import base
from river.utils.dataframe import to_native_frame

from stream_pca.basis.attributes import FittedAttributes
from stream_pca.basis.basis import Basis
from stream_pca.basis.scree import Scree
from stream_pca.errors import OptionError, StreamPCAError
from stream_pca.estimator import StreamingPCA
from stream_pca.options import Span
from stream_pca.river.feed import REFRESH, Feed
from stream_pca.river.keys import Keys, Sample, as_sample
from stream_pca.rows.arrays import Floats
from stream_pca.rows.screening import refuse_faults
from stream_pca.rows.tables import as_frame

_frombuffer = np.frombuffer


class PCA(FittedAttributes, base.Transformer):
    """Principal component analysis of a stream of dicts, equal to batch PCA of the same rows.

    The parameters are those of `stream_pca.StreamingPCA`, with four other defaults: two
    components, an absent key or a `None` is imputed, `align="rotate"`, which moves the scores
    least under the next step of a pipeline, and `refresh=0.1`.

    So scores come from a basis that is solved again when a tenth of the rows that count are new.
    Reading `basis`, `components_` or another result solves at once, and the scores follow it.

    Examples
    --------
    >>> pca = PCA(n_components=1)
    >>> pca.transform_one({"x": 6, "y": 8})
    {0: 0.0}
    >>> for x in [{"x": 0, "y": 0}, {"y": 4, "x": 3}, {"x": 6, "y": 8}]:
    ...     pca.learn_one(x)
    >>> round(pca.transform_one({"x": 6, "y": 8})[0], 9)
    5.0
    >>> pca.feature_names_in_, pca.components_
    (['x', 'y'], array([[0.6, 0.8]]))
    """

    def __init__(
        self,
        n_components: int | None = 2,
        method: str = "auto",
        center: bool = True,
        standardize: bool = False,
        whiten: bool = False,
        half_life: Span | str | None = None,
        window: Span | str | None = None,
        missing: str = "impute",
        align: str | None = "rotate",
        random_state: int | None = None,
        refresh: float | None = REFRESH,
        outliers: str = "keep",
    ) -> None:
        if isinstance(n_components, float | str):
            raise OptionError(
                "n_components must be a count, since the next step of a pipeline needs the same "
                f"scores for every row; got {n_components!r}"
            )
        self.n_components = n_components
        self.method = method
        self.center = center
        self.standardize = standardize
        self.whiten = whiten
        self.half_life = half_life
        self.window = window
        self.missing = missing
        self.align = align
        self.random_state = random_state
        self.refresh = refresh
        self.outliers = outliers
        self._feed = _feed_of(StreamingPCA(**self._get_params()), refresh)
        self._scoring: tuple[Keys, Basis, Floats, Floats] | None = None
        """Of the last refresh: keys, basis, projection transposed, and a row of zeros' scores."""

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {}
        yield {"missing": "zero", "standardize": True, "whiten": True, "align": "sign"}
        yield {"half_life": 50}
        yield {"window": 40}
        yield {"method": "svd", "random_state": 0}
        yield {"method": "oja", "missing": "zero", "random_state": 0}

    @classmethod
    def from_model(cls, model: StreamingPCA) -> Self:
        """A transformer that goes on from a copy of `model`. Its keys are the feature names."""
        if model.n_rows_seen_ and model.feature_names_in_ is None:
            raise StreamPCAError(
                "the model's features have no names to use as keys; fit it on a frame, or with "
                "columns="
            )
        options = {**asdict(model.options), "refresh": model.options.refresh or REFRESH}
        del options["passes"]
        pca = cls(**options)
        pca._feed = _feed_of(model, pca.refresh)
        return pca

    def to_model(self) -> StreamingPCA:
        """A copy of what has been learned, to save, export, merge or plot."""
        self._refresh()
        return self._feed.flush().copy()

    def learn_one(self, x: Sample, w: float = 1.0, t: Any = None) -> None:
        """Learn a row that counts `w` times. A half-life or window in time needs its time `t`."""
        self._feed.learn_one(x, w, t)

    def learn_many(self, X: Any, w: Any = None, t: Any = None) -> None:
        """Learn a frame. `w` and `t` have a value for each row, or one for all."""
        self._feed.learn_many(X, w, t)

    def transform_one(self, x: Sample) -> dict[int, float]:
        """The scores, under the keys 0, 1 and so on. They are 0 until two rows are learned."""
        schedule = self._feed.schedule
        if schedule.rows_left <= 0:
            self._refresh()
        if self._scoring is None:
            return dict.fromkeys(range(self._width(as_sample(x))), 0.0)
        keys, basis, loadings, of_zeros = self._scoring
        if packed := keys.pack(x):
            scores = loadings.dot(_frombuffer(packed, "<f8") - basis.mean).tolist()
        elif basis.missing == "zero":
            places, values = keys.present(x)
            scores = (loadings.take(places, 1).dot(values) + of_zeros).tolist()
        else:
            scores = loadings.dot(_complete(keys.row(x), basis) - basis.mean).tolist()
        if schedule.watches_scores and schedule.is_outgrown_by(hypot(*scores)):
            self._refresh()
            return self.transform_one(x)
        return dict(enumerate(scores))

    def transform_many(self, X: Any) -> Any:
        """The scores, as a frame of the same library and with the same index."""
        frame, schedule = as_frame(X), self._feed.schedule
        if schedule.rows_left <= 0:
            self._refresh()
        if self._scoring is None:
            scores = np.zeros((len(frame), self._width(frame.columns)))
        else:
            keys, basis, *_ = self._scoring
            scores = basis.transform(keys.rows(X))
            if schedule.watches_scores and schedule.is_outgrown_by(
                np.fmax.reduce(np.linalg.norm(scores, axis=1), initial=0.0)
            ):
                self._refresh()
                return self.transform_many(X)
        return to_native_frame(scores, like=frame, columns=range(scores.shape[1]))

    def _width(self, keys: Any) -> int:
        return self.n_components or len(self._feed.places) or len(keys)

    def _refresh(self) -> None:
        basis = self._feed.refresh()
        if basis is not None and (self._scoring is None or basis is not self._scoring[1]):
            loadings = np.ascontiguousarray(basis.projection.T)
            self._scoring = self._feed.keys, basis, loadings, -loadings.dot(basis.mean)

    @property
    def basis(self) -> Basis:
        """The result of every row so far."""
        self._refresh()
        return self._feed.flush().basis

    @property
    def feature_names_in_(self) -> list[Hashable]:
        """The keys, in the order of the components' columns."""
        return list(self._feed.places)

    def scree(self) -> Scree:
        """The variances of all the components, and a suggested number."""
        return self._feed.flush().scree()

    @property
    def n_outliers_(self) -> int:
        return self._feed.flush().n_outliers_

    @property
    def n_samples_seen_(self) -> int | float:
        return self._feed.flush().n_samples_seen_


def _feed_of(model: StreamingPCA, refresh: float | None) -> Feed:
    """Of a copy. The feed keeps the schedule, since it hears of each row before the model does."""
    return Feed(model.with_options(refresh=None), refresh)


def _complete(row: Floats, basis: Basis) -> Floats:
    """The row with its gaps treated as `Basis.transform` would, without its cost for each call."""
    if basis.filler is not None:
        return np.asarray(basis.filler.fill(row[None])[0])
    refuse_faults(row[None], basis.feature_names, gaps_too=basis.missing == "raise")
    return row
