"""Fills the gaps of rows on their way into another memory."""

from __future__ import annotations

import copy
import math
from typing import Self

import numpy as np

from stream_pca.gaps.coverage import Coverage
from stream_pca.gaps.filler import Filler
from stream_pca.gaps.settling import Mask, model_of, settle
from stream_pca.gaps.spikes import GROWTH
from stream_pca.memory.fading import Everything
from stream_pca.memory.protocol import CompleteMemory, Memory
from stream_pca.options import Options
from stream_pca.rows.arrays import Floats, Indices, Rows, State, is_sparse, take_columns, to_numpy
from stream_pca.rows.block import Block
from stream_pca.rows.screening import find_gaps
from stream_pca.summaries.covariance import Covariance
from stream_pca.summaries.protocol import Summary

SETTLING_ROWS = 512
"""Rows that are held, and filled together, once a new or scarce feature has a value."""
_MOST_HELD = 8 * SETTLING_ROWS
_FEW_VALUES = 32
"""A feature is scarce with fewer values than this, and than one in 200 rows by the next renewal."""
_LATEST = 32
_STEP_CELLS = 1 << 20


class Imputing(Memory):
    """Each row is filled by a model of the rows before it, renewed at fixed row numbers.

    At the start, and for a feature that has had few values or none, there is no such model. The
    rows from its next value on are held, and filled in turn from a model of themselves. If that
    has seen far more of the feature, it gives the earlier rows what is to be expected of it too.
    """

    def __init__(self, inner: CompleteMemory, options: Options) -> None:
        self._inner, self._empty = inner, inner.copy()
        self._forgets = bool(options.half_life or options.window)
        self._has_window = bool(options.window)
        self._filler = Filler(inner.summary())
        self._gaps = self._values = np.zeros(len(self._filler.shares), np.intp)
        """Each feature's cells of either kind. Those from before it joined are in neither."""
        self._coverage: Coverage | None = None
        if isinstance(empty := self._filler.summary, Covariance):  # a sketch has no residuals
            self._coverage = Coverage.of(empty.marginals, 0, self._values)
        self._held: list[Block] = []
        self._latest = np.empty((0, len(self._gaps)))
        self._n_rows, self._count = 0, 0.0
        self._rows_left = 0
        """Until the held rows settle or, with none held, until the filler is renewed."""

    def add(self, block: Block) -> None:
        width = len(self._gaps)
        most = max(SETTLING_ROWS, _STEP_CELLS // width)
        n_latest = min(_LATEST, _STEP_CELLS // width)
        while len(block):
            part = block[: min(most, self._rows_left or 1)]
            if not is_sparse(part.rows):
                part = part.with_rows(to_numpy(part.rows))
            # A row that begins or prolongs the holding is a part by itself.
            few = 1 if self._held else min(_FEW_VALUES, 1 + (self._n_rows + self._rows_left) // 200)
            firsts = ~np.isnan(to_numpy(part.rows[:, self._values < few])).all(axis=1)
            if firsts.any():
                part = part[: int(firsts.argmax()) or 1]
            gaps = find_gaps(part.rows)
            counts = np.bincount(gaps % width, minlength=width)
            self._gaps, self._values = self._gaps + counts, self._values + len(part) - counts
            self._coverage = self._coverage and self._coverage.plus(part.rows, gaps)
            if firsts[0]:
                self._rows_left = min(SETTLING_ROWS, _MOST_HELD - sum(map(len, self._held)))
            if firsts[0] or self._held:
                self._held = [*self._held, part.owned(part.rows.copy())]
            else:
                self._inner.add(part.with_rows(self._filled(part.rows, gaps)))
            if self._rows_left - len(part) < n_latest:  # only a renewal looks at them
                dropped = max(0, len(self._latest) + len(part) - n_latest)
                self._latest = np.vstack([self._latest[dropped:], to_numpy(part[-n_latest:].rows)])
            self._n_rows, self._count = self._n_rows + len(part), self._count + part.count
            self._rows_left = max(0, self._rows_left - len(part)) or self._more_to_hold()
            if not self._rows_left:
                self._renew()
            block = block[len(part) :]

    def _filled(self, rows: Rows, gaps: Indices) -> Rows:
        """The rows with values in all their gaps."""
        if not len(gaps):
            return rows
        model = self._filler.gaussian
        if not is_sparse(rows):
            return model.fill(rows, gaps, tame=True)
        row, column = np.divmod(gaps, rows.shape[1])
        filled, holed, step = rows.copy(), np.unique(row), 1 + _STEP_CELLS // rows.shape[1]
        for start in range(0, len(holed), step):
            some = holed[start : start + step]
            dense, here = model.fill(to_numpy(rows[some]), tame=True), np.isin(row, some)
            filled[row[here], column[here]] = dense[np.searchsorted(some, row[here]), column[here]]
        return filled

    @property
    def _shares(self) -> Floats:
        """Of each feature's cells, those that were filled."""
        return 1 - self._values / max(1, self._n_rows)

    def _more_to_hold(self) -> int:
        """Later rows are filled with the first model's errors, and the more gaps they have the
        slower they mend them. So it waits for 256 rows with both of any two features, on average.
        """
        held = sum(map(len, self._held))
        if not held or self._n_rows - held >= SETTLING_ROWS:
            return 0
        pairs = held * (1 - self._shares[self._values > 0].mean()) ** 2
        return min(held, _MOST_HELD - held) if pairs < SETTLING_ROWS / 2 else 0

    def _renew(self) -> None:
        if self._held:
            self._inner, summary = self._settled()
            self._filler, self._held = Filler(summary, self._shares), []
        elif not self._is_spiked(filler := Filler(summary := self._inner.summary(), self._shares)):
            self._filler = filler
        # Without forgetting, the model moves ever more slowly. With it, the model is renewed
        # several times over the rows that it stands for, but no oftener than solving can afford.
        weight = summary.moments.tally.weight
        rows = min(self._n_rows, weight * self._n_rows / self._count) if self._count else 0
        if self._coverage and self._forgets:  # to the mean age of the rows that count
            self._coverage = self._coverage.faded_to(rows / 2 if self._has_window else rows)
        share = 0.25 if self._forgets else 1.0
        least = max(32, 2 * min(1024, int(np.count_nonzero(self._values))))
        # A power of two, so that the last bits of a sum cannot move a row number.
        self._rows_left = max(least, 2 ** round(math.log2(1 + share * rows)))

    def _settled(self) -> tuple[CompleteMemory, Summary]:
        """The inner memory with the held rows added, and a summary of it without their spikes."""
        block, whole = _joined(self._held), self._inner.copy()
        gaps, width = find_gaps(block.rows), len(self._gaps)
        values = len(block) - np.bincount(gaps % width, minlength=width)
        new = _lacking(self._values - values, self._n_rows - len(block), values)
        if len(unsettled := gaps[new[gaps % width]]) < len(gaps):  # the filler knows the others
            block = block.with_rows(self._filled(block.rows, gaps))
            block.rows[np.divmod(unsettled, width)] = np.nan
        rows, tame = settle(block, self._empty)
        if self._n_rows > len(block) and len(columns := np.flatnonzero(new)):
            plain = Everything(self._empty.summary())
            model = model_of(block.with_rows(tame), plain, 1 - values / len(block))
            whole.derive(model.regression(columns, columns))
        spared = whole if tame is rows else whole.copy()
        whole.add(block.with_rows(rows))
        if spared is not whole:
            spared.add(block.with_rows(tame))
        return whole, spared.summary()

    def _is_spiked(self, new: Filler) -> bool:
        """Whether a feature's variance has leapt, although its latest values are as they were.

        Gaps filled from such a model would keep a trace of the spike after it is forgotten.
        """
        old = self._filler
        if min(f.summary.moments.tally.freedom for f in (old, new)) <= 0:
            return False
        # Beside the other features a smaller spike shows. That takes solving, and is worth it only
        # where gaps could outlast the spike.
        model = old.gaussian if self._forgets and self._shares.any() else old.marginals
        bound = GROWTH * model.residual_variances
        grown = np.flatnonzero(
            (new.marginals.scale > model.scale) & (old.summary.moments.squares > 0)
        )
        if not len(leapt := grown[new.variances_about(model, grown) > bound[grown]]):
            return False
        strays = (model.residuals(model.fill(self._latest) - model.mean) ** 2 > bound).sum(axis=0)
        return bool((4 * strays < (self._latest == self._latest).sum(axis=0))[leapt].all())

    def summary(self) -> Summary:
        """With the variance that the filled cells lack, which that of `counted` is without."""
        summary = self.counted().summary()
        if self._coverage and self._shares.any() and (count := summary.marginals.tally.total_count):
            assert isinstance(summary, Covariance)
            lost = self._coverage.lost_scatter(summary.moments, count * self._n_rows / self._count)
            if lost is not None:
                summary.widen(lost)
        return summary

    def counted(self) -> Memory:
        return self._whole().counted()

    def n_outliers(self) -> int:
        return self._whole().n_outliers()

    def _whole(self) -> CompleteMemory:
        if not self._held:
            return self._inner
        if self._shares.any():
            return self._settled()[0]
        memory = self._inner.copy()  # with nothing to fill, spikes need not be looked for
        memory.add(_joined(self._held))
        return memory

    def gaps(self) -> Indices:
        return self._gaps

    def merge(self, other: Self) -> None:
        other = other.copy()
        for side in (self, other):
            side._renew()
        ours = _lacking(self._values, self._n_rows, other._values)
        theirs = _lacking(other._values, other._n_rows, self._values)
        for side, facing, lacking in ((self, other, ours), (other, self, theirs)):
            if lacking.any():
                columns, unknown = np.flatnonzero(lacking), np.flatnonzero(ours | theirs)
                side._inner.derive(facing._filler.gaussian.regression(columns, unknown))
        self._inner.merge(other._inner)
        self._gaps, self._values = self._gaps + other._gaps, self._values + other._values
        if self._coverage and other._coverage:
            self._coverage = self._coverage.merged(other._coverage)
        self._n_rows, self._count = self._n_rows + other._n_rows, self._count + other._count
        self._filler = Filler(self._inner.summary(), self._shares)
        self._renew()

    def rearrange(self, source: Indices) -> None:
        self._empty, summary = self._empty.copy(), self._filler.summary.copy()
        for part in (self._inner, self._empty, summary):
            part.rearrange(source)
        self._filler = Filler(summary, take_columns(self._filler.shares, source))
        self._held = [block.rearranged(source, np.nan) for block in self._held]
        self._coverage = self._coverage and self._coverage.rearranged(source)
        self._latest = take_columns(self._latest, source, np.nan)
        self._gaps = take_columns(self._gaps, source).astype(np.intp)
        self._values = take_columns(self._values, source).astype(np.intp)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._inner = self._inner.copy()
        return twin

    def state(self) -> State:
        imputing = {
            "filler": self._filler.summary.state(),
            "shares": self._filler.shares,
            "gaps": self._gaps,
            "values": self._values,
            "coverage": self._coverage and self._coverage._asdict(),
            "held": [_joined(self._held).state()] if self._held else [],
            "latest": self._latest,
            "rows": self._n_rows,
            "count": self._count,
            "rows_left": self._rows_left,
        }
        return {**self._inner.state(), "imputing": imputing}

    def restore(self, state: State) -> None:
        self._inner.restore(state)
        own = state["imputing"]
        summary = self._filler.summary.copy()
        summary.restore(own["filler"])
        self._filler = Filler(summary, own.get("shares"))
        self._gaps, self._latest = own["gaps"], own["latest"]
        self._held = [Block.from_state(block, len(self._gaps)) for block in own["held"]]
        self._n_rows, self._count, self._rows_left = own["rows"], own["count"], own["rows_left"]
        self._values = own["values"] if "values" in own else _values_from_flags(own)
        if saved := own.get("coverage"):
            self._coverage = Coverage(**saved)
        elif self._coverage:
            moments = self.counted().summary().marginals
            self._coverage = Coverage.of(moments, self._n_rows, self._values)


def _values_from_flags(state: State) -> Indices:
    """Older snapshots say only which features have no values, or none before the held rows."""
    values = np.where(state["unseen"], 0, state["rows"] - state["gaps"])
    for block in state["held"]:
        values = np.where(state["unsettled"], (~np.isnan(block["rows"])).sum(axis=0), values)
    return values


def _lacking(values: Indices, n_rows: int, other_values: Indices) -> Mask:
    """The features of which some rows have too few values to fill it, and others far more."""
    return np.less(values, np.minimum(max(1, n_rows / 20), other_values / 4))


def _joined(blocks: list[Block]) -> Block:
    """Sparse only if they all are."""
    if not all(is_sparse(block.rows) for block in blocks):
        blocks = [block.with_rows(to_numpy(block.rows)) for block in blocks]
    return Block.join(blocks)
