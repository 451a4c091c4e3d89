"""Joining consecutive alarms into episodes, each with the features to blame."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.monitor.distance import CERTAIN, Distance, Flags
from stream_pca.rows.arrays import Floats, Indices, State
from stream_pca.rows.tables import Names

Label = str | int
"""A feature's name or, where features have none, its column."""

LATEST_KEPT, GRAVEST_KEPT = 10_000, 100
CULPRITS = 3
_CLEAR = 8
"""Twelve rows that reach twice the limit, or four that reach eight times."""
_WAITING_CELLS = 1 << 18
_RECORD = np.dtype(
    [
        ("number", "i8"),
        ("start", "i8"),
        ("end", "i8"),
        ("peak", "f8"),
        ("culprits", "i4", CULPRITS),
        ("shares", "f8", CULPRITS),
    ]
)


@dataclass(frozen=True)
class Episode:
    """A run of alarms. Rows are counted from 0, over all that the monitor has been given."""

    number: int
    """From 1."""
    start: int
    end: int
    """The last alarmed row."""
    peak: float
    """The highest score."""
    blame: dict[Label, float]
    """Up to three features, the likeliest first, each with its share of the evidence."""
    ongoing: bool
    """Whether the monitor's latest row belongs to it."""

    @property
    def rows(self) -> int:
        return self.end - self.start + 1

    @property
    def culprit(self) -> Label:
        return next(iter(self.blame))


def name_of(feature: Label) -> str:
    return f"x{feature}" if isinstance(feature, int) else feature


def foremost(episodes: Sequence[Episode], limit: float, count: int) -> list[Episode]:
    """Those most worth a look, by length and height. Beside a clear fault, faint ones go."""
    weights = [e.rows * math.log(max(e.peak / limit, 1.01)) for e in episodes]
    order = sorted(range(len(episodes)), key=lambda i: -weights[i])[:count]
    return [episodes[i] for i in [i for i in order if weights[i] > _CLEAR] or order[:3]]


@dataclass(slots=True)
class Alarms:
    """The alarmed rows among some that one model scored."""

    first_row: int
    places: Indices
    scores: Floats
    """Of all those rows."""
    cells: tuple[Floats, Flags | None] | None
    """The alarmed rows' values and their certain faults, until they have been looked into."""
    episodes: Indices | None = None
    culprits: Indices | None = None


class Ledger:
    """Alarms wait here and are looked into many at a time, which costs a tenth as much."""

    def __init__(self) -> None:
        self.labels: list[Label] = []
        """Every feature that there has been."""
        self.count = 0
        self._records = [np.empty(0, _RECORD)]
        self._evidence: Floats = np.empty(0)  # of the latest episode
        self._waiting: list[Alarms] = []
        self._cells = 0
        self._distance: Distance | None = None
        self._places: Indices = np.empty(0, np.intp)  # of the model's features among the labels

    def use(self, distance: Distance, names: Names | None) -> None:
        """Alarms from now on are of this model."""
        self.settle()
        labels: list[Label] = [*(names or range(len(distance.mean)))]
        if labels == self.labels[: len(labels)]:
            self._places = np.arange(len(labels))
        else:
            self.labels = [*dict.fromkeys([*self.labels, *labels])]
            places = {label: place for place, label in enumerate(self.labels)}
            self._places = np.array([places[label] for label in labels])
        self._distance = distance

    def add(self, alarms: Alarms) -> None:
        self._waiting.append(alarms)
        self._cells += len(alarms.places) * len(self._places)
        if self._cells > _WAITING_CELLS:
            self.settle()

    def settle(self) -> None:
        if not self._waiting:
            return
        waiting, self._waiting, self._cells = self._waiting, [], 0
        sizes = [len(alarms.places) for alarms in waiting]
        rows = np.concatenate([alarms.places for alarms in waiting])
        rows += np.repeat([alarms.first_row for alarms in waiting], sizes)
        scores = np.concatenate([alarms.scores[alarms.places] for alarms in waiting])
        evidence = self._weigh(waiting)
        firsts = np.flatnonzero(np.diff(rows, prepend=-2) > 1)
        lasts = np.append(firsts[1:], len(rows)) - 1
        records = np.empty(len(firsts), _RECORD)
        records["start"], records["end"] = rows[firsts], rows[lasts]
        records["peak"] = np.maximum.reduceat(scores, firsts)
        if self.count and (latest := self._records[-1][-1])["end"] == rows[0] - 1:
            records["start"][0] = latest["start"]
            records["peak"][0] = max(records["peak"][0], latest["peak"])
            if len(self._evidence) == evidence.shape[1]:
                evidence[0] += self._evidence
            self._records[-1], self.count = self._records[-1][:-1], self.count - 1
        longer = lasts > firsts
        for first, last in zip(firsts[longer].tolist(), lasts[longer].tolist(), strict=True):
            run = evidence[first : last + 1]
            np.add.accumulate(run, out=run)
        self._evidence = evidence[-1].copy()
        self._blame(records, evidence[lasts])
        records["number"] = self.count + 1 + np.arange(len(firsts))
        numbers = np.repeat(records["number"], lasts - firsts + 1)
        culprits, done = self._places[evidence.argmax(axis=1)], 0
        for alarms, size in zip(waiting, sizes, strict=True):
            part, done = slice(done, done + size), done + size
            alarms.cells, alarms.episodes, alarms.culprits = None, numbers[part], culprits[part]
        self._records.append(records)
        self.count += len(records)

    def _weigh(self, waiting: list[Alarms]) -> Floats:
        """(alarmed rows, features): the evidence against each feature, beyond what is usual."""
        assert self._distance is not None
        cells = [alarms.cells for alarms in waiting if alarms.cells]
        evidence = self._distance.evidence(np.concatenate([values for values, _ in cells]))
        evidence -= 1 / self._distance.freedom
        done = 0
        for values, certain in cells:
            if certain is not None:
                evidence[done : done + len(values)] += CERTAIN * certain
            done += len(values)
        return evidence

    def _blame(self, records: NDArray[Any], evidence: Floats) -> None:
        each = np.arange(len(records))
        total = np.maximum(evidence, 0).sum(axis=1) + 1e-300
        for rank in range(CULPRITS):
            top = evidence.argmax(axis=1)
            records["culprits"][:, rank] = self._places[top]
            records["shares"][:, rank] = np.maximum(evidence[each, top], 0) / total
            evidence[each, top] = -np.inf

    def trim(self) -> None:
        """Forget what is no longer kept, once enough has gathered."""
        if len(self._records) > 64:
            self._records = [self._kept()]

    def _kept(self) -> NDArray[Any]:
        """The latest, and the gravest of the others, so that false alarms bury no fault."""
        self.settle()
        records = np.concatenate(self._records)
        older, latest = records[:-LATEST_KEPT], records[-LATEST_KEPT:]
        gravity = (older["end"] - older["start"] + 1) * np.log1p(older["peak"])
        gravest = np.sort(np.argsort(-gravity, kind="stable")[:GRAVEST_KEPT])
        return np.concatenate((older[gravest], latest))

    def episodes(self, latest_row: int, since: int | None = None) -> list[Episode]:
        """Those that are kept, or all that are still here from the number `since` on."""
        self.settle()
        if since is None:
            parts = [self._kept()]
        else:
            parts = [
                records[np.searchsorted(records["number"], since) :]
                for records in self._records
                if len(records) and records["number"][-1] >= since
            ]
        return [
            Episode(number, start, end, peak, self._named(culprits, shares), end == latest_row)
            for part in parts
            for number, start, end, peak, culprits, shares in part.tolist()
        ]

    def _named(self, culprits: Indices, shares: Floats) -> dict[Label, float]:
        pairs = [*zip(culprits.tolist(), shares.tolist(), strict=True)]
        notable = [pair for pair in pairs[1:] if pair[1] > 0.25 * pairs[0][1]]
        return {self.labels[place]: share for place, share in (pairs[0], *notable)}

    def state(self) -> State:
        records = self._kept()
        counts = {"labels": self.labels, "count": self.count}
        return {**counts, "records": records, "evidence": self._evidence}

    def restore(self, state: State) -> None:
        self.labels, self.count = state["labels"], state["count"]
        self._records, self._evidence = [state["records"]], state["evidence"]
