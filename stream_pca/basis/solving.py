"""From a summary to a basis that lines up with the one before."""

from __future__ import annotations

import numpy as np

from stream_pca.basis.basis import Basis
from stream_pca.basis.evidence import most_evident
from stream_pca.basis.loadings import spread_of
from stream_pca.errors import NotFittedError
from stream_pca.gaps.filler import Filler
from stream_pca.gaps.spikes import FEW_ROWS, spike_distance
from stream_pca.methods import SKETCHED_COMPONENTS
from stream_pca.options import Options
from stream_pca.rows.arrays import Floats
from stream_pca.rows.tables import Names, column_label
from stream_pca.summaries.moments import Moments
from stream_pca.summaries.protocol import Summary
from stream_pca.summaries.segmented import Segmented

_LEADING = 10


def solve(
    summary: Summary,
    options: Options,
    method: str,
    names: Names | None,
    previous: Basis | None,
    start: object,
) -> tuple[Basis, object]:
    """(the basis of a summary, the `Spectrum.start` of the next)"""
    moments, wanted = summary.marginals, options.n_components
    scale, spread = units_of(moments, options)
    tally, width, total = moments.tally, len(scale), float(spread.sum())
    mean = moments.mean if options.center else np.zeros(width)
    filler = Filler(summary) if options.missing == "impute" else None
    k = wanted if isinstance(wanted, int) else width
    spectrum = summary.solve(min(k, width), center=options.center, scale=scale, start=start)
    if wanted is None:
        k = len(spectrum.variances)
    elif wanted == "mle":
        k = most_evident(spectrum.variances, tally)
    elif isinstance(wanted, float):
        enough = np.searchsorted(np.cumsum(spectrum.variances), wanted * total, "right") + 1
        k = max(1, min(int(enough), int(np.count_nonzero(spectrum.variances))))
    # Named features may be yet to join, and until then there are more components than features.
    variances, components = _resized(spectrum.variances, k), _resized(spectrum.directions, k, width)
    before = None
    if previous is not None and options.align is not None:
        before = _resized(previous.components, k, width)
    components *= signs_of(components, before)[:, None]
    rotation = None
    if previous is not None and options.align == "rotate":
        live = int(np.count_nonzero(variances))
        rotation = np.eye(k)
        rotation[:live, :live] = _procrustes(
            components[:live], _resized(previous.axes, live, width)
        )
    basis = Basis(
        components=components,
        explained_variance=variances,
        mean=mean,
        scale=scale,
        total_variance=total,
        n_samples=plain_number(tally.total_count),
        freedom=tally.freedom,
        feature_names=names,
        method=method,
        whiten=options.whiten,
        missing=options.missing,
        rotation=rotation,
        error_bound=spectrum.error_bound,
        filler=filler,
        wild=_wild(summary, components, variances, mean, scale),
        angle_bounds=np.zeros(k)
        if spectrum.angle_bounds is None
        else _resized(spectrum.angle_bounds, k),
        **spread_of(moments, center=options.center),
    )
    return basis, spectrum.start


def units_of(moments: Moments, options: Options) -> tuple[Floats, Floats]:
    """(what each feature is divided by, its part of the total variance after that)"""
    tally = moments.tally
    if tally.total_count <= 1 or tally.freedom <= 0:
        raise too_few_rows(min(tally.total_count, tally.weight))
    scale = moments.deviations if options.standardize else np.ones(len(moments.origin))
    return scale, moments.variances(center=options.center) / scale**2


def _wild(
    summary: Summary, components: Floats, variances: Floats, mean: Floats, scale: Floats
) -> tuple[int, int, float] | None:
    """The first leading component of which the greater part is a few spikes."""
    if not isinstance(summary, Segmented) or not summary.extremes:
        return None
    (rows, roots), tally = summary.extremes, summary.marginals.tally
    leading = min(_LEADING, np.count_nonzero(variances > variances[0] / 20))
    squares = ((rows - mean) / scale @ components[:leading].T) ** 2 / variances[:leading]
    shares = squares * (roots[:, None] ** 2 / tally.freedom)
    for place in np.flatnonzero(shares.sum(axis=0) > 0.5).tolist():
        # In falling order, each is a spike beside what the rows after it leave of the variance.
        order = np.argsort(-shares[:, place])[: int(tally.total_count // FEW_ROWS)]
        held = shares[order, place].cumsum()
        spikes = squares[order, place] > spike_distance(FEW_ROWS) * (1 - held)
        spikes &= shares[order, place] > shares[order[:1], place] / 100
        if spikes.any() and held[last := np.flatnonzero(spikes)[-1]] > 0.5:
            return place, int(last) + 1, min(1.0, float(held[last]))
    return None


def wild_rows_warning(basis: Basis, options: Options) -> str | None:
    if basis.wild is None:
        return None
    place, count, share = basis.wild
    advice = 'if such rows are mistakes, leave them out with outliers="skip" (--outliers skip)'
    if options.outliers == "skip":
        advice = "they came too many together to be skipped, so remove them if they are mistakes"
    return (
        f"{count} of {basis.n_samples:,.0f} rows make{'s' * (count == 1)} up {share:.0%} of "
        f"{basis.score_names[place]}; {advice}"
    )


def lone_feature_warning(basis: Basis, options: Options) -> str | None:
    """What to say if the first component is one feature alone, with nearly all the variance."""
    share = basis.explained_variance[0] / (basis.total_variance or 1.0)
    if share <= 0.95 or len(basis.mean) < 3 or basis.n_samples < 20:
        return None
    if (squares := basis.components[0] ** 2).max() <= 0.99:
        return None
    return (
        f"the first component is {column_label(basis.feature_names, int(squares.argmax()))} alone, "
        f"with {share:.1%} of the variance; if that is a counter or a clock, leave it out; if it "
        "only has larger units, standardize"
    )


def shortfall_warning(basis: Basis, options: Options) -> str | None:
    """What to say if the most components that are sketched have less variance than is asked for."""
    wanted, k = options.n_components, len(basis.explained_variance)
    if not isinstance(wanted, float) or not basis.error_bound or k < SKETCHED_COMPONENTS:
        return None
    if (share := basis.explained_variance.sum() / basis.total_variance) >= wanted:
        return None
    return (
        f"{k} components, the most that are kept for a share of such wide rows, have {share:.1%} "
        f"of the variance and not {wanted:.1%}; give n_components a larger count"
    )


def too_few_rows(count: float) -> NotFittedError:
    return NotFittedError(
        f"there is no variance to estimate yet: the rows that count add up to {count:g}, and it "
        "takes more than 1"
    )


def plain_number(count: float) -> int | float:
    return int(count) if float(count).is_integer() else count


def _resized(values: Floats, *shape: int) -> Floats:
    """A copy, cut or padded with zeros to the shape."""
    if values.shape == shape:
        return values.copy()
    result = np.zeros(shape)
    common = tuple(slice(min(pair)) for pair in zip(shape, values.shape, strict=True))
    result[common] = values[common]
    return result


def signs_of(components: Floats, before: Floats | None) -> Floats:
    """Agree with the components before; failing those, make each largest loading positive."""
    lean = np.zeros(components.shape[:-1]) if before is None else np.vecdot(components, before)
    if not lean.all():
        sizes = abs(components)  # of loadings that tie but for rounding, the first decides
        first = (sizes >= (1 - 1e-9) * sizes.max(-1, keepdims=True)).argmax(-1, keepdims=True)
        largest = np.take_along_axis(components, first, -1)[..., 0]
        lean = np.where(lean == 0, largest, lean)
    return np.where(lean < 0, -1.0, 1.0)


def _procrustes(axes: Floats, target: Floats) -> Floats:
    """The orthogonal R that brings R @ axes nearest to the target (Schönemann, 1966)."""
    left, _, right = np.linalg.svd(target @ axes.T)
    return np.asarray(left @ right)
