"""Comparing wide rows, of which only the leading components and the marginals are known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stream_pca.comparison import distances
from stream_pca.comparison.chance import Chance
from stream_pca.comparison.distances import Distance
from stream_pca.comparison.samples import Sample
from stream_pca.rows.arrays import Indices
from stream_pca.summaries.protocol import Summary

_MOST_AXES = 128
_CLEAR = 4.0
"""A component's shape is judged if it has this many times the variance of the last one known."""
_MARGIN = 2.0
_ERROR = 0.15
"""Of a sketch's variances, as a share. It counts as chance."""


def samples(summaries: Sequence[Summary], places: Sequence[Indices]) -> list[Sample]:
    """Along the axes that span the components of both, in falling order of their joint scatter."""
    factors, floors = [], []
    for summary, own in zip(summaries, places, strict=True):
        width = len(summary.marginals.origin)
        spectrum = summary.solve(min(width, _MOST_AXES), center=True, scale=np.ones(width))
        lengths = np.sqrt(spectrum.variances * summary.marginals.tally.freedom)
        floors.append(spectrum.variances[spectrum.variances > 0].min(initial=np.inf))
        factors.append(spectrum.directions[:, own] * lengths[:, None])
    axes = np.linalg.svd(np.vstack(factors), full_matrices=False)[2]
    floor, found = max((least for least in floors if least < np.inf), default=0.0), []
    for summary, own, factor in zip(summaries, places, factors, strict=True):
        along = factor @ axes.T
        found.append(Sample.of(summary.marginals, own, along.T @ along, axes=axes, floor=floor))
    return found


def joint(old: Sample, new: Sample) -> tuple[Distance, Distance]:
    """As `distances.joint`. The means are not whitened (Bai and Saranadasa, 1996)."""
    assert old.axes is not None
    freedom, gap = old.tally.freedom + new.tally.freedom, old.gap_to(new)
    total = (old.squares + new.squares).sum() / freedom + 1e-300
    leading = (old.scatter + new.scatter).diagonal() / freedom
    last = old.floor
    dimensions = total**2 / (leading @ leading + max(0.0, total - leading.sum()) * last + 1e-300)
    chance = Chance.chi_square(total * (old.scarcity + new.scarcity), max(1.0, dimensions))
    # Sampling alone gives wide rows components of about the total variance over their number.
    clear = np.count_nonzero(leading > _CLEAR * max(last, total * max(old.scarcity, new.scarcity)))
    shape = Distance(0.0, _MARGIN)
    if clear:
        narrow = (
            replace(s, scatter=s.scatter[:clear, :clear], axes=old.axes[:clear]) for s in (old, new)
        )
        ratio, limit = distances.joint(*narrow)[1]
        rough = _ERROR**2 / ((clear + 1) * (old.scarcity + new.scarcity))
        shape = Distance(ratio / (1 + rough), max(limit, _MARGIN))
    return Distance.of(float(gap @ gap), chance), shape
