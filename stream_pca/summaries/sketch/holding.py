"""Wide rows under `method="auto"`: kept whole, and so exact, for as long as they are few."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import numpy as np

from stream_pca.machine import machine_bytes
from stream_pca.methods import EXACT_CELLS, EXACT_ROWS
from stream_pca.options import Options
from stream_pca.rows.arrays import (
    Floats,
    Indices,
    Rows,
    State,
    is_sparse,
    stack,
    take_columns,
    to_numpy,
    work_dtype,
)
from stream_pca.summaries.moments import Moments
from stream_pca.summaries.protocol import Spectrum
from stream_pca.summaries.regression import Regression
from stream_pca.summaries.sketch import gram
from stream_pca.summaries.sketch.pending import Pending
from stream_pca.summaries.sketch.sketch import right_pairs, spectrum_of
from stream_pca.summaries.sketch.subspaces import left_pairs
from stream_pca.summaries.sketch.svd import IncrementalSVD
from stream_pca.summaries.weights import Weights


def are_few(n_rows: int, n_values: int, width: int, options: Options) -> bool:
    """Whether so many rows, which store so many values, are kept whole."""
    if not isinstance(options.n_components, int):  # then there are as many dense components
        n_values = n_rows * width
    if 8 * (2 * n_values + 4 * n_rows**2) > machine_bytes() / 2:  # what a read takes
        return False
    return options.method == "auto" and n_rows <= EXACT_ROWS and n_values <= EXACT_CELLS


class HoldingSVD(IncrementalSVD):
    """It sketches them too, and so has only to let them go once they are too many."""

    def __init__(self, n_features: int, options: Options) -> None:
        super().__init__(n_features, options)
        self._held = Pending() if options.method == "auto" else None
        self._held_moments = Moments.empty(n_features, full=False)

    @property
    def moments(self) -> Moments:
        if self._held is None:
            return super().moments
        return replace(self._held_moments, tally=self._tally)

    @property
    def is_settled(self) -> bool:
        return self._held is not None or super().is_settled

    @property
    def n_held(self) -> int:
        return 0 if self._held is None else self._held.size

    def held_variances(self, *, center: bool, scale: Floats) -> Floats:
        """Of all the components, without the cost of their directions."""
        assert self._held is not None
        origin, rows = gram.shifted(self._held, *self._units(center, scale))
        matrix = gram.products(rows, self._centre(origin, center, scale), self._held.every_root)
        values = np.linalg.eigvalsh(matrix)[::-1]
        floor = max(1e-13, self.moments.epsilon**2) * values[0]
        return np.where(values > floor, values, 0.0) / self._tally.freedom

    def obstacle(self, options: Options) -> str | None:
        return super().obstacle(options) if self._held is None else None

    def state_for(self, options: Options) -> State:
        if self._held is None:
            return super().state_for(options)
        twin = HoldingSVD(self._sketch.shape[1], options)  # its sketch is made for the new options
        for rows, weights in self._held.weighted():
            twin.update(rows, weights)
        twin._tally = self._tally
        return twin.state()

    def update(self, rows: Rows, weights: Weights) -> None:
        super().update(rows, weights)
        self._hold(rows, weights)

    def _hold(self, rows: Rows, weights: Weights) -> None:
        if (held := self._held) is None:
            return
        n_rows, width = rows.shape
        sparse = is_sparse(rows) and (held.is_sparse or not held.size)
        n_values = held.cells + rows.nnz if sparse else (held.size + n_rows) * width
        if not are_few(held.size + n_rows, n_values, width, self._options):
            self._held = None
            return
        if held.is_sparse and not sparse:
            held = Pending().plus(to_numpy(stack(held.pieces)), held.roots)
        rows = rows if sparse else to_numpy(rows)
        rows, moments = rows.astype(work_dtype(rows)), self._held_moments.copy()
        moments.update(rows, weights)
        moments.epsilon = max(moments.epsilon, float(np.finfo(rows.dtype).eps))
        self._held, self._held_moments = held.plus(rows, weights.roots), moments

    def _hold_only(self, held: Pending) -> None:
        self._held = Pending()
        self._held_moments = Moments.empty(self._sketch.shape[1], full=False)
        for rows, weights in held.weighted():
            self._hold(rows, weights)

    def flush(self) -> None:
        if self._held is None:  # or else most reads have no use for the sketch
            super().flush()

    def merge(self, other: Self) -> None:
        super().merge(other)
        if other._held is None:
            self._held = None
        else:
            for rows, weights in other._held.weighted():
                self._hold(rows, weights)

    def scale(self, factor: float) -> None:
        super().scale(factor)
        if self._held is not None:
            self._held, self._held_moments = self._held.scaled(factor), self._held_moments.copy()
            self._held_moments.scale(factor)

    def derive(self, regression: Regression) -> None:
        self._held = None
        super().derive(regression)

    def rearrange(self, source: Indices) -> None:
        super().rearrange(source)
        if (held := self._held) is not None:
            if held.size:
                held = Pending().plus(take_columns(stack(held.pieces), source), held.roots)
            self._hold_only(held)

    def solve(
        self, k: int | None, *, center: bool, scale: Floats, start: object = None
    ) -> Spectrum:
        # What asks for all the directions models the rest as noise, and does so often.
        if (held := self._held) is None or k is None:
            return super().solve(k, center=center, scale=scale)
        moments = self.moments
        if not isinstance(self._options.n_components, int):
            k = min(k, held.size)
        roots, rank = held.every_root, max(1, held.size - center)
        trace = float((moments.variances(center=center) / scale**2).sum()) * moments.tally.freedom
        if start is None:  # a first solve is often the only one, so its work is not kept
            origin, rows = gram.shifted(held, *self._units(center, scale))
            centre, start = self._centre(origin, center, scale), True
            values, directions = gram.solve_once(rows, roots, centre, k, rank, trace)
        else:
            last = start if isinstance(start, gram.Solution) else None
            products = gram.Gram.of(held, *self._units(center, scale), last and last.gram)
            rows, centre = products.rows, self._centre(products.origin, center, scale)
            start = gram.solve(products, roots, centre, k, rank, trace, last)
            values, directions = start.values, start.directions[:k]
        if values[min(k, rank) - 1] < 1e-8 * values[0]:
            # A Gram matrix squares the condition number, and here that would blur the last.
            values, directions = _factored(rows, centre, roots, k)
        spectrum = spectrum_of(values[:k], directions, moments, center=center, scale=scale)
        return replace(spectrum, error_bound=0.0, start=start)

    def _units(self, center: bool, scale: Floats) -> tuple[Floats, Floats]:
        """(an origin, factors): the held rows are multiplied as A = (rows - origin) factors."""
        return self.moments.origin, ((self.moments.squares > 0) | (not center)) / scale

    def _centre(self, origin: Floats, center: bool, scale: Floats) -> Floats:
        """Given the origin that was used. The rows to decompose are roots (A - centre)."""
        own, factors = self._units(center, scale)
        return ((own - origin) + self.moments.offset if center else -origin) * factors

    def state(self) -> State:
        return {**super().state(), "held": None if self._held is None else self._held.state()}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._held = None
        if (saved := state.get("held")) is not None:
            self._hold_only(Pending.from_state(saved, self._sketch.shape[1]))


def _factored(rows: Rows, centre: Floats, roots: Floats, k: int) -> tuple[Floats, Floats]:
    """`right_pairs` of roots (rows - centre).

    Of sparse rows only the largest features are made dense, as many as there are rows. A square
    root of the others' Gram matrix stands in for those, and gives the same left vectors.
    """
    if not is_sparse(rows):
        return right_pairs((rows - centre) * roots[:, None], k)
    largest = np.argsort(-(rows.power(2).T @ roots**2), kind="stable")[: max(len(roots), k)]
    is_other = np.ones(len(centre))
    is_other[largest] = 0
    others, middle = rows.multiply(is_other).tocsr(), centre * is_other
    sizes, axes = np.linalg.eigh(gram.products(others, middle, np.ones(len(roots))))
    root = axes * np.sqrt(sizes * (sizes > 1e-13 * sizes[-1]))
    narrow = np.hstack([rows[:, largest].toarray() - centre[largest], root]) * roots[:, None]
    values, mix = left_pairs(np.pad(narrow, ((0, max(0, k - len(roots))), (0, 0))), k)
    return gram.from_left(rows, centre, roots, values[:k], mix[: len(roots), :k].T, k)
