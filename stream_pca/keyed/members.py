"""An ordinary model or monitor for each key, which serves under any options."""

from __future__ import annotations

from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np

from stream_pca import snapshot
from stream_pca.errors import NotFittedError, OptionError
from stream_pca.estimator import StreamingPCA
from stream_pca.export import Result
from stream_pca.keyed.slots import Groups
from stream_pca.monitor.watching import Monitor
from stream_pca.rows.arrays import Floats, Indices, State, to_numpy
from stream_pca.rows.block import Block
from stream_pca.rows.features import Features

Member = StreamingPCA | Monitor


def model_of(member: Member) -> StreamingPCA:
    return member.pca if isinstance(member, Monitor) else member


def changed(changes: State, member: Member) -> Member:
    """A twin whose model has other options. A monitor keeps its limit, so its scores must stay."""
    pca, before = model_of(member).with_options(**changes), model_of(member).options
    if not isinstance(member, Monitor):
        return pca
    alike = pca.options.n_components == before.n_components and pca.options.same_axes(before)
    if not alike and pca.features and pca.method_ != "covariance":
        raise OptionError(
            "a monitor of wide rows scores by a sketch, so its limit holds only for the same "
            "n_components, center and standardize; keep those, or warm up a new monitor"
        )
    return Monitor.from_state(pca, member.state())


def state_of(member: Member) -> State:
    """As a snapshot of it alone would have, but with no solve for the occasion."""
    monitor = member.state() if isinstance(member, Monitor) else None
    return model_of(member).__getstate__() | {"monitor": monitor}


def member_from(state: State) -> Member:
    pca = StreamingPCA.from_state(state)
    return Monitor.from_state(pca, state["monitor"]) if state["monitor"] else pca


class Members:
    """A new key's is a copy of the template."""

    def __init__(self, template: Member) -> None:
        self.template, self._blank = template, state_of(template)
        self.members: list[Any] = []

    def add(self, member: Member) -> None:
        self.members.append(self._prepared(member))

    def _prepared(self, member: Member) -> Member:
        pca = model_of(member)
        pca.hold_advice()
        pca.economize()
        if isinstance(member, Monitor) and isinstance(self.template, Monitor):
            member.left_out = self.template.left_out  # one warning, not one for each key
        return member

    def grow(self, size: int) -> None:
        while len(self.members) < size:
            self.add(member_from(self._blank))

    def keep(self, slots: Indices) -> None:
        self.members = [self.members[slot] for slot in slots.tolist()]

    def settled(self, slots: Indices | None = None) -> list[Any]:
        """All the members, to be read. Those in these slots, or else all, are up to date."""
        return self.members

    def learn(self, slots: Indices, block: Block, features: Features, *, sound: bool) -> None:
        block, names = block[(groups := Groups(slots)).order], features.names
        rows, counts, times = block.rows, block.counts, block.times
        for slot, span in groups.spans():
            weights = None if counts is None else counts[span]
            when = None if times is None else times[span]
            pca = self.members[slot]
            pca.partial_fit(rows[span, :], sample_weight=weights, times=when, columns=names)

    def transform(self, slots: Indices, block: Block, features: Features) -> Floats:
        """A key with fewer components than others scores 0 on the rest."""
        groups, found = Groups(slots), []
        rows, members = block[groups.order].rows, self.settled(groups.slots)
        for slot, span in groups.spans():
            with suppress(NotFittedError):
                pca = model_of(members[slot])
                scores = pca.transform(rows[span, :], columns=features.names)
                found.append((groups.order[span], to_numpy(scores)))
        k = model_of(self.template).options.n_components
        usual = k if isinstance(k, int) else 1 if k else features.width
        result = np.full((len(slots), max([usual, *(s.shape[1] for _, s in found)])), np.nan)
        for places, scores in found:
            result[places], result[places, : scores.shape[1]] = 0 * scores[:, :1], scores
        return result

    def results(self, slots: Indices) -> list[Result | None]:
        results: list[Result | None] = [None] * len(slots)
        members = self.settled(slots)
        for place, slot in enumerate(slots.tolist()):
            with suppress(NotFittedError):
                results[place] = Result.of(model_of(members[slot]))
        return results

    def member(self, slot: int) -> Member:
        member: Member = self.members[slot]
        if isinstance(member, Monitor):
            return member
        self.results(np.array([slot]))  # so that the next copy's signs follow from this one's
        return member.copy()

    def merged(self, other: Members, slots: Indices) -> Members:
        """Its keys are in these slots, of which the last may be new. Neither is changed."""
        twin = copy(self)
        twin.members = [*self.members]
        twin.grow(slots.max() + 1)
        for slot, theirs in zip(slots.tolist(), other.members, strict=True):
            twin.members[slot] = self._prepared(twin.members[slot].copy().merge(theirs))
        return twin

    def state(self) -> State:
        """Thousands of small arrays would be slow as members of a zip file."""
        return {"members": snapshot.packed([*map(state_of, self.settled())])}

    def restore(self, state: State) -> None:
        self.members = []
        for saved in snapshot.unpacked(state["members"]):
            self.add(member_from(saved))
