"""A sketch whose leading directions are those of batch PCA, from several passes over the rows.

Each pass multiplies a block of vectors by the scatter: block Lanczos (Golub and Underwood, 1977),
which keeps its memory bounded by thick restarts (Wu and Simon, 2000).
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.options import Options
from stream_pca.rows.arrays import FLOAT32, FLOAT64, Floats, State
from stream_pca.rows.threads import one_blas_thread
from stream_pca.summaries.moments import Moments
from stream_pca.summaries.sketch.holding import HoldingSVD
from stream_pca.summaries.sketch.probe import Probe
from stream_pca.summaries.sketch.sketch import n_sketched
from stream_pca.summaries.sketch.stacks import combined, inner
from stream_pca.summaries.sketch.subspaces import whitener
from stream_pca.summaries.sketch.svd import gaps_of

log = logging.getLogger("stream_pca")

FROM_RANDOM = 10
"""Fewer passes than this start from the sketch of the first. A random start favours no direction,
and so can miss none, but takes longer."""
_MOST_PASSES = 100
_LOOSEST, _TIGHTEST = 1e-3, 1e-4
"""A residual as a share of its variance. The nearer the neighbours, the smaller it must be."""
_RANGE = 1e-11
"""A variance under this share of the first is lost in a pass's rounding, but not in a sketch's."""
_BLOCKS = 3
"""Between restarts."""
_WITNESSES, _LEAST_LENGTH = 32, 1.49
"""So many standard normal numbers are shorter than this with a chance under 1e-12 (Chernoff)."""

Read = Callable[[Probe], State]
"""Makes a pass, and gives the probe's state after it."""


class PassesError(Exception):
    """More passes cannot give a result. The message says why."""


class _Scatter:
    """The centred scatter in standard units, over its trace, known only by passes."""

    def __init__(self, moments: Moments, options: Options, read: Read) -> None:
        self._moments, self._read, self.passes = moments, read, 1
        squares, mean = moments.squares, moments.mean
        scale = moments.deviations if options.standardize else np.ones(len(mean))
        self.units = scale * float((squares / scale**2).sum()) ** 0.5
        self._factors = (squares > 0) / self.units
        self.mean_row = moments.tally.weight**0.5 * mean / self.units * (not options.center)
        """Its outer product is what is added where the rows are not centred."""
        with np.errstate(over="ignore"):
            rounded = mean.astype(FLOAT32).astype(FLOAT64)
        near = (rounded - mean) ** 2 * moments.tally.weight <= 1e-6 * squares
        self._origin = np.where(near, rounded, mean)
        self._far = mean**2 * moments.tally.weight > 25 * squares
        self.fits_float32 = bool(1e-12 < self.units.min() <= self.units.max() < 1e12)

    def times(self, vectors: NDArray[Any], *, witnesses: bool) -> NDArray[Any]:
        """Their images, and then those of the witnesses if asked."""
        moments, factors, count = self._moments, self._factors, len(vectors)
        columns = np.empty((len(factors), count + _WITNESSES * witnesses), vectors.dtype)
        columns[:, :count] = vectors.T
        if witnesses:
            columns[:, count:] = _witnesses(len(factors)).T
        columns *= factors.astype(vectors.dtype)[:, None]
        found = self._read(Probe(columns, self._origin, self._far))
        tally, sums, images = found["tally"], found["sums"], found["images"]
        offset = (moments.origin - self._origin) + moments.offset
        moved = (sums - tally.weight * offset) * factors / moments.tally.weight**0.5
        if not (np.allclose(tally, moments.tally, 1e-9, 0) and moved @ moved < 1e-8):
            raise PassesError(f"pass {self.passes + 1} read other rows than the first")
        self.passes += 1
        along, result = np.einsum("i,ij", offset, columns), np.empty_like(columns.T, order="C")
        for span in _spans(len(factors)):
            result[:, span] = (images[span].T - np.outer(along, sums[span])) * factors[span]
        return result


class _Lanczos:
    """An orthonormal space, and the scatter within it. `block` is where the space grows next.

    The image of any vector of the space is in the space but for a mix of the rows of `block`.
    """

    def __init__(self, scatter: _Scatter, block: NDArray[Any], rank: int) -> None:
        (self.step, width), self.block = block.shape, block
        self._scatter, self._rank, self.turns = scatter, rank, 0
        self._space = np.empty((min(width, rank + _BLOCKS * self.step), width), block.dtype)
        self._small, self._end = np.zeros((len(self._space),) * 2), 0
        self._noise = np.random.default_rng(3)

    def advance(self) -> None:
        """Make a pass, which gives `values` and the lengths of their `residuals`."""
        if self._end + self.step > len(self._space):
            self._restart()
        start, end, mean_row = self._end, self._end + self.step, self._scatter.mean_row
        vectors = self._space[start:end]
        vectors[:] = self._orthonormal_block()
        del self.block
        images = self._scatter.times(vectors, witnesses=not self.turns)
        if not self.turns:
            images, self.witnessed = images[: self.step].copy(), images[self.step :].copy()
        with one_blas_thread():
            if mean_row.any():
                images += np.outer(vectors @ mean_row, mean_row)
            self._small[start:end, :end] = _take_out(self._space[:end], images)
            values, mix = np.linalg.eigh(self._small[:end, :end])
            self.values, self._mix = values[::-1][: self._rank], mix[:, ::-1][:, : self._rank]
            last = self._mix[start:].T
            self.residuals = np.sqrt(np.abs(np.vecdot(last @ inner(images, images), last)))
        self.block, self._end, self.turns = images, end, self.turns + 1

    def _orthonormal_block(self) -> NDArray[Any]:
        block, eps = self.block, np.finfo(self.block.dtype).eps
        if self.turns:  # a block that has run out of directions goes on in random ones
            for row in block:
                row += float(eps * self.values[0] / len(row)) * self._noise.random(
                    len(row), FLOAT32
                )
        with one_blas_thread():
            for again in (False, True):  # twice is enough (Kahan)
                if again and self._end:
                    _take_out(self._space[: self._end], block)
                mix = whitener(inner(block, block).astype(FLOAT64), 0.1 * eps**-0.5)
                block = np.linalg.qr(block.T)[0].T if mix is None else combined(mix.T, block)
        return block

    def _restart(self) -> None:
        """Keep only the Ritz vectors."""
        count, space = len(self.values), self._space
        with one_blas_thread():
            for span in _spans(space.shape[1]):
                space[:count, span] = combined(self._mix, space[: self._end, span])
        self._small[:count, :count], self._end = np.diag(self.values), count

    def vectors(self, count: int) -> NDArray[Any]:
        return combined(self._mix[:, :count], self._space[: self._end])

    def sketch(self) -> Floats:
        """Nyström's approximation: orthogonal rows with the least scatter that gives the Ritz
        vectors their images. So it overstates no variance. This uses up the space."""
        mean_row, values = self._scatter.mean_row, self.values
        vectors, last = self.vectors(len(values)), self._mix[self._end - self.step :]
        del self._space
        along, images = vectors @ mean_row, combined(last, self.block)
        for place, image in enumerate(images):
            image += values[place] * vectors[place] - along[place] * mean_row
        del vectors, self.block
        sizes, mix = np.linalg.eigh(np.diag(values) - np.outer(along, along))
        live = sizes > 32 * np.finfo(images.dtype).eps * values[0]
        mix, images = mix[:, live] / np.sqrt(sizes[live]), images.astype(FLOAT64, copy=False)
        turn = np.linalg.eigh(mix.T @ inner(images, images) @ mix)[1]
        return combined(mix @ turn[:, ::-1], images)


def converged(moments: Moments, first: HoldingSVD | None, options: Options, read: Read) -> State:
    """The state of a sketch of the rows that have these moments. `first` is one that they gave."""
    width, summary = len(moments.origin), HoldingSVD(len(moments.origin), options)
    if not moments.squares.any():
        return summary.settled(moments, np.zeros((0, width)), np.zeros(width), None)
    scatter, k = _Scatter(moments, options, read), min(n_sketched(options), width)
    most, rank = options.passes or _MOST_PASSES, HoldingSVD.sizes(width, k)[0]
    lanczos, unseen = _start(scatter, first if most < FROM_RANDOM else None, k, rank, options)
    while True:
        lanczos.advance()
        values, step, dtype = lanczos.values, lanczos.step, lanczos.block.dtype
        residuals = np.where(values > unseen, lanczos.residuals, np.inf)
        allowed = np.clip(gaps_of(values) / 10, _TIGHTEST * values, _LOOSEST * values)
        done = int((residuals <= np.maximum(allowed, 1e-15 * values[0]))[:k].sum())
        log.info("pass %d: %d of %d components have converged", scatter.passes, done, k)
        if scatter.passes >= most or step == width:
            break
        blurred = values[k - 1] < 3e-4 * values[0] or values[:step][-1] < 1e-5 * values[0]
        if lanczos.turns == 1:  # the values of a random block tell nothing yet
            continue
        if dtype == FLOAT32 and blurred:
            lanczos = _Lanczos(scatter, lanczos.vectors(step).astype(FLOAT64), rank)
        elif done == k or values[k - 1] < _RANGE * values[0]:
            break
    if values[k - 1] < _RANGE * values[0]:
        raise PassesError(f"component {k} has too little variance for a pass to measure")
    if done < k and options.passes is None:
        log.warning("only %d of %d components have converged in %d passes", done, k, most)
    with one_blas_thread():
        rows = lanczos.sketch()
        # What is left is semidefinite, and owes nothing to the witnesses. So along its greatest
        # direction they are still standard normal.
        left = lanczos.witnessed - _witnesses(width) @ rows.T @ rows
        lost = np.linalg.eigvalsh(left @ left.T)[-1] ** 0.5 / _LEAST_LENGTH
    rounding = 8 * float(np.finfo(dtype).eps) * values[0]
    lost = max(0.0, min(lost, 1 - np.einsum("ij,ij", rows, rows))) + rounding
    rows *= scatter.units
    shares = (residuals + rounding) / np.maximum(values, rounding)
    return summary.settled(moments, rows, lost * scatter.units**2, shares)


def _start(
    scatter: _Scatter, first: HoldingSVD | None, k: int, rank: int, options: Options
) -> tuple[_Lanczos, float]:
    """(where to begin, the greatest direction that this could lack)"""
    width, unseen = len(scatter.units), -np.inf
    rng = np.random.default_rng([options.random_state or 0, 1])
    block: NDArray[Any] = rng.standard_normal((max(24, k + k // 4 + 2), width), FLOAT32)
    if first is not None:
        rows, lost = first.sketched()
        block = np.vstack([rows / scatter.units, block[: 8 + rank - len(rows)]])
        unseen = float((lost / scatter.units**2).max())
        if scatter.mean_row.any():
            block[-1] = scatter.mean_row
    if width <= rank + (_BLOCKS + 1) * len(block):
        block, unseen = np.eye(width), -np.inf
    return _Lanczos(scatter, block if scatter.fits_float32 else block.astype(FLOAT64), rank), unseen


def _witnesses(width: int) -> NDArray[Any]:
    return np.random.default_rng(2).standard_normal((_WITNESSES, width), FLOAT32)


def _spans(width: int) -> list[slice]:
    """Of the features, few enough at a time that a temporary array is small."""
    return [slice(start, start + 2048) for start in range(0, width, 2048)]


def _take_out(space: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    """Leave of the rows what is outside the space. Returns their coordinates in it."""
    inside: NDArray[Any] = inner(rows, space)
    rows -= combined(inside.T, space)
    return inside
