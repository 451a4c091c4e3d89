"""A monitor for each key. Quiet rows are scored for all keys at once, and wait to be handed on."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from stream_pca.keyed.members import Member, Members
from stream_pca.keyed.report import KeyedReport, Part
from stream_pca.keyed.roster import Roster
from stream_pca.keyed.slots import Groups, Slots
from stream_pca.monitor.distance import Flags
from stream_pca.monitor.lookahead import blank_lookahead, score_ahead
from stream_pca.monitor.report import Report
from stream_pca.monitor.watching import Monitor
from stream_pca.rows.arrays import Indices
from stream_pca.rows.block import Block
from stream_pca.rows.features import Features

_WIDEST, _WAITING_CELLS, _MOST_ROUNDS = 64, 1920, 64


class _RowType(NamedTuple):
    """What rows that wait together have in common."""

    features: Features
    dtype: Any
    timed: bool


class Monitors(Members):
    def __init__(self, template: Monitor) -> None:
        super().__init__(template)
        self._smoothing = template.options.smoothing
        self._empty(None)

    def update(
        self, groups: Groups, block: Block, features: Features, roster: Roster
    ) -> KeyedReport:
        report = KeyedReport(len(block), block.times)
        plain = type(block.rows) is np.ndarray and block.counts is None
        kind = _RowType(features, block.rows.dtype, block.times is not None)
        self._begin(kind if plain and features.width <= _WIDEST else None)
        left = ~self._score_ahead(groups, block, report) if self._type else slice(None)
        for slot, span in groups.spans(left):
            self.members[slot].key = roster.texts[slot]
            own = self._hand_on(slot, block[places := groups.order[span]], features)
            report.add(Part(roster.keys[slot], self.members[slot], places, own))
            self._renew_lookahead(slot)
        return report

    def _begin(self, kind: _RowType | None) -> None:
        if kind != self._type:
            self.settled()
            self._empty(kind)
        self._lookaheads.grow(len(self.members))
        self._waiting.grow(len(self.members))

    def _empty(self, kind: _RowType | None) -> None:
        width, dtype, timed = (kind.features.width, *kind[1:]) if kind else (0, float, False)
        rows = np.zeros((_WAITING_CELLS // max(width, 10), width), dtype)
        self._type = kind
        self._lookaheads = Slots(**blank_lookahead(width, self._smoothing), seen=0)
        self._waiting = Slots(size=0, rows=rows, times=np.zeros(len(rows) * timed))

    def _score_ahead(self, groups: Groups, block: Block, report: KeyedReport) -> Flags:
        """Take the rows of each key that has only quiet ones. Returns which keys those are."""
        lookaheads, waiting = self._lookaheads, self._waiting
        taken = np.zeros(len(groups.slots), bool)
        room = waiting["rows"].shape[1] - waiting["size"][groups.slots]
        room = np.minimum(room, lookaheads["rows_left"][groups.slots])
        # A round costs a third of a monitor's own call.
        some = np.flatnonzero(groups.sizes <= room.clip(max=min(_MOST_ROUNDS, len(room))))
        if not len(some):
            return taken
        some = some[np.argsort(-groups.sizes[some])]
        slots, sizes = groups.slots[some], groups.sizes[some]
        real = (turns := np.arange(sizes[0])) < sizes[:, None]
        places = groups.order[groups.starts[some, None] + turns * real]
        own = lookaheads.take(slots)
        scores, quiet = score_ahead(own, block.rows[places.T].astype(float), sizes, self._smoothing)
        key, turn = np.nonzero(real & quiet[:, None])
        places, ends = places[key, turn], waiting["size"][slots[key]] + turn
        report.scores[places], report.limits[places] = scores[key, turn], own["limit"][key]
        report.row_numbers[places] = own["seen"][key] + turn
        waiting["rows"][slots[key], ends] = block.rows[places]
        if block.times is not None:
            waiting["times"][slots[key], ends] = block.times[places]
        own["seen"] += sizes
        lookaheads.set(slots, own)  # those of the other keys are about to be replaced
        waiting["size"][slots] += sizes * quiet
        taken[some] = quiet
        return taken

    def _hand_on(self, slot: int, block: Block | None, features: Features) -> Report:
        """The key's waiting rows, and then these."""
        if size := self._waiting["size"][slot]:
            times = self._waiting["times"][slot, :size]
            waited = Block(self._waiting["rows"][slot, :size], None, times if len(times) else None)
            block = Block.join([waited, block]) if block else waited
            self._waiting["size"][slot] = 0
        assert block is not None
        report: Report = self.members[slot].update(
            block.rows, sample_weight=block.counts, times=block.times, columns=features.names
        )
        return report

    def _renew_lookahead(self, slot: int) -> None:
        monitor = self.members[slot]
        own = self._type and monitor.lookahead(self._type.features)
        self._lookaheads.set(slot, own | {"seen": monitor.n_rows_seen} if own else {"rows_left": 0})

    def settled(self, slots: Indices | None = None) -> list[Any]:
        """Hands on the rows that wait."""
        sizes = self._waiting["size"]
        for slot in (np.flatnonzero(sizes) if slots is None else slots).tolist():
            if self._type and slot < len(sizes) and sizes[slot]:
                self._hand_on(slot, None, self._type.features)
        return self.members

    @property
    def n_warming_up(self) -> int:
        """A lookahead has its monitor's limit, so only the monitors without one are asked."""
        self._begin(self._type)
        ahead = self._lookaheads["rows_left"] > 0
        others = sum(self.members[slot].warming_up for slot in np.flatnonzero(~ahead).tolist())
        return int(others + np.isinf(self._lookaheads["limit"][ahead]).sum())

    def keep(self, slots: Indices) -> None:
        self._begin(self._type)
        super().keep(slots)
        self._lookaheads.keep(slots)
        self._waiting.keep(slots)

    def member(self, slot: int) -> Member:
        self.settled(np.array([slot]))
        self._lookaheads["rows_left"][slot : slot + 1] = 0  # the caller may change it
        return super().member(slot)


def members_of(template: Member) -> Members:
    return Monitors(template) if isinstance(template, Monitor) else Members(template)
