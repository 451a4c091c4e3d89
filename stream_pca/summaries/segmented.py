"""The exact method, with a record of how its rows vary: their segments and their extremes."""

from __future__ import annotations

from typing import Self

import numpy as np

from stream_pca.options import Options
from stream_pca.rows.arrays import Floats, Indices, Rows, State, Unsaved
from stream_pca.rows.block import Block
from stream_pca.summaries.covariance import Covariance
from stream_pca.summaries.extremes import EXCESS, Extremes, Search
from stream_pca.summaries.products import Products, diagonal
from stream_pca.summaries.protocol import Summary
from stream_pca.summaries.regression import Regression
from stream_pca.summaries.segments import LEAST_ROWS, SEGMENTS, Runs, Segments
from stream_pca.summaries.weights import Weights


class Segmented(Covariance):
    """Neither record bears on the result, and neither takes a pass of its own over ordinary rows.

    The extremes are rows of the data, so a pickle has them and a snapshot does not.
    """

    def __init__(self, n_features: int, options: Options) -> None:
        super().__init__(n_features, options)
        self._standardize, self._segments = options.standardize, Segments()
        self.extremes: Extremes | None = None

    @property
    def runs(self) -> Runs | None:
        return self._segments.ended(self.moments).runs()

    def update(self, rows: Rows, weights: Weights) -> None:
        before, n_rows = self._scatter, rows.shape[0]
        growth = weights.tally.weight / (before.marginals.tally.weight + weights.tally.weight or 1)
        # Cutting takes time, so only a block that is a third of all the rows is cut, and coarsely.
        run, count = 0, int(SEGMENTS * growth**1.5)
        if count >= 3 and n_rows >= 2 * LEAST_ROWS:
            counting = n_rows * min(1, weights.tally.effective_rows / weights.tally.total_count)
            run = max(LEAST_ROWS, int(counting) // count)
        found = self._learn(rows, weights, run)
        after, roots = self.marginals, weights.roots
        if found and found.runs:
            runs = _runs_of(found, roots)
            self._segments = self._segments.ended(before.moments).plus(runs, self.moments)
            search = self._search()
            stands_out = search.is_due(runs.weights, runs.scatters) or search.is_strewn(rows)
        else:
            if self._segments.is_due(after.tally):
                self._segments = self._segments.ended(self.moments)
                self.extremes = self.extremes and self._search().furthest(self.extremes)
            # Nearly always, a glance at the diagonal is enough.
            usual = growth * (1 + 4 / n_rows**0.5)  # its share, with what chance adds
            grown = after.second * (1 - usual - EXCESS) > before.marginals.second
            stands_out = bool(growth and np.count_nonzero(grown))
            if stands_out and found:  # a trend passes that too, but adds little within a block
                weight = np.array([weights.tally.weight])
                squares = diagonal(found.second) - found.sums**2 / weight
                stands_out = self._search().is_due(weight, squares[None])
        if stands_out:
            self._look_at(rows, roots)

    def of_parts(self, total: Summary, parts: list[tuple[Block, Summary]]) -> Segmented:
        """A `bare` total with its extremes, given the blocks that it is of and their summaries."""
        assert isinstance(total, Covariance)
        twin, weight = self.copy(), total.marginals.tally.weight
        twin._scatter, twin._change = total._scatter, total._change
        if not weight:
            return twin
        search = twin._search()
        for block, summary in parts:
            own = summary.marginals
            is_large = 4 * own.tally.weight > weight  # so that it cannot stand out from the rest
            if is_large or search.is_due(np.array([own.tally.weight]), own.squares[None]):
                twin._look_at(block.rows, None if block.counts is None else block.counts**0.5)
        return twin

    def _search(self) -> Search:
        return Search(self.marginals, standardize=self._standardize)

    def _look_at(self, rows: Rows, roots: Floats | None) -> None:
        self.extremes = self._search().joined(self.extremes, rows, roots)

    def merge(self, other: Self) -> None:
        ours, theirs = (side._segments.ended(side.moments) for side in (self, other))
        super().merge(other)
        self._segments = ours.merged(theirs, self.moments)
        if other.extremes and self.marginals.tally.weight:
            self._look_at(*other.extremes)

    def scale(self, factor: float) -> None:
        super().scale(factor)
        self._segments = self._segments.scaled(factor)
        if self.extremes:
            self.extremes = Extremes(self.extremes.rows, self.extremes.roots * factor**0.5)

    def derive(self, regression: Regression) -> None:
        runs, source = self._own_runs(), np.arange(len(self.marginals.origin))
        super().derive(regression)
        source[regression.columns] = -1
        self._begin(runs and runs.carried(source, self.moments))

    def rearrange(self, source: Indices) -> None:
        runs = self._own_runs()
        super().rearrange(source)
        self._begin(runs and runs.carried(source, self.moments))

    def _own_runs(self) -> Runs | None:
        return (runs := self.runs) and runs.about(self.marginals.origin)

    def _begin(self, runs: Runs | None) -> None:
        self._segments, self.extremes = Segments().plus(runs, self.moments), None

    def state(self) -> State:
        runs, extremes = self.runs, self.extremes and Unsaved(self.extremes)
        return {**super().state(), "runs": runs and runs._asdict(), "extremes": extremes}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._begin(Runs(**saved) if (saved := state.get("runs")) else None)
        self.extremes = found.value if (found := state.get("extremes")) else None


def bare(summary: Summary) -> Summary:
    """A copy without that record, which is quicker to add a few rows to, and to merge."""
    if not isinstance(summary, Segmented):
        return summary.copy()
    twin = object.__new__(Covariance)
    twin._scatter, twin._change = summary._scatter, summary._change
    return twin


def _runs_of(block: Products, roots: Floats | None) -> Runs:
    assert block.runs
    bounds, sums = block.runs
    weights = bounds[1:] - bounds[:-1] if roots is None else np.add.reduceat(roots**2, bounds[:-1])
    return Runs(block.origin, weights + 1e-300, sums)
