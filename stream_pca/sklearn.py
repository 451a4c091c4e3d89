"""A drop-in for scikit-learn's `IncrementalPCA`."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import fields, replace
from operator import attrgetter
from typing import Any, ClassVar, Self

import numpy as np

from stream_pca.basis.attributes import FittedAttributes
from stream_pca.basis.basis import Basis
from stream_pca.basis.scree import Scree
from stream_pca.errors import OptionError, StreamPCAError, needs_extra
from stream_pca.estimator import StreamingPCA
from stream_pca.options import EFFORT, Options, Span
from stream_pca.rows.arrays import Floats, Rows
from stream_pca.rows.streams import is_stream
from stream_pca.rows.tables import Names, Table, read_table

with needs_extra("sklearn"):
    from sklearn import decomposition
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data

# `whiten` acts on the scores alone, so it may change at any time, as in scikit-learn.
_FIXED = tuple(field.name for field in fields(Options) if field.name not in ("whiten", *EFFORT))
_fixed_values, _effort_values = attrgetter(*_FIXED), attrgetter(*EFFORT)


def _read(X: Any) -> Table:
    """`X` as the engine reads it: scikit-learn would drop a mask, and fail on some nulls.

    What is no plain matrix is left to scikit-learn, which converts some text and has its own
    words for the rest.
    """
    with suppress(StreamPCAError):
        table = read_table(X)
        if not table.single and table.rows.shape == getattr(X, "shape", table.rows.shape):
            return table
    return Table(X)


def _validated(estimator: Any, X: Any, rows: Any, *, reset: bool, least: int = 0) -> Rows:
    # The engine finds NaN and infinity as it multiplies, and widens integers a chunk at a time.
    rows = check_array(rows, accept_sparse="csr", ensure_all_finite=False, ensure_min_samples=least)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    return rows


class IncrementalPCA(FittedAttributes, decomposition.IncrementalPCA):  # type: ignore[misc]
    """scikit-learn's `IncrementalPCA`, with the results of batch `PCA`.

    `copy` and `batch_size` change nothing: input is never written to, and the result does not
    depend on the batches. The other parameters are those of `stream_pca.StreamingPCA`, and
    `model_` is the `StreamingPCA` inside.

    >>> ipca = IncrementalPCA(n_components=1)
    >>> ipca.partial_fit([[0, 0]]).partial_fit([[3, 4], [6, 8]])
    IncrementalPCA(n_components=1)
    >>> ipca.components_, ipca.transform([[6, 8]])
    (array([[0.6, 0.8]]), array([[5.]]))
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **decomposition.IncrementalPCA._parameter_constraints,
        **dict.fromkeys(_FIXED + EFFORT, "no_validation"),  # the engine checks these
    }

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
        method: str = "auto",
        center: bool = True,
        standardize: bool = False,
        half_life: Span | str | None = None,
        window: Span | str | None = None,
        missing: str = "raise",
        align: str | None = "sign",
        random_state: Any = None,
        refresh: float | None = None,
        passes: int | None = None,
        outliers: str = "keep",
    ) -> None:
        super().__init__(n_components, whiten=whiten, copy=copy, batch_size=batch_size)
        self.method = method
        self.center = center
        self.standardize = standardize
        self.half_life = half_life
        self.window = window
        self.missing = missing
        self.align = align
        self.random_state = random_state
        self.refresh = refresh
        self.passes = passes
        self.outliers = outliers

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, times: Any = None) -> Self:
        """Forget everything, then learn `X`."""
        return self._start(X, sample_weight, times, solve=True)

    def fit_transform(self, X: Any, y: Any = None, **keywords: Any) -> Any:
        """As `fit` and then `transform`, also of rows that can be read only once."""
        if not is_stream(X):
            return self.fit(X, **keywords).transform(X)
        scores = (model := self._new_model()).fit_transform(X, **keywords)
        return scores[:, : self._adopt(model).n_components_]

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        check_input: bool = True,
        sample_weight: Any = None,
        times: Any = None,
    ) -> Self:
        """Learn any number of rows. They are checked whatever `check_input` says."""
        model = self.__dict__.get("model_")
        if model is None:
            return self._start(X, sample_weight, times, solve=False)
        if _fixed_values(self) != self._fitted_with:
            pairs = zip(_FIXED, self._fitted_with, _fixed_values(self), strict=True)
            changed = ", ".join(name for name, before, now in pairs if before != now)
            raise OptionError(f"{changed} changed between calls to partial_fit; call fit instead")
        if _effort_values(self) != _effort_values(model.options):
            model.replace_with(model.with_options(refresh=self.refresh, passes=self.passes))
        model.partial_fit(self._rows(X), sample_weight=sample_weight, times=times)
        return self

    def _new_model(self) -> StreamingPCA:
        self._validate_params()
        options = dict(zip(_FIXED, _fixed_values(self), strict=True), whiten=self.whiten)
        if isinstance(self.random_state, np.random.RandomState):
            options["random_state"] = self.random_state.randint(2**31 - 1)
        return StreamingPCA(**options, refresh=self.refresh, passes=self.passes)

    def _start(self, X: Any, sample_weight: Any, times: Any, *, solve: bool) -> Self:
        model, rows, names = self._new_model(), X, None
        if not is_stream(X):
            # Validating writes to the estimator, and a failed call must leave this one as it is.
            seen = decomposition.IncrementalPCA()
            least = 1 + (sample_weight is None) if solve else 0
            rows = _validated(seen, X, _read(X).rows, reset=True, least=least)
            names = tuple(seen.feature_names_in_) if hasattr(seen, "feature_names_in_") else None
        learn = model.fit if solve else model.partial_fit
        learn(rows, sample_weight=sample_weight, times=times, columns=names)
        if solve:
            if not model.n_samples_seen_ and not model.n_skipped_rows_:
                raise StreamPCAError("every sample weight is zero, so there is nothing to learn")
            _ = model.basis
        return self._adopt(model) if model.features else self

    def _adopt(self, model: StreamingPCA) -> Self:
        self.__dict__.pop("feature_names_in_", None)
        if (names := model.feature_names_in_) is not None:
            self.feature_names_in_ = names
        self.n_features_in_: int = model.n_features_in_
        self.batch_size_ = self.batch_size or 5 * model.n_features_in_
        self.model_ = model
        self._names: Names | None = None if names is None else tuple(names)
        self._fitted_with: tuple[Any, ...] = _fixed_values(self)
        return self

    def _rows(self, X: Any) -> Rows:
        """What plainly matches the model skips scikit-learn's checks, which outlast learning."""
        if (
            self._names is None
            and type(X) is np.ndarray
            and X.shape[1:] == (self.n_features_in_,)
            and X.dtype.kind in "fiub"
        ):
            return X
        if is_stream(X):
            return X
        table = _read(X)
        if table.names is not None and table.names == self._names:
            return table.rows
        return _validated(self, X, table.rows, reset=False)

    def transform(self, X: Any) -> Any:
        """The scores, (rows, components)."""
        model = self._model
        if (rows := self._rows(X)) is X and type(X) is not np.ndarray and is_stream(X):
            from stream_pca.service.calls import Call

            return Call(X, {}, model.origin).scores(self.basis)
        scores = model.transform(rows)
        adapted = self._adapted(basis := model.recent_basis())
        return scores if adapted is basis else adapted.transform(rows)

    def inverse_transform(self, X: Any) -> Any:
        """The rows that these scores stand for."""
        scores = check_array(_read(X).rows, ensure_all_finite=False)
        return self._adapted(self._model.recent_basis()).inverse_transform(scores)

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "raise"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _model(self) -> StreamingPCA:
        if "model_" not in self.__dict__:
            check_is_fitted(self)
        return self.model_

    @property
    def basis(self) -> Basis:
        return self._adapted(self._model.basis)

    def _adapted(self, basis: Basis) -> Basis:
        if basis.whiten != self.whiten:
            basis = replace(basis, whiten=self.whiten)
        # Unless told how many, batch PCA has no more components than rows.
        k = math.ceil(basis.n_samples)
        if self.model_.options.n_components is None and k < len(basis.components):
            basis = replace(
                basis,
                components=basis.components[:k],
                explained_variance=basis.explained_variance[:k],
                rotation=None if basis.rotation is None else basis.rotation[:k, :k],
                angle_bounds=None if basis.angle_bounds is None else basis.angle_bounds[:k],
            )
        return basis

    @property
    def var_(self) -> Floats:
        """Each feature's variance, divided by n as in scikit-learn."""
        moments = self._model.summary().moments
        return moments.squares / moments.tally.weight

    def to_model(self) -> StreamingPCA:
        """A copy of `model_`."""
        return self._model.copy()

    def scree(self) -> Scree:
        """The variances of all the components, and a suggested number."""
        return self._model.scree()

    @property
    def n_outliers_(self) -> int:
        return self._model.n_outliers_

    @property
    def n_samples_seen_(self) -> int | float:
        return self._model.n_samples_seen_
