"""The frozen answer at one moment, and what can be computed from it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.basis.html import summary_html
from stream_pca.basis.loadings import Kind, frame
from stream_pca.basis.projection import AffineMap
from stream_pca.errors import StreamPCAError
from stream_pca.gaps.filler import Filler
from stream_pca.rows.arrays import Floats, Rows, State, namespace, on_device_of, to_numpy
from stream_pca.rows.features import Features
from stream_pca.rows.screening import is_sound, refuse_faults, zero_gaps
from stream_pca.rows.tables import Names, read_table

if TYPE_CHECKING:
    import polars as pl

ColumnNames = Sequence[str] | None


@dataclass(frozen=True, eq=False, repr=False)
class Basis:
    """Immutable, so it is safe to hand to another thread.

    Its methods take the same kinds of input as `StreamingPCA.partial_fit`, and treat gaps as the
    model does. Under `missing="skip"`, the result for an incomplete row is NaN.

    >>> from stream_pca import StreamingPCA
    >>> basis = StreamingPCA(1).fit([[0, 0], [3, 4], [6, 8]]).basis
    >>> basis.components
    array([[0.6, 0.8]])
    >>> basis.transform([[6, 8]]), basis.spe([[7, 1]])
    (array([[5.]]), array([25.]))
    """

    components: Floats
    """(k, features), orthonormal."""
    explained_variance: Floats
    """(k,), falling. Exactly 0 beyond the rank of the rows, and there the scores are 0 too."""
    mean: Floats
    """(features,); zeros under `center=False`."""
    scale: Floats
    """(features,); ones unless standardized."""
    total_variance: float
    n_samples: int | float
    """The rows that it stands for, each counted by its sample weight."""
    freedom: float
    """What sums of squares were divided by: n - 1 for plain rows."""
    feature_names: Names | None
    method: str
    whiten: bool
    missing: str
    rotation: Floats | None = None
    """(k, k), under `align="rotate"`: the scores' axes are `rotation @ components`."""
    error_bound: float | None = None
    """No direction's variance is off by more than this, where the method can tell."""
    filler: Filler | None = field(default=None, compare=False)
    angle_bounds: Floats | None = None
    """(k,): the most that each component can be off that of batch PCA, in radians."""
    feature_variances: Floats | None = None
    """(features,), each about its mean and in its own units."""
    offset: Floats | None = None
    """(features,): what `center=False` leaves in, as offset offsetᵀ on top of the covariance."""
    wild: tuple[int, int, float] | None = None
    """(a leading component, the few wild rows that make up most of it, their share), if any do."""

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Basis, tuple(getattr(self, f.name) for f in fields(self))

    def __repr__(self) -> str:
        k, width = self.components.shape
        share = self.explained_variance_ratio.sum()
        return f"<Basis of {self.n_samples:,} rows: {k} of {width} components, {share:.1%}>"

    def _repr_html_(self) -> str:
        return summary_html(self)

    def state(self) -> State:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "filler"}

    @classmethod
    def from_state(cls, state: State) -> Basis:
        names, wild = state["feature_names"], state.get("wild")
        return cls(
            **{**state, "feature_names": names and tuple(names), "wild": wild and tuple(wild)}
        )

    @property
    def explained_variance_ratio(self) -> Floats:
        ratio = self.explained_variance / (max(self.total_variance, self._kept) or 1.0)
        # Rounding must not let the shares add up to more than the whole.
        return (
            ratio * (1 - len(ratio) * 2.0**-52)
            if ratio.sum() > 1 - 1e-12 and len(ratio) > 1
            else ratio
        )

    @property
    def singular_values(self) -> Floats:
        return np.sqrt(self.explained_variance * self.freedom)

    @property
    def noise_variance(self) -> float:
        """The mean variance of the directions that were not kept."""
        left = min(math.ceil(self.n_samples), len(self.mean)) - len(self.components)
        return max(0.0, self.total_variance - self._kept) / left if left > 0 else 0.0

    @property
    def _kept(self) -> float:
        return math.fsum(self.explained_variance.tolist())

    @property
    def axes(self) -> Floats:
        """(k, features): the direction that each score measures."""
        return self._rotated(self.components)

    @property
    def projection(self) -> Floats:
        """(features, k), with scores = (X - mean) @ projection."""
        return np.asarray(self._rotated(self._weighted(-0.5 * self.whiten)) / self.scale).T

    @cached_property
    def score_names(self) -> Names:
        return score_names(len(self.components))

    @property
    def vouched(self) -> NDArray[np.bool_]:
        """(k,): whether each component is sure to have a cosine of 0.99 with that of batch PCA."""
        if self.angle_bounds is None:  # from an older snapshot
            return np.full(len(self.components), self.method == "covariance")
        return np.cos(self.angle_bounds) >= 0.99

    def loadings(self, kind: Kind = "loading") -> pl.DataFrame:
        """A polars frame with a row for each feature: `feature`, `pc1`, `pc2`...

        A "loading" is an entry of `components`, a "contribution" its square, and a "coordinate"
        the loading times the component's standard deviation. "correlation" is that of the feature
        with the score, and "cos2" the share of the feature's variance that the component holds.
        """
        return frame(self, kind)

    def near_ties(self) -> list[tuple[int, int]]:
        """Neighbours whose variances are too close for their directions to mean much.

        Too close is within the sampling error sqrt(2 / n) of North, Bell, Cahalan and Moeng
        (1982), held between 2% and 10%.
        """
        margin = min(0.1, max(0.02, math.sqrt(2 / self.freedom)))
        pairs = enumerate(pairwise(self.explained_variance.tolist()))
        return [(i, i + 1) for i, (high, low) in pairs if low > (1 - margin) * high]

    def angle_to(self, other: Basis) -> float:
        """The largest principal angle between the two subspaces, in radians."""
        ours, theirs = self._side_by_side(other)
        small, large = sorted((axes[axes.any(axis=1)] for axes in (ours, theirs)), key=len)
        if not len(small):
            return 0.0
        # From both the sine and the cosine, since each alone is blind at one end of the range.
        overlap = small @ large.T
        sine = np.linalg.norm(small - overlap @ large, 2)
        return math.atan2(sine, np.linalg.svd(overlap, compute_uv=False)[-1])

    def missed_by(self, other: Basis) -> float:
        """The share of the variance on the first m components that the other's first m miss.

        It is that of the worst m. Unlike an angle, it stays near 0 when near ties trade places.
        It is a lower bound, since a direction that was not kept may have as much variance as the
        last that was.
        """
        ours, theirs = self._side_by_side(other)
        variances = self.explained_variance
        m = min(np.count_nonzero(variances), np.count_nonzero(other.explained_variance))
        overlaps = (theirs[:m] @ ours.T) ** 2
        elsewhere = np.clip(self.total_variance - self._kept, 0, variances[-1])
        held = overlaps @ variances + (1 - overlaps.sum(axis=1)) * elsewhere
        return float((1 - held.cumsum() / variances[:m].cumsum()).max(initial=0))

    def _side_by_side(self, other: Basis) -> tuple[Floats, Floats]:
        """The components of both over the same features; zeros for those of no variance."""
        if not isinstance(other, Basis):
            raise StreamPCAError(f"expected a basis, not {type(other).__name__}")
        ours, theirs = self._weighted(0), other._weighted(0)
        if self.feature_names and other.feature_names:
            every, _ = self.features.joined(other.feature_names)
            ours = zero_gaps(every.take(ours, self.feature_names))
            theirs = zero_gaps(every.take(theirs, other.feature_names))
        elif ours.shape[1] != theirs.shape[1]:
            raise StreamPCAError(f"the bases have {len(self.mean)} and {len(other.mean)} features")
        return ours, theirs

    def transform(self, X: Any, *, columns: ColumnNames = None) -> Any:
        """The scores, (rows, k). A frame gives a frame, and float32 stays float32."""
        if type(X) is np.ndarray and columns is None:
            scores = self._scores.quickly(X)
            if scores is not None:
                return scores
        return self._apply(self._scores, X, columns, names=self.score_names)

    def inverse_transform(self, scores: Any) -> Any:
        """The rows that these scores stand for, (rows, features)."""
        table = read_table(scores, wanted=self.score_names)
        named = table.names is not None and set(table.names) == set(self.score_names)
        if table.rows.shape[1] != len(self.components):
            raise StreamPCAError(
                f"expected {len(self.components)} scores a row, got {table.rows.shape[1]}"
            )
        slots = Features(len(self.components), self.score_names if named else None)
        values = slots.arrange(table, takes_gaps=False)
        if not is_sound(values):
            refuse_faults(values, slots.names, gaps_too=self.missing == "raise")
        return table.answer(self._rows.apply(values, check=False), self.features.labels)

    def t2(self, X: Any, *, columns: ColumnNames = None) -> Any:
        """Hotelling's T²: each row's squared distance within the subspace, in standard units."""
        return self._apply(self._whitened, X, columns, _sum_of_squares)

    def spe(self, X: Any, *, columns: ColumnNames = None) -> Any:
        """Each row's squared reconstruction error, in standard units under `standardize`."""
        return self._apply(self._residuals, X, columns, _sum_of_squares)

    def contributions(self, X: Any, *, columns: ColumnNames = None) -> Any:
        """Each feature's part of `spe`, (rows, features)."""
        return self._apply(self._residuals, X, columns, lambda z: z * z, self.features.labels)

    def _apply(
        self,
        affine: AffineMap,
        X: Any,
        columns: ColumnNames,
        then: Callable[[Rows], Rows] | None = None,
        names: Names | None = None,
    ) -> Any:
        """`then` of the map of each row, in the kind of `X`. A frame gets these column `names`."""
        table = read_table(X, columns, self.features.places or None)
        if any(table.rows.shape):
            rows = self.features.arrange(table, takes_gaps=self.takes_gaps)
        else:
            rows = np.empty((0, len(self.mean)))
        result = affine.apply(rows, then)
        if result is None:
            refuse_faults(rows, self.feature_names, gaps_too=self.missing == "raise")
            if self.missing == "zero":
                rows = zero_gaps(rows)
            elif self.filler is not None:
                rows = on_device_of(rows, self.filler.fill(to_numpy(rows)))
            result = affine.apply(rows, then, check=False)
        return table.answer(result, names)

    def _weighted(self, power: float) -> Floats:
        """Each component times a power of its variance; zeros where that variance is 0."""
        live = self.explained_variance > 0
        if not power and live[-1]:
            return self.components
        factors = np.where(live, self.explained_variance, 1.0) ** power * live
        return np.asarray(self.components * factors[:, None])

    def _rotated(self, axes: Floats) -> Floats:
        return axes if self.rotation is None else self.rotation @ axes

    @property
    def takes_gaps(self) -> bool:
        return self.missing in ("impute", "zero")

    @cached_property
    def features(self) -> Features:
        return Features(len(self.mean), self.feature_names)

    @cached_property
    def _scores(self) -> AffineMap:
        return AffineMap(self.mean, self.projection)

    @cached_property
    def _whitened(self) -> AffineMap:
        return AffineMap(self.mean, (self._weighted(-0.5) / self.scale).T)

    @cached_property
    def _residuals(self) -> AffineMap:
        return AffineMap(self.mean, self._weighted(0).T, residual_scale=self.scale)

    @cached_property
    def _rows(self) -> AffineMap:
        back = self._rotated(self._weighted(0.5 * self.whiten)) * self.scale
        return AffineMap(np.zeros(len(back)), back, self.mean)


def score_names(k: int) -> Names:
    return tuple(f"pc{i + 1}" for i in range(k))


def _sum_of_squares(rows: Rows) -> Rows:
    return namespace(rows).vecdot(rows, rows)
