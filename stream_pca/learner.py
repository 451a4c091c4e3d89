"""Everything that a model has learned, from its first row on."""

from __future__ import annotations

import copy

import numpy as np

from stream_pca.capacity import check_capacity
from stream_pca.errors import RowError, StreamPCAError
from stream_pca.gaps.imputing import Imputing
from stream_pca.memory import new_memory
from stream_pca.memory.protocol import Memory
from stream_pca.methods import METHODS
from stream_pca.options import Options
from stream_pca.rows.arrays import Indices, Rows, State, is_sparse, take_columns
from stream_pca.rows.block import Block
from stream_pca.rows.buffer import Buffer, new_buffer, storage_of
from stream_pca.rows.features import Features, columns_named
from stream_pca.rows.per_row import read_counts, read_times, refuse_compact_dates
from stream_pca.rows.screening import count_gaps, is_sound, refuse_faults, zero_gaps
from stream_pca.rows.tables import Names, Table
from stream_pca.summaries import new_summary, summary_class
from stream_pca.summaries.protocol import Summary

_MENDED_CELLS = 1 << 21
"""Dropping or filling rows copies them, so it takes this many cells at a time."""


class Learner:
    """Checks rows, buffers them, and hands them to a memory. Not thread-safe."""

    def __init__(self, options: Options, features: Features, method: str | None = None) -> None:
        self.options = options
        self.features = features
        self.method = method or options.method_for(features.width)
        k = options.n_components
        may_grow = options.takes_gaps and features.names is not None
        if isinstance(k, int) and k > features.width and not may_grow:
            raise StreamPCAError(f"n_components is {k}, but there are {features.width} features")
        check_capacity(self.method, features.width, options)
        empty = new_summary(self.method, features.width, options)
        self._block_rows = summary_class(self.method).block_rows
        memory = new_memory(empty, options)
        self._memory: Memory = memory
        if options.missing == "impute":
            self._memory = Imputing(memory, forgets=bool(options.half_life or options.window))
        self.buffer = Buffer()
        self._n_rows, self._count = 0, 0.0  # without the buffer's
        self.n_skipped = 0
        self._gaps = np.zeros(features.width, np.int64)

    @property
    def n_rows(self) -> int:
        return self._n_rows + self.buffer.size

    @property
    def revision(self) -> int:
        """Grows whenever the result may have changed. Safe to read while another thread learns."""
        # The buffer is read first, and emptied last, so a flush can only make this too large.
        return self.buffer.size + self._n_rows + self.features.width

    @property
    def count(self) -> float:
        """The sum of the rows' weights."""
        return self._count + (self.buffer.contents().count if self.buffer.size else 0)

    @property
    def gaps(self) -> Indices:
        """Missing cells by feature."""
        if self.options.missing == "impute":
            self.flush()
        return self._gaps + self._memory.gaps()

    def learn(self, table: Table, sample_weight: object, times: object) -> None:
        """Learn all the rows or, raising, none of them."""
        options = self.options
        features = self._with_features(table.names)
        block = Block(features.arrange(table, takes_gaps=options.takes_gaps))
        if options.timed:
            block.times = read_times(times, len(block))
            if not self.n_rows:
                refuse_compact_dates(block.times)
        if sample_weight is not None:
            block.counts = read_counts(sample_weight, len(block))
        elif features is self.features and self._offer(block):
            return
        sound = is_sound(block.rows)
        if not sound:
            self._refuse_faults(block, features.names)
        # Nothing has changed so far, and nothing below refuses.
        self._adopt(features)
        mend = not sound and options.missing != "impute"
        if not mend and (block.counts is None or block.counts.all()):
            self._push(block)
            return
        step = len(block) if is_sparse(block.rows) else max(1024, _MENDED_CELLS // features.width)
        for start in range(0, len(block), step):
            if len(part := self._usable(block[start : start + step], mend=mend)):
                self._push(part)

    def _usable(self, block: Block, *, mend: bool) -> Block:
        """The rows that have weight, with their gaps skipped or zeroed."""
        if block.counts is not None and not block.counts.all():
            block = block[np.flatnonzero(block.counts)]
        if not mend:
            return block
        incomplete, gaps = count_gaps(block.rows)
        self._gaps = self._gaps + gaps
        if self.options.missing == "zero":
            return block.with_rows(zero_gaps(block.rows))
        self.n_skipped += int(incomplete.sum())
        return block[np.flatnonzero(~incomplete)]

    def _refuse_faults(self, block: Block, names: Names | None) -> None:
        try:
            refuse_faults(block.rows, names, gaps_too=self.options.missing == "raise")
        except RowError as error:
            counts = block.counts
            faults = {r: why for r, why in error.faults.items() if counts is None or counts[r]}
            if faults:  # a row of weight 0 is no row, whatever it holds
                raise RowError(faults) from None

    def _with_features(self, names: Names | None) -> Features:
        if self.features.match(names):
            return self.features
        features, refused = self.features.joined(names, self.options.room(self.features.width))
        if refused and not self.options.takes_gaps:
            raise StreamPCAError(
                f'the model does not have {columns_named(refused)}; use missing="impute" or "zero" '
                "to let new features join"
            )
        if refused:
            raise StreamPCAError(
                f'{columns_named(refused)} cannot join: method "{self.method}" takes new features '
                f"only up to {METHODS[self.method].max_features:,} in all"
            )
        check_capacity(self.method, features.width, self.options)
        return features

    def _adopt(self, features: Features) -> None:
        """Take on these features, which include all of ours."""
        if not self.features.match(features.names):
            assert self.features.names is not None
            self.flush()
            source = features.source(self.features.names)
            self._memory.rearrange(source)
            self._gaps = take_columns(self._gaps, source).astype(np.int64)
            self.features, self.buffer = features, Buffer()

    def _buffers(self, rows: Rows) -> bool:
        """Make room for the rows in the buffer, or say that they are a block of their own."""
        if self.buffer.storage != storage_of(rows):
            self.flush()
            capacity = self._block_rows(rows, self.options)
            self.buffer = new_buffer(rows, capacity, holds_gaps=self.options.missing == "impute")
        large = rows.shape[0] >= self.buffer.large
        if large or self.buffer.size + rows.shape[0] > self.buffer.capacity:
            self.flush()
        return not large

    def _offer(self, block: Block) -> bool:
        """Learn a large block without a pass to check it first, while gaps are unheard of."""
        if self._gaps_seen or self._buffers(block.rows) or not self._memory.offer(block.rows):
            return False
        self._tally(block)
        return True

    @property
    def _gaps_seen(self) -> bool:
        return self.options.missing != "raise" and bool(self._gaps.any())

    def _push(self, block: Block) -> None:
        if self._buffers(block.rows):
            self.buffer.append(block)
        else:
            self._memory.add(block)
            self._tally(block)

    def _tally(self, block: Block) -> None:
        self._n_rows, self._count = self._n_rows + len(block), self._count + block.count

    def flush(self) -> None:
        if self.buffer.size:
            block = self.buffer.contents(to_keep=self.options.window is not None)
            self._memory.add(block)
            self._tally(block)
            self.buffer.clear()

    def summary(self) -> Summary:
        self.flush()
        return self._memory.summary()

    def merge(self, other: Learner) -> None:
        """Add what `other` has learned, using it up."""
        if other.method != self.method:
            raise StreamPCAError(f'cannot merge method "{other.method}" into "{self.method}"')
        features = self._with_features(other.features.names)
        probe = Table(np.empty((0, other.features.width)), other.features.names)
        features.arrange(probe, takes_gaps=self.options.takes_gaps)
        self._adopt(features)
        other._adopt(features)
        self.flush()
        self._memory.merge(other._memory)
        self._n_rows, self._count = self._n_rows + other._n_rows, self._count + other._count
        self._gaps, self.n_skipped = self._gaps + other._gaps, self.n_skipped + other.n_skipped

    def copy(self) -> Learner:
        self.flush()
        twin = copy.copy(self)
        twin._memory, twin.buffer = self._memory.copy(), Buffer()
        return twin

    def state(self) -> State:
        """Shares arrays with this learner, so take it from a copy."""
        self.flush()
        return {
            "method": self.method,
            "n_features": self.features.width,
            "feature_names": self.features.names,
            "rows": self._n_rows,
            "count": self._count,
            "skipped_rows": self.n_skipped,
            "gaps": self._gaps,
            "memory": self._memory.state(),
        }

    @classmethod
    def from_state(cls, options: Options, state: State) -> Learner:
        names = state["feature_names"]
        features = Features(state["n_features"], None if names is None else tuple(names))
        learner = cls(options, features, state["method"])
        learner._memory.restore(state["memory"])
        learner._n_rows, learner._count = state["rows"], state["count"]
        learner.n_skipped, learner._gaps = state["skipped_rows"], state["gaps"]
        return learner
