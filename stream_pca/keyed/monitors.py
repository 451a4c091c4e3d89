"""A monitor for each key. Quiet rows are scored for all keys at once, and wait to be handed on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_pca.export import Result
from stream_pca.keyed.members import Member, Members
from stream_pca.keyed.report import KeyedReport, Part
from stream_pca.keyed.slots import Groups, Slots
from stream_pca.monitor.outlook import blank_outlook, foresee
from stream_pca.monitor.report import Report
from stream_pca.monitor.watching import Monitor
from stream_pca.rows.arrays import Floats, Indices, State
from stream_pca.rows.block import Block
from stream_pca.rows.features import Features

_WIDEST, _WAITING_CELLS, _MOST_ROUNDS = 64, 1920, 64


class _Kind(NamedTuple):
    """What rows that wait together have in common."""

    features: Features
    dtype: Any
    timed: bool


class Monitors(Members):
    buffered_rows = 192

    def __init__(self, template: Monitor) -> None:
        super().__init__(template)
        self._smoothing = template.options.smoothing
        self._kind: _Kind | None = None
        self._outlooks, self._waiting = Slots(rows_left=0), Slots(size=0)

    def update(
        self, groups: Groups, block: Block, features: Features, keys: Sequence[Any]
    ) -> KeyedReport:
        report = KeyedReport(len(block), block.times)
        plain = type(block.rows) is np.ndarray and block.counts is None
        kind = _Kind(features, block.rows.dtype, block.times is not None)
        self._begin(kind if plain and features.width <= _WIDEST else None)
        left = ~self._foresee(groups, block, report) if self._kind else slice(None)
        starts, ends = groups.starts[left].tolist(), (groups.starts + groups.sizes)[left].tolist()
        for slot, start, end in zip(groups.slots[left].tolist(), starts, ends, strict=True):
            own = self._hand_on(slot, block[places := groups.order[start:end]], features)
            report.add(Part(keys[slot], self.members[slot], places, own))
            self._look(slot)
        return report

    def _begin(self, kind: _Kind | None) -> None:
        if kind != self._kind:
            self._settle()
            self._kind, self._outlooks, self._waiting = kind, Slots(rows_left=0), Slots(size=0)
            if kind:
                width = kind.features.width
                rows = np.zeros((_WAITING_CELLS // max(width, 10), width), kind.dtype)
                self._outlooks = Slots(**blank_outlook(width, self._smoothing), seen=0)
                self._waiting = Slots(size=0, rows=rows, times=np.zeros(len(rows) * kind.timed))
        self._outlooks.grow(len(self.members))
        self._waiting.grow(len(self.members))

    def _foresee(self, groups: Groups, block: Block, report: KeyedReport) -> Any:
        """Take the rows of each key that has only quiet ones. Returns which keys those are."""
        outlooks, waiting, taken = self._outlooks, self._waiting, np.zeros(len(groups.slots), bool)
        room = waiting["rows"].shape[1] - waiting["size"][groups.slots]
        room = np.minimum(room, outlooks["rows_left"][groups.slots])
        # A round costs a third of a monitor's own call.
        some = np.flatnonzero(groups.sizes <= room.clip(max=min(_MOST_ROUNDS, len(room))))
        if not len(some):
            return taken
        some = some[np.argsort(-groups.sizes[some])]
        slots, sizes = groups.slots[some], groups.sizes[some]
        real = (turns := np.arange(sizes[0])) < sizes[:, None]
        places = groups.order[groups.starts[some, None] + turns * real]
        own = {name: outlooks[name][slots] for name in outlooks.names}
        scores, quiet = foresee(own, block.rows[places.T].astype(float), sizes, self._smoothing)
        key, turn = np.nonzero(real & quiet[:, None])
        places, ends = places[key, turn], waiting["size"][slots[key]] + turn
        report.scores[places], report.limits[places] = scores[key, turn], own["limit"][key]
        report.row_numbers[places] = own["seen"][key] + turn
        waiting["rows"][slots[key], ends] = block.rows[places]
        if block.times is not None:
            waiting["times"][slots[key], ends] = block.times[places]
        own["seen"] += sizes
        for name, values in own.items():  # the other keys' are about to be replaced
            outlooks[name][slots] = values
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

    def _look(self, slot: int) -> None:
        monitor = self.members[slot]
        outlook = self._kind and monitor.outlook(self._kind.features)
        self._outlooks.set(
            slot, outlook | {"seen": monitor.n_rows_seen} if outlook else {"rows_left": 0}
        )

    def _settle(self, slots: Indices | None = None) -> None:
        """Hand on the rows that wait: of these keys, or of all."""
        sizes = self._waiting["size"]
        for slot in (np.flatnonzero(sizes) if slots is None else slots).tolist():
            if self._kind and slot < len(sizes) and sizes[slot]:
                self._hand_on(slot, None, self._kind.features)

    @property
    def n_warming_up(self) -> int:
        """A key whose rows are foreseen has a limit, so only the others are asked."""
        self._outlooks.grow(len(self.members))
        unforeseen = np.flatnonzero(self._outlooks["rows_left"] <= 0).tolist()
        return sum(self.members[slot].warming_up for slot in unforeseen)

    def keep(self, slots: Indices) -> None:
        self._begin(self._kind)
        super().keep(slots)
        self._outlooks.keep(slots)
        self._waiting.keep(slots)

    def member(self, slot: int) -> Member:
        self._settle(np.array([slot]))
        self._outlooks["rows_left"][slot : slot + 1] = 0  # the caller may change it
        return super().member(slot)

    def transform(self, slots: Indices, block: Block, features: Features) -> Floats:
        self._settle(np.unique(slots))
        return super().transform(slots, block, features)

    def results(self, slots: Indices) -> list[Result | None]:
        self._settle(slots)
        return super().results(slots)

    def state(self) -> State:
        self._settle()
        return super().state()


def members_of(template: Member) -> Members:
    return Monitors(template) if isinstance(template, Monitor) else Members(template)
