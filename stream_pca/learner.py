"""Everything that a model has learned, from its first row on."""

from __future__ import annotations

from typing import Any

import numpy as np

from stream_pca.capacity import check_capacity
from stream_pca.errors import RowError, StreamPCAError
from stream_pca.gaps.imputing import Imputing
from stream_pca.gaps.skipping import Skipping
from stream_pca.memory import new_memory
from stream_pca.memory.fading import Everything
from stream_pca.memory.protocol import Memory
from stream_pca.methods import METHODS
from stream_pca.options import Options
from stream_pca.rows.arrays import Indices, State, is_sparse, shallow_copy, take_columns
from stream_pca.rows.block import Block
from stream_pca.rows.buffer import Buffer, new_buffer, storage_of
from stream_pca.rows.features import Features, columns_named
from stream_pca.rows.per_row import read_counts, read_times, refuse_compact_dates
from stream_pca.rows.screening import count_gaps, is_sound, refuse_faults, zero_gaps
from stream_pca.rows.tables import Names, Table
from stream_pca.summaries import new_summary
from stream_pca.summaries.protocol import Summary
from stream_pca.summaries.segmented import bare

_MENDED_CELLS = 1 << 21
"""Dropping or filling rows copies them, so it takes this many cells at a time."""
_LEAN_ROWS = 32
_LONE_ROWS = 1024
"""A first batch of so many rows is often the only one, so it is not copied to wait for more."""


class Learner:
    """Checks rows, buffers them, and hands them to a memory.

    Apart from rows that join its buffer, a learner never changes. Each step is worked on a draft,
    which is returned for the model to adopt in one assignment. So a step that is interrupted
    anywhere leaves no trace, and other threads can read a learner while the next one is made.
    """

    def __init__(
        self,
        options: Options,
        features: Features,
        method: str | None = None,
        stand_in: Any = None,
        *,
        lean: bool = False,
    ) -> None:
        """`stand_in` takes the summary's place, for one of several passes.

        One of thousands of models must be `lean`: with a small buffer, and no segments.
        """
        self.lean = lean
        self.options = options
        self.features = features
        self.method = method or options.method_for(features.width)
        refuse_features(features, options, self.method)
        empty = stand_in or new_summary(self.method, features.width, options)
        empty = bare(empty) if lean else empty
        self._block_rows = empty.block_rows
        memory = new_memory(empty, options, features.width)
        if options.outliers == "skip":
            memory = Skipping(memory, features.width)
        self._memory: Memory = memory
        if options.missing == "impute":
            self._memory = Imputing(memory, options)
        self.buffer = Buffer()
        self._n_rows, self._count = 0, 0.0  # without the buffer's
        self.n_skipped = 0
        self._gaps = np.zeros(features.width, np.int64)

    @property
    def n_rows(self) -> int:
        return self._n_rows + self.buffer.size

    @property
    def revision(self) -> int:
        """Grows whenever the result may have changed."""
        return self.n_rows + self.features.width

    @property
    def count(self) -> float:
        """The sum of the rows' weights."""
        return self._count + (self.buffer.contents().count if self.buffer.size else 0)

    @property
    def gaps(self) -> Indices:
        """Missing cells by feature."""
        gaps = self._gaps + self._memory.gaps()
        if self.options.missing == "impute" and self.buffer.size:
            gaps += count_gaps(self.buffer.contents().rows)[1]
        return gaps

    def draft(self, buffer: Buffer | None = None) -> Learner:
        """A copy to change. It shares the memory, so that is copied in turn before it changes."""
        twin = shallow_copy(self)
        twin.buffer = buffer or shallow_copy(self.buffer)
        return twin

    def with_room(self, n_rows: int) -> Learner:
        """The same rows, out of the buffer if so many more would not fit in it.

        Adopt it before they are learned, since they will overwrite the rows of this one's buffer.
        """
        if self.buffer.has_room(n_rows) or not self.buffer.size:
            return self
        twin = self.draft()
        twin._flush()
        return twin

    def with_block(self, block: Block | None) -> Learner:
        """The rows in memory and these, which came from the buffer; no others, and no buffer."""
        twin = self.draft(Buffer())
        if block is not None:
            twin._add(block)
        return twin

    def with_table(self, table: Table, sample_weight: object, times: object) -> Learner:
        options, buffer = self.options, self.buffer
        features = admitted(self.features, table.names, options)
        block = Block(features.arrange(table, takes_gaps=options.takes_gaps))
        if options.timed:
            block.times = read_times(times, len(block))
            if not self.n_rows:
                refuse_compact_dates(block.times)
        if sample_weight is not None:
            block.counts = read_counts(sample_weight, len(block))
        elif features is self.features and (twin := self._with_unchecked(block)):
            return twin
        sound = is_sound(block.rows)
        if not sound:
            refuse_counted_faults(block, features.names, options)
        mend = not sound and options.missing != "impute"
        whole = not mend and (block.counts is None or block.counts.all())
        suited = whole and features is self.features and buffer.storage == storage_of(block.rows)
        if suited and buffer.has_room(len(block)):
            buffer.append(block)
            return self
        twin = self._widened(features)
        if whole:
            twin._push(block)
            return twin
        step = len(block) if is_sparse(block.rows) else max(1024, _MENDED_CELLS // features.width)
        for start in range(0, len(block), step):
            if len(part := twin._usable(block[start : start + step], mend=mend)):
                twin._push(part)
        return twin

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

    def _widened(self, features: Features) -> Learner:
        """A draft with these features, which include all of ours."""
        twin = self.draft()
        if not self.features.match(features.names):
            assert self.features.names is not None
            twin._flush()
            source = features.source(self.features.names)
            twin._memory = twin._memory.copy()
            twin._memory.rearrange(source)
            twin._gaps = take_columns(self._gaps, source).astype(np.int64)
            twin.features, twin.buffer = features, Buffer()
        return twin

    def _with_unchecked(self, block: Block) -> Learner | None:
        """Spare a large block the pass that checks it, if its moments can tell afterwards."""
        plain = type(self._memory) is Everything and self.method == "covariance"
        if self.buffer.size or not plain or self._gaps.any():
            return None
        least = self._block_rows(block.rows, self.options) / 2
        if len(block) < (least if self.n_rows else min(least, _LONE_ROWS)):
            return None
        twin = self.draft()
        with np.errstate(all="ignore"):
            twin._add(block)
            return twin if twin.summary().marginals.proves_sound else None

    def _push(self, block: Block) -> None:
        if self.buffer.storage != storage_of(block.rows):
            self._flush()
            capacity = _LEAN_ROWS if self.lean else self._block_rows(block.rows, self.options)
            holds_gaps = self.options.missing == "impute"
            self.buffer = new_buffer(block.rows, capacity, holds_gaps=holds_gaps)
        if self.buffer.has_room(len(block)):
            self.buffer.append(block)
        elif self.buffer.size:
            self._flush()
            self._push(block)
        else:
            self._add(block)

    def _add(self, block: Block) -> None:
        self._memory = self._memory.copy()
        self._memory.add(block)
        self._n_rows, self._count = self._n_rows + len(block), self._count + block.count

    def _flush(self) -> None:
        if (buffer := self.buffer).size:
            block = buffer.contents()
            # Giving the array away saves a copy, unless most of it would be kept for nothing.
            block.borrowed = not (self.options.window and 4 * buffer.size >= 3 * buffer.capacity)
            self._add(block)
            self.buffer = buffer.emptied(reuse=block.borrowed and not buffer.lent)

    def summary(self, *, as_filled: bool = False) -> Summary:
        """Of the rows in memory. Like `state`, it is for a learner whose buffer is empty."""
        return (self._memory.counted() if as_filled else self._memory).summary()

    @property
    def n_outliers(self) -> int:
        return self._memory.n_outliers() if self.options.outliers == "skip" else 0

    @property
    def n_learned(self) -> int:
        return self.n_rows - self.n_outliers

    def since(self, earlier: Learner | None) -> tuple[Summary, float | None]:
        """`Memory.since`, given this learner as it was with fewer rows, or None for all of them."""
        before, n_before = (earlier._memory.counted(), earlier.n_learned) if earlier else (None, 0)
        return self._memory.counted().since(before, self.n_learned - n_before)

    def merged(self, other: Learner) -> Learner:
        if other.method != self.method:
            raise StreamPCAError(f'cannot merge method "{other.method}" into "{self.method}"')
        features = admitted(self.features, other.features.names, self.options)
        probe = Table(np.empty((0, other.features.width)), other.features.names)
        features.arrange(probe, takes_gaps=self.options.takes_gaps)
        twin, other = self._widened(features), other._widened(features)
        twin._flush()
        twin._memory = twin._memory.copy()
        twin._memory.merge(other._memory)
        twin._n_rows, twin._count = twin._n_rows + other._n_rows, twin._count + other._count
        twin._gaps, twin.n_skipped = twin._gaps + other._gaps, twin.n_skipped + other.n_skipped
        return twin

    def state(self) -> State:
        return {
            "method": self.method,
            "n_features": self.features.width,
            "feature_names": self.features.names,
            "rows": self._n_rows,
            "count": self._count,
            "skipped_rows": self.n_skipped,
            "gaps": self._gaps,
            "memory": self._memory.state(),
            "lean": self.lean,
        }

    @classmethod
    def from_state(cls, options: Options, state: State) -> Learner:
        names = state["feature_names"]
        features = Features(state["n_features"], None if names is None else tuple(names))
        learner = cls(options, features, state["method"], lean=state.get("lean", False))
        learner._memory.restore(state["memory"])
        learner._n_rows, learner._count = state["rows"], state["count"]
        learner.n_skipped, learner._gaps = state["skipped_rows"], state["gaps"]
        return learner


def refuse_features(features: Features, options: Options, method: str | None = None) -> None:
    """Unless a model can begin with them."""
    k, may_grow = options.n_components, options.takes_gaps and features.names is not None
    if isinstance(k, int) and k > features.width and not may_grow:
        raise StreamPCAError(f"n_components is {k}, but there are {features.width} features")
    check_capacity(method or options.method_for(features.width), features.width, options)


def admitted(known: Features, names: Names | None, options: Options) -> Features:
    """The features with any new names, or a refusal of those."""
    if known.match(names):
        return known
    features, refused = known.joined(names, options.room(known.width))
    method = options.method_for(known.width)
    if refused and not options.takes_gaps:
        raise StreamPCAError(
            f'the model does not have {columns_named(refused)}; use missing="impute" or "zero" '
            "to let new features join"
        )
    if refused:
        raise StreamPCAError(
            f'{columns_named(refused)} cannot join: method "{method}" takes new features '
            f"only up to {METHODS[method].max_features:,} in all"
        )
    check_capacity(method, features.width, options)
    return features


def refuse_counted_faults(block: Block, names: Names | None, options: Options) -> None:
    """A row of weight 0 is no row, whatever it holds."""
    try:
        refuse_faults(block.rows, names, gaps_too=options.missing == "raise")
    except RowError as error:
        counts = block.counts
        faults = {r: why for r, why in error.faults.items() if counts is None or counts[r]}
        if faults:
            raise RowError(faults) from None
